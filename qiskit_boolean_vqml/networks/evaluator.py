"""The interface behind which the engine and any Estimator V2 stand."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TypeAlias

from .._utils.arrays import Floats, Inputs
from ..engine.cpu.losses import Targets

Pullback: TypeAlias = Callable[[Floats], Floats]
LossAndGradient: TypeAlias = Callable[[Floats], tuple[float, Floats]]
# From weights to the outputs' variances, and the pullback of those.
ShotNoise: TypeAlias = Callable[[Floats], tuple[Floats, Pullback]]


class BoundRows(ABC):
    """A QNN with its input rows prepared, to be evaluated at many weights.

    Weights are not checked here: pass a flat ``float64`` array of the right length.
    """

    @abstractmethod
    def values(self, weights: Floats) -> Floats:
        """Evaluate the outputs.

        Args:
            weights: Shaped (weights,).

        Returns:
            The (rows, outputs) values.
        """

    @abstractmethod
    def jacobian(self, weights: Floats) -> Floats:
        """Differentiate the outputs.

        Args:
            weights: Shaped (weights,).

        Returns:
            The (rows, outputs, weights) derivatives.
        """

    @abstractmethod
    def linearize(self, weights: Floats) -> tuple[Floats, Pullback]:
        """Evaluate the outputs, for a loss of your own.

        Args:
            weights: Shaped (weights,).

        Returns:
            The outputs, and a function from the loss's derivatives by them to its gradient.
        """

    @abstractmethod
    def values_and_errors(self, weights: Floats) -> tuple[Floats, Floats]:
        """Evaluate the outputs with their shot noise.

        Args:
            weights: Shaped (weights,).

        Returns:
            The outputs and their standard errors.
        """

    def loss_function(self, targets: Targets) -> LossAndGradient:
        """Return a function from weights to the loss against ``targets`` and its gradient.

        :meta private:
        """

        def loss_and_gradient(weights: Floats) -> tuple[float, Floats]:
            values, pullback = self.linearize(weights)
            loss, cotangent = targets.loss_and_cotangent(values)
            return loss, pullback(cotangent)

        return loss_and_gradient


class Evaluator(ABC):
    """Computes the outputs of a sum of members."""

    @abstractmethod
    def bind(self, rows: Inputs) -> BoundRows:
        """Prepare checked input rows; there may be none."""

    def shot_noise(self, rows: Inputs) -> ShotNoise | None:
        """Return what predicts the variances of a device's outputs, if these are its means."""
        return None

    def values(self, rows: Inputs, weights: Floats) -> Floats:
        """Return the outputs for rows that are evaluated only once."""
        return self.bind(rows).values(weights)

    def jacobian(self, rows: Inputs, weights: Floats) -> Floats:
        """Return the derivatives for rows that are evaluated only once."""
        return self.bind(rows).jacobian(weights)
