"""Terms as arrays: a block is a matrix of equally long terms, one sorted term a row."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, combinations, product
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np

from .._utils.arrays import Floats, Indices

Term: TypeAlias = tuple[int, ...]
TermBlock: TypeAlias = tuple[Indices, Floats]


def as_term(term: Any, num_bits: int, name: str = "term") -> Term:
    """Return distinct bit indices as a sorted tuple."""
    if not isinstance(term, Iterable) or isinstance(term, str | bytes):
        raise TypeError(
            f"{name} must be a tuple of bit indices, such as (0, 3), (2,) or (), got {term!r}."
        )
    bits = tuple(term)
    for bit in bits:
        if type(bit) is not int and (isinstance(bit, bool) or not isinstance(bit, Integral)):
            raise TypeError(f"{name} must hold integer bit indices, got {term!r}.")
        if not 0 <= int(bit) < num_bits:
            raise ValueError(
                f"{name} must hold bits from 0 to {num_bits - 1}, got {term!r}. "
                f"Bits count from 0, and num_bits is {num_bits}."
            )
    if len(set(bits)) < len(bits):
        raise ValueError(f"{name} must name each bit once, got {term!r}. A repeated bit cancels.")
    return tuple(sorted(map(int, bits)))


def group_by_degree(
    terms: Collection[Any], num_bits: int, name: str = "each term"
) -> list[tuple[Indices, Indices]]:
    """Check many terms at once; return each degree's block and its rows' indices in ``terms``."""
    if set(map(type, terms)) - {tuple} or not all(
        issubclass(kind, Integral) and kind is not bool
        for kind in set(map(type, chain.from_iterable(terms)))
    ):
        terms = [as_term(term, num_bits, name) for term in terms]
    sizes = np.fromiter(map(len, terms), dtype=np.int64, count=len(terms))
    flat = np.fromiter(chain.from_iterable(terms), dtype=np.int64, count=sizes.sum())
    return split_by_degree(flat, sizes, num_bits, name)


def split_by_degree(
    flat: Indices, sizes: Indices, num_bits: int, name: str = "each term"
) -> list[tuple[Indices, Indices]]:
    """Do as `group_by_degree` for terms of the given ``sizes`` laid end to end."""
    starts = np.cumsum(sizes) - sizes
    groups = []
    for degree in np.flatnonzero(np.bincount(sizes)):
        indices = np.flatnonzero(sizes == degree)
        block = flat[starts[indices, None] + np.arange(degree)]
        if (block[:, 1:] <= block[:, :-1]).any():
            block.sort(axis=1)
        for faults in ((block < 0) | (block >= num_bits), block[:, 1:] == block[:, :-1]):
            if faults.any():
                as_term(tuple(block[faults.any(axis=1).argmax()].tolist()), num_bits, name)
        groups.append((block, indices))
    return groups


def distinct_terms(block: Indices) -> tuple[Indices, Indices]:
    """Return a block's distinct rows in lexicographic order, and each row's index among them."""
    base = int(block.max(initial=0)) + 1
    if base ** block.shape[1] < 2**63:
        order = np.argsort(block @ base ** np.arange(block.shape[1] - 1, -1, -1))
    else:
        order = np.lexsort(block.T[::-1])
    block = block.take(order, axis=0)
    is_new = starts_of_runs(block)
    indices = np.empty(len(block), dtype=np.int64)
    indices[order] = np.cumsum(is_new) - 1
    return block.compress(is_new, axis=0), indices


def starts_of_runs(block: Indices) -> np.ndarray:
    """Mark the rows that differ from the row before."""
    is_new = np.zeros(len(block), dtype=bool)
    is_new[:1] = True
    for column in block.T:
        is_new[1:] |= column[1:] != column[:-1]
    return is_new


def merge_blocks(blocks: Iterable[TermBlock]) -> list[TermBlock]:
    """Add up equal terms and drop zeros, leaving one sorted block for each degree present."""
    by_degree: dict[int, list[TermBlock]] = {}
    for block in blocks:
        by_degree.setdefault(block[0].shape[1], []).append(block)
    merged = []
    for degree in sorted(by_degree):
        bits, values = map(np.concatenate, zip(*by_degree[degree], strict=True))
        bits, inverse = distinct_terms(bits)
        sums = np.bincount(inverse, values).astype(np.float64, copy=False)
        if sums.any():
            merged.append((bits.compress(sums != 0, axis=0), sums[sums != 0]))
    return merged


def one_from_each(groups: Sequence[Sequence[int]], size: int) -> Iterator[Term]:
    """Yield every way to pick one element from each of ``size`` distinct groups."""
    return chain.from_iterable(product(*chosen) for chosen in combinations(groups, size))


def as_tuples(block: Indices) -> Iterable[Term]:
    """Return a block's rows as tuples."""
    return zip(*block.T.tolist(), strict=True) if block.shape[1] else [()] * len(block)


def cancel_pairs(terms: Indices) -> Indices:
    """Replace each pair of equal bits in a term by padding, since their signs cancel."""
    terms = np.sort(terms, axis=1)
    for column in range(1, terms.shape[1]):
        terms[terms[:, column] == terms[:, column - 1], column - 1 : column + 1] = -1
    return terms


def stack_terms(blocks: Sequence[np.ndarray]) -> Indices:
    """Join matrices of terms that are padded with -1 to different widths."""
    width = max((block.shape[1] for block in blocks), default=0)
    stacked, start = np.full((sum(map(len, blocks)), width), -1), 0
    for block in blocks:
        stacked[start : (start := start + len(block)), : block.shape[1]] = block
    return stacked
