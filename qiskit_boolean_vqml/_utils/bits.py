"""Rows of bits: the whole cube, packed words and distinct rows."""

import numpy as np
from numpy.typing import NDArray

from .arrays import Bits, Indices, Inputs


def cube(num_bits: int, start: int = 0, stop: int | None = None) -> Bits:
    """Return rows ``start`` to ``stop`` of the truth table; bit j of row i is ``(i >> j) & 1``."""
    numbers = np.arange(start, 2**num_bits if stop is None else stop, dtype="<u8")
    return np.unpackbits(numbers[:, None].view(np.uint8), axis=1, count=num_bits, bitorder="little")


def unpack_numbers(numbers: np.ndarray, num_bits: int) -> Indices:
    """Undo `row_numbers`, with a last axis for the bits."""
    return np.asarray(numbers)[..., None] >> np.arange(num_bits) & 1


def row_numbers(rows: np.ndarray) -> Indices:
    """Return the truth-table index of each row of bits, which undoes `cube`."""
    return np.einsum("...j,j->...", rows, 1 << np.arange(rows.shape[-1]))


def pack_rows(rows: Bits) -> NDArray[np.uint64]:
    """Return each row as 64-bit words, with bit j at index ``j % 64`` of word ``j // 64``."""
    packed = np.zeros((len(rows), 8 * max(1, -(-rows.shape[1] // 64))), dtype=np.uint8)
    packed[:, : -(-rows.shape[1] // 8)] = np.packbits(rows, axis=1, bitorder="little")
    return packed.view("<u8")


def distinct_rows(rows: Inputs) -> tuple[Inputs, Indices]:
    """Return the distinct rows, and each row's index among them. Bits get truth-table order."""
    words = (
        rows
        if rows.dtype.kind == "f" and rows.shape[1]
        else pack_rows(rows.astype(np.uint8, copy=False))
    )
    order = np.argsort(words[:, 0]) if words.shape[1] == 1 else np.lexsort(words.T)
    words = words[order]
    is_new = np.ones(len(rows), dtype=bool)
    is_new[1:] = (words[1:] != words[:-1]).any(axis=1)
    indices = np.empty(len(rows), dtype=np.int64)
    indices[order] = np.cumsum(is_new) - 1
    return rows.take(order[is_new], axis=0), indices
