"""Writing predictions so that text stays text in a spreadsheet."""

import io
import re
import sys
from pathlib import Path

import pandas as pd

from ..io.atomic import replace_file
from .console import note

# A lone sign and a signed number are no formulas, and are common labels.
_FORMULA = re.compile(r"(?![+-]\Z|[+-]\d*\.?\d+([eE][+-]?\d+)?\Z)\s*[=+\-@\t\r]")
_CHANGED_BY_SPREADSHEETS = re.compile(r"0\d+|\d{16,}|\d{1,2}[-/]\d{1,2}|\d+[eE]\d+")
_WORKBOOK_ROWS = 2**20 - 1


def write_table(table: pd.DataFrame, path: Path | None, raw: bool) -> None:
    """Write a workbook or a CSV file, or print CSV if there is no path."""
    if path and path.suffix.lower() == ".xlsx":
        replace_file(path, _as_workbook(table))
        return
    delimiter = "\t" if path and path.suffix.lower() == ".tsv" else ","
    text = (table if raw else _guarded(table)).to_csv(
        index=False, sep=delimiter, lineterminator="\n"
    )
    if path:
        # Without the mark, Excel reads anything beyond ASCII in a legacy encoding.
        replace_file(path, text.encode("utf-8" if text.isascii() else "utf-8-sig"))
    else:
        sys.stdout.write(text)


def _guarded(table: pd.DataFrame) -> pd.DataFrame:
    words = table.select_dtypes(exclude=["number", "bool"])
    texts = [*table.columns, *(text for name in words for text in words[name].unique())]
    texts = [text for text in texts if isinstance(text, str)]
    guards = {text: f"'{text}" for text in texts if _FORMULA.match(text)}
    if guards:
        note(
            f"{next(iter(guards))!r} is written with ' in front, so that no spreadsheet runs it "
            "as a formula. For the exact text, pass --raw or --output FILE.xlsx."
        )
        table = table.assign(**{name: [guards.get(c, c) for c in words[name]] for name in words})
    elif fragile := next(filter(_CHANGED_BY_SPREADSHEETS.fullmatch, texts), None):
        note(
            f"A spreadsheet reads {fragile!r} from a CSV as a number; --output FILE.xlsx keeps it."
        )
    return table.rename(columns=guards)


def _as_workbook(table: pd.DataFrame) -> bytes:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    if len(table) > _WORKBOOK_ROWS:
        raise ValueError(f"A workbook holds {_WORKBOOK_ROWS:,} rows, not {len(table):,}. Use .csv.")
    rows = [tuple(table.columns), *table.itertuples(index=False, name=None)]
    for text in {value for row in rows for value in row if isinstance(value, str)}:
        if ILLEGAL_CHARACTERS_RE.search(text):
            raise ValueError(f"A workbook cannot hold the control character in {text!r}. Use .csv.")
    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet("predictions")

    def as_cell(value: object) -> object:
        if not isinstance(value, str):
            return value
        cell = WriteOnlyCell(sheet, value)
        cell.data_type = "s"  # openpyxl would store "=..." as a formula
        return cell

    for row in rows:
        sheet.append(list(map(as_cell, row)))
    workbook.save(buffer := io.BytesIO())
    return buffer.getvalue()
