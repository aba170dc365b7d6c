"""Texts such as ``0101`` or ``ACGT``, in which each position is a column of its own."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pandas as pd

from ..._utils.arrays import Indices
from .cells import Values, parse

_AMINO_ACIDS = frozenset("ACDEFGHIKLMNPQRSTVWYX*-.")
_MAX_LETTERS, _MAX_DIGITS = 12, 5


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
    is_varied = count > 2 * len(alphabet)
    if not any(map(str.isdigit, alphabet)):
        is_protein = alphabet <= _AMINO_ACIDS and count > 20
        return length if is_protein or (is_varied and len(alphabet) <= _MAX_LETTERS) else 0
    # Round prices and years have few digits too, but they are short and start with no zero.
    is_padded = any(cell.startswith("0") for cell in cells)
    is_no_number = is_padded or (count > 16 and (length > 7 or "0" not in alphabet))
    has_few_digits = len(alphabet) <= _MAX_DIGITS or (is_padded and length > 20)
    is_sequence = alphabet <= set("0123456789?") and is_varied and is_no_number and has_few_digits
    return length if is_sequence else 0


def by_position(indices: Indices, values: Values, length: int) -> Iterator[tuple[Indices, Values]]:
    """Split what :func:`distinct_values` returns. A cell of another length is missing."""
    spellings = values.spellings()
    spellings[[len(text) != length for text in spellings] | pd.isna(values.keys(True))] = ""
    for characters in spellings.astype(f"U{length}").view(np.uint32).reshape(-1, length).T:
        symbols, distinct = pd.factorize(characters)
        written = [chr(point) if point else "" for point in distinct.tolist()]
        yield symbols[indices], parse(np.array([*written, ""], dtype=object))
