"""The engine's form of a circuit: a hashable list of a few kinds of gate."""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
from qiskit.synthesis import OneQubitEulerDecomposer

from ..._utils.arrays import Complexes, Floats
from ..._utils.paulis import PAULI_MATRICES, X, Y, Z
from .angles import Angle, Formula, constant_angle

# A rotation about a letter turns the first of these two towards the second.
PLANE = {X: (Y, Z), Y: (Z, X), Z: (X, Y)}

ROTATION, CX, CZ, PARTIAL_SWAP = "rotation", "cx", "cz", "partial swap"
UNITARY, CHANNEL, BLOCH_VECTOR = "unitary", "channel", "Bloch vector"
ZZ_ROTATION = "ZZ rotation"  # only while light cones are traced; a tape holds CX, RZ, CX

_ANGLE_TOLERANCE = 1e-14


class Gate(NamedTuple):
    """One gate, up to a global phase.

    A rotation is exp(-i angle P / 2) for the letter ``axis`` and a partial swap is
    exp(-i angle SWAP / 2). A unitary holds its complex matrix, and a channel its real Pauli
    transfer matrix. A Bloch vector stands first on its qubit, and sets (I, X, Y, Z) to the four
    inputs from number ``axis``.
    """

    kind: str
    qubits: tuple[int, ...]
    axis: int = 0
    angle: Angle = ()
    matrix: bytes = b""

    @property
    def inputs(self) -> set[int]:
        """The inputs that it depends on."""
        if self.kind == BLOCH_VECTOR:
            return set(range(self.axis, self.axis + 4))
        return {index for term in self.angle for index in term.inputs}

    @property
    def has_weights(self) -> bool:
        """Whether it depends on a weight."""
        return any(term.weight is not None for term in self.angle)

    @property
    def constant(self) -> float | None:
        """Its angle, if that depends on nothing."""
        for term in self.angle:
            if term.inputs or term.weight is not None:
                return None
        return self.angle[0].scale if self.angle else 0.0

    @property
    def quarter_turns(self) -> int | None:
        """The angle in units of pi/2, if this is a Clifford rotation."""
        angle = self.constant
        if angle is None or abs(math.sin(2 * angle)) > 2 * _ANGLE_TOLERANCE:
            return None
        return round(math.atan2(math.sin(angle), math.cos(angle)) / (math.pi / 2)) % 4

    def unitary(self) -> Complexes:
        """Return the matrix of a unitary gate."""
        return np.frombuffer(self.matrix, dtype=np.complex128).reshape(2 ** len(self.qubits), -1)

    def transfer_matrix(self) -> Floats:
        """Return a channel's map from the Paulis' expectation values before it to those after."""
        return np.frombuffer(self.matrix).reshape(4 ** len(self.qubits), -1)

    def unknown(self) -> NotImplementedError:
        """Return the error for a plan that has no rule for this gate."""
        return NotImplementedError(f"This plan cannot run a gate of the kind {self.kind!r}.")


Gates: TypeAlias = tuple[Gate, ...]


class HashedGates(tuple[Gate, ...]):
    """Gates that work out their hash once, for a tape whose plans are looked up often."""

    @cached_property
    def _hash(self) -> int:
        return super().__hash__()

    def __hash__(self) -> int:
        return self._hash


class Tape(NamedTuple):
    """A circuit whose angles are polynomials in numbered inputs and weights.

    An expression that is no such polynomial becomes a formula, which is evaluated beforehand
    and numbered after the circuit's own inputs or weights. An input formula's table has the
    inputs and then the weights; only one that reads any of ``real_inputs`` can hold a weight.
    """

    num_qubits: int
    num_inputs: int
    num_weights: int
    gates: Gates
    input_formulas: tuple[Formula, ...] = ()
    weight_formulas: tuple[Formula, ...] = ()
    real_inputs: frozenset[int] = frozenset()

    @property
    def has_channels(self) -> bool:
        """Whether its state can be mixed."""
        return any(gate.kind == CHANNEL for gate in self.gates)

    def light_cone(self, qubits: Iterable[int]) -> "Tape":
        """Return the tape without the gates that cannot affect these qubits."""
        reached, kept = set(qubits), []
        for gate in reversed(self.gates):
            if not reached.isdisjoint(gate.qubits):
                reached.update(gate.qubits)
                kept.append(gate)
        return self._replace(gates=tuple(reversed(kept)))

    def components(self, qubits: Iterable[int]) -> list[tuple[list[int], "Tape"]]:
        """Split it into the groups of qubits that gates connect; ``qubits`` count even if idle.

        Each group's tape numbers its qubits from 0.
        """
        group_of = {qubit: [qubit] for qubit in qubits}
        for gate in self.gates:
            first = group_of.setdefault(gate.qubits[0], [gate.qubits[0]])
            for qubit in gate.qubits[1:]:
                if (other := group_of.get(qubit, [qubit])) is not first:
                    first += other
                    group_of.update(dict.fromkeys(other, first))
        groups = {group[0]: sorted(group) for group in group_of.values()}
        gates: dict[int, list[Gate]] = {head: [] for head in groups}
        local = {qubit: index for group in groups.values() for index, qubit in enumerate(group)}
        for gate in self.gates:
            moved = gate._replace(qubits=tuple([local[qubit] for qubit in gate.qubits]))
            gates[group_of[gate.qubits[0]][0]].append(moved)
        return [
            (group, self._replace(num_qubits=len(group), gates=tuple(gates[head])))
            for head, group in sorted(groups.items())
        ]

    def sources(self, inputs: Iterable[int]) -> tuple[int, ...]:
        """Return the circuit's own inputs on which these inputs and formulas depend."""
        found: set[int] = set()
        for index in inputs:
            formula = index - self.num_inputs
            found.update(self.input_formulas[formula].indices if formula >= 0 else (index,))
        return tuple(sorted(index for index in found if index < self.num_inputs))


def rotation_matrix(axis: int, angle: float) -> Complexes:
    """Return exp(-i angle P / 2)."""
    return math.cos(angle / 2) * PAULI_MATRICES[0] - 1j * math.sin(angle / 2) * PAULI_MATRICES[axis]


def euler_rotations(matrix: Complexes, qubit: int) -> list[Gate]:
    """Return at most three constant rotations that make up a one-qubit unitary."""
    tilt, last, first = OneQubitEulerDecomposer("ZYZ").angles(matrix)
    # At the poles only the sum or difference is fixed; rounding would pick non-Clifford parts.
    if tilt < _ANGLE_TOLERANCE:
        first, last = 0.0, last + first
    elif math.pi - tilt < _ANGLE_TOLERANCE:
        first, last = 0.0, last - first
    gates = [
        Gate(ROTATION, (qubit,), axis, constant_angle(angle))
        for axis, angle in ((Z, first), (Y, tilt), (Z, last))
    ]
    return [gate for gate in gates if gate.quarter_turns != 0]
