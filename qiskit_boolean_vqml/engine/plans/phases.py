"""The statevector plan for real inputs, which applies commuting diagonal gates as one.

Feature maps and ansatzes are mostly Z rotations between CX gates. As a CX only relabels
amplitudes, each of those is a phase on a parity of the index, and their sum (a phase polynomial)
is one Walsh-Hadamard transform. What is left is often a real rotation, at half a gate's cost.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from ..._utils.paulis import X, Z
from ..cpu.program import APPLY_CZ, APPLY_PHASES, ROTATE, ProgramBuilder
from ..frontend.angles import Angle, constant_angle, scaled_angle
from ..frontend.tape import CX, CZ, Gate
from .base import MemoryUse
from .light_cone import LightCone
from .statevector import StatevectorPlan, StatevectorProgram

MAX_PHASE_QUBITS = 13  # beyond this, its tables crowd the state out of the cache

# The work for each amplitude, as measured beside the sweep.
_GATE_WORK = 1.25
_ROTATION_WORK, _CZ_WORK, _SHARED_TABLE_WORK, _ROW_TABLE_WORK = 0.55, 0.25, 0.9, 2.4


class PhaseProgram(StatevectorProgram):
    """Holds diagonal gates back until a gate comes that does not commute with them.

    Attributes:
        work: The amplitudes, summed over weighted passes.
    """

    def __init__(self, builder: ProgramBuilder, gates: Sequence[Gate], num_qubits: int) -> None:
        self._phases: dict[int, Angle] = {}  # the Z rotation of each mask's parity
        self._czs: list[tuple[int, int]] = []
        self.work = 0.0
        super().__init__(builder, gates, num_qubits)
        self._apply_diagonal()

    def _prepare(self, qubit: int) -> None:
        if qubit not in self.flips:
            if len(_merged(self._waiting[qubit])) > 1:  # the state is still small
                super()._prepare(qubit)
                self.work += self._size * _GATE_WORK
                return
            self.flips[qubit] = self._read[qubit] = self._size
        if any(gate.axis != Z for gate in self._waiting[qubit]):
            masks = itertools.chain(self._phases, *self._czs)
            if any((mask & self.flips[qubit]).bit_count() % 2 for mask in masks):
                for other in self.flips:
                    self._hold_leading_phases(other)
                self._apply_diagonal()
        gates = self._waiting[qubit] = _merged(self._waiting[qubit])
        if any(gate.axis != Z for gate in gates[1:]):
            super()._prepare(qubit)
            self.work += self._size * _GATE_WORK
            return
        if gates and gates[0].axis != Z:
            first = gates.pop(0)
            self._rotate(first.axis, self._read[qubit], self.flips[qubit], first.angle)
        self._hold_leading_phases(qubit)

    def _hold_leading_phases(self, qubit: int) -> None:
        gates, mask = self._waiting.get(qubit, []), self._read[qubit]
        while gates and gates[0].axis == Z:
            self._phases[mask] = self._phases.get(mask, ()) + gates.pop(0).angle

    def _apply(self, gate: Gate) -> None:
        for qubit in gate.qubits:
            self._prepare(qubit)
        if gate.kind == CZ:
            self._czs.append((self._read[gate.qubits[0]], self._read[gate.qubits[1]]))
            return
        if gate.kind != CX:
            self._apply_diagonal()
            self.work += self._size * 2 ** len(gate.qubits) / 4
        super()._apply(gate)

    def _apply_diagonal(self) -> None:
        """Apply what was held back: through a table of phases if that is cheaper than singly."""
        phases, czs, self._phases, self._czs = list(self._phases.items()), self._czs, {}, []
        by_row = [pair for pair in phases if any(term.inputs for term in pair[1])]
        table_work = _ROW_TABLE_WORK
        if len(by_row) * _ROTATION_WORK <= _ROW_TABLE_WORK:
            for mask, angle in by_row:
                self._rotate(Z, mask, 0, angle)
            phases, table_work = [pair for pair in phases if pair not in by_row], _SHARED_TABLE_WORK
        if len(phases) * _ROTATION_WORK + len(czs) * _CZ_WORK <= table_work:
            for mask, angle in phases:
                self._rotate(Z, mask, 0, angle)
            for masks in czs:
                self._builder.emit(APPLY_CZ, self.first_register, self._size, *masks)
            self.work += self._size * len(czs) * _CZ_WORK
            return
        for first, second in czs:
            turns = (first, 0.5), (second, 0.5), (first ^ second, -0.5)
            phases += [(mask, constant_angle(math.pi * turn)) for mask, turn in turns]
        builder, size = self._builder, self._size
        table = builder.phase_table(
            [(mask, scaled_angle(angle, -0.5)) for mask, angle in phases], size
        )
        builder.emit(APPLY_PHASES, self.first_register, size, table)
        self.work += size * table_work

    def _rotate(self, axis: int, read: int, flip: int, angle: Angle) -> None:
        """Apply a rotation about one axis, as plane rotations of real and imaginary parts."""
        indices = np.arange(self._size)
        is_one = np.bitwise_count(indices & read) % 2 == 1
        if axis == Z:
            reals = self.first_register + 2 * indices
            left, right = reals + ~is_one, reals + is_one
        else:
            zeros = indices[~is_one]
            low, high = (self.first_register + 2 * side for side in (zeros, zeros ^ flip))
            pairs = (
                ((low + 1, high), (high + 1, low))
                if axis == X
                else ((low, high), (low + 1, high + 1))
            )
            left, right = np.transpose(pairs, (1, 2, 0)).reshape(2, -1)
        half_angle = self._builder.angle(scaled_angle(angle, 0.5))
        self._builder.emit(ROTATE, *self._builder.pairs(left, right), half_angle)
        self.work += self._size * _ROTATION_WORK


def _merged(gates: Sequence[Gate]) -> list[Gate]:
    """Join neighbouring rotations about the same axis."""
    runs = [list(run) for _, run in itertools.groupby(gates, lambda gate: gate.axis)]
    return [run[0]._replace(angle=sum((gate.angle for gate in run), ())) for run in runs]


class PhasePlan(StatevectorPlan):
    """A statevector plan on a `PhaseProgram`. It compiles at once, as only that tells its cost."""

    def __init__(self, cone: LightCone) -> None:
        super().__init__(cone)
        builder = cone.builder()
        state = PhaseProgram(builder, cone.tape.gates, self.num_qubits)
        registers, signs = state.measure(cone.letters)
        builder.read_out(registers[cone.terms], signs[cone.terms], cone.first_coefficient)
        self.program = builder.finish()
        self.work = state.work + self.size * (0.5 + self.measuring_passes)

    @property
    def memory(self) -> MemoryUse:
        program = self.program
        return MemoryUse(program.num_registers + program.num_shared, program.pairs.nbytes)

    @property
    def compile_cost(self) -> float:
        return 0.0

    def _compile(self, max_entries: float) -> None:
        pass
