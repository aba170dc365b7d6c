"""Which gates can affect which Paulis, given that many commute with all that reaches them.

Going backwards, each qubit has the set of letters that a Pauli can have become there. A gate that
leaves all such strings alone is outside that Pauli's light cone, so a layer of CZ gates widens a
cone by one edge, in whatever order they stand. Sets of Paulis are the bits of integers.
"""

import itertools
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..._utils.arrays import Bits
from ..._utils.paulis import X, Y, Z
from ..frontend.simplify import fuse_zz_rotations
from ..frontend.tape import CHANNEL, CX, CZ, PLANE, ROTATION, ZZ_ROTATION, Gate
from ..frontend.transfer import NEGLIGIBLE, channel

# The letter on each of its qubits with which a gate commutes.
_AXES = {CZ: (Z, Z), CX: (Z, X), ZZ_ROTATION: (Z, Z)}


class Reach(NamedTuple):
    """A gate, and for each of its qubits the Paulis that it can affect there."""

    gate: Gate
    paulis: tuple[int, ...]

    def gate_for(self, pauli: int) -> Gate:
        """Return the gate as one of those Paulis sees it: a Pauli channel may lose a qubit."""
        gate, paulis = self
        if len(paulis) != 2 or (paulis[0] & paulis[1]) >> pauli & 1:
            return gate
        return _marginal(gate, paulis[1] >> pauli & 1)


def reaches(gates: Iterable[Gate], present: np.ndarray) -> list[Reach]:
    """Return, in their order, the gates that can affect some Pauli, with ZZ rotations as one.

    ``present`` is shaped (qubits, 4, Paulis), and marks the letters that each Pauli has.
    """
    packed = np.packbits(present, axis=2, bitorder="little")
    if packed.shape[2] == 1:
        sets = packed[:, :, 0].tolist()
    else:
        sets = [[int.from_bytes(row.tobytes(), "little") for row in rows] for rows in packed]
    found = []
    for gate in reversed(fuse_zz_rotations(gates)):
        if gate.kind == ROTATION:
            paulis: tuple[int, ...] = (_pass_rotation(gate, sets[gate.qubits[0]]),)
        elif gate.kind in _AXES:
            paulis = (_pass_controlled(gate, sets[gate.qubits[0]], sets[gate.qubits[1]]),) * 2
        else:
            paulis = _pass_other(gate, [sets[qubit] for qubit in gate.qubits])
        if any(paulis):
            found.append(Reach(gate, paulis))
    return found[::-1]


def letters_present(letters: Bits) -> np.ndarray:
    """Return what `reaches` takes, for Paulis shaped (Paulis, qubits)."""
    return letters.T[:, None, :] == np.arange(4, dtype=np.uint8)[:, None]


def members_of(masks: Iterable[int], count: int) -> np.ndarray:
    """Return sets of ``count`` Paulis as rows of Booleans."""
    size = (count + 7) // 8
    packed = np.frombuffer(b"".join(mask.to_bytes(size, "little") for mask in masks), np.uint8)
    return np.unpackbits(packed.reshape(-1, size or 1), 1, count, "little").view(bool)


def _pass_rotation(gate: Gate, letters: list[int]) -> int:
    first, second = PLANE[gate.axis]
    if moved := letters[first] | letters[second]:
        if letters[first] == letters[second]:
            return moved
        if (turns := gate.quarter_turns) is None:
            letters[first] = letters[second] = moved
        elif turns % 2:
            letters[first], letters[second] = letters[second], letters[first]
    return moved


def _pass_controlled(gate: Gate, left: list[int], right: list[int]) -> int:
    left_axis, right_axis = _AXES[gate.kind]
    (a, b), (c, d) = PLANE[left_axis], PLANE[right_axis]
    from_left, from_right = left[a] | left[b], right[c] | right[d]
    mixed = -1 if gate.kind == ZZ_ROTATION else from_left & from_right
    left[left_axis] |= from_right
    right[right_axis] |= from_left
    for letters, plane, moved in ((left, (a, b), from_left), (right, (c, d), from_right)):
        for letter in plane:
            letters[letter] |= moved & mixed
    return from_left | from_right


def _pass_other(gate: Gate, sets: list[list[int]]) -> tuple[int, ...]:
    alive = tuple([letters[X] | letters[Y] | letters[Z] for letters in sets])
    if gate.kind == CHANNEL and len(sets) == 1:
        before = sets[0].copy()
        for letter, sources in enumerate(_sources(gate.matrix), X):
            sets[0][letter] = 0
            for source in sources:
                sets[0][letter] |= before[source]
        return alive
    if gate.kind == CHANNEL and len(sets) == 2 and _is_diagonal(gate.matrix):
        return alive
    anywhere = 0
    for paulis in alive:
        anywhere |= paulis
    for letters in sets:
        letters[X] = letters[Y] = letters[Z] = anywhere
    return (anywhere,) * len(sets)


@lru_cache(maxsize=4096)
def _sources(entries: bytes) -> list[list[int]]:
    """Return the letters that a one-qubit channel can turn into X, into Y and into Z.

    They are widened to those of a unitary gate, so that the cone of a product of Paulis lies
    within the cones of its factors.
    """
    is_used = np.abs(np.frombuffer(entries).reshape(4, 4)[1:, 1:]) > NEGLIGIBLE
    unit = np.eye(3, dtype=bool)
    patterns = itertools.chain(
        (unit[list(order)] for order in itertools.permutations(range(3))),
        (after[:, None] == before for after in unit for before in unit),
    )
    covering = next((each for each in patterns if (each >= is_used).all()), np.ones((3, 3)))
    return [(np.flatnonzero(column) + X).tolist() for column in covering.T]


@lru_cache(maxsize=4096)
def _is_diagonal(entries: bytes) -> bool:
    matrix = np.frombuffer(entries).reshape(16, 16)
    return bool(np.abs(matrix - np.diag(matrix.diagonal())).max() <= NEGLIGIBLE)


@lru_cache(maxsize=4096)
def _marginal(gate: Gate, index: int) -> Gate:
    kept = slice(None, None, 4) if index else slice(4)
    return channel(gate.transfer_matrix()[kept, kept], gate.qubits[index])
