from itertools import combinations, product

import numpy as np
import pytest
from qiskit.circuit.library import UnitaryGate
from qiskit.primitives import StatevectorEstimator
from qiskit.quantum_info import Statevector

from qiskit_boolean_vqml import (
    EnsembleQNN,
    FourierSpectrum,
    LinearQNN,
    QRACEmbedding,
    TrainableObservable,
    synthesize,
    train,
)
from qiskit_boolean_vqml._utils import limits
from qiskit_boolean_vqml._utils.bits import cube
from qiskit_boolean_vqml.learning.synthesis.weights import measured_terms, observable_weights
from qiskit_boolean_vqml.library import default_ansatz
from tests.fourier.test_spectrum import random_terms

WAYS = pytest.mark.parametrize(
    ("embedding", "form"), list(product(["phase", "qrac"], ["pauli", "diagonal"]))
)


def on_statevectors(qnn, weights, X):
    """Evaluate the members' own circuits and observables with Qiskit alone."""
    values = np.zeros((len(X), qnn.num_outputs))
    for member in qnn.members:
        operators = member.observables
        if isinstance(operators, TrainableObservable):
            operators = operators.operators(weights[member.weight_slice])
        matrices = [operator.to_matrix(sparse=True) for operator in operators]
        rows, inverse = np.unique(X[:, member.bits], axis=0, return_inverse=True)
        states = [Statevector(member.circuit.assign_parameters(row.tolist())).data for row in rows]
        found = np.array([[np.vdot(one, m @ one).real for m in matrices] for one in states])
        values[:, member.outputs] += found[inverse]
    return values


def table_spectrum(table):
    X, y = table.iloc[:, :-1].to_numpy(), table.iloc[:, -1].to_numpy()
    return X, y, FourierSpectrum.from_truth_table(y[np.argsort(X @ 2 ** np.arange(X.shape[1]))])


@WAYS
@pytest.mark.parametrize("seed", range(12))
def test_random_functions_are_exact_on_qiskits_estimator(embedding, form, seed):
    rng = np.random.default_rng(seed)
    num_bits = seed % 6 + 1 + seed // 6
    degree = int(rng.integers(1, min(num_bits, 3) + 1))
    max_qubits = [None, degree, degree + 1][seed % 3]
    spectra = [
        FourierSpectrum(num_bits, random_terms(rng, num_bits, 14, degree))
        for _ in range(1 + seed % 2)
    ]
    qnn, weights = synthesize(spectra, embedding=embedding, form=form, max_qubits=max_qubits)
    X = cube(num_bits)
    expected = np.column_stack([f(X) for f in spectra])
    assert qnn.num_qubits <= (max_qubits or num_bits)
    np.testing.assert_allclose(qnn.forward(X, weights), expected, atol=1e-9, rtol=0)
    X, expected = X[seed % 2 :: 3], expected[seed % 2 :: 3]
    found = qnn.on(StatevectorEstimator()).forward(X, weights)
    np.testing.assert_allclose(found, expected, atol=1e-9, rtol=0)
    assert qnn.spectrum(weights).isclose(spectra[0])


@WAYS
def test_each_form_has_the_promised_circuits(embedding, form):
    f = FourierSpectrum(8, random_terms(np.random.default_rng(0), 8, 30, 3))
    qnn, weights = synthesize(f, embedding=embedding, form=form, max_qubits=3)
    assert qnn.observable_mask.all()
    for member in qnn.members:
        if form == "pauli":
            assert member.circuit.num_nonlocal_gates() == 0
        else:
            assert {type(one.operation) for one in member.ansatz.data} == {UnitaryGate}
            assert not member.observables.paulis.x.any()
    X = cube(8)[::17]
    np.testing.assert_allclose(on_statevectors(qnn, weights, X)[:, 0], f(X), atol=1e-9)


@WAYS
@pytest.mark.parametrize("scale", [0.0, 1e-250, 1e-12, 1e250])
@pytest.mark.parametrize("terms", [{(): 3.0}, {(): 1.0, (1,): -2.0, (0, 3): 0.5, (2, 3): 1.0}])
def test_zero_constant_tiny_and_huge_functions(embedding, form, scale, terms):
    f = FourierSpectrum(4, terms) * scale
    qnn, weights = synthesize([f, 0 * f], embedding=embedding, form=form)
    expected = np.column_stack([f(cube(4)), np.zeros(16)])
    np.testing.assert_allclose(qnn.forward(cube(4), weights), expected, atol=1e-12 * scale, rtol=0)


