from itertools import combinations
from math import comb

import numpy as np
import pytest

from qiskit_boolean_vqml import EnsembleQNN, FourierSpectrum, JuntaQNN, train
from qiskit_boolean_vqml._utils.bits import cube
from qiskit_boolean_vqml.library import default_ansatz


def all_terms(num_bits, degree):
    return [term for size in range(degree + 1) for term in combinations(range(num_bits), size)]


@pytest.mark.parametrize("embedding", ["phase", "qrac"])
@pytest.mark.parametrize(
    ("num_bits", "degree", "num_qubits"),
    [(1, 1, 1), (4, 0, 2), (7, 1, 2), (4, 2, 2), (7, 2, 3), (8, 3, 3), (4, 4, 6)],
)
def test_the_features_span_exactly_the_terms_up_to_the_degree(
    embedding, num_bits, degree, num_qubits
):
    qnn = EnsembleQNN.covering(num_bits, degree, embedding=embedding, num_qubits=num_qubits)
    X, terms = cube(num_bits), all_terms(num_bits, degree)
    features = qnn.backward(X, np.zeros(qnn.num_weights))[1][:, 0]
    parities = np.column_stack([(-1.0) ** X[:, term].sum(axis=1) for term in terms])
    assert qnn.num_inputs == num_bits and qnn.num_qubits <= num_qubits
    assert np.linalg.matrix_rank(features, 1e-9) == len(terms)
    assert np.linalg.matrix_rank(np.hstack([features, parities]), 1e-9) == len(terms)


def test_phase_members_of_the_degree_are_one_for_each_subset():
    qnn = EnsembleQNN.covering(16, 3, embedding="phase", num_qubits=3)
    assert len({member.bits for member in qnn.members}) == comb(16, 3)
    assert len(EnsembleQNN.covering(16, 3, embedding="qrac", num_qubits=3).members) <= 35


@pytest.mark.parametrize("embedding", ["phase", "qrac"])
@pytest.mark.parametrize("reach", [2, [(0, 5), (1, 2), (2, 7), (0, 1), (0, 2), (3,), (4, 6)]])
def test_training_from_a_random_start_fits_any_covered_function(embedding, reach):
    rng = np.random.default_rng(0)
    terms = all_terms(8, 2) if reach == 2 else [(), *reach]
    spectra = [FourierSpectrum(8, {term: rng.normal() for term in terms}) for _ in range(2)]
    qnn = EnsembleQNN.covering(8, reach, embedding=embedding, num_qubits=2, num_outputs=2)
    X = cube(8)
    assert train(qnn, X, np.column_stack([f(X) for f in spectra]), seed=0).loss < 1e-6


@pytest.mark.parametrize("reach", [1, [(0,), (3,), (4,), (6,), (1,), (2,), (5,)]])
def test_an_ansatz_gives_every_member_its_own_angles(reach):
    ansatz = default_ansatz(2)
    qnn = EnsembleQNN.covering(7, reach, embedding="qrac", num_qubits=2, ansatz=ansatz)
    assert qnn.num_weights == 2 * (ansatz.num_parameters + 4)
    X = cube(7)
    assert train(qnn, X, X @ np.linspace(-1, 1, 7), seed=0, restarts=3).loss < 1e-3


def test_a_junta_member_keeps_its_own_start():
    junta = JuntaQNN(6, 2)
    plain = EnsembleQNN.covering(6, 1, embedding="phase", num_qubits=2)
    weights = EnsembleQNN([plain, junta]).initial_weights(0)[plain.num_weights :]
    starts = np.array([junta.initial_weights(seed)[:8] for seed in range(200)])
    assert (starts.min(axis=0) - 0.1 <= weights[:8]).all()
    assert (weights[:8] <= starts.max(axis=0) + 0.1).all()


def test_an_ensemble_with_too_many_weights_is_refused():
    with pytest.raises(ValueError, match=r"weights.*Use degree=2"):
        EnsembleQNN.covering(500, 6, embedding="phase", num_qubits=500)
    with pytest.raises(ValueError, match="fewer terms"):
        EnsembleQNN.covering(20_000, zip(range(20_000)), embedding="phase", num_qubits=20_000)


def test_a_lone_member_and_flat_outputs_are_explained():
    member = EnsembleQNN.covering(3, 1, embedding="qrac", num_qubits=1).members[0]
    with pytest.raises(ValueError, match="members must be a list of one or more QNNs, got <Linear"):
        EnsembleQNN(member)
    with pytest.raises(TypeError, match="outputs must hold a list for each member"):
        EnsembleQNN([member, member], outputs=[0, 1])
