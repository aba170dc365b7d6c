"""Seeded random models, and Qiskit's own answers for them."""

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Gate, ParameterVector
from qiskit.circuit.library import UnitaryGate, get_standard_gate_name_mapping
from qiskit.quantum_info import PauliList, Statevector, random_unitary

STANDARD_GATES = {
    name: gate for name, gate in get_standard_gate_name_mapping().items() if isinstance(gate, Gate)
}


def random_angle(rng, parameters):
    if not parameters:
        return rng.normal()
    a, b = (parameters[i] for i in rng.integers(len(parameters), size=2))
    forms = [
        lambda: a,
        lambda: a,
        lambda: rng.normal(),
        lambda: rng.integers(-4, 5) * np.pi / 2,
        lambda: rng.normal() * a + rng.normal(),
        lambda: a - 2 * b + 0.5,
        lambda: (a + 0.3) * (b - 1),
        lambda: (a + 2 * b).sin(),
        lambda: (a / 3).exp() * b,
    ]
    return forms[rng.integers(len(forms))]()


def append_random_gates(circuit, rng, count, parameters, qubits=None):
    qubits = list(range(circuit.num_qubits)) if qubits is None else qubits
    fitting = [gate for gate in STANDARD_GATES.values() if gate.num_qubits <= len(qubits)]
    for _ in range(count):
        if rng.random() < 0.08:
            width = rng.integers(1, min(3, len(qubits)) + 1)
            gate = UnitaryGate(random_unitary(2**width, seed=int(rng.integers(1000))))
        else:
            kind = fitting[rng.integers(len(fitting))]
            gate = kind.base_class(*[random_angle(rng, parameters) for _ in kind.params])
        circuit.append(gate, rng.choice(qubits, gate.num_qubits, replace=False).tolist())


def random_model(seed, product):
    """Return a circuit, its inputs and weights, and Paulis; bits come first if ``product``."""
    rng = np.random.default_rng(seed)
    width = int(rng.integers(1, 6))
    inputs, weights = list(ParameterVector("x", 5)), list(ParameterVector("w", 4))
    circuit = QuantumCircuit(width)
    for qubit in range(width):
        circuit.ry(0.4 + random_angle(rng, inputs), qubit)
        append_random_gates(circuit, rng, 2, inputs, [qubit])
    append_random_gates(circuit, rng, 14, weights if product else inputs + weights)
    labels = ["".join(rng.choice(list("IXYZ"), width)) for _ in range(rng.integers(1, 9))]
    return circuit, inputs, weights, PauliList(labels)


def expectation_values(circuit, parameters, values, operators):
    """Return (rows, operators) values from Qiskit's Statevector."""
    result = []
    for row in np.asarray(values, dtype=float):
        state = Statevector(
            circuit.assign_parameters(dict(zip(parameters, row, strict=True)), strict=False)
        )
        result.append([state.expectation_value(operator).real for operator in operators])
    return np.array(result)


def numerical_gradient(function, point, step=1e-3):
    """Return a fourth-order central difference, with the point's axis last."""

    def along(direction):
        near = function(point + step * direction) - function(point - step * direction)
        far = function(point + 2 * step * direction) - function(point - 2 * step * direction)
        return (8 * near - far) / (12 * step)

    return np.stack([along(direction) for direction in np.eye(len(point))], axis=-1)
