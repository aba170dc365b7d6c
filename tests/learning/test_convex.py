from itertools import combinations

import numpy as np
import pytest
from qiskit.circuit import ParameterVector, QuantumCircuit
from qiskit.primitives import StatevectorEstimator
from sklearn.linear_model import ElasticNet, LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold

from qiskit_boolean_vqml import (
    EnsembleQNN,
    LinearQNN,
    PhaseEmbedding,
    QRACEmbedding,
    RepeatedEmbedding,
    fit_convex,
    train,
)
from qiskit_boolean_vqml._utils.bits import cube
from qiskit_boolean_vqml.library import default_ansatz


def parities(X, degree):
    terms = [
        term for size in range(1, degree + 1) for term in combinations(range(X.shape[1]), size)
    ]
    return np.column_stack([(-1.0) ** X[:, term].sum(axis=1) for term in terms])


def data(rows, num_bits=7):
    rng = np.random.default_rng(rows)
    X = rng.integers(0, 2, (rows, num_bits))
    y = 3 + X[:, 0] * X[:, 1] - 2 * X[:, 4] + rng.normal(size=rows)
    return X, y, rng.uniform(0.2, 2, rows)


@pytest.mark.parametrize("embedding", ["phase", "qrac"])
@pytest.mark.parametrize("rows", [50, 400])
@pytest.mark.parametrize(("l1", "l2"), [(0, 0), (0, 0.1), (0.05, 0), (0.05, 0.1)])
def test_squared_fits_equal_scikit_learn_on_parity_features(embedding, rows, l1, l2):
    X, y, weights = data(rows)
    qnn = EnsembleQNN.covering(7, 2, embedding=embedding, num_qubits=3)
    fit = fit_convex(qnn, X, y, l1=l1, l2=l2, sample_weight=weights)
    if l1:
        reference = ElasticNet(l1 / 2 + l2, l1_ratio=l1 / (l1 + 2 * l2), tol=1e-12, max_iter=10**5)
    else:
        reference = Ridge(l2 * weights.sum()) if l2 else LinearRegression()
    reference.fit(parities(X, 2), y, sample_weight=weights)
    expected = reference.predict(parities(cube(7), 2))
    assert np.allclose(fit.qnn.forward(cube(7), fit.weights)[:, 0], expected, atol=1e-5)
    error = np.average((reference.predict(parities(X, 2)) - y) ** 2, weights=weights)
    penalty = l1 * np.abs(reference.coef_).sum() + l2 * (reference.coef_**2).sum()
    assert fit.loss == pytest.approx(error + penalty)


@pytest.mark.parametrize(("loss", "outputs"), [("logistic", 1), ("softmax", 3)])
def test_class_fits_equal_logistic_regression(loss, outputs):
    X, y, weights = data(300)
    labels = np.digitize(y, [2] if outputs == 1 else [1.5, 3])
    qnn = EnsembleQNN.covering(7, 2, embedding="qrac", num_qubits=2, num_outputs=outputs)
    fit = fit_convex(qnn, X, labels, loss=loss, l2=0.01, sample_weight=weights)
    weights = weights / (0.02 * weights.sum())  # scikit-learn penalises against the summed loss
    reference = LogisticRegression(tol=1e-10, max_iter=1000)
    expected = reference.fit(parities(X, 2), labels, weights).decision_function(parities(X, 2))
    assert np.allclose(fit.qnn.forward(X, fit.weights).squeeze(), expected, atol=1e-4)


def test_logistic_lasso_meets_the_conditions_for_an_optimum():
    X, y, _ = data(300)
    qnn = EnsembleQNN.covering(7, 1, embedding="phase", num_qubits=3)
    fit = fit_convex(qnn, X, y > 2, loss="logistic", l1=0.04)
    chances = 1 / (1 + np.exp(-fit.qnn.forward(X, fit.weights)[:, 0]))
    slopes = ((y > 2) - chances) @ parities(X, 1) / 300
    signs = np.sign([fit.qnn.spectrum(fit.weights)[(bit,)] for bit in range(7)])
    assert 0 < np.count_nonzero(signs) < 7
    assert np.allclose(slopes[signs != 0], 0.04 * signs[signs != 0], atol=1e-5)
    assert np.abs(slopes).max() < 0.04 + 1e-5


