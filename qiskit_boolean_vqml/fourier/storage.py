"""The two ways a spectrum keeps its coefficients: as a list of terms, or as a full table."""

from collections.abc import ItemsView, Iterable, Iterator, Mapping, ValuesView
from functools import cached_property

import numpy as np

from .._utils.arrays import Bits, Floats, Indices
from .._utils.bits import unpack_numbers
from .evaluation import evaluate_blocks, look_up
from .terms import Term, TermBlock, as_tuples, merge_blocks
from .walsh import walsh_hadamard

CHUNK = 1 << 15


class SparseTerms:
    """One sorted block of non-zero terms for each degree."""

    def __init__(self, num_bits: int, blocks: Iterable[TermBlock]) -> None:
        self.num_bits = num_bits
        self._blocks = merge_blocks(blocks)
        self.count = sum(len(values) for _, values in self._blocks)
        self.degree = self._blocks[-1][0].shape[1] if self._blocks else 0

    def __reduce__(self) -> tuple[type, tuple[int, list[TermBlock]]]:
        return SparseTerms, (self.num_bits, self._blocks)

    @cached_property
    def _by_term(self) -> dict[Term, float]:
        return dict(items(self._blocks))

    def blocks(self) -> Iterable[TermBlock]:
        return self._blocks

    def get(self, term: Term) -> float:
        if term == ():  # the mean is asked for often, and needs no index of the other terms
            return sum((float(values[0]) for bits, values in self._blocks if not bits.size), 0.0)
        return self._by_term.get(term, 0.0)

    def values(self) -> Floats:
        return np.concatenate([np.empty(0), *(values for _, values in self._blocks)])

    def degrees(self) -> np.ndarray:
        shapes = np.array([bits.shape for bits, _ in self._blocks], dtype=np.int64).reshape(-1, 2)
        return np.repeat(shapes[:, 1], shapes[:, 0])

    def select(self, chosen: np.ndarray) -> Iterator[TermBlock]:
        """Yield the terms that a mask over `values` marks."""
        start = 0
        for bits, values in self._blocks:
            keep = chosen[start : start + len(values)]
            yield bits[keep], values[keep]
            start += len(values)

    def scaled(self, operation: np.ufunc, number: float) -> "SparseTerms":
        blocks = [(bits, operation(values, number)) for bits, values in self._blocks]
        return SparseTerms(self.num_bits, blocks)

    def relevant_bits(self) -> Indices:
        used = [bits.ravel() for bits, _ in self._blocks]
        return np.unique(np.concatenate([np.empty(0, dtype=np.int64), *used]))

    def influences(self) -> Floats:
        total = np.zeros(self.num_bits)
        for bits, values in self._blocks:
            total += np.bincount(bits.ravel(), np.repeat(values**2, bits.shape[1]), self.num_bits)
        return total

    def table(self) -> Floats:
        table = np.zeros(1 << self.num_bits)
        for bits, values in self._blocks:
            table[(1 << bits).sum(axis=1)] = values
        return table

    def evaluate(self, rows: Bits) -> Floats:
        return evaluate_blocks(self._blocks, rows)


