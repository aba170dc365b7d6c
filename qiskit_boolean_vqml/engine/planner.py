"""Picks the cheapest plan for a job, counting the cost of compiling it."""

import math
from functools import cache, cached_property, lru_cache

import psutil

from ..checks import format_bytes
from .lanes import NARROW, WIDE, LaneCount
from .measurement import Measurement, Request
from .plans import (
    PAULI_COMPILE_COST_PER_ENTRY,
    OperatorPlan,
    Plan,
    StatevectorPlan,
    SweepPlan,
    least_pauli_compile_cost,
)
from .propagation import TooLarge

_MAX_REGISTERS = 2**31 - 1  # tables hold 32-bit numbers
# Estimates of the Pauli plans are upper bounds, and far too high for sparse circuits. This share
# of a job's time may go to compiling a plan that looks worse, to learn its true cost.
_EXPLORING_SHARE = 0.03
_MAX_EXPLORED_ENTRIES = 2e6
# Single lanes need their own compiled kernels, so they are kept for jobs that gain much.
_NARROW_FROM_BYTES = 4 << 20


@cache
def memory_limit() -> float:
    """Return how many bytes one call may use: half of the machine's memory."""
    return float(psutil.virtual_memory().total) / 2


class Planner:
    """The plans for one measurement, each built and compiled when first worth it."""

    def __init__(self, measurement: Measurement) -> None:
        self.measurement = measurement
        self._work_seen = 0.0
        self._explored: dict[Plan, float] = {}

    @cached_property
    def statevector(self) -> StatevectorPlan:
        """The statevector plan."""
        return StatevectorPlan(self.measurement)

    @cached_property
    def sweep(self) -> SweepPlan:
        """The sweep plan."""
        return SweepPlan(self.measurement)

    @cached_property
    def operator(self) -> OperatorPlan | None:
        """The operator plan, if the circuit has its form."""
        return OperatorPlan.of(self.measurement)

    def choose(self, members: int, rows: int, calls: float = 1, per_row: bool = False) -> Plan:
        """Return a compiled plan for a job that will be run about ``calls`` times.

        With ``per_row`` the plan must give each row's own gradient.
        """

        def running(plan: Plan) -> float:
            return calls * job_cost(plan, members, rows)

        # Work that has been asked for is likely to be asked for again, which repays compiling.
        def total(plan: Plan) -> float:
            compiling = 0 if plan.program is not None else plan.compile_cost
            return running(plan) + max(0.0, compiling - self._work_seen)

        plans: list[Plan] = [self.statevector]
        least = least_pauli_compile_cost(self.measurement)
        if running(self.statevector) + self._work_seen > least:
            plans += (
                [self.sweep] if per_row or self.operator is None else [self.sweep, self.operator]
            )
        best = min(plans, key=total)
        for plan in plans[1:]:
            allowance = _EXPLORING_SHARE * (running(best) + self._work_seen) - least
            if plan is not best and self._explore(plan, allowance):
                best = min(best, plan, key=total)
        if total(best) == math.inf:
            raise self._refusal(plans)
        if best.program is None:
            best.compile()
        self._work_seen += running(best)
        return best

    def estimate(self, members: int, rows: int) -> float:
        """Return the least cost of a job, without compiling anything."""
        plans = (self.statevector, self.sweep, self.operator)
        return min(job_cost(plan, members, rows) for plan in plans if plan is not None)

    def _explore(self, plan: Plan, allowance: float) -> bool:
        entries = min(allowance / PAULI_COMPILE_COST_PER_ENTRY, _MAX_EXPLORED_ENTRIES)
        if plan.program is not None or entries <= 4 * self._explored.get(plan, 0):
            return False
        self._explored[plan] = entries
        try:
            plan.compile(entries)
        except TooLarge:
            return False
        return True

    def _refusal(self, plans: list[Plan]) -> ValueError:
        needed = min(plan.footprint.bytes_needed(1) for plan in plans)
        return ValueError(
            f"Simulating this circuit exactly needs about {format_bytes(needed)} of memory, and "
            f"the limit here is {format_bytes(memory_limit())}: {self.statevector.num_qubits} "
            "qubits affect the observables, and too many of them are entangled at once. Use fewer "
            "layers, gates between neighbours on a line, or an ensemble of smaller members."
        )


def lanes_for(plan: Plan, members: int, rows: int) -> LaneCount:
    """Return the lanes on which a job is cheaper."""
    if plan.footprint.bytes_needed(len(WIDE)) - plan.footprint.table_bytes < _NARROW_FROM_BYTES:
        return WIDE
    return min(WIDE, NARROW, key=lambda lanes: _cost_on(plan, members, rows, len(lanes)))


def job_cost(plan: Plan, members: int, rows: int) -> float:
    """Return the cost of one value and gradient, or infinity if it does not fit in memory."""
    return _cost_on(plan, members, rows, len(lanes_for(plan, members, rows)))


def _cost_on(plan: Plan, members: int, rows: int, width: int) -> float:
    footprint = plan.footprint
    if footprint.registers > _MAX_REGISTERS or footprint.bytes_needed(width) > memory_limit():
        return math.inf
    return plan.cost(members, max(rows, 1), width)


@lru_cache(maxsize=64)
def planner_for(request: Request) -> Planner:
    """Return the planner for a request, reusing that of an equal recent one."""
    return Planner(Measurement(request.tape, request.letters, request.num_outputs))
