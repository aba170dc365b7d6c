"""Evaluates a QNN exactly, on the engine."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from .._utils.arrays import Floats, Inputs
from .._utils.progress import Progress
from ..engine.cpu.losses import Targets
from ..engine.plans.base import seconds_of
from ..engine.simulation_cost import SimulationCost, forecast_cost, total_cost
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
        self._groups = groups
        self._split_groups: dict[MemberGroup, list[MemberGroup]] = {}

    def groups_for(self, rows: int, calls: float) -> list[MemberGroup]:
        """Return the groups that a job runs, in which Paulis may have been set apart."""
        if self.quantity is Quantity.VARIANCES:  # a variance is no sum over Paulis
            return list(self._groups)
        groups = []
        for group in self._groups:
            parts = group.measured.planner.parts(len(group), rows, calls)
            if len(parts) > 1 and group not in self._split_groups:
                self._split_groups[group] = list(map(group.with_paulis, parts))
            groups += self._split_groups[group] if len(parts) > 1 else [group]
        return groups

    def simulation_cost(self, rows: Inputs, gradient: bool) -> SimulationCost:
        """Return what `values` takes, or one loss and its gradient."""
        bound = EngineRows(self, rows, CALLS_WHEN_BOUND if gradient else CALLS_WHEN_ASKED)
        return bound.simulation_cost(gradient)

    def bind(self, rows: Inputs) -> BoundRows:
        return EngineRows(self, rows, CALLS_WHEN_BOUND)

    def values(self, rows: Inputs, weights: Floats) -> Floats:
        step = max(1, _STREAMED_BYTES // (4 * rows.shape[1] + 16 * self.num_outputs + 48))
        if len(rows) <= step:
            return EngineRows(self, rows, CALLS_WHEN_ASKED).values(weights)
        result = np.empty((len(rows), self.num_outputs))
        part = EngineRows(self, rows[:step], CALLS_WHEN_ASKED)
        with Progress(seconds_of(part.cost * len(rows) / step, gradient=False)):
            for start in range(0, len(rows), step):
                if start:
                    part = EngineRows(self, rows[start : start + step], CALLS_WHEN_ASKED)
                result[start : start + step] = part.values(weights)
        return result

    def jacobian(self, rows: Inputs, weights: Floats) -> Floats:
        return EngineRows(self, rows, CALLS_WHEN_ASKED).jacobian(weights)


class EngineRows(BoundRows):
    """Rows on the engine, to be evaluated about ``calls`` times."""

    def __init__(self, evaluator: EngineEvaluator, rows: Inputs, calls: float) -> None:
        self._evaluator, self._rows, self._calls = evaluator, rows, calls
        self._groups = evaluator.groups_for(len(rows), calls)

    @cached_property
    def parts(self) -> list[BoundGroup]:
        """The groups, bound to the rows."""
        return self._bind_groups(self._evaluator.quantity)

    @cached_property
    def parts_with_row_gradients(self) -> list[BoundGroup]:
        """The same, with plans that can give a Jacobian."""
        return self._bind_groups(Quantity.ROW_GRADIENTS)

    @property
    def cost(self) -> float:
        return sum([part.cost for part in self.parts])

    def simulation_cost(self, gradient: bool) -> SimulationCost:
        columns, costs = np.ascontiguousarray(self._rows.T), []
        for group in self._groups:
            planner, rows = group.measured.planner, len(self._rows)
            if not planner.cone.has_reals:
                rows = min(rows, 2 ** len(planner.cone.inputs))
            if (plan := planner.forecast(len(group), rows, self._calls)) is not None:
                costs.append(forecast_cost(plan, len(group), rows, gradient))
                continue
            for part in bind_group(group, columns, self._calls, Quantity.VALUES):
                costs.append(part.batch.simulation_cost(gradient))
                if gradient and not (self.is_one_member and part.batch.fuses_loss):
                    costs.append(part.batch.simulation_cost(gradient=False))
        return total_cost(costs)

    @property
    def is_one_member(self) -> bool:
        """Whether one member gives all outputs, so that a kernel can compute the loss."""
        outputs = list(range(self._evaluator.num_outputs))
        return len(self._groups) == 1 and self._groups[0].outputs.tolist() == [outputs]

    def _bind_groups(self, quantity: Quantity) -> list[BoundGroup]:
        columns = np.ascontiguousarray(self._rows.T)
        return [
            part
            for group in self._groups
            for part in bind_group(group, columns, self._calls, quantity)
        ]

    def values(self, weights: Floats) -> Floats:
        totals = np.zeros((self._evaluator.num_outputs, len(self._rows)))
        with Progress(seconds_of(self.cost, gradient=False)):
            for part in self.parts:
                part.add_values(totals, weights)
        return np.ascontiguousarray(totals.T)

    def values_and_errors(self, weights: Floats) -> tuple[Floats, Floats]:
        values = self.values(weights)
        return values, np.zeros_like(values)

    def jacobian(self, weights: Floats) -> Floats:
        evaluator = self._evaluator
        result = np.zeros((len(self._rows), evaluator.num_outputs, evaluator.num_weights))
        parts = self.parts_with_row_gradients
        cost = sum(part.cost * part.group.outputs.shape[1] for part in parts)
        with Progress(seconds_of(cost, gradient=True)):
            for part in parts:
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
            with Progress(seconds_of(self.cost, gradient=True)):
                for part in self.parts:
                    part.add_gradient(gradient, weights, cotangent)
            return gradient

        return self.values(weights), pullback

    def loss_function(self, targets: Targets) -> LossAndGradient:
        if self.is_one_member and self._groups[0].gains is None:
            columns = np.ascontiguousarray(self._rows.T)
            first = self._groups[0]
            if first.measured.planner.cone.has_reals:
                only: DistinctRows = RealRows(first, columns, self._calls, Quantity.VALUES)
            else:
                bits = (columns == 1).view(np.uint8)
                only = DistinctRows(first, bits, self._calls, Quantity.VALUES)
            if only.batch.fuses_loss:
                return only.loss_function(targets)
        _ = self.parts  # a circuit that is too large is refused now, not at the first step
        return super().loss_function(targets)
