import numpy as np
import pytest
from qiskit.circuit.library import efficient_su2
from qiskit.primitives import StatevectorEstimator
from qiskit.quantum_info import SparsePauliOp

from qiskit_boolean_vqml import (
    EnsembleQNN,
    FourierSpectrum,
    LinearQNN,
    PhaseEmbedding,
    QRACEmbedding,
    RepeatedEmbedding,
    TrainableObservable,
)
from qiskit_boolean_vqml._utils.bits import cube
from tests.random_circuits import numerical_gradient

NUM_INPUTS = 12


def mixed_ensemble(rng):
    def columns(count):
        return {"bits": rng.integers(0, NUM_INPUTS, count), "num_inputs": NUM_INPUTS}

    two_outputs = TrainableObservable.diagonal(2, num_outputs=2)
    qrac = LinearQNN(QRACEmbedding(5), efficient_su2(2, reps=1), two_outputs)
    wide = LinearQNN(QRACEmbedding(12), efficient_su2(4, reps=1), TrainableObservable(["ZZXI"]))
    members = [qrac.with_bits(**columns(5)) for _ in range(7)]
    members += [wide.with_bits(rng.permutation(NUM_INPUTS)) for _ in range(2)]
    members += [
        LinearQNN(PhaseEmbedding(2), efficient_su2(2, reps=1), observable, **columns(2))
        for observable in (
            SparsePauliOp("ZX", 2),
            TrainableObservable(["ZX"]),
            SparsePauliOp("ZX", -1),
        )
    ]
    members.append(LinearQNN(RepeatedEmbedding(4, 2, blocks="trainable"), **columns(4)))
    outputs = [rng.integers(0, 3, member.num_outputs) for member in members]
    return EnsembleQNN(members, outputs=outputs, num_outputs=3), outputs


@pytest.mark.parametrize("num_rows", [1, 25, 5000])
def test_an_ensemble_is_the_sum_of_its_members(num_rows):
    rng = np.random.default_rng(num_rows)
    qnn, outputs = mixed_ensemble(rng)
    rows, weights = rng.integers(0, 2, (num_rows, NUM_INPUTS)), rng.normal(size=qnn.num_weights)
    expected, start = np.zeros((num_rows, 3)), 0
    for member, fed in zip(qnn.members, outputs, strict=True):
        own, start = weights[start : start + member.num_weights], start + member.num_weights
        np.add.at(expected.T, fed, member.forward(rows, own).T)
    np.testing.assert_allclose(qnn.forward(rows, weights), expected, atol=1e-12)

    y, directions = rng.normal(size=(num_rows, 3)), rng.normal(size=(2, qnn.num_weights))
    loss, gradient = qnn.objective(rows, y)(weights)
    assert loss == pytest.approx(((expected - y) ** 2).mean())
    along = numerical_gradient(
        lambda t: qnn.forward(rows, weights + t @ directions), np.zeros(2), 1e-4
    )
    jacobian = qnn.backward(rows, weights)[1]
    np.testing.assert_allclose(jacobian @ directions.T, along, atol=1e-7)
    by_jacobian = np.einsum("ro,row->w", 2 * (expected - y) / y.size, jacobian)
    np.testing.assert_allclose(gradient, by_jacobian, atol=1e-10)


def test_the_engine_equals_qiskits_estimator():
    rng = np.random.default_rng(0)
    qnn, _ = mixed_ensemble(rng)
    rows, weights = rng.integers(0, 2, (4, NUM_INPUTS)), rng.normal(size=qnn.num_weights)
    expected = qnn.on(StatevectorEstimator()).forward(rows, weights)
    np.testing.assert_allclose(qnn.forward(rows, weights), expected, atol=1e-10)


@pytest.mark.parametrize("max_degree", [None, 2])
def test_its_spectrum_is_that_of_its_truth_table(max_degree):
    rng = np.random.default_rng(1)
    qnn, _ = mixed_ensemble(rng)
    weights = rng.normal(size=qnn.num_weights)
    for output, table in enumerate(qnn.forward(cube(NUM_INPUTS), weights).T):
        expected = {
            term: value
            for term, value in FourierSpectrum.from_truth_table(table).terms.items()
            if abs(value) > 1e-13 and len(term) <= (max_degree or NUM_INPUTS)
        }
        found = qnn.spectrum(weights, output=output, max_degree=max_degree)
        assert dict(found.terms) == pytest.approx(expected, abs=1e-12)
        for term in [*list(expected)[::17], (0, 1, 2, 3, 4, 5, 6)]:
            assert qnn.coefficient(weights, term, output) == pytest.approx(found[term], abs=1e-12)


def test_an_ensemble_of_ensembles_is_flat():
    qnn, _ = mixed_ensemble(np.random.default_rng(2))
    weights, rows = qnn.initial_weights(0), cube(NUM_INPUTS)[::99]
    twice = EnsembleQNN([qnn, qnn], outputs=[(0, 1, 2), (2, 1, 0)])
    once = qnn.forward(rows, weights)
    np.testing.assert_allclose(
        twice.forward(rows, np.tile(weights, 2)), once + once[:, ::-1], atol=1e-12
    )


def test_members_that_do_not_fit_together_are_refused():
    one = LinearQNN(PhaseEmbedding(1))
    two = LinearQNN(PhaseEmbedding(1), observables=TrainableObservable.diagonal(1, 2))
    with pytest.raises(ValueError, match="Pass outputs"):
        EnsembleQNN([one, two])
    with pytest.raises(ValueError, match="same place"):
        EnsembleQNN([one, one.on(StatevectorEstimator())])
