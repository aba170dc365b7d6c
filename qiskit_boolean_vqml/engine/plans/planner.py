"""Picks the cheapest plan for a job, counting the cost of compiling it.

The choice depends on the job alone, never on what ran before, so that a seeded run rounds the
same way in every process.
"""

import math
from functools import cached_property, lru_cache

import numpy as np

from ..._utils.arrays import Indices
from ..._utils.compiled.lanes import WIDE
from ..._utils.limits import memory_error
from .base import Plan
from .light_cone import LightCone, MeasuredTape, group_by_cone
from .pauli import PAULI_COMPILE_COST_PER_ENTRY, OperatorPlan, SweepPlan, least_pauli_compile_cost
from .resources import job_cost
from .statevector import StatevectorPlan

# Estimates of the Pauli plans are upper bounds, and far too high for sparse circuits. A share of
# a job's time may go to compiling a plan that looks worse, to learn its true cost: if it is a
# close call, or if each step would otherwise be slow. A sweep is always tried, for as long as it
# could still win.
_EXPLORING_SHARE = 0.15
_CLOSE_CALL = 6
_SLOW_STEP = 2e8
_LEAST_ENTRY_COST = 1.8
_MAX_EXPLORED_ENTRIES = 1e6
_REMEMBERED_CHOICES = 64
_ALWAYS_TOGETHER_QUBITS = 10
_PART_COST = 20e3
_TRIAL_ENTRIES = 2e5


class Planner:
    """The plans for one light cone, each built and compiled when first worth it."""

    def __init__(self, cone: LightCone) -> None:
        self.cone = cone
        self.choose = lru_cache(_REMEMBERED_CHOICES)(self._choose)
        self.estimate = lru_cache(_REMEMBERED_CHOICES)(self._estimate)

    @cached_property
    def statevector(self) -> StatevectorPlan:
        """The statevector plan."""
        return StatevectorPlan(self.cone)

    @cached_property
    def sweep(self) -> SweepPlan:
        """The sweep plan."""
        return SweepPlan(self.cone)

    @cached_property
    def operator(self) -> OperatorPlan | None:
        """The operator plan, if the circuit has its form."""
        return OperatorPlan.of(self.cone)

    @cached_property
    def parts(self) -> list[Indices]:
        """Groups of Paulis to run apart: just one, unless deep light cones lie side by side."""
        cone, width = self.cone, self.statevector.num_qubits
        together = [np.arange(len(cone.terms))]
        if width <= _ALWAYS_TOGETHER_QUBITS:
            return together
        groups = group_by_cone(cone.tape, cone.letters[cone.terms])
        depth = len(cone.tape.gates) / width
        base = 4.0 if cone.tape.has_channels else 2.0
        apart = sum(_PART_COST + 2 * depth * size * base ** min(size, 400) for size, _ in groups)
        if len(groups) == 1 or self.estimate(1, len(WIDE)) < 2 * apart:
            return together
        sparse = self.sweep.compiled(_TRIAL_ENTRIES)
        if sparse is not None and job_cost(sparse, 1, len(WIDE)) < 2 * apart:
            return together
        return [np.array(paulis) for _, paulis in groups]

    def _choose(self, members: int, rows: int, calls: float = 1, per_row: bool = False) -> Plan:
        """Return a compiled plan for a job that will be run about ``calls`` times.

        With ``per_row`` the plan must give each row's own gradient.
        """

        def running(plan: Plan) -> float:
            return calls * job_cost(plan, members, rows)

        plans: list[Plan] = [self.statevector]
        least = least_pauli_compile_cost(self.cone)
        if running(self.statevector) > least:
            plans += [self.sweep] if per_row else self._pauli_plans()
        likely = min(plans, key=lambda plan: running(plan) + plan.compile_cost)
        best = likely.compiled() if running(likely) < math.inf else None
        for plan in plans[1:]:
            to_beat = math.inf if best is None else running(best)
            share = 1 if running(plan) < to_beat else _EXPLORING_SHARE
            entries = (share * to_beat - least) / PAULI_COMPILE_COST_PER_ENTRY
            if running(plan) > _CLOSE_CALL * to_beat and to_beat < calls * _SLOW_STEP:
                blocks = calls * members * math.ceil(max(rows, 1) / len(WIDE))
                could_win = to_beat / blocks / _LEAST_ENTRY_COST if plan is self.sweep else 0
                entries = min(entries, could_win)
            if plan is not likely and entries > 0:
                found = plan.compiled(min(entries, _MAX_EXPLORED_ENTRIES))
                best = found if found is not None and running(found) < to_beat else best
        if best is None:
            raise self._refusal(plans)
        return best

    def _estimate(self, members: int, rows: int) -> float:
        """Return the least cost of a job, without compiling anything."""
        plans = (self.statevector, *self._pauli_plans())
        return min(job_cost(plan, members, rows) for plan in plans)

    def _pauli_plans(self) -> list[Plan]:
        return [self.sweep] if self.operator is None else [self.sweep, self.operator]

    def _refusal(self, plans: list[Plan]) -> ValueError:
        remedy = "Use fewer layers, gates between neighbours on a line, or smaller members"
        if self.cone.tape.has_channels:
            remedy += ", or sample the noise with Aer"
        return memory_error(
            min(plan.memory.bytes_needed(1) for plan in plans),
            "Simulating this circuit exactly",
            f"{self.statevector.num_qubits} qubits affect the observables, and too many of them "
            f"are entangled at once. {remedy}.",
        )


@lru_cache(maxsize=128)
def planner_for(measured_tape: MeasuredTape) -> Planner:
    """Return the planner for a measured tape, reusing that of an equal recent one."""
    return Planner(LightCone(measured_tape.tape, measured_tape.letters, measured_tape.num_outputs))
