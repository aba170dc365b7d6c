"""Reading a table file as text cells under their column names."""

import re
from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ..estimators.encoding.cells import fold, tidy
from .console import listing, note, suggestion
from .parsing import ROWS_INSPECTED, parse_file

_NUMBER = re.compile(r"[+-]?\d*[.,]?\d+(e[+-]?\d+)?", re.IGNORECASE)
_TOTAL = re.compile(r"((grand|sub) ?)?(totals?|sum|average|mean):?", re.IGNORECASE)


def read_table(path: Path, options: Namespace) -> pd.DataFrame:
    """Return the cells as written, without blank rows, indexed by data row from 1."""
    options.decimal = options.decimal or {".": ",", ",": "."}.get(options.thousands)
    if options.thousands and options.decimal == options.thousands:
        raise ValueError(f"--decimal and --thousands must differ, got {options.decimal!r} twice.")
    grid = _without_blanks(parse_file(path, options))
    grid = grid.iloc[: max(0, len(grid) - (options.skip_footer or 0))]
    if options.header is False:
        # Position is all that names a column here, so an empty one keeps its place.
        positions = range(max(grid.columns, default=-1) + 1)
        table = grid.reindex(columns=positions, fill_value="").add_prefix("x")
    else:
        table = _under_header(grid, path, options) if len(grid) else grid
    if table.empty:
        raise ValueError(f"{path} has no rows of data.")
    table.index = pd.RangeIndex(1, len(table) + 1)
    if options.skip_footer is None:
        _check_footer(table, path)
    return table


def find_column(table: pd.DataFrame, name: str, option: str) -> str:
    """Return the column that an option names."""
    (found,) = match_columns(table, [name])
    if found is None:
        raise ValueError(
            f"{option} names the column {name!r}, but the table has {listing(list(table))}."
            + suggestion(name, table.columns)
        )
    return found


def match_columns(table: pd.DataFrame, names: Sequence[str]) -> list[str | None]:
    """Return the column of each name, or the only other one that differs in case and spaces."""
    spare: dict[str, list[str]] = {}
    for column in set(table.columns) - set(names):
        spare.setdefault(fold(column, False), []).append(column)
    found = ([name] if name in table else spare.get(fold(tidy(name), False), []) for name in names)
    return [columns[0] if len(columns) == 1 else None for columns in found]


def check_header_is_not_data(table: pd.DataFrame, path: Path, options: Namespace) -> None:
    """Refuse a table whose column names look like one more row."""
    names = list(table.columns)
    counting = ([str(i) for i in range(start, start + len(names))] for start in (0, 1))
    if options.header is not None or names in counting:
        return

    def is_like_data(name: str) -> bool:
        cells = table[name].to_numpy()[:ROWS_INSPECTED]
        return bool(_NUMBER.fullmatch(name)) or name in map(tidy, cells)

    if is_like_data(names[-1]) and 2 * sum(map(is_like_data, names)) > len(names):
        raise ValueError(
            f"The first row of {path} looks like data: {listing(names)}. Pass --no-header if the "
            "table has no column names, or --header if these are its names."
        )


def _without_blanks(grid: pd.DataFrame) -> pd.DataFrame:
    """Drop the rows and columns that are wholly empty."""
    columns = [label for label, cells in grid.items() if any(map(str.strip, cells.to_numpy()))]
    blank = np.arange(len(grid))
    for label in columns:
        cells = grid[label].to_numpy()[blank]
        blank = blank[np.array([not cell.strip() for cell in cells], dtype=bool)]
    return grid[columns].drop(index=grid.index[blank]) if len(blank) else grid[columns]


def _under_header(grid: pd.DataFrame, path: Path, options: Namespace) -> pd.DataFrame:
    names = [tidy(cell) for cell in grid.iloc[0]]
    if not all(names[1:]):
        raise ValueError(
            f"Column {names.index('', 1) + 1} of {path} has no name in the first row "
            f"({listing(names, 4)}). Name every column, row labels too; or pass --skip-rows N if "
            "a title comes first, or --no-header."
        )
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(
            f"{path} has several columns named {listing(repeated)}. Rename them, or pass "
            "--no-header if the first row is data."
        )
    same = np.arange(1, len(grid))
    for _, column in grid.items():
        same = same[column.to_numpy()[same] == column.iloc[0]]
    if len(same):
        raise ValueError(
            f"Data row {same[0]} of {path} repeats the first row. Delete the repeated header, or "
            "pass --no-header if the first row is data."
        )
    table = grid.iloc[1:].set_axis(names, axis=1)
    if options.header is None:
        _check_header_has_one_row(table, path)
    if not names[0]:
        note("The first column has no name, so it is taken for row labels and left out.")
        return table.iloc[:, 1:]
    return table


def _check_header_has_one_row(table: pd.DataFrame, path: Path) -> None:
    """Refuse a first row of units or descriptions: text above numbers, and nothing like data."""
    texts_above_numbers = []
    for cells in zip(*table.head(ROWS_INSPECTED).to_numpy(), strict=True):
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


def _check_footer(table: pd.DataFrame, path: Path) -> None:
    """Refuse last rows that are totals, or notes with only a first cell."""
    tail = table.tail(ROWS_INSPECTED).to_numpy()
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
