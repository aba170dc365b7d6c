"""Which diagonals a Hermitian matrix with given eigenvalues can have, and how to get one."""

from bisect import bisect_left

import numpy as np
from scipy.optimize import isotonic_regression

from ..._utils.arrays import Floats


def closest_diagonal(values: Floats, eigenvalues: Floats) -> Floats:
    """Project ``values`` onto the vectors that the ascending ``eigenvalues`` majorise.

    Example:
        >>> closest_diagonal(np.array([3.0, 0.0]), np.array([-1.0, 1.0])).tolist()
        [1.0, -1.0]
    """
    order = np.argsort(values, kind="stable")
    ascending = values[order]
    blocks = isotonic_regression(ascending - eigenvalues).blocks
    starts, sizes = blocks[:-1], np.diff(blocks)

    def block_means(vector: Floats) -> Floats:
        return np.repeat(np.add.reduceat(vector, starts) / sizes, sizes)

    # In this order, values far larger than the eigenvalues cost the result no digits.
    offsets = ascending - np.repeat(ascending[starts], sizes)
    projection = np.empty_like(values)
    projection[order] = offsets - block_means(offsets) + block_means(eigenvalues)
    return projection


def basis_with_diagonal(diagonal: Floats, eigenvalues: Floats) -> Floats:
    """Return an orthogonal Q such that ``Q diag(eigenvalues) Q^T`` has the given diagonal.

    The ascending ``eigenvalues`` must majorise it. Each Givens rotation mixes the two remaining
    directions whose values lie on either side of one entry, and so settles that entry.
    """
    basis = np.eye(len(diagonal))
    values, rows = eigenvalues.tolist(), list(range(len(diagonal)))
    order = np.argsort(diagonal, kind="stable")
    settled = np.empty(len(diagonal), dtype=np.int64)
    for entry in order[:-1]:
        target = float(diagonal[entry])
        upper = min(max(bisect_left(values, target), 1), len(values) - 1)
        low, high = values[upper - 1], values[upper]
        share = min(max((target - low) / (high - low), 0.0), 1.0) if high > low else 0.0
        cosine, sine = (1 - share) ** 0.5, share**0.5
        pair = rows[upper - 1 : upper + 1]
        basis[pair] = np.array([[cosine, sine], [-sine, cosine]]) @ basis[pair]
        values[upper] = max(low, high - share * (high - low))
        del values[upper - 1]
        settled[entry] = rows.pop(upper - 1)
    settled[order[-1]] = rows[0]
    return basis[settled]
