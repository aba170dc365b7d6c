import numpy as np
import pytest
from joblib import parallel_config
from scipy.special import softmax

from qiskit_boolean_vqml._utils.bits import cube
from qiskit_boolean_vqml.learning.dataset import Dataset
from qiskit_boolean_vqml.learning.growth import packed
from qiskit_boolean_vqml.learning.growth.grow import grow_polynomials
from qiskit_boolean_vqml.learning.growth.parity_search import strong_terms
from qiskit_boolean_vqml.learning.growth.polynomial import Polynomial
from qiskit_boolean_vqml.learning.growth.rule_path import RulePath
from qiskit_boolean_vqml.learning.growth.rule_search import SearchSpace, Style
from qiskit_boolean_vqml.learning.growth.trials import PENALTIES


def random_bits(rows, bits, seed=0):
    return np.random.default_rng(seed).integers(0, 2, (rows, bits), dtype=np.uint8)


def problem_of(X, y, loss="logistic"):
    return Dataset(X, np.reshape(y, (len(X), -1)).astype(float), np.ones(len(X)), loss)


def grown_spectrum(X, y, loss="logistic", max_degree=8):
    growth = grow_polynomials(problem_of(X, y, loss), max_degree=max_degree, seed=0)
    return growth.polynomials[0].spectrum(X.shape[1])