@pytest.mark.parametrize(
    "embedding", [PhaseEmbedding(3), QRACEmbedding(5, alpha1=0.4), RepeatedEmbedding(5, 2)]
)
def test_no_ansatz_beats_the_fit_and_its_circuits_run_on_qiskit(embedding):
    X = cube(embedding.num_parameters)
    y = np.random.default_rng(0).normal(size=len(X))
    qnn = LinearQNN(embedding, default_ansatz(embedding.num_qubits, 4))
    fit = fit_convex(qnn, X, y)
    trained = train(qnn, X, y, seed=0, restarts=2, diagnose=False).loss
    assert fit.loss - 1e-9 <= trained < fit.loss + 0.02
    values = fit.qnn.on(StatevectorEstimator()).forward(X, fit.weights)[:, 0]
    assert np.mean((values - y) ** 2) == pytest.approx(fit.loss, abs=1e-9)


def test_several_outputs_on_an_entangling_embedding_are_fitted_apart():
    X, Y = cube(5), np.random.default_rng(0).normal(size=(32, 2))
    members = [
        LinearQNN(RepeatedEmbedding(4, 2), observables=["ZZ", "ZI"], bits=bits, num_inputs=5)
        for bits in ([0, 1, 2, 3], [4, 3, 2, 1])
    ]
    fit = fit_convex(EnsembleQNN(members), X, Y)
    one = LinearQNN(RepeatedEmbedding(4, 2), num_inputs=5)
    alone = fit_convex(EnsembleQNN([one, one.with_bits([4, 3, 2, 1])]), X, Y[:, 1])
    assert np.allclose(fit.qnn.forward(X, fit.weights)[:, 1:], alone.qnn.forward(X, alone.weights))


def test_max_degree_limits_the_terms_down_to_the_mean():
    X, y, _ = data(100)
    for degree in range(3):
        fit = fit_convex(LinearQNN(PhaseEmbedding(7)), X, y, max_degree=degree)
        assert fit.qnn.spectrum(fit.weights).degree == degree
        assert fit.qnn.forward(X, fit.weights).mean() == pytest.approx(y.mean())


@pytest.mark.parametrize(("degree", "published"), [(1, 0.866), (2, 0.958), (3, 0.983)])
def test_published_figures_of_moulana_et_al(public_table, degree, published):
    table = public_table("moulana2022_ace2").to_numpy()
    X, y = table[:, :-1].astype(np.uint8), table[:, -1]
    qnn = EnsembleQNN.covering(15, degree, embedding="qrac", num_qubits=3)
    scores = []
    for training, test in KFold(10, shuffle=True, random_state=0).split(X):
        fit = fit_convex(qnn, X[training], y[training])
        scores.append(r2_score(y[test], fit.qnn.forward(X[test], fit.weights)))
    assert np.mean(scores) == pytest.approx(published, abs=1e-3)


def test_bad_requests_are_refused():
    with pytest.raises(ValueError, match="max_degree=4"):
        fit_convex(LinearQNN(PhaseEmbedding(40)), np.zeros((2, 40)), [0, 1])
    with pytest.raises(ValueError, match="l1 must be"):
        fit_convex(LinearQNN(PhaseEmbedding(1)), [[0], [1]], [0, 1], l1=-1)
    with pytest.raises(ValueError, match="loss must be one of"):
        fit_convex(LinearQNN(PhaseEmbedding(1)), [[0], [1]], [0, 1], loss=np.subtract)
    bit, weight = ParameterVector("p", 2)
    circuit = QuantumCircuit(1)
    circuit.ry(bit + weight, 0)
    with pytest.raises(ValueError, match="not convex"):
        fit_convex(LinearQNN(circuit, input_params=[bit]), [[0], [1]], [0, 1])
