import itertools

import numpy as np
import pytest
from qiskit.primitives import StatevectorEstimator

from qiskit_boolean_vqml import learn_junta
from qiskit_boolean_vqml._utils.bits import cube
from qiskit_boolean_vqml.learning.dataset import Dataset
from qiskit_boolean_vqml.learning.juntas import learn as junta
from qiskit_boolean_vqml.learning.juntas.learn import NotAJuntaWarning
from qiskit_boolean_vqml.learning.juntas.tables import Tables

pytestmark = pytest.mark.filterwarnings(
    "ignore::qiskit_boolean_vqml.learning.juntas.learn.NotAJuntaWarning"
)

MAJORITY, PARITY = cube(3).sum(axis=1) // 2, cube(3).sum(axis=1) % 2


def planted(seed, num_bits, table=None, rows=1000, flips=0.0):
    """Return rows, labels and the bits of a table; by default a random one that needs all 3."""
    rng = np.random.default_rng(seed)
    while table is None:
        drawn = rng.integers(0, 2, 8)
        if all((drawn != drawn[np.arange(8) ^ bit]).any() for bit in (1, 2, 4)):
            table = drawn
    k = len(table).bit_length() - 1
    bits = tuple(sorted(rng.choice(num_bits, k, replace=False).tolist()))
    X = rng.integers(0, 2, (rows, num_bits))
    y = table[X[:, bits] @ 2 ** np.arange(k)]
    return X, y ^ (rng.random(rows) < flips) if flips else y, bits


@pytest.mark.parametrize("embedding", ["phase", "qrac"])
def test_random_functions_of_3_of_32_bits_with_flipped_labels(embedding):
    for seed in range(20):
        X, y, bits = planted(seed, 32, flips=0.05)
        result = learn_junta(X, y, 3, embedding=embedding, seed=seed)
        assert (result.bits, result.is_junta, result.screening) == (bits, True, True)
        assert result.confidence_score > 0.99


@pytest.mark.parametrize(
    ("embedding", "num_bits", "table"),
    [("phase", 32, MAJORITY), ("phase", 16, PARITY), ("qrac", 32, MAJORITY), ("qrac", 16, PARITY)],
)
def test_the_network_finds_the_bits_alone(monkeypatch, embedding, num_bits, table):
    monkeypatch.setattr(junta, "screen", lambda *_: pytest.fail("screening was used"))
    X, y, bits = planted(0, num_bits, table, rows=512)
    result = learn_junta(X, y, 3, embedding=embedding, screening=False, seed=0)
    assert (result.bits, result.screening) == (bits, False)
    assert result.network_runs >= 1
    assert result.selected_by == "network"
    assert "no screening" in str(result)


def test_the_result_says_what_selected_the_bits(monkeypatch):
    X, y, bits = planted(1, 12, MAJORITY)
    for k, expected in {3: ("screening", 1), 9: ("screening", 0), 12: ("nothing", 0)}.items():
        result = learn_junta(X, y, k, seed=0)
        assert (result.selected_by, result.network_runs) == expected
    wrong = tuple(sorted([*bits[:2], min(set(range(12)) - set(bits))]))
    monkeypatch.setattr(junta, "screen", lambda *_: [wrong] * 4)
    for embedding in ("phase", "qrac"):
        result = learn_junta(X, y, 3, embedding=embedding, seed=0)
        assert (result.bits, result.selected_by) == (bits, "network")
        assert "improving on" in str(result)


def test_a_parity_beyond_the_usual_scan():
    X, y, bits = planted(0, 400, PARITY, rows=256)
    assert learn_junta(X, y, 3, seed=0).bits == bits


@pytest.mark.parametrize("k", [5, None])
def test_parity5_plus_5(public_table, k):
    table = public_table("parity5_plus_5").sample(frac=1, random_state=0).to_numpy()
    result = learn_junta(table[:800, :-1], table[:800, -1], k, seed=0)
    predicted = result.qnn.forward(table[800:, :-1], result.weights)[:, 0]
    assert result.k == 5
    np.testing.assert_allclose(predicted, table[800:, -1], atol=1e-9)


