"""Choosing a column's code from its training values."""

import warnings
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..._utils.arrays import Floats, Indices
from .cells import Values, distinct_values, fold, format_number
from .column_code import Category, ColumnCode
from .scales import MAX_INTEGER_CATEGORIES, Scale, scale_of_texts, scale_of_type
from .sequences import by_position, sequence_length
from .thresholds import move_to_changes, quantile_gaps

MIN_ROWS_PER_CATEGORY = 5
MAX_RARE_CATEGORIES = 64
_MIN_LOST_VALUES = 20
_NOTABLE_PART = 0.01


class MergedCaseWarning(UserWarning):
    """``case_sensitive=False`` merges spellings whose letter case seems deliberate."""


class UnusedColumnWarning(UserWarning):
    """A column varies, but its bits keep little or nothing of that."""


@dataclass(frozen=True)
class CodeFitter:
    """The checked options of :class:`BitEncoder`, with the rows' weights and unit targets."""

    max_categories: int
    max_thresholds: int
    case_sensitive: bool | None
    weights: Floats | None
    targets: Floats | None

    def fit(self, column: Any, name: str, kind: str) -> list[ColumnCode]:
        """Return a column's codes; ``kind`` is "categorical", "continuous" or "auto"."""
        if kind != "categorical" and (scale := scale_of_type(column.dtype)):
            return [self._fit_code(*scale.read(column, name), scale, name)]
        indices, values = distinct_values(column, name)
        if kind == "auto" and (length := sequence_length(values)):
            lengths = np.array(list(map(len, values.spellings())))[indices]
            if (others := ~np.isin(lengths, (0, length))).mean() > _NOTABLE_PART:
                warnings.warn(
                    f"Column {name!r} has {others.sum():,} sequence(s) whose length is not "
                    f"{length}, which count as missing. Align or pad them to one length.",
                    UnusedColumnWarning,
                    stacklevel=2,
                )
            return [
                replace(self._fit_code(*site, None, f"{name}[{position}]"), position=position)
                for position, site in enumerate(by_position(indices, values, length))
            ]
        if kind == "categorical":
            scale = None
        elif scale := scale_of_texts(values, name):
            values = scale.convert(values)
        else:
            # A few whole numbers are category codes; more are usually counts or ratings.
            numbers = np.unique(values.numbers[~np.isnan(values.numbers)])
            is_coded = len(numbers) <= MAX_INTEGER_CATEGORIES and (numbers == numbers.round()).all()
            if np.isfinite(numbers).sum() > 1 and (kind == "continuous" or not is_coded):
                scale = Scale()
        return [self._fit_code(indices, values, scale, name)]

    def _fit_code(
        self, indices: Indices, values: Values, scale: Scale | None, name: str
    ) -> ColumnCode:
        indices = indices % len(values.numbers)  # a missing cell's -1 is the last value
        rows = np.bincount(indices, minlength=len(values.numbers))
        mass = rows if self.weights is None else np.bincount(indices, self.weights, len(rows))

        # Each group holds the spellings of one value: the numbers in order, then the texts.
        is_number, groups = ~np.isnan(values.numbers), np.full(len(rows), -1)
        numbers, groups[is_number] = np.unique(values.numbers[is_number], return_inverse=True)
        texts = np.array(values.texts, dtype=object)
        keys = np.array([fold(text, bool(self.case_sensitive)) for text in texts], dtype=object)
        text_groups, _ = pd.factorize(keys)
        groups[values.text_indices] = len(numbers) + text_groups
        order = np.argsort(-mass[values.text_indices], kind="stable")
        commonest = texts[order[np.unique(text_groups[order], return_index=True)[1]]]
        group_rows, group_mass = (np.bincount(groups + 1, each)[1:] for each in (rows, mass))

        first = len(numbers) if scale else 0
        candidates: list[Category] = [*numbers[first:].tolist(), *commonest]
        common = np.flatnonzero(group_rows[first:] >= MIN_ROWS_PER_CATEGORY)
        has_too_many_rare = len(candidates) - len(common) > MAX_RARE_CATEGORIES
        pooled = has_too_many_rare or len(candidates) > self.max_categories
        kept = np.arange(len(candidates))
        if pooled:
            ranking = np.argsort(-group_mass[first + common], kind="stable")
            kept, others = np.split(common[ranking], [self.max_categories - 1])
            if group_rows[first + others].sum() > _NOTABLE_PART * rows.sum():
                warnings.warn(
                    f"Column {name!r} has {len(common):,} common categories, and those past "
                    f"max_categories={self.max_categories} share a bit. Raise it in BitEncoder.",
                    UnusedColumnWarning,
                    stacklevel=2,
                )
        categories = sorted((candidates[index] for index in kept), key=_sort_key)
        if not (scale or pooled) and categories:
            if set(categories) <= {0, 1}:
                categories = [0.0, 1.0]
            elif set(categories) <= {-1, 1}:
                categories = [1.0, -1.0]  # so that the bit's character is the column's own sign

        has_level = np.arange(len(group_rows)) < first
        has_level[first + kept] = True
        is_lost = ~has_level | (group_rows == 1)
        _check_rare_values(group_rows, group_rows[first:][is_lost[first:]], bool(scale), name)
        is_shared = np.append(has_level & (np.bincount(groups + 1)[1:] > 1), False)
        spellings = self._spellings(values, groups, is_shared, np.maximum(rows, mass))
        if self.case_sensitive is False:
            _check_merged_cases(spellings, name)
            spellings = ()

        code = ColumnCode(
            thresholds=self._cuts(scale, numbers, group_mass, groups, indices) if scale else (),
            categories=(*categories, *[None] * bool(rows[groups < 0].any())),
            pooled=pooled,
            has_reference=bool(scale) or len(categories) + pooled <= 2,
            frequencies=(),
            case_sensitive=bool(self.case_sensitive),
            scale=scale,
            spellings=spellings,
        )
        totals = np.bincount(code.levels(values), mass, code.num_levels)[: code.num_levels]
        return replace(code, frequencies=tuple((totals / totals.sum()).tolist()))

    def _cuts(
        self, scale: Scale, numbers: Floats, mass: np.ndarray, groups: Indices, indices: Indices
    ) -> tuple[float, ...]:
        finite = np.flatnonzero(np.isfinite(numbers))
        gaps = quantile_gaps(mass[finite], self.max_thresholds)
        if self.targets is not None and len(gaps) < len(finite) - 1:
            weights = np.ones(len(indices)) if self.weights is None else self.weights
            weights = weights / weights.max()
            weights *= weights.sum() / (weights @ weights)  # Kish's effective sample size
            row_groups = groups[indices] + 1
            totals = np.array([np.bincount(row_groups, weights * y) for y in (1, *self.targets)])
            gaps = move_to_changes(gaps, totals[0, finite + 1], totals[1:, finite + 1])
        return tuple(scale.cut_between(*numbers[finite[gap : gap + 2]].tolist()) for gap in gaps)

    def _spellings(
        self, values: Values, groups: Indices, is_shared: np.ndarray, rows: Floats
    ) -> tuple[str, ...]:
        """Return the spellings that have rows enough for a bit, but for each value's main one."""
        indices = np.flatnonzero(is_shared[groups])
        by_group: dict[int, Counter[str]] = defaultdict(Counter)
        for index, text in zip(indices, values.spellings(indices), strict=True):
            by_group[groups[index]][text] += rows[index]
        numbers = dict(zip(groups[indices], values.numbers[indices], strict=True))
        found: Counter[str] = Counter()
        # In a column of one value, the spelling is all there is to learn from.
        fewest = MIN_ROWS_PER_CATEGORY if groups.max() else 0
        for group, counts in by_group.items():
            enough = min(fewest, max(2, counts.total() / 10))
            ranked = [text for text, count in counts.most_common() if count >= enough]
            plain = None if np.isnan(numbers[group]) else format_number(numbers[group])
            ranked.sort(key=lambda text: text != plain)  # the one that a typed number has
            found.update({text: counts[text] for text in ranked[1:]})
        return tuple(sorted(text for text, _ in found.most_common(self.max_categories)))


