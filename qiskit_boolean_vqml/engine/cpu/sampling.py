"""Draws shots from probabilities, straight into packed bits."""

import numpy as np

from ..._utils.arrays import Bits, Floats, Indices
from ..._utils.compiled.jit import kernel


@kernel
def draw_shots(
    probabilities: Floats,
    flips: Floats,
    uniform: Floats,
    starts: Indices,
    outcome_bytes: Bits,
    columns: Indices,
    shots: Bits,
) -> None:
    """Sample each row by inverse transform, with a guide table in place of a binary search.

    Args:
        probabilities: Shaped (rows, outcomes). It is overwritten.
        flips: For each bit, the probabilities of reading 0 as 1 and 1 as 0.
        uniform: A random number in [0, 1) for each shot.
        starts: Each row's first shot, and the end of the last row's.
        outcome_bytes: What each outcome adds to the bytes in ``columns``.
        columns: Those bytes' indices.
        shots: The packed bits of each shot.
    """
    size = probabilities.shape[1]
    guide = np.empty(size, dtype=np.uint32)
    for row in range(len(probabilities)):
        cumulative = probabilities[row]
        for bit in range(len(flips)):
            if flips[bit, 0] or flips[bit, 1]:
                step = 1 << bit
                for pair in range(size >> 1):
                    low = np.uint64(pair + (pair & -step))
                    high = low + np.uint64(step)
                    moved = flips[bit, 0] * cumulative[low] - flips[bit, 1] * cumulative[high]
                    cumulative[low] -= moved
                    cumulative[high] += moved
        total = 0.0
        for index in range(size):
            total += max(cumulative[index], 0.0)
            cumulative[index] = total
        last = size - 1
        while last and cumulative[last - 1] == total:
            last -= 1
        cumulative[last] = np.inf  # so that rounding cannot lead past the last possible outcome
        outcome = np.uint64(0)
        for index in range(size):
            while cumulative[outcome] <= total * (index / size):
                outcome += np.uint64(1)
            guide[index] = outcome
        for shot in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            outcome = np.uint64(guide[np.uint64(uniform[shot] * size)])
            while cumulative[outcome] <= total * uniform[shot]:
                outcome += np.uint64(1)
            for column in range(len(columns)):
                shots[shot, np.uint64(columns[column])] |= outcome_bytes[outcome, column]
