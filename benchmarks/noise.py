"""A noisy training step and the sampler, beside density-matrix simulators and Aer."""

from functools import partial, reduce
from typing import Any

import numpy as np
from qiskit import transpile
from qiskit.circuit.library import CXGate, efficient_su2
from qiskit.quantum_info import PTM, Kraus, SuperOp
from qiskit_aer.noise import NoiseModel
from qiskit_aer.noise.device import basic_device_gate_errors
from qiskit_aer.primitives import SamplerV2
from qiskit_ibm_runtime.fake_provider import FakeFez, FakeGuadalupeV2

from qiskit_boolean_vqml import FastEstimator, FastSampler, line_layout

from .harness import best_time, duration, ratio, table, time_once
from .peers import Step, jax_step, lay_gates
from .workloads import Workload

ROWS = 256
SAMPLED_ROWS = 300


class LineNoise:
    """FakeFez's errors along its best line: that of SX after each RY, and of CZ after each CX."""

    def __init__(self, backend: FakeFez, errors: dict[Any, Any], qubits: int) -> None:
        line = line_layout(backend, qubits)
        self.model, self.channels = NoiseModel(), {}
        for qubit in range(qubits):
            self.model.add_quantum_error(error := errors["sx", (line[qubit],)], "ry", [qubit])
            self.channels[qubit] = SuperOp(error)
        for pair in zip(range(qubits), range(1, qubits), strict=False):
            error = errors["cz", (line[pair[0]], line[pair[1]])]
            self.model.add_quantum_error(error, "cx", pair)
            # The peers take the gate and its error as one, the first qubit most significant.
            noisy_gate = SuperOp(CXGate()).compose(SuperOp(error))
            self.channels[pair] = SuperOp(np.eye(16)).compose(noisy_gate, qargs=[1, 0])

    def kraus(self, qubits: int | tuple[int, int]) -> list[np.ndarray]:
        return Kraus(self.channels[qubits]).data


def pennylane(work: Workload, noise: LineNoise) -> Step:
    """PennyLane's density-matrix simulator, compiled by JAX."""
    import jax
    import pennylane as pl

    def ry(angle: Any, qubit: int) -> None:
        pl.RY(angle, qubit)
        pl.QubitChannel(noise.kraus(qubit), qubit)

    def parity(first: Any, weights: Any) -> Any:
        lay_gates(work, first, weights, ry, pl.RZ, lambda *q: pl.QubitChannel(noise.kraus(q), q))
        return pl.expval(pl.pauli.string_to_pauli_word("Z" * work.qubits))

    node = pl.QNode(parity, pl.device("default.mixed", wires=work.qubits), interface="jax")
    return jax_step(work, ROWS, jax.vmap(node, (0, None)))


def tensorcircuit(work: Workload, noise: LineNoise) -> Step:
    """TensorCircuit-NG's density-matrix simulator on JAX."""
    import jax
    import tensorcircuit as tc

    tc.set_backend("jax")
    tc.set_dtype("complex128")
    signs = reduce(np.kron, [[1.0, -1.0]] * work.qubits)

    def parity(first: Any, weights: Any) -> Any:
        circuit = tc.DMCircuit2(work.qubits)

        def channel(*qubits: int) -> None:
            operators = noise.kraus(qubits[0] if len(qubits) == 1 else qubits)
            gates = [tc.gates.Gate(kraus.reshape((2, 2) * len(qubits))) for kraus in operators]
            circuit.general_kraus(gates, *qubits)

        def ry(angle: Any, qubit: int) -> None:
            circuit.ry(qubit, theta=angle)
            channel(qubit)

        lay_gates(work, first, weights, ry, lambda t, q: circuit.rz(q, theta=t), channel)
        return circuit.densitymatrix().diagonal().real @ signs

    return jax_step(work, ROWS, jax.vmap(parity, (0, None)))


