"""Straight-line programs over registers of lanes: what all three plans compile to.

Negative registers hold what is the same for every row (the constant 1, the weights and what
follows from them) and are filled once by the *setup* operations. The *body* fills the others for
each block of rows. Every operation has a reverse that undoes it and carries derivatives back.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._utils.arrays import Floats, Indices

(
    SUM_OF_PRODUCTS,  # first term, last term
    SINE_AND_COSINE,  # angle
    ROTATE,  # first pair, last pair, angle
    ROTATE_DIFFERENCES,  # first pair, last pair, angle
    NEGATE,  # first pair, last pair
    MULTIPLY,  # first pair, last pair, factor
    RESET_STATE,  # state, size
    APPLY_QUATERNION,  # state, size, flip mask, read mask, quaternion
    APPLY_CZ,  # state, size, read mask, read mask
    APPLY_MATRIX,  # first pair, first group, last group, first matrix entry, buffer
    OVERLAPS,  # state, size, flip mask, imaginary, buffer
    SIGNED_SUM,  # buffer, size, mask, result
    WALSH_HADAMARD,  # buffer, size
) = range(13)

ONE = -1
NUM_FIELDS = 6


class Program(NamedTuple):
    """The arrays and sizes that a kernel needs.

    Parameter p is register ``-2 - p``. The inputs are registers 0 up, and the outputs follow.
    An angle's register is followed by those of its cosine and sine.
    """

    operations: Indices
    pairs: NDArray[np.int32]
    terms: NDArray[np.int32]
    numbers: Floats
    body_start: int
    reverse_stop: int
    num_shared: int
    num_registers: int
