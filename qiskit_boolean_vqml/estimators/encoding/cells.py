"""What a table's cells mean: a number, a piece of text, or nothing."""

import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..._utils.arrays import Floats, Indices

_LARGEST_EXACT_INTEGER = 2**53
_WORDS = {"true": 1.0, "false": 0.0, "nan": np.nan, "": np.nan}
# Full-width forms, the typographic minus, and characters that have no width.
_TO_ASCII = {code + 0xFEE0: code for code in range(0x21, 0x7F)} | {
    0x2212: "-",
    0x200B: None,
    0xFEFF: None,
}


class Values(NamedTuple):
    """A column's distinct cells.

    Attributes:
        numbers: Each cell's number, or NaN.
        text_indices: Which cells are texts. Those that are neither are missing.
        texts: Those texts, without stray spaces.
        written: Each cell as it was written, or None in a column of a numeric type.
    """

    numbers: Floats
    text_indices: Indices = np.empty(0, np.int64)
    texts: Sequence[str] = ()
    written: np.ndarray | None = None

    def spellings(self, indices: Any = slice(None)) -> np.ndarray:
        """Return cells as text, with their case and their zeros but no stray spaces."""
        if self.written is None:
            return np.array(list(map(format_number, self.numbers[indices])), dtype=object)
        return np.array([fold(tidy(cell), True) for cell in self.written[indices]], dtype=object)

    def keys(self, case_sensitive: bool) -> np.ndarray:
        """Return what all spellings of each cell share: a number, a folded text or None."""
        keys = self.numbers.astype(object)
        keys[np.isnan(self.numbers)] = None
        keys[self.text_indices] = [fold(text, case_sensitive) for text in self.texts]
        return keys


def fold(text: str, case_sensitive: bool) -> str:
    """Return the form that all spellings of one category share."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.translate(_TO_ASCII))
    return text if case_sensitive else text.casefold()


def distinct_values(column: Any, name: str) -> tuple[Indices, Values]:
    """Return each cell's index among the column's distinct values, and those values.

    The last value, which index -1 reaches, stands for a missing cell.
    """
    if getattr(column.dtype, "storage", None) == "python":  # hashes faster as plain objects
        column = np.asarray(column)
    try:
        indices, distinct = pd.factorize(column)
    except TypeError as error:
        raise TypeError(
            f"Column {name!r} holds an {error}. Each cell of the argument must be a string, "
            "a number, a boolean or missing."
        ) from None
    distinct = np.asarray(distinct)
    if distinct.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, in column {name!r}. Split it into reals.")
    if distinct.dtype.kind in "biuf":
        numbers = distinct.astype(np.float64)
        if distinct.dtype.kind == "f" or (np.abs(numbers) < _LARGEST_EXACT_INTEGER).all():
            return indices, Values(np.append(numbers, np.nan))
    if pd.api.types.infer_dtype(distinct, skipna=False) == "string":
        return indices, parse(np.append(distinct.astype(object), ""))
    written = [cell.decode() if isinstance(cell, bytes) else str(cell) for cell in distinct]
    spellings = np.array([*written, ""], dtype=object)
    values = parse(spellings)
    for index in np.flatnonzero(~np.isnan(values.numbers)).tolist():
        if not isinstance(distinct[index], str | bytes):  # 1, 1.0 and True have one spelling
            spellings[index] = format_number(values.numbers[index])
    return indices, values


def parse(spellings: np.ndarray) -> Values:
    """Read an array of ``str`` objects. Model files rely on these rules, so they are fixed."""
    numbers = pd.to_numeric(spellings, errors="coerce").astype(np.float64)
    # Long serial numbers would collide as floats.
    for index in np.flatnonzero(np.abs(numbers) >= _LARGEST_EXACT_INTEGER).tolist():
        if spellings[index].strip().lstrip("+-").isdecimal():
            numbers[index] = np.nan
    text_indices, texts = [], []
    for index in np.flatnonzero(np.isnan(numbers)).tolist():
        plain = text = tidy(spellings[index])
        if not spellings[index].isascii() and (plain := text.translate(_TO_ASCII)).isascii():
            numbers[index] = pd.to_numeric(plain, errors="coerce")
            if not np.isnan(numbers[index]):
                continue
        if (number := _WORDS.get(plain.lower())) is None:
            text_indices.append(index)
            texts.append(text)
        else:
            numbers[index] = number
    return Values(numbers, np.array(text_indices, np.int64), texts, spellings)


def tidy(text: str) -> str:
    """Remove stray spaces."""
    return " ".join(text.split())


def format_number(number: float) -> str:
    """Write a number exactly, and a whole one without a decimal point."""
    return repr(float(number) + 0.0).removesuffix(".0")
