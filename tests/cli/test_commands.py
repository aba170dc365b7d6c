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

from qiskit_boolean_vqml import BitEncoder, load
from qiskit_boolean_vqml.cli import main, predict
from qiskit_boolean_vqml.cli.holdout import split_rows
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


def test_the_score_comes_from_rows_that_nothing_was_fitted_on(run, tmp_path, monkeypatch):
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"a": rng.normal(size=80), "b": rng.integers(0, 2, 80)})
    table["y"] = 3 * table["b"] + rng.normal(size=80)
    table.to_csv(path := tmp_path / "table.csv", index=False)
    sizes, fit = [], BitEncoder.fit
    monkeypatch.setattr(
        BitEncoder, "fit", lambda s, X, *a, **k: sizes.append(len(X)) or fit(s, X, *a, **k)
    )

    saving = ("fit", path, "--json", "--seed", 5, "-o", tmp_path / "model.json")
    report = json.loads(run(*saving, "--no-refit"))
    assert (report["task"], report["model_rows"], sizes) == ("regression", 60, [60])
    held_out = table.iloc[split_rows(table["y"].to_numpy(), False, 0.25, 5)[1]]
    score = load(tmp_path / "model.json").score(held_out[["a", "b"]], held_out["y"])
    assert report["score"] == pytest.approx(score)
    refitted = json.loads(run(*saving))
    assert (refitted["score"], refitted["model_rows"], sizes[-1]) == (report["score"], 80, 80)


def test_every_class_is_trained_on():
    y = np.repeat(np.arange(12), [40, 20, *[1] * 10])
    train, test = split_rows(y, True, 0.25, 0)
    assert set(y[train]) == set(y)
    np.testing.assert_allclose(np.bincount(y[test]), [10, 5], atol=1)


def test_the_report_says_what_was_done(run, fitted):
    printed = run("fit", fitted[1], "--target", " FLAG", "--embedding", "qrac")
    for expected in (
        "classification of 'flag'",
        "guessed",
        "unused",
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


def test_the_cost_announced_for_a_narrow_device_is_what_runs(run, fitted, tmp_path, monkeypatch):
    table, path, _ = fitted
    report = run("fit", path, "--max-qubits", 2, "--json", "-o", model := tmp_path / "m.json")
    assert json.loads(report)["qubits"] <= 2
    devices, notes, build = [], [], predict._fake_device
    monkeypatch.setattr(predict, "_fake_device", lambda a: devices.append(build(a)) or devices[0])
    monkeypatch.setattr(predict, "note", lambda text: notes.append((text, devices[0].usage.shots)))
    table[:3].to_csv(path := tmp_path / "three.csv", index=False)
    run("predict", model, path, "--backend", "fake_manila", "--shots", 50)
    ((text, shots_before),) = notes
    assert shots_before == 0
    assert f" {devices[0].usage.shots:,} shots" in text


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
        assert "--case-sensitive" in notes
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
