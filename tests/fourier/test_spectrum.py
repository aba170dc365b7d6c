import copy
import pickle
import subprocess
import sys
import tracemalloc
from itertools import combinations

import numpy as np
import pytest
from scipy.linalg import hadamard

from qiskit_boolean_vqml import FourierSpectrum
from qiskit_boolean_vqml._utils.bits import cube
from qiskit_boolean_vqml.fourier.walsh import walsh_hadamard


def random_terms(rng, num_bits, count, degree):
    sizes = rng.integers(0, degree + 1, count)
    return {
        tuple(sorted(rng.choice(num_bits, size, replace=False).tolist())): rng.normal()
        for size in sizes
    }


def by_definition(terms, X):
    return sum(c * (-1.0) ** X[:, list(term)].sum(axis=1) for term, c in terms.items())


@pytest.mark.parametrize("num_bits", range(11))
def test_transform_equals_the_hadamard_matrix(num_bits):
    values = np.random.default_rng(num_bits).normal(size=(5, 9, 2**num_bits))
    expected = values @ hadamard(2**num_bits)
    np.testing.assert_allclose(walsh_hadamard(values), expected, atol=1e-11)


@pytest.mark.parametrize(
    ("num_rows", "num_bits"),
    [
        *[(2, 15), (2, 16), (3, 19), (1, 21)],
        # From 2^22 entries, the compiled butterflies take over.
        *[
            (2**19 + 3, 3),
            (2**18 + 1, 4),
            (1025, 12),
            (513, 13),
            (33, 17),
            (9, 19),
            (3, 21),
            (1, 23),
        ],
    ],
)
def test_long_transforms_equal_the_definition(num_rows, num_bits):
    rng = np.random.default_rng(num_bits)
    values = rng.integers(-9, 9, (num_rows, 2**num_bits), dtype=np.int8)
    result = walsh_hadamard(values, 0.5)
    for entry in rng.integers(0, 2**num_bits, 3):
        odd = np.bitwise_count(np.arange(2**num_bits) & entry) % 2
        np.testing.assert_array_equal(result[:, entry], values @ (0.5 - odd))
    assert np.array_equal(walsh_hadamard(result, 2 / 2**num_bits), values)