def rule_values(rule, X):
    value = np.ones(len(X), dtype=bool)
    for step in rule[rule != packed.END]:
        bit = X[:, step // 3].astype(bool)
        value = [value & bit, value & ~bit, value ^ bit][step % 3]
    return value


def random_rules(count, num_bits, rng):
    rules = rng.integers(0, 3 * num_bits, (count, 6))
    rules[np.arange(6) >= rng.integers(1, 7, (count, 1))] = packed.END
    return rules


@pytest.mark.parametrize(("rows", "count"), [(1, 1), (63, 5), (64, 33), (333, 600), (70_000, 40)])
def test_packed_sums_equal_matrix_products(rows, count):
    rng = np.random.default_rng(rows)
    X, rules = random_bits(rows, 7), random_rules(count, 7, rng)
    dense = np.array([rule_values(rule, X) for rule in rules], dtype=float)
    features = packed.rule_columns(rules, packed.pack_columns(X))
    levels, values, weights = (
        rng.integers(0, 64, rows),
        rng.normal(size=rows),
        rng.normal(size=count),
    )
    planes, gram = packed.bit_planes(levels, 6), (dense * levels) @ dense.T
    assert np.array_equal(packed.overlaps(features, features, planes, True), gram)
    assert np.array_equal(packed.overlaps(features[:3], features, planes, False), gram[:3])
    assert np.allclose(packed.feature_sums(features, values), dense @ values)
    assert np.allclose(packed.combine(features, weights, rows), weights @ dense)


def test_fingerprints_collide_only_for_equal_or_complementary_rules():
    X, rules = cube(7)[:100], random_rules(2000, 7, np.random.default_rng(0))
    columns = packed.pack_columns(X)
    hashes = packed.fingerprints(packed.rule_columns(rules, columns), columns[-1])
    tables = [(value ^ value[0]).tobytes() for value in (rule_values(one, X) for one in rules)]
    assert len(set(hashes)) == len(set(tables)) == len(set(zip(hashes, tables, strict=True)))


@pytest.mark.parametrize("seed", range(3))
def test_a_polynomial_equals_its_spectrum_even_if_rules_repeat_bits(seed):
    rng = np.random.default_rng(seed)
    rules, coefficients, X = random_rules(50, 5, rng), rng.normal(size=50), cube(5)
    expected = 0.7 + coefficients @ np.array([rule_values(rule, X) for rule in rules])
    assert np.allclose(Polynomial(rules, coefficients, 0.7).spectrum(5)(X), expected)


def test_strong_terms_are_the_largest_coefficients_of_a_truth_table():
    X, y = cube(8), np.random.default_rng(1).normal(size=256)
    y += 3 * (-1.0) ** X[:, [1, 4, 6]].sum(axis=1) - 2 * (-1.0) ** X.sum(axis=1)
    found = strong_terms(X, y, count=5, seed=0)
    assert list(found)[:2] == [(1, 4, 6), tuple(range(8))]
    for term, value in found.items():
        assert value == pytest.approx(np.mean(y * (-1.0) ** X[:, term].sum(axis=1)))


def test_strong_terms_go_past_the_scanned_degree_by_extension():
    X = random_bits(2000, 30)
    y = np.cumprod((-1.0) ** X[:, [3, 9, 20, 25]], axis=1) @ [1, 1, 1, 2]
    assert next(iter(strong_terms(X, y, seed=0, budget=0))) == (3, 9, 20, 25)


def test_a_path_reaches_the_optimum_of_its_penalised_softmax():
    rng = np.random.default_rng(0)
    X = random_bits(400, 4)
    Y = np.eye(3)[(X[:, 0] * (1 + X[:, 1]) + (rng.random(400) < 0.2)) % 3]
    problem = Dataset(X, Y, rng.uniform(0.5, 2, 400), "softmax")
    path = RulePath(
        problem,
        SearchSpace(4, 1),
        Style(0.5, 0.0, 0.0, 0.0),
        [np.full((0, 1), packed.END)] * 3,
        rng,
    )
    for _ in range(100):
        polynomials = path.advance(PENALTIES[8])
    scores = np.column_stack([one.spectrum(4)(X) for one in polynomials])
    residuals = (Y - softmax(scores, axis=1)) * problem.weights[:, None] / problem.weights.sum()
    for output, (rules, coefficients, _) in enumerate(polynomials):
        share = np.average(Y[:, output], weights=problem.weights)
        penalty = 0.5 * PENALTIES[8] * np.sqrt(share * (1 - share))
        slopes = [residuals[:, output] @ rule_values(rule, X) for rule in rules]
        assert len(rules)
        assert np.allclose(slopes, penalty * (np.sign(coefficients) + coefficients / 2), rtol=1e-3)


@pytest.mark.parametrize(("num_bits", "degree"), [(40, 5), (16, 8), (200, 3)])
def test_a_noisy_parity_is_found_with_no_low_order_signal(num_bits, degree):
    X = random_bits(1000, num_bits)
    flipped = np.random.default_rng(1).random(1000) < 0.1
    spectrum = grown_spectrum(X, X[:, 3 : 3 + degree].sum(axis=1) % 2 ^ flipped)
    assert list(spectrum.strongest(1)) == [tuple(range(3, 3 + degree))]
    assert len(spectrum.terms) < 20


def test_a_noiseless_polynomial_is_recovered():
    X = random_bits(400, 25)
    y = 2.0 * (X[:, 0] & X[:, 7] & X[:, 9]) - (X[:, 3] ^ X[:, 4]) + 0.1 * X[:, 20]
    spectrum = grown_spectrum(X, y, "squared_error")
    assert spectrum.relevant_bits == (0, 3, 4, 7, 9, 20)
    assert np.abs(spectrum(X) - y).max() < 1e-9


def test_noise_gives_a_nearly_constant_model():
    spectrum = grown_spectrum(random_bits(2000, 30), random_bits(2000, 1, seed=5))
    assert spectrum.variance < 0.02


def test_max_degree_holds():
    X = random_bits(300, 8)
    assert grown_spectrum(X, X[:, :4].all(axis=1), max_degree=2).degree <= 2


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_parallel_folds_equal_serial_ones(backend):
    X = random_bits(150, 8)
    problem = problem_of(X, X[:, :3].sum(axis=1) + random_bits(150, 1, 1)[:, 0] > 1)
    serial = grow_polynomials(problem, max_degree=4, seed=3).polynomials[0]
    with parallel_config(backend=backend):
        parallel = grow_polynomials(problem, max_degree=4, seed=3, n_jobs=2).polynomials[0]
    assert np.array_equal(serial.rules, parallel.rules)
    assert np.array_equal(serial.coefficients, parallel.coefficients)
