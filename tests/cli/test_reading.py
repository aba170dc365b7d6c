"""Tables as people save them give the clean table's result, or a message with the remedy."""

import gzip
import shlex

import pandas as pd
import pytest

from qiskit_boolean_vqml.cli.arguments import build_parser
from qiskit_boolean_vqml.cli.fit import _read_problem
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


SEMICOLONS = text(delimiter=";")


def read(path, options=""):
    arguments = build_parser().parse_args(["fit", str(path), *shlex.split(options)])
    data, task, *_ = _read_problem(arguments)
    return data.X, data.y.tolist(), task


def read_text(tmp_path, content, options="", name="table.csv"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read(tmp_path / name, options)


def assert_is_clean(X, y, task):
    assert X.shape == (4, 2)
    assert X.iloc[:, 0].tolist() == ["red", "grün", "red", "NA"]
    assert [cell.replace("\u2212", "-") for cell in X.iloc[:, 1]] == ["1250.5", "17.25", "-3", ""]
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
        text(end="\r"),
        text(ROWS[:1]) + text(ROWS[1:], end=",\n"),
        SEMICOLONS,
        text(delimiter="\t"),
        text(delimiter="|"),
        text([[f'"{cell}"' for cell in row] for row in ROWS], ";").encode("utf-8-sig"),
        gzip.compress(SEMICOLONS.encode(), mtime=0),
        SEMICOLONS.replace(".", ","),
        SEMICOLONS.replace(".", ",").replace("1250", "1.250"),
        SEMICOLONS.replace(".", ",").replace("1250", "1\u202f250"),
        text().replace("1250.5", '"1,250.5"'),
        "Prices\n\n" + text(),
        "Prices,,\n" + text(),
        "sep=;\n" + SEMICOLONS,
        "Prices, in euros\n\n" + SEMICOLONS.replace(".", ","),
    ],
)
def test_forms_that_need_no_option(tmp_path, content):
    X, y, task = read_text(tmp_path, content)
    assert list(X) == ["colour", "size"]
    assert_is_clean(X, y, task)


