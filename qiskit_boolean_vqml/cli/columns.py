"""Turning a table's text cells into inputs and a target."""

import re
from argparse import Namespace
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from .._utils.arrays import Floats, Indices
from ..estimators.encoding.cells import deliberate_cases, distinct_values, fold, tidy
from .console import listing, note
from .reading import decimal_mark

_MOST_GUESSED_CLASSES = 10
_MOST_CLASSES = 1000
_MARKED_NUMBER = re.compile(r"[+-]?[.,]?\d[\d.,'\u2019\s]*([eE][+-]?\d+)?")
_DECORATED_NUMBER = re.compile(
    r"[+-]?[$€£¥(]\s?[+-]?\d[\d.,]*\)?|[+-]?\d[\d.,]*(\s?[%$€£¥-]|\s[^\W\d]{1,3})"
)


def read_inputs(table: pd.DataFrame, options: Namespace, as_text: Collection[str]) -> pd.DataFrame:
    """Return the columns for the encoder, with numbers in the table's notation converted."""
    columns = {}
    for name, column in table.items():
        places, cells = _distinct_cells(column, options)
        numbers, texts = _read_numbers(cells, name, options, strict=name not in as_text)
        columns[name] = (np.where(np.isnan(numbers), cells, numbers) if texts else numbers)[places]
    return pd.DataFrame({name: pd.Series(c, dtype=c.dtype) for name, c in columns.items()})


def read_target(column: pd.Series, options: Namespace) -> tuple[str, np.ndarray, np.ndarray]:
    """Return the task, which rows have a target, and the targets of those rows."""
    name = str(column.name)
    places, cells = _distinct_cells(column, options)
    is_known = (cells != "")[places]
    if not is_known.any():
        raise ValueError(f"The target {name!r} is empty. Choose another with --target NAME.")
    if options.task == "classification":
        return options.task, is_known, _labels(places[is_known], cells, name, options)

    numbers, _ = _read_numbers(cells, name, options, strict=True)
    is_word = ~np.isfinite(numbers) & (cells != "")
    if not options.task and not _are_quantities(numbers, cells, is_word.sum()):
        return "classification", is_known, _labels(places[is_known], cells, name, options)
    if is_word.any():
        row = np.argmax(is_word[places])
        word = cells[places[row]]
        raise ValueError(
            f"The target {name!r} has {word!r} in data row {column.index[row]}, where regression "
            f"needs a number. Pass --missing {word!r} to leave such rows out, or --task "
            "classification if the values are labels."
        )
    return "regression", is_known, numbers[places[is_known]]


def _are_quantities(numbers: np.ndarray, cells: np.ndarray, num_words: int) -> bool:
    """Guess whether a target is measured; codes such as 007 and a few integers are labels."""
    distinct = np.unique(numbers[np.isfinite(numbers)])
    if len(distinct) <= max(2, num_words) or any(re.match(r"0\d", cell) for cell in cells):
        return False
    return len(distinct) > _MOST_GUESSED_CLASSES or bool((distinct % 1).any())


