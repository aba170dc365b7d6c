"""What every plan has: its cost, its memory, and its compiled program.

Costs are rough nanoseconds for one value and gradient on one core with AVX-512.
"""

import copy
import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from ..._utils.compiled.lanes import NATIVE, WIDE
from ..cpu.entry_points import LOSS, VALUES, memory_size, run_rows
from ..cpu.program import Program
from .light_cone import LightCone
from .propagation import TooLargeError

# Reading and writing one register, by the bytes in use: about the three caches, then memory.
_TOUCH_COSTS = ((48 << 10, 0.3), (1 << 20, 0.6), (16 << 20, 1.3), (math.inf, 5.0))
_SMALL_OPERATION_COST = 25.0
_VALUES_FRACTION = 0.3  # of the cost of a value and its gradient


class MemoryUse(NamedTuple):
    """What a plan keeps in memory: registers in all, and bytes of tables."""

    registers: float
    table_bytes: float

    def bytes_needed(self, width: int) -> float:
        """Return the memory of one thread, for values and adjoints."""
        return 16 * width * self.registers + self.table_bytes


class Plan(ABC):
    """One way to run a light cone. Its figures are high estimates, but exact once compiled."""

    name: ClassVar[str]
    kernel: ClassVar[Any] = staticmethod(run_rows)
    members_in_lanes: ClassVar[bool] = False
    program: Program  # only a compiled plan has one

    def __init__(self, cone: LightCone) -> None:
        self.cone = cone
        self._twin: Self | None = None
        self._effort = self._entries_refused = 0.0

    @property
    @abstractmethod
    def memory(self) -> MemoryUse:
        """Its memory."""

    @property
    @abstractmethod
    def compile_cost(self) -> float:
        """The cost of compiling it."""

    @abstractmethod
    def block_cost(self, width: int) -> float:
        """Return the cost of running the program once, on ``width`` lanes."""

    @abstractmethod
    def _compile(self, max_entries: float) -> None:
        """Set ``program`` and the exact figures, or raise ``TooLargeError``."""

    def compiled(self, max_entries: float = math.inf) -> Self | None:
        """Return its compiled twin, or None if that takes the effort of more table entries."""
        if self._twin is None and max_entries > self._entries_refused:
            twin = copy.copy(self)
            try:
                twin._compile(max_entries)
                self._twin = twin._twin = twin
            except TooLargeError:
                self._entries_refused = max_entries
        return self._twin if self._twin and self._twin._effort <= max_entries else None

    def cost(self, members: int, rows: int, width: int) -> float:
        """Return the cost of a job."""
        return members * math.ceil(rows / width) * self.block_cost(width)

    def bytes_used(self, width: int, gradient: bool, threads: int) -> float:
        """Return the memory of a compiled plan while it runs."""
        tables = sum(part.nbytes for part in self.program if isinstance(part, np.ndarray))
        return tables + 8 * threads * memory_size(self.program, width, LOSS if gradient else VALUES)

    def prepare(self, columns: np.ndarray) -> Any:
        """Return the rows in the form that its kernel takes."""
        return self.cone.rows(columns)


def seconds_of(cost: float, gradient: bool) -> float:
    """Return about how long a job takes on one core."""
    return 1e-9 * len(WIDE) / len(NATIVE) * cost * (1.0 if gradient else _VALUES_FRACTION)


def touch_cost(registers: float, width: int) -> float:
    """Return the cost of reading and writing one of so many registers."""
    return next(cost for limit, cost in _TOUCH_COSTS if 16 * width * registers <= limit)


def small_operations_cost(cone: LightCone) -> float:
    """Return the cost of what every plan does for each gate and coefficient."""
    coefficients = cone.num_parameters - cone.num_angles
    return _SMALL_OPERATION_COST * (len(cone.tape.gates) + 2) + 4 * coefficients


def small_registers(plan: Plan) -> int:
    """Return the registers that those operations take."""
    return plan.cone.num_parameters + 8 * len(plan.cone.tape.gates)
