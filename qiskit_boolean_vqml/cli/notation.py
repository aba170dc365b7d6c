"""Rewriting numbers that have a decimal comma or grouped digits as plain text."""

import re
from argparse import Namespace
from collections.abc import Collection

import numpy as np
import pandas as pd

from .._utils.arrays import Floats, Indices
from ..estimators.encoding.cells import distinct_values
from .console import note

_CELLS_INSPECTED = 1000
_MOST_LABELS_WITH_UNITS = 10
_GROUP_MARKS = {".": r"[,'\u2019\s]", ",": r"[.'\u2019\s]"}  # for each decimal mark
_WITH_UNIT = re.compile(
    r"[+-]?[$€£¥(]\s?[+-]?\d[\d.,]*\)?|[+-]?\d[\d.,]*(\s?[%$€£¥-]|\s[^\W\d]{1,3})"
)
_IF_LABELS = "If they are labels, pass --categorical {!r} (for a target, --task classification)."


def plain_cells(table: pd.DataFrame, options: Namespace, labels: Collection[str]) -> pd.DataFrame:
    """Return the cells as written, but for outer spaces, missing values and other notations.

    The columns ``labels`` are rewritten only as the options ask, and never refused.
    """
    codes, cells = {}, {}
    for name, column in table.items():
        codes[name], cells[name] = distinct_cells(column, options)
    numeric = {n: cells[n] for n in table if n not in labels and _holds_numbers(cells[n], n)}
    decimal = _decimal_mark(numeric, options)
    given = {" ": r"\s", "'": "['\u2019]", ".": r"\.", ",": ","}.get(options.thousands, "(?!)")
    for name in table:
        marks = (decimal, _GROUP_MARKS[decimal]) if name in numeric else (options.decimal, given)
        cells[name] = _rewritten(cells[name], marks[0] or ".", marks[1])
    columns = {name: cells[name][codes[name]] for name in table}
    return pd.DataFrame(columns, index=table.index, dtype=object)


def distinct_cells(column: pd.Series, options: Namespace) -> tuple[Indices, np.ndarray]:
    """Return each row's index among the distinct cells, and those without outer spaces."""
    codes, distinct = pd.factorize(column.to_numpy(dtype=object))
    cells = np.array(list(map(str.strip, distinct)), dtype=object)
    for marker in options.missing:
        cells[cells == marker] = ""
    if (cells == distinct).all():
        return codes, cells
    merged, cells = pd.factorize(cells)
    return merged[codes], cells


def numbers_in(column: pd.Series) -> Floats:
    """Return the number in each plain cell, or NaN."""
    codes, values = distinct_values(column, str(column.name))
    return values.numbers[codes]


def _number(decimal: str, group: str) -> re.Pattern[str]:
    lakhs = r"(?:,\d\d)*" * (decimal == ".")
    whole = rf"(?:\d*|[1-9]\d{{0,2}}{lakhs}(?:{group}\d{{3}})+)"
    return re.compile(rf"[+\u2212-]?(?=.?\d){whole}(?:[{decimal}]\d*)?(?:[eE][+-]?\d+)?")


_NUMBERS = {decimal: _number(decimal, group) for decimal, group in _GROUP_MARKS.items()}


def _holds_numbers(cells: np.ndarray, name: str) -> bool:
    """Tell whether half of the distinct cells are numbers, and refuse numbers with units."""
    sample = [cell for cell in cells[:_CELLS_INSPECTED] if cell]
    texts = [cell for cell in sample if not any(n.fullmatch(cell) for n in _NUMBERS.values())]
    units = list(filter(_WITH_UNIT.fullmatch, texts))
    if units and len(sample) > max(_MOST_LABELS_WITH_UNITS, 2 * (len(texts) - len(units))):
        raise ValueError(
            f"Column {name!r} has numbers with units or symbols, such as {units[0]!r}. Save them "
            f"as plain numbers. {_IF_LABELS.format(name)}"
        )
    return 2 * len(texts) <= len(sample)


def _decimal_mark(columns: dict[str, np.ndarray], options: Namespace) -> str:
    """Return the decimal mark with which all of the table's numbers can be read."""
    examples: dict[str, tuple[str, str]] = {}  # a number that only this mark reads, or "either"
    # Where semicolons part the cells, 1.234 may well be over a thousand.
    doubtful = ".," if options.delimiter == ";" or options.decimal == "," else ","
    has_commas = any("," in "".join(cells) for cells in columns.values())
    for name, cells in columns.items() if has_commas or "." in doubtful else ():
        for cell in cells:
            if "," in cell or "." in cell:
                marks = [mark for mark, number in _NUMBERS.items() if number.fullmatch(cell)]
                if len(marks) == 1 or (marks and any(mark in cell for mark in doubtful)):
                    examples.setdefault(marks[0] if len(marks) == 1 else "either", (name, cell))
    decimal = options.decimal or ("," if "," in examples and "." not in examples else ".")
    if (other := ".,".replace(decimal, "")) in examples:
        name, cell = examples[other]
        raise ValueError(
            f"Column {name!r} has {cell!r}, but the table's decimal mark is {decimal!r}. "
            + (
                "Write all numbers in one way"
                if decimal in examples
                else f"Pass --decimal {other!r}"
            )
            + f". {_IF_LABELS.format(name)}"
        )
    if not options.decimal and list(examples) == ["either"]:
        name, cell = examples["either"]
        mark = "," if "," in cell else "."
        raise ValueError(
            f"Column {name!r} has {cell!r}. Pass --decimal {mark!r} if {mark!r} is the decimal "
            f"mark, or --thousands {mark!r} if it groups the digits. {_IF_LABELS.format(name)}"
        )
    if not options.decimal and decimal == ",":
        name, cell = examples[","]
        note(f"Numbers such as {cell!r} are read with a decimal comma. {_IF_LABELS.format(name)}")
    return decimal


def _rewritten(cells: np.ndarray, decimal: str, group: str) -> np.ndarray:
    if decimal == "." and not re.search(group, "".join(cells)):
        return cells
    is_number, ungroup = _number(decimal, group).fullmatch, re.compile(group).sub
    plain = [ungroup("", cell).replace(decimal, ".") if is_number(cell) else cell for cell in cells]
    return np.array(plain, dtype=object)