def transfer_matrices(work: Workload, noise: LineNoise) -> Step:
    """No library: JAX carries the observable's 4^n Pauli coefficients back, once for all rows."""
    import jax.numpy as jnp

    fixed = {qubits: PTM(channel).data.real for qubits, channel in noise.channels.items()}
    width, errors = work.qubits, np.array([fixed[qubit] for qubit in range(work.qubits)])

    def rotation(angles: Any, axis: int, source: int, image: int) -> Any:
        kept, generator = np.diag(np.isin(range(4), (0, axis))), np.zeros((4, 4))
        generator[image, source], generator[source, image] = 1, -1
        angles = angles[..., None, None]
        return kept + jnp.cos(angles) * (np.eye(4) - kept) + jnp.sin(angles) * generator

    def layer(angles: Any) -> Any:
        return rotation(angles[..., 1, :], 3, 1, 2) @ errors @ rotation(angles[..., 0, :], 2, 3, 1)

    def predict(first: Any, weights: Any) -> Any:
        layers, operator = layer(weights), np.eye(1, 4**width, 4**width - 1)
        for depth in range(work.reps, 0, -1):
            for low, high in reversed(work.pairs):
                # In a staircase, each qubit's rotations follow its gate with the next one.
                after = layers[depth, high] if high == width - 1 else np.eye(4)
                both = jnp.kron(layers[depth, low], after)
                operator = (both @ fixed[low, high]).T @ operator.reshape(4**low, 16, -1)
        bloch = (layers[0] @ layer(first) @ np.array([1.0, 0, 0, 1])).swapaxes(0, 1)
        left, right = (
            reduce(lambda a, b: (a[:, :, None] * b[:, None]).reshape(ROWS, -1), half)
            for half in (bloch[: width // 2], bloch[width // 2 :])
        )
        return (left @ operator.reshape(left.shape[1], -1) * right).sum(axis=1)

    return jax_step(work, ROWS, predict)


def training_steps() -> list[str]:
    backend, lines = FakeFez(), []
    found = basic_device_gate_errors(target=backend.target)
    errors = {(name, tuple(qubits)): error for name, qubits, error in found}
    for qubits, reps in [(4, 3), (6, 3), (8, 3), (9, 3), (30, 3), (100, 1), (100, 2)]:
        work, noise = Workload("qrac", 3 * qubits, ROWS, reps), LineNoise(backend, errors, qubits)
        ideal, noisy = (
            partial(work.model().on(estimator).objective(work.X, work.y), work.weights.ravel())
            for estimator in (None, FastEstimator(noise_model=noise.model))
        )
        seconds, loss = best_time(noisy), noisy()[0]
        cells = [str(work), duration(seconds), f"{seconds / best_time(ideal):.1f}x"]
        for peer, most in ((pennylane, 6), (tensorcircuit, 8), (transfer_matrices, 9)):
            if qubits <= most:
                step = peer(work, noise)
                np.testing.assert_allclose(float(step()), loss, rtol=1e-8, err_msg=peer.__name__)
            cells.append(ratio(best_time(step) / seconds) if qubits <= most else "")
        lines.append(cells)
    header = ["Model", "Noisy step", "Against our noiseless step", "PennyLane", "TensorCircuit-NG"]
    ours = best_time(partial(FastEstimator.from_backend, backend))
    theirs = time_once(partial(NoiseModel.from_backend, backend))
    return [
        "One mean squared error and its gradient, as in the training step above, with FakeFez's "
        "depolarising and relaxation errors after each RY and CX. The last three columns say how "
        "many times longer each peer takes, after compiling with JAX; their losses equal ours to "
        "eight digits. A blank is a set-up that was not run.",
        table([*header, "Transfer matrices in JAX"], lines),
        f"`from_backend` reads FakeFez in {duration(ours)}, and Aer's in {duration(theirs)}.",
    ]


def sampling() -> list[str]:
    backend, lines = FakeGuadalupeV2(), []
    for qubits, reps in [(4, 2), (7, 3), (10, 2)]:
        circuit = efficient_su2(qubits, reps=reps, entanglement="linear")
        circuit.measure_all()
        isa = transpile(circuit, backend, initial_layout=line_layout(backend, qubits))
        values = np.random.default_rng(0).normal(size=(SAMPLED_ROWS, circuit.num_parameters))
        cells = []
        for sent, ours, theirs, rows in [
            (circuit, FastSampler(), SamplerV2(), SAMPLED_ROWS),
            (isa, FastSampler.from_backend(backend), SamplerV2.from_backend(backend), 10),
        ]:
            seconds = best_time(partial(_sample, ours, sent, values))
            peer = time_once(partial(_sample, theirs, sent, values[:rows])) * SAMPLED_ROWS / rows
            cells += [duration(seconds), ratio(peer / seconds)]
        lines.append((f"{qubits} qubits, {reps} layers", *cells))
    return [
        f"`FastSampler` on {SAMPLED_ROWS} sets of values with 1,024 shots each, and how many times "
        "longer Aer's sampler takes. The noise is FakeGuadalupeV2's, where Aer is scaled from 10.",
        table(["`efficient_su2`", "No noise", "Aer", "With noise", "Aer"], lines),
    ]


def _sample(sampler: Any, *pub: Any) -> object:
    return sampler.run([pub]).result()


def run() -> str:
    sampled = sampling()  # before JAX has threads running
    return "\n\n".join([*training_steps(), *sampled])
