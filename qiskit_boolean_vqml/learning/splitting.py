"""Hold out rows so that validation sees only observations that training has not seen.

Rows with equal inputs may be copies of one observation, which must stay on one side, or separate
draws from a small set of inputs, which must not. :func:`observations` tells the two apart, and
:func:`split_rows` deals the observations.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._utils.arrays import Floats, Indices, Seed

_FEW_INPUTS = 100
FEW_COPIES = 4  # more equal rows than this may be separate observations
_MAX_REPLICATES = 6
_SOME_INPUTS, _MOST, _SPARSE = 0.05, 0.8, 0.05
_MAX_UNITS, _TYPICAL_COUNT = 1000, 100
_NEARLY_ALL, _NESTED_COVERAGE = 0.9, 0.05
_POSSIBLE_DRAWS, _CERTAIN_DRAWS = 0.1, 5.0


class Observations(NamedTuple):
    """Which rows are independent of each other.

    Attributes:
        groups: Each row's group, numbered from 0. A group stays on one side of a split.
        counts: How many independent observations each row stands for. A row that stands for
            several is a group of its own, and its weight is divided between the sides.
    """

    groups: Indices
    counts: Indices


class Split(NamedTuple):
    """The rows on each side, and the sample weight that each has there."""

    train: Indices
    train_weights: Floats
    test: Indices
    test_weights: Floats


def as_groups(groups: ArrayLike, num_rows: int) -> Indices:
    """Number the labels of the rows' groups from 0.

    Raises:
        ValueError: If there is not one label for each row, or a label is missing.
    """
    labels = np.asarray(groups, dtype=None if hasattr(groups, "dtype") else object)
    if labels.shape != (num_rows,):
        raise ValueError(
            f"groups must have shape ({num_rows},), one label per row, got {labels.shape}."
        )
    numbers = pd.factorize(labels)[0]
    if (numbers < 0).any():
        raise ValueError(
            f"groups has a missing label (NaN or None), first in row {numbers.argmin()}. Give "
            "such rows a label of their own, or drop them."
        )
    return numbers


def observations(
    levels: Indices,
    targets: np.ndarray,
    sample_weight: Floats | None = None,
    groups: ArrayLike | None = None,
) -> Observations:
    """Find the independent observations among rows that may repeat or carry counts.

    Rows with equal inputs form one group, unless independent columns with the same frequencies
    would repeat that input by chance, or it recurs often with different outcomes. Weights are
    counts if the table lists each input and target equally often, and is dense or has several
    outcomes for most inputs.

    Args:
        levels: Shaped (rows, columns): for each input column, integers from 0 that are equal
            where its cells are equal, as :func:`pandas.factorize` gives.
        targets: Labels or numbers, shaped (rows,) or (rows, outputs).
        sample_weight: Each row's positive weight.
        groups: Each row's group. If given, it settles the matter.

    Returns:
        Each row's group and count.
    """
    ones = np.ones(len(targets), dtype=np.int64)
    if groups is not None:
        return Observations(as_groups(groups, len(targets)), ones)
    levels = _without_bookkeeping(levels)
    inputs, outcomes = _identities(levels), _identities(targets)
    pairs = _identities(np.column_stack([inputs, outcomes]))
    num_inputs, num_pairs = inputs.max() + 1, pairs.max() + 1
    has_several = np.bincount(inputs[np.unique(pairs, return_index=True)[1]]) > 1
    counts = ones
    if sample_weight is not None and np.ptp(sample_weight) and _is_even(np.bincount(pairs)):
        is_tally = has_several.mean() >= 0.5 and outcomes.max() < num_pairs / 2
        counts = ones if (found := _as_counts(sample_weight, is_tally)) is None else found
    if counts.sum() == num_inputs:
        return Observations(inputs, ones)

    logs = _log_frequencies(levels, counts)
    repeats, sizes = np.median(np.bincount(inputs, counts)), np.bincount(inputs)[inputs]
    coverage = (np.exp(logs.sum(axis=0)) / sizes).sum()  # the chance that a new row is a known one
    is_key = [len(np.unique(level)) == num_inputs for level in levels.T]
    if any(is_key) and coverage >= _NESTED_COVERAGE and repeats >= 3 and counts is ones:
        logs, coverage = logs[[np.argmax(is_key)]], 1.0  # such as towns, beside their states
    chances = np.exp(logs.sum(axis=0))
    if counts is not ones and coverage < 0.5 and num_pairs < 1.5 * num_inputs:
        return Observations(inputs, ones)

    # Measurements do not tie by chance, and nor does every row repeat equally often.
    factor = int(np.gcd.reduce(np.bincount(pairs, counts).astype(np.int64)))
    is_measured = outcomes.max() + 1 >= max(
        _NEARLY_ALL * num_pairs, num_inputs + 1, _FEW_INPUTS / 2
    )
    is_measured &= has_several.mean() > _SOME_INPUTS  # and not just a level of pooled categories
    is_design = factor > FEW_COPIES and coverage >= _NEARLY_ALL and num_inputs <= _FEW_INPUTS
    is_tiled = factor > 1 and not is_design
    # Correlated columns repeat inputs too. Unlike replicates, such draws are many and uneven, and
    # unlike copies their outcomes differ.
    is_frequent = (sizes > _MAX_REPLICATES) & has_several[inputs]
    is_sampled = is_frequent.mean() > 0.5 and not _is_even(np.bincount(inputs)) and factor == 1
    if is_sampled or num_inputs <= min(_FEW_INPUTS, repeats):
        is_drawn, is_tiled = np.ones(len(inputs), dtype=bool), False
    else:
        draws = num_pairs if is_measured else counts.sum() / (factor if is_tiled else 1)
        # The expected number of distinct inputs, estimated from columns shuffled separately.
        rates = draws * np.exp(np.random.default_rng(0).permuted(logs, axis=1).sum(axis=0)) + 1e-9
        expected = draws * np.mean(-np.expm1(-rates) / rates)
        least = _POSSIBLE_DRAWS if num_inputs >= _NEARLY_ALL * expected else _CERTAIN_DRAWS
        is_drawn = draws * chances >= least

    separate = np.arange(len(pairs))
    if is_measured:
        # A value that recurs far more than the others is a fixed one, such as a floor or a fee.
        ties = np.bincount(pairs)
        is_fixed = ties[pairs] > _MAX_REPLICATES * np.median(ties)
        separate, counts = np.where(is_fixed, num_pairs + separate, pairs), ones
    elif is_tiled:
        order = np.argsort(pairs, kind="stable")
        separate[order] = (np.cumsum(counts[order]) - 1) // factor
        counts = np.maximum(counts // factor, 1)
    numbers = pd.factorize(np.where(is_drawn, num_inputs + separate, inputs))[0]
    return Observations(numbers, np.where(is_drawn, counts, 1))


def replicate_groups(inputs: Indices, measurements: list[Indices]) -> Indices | None:
    """Group the rows that agree in their measurements too, if a few of each do.

    Thresholds make nearby numbers equal, so the bits alone would take such rows for chance.
    """
    groups = _identities(np.column_stack([*measurements, inputs]))
    return groups if 1 / _NEARLY_ALL < len(groups) / (groups.max() + 1) <= _MAX_REPLICATES else None


def split_rows(
    found: Observations,
    targets: np.ndarray,
    weights: Floats | None = None,
    *,
    by_class: bool = False,
    fraction: float,
    num_splits: int = 1,
    seed: Seed = None,
) -> list[Split]:
    """Hold out a fraction of the observations, stratified by the target.

    Args:
        found: What :func:`observations` returned for these rows.
        targets: One label or number for each row.
        weights: Each row's positive weight.
        by_class: Whether the targets are labels. A single split then trains on every class.
        fraction: The part to hold out.
        num_splits: How many splits to make. If ``fraction`` is 1/k, up to k are disjoint folds.
        seed: Fixes the splits.

    Returns:
        The splits, without those that would leave a side empty.

    Example:
        >>> levels, y = np.arange(40).reshape(10, 4).repeat(2, axis=0), np.arange(20.0)
        >>> (split,) = split_rows(observations(levels, y), y, fraction=0.2, seed=0)
        >>> np.bincount(split.test // 2).max().item(), len(split.test)
        (2, 4)
    """
    rng, (groups, counts) = np.random.default_rng(seed), found
    weights = np.ones(len(groups)) if weights is None else weights
    values = np.unique(targets, return_inverse=True)[1]
    # A group is ranked by the target of one of its rows, drawn at random.
    shuffled = rng.permutation(np.flatnonzero(counts == 1))
    leaders = shuffled[np.sort(np.unique(groups[shuffled], return_index=True)[1])]
    leaders = leaders[np.argsort(values[leaders], kind="stable")]
    keeps_classes = by_class and num_splits == 1
    if keeps_classes:  # a group that holds all of a class must stay
        spans = pd.Series(groups).groupby(values).agg(["min", "max"])
        leaders = leaders[~np.isin(groups[leaders], spans["min"][spans["min"] == spans["max"]])]
    step = np.clip(fraction, 1 / max(2, len(leaders)), 1 - 1 / max(2, len(leaders)))
    counted = np.flatnonzero(counts > 1)
    parts = rng.multinomial(counts[counted], [fraction] * num_splits + [0.0])

    splits = []
    for index in range(num_splits):
        is_test = np.diff(np.floor((np.arange(len(leaders) + 1) + index) * step + 0.5)) > 0
        held = np.isin(groups, groups[leaders[is_test]]).astype(np.float64)
        held[counted] = parts[:, index] / counts[counted]
        for label in np.setdiff1d(values, values[held < 1]) if keeps_classes else ():
            held[groups == groups[np.argmax(values == label)]] = 0
        train, test = np.flatnonzero(held < 1), np.flatnonzero(held)
        if len(train) and len(test):
            splits.append(Split(train, (weights * (1 - held))[train], test, (weights * held)[test]))
    return splits[: len(leaders) + counts[counted].sum()]


def _without_bookkeeping(levels: Indices) -> Indices:
    """Drop a column, such as a row or replicate number, that hides copies from a comparison."""
    if levels.shape[1] < 3:
        return levels
    factors: Indices = np.random.default_rng(0).integers(2**63, size=(levels.shape[1],))
    hashes = levels @ factors
    columns = zip(levels.T, factors, strict=True)
    left = [len(pd.unique(hashes - level * factor)) for level, factor in columns]
    if not 1 / _MOST < len(pd.unique(hashes)) / min(left) <= _MAX_REPLICATES:
        return levels
    rest = np.delete(levels, np.argmin(left), axis=1)
    inputs, chances = _identities(rest), np.exp(_log_frequencies(rest, None).sum(axis=0))
    return rest if (chances / np.bincount(inputs)[inputs]).sum() < _SPARSE else levels


def _log_frequencies(levels: Indices, counts: Indices | None) -> Floats:
    """Return how common each cell's value is in its column, shaped (columns, rows)."""
    total = len(levels) if counts is None else counts.sum()
    return np.log([np.bincount(level, counts)[level] / total for level in levels.T])


def _is_even(repeats: Indices) -> bool:
    return bool(np.bincount(repeats).max() >= _MOST * len(repeats))


def _as_counts(weights: Floats, is_tally: bool) -> Indices | None:
    """Return whole weights, or those of a tally of outcomes at the scale that makes them whole."""
    if (weights == np.round(weights)).all() and weights.sum() < 2**53:
        return weights.astype(np.int64)
    if not is_tally:
        return None
    scaled = np.outer(np.arange(1, _MAX_UNITS), weights[:_FEW_INPUTS] / weights.min())
    is_whole = (np.abs(scaled - np.round(scaled)).max(axis=1) < 1e-5) & (scaled.max() < 1e12)
    unit = weights.min() / (1 + is_whole.argmax())
    unit = unit if is_whole.any() else weights.mean() / _TYPICAL_COUNT
    return np.maximum(np.round(weights / unit), 1).astype(np.int64)


def _identities(values: np.ndarray) -> Indices:
    """Number the distinct rows from 0."""
    numbers = np.zeros(len(values), dtype=np.int64)
    for column in values.reshape(len(values), -1).T:
        if numbers.max() + 1 < len(numbers):
            numbers = pd.factorize(numbers * len(numbers) + pd.factorize(column)[0])[0]
    return numbers
