"""The ways in: the encoder, the estimators, model files and the command, at several sizes."""

import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, OneHotEncoder

from qiskit_boolean_vqml import (
    BitEncoder,
    BooleanClassifier,
    EnsembleQNN,
    LinearQNN,
    QRACEmbedding,
    load,
    save,
)
from qiskit_boolean_vqml.library import default_ansatz

from .harness import best_time, duration, ratio, table, time_once

ROWS = (1_000, 100_000, 1_000_000)
MEMBERS = (10, 1_000, 10_000)
COMMAND_ROWS = (1_000, 100_000)
MOST_FOREST_ROWS = 100_000


def _problem(rows: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Eight columns of four words; the label is a rule of four of them, flipped in 5% of rows."""
    rng = np.random.default_rng(rows)
    codes = rng.integers(0, 4, (rows, 8))
    y = ((codes[:, 0] == codes[:, 3]) | ((codes[:, 1] < 2) & (codes[:, 6] == 3))) ^ (
        rng.random(rows) < 0.05
    )
    words = np.array(["north", "east", "south", "west"], dtype=object)
    return pd.DataFrame(words[codes]).add_prefix("c"), y


def _time_and_peak(call: Callable[[], object], retime: bool) -> tuple[str, str]:
    tracemalloc.start()
    seconds = time_once(call)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return duration(time_once(call) if retime else seconds), f"{peak / 1e6:,.1f} MB"


def _encoding() -> str:
    one_hot = OneHotEncoder(sparse_output=False, dtype=np.uint8)
    binning = KBinsDiscretizer(20, encode="onehot-dense", dtype=np.float32)
    lines = []
    for rows in ROWS:
        rng = np.random.default_rng(0)
        for name, X, peer in (
            ("8 of text", _problem(rows)[0], one_hot),
            ("8 of integer codes", rng.integers(0, 5, (rows, 8)), one_hot),
            ("4 continuous", rng.normal(size=(rows, 4)), binning),
        ):
            timer = time_once if rows == ROWS[-1] else partial(best_time, budget=0.1)
            ours, theirs = (timer(partial(one.fit_transform, X)) for one in (BitEncoder(), peer))
            lines.append(
                (name, f"{rows:,}", duration(ours), duration(theirs), ratio(theirs / ours, 1))
            )
    header = ("Columns", "Rows", "BitEncoder", "scikit-learn", "Speed-up")
    return table(header, sorted(lines, key=lambda line: line[0]))


def _estimators() -> str:
    X_test, y_test = _problem(5_000)
    BooleanClassifier(random_state=0).fit(X_test, y_test).predict(X_test)  # loads the kernels
    lines = []
    for rows in ROWS:
        X, y = _problem(rows)
        models = {"BooleanClassifier": BooleanClassifier(random_state=0)}
        if rows <= MOST_FOREST_ROWS:
            forest = RandomForestClassifier(random_state=0, n_jobs=-1)
            models["random forest"] = make_pipeline(OneHotEncoder(sparse_output=False), forest)
        for name, model in models.items():
            calls = partial(model.fit, X, y), partial(model.predict, X)
            if name == "random forest":  # its trees are not in memory that tracemalloc sees
                fit, predict = ((duration(time_once(call)), "") for call in calls)
            else:
                fit, predict = (_time_and_peak(call, rows < ROWS[-1]) for call in calls)
            lines.append((f"{rows:,}", name, f"{model.score(X_test, y_test):.3f}", *fit, *predict))
    return table(("Rows", "Model", "Accuracy", "Fit", "Peak", "Predict", "Peak"), lines)


def _model_files(folder: Path) -> str:
    member = LinearQNN(QRACEmbedding(9), default_ansatz(3))
    rng, path, lines = np.random.default_rng(0), folder / "qnn.json", []
    for count in MEMBERS:
        qnn = EnsembleQNN(member.with_bits(rng.permutation(100)[:9]) for _ in range(count))
        saving = best_time(partial(save, qnn, path, qnn.initial_weights(0)), 0.1)
        loading = best_time(partial(load, path), 0.1)
        size = f"{path.stat().st_size / 1e6:.2f} MB"
        lines.append(
            (f"{count:,}", f"{qnn.num_weights:,}", size, duration(saving), duration(loading))
        )
    return table(("Members", "Weights", "File", "Save", "Load"), lines)


def _command_time(*arguments: object) -> str:
    command = [sys.executable, "-m", "qiskit_boolean_vqml", *map(str, arguments)]
    return duration(time_once(partial(subprocess.check_call, command, stdout=subprocess.DEVNULL)))


def _commands(folder: Path) -> str:
    data, model, lines = folder / "table.csv", folder / "model.json", []
    for rows in COMMAND_ROWS:
        X, y = _problem(rows)
        X.assign(label=y).to_csv(data, index=False)
        lines.append(("fit --output", f"{rows:,}", _command_time("fit", data, "--output", model)))
        lines.append(("predict", f"{rows:,}", _command_time("predict", model, data)))
    # These read no table, so one size is enough.
    lines += [(name, "", _command_time(name, model)) for name in ("explain", "export")]
    lines.append(("--help", "", _command_time("--help")))
    return table(("Command", "Rows", "Time"), lines)


def run() -> str:
    """Return the section's Markdown."""
    with tempfile.TemporaryDirectory() as folder:
        return "\n\n".join(
            [
                "`fit_transform` beside `OneHotEncoder`, or `KBinsDiscretizer` for continuous "
                "columns, all with dense output.",
                _encoding(),
                "Default estimators on eight text columns whose label is a rule with 5% noise, so "
                "0.95 is the best accuracy. Times include encoding. Peaks are what `tracemalloc` "
                "sees beyond the input, and the million-row times include its overhead. The forest "
                "skips that size.",
                _estimators(),
                "Model files of ensembles of three-qubit QRAC members.",
                _model_files(Path(folder)),
                "The command on the same table, each in a new process, imports included. `fit "
                "--output` fits twice and also fits the forest.",
                _commands(Path(folder)),
            ]
        )
