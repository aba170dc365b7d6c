"""Reading a table file as text cells under their column names.

Nothing is guessed. A file that the options do not fit is refused, with the options that would.
"""

import csv
import re
from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from ..estimators.cells import fold, tidy
from .console import listing, note, suggestion

_DELIMITERS = {",": "','", ";": "';'", "\t": "tab", "|": "'|'"}
_WORKBOOKS = (".xlsx", ".xlsm")
_OTHER_FORMATS = (".xls", ".ods", ".numbers", ".parquet", ".json", ".gz", ".zip")
_NUMBER = re.compile(r"[+-]?\d*[.,]?\d+(e[+-]?\d+)?", re.IGNORECASE)
_TOTAL = re.compile(r"((grand|sub) ?)?(totals?|sum|average|mean):?", re.IGNORECASE)
_ROWS_INSPECTED = 200


def read_table(path: Path, options: Namespace) -> pd.DataFrame:
    """Return the cells as written, without blank rows, indexed by data row from 1."""
    if path.suffix.lower() in _OTHER_FORMATS:
        raise ValueError(
            f"{path} is not a table format that can be read. Save it as .csv or .xlsx."
        )
    grid = _read_workbook(path, options) if _is_workbook(path) else _read_text(path, options)
    grid = _without_blanks(grid)
    if not (options.delimiter or _is_workbook(path)):
        _check_columns_are_split(grid, path, options)
    grid = grid.iloc[: max(0, len(grid) - (options.skip_footer or 0))]
    if options.header is False:
        table = grid.set_axis([f"x{i}" for i in range(grid.shape[1])], axis=1)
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
        cells = table[name].to_numpy()[:_ROWS_INSPECTED]
        return bool(_NUMBER.fullmatch(name)) or name in map(tidy, cells)

    if is_like_data(names[-1]) and 2 * sum(map(is_like_data, names)) > len(names):
        raise ValueError(
            f"The first row of {path} looks like data: {listing(names)}. Pass --no-header if the "
            "table has no column names, or --header if these are its names."
        )


def _is_workbook(path: Path) -> bool:
    return path.suffix.lower() in _WORKBOOKS


def _delimiter(path: Path, options: Namespace) -> str:
    return options.delimiter or ("\t" if ".tsv" in map(str.lower, path.suffixes) else ",")


def _read_text(path: Path, options: Namespace) -> pd.DataFrame:
    try:
        return pd.read_csv(
            path.absolute(),  # never taken for a URL
            sep=_delimiter(path, options),
            encoding=options.encoding,
            skiprows=options.skip_rows,
            header=None,
            dtype=object,
            na_filter=False,
            skipinitialspace=True,
            compression=None,
        )
    except pd.errors.EmptyDataError:
        return pd.DataFrame()
    except UnicodeError:
        raise ValueError(
            f"{path} is not {options.encoding} text. Pass its encoding: --encoding cp1252 for a "
            "CSV from Excel on Windows, or --encoding utf-16 for Excel's 'Unicode Text'."
        ) from None
    except pd.errors.ParserError as error:
        reason = str(error).split("error: ")[-1].strip()
        otherwise = "Look there for an unclosed quote, or a delimiter in a cell without quotes."
        raise ValueError(
            f"The rows of {path} do not line up ({reason}). {_remedy(path, options) or otherwise}"
        ) from None


def _read_workbook(path: Path, options: Namespace) -> pd.DataFrame:
    try:
        sheets = pd.read_excel(
            path.absolute(),
            sheet_name=None,
            skiprows=options.skip_rows,
            header=None,
            dtype=object,
            na_filter=False,
            engine="openpyxl",
        )
    except (BadZipFile, KeyError, SyntaxError):
        raise ValueError(f"{path} is damaged or no workbook. Save it again as .xlsx.") from None
    # A sheet with one row or column is a cover or a note, unless there is nothing else.
    filled = [name for name, sheet in sheets.items() if min(sheet.shape) > 1] or list(sheets)[:1]
    if options.sheet not in sheets and (options.sheet or len(filled) > 1):
        raise ValueError(
            f"{path} has the sheets {listing(list(sheets))}. Choose one with --sheet NAME."
        )

    def as_text(cell: object) -> str:
        if isinstance(cell, float):
            return "" if np.isnan(cell) else repr(cell).replace(".", options.decimal or ".")
        return str(cell)

    sheet = sheets[options.sheet or filled[0]]
    return sheet.map(as_text).astype(object)


