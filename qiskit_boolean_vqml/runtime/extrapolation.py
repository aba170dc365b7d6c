"""Standard errors for zero-noise extrapolation.

Runtime takes its error from the residuals of a fit to as few as three points, so it can be nearly
zero or far too large by chance, and it gives infinity where no fit succeeds. Here the errors of the
points are carried through the fit instead.
"""

import numpy as np
from qiskit.primitives import PubResult

from .._utils.arrays import Floats

_TINY = 1e-12


def extrapolated(result: PubResult, factors: Floats, twirls: int) -> tuple[Floats, Floats]:
    """Return the values at zero noise and their errors. A straight line backs up a failed fit."""
    data = result.data
    points = data.evs_noise_factors
    errors = data.ensemble_stds_noise_factors
    if twirls > 1:  # With a single one, Runtime reports the spread of one shot here.
        errors = np.maximum(errors, data.stds_noise_factors)
    to_zero = np.polyfit(factors, np.eye(len(factors)), 1)[-1]
    line_evs, line_stds = points @ to_zero, np.sqrt(errors**2 @ to_zero**2)
    # Runtime, too, rejects a fit whose error exceeds a Pauli's range, unless it has no other.
    fitted = np.isfinite(data.evs) & (data.stds <= 1)
    evs = np.where(fitted, data.evs, line_evs)
    model = result.metadata["resilience"]["zne"]["extrapolators"]
    stds = np.select(
        [~fitted | (model == "linear"), model == "exponential"],
        [line_stds, np.abs(evs) * _relative_error_of_exponential(factors, points, errors)],
        default=data.stds,
    )
    return evs, np.maximum(stds, line_stds)


def _relative_error_of_exponential(factors: Floats, points: Floats, errors: Floats) -> Floats:
    """Return the error of the intercept of a weighted line through the points' logarithms."""
    weights = ((np.abs(points) + _TINY) / (errors + _TINY)) ** 2
    total = weights.sum(axis=-1)
    centre = weights @ factors / total
    spread = (weights * (factors - centre[..., None]) ** 2).sum(axis=-1)
    # Past 1 the points are mere noise, and the error is the value itself.
    return np.minimum(np.sqrt(1 / total + centre**2 / (spread + _TINY)), 1)
