"""What a table's cells mean: a number, a piece of text, or nothing."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..._utils.arrays import Floats, Indices

_LARGEST_EXACT_INTEGER = 2**53
_FEWEST_DELIBERATE_ROWS = 5
_LEAST_DELIBERATE_SHARE = 0.02
_WORDS = {"true": 1.0, "false": 0.0, "nan": np.nan, "": np.nan}
# Full-width forms, the typographic minus, and characters that have no width.
_TO_ASCII = {code + 0xFEE0: code for code in range(0x21, 0x7F)} | {
    0x2212: "-",
    0x200B: None,
    0xFEFF: None,
}


class Values(NamedTuple):
    """Cells as numbers (NaN where there is none), and the places and spellings of the texts."""

    numbers: Floats
    text_places: Indices
    texts: list[str]


def fold(text: str, case_sensitive: bool) -> str:
    """Return the form that all spellings of one category share."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.translate(_TO_ASCII))
    return text if case_sensitive else text.casefold()


def deliberate_cases(spellings: Iterable[tuple[str, int]]) -> list[str]:
    """Return spellings whose case seems to carry meaning, as in the genotypes AA, Aa and aa.

    ``spellings`` are one column's texts, with their numbers of rows. Case is taken for an accident
    if the other spellings are rare, or if it also varies in an ordinary word, such as Red and RED.
    """
    groups: dict[str, Counter[str]] = defaultdict(Counter)
    for text, rows in spellings:
        groups[fold(text, False)][fold(text, True)] += rows
    found: list[str] = []
    for key, counts in groups.items():
        if len(counts) == 1:
            continue
        is_word = len(set(filter(str.isalpha, key))) > 2
        if is_word and all(map(_is_cased_as_prose, counts)):
            return []
        others = counts.total() - max(counts.values())
        fewest = max(_FEWEST_DELIBERATE_ROWS, _LEAST_DELIBERATE_SHARE * counts.total())
        if others >= fewest or len(groups) == 1:
            found = found or sorted(counts)
    return found


def _is_cased_as_prose(text: str) -> bool:
    return all(word.isupper() or word[1:] == word[1:].lower() for word in re.split(r"[\W_]+", text))


def distinct_values(column: Any, name: str) -> tuple[Indices, Values]:
    """Return each cell's place among the column's distinct values, and those values.

    The last value, which place -1 reaches, stands for a missing cell.
    """
    if getattr(column.dtype, "storage", None) == "python":  # hashes faster as plain objects
        column = np.asarray(column)
    try:
        places, distinct = pd.factorize(column)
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
            return places, Values(np.append(numbers, np.nan), np.empty(0, np.int64), [])
    if pd.api.types.infer_dtype(distinct, skipna=False) != "string":
        spellings = [cell.decode() if isinstance(cell, bytes) else str(cell) for cell in distinct]
        distinct = np.array(spellings, dtype=object)
    return places, _parse(np.append(distinct.astype(object), ""))


def _parse(spellings: np.ndarray) -> Values:
    numbers = pd.to_numeric(spellings, errors="coerce").astype(np.float64)
    # Long serial numbers would collide as floats.
    for place in np.flatnonzero(np.abs(numbers) >= _LARGEST_EXACT_INTEGER).tolist():
        if spellings[place].strip().lstrip("+-").isdecimal():
            numbers[place] = np.nan
    text_places, texts = [], []
    for place in np.flatnonzero(np.isnan(numbers)).tolist():
        plain = text = tidy(spellings[place])
        if not spellings[place].isascii() and (plain := text.translate(_TO_ASCII)).isascii():
            numbers[place] = pd.to_numeric(plain, errors="coerce")
            if not np.isnan(numbers[place]):
                continue
        if (number := _WORDS.get(plain.lower())) is None:
            text_places.append(place)
            texts.append(text)
        else:
            numbers[place] = number
    return Values(numbers, np.array(text_places, np.int64), texts)


def tidy(text: str) -> str:
    """Remove stray spaces."""
    return " ".join(text.split())


def format_number(number: float) -> str:
    """Write a number exactly, and a whole one without a decimal point."""
    return repr(float(number) + 0.0).removesuffix(".0")
