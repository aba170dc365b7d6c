"""Runs a program forwards, and backwards by adjoint differentiation. See ``program``."""

import math

import numpy as np

from ..._utils.arrays import Indices
from ..._utils.compiled.jit import routine
from ..._utils.compiled.lanes import Registers, exceeds, filled, lane_count, shifted
from . import amplitudes, channels
from .program import (
    APPLY_CZ,
    APPLY_MATRIX,
    APPLY_PHASES,
    APPLY_QUATERNION,
    CLEAR,
    CONTRACT,
    MULTIPLY,
    OVERLAPS,
    RESCALE,
    RESET_STATE,
    ROTATE,
    ROTATE_DIFFERENCES,
    SIGNED_SUM,
    SINE_AND_COSINE,
    SUM_OF_PRODUCTS,
    TRANSFER,
    TRANSFER_TRANSPOSED,
    WALSH_HADAMARD,
    Program,
)

# Adding and removing this rounds to an integer, in every lane at once.
_ROUNDER = 1.5 * 2.0**52
_MAX_TURNS = 1e3  # beyond this, removing whole turns would lose digits
_TAU_ERROR = 2.4492935982947064e-16  # 2 pi less its nearest float
# Taylor coefficients of (cos t, sin t / t) in t^2, exact to rounding for |t| <= pi / 2.
_SERIES = np.array(
    [[(-1) ** k / math.factorial(2 * k + odd) for odd in (0, 1)] for k in reversed(range(11))]
)


@routine
def clear(registers: Registers, first: int, last: int) -> None:
    """Set a range of registers to zero."""
    zero = filled(registers, 0.0)
    for index in range(first, last):
        registers[index] = zero


@routine
def _sine_and_cosine(values: Registers, angle: int, step: int) -> None:
    turns = (values[angle] * (1 / math.tau) + _ROUNDER) - _ROUNDER
    half = ((values[angle] - turns * math.tau) - turns * _TAU_ERROR) * 0.5
    square = half * half
    cosine = sine = filled(values, 0.0)
    for order in range(len(_SERIES)):
        cosine = cosine * square + _SERIES[order, 0]
        sine = sine * square + _SERIES[order, 1]
    sine = sine * half
    values[angle + step] = (cosine - sine) * (cosine + sine)
    values[angle + 2 * step] = 2.0 * sine * cosine
    if exceeds(turns * turns, _MAX_TURNS**2):
        for lane in range(lane_count(values)):
            values[angle + step, lane] = math.cos(values[angle, lane])
            values[angle + 2 * step, lane] = math.sin(values[angle, lane])


@routine
def _fields(operations: Indices, index: int) -> tuple[int, int, int, int]:
    return operations[index, 0], operations[index, 1], operations[index, 2], operations[index, 3]


@routine
def _contract(
    program: Program, values: Registers, first: int, last: int, start: int, stop: int
) -> None:
    terms, numbers = program.terms, program.numbers
    for outer in range(np.uint64(first), np.uint64(last)):
        results, scale = shifted(values, terms[0, outer]), numbers[outer]
        lefts, rights = shifted(values, terms[1, outer]), shifted(values, terms[2, outer])
        for k in range(np.uint64(start), np.uint64(stop)):
            results[terms[0, k]] += lefts[terms[1, k]] * (scale * numbers[k]) * rights[terms[2, k]]


@routine
def _reverse_contract(
    program: Program,
    values: Registers,
    adjoints: Registers,
    first: int,
    last: int,
    start: int,
    stop: int,
) -> None:
    terms, numbers = program.terms, program.numbers
    for outer in range(np.uint64(first), np.uint64(last)):
        given, scale = shifted(adjoints, terms[0, outer]), numbers[outer]
        lefts, rights = shifted(values, terms[1, outer]), shifted(values, terms[2, outer])
        by_left, by_right = shifted(adjoints, terms[1, outer]), shifted(adjoints, terms[2, outer])
        for k in range(np.uint64(start), np.uint64(stop)):
            p, i, j = given[terms[0, k]] * (scale * numbers[k]), terms[1, k], terms[2, k]
            by_left[i] += p * rights[j]
            by_right[j] += p * lefts[i]


