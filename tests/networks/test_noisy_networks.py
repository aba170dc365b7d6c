import copy
import pickle

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit.library import efficient_su2
from qiskit.primitives import BackendEstimatorV2
from qiskit.quantum_info import SparsePauliOp, Statevector
from qiskit.transpiler import generate_preset_pass_manager
from qiskit_aer import AerSimulator
from qiskit_aer import noise as aer
from qiskit_aer.primitives import EstimatorV2 as AerEstimator
from qiskit_ibm_runtime.fake_provider import FakeManilaV2

from qiskit_boolean_vqml import (
    EnsembleQNN,
    FastEstimator,
    LinearQNN,
    PhaseEmbedding,
    QRACEmbedding,
    TrainableObservable,
    train,
)
from qiskit_boolean_vqml._utils.bits import cube
from tests.random_circuits import numerical_gradient


def on_aer(noise_model):
    options = {"method": "density_matrix", "noise_model": noise_model}
    return AerEstimator(options={"backend_options": options})


def noise_model(strength=0.05):
    model = aer.NoiseModel()
    model.add_all_qubit_quantum_error(aer.amplitude_damping_error(strength), "ry")
    model.add_all_qubit_quantum_error(aer.depolarizing_error(strength, 2), "cx")
    return model


def ensemble(observables=None):
    member = LinearQNN(QRACEmbedding(6), efficient_su2(2, reps=1), observables)
    return EnsembleQNN([member.with_bits(range(start, start + 6), 8) for start in range(3)])


ROWS = np.random.default_rng(0).integers(0, 2, (6, 8))


@pytest.mark.parametrize("is_given", [False, True])
def test_an_ensemble_on_a_backends_noise_equals_aer_and_sends_no_pubs(is_given, monkeypatch):
    backend, qnn = FakeManilaV2(), ensemble(TrainableObservable.diagonal(2, 2))
    layout = {"initial_layout": [4, 2]} if is_given else {}
    manager = generate_preset_pass_manager(backend=backend, seed_transpiler=0, **layout)
    reference = qnn.on(on_aer(aer.NoiseModel.from_backend(backend)), pass_manager=manager)
    monkeypatch.delattr(FastEstimator, "_run")
    fast = qnn.on(FastEstimator.from_backend(backend), pass_manager=manager if is_given else None)
    weights = qnn.initial_weights(0)
    expected = reference.forward(ROWS, weights)
    assert np.abs(expected - qnn.forward(ROWS, weights)).max() > 1e-4
    for model in (fast, copy.deepcopy(fast)):
        np.testing.assert_allclose(model.forward(ROWS, weights), expected, atol=1e-7)
    y, rows = ROWS[:2, :2], ROWS[:2]
    gradients = [model.objective(rows, y)(weights)[1] for model in (fast, reference)]
    np.testing.assert_allclose(*gradients, atol=1e-7)


def test_training_under_noise_beats_training_without_when_aer_judges():
    qnn = LinearQNN(QRACEmbedding(6), efficient_su2(2, reps=2), TrainableObservable.diagonal(2))
    X, judged = cube(6), qnn.on(on_aer(noise_model()))
    y = qnn.forward(X, 10 * qnn.initial_weights(5))
    fits = [
        train(qnn.on(e), X, y, seed=0) for e in (None, FastEstimator(noise_model=noise_model()))
    ]
    blind, aware = (judged.objective(X, y).value(fit.weights) for fit in fits)
    assert aware < blind / 5
    assert aware == pytest.approx(fits[1].loss, abs=1e-7)


@pytest.mark.parametrize("embedding", [QRACEmbedding(6), PhaseEmbedding(3)])
def test_the_spectrum_has_the_noise(embedding):
    qnn = LinearQNN(embedding, efficient_su2(embedding.num_qubits, reps=1))
    weights, X = qnn.initial_weights(1), cube(qnn.num_inputs)
    noisy = qnn.on(FastEstimator(noise_model=noise_model(0.2)))
    table = qnn.on(on_aer(noise_model(0.2))).forward(X, weights)[:, 0]
    spectrum = noisy.spectrum(weights)
    for term in map(np.flatnonzero, X):
        expected = np.mean(table * (-1.0) ** X[:, term].sum(axis=1))
        assert spectrum[tuple(term)] == pytest.approx(expected, abs=1e-7)
        assert noisy.coefficient(weights, term) == pytest.approx(expected, abs=1e-7)


