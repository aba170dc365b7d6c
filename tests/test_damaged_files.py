"""Model files and journals with a field missing or absurd open rightly or say what is wrong."""

import copy
import json
from pathlib import Path

import numpy as np
import pytest

from qiskit_boolean_vqml import BooleanRegressor, EnsembleQNN, JuntaQNN, load, save
from qiskit_boolean_vqml.runtime.journal import Journal

TESTS = Path(__file__).parent
ABSURD = [10**15, -3, None, "text", []]


def damaged(document, path=()):
    """Yield copies with one field removed or replaced; of a list, only the first item is tried."""
    parent = document
    for key in path:
        parent = parent[key]
    keys = list(parent) if isinstance(parent, dict) else [0] * bool(len(parent))
    for key in keys:
        for value in [KeyError, *ABSURD]:
            changed = target = copy.deepcopy(document)
            for step in path:
                target = target[step]
            if value is KeyError:
                del target[key]
            else:
                target[key] = value
            yield (*path, key), value, changed
        if isinstance(parent[key], dict | list):
            yield from damaged(document, (*path, key))


def test_a_damaged_qnn_is_refused_or_is_small(tmp_path):
    qnn, file = EnsembleQNN([JuntaQNN(2, 1)]), tmp_path / "model.json"
    save(qnn, file, qnn.initial_weights(0))
    for field, value, document in damaged(json.loads(file.read_text())):
        file.write_text(json.dumps(document))
        try:
            loaded, weights = load(file)
        except ValueError as error:
            assert str(file) in str(error)
        else:
            assert not str(field[-1]).startswith("num_") or "kinds" in field, (field, value)
            assert loaded.forward(np.zeros(loaded.num_inputs), weights).shape == (1, 1)


@pytest.mark.parametrize("kind", ["classifier", "regressor", "encoder"])
def test_a_damaged_estimator_gets_a_clear_error(kind, tmp_path):
    original = json.loads((TESTS / f"estimators/model_files/format_1_{kind}.json").read_text())
    file, refused = tmp_path / "model.json", set()
    for field, _, document in damaged(original):
        if "kinds" not in field:
            file.write_text(json.dumps(document))
            try:
                load(file)
            except ValueError as error:
                assert str(file) in str(error)
                refused.add(field[0])
    assert refused >= original.keys() & {"kind", "version", "columns", "qnn", "weights", "scale"}


def test_a_damaged_journal_record_is_named(tmp_path):
    header, *lines = (TESTS / "runtime/journal_format_1.jsonl").read_text().splitlines()
    file, refused = tmp_path / "journal", set()
    for record in map(json.loads, lines):
        for field, value, changed in damaged(record):
            file.write_text(f"{header}\n{json.dumps(changed)}\n")
            try:
                Journal(file)
            except ValueError as error:
                assert "damaged record" in str(error)
                refused.add((record["type"], field, value if value != [] else None))
    for field in ("tag", "cost", "shots", "copies"):
        assert ("intent", (field,), KeyError) in refused
    assert ("intent", ("cost", "shots"), 10**15) in refused
    assert ("result", ("copies",), KeyError) in refused


@pytest.mark.parametrize("key", ["link", "scale", "spellings", "position"])
def test_a_new_file_does_not_get_the_defaults_of_format_1(key, tmp_path):
    file = tmp_path / "model.json"
    BooleanRegressor().fit(np.arange(30.0)[:, None] / 7, np.arange(30)).save(file)
    stored = json.loads(file.read_text())
    del (stored if key == "link" else stored["encoder"]["columns"][0])[key]
    file.write_text(json.dumps(stored))
    with pytest.raises(ValueError, match=f"{key}.* is missing"):
        load(file)
