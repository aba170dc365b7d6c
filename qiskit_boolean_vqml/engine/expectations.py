"""Runs a tape whose parameters are all inputs: its expectation values, states and outcomes."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from .._utils.arrays import Bits, Complexes, Floats, Indices
from .._utils.bits import cube, row_numbers
from .._utils.limits import MAX_TABLE_BITS, check_memory, memory_limit
from .._utils.paulis import PAULI_MATRICES, z_strings
from ..fourier.walsh import walsh_hadamard
from .batch import Batch, PauliBatch
from .frontend.tape import Tape
from .frontend.transfer import channel
from .plans.light_cone import MeasuredTape
from .plans.planner import planner_for
from .plans.resources import job_cost
from .plans.statevector import AmplitudesPlan

_MAX_TABLE_ENTRIES = 1 << 23
_FEW_PAULIS = 128
_MAX_UNMEASURED_QUBITS = 4  # with more, the planner may find a cheaper way than amplitudes
_BYTES_PER_Z_STRING = 50e3  # about what propagating one takes in a shallow circuit
_NO_PARAMETERS = np.empty((1, 0))


def paired_expectations(
    tape: Tape,
    rows: Floats,
    letters: Bits,
    signs: np.ndarray,
    sums: sparse.csr_array,
    row_of_pair: Indices,
    sum_of_pair: Indices,
) -> Floats:
    """Return one value for each pair. Each row is simulated once for all its observables.

    Args:
        tape: A tape whose parameters are all inputs.
        rows: Their values.
        letters: Paulis, shaped (Paulis, qubits).
        signs: Which of their letters are projectors, as from `sparse_terms`.
        sums: The observables' coefficients, shaped (observables, Paulis).
        row_of_pair: The row of each pair.
        sum_of_pair: The observable of each pair.
    """
    entries = max(sums.shape) * len(rows)
    if len(rows) > 1 and (
        entries > _MAX_TABLE_ENTRIES
        or (len(letters) > _FEW_PAULIS and entries > 8 * np.diff(sums.indptr)[sum_of_pair].sum())
    ):
        values, middle = np.empty(len(row_of_pair)), len(rows) // 2
        for start, stop in ((0, middle), (middle, len(rows))):
            inside = (row_of_pair >= start) & (row_of_pair < stop)
            kept_sums, inverse = np.unique(sum_of_pair[inside], return_inverse=True)
            part = sums[kept_sums]
            kept = np.unique(part.indices)
            values[inside] = paired_expectations(
                tape,
                rows[start:stop],
                letters[kept],
                signs[kept],
                part[:, kept],
                row_of_pair[inside] - start,
                inverse,
            )
        return values
    if not signs.any():
        return (sums @ pauli_expectations(tape, rows, letters))[sum_of_pair, row_of_pair]
    table, is_projector = np.empty((len(letters), len(rows))), signs.any(axis=1)
    if not is_projector.all():
        table[~is_projector] = pauli_expectations(tape, rows, letters[~is_projector])
    for term in np.flatnonzero(is_projector):
        table[term] = _projector_expectations(tape, rows, letters[term], signs[term])
    return (sums @ table)[sum_of_pair, row_of_pair]


def pauli_expectations(tape: Tape, rows: Floats, letters: Bits) -> Floats:
    """Return the (Paulis, rows) expectation values."""
    return PauliBatch(tape, letters, rows, range(tape.num_inputs)).values(_NO_PARAMETERS)[0]


def statevectors(tape: Tape, rows: np.ndarray, qubits: Sequence[int] | None = None) -> Complexes:
    """Return each row's state, up to a phase, on all qubits or on some that meet no others."""
    qubits = range(tape.num_qubits) if qubits is None else qubits
    check_memory(
        2.0 ** min(len(qubits), 400) * (32 * len(rows) + 100),
        f"Holding {len(rows):,} states of {len(qubits)} qubits",
        "Use fewer rows or qubits, or an ensemble of smaller members.",
    )
    if tape.has_channels:
        raise ValueError("The circuit resets a qubit or holds a channel, so its state is not pure.")
    plan = AmplitudesPlan(tape, qubits)
    (parts,) = Batch(plan, rows[:, plan.cone.inputs]).values(_NO_PARAMETERS)
    return np.ascontiguousarray(parts.T).view(np.complex128)


def probabilities(tape: Tape, rows: Floats, reads: Sequence[int]) -> Floats:
    """Return each row's distribution over outcomes whose bit j is qubit ``reads[j]``."""
    qubits = list(dict.fromkeys(reads))
    others = [qubit for qubit in range(tape.num_qubits) if qubit not in qubits]
    by_strings = 2.0 ** min(len(reads), 400) * _BYTES_PER_Z_STRING
    is_pure = not tape.has_channels and (
        len(others) <= _MAX_UNMEASURED_QUBITS or by_strings > memory_limit()
    )
    check_memory(
        2.0 ** min(len(reads), 400) * 150 if is_pure else by_strings,
        f"Sampling {len(reads)} qubits that gates connect",
        "Measure fewer of them, or use Aer.",
    )
    if is_pure:
        parts = statevectors(tape, rows, qubits + others).view(np.float64)
        parts = parts.reshape(len(rows), -1, 2 ** len(qubits), 2)
        table = np.einsum("roic,roic->ri", parts, parts)
    else:
        letters = np.zeros((2 ** len(qubits), tape.num_qubits), dtype=np.uint8)
        letters[:, qubits] = z_strings(len(qubits))
        table = walsh_hadamard(pauli_expectations(tape, rows, letters).T, 1 / len(letters))
    if len(reads) == len(qubits):
        return table
    spread = np.zeros((len(rows), 2 ** len(reads)))
    spread[:, row_numbers(cube(len(qubits))[:, list(map(qubits.index, reads))])] = table
    return spread


def _projector_expectations(tape: Tape, rows: Floats, letters: Bits, signs: np.ndarray) -> Floats:
    """Measure a product of projectors and Paulis without writing it as a sum of 2^n strings."""
    factors = {
        qubit: np.eye(4)[0] * abs(sign) / 2 + np.eye(4)[letters[qubit]] * (sign / 2 or 1)
        for qubit, sign in enumerate(signs.tolist())
        if letters[qubit]
    }
    # Each projector is its Pauli after a map that, like a channel, is a transfer matrix.
    maps = [
        channel(np.where(np.arange(4)[:, None] == letters[qubit], factor, np.eye(4)), qubit)
        for qubit, factor in factors.items()
    ]
    mapped = tape._replace(gates=(*tape.gates, *maps))
    pure = planner_for(MeasuredTape.of(tape, letters[None], None)).statevector
    by_paulis = planner_for(MeasuredTape.of(mapped, letters[None], None)).estimate(1, len(rows))
    if pure.num_qubits > MAX_TABLE_BITS or by_paulis <= job_cost(pure, 1, len(rows)):
        return pauli_expectations(mapped, rows, letters[None])[0]
    qubits = sorted({*factors, *(q for gate in pure.cone.tape.gates for q in gate.qubits)})
    values, step = [], max(1, _MAX_TABLE_ENTRIES >> len(qubits))
    for start in range(0, len(rows), step):
        applied = states = statevectors(pure.cone.tape, rows[start : start + step], qubits)
        for qubit, factor in factors.items():
            matrix = np.tensordot(factor, PAULI_MATRICES, 1)
            applied = np.einsum(
                "ab,ibj->iaj", matrix, applied.reshape(-1, 2, 1 << qubits.index(qubit))
            )
        values.append((states.conj() * applied.reshape(states.shape)).real.sum(axis=1))
    return np.concatenate(values)
