"""What ``train`` minimises: the loss on all rows or on minibatches, plus a penalty."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..._utils.arrays import Bits, Floats, Indices
from ..._utils.checks import as_bits
from ...networks.base import QNN
from ...networks.objective import Objective, as_targets


class Data(NamedTuple):
    """Checked rows, their (rows, outputs) targets, and each row's positive weight."""

    rows: Bits
    targets: Floats
    shares: Floats

    def take(self, chosen: Indices) -> "Data":
        """Return some of the rows."""
        return Data(self.rows[chosen], self.targets[chosen], self.shares[chosen])

    def objective(self, qnn: QNN, loss: str) -> Objective:
        """Return the mean loss of ``qnn`` on these rows."""
        return qnn.objective(self.rows, self.targets, loss, self.shares)


def as_data(
    X: ArrayLike,
    y: ArrayLike,
    sample_weight: ArrayLike | None = None,
    *,
    loss: str,
    num_inputs: int | None,
    num_outputs: int,
) -> Data:
    """Check a data set, and drop the rows of weight zero."""
    rows = as_bits(X, num_inputs)
    targets = as_targets(y, loss, len(rows), num_outputs, sample_weight)
    data = Data(rows, targets.values.T, targets.shares)
    return data if sample_weight is None else data.take(np.flatnonzero(data.shares))


class TrainingCost:
    """A callable from weights to the penalised loss and its gradient, on the current batch.

    Rows are dealt into batches once, so that each batch is prepared once. Every epoch visits
    the batches in a new order.
    """

    def __init__(
        self,
        qnn: QNN,
        data: Data,
        loss: str,
        l2: Floats | None,
        batch_size: int | None,
        rng: np.random.Generator,
    ) -> None:
        self._qnn, self._data, self._loss, self._l2, self._rng = qnn, data, loss, l2, rng
        self.num_batches = 1 if batch_size is None else -(-len(data.rows) // batch_size)
        self.is_noisy, self._factor = qnn.is_noisy, 1.0
        if self.num_batches == 1:
            self._objective = self._all_rows
            return
        self._batches = np.array_split(rng.permutation(len(data.rows)), self.num_batches)
        self._mean_share = float(data.shares.sum()) / self.num_batches
        self._prepared: dict[int, tuple[Objective, float]] = {}
        self._waiting: list[int] = []
        self.next_batch()

    def __call__(self, weights: Floats) -> tuple[float, Floats]:
        loss, gradient = self._objective(weights)
        if self.num_batches > 1:
            loss, gradient = self._factor * loss, self._factor * gradient
        if self._l2 is None:
            return loss, gradient
        return loss + self._penalty(weights), gradient + 2 * self._l2 * weights

    def value(self, weights: Floats) -> float:
        """Return the cost on the current batch, without paying for a gradient."""
        return self._factor * self._objective.value(weights) + self._penalty(weights)

    def value_on_all_rows(self, weights: Floats) -> float:
        """Return the cost that the batches estimate."""
        return self._all_rows.value(weights) + self._penalty(weights)

    def next_batch(self) -> None:
        """Move on to other rows, if there are batches."""
        if self.num_batches == 1:
            return
        if not self._waiting:
            self._waiting = self._rng.permutation(self.num_batches).tolist()
        index = self._waiting.pop()
        if index not in self._prepared:
            batch = self._data.take(self._batches[index])
            # A batch of heavy rows must count for more, or sample weights would be lost.
            factor = float(batch.shares.sum()) / self._mean_share
            self._prepared[index] = batch.objective(self._qnn, self._loss), factor
        self._objective, self._factor = self._prepared[index]

    @cached_property
    def _all_rows(self) -> Objective:
        return self._data.objective(self._qnn, self._loss)

    def _penalty(self, weights: Floats) -> float:
        return 0.0 if self._l2 is None else float((self._l2 * weights * weights).sum())
