"""Fidelities of any embedding: from the engine's statevectors, or from an estimator."""

import operator
from functools import reduce
from typing import NamedTuple

import numpy as np
from qiskit.circuit import Reset
from qiskit.quantum_info import SparsePauliOp
from qiskit.transpiler.passes import RemoveResetInZeroState

from ..._utils.arrays import Complexes, Floats, Indices, Inputs
from ..._utils.bits import distinct_rows
from ..._utils.circuits import flatten, flattened, fresh_parameters
from ..._utils.paulis import pauli_list, z_strings
from ...engine.expectations import statevectors
from ...engine.frontend.tape import Tape
from ..linear import LinearQNN
from ..member import MeasuredCircuit, MemberGroup

MAX_PROJECTOR_QUBITS = 14
MAX_PAIRS = 20_000_000
_BAND = 128
_QUBITS_TOGETHER = 6  # one matrix product for this many independent qubits is the cheapest


def add_state_fidelities(gram: Floats, group: MemberGroup, left: Inputs, right: Inputs) -> None:
    """Add each member's ``|<left|right>|^2`` to ``gram``."""
    parts = _independent_parts(group.measured.tape)
    for columns in group.bits:
        distinct, on_left, on_right = _distinct_inputs(left, right, columns)
        kets, rows = np.unique(on_left, return_inverse=True)
        bras, inverse = np.unique(on_right, return_inverse=True)
        states = (statevectors(tape, distinct.astype(np.float64), qubits) for tape, qubits in parts)
        tables = (
            _fidelities(part, None) if left is right else _fidelities(part[kets], part[bras])
            for part in states
        )
        _add_spread(gram, reduce(operator.imul, tables), rows, inverse)


def _independent_parts(tape: Tape) -> list[tuple[Tape, list[int]]]:
    """Return groups of qubits whose fidelities multiply, each with the gates that matter."""
    if tape.has_channels:  # statevectors explains the refusal
        return [(tape, list(range(tape.num_qubits)))]
    # Gates after the last input turn all states alike.
    reached: set[int] = set()
    kept = []
    for gate in reversed(tape.gates):
        if gate.inputs or not reached.isdisjoint(gate.qubits):
            reached.update(gate.qubits)
            kept.append(gate)
    tape = tape._replace(gates=tuple(kept[::-1]))
    groups: list[list[int]] = []
    for qubits, _ in tape.components([0]):
        if groups and len(groups[-1]) + len(qubits) <= _QUBITS_TOGETHER:
            groups[-1] += qubits
        else:
            groups.append(qubits)
    return [(tape, qubits) for qubits in groups]


def _fidelities(kets: Complexes, bras: Complexes | None) -> Floats:
    """Return the squared overlaps; with no ``bras``, those of the kets, at half the cost."""
    is_symmetric = bras is None
    others = kets if bras is None else bras
    table = np.empty((len(kets), len(others)))
    for top in range(0, len(kets), _BAND):
        band, first = slice(top, top + _BAND), top if is_symmetric else 0
        overlaps = kets[band].conj() @ others[first:].T
        table[band, first:] = np.square(overlaps.real) + np.square(overlaps.imag)
        if is_symmetric:
            table[top + _BAND :, band] = table[band, top + _BAND :].T
    return table


def _add_spread(gram: Floats, table: Floats, rows: Indices, columns: Indices) -> None:
    """Add ``table[rows][:, columns]`` without making it."""
    for top in range(0, len(gram), _BAND):
        gram[top : top + _BAND] += table[rows[top : top + _BAND]].take(columns, axis=1)


