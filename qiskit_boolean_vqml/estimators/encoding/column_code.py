"""The code of one column: its levels, and the bits that each level sets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from ..._utils.arrays import Bits, Floats, Indices
from ..._utils.bits import cube, row_numbers
from .cells import Values, fold, format_number, parse
from .scales import Scale
from .scaling import Scaling

Category: TypeAlias = float | str | None


@dataclass(frozen=True)
class ColumnCode:
    """Maps a column's values to levels, and levels to bits.

    The levels are the intervals between ``thresholds`` (given a ``scale``), then ``categories``,
    then one level for all other values if ``pooled``, then ``spellings``. One more index,
    ``num_levels``, stands for a value that the training rows did not have.

    Attributes:
        thresholds: Increasing cuts; each has a bit that is 1 for the numbers above it.
        categories: Numbers and texts that have a level each; ``None`` is a missing cell.
        pooled: Whether rare categories share a last level.
        has_reference: Whether the first level sets no bit.
        frequencies: The fraction of the training rows in each level.
        case_sensitive: Whether letter case tells categories apart.
        scale: What the intervals measure, or None if there are none.
        spellings: Texts such as "Aa" or "3.10", which set the bits of their value and one more.
        position: Which character of a sequence is read, or None for the whole cell.
        is_binary: Whether the bits spell the level's number, in a Gray code.
        scaling: For a real column, what gives its one output in place of a bit.
        keeps_types: False in files of format 1, which read a Polars frame as one NumPy array.
    """

    thresholds: tuple[float, ...]
    categories: tuple[Category, ...]
    pooled: bool
    has_reference: bool
    frequencies: tuple[float, ...]
    case_sensitive: bool = False
    scale: Scale | None = None
    spellings: tuple[str, ...] = ()
    position: int | None = None
    keeps_types: bool = True
    is_binary: bool = False
    scaling: Scaling | None = None

    @property
    def num_intervals(self) -> int:
        """The number of levels that are ranges of numbers."""
        return len(self.thresholds) + bool(self.scale)

    @property
    def num_levels(self) -> int:
        """The number of codes that the training rows can have."""
        return self.num_intervals + len(self.categories) + self.pooled + len(self.spellings)

    @property
    def num_bits(self) -> int:
        """The number of bits that the column becomes."""
        if self.is_binary:
            return (self.num_levels - 1).bit_length()
        return self.num_levels - self.has_reference

    @property
    def num_threshold_bits(self) -> int:
        """How many of its first bits each say whether a number is above a threshold."""
        return 0 if self.is_binary else len(self.thresholds)

    @property
    def holds_numbers(self) -> bool:
        """Whether the column has an order, or only numbers for categories."""
        is_text = any(isinstance(category, str) for category in self.categories)
        has_values = any(category is not None for category in self.categories)
        return self.position is None and bool(self.scale or (has_values and not is_text))

    @property
    def is_bit(self) -> bool:
        """Whether the column's first bit is its own 0/1 value."""
        return self.has_reference and not self.thresholds and self.categories[:2] == (0, 1)

    @cached_property
    def patterns(self) -> Bits:
        """The bits of each level, and in a last row those of an unseen value."""
        patterns = np.eye(self.num_levels + 1, self.num_levels, dtype=np.uint8)
        intervals = self.num_intervals
        patterns[:intervals, :intervals] = np.tri(intervals, dtype=np.uint8)
        patterns[self.num_levels - len(self.spellings) : -1] |= patterns[self._parents]
        patterns = patterns[:, int(self.has_reference) :]
        if self.is_binary:  # neighbouring intervals differ in one bit
            numbers = np.arange(self.num_levels + 1) % self.num_levels
            patterns = cube(self.num_bits)[numbers ^ numbers >> 1]
        # All zeros would mean the first level, which may be an extreme, so take a typical one.
        if self.has_reference or self.is_binary:
            running = np.cumsum(self.frequencies[:intervals] or self.frequencies)
            median = np.searchsorted(running, running[-1] / 2)
            patterns[-1] = patterns[median if intervals else np.argmax(self.frequencies)]
        return np.ascontiguousarray(patterns)

    @cached_property
    def _parents(self) -> Indices:
        """The level of the value that each of ``spellings`` spells."""
        if not self.spellings:
            return np.empty(0, np.int64)
        return self._value_levels(parse(np.array(self.spellings, dtype=object)))

    def levels(self, values: Values) -> Indices:
        """Return the level of each value."""
        levels = self._value_levels(values)
        if self.spellings:
            first = self.num_levels - len(self.spellings)
            known = {text: level for level, text in enumerate(self.spellings, first)}
            indices = np.flatnonzero(np.isin(levels, self._parents))
            pairs = zip(values.spellings(indices), levels[indices].tolist(), strict=True)
            levels[indices] = [known.get(text, level) for text, level in pairs]
        return levels

    def decode(self, bits: Bits) -> Indices:
        """Return a level that has each row of these bits."""
        if self.is_binary:
            return row_numbers(np.bitwise_xor.accumulate(bits[:, ::-1], axis=1)[:, ::-1])
        # Otherwise the last 1 tells.
        last = len(bits.T) - bits[:, ::-1].argmax(axis=1) - (not self.has_reference)
        return np.where(bits.any(axis=1), last, 0 if self.has_reference else self.num_levels)

    def _value_levels(self, values: Values) -> Indices:
        other = self.num_intervals + len(self.categories) if self.pooled else self.num_levels
        known = {
            fold(category, self.case_sensitive) if isinstance(category, str) else category: level
            for level, category in enumerate(self.categories, self.num_intervals)
        }
        if self.scale:
            levels = self._intervals(values.numbers)
        else:
            levels = np.full(len(values.numbers), other)
            for category, level in known.items():
                if isinstance(category, int | float):
                    levels[values.numbers == category] = level
        levels[np.isnan(values.numbers)] = known.get(None, other)
        levels[values.text_indices] = [
            known.get(fold(text, self.case_sensitive), other) for text in values.texts
        ]
        return levels

    def _intervals(self, numbers: Floats) -> Indices:
        # Counting has no branches to mispredict, so it beats a binary search over so few cuts.
        counts = np.zeros(len(numbers), dtype=np.min_scalar_type(len(self.thresholds)))
        for threshold in self.thresholds:
            counts += numbers > threshold
        return counts.astype(np.int64)

    def keeping(self, cuts: Sequence[int]) -> "ColumnCode":
        """Return the code that has only the thresholds with these increasing indices."""
        if len(cuts) == self.num_threshold_bits:
            return self
        starts = [0, *(cut + 1 for cut in cuts), *range(self.num_intervals, self.num_levels)]
        return replace(
            self,
            thresholds=tuple(self.thresholds[cut] for cut in cuts),
            frequencies=tuple(np.add.reduceat(self.frequencies, starts).tolist()),
        )

    def level_names(self, column: str) -> list[str]:
        """Describe each level as a condition on the column, such as ``"colour=red"``."""
        cuts = list(map(self.scale.label, self.thresholds)) if self.scale else []
        names = [f"{column}<={cut}" for cut in cuts[:1]]
        names += [f"{column} has a value"] * (self.num_intervals == 1)
        names += [f"{low}<{column}<={high}" for low, high in pairwise(cuts)]
        names += [f"{column}>{cut}" for cut in cuts[-1:]]
        for category in self.categories:
            if category is None:
                names.append(f"{column} is missing")
            else:
                label = category if isinstance(category, str) else format_number(category)
                names.append(f"{column}={label}")
        names += [f"{column} is other"] * self.pooled
        return names + [f"{column}={text}" for text in self.spellings]

    def bit_names(self, column: str) -> list[str]:
        """Describe each bit by the condition that makes it 1."""
        if self.is_binary:
            return [f"{column} bit {bit}" for bit in range(self.num_bits)]
        names = self.level_names(column)
        for level in set(self._parents.tolist()):
            names[level] += " (any spelling)"
        names = names[int(self.has_reference) :]
        if self.scale:
            names[: len(self.thresholds)] = [
                f"{column}>{self.scale.label(cut)}" for cut in self.thresholds
            ]
        return [column, *names[1:]] if self.is_bit else names


def bit_code(frequency_of_one: float) -> ColumnCode:
    """Return the code of a column that holds only 0 and 1."""
    return ColumnCode((), (0.0, 1.0), False, True, (1 - frequency_of_one, frequency_of_one))
