"""Texts such as ``0101`` or ``ACGT``, in which each position is a column of its own."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pandas as pd

from ..._utils.arrays import Indices
from .cells import Values, parse

_AMINO_ACIDS = frozenset("ACDEFGHIKLMNPQRSTVWYX*-.")
_SMALL_ALPHABET = 6


def sequence_length(values: Values) -> int:
    """Return the length of a column's sequences, or 0 if it holds something else.

    Sequences have one length, and many of them are spelled from a few symbols or from the amino
    acids. Words, postcodes and identifiers need more symbols, or mix letters with digits.
    """
    if values.written is None or len(values.written) < 6:
        return 0
    sample = set(values.spellings(slice(0, -1, 1 + len(values.written) // 1000))) - {""}
    [(length, count)] = Counter(map(len, sample)).most_common(1) or [(0, 0)]
    if length < 3 or count < 0.9 * len(sample):
        return 0
    cells = [cell for cell in sample if len(cell) == length]
    symbols = Counter("".join(cells).upper())
    alphabet = {symbol for symbol, uses in symbols.items() if uses > 0.002 * symbols.total()}
    if any(map(str.isdigit, alphabet)):
        is_padded = any(cell.startswith("0") for cell in cells)
        is_plain = alphabet <= set("0123456789?") and (is_padded or count > 16)
        return length if is_plain and len(alphabet) < min(_SMALL_ALPHABET, count / 2) else 0
    is_protein = alphabet <= _AMINO_ACIDS and count > 20
    is_simple = len(alphabet) <= _SMALL_ALPHABET and count > 2 * len(alphabet)
    return length if is_protein or is_simple else 0


def by_position(indices: Indices, values: Values, length: int) -> Iterator[tuple[Indices, Values]]:
    """Split what :func:`distinct_values` returns. A cell of another length is missing."""
    spellings = values.spellings()
    spellings[[len(text) != length for text in spellings] | pd.isna(values.keys(True))] = ""
    for characters in spellings.astype(f"U{length}").view(np.uint32).reshape(-1, length).T:
        symbols, distinct = pd.factorize(characters)
        written = [chr(point) if point else "" for point in distinct.tolist()]
        yield symbols[indices], parse(np.array([*written, ""], dtype=object))
