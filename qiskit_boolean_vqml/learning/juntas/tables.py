"""The best function of a few bits is a table of means. Fit such tables and compare them."""

import numpy as np

from ..._utils.arrays import Bits, Floats, Indices
from ..._utils.bits import row_numbers
from ..._utils.compiled.jit import kernel
from ...fourier.terms import Term
from ..dataset import Dataset

_MAIN_DIRECTIONS = 4


class Tables:
    """Weighted least-squares fits of the targets by functions of chosen bits.

    Attributes:
        rows: The inputs.
        sample_weight: Each row's weight; they sum to 1.
        centred: The targets less their mean, scaled to a total variance of 1 (or all zero).
        size: The effective number of rows, which copies and unequal weights lower.
    """

    def __init__(self, data: Dataset) -> None:
        self.rows, self.sample_weight = data.bits, data.weights / data.weights.sum()
        self.num_bits = self.rows.shape[1]
        self.size = data.effective_size
        self._targets = data.targets
        shifted = data.targets - data.targets[0]  # exactly zero for a constant target
        shifted /= np.abs(shifted).max() or 1.0
        centred = shifted - np.average(shifted, axis=0, weights=self.sample_weight)
        self.centred = centred / (self.mean_square(centred) ** 0.5 or 1.0)
        self.is_constant = not self.centred.any()
        self._summands = np.column_stack(
            [self.sample_weight, self.sample_weight[:, None] * self.centred]
        )

    def mean_square(self, values: Floats) -> float:
        """Return the weighted mean over rows of the sum of squares over columns."""
        return float((self.sample_weight[:, None] * values**2).sum())

    def cells(self, bits: Term) -> Indices:
        """Return each row's place in the truth table of ``bits``."""
        return cells_of(self.rows, bits)

    def table(self, bits: Term) -> Floats:
        """Return the mean targets of each cell, as (cells, outputs).

        A cell with no rows takes the mean of its filled neighbours, which differ in one bit.
        """
        totals = _totals(self.cells(bits), 2 ** len(bits), self.sample_weight, self._targets)
        known = totals[:, 0] > 0
        table = ratio_or_zero(totals[:, 1:], totals[:, :1])
        while not known.all():
            neighbours = np.flatnonzero(~known)[:, None] ^ (1 << np.arange(len(bits)))
            counts = known[neighbours].sum(axis=1, keepdims=True)
            table[~known] = ratio_or_zero(table[neighbours].sum(axis=1), counts)
            known[~known] = counts[:, 0] > 0
        return table

    def residuals(self, bits: Term) -> Floats:
        """Return what the table of ``bits`` leaves of ``centred``."""
        cells = self.cells(bits)
        totals = _totals(cells, 2 ** len(bits), self.sample_weight, self.centred)
        residuals = self.centred - ratio_or_zero(totals[:, 1:], totals[:, :1])[cells]
        return np.where(np.abs(residuals) < 1e-9, 0.0, residuals)

    def unexplained(self, bits: Term) -> tuple[float, int]:
        """Return the share of the variance that ``bits`` leave, and how many cells have rows."""
        totals = _totals(self.cells(bits), 2 ** len(bits), self.sample_weight, self.centred)
        explained = ratio_or_zero(totals[:, 1:] ** 2, totals[:, :1]).sum()
        return max(0.0, 1 - float(explained)), int(np.count_nonzero(totals[:, 0]))

    def error(self, bits: Term) -> float:
        """Return the error to expect on new rows, by generalised cross-validation."""
        return float(self._error(*self.unexplained(bits)))

    def errors_with_one_more(self, bits: Term) -> Floats:
        """Return ``error`` of ``bits`` plus each other bit in turn, in one pass over the rows."""
        sums = sums_by_bit(self.rows, self.cells(bits), 2 ** len(bits), self._summands)
        ones, totals = sums[:, :, :-1], sums[:, :, -1:]
        explained, filled = np.zeros((2, self.num_bits))
        for half in (ones, totals - ones):
            share = np.where(half[:, 0] > 1e-12 * totals[:, 0], half[:, 0], 0.0)
            explained += ratio_or_zero((half[:, 1:] ** 2).sum(axis=1), share).sum(axis=0)
            filled += (share > 0).sum(axis=0)
        errors = self._error(np.maximum(0.0, 1 - explained), filled)
        errors[list(bits)] = np.inf
        return errors

    def main_directions(self, values: Floats) -> Floats:
        """Return (rows, outputs) values as a few columns, which bounds the cost of a search."""
        if values.shape[1] == 1:
            return values
        variances, axes = np.linalg.eigh(values.T @ (self.sample_weight[:, None] * values))
        return values @ axes[:, variances >= 1e-9 * variances[-1]][:, -_MAIN_DIRECTIONS:]

    def _error(self, unexplained: float | Floats, filled: int | Floats) -> Floats:
        # One imaginary unexplained row keeps an exact fit of few rows from looking certain.
        count = max(len(self.rows), self.size) + 1
        return (unexplained + 1 / self.size) / (1 - np.asarray(filled) / count) ** 2


def cells_of(rows: Bits, bits: Term) -> Indices:
    """Return each row's place in the truth table of ``bits``."""
    return row_numbers(rows[:, list(bits)])


def _totals(cells: Indices, num_cells: int, sample_weight: Floats, values: Floats) -> Floats:
    columns = [sample_weight, *(sample_weight * values.T)]
    return np.column_stack([np.bincount(cells, column, num_cells) for column in columns])


def ratio_or_zero(top: Floats, bottom: Floats) -> Floats:
    """Divide, giving zero for the cells that have no rows."""
    return top / np.where(bottom > 0, bottom, np.inf)


@kernel
def sums_by_bit(rows: Bits, cells: Indices, num_cells: int, values: Floats) -> Floats:
    """Sum each column of ``values`` over a cell's rows in which a bit is 1.

    The shape is (cells, columns, bits + 1); the last entry sums over all the cell's rows.
    """
    num_bits = rows.shape[1]
    sums = np.zeros((num_cells, values.shape[1], num_bits + 1))
    for index in range(len(rows)):
        row = rows[index]
        for column in range(values.shape[1]):
            value, target = values[index, column], sums[cells[index], column]
            for bit in range(num_bits):
                target[bit] += value * row[bit]
            target[num_bits] += value
    return sums
