"""Groups of Paulis that can be simulated apart, because their light cones differ."""

import numpy as np

from .._utils.arrays import Bits
from .tape import Tape

_SHARED_CONE_QUBITS = 5


def light_cones(tape: Tape, letters: Bits) -> list[int]:
    """Return, as a mask, the qubits whose initial states can affect each Pauli."""
    past = [1 << qubit for qubit in range(tape.num_qubits)]
    for gate in tape.gates:
        if len(gate.qubits) > 1:
            joined = 0
            for qubit in gate.qubits:
                joined |= past[qubit]
            for qubit in gate.qubits:
                past[qubit] = joined
    cones = [0] * len(letters)
    for pauli, qubit in np.argwhere(letters).tolist():
        cones[pauli] |= past[qubit]
    return cones


def group_by_cone(tape: Tape, letters: Bits) -> list[tuple[int, list[int]]]:
    """Group Paulis whose light cones nest or are small together; give each group's width too."""
    cones = light_cones(tape, letters)
    groups: list[tuple[int, list[int]]] = []
    for pauli in sorted(range(len(cones)), key=lambda one: -cones[one].bit_count()):
        for place, (cone, members) in enumerate(groups):
            union = cone | cones[pauli]
            if union == cone or union.bit_count() <= _SHARED_CONE_QUBITS:
                members.append(pauli)
                groups[place] = union, members
                break
        else:
            groups.append((cones[pauli], [pauli]))
    return [(cone.bit_count(), members) for cone, members in groups]
