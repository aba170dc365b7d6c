"""Follow a training run: its history, its best weights, and when it must stop."""

import math
import time
from collections.abc import Callable
from typing import Any, TypeAlias

from ..._utils.arrays import Floats

Callback: TypeAlias = Callable[[Floats, float], object]

_QUIET_SECONDS = 2.0
_MAX_AVERAGED_BATCHES = 32
_DIVERGED = 1e3  # times the first loss


class StopTraining(Exception):
    """Leaves any optimizer's loop. Its argument is the reason."""


class LossBar:
    """A bar on standard error. With ``show=None`` it appears on long runs in a terminal."""

    def __init__(self, show: bool | None, total: int | None, unit: str) -> None:
        self._due = time.monotonic() + {True: 0.0, None: _QUIET_SECONDS, False: math.inf}[show]
        self._options = {"total": total, "unit": unit, "disable": False if show else None}
        self._count = 0
        self._bar: Any = None

    def advance(self, loss: float) -> None:
        """Count one more step."""
        self._count += 1
        if time.monotonic() < self._due:
            return
        if self._bar is None:
            from tqdm import tqdm

            self._bar = tqdm(desc="Training", initial=self._count - 1, **self._options)
        self._bar.set_postfix_str(f"loss={loss:.4g}", refresh=False)
        self._bar.update(self._count - self._bar.n)
        self._due = time.monotonic() + 0.1

    def close(self) -> None:
        """Leave the bar at its last count."""
        if self._bar is not None:
            self._bar.update(self._count - self._bar.n)
            self._bar.close()


class Monitor:
    """Every optimizer reports its steps here, so all share one history and one callback.

    Attributes:
        history: The loss at each step.
        validation_history: The validation loss after each epoch.
        best: The weights worth keeping so far, and their training loss.
        latest: The weights of the last step.
        patience: How many validation losses in a row may fail to be the lowest.
    """

    def __init__(
        self,
        start: Floats,
        *,
        max_iter: int | None,
        epoch: int = 1,
        validate: Callable[[Floats], float] | None = None,
        patience: int = 1,
        callback: Callback | None = None,
        progress: LossBar | None = None,
    ) -> None:
        self.history: list[float] = []
        self.validation_history: list[float] = []
        self.best = (start, math.inf)
        self.latest = start
        self._max_iter = math.inf if max_iter is None else max_iter
        self._epoch, self._validate, self.patience = epoch, validate, patience
        self._callback, self._progress = callback, progress or LossBar(False, None, "step")
        self._lowest = math.inf
        self._checks_at_lowest = 0

    def step(self, weights: Floats, loss: float, *, is_last: bool = False) -> None:
        """Record weights that will not be changed in place, and raise to stop the run."""
        self.require_finite(loss)
        steps = len(self.history)
        self.history.append(loss)
        self.latest = weights
        is_last = is_last or steps >= self._max_iter
        if self._validate is None:
            # One batch's loss says more about the batch than about the weights.
            window = min(self._epoch, _MAX_AVERAGED_BATCHES)
            recent = self.history[-window:]
            mean = sum(recent) / len(recent)
            if mean <= self.best[1] or (steps < window and loss <= _DIVERGED * self.history[0]):
                self.best = weights, mean
        elif steps % self._epoch == 0 or is_last:
            if not steps:
                self.best = weights, loss
            score = self._validate(weights)
            self.require_finite(score)
            self.validation_history.append(score)
            if score < self._lowest:
                self.best, self._lowest = (weights, loss), score
                self._checks_at_lowest = len(self.validation_history)
        if steps:
            self._progress.advance(loss)
        if self._callback is not None:
            try:
                self._callback(weights.copy(), loss)
            except StopIteration:
                raise StopTraining("callback") from None
        if steps >= self._max_iter:
            raise StopTraining("max_iter")
        if len(self.validation_history) - self._checks_at_lowest >= self.patience:
            raise StopTraining("validation")

    def require_finite(self, number: float, name: str = "loss") -> None:
        """Raise unless ``number`` is finite."""
        if not math.isfinite(number):
            raise FloatingPointError(
                f"The {name} is not finite ({number}) after {len(self.history)} steps. Rescale y, "
                "lower the optimizer's learning rate, or check what the estimator returns."
            )
