"""A twin's promises, judged against Aer's sampling and closed forms."""

import pickle

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.quantum_info import SparsePauliOp
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, ReadoutError, amplitude_damping_error, depolarizing_error
from qiskit_ibm_runtime.fake_provider import FakeGuadalupeV2, FakeManilaV2, FakeNairobiV2

from qiskit_boolean_vqml import (
    EnsembleQNN,
    FourierSpectrum,
    LinearQNN,
    PackingEstimator,
    PhaseEmbedding,
    QRACEmbedding,
    TrainableObservable,
    train,
)
from qiskit_boolean_vqml._utils.bits import cube
from qiskit_boolean_vqml.library import default_ansatz
from tests.runtime.fake_service import Api, remote_backend

LINEAR = {"resilience_level": 2, "resilience": {"zne": {"extrapolator": "linear"}}}


def lopsided():
    noise = NoiseModel()
    noise.add_all_qubit_readout_error(ReadoutError([[0.98, 0.02], [0.12, 0.88]]))
    noise.add_all_qubit_quantum_error(amplitude_damping_error(0.02), "sx")
    noise.add_all_qubit_quantum_error(depolarizing_error(0.06, 2), ["cx", "cz", "ecr"])
    return AerSimulator(noise_model=noise)


def nairobi():
    return AerSimulator.from_backend(FakeNairobiV2())


def ensemble(count):
    observable = TrainableObservable(["II", "IZ", "ZZ", "XY", "XI"])
    member = LinearQNN(PhaseEmbedding(2), default_ansatz(2, 1), observable)
    qnn = EnsembleQNN([member.with_bits([bit, (bit + 1) % 3], 3) for bit in range(count)])
    return qnn, np.random.default_rng(0).uniform(0.3, 1.2, qnn.num_weights)


@pytest.mark.parametrize(
    ("backend", "options", "count"),
    [
        (lopsided, {"resilience_level": 0}, 1),
        (lopsided, {}, 2),
        (lopsided, {"resilience_level": 2}, 1),
        (lopsided, LINEAR, 1),
        (nairobi, {"resilience_level": 0}, 1),
        (nairobi, {"resilience_level": 0}, 2),
        (nairobi, {}, 3),
    ],
)
def test_the_twin_gives_the_mean_and_the_errors_of_aers_shots(backend, options, count):
    (qnn, weights), X = ensemble(count), cube(3)
    device = PackingEstimator(backend(), options=options, precision=0.003, seed=0)
    values, errors = qnn.on(device).forward(X, weights, return_std=True)
    twin = qnn.on(device.twin())
    mean, promised = twin.forward(X, weights, return_std=True)
    assert (np.abs(values - mean) < 4 * promised).all()
    assert (np.abs(values - qnn.forward(X, weights)) > 4 * promised).any()
    np.testing.assert_allclose(promised, errors, rtol=0.15)
    assert twin.plan(X, weights) == device.usage
    # A member keeps its qubits, whatever the other rows, and by whichever route it is computed.
    np.testing.assert_allclose(twin.forward(X[5], weights), mean[[5]], atol=1e-3 * promised.min())
    np.testing.assert_allclose(twin.bind(X).values(weights), mean, atol=1e-3 * promised.min())


@pytest.mark.parametrize("loss", ["squared_error", "logistic"])
@pytest.mark.parametrize(
    ("backend", "options"), [(lopsided, {}), (lopsided, LINEAR), (FakeManilaV2, {})]
)
def test_the_objectives_gradient_matches_finite_differences(backend, options, loss):
    (qnn, weights), X = ensemble(2), cube(3)
    twin = PackingEstimator(backend(), options=options, precision=0.2).twin()
    objective = qnn.on(twin).objective(X, X[:, 0], loss)
    step = 1e-5 * np.random.default_rng(0).normal(size=len(weights))
    change = objective.value(weights + step) - objective.value(weights - step)
    assert objective(weights)[1] @ step == pytest.approx(change / 2, rel=1e-5)


