"""A QNN's mean loss on fixed data, as a function of the weights."""

from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from .._utils.arrays import Floats, Inputs
from .._utils.bits import distinct_rows
from .._utils.checks import as_choice, as_reals, as_sample_weight, as_weights
from ..engine.cpu.losses import LOSSES, Targets
from .evaluator import BoundRows, Evaluator
from .input_gradients import InputGradients
from .losses import Loss, targets_for


class Model(Protocol):
    """What an objective needs of a QNN."""

    num_weights: int

    @property
    def evaluator(self) -> Evaluator: ...

    def bind_inputs(self, rows: Inputs) -> InputGradients: ...


class Objective:
    r"""A callable from weights to the mean loss and its gradient, as :meth:`QNN.objective` returns.

    .. math:: L(w) = \sum_i s_i \, \ell(f(x_i, w), y_i) \Big/ \sum_i s_i,

    where :math:`s` are the sample weights. Equal rows of bits are evaluated once. With shot
    noise :math:`\sigma`, the loss is averaged over :math:`f \pm \sigma` for each output, which is
    its expected value to second order, and exactly for the squared error.
    """

    def __init__(
        self,
        model: Model,
        rows: Inputs,
        targets: Targets,
        per_circuit: tuple[Evaluator, int] | None = None,
    ) -> None:
        if rows.dtype == np.uint8:
            distinct, inverse = distinct_rows(rows)
            self._targets = targets.merged(inverse, len(distinct))
        else:  # each row has its own input gradient
            distinct, self._targets = rows.copy(), targets
        self._model, self._num_weights, self._distinct = model, model.num_weights, distinct
        self._rows = model.evaluator.bind(distinct)
        # Only the built-in losses can be computed inside the engine's kernel.
        bound = type(self._rows) if isinstance(targets, Targets) else BoundRows
        self._loss_and_gradient = bound.loss_function(self._rows, self._targets)
        self._per_circuit = per_circuit
        variances, self._shots = per_circuit or (None, 1)
        self._shot_noise = (
            variances.bind(distinct).linearize
            if variances
            else model.evaluator.shot_noise(distinct)
        )

    def __call__(self, weights: ArrayLike) -> tuple[float, Floats]:
        """Evaluate the loss and differentiate it.

        Args:
            weights: Shaped (weights,).

        Returns:
            The loss, and its gradient shaped (weights,).
        """
        checked = as_weights(weights, self._num_weights)
        if self._shot_noise is None:
            return self._loss_and_gradient(checked)
        values, by_value = self._rows.linearize(checked)
        variances, by_variance = self._shot_noise(checked)
        loss, value_cotangent, variance_cotangent = self._expected(values, variances)
        return loss, by_value(value_cotangent) + by_variance(variance_cotangent)

    def with_input_gradient(self, weights: ArrayLike) -> tuple[float, Floats, Floats]:
        """Evaluate the loss, and differentiate it by the real inputs too.

        Args:
            weights: Shaped (weights,).

        Returns:
            The loss, its gradient by ``X``, shaped (rows, inputs) and 0 for bits, and its gradient
            by the weights.

        Raises:
            ValueError: If the model has no real input, or the loss includes shot noise.
        """
        if self._shot_noise is not None:
            raise ValueError("Shot noise has no gradient by the inputs. Leave shots out.")
        return self._input_gradients.loss(as_weights(weights, self._num_weights), self._targets)

    @cached_property
    def _input_gradients(self) -> InputGradients:
        return self._model.bind_inputs(self._distinct)

    def value(self, weights: ArrayLike) -> float:
        """Return the loss alone, which on an estimator needs no shifted circuits.

        Args:
            weights: Shaped (weights,).

        Returns:
            The loss.
        """
        checked = as_weights(weights, self._num_weights)
        values = self._rows.values(checked)
        if self._shot_noise is None:
            return self._targets.loss_and_cotangent(values)[0]
        return self._expected(values, self._shot_noise(checked)[0])[0]

    def _expected(self, values: Floats, variances: Floats) -> tuple[float, Floats, Floats]:
        """Return the expected loss, and its derivatives by the values and by the variances."""
        centre, by_centre = self._targets.loss_and_cotangent(values)
        # The floor keeps the difference quotient clear of rounding where there is no noise.
        floor = (1e-7 * np.abs(values).max()) ** 2 or 1e-30
        errors = np.sqrt(np.maximum(variances / self._shots, floor))
        loss, by_value, by_variance = centre, by_centre.copy(), np.empty_like(values)
        for output, axis in enumerate(np.eye(values.shape[1])):
            above, by_above = self._targets.loss_and_cotangent(values + errors * axis)
            below, by_below = self._targets.loss_and_cotangent(values - errors * axis)
            loss += (above + below) / 2 - centre
            by_value += (by_above + by_below) / 2 - by_centre
            by_variance[:, output] = (by_above - by_below)[:, output] / (4 * errors[:, output])
        return loss, by_value, by_variance / self._shots

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        data = self._distinct, self._targets
        return Objective, (self._model, *data, self._per_circuit)


def as_targets(
    y: ArrayLike,
    loss: Loss,
    num_rows: int,
    num_outputs: int,
    sample_weight: ArrayLike | None = None,
) -> Targets:
    """Check ``y`` against a loss and a model's shape."""
    if not callable(loss):
        as_choice(loss, "loss", LOSSES)
    if not num_rows:
        raise ValueError("X has no rows, so there is no mean loss. Pass at least one row.")
    values = as_reals(y, "y")
    if values.ndim < 2:
        values = values.reshape(-1, 1)
    if loss == "softmax":
        values = _class_probabilities(values, num_outputs)
    if values.shape != (num_rows, values.shape[-1] if callable(loss) else num_outputs):
        raise ValueError(
            f"y must have shape ({num_rows}, {num_outputs}), a row for each row of X and a column "
            f"for each output of the model, got {np.shape(y)}."
        )
    if loss in ("logistic", "hinge"):
        values = _probabilities_of_one(values, str(loss))
    targets: Targets = targets_for(loss, values, as_sample_weight(sample_weight, num_rows))
    return targets


def _probabilities_of_one(values: Floats, loss: str) -> Floats:
    if (np.abs(values) == 1).all():
        return (values + 1) / 2
    if values.min() < 0 or values.max() > 1:
        raise ValueError(
            f"y must be 0/1, -1/+1 or probabilities for the {loss} loss, got values from "
            f"{values.min():g} to {values.max():g}. Use loss='softmax' for more classes."
        )
    return values


def _class_probabilities(values: Floats, num_classes: int) -> Floats:
    if num_classes < 2:
        raise ValueError(
            "loss='softmax' needs one output per class, but the model has 1. Use loss='logistic', "
            "or observables=TrainableObservable.diagonal(num_qubits, num_classes)."
        )
    if values.shape[1:] == (1,):
        values = (values == np.arange(num_classes)).astype(np.float64)
    if values.ndim == 2 and ((values < 0).any() or not np.allclose(values.sum(axis=1), 1)):
        raise ValueError(
            f"y must hold class indices from 0 to {num_classes - 1}, or rows of probabilities "
            "that sum to 1, for the softmax loss. Map labels to indices with numpy.unique."
        )
    return values
