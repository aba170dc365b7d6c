"""Default estimators beside classical models, on public tables."""

import time
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier, CatBoostRegressor
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold, ShuffleSplit, StratifiedKFold
from threadpoolctl import threadpool_limits

from qiskit_boolean_vqml import BitEncoder, BooleanClassifier, BooleanRegressor, QRACEmbedding
from qiskit_boolean_vqml.library import default_ansatz

from .harness import DATA, best_time, duration, judged, table, time_once

CLASSIFICATION = (
    "adult",
    "breast_cancer",
    "car",
    "credit_g",
    "house_votes_84",
    "monk1",
    "monk2",
    "mushroom",
    "mux6",
    "parity5_plus_5",
    "sick",
    "splice",
    "tic_tac_toe",
)
REGRESSION = {
    "gb1": (ShuffleSplit(3, test_size=0.25, random_state=0), None),
    "moulana2022_ace2": (KFold(10, shuffle=True, random_state=0), 0.99),
    "phillips2021_cr6261_h1": (KFold(10, shuffle=True, random_state=0), 0.96),
    "poelwijk2019_blue": (ShuffleSplit(10, train_size=575, test_size=7617, random_state=0), 0.95),
    "smn1": (ShuffleSplit(10, train_size=2000, test_size=7000, random_state=0), None),
}
LARGE_TABLE_ROWS, LARGE_TABLE_SPLITS = 2000, 2
MOST_CODES = 8
VQC_STEPS, VQC_SECONDS, VQC_QUBITS = 100, 15, 12

Splits = list[tuple[np.ndarray, np.ndarray]]


class Outcome(NamedTuple):
    scores: np.ndarray
    seconds: float
    models: list[Any]

    @property
    def score(self) -> float:
        return float(self.scores.mean())


def run() -> str:
    if not DATA.is_dir():
        return "The public tables are absent, so accuracy was not measured."
    with warnings.catch_warnings(), threadpool_limits(1):
        warnings.simplefilter("ignore")  # rare categories that a training fold lacks
        bits = np.random.default_rng(0).integers(0, 2, (99, 6))
        for solver in ("convex", "variational"):  # compilation is not timed
            BooleanClassifier(solver=solver).fit(bits, bits[:, 0] & bits[:, 1]).predict(bits)
        BooleanRegressor().fit(bits.cumsum(axis=0), bits[:, 0].cumsum())
        return "\n\n".join([*_classification(), *_regression()])


def _classification() -> list[str]:
    baselines = [LogisticRegression(max_iter=1000), RandomForestClassifier()]
    rows, costs, means = [], [], []
    for name in CLASSIFICATION:
        X, y, splits = _classification_table(name)
        splits = _affordable(splits)
        one_hot = _numbers(X)
        ours = _evaluate(BooleanClassifier(), X, y, splits)
        gap, seconds = _variational_gap(BooleanClassifier(), ours, X, y, splits)
        linear, forest = (_evaluate(model, one_hot, y, splits) for model in baselines)
        peer = _catboost(CatBoostClassifier, X, y, splits)
        means.append([ours.score, gap, linear.score, forest.score, peer.score])
        rows.append([name, *_scores(means[-1]), _vqc(X, y, splits[0])])
        costs.append(_costs(name, ours, seconds, linear, forest, peer))
    mean = np.mean(means, axis=0)
    rows.append(["**mean**", *_scores(mean), ""])
    worst, behind = (min(row[0] - row[peer] for row in means) for peer in (3, 4))
    return [
        "Test accuracy with defaults, over 5 stratified shuffled folds (the MONK's problems "
        f"use their own test sets). Here and below, only {LARGE_TABLE_SPLITS} splits are used "
        f"where they train on more than {LARGE_TABLE_ROWS:,} rows. Classical models have their "
        "defaults; CatBoost is told the "
        "categorical columns, and the others read them one-hot. "
        "The variational column is that solver's change from the convex default on the "
        "first split. VQC is "
        f"qiskit-machine-learning's, on the same bits in a QRAC embedding, with {VQC_STEPS} COBYLA "
        f"steps on the first split; a dash means that it needs more than {VQC_QUBITS} qubits or "
        f"{VQC_SECONDS} s.",
        table(
            ["table", "convex", "variational", "logistic", "forest", "CatBoost", "VQC"],
            rows,
        ),
        f"Against the forest the mean is {_judged(mean[0] - mean[3], 0, '+.3f')} and the worst "
        f"table {_judged(worst, -0.04, '+.3f')}. The variational solver's mean change is "
        f"{_judged(mean[1], -0.02, '+.3f')}. Against CatBoost the mean is "
        f"{_judged(mean[0] - mean[4], 0.01, '+.3f')} and the worst table "
        f"{_judged(behind, -0.01, '+.3f')}.",
        "The default model's size, and the mean CPU time of one fit on one thread.",
        table(_cost_header("logistic"), costs),
    ]


def _regression() -> list[str]:
    baselines = [Ridge(), RandomForestRegressor()]
    rows, costs = [], []
    for name, (splitter, target) in REGRESSION.items():
        X, y = _read("regression", name)
        splits = _affordable(list(splitter.split(X)))
        ours = _evaluate(BooleanRegressor(), X, y, splits)
        gap, seconds = _variational_gap(BooleanRegressor(), ours, X, y, splits)
        others = [_evaluate(baseline, _numbers(X), y, splits) for baseline in baselines]
        others.append(_catboost(CatBoostRegressor, X, y, splits))
        least = target or round(others[-1].score - 0.01, 4)
        scores = [f"{gap:+.4f}", *(f"{model.score:.4f}" for model in others)]
        rows.append([name, _judged(ours.score, least, ".4f"), *scores])
        costs.append(_costs(name, ours, seconds, *others))
    return [
        "Mean test R² over 10 shuffled folds; for poelwijk2019_blue, over 10 draws of 575 training "
        "rows, tested on the other 7,617; for smn1, over 10 draws of 2,000; for gb1, over 3 draws "
        "of three quarters.",
        table(["table", "convex", "variational", "ridge", "forest", "CatBoost"], rows),
        table(_cost_header("ridge"), costs),
    ]


