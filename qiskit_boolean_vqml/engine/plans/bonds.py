"""The constant tensors of message passing: two-qubit gates, split between their qubits.

All are small, and are kept as bytes so that like qubits find them again.
"""

import math
from collections.abc import Iterable
from functools import cache, lru_cache, reduce
from typing import NamedTuple, TypeAlias

import numpy as np

from ..._utils.arrays import Floats, Indices
from ..frontend.tape import CHANNEL, PARTIAL_SWAP, UNITARY, ZZ_ROTATION, Gate
from ..frontend.transfer import (
    CLIFFORD_MATRICES,
    NEGLIGIBLE,
    channel,
    one_qubit_transfer,
    transfer_rows,
)

# A stack of 4 x 4 transfer matrices on one qubit, one for each value of an index.
Stack: TypeAlias = bytes
# A layer's step is a constant (LOCAL), a gate shared with the PARENT, or one with a numbered child.
LOCAL, PARENT = -2, -1

_GENERATORS = {ZZ_ROTATION: np.diag([1.0, -1, -1, 1]), PARTIAL_SWAP: np.eye(4)[[0, 2, 1, 3]]}


class Core:
    """The nonzero entries of a tensor with the indices (result, left factor, right factor)."""

    def __init__(self, shape: tuple[int, ...], indices: Indices, scales: Floats) -> None:
        self.shape, self.indices, self.scales = shape, indices, scales

    def __len__(self) -> int:
        return len(self.scales)

    def kron(self, other: "Core") -> "Core":
        """Return the Kronecker product, in which ``other`` has the faster indices."""
        shifted = self.indices * np.array(other.shape)[:, None]
        return Core(
            tuple(mine * theirs for mine, theirs in zip(self.shape, other.shape, strict=True)),
            (shifted[:, :, None] + other.indices[:, None]).reshape(3, -1),
            np.outer(self.scales, other.scales).ravel(),
        )


def core(tensor: Floats) -> Core:
    """Return a dense tensor's core, which is the same object for equal tensors."""
    return _core(tensor.shape, np.where(np.abs(tensor) > NEGLIGIBLE, tensor, 0.0).tobytes())


@lru_cache(maxsize=4096)
def _core(shape: tuple[int, ...], entries: bytes) -> Core:
    tensor = np.frombuffer(entries).reshape(shape)
    return Core(shape, np.array(np.nonzero(tensor)), tensor[tensor != 0])


@cache
def identity_core(size: int, in_left: bool = True, in_right: bool = False) -> Core:
    """Return the core that passes on an index of one factor, or sums over one that both have."""
    is_used = np.array([in_left != in_right, in_left, in_right])
    shape = tuple(np.where(is_used, size, 1).tolist())
    return Core(shape, np.outer(is_used, np.arange(size)), np.ones(size))


def stack_size(stack: Stack) -> int:
    """Return the number of its matrices."""
    return len(stack) // (16 * 8)


def kron(cores: Iterable[Core]) -> Core:
    """Return the Kronecker product of any number of cores."""
    return reduce(Core.kron, cores, identity_core(1))


class Layer(NamedTuple):
    """A qubit's consecutive gates with different neighbours, as a chain of cores.

    Attributes:
        basis: Matrices that span all that the layer can do to the qubit. CZ gates need four,
            however many they are.
        children: For each child, the core that joins its index to the layer's.
        angle: The core that joins (1, cos, sin) of the gate with the parent, if that varies.
        sent: What each value of the remaining index does to the parent, if it has a gate here.
    """

    basis: Stack
    children: tuple[Core, ...]
    angle: Core | None
    sent: Stack | None


@lru_cache(maxsize=4096)
def layer_of(
    steps: tuple[tuple[int, Stack], ...], num_children: int, needed: tuple[bool, ...]
) -> Layer:
    """Return the layer of these steps, after which only the ``needed`` letters matter."""
    product = np.eye(4).reshape(*[1] * (num_children + 1), 4, 4)
    for role, stack in steps:
        shape = [1] * (num_children + 1)
        shape[max(role, PARENT)] = -1
        product = np.frombuffer(stack).reshape(*shape, 4, 4) @ product
    product = product * np.array(needed)[:, None]
    rest, basis = _factor(product.reshape(-1, 16))
    rest, children = rest.T, []
    for size in product.shape[:num_children]:
        joined, rest = _factor(rest.reshape(len(rest) * size, -1))
        children.append(core(joined.T.reshape(len(rest), -1, size)))
    angle = None
    if rest.shape[1] == 3 * 16:
        joined, rest = _factor(rest.reshape(-1, 16))
        angle = core(joined.T.reshape(len(rest), -1, 3))
    sent = rest.tobytes() if rest.shape[1] == 16 else None
    return Layer(basis.tobytes(), tuple(children), angle, sent)


