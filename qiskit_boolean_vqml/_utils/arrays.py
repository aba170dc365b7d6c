"""Names for the array and seed types used throughout the package."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Bits: TypeAlias = NDArray[np.uint8]
Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.int64]
Complexes: TypeAlias = NDArray[np.complex128]
Seed: TypeAlias = int | np.random.Generator | None
