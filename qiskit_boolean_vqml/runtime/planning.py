"""From a call's requests to its jobs, for a device and for its twin alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from .._utils.arrays import Floats, Indices
from ..transpiler.packing import Packer
from . import allocation
from .cost import Budget
from .counts import fewest_columns
from .device_model import DeviceModel, expected_counts
from .estimates import Estimates, Source
from .extrapolation import polynomial_weights
from .packed_jobs import Copies, PackedJob, Task
from .settings import Settings
from .workload import Goal, Request, Workload

# No real Pauli is quite certain, whatever the model says.
_VARIANCE_FLOOR = 1e-3
_SLOTS_SIMULATED = 2
_ENTRIES_AT_ONCE = 1 << 22


@dataclass(frozen=True)
class Plan:
    """The copies that a call needs, and the rule that gives them shots.

    Attributes:
        copies: The copies.
        jobs: Packs those of the copies that a mask selects, with the shots that they would get if
            all were run.
    """

    copies: Copies
    jobs: Callable[[np.ndarray], list[PackedJob]]

    def all_jobs(self) -> list[PackedJob]:
        """Return the jobs that measure every copy."""
        return self.jobs(np.ones(len(self.copies), dtype=bool))


def plan_call(
    requests: Sequence[Request],
    budget: Budget | None,
    goal: Goal | None,
    packer: Packer,
    settings: Settings,
    model: Callable[[], DeviceModel],
) -> Plan:
    """Plan a call. An empty budget asks for the goal's tolerance, and None for each precision."""
    if budget is None:
        workload = Workload(requests)
        needed = [np.arange(np.prod(each.shape)) for each in workload.experiments]
        return plan_evenly(workload, needed, packer, settings)
    merged = Workload(requests, goal is None or goal.may_merge)
    return _plan_for_goal(merged, goal, budget, packer, settings, model)


def plan_evenly(
    workload: Workload, needed: list[Indices], packer: Packer, settings: Settings
) -> Plan:
    """Give the ``needed`` copies of each experiment the shots that its precision asks for."""
    copies = Copies(workload, needed, packer, settings)
    asked = np.array([settings.shots(task.experiment.precision) for task in copies.tasks])
    return _plan(copies, lambda: allocation.even(copies, asked[copies.task_of]))


def _plan_for_goal(
    workload: Workload,
    goal: Goal | None,
    budget: Budget,
    packer: Packer,
    settings: Settings,
    model: Callable[[], DeviceModel],
) -> Plan:
    """Share shots out: all of a budget, or without one, enough to bring the goal's error to 1.

    Without a goal, every copy counts the same.
    """
    by_copy = [np.ones(np.prod(each.shape)) for each in workload.experiments]
    calibration = 0.0
    if goal is not None:
        by_copy, calibration = _predicted_variances(workload, goal, packer, settings, model)
    needed = list(map(np.flatnonzero, by_copy))
    copies = Copies(workload, needed, packer, settings)
    # A point that the fit ignores must still be measured.
    weights = np.maximum(polynomial_weights(settings.folds, settings.extrapolators) ** 2, 0.01)
    variances = [
        weight * each[copies.tasks[number].copies]
        for each, by_fold in zip(by_copy, copies.numbers, strict=True)
        for weight, numbers in zip(weights, by_fold, strict=True)
        for number in numbers
    ]

    def jobs() -> list[PackedJob]:
        if budget:
            return allocation.within_budget(copies, np.concatenate(variances), budget)
        most = settings.shots(None) * workload.num_unmerged * len(weights) / len(copies)
        return allocation.within_tolerance(copies, np.concatenate(variances), calibration, most)

    return _plan(copies, jobs)


def _plan(copies: Copies, all_jobs: Callable[[], list[PackedJob]]) -> Plan:
    def jobs(is_missing: np.ndarray) -> list[PackedJob]:
        if not is_missing.any():
            return []
        if is_missing.all():
            return all_jobs()
        by_shots: dict[int, Indices] = {}
        for job in all_jobs():
            by_shots.setdefault(job.shots, np.zeros(len(copies), np.int64))[job.chosen] = (
                job.repeats
            )
        return [
            job
            for shots, repeats in by_shots.items()
            for chosen in [np.flatnonzero(repeats * is_missing)]
            for job in copies.pack(chosen, repeats[chosen], shots)
        ]

    return Plan(copies, jobs)


def _predicted_variances(
    workload: Workload,
    goal: Goal,
    packer: Packer,
    settings: Settings,
    model: Callable[[], DeviceModel],
) -> tuple[list[Floats], float]:
    """Return what each copy, and the calibration, adds to the goal's error with one shot."""
    importance = goal.importance
    by_copy = [np.zeros(np.prod(each.shape)) for each in workload.experiments]
    calibration_errors = np.zeros(importance.shape)
    for index, sums in workload.by_experiment(goal.sums, importance.shape[1]).items():
        experiment = workload.experiments[index]
        where = packer.place(experiment.circuit, experiment.digest, experiment.qubits)
        numbers, floor = np.arange(len(by_copy[index])), _VARIANCE_FLOOR
        try:
            readout = model().readout(np.unique(where.measured), settings.num_states, 2, "")
            table = model().probabilities(Task(experiment, where, 1.0, numbers), _SLOTS_SIMULATED)
        except ValueError:  # then each Pauli is taken for a fair coin of its own
            readout, table, floor = None, np.zeros((len(numbers), 1)), 1.0
        counts = expected_counts(table, np.ones(len(numbers)), where.measured, readout)
        estimates = Estimates(experiment, [Source(counts, numbers, numbers)])
        step = max(1, _ENTRIES_AT_ONCE // (importance.shape[1] * 2 * len(experiment.qubits)))
        for start in range(0, len(importance), step):
            rows = slice(start, start + step)
            part = sums._replace(bindings=sums.bindings[rows], observables=sums.observables[rows])
            unused = np.zeros(importance[rows].shape)
            derivatives, added = estimates.add_variances(part, unused, importance[rows], floor)
            by_copy[index] += added.ravel()
            if readout:  # experiments may share qubits, so their errors are added as if they did
                moved = derivatives[:, :, 0] @ fewest_columns(readout.loadings(where.measured))
                calibration_errors[rows] += np.linalg.norm(moved, axis=2)
    return by_copy, float(np.vdot(importance, calibration_errors**2))
