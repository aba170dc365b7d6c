"""What ``train`` minimises: the loss on all rows or on minibatches, plus a penalty."""

from functools import cached_property

import numpy as np

from ..._utils.arrays import Floats
from ...networks.base import QNN
from ...networks.objective import Objective
from ..dataset import Dataset


class TrainingCost:
    """A callable from weights to the penalised loss and its gradient, on the current batch.

    Rows are dealt into batches once, so that each batch is prepared once. Every epoch visits
    the batches in a new order. Frozen weights have a gradient of 0.
    """

    def __init__(
        self,
        qnn: QNN,
        data: Dataset,
        l2: Floats | None,
        batch_size: int | None,
        rng: np.random.Generator,
        frozen: np.ndarray,
    ) -> None:
        self.frozen, self._has_frozen = frozen, frozen.any()
        self._qnn, self._data, self._l2, self._rng = qnn, data, l2, rng
        self.num_batches = 1 if batch_size is None else -(-len(data) // batch_size)
        self.is_noisy, self._factor = qnn.is_noisy, 1.0
        if self.num_batches == 1:
            self._objective = self._all_rows
            return
        self._batches = np.array_split(rng.permutation(len(data)), self.num_batches)
        self._mean_weight = float(data.weights.sum()) / self.num_batches
        self._prepared: dict[int, tuple[Objective, float]] = {}
        self._waiting: list[int] = []
        self.next_batch()

    def __call__(self, weights: Floats) -> tuple[float, Floats]:
        loss, gradient = self._objective(weights)
        if self.num_batches > 1:
            loss, gradient = self._factor * loss, self._factor * gradient
        if self._l2 is not None:
            loss, gradient = loss + self._penalty(weights), gradient + 2 * self._l2 * weights
        return loss, np.where(self.frozen, 0.0, gradient) if self._has_frozen else gradient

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
            factor = float(batch.weights.sum()) / self._mean_weight
            self._prepared[index] = batch.objective(self._qnn), factor
        self._objective, self._factor = self._prepared[index]

    @cached_property
    def _all_rows(self) -> Objective:
        return self._data.objective(self._qnn)

    def _penalty(self, weights: Floats) -> float:
        return 0.0 if self._l2 is None else float((self._l2 * weights * weights).sum())
