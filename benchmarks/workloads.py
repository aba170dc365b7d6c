"""The models whose training step is timed: an embedding, RY-RZ layers with CX gates, and parity."""

import itertools
from functools import cached_property

import numpy as np
from qiskit.circuit.library import efficient_su2
from qiskit.quantum_info import SparsePauliOp

from qiskit_boolean_vqml import QNN, EnsembleQNN, LinearQNN
from qiskit_boolean_vqml._utils.arrays import Floats
from qiskit_boolean_vqml.library import as_embedding, make_embedding


class Workload:
    """Seeded data and weights. With ``member_qubits``, one phase member for every such subset."""

    def __init__(
        self,
        embedding: str,
        bits: int,
        rows: int,
        reps: int,
        *,
        ring: bool = False,
        member_qubits: int = 0,
    ) -> None:
        self.embedding, self.bits, self.reps, self.ring = embedding, bits, reps, ring
        self.qubits = member_qubits or bits // as_embedding(embedding).bits_per_qubit
        self.subsets = (
            list(itertools.combinations(range(bits), member_qubits)) if member_qubits else []
        )
        self.pairs = [(qubit, qubit + 1) for qubit in range(self.qubits - 1)]
        if ring:
            self.pairs.insert(0, (self.qubits - 1, 0))
        rng = np.random.default_rng(bits * rows + reps)
        self.X = rng.integers(0, 2, (rows, bits))
        self.y = np.cos(np.pi * (self.X[:, 0] + self.X[:, -1])) / 2 + self.X[:, 1] / 4
        members = (len(self.subsets),) if self.subsets else ()
        self.weights = rng.uniform(-np.pi, np.pi, (*members, reps + 1, 2, self.qubits))

    def model(self) -> QNN:
        """Build it in this package."""
        embedding = make_embedding(
            self.embedding, self.qubits * as_embedding(self.embedding).bits_per_qubit
        )
        ansatz = efficient_su2(self.qubits, reps=self.reps, entanglement=self.pairs)
        qnn = LinearQNN(embedding, ansatz, SparsePauliOp("Z" * self.qubits))
        return (
            EnsembleQNN([qnn.with_bits(one, self.bits) for one in self.subsets])
            if self.subsets
            else qnn
        )

    @cached_property
    def first_layer(self) -> Floats:
        """The embedding as RY and RZ angles shaped (members if any, rows, 2, qubits), for peers."""
        signs = 1.0 - 2 * self.X
        if self.embedding == "qrac":
            x, y, z = signs[:, 0::3], signs[:, 1::3], signs[:, 2::3]
            return np.stack([np.arccos(z / 3**0.5), np.arctan2(y, x)], axis=1)
        angles = np.stack([np.full(signs.shape, np.pi / 2), np.arccos(signs)], axis=1)
        return np.stack([angles[:, :, one] for one in self.subsets]) if self.subsets else angles

    def __str__(self) -> str:
        width = f"{len(self.subsets)} x {self.qubits}" if self.subsets else self.qubits
        layers = f"{self.reps} {'ring' if self.ring else 'line'}"
        return f"{self.embedding}, {width} qubits, {len(self.X):,} rows, {layers}"
