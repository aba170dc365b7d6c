"""The held-out rows, and the classical scores that a model's stands beside."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from .._utils.arrays import Floats, Indices
from .._utils.compiled.threads import num_threads
from ..estimators.encoding.encoder import BitEncoder
from ..learning.splitting import observations, split_rows
from .console import note

MOST_ROWS_PER_TREE = 50_000
_FEWEST_ROWS = 2


@dataclass(frozen=True)
class Sample:
    """Rows of a table; ``counts`` tells how many observations each stands for."""

    X: pd.DataFrame
    y: np.ndarray
    weights: Floats | None
    groups: np.ndarray | None
    counts: Indices


def hold_out(data: Sample, by_class: bool, fraction: float, seed: int) -> tuple[Sample, Sample]:
    """Return the training and the test rows, which share no group and no copy of a row."""
    levels = np.column_stack([pd.factorize(column)[0] for _, column in data.X.items()])
    found = observations(levels, data.y, data.weights, data.groups)
    weights = np.ones(len(data.y)) if data.weights is None else data.weights
    splits = split_rows(found, data.y, weights, by_class=by_class, fraction=fraction, seed=seed)

    def side(rows: Indices, parts: Floats) -> Sample:
        counts = np.rint(found.counts[rows] * parts / weights[rows]).astype(np.int64)
        parts = weights[rows] * counts / found.counts[rows]  # whole counts stay exactly whole
        return Sample(
            data.X.iloc[rows],
            data.y[rows],
            None if data.weights is None else parts,
            None if data.groups is None else data.groups[rows],
            counts,
        )

    num_groups = found.groups.max() + 1
    sides = [side(*part) for split in splits for part in (split[:2], split[2:])]
    if not sides or min(sample.counts.sum() for sample in sides) < _FEWEST_ROWS:
        raise ValueError(
            f"The {len(data.y):,} rows form {num_groups:,} independent group(s), too few to "
            f"train on {_FEWEST_ROWS} rows and score on {_FEWEST_ROWS}. Add some, or change "
            "--test-size."
        )
    if data.groups is None and num_groups < 0.9 * len(data.y):
        note(
            f"Rows repeat more than by chance, so the {len(data.y):,} rows count as {num_groups:,} "
            "and copies are held out together. --group NAME decides that instead."
        )
    return sides[0], sides[1]


def forest_score(
    encoder: BitEncoder, train: Sample, test: Sample, is_classification: bool, seed: int
) -> float:
    """Score scikit-learn's forest on one-hot categories and on the numbers as they are."""
    X = pd.concat([train.X, test.X])
    bits = encoder.transform(X)
    features = []
    codes = dict(zip(encoder.code_columns_, encoder.codes_, strict=True)).values()
    for name, code, indices in zip(X, codes, encoder.column_bits_, strict=True):
        features.append(bits[:, indices[len(code.thresholds) :]])
        if code.scale:
            largest = np.finfo(np.float32).max / len(X)
            cells, values = code.scale.read(X[name], name, code.categories)
            features.append(values.numbers.clip(-largest, largest)[cells, None])
    inputs = np.hstack(features, dtype=np.float32)
    if not inputs.size:
        return constant_score(train, test, is_classification)
    # The bootstrap draws rows, so a counted row is handed over several times.
    repeats = np.ceil(train.counts * min(1, MOST_ROWS_PER_TREE / train.counts.sum())).astype(int)
    rows = np.arange(len(repeats)).repeat(repeats)
    weights = None if train.weights is None else (train.weights / repeats)[rows]
    forest = (RandomForestClassifier if is_classification else RandomForestRegressor)(
        max_samples=min(len(rows), MOST_ROWS_PER_TREE), random_state=seed, n_jobs=num_threads()
    )
    forest.fit(inputs[rows], train.y[rows], weights)
    return float(forest.score(inputs[len(repeats) :], test.y, test.weights))


def constant_score(train: Sample, test: Sample, is_classification: bool) -> float:
    """Score the training rows' commonest class, or their mean."""
    constant = DummyClassifier() if is_classification else DummyRegressor()
    return float(constant.fit(train.X, train.y, train.weights).score(test.X, test.y, test.weights))
