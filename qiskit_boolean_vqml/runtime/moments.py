"""Compiled loops from outcomes to the means of Paulis and the variances of their sums."""

from typing import NamedTuple

import numpy as np

from .._utils.arrays import Bits, Floats, Indices
from .._utils.compiled.jit import kernel, routine


class Table(NamedTuple):
    """The outcomes of one experiment. Ragged lists are stored with their ``starts``.

    Attributes:
        outcomes: Little-endian bytes.
        frequencies: The fraction of its copy's shots that gave each.
        spans: For each binding and basis, where its outcomes start and stop.
        sources: For each binding and basis, the row of ``offsets`` that applies, or -1.
        offsets: What to subtract from each qubit's reading of ±1.
        basis_of: Each Pauli's basis.
        support_starts: With ``support``, the qubits of each Pauli.
        support: See above.
    """

    outcomes: Bits
    frequencies: Floats
    spans: Indices
    sources: Indices
    offsets: Floats
    basis_of: Indices
    support_starts: Indices
    support: Indices


@routine
def _read_qubits(table: Table, binding: int, basis: int, readings: Floats) -> None:
    start, stop = table.spans[binding, basis]
    for qubit in range(len(readings)):
        zero = 1.0 - table.offsets[table.sources[binding, basis], qubit]
        for index in range(stop - start):
            bit = table.outcomes[start + index, qubit >> 3] >> (qubit & 7) & 1
            readings[qubit, index] = zero - 2.0 * bit


@routine
def _product(
    readings: Floats, qubits: Indices, skipped: int, weights: Floats, out: Floats
) -> float:
    """Multiply the readings of all the qubits but one into ``out``, and return the mean."""
    count = len(weights)
    for index in range(count):
        out[index] = 1.0
    for qubit in qubits:
        if qubit != skipped:
            for index in range(count):
                out[index] *= readings[qubit, index]
    mean = 0.0
    for index in range(count):
        mean += weights[index] * out[index]
    return mean


@kernel
def pauli_moments(table: Table, longest: int, means: Floats, variances: Floats) -> None:
    """Fill in each Pauli's mean and one-shot variance, both shaped (bindings, Paulis)."""
    readings, values = np.empty((table.offsets.shape[1], longest)), np.empty(longest)
    order = np.argsort(table.basis_of)
    for binding in range(len(means)):
        current = -1
        for pauli in order:
            basis = table.basis_of[pauli]
            if table.sources[binding, basis] < 0:
                continue
            if basis != current:
                _read_qubits(table, binding, basis, readings)
                current = basis
            weights = table.frequencies[
                table.spans[binding, basis, 0] : table.spans[binding, basis, 1]
            ]
            qubits = table.support[table.support_starts[pauli] : table.support_starts[pauli + 1]]
            mean, spread = _product(readings, qubits, -1, weights, values), 0.0
            for index in range(len(weights)):
                spread += weights[index] * (values[index] - mean) ** 2
            means[binding, pauli], variances[binding, pauli] = mean, spread


@kernel
def sum_variances(
    table: Table,
    longest: int,
    gains: Floats,
    divisors: Floats,
    terms: Indices,
    coefficients: tuple[Indices, Indices, Floats],
    importance: Floats,
    floor: float,
    has_offsets: bool,
    variances: Floats,
    derivatives: Floats,
    by_copy: Floats,
) -> None:
    """Add up the variances of weighted sums of Paulis, with all covariances.

    Args:
        table: The outcomes.
        longest: The most outcomes of one copy.
        gains: What multiplies each reading, shaped (bindings, Paulis).
        divisors: The effective shots of each binding and basis.
        terms: Rows of (binding, row, observable), sorted. Each adds an observable to a row.
        coefficients: A CSR matrix shaped (observables x outputs, Paulis).
        importance: The weight in ``by_copy`` of each row and output.
        floor: A variance that ``by_copy`` adds for each Pauli.
        has_offsets: Whether the offsets were measured, and so have errors.
        variances: Shaped (rows, outputs).
        derivatives: Minus those by the log-contrasts and by the offsets, shaped (rows, outputs,
            sources, 2, qubits); empty if there is no calibration.
        by_copy: The weighted one-shot variance that each binding and basis contributes.
    """
    starts, paulis, factors = coefficients
    num_outputs, num_bases, num_paulis = variances.shape[1], divisors.shape[1], gains.shape[1]
    readings, scratch = np.empty((table.offsets.shape[1], longest)), np.empty(longest)
    deviations, sums = np.empty((num_paulis, longest)), np.empty((num_bases, longest))
    means, partial = np.empty(num_paulis), np.zeros(len(table.support))
    read_for, loaded = np.full(num_paulis, -1), (-1, -1)
    is_used, used = np.zeros(num_bases, np.bool_), np.empty(num_bases, np.int64)
    last = 0
    while last < len(terms):
        first, binding, row = last, terms[last, 0], terms[last, 1]
        while last < len(terms) and terms[last, 0] == binding and terms[last, 1] == row:
            last += 1
        for output in range(num_outputs):
            num_used = 0
            for term in range(first, last):
                observable = terms[term, 2] * num_outputs + output
                for entry in range(starts[observable], starts[observable + 1]):
                    pauli = paulis[entry]
                    basis = table.basis_of[pauli]
                    source = table.sources[binding, basis]
                    if source < 0:
                        continue
                    start, stop = table.spans[binding, basis, 0], table.spans[binding, basis, 1]
                    low, high = table.support_starts[pauli], table.support_starts[pauli + 1]
                    if read_for[pauli] != binding:
                        if loaded != (binding, basis):
                            _read_qubits(table, binding, basis, readings)
                        read_for[pauli], loaded = binding, (binding, basis)
                        weights, qubits = table.frequencies[start:stop], table.support[low:high]
                        for slot in range(low, high if has_offsets else low):
                            skipped = table.support[slot]
                            partial[slot] = _product(readings, qubits, skipped, weights, scratch)
                        means[pauli] = mean = _product(readings, qubits, -1, weights, scratch)
                        for index in range(stop - start):
                            deviations[pauli, index] = scratch[index] - mean
                    if not is_used[basis]:
                        is_used[basis], used[num_used] = True, basis
                        num_used += 1
                        for index in range(stop - start):
                            sums[basis, index] = 0.0
                    factor = factors[entry] * gains[binding, pauli]
                    for index in range(stop - start):
                        sums[basis, index] += factor * deviations[pauli, index]
                    by_copy[binding, basis] += importance[row, output] * floor * factor**2
                    for slot in range(low, high if derivatives.size else low):
                        qubit = table.support[slot]
                        derivatives[row, output, source, 0, qubit] += factor * means[pauli]
                        derivatives[row, output, source, 1, qubit] += factor * partial[slot]
            for basis in used[:num_used]:
                is_used[basis], start, spread = False, table.spans[binding, basis, 0], 0.0
                for index in range(table.spans[binding, basis, 1] - start):
                    spread += table.frequencies[start + index] * sums[basis, index] ** 2
                variances[row, output] += spread / divisors[binding, basis]
                by_copy[binding, basis] += importance[row, output] * spread