@routine
def run(program: Program, start: int, stop: int, values: Registers) -> None:
    """Run operations ``start`` to ``stop``."""
    operations, terms, numbers = program.operations, program.terms, program.numbers
    lefts, rights = program.pairs[0], program.pairs[1]
    forwards = int(np.int64(1))  # each literal would compile its routine again
    for index in range(start, stop):
        code, a, b, c = _fields(operations, index)
        # Unsigned, so that indexing the tables needs no test for negative numbers.
        first, last = np.uint64(a), np.uint64(b)
        if code == ROTATE:
            cosine, sine = values[c + 1], values[c + 2]
            for k in range(first, last):
                i, j = lefts[k], rights[k]
                u, v = values[i], values[j]
                values[i], values[j] = cosine * u - sine * v, cosine * v + sine * u
        elif code == MULTIPLY:
            factor, scales = values[operations[index, 4]], numbers[program.first_number + c :]
            for k in range(first, last):
                values[lefts[k]] = values[rights[k]] * factor * scales[k - first]
        elif code == SUM_OF_PRODUCTS:
            for k in range(first, last):
                values[terms[0, k]] = filled(values, 0.0)
            for k in range(first, last):
                values[terms[0, k]] += values[terms[1, k]] * numbers[k] * values[terms[2, k]]
        elif code == SINE_AND_COSINE:
            for angle in range(a, a + b):
                _sine_and_cosine(values, angle, b)
        elif code == RESCALE:
            scales = numbers[program.first_number + c :]
            for k in range(first, last):
                values[lefts[k]] *= scales[k - first]
        elif code == ROTATE_DIFFERENCES:
            shrink, sine = 0.5 * values[c + 1] - 0.5, 0.5 * values[c + 2]
            middle = np.uint64((a + b) >> 1)
            for k in range(first, middle):
                other = k - first + middle
                i, j, m, n = lefts[k], rights[k], lefts[other], rights[other]
                vi, vj, vm, vn = values[i], values[j], values[m], values[n]
                u, v = vi - vj, vm - vn
                du, dv = shrink * u - sine * v, shrink * v + sine * u
                values[i], values[j], values[m], values[n] = vi + du, vj - du, vm + dv, vn - dv
        else:
            d, e = operations[index, 4], operations[index, 5]
            number, saved = program.first_number + c, program.num_registers + e
            if code == TRANSFER:
                channels.transfer(program, values, a, b, number, d, saved)
            elif code == TRANSFER_TRANSPOSED:
                channels.transfer_transposed(program, values, a, b, number, d, saved)
            elif code == APPLY_QUATERNION:
                amplitudes.apply_quaternion(values, a, b, c, d, e)
            elif code == APPLY_CZ:
                amplitudes.apply_cz(values, a, b, c, d)
            elif code == APPLY_PHASES:
                amplitudes.apply_phases(values, a, b, c)
            elif code == APPLY_MATRIX:
                amplitudes.apply_matrix(
                    values, lefts, numbers, a, b, c, program.first_number + d, e, forwards
                )
            elif code == OVERLAPS:
                amplitudes.overlaps(values, a, b, c, d, e)
            elif code == SIGNED_SUM:
                amplitudes.signed_sum(values, a, b, c, d)
            elif code == WALSH_HADAMARD:
                amplitudes.walsh_hadamard(values, a, b)
            elif code == RESET_STATE:
                clear(values, a, a + 2 * b)
                values[a] = filled(values, 1.0)
            elif code == CLEAR:
                clear(values, a, b)
            elif code == CONTRACT:
                _contract(program, values, a, b, c, d)


