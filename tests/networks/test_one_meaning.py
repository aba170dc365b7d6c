"""A circuit, an embedding or a setting means the same wherever it goes."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from qiskit import QuantumCircuit, qasm2
from qiskit.circuit import Gate, Parameter, ParameterVector
from qiskit.circuit.library import CSwapGate, PauliEvolutionGate, UnitaryGate, efficient_su2
from qiskit.primitives import BackendEstimatorV2, StatevectorEstimator
from qiskit.quantum_info import SparseObservable, SparsePauliOp, Statevector
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, depolarizing_error
from qiskit_aer.primitives import EstimatorV2 as AerEstimator

from qiskit_boolean_vqml import (
    EnsembleQNN,
    FastEstimator,
    FidelityKernel,
    LinearQNN,
    PackingEstimator,
    PhaseEmbedding,
    QRACEmbedding,
    TrainableObservable,
    load,
    save,
)
from qiskit_boolean_vqml._utils.bits import cube
from qiskit_boolean_vqml.library import default_ansatz
from tests.random_circuits import STANDARD_GATES, numerical_gradient

ROWS = cube(6)[::9]
ISING = SparsePauliOp(["ZZ", "XI", "IX"], [1, 0.8, 0.8])


def holding(gate):
    circuit = QuantumCircuit(gate.num_qubits)
    circuit.append(gate, circuit.qubits)
    return circuit


@pytest.mark.parametrize(
    "estimator",
    [AerSimulator(), AerEstimator(), BackendEstimatorV2(backend=AerSimulator())],
    ids=["backend", "Aer's estimator", "BackendEstimatorV2"],
)
def test_an_evolution_is_exact_everywhere(estimator):
    ansatz = holding(PauliEvolutionGate(ISING, 1.0))
    qnn = LinearQNN(QRACEmbedding(6), ansatz, SparsePauliOp("ZI"))
    exact = qnn.on(None).forward(ROWS, [])
    trotter = LinearQNN(QRACEmbedding(6), ansatz.decompose(), SparsePauliOp("ZI"))
    assert np.abs(trotter.forward(ROWS, []) - exact).max() > 0.3
    np.testing.assert_allclose(qnn.on(estimator).forward(ROWS, []), exact, atol=0.08)


def test_an_evolution_too_wide_for_a_device_is_refused_before_it_runs():
    chain = [("ZZ", [q, q + 1], 1) for q in range(7)] + [("X", [0], 1)]
    circuit = holding(PauliEvolutionGate(SparsePauliOp.from_sparse_list(chain, 8)))
    with pytest.raises(ValueError, match="decompose"):
        PackingEstimator(AerSimulator()).plan([(circuit, "Z" * 8)])


def gates_for_aer():
    for name, gate in STANDARD_GATES.items():
        if gate.num_qubits:
            yield pytest.param(gate.base_class(*ParameterVector("w", len(gate.params))), id=name)
    yield pytest.param(CSwapGate(ctrl_state=0), id="open cswap")


@pytest.mark.parametrize("gate", list(gates_for_aer()))
def test_aer_gets_every_gate_in_a_form_that_it_reads_rightly(gate):
    rng, width = np.random.default_rng(0), gate.num_qubits
    paulis = ["".join(rng.choice(list("XYZ"), width)) for _ in range(6)] + ["X".rjust(width, "I")]
    qnn = LinearQNN(QRACEmbedding(3 * width), holding(gate), TrainableObservable(paulis))
    X, weights = rng.integers(2, size=(3, 3 * width)), rng.normal(size=qnn.num_weights)
    found = qnn.on(AerEstimator()).backward(X, weights)[1]
    np.testing.assert_allclose(found, qnn.backward(X, weights)[1], atol=1e-9)


@pytest.mark.parametrize("name", ["x", "ecr", "sx", "barrier", "unitary", "delay"])
def test_a_gate_is_not_judged_by_its_name(name, tmp_path):
    def impostor(angle):
        gate = Gate(name, 1, [])
        gate.definition = QuantumCircuit(1)
        gate.definition.ry(angle, 0)
        return holding(gate)

    for angle in (0.7, 2.0):  # the journal must tell them apart too
        device = PackingEstimator(AerSimulator(), seed=0, journal=tmp_path / "journal")
        for estimator in (device, FastEstimator()):
            value = estimator.run([(impostor(angle), "Z")]).result()[0].data.evs
            assert value == pytest.approx(np.cos(angle), abs=0.06)
    members = [LinearQNN(QuantumCircuit(1), impostor(a), SparsePauliOp("Z")) for a in (0.7, 2.0)]
    total = EnsembleQNN(members).on(AerEstimator()).forward(np.empty((1, 0)), [])
    assert total.item() == pytest.approx(np.cos(0.7) + np.cos(2.0))


def test_a_gate_from_openqasm_runs_on_a_backend():
    circuit = QuantumCircuit(2)
    circuit.ry(0.7, 0)
    circuit.ecr(0, 1)
    pub = QuantumCircuit.from_qasm_str(qasm2.dumps(circuit)), "IZ"
    value = PackingEstimator(AerSimulator(), seed=0).run([pub]).result()[0].data.evs
    assert value == pytest.approx(-np.cos(0.7), abs=0.06)


def test_initialize_prepares_fresh_qubits(tmp_path):
    embedding = QuantumCircuit(2)
    embedding.initialize([0.6, 0, 0, 0.8])
    embedding.rz(np.pi * Parameter("x"), 0)
    save(LinearQNN(embedding, observables=SparsePauliOp("XX")), tmp_path / "qnn.json")
    qnn, _ = load(tmp_path / "qnn.json")
    np.testing.assert_allclose(qnn.forward([[0], [1]], []), [[0.96], [-0.96]])
    for kernel in (FidelityKernel(embedding), FidelityKernel(embedding).on(FastEstimator())):
        assert kernel([0], [1]) == pytest.approx((0.64 - 0.36) ** 2)


def test_another_simulator_may_run_what_the_engine_cannot():
    ansatz = QuantumCircuit(2, 1)
    ansatz.ry(Parameter("w"), 0)
    ansatz.cx(0, 1)
    ansatz.measure(0, 0)
    embedding = QuantumCircuit(2, 1).compose(PhaseEmbedding(2))
    qnn = LinearQNN(embedding, ansatz, SparsePauliOp("XI"))
    assert qnn.on(AerEstimator()).forward([[0, 1]], [0.3]).item() == pytest.approx(-1)
    with pytest.raises(ValueError, match="'measure'"):
        qnn.forward([[0, 1]], [0.3])


def test_a_model_cannot_be_changed_under_its_results():
    embedding, observable = QRACEmbedding(6), TrainableObservable(["ZX", "YI"])
    qnn = LinearQNN(embedding, default_ansatz(2), observable)
    weights = qnn.initial_weights(0)
    before = qnn.on(StatevectorEstimator()).forward(ROWS, weights)
    for circuit in (embedding, qnn.embedding, qnn.ansatz, qnn.circuit):
        circuit.x(0)
    qnn.pubs(ROWS, weights)[0].circuit.x(0)
    for paulis in (observable.paulis, qnn.observables.paulis):
        paulis[0] = "XX"
    for name in ("estimator", "precision", "pass_manager", "bits", "ansatz", "num_inputs"):
        with pytest.raises(AttributeError, match="cannot be changed"):
            setattr(qnn, name, None)
    for model in (qnn, qnn.on(StatevectorEstimator()), pickle.loads(pickle.dumps(qnn))):
        np.testing.assert_allclose(model.forward(ROWS, weights), before, atol=1e-12)


def test_a_kernel_follows_arguments_that_are_edited_in_place():
    embedding = PhaseEmbedding(1)
    kernel = FidelityKernel(embedding)
    assert kernel([0], [1]) == 0
    embedding.rz(np.pi * embedding.parameters[0], 0)
    assert kernel([0], [1]) == pytest.approx(1)


def test_an_estimators_own_precision_is_read_afresh():
    estimator = AerEstimator()
    qnn = LinearQNN(PhaseEmbedding(1), observables=SparsePauliOp("X")).on(estimator)
    assert qnn.forward([[0]], [], return_std=True)[1].item() == 0
    estimator.options.default_precision = 0.1
    assert qnn.forward([[0]], [], return_std=True)[1].item() == pytest.approx(0.1)


def test_qiskit_machine_learning_can_call_by_keyword():
    networks = pytest.importorskip("qiskit_machine_learning.neural_networks")
    # The effective dimension needs outputs from -1 to 1.
    qnn = LinearQNN(QRACEmbedding(6), default_ansatz(2), SparsePauliOp("ZZ"))
    weights = qnn.initial_weights(0)
    assert qnn.forward(input_data=ROWS, weights=weights).shape == (len(ROWS), 1)
    dimension = networks.EffectiveDimension(qnn, weight_samples=5, input_samples=cube(6))
    assert 0 < dimension.get_effective_dimension(5000) < 2 * qnn.num_weights


def awkward_angles(w, v, x):
    product = (1 - w) * (v + w)
    return [
        1 / (1 + (w - 1) * (w - 1)),
        1 / (1 + product * product),
        1 / (1 + 4 * w * w) / -(w * (w - 1).sin()) + v,
        x / (2 + w * w) + v * w,
        (w - v).abs() ** 1.5,
        w.arctan() * v.exp().log(),
    ]


def check_awkward_gradients():
    w, v, x = map(Parameter, "wvx")
    for angle in awkward_angles(w, v, x):
        circuit = QuantumCircuit(1)
        circuit.ry(x, 0)
        circuit.ry(angle, 0)
        qnn = LinearQNN(circuit, observables=SparsePauliOp("Z"), input_params=[x])

        def by_qiskit(weights, qnn=qnn, circuit=circuit):
            binding = {x: 1} | dict(zip(qnn.weight_params, weights, strict=True))
            return Statevector(circuit.assign_parameters(binding)).probabilities() @ [1, -1]

        weights = np.array([0.81, 0.37])[: qnn.num_weights]
        for model in (qnn, qnn.on(StatevectorEstimator())):
            found = model.backward([[1]], weights)[1].ravel()
            np.testing.assert_allclose(
                found, numerical_gradient(by_qiskit, weights, 1e-4), atol=1e-6
            )


def test_every_expression_has_a_gradient():
    # In a process of its own, because a hang inside Qiskit cannot be interrupted.
    script = "from tests.networks.test_one_meaning import *; check_awkward_gradients()"
    subprocess.run([sys.executable, "-c", script], check=True, timeout=200)


def test_wide_projectors_are_not_expanded():
    circuit = QuantumCircuit(60)
    circuit.ry(0.2, range(60))
    labels = ["0" * 60, "1+" * 30, "ZX" + "0" * 58]
    zero, one, plus = np.cos(0.1) ** 2, np.sin(0.1) ** 2, (1 + np.sin(0.2)) / 2
    expected = [zero**60, (one * plus) ** 30, np.cos(0.2) * np.sin(0.2) * zero**58]
    found = FastEstimator().run([(circuit, labels)]).result()[0].data.evs
    np.testing.assert_allclose(found, expected, atol=1e-14)
    with pytest.raises(ValueError, match="projector on 60 qubits"):
        PackingEstimator(AerSimulator()).plan([(circuit, labels[0])])


@pytest.mark.parametrize("reps", [1, 8])
def test_wide_projectors_after_entangling_gates(reps):
    circuit = efficient_su2(12, reps=reps, entanglement="linear")
    values = np.random.default_rng(0).normal(0, 0.3, (2, circuit.num_parameters))
    terms = [("0" * 12, 1.0), ("0r0+00l0-01Y", 50.0), ("IIIIIIIIII0Z", 0.5)]
    observable = SparseObservable.from_list(terms)
    found = FastEstimator().run([(circuit, observable, values)]).result()[0].data.evs
    expanded = SparsePauliOp.from_sparse_observable(observable)
    states = (Statevector(circuit.assign_parameters(row)) for row in values)
    np.testing.assert_allclose(
        found, [s.expectation_value(expanded).real for s in states], atol=1e-12
    )


def test_circuits_that_differ_only_in_a_matrix_are_told_apart(tmp_path):
    members = []
    for matrix in (np.eye(2), [[0, 1], [1, 0]]):
        ansatz = holding(UnitaryGate(matrix))
        members.append(LinearQNN(QuantumCircuit(1), ansatz, SparsePauliOp("Z")))
    qnn = EnsembleQNN(members, outputs=[[0], [1]])
    device = PackingEstimator(AerSimulator(), journal=tmp_path / "journal")
    for estimator in (None, device):
        np.testing.assert_allclose(qnn.on(estimator).forward(np.empty((1, 0)), []), [[1, -1]])


def test_members_that_differ_only_in_a_label_keep_their_own_noise():
    model, block = NoiseModel(), QuantumCircuit(1)
    model.add_all_qubit_quantum_error(depolarizing_error(0.5, 1), "noisy")
    block.z(0)
    members = []
    for label in ("noisy", "clean"):
        ansatz = QuantumCircuit(1)
        ansatz.append(block.to_gate(label=label), [0])
        members.append(LinearQNN(PhaseEmbedding(1), ansatz, SparsePauliOp("X")))
    qnn = EnsembleQNN(members).on(FastEstimator(noise_model=model))
    assert qnn.forward([[1]], []).item() == pytest.approx(1.5)


def test_what_an_exact_simulator_would_sample_or_leave_noiseless_is_refused():
    ansatz, model = QuantumCircuit(2), NoiseModel()
    ansatz.cp(Parameter("w"), 0, 1)
    ansatz.reset(0)
    qnn = LinearQNN(PhaseEmbedding(2), ansatz, SparsePauliOp("XI"))
    options = {"backend_options": {"method": "density_matrix"}}
    exact = qnn.on(AerEstimator(options=options)).forward([[0, 0]], [np.pi])
    assert exact.item() == pytest.approx(qnn.forward([[0, 0]], [np.pi]).item(), abs=1e-12)
    for estimator in (StatevectorEstimator(), AerEstimator()):
        with pytest.raises(ValueError, match="at random"):
            qnn.on(estimator).forward([[0, 0]], [np.pi])
    model.add_all_qubit_quantum_error(depolarizing_error(0.3, 2), "cp")
    options["backend_options"]["noise_model"] = model
    with pytest.raises(ValueError, match="miss their errors"):
        qnn.on(AerEstimator(options=options)).forward([[0, 0]], [np.pi])


def test_neither_an_evolutions_operator_nor_the_coefficients_can_change_a_model():
    operator, ansatz = SparsePauliOp("Z"), QuantumCircuit(1)
    ansatz.append(PauliEvolutionGate(operator, 0.3), [0])
    qnn = LinearQNN(PhaseEmbedding(1), ansatz, SparsePauliOp("X"))
    operator.coeffs[0] = 3
    assert qnn.forward([[0]], []).item() == pytest.approx(np.cos(0.6))
    with pytest.raises(ValueError, match="read-only"):
        qnn.coefficients[:] = 5
