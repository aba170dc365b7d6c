"""The scikit-learn transformer that turns table columns into bits."""

import copy
import warnings
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import _check_feature_names_in, check_is_fitted, validate_data

from ..._utils.arrays import Bits, Floats, Indices
from ..._utils.checks import as_choice, as_count, as_sample_weight
from .cells import Values, deliberate_cases, distinct_values
from .code_fitting import CodeOptions, fit_code
from .column_code import ColumnCode, bit_code

_BLOCK_BYTES = 2**20
_COLUMNS_NAMED = 3


class UnseenValueWarning(UserWarning):
    """A column holds a category, or a missing cell, that its training rows did not have."""


class MergedCaseWarning(UserWarning):
    """Spellings whose letter case seems deliberate are read as one category."""


class BitEncoder(TransformerMixin, BaseEstimator):
    """Turns columns of booleans, categories and numbers into named bits.

    A 0/1 or boolean column stays the same bit, and any other column of two values becomes one.
    More categories get a bit each, and continuous numbers get a bit per quantile threshold.
    Missing cells are a category. Letter case, stray spaces and the spelling of a number
    (``1``, ``"1"``, ``1.0``, ``True``) do not split a category.

    Args:
        max_categories: A column with more, or with over 64 that have under five rows, keeps its
            commonest ones of five rows or more and pools the rest. Identifiers get no bits.
        max_thresholds: The most bits that a column's numbers get. None means 19.
        categorical: Names or indices of columns whose numbers are always categories.
        continuous: Names or indices of columns whose numbers always get thresholds. In other
            columns, up to 8 distinct whole numbers are categories.
        case_sensitive: Keep ``"Aa"`` and ``"aa"`` apart. Without it, ``fit`` warns if they look
            like different codes rather than careless typing.
        handle_unknown: ``"warn"``, ``"ignore"`` or ``"error"``. Unless it is an error, an unseen
            value sets none of its column's bits; where that code means a known value (two
            categories, or thresholds), it is read as the commonest category or the median.

    Attributes:
        codes_: One :class:`ColumnCode` per input column.

    Example:
        >>> encoder = BitEncoder().fit([[0, "red"], [1, " RED"], [1, "blue"], [0, None]])
        >>> encoder.get_feature_names_out().tolist()
        ['x0', 'x1=red', 'x1 is missing']
        >>> encoder.transform([["1", "Red"]])
        array([[1, 1, 0]], dtype=uint8)
    """

    def __init__(
        self,
        *,
        max_categories: int = 256,
        max_thresholds: int | None = None,
        categorical: Sequence[str | int] | None = None,
        continuous: Sequence[str | int] | None = None,
        case_sensitive: bool = False,
        handle_unknown: str = "warn",
    ) -> None:
        self.max_categories = max_categories
        self.max_thresholds = max_thresholds
        self.categorical = categorical
        self.continuous = continuous
        self.case_sensitive = case_sensitive
        self.handle_unknown = handle_unknown

    def fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Choose each column's code. ``y`` is ignored, and rows of weight zero are left out."""
        options = CodeOptions(
            as_count(self.max_categories, "max_categories", 2),
            as_count(19 if self.max_thresholds is None else self.max_thresholds, "max_thresholds"),
            bool(self.case_sensitive),
        )
        as_choice(self.handle_unknown, "handle_unknown", ("warn", "ignore", "error"))
        table = self._as_table(X, reset=True)
        kinds = self._kinds(table)
        weights = None if sample_weight is None else as_sample_weight(sample_weight, len(table))
        if weights is not None and not weights.all():
            table, weights = table[weights > 0], weights[weights > 0]

        if "continuous" not in kinds and (bits := _as_bits_or_none(table)) is not None:
            if weights is None:
                shares = bits.sum(axis=0, dtype=np.min_scalar_type(len(bits))) / len(bits)
            else:
                shares = np.einsum("i,ij->j", weights / weights.sum(), bits).clip(0, 1)
            self.codes_ = tuple(map(bit_code, shares.tolist()))
        else:
            self.codes_ = _fit_columns(table, self.column_names_, weights, kinds, options)
        return self

    def transform(self, X: Any) -> Bits:
        """Return the bits of each row, as a ``uint8`` matrix."""
        check_is_fitted(self)
        table = self._as_table(X, reset=False)
        if all(code.is_bit and code.num_bits == 1 for code in self.codes_):
            bits = _as_bits_or_none(table)
            if bits is not None:
                return np.array(bits, order="C")

        parts, unseen = [], []
        columns = zip(self.column_names_, self.codes_, self.column_bits_, strict=True)
        for index, (name, code, own) in enumerate(columns):
            if own:
                levels = _levels(column := _column(table, index), code, name)
                parts.append((slice(own[0], own[-1] + 1), code.patterns, levels))
                if self.handle_unknown != "ignore" and levels.max(initial=0) == code.num_levels:
                    unseen.append((name, column[levels == code.num_levels]))
        if unseen:
            self._report_unseen(unseen)

        bits = np.empty((len(table), sum(code.num_bits for code in self.codes_)), dtype=np.uint8)
        # A block of rows stays in the cache while every column writes its part.
        step = max(1024, _BLOCK_BYTES // max(1, bits.shape[1]))
        for start in range(0, len(bits), step):
            rows = slice(start, start + step)
            for place, patterns, levels in parts:
                bits[rows, place] = patterns.take(levels[rows], axis=0)
        return bits

    def keeping(self, used_bits: ArrayLike) -> tuple[Self, Indices]:
        """Drop the thresholds that a model does not use. The bits of categories all stay.

        Args:
            used_bits: Indices of bits, in any order.

        Returns:
            A fitted copy, and the increasing indices that its bits have in this encoder.
        """
        check_is_fitted(self)
        edges = list(accumulate((code.num_bits for code in self.codes_), initial=0))
        is_kept = np.isin(np.arange(edges[-1]), used_bits)
        codes = []
        for code, (start, stop) in zip(self.codes_, pairwise(edges), strict=True):
            categories = start + len(code.thresholds)
            is_kept[categories:stop] = True
            codes.append(code.keeping(np.flatnonzero(is_kept[start:categories]).tolist()))
        pruned = copy.copy(self)
        pruned.codes_ = tuple(codes)
        return pruned, np.flatnonzero(is_kept)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[np.object_]:
        """Return each bit's name: the condition that makes it 1, such as ``"colour=red"``."""
        check_is_fitted(self)
        columns = _check_feature_names_in(self, input_features)
        pairs = zip(columns, self.codes_, strict=True)
        return np.array([bit for name, code in pairs for bit in code.bit_names(name)], dtype=object)

    @property
    def column_names_(self) -> list[str]:
        """The input columns' names; ``x0``, ``x1``, ... if they had none."""
        return list(_check_feature_names_in(self))

    @property
    def code_names_(self) -> list[str]:
        """A name for each of ``codes_``. A sequence column has one per position, as ``seq[9]``."""
        return self.column_names_

    @property
    def code_columns_(self) -> list[int]:
        """For each of ``codes_``, the index of the input column that it reads."""
        return list(range(len(self.codes_)))

    @property
    def column_bits_(self) -> tuple[tuple[int, ...], ...]:
        """For each input column, the indices of its bits."""
        edges = accumulate((code.num_bits for code in self.codes_), initial=0)
        return tuple(tuple(range(start, stop)) for start, stop in pairwise(edges))

    @property
    def exclusive_groups_(self) -> tuple[tuple[int, ...], ...]:
        """Groups of bits of which at most one is 1, so that they can share a QRAC qubit."""
        pairs = zip(self.codes_, self.column_bits_, strict=True)
        groups = (bits[len(code.thresholds) :] for code, bits in pairs)
        return tuple(group for group in groups if len(group) > 1)

    @property
    def ordered_groups_(self) -> tuple[tuple[int, ...], ...]:
        """Groups of threshold bits, lowest first: each is 1 only if those before it are."""
        pairs = zip(self.codes_, self.column_bits_, strict=True)
        groups = (bits[: len(code.thresholds)] for code, bits in pairs)
        return tuple(group for group in groups if len(group) > 1)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "codes_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = []
        return tags

    def _as_table(self, X: Any, reset: bool) -> Any:
        """Return a matrix, or a DataFrame if the columns have types of their own."""
        if np.ma.isMaskedArray(X):  # scikit-learn would read what lies under the mask
            X = np.array(X.tolist(), dtype=object)
        if isinstance(X, pd.DataFrame) and X.size:
            dtype, *others = set(X.dtypes)
            is_matrix = not others and isinstance(dtype, np.dtype) and dtype.kind in "biuf"
            table = X.to_numpy() if is_matrix else X
        else:
            checks = {"ensure_all_finite": False, "ensure_min_samples": int(reset)}
            table = check_array(X, dtype=None, estimator=self, input_name="X", **checks)
        validate_data(
            self, X if hasattr(X, "columns") else table, reset=reset, skip_check_array=True
        )
        return table

    def _kinds(self, table: Any) -> list[str]:
        kinds = ["auto"] * table.shape[1]
        if isinstance(table, pd.DataFrame):
            kinds = ["categorical" if dtype == "category" else "auto" for dtype in table.dtypes]
        names = self.column_names_
        for kind, chosen in (("categorical", self.categorical), ("continuous", self.continuous)):
            listed: Any = [chosen] if np.isscalar(chosen) else chosen
            for column in () if listed is None else listed:
                if isinstance(column, bool | np.bool_) or (
                    column not in names and column not in range(len(names))
                ):
                    raise ValueError(
                        f"{kind} must list column names or indices from 0 to {len(names) - 1}, "
                        f"got {column!r}."
                    )
                kinds[names.index(column) if column in names else int(column)] = kind
        return kinds

    def _report_unseen(self, unseen: list[tuple[str, Any]]) -> None:
        details = [
            f"column {name!r} has {len(cells):,}, such as {cells.tolist()[0]!r}"
            for name, cells in unseen[:_COLUMNS_NAMED]
        ]
        if len(unseen) > _COLUMNS_NAMED:
            details.append(f"other columns with some: {len(unseen) - _COLUMNS_NAMED:,}")
        problem = f"Some values were not seen in training: {'; '.join(details)}."
        if self.handle_unknown == "error":
            raise ValueError(f"{problem} Correct them, or set handle_unknown='warn'.")
        warnings.warn(
            f"{problem} They count as no category, or as a typical value in a column of numbers "
            "or of two categories.",
            UnseenValueWarning,
            stacklevel=2,
        )


def _fit_columns(
    table: Any, names: list[str], weights: Floats | None, kinds: list[str], options: CodeOptions
) -> tuple[ColumnCode, ...]:
    codes, merged = [], []
    for index, (name, kind) in enumerate(zip(names, kinds, strict=True)):
        places, values = distinct_values(_column(table, index), name)
        codes.append(code := fit_code(places, values, weights, kind, options))
        # Identifiers are not worth the search, and nor are columns with one spelling of each text.
        is_identifier = code.pooled and not code.num_bits
        num_texts = sum(isinstance(category, str) for category in code.categories)
        if not (options.case_sensitive or is_identifier) and len(values.texts) > num_texts:
            rows = np.bincount(places + 1)[values.text_places + 1]
            if cases := deliberate_cases(zip(values.texts, rows.tolist(), strict=True)):
                merged.append(f"{cases[:4]} in column {name!r}")
    if merged:
        more = f" (and likewise in {len(merged) - 1:,} more)" if len(merged) > 1 else ""
        warnings.warn(
            f"{merged[0]} differ only in case, so they are read as ONE category{more}. If case "
            "matters, as in genotypes, use BitEncoder(case_sensitive=True), or --case-sensitive.",
            MergedCaseWarning,
            stacklevel=3,
        )
    return tuple(codes)


def _levels(column: Any, code: ColumnCode, name: str) -> NDArray[np.integer]:
    small = np.min_scalar_type(code.num_levels)
    if code.thresholds and isinstance(column.dtype, np.dtype) and column.dtype.kind == "f":
        numbers = np.ascontiguousarray(column, dtype=np.float64)
        return code.levels(Values(numbers, np.empty(0, np.int64), [])).astype(small)
    places, values = distinct_values(column, name)
    return code.levels(values).astype(small).take(places)


def _column(table: Any, index: int) -> Any:
    if isinstance(table, pd.DataFrame):
        return table.iloc[:, index]
    return table[:, index].astype(np.float64) if table.dtype == np.float16 else table[:, index]


def _as_bits_or_none(table: Any) -> Bits | None:
    """Return a matrix that holds only 0 and 1 as ``uint8``, without a look at each column."""
    if not isinstance(table, np.ndarray) or table.dtype.kind not in "biuf":
        return None
    if table.dtype.kind == "b":
        return table.view(np.uint8)
    if not (table.min(initial=0) >= 0 and table.max(initial=0) <= 1):
        return None
    bits = table.astype(np.uint8, copy=False)
    return None if table.dtype.kind == "f" and (bits != table).any() else bits
