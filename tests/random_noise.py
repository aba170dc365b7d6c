"""Seeded random noise, and Aer's answers for it."""

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.quantum_info import Kraus, random_quantum_channel, random_unitary
from qiskit_aer import AerSimulator
from qiskit_aer import noise as aer

ONE_QUBIT, TWO_QUBIT = ["sx", "x", "h", "rz", "ry", "id"], ["cx", "cz", "rzz", "swap"]


def random_kraus(rng, width):
    return Kraus(random_quantum_channel(2**width, rank=2, seed=int(rng.integers(1 << 30))))


def relaxation(rng):
    t1 = rng.uniform(1, 5)
    return aer.thermal_relaxation_error(t1, t1 * rng.uniform(0.3, 2), 0.3, rng.choice([0, 0.1]))


def random_error(rng, width):
    def device():
        local = relaxation(rng) if width == 1 else relaxation(rng).expand(relaxation(rng))
        return aer.depolarizing_error(0.1, width).compose(local)

    labels = ["".join(rng.choice(list("IXYZ"), width)) for _ in range(3)]
    kinds = [
        device,
        device,
        lambda: aer.depolarizing_error(rng.uniform(0, 0.3), width),
        lambda: aer.pauli_error(
            list(zip(["I" * width, *labels], [0.7, 0.1, 0.15, 0.05], strict=True))
        ),
        lambda: aer.kraus_error(random_kraus(rng, width).data),
        lambda: aer.coherent_unitary_error(random_unitary(2**width, seed=int(rng.integers(99)))),
    ]
    if rng.random() < 0.03:
        return aer.depolarizing_error(1, width)
    return kinds[rng.integers(len(kinds))]()


def random_noise_model(rng, width):
    model = aer.NoiseModel()
    for size, names in enumerate([[*ONE_QUBIT, "marked", "reset"], TWO_QUBIT][:width], 1):
        for name in names:
            if rng.random() < 0.4:
                model.add_all_qubit_quantum_error(random_error(rng, size), name, warnings=False)
            if rng.random() < 0.5:
                qubits = rng.choice(width, size, replace=False).tolist()
                model.add_quantum_error(random_error(rng, size), name, qubits, warnings=False)
    for qubit in range(width):
        up, down = rng.uniform(0, 0.15, 2)
        model.add_readout_error([[1 - up, up], [down, 1 - down]], [qubit])
    return model


def random_noisy_circuit(rng, width, reuploads=False):
    """Return a circuit with resets and channels, its inputs and its weights, each in one gate."""
    inputs, weights = ParameterVector("x", width), ParameterVector("w", 0)
    circuit = QuantumCircuit(width)

    def weight():
        weights.resize(len(weights) + 1)
        return weights[-1]

    for qubit in range(width):
        circuit.ry(1.1 * inputs[qubit] + 0.4, qubit)
        circuit.ry(weight(), qubit)
    for _ in range(16):
        size = min(width, int(rng.integers(1, 3)))
        qubits, draw = rng.choice(width, size, replace=False).tolist(), rng.random()
        name = rng.choice([ONE_QUBIT, TWO_QUBIT][size - 1])
        if draw < 0.05:
            circuit.reset(qubits[0])
        elif draw < 0.1:
            circuit.append(random_kraus(rng, size), qubits)
        elif draw < 0.15:
            circuit.append(random_error(rng, size), qubits)
        elif draw < 0.2:
            circuit.x(qubits[0], label="marked")
        elif draw < 0.35 and reuploads:
            circuit.ry(inputs[rng.integers(width)], qubits[0])
        else:
            getattr(circuit, name)(*([weight()] if name[0] == "r" else []), *qubits)
    return circuit, list(inputs), list(weights)


def density_matrices(circuit, parameters, values, noise_model, qubits=None):
    """Return Aer's state for each row of values."""
    circuits = []
    for row in np.asarray(values, dtype=float):
        bound = circuit.assign_parameters(dict(zip(parameters, row, strict=True)), strict=False)
        bound.save_density_matrix(qubits)
        circuits.append(bound)
    result = AerSimulator(method="density_matrix", noise_model=noise_model).run(circuits).result()
    return [result.data(index)["density_matrix"] for index in range(len(circuits))]


def noisy_values(circuit, parameters, values, operators, noise_model, qubits=None):
    states = density_matrices(circuit, parameters, values, noise_model, qubits)
    return np.array([[state.expectation_value(o).real for o in operators] for state in states])


def read_out(probabilities, noise_model, qubits):
    """Apply each qubit's assignment matrix to a distribution."""
    errors = [e for e in noise_model.to_dict()["errors"] if e["type"] == "roerror"]
    matrices = {error["gate_qubits"][0][0]: error["probabilities"] for error in errors}
    whole = np.ones((1, 1))
    for qubit in qubits:
        whole = np.kron(matrices[qubit], whole)
    return probabilities @ whole
