import numpy as np
import pytest
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import Parameter, ParameterVector
from qiskit.circuit.library import XXPlusYYGate, efficient_su2
from qiskit.quantum_info import PauliList, Statevector

from qiskit_boolean_vqml import QRACEmbedding, SwapNetwork
from qiskit_boolean_vqml._utils.compiled.lanes import NARROW, WIDE
from qiskit_boolean_vqml._utils.paulis import letters_of
from qiskit_boolean_vqml.engine.batch import Batch
from qiskit_boolean_vqml.engine.expectations import statevectors
from qiskit_boolean_vqml.engine.frontend.reader import read_circuit, shift_frequencies
from qiskit_boolean_vqml.engine.frontend.tape import PARTIAL_SWAP
from qiskit_boolean_vqml.engine.plans import resources
from qiskit_boolean_vqml.engine.plans.light_cone import MeasuredTape
from qiskit_boolean_vqml.engine.plans.planner import planner_for
from tests.random_circuits import (
    STANDARD_GATES,
    expectation_values,
    numerical_gradient,
    random_model,
)

PLANS = ["operator", "sweep", "statevector"]


def bind(name, circuit, inputs, weights, paulis, rows, outputs=1, members=1):
    measured_tape = MeasuredTape.of(
        read_circuit(circuit, inputs, weights), letters_of(paulis), outputs
    )
    plan = getattr(planner_for(measured_tape), name).compiled()
    return Batch(plan, rows[:, plan.cone.inputs], members)


def assert_matches_qiskit(name, circuit, inputs, weights, paulis, rng, outputs=1, members=1):
    rows = rng.integers(0, 2, (rng.integers(1, 12), len(inputs)), dtype=np.uint8)
    batch = bind(name, circuit, inputs, weights, paulis, rows, outputs, members)
    parameters = rng.normal(size=(members, len(weights) + outputs * len(paulis)))
    angles, coefficients = np.split(parameters[-1], [len(weights)])
    table = np.hstack([rows, np.tile(angles, (len(rows), 1))])
    exact = expectation_values(circuit, [*inputs, *weights], table, paulis)
    expected = coefficients.reshape(outputs, -1) @ exact.T
    np.testing.assert_allclose(batch.values(parameters)[-1], expected, atol=1e-10, rtol=0)

    slopes = rng.normal(size=(members, outputs, len(rows)))
    numerical = numerical_gradient(
        lambda flat: (batch.values(flat.reshape(members, -1)) * slopes).sum(),
        parameters.ravel(),
        1e-4,
    )
    gradient = batch.pullback(parameters, slopes)
    np.testing.assert_allclose(gradient.ravel(), numerical, atol=1e-7, rtol=1e-7)
    if name != "operator":
        summed = np.einsum("omrp,mor->mp", batch.jacobian(parameters), slopes)
        np.testing.assert_allclose(summed, gradient, atol=1e-10, rtol=0)


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("name", PLANS)
def test_random_circuits(name, seed, monkeypatch):
    monkeypatch.setattr(resources, "lanes_for", lambda *_: NARROW if seed % 5 == 4 else WIDE)
    model = random_model(seed, product=name == "operator" or seed % 2 == 0)
    rng = np.random.default_rng(seed)
    assert_matches_qiskit(name, *model, rng, outputs=1 + seed % 3, members=1 + seed % 4)


@pytest.mark.parametrize("gate", STANDARD_GATES)
@pytest.mark.parametrize("name", PLANS)
def test_every_standard_gate(name, gate):
    kind, rng = STANDARD_GATES[gate], np.random.default_rng(1)
    circuit = QRACEmbedding(3 * max(1, kind.num_qubits))
    inputs, weights = list(circuit.parameters), list(ParameterVector("w", len(kind.params)))
    circuit.append(kind.base_class(*weights), range(kind.num_qubits)[::-1])
    paulis = PauliList(["".join(rng.choice(list("IXYZ"), circuit.num_qubits)) for _ in range(10)])
    assert_matches_qiskit(name, circuit, inputs, weights, paulis, rng)


