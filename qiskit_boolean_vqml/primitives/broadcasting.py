"""How a pub's observables and parameter values pair up."""

import math

import numpy as np

from .._utils.arrays import Indices


def broadcast_places(own: tuple[int, ...], shape: tuple[int, ...]) -> Indices:
    """Return, for each flat entry of ``shape``, its flat place in an array of shape ``own``."""
    return np.broadcast_to(np.arange(math.prod(own)).reshape(own), shape).ravel()
