"""The losses. Each is linear in the targets up to a constant, so equal rows merge exactly."""

import math
from typing import NamedTuple

import numpy as np

from ..._utils.arrays import Floats, Indices
from ..._utils.compiled.jit import kernel, routine

LOSSES = ("squared_error", "logistic", "softmax", "hinge")
_SQUARED_ERROR, _LOGISTIC, _SOFTMAX, _HINGE = range(4)


class Targets(NamedTuple):
    """What a loss compares the outputs with.

    Attributes:
        loss: The index of the loss in ``LOSSES``.
        values: Shaped (outputs, rows); probabilities unless the loss is squared.
        sample_weight: Each row's weight in the mean; they sum to 1.
        offset: The part of the loss that no weights can change.
    """

    loss: int
    values: Floats
    sample_weight: Floats
    offset: float = 0.0

    def merged(self, inverse: Indices, num_rows: int) -> "Targets":
        """Return targets with the same loss, after row i has become row ``inverse[i]``."""
        sample_weight = np.bincount(inverse, self.sample_weight, num_rows).astype(np.float64)
        total = sample_weight[inverse]
        within = np.divide(self.sample_weight, total, out=np.zeros(len(inverse)), where=total > 0)
        means = np.array(
            [np.bincount(inverse, within * column, num_rows) for column in self.values], np.float64
        )
        offset = self.offset
        if self.loss == _SQUARED_ERROR:
            offset += float(np.mean((self.values - means[:, inverse]) ** 2 @ self.sample_weight))
        return Targets(self.loss, means, sample_weight, offset)

    def of_row(self, row: int) -> "Targets":
        """Return one row's part of the loss, without the offset."""
        return Targets(self.loss, self.values[:, [row]].copy(), self.sample_weight[[row]])

    def loss_and_cotangent(self, outputs: Floats) -> tuple[float, Floats]:
        """Return the mean loss of (rows, outputs) values, and its derivative by each."""
        cotangent = np.array(outputs.T, order="C")
        return self.offset + _total_loss(self, cotangent), cotangent.T


@routine
def replace_by_cotangent(targets: Targets, outputs: Floats, first: int, last: int) -> float:
    """Return the loss of some (outputs, rows) values, and overwrite them with its derivatives."""
    total = 0.0
    values, sample_weight = targets.values, targets.sample_weight
    start, stop = np.uint64(first), np.uint64(last)
    if targets.loss == _SOFTMAX:
        for row in range(start, stop):
            largest = outputs[0, row]
            for output in range(len(outputs)):
                if outputs[output, row] > largest:
                    largest = outputs[output, row]
            partition = 0.0
            for output in range(len(outputs)):
                partition += math.exp(outputs[output, row] - largest)
            log_partition = math.log(partition)
            for output in range(len(outputs)):
                log_probability = outputs[output, row] - largest - log_partition
                target = values[output, row]
                total -= sample_weight[row] * target * log_probability
                outputs[output, row] = sample_weight[row] * (math.exp(log_probability) - target)
        return total
    scale = 1.0 / len(outputs)
    for output in range(len(outputs)):
        if targets.loss == _SQUARED_ERROR:
            for row in range(start, stop):
                residual = outputs[output, row] - values[output, row]
                total += sample_weight[row] * residual * residual
                outputs[output, row] = 2.0 * scale * sample_weight[row] * residual
        elif targets.loss == _HINGE:
            for row in range(start, stop):
                score, target = outputs[output, row], values[output, row]
                below = target if score < 1 else 0.0
                above = 1 - target if score > -1 else 0.0
                total += sample_weight[row] * (below * (1 - score) + above * (1 + score))
                outputs[output, row] = scale * sample_weight[row] * (above - below)
        else:
            for row in range(start, stop):
                logit, target = outputs[output, row], values[output, row]
                odds = math.exp(-abs(logit))
                is_positive = 1.0 if logit > 0 else 0.0
                total += sample_weight[row] * ((is_positive - target) * logit + math.log1p(odds))
                probability = (1.0 if logit > 0 else odds) / (1.0 + odds)
                outputs[output, row] = scale * sample_weight[row] * (probability - target)
    return total * scale


@kernel
def _total_loss(targets: Targets, outputs: Floats) -> float:
    return replace_by_cotangent(targets, outputs, int(np.int64(0)), outputs.shape[1])
