"""Covering designs: few members, each on a few qubits, that together reach the wanted terms.

A member is the tuple of input columns that feed its embedding. Each qubit holds the next
``capacity`` of them, and a term is reached when its bits lie on distinct qubits. A column repeats
on its qubit to fill a gap.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import combinations
from math import comb

from .._utils.checks import as_count
from . import degree_cover, term_cover
from .colouring import find_layout, fullest_first
from .terms import Term, as_term, as_tuples, distinct_terms, group_by_degree

MAX_MEMBERS = 200_000
MAX_TERMS = 2_000_000

Layout = list[list[int]]


def cover_degree(
    num_bits: int, degree: int, *, capacity: int, num_qubits: int
) -> list[tuple[int, ...]]:
    """Return few members of at most ``num_qubits`` qubits that reach all terms up to ``degree``.

    Raises:
        ValueError: If the degree exceeds the qubits, or the covering is too large to find or use.

    Example:
        >>> cover_degree(4, 2, capacity=1, num_qubits=2)
        [(0, 1), (0, 2), (0, 3), (1, 2), (1, 3), (2, 3)]
    """
    num_bits = as_count(num_bits, "num_bits")
    degree = min(as_count(degree, "degree", 0), num_bits)
    num_qubits = min(as_count(num_qubits, "num_qubits"), num_bits)
    check_degree_fits(degree, num_qubits, "num_qubits")
    if obstacle := _obstacle(num_bits, degree, num_qubits, capacity):
        raise ValueError(
            f"Covering degree {degree} on {num_bits} bits with members of "
            f"{num_qubits} qubits {obstacle}. {_nearest(num_bits, degree, num_qubits, capacity)}, "
            "or cover only the terms that you need."
        )
    return list(_cover_degree(num_bits, degree, num_qubits, capacity))


def as_terms(terms: Iterable[Iterable[int]], num_bits: int) -> list[Term]:
    """Return the constant and the distinct given terms, by degree and then by bits."""
    blocks = group_by_degree([(), *terms], num_bits)
    return [term for block, _ in blocks for term in as_tuples(distinct_terms(block)[0])]


def check_degree_fits(degree: int, num_qubits: int, name: str) -> None:
    """Refuse a degree that members of ``num_qubits`` qubits cannot reach."""
    if degree > as_count(num_qubits, name):
        raise ValueError(
            f"A term of degree {degree} needs {degree} qubits on any embedding, but {name} is "
            f"{num_qubits}. Use {name}={degree}, or keep to degree {num_qubits}."
        )


def as_exclusive(exclusive: Iterable[Iterable[int]], num_bits: int) -> dict[int, frozenset[int]]:
    """Return each bit's group in ``exclusive``."""
    groups = (frozenset(as_term(group, num_bits, "each exclusive group")) for group in exclusive)
    return {bit: group for group in groups for bit in group}


def assign_terms(
    terms: Sequence[Term],
    num_qubits: int,
    capacity: int,
    exclusive_with: dict[int, frozenset[int]],
    *,
    shared_qubits: int | None = None,
) -> tuple[list[Layout], list[int]]:
    """Return each member's bits, qubit by qubit, and the member that takes each term.

    That is one narrow member if one is found; otherwise members of ``shared_qubits`` qubits,
    which is ``num_qubits`` by default.
    """
    if layout := _single_layout(terms, num_qubits, capacity):
        return [layout], [0] * len(terms)
    return _shared_layouts(terms, shared_qubits or num_qubits, capacity, exclusive_with)


def _single_layout(terms: Sequence[Term], num_qubits: int, capacity: int) -> Layout | None:
    bits = sorted({bit for term in terms for bit in term}) or [0]
    if len(bits) > capacity * num_qubits:
        return None
    if capacity == 1 or len(bits) == 1:
        return [[bit] for bit in bits]
    return find_layout(terms, num_qubits, capacity)


def _shared_layouts(
    terms: Sequence[Term], num_qubits: int, capacity: int, exclusive_with: dict[int, frozenset[int]]
) -> tuple[list[Layout], list[int]]:
    if len(terms) > MAX_TERMS:
        raise ValueError(
            f"At most {MAX_TERMS:,} terms can be shared among members, got {len(terms):,}. "
            "Keep the strongest, for instance with FourierSpectrum.truncate."
        )
    degree = max(map(len, terms))
    largest = sum(len(term) == degree for term in terms)
    needed = -(-largest // (comb(num_qubits, degree) * capacity**degree))
    if needed > MAX_MEMBERS:
        raise ValueError(
            f"{largest:,} terms of degree {degree} need at least {needed:,} members of "
            f"{num_qubits} qubits, and the limit is {MAX_MEMBERS:,}. Allow more qubits, or keep "
            f"the strongest {largest * MAX_MEMBERS // needed:,} terms."
        )
    return term_cover.greedy_cover(terms, num_qubits, capacity, exclusive_with)


def columns_of(layout: Layout, capacity: int, *, trim: bool = False) -> tuple[int, ...]:
    """Return a member's columns. With ``trim``, the last qubit is left short, not filled."""
    columns = [bit for qubit in layout for bit in (qubit + qubit[-1:] * capacity)[:capacity]]
    return tuple(columns[: len(columns) - capacity + len(layout[-1])] if trim else columns)


@lru_cache(maxsize=16)
def _cover_degree(
    num_bits: int, degree: int, num_qubits: int, capacity: int
) -> tuple[tuple[int, ...], ...]:
    if capacity == 1 and degree == num_qubits:
        return tuple(combinations(range(num_bits), degree))
    bits = list(range(num_bits))
    if degree <= 1:
        qubits = [bits[start : start + capacity] for start in range(0, num_bits, capacity)]
        starts = range(0, len(qubits) if degree else 1, num_qubits)
        layouts = [qubits[start : start + num_qubits] for start in starts]
    elif num_qubits == num_bits:
        layouts = [[[bit] for bit in bits]]
    else:
        members = degree_cover.greedy_cover(num_bits, degree, num_qubits, capacity).tolist()
        layouts = [
            fullest_first([row[q::num_qubits] for q in range(num_qubits)]) for row in members
        ]
    return tuple(columns_of(layout, capacity, trim=len(layouts) == 1) for layout in layouts)


def _obstacle(num_bits: int, degree: int, num_qubits: int, capacity: int) -> str | None:
    """Say why a covering is out of reach, if it is."""
    terms = comb(num_bits, degree)
    needed = -(-terms // (comb(num_qubits, degree) * capacity**degree))
    if needed > MAX_MEMBERS:
        return f"takes at least {_count(needed)} members, and the limit is {MAX_MEMBERS:,}"
    searched = max(terms, comb(num_bits, max(degree - 1, 0)))
    if searched > MAX_TERMS and degree > 1 and num_qubits < num_bits:
        return f"is a search over {_count(searched)} terms, and the limit is {MAX_TERMS:,}"
    return None


def _nearest(num_bits: int, degree: int, num_qubits: int, capacity: int) -> str:
    """Name the closest requests that can be met."""
    lower = 0
    while not _obstacle(num_bits, lower + 1, num_qubits, capacity):
        lower += 1
    advice = f"Use degree={lower}"
    if comb(num_bits, degree) <= MAX_TERMS:
        widths = range(num_qubits, num_bits + 1)
        wider = next(width for width in widths if not _obstacle(num_bits, degree, width, capacity))
        advice += f" or num_qubits={wider}"
    return advice


def _count(number: int) -> str:
    return f"{number:,}" if number < 10**15 else f"10^{int((number.bit_length() - 1) * 0.30102)}"
