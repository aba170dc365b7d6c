import json
import re
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import qiskit_ibm_runtime
from filelock import FileLock

from qiskit_boolean_vqml.cli import main
from qiskit_boolean_vqml.runtime import connection
from tests.runtime.fake_service import Api, Service


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(connection, "time", SimpleNamespace(monotonic=float, sleep=float))
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.integers(0, 2, (400, 6)), columns=list("abcdef"))
    rows["y"] = rows.a - 0.7 * (rows.b ^ rows.e) + 0.1 * rng.normal(size=400)
    rows.to_csv("table.csv", index=False)
    return rows


@pytest.fixture
def api(tmp_path, monkeypatch):
    api = Api(tmp_path / "jobs")
    monkeypatch.setattr(qiskit_ibm_runtime, "QiskitRuntimeService", lambda: Service(api))
    return api


def run(command):
    return main(command.split())


def r2(table):
    return 1 - np.mean((pd.read_csv("out.csv").prediction - table.y) ** 2) / table.y.var()


def test_the_score_that_fit_promises_is_what_predict_gives(table, capsys):
    device = "--backend fake_manila --seconds 3"
    assert run(f"fit table.csv --model single --json -o m.json {device}") == 0
    report, scores = json.loads(capsys.readouterr().out), []
    assert 2 < report["device_seconds"] <= 3
    for seed in range(4):
        assert run(f"predict m.json table.csv -o out.csv --seed {seed} {device}") == 0
        scores.append(r2(table))
    assert report["device_score"] == pytest.approx(np.mean(scores), abs=0.04)
    assert 0.8 < report["device_score"] < report["score"]


def test_a_real_device_needs_a_budget_and_is_paid_once(table, api, capsys):
    assert run("fit table.csv --max-qubits 2 -o m.json --backend ibm_manila") == 0
    assert "expected on ibm_manila" in capsys.readouterr().out
    command = "predict m.json table.csv -o out.csv --backend ibm_manila"
    for budget, words in (("", "--seconds S"), (" --seconds 0.1", "seconds=0.1")):
        assert run(command + budget) == 1
        assert words in capsys.readouterr().err
    assert not api.jobs
    assert run(command + " --seconds 4") == 0
    shots, seconds = re.search(r"([\d,]+) shots .* ([\d.]+) QPU", capsys.readouterr().err).groups()
    assert api.paid_shots == int(shots.replace(",", "")) and float(seconds) <= 4
    first = r2(table)
    assert run(command + " --seconds 4") == 0
    assert (api.paid_shots, r2(table)) == (int(shots.replace(",", "")), first)
    assert first > 0.9


def test_seconds_are_a_cap_and_not_a_sum_to_use_up(table, api, capsys):
    assert run("fit table.csv --max-qubits 2 -o m.json") == 0
    command = "predict m.json table.csv -o out.csv --backend ibm_manila --seconds"
    assert run(f"{command} 600") == 0
    assert api.paid_shots < 10_000 and r2(table) > 0.9
    assert run(f"{command} 2.5 --shots 4096") == 1
    assert "passes --seconds 2.5" in capsys.readouterr().err
    assert run(f"{command} 2.5 --shots 16") == 0
    assert [job["limit"] for job in api.jobs][1:] == [4]


def test_the_journal_is_neither_overwritten_nor_shared(table, capsys):
    assert run("fit table.csv -o m.json") == 0
    predict = "predict m.json table.csv --backend fake_guadalupe --journal paid.jsonl"
    assert run(f"{predict} -o paid.jsonl") == 1
    assert "is the journal" in capsys.readouterr().err
    with FileLock("paid.jsonl.lock"):
        assert run(predict) == 1
    assert "in use by another process" in capsys.readouterr().err


def test_a_warning_is_noted_once_and_only_real_clashes_stop_keep(table, capsys):
    names = [f"row{row}" for row in table.index]
    table.assign(prediction_0=names).to_csv("table.csv", index=False)
    assert run("fit table.csv --target y -o m.json") == 0
    assert capsys.readouterr().err.count("too rare to learn from") == 1
    assert run("predict m.json table.csv --keep prediction_0 -o out.csv") == 0
    assert pd.read_csv("out.csv").prediction_0.tolist() == names
