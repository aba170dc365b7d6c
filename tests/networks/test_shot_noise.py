"""Reported standard errors against the spread of repeated runs, and against closed forms."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.primitives import (
    BackendEstimatorV2,
    BaseEstimatorV2,
    DataBin,
    PrimitiveJob,
    PrimitiveResult,
    PubResult,
    StatevectorEstimator,
)
from qiskit.quantum_info import Pauli, SparsePauliOp, Statevector, random_pauli_list
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, ReadoutError

from qiskit_boolean_vqml import (
    EnsembleQNN,
    LinearQNN,
    PackingEstimator,
    PhaseEmbedding,
    QRACEmbedding,
    TrainableObservable,
)
from qiskit_boolean_vqml._utils.bits import cube
from qiskit_boolean_vqml.library import default_ansatz
from qiskit_boolean_vqml.networks.measured_spectrum import measured_spectrum, measured_spectrum_pubs
from qiskit_boolean_vqml.runtime import packed_jobs, readings


class Shots(BaseEstimatorV2):
    """Draws real shots in one basis per pub, with readout flips that it then mitigates."""

    def __init__(self, flip=0.0, shots=2000):
        self.flip, self.shots, self.rng = flip, shots, np.random.default_rng(0)

    def run(self, pubs, *, precision=None):
        job = PrimitiveJob(lambda: PrimitiveResult([self.sample(pub) for pub in pubs]))
        job._submit()
        return job

    def sample(self, pub):
        paulis = [Pauli(next(iter(one))) for one in pub.observables.ravel().tolist()]
        x, z = np.array([p.x for p in paulis]), np.array([p.z for p in paulis])
        turn = QuantumCircuit(pub.circuit.num_qubits)
        for qubit in np.flatnonzero(x.any(axis=0)):
            turn.sx(qubit) if z[:, qubit].any() else turn.h(qubit)
        outcomes, supports = cube(turn.num_qubits), (x | z).astype(int)
        flips = (outcomes[:, None] ^ outcomes).sum(axis=2)
        readout = self.flip**flips * (1 - self.flip) ** (turn.num_qubits - flips)
        states = [
            Statevector(one.compose(turn)) for one in pub.parameter_values.bind_all(pub.circuit)
        ]
        counts = self.rng.multinomial(self.shots, [readout @ one.probabilities() for one in states])
        raw = (-1.0) ** (supports @ outcomes.T) @ counts.T / self.shots
        gain = (1 - 2 * self.flip) ** -supports.sum(axis=1, keepdims=True)
        data = DataBin(
            evs=gain * raw, stds=gain * np.sqrt((1 - raw**2) / self.shots), shape=raw.shape
        )
        return PubResult(data, {"shots": self.shots})


def bell_model(sign):
    ansatz = QuantumCircuit(2)
    ansatz.h(1)
    ansatz.cx(0, 1)
    return LinearQNN(PhaseEmbedding(2), ansatz, SparsePauliOp(["IZ", "ZI"], [1, sign]))


def ensemble(with_angles):
    paulis = TrainableObservable(["II", "IZ", "ZI", "ZZ", "XI", "XY", "ZZ"], 2)
    member = LinearQNN(QRACEmbedding(4), default_ansatz(2, 0) if with_angles else None, paulis)
    members = [member.with_bits(bits) for bits in ([0, 0, 1, 2], [1, 1, 0, 2], [2, 2, 1, 0])]
    qnn = EnsembleQNN(members, outputs=[[0, 1], [1, 0], [0, 0]])
    return qnn, np.random.default_rng(2).uniform(0.2, 1, qnn.num_weights)


@pytest.mark.parametrize(
    "estimator",
    [
        lambda: BackendEstimatorV2(backend=AerSimulator()),
        lambda: PackingEstimator(AerSimulator(), seed=0),
    ],
)
def test_perfectly_correlated_paulis_add_and_cancel(estimator):
    for sign, expected in ((1, 2 / 64), (-1, 0)):
        values, stds = bell_model(sign).on(estimator()).forward([[0, 0]], [], return_std=True)
        assert stds[0, 0] == pytest.approx(expected, abs=5e-4)
        assert abs(values[0, 0]) <= 6 * expected + 1e-12


@pytest.mark.parametrize(
    ("with_angles", "estimator", "precision"),
    [
        (True, Shots(), None),
        (False, Shots(), None),
        (False, Shots(flip=0.15), None),
        (False, StatevectorEstimator(seed=np.random.default_rng(0)), 0.05),
    ],
)
def test_errors_match_the_spread_of_repeated_runs(with_angles, estimator, precision):
    qnn, weights = ensemble(with_angles)
    X, placed = cube(3)[[0, 0, 3]], qnn.on(estimator, precision=precision)
    values, stds = np.stack([placed.forward(X, weights, return_std=True) for _ in range(150)], 1)
    np.testing.assert_allclose(values.std(axis=0), stds.mean(axis=0), rtol=0.16)
    assert (np.abs(values.mean(axis=0) - qnn.forward(X, weights)) < 0.35 * stds[0]).all()


def test_errors_of_cancelling_terms_survive_readout_mitigation():
    noise = NoiseModel()
    noise.add_all_qubit_readout_error(ReadoutError([[0.95, 0.05], [0.05, 0.95]]))
    device = PackingEstimator(AerSimulator(noise_model=noise), seed=0, precision=1 / 32)
    # Nearly all of the readout noise cancels among these three.
    qnn = LinearQNN(PhaseEmbedding(2), observables=SparsePauliOp(["IX", "XI", "XX"], [1, 1, -1]))
    runs = [qnn.on(device).forward([[0, 0]], [], return_std=True) for _ in range(100)]
    values, stds = np.reshape(runs, (-1, 2)).T
    # Each term's error is itself an estimate, and what is left of that errs on the large side.
    assert values.std() < np.sqrt(np.mean(stds**2)) < 1.8 * values.std()


@pytest.mark.parametrize("seed", range(5))
def test_errors_cost_the_circuits_that_were_planned_for_values(seed):
    paulis = random_pauli_list(4, 20, seed=seed, phase=False)
    qnn = LinearQNN(PhaseEmbedding(4), observables=SparsePauliOp(paulis))
    device = PackingEstimator(AerSimulator(), max_copies=1, precision=0.25)
    plan = device.plan(qnn.pubs([[0, 1, 1, 0]], []))
    qnn.on(device).forward([[0, 1, 1, 0]], [], return_std=True)
    assert device.usage == plan


def test_an_error_that_the_estimator_cannot_give_is_taken_from_the_others():
    class FailedFit(Shots):
        def sample(self, pub):
            result = super().sample(pub)
            result.data.stds[0, 0] = np.inf
            return result

    stds = bell_model(1).on(FailedFit()).forward([[0, 0]], [], return_std=True)[1]
    assert stds[0, 0] == pytest.approx(2 / np.sqrt(2000), rel=0.01)


def test_an_exact_estimator_has_no_error():
    qnn, weights = ensemble(True)
    values, stds = qnn.on(StatevectorEstimator()).forward(cube(3), weights, return_std=True)
    np.testing.assert_allclose(values, qnn.forward(cube(3), weights), atol=1e-12)
    assert not stds.any()


@pytest.mark.parametrize("estimator", [None, StatevectorEstimator()])
@pytest.mark.parametrize(("output", "max_degree"), [(0, None), (1, 1)])
def test_measured_spectrum_is_exact_without_noise(estimator, output, max_degree):
    qnn, weights = ensemble(True)
    found = measured_spectrum(qnn.on(estimator), weights, output=output, max_degree=max_degree)
    assert found.spectrum.isclose(qnn.spectrum(weights, output=output, max_degree=max_degree))
    assert not found.errors.terms


def test_measured_spectrum_error_bars_cover_the_exact_terms():
    member = LinearQNN(PhaseEmbedding(2), default_ansatz(2, 0))
    qnn = EnsembleQNN([member.with_bits(bits) for bits in ([0, 1], [2, 1], [3, 3])])
    weights = np.random.default_rng(3).uniform(0.2, 1, qnn.num_weights)
    exact, placed = qnn.spectrum(weights), qnn.on(Shots())
    runs = [measured_spectrum(placed, weights) for _ in range(120)]
    for term in [(), (0,), (1,), (3,), (1, 2)]:
        scores = [(one.spectrum[term] - exact[term]) / one.errors[term] for one in runs]
        assert np.sqrt(np.mean(np.square(scores))) == pytest.approx(1, abs=0.2)
    assert "±" in str(runs[0])


def test_measured_spectrum_shows_damping_and_costs_what_was_planned():
    noise = NoiseModel()
    noise.add_all_qubit_readout_error(ReadoutError([[0.9, 0.1], [0.1, 0.9]]))
    device = PackingEstimator(
        AerSimulator(noise_model=noise), seed=0, options={"resilience_level": 0}
    )
    qnn = LinearQNN(PhaseEmbedding(2), observables=SparsePauliOp(["IX", "XX"]))
    plan = device.plan(measured_spectrum_pubs(qnn, []))
    found = measured_spectrum(qnn.on(device), [])
    assert device.usage == plan
    for term, damped in {(0,): 0.8, (0, 1): 0.64, (1,): 0}.items():
        assert abs(found.spectrum[term] - damped) < 4 * found.errors[term] < 0.05


def test_measured_spectrum_refuses_a_wide_member():
    qnn = LinearQNN(QRACEmbedding(18), observables=SparsePauliOp("Z" * 6))
    with pytest.raises(ValueError, match="reads 18 columns"):
        measured_spectrum(qnn.on(StatevectorEstimator()), [])


def test_errors_of_a_wide_model_need_only_the_products_of_neighbours():
    # Each Bell pair has Z_a = Z_b = +-1 at random and independently of the other pairs.
    pairs = QuantumCircuit(80)
    pairs.h(range(1, 80, 2))
    pairs.cx(range(0, 80, 2), range(1, 80, 2))
    total = SparsePauliOp.from_sparse_list([("Z", [qubit], 1) for qubit in range(80)], 80)
    device = PackingEstimator(AerSimulator(), precision=0.05, seed=0)
    qnn = LinearQNN(PhaseEmbedding(80), pairs, total, estimator=device)
    _, errors = qnn.forward(np.zeros((1, 80)), None, return_std=True)
    assert errors[0, 0] == pytest.approx(2 * np.sqrt(40) * 0.05, rel=0.02)
    assert device.usage.circuits == 1


def test_too_many_products_are_refused_before_anything_runs():
    device = PackingEstimator(AerSimulator())
    qnn = LinearQNN(PhaseEmbedding(60), default_ansatz(60, reps=1), estimator=device)
    with pytest.raises(ValueError, match="2,048 products"):
        qnn.forward(np.zeros((1, 60)), qnn.initial_weights(0), return_std=True)
    assert device.usage.jobs == 0


def test_no_circuit_reads_more_paulis_than_runtime_can_group(monkeypatch):
    for module in (readings, packed_jobs):
        monkeypatch.setattr(module, "MAX_PAULIS_PER_CIRCUIT", 4)
    device = PackingEstimator(AerSimulator(), precision=0.5)
    observable = TrainableObservable(["IIX", "IXI", "IXX", "XII", "XIX", "XXI", "XXX"])
    qnn = LinearQNN(PhaseEmbedding(3), observables=observable)
    weights = np.arange(1.0, 8.0)
    np.testing.assert_allclose(
        qnn.on(device).forward(cube(3), weights), qnn.forward(cube(3), weights), atol=1e-12
    )
    assert device.usage.circuits == 16
