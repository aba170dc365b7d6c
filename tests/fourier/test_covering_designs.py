from itertools import combinations, product
from math import comb

import numpy as np
import pytest

from qiskit_boolean_vqml import EnsembleQNN
from qiskit_boolean_vqml.fourier.colouring import find_layout
from qiskit_boolean_vqml.fourier.covering import cover_degree

PER_QUBIT = {"phase": 1, "qrac2": 2, "qrac": 3}


def cover_terms(terms, num_bits, **options):
    return [member.bits for member in EnsembleQNN.covering(num_bits, terms, **options).members]


def reached(members, embedding, degree):
    step = PER_QUBIT[embedding]
    terms = set()
    for bits in members:
        qubits = [set(bits[at : at + step]) for at in range(0, len(bits), step)]
        assert sum(map(len, qubits)) == len(set(bits))
        for chosen in combinations(qubits, degree):
            terms.update(tuple(sorted(term)) for term in product(*chosen))
    return terms


def assert_covers(members, terms, embedding, num_qubits):
    assert max(map(len, members)) <= PER_QUBIT[embedding] * num_qubits
    for degree in {len(term) for term in terms}:
        wanted = {tuple(sorted(term)) for term in terms if len(term) == degree}
        assert wanted <= reached(members, embedding, degree)


@pytest.mark.parametrize("embedding", PER_QUBIT)
@pytest.mark.parametrize("num_bits", [1, 2, 4, 5, 7, 10])
def test_every_small_request_is_covered(embedding, num_bits):
    for num_qubits in range(1, 7):
        for degree in range(num_qubits + 1):
            members = cover_degree(
                num_bits, degree, capacity=PER_QUBIT[embedding], num_qubits=num_qubits
            )
            terms = [t for size in range(degree + 1) for t in combinations(range(num_bits), size)]
            assert_covers(members, terms, embedding, num_qubits)
            assert set().union(*members) <= set(range(num_bits))


@pytest.mark.parametrize(
    ("num_bits", "degree", "embedding", "num_qubits", "most"),
    [
        (16, 3, "qrac", 3, 31),
        (16, 3, "phase", 6, 45),
        (16, 3, "phase", 3, 560),
        (12, 3, "qrac", 4, 4),
        (15, 3, "qrac", 5, 4),
        (7, 2, "phase", 3, 7),  # the Fano plane
        (100, 2, "qrac", 2, 1.1 * comb(100, 2) / 9),
        (40, 3, "qrac", 3, 1.3 * comb(40, 3) / 27),
    ],
)
def test_coverings_are_small(num_bits, degree, embedding, num_qubits, most):
    members = cover_degree(num_bits, degree, capacity=PER_QUBIT[embedding], num_qubits=num_qubits)
    assert len(members) <= most
    assert len(reached(members, embedding, degree)) == comb(num_bits, degree)


@pytest.mark.parametrize("embedding", PER_QUBIT)
@pytest.mark.parametrize("seed", range(25))
def test_random_terms_are_covered_whatever_their_order(embedding, seed):
    rng = np.random.default_rng(seed)
    num_bits, num_qubits = int(rng.choice([6, 12, 40, 2000])), int(rng.integers(1, 7))
    sizes = rng.integers(0, num_qubits + 1, rng.choice([3, 30, 400]))
    terms = [tuple(rng.choice(num_bits, size, replace=False)) for size in sizes]
    options = {"embedding": embedding, "num_qubits": num_qubits}
    members = cover_terms(terms, num_bits, exclusive=[(0, 1, 2, 3), (4, 5)], **options)
    assert_covers(members, terms, embedding, num_qubits)
    reordered = (list(term[::-1]) for term in reversed(terms))
    assert members == cover_terms(reordered, num_bits, exclusive=[(0, 1, 2, 3), (4, 5)], **options)


def test_a_bit_shared_by_thousands_of_terms_costs_no_extra_members():
    terms = [(0, leaf) for leaf in range(1, 2001)] + [(bit,) for bit in range(2001)]
    members = cover_terms(terms, 2001, embedding="phase", num_qubits=5)
    assert_covers(members, terms, "phase", 5)
    assert len(members) == 500


def test_exclusive_groups_share_qubits():
    groups = np.random.default_rng(0).permutation(24).reshape(8, 3).tolist()
    terms = [term for one, other in combinations(groups, 2) for term in product(one, other)]
    members = cover_terms(terms, 24, embedding="qrac", num_qubits=2, exclusive=groups)
    assert_covers(members, terms, "qrac", 2)
    assert len(members) == comb(8, 2)


@pytest.mark.parametrize("num_bits", [6, 12, 30, 60, 300])
@pytest.mark.parametrize("density", [0.05, 0.4, 0.7, 1.0])
def test_a_hidden_permutation_is_found(num_bits, density):
    rng = np.random.default_rng(num_bits)
    qubit = rng.permutation(num_bits) // 3
    pairs = [(a, b) for a, b in combinations(range(num_bits), 2) if qubit[a] != qubit[b]]
    terms = [pair for pair in pairs if rng.random() < density] + [(b,) for b in range(num_bits)]
    (member,) = cover_terms(terms, num_bits, embedding="qrac", num_qubits=num_bits // 3)
    assert sorted(member) == list(range(num_bits))
    assert_covers([member], terms, "qrac", num_bits // 3)


def fewest_triples(bits, clashes):
    if not bits:
        return 0
    return 1 + min(
        fewest_triples([bit for bit in bits[1:] if bit not in others], clashes)
        for size in range(3)
        for others in combinations(bits[1:], size)
        if clashes.isdisjoint(combinations((bits[0], *others), 2))
    )


@pytest.mark.parametrize("seed", range(40))
def test_small_layouts_are_as_narrow_as_exhaustive_search_finds(seed):
    rng = np.random.default_rng(seed)
    bits, density = list(range(rng.integers(2, 10))), rng.uniform(0.2, 0.9)
    clashes = {pair for pair in combinations(bits, 2) if rng.random() < density}
    terms, fewest = [*clashes, *zip(bits)], fewest_triples(bits, clashes)
    assert len(find_layout(terms, len(bits), 3)) == fewest
    assert find_layout(terms, fewest - 1, 3) is None


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ((16, 4, "qrac", 3), "Use num_qubits=4, or keep to degree 3"),
        ((200, 3, "phase", 3), "1,313,400 members.*degree=2 or num_qubits=5"),
        ((1000, 3, "qrac", 100), "166,167,000 terms.*degree=2"),
        ((100_000, 500, "qrac", 500), r"10\^\d+ members"),
        ((16, -1, "qrac", 3), "degree must be at least 0"),
    ],
)
def test_impossible_requests_name_the_nearest_possible_one(request_, message):
    num_bits, degree, embedding, num_qubits = request_
    with pytest.raises(ValueError, match=message):
        cover_degree(num_bits, degree, capacity=PER_QUBIT[embedding], num_qubits=num_qubits)
