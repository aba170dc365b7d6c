"""Fidelities of any embedding: from the engine's statevectors, or from an estimator."""

from typing import NamedTuple

import numpy as np
from qiskit.circuit import ParameterVector, Reset
from qiskit.quantum_info import SparsePauliOp
from qiskit.transpiler.passes import RemoveResetInZeroState

from ..._utils.arrays import Bits, Complexes, Floats, Indices
from ..._utils.bits import distinct_rows
from ..._utils.circuits import flatten, flattened
from ..._utils.paulis import pauli_list, z_strings
from ...engine.expectations import statevectors
from ..linear import LinearQNN
from ..member import MeasuredCircuit, MemberGroup

MAX_PROJECTOR_QUBITS = 14
MAX_PAIRS = 20_000_000
_BAND = 128


def add_state_fidelities(gram: Floats, group: MemberGroup, left: Bits, right: Bits) -> None:
    """Add each member's ``|<left|right>|^2`` to ``gram``."""
    for columns in group.bits:
        distinct, on_left, on_right = _distinct_inputs(left, right, columns)
        states = statevectors(group.measured.tape, distinct.astype(np.float64))
        kets, rows = np.unique(on_left, return_inverse=True)
        bras, inverse = np.unique(on_right, return_inverse=True)
        table = (
            _fidelities(states, None) if left is right else _fidelities(states[kets], states[bras])
        )
        _add_spread(gram, table, rows, inverse)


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
    pair = ParameterVector("x", 2 * len(inputs))
    first, second = (
        circuit.assign_parameters(dict(zip(inputs, half, strict=True)))
        for half in (pair[: len(inputs)], pair[len(inputs) :])
    )
    if embedded.factors() is not None:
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
            "narrower embeddings."
        )
    if any(instruction.name in ("reset", "kraus") for instruction in flatten(second)):
        raise ValueError(
            "An estimator measures a kernel by undoing the embedding, which a reset or a channel "
            "prevents. Write the embedding with gates alone."
        )
    # Without the barrier a transpiler could merge the two halves into one smaller circuit.
    first.barrier()
    return LinearQNN(first.compose(second.inverse()), None, projectors, input_params=pair.params)


class InputPairs(NamedTuple):
    """The unordered pairs of different inputs that like members need between them.

    Attributes:
        inputs: The distinct inputs of all the members.
        keys: Each pair of indices among those, as ``smaller * len(inputs) + larger``, sorted.
        members: For each member, the indices of its inputs on the left rows and on the right.
    """

    inputs: Bits
    keys: Indices
    members: list[tuple[Indices, Indices]]

    @classmethod
    def between(cls, left: Bits, right: Bits, bits: Indices) -> "InputPairs":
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

    def rows(self) -> Bits:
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


def _distinct_inputs(left: Bits, right: Bits, columns: Indices) -> tuple[Bits, Indices, Indices]:
    distinct, inverse = distinct_rows(np.vstack([left[:, columns], right[:, columns]]))
    return distinct, inverse[: len(left)], inverse[len(left) :]


def _pair_keys(first: Indices, second: Indices, count: int) -> Indices:
    return np.minimum.outer(first, second) * count + np.maximum.outer(first, second)
