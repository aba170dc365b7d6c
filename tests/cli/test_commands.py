import io
import json
import subprocess
import sys
import warnings

import numpy as np
import openpyxl
import pandas as pd
import pytest
from qiskit import qasm3, qpy
from qiskit.quantum_info import SparsePauliOp, Statevector

from qiskit_boolean_vqml import BitEncoder, LinearQNN, PhaseEmbedding, load, save
from qiskit_boolean_vqml.cli import fit, main
from qiskit_boolean_vqml.estimators import anova

LABELS = np.array(["007", "NA", "None", "=1+1"])


@pytest.fixture
def run(capsys):
    def call(*arguments, code=0):
        capsys.readouterr()
        assert main(list(map(str, arguments))) == code
        printed = capsys.readouterr()
        return printed.err if code else printed.out

    return call


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """A table whose label is set by two of its columns, and a model of it."""
    folder, rng = tmp_path_factory.mktemp("fitted"), np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "id": [f"{i:04}x" for i in range(200)],
            "colour": rng.choice(["red", "green", "blue"], 200),
            "flag": rng.integers(0, 2, 200),
            "noise": rng.integers(0, 2, 200),
        }
    )
    table["label"] = LABELS[2 * (table["colour"] == "red") + table["flag"]]
    table.to_csv(folder / "table.csv", index=False)
    assert main(["fit", str(folder / "table.csv"), "--output", str(folder / "model.json")]) == 0
    return table, folder / "table.csv", folder / "model.json"


@pytest.fixture
def sides(monkeypatch):
    """The training and test rows of the last fit."""
    found, hold_out = [], fit.hold_out

    def record(*arguments):
        found[:] = hold_out(*arguments)
        return found

    monkeypatch.setattr(fit, "hold_out", record)
    return found


def report_on(run, table, folder, *options):
    table.to_csv(folder / "table.csv", index=False)
    return json.loads(run("fit", folder / "table.csv", "--json", *options))


def as_table(printed):
    return pd.read_csv(io.StringIO(printed), dtype=str, na_filter=False)


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "qiskit_boolean_vqml", "fit", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--target" in result.stdout
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert not imported & {"numpy", "pandas", "qiskit", "sklearn"}


def test_the_example_beats_guessing(run):
    report = json.loads(run("fit", "--example", "--json"))
    assert report["rows"] == report["train_rows"] + report["test_rows"] == 958
    assert min(report["score"], report["baseline_score"]) > 0.9
    assert report["constant_score"] == pytest.approx(626 / 958, abs=0.01)


def test_the_score_comes_from_rows_that_nothing_was_fitted_on(run, tmp_path, monkeypatch, sides):
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"a": rng.normal(size=80), "b": rng.integers(0, 2, 80)})
    table["y"] = 3 * table["b"] + rng.normal(size=80)
    table.to_csv(path := tmp_path / "table.csv", index=False)
    sizes, learn = [], BitEncoder.fit
    monkeypatch.setattr(
        BitEncoder, "fit", lambda s, X, *a, **k: sizes.append(len(X)) or learn(s, X, *a, **k)
    )

    saving = ("fit", path, "--json", "--seed", 5, "-o", tmp_path / "model.json")
    report = json.loads(run(*saving, "--no-refit"))
    assert (report["task"], report["model_rows"], sizes) == ("regression", 60, [60])
    held_out = table.iloc[sides[1].X.index - 1]
    score = load(tmp_path / "model.json").score(held_out[["a", "b"]], held_out["y"])
    assert report["score"] == pytest.approx(score)
    refitted = json.loads(run(*saving))
    assert (refitted["score"], refitted["model_rows"], sizes[-1]) == (report["score"], 80, 80)


def test_every_class_is_trained_on(run, tmp_path, sides):
    y = np.repeat(list("abcdefghij"), [40, 20, *[1] * 8])
    report_on(run, pd.DataFrame({"x": np.arange(68) / 8, "y": y}), tmp_path)
    assert set(sides[0].y) == set(y)
    np.testing.assert_allclose(np.unique(sides[1].y, return_counts=True)[1], [10, 5], atol=1)


