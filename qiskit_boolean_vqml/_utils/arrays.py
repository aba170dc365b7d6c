"""Names for the array and seed types used throughout the package, and broadcasting."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Bits: TypeAlias = NDArray[np.uint8]
Floats: TypeAlias = NDArray[np.float64]
Inputs: TypeAlias = NDArray[Any]  # `Bits`, or `Floats` if any column is real
Indices: TypeAlias = NDArray[np.int64]
Complexes: TypeAlias = NDArray[np.complex128]
Seed: TypeAlias = int | np.random.Generator | None


def broadcast_indices(source: tuple[int, ...], shape: tuple[int, ...]) -> Indices:
    """Return, for each flat entry of ``shape``, its flat index in an array of shape ``source``."""
    return np.broadcast_to(np.arange(math.prod(source)).reshape(source), shape).ravel()
