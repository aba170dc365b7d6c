"""Gram matrices of product states, as table look-ups on the XOR of packed bits.

A qubit's fidelity is a small table over its bits in the two rows, and for both embeddings it
depends only on their XOR. The tables of a member's qubits are multiplied, and those of members
added, into as few cache-sized tables as possible; up to 16 columns need one look-up per entry.
"""

from collections.abc import Iterable, Sequence
from string import ascii_lowercase
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..._utils.arrays import Bits, Floats, Indices
from ..._utils.bits import distinct_rows
from ..._utils.compiled.jit import kernel
from ...engine.frontend.product import QubitFactor
from .counts import BAND, BLOCK

Codes: TypeAlias = NDArray[np.uint32]

MAX_QUBIT_BITS = 8
_OPEN_TABLES = 48
_ROUNDING = 1e-14

# Variable 3c + side of a table is column c of: the XOR of both rows, the left one, the right one.
_BOTH, _LEFT, _RIGHT = range(3)
_EQUALITY = np.array([1.0, 0.0])


class FidelityTable(NamedTuple):
    """A function of variables, in truth-table order; `_EQUALITY` tests them all for zero."""

    variables: tuple[int, ...]
    values: Floats

    @property
    def is_equality(self) -> bool:
        """Whether it is a test for equal columns, with no table behind it."""
        return self.values is _EQUALITY

    @property
    def columns(self) -> list[int] | None:
        """Its columns, if it depends only on the XOR of the two rows."""
        is_xor = all(variable % 3 == _BOTH for variable in self.variables)
        return [variable // 3 for variable in self.variables] if is_xor else None


class LookUps:
    """A sum of products of tables."""

    def __init__(self, products: Sequence[Sequence[FidelityTable]]) -> None:
        tables = [table for product in products for table in product]
        self.cost = float(len(tables))
        self._ends = np.cumsum([len(product) for product in products])
        distinct = {table.values.tobytes(): table.values for table in tables}
        starts = dict(zip(distinct, np.cumsum([0, *map(len, distinct.values())]), strict=False))
        self._values = np.concatenate(list(distinct.values()))
        self._starts = np.array([starts[table.values.tobytes()] for table in tables])
        self._last = np.array([len(table.values) - 1 for table in tables], dtype=np.uint32)
        self._equalities = {
            index: [variable // 3 for variable in table.variables]
            for index, table in enumerate(tables)
            if table.is_equality
        }
        self._variables = np.full((len(tables), 2 * MAX_QUBIT_BITS), -1)
        for index, table in enumerate(tables):
            if index not in self._equalities:
                self._variables[index, : len(table.variables)] = table.variables

    def codes(self, left: Bits, right: Bits) -> tuple[Codes, Codes]:
        """Return each side's (tables, rows) share of the indices."""
        codes = _codes(left, self._variables, _RIGHT), _codes(right, self._variables, _LEFT)
        for index, columns in self._equalities.items():
            labels = distinct_rows(np.vstack([left[:, columns], right[:, columns]]))[1]
            codes[0][index], codes[1][index] = labels[: len(left)], labels[len(left) :]
        return codes

    def fill(
        self, gram: Floats, top: int, start: int, add: bool, left: Codes, right: Codes
    ) -> None:
        """Write or add ``BAND`` rows from ``top``, in the columns from ``start``."""
        tables = self._values, self._starts, self._last, self._ends
        _fill_band(gram, top, start, add, left, right, *tables)


def qubit_table(factor: QubitFactor) -> FidelityTable:
    """Return the fidelity of one qubit."""
    fidelities = factor.bloch @ factor.bloch.T / 2
    fidelities[np.abs(fidelities) < _ROUNDING] = 0.0
    np.fill_diagonal(fidelities, 1.0)
    patterns = np.arange(len(fidelities))
    if np.abs(fidelities - fidelities[0, patterns[:, None] ^ patterns]).max() < _ROUNDING:
        return FidelityTable(tuple(3 * bit + _BOTH for bit in factor.bits), fidelities[0])
    variables = tuple(3 * bit + side for side in (_RIGHT, _LEFT) for bit in factor.bits)
    return FidelityTable(variables, fidelities.ravel())


def multiplied(tables: list[FidelityTable], most: int) -> list[FidelityTable]:
    """Write a product of tables with fewer of them."""
    is_test = [not table.values[1:].any() for table in tables]
    tested = [
        variable
        for table, flag in zip(tables, is_test, strict=True)
        if flag
        for variable in table[0]
    ]
    merged = []
    if len(tested) > most:
        merged = [FidelityTable(tuple(tested), _EQUALITY)]
        tables = [table for table, flag in zip(tables, is_test, strict=True) if not flag]
    for variables, group in _packed(tables, most):
        merged.append(FidelityTable(variables, np.prod(list(_spread(group, variables)), axis=0)))
    return merged


def added(tables: list[FidelityTable], most: int) -> list[FidelityTable]:
    """Write a sum of tables with fewer of them."""
    return [
        FidelityTable(variables, sum(_spread(group, variables), np.zeros(1 << len(variables))))
        for variables, group in _packed(tables, most)
    ]


def _packed(
    tables: list[FidelityTable], most: int
) -> list[tuple[tuple[int, ...], list[FidelityTable]]]:
    """Put each table in the recent group that it widens least, keeping to ``most`` variables."""
    groups: list[tuple[set[int], list[FidelityTable]]] = []
    for table in tables:
        needed, best, fewest = set(table.variables), None, most + 1
        for group in groups[-_OPEN_TABLES:]:
            new = len(needed - group[0])
            if new < fewest and len(group[0]) + new <= most:
                best, fewest = group, new
        if best is None:
            groups.append(best := (set(), []))
        best[0].update(needed)
        best[1].append(table)
    return [(tuple(sorted(variables)), members) for variables, members in groups]


def _spread(tables: list[FidelityTable], variables: tuple[int, ...]) -> Iterable[Floats]:
    """Yield each table as a function of all the ``variables``."""
    shape = (2,) * len(variables)
    for held, values in tables:
        axes = [len(variables) - 1 - variables.index(variable) for variable in reversed(held)]
        # einsum takes the diagonal where a member reads one column twice.
        labels = "".join(ascii_lowercase[axis] for axis in axes)
        ordered = np.einsum(
            f"{labels}->{''.join(sorted(set(labels)))}", values.reshape((2,) * len(held))
        )
        narrow = ordered.reshape([2 if axis in axes else 1 for axis in range(len(variables))])
        yield np.broadcast_to(narrow, shape).ravel()


@kernel
def _codes(rows: Bits, variables: Indices, other_side: int) -> Codes:
    """Pack each row's share of each table's index."""
    codes = np.zeros((len(variables), len(rows)), dtype=np.uint32)
    for row in range(len(rows)):
        for table in range(len(variables)):
            code = np.int64(0)
            for index in range(variables.shape[1]):
                variable = variables[table, index]
                if variable >= 0 and variable % 3 != other_side:
                    code |= np.int64(rows[row, variable // 3]) << index
            codes[table, row] = code
    return codes


@kernel
def _fill_band(
    gram: Floats,
    top: int,
    start: int,
    add: bool,
    left: Codes,
    right: Codes,
    values: Floats,
    starts: Indices,
    last: Codes,
    ends: Indices,
) -> None:
    """Fill ``BAND`` rows with the sum over products, whose tables stop at ``ends``."""
    bottom = min(top + BAND, len(gram))
    product = np.empty(BLOCK)
    for begin in range(start, gram.shape[1], BLOCK):
        end = min(begin + BLOCK, gram.shape[1])
        first = 0
        for stop in ends:
            for row in range(top, bottom):
                target = gram[row, begin:end]
                if first == 0 and not add:
                    for column in range(len(target)):
                        target[column] = 0.0
                for index in range(first, stop):
                    table, codes = values[starts[index] :], right[index, begin:end]
                    code, limit = left[index, row], last[index]
                    if first + 1 == stop:
                        for column in range(len(codes)):
                            target[column] += table[min(code ^ codes[column], limit)]
                    elif index == first:
                        for column in range(len(codes)):
                            product[column] = table[min(code ^ codes[column], limit)]
                    else:
                        for column in range(len(codes)):
                            product[column] *= table[min(code ^ codes[column], limit)]
                if first + 1 < stop:
                    for column in range(len(target)):
                        target[column] += product[column]
            first = stop
