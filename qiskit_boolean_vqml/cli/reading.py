"""Reading a table file as text cells under their column names.

Nothing is guessed. A file that the options do not fit is refused, with the options that would.
"""

from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from ..estimators.encoding.cells import fold, tidy
from .console import listing, note, suggestion
from .misreads import (
    check_cells,
    check_columns_are_split,
    check_footer,
    check_header_comes_once,
    check_header_has_one_row,
    delimiter_of,
    is_workbook,
    layout_remedy,
    title_remedy,
)

_OTHER_FORMATS = (".xls", ".ods", ".numbers", ".parquet", ".json", ".gz", ".zip")


def read_table(path: Path, options: Namespace) -> pd.DataFrame:
    """Return the cells as written, without blank rows, indexed by data row from 1."""
    if path.suffix.lower() in _OTHER_FORMATS:
        raise ValueError(
            f"{path} is not a table format that can be read. Save it as .csv or .xlsx."
        )
    grid = _read_workbook(path, options) if is_workbook(path) else _read_text(path, options)
    grid = _without_blanks(grid)
    if not is_workbook(path):
        check_cells(grid, path, options)
        if not options.delimiter:
            check_columns_are_split(grid, path, options)
    grid = grid.iloc[: max(0, len(grid) - (options.skip_footer or 0))]
    if options.header is False:
        # Position is all that names a column here, so an empty one keeps its place.
        places = range(max(grid.columns, default=-1) + 1)
        table = grid.reindex(columns=places, fill_value="").add_prefix("x")
    else:
        table = _under_header(grid, path, options) if len(grid) else grid
    if table.empty:
        raise ValueError(f"{path} has no rows of data.")
    table.index = pd.RangeIndex(1, len(table) + 1)
    if options.skip_footer is None:
        check_footer(table, path)
    return table


def decimal_mark(options: Namespace) -> str:
    """Return the decimal mark that the options name or imply."""
    return options.decimal or ("," if options.thousands == "." else ".")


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


def _read_text(path: Path, options: Namespace) -> pd.DataFrame:
    try:
        return pd.read_csv(
            path.absolute(),  # never taken for a URL
            sep=delimiter_of(path, options),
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
        remedy = layout_remedy(path, options) or otherwise
        raise ValueError(f"The rows of {path} do not line up ({reason}). {remedy}") from None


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
            return "" if np.isnan(cell) else repr(cell).replace(".", decimal_mark(options))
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
            f"({listing(names, 4)}). {title_remedy(grid, path, options)}"
        )
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(
            f"{path} has several columns named {listing(repeated)}. Rename them, or pass "
            "--no-header if the first row is data."
        )
    table = grid.iloc[1:].set_axis(names, axis=1)
    check_header_comes_once(grid, path)
    if options.header is None:
        check_header_has_one_row(table, path)
    if not names[0]:
        note("The first column has no name, so it is taken for row labels and left out.")
        return table.iloc[:, 1:]
    return table
