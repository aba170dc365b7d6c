"""Propose the rules that a polynomial should try next, by extending those it already has."""

from typing import NamedTuple

import numpy as np

from ..._utils.arrays import Bits, Floats, Indices
from ..._utils.compiled.jit import kernel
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
    pack_columns,
    rule_columns,
)

MAX_GROWN_STEPS = 6
_MIN_PARENTS, _MAX_PARENTS = 128, 512
_LEADING_BITS = 8
_BITS_TRIED, _MIN_BITS_TRIED = 1024, 128
_PLANES = 5


class Style(NamedTuple):
    """The shape of the penalty on a polynomial's rules.

    Attributes:
        ridge: The squared penalty relative to the absolute one. It spreads weight over like rules.
        relief: How fast a rule's absolute penalty fades as its coefficient grows.
        rarity: The power of a rule's standard deviation in its penalty; 1 standardises the rules.
        per_step: The extra penalty for each step after the first.
    """

    ridge: float
    relief: float
    rarity: float
    per_step: float


class RuleSearch:
    """The training rows in packed form, and the prices of rules on them."""

    def __init__(
        self, bits: Bits, style: Style, length: int, num_outputs: int, rng: np.random.Generator
    ) -> None:
        self.num_rows, self.num_bits = bits.shape
        self.columns = pack_columns(bits)
        self._style, self._rng = style, rng
        self._max_steps = min(length, MAX_GROWN_STEPS)
        self._breadth = max(_MIN_BITS_TRIED, _BITS_TRIED // num_outputs)
        self._bit_counts = row_counts(self.columns[:-1])
        self._dither = 0.999 * rng.random(self.num_rows)
        share = np.linspace(0, 1, self.num_rows + 1)
        self._spread = 0.5 * (4 * share * (1 - share)) ** (style.rarity / 2)
        self._spread[[0, -1]] = np.inf  # a constant is never worth adding
        self._literals = np.full((2, self.num_bits, length), END)
        self._literals[:, :, 0] = 3 * np.arange(self.num_bits) + np.array([[AND], [AND_NOT]])

    def prices(self, rules: Rules, counts: Indices) -> Floats:
        """Return each rule's share of the penalty, given the number of rows where it holds."""
        return self._spread[counts] * (1 + self._style.per_step * (num_steps(rules) - 1))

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
        strengths = np.abs(feature_sums(self.columns[:-1], residual))
        leading = np.argsort(-strengths / self._spread[self._bit_counts], kind="stable")[:count]
        budget = min(max(_MIN_PARENTS, len(active)), _MAX_PARENTS)
        sampled = active[self._rng.permutation(len(active))[: budget // 2]]
        shortened = self._without_a_step(sampled[num_steps(sampled) > 1])
        literals = np.concatenate(self._literals)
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
        shuffled = self._rng.permutation(self.num_bits)
        tried = np.union1d(leading[: self._breadth // 2], shuffled[: self._breadth])
        children = self._children(parents, tried, residual, 2 * count)
        candidates = np.concatenate([literals[leading], shortened, children])
        return candidates, children[num_steps(children) < self._max_steps][: count // 2]

    def _without_a_step(self, rules: Rules) -> Rules:
        dropped = self._rng.integers(num_steps(rules))
        places = np.arange(rules.shape[1])
        padded = np.column_stack([rules, np.full(len(rules), END)])
        return np.take_along_axis(padded, places + (places >= dropped[:, None]), axis=1)

    def _children(self, parents: Rules, tried: Indices, residual: Floats, count: int) -> Rules:
        """Return the strongest extensions of the parents by one step, strongest first."""
        # The last row of each side is the constant rule, which yields the other side's own sums.
        features = np.concatenate([rule_columns(parents, self.columns), self.columns[-1:]])
        planes, _ = self.quantised(residual - residual.min())
        columns = self.columns[np.append(tried, -1)]
        sums = overlaps(features, columns, planes, False)
        counts = overlaps(features, columns, self.columns[-1:], False)
        strengths, places = _best_steps(sums, counts, 1 / self._spread)
        lengths = num_steps(parents)
        strengths /= 1 + self._style.per_step * lengths[:, None]
        best = np.argsort(-strengths.ravel(), kind="stable")[:count]
        best = best[strengths.flat[best] > 0]
        children = parents[best // 3]
        steps = 3 * tried[places.flat[best]] + best % 3
        children[np.arange(len(best)), lengths[best // 3]] = steps
        return children


def num_steps(rules: Rules) -> Indices:
    """Return the length of each rule."""
    return (rules != END).sum(axis=1)


def row_counts(features: Words) -> Indices:
    """Return the number of rows on which each packed feature holds."""
    return np.bitwise_count(features).sum(axis=1, dtype=np.int64)


@kernel
def _best_steps(sums: Floats, counts: Floats, inverse_spread: Floats) -> tuple[Floats, Indices]:
    """Find each parent's best bit for each operation, from its overlaps with the bits."""
    strengths = np.zeros((len(sums) - 1, 3))
    places = np.zeros((len(sums) - 1, 3), dtype=np.int64)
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
                    places[parent, operation] = bit
    return strengths, places
