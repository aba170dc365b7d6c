"""The two plans that run a Pauli propagation: forwards on states, or backwards on the operator."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property, partial

import numpy as np
from numpy.typing import ArrayLike

from ..._utils.arrays import Bits, Indices
from ..._utils.compiled.lanes import WIDE
from ..._utils.progress import Progress
from ..cpu.entry_points import Contraction, run_operator
from ..cpu.program import (
    MULTIPLY,
    ONE,
    RESCALE,
    ROTATE,
    ROTATE_DIFFERENCES,
    TRANSFER,
    TRANSFER_TRANSPOSED,
    ProgramBuilder,
)
from ..frontend.product import QubitFactor, split_leading, split_product_state
from ..frontend.tape import BLOCH_VECTOR, CHANNEL, PLANE, ROTATION, Gate
from .base import MemoryUse, Plan, seconds_of, small_operations_cost, small_registers, touch_cost
from .contraction import contraction_order, plan_contraction, row_codes
from .light_cone import LightCone
from .propagation import (
    InitialState,
    LinearMap,
    PauliRotation,
    Propagation,
    PropagationSize,
    Rescaling,
    Schedule,
    Transfer,
)
from .schedule import NoisyRun, sweep_order

PAULI_COMPILE_COST_PER_ENTRY = 150.0
_PAULI_COMPILE_COST_PER_GATE = 45e3
_WORTH_THREADS = 5e5
_NUM_STAND_INS = 32


class PauliPlan(Plan):
    """A plan on Pauli strings, whose size is that of the propagation along ``schedule``."""

    schedule: Schedule

    @cached_property
    def size(self) -> PropagationSize:
        return self.schedule.estimate()

    def _propagate(self, max_entries: float, given: frozenset[int] = frozenset()) -> Propagation:
        seconds = seconds_of(self.compile_cost, gradient=True) if max_entries == math.inf else 0.0
        with Progress(seconds, "Planning") as bar:
            step = seconds / (len(self.schedule.events) or 1)
            after_event = None if bar is None else partial(bar.update, step)
            propagation = Propagation(self.schedule, max_entries, given, after_event)
        self.size, self._effort = propagation.size, propagation.effort
        return propagation

    @property
    def memory(self) -> MemoryUse:
        # While compiling, an entry exists several times over as 64-bit numbers.
        return MemoryUse(self.size.registers + small_registers(self), 48 * self.size.entries)

    @property
    def compile_cost(self) -> float:
        fixed = least_pauli_compile_cost(self.cone)
        return fixed + PAULI_COMPILE_COST_PER_ENTRY * self.size.entries

    def block_cost(self, width: int) -> float:
        entries, peak, registers = self.size
        streaming = registers * min(1.0, touch_cost(registers, width))
        small = small_operations_cost(self.cone)
        return 6 * entries * touch_cost(peak, width) + streaming + small


class SweepPlan(PauliPlan):
    """Contracts the circuit qubit by qubit for each row, as a tensor network in the Pauli basis."""

    name = "sweep"

    def __init__(self, cone: LightCone) -> None:
        super().__init__(cone)
        self._leading, rest = split_leading(cone.tape.gates, with_weights=True)
        self.schedule = Schedule(cone.letters, sweep_order(rest, cone.support))

    def _compile(self, max_entries: float) -> None:
        cone, builder = self.cone, self.cone.builder()
        given = [qubit for qubit, gates in self._leading.items() if gates[0].kind == BLOCH_VECTOR]
        propagation = self._propagate(max_entries, frozenset(given))
        registers = add_sweep(builder, propagation, self._leading) + cone.terms
        builder.read_out(registers, np.ones(len(registers)), cone.first_coefficient)
        self.program = builder.finish()


class OperatorPlan(PauliPlan):
    """Propagates the observable once for all rows, which only contract it with their states.

    It needs bits that make a product state before any weight acts. Each output of each member
    takes a lane.
    """

    name = "operator"
    kernel = staticmethod(run_operator)
    members_in_lanes = True

    def __init__(self, cone: LightCone, factors: list[QubitFactor], schedule: Schedule) -> None:
        super().__init__(cone)
        self.factors, self.schedule = factors, schedule
        self._order = contraction_order(factors, schedule.entry_order)

    @classmethod
    def of(cls, cone: LightCone) -> "OperatorPlan | None":
        """Return the plan, or None if the circuit does not have its form."""
        split = split_product_state(cone.tape)
        if split is None or cone.first_coefficient is None:
            return None
        return cls(cone, split[0], Schedule(cone.letters, split[1][::-1]))

    def cost(self, members: int, rows: int, width: int) -> float:
        blocks = math.ceil(members * self.cone.num_outputs / width)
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
            total += patterns * (6 + 10 * size * touch_cost(5 * size, width))
        return total

    @cached_property
    def _level_sizes(self) -> list[float]:
        axes = [float(self.factors[qubit].bloch.any(axis=0).sum()) for qubit in self._order]
        return [min(self.size.peak, math.prod(axes[level + 1 :])) for level in range(len(axes))]

    def _compile(self, max_entries: float) -> None:
        cone = self.cone
        propagation = self._propagate(max_entries)
        builder = ProgramBuilder(cone.num_angles + len(cone.terms), (), 0)
        registers = add_operator(builder, propagation, cone.terms, cone.num_angles)
        self._contraction = plan_contraction(
            builder, propagation.remaining_letters(), registers, self.factors, self._order
        )
        self._level_sizes = np.diff(self._contraction.level_starts).tolist()[: len(self._order)]
        self.program = builder.finish()

    def prepare(self, columns: Bits) -> Contraction:
        codes = row_codes(columns, self.cone.inputs, self.factors, self._order)
        return self._contraction._replace(codes=codes)


def least_pauli_compile_cost(cone: LightCone) -> float:
    """Return what compiling a Pauli plan costs however few strings arise."""
    return _PAULI_COMPILE_COST_PER_GATE * (len(cone.tape.gates) + 5)


def add_sweep(
    builder: ProgramBuilder, propagation: Propagation, leading: Mapping[int, Sequence[Gate]]
) -> int:
    """Add the steps from the initial state on; return the register of the first term's value."""
    base = builder.allocate(propagation.num_registers)
    builder.sum_of_products((base + propagation.registers).tolist(), [ONE], [ONE], [1.0])
    for step in reversed(propagation.steps):
        if isinstance(step, InitialState):
            _add_initial_state(builder, step, base, leading.get(step.qubit, ()))
        else:
            _add_step(builder, step, base, backwards=False)
    return base


