"""Tables for contracting an operator with product states, one qubit at a time."""

from collections.abc import Sequence

import numpy as np

from ..._utils.arrays import Bits, Indices
from ..._utils.paulis import distinct_strings
from ..cpu.entry_points import Contraction
from ..cpu.program import ProgramBuilder
from ..frontend.product import QubitFactor

_UNIT = QubitFactor((), np.array([[1.0, 0.0, 0.0, 0.0]]))


def contraction_order(factors: Sequence[QubitFactor], qubits: Sequence[int]) -> list[int]:
    """Put first the qubits whose bits change most rarely along rows in truth-table order."""
    return sorted(qubits, key=lambda qubit: -max(factors[qubit].bits, default=np.inf))


def plan_contraction(
    builder: ProgramBuilder,
    letters: Bits,
    registers: Indices,
    factors: Sequence[QubitFactor],
    order: Sequence[int],
) -> Contraction:
    """Return the contraction of the strings in ``registers``, as yet for no rows."""
    used = _level_factors(factors, order)
    letters = letters[:, order] if order else np.zeros((len(letters), 1), dtype=np.uint8)
    seen = np.array([factor.bloch.any(axis=0) for factor in used])
    visible = seen[np.arange(len(used)), letters].all(axis=1)
    zero = builder.constants([0.0])
    letters, registers = letters[visible], registers[visible]
    if not len(letters):
        letters, registers = np.zeros((1, len(used)), dtype=np.uint8), np.array([zero])
    # Sorted with the last level most significant, strings that merge are always neighbours.
    letters, ranks = distinct_strings(letters)
    registers = registers[np.argsort(ranks)]
    differs = letters[1:] != letters[:-1]
    last_difference = np.append(len(used), len(used) - 1 - differs[:, ::-1].argmax(axis=1))
    heads, tables, first_register = np.arange(len(letters)), [], builder.num_registers
    for level in range(len(used)):
        is_head = last_difference[heads] > level
        sources = np.full((np.count_nonzero(is_head), 4), zero, dtype=np.int32)
        sources[np.cumsum(is_head) - 1, letters[heads, level]] = registers
        tables.append(sources)
        heads, registers = heads[is_head], builder.allocate(len(sources)) + np.arange(len(sources))
    return Contraction(
        np.concatenate(tables),
        np.cumsum([0, *map(len, tables)]),
        first_register,
        np.concatenate([factor.bloch for factor in used]),
        np.empty((len(used), 0), dtype=np.uint32),
    )


def row_codes(
    rows: Bits, inputs: Sequence[int], factors: Sequence[QubitFactor], order: Sequence[int]
) -> np.ndarray:
    """Return the index of each level's Bloch vector for each row, shaped (levels, rows)."""
    used = _level_factors(factors, order)
    columns = dict(zip(inputs, np.ascontiguousarray(rows.T), strict=True))
    codes = np.empty((len(used), len(rows)), dtype=np.uint32)
    start = 0
    for level, factor in zip(codes, used, strict=True):
        level[:] = start
        for index, bit in enumerate(factor.bits):
            level += columns[bit] * np.uint32(1 << index)
        start += len(factor.bloch)
    return codes


def _level_factors(factors: Sequence[QubitFactor], order: Sequence[int]) -> list[QubitFactor]:
    """A multiple of the identity touches no qubit, but the kernel needs one level."""
    return [factors[qubit] for qubit in order] or [_UNIT]
