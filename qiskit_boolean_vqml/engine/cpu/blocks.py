"""Kernels for one large statevector, whose lowest index bits are the lanes.

Gates run on one cache-sized block at a time. The lanes belong to qubits on which a block has no
gate, so to the register machine they are just rows.
"""

from typing import NamedTuple

import numpy as np

from ..._utils.arrays import Floats, Indices
from ..._utils.compiled.jit import kernel, routine
from ..._utils.compiled.lanes import (
    LaneCount,
    Registers,
    as_registers,
    filled,
    flip_lanes,
    lane_count,
    shifted,
)
from .amplitudes import parity_sign, reverse_signed_sum, signed_sum, walsh_hadamard
from .machine import clear, reverse, run
from .program import ONE, Program

MEASURED_AT_ONCE = 256  # registers; with their partners and overlaps they fit the first cache


class Stage(NamedTuple):
    """One pass over the state.

    Attributes:
        program: Its setup prepares the gates, and its body applies them to a block.
        block: The block's first register.
        offsets: Where each of the block's complex registers lies in the state, from a start.
        results: Which of the block's numbers goes back to the first lane of each of those.
        lane_results: What is XORed with that for each lane.
        keeps_lanes: Whether the lanes belong to the same qubits afterwards.
    """

    program: Program
    block: int
    offsets: Indices
    results: Indices
    lane_results: Indices
    keeps_lanes: bool


class PauliMasks(NamedTuple):
    """Paulis as bit masks of the state's index.

    Attributes:
        groups: Rows of (flip mask, whether imaginary, first Pauli, last Pauli, whether to
            transform the overlaps as a whole).
        reads: Each Pauli's mask of signs, without the lanes' bits.
    """

    groups: Indices
    reads: Indices


@routine
def _exchange(stage: Stage, block: Registers, state: Registers, after: bool, load: bool) -> None:
    """Load or store a block, in the order that the state has before the stage or after it."""
    width, results, lane_results = lane_count(block), stage.results, stage.lane_results
    for index in range(np.uint64(len(results))):
        outer, first = 2 * stage.offsets[index], results[index]
        if after and not stage.keeps_lanes:
            for lane in range(width):  # a lane's number can run on into later registers
                number = first ^ lane_results[lane]
                if load:
                    block[0, number], block[1, number] = state[outer, lane], state[outer + 1, lane]
                else:
                    state[outer, lane], state[outer + 1, lane] = block[0, number], block[1, number]
            continue
        inner = first // width if after else 2 * np.int64(index)
        if load:
            block[inner], block[inner + 1] = state[outer], state[outer + 1]
        else:
            state[outer], state[outer + 1] = block[inner], block[inner + 1]


@kernel
def run_stage(
    lanes: LaneCount,
    stage: Stage,
    starts: Indices,
    inputs: Floats,
    parameters: Floats,
    state_memory: Floats,
    adjoint_memory: Floats,
    gradient: Floats,
    memory: Floats,
) -> None:
    """Apply a stage to some blocks, or undo it if there is an adjoint state.

    Undoing it adds to ``gradient`` the derivatives by the parameters and then by the inputs.
    """
    program, backwards = stage.program, len(adjoint_memory) > 0
    zero, end = int(np.int64(0)), len(program.operations)  # a literal 0 would compile twice
    values = as_registers(memory, program.num_shared, lanes)
    adjoints = as_registers(memory, 2 * program.num_shared + program.num_registers, lanes)
    values[ONE] = filled(values, 1.0)
    for index in range(len(parameters)):
        values[-2 - index] = filled(values, parameters[index])
    for index in range(len(inputs)):
        values[index] = filled(values, inputs[index])
    run(program, zero, program.body_start, values)
    if backwards:
        clear(adjoints, -program.num_shared, program.num_registers)
    block, adjoint_block = shifted(values, stage.block), shifted(adjoints, stage.block)
    for start in starts:
        state = as_registers(state_memory, 2 * start, lanes)
        _exchange(stage, block, state, backwards, len(starts) > 0)
        if backwards:
            adjoint_state = as_registers(adjoint_memory, 2 * start, lanes)
            _exchange(stage, adjoint_block, adjoint_state, backwards, backwards)
            reverse(program, program.body_start, end, values, adjoints)
            _exchange(stage, adjoint_block, adjoint_state, not backwards, not backwards)
        else:
            run(program, program.body_start, end, values)
        _exchange(stage, block, state, not backwards, len(starts) == 0)
    if backwards:
        reverse(program, zero, program.body_start, values, adjoints)
        for index in range(len(gradient)):
            register = -2 - index if index < len(parameters) else index - len(parameters)
            for lane in range(len(lanes)):
                gradient[index] += adjoints[register, lane]


@kernel
def measure_blocks(
    lanes: LaneCount,
    paulis: PauliMasks,
    starts: Indices,
    state_memory: Floats,
    adjoint_memory: Floats,
    memory: Floats,
) -> None:
    """Add some blocks' part to each Pauli's register; or spread those over the adjoint state.

    ``memory`` holds a register for each Pauli, whose lanes have yet to get their signs, and then
    `MEASURED_AT_ONCE` + 1 spare ones.
    """
    zero, size, width = int(np.int64(0)), int(np.int64(MEASURED_AT_ONCE)), len(lanes)
    sums, buffer = as_registers(memory, zero, lanes), as_registers(memory, len(paulis.reads), lanes)
    groups, reads = paulis.groups, paulis.reads
    for start in starts:
        state = as_registers(state_memory, 2 * start, lanes)
        adjoints = as_registers(adjoint_memory, 2 * start, lanes)
        for group in range(len(groups)):
            flip, lane_flip = groups[group, 0] // width, groups[group, 0] % width
            imaginary, first, last = groups[group, 1], groups[group, 2], groups[group, 3]
            far = flip & -size
            partners = as_registers(state_memory, 2 * (start ^ far), lanes)
            flip, sign, is_whole = flip & size - 1, 1.0 - 2.0 * imaginary, groups[group, 4]
            if len(adjoint_memory):
                clear(buffer, zero, size)
                for pauli in range(first, last):
                    buffer[size] = sums[pauli] * (2.0 * parity_sign(start & reads[pauli]))
                    if is_whole:
                        buffer[reads[pauli] & size - 1] += buffer[size]
                    else:
                        reverse_signed_sum(buffer, zero, size, reads[pauli], size)
                if is_whole:
                    walsh_hadamard(buffer, zero, size)
                for n in range(size):
                    i, j, factor = 2 * n, 2 * (n ^ flip), buffer[n]
                    adjoints[i + imaginary] += factor * flip_lanes(partners[j], lane_flip)
                    factor *= sign
                    adjoints[i + 1 - imaginary] += factor * flip_lanes(partners[j + 1], lane_flip)
                continue
            if start & far & -far:  # a block and its partner add the same
                continue
            weight = 2.0 if far else 1.0
            for n in range(size):
                i, j = 2 * n, 2 * (n ^ flip)
                real = flip_lanes(partners[j], lane_flip) * state[i + imaginary]
                other = flip_lanes(partners[j + 1], lane_flip) * state[i + 1 - imaginary]
                buffer[n] = real + sign * other
            if is_whole:
                walsh_hadamard(buffer, zero, size)
            for pauli in range(first, last):
                if is_whole:
                    buffer[size] = buffer[reads[pauli] & size - 1]
                else:
                    signed_sum(buffer, zero, size, reads[pauli], size)
                sums[pauli] += buffer[size] * (weight * parity_sign(start & reads[pauli]))
