import numpy as np
import pytest
from qiskit.quantum_info import SparsePauliOp

from qiskit_boolean_vqml import FastEstimator, LinearQNN, QRACEmbedding, train
from qiskit_boolean_vqml._utils.bits import cube
from qiskit_boolean_vqml.library import default_ansatz

X = cube(6)


def test_a_step_is_the_gradient_under_the_damped_metric_of_the_free_angles():
    qnn = LinearQNN(QRACEmbedding(6), default_ansatz(2, 1), SparsePauliOp("ZZ"))
    start, y, seen = qnn.initial_weights(0), 1.0 - 2 * X[:, 0], []
    free = np.arange(qnn.num_weights) > 1
    options = {"initial_weights": start, "frozen": ~free, "learning_rate": 0.1, "max_iter": 1}
    train(qnn, X, y, optimizer="natural", callback=lambda w, _: seen.append(w.copy()), **options)
    metric = qnn.fisher_information(X, start)[np.ix_(free, free)] / 4 + 0.01 * np.eye(free.sum())
    expected = start.copy()
    expected[free] -= 0.1 * np.linalg.solve(metric, qnn.objective(X, y)(start)[1][free])
    np.testing.assert_allclose(seen[1], expected, atol=1e-12)


@pytest.mark.parametrize(("scale", "precision"), [(1, 0), (1000, 0), (1, 0.01)])
def test_it_learns_a_teacher_at_any_scale_and_with_shots(scale, precision):
    qnn = LinearQNN(QRACEmbedding(6), default_ansatz(2, 1))
    y = scale * qnn.forward(X, np.where(qnn.observable_mask, 10, 1) * qnn.initial_weights(3))
    placed = qnn.on(FastEstimator(default_precision=precision))
    result = train(placed, X, y, optimizer="natural", max_iter=100, seed=0)
    assert qnn.objective(X, y).value(result.weights) < 0.1 * y.var()


def test_small_targets_do_not_throw_a_fixed_observable_off():
    qnn = LinearQNN(QRACEmbedding(6), default_ansatz(2, 1), SparsePauliOp("ZZ"))
    y, seen = 0.01 * X[:, 0], []
    options = {"batch_size": 16, "max_iter": 50, "callback": lambda w, _: seen.append(w.copy())}
    train(qnn, X, y, optimizer="natural", seed=0, **options)
    assert np.abs(np.diff(seen, axis=0)).max() < 0.5
