"""Gram matrices of product states, by counting the bits in which packed rows differ."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import fsum
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..._utils.arrays import Bits, Floats
from ..._utils.bits import pack_rows
from ..._utils.compiled.jit import kernel
from ..._utils.compiled.lanes import popcount
from ...fourier.terms import Term

Words: TypeAlias = NDArray[np.uint64]

BAND, BLOCK = 64, 512
_UNROLLED = 4
_WORDS_PER_LOOK_UP = 5
_MANTISSA = 2.0**44  # weights that agree this far are counted together
_ORTHOGONAL = 1 << 62


class TripleCounts:
    """A product over triples of columns of ``1 - (bits that differ) / 3``: the QRAC kernel.

    Args:
        triples: The columns of each qubit, padded with -1.
    """

    def __init__(self, triples: Sequence[Sequence[int]]) -> None:
        self._columns = np.array(triples).T
        counts = np.arange(len(triples) + 1)
        self._powers = np.pad([(2 / 3) ** counts, (1 / 3) ** counts], [(0, 0), (0, 1)])
        self.cost = self.cost_of(len(triples))

    @staticmethod
    def cost_of(num_triples: int) -> float:
        """Return the work for one entry, in table look-ups."""
        return 1.5 + 2 * -(-num_triples // 64) / _WORDS_PER_LOOK_UP

    def codes(self, left: Bits, right: Bits) -> tuple[Words, Words]:
        """Return each side's (words, axes, rows) packed bits."""
        return self._packed(left), self._packed(right)

    def _packed(self, rows: Bits) -> Words:
        padded = np.pad(rows, [(0, 0), (0, 1)])
        planes = np.array([pack_rows(padded[:, axis]) for axis in self._columns])
        return np.ascontiguousarray(planes.transpose(2, 0, 1))

    def fill(
        self, gram: Floats, top: int, start: int, add: bool, left: Words, right: Words
    ) -> None:
        """Write or add ``BAND`` rows from ``top``, in the columns from ``start``."""
        _fill_triples(gram, top, start, add, left, right, self._powers)


class ParityCounts:
    """A weighted sum of ``chi_s(x) chi_s(y)``, with 64 terms of equal weight to a word.

    Args:
        terms: Terms and their weights; equal terms add up.
    """

    def __init__(self, terms: Iterable[tuple[Term, float]]) -> None:
        summands = defaultdict(list)
        for term, weight in terms:
            summands[term].append(weight)
        merged = {term: fsum(weights) for term, weights in summands.items()}
        self._total = fsum(merged.values())
        merged.pop((), None)
        fractions, exponents = np.frexp(list(merged.values()))
        rounded = np.ldexp(np.round(fractions * _MANTISSA) / _MANTISSA, exponents)
        alike = defaultdict(list)
        for term, weight in zip(merged, rounded.tolist(), strict=True):
            alike[weight].append(term)
        words = [
            group[start : start + 64]
            for group in alike.values()
            for start in range(0, len(group), 64)
        ]
        count = -(-max(1, len(words)) // _UNROLLED) * _UNROLLED
        self._weights = np.zeros(count)
        self._terms = np.full((count, 64, max(map(len, merged), default=0)), -1)
        for index, word in enumerate(words):
            self._weights[index] = -2 * merged[word[0]]
            for position, term in enumerate(word):
                self._terms[index, position, : len(term)] = term
        self.cost = count / _WORDS_PER_LOOK_UP

    def codes(self, left: Bits, right: Bits) -> tuple[Words, Words]:
        """Return each side's (words, rows) packed parities."""
        packed = self._packed(left)
        return packed, packed if left is right else self._packed(right)

    def _packed(self, rows: Bits) -> Words:
        columns = np.ascontiguousarray(np.pad(rows, [(0, 0), (0, 1)]).T)
        return np.array(
            [
                pack_rows(np.bitwise_xor.reduce(columns[word], axis=1).T)[:, 0]
                for word in self._terms
            ]
        )

    def fill(
        self, gram: Floats, top: int, start: int, add: bool, left: Words, right: Words
    ) -> None:
        """Write or add ``BAND`` rows from ``top``, in the columns from ``start``."""
        _fill_parities(gram, top, start, add, left, right, self._weights, self._total)


@kernel
def _fill_triples(
    gram: Floats, top: int, start: int, add: bool, left: Words, right: Words, powers: Floats
) -> None:
    counts = np.empty(BLOCK, dtype=np.int64)
    ones, twos, last = powers[0], powers[1], powers.shape[1] - 1
    for begin in range(start, gram.shape[1], BLOCK):
        end = min(begin + BLOCK, gram.shape[1])
        for row in range(top, min(top + BAND, len(gram))):
            target = gram[row, begin:end]
            for column in range(len(target)):
                counts[column] = 0
            for word in range(len(left)):
                x, y, z = left[word, 0, row], left[word, 1, row], left[word, 2, row]
                xs, ys = right[word, 0, begin:end], right[word, 1, begin:end]
                zs = right[word, 2, begin:end]
                for column in range(len(target)):
                    a, b, c = x ^ xs[column], y ^ ys[column], z ^ zs[column]
                    # The low half counts the triples that differ in one bit, the high half in two.
                    both = popcount(a ^ b ^ c) + (popcount(a & b | c & (a | b)) << 32)
                    counts[column] = _ORTHOGONAL if a & b & c else counts[column] + both
            for column in range(len(target)):
                count = counts[column]
                value = ones[np.uint32(count)] * twos[np.uint32(min(count >> 32, last))]
                target[column] = target[column] + value if add else value


@kernel
def _fill_parities(
    gram: Floats,
    top: int,
    start: int,
    add: bool,
    left: Words,
    right: Words,
    weights: Floats,
    total: float,
) -> None:
    sums = np.empty(BLOCK)
    for begin in range(start, gram.shape[1], BLOCK):
        end = min(begin + BLOCK, gram.shape[1])
        for row in range(top, min(top + BAND, len(gram))):
            target = gram[row, begin:end]
            for column in range(len(target)):
                sums[column] = total
            for word in range(0, len(weights), _UNROLLED):
                a, b = left[word, row], left[word + 1, row]
                c, d = left[word + 2, row], left[word + 3, row]
                a_s, b_s = right[word, begin:end], right[word + 1, begin:end]
                c_s, d_s = right[word + 2, begin:end], right[word + 3, begin:end]
                p, q, r, s = weights[word], weights[word + 1], weights[word + 2], weights[word + 3]
                for column in range(len(target)):
                    sums[column] += (
                        p * popcount(a ^ a_s[column])
                        + q * popcount(b ^ b_s[column])
                        + r * popcount(c ^ c_s[column])
                        + s * popcount(d ^ d_s[column])
                    )
            for column in range(len(target)):
                value = max(sums[column], 0.0)  # rounding must not make a fidelity negative
                target[column] = target[column] + value if add else value
