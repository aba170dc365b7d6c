"""Quantum natural gradient descent."""

import numpy as np

from ..._utils.arrays import Floats
from ...networks.base import QNN
from ...networks.fisher import fisher_informations
from ..dataset import Dataset
from .cost import TrainingCost
from .monitor import Monitor
from .optimizers import line_search

_DAMPING = 0.01  # the metric is singular wherever two angles do the same
_LEARNING_RATE = 0.1


def natural_gradient(
    qnn: QNN,
    data: Dataset,
    cost: TrainingCost,
    weights: Floats,
    monitor: Monitor,
    scale: float,
    learning_rate: float | None,
    tol: float,
) -> None:
    """Descend along the gradient times the inverse of the Fubini-Study metric.

    The metric is a quarter of the Fisher information over all rows, from the engine, so it costs
    no shots. A coefficient changes no state, and follows its plain gradient. With exact gradients
    and no ``learning_rate``, a line search sets each step. ``scale`` is the size of the targets.
    """
    groups = list(fisher_informations(qnn.groups, data.bits, data.weights))
    if learning_rate is None and (cost.is_noisy or cost.num_batches > 1):
        learning_rate = _LEARNING_RATE
    loss, gradient = cost(weights)
    monitor.step(weights, loss)
    negligible, length = 1e-4 * loss, 1.0
    while True:
        # The loss curves in an angle as the square of the observable's size.
        sizes = (np.linalg.norm(group.coefficients(weights), axis=2).max() for group in qnn.groups)
        direction, curvature = -gradient, max(scale, *sizes) ** 2
        for group in groups:
            indices, blocks = group.blocks(weights)
            is_free = ~cost.frozen[indices]
            metric = blocks / 4 * is_free[:, :, None] * is_free[:, None]
            metric += _DAMPING * np.eye(indices.shape[1])
            direction[indices] = (
                -np.linalg.solve(metric, gradient[indices, None])[..., 0] / curvature
            )
        monitor.require_finite(derivative := float(direction @ gradient), "gradient")
        if learning_rate is not None:
            weights = weights + learning_rate * direction
            cost.next_batch()
            loss, gradient = cost(weights)
            monitor.step(weights, loss)
            continue
        found = line_search(cost, monitor, weights, loss, length * direction, length * derivative)
        if found is None:
            return
        length = 1.5 * float(np.linalg.norm(found[0] - weights) / np.linalg.norm(direction))
        fall, (weights, loss, gradient) = loss - found[1], found
        monitor.step(weights, loss)
        if fall <= tol * (loss + negligible):
            return
