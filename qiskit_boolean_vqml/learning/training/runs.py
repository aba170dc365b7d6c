"""Carry out a checked training job: each restart, and the choice among them."""

import copy
import dataclasses
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import joblib
import numpy as np

from ..._utils.arrays import Floats
from ...networks.base import QNN
from ..dataset import Dataset
from .cost import TrainingCost
from .external_optimizers import is_spsa, minimize_with
from .monitor import Callback, LossBar, Monitor, StopTraining
from .natural import natural_gradient
from .optimizers import adam, lbfgs
from .warm_start import WarmStart, refit

_LEARNING_RATE = 0.2


@dataclass(frozen=True, eq=False)
class TrainingResult:
    """The outcome of :func:`train`. With restarts it describes the best one.

    Attributes:
        weights: The trained weights.
        loss: Their mean loss on the training rows, with the ``l2`` penalty.
        stop_reason: ``"converged"``, ``"max_iter"``, ``"validation"``, ``"callback"``,
            ``"optimizer"`` (one that you passed returned) or ``"interrupted"``.
        seed: Passing this seed repeats the run.
        history: The loss at the start and after each step, as the callback saw it.
        validation_history: The validation loss at the start and after each epoch.
        restart_losses: What the restarts were ranked by: each one's lowest validation loss, or
            else its ``loss``.
        missing_terms: After a poor fit, the Fourier terms of the data that the model cannot
            reach, with their estimated coefficients.
    """

    weights: Floats = field(repr=False)
    loss: float
    stop_reason: str
    seed: int
    history: tuple[float, ...] = field(repr=False)
    validation_history: tuple[float, ...] = field(repr=False)
    restart_losses: tuple[float, ...] = field(repr=False)
    missing_terms: dict[tuple[int, ...], float] = field(default_factory=dict)


@dataclass
class Job:
    """The checked arguments that all restarts share."""

    qnn: QNN
    data: Dataset
    held_out: Dataset | None
    l2: Floats | None
    optimizer: Any
    initial_weights: Floats | None
    max_iter: Any
    tol: float
    batch_size: int | None
    patience: int
    callback: Callback | None
    seed: int
    restarts: int
    frozen: np.ndarray
    learning_rate: float | None

    def run(self, restart: int, progress: LossBar | None = None) -> TrainingResult:
        """Train from one start. An exception leaves with the result so far."""
        qnn, rng = self.qnn, np.random.default_rng([self.seed, 1 + restart])
        units = np.where(qnn.observable_mask, self._coefficient_size(), 1.0)
        start = None if restart else self.initial_weights
        if start is None:
            start = qnn.initial_weights(rng) * units
        if restart and self.frozen.any():
            start = np.where(self.frozen, self.initial_weights, start)  # type: ignore[arg-type]
        cost = TrainingCost(qnn, self.data, self.l2, self.batch_size, rng, self.frozen)
        monitor = Monitor(
            start,
            max_iter=self.max_iter,
            epoch=cost.num_batches,
            validate=self.held_out.objective(qnn).value if self.held_out else None,
            patience=self.patience,
            callback=self.callback,
            progress=progress,
        )
        try:
            reason = self._optimize(cost, start, units, monitor, rng)
            if cost.num_batches > 1 or qnn.is_noisy:
                monitor.best = self._measured_best(cost, start, monitor)
        except BaseException as error:
            vars(error)["result"] = self._result(monitor, "interrupted")
            raise
        return self._result(monitor, reason)

    def _measured_best(
        self, cost: TrainingCost, start: Floats, monitor: Monitor
    ) -> tuple[Floats, float]:
        """Choose by fresh values on all rows, as the lowest of many noisy losses is a lucky one."""
        last = monitor.best[0] if self.held_out else monitor.latest
        measured = [(last, cost.value_on_all_rows(last))]
        if not self.held_out:
            for weights, seen in ((start, monitor.history[0]), monitor.best):
                is_new = all(weights is not other for other, _ in measured)
                if is_new and seen < measured[0][1]:
                    measured.append((weights, cost.value_on_all_rows(weights)))
        return min(measured, key=lambda pair: pair[1])

    def _optimize(
        self,
        cost: TrainingCost,
        start: Floats,
        units: Floats,
        monitor: Monitor,
        rng: np.random.Generator,
    ) -> str:
        try:
            if self.frozen.all() or self.max_iter == 0:
                last, reason = start, "converged"
            elif self.optimizer == "lbfgs":
                lbfgs(cost, start, units, monitor, self.tol)
                return "converged"
            elif self.optimizer == "natural":
                settings = self._coefficient_size(), self.learning_rate, self.tol
                natural_gradient(self.qnn, self.data, cost, start, monitor, *settings)
                return "converged"
            elif self.optimizer == "adam":
                last, reason = self._adam(cost, start, units, monitor, rng), "max_iter"
            else:
                # Some optimizers keep what they calibrated, which must not reach the next restart.
                optimizer = copy.copy(self.optimizer) if self.restarts > 1 else self.optimizer
                last = minimize_with(optimizer, cost, start, units, monitor, rng)
                reason = "optimizer"
            if not monitor.history or not np.array_equal(last, monitor.latest):
                monitor.step(last, cost.value(last), is_last=True)
        except StopTraining as stop:
            return str(stop)
        return reason

    def _adam(
        self,
        cost: TrainingCost,
        start: Floats,
        units: Floats,
        monitor: Monitor,
        rng: np.random.Generator,
    ) -> Floats:
        """With shots, a warm start has its observable refitted and then takes small steps."""
        steps, rate, qnn = self.max_iter, _LEARNING_RATE, self.qnn
        if (
            qnn.is_noisy
            and start is self.initial_weights
            and (warm := WarmStart(qnn, self.data, start))
        ):
            frozen = self.frozen | ~qnn.observable_mask
            linear = TrainingCost(qnn.freezing(frozen), self.data, self.l2, None, rng, frozen)
            if not frozen.all() and not linear.is_noisy:
                monitor.step(start, linear.value(start))
                start, steps = refit(linear, start, units), steps - 2
                monitor.step(start, linear.value(start))  # kept if no gradient can be afforded
            rate *= warm.step_factor(linear.value(start))
        rate = self.learning_rate or rate
        return adam(cost, start, units * _adam_damping(self.qnn), monitor, steps, rate)

    def _coefficient_size(self) -> float:
        """Return about how large the observable's weights must become."""
        if self.data.loss != "squared_error" and not callable(self.data.loss):
            return 1.0
        targets = self.data.targets
        size, spread = np.abs(targets).mean(), np.abs(targets - targets.mean(axis=0)).mean()
        # L-BFGS finds an offset in one line search, but ADAM and SPSA have to walk there.
        walks = self.optimizer == "adam" or is_spsa(self.optimizer)
        return float(spread if not walks and spread > 1e-9 * size else size or 1.0)

    def _result(self, monitor: Monitor, reason: str) -> TrainingResult:
        weights, loss = monitor.best
        history, checks = tuple(monitor.history), tuple(monitor.validation_history)
        rank = min(checks, default=math.inf) if self.held_out else loss
        return TrainingResult(weights, loss, reason, self.seed, history, checks, (rank,))


