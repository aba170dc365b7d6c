"""The command's options and help. Only the standard library is imported here."""

import argparse
import codecs
from collections.abc import Callable
from pathlib import Path

_EXAMPLES = """examples:
  boolean-vqml fit --example
  boolean-vqml fit cars.csv --target rating --output model.json
  boolean-vqml predict model.json new_cars.csv > ratings.csv
  boolean-vqml predict model.json new_cars.csv --backend fake_guadalupe
  boolean-vqml explain model.json --plot effects.png
  boolean-vqml export model.json --output circuits
"""
_PICTURES = (".png", ".svg", ".pdf", ".jpg", ".jpeg", ".eps")
_TABLE_HELP = "a .csv, .tsv, .arff or .xlsx file with a header row; it may be gzipped"


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of ``boolean-vqml`` and its four commands."""
    parser = argparse.ArgumentParser(
        prog="boolean-vqml",
        description="Fit, apply, explain and export quantum models of tables.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, add_options, summary in (
        ("fit", _add_fit, "fit a model, and score it on held-out rows beside a random forest"),
        ("predict", _add_predict, "print a CSV with a prediction for each row of a table"),
        ("explain", _add_explain, "show which columns matter and which of them interact"),
        ("export", _add_export, "write the circuits (QPY, OpenQASM 3) and their observables"),
    ):
        description = f"{summary[0].upper()}{summary[1:]}."
        add_options(commands.add_parser(name, help=summary, description=description))
    return parser


def _add_fit(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("table", nargs="?", type=Path, metavar="TABLE", help=_TABLE_HELP)
    source.add_argument("--example", action="store_true", help="use the 958 tic-tac-toe endgames")
    add = parser.add_argument
    add("--target", metavar="NAME", help="the column to predict (default: the last)")
    add("-o", "--output", type=Path, metavar="MODEL", help="save the model, refitted on all rows")
    add("--json", action="store_true", help="print the report as one JSON object")

    add = parser.add_argument_group("model").add_argument
    add(
        "--task",
        choices=("classification", "regression"),
        help="default: classification for text or a few whole numbers, otherwise regression",
    )
    add("--model", choices=("ensemble", "single", "junta"), help="default: ensemble")
    add("--embedding", metavar="NAME", help="how bits lie on qubits, such as phase or qrac")
    add("--solver", choices=("convex", "variational"), help="train observables, or circuits too")
    add("--max-qubits", type=_whole(1), metavar="N", help="the widest member (default: 8)")
    add("--seed", type=_whole(0), default=0, help="fixes the split and the fit (default: 0)")
    add(
        "--test-size",
        type=_fraction,
        default=0.25,
        metavar="FRACTION",
        help="the fraction of the rows held out for the score (default: 0.25)",
    )
    add("--no-refit", action="store_true", help="save the scored model instead of refitting")

    add = parser.add_argument_group("device").add_argument
    add("--backend", metavar="NAME", help="train on this device's twin, which spends no QPU time")
    add("--seconds", type=_seconds, metavar="S", help="the most QPU time for a prediction")

    add = parser.add_argument_group("columns").add_argument
    for flag, purpose in (
        ("--ignore", "leave this column out"),
        ("--categorical", "read this column's values as categories"),
        ("--continuous", "give this column's numbers thresholds"),
    ):
        add(flag, action="append", default=[], metavar="NAME", help=f"{purpose} (repeatable)")
    add("--group", metavar="NAME", help="hold out rows together that agree in this column")
    add("--weight", metavar="NAME", help="this column holds each row's count or sample weight")
    add(
        "--case-sensitive",
        action=argparse.BooleanOptionalAction,
        help="whether 'Aa' and 'aa' differ (default: where their rows suggest it)",
    )
    _add_table_options(parser)


def _add_predict(parser: argparse.ArgumentParser) -> None:
    _add_model(parser)
    add = parser.add_argument
    add("table", type=Path, metavar="TABLE", help=f"{_TABLE_HELP}; columns are matched by name")
    add("-o", "--output", type=Path, metavar="FILE", help="write a .csv or .xlsx file instead")
    add("--probabilities", action="store_true", help="add a column for each class")
    add(
        "--keep",
        action="append",
        default=[],
        metavar="NAME",
        help="copy this column, such as an identifier, to the output (repeatable)",
    )
    add("--raw", action="store_true", help="put no ' before CSV text that looks like a formula")

    add = parser.add_argument_group("device").add_argument
    add("--backend", metavar="NAME", help="a fake device such as fake_fez, or one of your account")
    add("--seconds", type=_seconds, metavar="S", help="the most QPU time to spend, as estimated")
    add("--shots", type=_whole(1), help="shots per circuit (default: what the answer needs)")
    add("--journal", type=Path, metavar="FILE", help="default for a real device: beside MODEL")
    add("--seed", type=_whole(0), default=0, help="fixes the shot noise (default: 0)")
    _add_table_options(parser)


def _add_explain(parser: argparse.ArgumentParser) -> None:
    _add_model(parser)
    add = parser.add_argument
    add("--top", type=_whole(1), default=10, metavar="N", help="lines per list (default: 10)")
    add("--max-degree", type=_whole(1), metavar="N", help="leave out terms of more than N bits")
    add("--json", action="store_true", help="print one JSON object")
    add(
        "--plot", type=_picture, metavar="FILE", help="draw influences and pairs (.png, .svg, .pdf)"
    )


def _add_export(parser: argparse.ArgumentParser) -> None:
    _add_model(parser)
    add = parser.add_argument
    add("-o", "--output", type=Path, metavar="FOLDER", help="default: MODEL's name + '_circuits'")
    add("--format", choices=("qpy", "qasm3"), help="write only this format (default: both)")
    add("--force", action="store_true", help="write into a folder that is not empty")


def _add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a file from fit --output")


def _add_table_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading the table").add_argument
    add(
        "--delimiter",
        "--sep",
        type=_delimiter,
        metavar="CHAR",
        help="a character, or 'tab' (default: a comma, semicolon, tab or bar, as found)",
    )
    add("--decimal", choices=(".", ","), metavar="CHAR", help="the decimal mark, '.' or ','")
    add("--thousands", choices=tuple(",.' "), metavar="CHAR", help="the mark between digit groups")
    add("--encoding", type=_encoding, default="utf-8", help="such as cp1252 (default: utf-8)")
    add("--skip-rows", type=_whole(0), metavar="N", help="lines above the header")
    add("--skip-footer", type=_whole(0), metavar="N", help="rows of totals or notes at the end")
    add(
        "--header",
        action=argparse.BooleanOptionalAction,
        help="whether the first row is the header",
    )
    add("--sheet", metavar="NAME", help="the sheet of a workbook that has several")
    add(
        "--missing",
        action="append",
        default=[],
        metavar="TEXT",
        help="read this text, such as NA, as an empty cell (repeatable)",
    )


def _whole(minimum: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and minimum <= int(text) < 2**32):
            raise argparse.ArgumentTypeError(
                f"must be a whole number from {minimum} to {2**32 - 1}, got {text!r}"
            )
        return int(text)

    return parse


def _seconds(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise argparse.ArgumentTypeError(f"must be a positive time, got {text}")
    return float(text)


def _fraction(text: str) -> float:
    if not (text.replace(".", "", 1).isdecimal() and 0 < float(text) < 1):
        raise argparse.ArgumentTypeError(f"must be between 0 and 1, such as 0.2, got {text!r}")
    return float(text)


def _picture(text: str) -> Path:
    if Path(text).suffix.lower() not in _PICTURES:
        raise argparse.ArgumentTypeError(f"must end in one of {', '.join(_PICTURES)}, got {text!r}")
    return Path(text)


def _delimiter(text: str) -> str:
    character = "\t" if text in ("tab", r"\t") else text
    if len(character) != 1 or not character.isascii():
        raise argparse.ArgumentTypeError(f"must be one ASCII character or 'tab', got {text!r}")
    return character


def _encoding(text: str) -> str:
    try:
        "".encode(text)  # hex and zlib are codecs too
        return codecs.lookup(text).name
    except LookupError:
        raise argparse.ArgumentTypeError(
            f"must be an encoding such as utf-8, utf-16 or cp1252, got {text!r}"
        ) from None