def add_operator(
    builder: ProgramBuilder, propagation: Propagation, terms: Indices, first_coefficient: int
) -> Indices:
    """Add the evolution of the sum of ``terms``; return the registers of the strings left."""
    builder.differentiate_from_here()
    base = builder.allocate(propagation.num_registers)
    unset = np.arange(terms.max() + 1, propagation.num_registers)
    builder.copy(
        base + np.concatenate([terms, unset]),
        np.concatenate([-2 - first_coefficient - np.arange(len(terms)), np.full(len(unset), ONE)]),
        np.repeat([1.0, 0.0], [len(terms), len(unset)]),
    )
    for step in propagation.steps:
        assert not isinstance(step, InitialState)
        _add_step(builder, step, base, backwards=True)
    return base + propagation.registers


def _add_step(
    builder: ProgramBuilder,
    step: PauliRotation | Rescaling | Transfer | LinearMap,
    base: int,
    backwards: bool,
) -> None:
    if isinstance(step, Rescaling):
        span = builder.pairs(base + step.registers, base + step.registers)
        builder.emit(RESCALE, *span, builder.numbers(step.scales))
    elif isinstance(step, Transfer):
        # Groups take turns among the stand-ins for unused strings, so that none waits for another.
        zeros = builder.table(np.zeros(_NUM_STAND_INS))
        stand_ins = zeros + np.arange(step.registers.size).reshape(-1, 4) % _NUM_STAND_INS
        groups = np.where(step.registers < 0, stand_ins, base + step.registers)
        matrix = _add_run_matrix(builder, step.run)
        _emit_transfer(builder, matrix, groups, step.scales, transposed=backwards)
    elif isinstance(step, LinearMap):
        target, source = (step.before, step.after) if backwards else (step.after, step.before)
        builder.copy(base + target, base + source, step.scales)
    else:
        columns = base + step.registers.T
        if backwards:
            columns[[-2, -1]] = columns[[-1, -2]]
        angle = builder.angle(step.angle)
        span = builder.pairs(columns[0::2].ravel(), columns[1::2].ravel())
        builder.emit(ROTATE if len(columns) == 2 else ROTATE_DIFFERENCES, *span, angle)


