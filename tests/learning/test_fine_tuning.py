"""Frozen weights, learning rates, and warm starts with shots."""

import numpy as np
import pytest
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, depolarizing_error
from qiskit_algorithms.optimizers import COBYLA, SPSA

from qiskit_boolean_vqml import (
    FastEstimator,
    FourierSpectrum,
    LinearQNN,
    PackingEstimator,
    QRACEmbedding,
    train,
)
from qiskit_boolean_vqml._utils.bits import cube
from qiskit_boolean_vqml.library import default_ansatz

X = cube(6)
Y = FourierSpectrum(6, {(0, 3): 0.5, (1,): 0.3, (2, 5): -0.2})(X)
QNN = LinearQNN(QRACEmbedding(6), default_ansatz(2))
NOISE = NoiseModel()
NOISE.add_all_qubit_quantum_error(depolarizing_error(0.05, 2), ["cx", "cz", "ecr"])
NOISY_LOSS = QNN.on(FastEstimator(noise_model=NOISE)).objective(X, Y).value


@pytest.fixture(scope="module")
def start():
    return train(QNN, X, Y, seed=0).weights


@pytest.mark.parametrize("seed", range(3))
def test_the_default_steps_improve_a_warm_start(start, seed):
    noisy = QNN.on(FastEstimator(noise_model=NOISE), precision=1 / 64)
    result = train(noisy, X, Y, initial_weights=start, batch_size=8, max_iter=20, seed=seed)
    assert NOISY_LOSS(result.weights) < NOISY_LOSS(start) / 10
    assert len(result.history) == 21


def test_refitting_the_observable_takes_one_forward_pass(start):
    device = PackingEstimator(AerSimulator(noise_model=NOISE), seed=0)
    one_pass = QNN.on(device).plan(X, start)
    result = train(
        QNN.on(device), X, Y, initial_weights=start, frozen=~QNN.observable_mask, batch_size=8
    )
    assert device.usage == one_pass
    assert NOISY_LOSS(result.weights) < NOISY_LOSS(start) / 10


def test_a_frozen_angle_is_not_shifted(start):
    frozen, loss = np.arange(QNN.num_weights) > 1, QNN.objective(X[:4], Y[:4])
    device = PackingEstimator(AerSimulator(), max_copies=1, precision=0.002, seed=0)
    gradient = QNN.on(device).freezing(frozen).objective(X[:4], Y[:4])(start + 0.3)[1]
    np.testing.assert_allclose(gradient[:2], loss(start + 0.3)[1][:2], atol=0.01)
    assert device.usage.circuits == 4 * (1 + 2 * 2)


@pytest.mark.parametrize("optimizer", ["lbfgs", "adam", COBYLA(maxiter=60), SPSA(maxiter=60)])
def test_every_optimizer_and_restart_leaves_frozen_weights_alone(optimizer):
    first, frozen, seen = QNN.initial_weights(0), np.arange(QNN.num_weights) % 3 == 0, []
    options = {"optimizer": optimizer, "restarts": 2, "l2": 0.01, "max_iter": 50, "seed": 0}
    result = train(
        QNN,
        X,
        Y,
        initial_weights=first,
        frozen=frozen,
        callback=lambda w, _: seen.append(w),
        **options,
    )
    assert (np.array([*seen, result.weights])[:, frozen] == first[frozen]).all()
    assert result.loss < QNN.objective(X, Y).value(first)


def test_the_learning_rate_is_the_first_step_of_each_angle():
    first, seen = QNN.initial_weights(0), []
    train(
        QNN,
        X,
        Y,
        initial_weights=first,
        learning_rate=0.003,
        max_iter=2,
        callback=lambda w, _: seen.append(w),
    )
    assert np.abs(seen[1] - first)[~QNN.observable_mask].max() == pytest.approx(0.003, rel=0.01)


def test_returning_the_start_after_spending_shots_is_announced(start):
    options = {"initial_weights": start, "frozen": QNN.observable_mask, "max_iter": 2, "seed": 0}
    with pytest.warns(UserWarning, match="nothing better than initial_weights"):
        train(QNN.on(None, precision=0.02), X, Y, learning_rate=3.0, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"frozen": [True]}, "booleans"),
        ({"frozen": QNN.observable_mask.astype(int)}, "booleans"),
        ({"frozen": QNN.observable_mask}, "initial_weights"),
        ({"learning_rate": 0}, "positive"),
        ({"learning_rate": 0.1, "optimizer": "lbfgs"}, "does not apply"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        train(QNN, X, Y, **options)
