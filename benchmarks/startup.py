"""Importing the package, and its first call, in a new process."""

import os
import subprocess
import sys
import tempfile
from functools import partial

from .harness import best_time, duration, table, time_once

FIRST_STEP = """
import numpy as np
from qiskit_boolean_vqml import EnsembleQNN, LinearQNN, QRACEmbedding
from qiskit_boolean_vqml.library import default_ansatz
for bits, members in {models}:
    member = LinearQNN(QRACEmbedding(bits), default_ansatz(bits // 3))
    qnn = EnsembleQNN([member] * members)
    X = np.random.default_rng(0).integers(2, size=(1000, bits))
    qnn.objective(X, X[:, 0])(qnn.initial_weights(0))
"""
FIRST_FIT = """
from qiskit_boolean_vqml import BooleanClassifier, tic_tac_toe
X, y = tic_tac_toe()
BooleanClassifier(random_state=0).fit(X, y).predict(X)
"""


def python(script: str, **variables: str) -> None:
    subprocess.run([sys.executable, "-c", script], check=True, env={**os.environ, **variables})


def run() -> str:
    scripts = {
        "`import qiskit`": "import qiskit",
        "`import qiskit_boolean_vqml`": "import qiskit_boolean_vqml",
        "Importing `QRACEmbedding`": "from qiskit_boolean_vqml import QRACEmbedding",
        "Importing `LinearQNN`, with numba": "from qiskit_boolean_vqml import LinearQNN",
        "Importing `BooleanClassifier`, with scikit-learn": (
            "from qiskit_boolean_vqml import BooleanClassifier"
        ),
    }
    times = {name: best_time(partial(python, script), 2) for name, script in scripts.items()}
    imports = [
        (name, duration(t), f"{t / times['`import qiskit`']:.2f}") for name, t in times.items()
    ]
    calls = []
    for name, script in {
        "A training step": FIRST_STEP.format(models=[(12, 1)]),
        "A step in each of the three plans": FIRST_STEP.format(models=[(3, 1), (12, 9), (60, 1)]),
        "A default classifier fit": FIRST_FIT,
    }.items():
        with tempfile.TemporaryDirectory() as cache:
            call = partial(python, script, NUMBA_CACHE_DIR=cache)
            calls.append((name, duration(time_once(call)), duration(time_once(call))))
    return "\n\n".join(
        [
            "Whole processes, interpreter included. Names load when first used.",
            table(["Statement", "Time", "Against Qiskit"], imports),
            "numba compiles each kernel once per install and keeps it on disk.",
            table(["Script", "First run after installing", "Later runs"], calls),
        ]
    )