def _sort_key(category: Category) -> tuple[bool, Category, Category]:
    is_text = isinstance(category, str)
    return is_text, fold(category, False) if isinstance(category, str) else category, category


def _check_merged_cases(spellings: tuple[str, ...], name: str) -> None:
    """Case is taken for an accident if it varies in an ordinary word, such as Red and RED."""
    cased = [text for text in spellings if text.lower() != text.upper()]
    plain = [text for text in cased if text.isupper() or text.islower() or text.istitle()]
    if cased and not any(len(set(text.lower())) > 2 for text in plain):
        warnings.warn(
            f"case_sensitive=False merges {cased[:4]} in column {name!r} with other spellings. "
            "If case matters, as in genotypes, leave that option out.",
            MergedCaseWarning,
            stacklevel=2,
        )


def _check_rare_values(rows: np.ndarray, lost: np.ndarray, is_ordered: bool, name: str) -> None:
    """Warn if most of a column's variation is in values that are pooled or occur once."""
    if len(lost) >= _MIN_LOST_VALUES and (is_ordered or 2 * lost.sum() > rows.sum() - rows.max()):
        warnings.warn(
            f"Column {name!r} has {len(lost):,} values, in {lost.sum():,.0f} rows, that are too "
            "rare to learn from. Drop it if it is an identifier. Otherwise write it as plain "
            "numbers, ISO dates or sequences of one length, or group its values.",
            UnusedColumnWarning,
            stacklevel=2,
        )
