"""Finds exp(-i angle SWAP / 2) in a list of gates, by its matrix and not by its spelling."""

import dataclasses
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..._utils.arrays import Complexes
from ..._utils.paulis import PAULI_MATRICES
from .angles import Monomial
from .tape import (
    CX,
    CZ,
    PARTIAL_SWAP,
    ROTATION,
    Gate,
    Gates,
    euler_rotations,
    rotation_matrix,
)

_IDENTITY = PAULI_MATRICES[0]
_SWAP = np.eye(4)[[0, 2, 1, 3]]
# In this module's 4 x 4 matrices the pair's first qubit is the left Kronecker factor.
_FIXED = {
    (CX, 0): np.eye(4)[[0, 1, 3, 2]],
    (CX, 1): np.eye(4)[[0, 3, 2, 1]],
    (CZ, 0): np.diag([1.0, 1, 1, -1]),
    (CZ, 1): np.diag([1.0, 1, 1, -1]),
}
_MAX_GATES = 80
_TOLERANCE = 1e-13


@dataclasses.dataclass
class _PairRun:
    """Consecutive gates on a pair, from a CX or CZ, whose angles hold one variable."""

    pair: tuple[int, ...]
    positions: list[int]
    variable: Monomial | None = None
    num_uses: int = 0

    def accept(self, position: int, gate: Gate) -> bool:
        variables = [term._replace(scale=1.0) for term in gate.angle if term[1:] != (None, ())]
        if variables and (len(variables) > 1 or self.variable not in (None, variables[0])):
            return False
        if variables:
            self.variable, self.num_uses = variables[0], self.num_uses + 1
        self.positions.append(position)
        return True


class _PairGate(NamedTuple):
    kind: str
    wire: int
    axis: int
    offset: float
    rate: float


class _SwapForm(NamedTuple):
    """A run as (after[0] x after[1]) exp(-i frequency t SWAP / 2) (I x before)."""

    frequency: float
    before: Complexes
    after: tuple[Complexes, Complexes]


def fuse_partial_swaps(gates: Sequence[Gate]) -> Gates:
    """Return the gates with each parameterised partial swap as one gate."""
    fused: dict[int, tuple[_PairRun, _SwapForm]] = {}
    absorbed: set[int] = set()
    for run in _runs(gates):
        if run.num_uses < 2 or len(run.positions) > _MAX_GATES:
            continue
        while gates[run.positions[-1]].kind == ROTATION:
            run.positions.pop()
        factors = _factorize(tuple(_pair_gate(gates[index], run.pair) for index in run.positions))
        if factors is not None:
            fused[run.positions[-1]] = run, factors
            absorbed.update(run.positions[:-1])
    if not fused:
        return tuple(gates)

    # Constant one-qubit gates wait here, so that those around a run cancel with its own.
    waiting: dict[int, Complexes] = {}
    result: list[Gate] = []
    for position, gate in enumerate(gates):
        if position in absorbed:
            continue
        if position in fused:
            run, factors = fused[position]
            assert run.variable is not None
            first, second = (waiting.get(qubit, _IDENTITY) for qubit in run.pair)
            # The same gate on both qubits commutes with the swap.
            result += euler_rotations(first.conj().T @ factors.before @ second, run.pair[1])
            angle = (run.variable._replace(scale=factors.frequency),)
            result.append(Gate(PARTIAL_SWAP, run.pair, angle=angle))
            waiting.update(zip(run.pair, (after @ first for after in factors.after), strict=True))
        elif gate.qubits[0] in waiting and gate.kind == ROTATION and gate.constant is not None:
            (qubit,) = gate.qubits
            waiting[qubit] = rotation_matrix(gate.axis, gate.constant) @ waiting[qubit]
        elif gate.kind == ROTATION and gate.constant is not None:
            waiting[gate.qubits[0]] = rotation_matrix(gate.axis, gate.constant)
        else:
            for qubit in gate.qubits:
                if qubit in waiting:
                    result += euler_rotations(waiting.pop(qubit), qubit)
            result.append(gate)
    for qubit, matrix in waiting.items():
        result += euler_rotations(matrix, qubit)
    return tuple(result)


