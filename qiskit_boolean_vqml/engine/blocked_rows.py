"""Runs a blocked statevector plan, with the cores sharing the rows or each row's state."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from .._utils.arrays import Floats, Indices
from .._utils.compiled.jit import call_directly
from .._utils.compiled.lanes import NATIVE, aligned
from .._utils.compiled.threads import map_tasks
from .._utils.limits import memory_limit
from .cpu.blocks import MEASURED_AT_ONCE, measure_blocks, run_stage
from .cpu.entry_points import JACOBIAN, LOSS, VALUES, Rows, memory_size
from .cpu.losses import Targets
from .plans.base import seconds_of
from .plans.blocked import BlockedPlan, Pass

_LEAST_TASK_COST = 4e5
_AMPLE_TASK_COST = 1e7
_SHORT_ROW_SECONDS = 0.2  # rows that share the cores cannot be interrupted
_ROWS_WORTH_SHARING = 4
_ROWS_IN_A_ROUND = 1024
_NOTHING = np.empty(0)


def rows_at_once(plan: BlockedPlan, rows: int, gradient: bool) -> int:
    """Return how many rows may run side by side; with 1, the cores share each row's state."""
    seconds = seconds_of(plan.block_cost(len(NATIVE)), gradient)
    if rows < _ROWS_WORTH_SHARING or seconds > _SHORT_ROW_SECONDS:
        return 1
    return min(rows, int(memory_limit() // plan.memory.bytes_needed(len(NATIVE))) or 1)


def run_blocked(
    plan: BlockedPlan,
    rows: Rows,
    mode: int,
    targets: Targets,
    parameters: Floats,
    table: Floats,
    gradient: Floats,
) -> float:
    """Do as the kernel ``run_rows`` does, for all members and rows."""
    cone, inputs = plan.cone, np.hstack([rows.bits, rows.reals])
    by_member = table.reshape(len(parameters), cone.num_outputs, len(inputs))
    count = len(parameters) * len(inputs)
    row_seconds = seconds_of(plan.block_cost(len(NATIVE)), mode != VALUES)
    threads = rows_at_once(plan, count, mode != VALUES)
    shares_rows = threads > 1
    losses = np.zeros(count)
    gradients = np.zeros(
        (min(count, _ROWS_IN_A_ROUND), 0 if mode == VALUES else cone.num_parameters)
    )

    def run(job: int) -> None:
        member, row = divmod(job, len(inputs))
        angles, coefficients = np.split(parameters[member], [cone.num_angles])
        state = _State(plan, inputs[row], angles, 0.0 if shares_rows else row_seconds, mode)
        values = state.values()
        mixing = None if cone.first_coefficient is None else coefficients.reshape(-1, len(values))
        outputs = by_member[member, :, row]
        if mode in (VALUES, LOSS):
            outputs[:] = values if mixing is None else mixing @ values
        if mode == VALUES:
            return
        if mode == LOSS:
            losses[job], (outputs[:],) = targets.of_row(row).loss_and_cotangent(outputs[None])
        found = state.pullback(outputs if mixing is None else outputs @ mixing)
        gradients[job % _ROWS_IN_A_ROUND, : len(angles)] = found[: len(angles)]
        if len(rows.adjoints):
            rows.adjoints[row] = found[len(angles) + rows.bits.shape[1] :]
        if mixing is not None:
            gradients[job % _ROWS_IN_A_ROUND, len(angles) :] = np.outer(outputs, values).ravel()

    # Rows' gradients are added in a fixed order, whichever threads found them.
    for start in range(0, count, _ROWS_IN_A_ROUND):
        jobs = np.arange(start, min(count, start + _ROWS_IN_A_ROUND))
        if shares_rows:
            map_tasks(lambda index: run(start + index), len(jobs), threads, row_seconds * len(jobs))  # noqa: B023
        else:
            for job in jobs.tolist():
                run(job)
        if mode != VALUES:
            owners = jobs if mode == JACOBIAN else jobs // len(inputs)
            np.add.at(gradient, owners, gradients[: len(jobs), : gradient.shape[1]])
    return float(losses.sum())


class _State:
    """One row's amplitudes. All that is done with them is to count as ``seconds`` of progress."""

    def __init__(
        self, plan: BlockedPlan, inputs: Floats, angles: Floats, seconds: float, mode: int
    ) -> None:
        self._plan, self._inputs, self._angles = plan, inputs, angles
        self._starts = np.arange(0, int(plan.size) // len(NATIVE), MEASURED_AT_ONCE)
        total = sum(len(each.starts) * each.block_cost for each in plan.passes)
        total += len(self._starts) * plan.measuring_cost
        self._seconds_per_cost = seconds / total / (1 if mode == VALUES else 2)
        self._memory, amplitudes = aligned(np.zeros, 2 * int(plan.size))
        amplitudes[0] = 1.0

    def values(self) -> Floats:
        """Evolve the state, and return the values of the cone's terms."""
        plan = self._plan
        for each in plan.passes:
            self._in_tasks(partial(self._run, each, _NOTHING), each.starts, each.block_cost)
        measure = partial(self._measure, _NOTHING, np.zeros(plan.lane_signs.shape))
        sums = self._in_tasks(measure, self._starts, plan.measuring_cost)
        return np.einsum("pl,pl->p", sums, plan.lane_signs)[plan.order]

    def pullback(self, cotangent: Floats) -> Floats:
        """Undo `values`; return the gradient by angles and inputs, given that by each term."""
        plan, (adjoints, _) = self._plan, aligned(np.zeros, 2 * int(self._plan.size))
        factors = np.bincount(plan.order, cotangent)[:, None] * plan.lane_signs
        self._in_tasks(partial(self._measure, adjoints, factors), self._starts, plan.measuring_cost)
        gradient = np.zeros(len(self._angles) + len(self._inputs))
        for each in reversed(plan.passes):
            run = partial(self._run, each, adjoints)
            gradient += self._in_tasks(run, each.starts, each.block_cost)
        return gradient

    def _run(self, each: Pass, adjoints: Floats, starts: Indices) -> Floats:
        gradient = np.zeros(len(self._angles) + len(self._inputs) if len(adjoints) else 0)
        memory = np.empty(memory_size(each.stage.program, len(NATIVE), LOSS))
        arguments = self._inputs, self._angles, self._memory, adjoints, gradient, memory
        call_directly(run_stage, (NATIVE, each.stage, starts, *arguments))
        return gradient

    def _measure(self, adjoints: Floats, first_sums: Floats, starts: Indices) -> Floats:
        memory, registers = aligned(
            np.zeros, first_sums.size + (MEASURED_AT_ONCE + 1) * len(NATIVE)
        )
        sums = registers[: first_sums.size].reshape(first_sums.shape)
        sums[:] = first_sums
        paulis = self._plan.paulis
        call_directly(measure_blocks, (NATIVE, paulis, starts, self._memory, adjoints, memory))
        return sums

    def _in_tasks(self, work: Callable[[Indices], Floats], starts: Indices, cost: float) -> Floats:
        """Return the sum of what ``work`` gives for even parts of the blocks."""
        total = cost * len(starts)
        wanted = min(total / _LEAST_TASK_COST, max(16, total / _AMPLE_TASK_COST), len(starts))
        count = 1 << int(math.log2(max(1, wanted)))
        parts, results = starts.reshape(count, -1), [_NOTHING] * count

        def run(index: int) -> None:
            results[index] = work(parts[index])

        map_tasks(run, count, seconds=total * self._seconds_per_cost)
        return sum(results[1:], start=results[0])
