"""The three plans: what each costs, and how it is compiled.

Costs are rough nanoseconds for one value and gradient on one core. Only their ratios matter.
"""

import copy
import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from .._utils.arrays import Bits
from .._utils.compiled.lanes import WIDE
from .contraction import contraction_order, plan_contraction, row_codes
from .kernels import Contraction, run_operator, run_rows
from .measurement import Measurement
from .operations import Program
from .pauli_programs import add_operator, add_sweep
from .product import QubitFactor, split_product_state
from .program import ProgramBuilder
from .propagation import Propagation, Route, Size, TooLarge
from .schedule import split_leading, sweep_order
from .statevector_program import StatevectorProgram
from .tape import BLOCH_VECTOR, CX, CZ, PARTIAL_SWAP, ROTATION

# Reading and writing one register, by the bytes in use: about the three caches, then memory.
_TOUCH_COSTS = ((48 << 10, 0.3), (1 << 20, 0.6), (16 << 20, 1.3), (math.inf, 5.0))
_SMALL_OPERATION_COST = 25.0
_WORTH_THREADS = 5e5
_PAULI_COMPILE_COST_PER_GATE = 45e3
PAULI_COMPILE_COST_PER_ENTRY = 150.0


class Footprint(NamedTuple):
    """What a plan keeps in memory: registers in all, and bytes of tables."""

    registers: float
    table_bytes: float

    def bytes_needed(self, width: int) -> float:
        """Return the memory of one thread, for values and slopes."""
        return 16 * width * self.registers + self.table_bytes


class Plan(ABC):
    """One way to run a measurement. Its figures are high estimates, but exact once compiled."""

    name: ClassVar[str]
    kernel: ClassVar[Any] = staticmethod(run_rows)
    members_in_lanes: ClassVar[bool] = False
    program: Program  # only a compiled plan has one

    def __init__(self, measurement: Measurement) -> None:
        self.measurement = measurement
        self._twin: Self | None = None
        self._effort = self._entries_refused = 0.0

    @property
    @abstractmethod
    def footprint(self) -> Footprint:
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
        """Set ``program`` and the exact figures, or raise ``TooLarge``."""

    def compiled(self, max_entries: float = math.inf) -> Self | None:
        """Return its compiled twin, or None if that takes the effort of more table entries."""
        if self._twin is None and max_entries > self._entries_refused:
            twin = copy.copy(self)
            try:
                twin._compile(max_entries)
                self._twin = twin
            except TooLarge:
                self._entries_refused = max_entries
        return self._twin if self._twin and self._twin._effort <= max_entries else None

    def cost(self, members: int, rows: int, width: int) -> float:
        """Return the cost of a job."""
        return members * math.ceil(rows / width) * self.block_cost(width)

    def prepare(self, columns: np.ndarray) -> Any:
        """Return the rows in the form that its kernel takes."""
        return self.measurement.rows(columns)


class StatevectorPlan(Plan):
    """Amplitudes for each row; for deep or irregular circuits."""

    name = "statevector"

    def __init__(self, measurement: Measurement) -> None:
        super().__init__(measurement)
        entered: set[int] = set()
        waiting: set[int] = set()
        self._amplitudes = self._table_entries = 0.0  # summed over passes, by their weight
        for gate in measurement.tape.gates:
            if gate.kind == ROTATION:
                waiting.add(gate.qubits[0])
                continue
            entered.update(gate.qubits)
            size = 2.0 ** min(len(entered), 400)
            self._amplitudes += size * len(waiting.intersection(gate.qubits))
            waiting.difference_update(gate.qubits)
            if gate.kind != CX:
                relative = {CZ: 0.25, PARTIAL_SWAP: 0.5}.get(gate.kind, 2 ** len(gate.qubits) / 2)
                self._amplitudes += size * relative
                self._table_entries += 0 if gate.kind == CZ else size / 2
        self.num_qubits = len(entered | waiting | set(measurement.support))
        self._size = 2.0 ** min(self.num_qubits, 400)
        letters = measurement.letters
        groups = len({row.tobytes() for row in (letters + 1) & 2})
        sums = min(len(letters), groups * self.num_qubits / 2)
        self._amplitudes += self._size * (len(waiting) + 0.5 + groups * 0.5 + sums * 0.25)

    @property
    def footprint(self) -> Footprint:
        return Footprint(3 * self._size + _small_registers(self), 16 * self._table_entries)

    @property
    def compile_cost(self) -> float:
        return 6e3 * len(self.measurement.tape.gates) + 10 * self._table_entries

    def block_cost(self, width: int) -> float:
        per_amplitude = max(3.6, 6 * _touch_cost(2 * self._size, width) * width / len(WIDE))
        return self._amplitudes * per_amplitude + _small_operations_cost(self.measurement)

    def _compile(self, max_entries: float) -> None:
        measurement, builder = self.measurement, self.measurement.builder()
        state = StatevectorProgram(builder, measurement.tape.gates, self.num_qubits)
        registers, signs = state.measure(measurement.letters)
        terms = measurement.terms
        builder.read_out(registers[terms], signs[terms], measurement.first_coefficient)
        self.program = builder.finish()


