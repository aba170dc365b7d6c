"""Pauli transfer matrices: how gates and channels map the Paulis' expectation values.

Rows and columns follow the strings' numbers, so the first qubit is the least significant.
"""

import math
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from ..._utils.arrays import Complexes, Floats, Indices
from ..._utils.paulis import to_coefficients, to_matrix
from .tape import CHANNEL, CX, CZ, PLANE, ROTATION, Gate

NEGLIGIBLE = 1e-14
CLIFFORD_MATRICES = {CX: np.eye(4)[[0, 3, 2, 1]], CZ: np.diag([1.0, 1, 1, -1])}
_WORST_CONDITION = 1e3


def channel(matrix: Floats, *qubits: int) -> Gate:
    """Return the gate that has this transfer matrix."""
    return Gate(CHANNEL, qubits, matrix=np.where(abs(matrix) < 1e-15, 0.0, matrix).tobytes())


def transfer_rows(kraus: Iterable[Complexes], numbers: Indices) -> Floats:
    """Return some rows of a transfer matrix: the coefficients of the sum of K^dagger P K."""
    operators = list(kraus)
    paulis = to_matrix(1.0 * (numbers[:, None] == np.arange(operators[0].size)))
    images = [operator.conj().T @ paulis @ operator for operator in operators]
    return to_coefficients(sum(images[1:], images[0]))


def one_qubit_transfer(gate: Gate, angle: float | None = None) -> Floats:
    """Return the matrix of a channel, or of a rotation by its own or the given angle."""
    if gate.kind == CHANNEL:
        return gate.transfer_matrix()
    if gate.kind != ROTATION:
        raise gate.unknown()
    angle = gate.constant or 0.0 if angle is None else angle
    matrix, (first, second) = np.eye(4), PLANE[gate.axis]
    matrix[first, first] = matrix[second, second] = math.cos(angle)
    matrix[second, first], matrix[first, second] = math.sin(angle), -math.sin(angle)
    return matrix


def relabelling(gate: Gate) -> tuple[Indices, Floats] | None:
    """Return the image and factor of each string, if a gate maps it to just one other.

    Clifford gates and Pauli channels do, and then cost nothing when a program runs.
    """
    if gate.kind == ROTATION:
        turns = gate.quarter_turns
        return None if turns is None else _clifford_relabelling(ROTATION, gate.axis, turns)
    if gate.kind in CLIFFORD_MATRICES:
        return _clifford_relabelling(gate.kind, 0, 0)
    return _channel_relabelling(gate.matrix) if gate.kind == CHANNEL else None


@lru_cache(maxsize=16)
def _clifford_relabelling(kind: str, axis: int, quarter_turns: int) -> tuple[Indices, Floats]:
    if kind == ROTATION:
        matrix = one_qubit_transfer(Gate(kind, (0,), axis), quarter_turns * math.pi / 2)
    else:
        matrix = transfer_rows([CLIFFORD_MATRICES[kind].astype(complex)], np.arange(16))
    return np.abs(matrix).argmax(axis=1), np.rint(matrix).sum(axis=1)


@lru_cache(maxsize=4096)
def _channel_relabelling(entries: bytes) -> tuple[Indices, Floats] | None:
    matrix = np.frombuffer(entries).reshape(math.isqrt(len(entries) // 8), -1)
    is_used = np.abs(matrix) > NEGLIGIBLE
    if (is_used.sum(axis=0) != 1).any() or (is_used.sum(axis=1) != 1).any():
        return None
    return is_used.argmax(axis=1), matrix[is_used]


def factored_channel(matrix: Floats) -> list[Gate]:
    """Return gates on qubits 0, 1, ... for a channel, as cheap as they can be.

    A device's two-qubit error is a Pauli channel and a channel on each qubit. The first only
    scales strings, and the others join the gates next to them.
    """
    whole = channel(matrix, *range(len(matrix).bit_length() // 2))
    if len(matrix) != 16 or relabelling(whole):
        return [] if np.abs(matrix - np.eye(len(matrix))).max() < 1e-15 else [whole]
    first, second = matrix[:4, :4], matrix[::4, ::4]
    if max(np.linalg.cond(first), np.linalg.cond(second)) > _WORST_CONDITION:
        return [whole]
    local, inverse = [channel(first, 0), channel(second, 1)], np.linalg.inv(np.kron(second, first))
    if relabelling(joint := channel(inverse @ matrix, 0, 1)):
        return [joint, *local]
    if relabelling(joint := channel(matrix @ inverse, 0, 1)):
        return [*local, joint]
    return [whole]


def fuse_channels(gates: Iterable[Gate]) -> list[Gate]:
    """Multiply each one-qubit channel with the constant one-qubit gates around it."""
    fused: list[Gate] = []
    waiting: dict[int, list[Gate]] = {}

    def release(qubit: int) -> None:
        run = waiting.pop(qubit, [])
        if len(run) > 1 and any(gate.kind == CHANNEL for gate in run):
            run = [channel(np.linalg.multi_dot(list(map(one_qubit_transfer, run[::-1]))), qubit)]
        fused.extend(run)

    for gate in gates:
        if len(gate.qubits) == 1 and gate.constant is not None:
            waiting.setdefault(gate.qubits[0], []).append(gate)
        else:
            for qubit in gate.qubits:
                release(qubit)
            fused.append(gate)
    for qubit in list(waiting):
        release(qubit)
    return fused