@lru_cache(maxsize=4096)
def line_core(basis: Stack, pattern: bytes, last_letter: int | None) -> Core:
    """Return the core that takes a Bloch vector through a layer's basis and then a matrix.

    The matrix's registers hold 1 and then its last three rows, by columns. The result's index is
    that of the basis and then the letter, unless only ``last_letter`` is wanted.
    """
    entries = np.zeros((4, 4, 13))
    entries[0, 0, 0] = 1.0
    entries[1:, :, 1:] = np.eye(12).reshape(4, 3, 12).swapaxes(0, 1)
    entries *= np.frombuffer(pattern, bool).reshape(4, 4, 1)
    if last_letter is not None:
        entries = entries[last_letter, None]
    tensor = np.einsum("eml,amk->ealk", np.frombuffer(basis).reshape(-1, 4, 4), entries)
    return core(tensor.reshape(-1, 4, 13))


@lru_cache(maxsize=4096)
def half_of(gate: Gate, qubit: int) -> Stack:
    """Return a gate's matrices on one qubit, one for each entry of a matrix on the other."""
    axes = (0, 1, 3, 2, 4) if qubit == gate.qubits[0] else (0, 2, 4, 1, 3)
    return _transfer_matrices(gate).reshape(-1, 4, 4, 4, 4).transpose(axes).tobytes()


@lru_cache(maxsize=4096)
def cut_halves(gate: Gate) -> tuple[Stack, Stack]:
    """Write a constant gate as a sum of products of matrices on its first and second qubit."""
    second, first = _factor(np.frombuffer(half_of(gate, gate.qubits[0])).reshape(16, 16))
    return first.tobytes(), second.T.tobytes()


@lru_cache(maxsize=4096)
def joined_with_channel(gates: tuple[Gate, ...]) -> Gate:
    """Return one channel for constant gates on a pair, the first of which acts on both qubits."""
    pair, matrix = gates[0].qubits, np.eye(16)
    for gate in gates:
        if len(gate.qubits) == 1:
            factors = np.eye(4), one_qubit_transfer(gate)
            step = np.kron(*factors[:: 1 if gate.qubits[0] == pair[0] else -1])
        else:
            step = _transfer_matrices(gate).reshape(4, 4, 4, 4)
            step = (step if gate.qubits == pair else step.transpose(1, 0, 3, 2)).reshape(16, 16)
        matrix = step @ matrix
    return channel(matrix, *pair)


def _transfer_matrices(gate: Gate) -> Floats:
    """Return a gate's transfer matrix, or its three factors of 1, cos and sin of its angle."""
    if gate.kind == CHANNEL:
        return gate.transfer_matrix()
    if gate.kind == UNITARY:
        return transfer_rows([gate.unitary()], np.arange(16))
    if gate.kind not in _GENERATORS and gate.kind not in CLIFFORD_MATRICES:
        raise gate.unknown()
    return _standard_matrices(gate.kind, gate.constant)


@lru_cache(maxsize=256)
def _standard_matrices(kind: str, angle: float | None) -> Floats:
    if angle is None:
        still, quarter, half = (_standard_matrices(kind, math.pi * t) for t in (0.0, 0.5, 1.0))
        return np.array([still + half, still - half, 2 * quarter - still - half]) / 2
    if kind in CLIFFORD_MATRICES:
        unitary = CLIFFORD_MATRICES[kind].astype(complex)
    else:
        unitary = math.cos(angle / 2) * np.eye(4) - 1j * math.sin(angle / 2) * _GENERATORS[kind]
    return transfer_rows([unitary], np.arange(16))


def _factor(matrix: Floats) -> tuple[Floats, Floats]:
    """Return a rank factorisation that keeps zeros: some columns, and a reduced echelon form."""
    residual, rows = matrix.copy(), np.empty((0, matrix.shape[1]))
    pivots: list[int] = []
    while True:
        sizes = np.abs(residual)
        # The first of nearly equal pivots, so that rounding does not decide between them.
        row, column = divmod(int((sizes >= 0.5 * sizes.max()).argmax()), matrix.shape[1])
        if sizes.max() <= NEGLIGIBLE:
            break
        new = residual[row] / residual[row, column]
        residual -= np.outer(residual[:, column], new)
        rows = np.vstack([rows - np.outer(rows[:, column], new), new])
        pivots.append(column)
    if not pivots:
        return np.zeros((len(matrix), 1)), np.eye(1, matrix.shape[1])
    rows = np.where(np.abs(rows - np.rint(rows)) < NEGLIGIBLE, np.rint(rows) + 0.0, rows)
    return matrix[:, sorted(pivots)], rows[np.argsort(pivots)]
