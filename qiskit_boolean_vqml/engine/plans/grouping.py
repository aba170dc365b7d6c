"""Splits a sum of Paulis into groups, where their light cones are cheaper apart than together."""

from typing import TYPE_CHECKING

import numpy as np

from ..._utils.arrays import Indices
from ..._utils.compiled.lanes import WIDE
from .light_cone import group_by_cone
from .resources import job_cost

if TYPE_CHECKING:
    from .planner import Planner

# Costs are for one block of rows.
_PART_COST = 20e3
_SLOW_BLOCK = 2e5  # from here on it pays to weigh each way of splitting
_SLOW_PART = 2e8  # and from here on, to compile plans that may be cheaper than they look
_TRIAL_ENTRIES = 2e5


def cheapest_groups(planner: "Planner") -> tuple[list[Indices], float]:
    """Return the cheapest groups of Paulis for a block of rows, and their cost."""
    cone, together = planner.cone, [np.arange(len(planner.cone.terms))]
    if (cost := planner.estimate(1, len(WIDE))) < 4 * _PART_COST:
        return together, cost
    groups = group_by_cone(cone.tape, cone.letters[cone.terms])
    depth = len(cone.tape.gates) / planner.statevector.num_qubits
    base = 4.0 if cone.tape.has_channels else 2.0
    apart = sum(_PART_COST + 2 * depth * size * base ** min(size, 400) for size, _ in groups)
    good_enough = _SLOW_BLOCK
    if cost > min(2 * apart, good_enough):
        shared = planner.compiled_messages(min(cost, apart))
        if shared is not None and not planner.messages.loops.any():
            good_enough *= len(groups)
        elif shared is None and cost > min(2 * apart, _SLOW_PART):
            shared = planner.sweep.compiled(_TRIAL_ENTRIES)
        cost = cost if shared is None else min(cost, job_cost(shared, 1, len(WIDE)))
    if cost < min(2 * apart, good_enough):
        return together, cost
    split: list[list[int]] | None = [paulis for _, paulis in groups]
    if min(cost, apart) > _SLOW_BLOCK:
        split, apart = _split(planner, [paulis for _, paulis in groups], cost)
    return (together, cost) if split is None else (list(map(np.array, split)), apart)


def _split(
    planner: "Planner", groups: list[list[int]], to_beat: float
) -> tuple[list[list[int]] | None, float]:
    """Return groups and their cost, by each one's own plans; None if it passes ``to_beat``."""
    parts: list[list[int]] = []
    total, is_tree = 0.0, planner.messages.loops[planner.cone.terms] == 0
    if 1 < is_tree.sum() < len(is_tree):
        trees = np.flatnonzero(is_tree).tolist()
        passing = planner.only(trees).compiled_messages(_SLOW_BLOCK * len(trees))
        if passing is not None:
            parts, total = [trees], job_cost(passing, 1, len(WIDE))
            groups = [[pauli for pauli in group if not is_tree[pauli]] for group in groups]
    for group in filter(None, groups):
        cost, chosen = _part_cost(planner, group), [group]
        if len(group) > 1 and cost > _SLOW_BLOCK:
            alone = 0.0
            for pauli in group:
                if (alone := alone + _part_cost(planner, [pauli])) >= min(cost, to_beat):
                    break
            else:
                cost, chosen = alone, [[pauli] for pauli in group]
        parts, total = parts + chosen, total + cost
        if total > to_beat:
            return None, total
    return parts, total


def _part_cost(planner: "Planner", paulis: list[int]) -> float:
    part = planner.only(paulis)
    cost = part.estimate(1, len(WIDE))
    if cost > _SLOW_PART and (passing := part.compiled_messages(cost)) is not None:
        cost = min(cost, job_cost(passing, 1, len(WIDE)))
    return _PART_COST + cost
