"""Pauli strings as *letters*: a (strings, qubits) matrix of 0 to 3 for I, X, Y and Z.

The product of two letters is their XOR, up to a phase. A string's *number* has the letter of
qubit q as its base-4 digit q.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from qiskit.quantum_info import PauliList, SparseObservable

from .arrays import Bits, Complexes, Floats, Indices
from .bits import cube, distinct_rows

X, Y, Z = 1, 2, 3
PAULI_MATRICES = np.array(
    [[[1, 0], [0, 1]], [[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]]
)
MAX_EXPANDED_PAULIS = 1 << 20

_ENTRIES = PAULI_MATRICES.reshape(4, 4)
_TERM = SparseObservable.BitTerm
_LETTER_OF_TERM = np.zeros(4, dtype=np.uint8)
_LETTER_OF_TERM[[_TERM.X, _TERM.Y, _TERM.Z]] = X, Y, Z


def letters_of(paulis: PauliList) -> Bits:
    """Return the letters of Qiskit's Paulis, without their phases."""
    return np.ascontiguousarray((np.uint8(3) * paulis.z) ^ paulis.x.astype(np.uint8))


def pauli_list(letters: np.ndarray) -> PauliList:
    """Return Qiskit's form of the strings."""
    return PauliList.from_symplectic(letters >= Y, (letters == X) | (letters == Y))


def pauli_labels(letters: Bits) -> list[str]:
    """Return Qiskit's labels of the strings; ``PauliList.to_labels`` is far slower."""
    characters = np.ascontiguousarray(np.array(list("IXYZ"))[letters[:, ::-1]])
    return characters.view(f"U{letters.shape[1]}").ravel().tolist()


def parse_labels(labels: Sequence[str], num_qubits: int) -> Bits:
    """Undo `pauli_labels`."""
    if any(len(label) != num_qubits or label.strip("IXYZ") for label in labels):
        raise ValueError(f"each Pauli must be {num_qubits} of the letters I, X, Y and Z")
    characters = np.array(labels).view("U1").reshape(len(labels), num_qubits)[:, ::-1]
    return np.searchsorted(list("IXYZ"), characters).astype(np.uint8)


def z_strings(num_qubits: int) -> Bits:
    """Return every string of I and Z, in truth-table order."""
    return np.uint8(Z) * cube(num_qubits)


def all_strings(num_qubits: int) -> Bits:
    """Return all 4^n strings, in the order of their numbers."""
    return _from_digits(cube(2 * num_qubits))


def string_numbers(letters: Bits) -> Indices:
    """Return each string's index in `all_strings`."""
    return letters @ (4 ** np.arange(letters.shape[1]))


def distinct_strings(letters: Bits) -> tuple[Bits, Indices]:
    """Return the distinct strings by increasing number, and each string's index among them."""
    digits = np.stack([letters & 1, letters >> 1], axis=2).reshape(len(letters), -1)
    distinct, inverse = distinct_rows(digits)
    return _from_digits(distinct), inverse


def _from_digits(digits: np.ndarray) -> Bits:
    return digits[:, 0::2] | digits[:, 1::2] << 1


def pauli_masks(letters: Bits) -> list[tuple[int, int]]:
    """Return each string as two masks: the qubits with an X part, and those with a Z part."""
    parts = np.packbits([(letters == X) | (letters == Y), letters >= Y], axis=2, bitorder="little")
    x, z = ([int.from_bytes(row, "little") for row in part] for part in parts)
    return list(zip(x, z, strict=True))


def group_by_basis(letters: Bits) -> tuple[Bits, Indices]:
    """Put each string, the longest first, into the first measurement basis that can read it.

    Returns:
        The bases' letters, and each string's basis. Neither may be edited.
    """
    return _group_by_basis(letters.tobytes(), letters.shape)


