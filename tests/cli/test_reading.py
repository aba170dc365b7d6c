"""Tables as people save them give the clean table's result, or a message with the remedy."""

import shlex

import numpy as np
import pandas as pd
import pytest

from qiskit_boolean_vqml.cli.arguments import build_parser
from qiskit_boolean_vqml.cli.columns import read_inputs, read_target
from qiskit_boolean_vqml.cli.misreads import check_header_is_not_data
from qiskit_boolean_vqml.cli.reading import read_table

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
        (text([ROWS[0], ["", "cm", "EUR"], *ROWS[1:]]), "'cm', 'EUR' above numbers.*--header"),
        (text().replace("ü", "u").encode("utf-16-le"), "--encoding utf-16-le"),
        (text([ROWS[0], *(["r", *row] for row in ROWS[1:])]), "one cell short"),
        ('name;mass, kg;y\n"a;b";1,5;u\nc;2,5;v\n', "--delimiter ';'"),
        (text() + "dark, red,1,2\n", "line 6"),
        (text().replace("grün", '"grün'), "unclosed quote"),
        ("a,y\n" + "".join(f"${i},{i % 2}\n" for i in range(30)), r"units or symbols.*'\$0'"),
        ("a,y\n" + "".join(f"{i % 2},p{i}\n" for i in range(30)), "too many for classes"),
    ],
)
def test_tables_that_are_refused(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read_text(tmp_path, content)


def test_a_tsv_file_needs_no_option_whatever_its_cells_hold(tmp_path):
    assert_is_clean(*read_text(tmp_path, text(delimiter="\t"), name="table.TSV"))
    X, y, _ = read_text(tmp_path, "family, given\ty\nAl, Bo\tu\nCy, Di\tv\n", name="table.tsv")
    assert (X["family, given"].tolist(), y) == (["Al, Bo", "Cy, Di"], ["u", "v"])


def test_a_word_in_the_first_row_is_no_unit(tmp_path):
    assert len(read_text(tmp_path, "a,y\n?,u\n1,v\n2,u\n")[0]) == 3
    assert len(read_text(tmp_path, "a,y\n?,u\n1,v\n2,w\n", "--header")[0]) == 3


def test_without_a_header_an_empty_column_shifts_no_other(tmp_path):
    X, _, _ = read_text(tmp_path, "1,,0,u,\n0,,1,v,\n", "--no-header")
    assert (list(X), X["x2"].tolist()) == (["x0", "x1", "x2"], [0, 1])


def test_rows_between_stray_quotes_are_reported(tmp_path, capsys):
    read_text(tmp_path, 'a,y\n"two\nlines",u\nb,v\n')
    assert "quote" not in capsys.readouterr().err
    read_text(tmp_path, 'a,y\n"b,u\nc,v\n"d,u\ne,v\n')
    assert "spans 3 lines" in capsys.readouterr().err


def test_labels_whose_case_looks_deliberate_are_not_merged_unasked(tmp_path):
    labels = ["AA", "AA", "Aa", "aa", "BB"] * 5
    content = "a,y\n" + "".join(f"u,{label}\n" for label in labels)
    with pytest.raises(ValueError, match=r"'AA', 'Aa', 'aa'.*--no-case-sensitive"):
        read_text(tmp_path, content)
    assert read_text(tmp_path, content, "--case-sensitive")[1] == labels
    assert read_text(tmp_path, content, "--no-case-sensitive")[1] == list(map(str.upper, labels))


def test_a_workbooks_numbers_are_not_read_in_a_text_notation(tmp_path):
    pd.DataFrame({"a": [1.234, 2], "y": ["u", "v"]}).to_excel(tmp_path / "t.xlsx", index=False)
    assert read(tmp_path / "t.xlsx", "--thousands .")[0]["a"].tolist() == [1.234, 2]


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