@pytest.mark.parametrize(
    "entanglement", ["linear", "reverse_linear", "pairwise", "circular", "full"]
)
@pytest.mark.parametrize("name", PLANS)
def test_gradient_equals_parameter_shift(name, entanglement):
    embedding, ansatz = QRACEmbedding(15), efficient_su2(5, reps=2, entanglement=entanglement)
    circuit, paulis = embedding.compose(ansatz), PauliList(["ZZZZZ", "IIXYI", "ZIIII"])
    rng = np.random.default_rng(2)
    row, angles = rng.integers(0, 2, (1, 15), dtype=np.uint8), rng.normal(size=30)
    batch = bind(name, circuit, embedding.parameters, ansatz.parameters, paulis, row)
    gradient = batch.pullback(np.append(angles, [1, 1, 1])[None], np.ones((1, 1, 1)))[0, :30]
    bound = circuit.assign_parameters(dict(zip(embedding.parameters, row[0].tolist(), strict=True)))
    plus, minus = (
        expectation_values(bound, ansatz.parameters, angles + shift * np.eye(30), paulis).sum(
            axis=1
        )
        for shift in (np.pi / 2, -np.pi / 2)
    )
    np.testing.assert_allclose(gradient, (plus - minus) / 2, atol=1e-10, rtol=0)


def partial_swap_spellings():
    beta = Parameter("beta")
    three_rotations, exchange = QuantumCircuit(2), QuantumCircuit(2)
    for rotate in (three_rotations.rxx, three_rotations.ryy, three_rotations.rzz):
        rotate(-1.5 * beta, 0, 1)
    exchange.append(XXPlusYYGate(beta), [1, 0])
    exchange.rzz(beta / 2, 0, 1)
    native = [
        transpile(SwapNetwork(2, 1), basis_gates=[gate, "rz", "sx", "x"], optimization_level=2)
        for gate in ("cz", "ecr")
    ]
    return [
        (SwapNetwork(2, 1), 1),
        (three_rotations, 3),
        (exchange, 1),
        *((one, 1) for one in native),
    ]


@pytest.mark.parametrize(("swap", "frequency"), partial_swap_spellings())
@pytest.mark.parametrize("name", PLANS)
def test_a_partial_swap_is_one_gate_however_it_is_written(name, swap, frequency):
    kinds = [gate.kind for gate in read_circuit(swap, swap.parameters).gates if gate.qubits[1:]]
    assert kinds == [PARTIAL_SWAP]
    assert abs(shift_frequencies(swap)[swap.parameters[0]]) == pytest.approx(frequency)
    embedding = QRACEmbedding(9)
    circuit = embedding.compose(swap, [2, 0])
    circuit.cx(0, 1)
    paulis, rng = PauliList(["XYZ", "IIZ", "YII", "ZXI"]), np.random.default_rng(3)
    assert_matches_qiskit(name, circuit, embedding.parameters, swap.parameters, paulis, rng)


def test_a_lookalike_of_a_partial_swap_is_left_alone():
    beta, circuit = Parameter("beta"), QuantumCircuit(2)
    circuit.rxx(beta, 0, 1)
    circuit.ryy(beta, 0, 1)
    circuit.rzz(beta * 1.000001, 0, 1)
    assert PARTIAL_SWAP not in [gate.kind for gate in read_circuit(circuit, [beta]).gates]
    assert shift_frequencies(circuit) == {}


def test_a_swap_network_is_nothing_but_partial_swaps():
    network = SwapNetwork(7, 3)
    assert [gate.kind for gate in read_circuit(network, network.parameters).gates] == [
        PARTIAL_SWAP
    ] * 12


@pytest.mark.parametrize("seed", range(8))
def test_statevectors_equal_qiskits_up_to_a_phase(seed):
    circuit, inputs, weights, _ = random_model(seed, product=False)
    rows = np.random.default_rng(seed).normal(size=(3, 9))
    for state, row in zip(
        statevectors(read_circuit(circuit, inputs + weights), rows), rows, strict=True
    ):
        values = dict(zip(inputs + weights, row, strict=True))
        expected = Statevector(circuit.assign_parameters(values, strict=False)).data
        np.testing.assert_allclose(state * np.vdot(state, expected), expected, atol=1e-10)
