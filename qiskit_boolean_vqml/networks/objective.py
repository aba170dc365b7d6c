"""A QNN's mean loss on fixed data, as a function of the weights."""

from functools import cached_property
from typing import NamedTuple, Protocol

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


class ShotNoise(NamedTuple):
    """What gives a model's variances for one shot, and how many shots each circuit gets."""

    variances: Evaluator
    shots: int


class Objective:
    r"""A callable from weights to the mean loss and its gradient, as :meth:`QNN.objective` returns.

    .. math:: L(w) = \sum_i s_i \, \ell(f(x_i, w), y_i) \Big/ \sum_i s_i,

    where :math:`s` are the sample weights. Equal rows of bits are evaluated once.
    """

    def __init__(
        self,
        model: Model,
        rows: Inputs,
        targets: Targets,
        shot_noise: ShotNoise | None = None,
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
        self._shot_noise = shot_noise
        if shot_noise is not None:
            self._variances = shot_noise.variances.bind(distinct)
            num_outputs = len(targets.values)
            by_row = self._targets.sample_weight / (num_outputs * shot_noise.shots)
            self._by_variance = np.repeat(by_row[:, None], num_outputs, axis=1)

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
        loss, gradient = self._loss_and_gradient(checked)
        variances, pullback = self._variances.linearize(checked)
        added = float(np.vdot(variances, self._by_variance))
        return loss + added, gradient + pullback(self._by_variance)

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
        loss = self._targets.loss_and_cotangent(self._rows.values(checked))[0]
        if self._shot_noise is not None:
            loss += float(np.vdot(self._variances.values(checked), self._by_variance))
        return loss

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        data = self._distinct, self._targets
        return Objective, (self._model, *data, self._shot_noise)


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
