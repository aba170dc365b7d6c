"""Observables of a few QRAC qubits as dense matrices, and their form W^dagger D W."""

from collections.abc import Sequence

import numpy as np
from qiskit.circuit import QuantumCircuit
from qiskit.circuit.library import UnitaryGate
from qiskit.quantum_info import Pauli, PauliList

from ..._utils.arrays import Complexes, Floats
from ..._utils.bits import cube
from ..._utils.checks import format_bytes
from ...fourier.terms import Term
from ...fourier.walsh import walsh_hadamard
from ...networks.linear import LinearQNN
from ...networks.observables import Observables, TrainableObservable
from ...networks.pauli_members import shared_embedding

MAX_DENSE_QUBITS = 10
_MAX_DENSE_BYTES = 1 << 30

# Entry (p, 2 row + column) of the one-qubit Paulis I, X, Y, Z.
_ENTRIES = np.array([Pauli(label).to_matrix().ravel() for label in "IXYZ"])


def pauli_number(places: Term) -> int:
    """Return where a term's Pauli stands among all 4^m; base-4 digit q is its letter on qubit q."""
    return sum((1 + place % 3) << 2 * (place // 3) for place in places)


def to_matrix(coefficients: Floats) -> Complexes:
    """Return the sum of all 4^m Paulis with these coefficients."""
    num_qubits = len(coefficients).bit_length() // 2
    entries = _on_each_qubit(coefficients, _ENTRIES).reshape((2, 2) * num_qubits)
    rows_first = [*range(0, 2 * num_qubits, 2), *range(1, 2 * num_qubits, 2)]
    return entries.transpose(rows_first).reshape(1 << num_qubits, -1)


def to_coefficients(matrix: Complexes) -> Floats:
    """Invert `to_matrix` for a Hermitian matrix."""
    num_qubits = len(matrix).bit_length() - 1
    paired = [axis for qubit in range(num_qubits) for axis in (qubit, num_qubits + qubit)]
    entries = matrix.reshape((2, 2) * num_qubits).transpose(paired).ravel()
    return _on_each_qubit(entries, _ENTRIES.conj().T / 2).real


def _on_each_qubit(vector: np.ndarray, change: Complexes) -> Complexes:
    for _ in range(len(vector).bit_length() // 2):
        vector = (vector.reshape(4, -1).T @ change).ravel()
    return vector


def rotated_model(
    embedding: str,
    columns: Sequence[int],
    num_bits: int,
    unitary: np.ndarray,
    measured: Observables,
) -> LinearQNN:
    """Return the model that applies ``unitary`` to the embedded columns and measures."""
    circuit = shared_embedding(embedding, len(columns))
    rotation = QuantumCircuit(circuit.num_qubits, name="W")
    rotation.append(UnitaryGate(unitary, label="W", check_input=False), rotation.qubits)
    return LinearQNN(circuit, rotation, measured, bits=columns, num_inputs=num_bits)


def diagonalised_members(
    placed: Sequence[tuple[tuple[int, ...], dict[Term, int]]], coefficients: Floats, num_bits: int
) -> tuple[list[LinearQNN], list[list[int]] | None, Floats]:
    """Return QRAC members of the form W^dagger D W, the output that each feeds, and the weights.

    The observables of different outputs need not commute, so each output gets its own members.
    """
    parts = [
        (columns, terms, output)
        for columns, terms in placed
        for output in np.flatnonzero(coefficients[:, list(terms.values())].any(axis=1)).tolist()
    ]
    widths = [-(-len(columns) // 3) for columns, _, _ in parts]
    size = sum(16 * 4**width for width in widths)
    if size > _MAX_DENSE_BYTES:
        raise ValueError(
            f"The diagonal form needs {len(parts):,} unitaries of up to {max(widths)} qubits, "
            f"which take {format_bytes(size)}; the limit is {format_bytes(_MAX_DENSE_BYTES)}. "
            "Use form='pauli', which needs none, or a lower max_qubits."
        )
    diagonals = {width: _all_z_strings(width) for width in set(widths)}
    members, weights = [], []
    for (columns, terms, output), width in zip(parts, widths, strict=True):
        vector = np.zeros(4**width)
        vector[list(map(pauli_number, terms))] = coefficients[output, list(terms.values())]
        # The constant is kept apart, so that a large one costs the other terms no digits.
        constant, vector[0] = vector[0], 0.0
        scale = np.abs(vector).max() or 1.0
        eigenvalues, eigenvectors = np.linalg.eigh(to_matrix(vector / scale))
        weights.append(walsh_hadamard(eigenvalues, 0.5**width) * scale)
        weights[-1][0] = constant
        unitary = eigenvectors.conj().T
        members.append(rotated_model("qrac", columns, num_bits, unitary, diagonals[width]))
    return members, [[output] for _, _, output in parts], np.concatenate(weights)


def _all_z_strings(num_qubits: int) -> TrainableObservable:
    z = cube(num_qubits).astype(bool)
    return TrainableObservable(PauliList.from_symplectic(z, np.zeros_like(z)))
