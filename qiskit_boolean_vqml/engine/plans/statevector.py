"""The statevector plan. See ``cpu/amplitudes`` for the layout."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from ..._utils.arrays import Bits, Floats, Indices
from ..._utils.compiled.lanes import WIDE
from ..._utils.paulis import Y, Z
from ..cpu.program import (
    APPLY_CZ,
    APPLY_MATRIX,
    APPLY_QUATERNION,
    OVERLAPS,
    RESET_STATE,
    ROTATE,
    ROTATE_DIFFERENCES,
    SIGNED_SUM,
    WALSH_HADAMARD,
    ProgramBuilder,
)
from ..frontend.angles import scaled_angle
from ..frontend.simplify import cz_as_cx
from ..frontend.tape import CX, CZ, PARTIAL_SWAP, PLANE, ROTATION, UNITARY, Gate, Tape
from .base import MemoryUse, Plan, small_operations_cost, small_registers, touch_cost
from .light_cone import LightCone

_FEW_QUBITS = 7


class StatevectorProgram:
    """Adds the evolution of ``num_qubits`` qubits to a program.

    A qubit takes the next bit of the index when it is first needed, so the state starts small.
    Those in ``first_qubits`` have the first bits from the start.
    """

    def __init__(
        self,
        builder: ProgramBuilder,
        gates: Sequence[Gate],
        num_qubits: int,
        first_qubits: Sequence[int] = (),
    ) -> None:
        self._builder = builder
        widest = max((len(gate.qubits) for gate in gates if gate.kind == UNITARY), default=0)
        builder.allocate(2 << widest)  # the buffer of dense gates
        self.first_register = builder.allocate(2 << num_qubits)
        builder.emit(RESET_STATE, self.first_register, 1 << num_qubits)
        self.flips: dict[int, int] = {}
        self._read: dict[int, int] = {}
        self._waiting: dict[int, list[Gate]] = defaultdict(list)
        for qubit in first_qubits:
            self._prepare(qubit)
        for gate in gates:
            if gate.kind != ROTATION:
                self._apply(gate)
            elif gate.angle:
                self._waiting[gate.qubits[0]].append(gate)
        for qubit in list(self._waiting):
            self._prepare(qubit)

    def amplitudes(self, qubits: Sequence[int]) -> Indices:
        """Return the registers of the real and imaginary parts, in Qiskit's order."""
        for qubit in qubits:
            self._prepare(qubit)
        return np.add.outer(self.first_register + 2 * self._span(qubits), np.arange(2)).ravel()

    def measure(self, letters: Bits) -> tuple[Indices, Floats]:
        """Add the expectation value of each Pauli; return their registers and signs."""
        for qubit in np.flatnonzero(letters.any(axis=0)).tolist():
            self._prepare(qubit)
        groups, reads, signs = group_paulis(letters, self.flips, self._read)
        builder, size = self._builder, self._size
        buffer, results = builder.allocate(size), builder.allocate(len(letters))
        for (flip, imaginary), terms in groups.items():
            builder.emit(OVERLAPS, self.first_register, size, flip, imaginary, buffer)
            if 2 * len(terms) > size.bit_length() + 1:
                builder.emit(WALSH_HADAMARD, buffer, size)
                builder.copy(results + np.array(terms), buffer + reads[terms], np.ones(len(terms)))
            else:
                for term in terms:
                    builder.emit(SIGNED_SUM, buffer, size, int(reads[term]), results + term)
        return results + np.arange(len(letters)), signs

    @property
    def _size(self) -> int:
        return 1 << len(self.flips)

    def _prepare(self, qubit: int) -> None:
        """Bring the qubit in, and apply its waiting rotations as one gate."""
        if qubit not in self.flips:
            self.flips[qubit] = self._read[qubit] = self._size
        gates, builder = self._waiting.pop(qubit, None), self._builder
        if not gates:
            return
        shared = not any(term.inputs for gate in gates for term in gate.angle)
        quaternion = builder.constants([1.0, 0.0, 0.0, 0.0], shared)
        for gate in gates:
            half_angle = builder.angle(scaled_angle(gate.angle, 0.5))
            first, second = PLANE[gate.axis]
            span = builder.pairs(
                [quaternion, quaternion + first], [quaternion + gate.axis, quaternion + second]
            )
            builder.emit(ROTATE, *span, half_angle, shared=shared)
        masks = self.flips[qubit], self._read[qubit]
        builder.emit(APPLY_QUATERNION, self.first_register, self._size, *masks, quaternion)

    def _apply(self, gate: Gate) -> None:
        if gate.kind not in (CX, CZ, PARTIAL_SWAP, UNITARY):
            raise gate.unknown()
        for qubit in gate.qubits:
            self._prepare(qubit)
        builder, (first, second) = self._builder, gate.qubits[:2]
        if gate.kind == CX:
            self._read[second] ^= self._read[first]
            self.flips[first] ^= self.flips[second]
            return
        if gate.kind == CZ:
            builder.emit(
                APPLY_CZ, self.first_register, self._size, self._read[first], self._read[second]
            )
            return
        groups = self._span([qubit for qubit in self.flips if qubit not in gate.qubits])
        if gate.kind == PARTIAL_SWAP:  # it turns the phase of the singlet, |01> - |10>
            left, right = (
                self.first_register + 2 * (groups ^ self.flips[qubit]) for qubit in gate.qubits
            )
            angle = builder.angle(gate.angle)
            span = builder.pairs(np.append(left, left + 1), np.append(right, right + 1))
            builder.emit(ROTATE_DIFFERENCES, *span, angle)
            return
        basis = self._span(gate.qubits)
        start, _ = builder.pairs(basis, basis)
        matrix = builder.numbers(np.frombuffer(gate.matrix))
        buffer = self.first_register - 2 * len(basis)
        builder.emit(APPLY_MATRIX, start, *builder.pairs(groups, groups), matrix, buffer)

    def _span(self, qubits: Sequence[int]) -> Indices:
        """Return the index of each basis state of these qubits, with all others 0."""
        return span_of([self.flips[qubit] for qubit in qubits])


