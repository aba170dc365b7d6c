"""Rewrites that keep a circuit's unitary and make it cheaper to simulate."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import TypeAlias

import numpy as np
from qiskit.synthesis import synth_cnot_count_full_pmh

from ..._utils.paulis import Y, Z
from .angles import constant_angle
from .tape import CX, CZ, ROTATION, ZZ_ROTATION, Gate

Pairs: TypeAlias = tuple[tuple[int, ...], ...]


def fuse_zz_rotations(gates: Iterable[Gate]) -> list[Gate]:
    """Write CX, RZ, CX as one gate, so that it is seen to commute with its like."""
    fused: list[list[Gate]] = []
    history: dict[int, list[int]] = defaultdict(list)  # of each qubit, since its latest CX
    for gate in gates:
        if gate.kind == CX:
            control, target = (history[qubit] for qubit in gate.qubits)
            if len(target) > 1 and control[:1] == target[:1] and fused[target[0]] == [gate]:
                for index in target[1:]:
                    fused[index] = [fused[index][0]._replace(kind=ZZ_ROTATION, qubits=gate.qubits)]
                # Rotations of the control commute with these, whatever their order.
                fused[target[0]] = []
                control.clear()
                target.clear()
                continue
            control[:] = target[:] = [len(fused)]
        elif gate.kind == ROTATION and gate.axis == Z:
            if since := history[gate.qubits[0]]:
                since.append(len(fused))
        else:
            for qubit in gate.qubits:
                history[qubit].clear()
        fused.append([gate])
    return [gate for entry in fused for gate in entry]


def expand_zz_rotations(gates: Iterable[Gate]) -> list[Gate]:
    """Undo `fuse_zz_rotations`."""
    expanded: list[Gate] = []
    for gate in gates:
        if gate.kind == ZZ_ROTATION:
            parity = Gate(CX, gate.qubits)
            expanded += parity, Gate(ROTATION, gate.qubits[1:], Z, gate.angle), parity
        else:
            expanded.append(gate)
    return expanded


def cz_as_cx(gates: Sequence[Gate]) -> Sequence[Gate]:
    """Turn CZ gates into CX gates wherever the changes of basis join rotations that are there.

    On a statevector, a CX costs nothing. A *stretch* is a qubit's gates between two rotations.
    """
    if not any(gate.kind == CZ for gate in gates):
        return gates
    stretches: dict[tuple[int, int], list[int]] = defaultdict(list)
    rotations: dict[int, int] = defaultdict(int)
    for index, gate in enumerate(gates):
        if gate.kind == ROTATION:
            rotations[gate.qubits[0]] += 1
            continue
        for qubit in gate.qubits:
            stretches[qubit, rotations[qubit]].append(index)
    rewritten = [[gate] for gate in gates]
    for (qubit, before), indices in sorted(stretches.items()):
        if 0 < before < rotations[qubit] and all(rewritten[i][0].kind == CZ for i in indices):
            for index in indices:
                rewritten[index] = [Gate(CX, (sum(gates[index].qubits) - qubit, qubit))]
            turn = Gate(ROTATION, (qubit,), Y, constant_angle(math.pi / 2))  # takes Z to X
            rewritten[indices[0]].insert(0, turn)
            rewritten[indices[-1]].append(turn._replace(angle=constant_angle(-math.pi / 2)))
    return [gate for entry in rewritten for gate in entry]


def resynthesize_cx_blocks(gates: Sequence[Gate]) -> Sequence[Gate]:
    """Replace each block of CX gates by a shorter one for the same linear map, if one is found."""
    # A gate's round counts the changes between CX and other gates on the way to it.
    blocks: dict[int, list[Gate]] = defaultdict(list)
    latest: dict[int, int] = {}
    for gate in gates:
        round_ = max([latest.get(qubit, 0) for qubit in gate.qubits])
        round_ += round_ % 2 != (gate.kind == CX)
        blocks[round_].append(gate)
        for qubit in gate.qubits:
            latest[qubit] = round_
    result: list[Gate] = []
    for round_, block in sorted(blocks.items()):
        if round_ % 2 and len(block) > 1:
            pairs = tuple([gate.qubits for gate in block])
            if len(shorter := _shortest(pairs)) < len(pairs):
                block = [Gate(CX, pair) for pair in shorter]
        result += block
    return result if len(result) < len(gates) else gates


@lru_cache(maxsize=256)
def _shortest(pairs: Pairs) -> Pairs:
    qubits = sorted({qubit for pair in pairs for qubit in pair})
    if len(pairs) < len(qubits):
        return pairs
    local = {qubit: index for index, qubit in enumerate(qubits)}
    numbered = [(local[control], local[target]) for control, target in pairs]
    edges, best = set(map(frozenset, pairs)), pairs
    # Elimination finds short circuits for sparse matrices, so try the inverse and transpose too.
    for order, direction in ((1, 1), (-1, 1), (1, -1), (-1, -1)):
        matrix = np.eye(len(qubits), dtype=bool)
        for pair in numbered[::order]:
            control, target = pair[::direction]
            matrix[target] ^= matrix[control]
        circuit = synth_cnot_count_full_pmh(matrix, section_size=1)
        if len(circuit) >= len(best):
            continue
        wires = dict(zip(circuit.qubits, qubits, strict=True))
        found = tuple(tuple(map(wires.__getitem__, gate.qubits[::direction])) for gate in circuit)
        # Joining qubits that were apart widens light cones, which a few gates less do not repay.
        if 2 * len(found) <= len(pairs) or edges.issuperset(map(frozenset, found)):
            best = found[::order]
    return best
