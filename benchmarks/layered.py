"""Layered circuits on a graph, described without Qiskit for any peer's environment."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

Edges = Sequence[tuple[int, int]]


def line(qubits: int) -> Edges:
    """Return the edges of a staircase."""
    return [(qubit, qubit + 1) for qubit in range(qubits - 1)]


def ring(qubits: int) -> Edges:
    """Return the edges of ``entanglement="circular"``."""
    return [(qubits - 1, 0), *line(qubits)]


def grid(side: int) -> Edges:
    """Return a square grid's edges, in four rounds of gates that share no qubit."""
    sites = np.arange(side * side).reshape(side, side)
    return [
        (int(first), int(second))
        for table in (sites, sites.T)
        for start in (0, 1)
        for first, second in zip(table[start:-1:2].flat, table[start + 1 :: 2].flat, strict=True)
    ]


@dataclass(frozen=True)
class Layered:
    """QRAC inputs and RY-RZ, then layers of a gate on each edge and RY-RZ again.

    The observable is the sum of Z, or with ``num_terms`` a sum of random Paulis.
    """

    edges: Edges
    layers: int
    gate: str = "cz"
    rows: int = 1
    num_terms: int = 0

    @cached_property
    def qubits(self) -> int:
        return int(np.max(self.edges)) + 1

    @cached_property
    def terms(self) -> list[tuple[str, list[int], float]]:
        """The observable, as for ``SparsePauliOp.from_sparse_list``."""
        rng = np.random.default_rng(0)
        labels = rng.choice(list("IXYZ"), (self.num_terms, self.qubits))
        return [
            ("".join(label[label != "I"]), np.flatnonzero(label != "I").tolist(), rng.normal())
            for label in labels
        ] or [("Z", [qubit], 1.0) for qubit in range(self.qubits)]

    @cached_property
    def X(self) -> np.ndarray:
        return np.random.default_rng(1).integers(0, 2, (self.rows, 3 * self.qubits))

    @cached_property
    def weights(self) -> np.ndarray:
        return np.random.default_rng(2).uniform(-3, 3, 2 * self.qubits * (self.layers + 1))

    @cached_property
    def bloch(self) -> np.ndarray:
        """The embedded states, shaped (rows, qubits, 3)."""
        return (1 - 2 * self.X.reshape(self.rows, -1, 3)) / 3**0.5

    @cached_property
    def angles(self) -> np.ndarray:
        """The first row's embedding as RY and RZ angles, and then the weights."""
        x, y, z = self.bloch[0].T
        return np.append(np.column_stack([np.arccos(z), np.arctan2(y, x)]), self.weights)

    def gates(self, embedded: bool = True) -> Iterator[tuple[str, tuple[int, ...], int | None]]:
        """Yield each gate's name, its qubits and the index of its angle."""
        for layer in range(self.layers + 1 + embedded):
            if layer > embedded:
                yield from ((self.gate, edge, None) for edge in self.edges)
            for qubit in range(self.qubits):
                yield "ry", (qubit,), 2 * (layer * self.qubits + qubit)
                yield "rz", (qubit,), 2 * (layer * self.qubits + qubit) + 1

    def in_qiskit(self, embedded: bool = True) -> tuple[Any, Any]:
        """Return the circuit and the observable."""
        from qiskit.circuit import ParameterVector, QuantumCircuit
        from qiskit.quantum_info import SparsePauliOp

        circuit, angles = QuantumCircuit(self.qubits), ParameterVector("t", len(self.angles))
        for name, qubits, index in self.gates(embedded):
            getattr(circuit, name)(*(() if index is None else [angles[index]]), *qubits)
        return circuit, SparsePauliOp.from_sparse_list(self.terms, self.qubits)

    def model(self) -> Any:
        """Build it in this package."""
        from qiskit_boolean_vqml import LinearQNN

        return LinearQNN("qrac", *self.in_qiskit(embedded=False))
