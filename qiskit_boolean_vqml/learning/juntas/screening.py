"""Propose a junta's bits classically, from the strong Fourier terms of the data."""

from functools import partial

import numpy as np

from ..._utils.arrays import Floats
from ...fourier.terms import Term
from ..growth.parity_search import strong_terms
from .tables import Tables

_LONG_SCAN_BUDGET, _LONG_SCAN_ROWS = 200_000_000, 100
_LEAD_IN_STANDARD_ERRORS = 6.5  # noise reaches about 5.5 in a scan of the usual length


def screen(tables: Tables, max_k: int, seed: int) -> list[Term]:
    """Return the best set found of each size from 0 to ``max_k``.

    Each set grows by single bits, and by whole terms of its residual, which is what finds a
    parity: none of its bits tells anything alone.
    """
    best: list[Term] = [()] * (max_k + 1)
    errors = [np.inf] * (max_k + 1)

    def offer(bits: Term) -> None:
        if len(bits) <= max_k and (error := tables.error(bits)) < errors[len(bits)]:
            best[len(bits)], errors[len(bits)] = bits, error

    for size in range(max_k):
        bits = best[size]
        offer(_joined(bits, (int(tables.errors_with_one_more(bits).argmin()),)))
        if size + 1 < max_k:
            for grown in sorted(
                {_joined(bits, term) for term in residual_terms(tables, bits, max_k, seed)}
            ):
                offer(grown)
        offer(_after_exchanges(tables, best[size + 1]))
    for size in range(max_k, 1, -1):  # a good set may hold a better one than was found on the way
        for smaller in without_each(best[size]):
            offer(smaller)
    return best


def residual_terms(tables: Tables, bits: Term, max_degree: int, seed: int) -> list[Term]:
    """Return the strongest Fourier terms of what ``bits`` leave unexplained.

    If there is no lead at all, the answer can only be a long parity, so a far longer scan follows.
    """
    residuals = tables.residuals(bits)
    if not residuals.any():
        return []
    columns = tables.sample_weight * tables.main_directions(residuals).T
    scan = partial(strong_terms, tables.rows, count=16, max_degree=max_degree, seed=seed)
    found = [scan(column) for column in columns]
    if not bits and tables.size >= _LONG_SCAN_ROWS and not any(map(_has_lead, found, columns)):
        found.append(scan(columns[-1], budget=_LONG_SCAN_BUDGET))
    return [term for terms in found for term in terms]


def _has_lead(terms: dict[Term, float], column: Floats) -> bool:
    strongest = max(map(abs, terms.values()))
    return bool(strongest * len(column) > _LEAD_IN_STANDARD_ERRORS * np.linalg.norm(column))


def without_each(bits: Term) -> list[Term]:
    """Return the sets that lack one of ``bits``, in order."""
    return [bits[:index] + bits[index + 1 :] for index in range(len(bits))]


def _joined(bits: Term, more: Term) -> Term:
    return tuple(sorted({*bits, *more}))


def _after_exchanges(tables: Tables, bits: Term) -> Term:
    """Exchange one bit for another for as long as that lowers the error."""
    while True:
        kept = without_each(bits)
        errors = np.array([tables.errors_with_one_more(others) for others in kept])
        index, bit = divmod(int(errors.argmin()), tables.num_bits)
        if errors[index, bit] >= errors[0, bits[0]] * (1 - 1e-9):
            return bits
        bits = _joined(kept[index], (bit,))