def _affordable(splits: Splits) -> Splits:
    return splits[:LARGE_TABLE_SPLITS] if len(splits[0][0]) > LARGE_TABLE_ROWS else splits


def _read(folder: str, name: str) -> tuple[pd.DataFrame, np.ndarray]:
    frame = pd.read_csv(DATA / folder / f"{name}.csv")
    return frame.drop(columns="target"), frame["target"].to_numpy()


def _classification_table(name: str) -> tuple[pd.DataFrame, np.ndarray, Splits]:
    if name.startswith("monk"):
        (X, y), (X_test, y_test) = (
            _read("classification", f"{name}_{part}") for part in ("train", "test")
        )
        split = np.arange(len(y)), len(y) + np.arange(len(y_test))
        return pd.concat([X, X_test], ignore_index=True), np.append(y, y_test), [split]
    X, y = _read("classification", name)
    return X, y, list(StratifiedKFold(5, shuffle=True, random_state=0).split(X, y))


def _is_category(column: pd.Series) -> bool:
    return not pd.api.types.is_numeric_dtype(column) or 2 < column.nunique() <= MOST_CODES


def _numbers(X: pd.DataFrame) -> pd.DataFrame:
    """Return one-hot categories and standardised numbers, with missing ones at the mean."""
    categories = [name for name in X if _is_category(X[name])]
    numbers = X.drop(columns=categories)
    numbers = ((numbers - numbers.mean()) / numbers.std()).fillna(0)
    return pd.get_dummies(X.assign(**numbers), columns=categories, dtype=float)


def _catboost(kind: type, X: pd.DataFrame, y: np.ndarray, splits: Splits) -> Outcome:
    categories = tuple(name for name in X if _is_category(X[name]))
    X = X.assign(**{name: X[name].map(str) for name in categories})
    model = kind(cat_features=categories, verbose=0, thread_count=1, allow_writing_files=False)
    return _evaluate(model, X, y, splits)


def _evaluate(model: Any, X: pd.DataFrame, y: np.ndarray, splits: Splits) -> Outcome:
    scores, seconds, models = [], 0.0, []
    for training, test in splits:
        models.append(clone(model).set_params(random_state=0))
        rows, start = X.iloc[training], time.process_time()
        models[-1].fit(rows, y[training])
        seconds += time.process_time() - start
        scores.append(models[-1].score(X.iloc[test], y[test]))
        models[-1] = getattr(models[-1], "qnn_", None)
    return Outcome(np.array(scores), seconds / len(splits), models)


def _variational_gap(
    model: Any, convex: Outcome, X: pd.DataFrame, y: np.ndarray, splits: Splits
) -> tuple[float, float]:
    outcome = _evaluate(model.set_params(solver="variational"), X, y, splits[:1])
    return outcome.score - convex.scores[0], outcome.seconds


def _vqc(X: pd.DataFrame, y: np.ndarray, split: tuple[np.ndarray, np.ndarray]) -> str:
    from qiskit_machine_learning.algorithms import VQC
    from qiskit_machine_learning.optimizers import COBYLA

    training, test = split
    bits = BitEncoder().fit(X.iloc[training]).transform(X).astype(float)
    labels = np.unique(y, return_inverse=True)[1]
    if bits.shape[1] > 3 * VQC_QUBITS:
        return "-"
    embedding = QRACEmbedding(bits.shape[1])
    ansatz = default_ansatz(embedding.num_qubits)
    start = np.random.default_rng(0).uniform(-np.pi, np.pi, ansatz.num_parameters)
    model = VQC(
        feature_map=embedding, ansatz=ansatz, optimizer=COBYLA(VQC_STEPS), initial_point=start
    )
    per_row = best_time(lambda: model.neural_network.forward(bits[:8], start), 0) / 8
    if per_row * len(training) * VQC_STEPS > VQC_SECONDS:
        return "-"
    seconds = time_once(lambda: model.fit(bits[training], labels[training]))
    return f"{model.score(bits[test], labels[test]):.3f} in {duration(seconds)}"


def _scores(values: Any) -> list[str]:
    return [f"{value:+.3f}" if index == 1 else f"{value:.3f}" for index, value in enumerate(values)]


def _judged(value: float, least: float, style: str) -> str:
    return judged(f"{value:{style}}", value >= least, least)


def _cost_header(linear: str) -> list[str]:
    return [
        "table",
        "qubits",
        "members",
        "convex",
        "vs forest",
        "vs CatBoost",
        "variational",
        linear,
        "forest",
        "CatBoost",
    ]


def _costs(name: str, ours: Outcome, variational: float, *baselines: Outcome) -> list[object]:
    slowdowns = {30: ours.seconds / baselines[1].seconds, 3: ours.seconds / baselines[-1].seconds}
    return [
        name,
        max(qnn.num_qubits for qnn in ours.models),
        round(np.mean([len(qnn.members) for qnn in ours.models])),
        duration(ours.seconds),
        *(judged(f"{ratio:.1f}x", ratio <= most, most) for most, ratio in slowdowns.items()),
        duration(variational),
        *(duration(model.seconds) for model in baselines),
    ]
