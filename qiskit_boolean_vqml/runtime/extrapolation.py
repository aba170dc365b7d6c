"""Zero-noise extrapolation, with the derivatives that carry the points' errors through it."""

from collections.abc import Sequence

import numpy as np

from .._utils.arrays import Floats

# Each fit's degree; the exponential is a line through the logarithms.
EXTRAPOLATORS = {
    "exponential": 1,
    "linear": 1,
    "fallback": 0,
    **{f"polynomial_degree_{degree}": degree for degree in range(1, 8)},
}


def polynomial_weights(factors: Sequence[float], extrapolators: Sequence[str]) -> Floats:
    """Return each point's weight in the first polynomial fit that is named, or else in a line."""
    name = next((name for name in extrapolators if name != "exponential"), "linear")
    degree = min(EXTRAPOLATORS[name], len(set(factors)) - 1)
    if not degree:
        return np.eye(len(factors))[np.argmin(factors)]
    return np.polyfit(factors, np.eye(len(factors)), degree)[-1]


def extrapolate(
    factors: Sequence[float], points: Floats, variances: Floats, extrapolators: Sequence[str]
) -> tuple[Floats, Floats]:
    """Return the values at zero noise, and their derivatives by each point.

    An exponential is used only where the points are of one sign and clear of their noise.

    Args:
        factors: The noise factors.
        points: The values at each, along the first axis.
        variances: Theirs.
        extrapolators: The fits to try.
    """
    column = (-1, *[1] * (points.ndim - 1))
    derivatives = np.broadcast_to(
        polynomial_weights(factors, extrapolators).reshape(column), points.shape
    )
    values = (derivatives * points).sum(axis=0)
    if len(set(factors)) == 1 or extrapolators[0] != "exponential":
        return values, derivatives
    x = np.reshape(factors, column)
    with np.errstate(all="ignore"):
        weights = points**2 / (points**2).sum(axis=0)
        centre = (weights * x).sum(axis=0)
        to_zero = weights * (1 - centre * (x - centre) / (weights * (x - centre) ** 2).sum(axis=0))
        curved = np.sign(points[0]) * np.exp((to_zero * np.log(np.abs(points))).sum(axis=0))
        by_point = curved * to_zero / points
        is_clear = (points * np.sign(points[0]) > np.sqrt(variances)).all(axis=0)
        fits = is_clear & ((by_point**2 * variances).sum(axis=0) <= 1)
    return np.where(fits, curved, values), np.where(fits, by_point, derivatives)