@pytest.mark.parametrize("has_ids", [False, True])
def test_copied_rows_do_not_flatter_the_scores(run, tmp_path, has_ids):
    coins = np.random.default_rng(0).integers(0, 2, (160, 21))
    table = pd.DataFrame(np.tile(coins, (3, 1))).add_prefix("c")
    if has_ids:
        table.insert(0, "id", range(480))
    report = report_on(run, table, tmp_path)
    assert max(report["score"], report["baseline_score"]) < 0.7


def test_groups_are_held_out_whole(run, tmp_path, sides):
    rng = np.random.default_rng(0)
    patient = np.arange(120).repeat(4)
    table = pd.DataFrame(rng.integers(0, 2, (120, 21))[patient]).add_prefix("c")
    table.insert(0, "visit", np.tile(list("abcd"), 120))
    table["patient"] = patient
    report = report_on(run, table, tmp_path, "--group", "patient", "-o", tmp_path / "m.json")
    assert (report["target"], report["columns"], report["test_rows"]) == ("c20", 21, 120)
    assert not set(patient[sides[0].X.index - 1]) & set(patient[sides[1].X.index - 1])
    assert max(report["score"], report["baseline_score"]) < 0.75
    assert "patient" not in load(tmp_path / "m.json").feature_names_in_


def test_counts_score_like_the_rows_they_count(run, tmp_path):
    cells = [(a, b, y) for a in "pqrs" for b in "mf" for y in ("no", "yes")]
    table = pd.DataFrame(cells, columns=["a", "b", "y"])
    table["n"] = np.where(table.b == "f", [200, 800] * 8, [1400, 600] * 8) + np.arange(16)
    report = report_on(run, table, tmp_path, "--weight", "n", "-o", tmp_path / "m.json")
    assert report["train_rows"] + report["test_rows"] == table.n.sum()
    scores = [report[key] for key in ("score", "baseline_score", "constant_score")]
    np.testing.assert_allclose(scores, [2200 / 3000, 2200 / 3000, 1600 / 3000], atol=0.025)
    chances = load(tmp_path / "m.json").predict_proba(table.loc[[0, 2], ["a", "b"]])
    np.testing.assert_allclose(chances[:, 1], [0.3, 0.8], atol=0.03)


def test_bad_groups_and_weights_are_named(run, tmp_path):
    (path := tmp_path / "t.csv").write_text("a,w,g,all,y\np,1,x,k,u\nq,-2,,k,v\np,1,z,k,u\n")
    for expected, options in {
        "'w' has '-2' in data row 2": ("--weight", "w"),
        "'g' has '' in data row 2": ("--group", "g"),
        "form 1 independent group": ("--group", "all"),
        "different columns": ("--group", "y", "--target", "y"),
    }.items():
        assert expected in run("fit", path, *options, code=1)


def test_the_report_says_what_was_done(run, fitted):
    printed = run("fit", fitted[1], "--target", " FLAG", "--embedding", "qrac")
    for expected in (
        "classification of 'flag'",
        "guessed",
        "not used by the model",
        "'id'",
        "on 150 rows",
        "forest",
    ):
        assert expected in printed


def test_a_model_too_large_to_explain_is_still_reported(run, fitted, monkeypatch):
    monkeypatch.setattr(anova, "MAX_PRODUCTS", 1)
    printed = run("fit", fitted[1])
    assert "random forest" in printed
    assert "not listed" in printed