def test_one_qrac_model_is_used_when_a_permutation_suffices():
    natural = FourierSpectrum(6, dict.fromkeys(product(range(3), range(3, 6)), 1.0))
    assert synthesize(natural, embedding="qrac")[0].bits == (0, 1, 2, 3, 4, 5)
    permuted = FourierSpectrum(6, dict.fromkeys(product((0, 3, 4), (1, 2, 5)), 1.0))
    qnn, weights = synthesize(permuted, embedding="qrac", max_qubits=5)
    assert isinstance(qnn, LinearQNN) and qnn.bits == (0, 3, 4, 1, 2, 5)
    np.testing.assert_allclose(weights, 3.0)
    pairs = FourierSpectrum(6, dict.fromkeys(combinations(range(6), 2), 1.0))
    qnn, _ = synthesize(pairs, embedding="qrac")
    assert (qnn.num_qubits, len(qnn.members)) == (2, 3)


@WAYS
@pytest.mark.parametrize("max_qubits", [None, 4])
def test_few_terms_on_many_bits(embedding, form, max_qubits):
    rng = np.random.default_rng(1)
    f = FourierSpectrum(200, random_terms(rng, 200, 25, 4))
    qnn, weights = synthesize(f, embedding=embedding, form=form, max_qubits=max_qubits)
    X = rng.integers(0, 2, (50, 200))
    assert len(qnn.members) <= 25
    np.testing.assert_allclose(qnn.forward(X, weights)[:, 0], f(X), atol=1e-9, rtol=0)


@WAYS
def test_by_default_few_terms_on_many_bits_run_on_a_statevector_simulator(embedding, form):
    rng = np.random.default_rng(5)
    f = FourierSpectrum(
        200, {tuple(bits): rng.normal() for bits in rng.permutation(200)[:75].reshape(25, 3)}
    )
    qnn, weights = synthesize(f, embedding=embedding, form=form)
    assert qnn.num_qubits <= 12 and len(qnn.members) <= 7
    X = rng.integers(0, 2, (3, 200))
    found = qnn.on(StatevectorEstimator()).forward(X, weights)
    np.testing.assert_allclose(found[:, 0], f(X), atol=1e-9, rtol=0)


@pytest.mark.parametrize(
    ("num_bits", "max_qubits", "members", "qubits"),
    [(20, None, 1, 20), (24, None, 2, 12), (80, 100, 1, 80), (80, 40, 2, 40)],
)
def test_one_model_is_used_up_to_the_width_allowed(num_bits, max_qubits, members, qubits):
    f = FourierSpectrum(100, {(bit, bit + 1): 1.0 for bit in range(0, num_bits, 2)})
    qnn, _ = synthesize(f, embedding="phase", max_qubits=max_qubits)
    assert (len(qnn.members), qnn.num_qubits) == (members, qubits)


def test_terms_of_high_degree_get_wide_members_and_so_few():
    f = FourierSpectrum(22, random_terms(np.random.default_rng(0), 22, 1000, 11))
    qnn, _ = synthesize(f, embedding="phase")
    assert qnn.num_qubits == 20 and len(qnn.members) < 40


@pytest.mark.parametrize("embedding", ["phase", "qrac"])
def test_large_ensembles_have_few_kinds_and_few_spare_paulis(embedding):
    rng = np.random.default_rng(2)
    f = FourierSpectrum(300, random_terms(rng, 300, 4000, 3))
    qnn, weights = synthesize(f, embedding=embedding, max_qubits=4)
    assert len({member.measured for member in qnn.members}) < len(qnn.members) / 3
    assert np.count_nonzero(weights) == len(f.terms) >= qnn.num_weights / 2
    X = rng.integers(0, 2, (20, 300))
    np.testing.assert_allclose(qnn.forward(X, weights)[:, 0], f(X), atol=1e-9, rtol=0)


