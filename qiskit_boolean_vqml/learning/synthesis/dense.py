"""Observables of a few QRAC qubits as dense matrices, and their form W^dagger D W."""

from collections.abc import Sequence

import numpy as np
from qiskit.circuit import QuantumCircuit
from qiskit.circuit.library import UnitaryGate

from ..._utils.arrays import Floats
from ..._utils.limits import check_memory
from ..._utils.paulis import pauli_list, string_numbers, to_matrix, z_strings
from ...fourier.terms import Term
from ...fourier.walsh import walsh_hadamard
from ...library import Embedding
from ...networks.linear import LinearQNN
from ...networks.observables import Observables, TrainableObservable

MAX_DENSE_QUBITS = 10


def rotated_model(
    embedding: Embedding,
    columns: Sequence[int],
    num_bits: int,
    unitary: np.ndarray,
    measured: Observables,
) -> LinearQNN:
    """Return the model that applies ``unitary`` to the embedded columns and measures."""
    circuit = embedding.circuit(len(columns))
    rotation = QuantumCircuit(circuit.num_qubits, name="W")
    rotation.append(UnitaryGate(unitary, label="W", check_input=False), rotation.qubits)
    return LinearQNN(circuit, rotation, measured, bits=columns, num_inputs=num_bits)


def diagonalised_members(
    placed: Sequence[tuple[tuple[int, ...], dict[Term, int]]],
    coefficients: Floats,
    num_bits: int,
    embedding: Embedding,
) -> tuple[list[LinearQNN], list[list[int]] | None, Floats]:
    """Return QRAC members of the form W^dagger D W, the output that each feeds, and the weights.

    The observables of different outputs need not commute, so each output gets its own members.
    """
    parts = [
        (columns, terms, output)
        for columns, terms in placed
        for output in np.flatnonzero(coefficients[:, list(terms.values())].any(axis=1)).tolist()
    ]
    widths = [embedding.num_qubits(len(columns)) for columns, _, _ in parts]
    check_memory(
        3 * sum(16 * 4**width for width in widths),  # a circuit and the engine each copy a matrix
        f"The diagonal form, with {len(parts):,} unitaries of up to {max(widths)} qubits,",
        "Use form='pauli', which needs none, or a lower max_qubits.",
    )
    diagonals = {width: TrainableObservable(pauli_list(z_strings(width))) for width in set(widths)}
    members, weights = [], []
    for (columns, terms, output), width in zip(parts, widths, strict=True):
        vector = np.zeros(4**width)
        numbers = string_numbers(embedding.letters(list(terms), width))
        vector[numbers] = coefficients[output, list(terms.values())]
        # The constant is kept apart, so that a large one costs the other terms no digits.
        constant, vector[0] = vector[0], 0.0
        scale = np.abs(vector).max() or 1.0
        eigenvalues, eigenvectors = np.linalg.eigh(to_matrix(vector / scale))
        weights.append(walsh_hadamard(eigenvalues, 0.5**width) * scale)
        weights[-1][0] = constant
        unitary = eigenvectors.conj().T
        members.append(rotated_model(embedding, columns, num_bits, unitary, diagonals[width]))
    return members, [[output] for _, _, output in parts], np.concatenate(weights)
