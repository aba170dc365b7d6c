import pickle

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.primitives import StatevectorEstimator
from qiskit.quantum_info import SparsePauliOp, Statevector, random_hermitian, random_unitary
from scipy.optimize import LinearConstraint, minimize

from qiskit_boolean_vqml import FourierSpectrum, synthesize
from qiskit_boolean_vqml._utils.bits import cube
from qiskit_boolean_vqml.learning.synthesis.fixed_observable import SynthesisError
from qiskit_boolean_vqml.library import make_embedding
from tests.learning.test_synthesis import on_statevectors


def some_observable(num_qubits, kind):
    if kind == "parity":
        return SparsePauliOp("Z" * num_qubits)
    matrix = random_hermitian(2**num_qubits, seed=num_qubits).data
    return SparsePauliOp.from_operator(np.diag(matrix.diagonal()) if kind == "diagonal" else matrix)


def planted(embedding, bits, observable, seed):
    """Return the function of a model with a random W."""
    circuit = QuantumCircuit(observable.num_qubits).compose(make_embedding(embedding, len(bits)))
    circuit.unitary(random_unitary(2**circuit.num_qubits, seed), circuit.qubits)
    states = [Statevector(circuit.assign_parameters(row)) for row in cube(len(bits))[:, bits]]
    values = np.real([state.expectation_value(observable) for state in states])
    return FourierSpectrum.from_truth_table(values)


def assert_exact(f, embedding, observable):
    qnn, weights = synthesize(f, embedding=embedding, observable=observable)
    X = cube(f.num_bits)
    assert weights.shape == (0,) and qnn.observables == [observable]
    np.testing.assert_allclose(on_statevectors(qnn, weights, X)[:, 0], f(X), atol=1e-9, rtol=0)


def refusal(f, embedding, observable):
    with pytest.raises(SynthesisError) as caught:
        synthesize(f, embedding=embedding, observable=observable)
    error, X = caught.value, cube(f.num_bits)
    measured = np.mean((on_statevectors(*error.closest, X)[:, 0] - f(X)) ** 2)
    assert measured == pytest.approx(error.closest_error, abs=1e-12)
    return error


@pytest.mark.parametrize("kind", ["parity", "diagonal", "hermitian"])
@pytest.mark.parametrize(
    ("embedding", "bits"),
    [
        ("phase", [0]),
        ("phase", [0, 1, 2, 3]),
        ("qrac", [0, 1, 2]),
        ("qrac", [0, 1, 2, 3, 4, 5]),
        ("qrac", [0, 1]),
        ("qrac", [0, 1, 2, 3]),
        ("qrac", [0, 1, 2, 3, 4]),
        ("qrac", [0, 1, 2, 3, 4, 5, 6]),
        ("qrac", [4, 0, 2, 1, 3, 5]),
        ("qrac", [0, 4, 2, 1, 3, 5]),
        ("qrac", [3, 0, 4, 2, 1]),
    ],
)
def test_the_function_of_any_model_is_rebuilt(embedding, bits, kind):
    observable = some_observable(make_embedding(embedding, len(bits)).num_qubits, kind)
    assert_exact(planted(embedding, bits, observable, len(bits)), embedding, observable)


@pytest.mark.parametrize("seed", range(5))
def test_parity_gives_every_balanced_function_within_one(seed):
    rng = np.random.default_rng(seed)
    half = rng.choice([0.0, 0.5, 1.0, rng.random()], 8) if seed else np.ones(8)
    f = FourierSpectrum.from_truth_table(rng.permutation(np.append(half, -half)))
    assert_exact(f, "phase", SparsePauliOp("ZZZZ"))


@pytest.mark.parametrize(
    ("embedding", "terms", "num_bits", "label"),
    [
        ("phase", {}, 2, "ZZ"),
        ("phase", {(1, 6): 1.0}, 7, "ZZ"),
        ("phase", {(1,): 0.5}, 4, "IZZ"),
        ("qrac", {(0, 1): 1 / 3}, 6, "ZZ"),
        ("qrac", {(2, 6): 1 / 3}, 7, "ZZ"),
        ("qrac", {(0, 3): 0.2}, 4, "ZZ"),
    ],
)
def test_sparse_functions_and_juntas(embedding, terms, num_bits, label):
    assert_exact(FourierSpectrum(num_bits, terms), embedding, SparsePauliOp(label))


@pytest.mark.parametrize(
    ("values", "condition"),
    [
        ([1, 0, 0, 0], "mean"),
        ([2 + 1e-8, 0, -1e-8, -2], "range"),
        ([1.5, 1.5, -1.5, -1.5], "majorisation"),
        ([1 + 1e-8, 1, -1, -1 - 1e-8], "majorisation"),
    ],
)
def test_the_failing_phase_condition_is_named(values, condition):
    f = FourierSpectrum.from_truth_table(values)
    error = refusal(f, "phase", SparsePauliOp(["IZ", "ZI"]))
    assert (error.condition, error.proven) == (condition, True)
    assert "majorised" in str(error)