@pytest.mark.parametrize("embedding", ["phase", "qrac"])
def test_the_frozen_model_is_the_weighted_mean_of_each_cell_on_k_qubits(embedding):
    rng = np.random.default_rng(0)
    X, y, bits = planted(0, 20, rng.normal(50, 10, (8, 6)), rows=400)
    y, weights = y + rng.normal(size=y.shape), rng.random(400)
    result = learn_junta(X, y, 3, embedding=embedding, sample_weight=weights, seed=0)
    assert (result.bits, result.qnn.num_qubits, result.qnn.num_inputs) == (bits, 3, 20)
    assert result.qnn.circuit.num_nonlocal_gates() == 0
    alike = [(X[:, bits] == row).all(axis=1) for row in X[:12, bits]]
    means = [np.average(y[rows], axis=0, weights=weights[rows]) for rows in alike]
    for qnn in (result.qnn, result.qnn.on(StatevectorEstimator())):
        np.testing.assert_allclose(qnn.forward(X[:12], result.weights), means)


def test_sample_weights_decide_between_two_populations():
    (X1, y1, bits1), (X2, y2, bits2) = planted(1, 16, PARITY), planted(2, 16, PARITY)
    X, y = np.vstack([X1, X2]), np.concatenate([y1, y2])
    for weights, bits in (([1, 0], bits1), ([0.01, 1], bits2)):
        assert learn_junta(X, y, 3, sample_weight=np.repeat(weights, 1000), seed=0).bits == bits


def test_scores_equal_a_plain_least_squares_fit():
    rng = np.random.default_rng(0)
    X, y, weights = rng.integers(0, 2, (60, 6), np.uint8), rng.normal(size=(60, 2)), rng.random(60)
    X[:, 5] = X[:, 0]
    tables, root = Tables(Dataset(X, y, weights)), np.sqrt(weights)[:, None]

    def squares(bits):
        features = root * (-1.0) ** (X[:, bits] @ cube(len(bits)).T)
        return ((features @ np.linalg.lstsq(features, root * y)[0] - root * y) ** 2).sum()

    for bits in itertools.combinations(range(6), 2):
        assert tables.unexplained(bits)[0] == pytest.approx(squares(bits) / squares(()))
        larger = [np.inf if bit in bits else tables.error((*bits, bit)) for bit in range(6)]
        np.testing.assert_allclose(tables.errors_with_one_more(bits), larger)


@pytest.mark.parametrize("k", [1, 2, 4, 7])
def test_k_is_picked_on_validation_rows(k):
    rng = np.random.default_rng(k)
    X, y, bits = planted(k, 24, rng.permutation(2**k) / 2**k, rows=2500)
    result = learn_junta(X, y + rng.normal(0, 0.1, len(y)), seed=0)
    assert (result.bits, result.is_junta) == (bits, True)
    assert result.validation_errors[k] == pytest.approx(0.01, rel=0.25)


def test_k_grows_to_cover_a_few_exceptions():
    X, y, bits = planted(0, 12, MAJORITY, rows=4000)
    exceptions = np.isin(np.arange(4000), np.flatnonzero(X[:, bits].sum(axis=1) == 0)[:5])
    result = learn_junta(np.column_stack([X, exceptions]), y | exceptions, seed=0)
    assert (result.bits, result.is_junta) == ((*bits, 12), True)


def test_k_is_picked_without_screening_too():
    X, y, bits = planted(0, 10, MAJORITY, rows=400)
    assert learn_junta(X, y, screening=False, seed=0).bits == bits


