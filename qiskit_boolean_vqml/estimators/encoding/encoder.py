"""The scikit-learn transformer that turns table columns into bits."""

import copy
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, check_consistent_length
from sklearn.utils.validation import _check_feature_names_in, check_is_fitted

from ..._utils.arrays import Indices, Inputs
from ..._utils.checks import as_choice, as_count, as_reals, as_sample_weight
from .cells import Values, distinct_values
from .code_fitting import CodeFitter
from .column_code import ColumnCode, bit_code
from .scales import Scale
from .scaling import Scaling
from .sequences import by_position
from .tables import as_bits_or_none, as_table, get_column
from .thresholds import unit_targets

_BLOCK_BYTES = 2**20
_COLUMNS_NAMED = 3
_MANY_THRESHOLDS = 50


class UnseenValueWarning(UserWarning):
    """A column holds a category, or a missing cell, that its training rows did not have."""


class BitEncoder(TransformerMixin, BaseEstimator):
    """Turns columns of booleans, categories, numbers, dates and sequences into named bits.

    A 0/1 or boolean column stays the same bit, and any other column of two values becomes one.
    More categories get a bit each, and missing cells are a category. Numbers, dates, durations
    and ordered categories get a bit per threshold. Sequences are read position by position.

    Args:
        max_categories: A column with more, or with over 64 that have under five rows, keeps its
            commonest ones of five rows or more and pools the rest. Identifiers get no bits.
        max_thresholds: The most bits that a column's numbers get. None means 19. With ``compact``,
            it is the most thresholds, and None means 7.
        categorical: Names or indices of columns whose numbers are always categories.
        continuous: Names or indices of columns whose numbers always get thresholds. In other
            columns, up to 8 distinct whole numbers are categories.
        case_sensitive: By default ``"Aa"`` and ``"aa"``, or ``"3.1"`` and ``"3.10"``, share the
            bits of their value, and each further spelling with rows enough gets a bit of its own.
            True makes cases unrelated categories, and False merges all spellings.
        handle_unknown: ``"warn"``, ``"ignore"`` or ``"error"``. Unless it is an error, an unseen
            value sets none of its column's bits; where that code means a known value (two
            categories, or thresholds), it is read as the commonest category or the median.
        compact: Whether a column's L levels take ceil(log2 L) bits, as a Gray code. That saves
            qubits in a single circuit, but a level is then a term of higher degree.
        real: Names or indices of columns that are scaled and not cut, for a QNN's real inputs.
            Each gives one number. Missing cells count as the median.
        real_range: What the least and the greatest training value of such a column become. None
            means (0, 1), or in an estimator the range that suits its QNN.

    Attributes:
        codes_: One :class:`ColumnCode` per input column, or per position of a sequence.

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
        case_sensitive: bool | None = None,
        handle_unknown: str = "warn",
        compact: bool = False,
        real: Sequence[str | int] | None = None,
        real_range: tuple[float, float] | None = None,
    ) -> None:
        self.max_categories = max_categories
        self.max_thresholds = max_thresholds
        self.categorical = categorical
        self.continuous = continuous
        self.case_sensitive = case_sensitive
        self.handle_unknown = handle_unknown
        self.compact = compact
        self.real = real
        self.real_range = real_range

    def fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Choose each column's code.

        Args:
            X: A (rows, columns) array, list, sparse matrix, or pandas or Polars frame.
            y: Labels, numbers or a (rows, outputs) matrix. If given, some thresholds move to
                where it changes significantly; their number stays the same.
            sample_weight: (rows,) weights. Rows of weight zero are left out.

        Returns:
            The fitted encoder.
        """
        thresholds = 7 if self.compact else 19
        limits = (
            as_count(self.max_categories, "max_categories", 2),
            as_count(
                thresholds if self.max_thresholds is None else self.max_thresholds, "max_thresholds"
            ),
        )
        as_choice(self.handle_unknown, "handle_unknown", ("warn", "ignore", "error"))
        table = as_table(self, X, reset=True)
        kinds = self._kinds(table)
        y = None if y is None else np.asarray(y)
        check_consistent_length(table, y)
        weights = None if sample_weight is None else as_sample_weight(sample_weight, table.shape[0])
        if weights is not None and not (counted := weights > 0).all():
            table, weights, y = table[counted], weights[counted], None if y is None else y[counted]

        if {"continuous", "real"}.isdisjoint(kinds) and (
            bits := as_bits_or_none(table)
        ) is not None:
            if weights is None:
                frequencies = bits.sum(axis=0, dtype=np.min_scalar_type(len(bits))) / len(bits)
            else:
                frequencies = np.einsum("i,ij->j", weights / weights.sum(), bits).clip(0, 1)
            self.codes_ = tuple(map(bit_code, frequencies.tolist()))
            return self
        cased = None if self.case_sensitive is None else bool(self.case_sensitive)
        fitter = CodeFitter(*limits, cased, weights, None if y is None else unit_targets(y))
        self.codes_ = tuple(
            replace(code, is_binary=bool(self.compact) and code.num_bits > 1)
            for index, (name, kind) in enumerate(zip(self.column_names_, kinds, strict=True))
            for code in self._fit_column(fitter, get_column(table, index), name, kind)
        )
        return self

    def _fit_column(
        self, fitter: CodeFitter, column: Any, name: str, kind: str
    ) -> list[ColumnCode]:
        if kind != "real":
            return fitter.fit(column, name, kind)
        ends = as_reals((0, 1) if self.real_range is None else self.real_range, "real_range")
        if ends.shape != (2,) or ends[0] >= ends[1]:
            raise ValueError(f"real_range must be a pair (low, high), got {self.real_range!r}.")
        low, high = ends.tolist()
        return [replace(bit_code(0.5), scaling=Scaling.fit(column, name, (low, high)))]

    def transform(self, X: Any) -> Inputs:
        """Encode a table.

        Args:
            X: Shaped (rows, columns), with the columns that ``fit`` saw.

        Returns:
            The (rows, bits) matrix, as ``uint8``, or as floats if some columns are ``real``.
        """
        check_is_fitted(self)
        table = as_table(self, X, reset=False, keeps_types=self.codes_[0].keeps_types)
        if all(
            code.is_bit and code.num_bits == 1 and not (code.position or code.scaling)
            for code in self.codes_
        ):
            bits = as_bits_or_none(table)
            if bits is not None:
                return np.array(bits, order="C")

        parts, unseen, width, reals = [], [], 0, {}
        for index, (name, codes) in enumerate(
            zip(self.column_names_, self._by_column(), strict=True)
        ):
            if not any(code.num_bits for code in codes):
                continue
            column, is_unseen = get_column(table, index), np.zeros(table.shape[0], dtype=bool)
            if scaling := codes[0].scaling:
                reals[width], is_unseen = scaling.transform(column, name)
                width += 1
            else:
                for code, levels in zip(codes, _levels(column, codes, name), strict=True):
                    if code.num_bits:
                        parts.append((slice(width, width + code.num_bits), code.patterns, levels))
                        width += code.num_bits
                        is_unseen |= levels == code.num_levels
            if self.handle_unknown != "ignore" and is_unseen.any():
                unseen.append((name, column[is_unseen]))
        if unseen:
            self._report_unseen(unseen)

        bits = np.empty((table.shape[0], width), dtype=np.float64 if reals else np.uint8)
        for index, values in reals.items():
            bits[:, index] = values
        # A block of rows stays in the cache while every column writes its part.
        step = max(1024, _BLOCK_BYTES // max(1, bits.shape[1]))
        for start in range(0, len(bits), step):
            rows = slice(start, start + step)
            for span, patterns, levels in parts:
                bits[rows, span] = patterns.take(levels[rows], axis=0)
        return bits

    def measurements(self, X: Any) -> list[Indices]:
        """Number the distinct values of each column of measurements, which have very many.

        :meta private:
        """
        table = as_table(self, X, reset=False)
        return [
            pd.factorize(get_column(table, column), use_na_sentinel=False)[0]
            for column, code in zip(self.code_columns_, self.codes_, strict=True)
            if len(code.thresholds) > _MANY_THRESHOLDS
        ]

    def keeping(self, used_bits: ArrayLike) -> tuple[Self, Indices]:
        """Drop the thresholds that a model does not use. The bits of categories all stay.

        Args:
            used_bits: Indices of bits, in any order.

        Returns:
            A fitted copy, and the increasing indices that its bits have in this encoder.
        """
        check_is_fitted(self)
        is_kept = np.isin(np.arange(sum(code.num_bits for code in self.codes_)), used_bits)
        codes = []
        for code, bits in self._with_bits():
            is_kept[bits[code.num_threshold_bits :]] = True
            codes.append(
                code.keeping(np.flatnonzero(is_kept[bits[: code.num_threshold_bits]]).tolist())
            )
        pruned = copy.copy(self)
        pruned.codes_ = tuple(codes)
        return pruned, np.flatnonzero(is_kept)

    def columns_feeding(self, real_inputs: Sequence[int]) -> list[int]:
        """Return the columns of numbers that meet these inputs, if each then gives one output.

        :meta private:
        """
        columns, width = [], 0
        declared = self._listed("categorical")
        for index, codes in enumerate(self._by_column()):
            if width in real_inputs and codes[0].holds_numbers and index not in declared:
                columns.append(index)
                width += 1
            else:
                width += sum(code.num_bits for code in codes)
        return columns

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[np.object_]:
        """Name each bit by the condition that makes it 1, such as ``"colour=red"``.

        Args:
            input_features: Names for the columns, if ``fit`` saw none.

        Returns:
            One name for each bit.
        """
        check_is_fitted(self)
        names = self._code_names(_check_feature_names_in(self, input_features))
        pairs = zip(names, self.codes_, strict=True)
        return np.array([bit for name, code in pairs for bit in code.bit_names(name)], dtype=object)

    @property
    def column_names_(self) -> list[str]:
        """The input columns' names; ``x0``, ``x1``, ... if they had none."""
        return list(_check_feature_names_in(self))

    @property
    def code_names_(self) -> list[str]:
        """A name for each of ``codes_``. A sequence column has one per position, as ``seq[9]``."""
        return self._code_names(self.column_names_)

    @property
    def code_columns_(self) -> list[int]:
        """For each of ``codes_``, the index of the input column that it reads."""
        return [index for index, codes in enumerate(self._by_column()) for _ in codes]

    @property
    def column_bits_(self) -> tuple[tuple[int, ...], ...]:
        """For each input column, the indices of its bits."""
        widths = (sum(code.num_bits for code in codes) for codes in self._by_column())
        return tuple(tuple(range(*edges)) for edges in pairwise(accumulate(widths, initial=0)))

    @property
    def exclusive_groups_(self) -> tuple[tuple[int, ...], ...]:
        """Groups of bits of which at most one is 1, so that they can share a QRAC qubit."""
        groups = []
        for code, bits in self._with_bits():
            spellings = len(bits) - len(code.spellings)
            if not code.is_binary:
                groups += [bits[code.num_threshold_bits : spellings], bits[spellings:]]
        return tuple(tuple(group) for group in groups if len(group) > 1)

    @property
    def ordered_groups_(self) -> tuple[tuple[int, ...], ...]:
        """Groups of threshold bits, lowest first: each is 1 only if those before it are."""
        groups = (bits[: code.num_threshold_bits] for code, bits in self._with_bits())
        return tuple(tuple(group) for group in groups if len(group) > 1)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "codes_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = []
        return tags

    def _with_bits(self) -> list[tuple[ColumnCode, range]]:
        edges = pairwise(accumulate((code.num_bits for code in self.codes_), initial=0))
        return [(code, range(*pair)) for code, pair in zip(self.codes_, edges, strict=True)]

    def _by_column(self) -> list[tuple[ColumnCode, ...]]:
        starts = [index for index, code in enumerate(self.codes_) if not code.position]
        return [self.codes_[start:stop] for start, stop in pairwise([*starts, len(self.codes_)])]

    def _code_names(self, columns: Sequence[str]) -> list[str]:
        names, taken = [], set(columns)
        for code, index in zip(self.codes_, self.code_columns_, strict=True):
            name = columns[index] + ("" if code.position is None else f"[{code.position}]")
            while code.position is not None and name in taken:
                name += "'"
            names.append(name)
        return names

    def _kinds(self, table: Any) -> list[str]:
        kinds = ["auto"] * table.shape[1]
        if isinstance(table, pd.DataFrame):
            unordered = [dtype == "category" and not dtype.ordered for dtype in table.dtypes]
            kinds = np.where(unordered, "categorical", "auto").tolist()
        for kind in ("categorical", "continuous", "real"):
            for index in self._listed(kind):
                kinds[index] = kind
        return kinds

    def _listed(self, option: str) -> list[int]:
        """Return the indices of the columns that an option names."""
        chosen, names, indices = getattr(self, option), self.column_names_, []
        listed: Any = [chosen] if np.isscalar(chosen) else chosen
        for column in () if listed is None else listed:
            if isinstance(column, bool | np.bool_) or (
                column not in names and column not in range(len(names))
            ):
                raise ValueError(
                    f"{option} must list column names or indices from 0 to {len(names) - 1}, "
                    f"got {column!r}."
                )
            indices.append(names.index(column) if column in names else int(column))
        return indices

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


def _levels(column: Any, codes: Sequence[ColumnCode], name: str) -> Iterator[NDArray[np.integer]]:
    """Yield each row's level, for each of one column's codes."""
    code = codes[0]
    is_float = isinstance(column.dtype, np.dtype) and column.dtype.kind == "f"
    if is_float and code.scale == Scale() and not code.spellings:
        numbers = np.ascontiguousarray(column, dtype=np.float64)
        yield code.levels(Values(numbers)).astype(np.min_scalar_type(code.num_levels))
        return
    scale, known = code.scale, code.categories
    cells = scale.read(column, name, known) if scale else distinct_values(column, name)
    sites = [cells] if code.position is None else by_position(*cells, len(codes))
    for code, (indices, values) in zip(codes, sites, strict=True):
        yield code.levels(values).astype(np.min_scalar_type(code.num_levels)).take(indices)
