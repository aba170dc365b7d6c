"""The Walsh-Hadamard transform, as cache-sized products with small Hadamard matrices."""

from functools import cache

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import hadamard

from .._utils.arrays import Floats

_COMPILED_SIZE = 1 << 22  # smaller arrays are done long before numba has loaded
_BLOCK_BITS = 16  # a block and its scratch copy stay in the second-level cache
_RADIX_BITS = 3  # larger matrices cost more arithmetic than the passes they save
_PANEL_BITS = 4  # more rows than this, a power of two apart, evict each other from the cache


def walsh_hadamard(values: ArrayLike, scale: float = 1.0) -> Floats:
    """Return ``scale`` times the unnormalised transform along the last axis.

    Entry ``s`` of the transform is the sum over ``i`` of ``values[i] * (-1)**popcount(i & s)``.

    Example:
        >>> walsh_hadamard([1, 1, 1, -1]).tolist()
        [2.0, 2.0, 2.0, -2.0]
    """
    source = np.asarray(values)
    length = source.shape[-1] if source.ndim else 0
    if length < 1 or length & (length - 1):
        raise ValueError(
            f"values must have a power of two as its last dimension, got shape {source.shape}."
        )
    num_bits = length.bit_length() - 1
    flat = source.reshape(-1)
    if flat.size >= _COMPILED_SIZE and num_bits >= 3:
        from .butterflies import transform_rows

        flat = np.ascontiguousarray(flat, dtype=np.float64)
        return transform_rows(flat, length, scale * _matrix(3)).reshape(source.shape)
    result = np.empty(flat.size)
    block = 1 << _BLOCK_BITS
    scratch = np.empty(min(block, flat.size))
    done = min(num_bits, _BLOCK_BITS)
    for start in range(0, flat.size, block):
        target = result[start : start + block]
        _transform_block(flat[start : start + block], target, scratch, done, scale)
    for bits in _split(num_bits - done, _PANEL_BITS):
        width = block >> bits
        product = scratch.reshape(-1, width)
        for slab in result.reshape(-1, 1 << bits, 1 << done):
            for start in range(0, 1 << done, width):
                panel = slab[:, start : start + width]
                panel[:] = np.matmul(_matrix(bits), panel, out=product)
        done += bits
    return result.reshape(source.shape)


def _transform_block(
    source: np.ndarray, target: Floats, scratch: Floats, num_bits: int, scale: float
) -> None:
    """Transform the lowest ``num_bits`` index bits of one block."""
    first = min(num_bits, _RADIX_BITS + 1)  # products with shorter strides are slow
    stages = _split(num_bits - first, _RADIX_BITS)
    current, spare = target, scratch[: len(target)]
    if len(stages) % 2:  # so that the last stage writes to the target
        current, spare = spare, current
    stride = 1 << first
    np.matmul(source.reshape(-1, stride), scale * _matrix(first), out=current.reshape(-1, stride))
    for bits in stages:
        shape = (-1, 1 << bits, stride)
        np.matmul(_matrix(bits), current.reshape(shape), out=spare.reshape(shape))
        current, spare = spare, current
        stride <<= bits


def _split(total: int, most: int) -> list[int]:
    """Write ``total`` as few, nearly equal parts of at most ``most``."""
    count = -(-total // most)
    return [total // count + (part < total % count) for part in range(count)]


@cache
def _matrix(num_bits: int) -> Floats:
    return hadamard(1 << num_bits, dtype=np.float64)
