"""The held-out rows, and the classical scores that a model's stands beside."""

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.metrics import r2_score

from .._utils.arrays import Indices
from .._utils.compiled.threads import num_threads
from ..estimators.encoding.cells import distinct_values
from ..estimators.encoding.encoder import BitEncoder

MOST_ROWS_PER_TREE = 50_000
_FEWEST_ROWS = 2


def split_rows(y: np.ndarray, by_class: bool, share: float, seed: int) -> tuple[Indices, Indices]:
    """Return training and test rows. Classes keep their proportions, and all are trained on."""
    order = np.random.default_rng(seed).permutation(len(y))
    classes = pd.factorize(y[order])[0] if by_class else np.zeros(len(y), dtype=np.int64)
    by_label = np.argsort(classes, kind="stable")
    # Holding out evenly spaced rows of the sorted list also copes with classes of one row.
    is_test = np.diff(np.floor(np.arange(len(y) + 1) * share + 0.5)) > 0
    is_test &= np.diff(classes[by_label], prepend=-1) == 0
    train, test = np.sort(order[by_label[~is_test]]), np.sort(order[by_label[is_test]])
    if min(len(train), len(test)) < _FEWEST_ROWS:
        raise ValueError(
            f"{len(y)} rows give {len(train)} to train on and {len(test)} to score on, and each "
            f"needs at least {_FEWEST_ROWS}. Add rows, or change --test-size."
        )
    return train, test


def forest_score(
    encoder: BitEncoder,
    X: pd.DataFrame,
    y: np.ndarray,
    train: Indices,
    test: Indices,
    is_classification: bool,
    seed: int,
) -> float:
    """Score scikit-learn's forest on one-hot categories and on the numbers as they are."""
    bits = encoder.transform(X)
    features = []
    for name, code, own in zip(X, encoder.codes_, encoder.column_bits_, strict=True):
        features.append(bits[:, own[len(code.thresholds) :]])
        if code.thresholds:
            places, values = distinct_values(X[name], name)
            largest = np.finfo(np.float32).max / len(X)
            features.append(values.numbers.clip(-largest, largest)[places, None])
    inputs = np.hstack(features, dtype=np.float32)
    if not inputs.size:
        return guess_score(y[train], y[test], is_classification)
    forest = (RandomForestClassifier if is_classification else RandomForestRegressor)(
        max_samples=min(len(train), MOST_ROWS_PER_TREE), random_state=seed, n_jobs=num_threads()
    )
    targets = np.unique(y, return_inverse=True)[1] if is_classification else y
    return float(forest.fit(inputs[train], targets[train]).score(inputs[test], targets[test]))


def guess_score(train: np.ndarray, test: np.ndarray, is_classification: bool) -> float:
    """Score the training rows' commonest class, or their mean."""
    if is_classification:
        return float(np.mean(test == pd.Series(train).mode()[0]))
    return float(r2_score(test, np.full(len(test), train.mean())))
