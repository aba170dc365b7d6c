"""How a job uses the machine: its lanes, its memory and its split into tasks."""

import itertools
import math
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from ..._utils.compiled.lanes import NARROW, WIDE, LaneCount
from ..._utils.limits import memory_limit
from .base import Plan
from .pauli import OperatorPlan

Span: TypeAlias = tuple[int, int, int, int]  # first and last member, first and last row

_MAX_REGISTERS = 2**31 - 1  # tables hold 32-bit numbers
# Single lanes need their own compiled kernels, so only a lone operator and large jobs get them.
_NARROW_FROM_REGISTERS = 1 << 15
_LEAST_TASK_COST = 120e3  # below this, waking a thread costs as much as it saves
_AMPLE_TASK_COST = 2e6
_MAX_TASKS = 256
_LONGEST_TASK_COST = 1e8  # so that progress shows, and Ctrl-C leaves little running
_MAX_GRADIENT_ENTRIES = 1 << 24


class TaskSplit(NamedTuple):
    """A job cut into tasks, each with the number of its range of rows.

    It depends on the job alone, so results agree to the last bit on any number of threads.
    """

    lanes: LaneCount
    tasks: list[tuple[int, Span]]
    max_threads: int
    cost: float


def lanes_for(plan: Plan, members: int, rows: int) -> LaneCount:
    """Return the lanes on which a job is cheaper."""
    if plan.members_in_lanes and members * plan.cone.num_outputs == 1:
        return NARROW
    if plan.memory.registers < _NARROW_FROM_REGISTERS:
        return WIDE
    return min(WIDE, NARROW, key=lambda lanes: _cost_on(plan, members, rows, len(lanes)))


def job_cost(plan: Plan, members: int, rows: int) -> float:
    """Return the cost of one value and gradient, or infinity if it does not fit in memory."""
    return _cost_on(plan, members, rows, len(lanes_for(plan, members, rows)))


@lru_cache(maxsize=128)
def split_job(plan: Plan, members: int, rows: int) -> TaskSplit:
    """Cut a job by members where there are enough, and else by rows as well."""
    lanes = lanes_for(plan, members, rows)
    width = len(lanes)
    cost = _cost_on(plan, members, rows, width)
    count = _power_of_two(min(cost / _LEAST_TASK_COST, max(8, cost / _AMPLE_TASK_COST), _MAX_TASKS))
    if cost > count * _LONGEST_TASK_COST:
        room = _MAX_GRADIENT_ENTRIES / (members * plan.cone.num_parameters + 64)
        count = max(count, _power_of_two(min(2 * cost / _LONGEST_TASK_COST, room)))
    if isinstance(plan, OperatorPlan):
        member_cuts = _cuts(members * plan.cone.num_outputs, width, count)
        # Each range of rows evolves the operator again.
        ratio = plan.contraction_cost(rows, width) / plan.block_cost(width)
        count = min(count, _power_of_two(ratio))
    else:
        member_cuts = _cuts(members, 1, count)
    row_cuts = _cuts(rows, width, count // len(member_cuts))
    tasks = [
        (part, (*member_span, *row_span))
        for part, row_span in enumerate(row_cuts)
        for member_span in member_cuts
    ]
    max_threads = int(memory_limit() // plan.memory.bytes_needed(width)) or 1
    return TaskSplit(lanes, tasks, max_threads, plan.cost(members, rows, width))


def _cost_on(plan: Plan, members: int, rows: int, width: int) -> float:
    memory = plan.memory
    if memory.registers > _MAX_REGISTERS or memory.bytes_needed(width) > memory_limit():
        return math.inf
    return plan.cost(members, max(rows, 1), width)


def _power_of_two(limit: float) -> int:
    return 1 << int(math.log2(max(1, limit)))


def _cuts(length: int, block: int, count: int) -> list[tuple[int, int]]:
    """Cut a range into about ``count`` even pieces of whole blocks."""
    blocks = -(-length // block)
    count = max(1, min(count, blocks))
    ends = [min(length, blocks * piece // count * block) for piece in range(count + 1)]
    return list(itertools.pairwise(ends))