def span_of(masks: Sequence[int]) -> Indices:
    """Return the XOR of each subset of the masks, in truth-table order."""
    indices = np.zeros(1, dtype=np.int64)
    for mask in masks:
        indices = np.concatenate([indices, indices ^ mask])
    return indices


def group_paulis(
    letters: Bits, flip_of: Mapping[int, int], read_of: Mapping[int, int]
) -> tuple[dict[tuple[int, int], list[int]], Indices, Floats]:
    """Return the Paulis of each (flip mask, whether imaginary), their read masks and signs."""
    flips, reads = np.zeros((2, len(letters)), dtype=np.int64)
    for qubit in np.flatnonzero(letters.any(axis=0)).tolist():
        flips ^= np.array([0, 1, 1, 0])[letters[:, qubit]] * flip_of[qubit]
        reads ^= np.array([0, 0, 1, 1])[letters[:, qubit]] * read_of[qubit]
    num_y = np.count_nonzero(letters == Y, axis=1)
    groups: dict[tuple[int, int], list[int]] = defaultdict(list)
    for term, group in enumerate(zip(flips.tolist(), (num_y % 2).tolist(), strict=True)):
        groups[group].append(term)
    return groups, reads, 1.0 - 2.0 * ((num_y + 1) // 2 % 2)


class StatevectorPlan(Plan):
    """Amplitudes for each row; for deep or irregular circuits."""

    name = "statevector"

    def __init__(self, cone: LightCone) -> None:
        super().__init__(cone)
        entered: set[int] = set()
        waiting: set[int] = set()
        self.work = self._table_entries = 0.0  # amplitudes, summed over weighted passes
        for gate in cone.tape.gates:
            if gate.kind == ROTATION:
                waiting.add(gate.qubits[0])
                continue
            entered.update(gate.qubits)
            size = 2.0 ** min(len(entered), 400)
            self.work += size * len(waiting.intersection(gate.qubits))
            waiting.difference_update(gate.qubits)
            if gate.kind != CX:
                relative = {CZ: 0.25, PARTIAL_SWAP: 0.5}.get(gate.kind, 2 ** len(gate.qubits) / 2)
                self.work += size * relative
                self._table_entries += 0 if gate.kind == CZ else size / 2
        self.num_qubits = len(entered | waiting | set(cone.support))
        self.size = math.inf if cone.tape.has_channels else 2.0 ** min(self.num_qubits, 400)
        letters = cone.letters
        groups = len({row.tobytes() for row in (letters + 1) & 2})
        sums = min(len(letters), groups * self.num_qubits / 2)
        self.measuring_passes = groups * 0.5 + sums * 0.25
        self.work += self.size * (len(waiting) + 0.5 + self.measuring_passes)

    @property
    def memory(self) -> MemoryUse:
        return MemoryUse(3 * self.size + small_registers(self), 16 * self._table_entries)

    @property
    def compile_cost(self) -> float:
        return 6e3 * len(self.cone.tape.gates) + 10 * self._table_entries

    def block_cost(self, width: int) -> float:
        per_amplitude = max(3.6, 6 * touch_cost(2 * self.size, width) * width / len(WIDE))
        return self.work * per_amplitude + small_operations_cost(self.cone)

    def _compile(self, max_entries: float) -> None:
        cone, builder = self.cone, self.cone.builder()
        gates = cone.tape.gates if self.num_qubits < _FEW_QUBITS else cz_as_cx(cone.tape.gates)
        state = StatevectorProgram(builder, gates, self.num_qubits)
        registers, signs = state.measure(cone.letters)
        terms = cone.terms
        builder.read_out(registers[terms], signs[terms], cone.first_coefficient)
        self.program = builder.finish()


class AmplitudesPlan(StatevectorPlan):
    """A compiled statevector plan whose outputs are the amplitudes of the given qubits."""

    def __init__(self, tape: Tape, qubits: Sequence[int]) -> None:
        letters = np.zeros((1, tape.num_qubits), dtype=np.uint8)
        letters[0, qubits] = Z
        count = 2 << len(qubits)
        super().__init__(LightCone(tape, letters, None, whole_state=True).with_outputs(count))
        builder = self.cone.builder()
        state = StatevectorProgram(builder, self.cone.tape.gates, len(qubits))
        builder.read_out(state.amplitudes(qubits), np.ones(count), None)
        self.program = builder.finish()
