"""Run someone else's optimizer: an object with ``minimize``, or a callable like it."""

import copy
import inspect
import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..._utils.arrays import Floats
from ..._utils.checks import as_weights, fixed_seed
from .cost import TrainingCost
from .monitor import Monitor

_generators_lock = threading.RLock()
_SPSA_STEP, _SPSA_AVERAGING = 0.5, 0.9
_SPSA_WIDTH = {True: 0.2, False: 0.02}  # with shots a difference must stand out from the noise


def minimize_with(
    optimizer: Any,
    cost: TrainingCost,
    start: Floats,
    units: Floats,
    monitor: Monitor,
    rng: np.random.Generator,
) -> Floats:
    """Return the optimizer's answer. Each new point that it evaluates is one step."""
    functions, units = _Functions(cost, monitor, start), units[~cost.frozen]
    start = start[~cost.frozen]
    if is_spsa(optimizer):
        optimizer = copy.copy(optimizer)
        if cost.num_batches > 1:
            # SPSA subtracts pairs of values, which must come in one call to see the same rows.
            optimizer.set_max_evals_grouped(4 if optimizer.second_order else 2)
        is_unset = optimizer.learning_rate is None and optimizer.perturbation is None
        if is_unset and not optimizer.second_order:
            _schedule_spsa(optimizer, units, _SPSA_WIDTH[cost.is_noisy], monitor)
    minimize = getattr(optimizer, "minimize", optimizer)
    accepted = inspect.signature(minimize).parameters
    takes_any = any(given.kind is given.VAR_KEYWORD for given in accepted.values())
    # Given no bounds, P_BFGS takes every weight for an angle and keeps it within 2 pi.
    is_parallel = isinstance(optimizer, tuple(library.parallel_bfgs for library in _libraries()))
    bounds = [(None, None)] * len(start) if is_parallel else None
    offered = {"jac": functions.gradient, "bounds": bounds}
    options = {name: value for name, value in offered.items() if takes_any or name in accepted}
    with _seeded_generators(fixed_seed(rng)):
        answer = minimize(functions.value, start.copy(), **options)
    found = as_weights(getattr(answer, "x", answer), len(start), "the optimizer's result")
    return functions.points(found)[0]


class _Library(NamedTuple):
    """What is treated specially in qiskit-algorithms, or in its copy in qiskit-machine-learning."""

    spsa: type
    parallel_bfgs: type
    random_globals: Any


@cache
def _libraries() -> list[_Library]:
    from qiskit_algorithms import optimizers, utils

    found = [_Library(optimizers.SPSA, optimizers.P_BFGS, utils.algorithm_globals)]
    with suppress(ImportError):  # an optional extra
        from qiskit_machine_learning import optimizers as copies
        from qiskit_machine_learning.utils import algorithm_globals

        found.append(_Library(copies.SPSA, copies.P_BFGS, algorithm_globals))
    return found


def is_spsa(optimizer: Any) -> bool:
    """Whether it is Qiskit's SPSA."""
    if isinstance(optimizer, str):
        return False
    return isinstance(optimizer, tuple(library.spsa for library in _libraries()))


def _schedule_spsa(spsa: Any, units: Floats, first_width: float, monitor: Monitor) -> None:
    """Give each weight steps of a bounded size that shrinks to zero.

    SPSA's own calibration divides by the gradient at the start. That suits angles, on which a loss
    is bounded, but the gradient of a small trainable observable is small, and its weights diverge.
    """
    steps = np.arange(spsa.maxiter)
    widths = first_width / (1 + steps) ** 0.101  # Spall's exponent
    lengths = _SPSA_STEP / math.sqrt(len(units)) * np.cos(0.5 * np.pi * steps / len(steps)) ** 2

    def rates() -> Iterator[Floats]:
        mean_square = 0.0
        for count, (width, length) in enumerate(zip(widths, lengths, strict=True), 1):
            # SPSA asks for a rate just after it has evaluated its pairs of points.
            derivative = (monitor.history[-1] - monitor.history[-2]) / (2 * width)
            mean_square += (1 - _SPSA_AVERAGING) * (derivative * derivative - mean_square)
            typical = math.sqrt(mean_square / (1 - _SPSA_AVERAGING**count))
            yield units * units * (length / typical if typical else 0.0)

    spsa.learning_rate, spsa.perturbation = rates, lambda: (units * width for width in widths)
    spsa.trust_region = False  # it would shorten steps that are bounded already


class _Functions:
    """The ``fun`` and ``jac`` of an optimizer. Only ``jac`` pays for a gradient."""

    def __init__(self, cost: TrainingCost, monitor: Monitor, start: Floats) -> None:
        self._cost, self._monitor, self._start = cost, monitor, start
        self._num_weights = num_weights = int((~cost.frozen).sum())
        self._valued: bytes | None = None  # the last point, if only its value was asked for
        self._differentiated: tuple[bytes | None, float] = (None, 0.0)
        self._process = os.getpid()
        # Without a gradient, it takes about one point for each weight to find a way down.
        self._patience_with_gradients = monitor.patience
        monitor.patience *= -(-num_weights // cost.num_batches)

    def value(self, x: ArrayLike) -> float | Floats:
        points = self.points(x)  # Qiskit's optimizers may group several
        key = points.tobytes()
        if key == self._differentiated[0]:
            return self._differentiated[1]
        self._cost.next_batch()
        losses = []
        for point in points:
            losses.append(self._cost.value(point))
            self._report(point, losses[-1])
        self._valued, self._differentiated = key, (None, 0.0)
        return losses[0] if len(losses) == 1 else np.array(losses)

    def gradient(self, x: ArrayLike) -> Floats:
        self._monitor.patience = self._patience_with_gradients
        (point,) = self.points(x)
        key = point.tobytes()
        is_new = key != self._valued
        if is_new:
            self._cost.next_batch()
        loss, gradient = self._cost(point)
        if is_new:
            self._report(point, loss)
        self._monitor.require_finite(float(gradient.sum()), "gradient")
        self._valued, self._differentiated = None, (key, loss)
        return gradient[~self._cost.frozen]

    def _report(self, point: Floats, loss: float) -> None:
        # P_BFGS would wait for ever for a forked worker that the monitor had stopped.
        if os.getpid() == self._process:
            self._monitor.step(point, loss)

    def points(self, x: ArrayLike) -> Floats:
        """Return whole sets of weights. The optimizer sees only those that are not frozen."""
        free = np.asarray(x, dtype=np.float64).reshape(-1, self._num_weights)
        points = np.tile(self._start, (len(free), 1))
        points[:, ~self._cost.frozen] = free
        self._monitor.require_finite(float(points.sum()), "optimizer's next point")
        return points


@contextmanager
def _seeded_generators(seed: int) -> Iterator[None]:
    """Seed the global generators that Qiskit's optimizers draw from, and then put them back."""
    with _generators_lock:
        holders = [library.random_globals for library in _libraries()]
        saved = [(holder, dict(vars(holder))) for holder in holders]
        try:
            for holder, _ in saved:
                holder.random_seed = seed
            yield
        finally:
            for holder, state in saved:
                vars(holder).update(state)
