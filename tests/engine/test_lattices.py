"""Light cones that commute, messages, and simplified circuits."""

import numpy as np
import pytest
import rustworkx as rx
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import real_amplitudes
from qiskit.quantum_info import PauliList, SparsePauliOp, Statevector, random_unitary
from qiskit_aer import noise as aer
from qiskit_ibm_runtime.fake_provider import FakeKolkataV2, FakeSherbrooke

from qiskit_boolean_vqml import FastEstimator, LinearQNN, SwapNetwork
from qiskit_boolean_vqml._utils.paulis import letters_of
from qiskit_boolean_vqml.engine.batch import Batch
from qiskit_boolean_vqml.engine.frontend.reader import read_circuit
from qiskit_boolean_vqml.engine.plans.light_cone import MeasuredTape, light_cones
from qiskit_boolean_vqml.engine.plans.planner import planner_for
from tests.engine.test_plans import assert_matches_qiskit
from tests.random_circuits import numerical_gradient
from tests.random_noise import noisy_values


def edges_of(backend):
    return sorted({tuple(sorted(edge)) for edge in backend.coupling_map})


def layered(edges, layers, gate="cz"):
    width = np.max(edges) + 1
    angles, circuit = iter(ParameterVector("w", 2 * width * (layers + 1))), QuantumCircuit(width)
    for layer in range(layers + 1):
        for edge in edges if layer else ():
            circuit.rzz(0.4, *edge) if gate == "rzz" else getattr(circuit, gate)(*edge)
        for qubit in range(width):
            circuit.ry(next(angles), qubit)
            circuit.rz(next(angles), qubit)
    return circuit


def sum_of_z(width):
    return SparsePauliOp.from_sparse_list([("Z", [qubit], 1) for qubit in range(width)], width)


def random_tree_circuit(rng, gates, loops=0):
    """Return a circuit on a random tree with some more edges, its parameters, and Paulis."""
    width = 6
    edges = [(rng.integers(qubit), qubit) for qubit in range(1, width)]
    edges += [tuple(rng.choice(width, 2, replace=False)) for _ in range(loops)]
    inputs, weights = list(ParameterVector("x", 3)), list(ParameterVector("w", 5))
    circuit = QuantumCircuit(width)

    def angle():
        weight, bit = weights[rng.integers(5)], inputs[rng.integers(3)]
        return [weight, weight * bit + 0.3, 1.1 * bit, np.pi / 2, 0.7][rng.integers(5)]

    for qubit in range(width):
        circuit.u(inputs[qubit % 3] + 0.5, weights[qubit % 5], 0.2, qubit)
    for _ in range(2):
        for index in rng.permutation(len(edges)):
            pair, name = rng.permutation(edges[index]).tolist(), rng.choice(gates)
            if name == "unitary":
                circuit.unitary(random_unitary(4, seed=rng), pair)
            elif name == "partial swap":
                circuit.compose(
                    SwapNetwork(2, 1).assign_parameters([weights[0]]), pair, inplace=True
                )
            else:
                getattr(circuit, name)(*([angle()] if name in ("rzz", "rxx", "cp") else []), *pair)
            if rng.random() < 0.6:
                getattr(circuit, rng.choice(["rx", "ry", "rz"]))(angle(), pair[0])
    labels = ["".join(rng.choice(list("IXYZ"), width, p=[0.55, *[0.15] * 3])) for _ in range(5)]
    return circuit, inputs, weights, PauliList([*labels, "I" * width])


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(
    ("gates", "loops"),
    [
        (["cz", "rzz", "cp"], 0),
        (["cz", "cx", "ecr", "rxx"], 0),
        (["cz", "cz", "cz", "unitary", "partial swap"], 0),
        (["cz", "cz", "cx"], 2),
    ],
)
@pytest.mark.parametrize("name", ["messages", "sweep"])
def test_values_and_gradients_on_trees_and_loops(name, gates, loops, seed):
    rng = np.random.default_rng(seed)
    model = random_tree_circuit(rng, gates, loops)
    assert_matches_qiskit(name, *model, rng, outputs=1 + seed % 2, members=1 + seed % 3)


@pytest.mark.parametrize("seed", range(12))
def test_noise_goes_through_messages(seed):
    rng, model = np.random.default_rng(seed), aer.NoiseModel()
    relaxing = aer.thermal_relaxation_error(10, 7, 1)
    device_like = aer.depolarizing_error(0.1, 2).compose(relaxing.expand(relaxing))
    correlated = aer.pauli_error([("XY", 0.1), ("ZI", 0.2), ("II", 0.7)])
    model.add_all_qubit_quantum_error(device_like, "cz")
    model.add_all_qubit_quantum_error(correlated, "cx")
    model.add_all_qubit_quantum_error(aer.amplitude_damping_error(0.2), "rx")
    circuit, inputs, weights, paulis = random_tree_circuit(rng, ["cz", "cz", "cx"], seed % 3 == 0)
    tape = FastEstimator(noise_model=model).read(circuit, inputs, weights)
    plan = planner_for(MeasuredTape.of(tape, letters_of(paulis), None)).messages.compiled()
    row, angles = rng.integers(0, 2, (1, 3), dtype=np.uint8), rng.normal(size=(1, 5))
    batch = Batch(plan, row[:, plan.cone.inputs])
    expected = noisy_values(circuit, inputs + weights, np.hstack([row, angles]), paulis, model)
    np.testing.assert_allclose(batch.values(angles).ravel(), np.ravel(expected), atol=1e-7)
    numerical = numerical_gradient(lambda point: batch.values(point[None]).sum(), angles[0], 1e-4)
    np.testing.assert_allclose(batch.pullback(angles, np.ones(6))[0], numerical, atol=1e-7)


