"""Penalised linear fits with a free constant, solved by SciPy and scikit-learn."""

from collections.abc import Callable

import numpy as np
import scipy.linalg
from scipy.optimize import minimize

from ..._utils.arrays import Floats
from ..._utils.limits import format_bytes, memory_limit
from ...engine.cpu.losses import LOSSES, Targets
from .feature_space import TooManyFeaturesError

_BYTES_PER_ENTRY = 40  # with the solvers' working copies
_BLOCK_ENTRIES = 2**22


def fit_linear(
    features: Callable[[slice], Floats], num_features: int, targets: Targets, l1: float, l2: float
) -> tuple[Floats, Floats]:
    """Minimise the mean loss plus ``l1 * sum(|c|) + l2 * sum(c**2)``.

    Args:
        features: Gives the feature matrix of a range of rows.
        num_features: Its width.
        targets: The loss and the targets.
        l1: The lasso penalty.
        l2: The ridge penalty.

    Returns:
        The (outputs, features) coefficients, and each output's constant.
    """
    num_outputs, num_rows = targets.values.shape
    is_squared = LOSSES[targets.loss] == "squared_error"
    is_tall = is_squared and num_rows > 2 * num_features
    entries = num_features * (num_features if is_tall else num_rows)
    if _BYTES_PER_ENTRY * entries > memory_limit():
        raise TooManyFeaturesError(
            f"{num_features:,} features on {num_rows:,} distinct rows need "
            f"{format_bytes(_BYTES_PER_ENTRY * entries)}, and the limit here is "
            f"{format_bytes(memory_limit())}. Pass a lower max_degree, or let BooleanRegressor or "
            "BooleanClassifier pick the terms."
        )
    if not is_squared:
        return _fit_classes(features(slice(None)), targets, l1, l2)
    offsets = targets.values @ targets.sample_weight
    if not num_features:
        return np.zeros((num_outputs, 0)), offsets
    centred = targets.values.T - offsets
    prepare = _compressed if is_tall else _weighted
    matrix, right, means = prepare(features, num_features, centred, targets.sample_weight)
    coefficients = _fit_squares(matrix, right, num_outputs * l1, num_outputs * l2)
    return coefficients, offsets - coefficients @ means


def _weighted(
    features: Callable[[slice], Floats], num_features: int, centred: Floats, sample_weight: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return an unweighted least-squares problem with no constant, and the features' means."""
    matrix, roots = features(slice(None)), np.sqrt(sample_weight)[:, None]
    means = sample_weight @ matrix
    return (matrix - means) * roots, centred * roots, means


def _compressed(
    features: Callable[[slice], Floats], num_features: int, centred: Floats, sample_weight: Floats
) -> tuple[Floats, Floats, Floats]:
    """Do as `_weighted` with at most one row per feature, reading the rows block by block."""
    gram = np.zeros((num_features, num_features))
    moments, means = np.zeros((num_features, centred.shape[1])), np.zeros(num_features)
    step = max(1024, _BLOCK_ENTRIES // num_features)
    for start in range(0, len(sample_weight), step):
        rows = slice(start, start + step)
        roots = np.sqrt(sample_weight[rows])[:, None]
        block = features(rows) * roots
        gram += block.T @ block
        moments += block.T @ (centred[rows] * roots)
        means += roots[:, 0] @ block
    floor = 1e-13 * gram.trace()
    values, vectors = scipy.linalg.eigh(gram - np.outer(means, means), driver="evd")
    lengths = np.sqrt(np.where(values > floor, values, 0.0))[:, None]
    right = np.divide(vectors.T @ moments, lengths, out=np.zeros_like(moments), where=lengths > 0)
    return lengths * vectors.T, right, means


def _fit_squares(matrix: Floats, right: Floats, l1: float, l2: float) -> Floats:
    from sklearn.linear_model import ElasticNet, Ridge

    if l1:
        alpha = (l1 / 2 + l2) / len(matrix)
        ratio = l1 / (l1 + 2 * l2)
        model = ElasticNet(alpha, l1_ratio=ratio, fit_intercept=False, tol=1e-9, max_iter=100_000)
    elif l2:
        model = Ridge(l2, fit_intercept=False)
    else:
        return scipy.linalg.lstsq(matrix, right, cond=1e-10, lapack_driver="gelsy")[0].T
    return model.fit(matrix, right).coef_.reshape(right.shape[1], -1)


def _fit_classes(matrix: Floats, targets: Targets, l1: float, l2: float) -> tuple[Floats, Floats]:
    """Run L-BFGS-B; for a lasso, on the positive and negative parts of the coefficients."""
    num_outputs, num_features = len(targets.values), matrix.shape[1]
    signs = np.array([1.0, -1.0] if l1 else [1.0])
    means = targets.sample_weight @ matrix

    def unpack(point: Floats) -> tuple[Floats, Floats]:
        parts = point[num_outputs:].reshape(len(signs), num_outputs, num_features)
        coefficients = np.tensordot(signs, parts, 1)
        return coefficients, point[:num_outputs] - coefficients @ means

    def cost(point: Floats) -> tuple[float, Floats]:
        coefficients, constants = unpack(point)
        loss, cotangent = targets.loss_and_cotangent(matrix @ coefficients.T + constants)
        by_constant = cotangent.sum(axis=0)
        gradient = cotangent.T @ matrix - np.outer(by_constant, means) + 2 * l2 * coefficients
        loss += l1 * point[num_outputs:].sum() + l2 * (coefficients**2).sum()
        return loss, np.append(by_constant, np.multiply.outer(signs, gradient) + l1)

    count = len(signs) * num_outputs * num_features
    bounds = [(None, None)] * num_outputs + [(0, None)] * count if l1 else None
    options = {"ftol": 1e-13, "gtol": 1e-8}
    start = np.zeros(num_outputs + count)
    return unpack(
        minimize(cost, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
    )
