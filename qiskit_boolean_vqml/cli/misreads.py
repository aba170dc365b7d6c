"""Signs that a file was not read as it was meant, and the options that would read it."""

import csv
import re
from argparse import Namespace
from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from ..estimators.encoding.cells import tidy
from .console import listing, note

_DELIMITERS = {",": "','", ";": "';'", "\t": "tab", "|": "'|'"}
_WORKBOOKS = (".xlsx", ".xlsm")
_NUMBER = re.compile(r"[+-]?\d*[.,]?\d+(e[+-]?\d+)?", re.IGNORECASE)
_TOTAL = re.compile(r"((grand|sub) ?)?(totals?|sum|average|mean):?", re.IGNORECASE)
_ROWS_INSPECTED = 200
_NOT_TEXT = (
    "It holds zero bytes: pass --encoding utf-16-le if it is UTF-16 text, or name it .xlsx if it "
    "is a workbook."
)


def check_header_is_not_data(table: pd.DataFrame, path: Path, options: Namespace) -> None:
    """Refuse a table whose column names look like one more row."""
    names = list(table.columns)
    counting = ([str(i) for i in range(start, start + len(names))] for start in (0, 1))
    if options.header is not None or names in counting:
        return

    def is_like_data(name: str) -> bool:
        cells = table[name].to_numpy()[:_ROWS_INSPECTED]
        return bool(_NUMBER.fullmatch(name)) or name in map(tidy, cells)

    if is_like_data(names[-1]) and 2 * sum(map(is_like_data, names)) > len(names):
        raise ValueError(
            f"The first row of {path} looks like data: {listing(names)}. Pass --no-header if the "
            "table has no column names, or --header if these are its names."
        )


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in _WORKBOOKS


def delimiter_of(path: Path, options: Namespace) -> str:
    return options.delimiter or ("\t" if ".tsv" in map(str.lower, path.suffixes) else ",")


def title_remedy(grid: pd.DataFrame, path: Path, options: Namespace) -> str:
    filled = (grid.head(_ROWS_INSPECTED).map(str.strip) != "").sum(axis=1)
    general = "Name it; or pass --skip-rows N if a title comes first, or --no-header."
    if filled.iloc[0] > 1:
        return general
    if is_workbook(path):
        return f"If a title comes first, pass --skip-rows {options.skip_rows + filled.idxmax()}."
    return layout_remedy(path, options) or general


def check_cells(grid: pd.DataFrame, path: Path, options: Namespace) -> None:
    """Catch what parses without being a table: binary data, and rows between two stray quotes."""
    if any("\0" in line for line in _first_lines(path, options)):
        raise ValueError(f"{path} cannot be read. {_NOT_TEXT}")
    delimiter = delimiter_of(path, options)
    for _, column in grid.items():
        cells = column.to_numpy()
        for cell in cells if "\n" in "".join(cells) else ():
            if 0 < cell.count("\n") * (grid.shape[1] - 1) <= cell.count(delimiter):
                note(
                    f"The cell {cell!r:.60} spans {len(cell.splitlines()):,} lines that look like "
                    "rows. If they are rows, remove the stray quote before it."
                )
                break


def check_columns_are_split(grid: pd.DataFrame, path: Path, options: Namespace) -> None:
    """Refuse text that another delimiter would split; decimal commas can make it look whole."""
    lines = ["".join(row) for row in grid.head(_ROWS_INSPECTED).to_numpy()]
    delimiter = delimiter_of(path, options)
    for mark, spelling in _DELIMITERS.items():
        if grid.shape[1] > 1 and delimiter in (mark, "\t"):  # no tab or quote is there by chance
            continue
        counts = [line.count(mark) for line in lines]
        is_everywhere = min(counts, default=0) > 0
        if is_everywhere or (grid.shape[1] == 1 and 2 * np.count_nonzero(counts) > len(lines)):
            remedy = layout_remedy(path, options) or f"Pass --delimiter {spelling}."
            raise ValueError(
                f"The columns of {path} are not split. {remedy} If the cells do hold {spelling}, "
                f"pass --delimiter {_DELIMITERS[delimiter]}."
            )