def _emit_transfer(
    builder: ProgramBuilder,
    matrix: int,
    groups: ArrayLike,
    scales: ArrayLike,
    *,
    transposed: bool = False,
    shared: bool = False,
) -> None:
    registers = np.ravel(groups)
    span = builder.pairs(registers[0::2], registers[1::2])
    numbers, saved = builder.numbers(np.ravel(scales)), builder.save(len(registers) // 4 * 3)
    code = TRANSFER_TRANSPOSED if transposed else TRANSFER
    builder.emit(code, *span, numbers, matrix, saved, shared=shared)


def _add_run_matrix(builder: ProgramBuilder, run: NoisyRun) -> int:
    """Add a run's transfer matrix, which is what its gates make of the identity's columns."""
    gates, start = run.gates, np.eye(4)
    if gates[0].kind == CHANNEL:
        gates, start = gates[1:], gates[0].transfer_matrix()
    if not gates:
        return builder.table(start[1:].T)
    shared = not any(gate.inputs for gate in gates)
    matrix = builder.constants(start[1:].T.ravel().tolist(), shared)
    add_one_qubit_gates(builder, gates, ONE, list(range(matrix, matrix + 12, 3)), shared)
    return matrix


def add_one_qubit_gates(
    builder: ProgramBuilder, gates: Sequence[Gate], identity: int, vectors: list[int], shared: bool
) -> None:
    """Apply gates to vectors of (x, y, z). Only the first has an ``identity`` component."""
    for gate in gates:
        if gate.kind == CHANNEL:
            groups = [[identity, vector, vector + 1, vector + 2] for vector in vectors]
            scales = [[vector == vectors[0], 1.0, 1.0, 1.0] for vector in vectors]
            matrix = builder.table(gate.transfer_matrix()[1:].T)
            _emit_transfer(builder, matrix, groups, scales, shared=shared)
        elif gate.kind != ROTATION:
            raise gate.unknown()
        elif gate.angle:
            angle = builder.angle(gate.angle)
            planes = ([vector + axis - 1 for vector in vectors] for axis in PLANE[gate.axis])
            builder.emit(ROTATE, *builder.pairs(*planes), angle, shared=shared)


def _add_initial_state(
    builder: ProgramBuilder, step: InitialState, base: int, gates: Sequence[Gate]
) -> None:
    if not len(step.strings):
        return
    if gates and gates[0].kind == BLOCH_VECTOR:
        bloch = builder.allocate(4)
        given = [builder.input_register[gates[0].axis + letter] for letter in range(4)]
        builder.sum_of_products(list(range(bloch, bloch + 4)), given, [ONE] * 4, [1.0] * 4)
        gates = gates[1:]
    else:
        bloch = builder.constants([1.0, 0.0, 0.0, 1.0])
    add_one_qubit_gates(builder, gates, bloch, [bloch + 1], shared=False)
    for letter in np.unique(step.letters).tolist():
        chosen = step.letters == letter
        span = builder.pairs(base + step.strings[chosen], base + step.rests[chosen])
        builder.emit(MULTIPLY, *span, builder.numbers(step.scales[chosen]), bloch + letter)
