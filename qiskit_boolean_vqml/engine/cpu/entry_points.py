"""The two compiled entry points: one with rows in the lanes, one with members in the lanes.

Both work on ``table``, shaped (members x outputs, rows). They fill it with outputs, or read a
loss's derivatives from it and add its gradient to ``gradient``, or do both with the loss between.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._utils.arrays import Bits, Floats, Indices
from ..._utils.compiled.jit import kernel, routine
from ..._utils.compiled.lanes import LaneCount, Registers, as_registers, filled, with_lane
from .losses import Targets, replace_by_cotangent
from .machine import clear, reverse, run
from .program import ONE, Program

# JACOBIAN is PULLBACK with one row of ``gradient`` for each member and row.
VALUES, PULLBACK, LOSS, JACOBIAN = range(4)


def memory_size(program: Program, width: int, mode: int) -> int:
    """Return how many numbers a kernel needs for its registers."""
    size = program.num_shared + program.num_registers
    return (program.num_saved + (size if mode == VALUES else 2 * size)) * width + 8


class Rows(NamedTuple):
    """A program's inputs: first the columns of ``bits``, then those of ``reals``.

    Unless ``adjoints`` has no rows, it receives a lone member's derivatives by ``reals``.
    """

    bits: Bits
    reals: Floats
    adjoints: Floats = np.empty((0, 0))


class Contraction(NamedTuple):
    """How an operator meets each row's product state, one qubit per level.

    Register ``first_register + j`` is the sum over Paulis p of register ``sources[j, p]`` times
    ``bloch[codes[level, row], p]``, for j in that level's range. The last one is the output.
    """

    sources: NDArray[np.int32]
    level_starts: Indices
    first_register: int
    bloch: Floats
    codes: NDArray[np.uint32]


@kernel
def run_rows(
    lanes: LaneCount,
    program: Program,
    rows: Rows,
    mode: int,
    targets: Targets,
    parameters: Floats,
    table: Floats,
    gradient: Floats,
    span: tuple[int, int, int, int],
    memory: Floats,
) -> float:
    """Run ranges of members and rows, a block of rows at a time; return the loss, if any."""
    first_member, last_member, first_row, last_row = span
    width, size = len(lanes), program.num_shared + program.num_registers
    values = as_registers(memory, program.num_shared, lanes)
    adjoints = as_registers(memory, program.num_shared + size + program.num_saved, lanes)
    num_bits, num_outputs = rows.bits.shape[1], len(table) // len(parameters)
    first_output = num_bits + rows.reals.shape[1]
    zero, end = int(np.int64(0)), len(program.operations)  # a literal 0 would compile twice
    loss = 0.0
    for member in range(first_member, last_member):
        for block in range(first_row, last_row, width):
            count = width if block + width <= last_row else last_row - block
            if block == first_row or mode == JACOBIAN:
                values[ONE] = filled(values, 1.0)
                for index in range(parameters.shape[1]):
                    values[-2 - index] = filled(values, parameters[member, index])
                run(program, zero, program.body_start, values)
                if mode != VALUES:
                    clear(adjoints, -program.num_shared, zero)
            for lane in range(width):
                row = block + lane if lane < count else block
                for column in range(num_bits):
                    values[column, lane] = float(rows.bits[row, column])
                for column in range(rows.reals.shape[1]):
                    values[num_bits + column, lane] = rows.reals[row, column]
            run(program, program.body_start, end, values)
            if mode == VALUES or mode == LOSS:  # noqa: SIM109 (numba would build the tuple)
                for output in range(num_outputs):
                    for lane in range(count):
                        table[member * num_outputs + output, block + lane] = values[
                            first_output + output, lane
                        ]
            if mode == VALUES:
                continue
            if mode == LOSS:
                loss += replace_by_cotangent(targets, table, block, block + count)
            clear(adjoints, zero, program.num_registers)
            for output in range(num_outputs):
                for lane in range(count):
                    adjoints[first_output + output, lane] = table[
                        member * num_outputs + output, block + lane
                    ]
            stop = program.body_start if len(rows.adjoints) else program.reverse_stop
            reverse(program, stop, end, values, adjoints)
            for column in range(rows.adjoints.shape[1]):
                for lane in range(count):
                    rows.adjoints[block + lane, column] = adjoints[num_bits + column, lane]
            if mode == JACOBIAN or block + count == last_row:
                reverse(program, zero, program.body_start, values, adjoints)
                for lane in range(count if mode == JACOBIAN else width):
                    target = member * table.shape[1] + block + lane if mode == JACOBIAN else member
                    for index in range(gradient.shape[1]):
                        gradient[target, index] += adjoints[-2 - index, lane]
    return loss


@kernel
def run_operator(
    lanes: LaneCount,
    program: Program,
    contraction: Contraction,
    mode: int,
    targets: Targets,
    parameters: Floats,
    table: Floats,
    gradient: Floats,
    span: tuple[int, int, int, int],
    memory: Floats,
) -> float:
    """Evolve the operators of a block of one-output members, then contract them with rows."""
    first_member, last_member, first_row, last_row = span
    width, size = len(lanes), program.num_shared + program.num_registers
    values = as_registers(memory, program.num_shared, lanes)
    adjoints = as_registers(memory, program.num_shared + size + program.num_saved, lanes)
    zero, end = int(np.int64(0)), len(program.operations)  # a literal 0 would compile twice
    loss = 0.0
    for block in range(first_member, last_member, width):
        count = width if block + width <= last_member else last_member - block
        values[ONE] = filled(values, 1.0)
        for lane in range(width):
            for index in range(parameters.shape[1]):
                values[-2 - index, lane] = parameters[
                    block + lane if lane < count else block, index
                ]
        run(program, zero, end, values)
        if mode != PULLBACK:
            _contract(contraction, values, table, block, count, first_row, last_row)
        if mode == VALUES:
            continue
        if mode == LOSS:
            loss += replace_by_cotangent(targets, table, first_row, last_row)
        clear(adjoints, -program.num_shared, program.num_registers)
        _reverse_contraction(contraction, adjoints, table, block, count, first_row, last_row)
        reverse(program, zero, end, values, adjoints)
        for lane in range(count):
            for index in range(parameters.shape[1]):
                gradient[block + lane, index] = adjoints[-2 - index, lane]
    return loss


@routine
def _shared_levels(codes: NDArray[np.uint32], row: int, other: int) -> int:
    """Count the first levels at which two rows agree, whose work they share."""
    level = 0
    while level < len(codes) and codes[level, np.uint64(row)] == codes[level, np.uint64(other)]:
        level += 1
    return level


@routine
def _contract(
    contraction: Contraction,
    values: Registers,
    table: Floats,
    member: int,
    count: int,
    first_row: int,
    last_row: int,
) -> None:
    sources, starts, first, bloch, codes = contraction
    for row in range(first_row, last_row):
        shared = _shared_levels(codes, row, row - 1) if row > first_row else 0
        for level in range(shared, len(codes)):
            code = codes[level, row]
            i, x, y, z = bloch[code, 0], bloch[code, 1], bloch[code, 2], bloch[code, 3]
            for j in range(np.uint64(starts[level]), np.uint64(starts[level + 1])):
                values[first + np.int64(j)] = (
                    i * values[sources[j, 0]] + x * values[sources[j, 1]]
                ) + (y * values[sources[j, 2]] + z * values[sources[j, 3]])
        for lane in range(count):
            table[member + lane, row] = values[first + len(sources) - 1, lane]


@routine
def _reverse_contraction(
    contraction: Contraction,
    adjoints: Registers,
    table: Floats,
    member: int,
    count: int,
    first_row: int,
    last_row: int,
) -> None:
    sources, starts, first, bloch, codes = contraction
    output = first + len(sources) - 1
    for row in range(first_row, last_row):
        # Built as a whole: a vector load would stall behind stores to single lanes.
        given = filled(adjoints, 0.0)
        for lane in range(count):
            given = with_lane(given, lane, table[member + lane, row])
        adjoints[output] += given
        # A level's derivatives go back only when the next row no longer shares it.
        shared = _shared_levels(codes, row, row + 1) if row + 1 < last_row else 0
        for level in range(len(codes) - 1, shared - 1, -1):
            code = codes[level, row]
            i, x, y, z = bloch[code, 0], bloch[code, 1], bloch[code, 2], bloch[code, 3]
            for j in range(np.uint64(starts[level]), np.uint64(starts[level + 1])):
                adjoint = adjoints[first + np.int64(j)]
                adjoints[first + np.int64(j)] = filled(adjoints, 0.0)
                adjoints[sources[j, 0]] += i * adjoint
                adjoints[sources[j, 1]] += x * adjoint
                adjoints[sources[j, 2]] += y * adjoint
                adjoints[sources[j, 3]] += z * adjoint
