"""Parsing delimited text, ARFF files and workbooks into a grid of text cells."""

import csv
import gzip
import io
import re
import zlib
from argparse import Namespace
from itertools import chain, islice
from pathlib import Path
from statistics import median_high
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from .console import listing, note

ROWS_INSPECTED = 200
_DELIMITERS = ",\t;|"
_OTHER_FORMATS = (".xls", ".ods", ".numbers", ".parquet", ".json", ".jsonl", ".zip", ".bz2", ".xz")


def parse_file(path: Path, options: Namespace) -> pd.DataFrame:
    """Return a file's cells from the header on, and fill in the options that the file settles."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in _OTHER_FORMATS:
        raise ValueError(f"{path} is not a format that can be read. Save it as .csv or .xlsx.")
    content = path.read_bytes()
    try:
        content = gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
        if suffix in (".xlsx", ".xlsm"):
            return _parse_workbook(content, path, options)
        return _parse_text(content, path, options)
    except (EOFError, gzip.BadGzipFile, zlib.error):
        raise ValueError(f"{path} is damaged or cut short. Copy or compress it again.") from None
    except UnicodeError:
        raise ValueError(
            f"{path} is not {options.encoding} text. Pass its encoding: --encoding cp1252 for a "
            "CSV from Excel on Windows, or --encoding utf-16 for Excel's 'Unicode Text'."
        ) from None
    except (csv.Error, pd.errors.ParserError) as error:
        raise ValueError(
            f"The rows of {path} do not line up ({str(error).split('error: ')[-1].strip()}). Look "
            "there for an unclosed quote, or a delimiter in a cell without quotes. If a title "
            "comes first, pass --skip-rows N."
        ) from None


def _parse_text(content: bytes, path: Path, options: Namespace) -> pd.DataFrame:
    file = io.TextIOWrapper(io.BytesIO(content), options.encoding)
    skipped = options.skip_rows or 0
    lines = list(islice(file, skipped, skipped + ROWS_INSPECTED))
    head = "".join(lines).removeprefix("\ufeff")
    if "\0" in head:
        raise ValueError(
            f"{path} holds zero bytes. Pass --encoding utf-16-le if it is UTF-16 text, or name it "
            ".xlsx if it is a workbook."
        )
    statements = (line.strip() for line in chain(head.splitlines(), file))
    if next((s for s in statements if s[:1] not in "%"), "").lower().startswith("@relation"):
        return _parse_arff(content.decode(options.encoding), path, options)
    options.delimiter = options.delimiter or _sniff_delimiter(head, path)
    csv.field_size_limit(max(len(head), csv.field_size_limit()))
    rows = list(csv.reader(io.StringIO(head), delimiter=options.delimiter, skipinitialspace=True))
    start = _title_rows(rows, options)
    widths = [len(row) for row in rows[start:] if "".join(row).strip()]
    if not widths:
        return pd.DataFrame()
    # Rows that end in a delimiter are wider than their header.
    width = widths[0] if options.header is False else max(widths[0], median_high(widths))
    grid = pd.read_csv(
        io.BytesIO(content),
        sep=options.delimiter,
        encoding=options.encoding,
        skiprows=skipped + start,
        names=range(width),
        dtype=object,
        na_filter=False,
        skipinitialspace=True,
    )
    # R's write.table leaves out the heading of its row names.
    if width == widths[0] + 1 and (grid.iloc[1:, -1] != "").all() and grid[0][1:].is_unique:
        grid.iloc[0] = ["", *grid.iloc[0, :-1]]
    if b'"' in content:
        _note_stray_quotes(grid, options.delimiter)
    return grid


def _sniff_delimiter(head: str, path: Path) -> str:
    # Quoted cells and apostrophes would mislead the sniffer.
    sample = re.sub(r"\"[^\"]*\"|'", "", head)
    header, *rows = lines = [line for line in sample.split("\n") if line.strip(" ")] or [""]
    counts = {mark: sum(mark in line for line in lines) for mark in _DELIMITERS}
    try:
        delimiter = csv.Sniffer().sniff(sample, _DELIMITERS).delimiter
    except csv.Error:  # the rows are uneven
        delimiter = max(counts, key=counts.__getitem__)
    if delimiter not in header and (
        2 * counts[delimiter] <= len(lines) or all(re.fullmatch(r"[-+\d.]+,?\d*", r) for r in rows)
    ):
        return "\t"  # one column, whose cells may hold commas
    rival = next((mark for mark in counts if mark != "," and counts[mark] >= counts[","]), None)
    if delimiter != "," or not rival:
        return delimiter
    # No tab is there by chance, but the commas of "mass, kg" and "1,5" are.
    if rival == "\t" or "," not in re.sub(r", |(?<=\d),\d", "", sample):
        return rival
    raise ValueError(
        f"Both ',' and {rival!r} split the rows of {path}. Pass --delimiter {rival!r} or "
        "--delimiter ','."
    )


def _title_rows(rows: list[list[str]], options: Namespace) -> int:
    """Count the rows above the header: those with at most half of the usual number of cells."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    usual = median_high([count for count in filled if count] or [0])
    may_have_title = options.skip_rows is None and options.header is not False
    for start, (row, count) in enumerate(zip(rows, filled, strict=True)):
        lacks_only_row_labels = count == usual - 1 > 0 and not row[0].strip()
        if 2 * count > usual * may_have_title or lacks_only_row_labels:
            if title := [cell for above in rows[:start] for cell in above if cell.strip()]:
                note(f"Row {start + 1} is the header. Left out what is above: {listing(title, 2)}.")
            return start
    return 0


def _note_stray_quotes(grid: pd.DataFrame, delimiter: str) -> None:
    for _, column in grid.items():
        cells = column.to_numpy()
        for cell in cells if "\n" in "".join(cells) else ():
            if 0 < cell.count("\n") * (grid.shape[1] - 1) <= cell.count(delimiter):
                note(
                    f"The cell {cell!r:.60} spans {len(cell.splitlines()):,} lines that look like "
                    "rows. If they are rows, remove the stray quote before it."
                )
                break


def _parse_arff(text: str, path: Path, options: Namespace) -> pd.DataFrame:
    from scipy.io import arff

    try:
        records, schema = arff.loadarff(io.StringIO(text.removeprefix("\ufeff"), newline=None))
    except (arff.ArffError, NotImplementedError, ValueError, IndexError, StopIteration) as error:
        raise ValueError(
            f"{path} is an ARFF file that cannot be read ({error}). Save it as .csv."
        ) from None
    options.header, options.missing = True, [*options.missing, "?"]
    return _as_text(pd.DataFrame([schema.names(), *records.tolist()], dtype=object), options)


def _parse_workbook(content: bytes, path: Path, options: Namespace) -> pd.DataFrame:
    try:
        sheets = pd.read_excel(
            io.BytesIO(content),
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
    grid = _as_text(sheets[options.sheet or filled[0]], options)
    return grid.iloc[_title_rows(grid.head(ROWS_INSPECTED).to_numpy().tolist(), options) :]


def _as_text(values: pd.DataFrame, options: Namespace) -> pd.DataFrame:
    """Write typed cells as text, with a decimal mark that then needs no guessing."""
    options.decimal = options.decimal or "."

    def as_text(cell: object) -> str:
        if isinstance(cell, float):
            digits = repr(cell).removesuffix(".0").replace(".", options.decimal)
            return "" if np.isnan(cell) else digits
        return cell.decode() if isinstance(cell, bytes) else str(cell)

    return values.map(as_text).astype(object)