@pytest.mark.parametrize("amount", [{"precision": 0.1}, {"shots": 30}])
def test_the_objective_is_the_loss_to_expect_with_shots(amount):
    (qnn, weights), X = ensemble(2), cube(3)
    device = PackingEstimator(lopsided(), seed=0)
    y = qnn.on(device.twin()).forward(X, weights)  # so that all of the loss is noise
    placed = qnn.on(device, **amount)
    measured = np.mean([(placed.forward(X, weights) - y) ** 2 for _ in range(60)])
    promised = qnn.on(device.twin(), **amount).objective(X, y).value(weights)
    assert promised == pytest.approx(measured, rel=0.25)


def test_a_weight_in_several_gates_and_plain_pubs_agree_with_a_closed_form():
    noise = NoiseModel()
    noise.add_all_qubit_readout_error(ReadoutError([[0.9, 0.1], [0.1, 0.9]]))
    twin = PackingEstimator(AerSimulator(noise_model=noise), options={"resilience_level": 0}).twin()
    ansatz, angle = QuantumCircuit(1), Parameter("w")
    ansatz.rz(angle, 0)
    ansatz.barrier()
    ansatz.rz(angle, 0)
    qnn, mean = LinearQNN(PhaseEmbedding(1), ansatz, SparsePauliOp("X")), 0.8 * np.cos(0.6)
    assert qnn.on(twin).backward([0], [0.3])[1].item() == pytest.approx(-1.6 * np.sin(0.6))
    assert qnn.on(twin).spectrum([0.3])[0,] == pytest.approx(mean)
    assert qnn.on(twin).variance([0], [0.3]).item() == pytest.approx(1 - mean**2)
    data = twin.run(qnn.pubs([0], [0.3])).result()[0].data
    np.testing.assert_allclose(
        [data.evs.item(), data.stds.item()], [mean, (1 - mean**2) ** 0.5 / 64]
    )


def test_a_model_on_a_twin_pickles_without_the_account(tmp_path):
    qnn, weights = ensemble(2)
    twin = qnn.on(PackingEstimator(remote_backend(Api(tmp_path))).twin())
    stored = pickle.dumps(twin)
    assert b"Service" not in stored
    np.testing.assert_array_equal(
        pickle.loads(stored).forward(cube(3), weights), twin.forward(cube(3), weights)
    )


def test_real_inputs_agree_with_aer():
    circuit, x, w = QuantumCircuit(1), Parameter("x"), Parameter("w")
    circuit.ry(x, 0)
    circuit.rx(w, 0)
    qnn, device = LinearQNN.from_circuit(circuit, [x], [w]), PackingEstimator(lopsided(), seed=0)
    X = np.array([[0.3], [1.7], [2.5]])
    values, errors = qnn.on(device).forward(X, [0.4], return_std=True)
    assert (
        np.abs(qnn.on(device.twin()).bind(X).values(np.array([0.4])) - values) < 4 * errors
    ).all()


def test_training_on_the_twin_cuts_the_error_on_aer_fivefold_as_promised():
    X = np.random.default_rng(0).integers(0, 2, (64, 9))
    y = FourierSpectrum(9, {(0, 3): 0.5, (1,): 0.3, (2, 7): -0.3})(X)
    qnn = LinearQNN(QRACEmbedding(9), default_ansatz(3, 6))
    ideal = train(qnn, X, y, seed=0).weights
    twin = qnn.on(PackingEstimator(FakeGuadalupeV2()).twin())
    tuned = train(twin, X, y, initial_weights=ideal, max_iter=300)
    aer = qnn.on(PackingEstimator(AerSimulator.from_backend(FakeGuadalupeV2()), seed=0))
    before = aer.objective(X, y).value(ideal)
    after = np.mean([aer.objective(X, y).value(tuned.weights) for _ in range(3)])
    assert after < before / 5
    assert tuned.loss == pytest.approx(after, rel=0.3)
