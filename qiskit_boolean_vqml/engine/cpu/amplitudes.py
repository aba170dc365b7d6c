"""The operations on a statevector.

Amplitude i has its real part in register ``state + 2 i`` and its imaginary part in the next.
A CX only relabels amplitudes, so a qubit's value at i is the parity of ``i & read``, and the
qubit is flipped by ``i ^ flip``. A one-qubit gate is the unit quaternion w - i (xX + yY + zZ).
"""

import numpy as np
from numpy.typing import NDArray

from ..._utils.arrays import Floats
from ..._utils.compiled.jit import routine
from ..._utils.compiled.lanes import (
    NATIVE,
    Lanes,
    Registers,
    filled,
    lane_count,
    native_lanes,
    popcount,
)

# A gate's loop needs all of the processor's registers, so wider lanes would spill to memory.
_NATIVE_WIDTH = len(NATIVE)
_PAIRS_AT_ONCE = 64  # they stay in the first cache for the other lanes


@routine
def parity_sign(masked: int) -> float:
    """Return -1 for an odd number of set bits, and otherwise 1."""
    return 1.0 - 2.0 * (popcount(masked) & 1)


@routine
def _nth_with_qubit_zero(n: int, read: int) -> int:
    pivot = read & -read
    spread = n + (n & -pivot)
    return spread + (popcount(spread & read) & 1) * pivot


@routine
def _rotate(registers: Registers, i: int, j: int, w: Lanes, x: Lanes, y: Lanes, z: Lanes) -> None:
    ar, ai, br, bi = registers[i], registers[i + 1], registers[j], registers[j + 1]
    registers[i] = w * ar + z * ai - y * br + x * bi
    registers[i + 1] = w * ai - z * ar - y * bi - x * br
    registers[j] = y * ar + x * ai + w * br - z * bi
    registers[j + 1] = y * ai - x * ar + w * bi + z * br


@routine
def apply_quaternion(
    values: Registers, state: int, size: int, flip: int, read: int, gate: int
) -> None:
    """Apply a one-qubit gate."""
    for lane in range(0, lane_count(values), _NATIVE_WIDTH):
        part = native_lanes(values, lane)
        w, x, y, z = part[gate], part[gate + 1], part[gate + 2], part[gate + 3]
        for n in range(size >> 1):
            low = _nth_with_qubit_zero(n, read)
            _rotate(part, state + 2 * low, state + 2 * (low ^ flip), w, x, y, z)


@routine
def reverse_quaternion(
    values: Registers, adjoints: Registers, state: int, size: int, flip: int, read: int, gate: int
) -> None:
    """Undo a one-qubit gate, and add the adjoint along the unit sphere to its quaternion."""
    step = _PAIRS_AT_ONCE if lane_count(values) > _NATIVE_WIDTH else size
    for first in range(0, size >> 1, step):
        last = first + step if first + step < size >> 1 else size >> 1
        for lane in range(0, lane_count(values), _NATIVE_WIDTH):
            part, adjoint_part = native_lanes(values, lane), native_lanes(adjoints, lane)
            _reverse_quaternion(part, adjoint_part, state, first, last, flip, read, gate)


@routine
def _reverse_quaternion(
    values: Registers,
    adjoints: Registers,
    state: int,
    first: int,
    last: int,
    flip: int,
    read: int,
    gate: int,
) -> None:
    w, x, y, z = values[gate], values[gate + 1], values[gate + 2], values[gate + 3]
    minus_x, minus_y, minus_z = -1.0 * x, -1.0 * y, -1.0 * z
    about_x = about_y = about_z = filled(values, 0.0)
    for n in range(first, last):
        low = _nth_with_qubit_zero(n, read)
        i, j = state + 2 * low, state + 2 * (low ^ flip)
        ar, ai, br, bi = values[i], values[i + 1], values[j], values[j + 1]
        pr, pi, qr, qi = adjoints[i], adjoints[i + 1], adjoints[j], adjoints[j + 1]
        about_x += pr * bi - pi * br + qr * ai - qi * ar
        about_y += qr * ar + qi * ai - pr * br - pi * bi
        about_z += pr * ai - pi * ar - qr * bi + qi * br
        _rotate(values, i, j, w, minus_x, minus_y, minus_z)
        _rotate(adjoints, i, j, w, minus_x, minus_y, minus_z)
    adjoints[gate] -= about_x * x + about_y * y + about_z * z
    adjoints[gate + 1] += about_x * w + about_y * z - about_z * y
    adjoints[gate + 2] += about_y * w + about_z * x - about_x * z
    adjoints[gate + 3] += about_z * w + about_x * y - about_y * x