def _without_blanks(grid: pd.DataFrame) -> pd.DataFrame:
    """Drop the rows and columns that are wholly empty."""
    columns = [label for label, cells in grid.items() if any(map(str.strip, cells.to_numpy()))]
    blank = np.arange(len(grid))
    for label in columns:
        cells = grid[label].to_numpy()[blank]
        blank = blank[np.array([not cell.strip() for cell in cells], dtype=bool)]
    return grid[columns].drop(index=blank) if len(blank) else grid[columns]


def _under_header(grid: pd.DataFrame, path: Path, options: Namespace) -> pd.DataFrame:
    names = [tidy(cell) for cell in grid.iloc[0]]
    if not all(names[1:]):
        raise ValueError(
            f"Column {names.index('', 1) + 1} of {path} has no name in the first row "
            f"({listing(names, 4)}). {_title_remedy(grid, path, options)}"
        )
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(
            f"{path} has several columns named {listing(repeated)}. Rename them, or pass "
            "--no-header if the first row is data."
        )
    table = grid.iloc[1:].set_axis(names, axis=1)
    _check_header_comes_once(grid, path)
    if not names[0]:
        note("The first column has no name, so it is taken for row labels and left out.")
        return table.iloc[:, 1:]
    return table


def _title_remedy(grid: pd.DataFrame, path: Path, options: Namespace) -> str:
    filled = (grid.head(_ROWS_INSPECTED).map(str.strip) != "").sum(axis=1)
    general = "Name it; or pass --skip-rows N if a title comes first, or --no-header."
    if filled.iloc[0] > 1:
        return general
    if _is_workbook(path):
        return f"If a title comes first, pass --skip-rows {options.skip_rows + filled.idxmax()}."
    return _remedy(path, options) or general


def _check_columns_are_split(grid: pd.DataFrame, path: Path, options: Namespace) -> None:
    """Refuse text that another delimiter would split; decimal commas can make it look whole."""
    lines = ["".join(row) for row in grid.head(_ROWS_INSPECTED).to_numpy()]
    for mark, spelling in _DELIMITERS.items():
        counts = [line.count(mark) for line in lines]
        is_everywhere = len(set(counts)) == 1 and counts[0] > 0
        if is_everywhere or (grid.shape[1] == 1 and 2 * np.count_nonzero(counts) > len(lines)):
            remedy = _remedy(path, options) or f"Pass --delimiter {spelling}."
            raise ValueError(
                f"The columns of {path} are not split. {remedy} If the cells do hold {spelling}, "
                f"pass --delimiter {_DELIMITERS[_delimiter(path, options)]}."
            )


def _check_header_comes_once(grid: pd.DataFrame, path: Path) -> None:
    same = np.arange(1, len(grid))
    for _, column in grid.items():
        cells = column.to_numpy()
        same = same[cells[same] == cells[0]]
    if len(same):
        raise ValueError(
            f"Data row {same[0]} of {path} repeats the first row. Delete the repeated header, or "
            "pass --no-header if the first row is data."
        )


def _check_footer(table: pd.DataFrame, path: Path) -> None:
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


def _remedy(path: Path, options: Namespace) -> str | None:
    """For an error message: name the options under which the first lines would line up."""
    with path.open(encoding=options.encoding, errors="replace") as file:
        lines = [line[: csv.field_size_limit()] for line in islice(file, _ROWS_INSPECTED)]
    if any("\0" in line for line in lines):
        return "It looks like UTF-16 text: pass --encoding utf-16-le."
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
    *_, delimiter, start = max(layouts)
    causes, flags = [], []
    if delimiter != _delimiter(path, options):
        causes.append(f"its delimiter is {_DELIMITERS[delimiter]}")
        flags.append(f"--delimiter {_DELIMITERS[delimiter]}")
    if start > options.skip_rows:
        causes.append(f"its header is on line {start + 1}, below a title")
        flags.append(f"--skip-rows {start}")
    return f"It seems {' and '.join(causes)}: pass {' '.join(flags)}." if flags else None