def _runs(gates: Sequence[Gate]) -> list[_PairRun]:
    runs: list[_PairRun] = []
    open_on: dict[int, _PairRun] = {}
    for position, gate in enumerate(gates):
        run = open_on.get(gate.qubits[0])
        fits = gate.kind in (ROTATION, CX, CZ) and open_on.get(gate.qubits[-1]) is run
        if run is not None and fits and run.accept(position, gate):
            continue
        for qubit in gate.qubits:
            if qubit in open_on:
                for closed in open_on[qubit].pair:
                    del open_on[closed]
        if gate.kind in (CX, CZ):
            runs.append(_PairRun(gate.qubits, [position]))
            open_on.update(dict.fromkeys(gate.qubits, runs[-1]))
    return runs


def _pair_gate(gate: Gate, pair: tuple[int, ...]) -> _PairGate:
    offset = sum(term.scale for term in gate.angle if term[1:] == (None, ()))
    rate = sum(term.scale for term in gate.angle if term[1:] != (None, ()))
    return _PairGate(gate.kind, pair.index(gate.qubits[0]), gate.axis, offset, rate)


def _on_wire(matrix: Complexes, wire: int) -> Complexes:
    return np.kron(_IDENTITY, matrix) if wire else np.kron(matrix, _IDENTITY)


def _unitary_and_generator(steps: Sequence[_PairGate], value: float) -> tuple[Complexes, Complexes]:
    """Return U(t) and i U(t)^dagger U'(t)."""
    unitary, generator = np.eye(4, dtype=complex), np.zeros((4, 4), dtype=complex)
    for kind, wire, axis, offset, rate in steps:
        if kind != ROTATION:
            unitary = _FIXED[kind, wire] @ unitary
            continue
        generator += rate / 2 * unitary.conj().T @ _on_wire(PAULI_MATRICES[axis], wire) @ unitary
        unitary = _on_wire(rotation_matrix(axis, offset + rate * value), wire) @ unitary
    return unitary, generator


@lru_cache(maxsize=1024)
def _factorize(steps: tuple[_PairGate, ...]) -> _SwapForm | None:
    start, generator = _unitary_and_generator(steps, 0.0)
    # A partial swap's generator is frequency/4 (XX + YY + ZZ), with one side turned by `before`.
    paulis = PAULI_MATRICES[1:]
    couplings = np.einsum("iab,jcd,bdac->ij", paulis, paulis, generator.reshape(2, 2, 2, 2)).real
    frequency = float(np.cbrt(np.linalg.det(couplings)))
    if abs(frequency) < 1e-9 or not np.allclose(couplings @ couplings.T / frequency**2, np.eye(3)):
        return None
    from scipy.spatial.transform import Rotation  # slow to import, and rarely needed

    *vector, scalar = Rotation.from_matrix(couplings / frequency).as_quat()
    before = scalar * _IDENTITY - 1j * np.tensordot(vector, paulis, 1)
    local = start @ _on_wire(before.conj().T, 1)
    left, _, right = np.linalg.svd(local.reshape(2, 2, 2, 2).transpose(0, 2, 1, 3).reshape(4, 4))
    after = 2**0.5 * left[:, 0].reshape(2, 2), 2**0.5 * right[0].reshape(2, 2)
    for angle in (0.0, 0.8362, 2.4713):
        swap = np.cos(angle / 2) * np.eye(4) - 1j * np.sin(angle / 2) * _SWAP
        claimed = np.kron(*after) @ swap @ _on_wire(before, 1)
        ratio = claimed.conj().T @ _unitary_and_generator(steps, angle / frequency)[0]
        if np.abs(ratio - ratio[0, 0] * np.eye(4)).max() > _TOLERANCE:
            return None
    return _SwapForm(frequency, before, after)
