from itertools import combinations
from math import comb

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.quantum_info import SparsePauliOp, Statevector
from scipy.linalg import hadamard

from qiskit_boolean_vqml import (
    EnsembleQNN,
    FourierSpectrum,
    LinearQNN,
    PhaseEmbedding,
    QRACEmbedding,
    RepeatedEmbedding,
    expressivity,
)
from qiskit_boolean_vqml._utils.bits import cube
from qiskit_boolean_vqml.learning.expressivity.analysis import _spaces
from qiskit_boolean_vqml.learning.expressivity.term_space import column_basis
from qiskit_boolean_vqml.learning.expressivity.term_union import count_union
from qiskit_boolean_vqml.learning.expressivity.unreachable import (
    UnreachableTermsWarning,
    unreachable_terms,
    warn_unreachable,
)
from qiskit_boolean_vqml.library import default_ansatz
from qiskit_boolean_vqml.networks.embedded import embedding_groups


def features(qnn):
    """Every member's density matrix entries, on the whole cube."""
    parts = []
    for member in qnn.members:
        rows = cube(qnn.num_inputs)[:, list(member.bits)].astype(float)
        states = [Statevector(member.embedding.assign_parameters(row)) for row in rows]
        densities = np.array([state.to_operator().data.ravel() for state in states])
        parts += [densities.real, densities.imag]
    return np.hstack(parts)


def parity_qubit():
    circuit, x = QuantumCircuit(2), ParameterVector("x", 4)
    circuit.ry(np.pi * (x[0] + x[1]), 0)
    circuit.ry(np.pi * (x[1] + x[2]), 1)
    circuit.rz(x[3], 1)  # acts on a basis state, so this bit is lost
    return circuit


CIRCUITS = [
    PhaseEmbedding(2),
    QRACEmbedding(5, alpha1=0.4, alpha2=1.1),
    parity_qubit(),
    RepeatedEmbedding(3, 1),
    RepeatedEmbedding(5, 2, blocks="hadamard"),
    RepeatedEmbedding(3, 2),
]