@pytest.mark.parametrize("seed", range(4))
def test_the_closest_phase_model_solves_the_quadratic_programme(seed):
    observable = some_observable(3, "diagonal")
    values = 2 * np.random.default_rng(seed).normal(size=8)
    bounds = np.sort(observable.to_matrix().diagonal().real)[::-1].cumsum()
    subsets = cube(8, 1, 255).astype(float)
    constraints = [
        LinearConstraint(subsets, ub=bounds[subsets.sum(axis=1).astype(int) - 1]),
        LinearConstraint(np.ones(8), bounds[-1], bounds[-1]),
    ]
    best = minimize(lambda p: np.mean((p - values) ** 2), np.zeros(8), constraints=constraints)
    error = refusal(FourierSpectrum.from_truth_table(values), "phase", observable)
    assert error.closest_error == pytest.approx(best.fun, abs=1e-4)


def test_full_triples_are_decided_by_eigenvalues():
    parity = SparsePauliOp("ZZ")
    f = planted("qrac", list(range(6)), parity, 0)
    assert refusal(f * (1 + 1e-8), "qrac", parity).condition == "eigenvalues"
    error = refusal(f * 1.1, "qrac", parity)
    assert error.proven and error.closest_error <= 0.01 * f.variance
    # On one qubit the Bloch vector of W^dagger Z W must have length 1.
    error = refusal(FourierSpectrum(3, {(0,): 2.0}), "qrac", SparsePauliOp("Z"))
    assert error.closest_error == pytest.approx((2 - 3**-0.5) ** 2)


def test_a_degree_above_the_qubits_is_proven_unreachable():
    error = refusal(FourierSpectrum(3, {(0, 1): 0.5}), "qrac", SparsePauliOp("Z"))
    assert (error.condition, error.proven) == ("degree", True)


@pytest.mark.parametrize(
    "terms", [{(0, 3): 5.0}, {(0, 1): 0.1, (1, 2): 0.1, (0, 2): 0.1}], ids=["large", "triangle"]
)
def test_a_failed_search_is_not_called_a_proof(terms):
    error = refusal(FourierSpectrum(4, terms), "qrac", SparsePauliOp("ZZ"))
    assert (error.condition, error.proven) == ("not found", False)
    assert "may exist" in str(error)
    copy = pickle.loads(pickle.dumps(error))
    assert (str(copy), copy.closest_error) == (str(error), error.closest_error)


@pytest.mark.parametrize("scale", [1e-15, 1e9])
@pytest.mark.parametrize(("embedding", "size"), [("phase", 1.0), ("qrac", 3**-0.5)])
def test_the_decision_does_not_depend_on_units(scale, embedding, size):
    f, observable = FourierSpectrum(3, {(1,): size * scale}), SparsePauliOp("Z", scale)
    qnn, weights = synthesize(f, embedding=embedding, observable=observable)
    np.testing.assert_allclose(qnn.forward(cube(3), weights)[:, 0], f(cube(3)), rtol=1e-9)
    with pytest.raises(SynthesisError):
        synthesize(f * 1.001, embedding=embedding, observable=observable)


def test_several_outputs_on_qiskits_estimator():
    spectra = [FourierSpectrum(2, {(0,): 0.5, (1,): 0.25}), FourierSpectrum(2, {(0, 1): -1.0})]
    qnn, weights = synthesize(spectra, embedding="phase", observable=SparsePauliOp("ZZ"))
    found = qnn.on(StatevectorEstimator()).forward(cube(2), weights)
    np.testing.assert_allclose(found.T, [f(cube(2)) for f in spectra], atol=1e-9)
    with pytest.raises(SynthesisError, match="Output 1"):
        synthesize([spectra[0], spectra[1] + 1], embedding="phase", observable=SparsePauliOp("ZZ"))


@pytest.mark.parametrize(
    ("num_bits", "options", "message"),
    [
        (3, {"observable": SparsePauliOp("Z")}, "2 to 3 qubits, got 1"),
        (2, {"observable": SparsePauliOp("ZZ", 1j)}, "Hermitian"),
        (3, {"observable": SparsePauliOp("ZZZ"), "max_qubits": 2}, "max_qubits=3"),
        (20, {"observable": SparsePauliOp("Z" * 20)}, "16 TiB"),
    ],
)
def test_a_wrong_observable_is_explained(num_bits, options, message):
    with pytest.raises(ValueError, match=message):
        synthesize(FourierSpectrum(num_bits, {(0, 1): 1.0}), embedding="phase", **options)
