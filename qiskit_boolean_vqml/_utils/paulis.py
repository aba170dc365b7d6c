"""Pauli strings as *letters*: a (strings, qubits) matrix of 0 to 3 for I, X, Y and Z.

The product of two letters is their XOR, up to a phase. A string's *number* has the letter of
qubit q as its base-4 digit q.
"""

from collections.abc import Sequence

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
