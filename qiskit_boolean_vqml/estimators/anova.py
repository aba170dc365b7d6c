"""The functional ANOVA of a Fourier spectrum over the codes that columns can have.

On one-hot or threshold bits, many spectra agree on every row that can occur. Splitting the
function into parts that each depend on one set of columns, and average to zero over each of them,
removes that freedom. Columns are taken to be independent, with their training frequencies.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, groupby
from typing import NamedTuple

import numpy as np

from .._utils.arrays import Bits, Floats, Indices
from ..fourier.spectrum import FourierSpectrum
from .encoding.column_code import ColumnCode

MAX_PRODUCTS = 2_000_000
_MAX_TENSOR = 2**18
_ROUNDING = 1e-13


class Part(NamedTuple):
    """The part of a function that belongs to one set of columns: a sum of products.

    Attributes:
        columns: The columns' indices.
        factors: For each column, (factors, levels + 1) values that average to zero. The last
            entry is for a value that the training rows did not have.
        choices: (products, columns): which factor of each column a product takes.
        coefficients: (products, outputs).
        variance: The part's variance, summed over the outputs.
    """

    columns: tuple[int, ...]
    factors: tuple[Floats, ...]
    choices: Indices
    coefficients: Floats
    variance: float

    def table(self) -> Floats:
        """Return the value at each combination of levels, with a last axis for the outputs."""
        seen = [factors[:, :-1] for factors in self.factors]
        return _tabulate(seen, self.choices, self.coefficients)

    def values(self, levels: Mapping[int, Indices]) -> Floats:
        """Return the (rows, outputs) values, given each column's level in each row."""
        sizes = [factors.shape[1] for factors in self.factors]
        rows = [levels[column] for column in self.columns]
        if len(self.choices) > 1 and math.prod(sizes) <= len(rows[0]):
            return _tabulate(self.factors, self.choices, self.coefficients)[tuple(rows)]
        total = np.zeros((len(rows[0]), self.coefficients.shape[1]))
        for choice, coefficient in zip(self.choices, self.coefficients, strict=True):
            chosen = zip(self.factors, choice, rows, strict=True)
            total += np.outer(math.prod(table[i][row] for table, i, row in chosen), coefficient)
        return total


def levels_of(bits: Bits, codes: Sequence[ColumnCode], parts: Iterable[Part]) -> dict[int, Indices]:
    """Return each row's level in the columns that the parts read."""
    starts = list(accumulate((code.num_bits for code in codes), initial=0))
    return {
        column: codes[column].decode(bits[:, starts[column] : starts[column + 1]])
        for column in {column for part in parts for column in part.columns}
    }


class _Factor(NamedTuple):
    """The parity of some bits of one column."""

    column: int
    row: int
    mean: float


def decompose(
    spectra: Sequence[FourierSpectrum], codes: Sequence[ColumnCode]
) -> tuple[Floats, list[Part]]:
    """Return each output's mean, and the parts that add up to the rest."""
    products, coefficients, factors, centred = _as_products(spectra, codes)
    coefficients = _centre(products, coefficients, factors)
    pairs = zip(centred, codes, strict=True)
    grams = [(rows * (*code.frequencies, 0)) @ rows.T for rows, code in pairs]

    by_columns = defaultdict(list)
    for product, row in products.items():
        by_columns[tuple([factors[i].column for i in product])].append((row, *product))
    by_columns.pop(())
    factor_rows = np.array([factor.row for factor in factors], dtype=np.int64)
    parts = []
    for columns, listed in by_columns.items():
        rows = np.array(listed)
        choices, chosen = factor_rows[rows[:, 1:]], coefficients[rows[:, 0]]
        variance = _variance([grams[column] for column in columns], choices, chosen)
        tables = tuple([centred[column] for column in columns])
        parts.append(Part(columns, tables, choices, chosen, variance))
    return coefficients[0], parts


def _as_products(
    spectra: Sequence[FourierSpectrum], codes: Sequence[ColumnCode]
) -> tuple[dict[tuple[int, ...], int], Floats, list[_Factor], list[Floats]]:
    """Write each term as a product of one factor per column; row 0 is the constant."""
    starts = list(accumulate((code.num_bits for code in codes), initial=0))
    column_of = [column for column, code in enumerate(codes) for _ in range(code.num_bits)]
    factors: list[_Factor] = []
    centred: list[list[Floats]] = [[] for _ in codes]
    known: dict[tuple[int, ...], int] = {}

    def factor_of(column: int, bits: tuple[int, ...]) -> int:
        if bits not in known:
            patterns = codes[column].patterns[:, np.subtract(bits, starts[column])]
            values = 1.0 - 2.0 * (patterns.sum(axis=1) % 2)
            known[bits] = len(factors)
            mean = values[:-1] @ codes[column].frequencies
            factors.append(_Factor(column, len(centred[column]), mean))
            centred[column].append(values - factors[-1].mean)
        return known[bits]

    products: dict[tuple[int, ...], int] = {(): 0}
    entries = []
    for output, spectrum in enumerate(spectra):
        for term, value in spectrum.terms.items():
            groups = groupby(term, column_of.__getitem__)
            product = tuple([factor_of(column, tuple(bits)) for column, bits in groups])
            entries.append((products.setdefault(product, len(products)), output, value))
    coefficients = np.zeros((len(products), len(spectra)))
    for row, output, value in entries:
        coefficients[row, output] = value
    shaped = zip(centred, codes, strict=True)
    matrices = [np.reshape(rows, (len(rows), code.num_levels + 1)) for rows, code in shaped]
    return products, coefficients, factors, matrices