def not_juntas():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 2, (1000, 20))
    majority = X[:, :3].sum(axis=1) // 2
    yield X, X[:, :9].sum(axis=1) // 5, "also depends on bit"
    yield X, majority + 0.01 * X[:, 7], "also depends on bit 7"
    yield X, majority + 0.2 * (X[:, 8:12].sum(axis=1) % 2), r"parity of bits \(8, 9, 10, 11\)"
    yield X, rng.integers(0, 2, 1000), "by chance"
    corner = ~X[:, :3].any(axis=1)
    exceptions = corner & (np.cumsum(corner) <= 4)
    marked = np.column_stack([X, np.where(corner, exceptions, X[::-1, 19])])
    yield marked, majority | exceptions, "also depends on bit 20"
    drawn = np.random.default_rng(0).permutation(np.tile(cube(10), (9, 1)))[:2048]
    yield drawn, drawn[:, :3].sum(axis=1) // 2 + 0.1 * (drawn.sum(axis=1) % 2), "equal rows"


@pytest.mark.parametrize(("X", "y", "reason"), list(not_juntas()))
def test_it_says_when_the_data_is_not_a_junta(X, y, reason):
    with pytest.warns(NotAJuntaWarning, match=reason):
        result = learn_junta(X, y, 3, seed=0)
    assert not result.is_junta
    assert "not a 3-junta" in str(result)


def test_noise_is_not_taken_for_a_dependence():
    rng = np.random.default_rng(0)
    for seed in range(30):
        X, y, _ = planted(seed, 12, MAJORITY, rows=600, flips=rng.choice([0.005, 0.05, 0.2]))
        X = np.column_stack([X, rng.random((600, 20)) < rng.uniform(0.002, 0.1, 20)])
        result = learn_junta(X, y, 3, sample_weight=1 + 3 * y, seed=seed)
        assert result.is_junta, result.reason


def test_confidence_falls_for_a_twin_an_idle_bit_noise_and_few_rows():
    X, y, bits = planted(0, 16, MAJORITY, flips=0.05)
    twinned = np.column_stack([X, X[:, bits[0]]])
    assert learn_junta(twinned, y, 3, seed=0).confidence_score == pytest.approx(0.5)
    assert learn_junta(X, y, 4, seed=0).confidence_score < 0.5
    assert learn_junta(X, y[::-1], 3, seed=0).confidence_score < 0.5
    assert learn_junta(X[:, :2], y[::-1], 2, seed=0).confidence_score < 0.5  # with no rival
    assert learn_junta(X[:12], y[:12], 3, seed=0).confidence_score < 0.5


@pytest.mark.parametrize("screening", [True, False])
@pytest.mark.parametrize("embedding", ["phase", "qrac"])
def test_corner_cases(embedding, screening):
    options = {"embedding": embedding, "screening": screening, "seed": 0}
    constant = learn_junta(cube(4), np.full(16, 0.1), 2, **options)
    assert (constant.k, constant.confidence_score) == (2, 0)
    np.testing.assert_allclose(constant.qnn.forward(cube(4), constant.weights), 0.1)
    whole = learn_junta(cube(3), np.arange(8), 3, **options)
    np.testing.assert_allclose(whole.qnn.forward(cube(3), whole.weights)[:, 0], range(8), atol=1e-9)


def test_a_cell_without_rows_takes_the_mean_of_its_neighbours():
    result = learn_junta([[0, 0], [1, 0], [0, 1]], [0, 2, 6], 2)
    assert result.qnn.forward([1, 1], result.weights).item() == pytest.approx(4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0}, "k must be at least 1"),
        ({"k": 17}, "between 1 and the 16 columns"),
        ({"k": 13}, "k must be at most 12"),
        ({"max_k": 7, "screening": False}, "max_k must be at most"),
        ({"embedding": "amplitude"}, "embedding must be one of"),
        ({"y": [0, 1]}, "y must have shape"),
        ({"y": ["a"] * 1000}, "y must be real numbers"),
        ({"X": [[0, 1]], "y": [1]}, "Pass k"),
    ],
)
def test_bad_arguments_are_named(options, message):
    X, y, _ = planted(0, 16)
    with pytest.raises(ValueError, match=message):
        learn_junta(**{"X": X, "y": y, **options})