class PauliPlan(Plan):
    """A plan on Pauli strings, whose size is that of the propagation along ``route``."""

    route: Route

    @cached_property
    def size(self) -> Size:
        return self.route.estimate()

    def _propagate(self, max_entries: float, given: frozenset[int] = frozenset()) -> Propagation:
        propagation = Propagation(self.route, max_entries, given)
        self.size, self._effort = propagation.size, propagation.effort
        return propagation

    @property
    def footprint(self) -> Footprint:
        # While compiling, an entry exists several times over as 64-bit numbers.
        return Footprint(self.size.registers + _small_registers(self), 48 * self.size.entries)

    @property
    def compile_cost(self) -> float:
        fixed = least_pauli_compile_cost(self.measurement)
        return fixed + PAULI_COMPILE_COST_PER_ENTRY * self.size.entries

    def block_cost(self, width: int) -> float:
        entries, peak, registers = self.size
        streaming = registers * min(1.0, _touch_cost(registers, width))
        small = _small_operations_cost(self.measurement)
        return 6 * entries * _touch_cost(peak, width) + streaming + small


class SweepPlan(PauliPlan):
    """For each row, the Pauli expectation values on the few qubits that are alive at a time."""

    name = "sweep"

    def __init__(self, measurement: Measurement) -> None:
        super().__init__(measurement)
        self._leading, rest = split_leading(measurement.tape.gates, with_weights=True)
        self.route = Route(measurement.letters, sweep_order(rest, measurement.support))

    def _compile(self, max_entries: float) -> None:
        measurement, builder = self.measurement, self.measurement.builder()
        given = [qubit for qubit, gates in self._leading.items() if gates[0].kind == BLOCH_VECTOR]
        propagation = self._propagate(max_entries, frozenset(given))
        registers = add_sweep(builder, propagation, self._leading) + measurement.terms
        builder.read_out(registers, np.ones(len(registers)), measurement.first_coefficient)
        self.program = builder.finish()


class OperatorPlan(PauliPlan):
    """The observable evolves once for all rows, which then only contract it with their states.

    It needs bits that make a product state before any weight acts. Each output of each member
    takes a lane.
    """

    name = "operator"
    kernel = staticmethod(run_operator)
    members_in_lanes = True

    def __init__(self, measurement: Measurement, factors: list[QubitFactor], route: Route) -> None:
        super().__init__(measurement)
        self.factors, self.route = factors, route
        self._order = contraction_order(factors, route.entry_order)

    @classmethod
    def of(cls, measurement: Measurement) -> "OperatorPlan | None":
        """Return the plan, or None if the circuit does not have its form."""
        split = split_product_state(measurement.tape)
        if split is None or measurement.first_coefficient is None:
            return None
        return cls(measurement, split[0], Route(measurement.letters, split[1][::-1]))

    def cost(self, members: int, rows: int, width: int) -> float:
        blocks = math.ceil(members * self.measurement.num_outputs / width)
        scale = 1.2 if width == len(WIDE) else 0.65  # as measured
        evolution = self.block_cost(width)
        if blocks == 1 and evolution > _WORTH_THREADS:  # other plans would use several cores
            evolution *= 2
        return blocks * scale * (evolution + self.contraction_cost(rows, width))

    def contraction_cost(self, rows: int, width: int) -> float:
        """Return the cost of the rows, which share the levels on which they agree."""
        total, patterns = 6.0 * rows, 1.0
        for qubit, size in zip(self._order, self._level_sizes, strict=True):
            patterns = min(rows, patterns * len(self.factors[qubit].bloch))
            total += patterns * (6 + 10 * size * _touch_cost(5 * size, width))
        return total

    @cached_property
    def _level_sizes(self) -> list[float]:
        axes = [float(self.factors[qubit].bloch.any(axis=0).sum()) for qubit in self._order]
        return [min(self.size.peak, math.prod(axes[level + 1 :])) for level in range(len(axes))]

    def _compile(self, max_entries: float) -> None:
        measurement = self.measurement
        propagation = self._propagate(max_entries)
        builder = ProgramBuilder(measurement.num_angles + len(measurement.terms), (), 0)
        registers = add_operator(builder, propagation, measurement.terms, measurement.num_angles)
        self._contraction = plan_contraction(
            builder, propagation.remaining_letters(), registers, self.factors, self._order
        )
        self._level_sizes = np.diff(self._contraction.level_starts).tolist()[: len(self._order)]
        self.program = builder.finish()

    def prepare(self, columns: Bits) -> Contraction:
        codes = row_codes(columns, self.measurement.inputs, self.factors, self._order)
        return self._contraction._replace(codes=codes)


def least_pauli_compile_cost(measurement: Measurement) -> float:
    """Return what compiling a Pauli plan costs however few strings arise."""
    return _PAULI_COMPILE_COST_PER_GATE * (len(measurement.tape.gates) + 5)


def _touch_cost(registers: float, width: int) -> float:
    return next(cost for limit, cost in _TOUCH_COSTS if 16 * width * registers <= limit)


def _small_operations_cost(measurement: Measurement) -> float:
    coefficients = measurement.num_parameters - measurement.num_angles
    return _SMALL_OPERATION_COST * (len(measurement.tape.gates) + 2) + 4 * coefficients


def _small_registers(plan: Plan) -> int:
    return plan.measurement.num_parameters + 8 * len(plan.measurement.tape.gates)