@routine
def reverse(
    program: Program, start: int, stop: int, values: Registers, adjoints: Registers
) -> None:
    """Undo operations ``stop`` down to ``start``, and carry the loss's ``adjoints`` back."""
    operations, terms, numbers = program.operations, program.terms, program.numbers
    lefts, rights = program.pairs[0], program.pairs[1]
    forwards = int(np.int64(1))  # each literal would compile its routine again
    for index in range(stop - 1, start - 1, -1):
        code, a, b, c = _fields(operations, index)
        first, last = np.uint64(a), np.uint64(b)
        total = filled(values, 0.0)
        if code == ROTATE:
            cosine, sine = values[c + 1], values[c + 2]
            for k in range(first, last):
                i, j = lefts[k], rights[k]
                u, v, p, q = values[i], values[j], adjoints[i], adjoints[j]
                total += q * u - p * v
                values[i], values[j] = cosine * u + sine * v, cosine * v - sine * u
                adjoints[i], adjoints[j] = cosine * p + sine * q, cosine * q - sine * p
            adjoints[c] += total
        elif code == MULTIPLY:
            factor, scales = values[operations[index, 4]], numbers[program.first_number + c :]
            for k in range(first, last):
                p, j = adjoints[lefts[k]] * scales[k - first], rights[k]
                total += p * values[j]
                adjoints[j] += p * factor
            adjoints[operations[index, 4]] += total
        elif code == SUM_OF_PRODUCTS:
            for k in range(first, last):
                p, i, j = adjoints[terms[0, k]] * numbers[k], terms[1, k], terms[2, k]
                adjoints[i] += p * values[j]
                adjoints[j] += p * values[i]
        elif code == RESCALE:
            scales = numbers[program.first_number + c :]
            for k in range(first, last):
                values[lefts[k]] *= 1.0 / scales[k - first]
                adjoints[lefts[k]] *= scales[k - first]
        elif code == ROTATE_DIFFERENCES:
            shrink, sine = 0.5 * values[c + 1] - 0.5, 0.5 * values[c + 2]
            middle = np.uint64((a + b) >> 1)
            for k in range(first, middle):
                other = k - first + middle
                i, j, m, n = lefts[k], rights[k], lefts[other], rights[other]
                vi, vj, vm, vn = values[i], values[j], values[m], values[n]
                si, sj, sm, sn = adjoints[i], adjoints[j], adjoints[m], adjoints[n]
                u, v, p, q = vi - vj, vm - vn, si - sj, sm - sn
                total += q * u - p * v
                du, dv = shrink * u + sine * v, shrink * v - sine * u
                values[i], values[j], values[m], values[n] = vi + du, vj - du, vm + dv, vn - dv
                du, dv = shrink * p + sine * q, shrink * q - sine * p
                adjoints[i], adjoints[j], adjoints[m], adjoints[n] = (
                    si + du,
                    sj - du,
                    sm + dv,
                    sn - dv,
                )
            adjoints[c] += 0.5 * total
        elif code != SINE_AND_COSINE:
            d, e = operations[index, 4], operations[index, 5]
            number, saved = program.first_number + c, program.num_registers + e
            if code == TRANSFER:
                channels.reverse_transfer(program, values, adjoints, a, b, number, d, saved)
            elif code == TRANSFER_TRANSPOSED:
                channels.reverse_transfer_transposed(
                    program, values, adjoints, a, b, number, d, saved
                )
            elif code == APPLY_QUATERNION:
                amplitudes.reverse_quaternion(values, adjoints, a, b, c, d, e)
            elif code == APPLY_CZ:
                amplitudes.apply_cz(values, a, b, c, d)
                amplitudes.apply_cz(adjoints, a, b, c, d)
            elif code == APPLY_PHASES:
                amplitudes.reverse_phases(values, adjoints, a, b, c)
            elif code == APPLY_MATRIX:
                amplitudes.apply_matrix(
                    values, lefts, numbers, a, b, c, program.first_number + d, e, -forwards
                )
                amplitudes.apply_matrix(
                    adjoints, lefts, numbers, a, b, c, program.first_number + d, e, -forwards
                )
            elif code == OVERLAPS:
                amplitudes.reverse_overlaps(values, adjoints, a, b, c, d, e)
            elif code == SIGNED_SUM:
                amplitudes.reverse_signed_sum(adjoints, a, b, c, d)
            elif code == WALSH_HADAMARD:
                amplitudes.walsh_hadamard(adjoints, a, b)
            elif code == CONTRACT:
                _reverse_contract(program, values, adjoints, a, b, c, d)
