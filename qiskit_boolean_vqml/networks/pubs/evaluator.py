"""Evaluates a QNN on any Estimator V2: one job for a prediction, and one for a gradient."""

import copy
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from ..._utils.arrays import Bits, Floats, Indices
from ..._utils.bits import distinct_rows
from ...runtime.cost import Budget, Cost
from ...runtime.estimates import Measurement
from ...runtime.workload import Goal
from ..evaluator import BoundRows, Evaluator, Pullback
from ..execution import ENGINE, Execution
from ..member import MemberGroup
from .circuit import PubCircuit
from .group import MemberReading, PubGroup
from .reported import measure_with_products


class PubEvaluator(Evaluator):
    """Sends each member's distinct inputs once, with like members and all shifts in one pub.

    The pubs ask for bare Paulis, and the coefficients are applied afterwards, so they cost no
    circuits to train.

    Args:
        groups: The members.
        num_outputs: The QNN's outputs.
        num_weights: The QNN's weights.
        execution: Where the pubs go. With None, it only builds logical pubs.
    """

    def __init__(
        self,
        groups: Sequence[MemberGroup],
        num_outputs: int,
        num_weights: int,
        execution: Execution | None,
    ) -> None:
        self.groups, self.num_outputs, self.num_weights = groups, num_outputs, num_weights
        self.circuit_of = cache(lambda measured: PubCircuit(measured, execution))
        self.execution = execution or ENGINE
        self.frozen = np.zeros(num_weights, dtype=bool)

    def freezing(self, frozen: np.ndarray) -> "PubEvaluator":
        """Return an evaluator for runs in which some weights never change, so need no shifts."""
        evaluator = copy.copy(self)
        evaluator.circuit_of, evaluator.frozen = self.circuit_of, frozen
        return evaluator

    @property
    def reuses_results(self) -> bool:
        """Whether every angle is frozen, so that one run of the circuits serves all weights."""
        angles = (group.weight_indices[:, : group.num_angles] for group in self.groups)
        return bool(self.frozen.any()) and all(self.frozen[indices].all() for indices in angles)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (self.groups, self.num_outputs, self.num_weights, self.execution)

    def bind(self, rows: Bits) -> BoundRows:
        """Find each member's distinct inputs among the rows."""
        return PubRows(self, rows)

    def measure(
        self, groups: Sequence[PubGroup], weights: Floats, goal: Goal, budget: Budget | None
    ) -> tuple[list[list[MemberReading]], Measurement | None]:
        """Run one job; return the groups' values, and what gives their errors if they have any."""
        execution = self.execution
        if not execution.is_device and not execution.is_sampled:
            return self.read(groups, weights, gradient=False), None
        requests = [group.request(weights, False, execution.precision) for group in groups]
        if execution.is_device:
            measurement = execution.primitive.measure(requests, budget, goal)
        else:
            measurement = measure_with_products(requests, execution)
        return _readings(groups, measurement, weights, gradient=False), measurement

    def read(
        self, groups: Sequence[PubGroup], weights: Floats, gradient: bool
    ) -> list[list[MemberReading]]:
        """Run one job, and return the readings of each group's members."""
        execution = self.execution
        if execution.is_device:
            requests = [group.request(weights, gradient, execution.precision) for group in groups]
            if execution.is_twin:
                return _readings(groups, execution.primitive.means(requests), weights, gradient)
            measurement = execution.primitive.measure(requests, execution.budget)
            return _readings(groups, measurement, weights, gradient)
        request = weights, gradient, execution.prefers_sums
        job = execution.run([pub for group in groups for pub in group.pubs(*request)])
        results = (result.data.evs for result in job)
        return [group.read(results, *request) for group in groups]


def forward_together(qnns: Sequence[Any], inputs: Sequence[Bits]) -> list[Floats]:
    """Evaluate QNNs that have no weights and one execution; on a device, within one budget."""
    if not qnns[0].execution.is_device:
        return [qnn.forward(rows, None) for qnn, rows in zip(qnns, inputs, strict=True)]
    bound = [qnn.on_rows(rows) for qnn, rows in zip(qnns, inputs, strict=True)]
    groups = [group for rows in bound for group in rows.bindings]
    readings = iter(qnns[0].evaluator.read(groups, np.empty(0), gradient=False))
    return [rows.total([next(readings) for _ in rows.bindings]) for rows in bound]


def _readings(
    groups: Sequence[PubGroup], measurement: Measurement, weights: Floats, gradient: bool
) -> list[list[MemberReading]]:
    return [
        group.read(iter([measurement.moments(index)[0].T]), weights, gradient, weighted=False)
        for index, group in enumerate(groups)
    ]