def test_small_spectra_do_not_load_numba():
    script = (
        "import sys; from qiskit_boolean_vqml import FourierSpectrum;"
        "FourierSpectrum.from_truth_table(range(1024)); assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_majority_has_its_textbook_spectrum():
    f = FourierSpectrum.from_function(lambda X: np.sign((1 - 2 * X).sum(axis=1)), 3)
    assert f.terms == {(0,): 0.5, (1,): 0.5, (2,): 0.5, (0, 1, 2): -0.5}
    assert f.influences().tolist() == [0.5, 0.5, 0.5]
    assert (f.degree, f.variance, f[2, 0, 1], f[0], f[()]) == (3, 1.0, -0.5, 0.5, 0.0)


@pytest.mark.parametrize(("num_bits", "count"), [(1, 2), (6, 40), (12, 9), (17, 30)])
@pytest.mark.parametrize("scale", [1e-200, 1.0, 1e100])
def test_a_truth_table_gives_back_its_terms_and_no_rounding_noise(num_bits, count, scale):
    terms = random_terms(np.random.default_rng(count), num_bits, count, min(num_bits, 5))
    sparse = FourierSpectrum(num_bits, terms) * scale
    table = scale * by_definition(terms, cube(num_bits))
    found = FourierSpectrum.from_truth_table(table)
    assert list(found.terms) == sorted(terms, key=lambda term: (len(term), term))
    assert found.isclose(sparse, 1e-12 * scale)
    assert (found.degree, found.relevant_bits) == (sparse.degree, sparse.relevant_bits)
    np.testing.assert_allclose(found.influences(), sparse.influences())
    np.testing.assert_allclose(sparse.to_truth_table(), table, atol=1e-12 * scale)


@pytest.mark.parametrize(
    ("num_bits", "count", "degree", "rows"),
    [(5, 20, 5, 300), (200, 25, 4, 9000), (3000, 2500, 6, 300), (90, 30, 90, 1), (30, 900, 2, 70)],
)
def test_evaluation_equals_the_definition(num_bits, count, degree, rows):
    rng = np.random.default_rng(num_bits)
    terms = random_terms(rng, num_bits, count, degree)
    X = rng.integers(0, 2, (rows, num_bits))
    f = FourierSpectrum(num_bits, terms)
    np.testing.assert_allclose(f(X), by_definition(terms, X), atol=1e-10)
    assert f(X[:0]).shape == (0,)


def test_many_terms_on_many_rows_need_little_memory():
    f = FourierSpectrum(200, dict.fromkeys(combinations(range(200), 2), 1.0))
    X = np.random.default_rng(0).integers(0, 2, (20_000, 200), dtype=np.uint8)
    tracemalloc.start()
    values = f(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6
    np.testing.assert_array_equal(values, ((200 - 2.0 * X.sum(axis=1)) ** 2 - 200) / 2)


def test_dense_and_sparse_spectra_behave_alike():
    table = np.random.default_rng(0).normal(size=128)
    dense = FourierSpectrum.from_truth_table(table)
    sparse = FourierSpectrum(7, dense.terms)
    assert dense == sparse == FourierSpectrum.from_arrays(7, *dense.to_arrays())
    assert (hash(dense), str(dense)) == (hash(sparse), str(sparse))
    for f in (dense, sparse):
        np.testing.assert_allclose(f(cube(7)), table, atol=1e-12)
        assert f.variance == pytest.approx(table.var())
        assert f.truncate(2, 0.05).terms == {
            term: c for term, c in dense.terms.items() if len(term) <= 2 and abs(c) > 0.05
        }
        assert pickle.loads(pickle.dumps(f)) == copy.deepcopy(f) == f != 2 * f
        assert not (f - dense).terms
        assert (1, 0) not in f.terms and (9,) not in f.terms and (0, 1) in f.terms


def test_arithmetic_acts_on_the_values():
    rng = np.random.default_rng(1)
    f, g = (FourierSpectrum(6, random_terms(rng, 6, 12, 4)) for _ in range(2))
    X = cube(6)
    combined = 3 - np.float64(2) * f + g / 4 - sum([f, -g]) - 1
    np.testing.assert_allclose(combined(X), 2 - 3 * f(X) + 1.25 * g(X), atol=1e-12)


def test_the_zero_function_and_constants():
    zero = FourierSpectrum(3, {(0, 1): 1.0, (1, 0): -1.0, (2,): 0.0})
    assert zero == FourierSpectrum.from_truth_table(np.zeros(8)) == FourierSpectrum(3, {})
    assert (zero.degree, zero.relevant_bits, dict(zero.terms)) == (0, (), {})
    assert zero(cube(3)).tolist() == [0] * 8
    assert (zero + 2)(cube(3)).tolist() == [2] * 8
    assert FourierSpectrum.from_truth_table([7]).terms == {(): 7.0}


def test_a_spectrum_cannot_be_changed():
    terms = {(0,): 1.0}
    f = FourierSpectrum(2, terms)
    terms[(1,)] = 2.0
    f.to_arrays()[1][:] = 5
    with pytest.raises(TypeError):
        f.terms[(1,)] = 2.0
    with pytest.raises(AttributeError):
        f.num_bits = 3
    assert f.terms == {(0,): 1.0}


def test_printing_shows_the_strongest_terms_first():
    f = FourierSpectrum(40, {(bit,): (-1.0) ** bit * bit for bit in range(40)})
    lines = str(f).splitlines()
    assert lines[1].split() == ["-39", "(39,)"]
    assert "27 more" in lines[-1] and "27 more" in repr(f)
    assert eval(repr(f.truncate(threshold=35))) == f.truncate(threshold=35)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: FourierSpectrum(3, {(0, 3): 1}), "from 0 to 2"),
        (lambda: FourierSpectrum(3, {(-1,): 1}), "from 0 to 2"),
        (lambda: FourierSpectrum(3, {(1, 1): 1}), "each bit once"),
        (lambda: FourierSpectrum(3, {(0.5,): 1}), "integer bit"),
        (lambda: FourierSpectrum(3, {1: 1}), "tuple of bit"),
        (lambda: FourierSpectrum(3, {"01": 1}), "tuple of bit"),
        (lambda: FourierSpectrum(3, {(1,): np.nan}), "finite"),
        (lambda: FourierSpectrum(3, {(1,): 1j}), "real"),
        (lambda: FourierSpectrum(3, [1, 2]), "from_truth_table"),
        (lambda: FourierSpectrum.from_truth_table([1, 2, 3]), r"2\^n"),
        (lambda: FourierSpectrum.from_function(np.sum, 3), "axis=1"),
        (lambda: FourierSpectrum.from_function(np.sum, 60), "num_bits=60 needs"),
        (lambda: FourierSpectrum(2, {})([[1, -1]]), r"\(1 - X\) // 2"),
        (lambda: FourierSpectrum(2, {})([[1, 0, 1]]), "shape"),
        (lambda: FourierSpectrum(2, {}) + FourierSpectrum(3, {}), "same num_bits"),
        (lambda: FourierSpectrum(2, {(): 1e300}) * 1e300, "finite"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