def _labels(places: Indices, cells: np.ndarray, name: str, options: Namespace) -> np.ndarray:
    """Return each row's label in its class's commonest spelling."""
    counts = np.bincount(places, minlength=len(cells))
    if options.case_sensitive is None and (
        cases := deliberate_cases((tidy(c), n) for c, n in zip(cells, counts, strict=True) if n)
    ):
        raise ValueError(
            f"The target {name!r} has {listing(cases)}, which differ only in case. Pass "
            "--case-sensitive if they are different classes, or --no-case-sensitive if not."
        )
    spellings: dict[str, list[str]] = {}
    labels = cells.copy()
    for place in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]:
        key = re.sub(r"^(-?\d+)\.0+$", r"\1", fold(tidy(cells[place]), options.case_sensitive))
        spellings.setdefault(key, []).append(cells[place])
        labels[place] = spellings[key][0]
    if len(spellings) == 1:
        raise ValueError(
            f"The target {name!r} is {labels[places[0]]!r} in every row, so there is nothing to "
            "learn. Choose another with --target NAME."
        )
    if len(spellings) > np.clip(len(places) // 2, _MOST_GUESSED_CLASSES, _MOST_CLASSES):
        raise ValueError(
            f"The target {name!r} has {len(spellings):,} different labels in {len(places):,} rows, "
            "too many for classes. Choose another with --target NAME, or pass --task regression."
        )
    for group in spellings.values():
        if len(set(group)) > 1:
            note(f"The labels {listing(group)} are one class; --case-sensitive keeps cases apart.")
    totals = pd.Series(counts).groupby(labels).sum()
    if lonely := totals.index[totals == 1].tolist():
        note(f"These labels have only one row each; check their spelling: {listing(lonely)}.")
    if all(re.fullmatch(r"0|-?[1-9][0-9]{0,14}", group[0]) for group in spellings.values()):
        return np.where(counts, labels, "0").astype(np.int64)[places]
    return labels[places]


def _distinct_cells(column: pd.Series, options: Namespace) -> tuple[Indices, np.ndarray]:
    places, distinct = pd.factorize(column.to_numpy(dtype=object))
    cells = np.array([cell.strip() for cell in distinct], dtype=object)
    for marker in options.missing:
        cells[cells == marker] = ""
    return places, cells


def _read_numbers(
    cells: np.ndarray, name: Any, options: Namespace, strict: bool
) -> tuple[Floats, list[str]]:
    """Return each cell's number or NaN, and the texts. ``strict`` refuses other notations."""
    if options.decimal == "," or options.thousands:
        cells = _in_plain_notation(cells, name, options, strict)
    elif strict and options.delimiter == ";" and not options.decimal:
        _check_points_are_decimal(cells, name)
    places, values = distinct_values(cells, name)
    if strict:
        _check_notation(values.numbers, values.texts, name)
    return values.numbers[places], values.texts


def _check_points_are_decimal(cells: np.ndarray, name: str) -> None:
    """Where semicolons part the cells, 1.234 beside 987 may well be over a thousand."""
    if all(re.fullmatch(r"|-?\d{1,3}|-?[1-9]\d{0,2}\.\d{3}", cell) for cell in cells) and (
        example := next((cell for cell in cells if "." in cell), None)
    ):
        raise ValueError(
            f"Column {name!r} has {example!r}. Pass --decimal '.' if that is a decimal point, or "
            "--thousands '.' if it is not."
        )


def _in_plain_notation(
    cells: np.ndarray, name: str, options: Namespace, strict: bool
) -> np.ndarray:
    decimal = decimal_mark(options)
    if decimal == options.thousands:
        raise ValueError(f"--decimal and --thousands must differ, got {decimal!r} for both.")
    group = {" ": r"\s", "'": "['\u2019]", None: "(?!)"}.get(
        options.thousands, f"[{options.thousands}]"
    )
    number = re.compile(rf"[+-]?(\d*|\d{{1,3}}({group}\d{{3}})+)([{decimal}]\d+)?([eE][+-]?\d+)?")
    plain = cells.copy()
    for place, cell in enumerate(cells):
        if number.fullmatch(cell):
            plain[place] = re.sub(group, "", cell).replace(decimal, ".")
        elif strict and re.fullmatch(r"[+-]?\d*\.\d+", cell):
            raise ValueError(
                f"Column {name!r} has {cell!r}, but the decimal mark is ','. Pass --thousands '.' "
                "if points group the digits, or write all numbers in one way."
            )
    return plain


def _check_notation(numbers: Floats, texts: list[str], name: str) -> None:
    """Numbers in another notation would silently become categories."""
    sample = texts[:1000]
    num_distinct = len(sample) + np.isfinite(numbers).sum()
    marked = [
        text
        for text in sample
        if _MARKED_NUMBER.fullmatch(text) and re.search("[.,' \u2019]", text)
    ]
    marked = [text for text in marked if text.count(".") < 2 or re.search(r"\.\d{3}\.\d{3}", text)]
    decorated = [text for text in sample if _DECORATED_NUMBER.fullmatch(text)]
    mostly_numbers = 2 * (len(sample) - len(marked) - len(decorated)) <= num_distinct
    otherwise = (
        f"If these are labels, pass --categorical {name!r} (for a target, --task classification)."
    )
    if marked and mostly_numbers:
        example = max(marked, key=lambda text: len(set(text) - set("0123456789+-")))
        raise ValueError(
            f"Column {name!r} has {example!r}. {_notation_remedy(example)} {otherwise}"
        )
    if decorated and mostly_numbers and num_distinct > _MOST_GUESSED_CLASSES:
        raise ValueError(
            f"Column {name!r} has numbers with units or symbols, such as {decorated[0]!r}. "
            f"Save them as plain numbers. {otherwise}"
        )


def _notation_remedy(text: str) -> str:
    marks = re.findall(r"[.,' ]", text.replace("\u2019", "'"))
    if marks == [","] and re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", text):
        return "Pass --decimal ',' if that is a decimal comma, or --thousands ',' if it is not."
    has_decimal = marks[-1] in ".," and marks.count(marks[-1]) == 1
    flags = [f"--decimal {marks[-1]!r}"] * has_decimal
    flags += [f"--thousands {marks[0]!r}"] * (len(marks) > has_decimal)
    return f"To read it as a number, pass {' '.join(flags)}."
