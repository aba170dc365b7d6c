"""A one-qubit Pauli transfer matrix, applied to groups of four registers.

A group is two consecutive pairs: the strings with I and X on the qubit, then those with Y and Z.
Each has a number that scales it. The matrix's first row is always (1, 0, 0, 0), so its registers
hold only the other three entries of each column in turn.
"""

from typing import Any

import numpy as np

from ..._utils.compiled.jit import routine
from ..._utils.compiled.lanes import Lanes, Registers
from .program import Program


@routine
def _group(program: Program, pair: Any) -> tuple[int, int, int, int]:
    pairs, second = program.pairs, pair + np.uint64(1)
    return pairs[0, pair], pairs[1, pair], pairs[0, second], pairs[1, second]


@routine
def _scales(program: Program, first: int) -> tuple[float, float, float, float]:
    numbers = program.numbers
    return (
        numbers[np.uint64(first)],
        numbers[np.uint64(first + 1)],
        numbers[np.uint64(first + 2)],
        numbers[np.uint64(first + 3)],
    )


@routine
def _row_times(values: Registers, row: int, i: Lanes, x: Lanes, y: Lanes, z: Lanes) -> Lanes:
    return values[row] * i + values[row + 3] * x + values[row + 6] * y + values[row + 9] * z


@routine
def _column_times(values: Registers, column: int, x: Lanes, y: Lanes, z: Lanes) -> Lanes:
    return values[column] * x + values[column + 1] * y + values[column + 2] * z


@routine
def _add_to_column(
    adjoints: Registers, column: int, factor: Lanes, x: Lanes, y: Lanes, z: Lanes
) -> None:
    adjoints[column] += factor * x
    adjoints[column + 1] += factor * y
    adjoints[column + 2] += factor * z


@routine
def transfer(
    program: Program, values: Registers, first: int, last: int, number: int, matrix: int, saved: int
) -> None:
    """Evolve expectation values (the Schrödinger picture)."""
    for pair in range(first, last, 2):
        i, x, y, z = _group(program, np.uint64(pair))
        si, sx, sy, sz = _scales(program, number)
        vi, vx, vy, vz = si * values[i], values[x], values[y], values[z]
        values[saved], values[saved + 1], values[saved + 2] = vx, vy, vz
        values[x] = sx * _row_times(values, matrix, vi, vx, vy, vz)
        values[y] = sy * _row_times(values, matrix + 1, vi, vx, vy, vz)
        values[z] = sz * _row_times(values, matrix + 2, vi, vx, vy, vz)
        number, saved = number + 4, saved + 3


@routine
def transfer_transposed(
    program: Program, values: Registers, first: int, last: int, number: int, matrix: int, saved: int
) -> None:
    """Evolve an observable's coefficients (the Heisenberg picture)."""
    for pair in range(first, last, 2):
        i, x, y, z = _group(program, np.uint64(pair))
        si, sx, sy, sz = _scales(program, number)
        values[saved], values[saved + 1], values[saved + 2] = values[x], values[y], values[z]
        vx, vy, vz = sx * values[x], sy * values[y], sz * values[z]
        values[i] += si * _column_times(values, matrix, vx, vy, vz)
        values[x] = _column_times(values, matrix + 3, vx, vy, vz)
        values[y] = _column_times(values, matrix + 6, vx, vy, vz)
        values[z] = _column_times(values, matrix + 9, vx, vy, vz)
        number, saved = number + 4, saved + 3


@routine
def reverse_transfer(
    program: Program,
    values: Registers,
    adjoints: Registers,
    first: int,
    last: int,
    number: int,
    matrix: int,
    saved: int,
) -> None:
    """Undo `transfer`, and carry the adjoints back to the strings and the matrix."""
    for pair in range(first, last, 2):
        i, x, y, z = _group(program, np.uint64(pair))
        si, sx, sy, sz = _scales(program, number)
        ax, ay, az = sx * adjoints[x], sy * adjoints[y], sz * adjoints[z]
        vx, vy, vz = values[saved], values[saved + 1], values[saved + 2]
        values[x], values[y], values[z] = vx, vy, vz
        adjoints[i] += si * _column_times(values, matrix, ax, ay, az)
        adjoints[x] = _column_times(values, matrix + 3, ax, ay, az)
        adjoints[y] = _column_times(values, matrix + 6, ax, ay, az)
        adjoints[z] = _column_times(values, matrix + 9, ax, ay, az)
        _add_to_column(adjoints, matrix, si * values[i], ax, ay, az)
        _add_to_column(adjoints, matrix + 3, vx, ax, ay, az)
        _add_to_column(adjoints, matrix + 6, vy, ax, ay, az)
        _add_to_column(adjoints, matrix + 9, vz, ax, ay, az)
        number, saved = number + 4, saved + 3


@routine
def reverse_transfer_transposed(
    program: Program,
    values: Registers,
    adjoints: Registers,
    first: int,
    last: int,
    number: int,
    matrix: int,
    saved: int,
) -> None:
    """Undo `transfer_transposed`, likewise."""
    for pair in range(first, last, 2):
        i, x, y, z = _group(program, np.uint64(pair))
        si, sx, sy, sz = _scales(program, number)
        ai, ax, ay, az = si * adjoints[i], adjoints[x], adjoints[y], adjoints[z]
        values[x], values[y], values[z] = values[saved], values[saved + 1], values[saved + 2]
        vx, vy, vz = sx * values[x], sy * values[y], sz * values[z]
        values[i] -= si * _column_times(values, matrix, vx, vy, vz)
        adjoints[x] = sx * _row_times(values, matrix, ai, ax, ay, az)
        adjoints[y] = sy * _row_times(values, matrix + 1, ai, ax, ay, az)
        adjoints[z] = sz * _row_times(values, matrix + 2, ai, ax, ay, az)
        _add_to_column(adjoints, matrix, ai, vx, vy, vz)
        _add_to_column(adjoints, matrix + 3, ax, vx, vy, vz)
        _add_to_column(adjoints, matrix + 6, ay, vx, vy, vz)
        _add_to_column(adjoints, matrix + 9, az, vx, vy, vz)
        number, saved = number + 4, saved + 3
