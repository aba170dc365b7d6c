"""Picks the cheapest plans for a job, counting the cost of compiling it.

The choice depends on the job alone, never on what ran before, so that a seeded run rounds the
same way in every process.
"""

import math
from collections import Counter
from functools import cached_property, lru_cache

import numpy as np

from ..._utils.arrays import Indices
from ..._utils.compiled.lanes import WIDE
from ..._utils.limits import memory_error
from .base import Plan
from .blocked import BlockedPlan
from .grouping import cheapest_groups
from .light_cone import LightCone, MeasuredTape
from .messages import MESSAGE_COST_PER_ENTRY, MessagePlan
from .pauli import (
    PAULI_COMPILE_COST_PER_ENTRY,
    OperatorPlan,
    PauliPlan,
    SweepPlan,
    least_pauli_compile_cost,
)
from .phases import MAX_PHASE_QUBITS, PhasePlan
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
_MAX_MESSAGE_ENTRIES = 1e11
_MAX_LOOPS = 4
_FEW_CALLS, _CALLS_OF_A_LOOP = 10, 100
_SLOW_COMPILE = 2e9
_WORTH_NEW_KERNELS = 3e7  # numba compiles them when they are first used
_MANY_PAULIS_PER_QUBIT = 8


class Planner:
    """The plans for one light cone, each built and compiled when first worth it."""

    def __init__(self, cone: LightCone) -> None:
        self.cone = cone
        self.choose = lru_cache(_REMEMBERED_CHOICES)(self._choose)
        self.estimate = lru_cache(_REMEMBERED_CHOICES)(self._estimate)

    @cached_property
    def statevector(self) -> StatevectorPlan:
        """The statevector plan."""
        plan = StatevectorPlan(self.cone)
        merges_phases = self.cone.has_reals and plan.size <= 2**MAX_PHASE_QUBITS
        return PhasePlan(self.cone) if merges_phases else plan

    @cached_property
    def blocked(self) -> BlockedPlan | None:
        """The blocked statevector plan, if the state is large enough."""
        if self.statevector.num_qubits <= _ALWAYS_TOGETHER_QUBITS:
            return None
        return plan if (plan := BlockedPlan(self.cone)).is_possible else None

    @cached_property
    def sweep(self) -> SweepPlan:
        """The sweep plan."""
        return SweepPlan(self.cone)

    @cached_property
    def operator(self) -> OperatorPlan | None:
        """The operator plan, if the circuit has its form."""
        return OperatorPlan.of(self.cone)

    @cached_property
    def messages(self) -> MessagePlan:
        """The message plan."""
        return MessagePlan(self.cone)

    def parts(self, members: int, rows: int, calls: float) -> list[Indices]:
        """Return groups of Paulis to run apart: just one, unless wide cones lie side by side."""
        num_paulis, width = len(self.cone.letters), self.statevector.num_qubits
        together = [np.arange(len(self.cone.terms))]
        if width <= _ALWAYS_TOGETHER_QUBITS or num_paulis == 1:
            return together
        # One state serves any number of Paulis, and wastes no lanes on few rows.
        by_state = calls * job_cost(self._amplitude_plan(members, rows, calls), members, rows)
        least_parts = num_paulis / 4 if num_paulis > _MANY_PAULIS_PER_QUBIT * width else 1
        if by_state < least_parts * least_pauli_compile_cost(self.cone):
            return together
        if by_state < self.messages.compile_cost:  # about what weighing the splits would take
            return together
        groups, cost = self._grouping
        blocks = calls * members * math.ceil(rows / len(WIDE))
        if len(groups) == 1 or (rows < len(WIDE) and by_state < blocks * cost):
            return together
        return groups

    @cached_property
    def _grouping(self) -> tuple[list[Indices], float]:
        return cheapest_groups(self)

    def only(self, paulis: list[int]) -> "Planner":
        """Return the planner for some of its Paulis."""
        return Planner(LightCone(self.cone.tape, self.cone.letters[self.cone.terms[paulis]], None))

    def compiled_messages(self, block_cost: float) -> Plan | None:
        """Return the message plan if it may beat that cost; on a line, a sweep does the same."""
        if not self._has_branches_or_loops or self.messages.loops.max() > _MAX_LOOPS:
            return None
        return self.messages.compiled(
            min(block_cost / MESSAGE_COST_PER_ENTRY, _MAX_MESSAGE_ENTRIES)
        )

    @cached_property
    def _has_branches_or_loops(self) -> bool:
        edges = {frozenset(gate.qubits) for gate in self.cone.tape.gates if len(gate.qubits) > 1}
        degrees = Counter(qubit for edge in edges for qubit in edge)
        return bool(edges) and (max(degrees.values()) > 2 or len(edges) >= len(degrees))

    def forecast(self, members: int, rows: int, calls: float) -> Plan | None:
        """Return the plan that a job is likely to get, uncompiled, if compiling it is slow."""
        likely = self._candidates(members, rows, self._calls(members, rows, calls), False)[1]
        is_slow = isinstance(likely, PauliPlan) and likely.compile_cost > _SLOW_COMPILE
        return likely if is_slow and job_cost(likely, members, rows) < math.inf else None

    def _calls(self, members: int, rows: int, calls: float) -> float:
        """A long job is not made to wait for a plan that only a few more calls would repay."""
        if not 1 < calls <= _FEW_CALLS or job_cost(self.statevector, members, rows) < _SLOW_COMPILE:
            return calls
        return (
            1
            if self._candidates(members, rows, calls, False)[1].compile_cost > _SLOW_COMPILE
            else calls
        )

    def _candidates(
        self, members: int, rows: int, calls: float, per_row: bool
    ) -> tuple[list[Plan], Plan]:
        """Return the plans worth a look, and the best as far as estimates tell."""

        def in_all(plan: Plan) -> float:
            return calls * job_cost(plan, members, rows) + plan.compile_cost

        plans = [self._amplitude_plan(members, rows, calls)]
        least = least_pauli_compile_cost(self.cone)
        if calls * job_cost(plans[0], members, rows) > least:
            plans += [self.sweep] if per_row else self._pauli_plans()
        likely = min(plans, key=in_all)
        is_wide = self.statevector.num_qubits > _ALWAYS_TOGETHER_QUBITS
        if is_wide and (cost := in_all(likely)) > least and self._has_branches_or_loops:
            blocks = calls * members * math.ceil(max(rows, 1) / len(WIDE))
            is_worthwhile = cost > self.messages.compile_cost
            passing = self.compiled_messages(cost / blocks) if is_worthwhile else None
            if passing is not None and calls * job_cost(passing, members, rows) < cost:
                likely = passing
        return plans, likely

    def _choose(self, members: int, rows: int, calls: float = 1, per_row: bool = False) -> Plan:
        """Return a compiled plan for a job that will be run about ``calls`` times.

        With ``per_row`` the plan must give each row's own gradient.
        """
        calls = self._calls(members, rows, calls)

        def running(plan: Plan) -> float:
            return calls * job_cost(plan, members, rows)

        plans, likely = self._candidates(members, rows, calls, per_row)
        least = least_pauli_compile_cost(self.cone)
        blocks = calls * members * math.ceil(max(rows, 1) / len(WIDE))
        best = likely.compiled() if running(likely) < math.inf else None
        for plan in plans[1:]:
            to_beat = math.inf if best is None else running(best)
            share = 1 if running(plan) < to_beat else _EXPLORING_SHARE
            entries = (share * to_beat - least) / PAULI_COMPILE_COST_PER_ENTRY
            if running(plan) > _CLOSE_CALL * to_beat and to_beat < calls * _SLOW_STEP:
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
        plans = (self._amplitude_plan(members, rows, math.inf), *self._pauli_plans())
        return min(job_cost(plan, members, rows) for plan in plans)

    def _amplitude_plan(self, members: int, rows: int, calls: float) -> Plan:
        if self.blocked is None:
            return self.statevector
        if self.cone.inputs and not self.cone.num_angles:  # an estimator's, so likely a loop's
            calls = max(calls, _CALLS_OF_A_LOOP)
        saved = job_cost(self.statevector, members, rows) - job_cost(self.blocked, members, rows)
        return self.statevector if saved * calls <= _WORTH_NEW_KERNELS else self.blocked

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


@lru_cache(maxsize=32)
def plans_for(
    measured_tape: MeasuredTape, members: int, rows: int, calls: float
) -> list[tuple[Indices, Plan]]:
    """Return the groups of Paulis that a job runs apart, each with its compiled plan."""
    return [
        (paulis, planner_for(measured_tape.only(paulis)).choose(members, rows, calls))
        for paulis in planner_for(measured_tape).parts(members, rows, calls)
    ]