@pytest.mark.parametrize("gate", ["cz", "rzz"])
def test_a_commuting_layer_widens_a_cone_by_one_edge(gate):
    edges = edges_of(FakeSherbrooke())
    letters = letters_of(sum_of_z(127).paulis)
    for layers, widest in zip(range(2, 6), (7, 13, 19, 31), strict=True):
        circuit = layered(edges, layers, gate)
        cones = light_cones(read_circuit(circuit, circuit.parameters), letters)
        assert max(cone.bit_count() for cone in cones) == widest


def test_a_shared_error_correlates_two_qubits():
    model, circuit = aer.NoiseModel(), QuantumCircuit(2)
    model.add_all_qubit_quantum_error(aer.depolarizing_error(0.1, 2), "cz")
    circuit.cz(0, 1)
    tape = FastEstimator(noise_model=model).read(circuit, [], [])
    assert light_cones(tape, letters_of(sum_of_z(2).paulis)) == [0b11, 0b11]


def test_the_kicked_ising_magnetisation_on_127_qubits():
    circuit, edges = QuantumCircuit(127), edges_of(FakeSherbrooke())
    for _ in range(5):
        circuit.rx(0.7, range(127))
        for edge in edges:
            circuit.rzz(-np.pi / 2, *edge)
    value = FastEstimator().run([(circuit, sum_of_z(127) / 127)]).result()[0].data.evs
    assert value == pytest.approx(0.5824757061, abs=1e-10)


@pytest.mark.parametrize(
    ("edges", "layers", "gate", "plans"),
    [
        (edges_of(FakeKolkataV2()), 5, "cz", ("messages",)),
        (list(rx.generators.grid_graph(6, 6).edge_list()), 3, "cz", ("sweep",)),
        ([(qubit - 1 + 40 * (not qubit), qubit) for qubit in range(40)], 2, "cx", ("messages",)),
    ],
)
def test_wide_lattices_are_cheap(edges, layers, gate, plans):
    circuit = layered(edges, layers, gate)
    qnn = LinearQNN("qrac", circuit, sum_of_z(circuit.num_qubits))
    X = np.random.default_rng(0).integers(0, 2, (64, qnn.num_inputs))
    cost = qnn.simulation_cost(X, gradient=True)
    assert cost.plans[0] in plans
    assert cost.seconds < 1


@pytest.mark.parametrize(
    ("edges", "layers", "gate"),
    [
        (list(rx.generators.grid_graph(4, 4).edge_list()), 2, "rzz"),
        (
            [*rx.generators.grid_graph(3, 3).edge_list(), *((q, q + 1) for q in range(8, 15))],
            3,
            "cz",
        ),
        ([(15, 0), *((qubit, qubit + 1) for qubit in range(15))], 2, "cx"),
    ],
)
def test_a_sum_that_is_split_equals_qiskits(edges, layers, gate):
    circuit, observable = layered(edges, layers, gate), sum_of_z(16)
    rows = np.random.default_rng(0).normal(size=(64, circuit.num_parameters))
    values = FastEstimator().run([(circuit, observable, rows)]).result()[0].data.evs
    expected = Statevector(circuit.assign_parameters(rows[-1])).expectation_value(observable)
    assert values[-1] == pytest.approx(expected.real, abs=1e-11)


def test_full_entanglement_is_read_as_a_staircase():
    full, staircase = (
        real_amplitudes(20, reps=2, entanglement=name) for name in ("full", "reverse_linear")
    )
    gates = [read_circuit(circuit, circuit.parameters).gates for circuit in (full, staircase)]
    assert [gate for gate in gates[0] if gate.kind == "cx"] == [
        gate for gate in gates[1] if gate.kind == "cx"
    ]


@pytest.mark.parametrize("seed", range(30))
def test_simplifying_keeps_the_state(seed):
    rng, circuit = np.random.default_rng(seed), QuantumCircuit(4)
    for qubit in range(4):
        circuit.u(*rng.normal(size=3), qubit)
    for _ in range(60):
        first, second = rng.choice(2 + seed % 3, 2, replace=False)
        if (draw := rng.random()) < 0.7 + seed % 2 * 0.2:
            circuit.cx(first, second)
        else:
            (circuit.rz if draw < 0.95 else circuit.rx)(rng.normal(), first)
    paulis = ["".join(rng.choice(list("IIXYZZ"), 4)) for _ in range(6)]
    for pauli in paulis:
        expected = Statevector(circuit).expectation_value(SparsePauliOp(pauli)).real
        value = FastEstimator().run([(circuit, pauli)]).result()[0].data.evs
        assert value == pytest.approx(expected, abs=1e-12)
