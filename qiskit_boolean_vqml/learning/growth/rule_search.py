"""Propose the rules that a polynomial should try next, by extending those it already has."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._utils.arrays import Floats, Indices
from ..._utils.compiled.jit import kernel
from ..dataset import Dataset
from .packed import (
    AND,
    AND_NOT,
    END,
    XOR,
    Rules,
    Words,
    bit_planes,
    feature_sums,
    overlaps,
    row_counts,
    rule_columns,
)

MAX_GROWN_STEPS = 6
_MIN_PARENTS, _MAX_PARENTS = 128, 512
_LEADING_BITS = 8
_BITS_TRIED, _MIN_BITS_TRIED = 1024, 128
_PLANES = 5
_THRESHOLDS_TRIED, _WIDEST_INTERVAL = 16, 16


class Style(NamedTuple):
    """The shape of the penalty on a polynomial's rules.

    Attributes:
        ridge: The squared penalty relative to the absolute one. It spreads weight over like rules.
        concavity: How fast a rule's absolute penalty fades as its coefficient grows (log penalty).
        scaling: The power of a rule's standard deviation in its penalty; 1 standardises the rules.
        per_step: The extra penalty for each step after the first.
        max_steps: The most bits in a rule that the search builds; 1 gives an additive model.
        single: The factor on the penalty of a rule of one bit.
    """

    ridge: float
    concavity: float
    scaling: float
    per_step: float
    max_steps: int = MAX_GROWN_STEPS
    single: float = 1.0


class SearchSpace(NamedTuple):
    """The rules that a search may build.

    Attributes:
        num_bits: The number of input bits.
        max_degree: The most bits in a rule.
        ordered: Groups of adjacent bits that are increasing thresholds on one column.
    """

    num_bits: int
    max_degree: int
    ordered: Sequence[Sequence[int]] = ()

    def coarse_bits(self, count: int) -> Indices:
        """Return the bits that are left if each group keeps ``count`` evenly spaced thresholds."""
        is_kept = np.ones(self.num_bits, dtype=bool)
        for group in self.ordered:
            is_kept[group[0] : group[-1] + 1] = False
            is_kept[group[0] + ((np.arange(count) + 0.5) * len(group) / count).astype(int)] = True
        return np.flatnonzero(is_kept)


class RuleSearch:
    """The training rows in packed form, and the penalty factors of rules on them."""

    def __init__(
        self,
        data: Dataset,
        space: SearchSpace,
        style: Style,
        num_outputs: int,
        rng: np.random.Generator,
    ) -> None:
        self.num_rows, self.num_bits = data.bits.shape
        self.columns = data.packed
        self._space, self._style, self._rng = space, style, rng
        self._max_steps = min(space.max_degree, style.max_steps)
        self._breadth = max(_MIN_BITS_TRIED, _BITS_TRIED // num_outputs)
        self._bit_counts = row_counts(self.columns[:-1])
        self._unordered = space.coarse_bits(0)
        self._coarse = space.coarse_bits(_THRESHOLDS_TRIED)
        self._bounds = np.array([(group[0], group[-1] + 1) for group in space.ordered])
        self._levels = np.array(
            [data.bits[:, start:stop].sum(axis=1, dtype=np.int32) for start, stop in self._bounds]
        )
        self._dither = 0.999 * rng.random(self.num_rows)
        fraction = np.linspace(0, 1, self.num_rows + 1)
        self._spread = 0.5 * (4 * fraction * (1 - fraction)) ** (style.scaling / 2)
        self._spread[[0, -1]] = np.inf  # a constant is never worth adding
        self._literals = np.full((2, self.num_bits, space.max_degree), END)
        self._literals[:, :, 0] = 3 * np.arange(self.num_bits) + np.array([[AND], [AND_NOT]])

    def penalty_factors(self, rules: Rules, counts: Indices) -> Floats:
        """Return each rule's penalty factor, given the number of rows where it holds."""
        extra = num_steps(rules) - 1
        return self._spread[counts] * np.where(
            extra, 1 + self._style.per_step * extra, self._style.single
        )

    def quantised(self, values: Floats) -> tuple[Words, float]:
        """Round non-negative values to a few binary digits, without bias; also give the unit."""
        top = float(values.max())
        if values.min() == top:
            return self.columns[-1:], top
        unit = top / (2**_PLANES - 1)
        return bit_planes((values / unit + self._dither).astype(np.int64), _PLANES), unit

    def propose(
        self, residual: Floats, active: Rules, frontier: Rules, count: int
    ) -> tuple[Rules, Rules]:
        """Return candidates, and the best new ones among them as the next call's ``frontier``.

        The frontier lets a chain of weak rules lead to a strong one.
        """
        residual = residual - residual.mean()
        pool, strengths, intervals = self._pool(residual, active)
        leading = pool[np.argsort(-strengths, kind="stable")[:count]]
        if self._max_steps == 1:
            return np.concatenate([self._literals[AND, leading], intervals]), frontier
        budget = min(max(_MIN_PARENTS, len(active)), _MAX_PARENTS)
        sampled = active[self._rng.permutation(len(active))[: budget // 2]]
        shortened = self._without_a_step(sampled[num_steps(sampled) > 1])
        literals = np.concatenate(self._literals[:, pool])
        explored = self._rng.permutation(len(literals))[
            : max(budget // 4, budget - 2 * len(sampled))
        ]
        parents = np.concatenate(
            [
                sampled,
                shortened,
                frontier,
                *self._literals[:, leading[:_LEADING_BITS]],
                literals[explored],
            ]
        )
        parents = parents[num_steps(parents) < self._max_steps]
        # On a wide table each step tries the leading bits and a fresh sample of the others.
        shuffled = self._rng.permutation(pool)
        tried = np.union1d(leading[: self._breadth // 2], shuffled[: self._breadth])
        children = self._children(parents, tried, residual, 2 * count)
        candidates = np.concatenate([self._literals[AND, leading], intervals, shortened, children])
        return candidates, children[num_steps(children) < self._max_steps][: count // 2]

    def _pool(self, residual: Floats, active: Rules) -> tuple[Indices, Floats, Rules]:
        """Return this step's bits, their strengths, and the best intervals of ordered columns.

        A column offers a coarse sample of its thresholds, its best, and some near those in use.
        """
        sums, intervals = np.zeros(self.num_bits), self._literals[AND, :0]
        sums[self._unordered] = feature_sums(self.columns[self._unordered], residual)
        pool = self._coarse
        if self._space.ordered:
            best = _scan_thresholds(
                self._levels, self._bounds, residual, self._bit_counts, 1 / self._spread, sums
            )
            used = self._rng.permutation(active[active != END] // 3)[:_MIN_BITS_TRIED]
            moved = (used + self._rng.integers(-2, 3, len(used))).clip(0, self.num_bits - 1)
            pool = np.unique(np.concatenate([pool, best[:, 0], moved]))
            if self._space.max_degree > 1:
                intervals = self._literals[AND, best[:, 1]]
                intervals[:, 1] = 3 * best[:, 2] + AND_NOT
        return pool, np.abs(sums[pool]) / self._spread[self._bit_counts[pool]], intervals

    def _without_a_step(self, rules: Rules) -> Rules:
        dropped = self._rng.integers(num_steps(rules))
        indices = np.arange(rules.shape[1])
        padded = np.column_stack([rules, np.full(len(rules), END)])
        return np.take_along_axis(padded, indices + (indices >= dropped[:, None]), axis=1)

    def _children(self, parents: Rules, tried: Indices, residual: Floats, count: int) -> Rules:
        """Return the strongest extensions of the parents by one step, strongest first."""
        # The last row of each side is the constant rule, which yields the other side's own sums.
        features = np.concatenate([rule_columns(parents, self.columns), self.columns[-1:]])
        planes, _ = self.quantised(residual - residual.min())
        columns = self.columns[np.append(tried, -1)]
        sums = overlaps(features, columns, planes, False)
        counts = overlaps(features, columns, self.columns[-1:], False)
        strengths, indices = _best_steps(sums, counts, 1 / self._spread)
        lengths = num_steps(parents)
        strengths /= 1 + self._style.per_step * lengths[:, None]
        best = np.argsort(-strengths.ravel(), kind="stable")[:count]
        best = best[strengths.flat[best] > 0]
        children = parents[best // 3]
        steps = 3 * tried[indices.flat[best]] + best % 3
        children[np.arange(len(best)), lengths[best // 3]] = steps
        return children


def num_steps(rules: Rules) -> Indices:
    """Return the length of each rule."""
    return (rules != END).sum(axis=1)


@kernel
def _scan_thresholds(
    levels: np.ndarray,
    bounds: Indices,
    residual: Floats,
    counts: Indices,
    inverse_spread: Floats,
    sums: Floats,
) -> Indices:
    """Fill in the thresholds' ``sums``; return each column's best one and best interval's ends."""
    best = np.empty((len(bounds), 3), dtype=np.int64)
    for column in range(len(bounds)):
        start, stop = bounds[column, 0], bounds[column, 1]
        histogram = np.zeros(stop - start + 1)
        for row in range(len(residual)):
            histogram[levels[column, row]] += residual[row]
        total, single, double = 0.0, -1.0, -1.0
        for low in range(stop - 1, start - 1, -1):
            total += histogram[low - start + 1]
            sums[low] = total
            if abs(total) * inverse_spread[counts[low]] > single:
                single, best[column, 0] = abs(total) * inverse_spread[counts[low]], low
            # A wide interval shows in its two ends, which the ordinary search joins.
            for high in range(low + 1, min(stop, low + 1 + _WIDEST_INTERVAL)):
                strength = abs(total - sums[high]) * inverse_spread[counts[low] - counts[high]]
                if strength > double:
                    double, best[column, 1], best[column, 2] = strength, low, high
    return best


@kernel
def _best_steps(sums: Floats, counts: Floats, inverse_spread: Floats) -> tuple[Floats, Indices]:
    """Find each parent's best bit for each operation, from its overlaps with the bits."""
    strengths = np.zeros((len(sums) - 1, 3))
    indices = np.zeros((len(sums) - 1, 3), dtype=np.int64)
    num_rows, mean = counts[-1, -1], sums[-1, -1] / counts[-1, -1]
    for parent in range(len(strengths)):
        parent_sum, parent_count = sums[parent, -1], counts[parent, -1]
        for bit in range(sums.shape[1] - 1):
            both_sum, both, bit_count = sums[parent, bit], counts[parent, bit], counts[-1, bit]
            is_nested = both == min(parent_count, bit_count)
            for operation in range(3):
                # A step that only gives back the parent or the bit would crowd out new rules.
                if operation == AND:
                    total, count, is_idle = both_sum, both, is_nested
                elif operation == XOR:
                    total = parent_sum + sums[-1, bit] - 2 * both_sum
                    count, is_idle = parent_count + bit_count - 2 * both, is_nested
                else:
                    total, count = parent_sum - both_sum, parent_count - both
                    is_idle = both == 0 or count == num_rows - bit_count
                strength = abs(total - mean * count) * inverse_spread[np.uint64(count)]
                if strength > strengths[parent, operation] and not is_idle:
                    strengths[parent, operation] = strength
                    indices[parent, operation] = bit
    return strengths, indices
