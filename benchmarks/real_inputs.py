"""A loss and its gradient on real inputs, beside PennyLane and TensorCircuit-NG on JAX."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from qiskit.circuit import ParameterVector, QuantumCircuit

from qiskit_boolean_vqml import LinearQNN

from .harness import best_time, duration, ratio, table

ROWS = 256
LAYERS = 3
MAX_PENNYLANE_QUBITS = 4  # on wider circuits it falls further behind, and is slow to compile


@dataclass(frozen=True)
class Model:
    """Layers of rotations and a line of CX gates, with the inputs in one of three encodings.

    "Angle" and "Re-uploading" put RX(x) before the first or all but the last layer of RY and RZ.
    "ZZ" is Qiskit's default ``zz_feature_map``, written with RZZ gates, before layers of RY.
    """

    encoding: str
    qubits: int

    @property
    def axes(self) -> tuple[str, ...]:
        return ("ry",) if self.encoding == "ZZ" else ("ry", "rz")

    def lay_gates(self, x: Any, w: Any, gate: Callable[..., object]) -> None:
        """Call ``gate(name, qubits)`` or ``gate(name, qubits, angle)`` for each gate in order."""
        qubits = range(self.qubits)
        for _ in range(2 if self.encoding == "ZZ" else 0):
            for qubit in qubits:
                gate("h", (qubit,))
                gate("rz", (qubit,), 2 * x[qubit])
            for i, j in itertools.combinations(qubits, 2):
                gate("rzz", (i, j), 2 * (np.pi - x[i]) * (np.pi - x[j]))
        uploads = {"Angle": 1, "Re-uploading": LAYERS, "ZZ": 0}[self.encoding]
        for layer in range(LAYERS + 1):
            for pair in itertools.pairwise(qubits) if layer else ():
                gate("cx", pair)
            for qubit in qubits:
                if layer < uploads:
                    gate("rx", (qubit,), x[qubit])
                for index, axis in enumerate(self.axes):
                    gate(axis, (qubit,), w[layer, index, qubit])

    def qnn(self) -> LinearQNN:
        circuit, x = QuantumCircuit(self.qubits), ParameterVector("x", self.qubits)
        w = ParameterVector("w", (LAYERS + 1) * len(self.axes) * self.qubits)
        self.lay_gates(
            x,
            np.reshape(list(w), (LAYERS + 1, -1, self.qubits)),
            lambda name, qubits, *angle: getattr(circuit, name)(*angle, *qubits),
        )
        return LinearQNN.from_circuit(circuit, x, w)

    def pennylane(self) -> Callable[[Any, Any], Any]:
        import pennylane as pl

        gates = {"h": pl.H, "cx": pl.CNOT, "rx": pl.RX, "ry": pl.RY, "rz": pl.RZ, "rzz": pl.IsingZZ}

        def parity(X: Any, w: Any) -> Any:
            self.lay_gates(X.T, w, lambda name, qubits, *angle: gates[name](*angle, wires=qubits))
            return pl.expval(pl.pauli.string_to_pauli_word("Z" * self.qubits))

        return pl.QNode(parity, pl.device("default.qubit", wires=self.qubits), interface="jax")

    def tensorcircuit(self) -> Callable[[Any, Any], Any]:
        import jax
        import tensorcircuit as tc

        tc.set_backend("jax")
        tc.set_dtype("complex128")

        def parity(x: Any, w: Any) -> Any:
            circuit = tc.Circuit(self.qubits)

            def gate(name: str, qubits: tuple[int, ...], *angle: Any) -> None:
                getattr(circuit, name)(*qubits, **dict(zip(["theta"], angle, strict=False)))

            self.lay_gates(x, w, gate)
            return circuit.expectation_ps(z=range(self.qubits)).real

        return jax.vmap(parity, in_axes=(0, None))

    def data(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return inputs, weights and targets."""
        rng = np.random.default_rng(0)
        X = rng.uniform(0, np.pi, (ROWS, self.qubits))
        return (
            X,
            rng.uniform(-np.pi, np.pi, (LAYERS + 1, len(self.axes), self.qubits)),
            np.sin(X[:, 0] * X[:, 1]),
        )


def peer_time(predict: Callable[[Any, Any], Any], model: Model, expected: tuple[Any, ...]) -> float:
    """Time a compiled loss with as many gradients as ``expected`` has, and check them."""
    import jax

    def loss(X: Any, w: Any, y: Any) -> Any:
        return jax.numpy.mean((predict(X, w) - y) ** 2)

    step = jax.jit(jax.value_and_grad(loss, (0, 1)[3 - len(expected) :]))
    arguments = jax.device_put(model.data())
    value, gradients = step(*arguments)
    for theirs, ours in zip((value, *gradients), expected, strict=True):
        np.testing.assert_allclose(np.ravel(theirs), np.ravel(ours), atol=1e-8)
    return best_time(lambda: jax.block_until_ready(step(*arguments)), 0.3)


def compare(model: Model, by_inputs: bool) -> tuple[object, ...]:
    X, w, y = model.data()
    objective, weights = model.qnn().objective(X, y), w.ravel()
    step = objective.with_input_gradient if by_inputs else objective
    expected, ours = step(weights), best_time(lambda: step(weights), 0.3)
    peers = [peer_time(model.tensorcircuit(), model, expected)]
    if model.qubits <= MAX_PENNYLANE_QUBITS:
        peers.append(peer_time(model.pennylane(), model, expected))
    times = [*map(duration, (ours, *peers)), "not run"][:3]
    cells = model.encoding, model.qubits, "Weights and inputs" if by_inputs else "Weights"
    return *cells, *times, ratio(min(peers) / ours)


JOBS = [
    (Model("Angle", 4), False),
    (Model("ZZ", 4), True),
    (Model("Re-uploading", 6), True),
    (Model("ZZ", 6), False),
    (Model("ZZ", 8), True),
    (Model("Angle", 10), True),
]


def run() -> str:
    import jax

    jax.config.update("jax_enable_x64", True)
    header = "Encoding", "Qubits", "Gradient by", "Here", "TensorCircuit-NG", "PennyLane", "Ratio"
    return (
        f"One mean squared error and its gradient on {ROWS} rows, with {LAYERS} layers of CX gates "
        "and Z on every qubit. Both peers are compiled by JAX beforehand, in double precision, and "
        "agree with these results to 1e-8. The ratio is against the faster one.\n\n"
        + table(header, itertools.starmap(compare, JOBS))
    )