@WAYS
def test_a_complete_five_bit_landscape_on_qiskits_estimator(public_table, embedding, form):
    X, y, f = table_spectrum(public_table("weinreich2006"))
    qnn, weights = synthesize(f, embedding=embedding, form=form)
    found = qnn.on(StatevectorEstimator()).forward(X, weights)
    np.testing.assert_allclose(found[:, 0], y, atol=1e-9, rtol=0)


@WAYS
def test_a_complete_thirteen_bit_landscape(public_table, embedding, form):
    X, y, f = table_spectrum(public_table("poelwijk2019_blue"))
    qnn, weights = synthesize(f, embedding=embedding, form=form)
    np.testing.assert_allclose(qnn.forward(X, weights)[:, 0], y, atol=1e-9, rtol=0)


@WAYS
def test_training_continues_from_the_result(embedding, form):
    f = FourierSpectrum(5, random_terms(np.random.default_rng(3), 5, 15, 2))
    qnn, weights = synthesize(f, embedding=embedding, form=form, max_qubits=2)
    X = cube(5)
    assert qnn.objective(X, f(X))(weights)[0] < 1e-20
    assert train(qnn, X, 1.5 * f(X), initial_weights=weights).loss < 1e-6


@pytest.mark.parametrize("embedding", ["phase", "qrac"])
def test_weights_for_a_given_covering(embedding):
    rng = np.random.default_rng(4)
    spectra = [FourierSpectrum(7, random_terms(rng, 7, 30, 2)) for _ in range(2)]
    qnn = EnsembleQNN.covering(7, 2, embedding=embedding, num_qubits=3, num_outputs=2)
    X = cube(7)[::9]
    found = on_statevectors(qnn, observable_weights(qnn, spectra), X)
    np.testing.assert_allclose(found, np.column_stack([f(X) for f in spectra]), atol=1e-9)
    assert list(map(len, measured_terms(qnn))) == [29, 29]
    with pytest.raises(ValueError, match=r"output 1, such as \(0, 1, 2\)"):
        observable_weights(qnn, [spectra[0], FourierSpectrum(7, {(0, 1, 2): 1.0})])


def test_weights_for_other_angles_padding_and_repeated_columns():
    embedding = QRACEmbedding(5, alpha1=2.0, alpha2=0.4)
    observable = TrainableObservable(map("".join, product("IXYZ", repeat=2)))
    qnn = LinearQNN(embedding, None, observable, bits=(3, 0, 1, 2, 0))
    f = FourierSpectrum(4, {(): 1.0, (0,): 2.0, (0, 3): -1.0, (1, 2): 0.5})
    found = on_statevectors(qnn, observable_weights(qnn, f), cube(4))
    np.testing.assert_allclose(found[:, 0], f(cube(4)), atol=1e-9)
    with pytest.raises(ValueError, match="no ansatz"):
        observable_weights(LinearQNN(QRACEmbedding(4), default_ansatz(2)), f)


CUBIC = FourierSpectrum(6, {(0, 1, 2): 1.0})


@pytest.mark.parametrize(
    ("spectrum", "options", "message"),
    [
        (CUBIC, {"max_qubits": 2}, "Use max_qubits=3, or keep to degree 2"),
        (CUBIC, {"max_qubits": 0}, "max_qubits must be at least 1"),
        (CUBIC, {"form": "dense"}, "form must be one of"),
        (CUBIC, {"exclusive": [(0, 6)]}, "exclusive group"),
        (CUBIC, {"observable": np.eye(4)}, "observable must be .*from_operator"),
        (CUBIC * 1e308, {}, "overflows"),
        ([CUBIC, FourierSpectrum(5, {})], {}, "same num_bits"),
        ({(0,): 1.0}, {}, "must be a FourierSpectrum"),
        ([], {}, "non-empty"),
    ],
)
def test_bad_requests_are_explained(spectrum, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        synthesize(spectrum, embedding="qrac", **options)


def test_requests_too_large_for_memory_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "memory_limit", lambda: 2**32)
    table = np.random.default_rng(0).normal(size=2**21)
    with pytest.raises(ValueError, match="2,097,152 terms"):
        synthesize(FourierSpectrum.from_truth_table(table), embedding="phase")
    linear = FourierSpectrum(3000, {(bit,): 1.0 for bit in range(3000)})
    with pytest.raises(ValueError, match=r"100 unitaries.*form='pauli'"):
        synthesize(linear, embedding="qrac", form="diagonal", max_qubits=10)
