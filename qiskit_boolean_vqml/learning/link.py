"""A monotone link from the circuits' output to a target that has a floor or a ceiling."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares
from scipy.special import expit

from .._utils.arrays import Floats

_MAX_ROWS = 4000
_SOFTNESS = (0.25, 1.0)  # in standard deviations; a sharper bend leaves rows with no gradient


@dataclass(frozen=True)
class Link:
    r"""A soft clip, which is close to the identity well within its bounds.

    .. math::

        g(s) = l + b \log \frac{1 + e^{(s - l) / b}}{1 + e^{(s - h) / b}}

    Attributes:
        low: The floor :math:`l`.
        high: The ceiling :math:`h`.
        softness: The width :math:`b` of the bend at each bound.
    """

    low: float
    high: float
    softness: float

    def __post_init__(self) -> None:
        if not (0 < self.high - self.low < np.inf and 0 < self.softness < np.inf):
            raise ValueError(f"A link needs finite low < high and softness > 0, got {self}.")

    def __call__(self, scores: Floats) -> Floats:
        """Return :math:`g(s)` for each score."""
        above, beyond = self._distances(scores)
        return self.low + self.softness * (_softplus(above) - _softplus(beyond))

    def derivative(self, scores: Floats) -> Floats:
        """Return :math:`g'(s)` for each score."""
        above, beyond = self._distances(scores)
        return expit(above) - expit(beyond)

    def inverse(self, value: float) -> float:
        """Return the score that gives a value, or comes close to one beyond the bounds."""
        width = (self.high - self.low) / self.softness
        rise = np.clip((value - self.low) / self.softness, 1e-6 * width, (1 - 1e-6) * width)
        return float(
            self.low + self.softness * (rise + np.log(np.expm1(-rise) / np.expm1(rise - width)))
        )

    def rescaled(self, scale: float, offset: float) -> "Link":
        """Return the same link for scores and targets that are multiplied and then shifted."""
        return Link(self.low * scale + offset, self.high * scale + offset, self.softness * scale)

    def _distances(self, scores: Floats) -> tuple[Floats, Floats]:
        return (scores - self.low) / self.softness, (scores - self.high) / self.softness


def fit_link(scores: Floats, targets: Floats, weights: Floats) -> tuple[Link, float]:
    """Fit a link of a linear function of the scores, by least squares.

    Args:
        scores: A model's outputs on rows that it was not fitted to.
        targets: The standardised targets of those rows.
        weights: Their sample weights.

    Returns:
        The link, and the fraction of a straight line's squared error that it removes.
    """
    rows = slice(None, None, -(-len(scores) // _MAX_ROWS))
    low, span = targets.min(), np.ptp(targets)
    scores, targets, roots = scores[rows], targets[rows], np.sqrt(weights[rows] / weights.mean())

    def link(point: Floats) -> Link:
        return Link(*map(float, (point[0], point[0] + np.exp(point[1]), np.exp(point[2]))))

    def residuals(point: Floats) -> Floats:
        return roots * (link(point)(point[3] * scores + point[4]) - targets)

    lower = [low - span, np.log(span / 10), np.log(_SOFTNESS[0]), 0, -np.inf]
    upper = [low + span, np.log(10 * span), np.log(_SOFTNESS[1]), np.inf, np.inf]
    start = [low, np.log(span), np.log(0.5), 1.0, 0.0]
    fitted = least_squares(residuals, start, bounds=(lower, upper), ftol=1e-4, max_nfev=30)
    design = roots[:, None] * np.vander(scores, 2)
    linear = design @ np.linalg.lstsq(design, roots * targets)[0] - roots * targets
    return link(fitted.x), 1 - 2 * fitted.cost / max(linear @ linear, 1e-300)


def _softplus(values: Floats) -> Floats:
    return np.maximum(values, 0) + np.log1p(np.exp(-np.abs(values)))
