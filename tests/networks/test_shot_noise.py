"""Reported standard errors against the spread of repeated runs, and against closed forms."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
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
from qiskit_ibm_runtime.fake_provider import FakeManilaV2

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
from tests.runtime.fake_service import Api, remote_backend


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
    assert np.sqrt(np.mean(stds**2)) == pytest.approx(values.std(), rel=0.2)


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


def test_errors_of_a_wide_model_follow_its_correlations():
    # Each Bell pair has Z_a = Z_b = +-1 at random and independently of the other pairs.
    pairs = QuantumCircuit(80)
    pairs.h(range(1, 80, 2))
    pairs.cx(range(0, 80, 2), range(1, 80, 2))
    total = SparsePauliOp.from_sparse_list([("Z", [qubit], 1) for qubit in range(80)], 80)
    device = PackingEstimator(AerSimulator(), precision=0.05, seed=0)
    qnn = LinearQNN(PhaseEmbedding(80), pairs, total, estimator=device)
    _, errors = qnn.forward(np.zeros((1, 80)), None, return_std=True)
    assert errors[0, 0] == pytest.approx(2 * np.sqrt(40) * 0.05, rel=0.1)
    assert device.usage.circuits == 1


def misreading(zero_as_one, one_as_zero):
    noise = NoiseModel()
    noise.add_all_qubit_readout_error(
        ReadoutError([[1 - zero_as_one, zero_as_one], [one_as_zero, 1 - one_as_zero]])
    )
    return AerSimulator(noise_model=noise)


@pytest.mark.parametrize("chances", [(0.1, 0.1), (0.02, 0.15)])
def test_readout_correction_is_unbiased_even_with_few_shots(chances):
    circuit = QuantumCircuit(6)
    circuit.x([1, 2, 4])
    device = PackingEstimator(misreading(*chances), precision=0.1, seed=0)
    values = [device.run([(circuit, "Z" * 6)]).result()[0].data.evs for _ in range(100)]
    assert abs(np.mean(values) + 1) < 3 * np.std(values) / 10
    device.precision = 0.002
    assert device.run([(circuit, "Z" * 6)]).result()[0].data.evs == pytest.approx(-1, abs=0.03)


@pytest.mark.parametrize("level", [0, 1])
@pytest.mark.parametrize("backend", [FakeManilaV2, lambda: misreading(0.02, 0.1)])
def test_an_ensembles_errors_include_the_calibration_that_its_members_share(backend, level):
    member = LinearQNN(PhaseEmbedding(1), default_ansatz(1, 0), SparsePauliOp("X"))
    qnn = EnsembleQNN([member.with_bits([bit], 30) for bit in range(30)])
    device = PackingEstimator(
        backend(), options={"resilience_level": level}, precision=0.05, seed=0
    )
    X, weights = np.zeros((1, 30)), np.zeros(qnn.num_weights)
    placed = qnn.on(device)
    runs = [placed.forward(X, weights, return_std=True) for _ in range(120)]
    values, stds = np.reshape(runs, (-1, 2)).T
    assert np.sqrt(np.mean(stds**2)) == pytest.approx(values.std(), rel=0.2)
    mean, error = qnn.on(device.twin()).forward(X, weights, return_std=True)
    assert error.item() == pytest.approx(values.std(), rel=0.2)
    assert abs(mean.item() - values.mean()) < 0.35 * error.item()


def test_errors_include_the_twirls_that_shots_share(tmp_path):
    api = Api(tmp_path)
    api.simulator = misreading(0, 0.3)
    options = {"resilience_level": 0, "twirling": {"enable_measure": True}}
    device = PackingEstimator(remote_backend(api), options=options, max_copies=1, precision=0.05)
    circuit = QuantumCircuit(1)
    circuit.rz(Parameter("a"), 0)
    data = device.run([(circuit, "Z", np.zeros((150, 1)))]).result()[0].data
    assert data.evs.std() > 2 * np.sqrt((1 - 0.7**2) / 400)
    assert data.stds.mean() == pytest.approx(data.evs.std(), rel=0.2)


def test_a_measured_spectrums_errors_include_the_calibration():
    member = LinearQNN(PhaseEmbedding(1), default_ansatz(1, 0), SparsePauliOp("X"))
    qnn = EnsembleQNN([member] * 12).on(PackingEstimator(misreading(0.1, 0.05), seed=0), shots=20)
    runs = [measured_spectrum(qnn, np.zeros(qnn.num_weights)) for _ in range(100)]
    scores = [(run.spectrum[0,] - 12) / run.errors[0,] for run in runs]
    assert np.sqrt(np.mean(np.square(scores))) == pytest.approx(1, abs=0.2)
