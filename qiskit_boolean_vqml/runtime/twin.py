"""A device's twin: what it will return, how uncertain that is, and what it costs."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
from qiskit.primitives import EstimatorPubLike
from scipy import sparse

from .._utils.arrays import Floats
from .._utils.paulis import correlated_pairs
from ..engine.estimator import FastEstimator
from ..engine.primitive import FinishedJob
from .cost import Budget, Cost
from .counts import Readout
from .device_model import DeviceModel, expected_counts
from .estimates import Estimates, Measurement, Reported, Source
from .extrapolation import extrapolate
from .packed_jobs import Task, tasks_of, total_cost
from .planning import Plan, plan_call
from .pubs import PubRequests
from .settings import Settings
from .workload import Goal, Request, Workload


class DeviceTwin(FastEstimator):
    """The mean of what a :class:`PackingEstimator` returns. Its ``twin()`` makes one.

    It uses the same slots, gates and mitigation, with the noise of the backend's calibration or
    noise model as it was then. It draws no shots and costs nothing. A ``precision``, ``shots`` or
    ``seconds`` leaves its values as they are, and sets the standard errors that it predicts.

    Attributes:
        model: The noise of each slot.
        settings: The device's mitigation and default precision.
    """

    takes_requests = True

    def __init__(self, model: DeviceModel, settings: Settings, seed: int) -> None:
        super().__init__(seed=seed)
        self.model, self.settings = model, settings

    def run(
        self, pubs: Iterable[EstimatorPubLike], *, precision: float | None = None
    ) -> FinishedJob:
        """Return the ``evs`` that the device gives on average, and the ``stds`` that it reports.

        Args:
            pubs: Estimator pubs, such as ``(circuit, observables, values)``.
            precision: The device's precision for pubs that set none.

        Returns:
            A finished job.

        Raises:
            ValueError: If a circuit does not fit the device, or the engine cannot simulate it.
        """
        work = PubRequests(pubs, precision)
        return FinishedJob(work.result(self.measure(work.requests), self.settings))

    def means(self, requests: Sequence[Request]) -> Measurement:
        """Predict the values alone.

        :meta private:
        """
        measurement = Measurement(workload := Workload(requests, merges=True))
        for index, experiment in enumerate(workload.experiments):
            means, none = np.empty((len(experiment.values), len(experiment.letters))), np.arange(0)
            for task in tasks_of(
                experiment, np.arange(np.prod(experiment.shape)), self.model.packer, 1
            ):
                means[task.bindings] = self._extrapolated(task)[0]
            measurement.add_reported(index, Reported(means, 0 * means, none, none, None))
        return measurement

    def measure(
        self, requests: Sequence[Request], budget: Budget | None = None, goal: Goal | None = None
    ) -> Measurement:
        """Predict `PackingEstimator.measure`.

        :meta private:
        """
        plan, settings = self._plan(requests, budget, goal), self.settings
        copies, workload = plan.copies, plan.copies.workload
        measurement = Measurement(workload)
        sources: list[list[tuple[Readout | None, Any, Floats]]] = [[] for _ in copies.tasks]
        for number, job in enumerate(plan.all_jobs()):
            qubits, shots = job.calibrated_qubits(), job.shots * job.calibrations + 1
            readout = self.model.readout(qubits, settings.num_states, shots, str(number))
            for task, positions in job.by_task():
                chosen = job.chosen[positions]
                counts = job.shots * job.repeats[positions] * copies.slots[chosen]
                sources[task].append((readout, chosen - copies.starts[task], counts))
        for index, (experiment, by_fold) in enumerate(
            zip(workload.experiments, copies.numbers, strict=True)
        ):
            if not by_fold[0]:
                continue
            try:
                estimates = [
                    Estimates(
                        experiment,
                        [s for n in numbers for s in self._expected(copies.tasks[n], sources[n])],
                    )
                    for numbers in by_fold
                ]
            except ValueError:  # too many outcomes to list
                for lane in zip(*by_fold, strict=True):
                    tasks, parts = [copies.tasks[n] for n in lane], [sources[n] for n in lane]
                    measurement.add_reported(index, self._from_products(tasks, parts))
            else:
                factors = copies.noise_factors(index)
                measurement.add_counted(index, estimates, factors, settings.extrapolators)
        return measurement

    def cost(
        self, requests: Sequence[Request], budget: Budget | None = None, goal: Goal | None = None
    ) -> Cost:
        """Return what the device would spend, with no journal.

        :meta private:
        """
        return total_cost(self._plan(requests, budget, goal).all_jobs())

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def _plan(self, requests: Sequence[Request], budget: Budget | None, goal: Goal | None) -> Plan:
        model = self.model
        return plan_call(requests, budget, goal, model.packer, self.settings, lambda: model)

    def _expected(self, task: Task, jobs: list[tuple[Readout | None, Any, Floats]]) -> list[Source]:
        table, sources = self.model.probabilities(task), []
        for readout, chosen, shots in jobs:
            counts = expected_counts(table[chosen], shots, task.placement.measured, readout)
            sources.append(Source(counts, task.copies[chosen], np.arange(len(chosen))))
        return sources

    def _extrapolated(self, task: Task) -> tuple[Floats, Floats]:
        """Return the values, and their derivatives by each noise factor's uncorrected readings."""
        (experiment, where, _, _), settings = task, self.settings
        tasks = [task._replace(fold=fold) for fold in settings.folds]
        offsets, scales = self.model.correction(where, experiment.letters, settings.num_states)
        points = np.array([self.model.expectations(t, experiment.letters, offsets) for t in tasks])
        noise = np.maximum(1 - points**2, 0) * scales**2 / settings.shots(experiment.precision)
        factors = [where.noise_factor(task.fold) for task in tasks]
        means, derivatives = extrapolate(factors, points * scales, noise, settings.extrapolators)
        return means, derivatives * scales

    def _from_products(self, tasks: Sequence[Task], jobs: Sequence[list]) -> Reported:
        """Predict the shot noise of a wide circuit, but not its calibration's."""
        experiment, (means, gains) = tasks[0].experiment, self._extrapolated(tasks[0])
        letters, zeros = experiment.letters, np.zeros(len(experiment.qubits))
        first, second = correlated_pairs(letters, experiment.light_cones())
        strings = np.concatenate([letters, letters[first] ^ letters[second]])
        covariances = np.zeros((len(means), len(first)))
        for task, parts, gain in zip(tasks, jobs, gains, strict=True):
            shots = np.full(experiment.shape, np.inf)
            for _, chosen, counts in parts:
                shots.flat[task.copies[chosen]] = counts
            raw, products = np.hsplit(self.model.expectations(task, strings, zeros), [len(letters)])
            spread = (products - raw[:, first] * raw[:, second]) * gain[:, first] * gain[:, second]
            covariances += spread / shots[task.bindings][:, experiment.basis_of[first]]
        errors = np.zeros_like(means)
        errors[:, first[first == second]] = np.sqrt(np.abs(covariances[:, first == second]))
        lane = sparse.eye_array(len(experiment.values), format="csc")[:, tasks[0].bindings]
        return Reported(lane @ means, lane @ errors, first, second, lane @ covariances)