def _adam_damping(qnn: QNN) -> Floats:
    """Slow down many coefficients: ADAM moves each by the same amount, and the moves add up."""
    mask = qnn.observable_mask
    return np.where(mask, math.sqrt(16 / max(16, mask.sum() / qnn.num_outputs)), 1.0)


def run_restarts(job: Job, show: bool | None, n_jobs: int | None) -> TrainingResult:
    """Return the best restart. An exception leaves with the best one so far."""
    can_leave = job.restarts > 1 and job.callback is None and job.qnn.execution.is_engine
    in_parallel = can_leave and joblib.effective_n_jobs(n_jobs) > 1
    if in_parallel:
        progress = LossBar(show, job.restarts, "restart")
    else:
        progress = LossBar(show, job.max_iter and job.max_iter * job.restarts, "step")
    results: dict[int, TrainingResult] = {}
    try:
        if in_parallel:
            _run_in_parallel(job, n_jobs, progress, results)
        else:
            for restart in range(job.restarts):
                results[restart] = job.run(restart, progress)
                if results[restart].stop_reason == "callback":
                    break
    except BaseException as error:
        if isinstance(vars(error).get("result"), TrainingResult):
            results[job.restarts] = vars(error)["result"]
        if results:
            attach_result(error, dataclasses.replace(_best(results), stop_reason="interrupted"))
        raise
    finally:
        progress.close()
    return _best(results)


def _run_in_parallel(
    job: Job, n_jobs: int | None, progress: LossBar, results: dict[int, TrainingResult]
) -> None:
    """Fill ``results`` as restarts finish.

    An interruption kills the workers and their weights with them. So the first restart, which
    carries on from the user's own weights, runs in this process, where it can be stopped gently.
    """
    must_stop = threading.Event()

    def stop_if_told(_weights: Floats, _loss: float) -> None:
        if must_stop.is_set():
            raise StopIteration

    # A model fills its caches as it runs, which must not happen while joblib pickles it.
    local = dataclasses.replace(job, qnn=copy.deepcopy(job.qnn), callback=stop_if_told)
    tasks = (joblib.delayed(_numbered_run)(job, restart) for restart in range(1, job.restarts))
    with ThreadPoolExecutor(1) as thread:
        first = thread.submit(local.run, 0)
        try:
            for restart, result in joblib.Parallel(n_jobs, return_as="generator_unordered")(tasks):
                results[restart] = result
                progress.advance(result.loss)
            progress.advance(first.result().loss)
        finally:
            must_stop.set()
            if first.exception() is None:
                results[0] = first.result()


def _numbered_run(job: Job, restart: int) -> tuple[int, TrainingResult]:
    return restart, job.run(restart)


def attach_result(error: BaseException, result: TrainingResult) -> None:
    """Let an exception carry the weights, and say so in its traceback."""
    vars(error)["result"] = result
    error.add_note(
        "The best weights so far are this exception's result.weights "
        "(at a prompt, sys.last_value.result.weights)."
    )


def _best(numbered: dict[int, TrainingResult]) -> TrainingResult:
    results = [numbered[restart] for restart in sorted(numbered)]
    if len(results) == 1:
        return results[0]
    ranks = tuple(result.restart_losses[0] for result in results)
    return dataclasses.replace(results[ranks.index(min(ranks))], restart_losses=ranks)
