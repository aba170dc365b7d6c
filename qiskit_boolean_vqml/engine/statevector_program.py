"""Turns gates into a program on amplitudes. See ``amplitudes`` for the layout."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from .._utils.arrays import Bits, Floats, Indices
from .angles import scaled_angle
from .operations import (
    APPLY_CZ,
    APPLY_MATRIX,
    APPLY_QUATERNION,
    OVERLAPS,
    RESET_STATE,
    ROTATE,
    ROTATE_DIFFERENCES,
    SIGNED_SUM,
    WALSH_HADAMARD,
)
from .program import ProgramBuilder
from .tape import CX, CZ, PARTIAL_SWAP, PLANE, ROTATION, UNITARY, Gate, Y


class StatevectorProgram:
    """Adds the evolution of ``num_qubits`` qubits to a program.

    A qubit takes the next bit of the index when it is first needed, so the state starts small.
    """

    def __init__(self, builder: ProgramBuilder, gates: Sequence[Gate], num_qubits: int) -> None:
        self._builder = builder
        widest = max((len(gate.qubits) for gate in gates if gate.kind == UNITARY), default=0)
        builder.allocate(2 << widest)  # the buffer of dense gates
        self._state = builder.allocate(2 << num_qubits)
        builder.emit(RESET_STATE, self._state, 1 << num_qubits)
        self._flip: dict[int, int] = {}
        self._read: dict[int, int] = {}
        self._waiting: dict[int, list[Gate]] = defaultdict(list)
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
        return np.add.outer(self._state + 2 * self._span(qubits), np.arange(2)).ravel()

    def measure(self, letters: Bits) -> tuple[Indices, Floats]:
        """Add the expectation value of each Pauli; return their registers and signs."""
        flips, reads = np.zeros((2, len(letters)), dtype=np.int64)
        for qubit in np.flatnonzero(letters.any(axis=0)).tolist():
            self._prepare(qubit)
            flips ^= np.array([0, 1, 1, 0])[letters[:, qubit]] * self._flip[qubit]
            reads ^= np.array([0, 0, 1, 1])[letters[:, qubit]] * self._read[qubit]
        num_y = np.count_nonzero(letters == Y, axis=1)
        groups: dict[tuple[int, int], list[int]] = defaultdict(list)
        for term, group in enumerate(zip(flips.tolist(), (num_y % 2).tolist(), strict=True)):
            groups[group].append(term)
        builder, size = self._builder, self._size
        buffer, results = builder.allocate(size), builder.allocate(len(letters))
        for (flip, imaginary), terms in groups.items():
            builder.emit(OVERLAPS, self._state, size, flip, imaginary, buffer)
            if 2 * len(terms) > size.bit_length() + 1:
                builder.emit(WALSH_HADAMARD, buffer, size)
                builder.copy(results + np.array(terms), buffer + reads[terms], np.ones(len(terms)))
            else:
                for term in terms:
                    builder.emit(SIGNED_SUM, buffer, size, int(reads[term]), results + term)
        return results + np.arange(len(letters)), 1.0 - 2.0 * ((num_y + 1) // 2 % 2)

    @property
    def _size(self) -> int:
        return 1 << len(self._flip)

    def _prepare(self, qubit: int) -> None:
        """Bring the qubit in, and apply its waiting rotations as one gate."""
        if qubit not in self._flip:
            self._flip[qubit] = self._read[qubit] = self._size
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
        masks = self._flip[qubit], self._read[qubit]
        builder.emit(APPLY_QUATERNION, self._state, self._size, *masks, quaternion)

    def _apply(self, gate: Gate) -> None:
        for qubit in gate.qubits:
            self._prepare(qubit)
        builder, (first, second) = self._builder, gate.qubits[:2]
        if gate.kind == CX:
            self._read[second] ^= self._read[first]
            self._flip[first] ^= self._flip[second]
            return
        if gate.kind == CZ:
            builder.emit(APPLY_CZ, self._state, self._size, self._read[first], self._read[second])
            return
        groups = self._span([qubit for qubit in self._flip if qubit not in gate.qubits])
        if gate.kind == PARTIAL_SWAP:  # it turns the phase of the singlet, |01> - |10>
            left, right = (self._state + 2 * (groups ^ self._flip[one]) for one in gate.qubits)
            angle = builder.angle(gate.angle)
            span = builder.pairs(np.append(left, left + 1), np.append(right, right + 1))
            builder.emit(ROTATE_DIFFERENCES, *span, angle)
            return
        basis = self._span(gate.qubits)
        start, _ = builder.pairs(basis, basis)
        matrix = builder.matrix(np.frombuffer(gate.matrix))
        buffer = self._state - 2 * len(basis)
        builder.emit(APPLY_MATRIX, start, *builder.pairs(groups, groups), matrix, buffer)

    def _span(self, qubits: Sequence[int]) -> Indices:
        """Return the index of each basis state of these qubits, with all others 0."""
        indices = np.zeros(1, dtype=np.int64)
        for qubit in qubits:
            indices = np.concatenate([indices, indices ^ self._flip[qubit]])
        return indices
