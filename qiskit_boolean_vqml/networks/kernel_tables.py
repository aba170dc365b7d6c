"""Gram matrices of product states, as table look-ups on the XOR of packed bits.

A qubit's fidelity is a small table over its bits in the two rows, and for both embeddings it
depends only on their XOR. The tables of a member's qubits are multiplied, and those of members
added, into as few cache-sized tables as possible; up to 16 columns need one look-up per entry.
"""

from collections.abc import Iterable, Sequence
from string import ascii_lowercase
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..arrays import Bits, Floats, Indices
from ..engine.jit import kernel
from ..engine.product import QubitFactor
from ..engine.threads import map_tasks
from ..fourier.bits import distinct_rows

MAX_QUBIT_BITS = 8
_SINGLE_TABLE_BITS = 16
_TABLE_BITS = 12  # 32 KiB, so that it stays in the first-level cache
_OPEN_TABLES = 48
_BAND, _BLOCK = 64, 512
_ROUNDING = 1e-14

# Variable 3c + side of a table is column c of: the XOR of both rows, the left one, the right one.
_BOTH, _LEFT, _RIGHT = range(3)
_EQUALITY = np.array([1.0, 0.0])


class _Table(NamedTuple):
    """A function of variables, in truth-table order; `_EQUALITY` tests them all for zero."""

    variables: tuple[int, ...]
    values: Floats


