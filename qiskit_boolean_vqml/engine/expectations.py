"""Expectation values of chosen pairs of an observable and a row of parameter values."""

import numpy as np
from scipy import sparse

from .._utils.arrays import Bits, Floats, Indices
from .batch import Batch
from .measurement import Request
from .planner import planner_for
from .tape import Tape

_MAX_TABLE_ENTRIES = 1 << 23
_FEW_PAULIS = 128
_NO_PARAMETERS = np.empty((1, 0))


def paired_expectations(
    tape: Tape,
    rows: Floats,
    letters: Bits,
    sums: sparse.csr_array,
    row_of_pair: Indices,
    sum_of_pair: Indices,
) -> Floats:
    """Return one value for each pair. Each row is simulated once for all its observables.

    Args:
        tape: A tape whose parameters are all inputs.
        rows: Their values.
        letters: Paulis, shaped (Paulis, qubits).
        sums: The observables' coefficients, shaped (observables, Paulis).
        row_of_pair: The row of each pair.
        sum_of_pair: The observable of each pair.
    """
    entries = max(sums.shape) * len(rows)
    needed = np.diff(sums.indptr)[sum_of_pair].sum()
    wasteful = len(letters) > _FEW_PAULIS and entries > 8 * needed
    if len(rows) > 1 and (wasteful or entries > _MAX_TABLE_ENTRIES):
        values, middle = np.empty(len(row_of_pair)), len(rows) // 2
        for start, stop in ((0, middle), (middle, len(rows))):
            inside = (row_of_pair >= start) & (row_of_pair < stop)
            kept_sums, places = np.unique(sum_of_pair[inside], return_inverse=True)
            part = sums[kept_sums]
            kept = np.unique(part.indices)
            values[inside] = paired_expectations(
                tape,
                rows[start:stop],
                letters[kept],
                part[:, kept],
                row_of_pair[inside] - start,
                places,
            )
        return values
    request = Request(tape, letters.tobytes(), len(letters), None)
    table = np.empty((len(letters), len(rows)))
    for paulis in planner_for(request).parts:
        planner = planner_for(request.only(paulis))
        batch = Batch(planner.choose(1, len(rows)), rows[:, planner.measurement.inputs])
        table[paulis] = batch.values(_NO_PARAMETERS)[0]
    return (sums @ table)[sum_of_pair, row_of_pair]
