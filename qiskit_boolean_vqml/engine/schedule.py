"""The order in which Paulis are carried backwards through a tape."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from .tape import Gate

# A gate to pass, or a qubit that has passed its last one and meets its initial state.
Event: TypeAlias = Gate | int


def split_leading(
    gates: Iterable[Gate], *, with_weights: bool
) -> tuple[dict[int, list[Gate]], list[Gate]]:
    """Return each qubit's first one-qubit gates, which only make a product state, and the rest."""
    leading: dict[int, list[Gate]] = defaultdict(list)
    rest: list[Gate] = []
    started: set[int] = set()
    for gate in gates:
        alone = len(gate.qubits) == 1 and gate.qubits[0] not in started
        if alone and (with_weights or not gate.has_weights):
            leading[gate.qubits[0]].append(gate)
        else:
            started.update(gate.qubits)
            rest.append(gate)
    return dict(leading), rest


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
        one
        for event in events
        for one in ([event] if isinstance(event, int) else [*next(gaps), event])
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