class TableKernel:
    """The sum of the fidelities of members that prepare product states.

    Args:
        kinds: For each kind of member, its qubits and its (members, inputs) columns.
    """

    def __init__(self, kinds: Sequence[tuple[Sequence[QubitFactor], Indices]]) -> None:
        num_columns = len(np.unique(np.concatenate([bits.ravel() for _, bits in kinds])))
        most = _SINGLE_TABLE_BITS if num_columns <= _SINGLE_TABLE_BITS else _TABLE_BITS
        products = []
        for factors, bits in kinds:
            tables = _multiplied([_qubit_table(factor) for factor in factors], most)
            for variables in (3 * bits[:, :, None] + np.arange(3)).reshape(len(bits), -1).tolist():
                products.append(
                    [_Table(tuple(variables[one] for one in own), values) for own, values in tables]
                )
        is_small = [len(one) == 1 and one[0].values is not _EQUALITY for one in products]
        small = [one[0] for one, flag in zip(products, is_small, strict=True) if flag]
        products = [one for one, flag in zip(products, is_small, strict=True) if not flag]
        products += [[table] for table in _added(small, most)]

        tables = [table for product in products for table in product]
        self._ends = np.cumsum([len(product) for product in products])
        distinct = {table.values.tobytes(): table.values for table in tables}
        starts = dict(zip(distinct, np.cumsum([0, *map(len, distinct.values())]), strict=False))
        self._values = np.concatenate(list(distinct.values()))
        self._starts = np.array([starts[table.values.tobytes()] for table in tables])
        self._last = np.array([len(table.values) - 1 for table in tables], dtype=np.uint32)
        self._equalities = {
            index: [variable // 3 for variable in table.variables]
            for index, table in enumerate(tables)
            if table.values is _EQUALITY
        }
        self._variables = np.full((len(tables), 2 * MAX_QUBIT_BITS), -1)
        for index, table in enumerate(tables):
            if index not in self._equalities:
                self._variables[index, : len(table.variables)] = table.variables

    def gram(self, left: Bits, right: Bits) -> Floats:
        """Return the (left rows, right rows) matrix."""
        codes = _codes(left, self._variables, _RIGHT), _codes(right, self._variables, _LEFT)
        for index, columns in self._equalities.items():
            labels = distinct_rows(np.vstack([left[:, columns], right[:, columns]]))[1]
            codes[0][index], codes[1][index] = labels[: len(left)], labels[len(left) :]
        gram = np.empty((len(left), len(right)))
        # Copying an entry across the diagonal costs about as much as two look-ups.
        mirror = left is right and len(self._starts) > 2
        arguments = mirror, codes[0], codes[1], self._values, self._starts, self._last, self._ends
        map_tasks(
            lambda band: _fill_band(gram, band * _BAND, *arguments),
            -(-len(left) // _BAND),
        )
        return gram


def _qubit_table(factor: QubitFactor) -> _Table:
    fidelities = factor.bloch @ factor.bloch.T / 2
    fidelities[np.abs(fidelities) < _ROUNDING] = 0.0
    np.fill_diagonal(fidelities, 1.0)
    patterns = np.arange(len(fidelities))
    if np.abs(fidelities - fidelities[0, patterns[:, None] ^ patterns]).max() < _ROUNDING:
        return _Table(tuple(3 * bit + _BOTH for bit in factor.bits), fidelities[0])
    variables = tuple(3 * bit + side for side in (_RIGHT, _LEFT) for bit in factor.bits)
    return _Table(variables, fidelities.ravel())


def _multiplied(tables: list[_Table], most: int) -> list[_Table]:
    """Write a product of tables with fewer of them."""
    is_test = [not table.values[1:].any() for table in tables]
    tested = [one for table, flag in zip(tables, is_test, strict=True) if flag for one in table[0]]
    merged = []
    if len(tested) > most:
        merged = [_Table(tuple(tested), _EQUALITY)]
        tables = [table for table, flag in zip(tables, is_test, strict=True) if not flag]
    for variables, group in _packed(tables, most):
        merged.append(_Table(variables, np.prod(list(_spread(group, variables)), axis=0)))
    return merged


def _added(tables: list[_Table], most: int) -> list[_Table]:
    """Write a sum of tables with fewer of them."""
    return [
        _Table(variables, sum(_spread(group, variables), np.zeros(1 << len(variables))))
        for variables, group in _packed(tables, most)
    ]


def _packed(tables: list[_Table], most: int) -> list[tuple[tuple[int, ...], list[_Table]]]:
    """Put each table in the recent group that it widens least, keeping to ``most`` variables."""
    groups: list[tuple[set[int], list[_Table]]] = []
    for table in tables:
        own, best, fewest = set(table.variables), None, most + 1
        for group in groups[-_OPEN_TABLES:]:
            new = len(own - group[0])
            if new < fewest and len(group[0]) + new <= most:
                best, fewest = group, new
        if best is None:
            groups.append(best := (set(), []))
        best[0].update(own)
        best[1].append(table)
    return [(tuple(sorted(variables)), members) for variables, members in groups]


def _spread(tables: list[_Table], variables: tuple[int, ...]) -> Iterable[Floats]:
    """Yield each table as a function of all the ``variables``."""
    shape = (2,) * len(variables)
    for own, values in tables:
        axes = [len(variables) - 1 - variables.index(variable) for variable in reversed(own)]
        # einsum takes the diagonal where a member reads one column twice.
        labels = "".join(ascii_lowercase[axis] for axis in axes)
        ordered = np.einsum(
            f"{labels}->{''.join(sorted(set(labels)))}", values.reshape((2,) * len(own))
        )
        narrow = ordered.reshape([2 if axis in axes else 1 for axis in range(len(variables))])
        yield np.broadcast_to(narrow, shape).ravel()


@kernel
def _codes(rows: Bits, variables: Indices, other_side: int) -> NDArray[np.uint32]:
    """Pack each row's share of each table's index."""
    codes = np.zeros((len(variables), len(rows)), dtype=np.uint32)
    for row in range(len(rows)):
        for table in range(len(variables)):
            code = np.int64(0)
            for place in range(variables.shape[1]):
                variable = variables[table, place]
                if variable >= 0 and variable % 3 != other_side:
                    code |= np.int64(rows[row, variable // 3]) << place
            codes[table, row] = code
    return codes


@kernel
def _fill_band(
    gram: Floats,
    top: int,
    mirror: bool,
    left: NDArray[np.uint32],
    right: NDArray[np.uint32],
    values: Floats,
    starts: Indices,
    last: NDArray[np.uint32],
    ends: Indices,
) -> None:
    """Fill ``_BAND`` rows with the sum over products, whose tables stop at ``ends``."""
    bottom = min(top + _BAND, len(gram))
    product = np.empty(_BLOCK)
    for begin in range(top if mirror else 0, gram.shape[1], _BLOCK):
        end = min(begin + _BLOCK, gram.shape[1])
        first = 0
        for stop in ends:
            for row in range(top, bottom):
                target = gram[row, begin:end]
                if first == 0:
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
        if mirror:
            for column in range(max(begin, bottom), end):
                for row in range(top, bottom):
                    gram[column, row] = gram[row, column]