def test_columns_are_matched_by_name(run, fitted, tmp_path):
    table, _, model = fitted
    shuffled = table[["noise", "label", "flag", "colour"]].rename(columns={"colour": "Colour "})
    shuffled.to_csv(tmp_path / "new.csv", index=False)
    result = as_table(run("predict", model, tmp_path / "new.csv", "--raw", "--probabilities"))
    assert result["prediction"].tolist() == table["label"].tolist()
    np.testing.assert_allclose(result.iloc[:, 1:].astype(float).sum(axis=1), 1)
    shuffled.rename(columns={"flag": "flags"}).to_csv(tmp_path / "new.csv", index=False)
    assert "Did you mean 'flags'" in run("predict", model, tmp_path / "new.csv", code=1)


def test_labels_stay_text_in_a_spreadsheet(run, fitted, tmp_path):
    table, path, model = fitted
    guarded = as_table(run("predict", model, path))["prediction"]
    assert guarded.tolist() == table["label"].replace("=1+1", "'=1+1").tolist()
    run("predict", model, path, "--keep", "id", "--output", tmp_path / "out.xlsx")
    rows = list(openpyxl.load_workbook(tmp_path / "out.xlsx").active.iter_rows(min_row=2))
    assert [[cell.value for cell in row] for row in rows] == table[
        ["id", "label"]
    ].to_numpy().tolist()
    assert {cell.data_type for row in rows for cell in row} == {"s"}


def test_prediction_on_a_noisy_device(run, fitted, tmp_path):
    table, _, model = fitted
    table[:2].to_csv(path := tmp_path / "two.csv", index=False)
    asked = ("predict", model, path, "--raw", "--probabilities")
    exact, noisy = (
        as_table(run(*asked)),
        as_table(run(*asked, "--backend", "FakeJakartaV2", "--shots", 500)),
    )
    assert noisy["prediction"].equals(exact["prediction"])
    assert not noisy.equals(exact)
    assert "Did you mean 'fake_manila'" in run(*asked, "--backend", "manilla", code=1)


def test_no_input_is_overwritten(run, fitted, tmp_path):
    _, path, model = fitted
    before = path.read_bytes(), model.read_bytes()
    (link := tmp_path / "link.csv").symlink_to(path)
    (picture := tmp_path / "link.png").symlink_to(model)
    for arguments in (
        ("fit", path, "-o", link),
        ("predict", model, path, "-o", path),
        ("predict", model, path, "-o", model),
        ("explain", model, "--plot", picture),
    ):
        assert "would be overwritten" in run(*arguments, code=1)
    assert "not empty" in run("export", model, "-o", path.parent, code=1)
    assert (path.read_bytes(), model.read_bytes()) == before


def test_notes_on_columns_that_mislead(fitted, tmp_path, capsys):
    table = fitted[0].sort_values("label").assign(id=range(200), gene=["AA", "Aa", "aa", "B"] * 50)
    table.to_csv(path := tmp_path / "sorted.csv", index=False)
    with warnings.catch_warnings(action="default"):
        main(["fit", str(path), "--target", "label"])
        notes = capsys.readouterr().err
        assert "--ignore 'id'" in notes
        assert "gene" not in notes
        main(["fit", str(path), "--target", "label", "--ignore", "id", "--no-case-sensitive"])
        assert not capsys.readouterr().err


def test_files_of_an_earlier_export_are_pointed_out(run, fitted, tmp_path, capsys):
    run("export", fitted[2], "-o", tmp_path)
    main(["export", str(fitted[2]), "-o", str(tmp_path), "--force", "--format", "qasm3"])
    assert "earlier export, not this model's: 'circuits.qpy'." in capsys.readouterr().err


def test_mistakes_get_one_line(run, fitted, tmp_path):
    _, path, model = fitted
    for expected, arguments in {
        "No such file": ("fit", tmp_path / "absent.csv"),
        "Did you mean 'label'": ("fit", path, "--target", "lable"),
        "needs a number": ("fit", path, "--task", "regression"),
        "does not exist": ("fit", path, "-o", tmp_path / "absent" / "model.json"),
        "not a qiskit-boolean-vqml model file": ("predict", path, model),
        "--shots needs --backend": ("predict", model, path, "--shots", 10),
    }.items():
        (line,) = run(*arguments, code=1).splitlines()
        assert expected in line