def test_damping_adds_a_term_that_the_ideal_model_lacks():
    idle, model = QuantumCircuit(1), aer.NoiseModel()
    idle.id(0)
    model.add_all_qubit_quantum_error(aer.amplitude_damping_error(0.25), "id")
    qnn = LinearQNN(QRACEmbedding(3), idle, SparsePauliOp("Z"))
    spectrum = qnn.on(FastEstimator(noise_model=model)).spectrum(None)
    assert (qnn.spectrum(None)[()], spectrum[()]) == pytest.approx((0, 0.25))
    assert spectrum[(2,)] == pytest.approx(0.75 / 3**0.5)


def test_torch_differentiates_through_noise():
    torch = pytest.importorskip("torch")
    from qiskit_boolean_vqml.networks.torch_module import TorchQNN

    qnn = ensemble()
    weights = qnn.initial_weights(0)
    module = TorchQNN(qnn.on(FastEstimator(noise_model=noise_model())), weights)
    module(torch.tensor(ROWS[:2])).sum().backward()
    expected = qnn.on(on_aer(noise_model())).backward(ROWS[:2], weights)[1].sum(axis=(0, 1))
    np.testing.assert_allclose(next(module.parameters()).grad, expected, atol=1e-5)


@pytest.mark.parametrize("width", [3, 9])
def test_the_variance_of_a_diagonal_observable_is_that_of_its_outcomes(width):
    rng = np.random.default_rng(width)
    terms = [("Z", [q], rng.normal()) for q in range(width)] + [("ZZ", [0, 2], 0.7), ("", [], 2)]
    observable = SparsePauliOp.from_sparse_list([*terms, terms[0]], width)
    ansatz = efficient_su2(width, reps=1, entanglement="pairwise")
    qnn = LinearQNN(QRACEmbedding(3 * width), ansatz, observable)
    row, weights = rng.integers(0, 2, 3 * width), qnn.initial_weights(0)
    values = dict(zip(qnn.input_params + qnn.weight_params, [*row.tolist(), *weights], strict=True))
    chances = Statevector(qnn.circuit.assign_parameters(values)).probabilities()
    outcomes = observable.to_matrix(sparse=True).diagonal().real
    expected = chances @ outcomes**2 - (chances @ outcomes) ** 2
    assert qnn.variance(row, weights)[0, 0] == pytest.approx(expected)


def test_the_variance_predicts_the_scatter_of_sampled_outputs():
    member = LinearQNN(
        QRACEmbedding(6),
        efficient_su2(2, reps=1),
        SparsePauliOp(["ZZ", "IZ", "XX"], [1, 0.8, -0.6]),
    )
    weights, row = member.initial_weights(3), ROWS[0, :6]
    backend = AerSimulator(noise_model=noise_model(), seed_simulator=0)
    values = dict(zip(member.input_params + member.weight_params, [*row, *weights], strict=True))
    circuit = member.circuit.assign_parameters({key: float(v) for key, v in values.items()})
    estimator = BackendEstimatorV2(backend=backend)
    pubs = [(circuit, member.observables)] * 600
    sampled = [pub.data.evs for pub in estimator.run(pubs, precision=0.25).result()]
    variance = member.on(FastEstimator(noise_model=noise_model())).variance(row, weights)
    assert np.var(sampled) == pytest.approx(variance[0, 0] / 16, rel=0.15)


@pytest.mark.parametrize(
    "observables",
    [TrainableObservable.diagonal(2, 2), [SparsePauliOp(["ZZ", "XI", "XY"]), SparsePauliOp("ZI")]],
)
def test_the_expected_loss_with_shots_and_its_gradient(observables):
    qnn = ensemble(observables).on(FastEstimator(noise_model=noise_model()))
    rows, sample_weight = np.vstack([ROWS, ROWS[:1]]), np.arange(1.0, 8)
    y, weights = np.random.default_rng(1).normal(size=(7, 2)), qnn.initial_weights(0)
    objective = qnn.objective(rows, y, sample_weight=sample_weight, shots=3)
    by_row = (qnn.forward(rows, weights) - y) ** 2 + qnn.variance(rows, weights) / 3
    loss, gradient = pickle.loads(pickle.dumps(objective))(weights)
    assert loss == pytest.approx(np.average(by_row.mean(axis=1), weights=sample_weight))
    np.testing.assert_allclose(gradient, numerical_gradient(objective.value, weights), atol=1e-8)
    with pytest.raises(ValueError, match="squared_error"):
        qnn.objective(rows, y > 0, "logistic", shots=3)