@pytest.mark.parametrize("seed", range(18))
def test_it_agrees_with_least_squares_on_the_states(seed):
    rng = np.random.default_rng(seed)
    chosen = [CIRCUITS[seed % 6], *(CIRCUITS[at] for at in rng.integers(6, size=seed // 6))]
    qnn = EnsembleQNN(
        LinearQNN(one, bits=rng.choice(5, one.num_parameters, replace=seed % 4 == 3), num_inputs=5)
        for one in chosen
    )
    table, values = features(qnn), rng.normal(size=32)
    appears = np.abs(hadamard(32) @ table).max(axis=1) > 1e-8
    terms = [tuple(np.flatnonzero(row).tolist()) for row in cube(5)]
    residual = values - table @ np.linalg.lstsq(table, values, rcond=1e-10)[0]

    found = expressivity(qnn, values)
    assert found.rank == np.linalg.matrix_rank(table, tol=1e-9)
    assert found.num_terms == appears.sum()
    assert [found.reaches(term) for term in terms] == appears.tolist()
    assert set(found.missing_terms) == {t for t, one in zip(terms, appears, strict=True) if not one}
    assert found.best_error == pytest.approx(np.mean(residual**2), abs=1e-12)


@pytest.mark.parametrize(("num_bits", "rank"), [(3, 4), (4, 8), (5, 12), (6, 16), (900, 4**300)])
def test_rank_of_the_qrac_embedding(num_bits, rank):
    assert expressivity(QRACEmbedding(num_bits)).rank == rank


@pytest.mark.parametrize(
    ("shape", "blocks", "terms", "rank"),
    [((6, 2), "hadamard", 49, 16), ((6, 3), "hadamard", 57, 57), ((6, 3), "trainable", 64, 64)],
)
def test_repeated_embeddings(shape, blocks, terms, rank):
    found = expressivity(RepeatedEmbedding(*shape, blocks=blocks))
    assert (found.num_terms, found.rank) == (terms, rank)


def test_a_circuit_with_more_qubits_than_its_features_can_list():
    circuit = QuantumCircuit(12)
    circuit.cx(range(11), range(1, 12))
    circuit.compose(QRACEmbedding(5), [0, 1], inplace=True)
    found = expressivity(circuit, FourierSpectrum(5, {(0, 1): 2, (2, 4): 1}))
    assert (found.rank, found.missing_terms, found.best_error) == (12, ((0, 1),), 4)


def test_gates_decide_and_not_the_class():
    circuit = PhaseEmbedding(2)
    circuit.rz(-np.pi * circuit.parameters[1], 1)
    assert expressivity(circuit).rank == 2
    turned = QRACEmbedding(90)
    turned.cx(range(29), range(1, 30))
    assert expressivity(turned).rank == 4**30


def test_closed_forms_at_any_size():
    target = FourierSpectrum(600, {(0, 3, 599): 1, (4, 5): 0.5, (7, 300, 301): -2, (): 1})
    found = expressivity(QRACEmbedding(600), target)
    assert (found.missing_terms, found.best_error) == (((7, 300, 301), (4, 5)), 4.25)
    assert "(7, 300, 301)" in repr(found)
    assert expressivity(PhaseEmbedding(600), target).best_error == 0

    window = LinearQNN(PhaseEmbedding(100))
    overlapping = EnsembleQNN([window, window.with_bits(range(60, 160))])
    assert expressivity(overlapping).rank == 2 * 2**100 - 2**40
    pair = LinearQNN(PhaseEmbedding(2))
    bridges = [pair.with_bits([bit, 159 - bit]) for bit in range(70)]
    assert expressivity(EnsembleQNN([overlapping, *bridges])).rank == 2 * 2**100 - 2**40 + 60

    member = LinearQNN(PhaseEmbedding(3))
    triples = expressivity(EnsembleQNN(map(member.with_bits, combinations(range(25), 3))))
    assert triples.rank == sum(comb(25, degree) for degree in range(4))
    assert triples.reaches((24, 0, 9))
    assert not triples.reaches((0, 1, 2, 3))


def test_counting_without_listing_agrees_with_listing():
    rng, member = np.random.default_rng(0), LinearQNN(QRACEmbedding(14))
    qnn = EnsembleQNN(member.with_bits(rng.integers(18, size=14)) for _ in range(4))
    spaces = [space for group in embedding_groups(qnn, None) for space in _spaces(group)]
    assert count_union(spaces) == expressivity(qnn).rank


def test_only_the_members_of_the_output_count():
    member = LinearQNN(PhaseEmbedding(1))
    qnn = EnsembleQNN([member, member.with_bits([1])], outputs=[[0], [1]], num_outputs=3)
    assert [expressivity(qnn, output=one).reaches([1]) for one in range(3)] == [False, True, False]
    assert expressivity(qnn, output=2).rank == 0


def test_bad_and_oversized_requests_are_refused():
    with pytest.raises(ValueError, match="model's 3 inputs, got one of 2 bits"):
        expressivity(PhaseEmbedding(3), [0, 1, 1, 0])
    with pytest.raises(ValueError, match="target must be one FourierSpectrum"):
        expressivity(PhaseEmbedding(3), {(0,): 1.0})
    with pytest.raises(ValueError, match="need a target"):
        _ = expressivity(PhaseEmbedding(3)).best_error
    with pytest.raises(ValueError, match="bits from 0 to 2"):
        expressivity(PhaseEmbedding(3)).reaches([3])
    with pytest.raises(ValueError, match="30 bits on 10 qubits"):
        expressivity(RepeatedEmbedding(30, 10))
    rng, member = np.random.default_rng(0), LinearQNN(QRACEmbedding(90))
    tangled = expressivity(EnsembleQNN(member.with_bits(rng.permutation(90)) for _ in range(4)))
    with pytest.raises(ValueError, match=r"between 2\^60.0 and 2\^62.0"):
        _ = tangled.rank


def chi(X, *term):
    return (-1.0) ** X[:, list(term)].sum(axis=1)


def test_a_poor_fit_names_only_the_terms_out_of_reach():
    rng = np.random.default_rng(0)
    X = (rng.random((1000, 12)) < 0.35).astype(int)
    y = chi(X, 0, 1) - 0.6 * chi(X, 3, 9, 10) + chi(X, 2, 5) + rng.normal(0, 0.3, 1000)
    qnn = LinearQNN(QRACEmbedding(12), default_ansatz(4))
    with pytest.warns(UnreachableTermsWarning, match=r"a xor b \(\+.*d xor j xor k \(-"):
        found = warn_unreachable(qnn, X, y, bit_names="abcdefghijkl")
    assert found == pytest.approx({(0, 1): 1, (3, 9, 10): -0.6}, abs=0.06)


def test_a_faint_term_of_a_wide_model_is_not_called_unreachable():
    X = np.random.default_rng(0).integers(2, size=(400, 240))
    qnn = LinearQNN(QRACEmbedding(240), default_ansatz(80), SparsePauliOp("Z" * 80))
    assert list(unreachable_terms(qnn, X, chi(X, 0, 1) + chi(X, 5, 100))) == [(0, 1)]


def test_the_observable_can_be_what_cannot_reach_a_term():
    qnn = LinearQNN(PhaseEmbedding(2), observables=SparsePauliOp(["IX", "XI"]))
    assert unreachable_terms(qnn, cube(2), chi(cube(2), 0, 1)) == pytest.approx({(0, 1): 1})


@pytest.mark.parametrize("num_rows", [1, 6, 40, 1000])
def test_noise_and_constants_name_nothing(num_rows):
    qnn, rng = LinearQNN(QRACEmbedding(15)), np.random.default_rng(num_rows)
    X = rng.integers(2, size=(num_rows, 15))
    for y in (rng.normal(size=num_rows), rng.integers(2, size=num_rows), np.full(num_rows, 0.1)):
        assert unreachable_terms(qnn, X, y) == {}


@pytest.mark.parametrize("shape", [(150, 150), (130, 200), (200, 130)])
@pytest.mark.parametrize("smallest", [1e-3, 1e-8, 1e-12, 0.0])
def test_a_large_basis_drops_just_the_negligible_direction(shape, smallest):
    rng, size = np.random.default_rng(0), min(shape)
    left, right = (np.linalg.qr(rng.normal(size=(length, size)))[0] for length in shape)
    basis = column_basis(left * np.append(np.ones(size - 1), smallest) @ right.T)
    kept = left[:, : size - (smallest < 1e-10)]
    assert basis.shape == kept.shape
    np.testing.assert_allclose(basis @ basis.T, kept @ kept.T, atol=1e-6)


@pytest.mark.parametrize("num_qubits", [4, 5])
def test_the_hadamard_form_loses_only_the_terms_that_avoid_the_first_upload(num_qubits):
    found = expressivity(RepeatedEmbedding(2 * num_qubits, num_qubits, blocks="hadamard"))
    assert found.num_terms == found.rank == 4**num_qubits - (2**num_qubits - 1)