def test_explain_names_the_columns_that_matter(run, fitted, tmp_path):
    report = json.loads(run("explain", fitted[2], "--json", "--plot", tmp_path / "plot.png"))
    assert set(list(report["influences"])[:2]) == {"colour", "flag"}
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert "colour=red" in run("explain", fitted[2])


@pytest.mark.parametrize("options", [("--solver", "convex"), ("--solver", "variational")])
def test_exported_files_alone_give_the_predictions(run, fitted, tmp_path, options):
    table, path, _ = fitted
    run("fit", path, "-o", saved := tmp_path / "m.json", "--embedding", "qrac", *options)
    run("export", saved)
    folder, model = tmp_path / "m_circuits", load(saved)
    description = json.loads((folder / "observables.json").read_text())
    with (folder / "circuits.qpy").open("rb") as file:
        forms = [qpy.load(file)]
    pytest.importorskip("qiskit_qasm3_import")
    forms.append([qasm3.load(folder / f"{circuit.name}.qasm") for circuit in forms[0]])

    X = table.iloc[:3, :-1]
    for circuits in forms:
        for bits, expected in zip(
            model.encoder_.transform(X), model.decision_function(X), strict=True
        ):
            values = np.array(description["offset"])
            for member in description["members"]:
                state = Statevector(
                    circuits[member["circuit"]].assign_parameters(
                        bits[member["bits"]].astype(float)
                    )
                )
                for observable in member["observables"]:
                    operator = SparsePauliOp.from_list(observable["paulis"].items())
                    values[observable["output"]] += state.expectation_value(operator).real
            np.testing.assert_allclose(values, expected, atol=1e-8)


def test_a_bare_qnn_is_explained_and_other_files_are_refused_by_name(run, fitted, tmp_path):
    file, table = tmp_path / "saved.json", fitted[1]
    save(LinearQNN(PhaseEmbedding(2), observables=SparsePauliOp("XX")), file, [])
    interactions = json.loads(run("explain", file, "--json"))["interactions"]
    assert [(effect["columns"], effect["share"]) for effect in interactions] == [(["x0", "x1"], 1)]
    assert "no classifier or regressor" in run("predict", file, table, code=1)
    save(LinearQNN(PhaseEmbedding(1), observables=[SparsePauliOp("X")] * 2), file, [])
    assert "2 outputs" in run("explain", file, code=1)
    save(BitEncoder().fit([[0], [1]]), file)
    assert "only an encoder" in run("explain", file, code=1)
    assert "needs --backend" in run("predict", fitted[2], table, "--shots", 5, code=1)


def test_any_named_embedding_can_be_fitted(run, fitted, tmp_path):
    run("fit", fitted[1], "--embedding", "qrac2", "-o", tmp_path / "model.json")
    assert load(tmp_path / "model.json").embedding_ == "qrac2"
    assert "qrac2" in run("fit", fitted[1], "--embedding", "other", code=1)


@pytest.mark.parametrize("layout", ["write.table", "arff"])
def test_row_names_without_a_heading_and_long_arff_comments_are_read(run, tmp_path, layout):
    rows = [(row % 2, row // 2 % 2, "ny"[row % 2]) for row in range(40)]
    if layout == "arff":
        lines = ["% a comment"] * 300 + ["@relation r", "@attribute a {0,1}", "@attribute b {0,1}"]
        lines += ["@attribute label {n,y}", "@data", *(f"{a},{b},{y}" for a, b, y in rows)]
    else:
        lines = ["a\tb\tlabel", *(f"r{i}\t{a}\t{b}\t{y}" for i, (a, b, y) in enumerate(rows))]
    (file := tmp_path / "table.txt").write_text("\n".join(lines))
    run("fit", file, "-o", tmp_path / "model.json")
    assert load(tmp_path / "model.json").explain().effects[0].columns == ("a",)
