"""Values of a sum of parities on many rows, in cache-sized pieces."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from .._utils.arrays import Bits, Floats, Indices
from .._utils.bits import row_numbers
from .._utils.limits import MAX_TABLE_BITS
from .terms import TermBlock, starts_of_runs
from .walsh import walsh_hadamard

_TABLE_ENTRY_COST = 16  # in units of one term on one row
_PIECE = 1 << 17  # floats in one working array
_PREFIXES = 512
_DENSE_FILL = 1 / 12  # BLAS beats a sparse product above this


def evaluate_blocks(blocks: Sequence[TermBlock], rows: Bits) -> Floats:
    """Return the sum of the terms in sorted ``blocks`` on each row."""
    is_used = np.zeros(rows.shape[1], dtype=bool)
    for bits, _ in blocks:
        is_used[bits] = True
    columns = np.flatnonzero(is_used)
    index_of = np.cumsum(is_used) - 1
    blocks = [(index_of[bits], values) for bits, values in blocks]
    work = len(rows) * sum(len(values) for _, values in blocks)
    if len(columns) <= MAX_TABLE_BITS and _TABLE_ENTRY_COST << len(columns) <= work:
        table = np.zeros(1 << len(columns))
        for bits, values in blocks:
            table[(1 << bits).sum(axis=1)] = values
        return look_up(walsh_hadamard(table), rows, columns)

    result = np.full(len(rows), sum(values[0] for bits, values in blocks if not bits.size), float)
    factors = [factor for block in blocks if block[0].size for factor in _factorise(*block)]
    step = max(256, _PIECE // max([1, *(max(matrix.shape) for *_, matrix in factors)]))
    for start in range(0, len(rows) if factors else 0, step):
        signs = 1 - 2 * rows[start : start + step].T[columns].view(np.int8)
        signs = np.ascontiguousarray(signs)
        for prefixes, last_bits, matrix in factors:
            parities = signs[prefixes].prod(axis=0, dtype=np.int8)
            sums = matrix @ signs[last_bits].astype(np.float64)
            result[start : start + step] += np.einsum("pr,pr->r", parities.astype(float), sums)
    return result


def _factorise(bits: Indices, values: Floats) -> list[tuple[Indices, Indices, Floats | csr_array]]:
    """Write a block as matrices from last bits to prefixes, so that shared prefixes cost once."""
    starts = np.append(np.flatnonzero(starts_of_runs(bits[:, :-1])), len(bits))
    factors = []
    for first in range(0, len(starts) - 1, _PREFIXES):
        bounds = starts[first : first + _PREFIXES + 1]
        span = slice(bounds[0], bounds[-1])
        last_bits, inverse = np.unique(bits[span, -1], return_inverse=True)
        shape = (len(bounds) - 1, len(last_bits))
        matrix = csr_array((values[span], inverse, bounds - bounds[0]), shape=shape)
        if len(inverse) >= _DENSE_FILL * shape[0] * shape[1]:
            matrix = matrix.toarray()
        factors.append((bits[bounds[:-1], :-1].T, last_bits, matrix))
    return factors


def look_up(truth_table: Floats, rows: Bits, columns: Indices | slice) -> Floats:
    """Return each row's entry in a truth table over the given ``columns``."""
    result = np.empty(len(rows))
    step = _PIECE // 32
    for start in range(0, len(rows), step):
        result[start : start + step] = truth_table[row_numbers(rows[start : start + step, columns])]
    return result