@pytest.mark.parametrize(
    ("content", "given", "remedy"),
    [
        (SEMICOLONS.replace(".", ","), "--decimal .", "--decimal ','"),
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
        (text([ROWS[0], *(["r", *row] for row in ROWS[1:])]), "Name every column, row labels too"),
        ("lat;lon,y\n1;5,u\n2;5,v\n", "Both ',' and ';' split"),
        ('a,b,y\n"1,5",2.5,u\n2,3,v\n', "'a' has '1,5'.*in one way.*--categorical 'a'"),
        ('a,y\n"1,500",u\n2,v\n', "--decimal ',' if .* --thousands ','"),
        (gzip.compress(text().encode(), mtime=0)[:-9], "cut short"),
        ("@relation r\n@attribute a string\n@data\nu\n", "ARFF file .* Save it as .csv"),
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
    assert (list(X), X["x2"].tolist()) == (["x0", "x1", "x2"], ["0", "1"])


def test_rows_between_stray_quotes_are_reported(tmp_path, capsys):
    read_text(tmp_path, 'a,y\n"two\nlines",u\nb,v\n')
    assert "quote" not in capsys.readouterr().err
    read_text(tmp_path, 'a,y\n"b,u\nc,v\n"d,u\ne,v\n')
    assert "spans 3 lines" in capsys.readouterr().err


@pytest.mark.parametrize("spellings", ["AA Aa aa BB", "Pax6 PAX6 Sox2", "3.1 3.10 3.9 3.8"])
def test_labels_whose_spelling_matters_stay_apart(tmp_path, spellings):
    labels = spellings.split() * 6
    content = "a,y\n" + "".join(f"u,{label}\n" for label in labels)
    assert read_text(tmp_path, content)[1:] == (labels, "classification")


def test_labels_are_merged_only_with_a_note(tmp_path, capsys):
    for labels, options, classes in [
        (["Yes", "Yes", "YES", "No", "No", "no"] * 9, "", {"Yes", "No"}),
        (["Yes", "YES", "No"] * 9, "--case-sensitive", {"Yes", "YES", "No"}),
        (["AA", "AA", "Aa", "B"] * 9, "--no-case-sensitive", {"AA", "B"}),
        (["A", "B"] * 9 + ["a"], "", {"A", "B"}),
        ([f"3.{minor}" for minor in range(1, 14)], "", {float(f"3.{m}") for m in range(1, 14)}),
    ]:
        content = "a,y\n" + "".join(f"u,{label}\n" for label in labels)
        assert set(read_text(tmp_path, content, options)[1]) == classes
        assert ("are one" in capsys.readouterr().err) == (len(classes) < len(set(labels)))


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("copies", [1, 150])
@pytest.mark.parametrize(
    "cells",
    [
        ["3.10", "3.1", "0731", "0101", "2024-01-31", "12345678901234567890"],
        ["a|b|c|d", "e|f|g|h"],
        ["a;b;c", "d;e;f"],
        ["Smith, Al", "Jones, Bo"],
        ["x;'y';z", 'a "b"; "c"', "#1", "it's"],
        ["1,2,3", "2,3,4", "1.2.3"],
    ],
)
def test_cells_reach_the_encoder_as_written(tmp_path, delimiter, copies, cells):
    cells = cells * copies
    frame = pd.DataFrame(
        {"a": cells, "y": ["u", "v"] * (len(cells) // 2) + ["u"] * (len(cells) % 2)}
    )
    X, _, _ = read_text(tmp_path, frame.to_csv(index=False, sep=delimiter), name="[a].txt")
    assert X.to_dict("list") == {"a": cells}


@pytest.mark.parametrize("cells", [["dark blue", "red"], ["1,5", "2,25", "3"], ["a;b", "c", "d"]])
@pytest.mark.parametrize("copies", [1, 50])
def test_a_single_column_is_not_split(tmp_path, cells, copies):
    (path := tmp_path / "one.csv").write_text("\n".join(["name", *cells * copies]))
    table = read_table(path, build_parser().parse_args(["fit", str(path)]))
    assert table.to_dict("list") == {"name": cells * copies}


def test_a_decimal_comma_in_one_column_settles_the_others(tmp_path):
    X, _, _ = read_text(tmp_path, "a\tb\ty\n1.234\t0,5\tu\n987\t1,250\tv\n")
    assert X.to_dict("list") == {"a": ["1234", "987"], "b": ["0.5", "1.250"]}


def test_commas_in_every_line_do_not_hide_the_semicolons(tmp_path):
    X, _, _ = read_text(tmp_path, "mass, kg;y\n1,5;u\n2,25;v\n")
    assert X.to_dict("list") == {"mass, kg": ["1.5", "2.25"]}


def test_arff(tmp_path):
    header = "% Prices\n@RELATION p\n@attribute colour {red,'dark, blue'}\n@attribute size real\n"
    rows = "@attribute y {u,v}\n@data\n'dark, blue',1.5,u\n% none\n?,?,v\nred,2,v\n"
    X, y, _ = read_text(tmp_path, header + rows, name="table.arff")
    assert X.to_dict("list") == {"colour": ["dark, blue", "", "red"], "size": ["1.5", "", "2"]}
    assert y == ["u", "v", "v"]


def test_a_workbooks_numbers_are_not_read_in_a_text_notation(tmp_path):
    pd.DataFrame({"a": [1.234, 2], "y": ["u", "v"]}).to_excel(tmp_path / "t.xlsx", index=False)
    assert read(tmp_path / "t.xlsx", "--thousands .")[0]["a"].tolist() == ["1.234", "2"]


def test_an_ambiguous_point_is_not_guessed(tmp_path):
    content = "n;y\n1.234;a\n987;b\n"
    with pytest.raises(ValueError, match=r"--decimal '\.' if .* --thousands '\.'"):
        read_text(tmp_path, content)
    assert read_text(tmp_path, content, "--thousands .")[0]["n"].tolist() == ["1234", "987"]
    assert read_text(tmp_path, content, "--sep ';' --decimal .")[0]["n"].tolist() == [
        "1.234",
        "987",
    ]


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
    assert_is_clean(*read(path, "--sheet titled"))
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