def _centre(
    products: dict[tuple[int, ...], int], coefficients: Floats, factors: list[_Factor]
) -> Floats:
    """Replace each factor f by (f - mean) + mean, a column at a time, adding to ``products``."""
    holding = defaultdict(list)
    for product in products:
        for position, factor in enumerate(product):
            holding[factors[factor].column].append((product, position))
    for column in sorted(holding):
        sources, targets, means = [], [], []
        for product, position in holding.pop(column):
            if abs(mean := factors[product[position]].mean) < _ROUNDING:
                continue
            shorter = product[:position] + product[position + 1 :]
            if shorter not in products:
                products[shorter] = len(products)
                for later in range(position, len(shorter)):
                    holding[factors[shorter[later]].column].append((shorter, later))
            sources.append(products[product])
            targets.append(products[shorter])
            means.append(mean)
        if len(products) > MAX_PRODUCTS:
            raise ValueError(
                f"The model's terms join so many columns that they split into more than "
                f"{MAX_PRODUCTS:,} products. Read its spectrum instead, or pass max_degree."
            )
        if len(products) > len(coefficients):
            coefficients = np.pad(
                coefficients, ((0, 2 * len(products) - len(coefficients)), (0, 0))
            )
        np.add.at(coefficients, targets, coefficients[sources] * np.array(means)[:, None])
    return coefficients


def _variance(grams: list[Floats], choices: Indices, coefficients: Floats) -> float:
    if len(choices) == 1:  # always so for columns that are bits
        squares = [gram[i, i] for gram, i in zip(grams, choices[0].tolist(), strict=True)]
        return float(np.prod(squares) * (coefficients[0] @ coefficients[0]))
    if (dense := _as_tensor(choices, coefficients, len(choices) ** 2)) is not None:
        tensor, used = dense
        blocks = [gram[kept][:, kept] for gram, kept in zip(grams, used, strict=True)]
        return max(0.0, float(np.vdot(tensor, _along_axes(tensor, blocks))))
    variance = 0.0
    for start in range(0, len(choices), 256):
        block = slice(start, start + 256)
        overlaps = coefficients[block] @ coefficients.T
        for gram, chosen in zip(grams, choices.T, strict=True):
            overlaps *= gram[chosen[block]][:, chosen]
        variance += overlaps.sum()
    return max(0.0, float(variance))


def _tabulate(factors: Sequence[Floats], choices: Indices, coefficients: Floats) -> Floats:
    if not factors:
        return coefficients.sum(axis=0)
    if (dense := _as_tensor(choices, coefficients, _MAX_TENSOR)) is not None:
        tensor, used = dense
        return _along_axes(tensor, [rows[kept] for rows, kept in zip(factors, used, strict=True)])
    first = np.unique(choices[:, 0])
    groups = (choices[:, 0] == factor for factor in first)
    rest = [_tabulate(factors[1:], choices[rows, 1:], coefficients[rows]) for rows in groups]
    return np.tensordot(factors[0][first].T, np.array(rest), axes=1)


def _as_tensor(
    choices: Indices, coefficients: Floats, limit: int
) -> tuple[Floats, list[Indices]] | None:
    """Return the coefficients with an axis per column, and each axis's factors, if it is small."""
    used = [np.flatnonzero(np.bincount(chosen)) for chosen in choices.T]
    if math.prod(map(len, used)) > min(limit, _MAX_TENSOR):
        return None
    tensor = np.zeros((*map(len, used), coefficients.shape[1]))
    tensor[tuple(map(np.searchsorted, used, choices.T))] = coefficients
    return tensor, used


def _along_axes(tensor: Floats, matrices: Sequence[Floats]) -> Floats:
    """Multiply each axis but the last by its matrix."""
    for matrix in matrices:
        tensor = np.tensordot(tensor, matrix, axes=(0, 0))
    return np.moveaxis(tensor, 0, -1)
