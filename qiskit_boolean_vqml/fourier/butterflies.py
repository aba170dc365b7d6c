"""The Walsh-Hadamard transform of large arrays, by compiled butterflies on all cores.

Indices count vectors of eight numbers. Each block is finished while it is still in a cache, so
only the first stage and the last ones reach main memory.
"""

import numpy as np

from .._utils.arrays import Floats
from .._utils.compiled.jit import kernel, routine
from .._utils.compiled.lanes import WIDE, Registers, aligned, as_registers
from .._utils.compiled.threads import map_tasks

_LEAF = 1 << 9  # 32 KiB, for the first-level cache
_TASK = 1 << 15


def transform_rows(source: Floats, length: int, matrix: Floats) -> Floats:
    """Transform each run of ``length`` numbers; the 8 by 8 ``matrix`` is the first stage."""
    result, first_stage = aligned(np.empty, len(source))[1], aligned(np.empty, 64)[1]
    first_stage[:] = matrix.ravel()
    row, count = length // 8, len(source) // 8
    # A long row is cut in eight, so that threads can share it.
    part = row // 8 if row > _TASK else row
    step = max(part, _TASK)

    def first_stages(task: int) -> None:
        span = slice(8 * step * task, 8 * step * (task + 1))
        _transform(source[span], result[span], first_stage, part)

    map_tasks(first_stages, -(-count // step))
    if part < row:
        map_tasks(lambda task: _last_stage(result, part, task * _TASK // 8), count // _TASK)
    return result


@kernel
def _transform(source: Floats, result: Floats, matrix: Floats, length: int) -> None:
    vectors, rows = as_registers(result, 0, WIDE), as_registers(matrix, 0, WIDE)
    count = len(source) // 8
    # Radix 2 takes the stages that radix 8 leaves over.
    paired = length
    while paired >= 8:
        paired //= 8
    for start in range(0, count, _LEAF):
        stop = min(start + _LEAF, count)
        for index in range(start, stop):
            given = source[8 * index : 8 * index + 8]
            low = given[0] * rows[0] + given[1] * rows[1] + given[2] * rows[2] + given[3] * rows[3]
            high = given[4] * rows[4] + given[5] * rows[5] + given[6] * rows[6] + given[7] * rows[7]
            vectors[index] = low + high
        stride = 1
        while stride < paired:
            for pair in range(start // 2, stop // 2):
                index = 2 * pair - (pair & stride - 1)
                low, high = vectors[index], vectors[index + stride]
                vectors[index], vectors[index + stride] = low + high, low - high
            stride *= 2
        while stride < length and stop % (8 * stride) == 0:
            _radix_eight(vectors, stride, min(start // 8, stop // 8 - stride), stop // 8)
            stride *= 8


@kernel
def _last_stage(result: Floats, stride: int, first: int) -> None:
    _radix_eight(as_registers(result, 0, WIDE), stride, first, first + _TASK // 8)


@routine
def _radix_eight(vectors: Registers, stride: int, first: int, stop: int) -> None:
    """Apply three stages to the groups ``first`` to ``stop`` of eight vectors, ``stride`` apart."""
    for group in range(first, stop):
        index = 8 * group - 7 * (group & stride - 1)
        a, b = vectors[index], vectors[index + stride]
        c, d = vectors[index + 2 * stride], vectors[index + 3 * stride]
        e, f = vectors[index + 4 * stride], vectors[index + 5 * stride]
        g, h = vectors[index + 6 * stride], vectors[index + 7 * stride]
        a, b, c, d, e, f, g, h = a + b, a - b, c + d, c - d, e + f, e - f, g + h, g - h
        a, b, c, d, e, f, g, h = a + c, b + d, a - c, b - d, e + g, f + h, e - g, f - h
        vectors[index], vectors[index + 4 * stride] = a + e, a - e
        vectors[index + stride], vectors[index + 5 * stride] = b + f, b - f
        vectors[index + 2 * stride], vectors[index + 6 * stride] = c + g, c - g
        vectors[index + 3 * stride], vectors[index + 7 * stride] = d + h, d - h
