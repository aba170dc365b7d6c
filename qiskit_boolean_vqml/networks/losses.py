"""Losses that the user gives as functions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from .._utils.arrays import Floats, Indices
from ..engine.cpu.losses import LOSSES, Targets

Loss: TypeAlias = str | Callable[[Floats, Floats], Any]
_RELATIVE_STEP, _SMALLEST_SCALE = 1e-5, 1e-3


@dataclass(frozen=True)
class FunctionTargets:
    """Stands in for `Targets`. Equal rows share their outputs, but each keeps its own target."""

    function: Callable[[Floats, Floats], Any]
    values: Floats
    sample_weight: Floats
    output_rows: Indices

    def merged(self, inverse: Indices, num_rows: int) -> "FunctionTargets":
        """Return targets with the same loss, after row i has become row ``inverse[i]``."""
        return replace(self, output_rows=inverse[self.output_rows])

    def loss_and_cotangent(self, outputs: Floats) -> tuple[float, Floats]:
        """Return the mean loss of (rows, outputs) values, and its derivative by each."""
        spread = outputs[self.output_rows]
        losses, derivatives = self._call(spread)
        if derivatives is None:
            derivatives = self._central_differences(spread)
        cotangent = np.zeros_like(outputs)
        weighted = self.sample_weight[:, None] * np.reshape(derivatives, spread.shape)
        np.add.at(cotangent, self.output_rows, weighted)
        return float(self.sample_weight @ losses), cotangent

    def _call(self, outputs: Floats) -> tuple[Floats, Floats | None]:
        returned = self.function(outputs.copy(), self.values.T.copy())
        losses, derivatives = returned if isinstance(returned, tuple) else (returned, None)
        if np.shape(losses) not in (outputs.shape, outputs.shape[:1]):
            raise ValueError(
                f"loss must return one value for each row, shaped {outputs.shape[:1]}, got shape "
                f"{np.shape(losses)}. Leave the mean over the rows to the objective."
            )
        shapes = (outputs.shape, outputs.shape[:1]) if outputs.shape[1] == 1 else (outputs.shape,)
        if derivatives is not None and np.shape(derivatives) not in shapes:
            raise ValueError(
                f"loss must return derivatives shaped like the outputs, {outputs.shape}, got "
                f"{np.shape(derivatives)}."
            )
        return np.reshape(losses, (len(outputs), -1)).sum(axis=1), derivatives

    def _central_differences(self, outputs: Floats) -> Floats:
        """A row's loss depends on that row alone, so two calls serve each output of all rows."""
        distance = abs(outputs.mean() - self.values.mean())
        size = _RELATIVE_STEP * max(outputs.std(), self.values.std(), distance, _SMALLEST_SCALE)
        steps = size * np.eye(outputs.shape[1])
        changes = [self._call(outputs + step)[0] - self._call(outputs - step)[0] for step in steps]
        return np.column_stack(changes) / (2 * size)


def targets_for(loss: Loss, values: Floats, sample_weight: Floats) -> Any:
    """Return the `Targets` or `FunctionTargets` of checked (rows, outputs) values."""
    columns, relative = np.array(values.T, order="C"), sample_weight / sample_weight.sum()
    if callable(loss):
        return FunctionTargets(loss, columns, relative, np.arange(len(values)))
    return Targets(LOSSES.index(loss), columns, relative)
