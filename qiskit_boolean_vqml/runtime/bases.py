"""Which Paulis can be read from the same shots, and the products that give their covariances."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from .._utils.arrays import Floats, Indices

# A Pauli string as two masks: the qubits with an X part, and those with a Z part.
Masks = tuple[int, int]
INDEPENDENT = -2


@lru_cache(256)
def group_by_basis(
    paulis: frozenset[Masks],
) -> tuple[list[tuple[Masks, ...]], dict[Masks, tuple[int, int]]]:
    """Put each Pauli, the longest first, into the first basis that can read it.

    Returns:
        The Paulis of each basis, and for each Pauli its basis and its index there.
    """
    bases: list[Masks] = []
    groups: list[list[Masks]] = []
    indices = {}
    for x, z in sorted(paulis, key=lambda pauli: (-(pauli[0] | pauli[1]).bit_count(), pauli)):
        fits = (
            index
            for index, (bx, bz) in enumerate(bases)
            if not (x | z) & (bx | bz) & (x ^ bx | z ^ bz)
        )
        index = next(fits, len(bases))
        if index == len(bases):
            bases.append((0, 0))
            groups.append([])
        bases[index] = bases[index][0] | x, bases[index][1] | z
        indices[x, z] = index, len(groups[index])
        groups[index].append((x, z))
    return [tuple(group) for group in groups], indices


def with_products(
    terms: tuple[Masks, ...], cones: Sequence[int] | None = None
) -> tuple[tuple[Masks, ...], Indices]:
    """Return one basis's terms followed by their new pairwise products.

    The second result gives the index of each pair's product, or -1 for the identity. Given each
    term's light cone as a mask, pairs whose cones do not meet are left out, as ``INDEPENDENT``.
    """
    index = {(0, 0): -1} | {pauli: position for position, pauli in enumerate(terms)}
    listed = list(zip(terms, cones or [1] * len(terms), strict=True))
    table = [
        [
            index.setdefault((x ^ other_x, z ^ other_z), len(index) - 1)
            if cone & other_cone
            else INDEPENDENT
            for (x, z), cone in listed
        ]
        for (other_x, other_z), other_cone in listed
    ]
    return tuple(index)[1:], np.array(table)


def covariances(raw: Floats, raw_products: Floats, stds: Floats) -> Floats:
    """Return the covariances of terms that are read from the same shots.

    The readings before any mitigation give the correlations, and ``stds`` gives their size.

    Args:
        raw: The terms' unmitigated values, shaped (..., terms).
        raw_products: Those of their products, shaped (..., terms, terms).
        stds: The terms' standard errors, shaped like ``raw``.
    """
    spread = raw_products - raw[..., None] * raw[..., None, :]
    widths = np.sqrt(1 - raw**2)
    units = np.divide(stds, widths, out=np.zeros_like(stds), where=widths > 0)
    result = spread * units[..., None] * units[..., None, :]
    diagonal = np.arange(raw.shape[-1])
    result[..., diagonal, diagonal] = stds**2
    return result
