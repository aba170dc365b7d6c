"""The order in which Paulis are carried backwards through a tape."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from ..frontend.tape import CHANNEL, Gate
from ..frontend.transfer import NEGLIGIBLE, one_qubit_transfer, relabelling


class NoisyRun(NamedTuple):
    """One qubit's consecutive gates and channels, first to last, to apply as one matrix."""

    qubits: tuple[int, ...]
    gates: tuple[Gate, ...]

    def pattern(self) -> np.ndarray:
        """Mark the entries of its transfer matrix that can differ from zero."""
        matrix = np.eye(4)
        for index, gate in enumerate(self.gates):
            generic_angle = 0.3 + math.sqrt(2 + index) % 1 if gate.constant is None else None
            matrix = one_qubit_transfer(gate, generic_angle) @ matrix
        return np.abs(matrix) > NEGLIGIBLE


# Gates to pass, or a qubit that has passed its last one and reaches its initial state.
Event: TypeAlias = Gate | NoisyRun | int


def fuse_noisy_runs(events: Sequence[Event]) -> Sequence[Event]:
    """Join each qubit's consecutive one-qubit gates, given last to first, if one is a channel."""
    if not any(isinstance(event, Gate) and event.kind == CHANNEL for event in events):
        return events
    gathered: list[Event | list[Gate]] = []
    open_runs: dict[int, list[Gate]] = {}
    for event in events:
        if isinstance(event, Gate) and len(event.qubits) == 1:
            if event.qubits[0] not in open_runs:
                gathered.append(open_runs.setdefault(event.qubits[0], []))
            open_runs[event.qubits[0]].append(event)
            continue
        gathered.append(event)
        for qubit in () if isinstance(event, int) else event.qubits:
            open_runs.pop(qubit, None)
    fused: list[Event] = []
    for run in gathered:
        if not isinstance(run, list):
            fused.append(run)
        elif any(gate.kind == CHANNEL and not relabelling(gate) for gate in run):
            fused.append(NoisyRun(run[0].qubits, tuple(run[::-1])))
        else:
            fused += run
    return fused


def sweep_order(gates: Sequence[Gate], qubits: Iterable[int]) -> list[Event]:
    """Order gates without leading ones, last to first, so that few qubits are alive at once.

    The next qubit to finish is always the one that brings in the fewest new ones.
    """
    joints: list[Gate] = []  # the gates on several qubits
    following: list[list[int]] = []
    between: dict[tuple[int, int], list[Gate]] = defaultdict(list)  # after (joint, qubit)
    first: dict[int, int] = {}
    latest: dict[int, int] = {}
    for gate in gates:
        if len(gate.qubits) == 1:
            between[latest[gate.qubits[0]], gate.qubits[0]].append(gate)
            continue
        for qubit in gate.qubits:
            if qubit in latest:
                following[latest[qubit]].append(len(joints))
            first.setdefault(qubit, len(joints))
            latest[qubit] = len(joints)
        joints.append(gate)
        following.append([])

    events: list[Event] = [qubit for qubit in qubits if qubit not in first]
    # One-qubit gates are cheapest where few qubits are alive, so each gap lists those it takes.
    gaps: list[tuple[int, list[Event]]] = []
    alive: dict[int, int] = {}  # the first gap in which the qubit's next gate may go
    for index in _joint_order(joints, following, first):
        gaps.append((len(alive), []))
        for qubit in joints[index].qubits:
            window = range(len(gaps) - 1, alive.get(qubit, len(gaps) - 1) - 1, -1)
            if waiting := between.get((index, qubit)):
                gaps[min(window, key=lambda gap: gaps[gap][0])][1].extend(reversed(waiting))
            alive[qubit] = len(gaps)
        finished = [qubit for qubit in joints[index].qubits if first[qubit] == index]
        for qubit in finished:
            del alive[qubit]
        events.append(joints[index])
        events += finished
    return _interleave(events, [taken for _, taken in gaps])


def _interleave(events: list[Event], before_joint: list[list[Event]]) -> list[Event]:
    gaps = iter(before_joint)
    return [
        step
        for event in events
        for step in ([event] if isinstance(event, int) else [*next(gaps), event])
    ]


def _joint_order(
    joints: list[Gate], following: list[list[int]], first: dict[int, int]
) -> list[int]:
    reach = [0] * len(joints)  # as a mask, the qubits of a gate and of all gates after it
    for index in reversed(range(len(joints))):
        for qubit in joints[index].qubits:
            reach[index] |= 1 << qubit
        for later in following[index]:
            reach[index] |= reach[later]
    order: dict[int, None] = {}
    entered, unfinished = 0, dict(first)
    while unfinished:
        outside = ~entered
        stack = [
            min(
                unfinished.items(),
                key=lambda item: ((reach[item[1]] & outside).bit_count(), outside >> item[0] & 1),
            )[1]
        ]
        entered |= reach[stack[0]]
        while stack:
            blocking = [later for later in following[stack[-1]] if later not in order]
            if blocking:
                stack.append(max(blocking))
            else:
                order[stack.pop()] = None
        unfinished = {qubit: index for qubit, index in unfinished.items() if index not in order}
    return list(order)
