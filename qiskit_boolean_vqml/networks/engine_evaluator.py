"""Evaluates a QNN exactly, on the engine."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from .._utils.arrays import Bits, Floats
from ..engine.cpu.losses import Targets
from .engine_groups import BoundGroup, DistinctRows, Quantity, RealRows, bind_group
from .evaluator import BoundRows, Evaluator, LossAndGradient, Pullback
from .member import MemberGroup

# How often a job is expected to recur, which decides whether compiling a faster plan pays.
CALLS_WHEN_ASKED = 10
CALLS_WHEN_BOUND = 2000
_STREAMED_BYTES = 32 << 20


class EngineEvaluator(Evaluator):
    """Runs each group of like members at once, and Paulis with separate light cones apart."""

    def __init__(
        self,
        groups: Sequence[MemberGroup],
        num_outputs: int,
        num_weights: int,
        quantity: Quantity = Quantity.VALUES,
    ) -> None:
        self.num_outputs, self.num_weights, self.quantity = num_outputs, num_weights, quantity
        self.groups: list[MemberGroup] = []
        for group in groups:
            # A variance is no sum over Paulis.
            parts = [] if quantity is Quantity.VARIANCES else group.measured.planner.parts
            self.groups += map(group.with_paulis, parts) if len(parts) > 1 else [group]

    def bind(self, rows: Bits) -> BoundRows:
        return _EngineRows(self, rows, CALLS_WHEN_BOUND)

    def values(self, rows: Bits, weights: Floats) -> Floats:
        step = max(1, _STREAMED_BYTES // (4 * rows.shape[1] + 16 * self.num_outputs + 48))
        if len(rows) <= step:
            return _EngineRows(self, rows, CALLS_WHEN_ASKED).values(weights)
        result = np.empty((len(rows), self.num_outputs))
        for start in range(0, len(rows), step):
            part = _EngineRows(self, rows[start : start + step], CALLS_WHEN_ASKED)
            result[start : start + step] = part.values(weights)
        return result

    def jacobian(self, rows: Bits, weights: Floats) -> Floats:
        return _EngineRows(self, rows, CALLS_WHEN_ASKED).jacobian(weights)


class _EngineRows(BoundRows):
    def __init__(self, evaluator: EngineEvaluator, rows: Bits, calls: float) -> None:
        self._evaluator, self._rows, self._calls = evaluator, rows, calls

    @cached_property
    def _parts(self) -> list[BoundGroup]:
        return self._bind_groups(self._evaluator.quantity)

    @cached_property
    def _parts_with_row_gradients(self) -> list[BoundGroup]:
        return self._bind_groups(Quantity.ROW_GRADIENTS)

    def _bind_groups(self, quantity: Quantity) -> list[BoundGroup]:
        columns = np.ascontiguousarray(self._rows.T)
        groups = self._evaluator.groups
        return [
            part for group in groups for part in bind_group(group, columns, self._calls, quantity)
        ]

    def values(self, weights: Floats) -> Floats:
        totals = np.zeros((self._evaluator.num_outputs, len(self._rows)))
        for part in self._parts:
            part.add_values(totals, weights)
        return np.ascontiguousarray(totals.T)

    def values_and_errors(self, weights: Floats) -> tuple[Floats, Floats]:
        values = self.values(weights)
        return values, np.zeros_like(values)

    def jacobian(self, weights: Floats) -> Floats:
        evaluator = self._evaluator
        result = np.zeros((len(self._rows), evaluator.num_outputs, evaluator.num_weights))
        for part in self._parts_with_row_gradients:
            part.add_jacobian(result, weights)
        return result

    def linearize(self, weights: Floats) -> tuple[Floats, Pullback]:
        weights = weights.copy()  # the caller may update them in place before pulling back

        def pullback(cotangent: Floats) -> Floats:
            cotangent = np.array(cotangent.T, dtype=np.float64, order="C")
            expected = (self._evaluator.num_outputs, len(self._rows))
            if cotangent.shape != expected:
                raise ValueError(
                    f"The derivatives must have shape {expected[::-1]}, got {cotangent.shape}."
                )
            gradient = np.zeros(self._evaluator.num_weights)
            for part in self._parts:
                part.add_gradient(gradient, weights, cotangent)
            return gradient

        return self.values(weights), pullback

    def loss_function(self, targets: Targets) -> LossAndGradient:
        (first, *others), outputs = self._evaluator.groups, list(range(self._evaluator.num_outputs))
        if not others and first.outputs.tolist() == [outputs]:
            columns = np.ascontiguousarray(self._rows.T)
            if first.measured.planner.cone.has_reals:
                only: DistinctRows = RealRows(first, columns, self._calls, Quantity.VALUES)
            else:
                bits = (columns == 1).view(np.uint8)
                only = DistinctRows(first, bits, self._calls, Quantity.VALUES)
            if only.batch.fuses_loss:
                return only.loss_function(targets)
        _ = self._parts  # a circuit that is too large is refused now, not at the first step
        return super().loss_function(targets)