def check_header_comes_once(grid: pd.DataFrame, path: Path) -> None:
    same = np.arange(1, len(grid))
    for _, column in grid.items():
        cells = column.to_numpy()
        same = same[cells[same] == cells[0]]
    if len(same):
        raise ValueError(
            f"Data row {same[0]} of {path} repeats the first row. Delete the repeated header, or "
            "pass --no-header if the first row is data."
        )


def check_header_has_one_row(table: pd.DataFrame, path: Path) -> None:
    """Refuse a first row of units or descriptions: text above numbers, and nothing like data."""
    texts_above_numbers = []
    for cells in zip(*table.head(_ROWS_INSPECTED).to_numpy(), strict=True):
        first, *rest = map(str.strip, cells)
        if first and (first in rest or _NUMBER.fullmatch(first)):
            return
        if first and any(rest) and all(_NUMBER.fullmatch(cell) for cell in rest if cell):
            texts_above_numbers.append(first)
    if texts_above_numbers:
        raise ValueError(
            f"The row under the header of {path} has {listing(texts_above_numbers, 3)} above "
            "numbers, like units. Delete that row, or pass --header if it is data."
        )


def check_footer(table: pd.DataFrame, path: Path) -> None:
    """Refuse last rows that are totals, or notes with only a first cell."""
    tail = table.tail(_ROWS_INSPECTED).to_numpy()
    first_cells = Counter(tail[:, 0])
    count = 0
    for first, *rest in tail[:0:-1]:
        is_note = len(rest) > 1 and not "".join(rest).strip()
        if first_cells[first] > 1 or not (is_note or _TOTAL.fullmatch(first.strip())):
            break
        count += 1
    if count:
        raise ValueError(
            f"{path} ends with totals or notes, from {tail[-count, 0]!r} on. Pass --skip-footer "
            f"{count} to leave them out, or --skip-footer 0 if they are data."
        )


def _first_lines(path: Path, options: Namespace) -> list[str]:
    with path.open(encoding=options.encoding, errors="replace") as file:
        return [line[: csv.field_size_limit()] for line in islice(file, _ROWS_INSPECTED)]


def layout_remedy(path: Path, options: Namespace) -> str | None:
    """For an error message: name the options under which the first lines would line up."""
    lines = _first_lines(path, options)
    if any("\0" in line for line in lines):
        return _NOT_TEXT
    layouts = []
    for delimiter in _DELIMITERS:
        rows = [next(csv.reader([line], delimiter=delimiter), []) for line in lines]
        widths = Counter(len(row) for row in rows if len(row) > 1)
        for width, count in widths.most_common(1):
            is_header = (len(row) == width and sum(map(bool, row)) > 1 for row in rows)
            start = next((line for line, found in enumerate(is_header) if found), 0)
            layouts.append((count, width, delimiter, start))
    if not layouts:
        return None
    _, width, delimiter, start = max(layouts)
    is_one_short = start == 1 and lines[0].count(delimiter) == width - 2 > 0
    if is_one_short and delimiter == delimiter_of(path, options):
        return (
            "Its first line is one cell short. If the rows start with a label, put a delimiter "
            "before the header; if that line is a title, pass --skip-rows 1."
        )
    causes, flags = [], []
    if delimiter != delimiter_of(path, options):
        causes.append(f"its delimiter is {_DELIMITERS[delimiter]}")
        flags.append(f"--delimiter {_DELIMITERS[delimiter]}")
    if start > options.skip_rows:
        causes.append(f"its header is on line {start + 1}, below a title")
        flags.append(f"--skip-rows {start}")
    return f"It seems {' and '.join(causes)}: pass {' '.join(flags)}." if flags else None
