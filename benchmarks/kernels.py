"""Gram matrices, beside qiskit-machine-learning and beside filling the memory."""

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit.library import zz_feature_map
from qiskit_machine_learning.kernels import FidelityStatevectorKernel

from qiskit_boolean_vqml import (
    EnsembleQNN,
    FidelityKernel,
    PhaseEmbedding,
    QRACEmbedding,
    RepeatedEmbedding,
)
from qiskit_boolean_vqml.networks.base import QNN

from .harness import best_time, duration, ratio, table, time_once

PEER_ROWS = 2000
LARGE_ROWS = 10_000
TARGET = 20


def _random_rows(count: int, num_bits: int) -> np.ndarray:
    return np.random.default_rng(0).integers(2, size=(count, num_bits)).astype(np.float64)


def _beside_peer(name: str, circuit: QuantumCircuit) -> list[str]:
    X, grams = _random_rows(PEER_ROWS, circuit.num_parameters), []
    peer = FidelityStatevectorKernel(feature_map=circuit, enforce_psd=False)
    theirs = time_once(lambda: grams.append(peer.evaluate(X)))
    ours = best_time(lambda: FidelityKernel(circuit)(X))
    difference = np.abs(FidelityKernel(circuit)(X) - grams[0]).max()
    return [
        name,
        duration(ours),
        duration(theirs),
        ratio(theirs / ours, TARGET),
        f"{difference:.0e}",
    ]


def _beside_memory(name: str, model: QuantumCircuit | QNN, num_bits: int, fill: float) -> list[str]:
    X = _random_rows(LARGE_ROWS, num_bits)
    ours = best_time(lambda: FidelityKernel(model)(X))
    return [name, duration(ours), f"{ours / fill:.1f}"]


def run() -> str:
    """Return the two tables."""
    circuits = {
        "QRAC, 24 bits": QRACEmbedding(24),
        "ZZ feature map, 10 bits": zz_feature_map(10, entanglement="linear"),
    }
    compared = [_beside_peer(name, circuit) for name, circuit in circuits.items()]

    fill = best_time(lambda: np.ones((LARGE_ROWS, LARGE_ROWS)))
    large = [
        _beside_memory("Phase, 1,000 bits", PhaseEmbedding(1000), 1000, fill),
        *(_beside_memory(f"QRAC, {n} bits", QRACEmbedding(n), n, fill) for n in (15, 60, 600)),
        _beside_memory("Repeated phase, 16 bits on 4 qubits", RepeatedEmbedding(16, 4), 16, fill),
    ]
    for num_bits, degree, kind in (
        (16, 3, "qrac"),
        (40, 2, "qrac"),
        (40, 2, "phase"),
        (40, 3, "qrac"),
    ):
        qnn = EnsembleQNN.covering(num_bits, degree, embedding=kind, num_qubits=3)
        name = f"{len(qnn.members)} {kind} members, {num_bits} bits"
        large.append(_beside_memory(name, qnn, num_bits, fill))
    return "\n\n".join(
        [
            f"One Gram matrix of {PEER_ROWS:,} random rows, from a new kernel each time. The peer "
            "is qiskit-machine-learning's `FidelityStatevectorKernel`, with its eigenvalue "
            "clean-up (`enforce_psd`) turned off.",
            table(
                ["Embedding", "This package", "Peer", "Speed-up", "Largest difference"], compared
            ),
            f"{LARGE_ROWS:,} rows. Filling a new array of that size with `numpy.ones` takes "
            f"{duration(fill)}.",
            table(["Model", "Time", "Multiple of the fill"], large),
        ]
    )
