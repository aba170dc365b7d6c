"""A workload's mean squared error and gradient in other libraries, each in its fastest set-up.

Peers get the embedding's angles ready-made, and compile before they are timed. Each function
returns a step on the first ``rows`` rows, which gives the loss.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from .workloads import Workload

Step: TypeAlias = Callable[[], float]
Apply: TypeAlias = Callable[..., object]


def lay_gates(work: Workload, first: Any, weights: Any, ry: Apply, rz: Apply, cx: Apply) -> None:
    """Call ``ry(angle, qubit)``, ``rz(angle, qubit)`` and ``cx(control, target)`` in order."""
    for depth, layer in enumerate([first, *(weights[rep] for rep in range(work.reps + 1))]):
        for pair in work.pairs if depth > 1 else ():
            cx(*pair)
        for qubit in range(work.qubits):
            ry(layer[..., 0, qubit], qubit)
            rz(layer[..., 1, qubit], qubit)


def jax_objective(work: Workload, rows: int, predict: Apply) -> Callable[[Any], Any]:
    """Compile the loss and gradient of ``predict(first layers, weights)``."""
    import jax

    jax.config.update("jax_enable_x64", True)
    each = jax.vmap(predict) if work.subsets else None

    def loss(weights: Any, first: Any, y: Any) -> Any:
        outputs = each(first, weights).sum(axis=0) if each else predict(first, weights)
        return jax.numpy.mean((outputs - y) ** 2)

    compiled = jax.jit(jax.value_and_grad(loss))
    data = jax.device_put((work.first_layer[..., :rows, :, :], work.y[:rows]))
    return lambda weights: jax.block_until_ready(compiled(weights, *data))


def jax_step(work: Workload, rows: int, predict: Apply) -> Step:
    """Return the compiled step of ``predict(first layers, weights)``."""
    import jax

    objective = jax_objective(work, rows, predict)
    weights = jax.device_put(work.weights)
    return lambda: objective(weights)[0]


def tensorcircuit(work: Workload, rows: int, as_state: bool = True) -> Step:
    """TensorCircuit-NG on JAX, through the state or as one tensor network."""
    import jax
    import tensorcircuit as tc

    tc.set_backend("jax")
    tc.set_dtype("complex128")

    def parity(first: Any, weights: Any) -> Any:
        circuit = tc.Circuit(work.qubits)
        ry, rz = (lambda t, q, gate=gate: gate(q, theta=t) for gate in (circuit.ry, circuit.rz))
        lay_gates(work, first, weights, ry, rz, circuit.cx)
        return circuit.expectation_ps(z=range(work.qubits), reuse=as_state).real

    return jax_step(work, rows, jax.vmap(parity, in_axes=(0, None)))


def pennylane_circuit(work: Workload, device: str, **options: str) -> Apply:
    """Return the model as a PennyLane QNode."""
    import pennylane as pl

    def parity(first: Any, weights: Any) -> Any:
        lay_gates(work, first, weights, pl.RY, pl.RZ, lambda *pair: pl.CNOT(pair))
        return pl.expval(pl.pauli.string_to_pauli_word("Z" * work.qubits))

    return pl.QNode(parity, pl.device(device, wires=work.qubits), **options)


def pennylane_jax(work: Workload, rows: int) -> Step:
    """PennyLane's default simulator, compiled by JAX."""
    return jax_step(work, rows, pennylane_circuit(work, "default.qubit", interface="jax"))


def autograd_objective(work: Workload, rows: int, node: Apply) -> Callable[[Any], Any]:
    """Return the loss and gradient of a QNode through PennyLane's own differentiation."""
    import pennylane as pl

    first, y = work.first_layer[:rows], work.y[:rows]
    gradient_of = pl.grad(lambda weights: pl.numpy.mean((node(first, weights) - y) ** 2))

    def objective(weights: Any) -> Any:
        gradient = gradient_of(pl.numpy.array(weights, requires_grad=True))
        return gradient_of.forward, gradient

    return objective


def lightning(work: Workload, rows: int) -> Step:
    """PennyLane Lightning with adjoint gradients."""
    node = pennylane_circuit(work, "lightning.qubit", diff_method="adjoint")
    objective = autograd_objective(work, rows, node)
    return lambda: objective(work.weights)[0]


def qulacs(work: Workload, rows: int) -> Step:
    """Qulacs with its own back-propagation, row by row."""
    from qulacs import Observable, ParametricQuantumCircuit, QuantumState

    circuit, state = ParametricQuantumCircuit(work.qubits), QuantumState(work.qubits)
    ry, rz = (  # its rotations turn the other way
        lambda angle, qubit, add=add: add(qubit, -angle)
        for add in (circuit.add_parametric_RY_gate, circuit.add_parametric_RZ_gate)
    )
    lay_gates(work, work.first_layer[0], work.weights, ry, rz, circuit.add_CNOT_gate)
    parity = Observable(work.qubits)
    parity.add_operator(1, " ".join(f"Z {qubit}" for qubit in range(work.qubits)))
    settings = (-work.first_layer[:rows].transpose(0, 2, 1).reshape(rows, -1)).tolist()

    def step() -> float:
        errors, gradients = [], []
        for angles, target in zip(settings, work.y, strict=False):
            for index, angle in enumerate(angles):
                circuit.set_parameter(index, angle)
            state.set_zero_state()
            circuit.update_quantum_state(state)
            errors.append(parity.get_expectation_value(state) - target)
            gradients.append(circuit.backprop(parity))
        np.dot(errors, gradients)
        return float(np.mean(np.square(errors)))

    return step


def qiskit_machine_learning(work: Workload, rows: int) -> Step:
    """``EstimatorQNN`` with its default estimator and gradient."""
    from qiskit_machine_learning.neural_networks import EstimatorQNN

    (model,) = work.model().members
    network = EstimatorQNN(
        circuit=model.circuit,
        input_params=model.input_params,
        weight_params=model.weight_params,
        default_precision=0.0,
    )
    X, weights = work.X[:rows], work.weights.ravel()

    def step() -> float:
        network.backward(X, weights)
        return float(np.mean((network.forward(X, weights).ravel() - work.y[:rows]) ** 2))

    return step
