"""Tables as people save them give the clean table's result, or a message with the remedy."""

import shlex

import numpy as np
import pandas as pd
import pytest

from qiskit_boolean_vqml.cli.arguments import build_parser
from qiskit_boolean_vqml.cli.columns import read_inputs, read_target
from qiskit_boolean_vqml.cli.reading import check_header_is_not_data, read_table

ROWS = [
    ["colour", "size", "price"],
    ["red", "1250.5", "0.25"],
    ["grün", "17.25", "1.5"],
    ["red", "-3", "2.75"],
    ["NA", "", "4"],
]


def text(rows=ROWS, delimiter=",", end="\n"):
    return "".join(delimiter.join(row) + end for row in rows)


def read(path, options=""):
    arguments = build_parser().parse_args(["fit", str(path), *shlex.split(options)])
    table = read_table(path, arguments)
    check_header_is_not_data(table, path, arguments)
    task, _, y = read_target(table.pop(table.columns[-1]), arguments)
    return read_inputs(table, arguments, []), y.tolist(), task


def read_text(tmp_path, content, options="", name="table.csv"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read(tmp_path / name, options)


def assert_is_clean(X, y, task):
    assert X.shape == (4, 2)
    assert X.iloc[:, 0].tolist() == ["red", "grün", "red", "NA"]
    np.testing.assert_array_equal(X.iloc[:, 1], [1250.5, 17.25, -3, np.nan])
    assert (y, task) == ([0.25, 1.5, 2.75, 4.0], "regression")


@pytest.mark.parametrize(
    "content",
    [
        text(),
        text(end="\r\n").encode("utf-8-sig"),
        "\n" + text(end="\n\n") + ",,\n",
        text(delimiter=" , "),
        text(end=",\n"),
        text([["", *ROWS[0]], *([str(i), *row] for i, row in enumerate(ROWS[1:]))]),
        text().replace("-3", "\u22123"),
    ],
)
def test_forms_that_need_no_option(tmp_path, content):
    X, y, task = read_text(tmp_path, content)
    assert list(X) == ["colour", "size"]
    assert_is_clean(X, y, task)


SEMICOLONS = text(delimiter=";")


@pytest.mark.parametrize(
    ("content", "given", "remedy"),
    [
        (SEMICOLONS, "", "--delimiter ';'"),
        (text(delimiter="\t"), "", "--delimiter tab"),
        (SEMICOLONS.replace(".", ","), "--decimal ,", "--delimiter ';'"),
        (SEMICOLONS.replace(".", ","), "--delimiter ';'", "--decimal ','"),
        (
            SEMICOLONS.replace(".", ",").replace("1250", "1.250"),
            "--delimiter ';' --decimal ,",
            "--thousands '.'",
        ),
        (text().replace("1250.5", '"1,250.5"'), "", "--decimal '.' --thousands ','"),
        ("Prices\n\n" + text(), "", "--skip-rows 2"),
        ("Prices,,\n" + text(), "", "--skip-rows 1"),
        ("sep=;\n" + SEMICOLONS, "", "--delimiter ';' --skip-rows 1"),
        (text() + "Total,1264.75,8.5\nSource: shop\n", "", "--skip-footer 2"),
        (text(ROWS[1:]), "", "--no-header"),
        (text().encode("cp1252"), "", "--encoding cp1252"),
        (text().encode("utf-16"), "", "--encoding utf-16"),
        (text() + "red,1,n/a\n", "", None),
    ],
)
def test_the_message_names_the_option_that_works(tmp_path, content, given, remedy):
    with pytest.raises(ValueError, match=remedy or "'n/a' in data row 5.*--missing 'n/a'"):
        read_text(tmp_path, content, given)
    if remedy:
        assert_is_clean(*read_text(tmp_path, content, f"{given} {remedy}"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows of data"),
        (text(ROWS[:1]), "no rows of data"),
        (text() + text(), "Data row 5 .* repeats"),
        (text().replace("size", "colour"), "several columns named 'colour'"),
        (text() + "dark, red,1,2\n", "line 6"),
        (text().replace("grün", '"grün'), "unclosed quote"),
        ("a,y\n" + "".join(f"${i},{i % 2}\n" for i in range(30)), r"units or symbols.*'\$0'"),
        ("a,y\n" + "".join(f"{i % 2},p{i}\n" for i in range(30)), "too many for classes"),
    ],
)
def test_tables_that_are_refused(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read_text(tmp_path, content)


def test_an_ambiguous_point_is_not_guessed(tmp_path):
    content = "n;y\n1.234;a\n987;b\n"
    with pytest.raises(ValueError, match=r"--decimal '\.' if .* --thousands '\.'"):
        read_text(tmp_path, content, "--sep ';'")
    assert read_text(tmp_path, content, "--sep ';' --thousands .")[0]["n"].tolist() == [1234, 987]
    assert read_text(tmp_path, content, "--sep ';' --decimal .")[0]["n"].tolist() == [1.234, 987]


def test_workbooks(tmp_path):
    frame = pd.DataFrame(ROWS[1:], columns=ROWS[0])
    frame[["size", "price"]] = frame[["size", "price"]].apply(pd.to_numeric)
    path = tmp_path / "table.xlsx"
    with pd.ExcelWriter(path) as writer:
        frame.to_excel(writer, sheet_name="plain", index=False)
        frame.to_excel(writer, sheet_name="titled", index=False, startrow=2)
        writer.sheets["titled"]["A1"] = "Prices"
    with pytest.raises(ValueError, match=r"'plain', 'titled'.*--sheet"):
        read(path)
    with pytest.raises(ValueError, match="--skip-rows 2"):
        read(path, "--sheet titled")
    for options in ("--sheet plain", "--sheet plain --decimal ,", "--sheet titled --skip-rows 2"):
        assert_is_clean(*read(path, options))
    with pytest.raises(ValueError, match="no workbook"):
        read_text(tmp_path, text(), name="renamed.xlsx")


@pytest.mark.parametrize(
    ("cells", "task", "expected"),
    [
        ("007 7 008 009", "classification", ["007", "7", "008", "009"]),
        ("NA None nan =1+1", "classification", ["NA", "None", "nan", "=1+1"]),
        ("Yes Yes YES no", "classification", ["Yes", "Yes", "Yes", "no"]),
        ("1 1 1.0 -1", "classification", [1, 1, 1, -1]),
        ("0.5 1 2", "regression", [0.5, 1, 2]),
        (" ".join(map(str, range(11))), "regression", list(range(11))),
    ],
)
def test_targets(tmp_path, cells, task, expected):
    content = "a,y\n" + "".join(f"u,{cell}\n" for cell in cells.split())
    assert read_text(tmp_path, content)[1:] == (expected, task)
