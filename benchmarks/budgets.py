"""The shots that allocation saves, and how well a twin foretells Aer's sampling."""

import numpy as np
import pandas as pd
from qiskit_aer import AerSimulator
from qiskit_ibm_runtime.fake_provider import FakeFez, FakeGuadalupeV2
from sklearn.model_selection import train_test_split

from qiskit_boolean_vqml import (
    BooleanClassifier,
    BooleanRegressor,
    FourierSpectrum,
    LinearQNN,
    PackingEstimator,
    QRACEmbedding,
    train,
)
from qiskit_boolean_vqml.library import default_ansatz

from .harness import DATA, ratio, table

TABLES = [
    ("classification", "tic_tac_toe"),
    ("classification", "car"),
    ("regression", "gb1"),
    ("regression", "poelwijk2019_blue"),
]


def _predictions() -> str:
    backend, rows = FakeFez(), []
    for folder, name in TABLES:
        data = pd.read_csv(DATA / folder / f"{name}.csv")
        data = data.sample(min(len(data), 3000), random_state=0)
        X, X_test, y, y_test = train_test_split(data.iloc[:, :-1], data.iloc[:, -1], random_state=0)
        kind = BooleanRegressor if folder == "regression" else BooleanClassifier
        model = kind(random_state=0).fit(X, y)
        full, needed = (PackingEstimator(backend, precision=p, seed=0) for p in (1 / 64, None))
        scores = [f"{model.on(device).score(X_test, y_test):.4f}" for device in (full, needed)]
        costs = [f"{d.usage.shots:,} ({d.usage.seconds:.1f} s)" for d in (full, needed)]

        qrac, twin, few = kind(embedding="qrac", random_state=0).fit(X, y), full.twin(), X_test[:50]
        bits, weights = qrac.encode(few), qrac.weights_
        even = qrac.qnn_.on(twin, precision=1 / 32)
        shared = qrac.qnn_.on(twin, shots=even.plan(bits, weights).shots)
        errors = [
            np.mean(q.forward(bits, weights, return_std=True)[1] ** 2) for q in (even, shared)
        ]
        saving = ratio(full.usage.shots / needed.usage.shots, 50)
        rows.append([name, *costs, saving, *scores, ratio(errors[0] / errors[1], 2)])
    header = [
        "Table",
        "Shots at 1/64",
        "Shots by default",
        "Saving",
        "Score at 1/64",
        "Score by default",
        "QRAC: allocation against an even split",
    ]
    return (
        "Default estimators predict a held-out quarter of at most 3,000 rows on FakeFez. Shots "
        "come with their estimated QPU time. The last column is the ratio of the mean squared "
        "standard errors that the twin gives a default QRAC ensemble on 50 rows, with the same "
        "shots.\n\n" + table(header, rows)
    )


def _device(factor: float) -> AerSimulator:
    """Return FakeGuadalupeV2 on Aer, on the same qubits but with every error rate multiplied."""
    changed = FakeGuadalupeV2()
    for calibrations in changed.target.values():
        for reported in calibrations.values():
            if reported and reported.error:
                reported.error *= factor
    for qubit in changed.target.qubit_properties:
        qubit.t1, qubit.t2 = qubit.t1 / factor, qubit.t2 / factor
    noise = AerSimulator.from_backend(changed).options.noise_model
    return AerSimulator.from_backend(FakeGuadalupeV2(), noise_model=noise)


def _training() -> str:
    X = np.random.default_rng(0).integers(0, 2, (128, 9))
    y = FourierSpectrum(9, {(0, 3): 0.5, (1,): 0.3, (2, 7): -0.3})(X)
    qnn = LinearQNN(QRACEmbedding(9), default_ansatz(3, 6))
    ideal = train(qnn, X, y, seed=0).weights
    tuned = train(qnn.on(PackingEstimator(FakeGuadalupeV2()).twin()), X, y, initial_weights=ideal)
    rows = []
    for factor in (1, 0.7, 1.3):
        aer = qnn.on(PackingEstimator(_device(factor), seed=0))
        refitted = train(aer, X, y, initial_weights=tuned.weights, frozen=~qnn.observable_mask)
        loss = aer.objective(X, y).value
        errors = [
            np.mean([loss(w) for _ in range(3)]) for w in (ideal, tuned.weights, refitted.weights)
        ]
        rows.append(
            [f"{factor:.0%}", *(f"{error:.5f}" for error in errors), ratio(errors[0] / errors[1])]
        )
    header = [
        "True noise",
        "Trained without noise",
        "Trained on the twin",
        "Then refitted on the device",
        "Gain from the twin",
    ]
    return (
        "A QRAC model of three qubits and 12 CX gates is trained on the twin of FakeGuadalupeV2, "
        f"which promises a mean squared error of {tuned.loss:.5f}. These are its errors under "
        "Aer's sampling at default settings, with the true error rates as a share of those that "
        "the twin assumed.\n\n" + table(header, rows)
    )


def run() -> str:
    """Return the section."""
    return "\n\n".join([_predictions(), _training()])