@routine
def apply_cz(registers: Registers, state: int, size: int, read: int, other_read: int) -> None:
    """Negate the amplitudes in which both qubits are 1."""
    for n in range(size >> 1):
        high = _nth_with_qubit_zero(n, read) ^ (read & -read)
        sign = parity_sign(high & other_read)
        registers[state + 2 * high] *= sign
        registers[state + 2 * high + 1] *= sign


@routine
def apply_phases(values: Registers, state: int, size: int, table: int) -> None:
    """Turn each amplitude by its angle in a table."""
    for n in range(size):
        i, cosine, sine = state + 2 * n, values[table + size + n], values[table + 2 * size + n]
        u, v = values[i], values[i + 1]
        values[i], values[i + 1] = cosine * u - sine * v, cosine * v + sine * u


@routine
def reverse_phases(
    values: Registers, adjoints: Registers, state: int, size: int, table: int
) -> None:
    """Undo that, and add to the angles' adjoints."""
    for n in range(size):
        i, cosine, sine = state + 2 * n, values[table + size + n], values[table + 2 * size + n]
        u, v, p, q = values[i], values[i + 1], adjoints[i], adjoints[i + 1]
        adjoints[table + n] += q * u - p * v
        values[i], values[i + 1] = cosine * u + sine * v, cosine * v - sine * u
        adjoints[i], adjoints[i + 1] = cosine * p + sine * q, cosine * q - sine * p


@routine
def apply_matrix(
    registers: Registers,
    table: NDArray[np.int32],
    numbers: Floats,
    first: int,
    middle: int,
    last: int,
    matrix: int,
    buffer: int,
    direction: int,
) -> None:
    """Apply a dense gate, or for ``direction`` -1 its inverse.

    ``table`` has the index of each of the gate's basis states, then of each group of amplitudes
    that it mixes; the state itself lies just after ``buffer``'s registers.
    """
    size = middle - first
    state = buffer + 2 * size
    row_step, column_step = (2 * size, 2) if direction > 0 else (2, 2 * size)
    for group in range(middle, last):
        for column in range(size):
            source = state + 2 * (table[group] ^ table[first + column])
            registers[buffer + 2 * column] = registers[source]
            registers[buffer + 2 * column + 1] = registers[source + 1]
        for row in range(size):
            real = imaginary = filled(registers, 0.0)
            for column in range(size):
                entry = matrix + row * row_step + column * column_step
                p, q = numbers[entry], direction * numbers[entry + 1]
                u, v = registers[buffer + 2 * column], registers[buffer + 2 * column + 1]
                real += p * u - q * v
                imaginary += p * v + q * u
            target = state + 2 * (table[group] ^ table[first + row])
            registers[target], registers[target + 1] = real, imaginary


@routine
def overlaps(
    values: Registers, state: int, size: int, flip: int, imaginary: int, buffer: int
) -> None:
    """Fill the buffer with the real or imaginary part of conj(psi[i ^ flip]) psi[i]."""
    sign = 1.0 - 2.0 * imaginary
    for n in range(size):
        i, j = state + 2 * n, state + 2 * (n ^ flip)
        values[buffer + n] = (
            values[j] * values[i + imaginary] + sign * values[j + 1] * values[i + 1 - imaginary]
        )


@routine
def reverse_overlaps(
    values: Registers,
    adjoints: Registers,
    state: int,
    size: int,
    flip: int,
    imaginary: int,
    buffer: int,
) -> None:
    """Move the buffer's adjoints to the state, which leaves the buffer free for its next use."""
    sign = 1.0 - 2.0 * imaginary
    for n in range(size):
        i, j = state + 2 * n, state + 2 * (n ^ flip)
        # Terms n and n ^ flip have equal adjoints, or opposite ones for imaginary parts.
        adjoint = 2.0 * adjoints[buffer + n]
        adjoints[i + imaginary] += adjoint * values[j]
        adjoints[i + 1 - imaginary] += sign * adjoint * values[j + 1]
        adjoints[buffer + n] = filled(adjoints, 0.0)


@routine
def signed_sum(values: Registers, buffer: int, size: int, mask: int, result: int) -> None:
    """Add up the buffer, with the sign of each entry's parity under ``mask``."""
    total = filled(values, 0.0)
    for n in range(size):
        total += parity_sign(n & mask) * values[buffer + n]
    values[result] = total


@routine
def reverse_signed_sum(adjoints: Registers, buffer: int, size: int, mask: int, result: int) -> None:
    """Spread a signed sum's adjoint over the buffer."""
    adjoint = adjoints[result]
    for n in range(size):
        adjoints[buffer + n] += parity_sign(n & mask) * adjoint


@routine
def walsh_hadamard(registers: Registers, buffer: int, size: int) -> None:
    """Replace the buffer by its signed sums under every mask."""
    step = 1
    while step < size:
        for n in range(size >> 1):
            i = buffer + n + (n & -step)
            u, v = registers[i], registers[i + step]
            registers[i], registers[i + step] = u + v, u - v
        step *= 2
