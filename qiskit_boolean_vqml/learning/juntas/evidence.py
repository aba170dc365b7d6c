"""How sure a selection of bits is, and whether the targets depend on anything else.

The selection is the best of many, so every p-value is multiplied by the number of alternatives.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from ..._utils.arrays import Floats
from ..._utils.bits import distinct_rows
from ...fourier.terms import Term
from .screening import residual_terms, without_each
from .tables import Tables, cells_of, ratio_or_zero, sums_by_bit

_FALSE_ALARM_RATE = 0.001  # for each of the four tests of the residuals
_CHANCE_FIT_RATE = 0.01
_MAX_DEGREE = 8
_RIVALS = 8


class Verdict(NamedTuple):
    """Whether the data is a junta on the selected bits, and why in words."""

    is_junta: bool
    reason: str


def confidence_score(tables: Tables, bits: Term) -> float:
    """Return rough chances that every bit matters and that no other would do, multiplied."""
    kept = without_each(bits)
    errors = np.array([tables.errors_with_one_more(others) for others in kept])
    errors[range(len(bits)), bits] = np.inf
    current, odds = (tables.residuals(bits) ** 2).sum(axis=1), 0.0
    for flat in np.argsort(errors, axis=None)[: min(_RIVALS, np.isfinite(errors).sum())].tolist():
        index, bit = divmod(flat, tables.num_bits)
        # Row by row, so that a rival that loses on a single row stays in the running.
        lead = tables.sample_weight * (
            (tables.residuals((*kept[index], bit)) ** 2).sum(axis=1) - current
        )
        score = lead.sum() / (np.linalg.norm(lead) + 1e-9 / tables.size)
        odds += special.ndtr(-score) / max(special.ndtr(score), 1e-300)
    return float((1 - chance_of_idle_bits(tables, bits)) / (1 + odds))


def chance_of_idle_bits(tables: Tables, bits: Term) -> float:
    """Return the chance that the weakest one, two, ... of ``bits`` only fit noise.

    The odds are the gain in likelihood, less Schwarz's penalty for the added cells, shared out
    among all the bits that might have been added.
    """
    if tables.is_constant:
        return 1.0
    after, cells = tables.unexplained(bits)
    log_odds, kept = [], bits
    while kept:
        kept = min(without_each(kept), key=tables.error)
        before, cells_before = tables.unexplained(kept)
        gain = tables.size * math.log((1 + tables.size * before) / (1 + tables.size * after))
        penalty = (cells - cells_before) * math.log1p(tables.size / cells)
        choices = math.comb(tables.num_bits - len(kept), len(bits) - len(kept))
        log_odds.append((gain - penalty) / 2 - math.log(choices))
    return float(special.expit(-min(log_odds)))


def verdict(tables: Tables, bits: Term, seed: int) -> Verdict:
    """Test whether ``bits`` explain something, and whether what they leave looks like noise."""
    if tables.is_constant:
        return Verdict(True, "y is constant, so any bits will do")
    if len(bits) == tables.num_bits:
        return Verdict(True, "there are no other bits")
    residuals = tables.residuals(bits)
    if residuals.any():
        weighted = tables.sample_weight[:, None] * tables.main_directions(residuals)
        for test in (_further_bit, _bit_of_exceptions):
            if (bit := test(tables, bits, weighted)) is not None:
                return Verdict(False, f"y also depends on bit {bit}")
        if (term := _further_term(tables, bits, weighted, seed)) is not None:
            name = f"the parity of bits {term}" if len(term) > 1 else f"bit {term[0]}"
            return Verdict(False, f"y also depends on {name}")
        if _equal_rows_agree(tables, bits, weighted):
            return Verdict(False, "equal rows agree more than these bits can explain")
    if _chance_of_fit(tables, bits) > _CHANCE_FIT_RATE:
        return Verdict(False, "these bits explain no more of y than the best bits would by chance")
    if residuals.any():
        return Verdict(True, "they do not determine y, but no test tells the rest from noise")
    return Verdict(True, "these bits determine y on every row")


def _chance_of_fit(tables: Tables, bits: Term) -> float:
    """Return the p-value of an F test of ``bits`` against a constant."""
    left, cells = tables.unexplained(bits)
    free = tables.size - cells
    if cells < 2 or free < 0.5:
        return 1.0
    statistic = (1 - left) / (cells - 1) / ((left + 1 / tables.size) / free)
    return math.comb(tables.num_bits, len(bits)) * float(special.fdtrc(cells - 1, free, statistic))


def _further_bit(tables: Tables, bits: Term, weighted: Floats) -> int | None:
    """Look for a bit that tracks the residuals within the cells, by a chi-squared score test."""
    cells, p_values = tables.cells(bits), []
    for column in weighted.T:
        values = np.column_stack([np.ones(len(cells)), tables.sample_weight, column, column**2])
        sums = sums_by_bit(tables.rows, cells, 2 ** len(bits), values)
        _, weights, scores, squares = sums[:, :, :-1].transpose(1, 0, 2)
        count, share, _, square = sums[:, :, -1:].transpose(1, 0, 2)
        mean = ratio_or_zero(weights, share)
        # Either variance alone is too small when both the bit and large residuals are rare.
        shuffled = square * mean * (1 - mean) * ratio_or_zero(count, count - 1)
        variance = np.maximum(shuffled, squares * (1 - 2 * mean) + square * mean**2)
        variance[shuffled <= 1e-12 * square] = 0
        statistic = ratio_or_zero(scores**2, variance).sum(axis=0)
        p_values.append(special.chdtrc(np.maximum(1, (variance > 0).sum(axis=0)), statistic))
    lowest = np.min(p_values, axis=0)
    return int(lowest.argmin()) if lowest.min() * np.size(p_values) < _FALSE_ALARM_RATE else None


def _bit_of_exceptions(tables: Tables, bits: Term, weighted: Floats) -> int | None:
    """Look for a bit that marks the rows above their cell's mean, by Fisher's exact test.

    This sees a handful of exceptions to a rule, which a sum over all the cells would drown.
    """
    cells = tables.cells(bits)
    values = np.column_stack([np.ones(len(cells)), weighted > 0])
    sums = sums_by_bit(tables.rows, cells, 2 ** len(bits), values)
    sums = sums[((sums[:, 1:, -1] > 0) & (sums[:, 1:, -1] < sums[:, :1, -1])).any(axis=1)]
    count, ones, above, both = (
        sums[:, :1, -1:],
        sums[:, :1, :-1],
        sums[:, 1:, -1:],
        sums[:, 1:, :-1],
    )
    log_chance = (
        _log_choose(ones, both)
        + _log_choose(count - ones, above - both)
        - _log_choose(count, above)
    )
    # The p-value adds up the outcomes that are no likelier than this one, so this bounds it.
    outcomes = 1 + np.minimum(np.minimum(above, count - above), np.minimum(ones, count - ones))
    lowest = (outcomes * np.exp(log_chance)).min(axis=(0, 1), initial=1.0)
    return int(lowest.argmin()) if lowest.min() * max(1, both.size) < _FALSE_ALARM_RATE else None


def _log_choose(total: Floats, chosen: Floats) -> Floats:
    return -np.log1p(total) - special.betaln(total - chosen + 1, chosen + 1)


def _further_term(tables: Tables, bits: Term, weighted: Floats, seed: int) -> Term | None:
    """Look for a parity that tracks the residuals."""
    variances = (weighted**2).sum(axis=0)
    for term in residual_terms(tables, bits, _MAX_DEGREE, seed):
        signs = 1.0 - 2.0 * (np.bitwise_count(cells_of(tables.rows, term)) & 1)
        statistic = ratio_or_zero((signs @ weighted) ** 2, variances).max()
        choices = float(math.comb(tables.num_bits, len(term)) * _MAX_DEGREE * len(variances))
        if choices * special.chdtrc(1, statistic) < _FALSE_ALARM_RATE:
            return term
    return None


def _equal_rows_agree(tables: Tables, bits: Term, weighted: Floats) -> bool:
    """Test whether equal rows share their residual, which shows a dependence of any degree."""
    _, groups = distinct_rows(tables.rows)
    cells, sizes = tables.cells(bits), np.bincount(groups)
    for column in weighted.T:
        first, second, fourth = (np.bincount(groups, column**power) for power in (1, 2, 4))
        typical = np.bincount(cells, column**2)[cells] / np.bincount(cells)[cells]
        shuffled = ((sizes[groups] - 1) * typical**2).sum()
        variance = 2 * max(shuffled, (second**2 - fourth).sum())
        # The sum of products over pairs has a long upper tail, which this matches.
        freedom = max(1, int(np.count_nonzero(sizes > 1)) // 4)
        score = (first**2 - second).sum() / math.sqrt(variance) if variance > 0 else 0.0
        p_value = special.chdtrc(freedom, max(0.0, freedom + score * math.sqrt(2 * freedom)))
        if p_value * weighted.shape[1] < _FALSE_ALARM_RATE:
            return True
    return False
