from unittest import mock

import numpy as np
import pytest
from qiskit_aer import AerSimulator
from qiskit_ibm_runtime.fake_provider import FakeFez, FakeManilaV2, FakeSherbrooke

from qiskit_boolean_vqml import (
    EnsembleQNN,
    LinearQNN,
    PackingEstimator,
    PhaseEmbedding,
    runtime_batch,
    runtime_session,
    train,
)
from qiskit_boolean_vqml._utils.bits import cube
from qiskit_boolean_vqml.library import default_ansatz
from tests.runtime.fake_service import Api, remote_backend, throw

PLAIN = {"resilience_level": 0}
XOR = cube(2), np.array([1.0, -1, -1, 1])


def member(num_bits):
    return LinearQNN(PhaseEmbedding(num_bits), default_ansatz(num_bits, reps=1))


@pytest.mark.parametrize(
    "make_backend",
    [lambda: AerSimulator.from_backend(FakeSherbrooke(), method="matrix_product_state"), FakeFez],
    ids=["matrix product state", "wide fake"],
)
def test_an_ensemble_trained_on_the_engine_runs_packed_under_noise(make_backend):
    X = cube(4)
    y = np.sign(X[:, :3].sum(axis=1) - 1.5) - (X[:, 2] ^ X[:, 3])
    qnn = EnsembleQNN([member(3).with_bits(bits, 4) for bits in [(0, 1, 2), (1, 2, 3)]])
    weights = train(qnn, X, y, l2=1e-3, restarts=3, seed=0).weights
    exact = qnn.forward(X, weights)
    with runtime_batch(make_backend(), precision=0.05, options=PLAIN, seed=0) as device:
        measured = qnn.on(device).forward(X, weights)
    assert device.usage.shots < 400
    assert 0 < np.sqrt(np.mean((measured - exact) ** 2)) < 0.25 * exact.std()


def test_a_model_trains_wholly_on_a_noisy_fake():
    qnn = member(2)
    with runtime_session(FakeManilaV2(), precision=0.1, options=PLAIN) as device:
        weights = train(qnn.on(device), *XOR, max_iter=25, seed=0).weights
    assert qnn.objective(*XOR).value(weights) < 0.1


@pytest.mark.parametrize("number", range(3))
def test_unseeded_training_resumes_where_it_was_interrupted(number, tmp_path):
    api = Api(tmp_path / "service")
    api.faults["poll", number] = [throw(KeyboardInterrupt())]

    def attempt():
        settings = {"journal": api.folder / "run.jsonl", "precision": 0.2, "options": PLAIN}
        device = PackingEstimator(remote_backend(api), **settings)
        with mock.patch.object(device, "measure", wraps=device.measure) as run:
            return train(member(2).on(device), *XOR, max_iter=3), device.usage.jobs, run.call_count

    with pytest.raises(KeyboardInterrupt):
        attempt()
    (resumed, jobs, calls), (replayed, more, _) = attempt(), attempt()
    assert (jobs, more) == (len(api.jobs) - number - 1, 0)
    assert len(api.jobs) == calls  # each call is one job, and none was paid for twice
    np.testing.assert_array_equal(resumed.weights, replayed.weights)
