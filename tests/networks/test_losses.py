import numpy as np
import pytest
from qiskit_machine_learning.utils.loss_functions import L1Loss
from sklearn.metrics import hinge_loss

from qiskit_boolean_vqml import LinearQNN, PhaseEmbedding, train
from qiskit_boolean_vqml.library import default_ansatz
from tests.random_circuits import numerical_gradient

QNN = LinearQNN(PhaseEmbedding(2), default_ansatz(2, 1))
RNG = np.random.default_rng(0)
X, Y, COUNTS = RNG.integers(0, 2, (30, 2)), RNG.choice([-1, 1], 30), RNG.integers(1, 4, 30)
WEIGHTS = 2 * RNG.normal(size=QNN.num_weights)


@pytest.mark.parametrize(
    "loss",
    [
        "hinge",
        lambda outputs, y: np.maximum(0, 1 - y * outputs),
        lambda outputs, y: (np.maximum(0, 1 - y * outputs)[:, 0], -y * (y * outputs < 1)),
    ],
)
def test_hinge_is_scikit_learns_when_equal_rows_disagree(loss):
    def expected(weights):
        return hinge_loss(Y, QNN.forward(X, weights)[:, 0], sample_weight=COUNTS)

    value, gradient = QNN.objective(X, Y, loss, COUNTS)(WEIGHTS)
    assert value == pytest.approx(expected(WEIGHTS))
    np.testing.assert_allclose(gradient, numerical_gradient(expected, WEIGHTS, 1e-5), atol=1e-7)


def test_an_absolute_loss_from_machine_learning_finds_the_medians():
    rows = np.repeat([[0, 0], [1, 1]], 10, axis=0)
    y = np.tile([1, 1, 1, 1, 9], 4) * (1 + rows[:, 0])
    result = train(QNN, rows, y, loss=L1Loss(), seed=0, validation=(rows, y))
    np.testing.assert_allclose(QNN.forward(rows[[0, -1]], result.weights)[:, 0], [1, 2], atol=0.01)


def test_a_loss_that_takes_the_mean_itself_is_refused():
    with pytest.raises(ValueError, match="one value for each row"):
        QNN.objective(X, Y, lambda outputs, y: np.mean((outputs - y) ** 2))(WEIGHTS)


@pytest.mark.parametrize(("size", "offset"), [(0, 0), (1e-12, 0), (1, 1e5)])
def test_differences_suit_outputs_near_zero_and_far_from_it(size, offset):
    weights = np.where(QNN.observable_mask, size * WEIGHTS, WEIGHTS)
    weights[QNN.observable_mask.argmax()] += offset

    def with_derivatives(outputs, y):
        return np.log(np.cosh(outputs - y)), np.tanh(outputs - y)

    found, expected = (
        QNN.objective(X, Y + offset, loss)(weights)[1]
        for loss in (lambda *pair: with_derivatives(*pair)[0], with_derivatives)
    )
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_function_learns_large_targets_in_batches():
    y = 1000.0 * X[:, 0]
    result = train(QNN, X, y, loss=lambda outputs, y: (outputs - y) ** 2, batch_size=10, seed=0)
    assert result.loss < 1e-3 * y.var()


def test_transposed_derivatives_are_refused():
    with pytest.raises(ValueError, match="shaped like the outputs"):
        QNN.objective(X, Y, lambda outputs, y: (outputs - y, outputs.T))(WEIGHTS)