class PubRows(BoundRows):
    """Rows of input, split among the members. Equal rows are worked on once.

    Args:
        evaluator: Where they run.
        rows: The rows.
        tolerance: The standard error that will do for each row and output. A device without a
            budget then spends what makes the mean squared ratio of error to tolerance 1.
    """

    def __init__(
        self, evaluator: PubEvaluator, rows: Bits, tolerance: Floats | None = None
    ) -> None:
        self._evaluator, self._tolerance = evaluator, tolerance
        self._kept: list[list[MemberReading]] | None = None
        self._budget = evaluator.execution.budget
        if self._budget is None and tolerance is not None:
            self._budget = Budget()
        distinct, self._distinct_of_row = distinct_rows(rows)
        self._shape = len(distinct), evaluator.num_outputs
        self.bindings: list[PubGroup] = []
        self._input_of_row: list[Sequence[Indices]] = []
        for group in evaluator.groups:
            found = [distinct_rows(distinct[:, bits]) for bits in group.bits]
            circuit, inputs = evaluator.circuit_of(group.measured), [rows for rows, _ in found]
            self.bindings.append(PubGroup(circuit, group, inputs, True, evaluator.frozen))
            self._input_of_row.append([inverse for _, inverse in found])

    def values(self, weights: Floats) -> Floats:
        """Return the outputs, shaped (rows, outputs)."""
        evaluator = self._evaluator
        if self._budget is None or evaluator.execution.is_twin or evaluator.reuses_results:
            return self.total(self._read(weights, gradient=False))
        return self.total(
            evaluator.measure(self.bindings, weights, self._goal(weights), self._budget)[0]
        )

    def jacobian(self, weights: Floats) -> Floats:
        """Return their derivatives, shaped (rows, outputs, weights)."""
        jacobian = np.zeros((*self._shape, self._evaluator.num_weights))
        readings = self._read(weights, gradient=True)
        for outputs, indices, input_of_row, reading in self._by_member(readings):
            angles, coefficients = np.split(indices, [reading.by_angle.shape[2]])
            for index, output in enumerate(outputs):
                jacobian[:, output, angles] += reading.by_angle[input_of_row, index]
                if len(coefficients):
                    columns = coefficients.reshape(len(outputs), -1)[index]
                    jacobian[:, output, columns] = reading.paulis[input_of_row]
        return jacobian[self._distinct_of_row]

    def linearize(self, weights: Floats) -> tuple[Floats, Pullback]:
        """Return the outputs, and a function from a loss's derivatives by them to its gradient."""
        readings = self._read(weights, gradient=True)

        def pullback(cotangent: Floats) -> Floats:
            gradient = np.zeros(self._evaluator.num_weights)
            by_row = [
                np.bincount(self._distinct_of_row, output, self._shape[0]) for output in cotangent.T
            ]
            for outputs, indices, input_of_row, reading in self._by_member(readings):
                count = len(reading.values)
                by_input = np.array(
                    [np.bincount(input_of_row, by_row[output], count) for output in outputs]
                )
                angles, coefficients = np.split(indices, [reading.by_angle.shape[2]])
                gradient[angles] = np.einsum("oi,iow->w", by_input, reading.by_angle)
                if len(coefficients):
                    gradient[coefficients] = (by_input @ reading.paulis).ravel()
            return gradient

        return self.total(readings), pullback

    def values_and_errors(self, weights: Floats) -> tuple[Floats, Floats]:
        """Return the outputs and their standard errors from shot noise."""
        goal = self._goal(weights)
        readings, measurement = self._evaluator.measure(self.bindings, weights, goal, self._budget)
        values = self.total(readings)
        if measurement is None:
            return values, np.zeros_like(values)
        return values, np.sqrt(measurement.variances(goal.sums, self._shape))[self._distinct_of_row]

    def cost(self, weights: Floats, gradient: bool) -> Cost:
        """Return what a device would spend on the values, or on their derivatives too."""
        execution = self._evaluator.execution
        requests = [
            group.request(weights, gradient, execution.precision) for group in self.bindings
        ]
        goal = None if gradient else self._goal(weights)
        return execution.primitive.cost(requests, self._budget, goal)

    def _read(self, weights: Floats, gradient: bool) -> list[list[MemberReading]]:
        if not self._evaluator.reuses_results:
            return self._evaluator.read(self.bindings, weights, gradient)
        if self._kept is None:  # without shifts, a gradient's job is one run that keeps the Paulis
            self._kept = self._evaluator.read(self.bindings, weights, gradient=True)
        return [
            [
                reading._replace(values=reading.paulis @ matrix.T)
                if group.members.trains_coefficients
                else reading
                for reading, matrix in zip(
                    readings, group.members.coefficients(weights), strict=True
                )
            ]
            for group, readings in zip(self.bindings, self._kept, strict=True)
        ]

    def _goal(self, weights: Floats) -> Goal:
        """Return the mean over all rows of the squared errors, in units of the tolerance."""
        parts = enumerate(zip(self.bindings, self._input_of_row, strict=True))
        sums = {
            index: group.sums(weights, inputs, self._shape[1]) for index, (group, inputs) in parts
        }
        importance = np.zeros(self._shape)
        np.add.at(
            importance, self._distinct_of_row, 1 if self._tolerance is None else self._tolerance**-2
        )
        return Goal(sums, importance / max(1, len(self._distinct_of_row) * self._shape[1]))

    def _by_member(
        self, readings: list[list[MemberReading]]
    ) -> Iterator[tuple[Indices, Indices, Indices, MemberReading]]:
        """Yield each member's outputs, its weights, the input of each row, and its reading."""
        for group, indices, results in zip(
            self.bindings, self._input_of_row, readings, strict=True
        ):
            yield from zip(
                group.members.outputs, group.members.weight_indices, indices, results, strict=True
            )

    def total(self, readings: list[list[MemberReading]]) -> Floats:
        """Add up the members' readings on each row."""
        total = np.zeros(self._shape)
        for outputs, _, input_of_row, reading in self._by_member(readings):
            for output, values in zip(outputs, reading.values.T, strict=True):
                total[:, output] += values[input_of_row]
        return total[self._distinct_of_row]
