"""How ADAM goes on, with shots, from weights that already fit."""

import math
from contextlib import suppress

import numpy as np

from ..._utils.arrays import Floats
from ...networks.base import QNN
from ..dataset import Dataset
from .cost import TrainingCost
from .monitor import Monitor, StopTraining
from .optimizers import lbfgs

# A start that leaves more of a constant model's loss than this is no better than a random one.
_MOST_UNEXPLAINED = 0.8
_SMALLEST_STEP = 0.005
# Going on for longer would only fit the shot noise.
_REFIT_STEPS, _REFIT_TOLERANCE = 100, 1e-3


class WarmStart:
    """What the engine knows of a start: its exact loss, and that of predicting a constant."""

    def __init__(self, qnn: QNN, data: Dataset, weights: Floats) -> None:
        rows, targets = data.merged
        zeros = np.zeros((len(rows), qnn.num_outputs))
        self._exact, self._constant = 0.0, targets.loss_and_cotangent(zeros)[0]
        with suppress(ValueError):  # the engine refuses some circuits that a device can run
            values = qnn.on(None).forward(rows, weights)
            self._exact = targets.loss_and_cotangent(values)[0]
            by_mean = targets.loss_and_cotangent(zeros + values.mean(axis=0))[0]
            self._constant = min(self._constant, by_mean)

    def __bool__(self) -> bool:
        return 0 <= self._exact < _MOST_UNEXPLAINED * self._constant

    def step_factor(self, measured: float) -> float:
        """Return how much to shorten steps, as the distance to go is the root of the excess."""
        excess = max(measured - self._exact, 0) / self._constant
        return min(
            1.0, max(_SMALLEST_STEP, math.sqrt(excess) / 2 + (self._exact / self._constant) ** 2)
        )


def refit(cost: TrainingCost, start: Floats, units: Floats) -> Floats:
    """Minimise a cost whose angles are frozen, so that it runs no further circuits."""
    monitor = Monitor(start, max_iter=_REFIT_STEPS)
    with suppress(StopTraining):
        lbfgs(cost, start, units, monitor, _REFIT_TOLERANCE)
    return monitor.best[0]
