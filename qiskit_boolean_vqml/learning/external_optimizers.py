"""Run someone else's optimizer: an object with ``minimize``, or a callable like it."""

import copy
import inspect
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats
from ..checks import as_weights
from .cost import Cost
from .monitor import Monitor

_GENERATOR_MODULES = ("qiskit_algorithms.utils", "qiskit_machine_learning.utils")
_generators_lock = threading.RLock()


def minimize_with(
    optimizer: Any, cost: Cost, start: Floats, monitor: Monitor, rng: np.random.Generator
) -> Floats:
    """Return the optimizer's answer. Each new point that it evaluates is one step."""
    if cost.num_batches > 1 and hasattr(optimizer, "perturbation"):
        # SPSA subtracts pairs of values, which must come in one call to see the same rows.
        optimizer = copy.copy(optimizer)
        optimizer.set_max_evals_grouped(4 if optimizer.second_order else 2)
    minimize = getattr(optimizer, "minimize", optimizer)
    functions = _Functions(cost, monitor, len(start))
    accepted = inspect.signature(minimize).parameters
    takes_any = any(one.kind is one.VAR_KEYWORD for one in accepted.values())
    offered = {"jac": functions.gradient, "bounds": None}
    options = {name: one for name, one in offered.items() if takes_any or name in accepted}
    with _seeded_generators(int(rng.integers(2**32))):
        answer = minimize(functions.value, start.copy(), **options)
    return as_weights(getattr(answer, "x", answer), len(start), "the optimizer's result")


class _Functions:
    """The ``fun`` and ``jac`` of an optimizer. Only ``jac`` pays for a gradient."""

    def __init__(self, cost: Cost, monitor: Monitor, num_weights: int) -> None:
        self._cost, self._monitor, self._num_weights = cost, monitor, num_weights
        self._valued: bytes | None = None  # the last point, if only its value was asked for
        self._differentiated: tuple[bytes | None, float] = (None, 0.0)

    def value(self, x: ArrayLike) -> float | Floats:
        points = self._points(x)  # Qiskit's optimizers may group several
        key = points.tobytes()
        if key == self._differentiated[0]:
            return self._differentiated[1]
        self._cost.next_batch()
        losses = []
        for point in points:
            losses.append(self._cost.value(point))
            self._monitor.step(point, losses[-1])
        self._valued, self._differentiated = key, (None, 0.0)
        return losses[0] if len(losses) == 1 else np.array(losses)

    def gradient(self, x: ArrayLike) -> Floats:
        (point,) = self._points(x)
        key = point.tobytes()
        is_new = key != self._valued
        if is_new:
            self._cost.next_batch()
        loss, gradient = self._cost(point)
        if is_new:
            self._monitor.step(point, loss)
        self._monitor.require_finite(float(gradient.sum()), "gradient")
        self._valued, self._differentiated = None, (key, loss)
        return gradient

    def _points(self, x: ArrayLike) -> Floats:
        points = np.array(x, dtype=np.float64, order="C").reshape(-1, self._num_weights)
        self._monitor.require_finite(float(points.sum()), "optimizer's next point")
        return points


@contextmanager
def _seeded_generators(seed: int) -> Iterator[None]:
    """Seed the global generators that Qiskit's optimizers draw from, and then put them back."""
    with _generators_lock:
        loaded = [sys.modules[name] for name in _GENERATOR_MODULES if name in sys.modules]
        saved = [(one.algorithm_globals, dict(vars(one.algorithm_globals))) for one in loaded]
        try:
            for holder, _ in saved:
                holder.random_seed = seed
            yield
        finally:
            for holder, state in saved:
                vars(holder).update(state)
