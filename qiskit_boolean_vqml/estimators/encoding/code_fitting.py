"""Choosing a column's code from its training values."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..._utils.arrays import Floats, Indices
from .cells import Values, fold
from .column_code import Category, ColumnCode

MAX_INTEGER_CATEGORIES = 8
MIN_ROWS_PER_CATEGORY = 5
MAX_RARE_CATEGORIES = 64


@dataclass(frozen=True)
class CodeOptions:
    """The limits of :class:`BitEncoder`, checked."""

    max_categories: int
    max_thresholds: int
    case_sensitive: bool


def fit_code(
    places: Indices, values: Values, weights: Floats | None, kind: str, options: CodeOptions
) -> ColumnCode:
    """Return the code of one column; ``kind`` is "categorical", "continuous" or "auto"."""
    # Missing cells have place -1, which the roll brings to the end.
    rows = np.roll(np.bincount(places + 1, minlength=len(values.numbers)), -1)
    mass = rows if weights is None else np.roll(np.bincount(places + 1, weights, len(rows)), -1)

    is_number = ~np.isnan(values.numbers)
    numbers, merged = np.unique(values.numbers[is_number], return_inverse=True)
    number_rows = np.bincount(merged, rows[is_number])
    number_mass = np.bincount(merged, mass[is_number])
    texts, text_rows, text_mass = _merge_spellings(values, rows, mass, options)
    has_missing = rows[~is_number].sum() > rows[values.text_places].sum()

    thresholds: tuple[float, ...] = ()
    if kind == "continuous" or (kind == "auto" and _is_continuous(numbers)):
        thresholds = _quantile_cuts(numbers, number_mass, options.max_thresholds)
    if thresholds:
        numbers, number_rows, number_mass = numbers[:0], number_rows[:0], number_mass[:0]

    candidates: list[Category] = [*numbers.tolist(), *texts]
    common = np.flatnonzero(np.append(number_rows, text_rows) >= MIN_ROWS_PER_CATEGORY)
    has_too_many_rare = len(candidates) - len(common) > MAX_RARE_CATEGORIES
    pooled = has_too_many_rare or len(candidates) > options.max_categories
    if pooled:
        ranking = np.argsort(-np.append(number_mass, text_mass)[common], kind="stable")
        candidates = [candidates[i] for i in common[ranking[: options.max_categories - 1]]]
    categories = sorted(candidates, key=_sort_key)
    if not (thresholds or pooled) and categories:
        if set(categories) <= {0, 1}:
            categories = [0.0, 1.0]
        elif set(categories) <= {-1, 1}:
            categories = [1.0, -1.0]  # so that the bit's character is the column's own sign

    code = ColumnCode(
        thresholds=thresholds,
        categories=(*categories, *[None] * bool(has_missing)),
        pooled=pooled,
        has_reference=bool(thresholds) or len(categories) + pooled <= 2,
        shares=(),
        case_sensitive=options.case_sensitive,
        scale="number" if thresholds else None,
    )
    totals = np.bincount(code.levels(values), mass, code.num_levels)[: code.num_levels]
    return replace(code, shares=tuple((totals / totals.sum()).tolist()))


def _sort_key(category: Category) -> tuple[bool, Category, Category]:
    is_text = isinstance(category, str)
    return is_text, fold(category, False) if isinstance(category, str) else category, category


def _merge_spellings(
    values: Values, rows: np.ndarray, mass: np.ndarray, options: CodeOptions
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Return each text category in its commonest spelling, with its rows and weight."""
    order = np.argsort(-mass[values.text_places], kind="stable")
    texts = np.array(values.texts, dtype=object)[order]
    keys = np.array([fold(text, options.case_sensitive) for text in texts], dtype=object)
    merged, _ = pd.factorize(keys)
    _, first = np.unique(merged, return_index=True)
    places = values.text_places[order]
    return (
        texts[first].tolist(),
        np.bincount(merged, rows[places]),
        np.bincount(merged, mass[places]),
    )


def _is_continuous(numbers: Floats) -> bool:
    """A few whole numbers are category codes; more are usually counts or ratings."""
    return bool(len(numbers) > MAX_INTEGER_CATEGORIES or (numbers != np.round(numbers)).any())


def _quantile_cuts(numbers: Floats, mass: np.ndarray, limit: int) -> tuple[float, ...]:
    is_finite = np.isfinite(numbers)
    numbers = numbers[is_finite]
    gaps = _quantile_gaps(mass[is_finite], limit)
    return tuple(_short_number_between(*numbers[gap : gap + 2].tolist()) for gap in gaps)


def _quantile_gaps(mass: Floats, limit: int) -> Indices:
    """Return up to ``limit`` gaps to cut; gap i follows the i-th distinct value."""
    num_gaps = len(mass) - 1
    if num_gaps <= limit:
        return np.arange(num_gaps)
    # A very common value, such as the zero of a sparse column, is cut off and uses no quantiles.
    step = mass.sum() / (limit + 1)
    is_spike = mass > 4 * step
    beside_spike = is_spike[:-1] | is_spike[1:]
    free = np.flatnonzero(~beside_spike)
    running = np.cumsum(np.where(is_spike, 0, np.minimum(mass, step)))
    ranks = np.arange(limit - beside_spike.sum())
    quantiles = (ranks + 1) / (len(ranks) + 1)
    if len(ranks) >= 8:  # enough to move towards Chebyshev spacing, which is finer in the tails
        quantiles = 0.25 * quantiles + 0.75 * np.sin(quantiles * np.pi / 2) ** 2
    chosen = np.searchsorted(running[free], quantiles * running[-1])
    # Quantiles that fall on one value take the gaps that follow it.
    chosen = np.minimum(np.maximum.accumulate(chosen - ranks), len(free) - len(ranks)) + ranks
    return np.union1d(free[chosen], np.flatnonzero(beside_spike))


def _short_number_between(low: float, high: float) -> float:
    """Return a cut near the middle that has few digits, so that the bit's name is exact."""
    middle = low / 2 + high / 2
    for digits in range(17):
        cut = float(f"{middle:.{digits}e}")
        if low < cut < high and math.fabs(cut - middle) <= high / 8 - low / 8:
            return cut
    return low