@lru_cache(256)
def _group_by_basis(data: bytes, shape: tuple[int, ...]) -> tuple[Bits, Indices]:
    letters = np.frombuffer(data, np.uint8).reshape(shape)
    masks, basis_of = pauli_masks(letters), np.empty(len(letters), dtype=np.int64)
    lengths = np.count_nonzero(letters, axis=1).tolist()
    bases: list[tuple[int, int]] = []
    for term in sorted(range(len(masks)), key=lambda term: (-lengths[term], masks[term])):
        x, z = masks[term]
        fits = (
            i for i, (bx, bz) in enumerate(bases) if not (x | z) & (bx | bz) & (x ^ bx | z ^ bz)
        )
        basis_of[term] = index = next(fits, len(bases))
        if index == len(bases):
            bases.append((0, 0))
        bases[index] = bases[index][0] | x, bases[index][1] | z
    joined = np.zeros((len(bases), shape[1]), dtype=np.uint8)
    np.maximum.at(joined, basis_of, letters)
    return joined, basis_of


def correlated_pairs(letters: Bits, cones: Sequence[int]) -> tuple[Indices, Indices]:
    """Return the ordered pairs of strings that share a basis and whose light cones meet."""
    bases, basis_of = group_by_basis(letters)
    pairs = [
        (first, second)
        for basis in range(len(bases))
        for terms in [np.flatnonzero(basis_of == basis).tolist()]
        for first in terms
        for second in terms
        if cones[first] & cones[second]
    ]
    first, second = np.array(pairs, dtype=np.int64).reshape(-1, 2).T
    return first, second


def sparse_terms(observables: Sequence[SparseObservable]) -> tuple[Bits, np.ndarray, Floats]:
    """Return the letters, signs and coefficients of all the observables' terms.

    A sign of 1 or -1 marks the projector ``(I + sign P) / 2``, and 0 the Pauli P itself.
    """
    lengths = np.concatenate([np.diff(each.boundaries) for each in observables]).astype(np.int64)
    codes = np.zeros((len(lengths), observables[0].num_qubits), dtype=np.uint8)
    qubits = np.concatenate([each.indices for each in observables])
    codes[np.repeat(np.arange(len(lengths)), lengths), qubits] = np.concatenate(
        [each.bit_terms for each in observables]
    )
    signs = np.array([0, -1, 1], dtype=np.int8)[codes >> 2]
    coefficients = np.concatenate([each.coeffs for each in observables]).real
    return _LETTER_OF_TERM[codes & 3], signs, coefficients


def without_projectors(observable: SparseObservable) -> SparseObservable:
    """Write an observable with Paulis alone, or refuse if they would be too many."""
    widths = np.count_nonzero(sparse_terms([observable])[1], axis=1)
    if (2.0 ** np.minimum(widths, 64) - 1).sum() > MAX_EXPANDED_PAULIS:
        raise ValueError(
            f"The operator has a projector on {widths.max()} qubits, which is a sum of "
            f"2^{widths.max()} Paulis, and the limit is {MAX_EXPANDED_PAULIS:,}. Project fewer "
            "qubits, or for an observable use FastEstimator."
        )
    return observable.as_paulis()


def to_matrix(coefficients: Floats) -> Complexes:
    """Return the sum of all 4^n strings with the coefficients along the last axis."""
    num_qubits, batch = coefficients.shape[-1].bit_length() // 2, coefficients.shape[:-1]
    entries = _on_each_qubit(coefficients, _ENTRIES).reshape(-1, *(2, 2) * num_qubits)
    rows_first = [0, *range(1, 2 * num_qubits, 2), *range(2, 2 * num_qubits + 1, 2)]
    return entries.transpose(rows_first).reshape(*batch, 1 << num_qubits, 1 << num_qubits)


def to_coefficients(matrix: Complexes) -> Floats:
    """Undo `to_matrix` for Hermitian matrices."""
    num_qubits, batch = matrix.shape[-1].bit_length() - 1, matrix.shape[:-2]
    paired = [1 + axis for qubit in range(num_qubits) for axis in (qubit, num_qubits + qubit)]
    entries = matrix.reshape(-1, *(2, 2) * num_qubits).transpose(0, *paired)
    return _on_each_qubit(entries.reshape(*batch, -1), _ENTRIES.conj().T / 2).real


def _on_each_qubit(vectors: np.ndarray, change: Complexes) -> Complexes:
    shape = vectors.shape
    for _ in range(shape[-1].bit_length() // 2):
        vectors = vectors.reshape(-1, 4, shape[-1] // 4).swapaxes(1, 2) @ change
    return vectors.reshape(shape)
