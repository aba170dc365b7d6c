"""How a fixed gate maps Paulis. A string on k qubits is a code with two bits per qubit."""

from functools import cache

import numpy as np

from .._utils.arrays import Complexes, Floats, Indices
from .tape import CX, CZ, PAULI_MATRICES, rotation_matrix

_CLIFFORDS = {CX: np.eye(4)[[0, 3, 2, 1]], CZ: np.diag([1.0, 1, 1, -1])}


def conjugated(unitary: Complexes, codes: Indices) -> Floats:
    """Return the Pauli coefficients of U^dagger P U for each code, shaped (codes, 4^k)."""
    num_qubits = len(unitary).bit_length() - 1
    matrices = np.ones((len(codes), 1, 1), dtype=complex)
    for qubit in range(num_qubits):
        factors = PAULI_MATRICES[codes >> 2 * qubit & 3]
        matrices = np.einsum("nab,ncd->nacbd", factors, matrices).reshape(
            len(codes), 2 << qubit, -1
        )
    tensor = (unitary.conj().T @ matrices @ unitary)[:, None]
    for _ in range(num_qubits):  # trace out the highest qubit against each Pauli
        half = tensor.shape[-1] // 2
        split = tensor.reshape(len(codes), -1, 2, half, 2, half)
        tensor = np.einsum("pba,nkacbd->nkpcd", PAULI_MATRICES / 2, split)
        tensor = tensor.reshape(len(codes), -1, half, half)
    return tensor.reshape(len(codes), -1).real


@cache
def clifford_images(kind: str, axis: int, quarter_turns: int | None) -> tuple[Indices, Indices]:
    """Return the code and sign of U^dagger P U for each P, for CX, CZ or a quarter turn."""
    if kind in _CLIFFORDS:
        unitary = _CLIFFORDS[kind].astype(complex)
    else:
        unitary = rotation_matrix(axis, (quarter_turns or 0) * np.pi / 2)
    images = np.rint(conjugated(unitary, np.arange(unitary.size))).astype(np.int64)
    return np.abs(images).argmax(axis=1), images.sum(axis=1)