class DenseTerms:
    """Every coefficient, zeros included; entry i belongs to the bits that are set in i."""

    def __init__(self, table: Floats) -> None:
        self.num_bits = len(table).bit_length() - 1
        self._table = table

    def __reduce__(self) -> tuple[type, tuple[Floats]]:
        return DenseTerms, (self._table,)

    @cached_property
    def count(self) -> int:
        return int(np.count_nonzero(self._table != 0))

    @cached_property
    def degree(self) -> int:
        return max(int(np.bitwise_count(masks).max(initial=0)) for masks in self._masks())

    @cached_property
    def _truth_table(self) -> Floats:
        return walsh_hadamard(self._table)

    def _masks(self) -> Iterator[Indices]:
        for start in range(0, len(self._table), CHUNK):
            yield start + np.flatnonzero(self._table[start : start + CHUNK] != 0)

    def _blocks_at(self, masks: Indices) -> Iterator[TermBlock]:
        """Yield the terms at some entries, in the order and form of `SparseTerms`, in pieces."""
        mirrored = np.zeros_like(masks)
        for bit in range(self.num_bits):
            mirrored = mirrored << 1 | masks >> bit & 1
        masks = masks[np.argsort(-mirrored)]
        degrees = np.bitwise_count(masks)
        for degree in np.unique(degrees):
            alike = masks[degrees == degree]
            for start in range(0, len(alike), CHUNK):
                piece = alike[start : start + CHUNK]
                bits = np.nonzero(unpack_numbers(piece, self.num_bits))[1]
                yield bits.reshape(len(piece), degree), self._table[piece]

    def blocks(self) -> Iterable[TermBlock]:
        return self.select(self._table != 0)

    def get(self, term: Term) -> float:
        bits = tuple(bit for bit in range(self.num_bits) if bit in term)
        return float(self._table[sum(1 << bit for bit in bits)]) if bits == term else 0.0

    def values(self) -> Floats:
        return self._table

    def degrees(self) -> np.ndarray:
        return np.bitwise_count(np.arange(len(self._table), dtype=np.uint32))

    def select(self, chosen: np.ndarray) -> Iterator[TermBlock]:
        """Yield the terms that a mask over `values` marks."""
        return self._blocks_at(np.flatnonzero(chosen))

    def scaled(self, operation: np.ufunc, number: float) -> "DenseTerms":
        return DenseTerms(operation(self._table, number))

    def relevant_bits(self) -> Indices:
        used = np.bitwise_or.reduce([np.bitwise_or.reduce(masks) for masks in self._masks()])
        return np.flatnonzero(unpack_numbers(used, self.num_bits))

    def influences(self) -> Floats:
        total = np.empty(self.num_bits)
        squares = self._table**2
        for bit in reversed(range(self.num_bits)):
            squares, with_bit = squares.reshape(2, -1)
            total[bit] = with_bit.sum()
            squares += with_bit
        return total

    def table(self) -> Floats:
        return self._table

    def evaluate(self, rows: Bits) -> Floats:
        return look_up(self._truth_table, rows, slice(None))


class TermsView(Mapping[Term, float]):
    """A read-only mapping that makes tuples only as they are asked for."""

    def __init__(self, store: SparseTerms | DenseTerms) -> None:
        self._store = store

    def __len__(self) -> int:
        return self._store.count

    def __iter__(self) -> Iterator[Term]:
        for bits, _ in self._store.blocks():
            yield from as_tuples(bits)

    def __getitem__(self, term: Term) -> float:
        if value := self._store.get(term):
            return value
        raise KeyError(term)

    def items(self) -> ItemsView[Term, float]:
        return _Items(self)

    def values(self) -> ValuesView[float]:
        return _Values(self)

    def __repr__(self) -> str:
        return repr(dict(self.items()))


class _Items(ItemsView[Term, float]):
    _mapping: TermsView

    def __iter__(self) -> Iterator[tuple[Term, float]]:
        return items(self._mapping._store.blocks())


class _Values(ValuesView[float]):
    _mapping: TermsView

    def __iter__(self) -> Iterator[float]:
        for _, values in self._mapping._store.blocks():
            yield from values.tolist()


def items(blocks: Iterable[TermBlock]) -> Iterator[tuple[Term, float]]:
    """Yield each term with its coefficient."""
    for bits, values in blocks:
        yield from zip(as_tuples(bits), values.tolist(), strict=True)


def from_table(table: Floats) -> SparseTerms | DenseTerms:
    """Keep a table of coefficients in whichever form is cheaper."""
    dense = DenseTerms(table)
    if dense.count * 64 < len(table):
        return SparseTerms(dense.num_bits, dense.blocks())
    return dense