def compute_uncompute(embedded: MeasuredCircuit) -> LinearQNN:
    """Return a model of two inputs side by side, the product of whose outputs is their fidelity.

    It measures the probability of reading all zeros. Independent qubits each give their own,
    which needs one Pauli per qubit and not one for every subset of them.
    """
    circuit, inputs = embedded.circuit, embedded.inputs
    if any(isinstance(instruction.operation, Reset) for instruction in flatten(circuit)):
        circuit = RemoveResetInZeroState()(flattened(circuit))  # as from initialize; no inverse
    width = circuit.num_qubits
    pair = fresh_parameters("_", inputs, 2 * len(inputs))
    first, second = (
        circuit.assign_parameters(dict(zip(inputs, half, strict=True)))
        for half in (pair[: len(inputs)], pair[len(inputs) :])
    )
    if embedded.factors() or all(len(g.qubits) == 1 for g in embedded.tape.gates):
        projectors = [
            SparsePauliOp.from_sparse_list([("", [], 0.5), ("Z", [qubit], 0.5)], width)
            for qubit in range(width)
        ]
    elif width <= MAX_PROJECTOR_QUBITS:
        projectors = [SparsePauliOp(pauli_list(z_strings(width)), np.full(2**width, 0.5**width))]
    else:
        raise ValueError(
            f"The embedding entangles its {width} qubits, so an estimator would be asked for "
            f"2^{width} Paulis; the limit is {MAX_PROJECTOR_QUBITS} qubits. Use an ensemble of "
            "narrower embeddings. If it is transpiled for a device, pass it as it was before."
        )
    if any(instruction.name in ("reset", "kraus") for instruction in flatten(second)):
        raise ValueError(
            "An estimator measures a kernel by undoing the embedding, which a reset or a channel "
            "prevents. Write the embedding with gates alone."
        )
    # Without the barrier a transpiler could merge the two halves into one smaller circuit.
    first.barrier()
    reals = [pair[half + index] for index in embedded.real_inputs for half in (0, len(inputs))]
    both = first.compose(second.inverse())
    return LinearQNN(both, None, projectors, input_params=pair.params, real_params=reals)


class InputPairs(NamedTuple):
    """The unordered pairs of different inputs that like members need between them.

    Attributes:
        inputs: The distinct inputs of all the members.
        keys: Each pair of indices among those, as ``smaller * len(inputs) + larger``, sorted.
        members: For each member, the indices of its inputs on the left rows and on the right.
    """

    inputs: Inputs
    keys: Indices
    members: list[tuple[Indices, Indices]]

    @classmethod
    def between(cls, left: Inputs, right: Inputs, bits: Indices) -> "InputPairs":
        """Find the pairs for members that read the columns ``bits``."""
        found = [_distinct_inputs(left, right, columns) for columns in bits]
        inputs, inverse = distinct_rows(np.vstack([distinct for distinct, _, _ in found]))
        shared = np.split(
            inverse, np.cumsum([len(distinct) for distinct, _, _ in found[:-1]], dtype=int)
        )
        members = [
            (numbers[first], numbers[second])
            for numbers, (_, first, second) in zip(shared, found, strict=True)
        ]
        keys = np.empty(0, dtype=np.int64)
        for first, second in members:
            first, second = np.unique(first), np.unique(second)
            if (count := max(len(keys), len(first) * len(second))) > MAX_PAIRS:
                raise ValueError(
                    f"X and Y have {count:,} or more pairs of distinct inputs, each a circuit to "
                    f"run; the limit is {MAX_PAIRS:,}. Use fewer rows, or an ensemble of small "
                    "members, whose pairs do not grow with the rows."
                )
            keys = np.union1d(
                keys, _pair_keys(first, second, len(inputs))[first[:, None] != second]
            )
        return cls(inputs, keys, members)

    def rows(self) -> Inputs:
        """Return each pair as one input of `compute_uncompute`."""
        return np.hstack([self.inputs[side] for side in np.divmod(self.keys, len(self.inputs))])

    def add_to(self, gram: Floats, fidelities: Floats) -> None:
        """Add each member's matrix, given the fidelity of each pair; equal inputs have 1."""
        padded = np.append(fidelities, 1.0)
        for on_left, on_right in self.members:
            first, rows = np.unique(on_left, return_inverse=True)
            second, columns = np.unique(on_right, return_inverse=True)
            indices = np.searchsorted(self.keys, _pair_keys(first, second, len(self.inputs)))
            table = np.where(first[:, None] == second, 1.0, padded[indices])
            _add_spread(gram, table, rows, columns)


def _distinct_inputs(
    left: Inputs, right: Inputs, columns: Indices
) -> tuple[Inputs, Indices, Indices]:
    distinct, inverse = distinct_rows(np.vstack([left[:, columns], right[:, columns]]))
    return distinct, inverse[: len(left)], inverse[len(left) :]


def _pair_keys(first: Indices, second: Indices, count: int) -> Indices:
    return np.minimum.outer(first, second) * count + np.maximum.outer(first, second)
