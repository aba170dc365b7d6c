"""The (2,1) code, and the three spellings of any embedding, wherever an embedding is taken."""

from itertools import combinations

import numpy as np
import pytest
from qiskit.primitives import StatevectorEstimator
from qiskit.quantum_info import SparsePauliOp, Statevector, random_unitary

from qiskit_boolean_vqml import (
    BooleanClassifier,
    BooleanRegressor,
    EnsembleQNN,
    FidelityKernel,
    FourierSpectrum,
    JuntaQNN,
    LinearQNN,
    QRACEmbedding,
    RepeatedEmbedding,
    expressivity,
    fit_convex,
    learn_junta,
    observable_weights,
    synthesize,
)
from qiskit_boolean_vqml._utils.bits import cube
from qiskit_boolean_vqml.library import as_embedding, default_ansatz, make_embedding

TARGET = FourierSpectrum(6, {(): 0.3, (0, 1): 1.0, (2, 3, 5): -2.0, (4,): 0.5, (1, 4): 0.25})


@pytest.mark.parametrize("num_bits", [1, 2, 5])
def test_bits_are_the_signs_of_two_axes(num_bits):
    circuit = QRACEmbedding(num_bits, bits_per_qubit=2)
    assert circuit.num_qubits == (num_bits + 1) // 2
    for row in cube(num_bits).tolist():
        state = Statevector(circuit.assign_parameters(row))
        for bit, value in enumerate(row):
            found = state.expectation_value(SparsePauliOp("XY"[bit % 2]), [bit // 2])
            assert found == pytest.approx((-1) ** value / 2**0.5)


@pytest.mark.parametrize(
    "options", [{"bits_per_qubit": 4}, {"bits_per_qubit": 2, "alpha2": 1}, {"bits_per_qubit": 1}]
)
def test_other_codes_are_refused(options):
    with pytest.raises(ValueError, match="bits_per_qubit"):
        QRACEmbedding(4, **options)


@pytest.mark.parametrize("name", ["phase", "qrac2", "qrac"])
def test_a_name_an_embedding_and_its_circuit_mean_the_same(name):
    circuit, X = make_embedding(name, 6), cube(6)
    ansatz = default_ansatz(circuit.num_qubits)
    reference = LinearQNN(circuit, ansatz)
    weights = reference.initial_weights(0)
    for spelling in (name, as_embedding(name), circuit):
        assert as_embedding(spelling).name == name
        found = LinearQNN(spelling, ansatz).forward(X, weights)
        np.testing.assert_array_equal(found, reference.forward(X, weights))
        np.testing.assert_array_equal(FidelityKernel(spelling)(X), FidelityKernel(circuit)(X))
        assert expressivity(spelling, TARGET).rank == expressivity(circuit).rank
        assert JuntaQNN(6, 2, embedding=spelling).num_qubits == circuit.num_qubits
        repeated = RepeatedEmbedding(6, 1, embedding=spelling)
        assert repeated.size() == RepeatedEmbedding(6, 1, embedding=name).size()
        assert repr(synthesize(TARGET, embedding=spelling)) == repr(
            synthesize(TARGET, embedding=name)
        )


def test_a_circuit_that_is_no_known_code_is_refused():
    edited = QRACEmbedding(6)
    edited.h(0)
    for circuit in (edited, QRACEmbedding(6, alpha1=0.3)):
        with pytest.raises(ValueError, match="'qrac2'"):
            synthesize(TARGET, embedding=circuit)


@pytest.mark.parametrize("form", ["pauli", "diagonal"])
@pytest.mark.parametrize("max_qubits", [None, 3])
@pytest.mark.parametrize("seed", range(3))
def test_synthesis_is_exact(form, max_qubits, seed):
    rng, terms = np.random.default_rng(seed), list(combinations(range(7), 1 + seed))
    target = FourierSpectrum(7, {terms[i]: rng.normal() for i in rng.choice(len(terms), 6)})
    qnn, weights = synthesize(target, embedding="qrac2", form=form, max_qubits=max_qubits)
    X = cube(7)[::5]
    found = qnn.on(StatevectorEstimator()).forward(X, weights)
    np.testing.assert_allclose(found[:, 0], target(X), atol=1e-9)


def test_synthesis_packs_two_bits_on_each_qubit():
    assert synthesize(TARGET, embedding="qrac2")[0].num_qubits == 3


def test_synthesis_finds_a_model_with_a_fixed_observable():
    circuit, parity = QRACEmbedding(4, bits_per_qubit=2), SparsePauliOp("ZZ")
    circuit.unitary(random_unitary(4, seed=0), [0, 1])
    target = LinearQNN(circuit, observables=parity).spectrum([])
    qnn, weights = synthesize(target, embedding="qrac2", observable=parity)
    assert qnn.spectrum(weights).isclose(target, 1e-8)


def test_a_covering_reaches_every_term():
    qnn = EnsembleQNN.covering(6, 3, embedding="qrac2", num_qubits=3)
    assert 20 / 8 <= len(qnn.members) <= 5
    assert qnn.spectrum(observable_weights(qnn, TARGET)).isclose(TARGET)
    assert fit_convex(qnn, cube(6), TARGET(cube(6))).loss < 1e-20


def test_expressivity_and_kernel_have_their_closed_forms():
    found = expressivity("qrac2", TARGET)
    assert (found.rank, found.missing_terms) == (27, ((2, 3, 5), (0, 1)))
    X = np.random.default_rng(0).integers(2, size=(30, 40))
    distances = (X[:, None] ^ X).reshape(30, 30, 20, 2).sum(axis=3)
    np.testing.assert_allclose(
        FidelityKernel("qrac2")(X), (1 - distances / 2).prod(axis=2), atol=1e-14
    )


@pytest.mark.parametrize("screening", [True, False])
def test_a_junta_is_found(screening):
    X = np.random.default_rng(0).integers(2, size=(300, 10))
    y = X[:, 2] & X[:, 7]
    junta = learn_junta(X, y, 2, embedding="qrac2", screening=screening, seed=0)
    assert junta.bits == (2, 7)
    np.testing.assert_allclose(junta.qnn.forward(X, junta.weights)[:, 0], y, atol=1e-9)


@pytest.mark.parametrize(
    "options", [{}, {"solver": "variational"}, {"model": "junta"}, {"model": "single"}]
)
def test_the_estimators_take_it(options):
    X = np.random.default_rng(0).choice(list("abc"), (300, 2))
    y = (X[:, 0] == "a") ^ (X[:, 1] == "c")
    for estimator in (BooleanClassifier, BooleanRegressor):
        model = estimator(embedding="qrac2", random_state=0, **options).fit(X, y)
        assert model.embedding_ == "qrac2"
        assert model.score(X, y) > 0.98
