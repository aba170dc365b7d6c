import numpy as np
import pytest

from qiskit_boolean_vqml import BitEncoder
from qiskit_boolean_vqml._utils.bits import cube, distinct_rows
from qiskit_boolean_vqml.learning.dataset import as_dataset
from qiskit_boolean_vqml.learning.splitting import observations, split_rows


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def leaks(data, origins):
    """Return the fraction of held-out rows that have a row of the same origin in training."""
    (split,) = split_rows(data.observations, data.targets[:, 0], fraction=0.2, seed=0)
    return np.isin(origins[split.test], origins[split.train]).mean()


@pytest.mark.parametrize("num_bits", [10, 30])
@pytest.mark.parametrize("labels", [False, True])
@pytest.mark.parametrize("copies", [2, 10, "bootstrap"])
def test_copies_are_not_new_observations(rng, num_bits, labels, copies):
    X, y = rng.integers(0, 2, (300, num_bits)), rng.normal(size=300)
    rows = rng.integers(0, 300, 600) if copies == "bootstrap" else np.tile(np.arange(300), copies)
    data = as_dataset(X[rows], (y > 0 if labels else y)[rows])
    assert data.observations.groups.max() < len(set(rows))
    assert num_bits < 30 or leaks(data, rows) == 0


@pytest.mark.parametrize("labels", [False, True])
def test_a_small_cube_given_twice_keeps_each_row_with_its_copy(rng, labels):
    X, y = rng.integers(0, 2, (300, 6)), rng.normal(size=300)
    data = as_dataset(np.tile(X, (2, 1)), np.tile(y > 0 if labels else y, 2))
    assert data.effective_size == pytest.approx(300)


def test_replicates_stay_on_one_side(rng):
    rows = np.arange(200).repeat(5)
    assert leaks(as_dataset(rng.integers(0, 2, (200, 25))[rows], rng.normal(size=1000)), rows) == 0


@pytest.mark.parametrize("levels", [(2,) * 8, (5, 7, 3), (40,)])
def test_rows_that_repeat_by_chance_are_separate_observations(rng, levels):
    table = rng.integers(0, levels, (600, len(levels))).astype(str)
    bits = BitEncoder(categorical=range(len(levels))).fit_transform(table)
    for y in (rng.normal(size=600), distinct_rows(bits)[1]):
        assert as_dataset(bits, y).effective_size == pytest.approx(600)


def test_counts_are_divided_among_disjoint_folds(rng):
    counts = rng.integers(50, 400, 16)
    data = as_dataset(np.tile(cube(3), (2, 1)), np.repeat([0, 1], 8), counts)
    folds = data.folds(0.2, 5, 0)
    assert data.effective_size == pytest.approx(counts.sum())
    assert np.allclose(sum(fold.test.counts for fold in folds), counts)
    assert np.allclose(folds[0].train.weights + folds[0].test.weights, data.weights)
    labels = np.concatenate([fold.test.targets[:, 0] for fold in folds])
    binomial = np.sqrt(data.mean[0] * (1 - data.mean[0]) / counts.sum())
    assert data.standard_error(folds, labels) == pytest.approx(binomial)


def test_large_weights_on_a_sparse_table_are_not_counts(rng):
    X = cube(12)[rng.permutation(4096)[:300]]
    data = as_dataset(X, rng.normal(size=300), rng.integers(500, 5000, 300))
    assert leaks(data, np.arange(300)) == 0


@pytest.mark.parametrize("num_groups", [2, 3, 4, 5, 23])
def test_folds_hold_out_each_group_once(rng, num_groups):
    groups = rng.integers(0, num_groups, 200)
    data = as_dataset(rng.integers(0, 2, (200, 3)), rng.normal(size=200), groups=groups.astype(str))
    held = [set(groups[fold.rows]) for fold in data.folds(0.2, 5, 0)]
    assert sorted(group for part in held for group in part) == list(range(num_groups))


def test_a_single_split_is_stratified_and_trains_on_every_class():
    y = np.repeat(np.arange(12), [40, 20, *[1] * 10])
    found = observations(np.arange(70)[:, None], y)
    (split,) = split_rows(found, y, by_class=True, fraction=0.25, seed=0)
    assert set(y[split.train]) == set(y)
    np.testing.assert_allclose(np.bincount(y[split.test]), [10, 5], atol=1)


@pytest.mark.parametrize(
    ("groups", "message"),
    [([1, 2], "one label per row"), (["a", None, "b", "b"], "missing"), ([7] * 4, "one group")],
)
def test_bad_groups_are_named(groups, message):
    with pytest.raises(ValueError, match=message):
        as_dataset(cube(2), [0, 1, 2, 3], groups=groups).folds(0.2, 5, 0)


@pytest.mark.parametrize(("num_sites", "num_classes"), [(3, 2), (5, 3)])
def test_a_site_is_held_out_and_every_class_is_trained_on(num_sites, num_classes):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        y, sites = rng.integers(0, num_classes, 100), rng.integers(0, num_sites, 100)
        y[0] = num_classes  # a class of one row
        found = observations(sites, y, groups=sites)
        (split,) = split_rows(found, y, by_class=True, fraction=0.25, seed=seed)
        assert set(y[split.train]) == set(y) and set(sites[split.train]).isdisjoint(
            sites[split.test]
        )
