"""Gram matrices of product states, each member by the cheapest of three closed forms."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from ..._utils.arrays import Bits, Floats, Indices
from ..._utils.bits import cube
from ..._utils.compiled.jit import kernel
from ..._utils.compiled.threads import map_tasks
from ...engine.frontend.product import QubitFactor
from ...fourier.terms import Term
from ...fourier.walsh import walsh_hadamard
from .counts import BAND, ParityCounts, TripleCounts
from .tables import FidelityTable, LookUps, added, multiplied, qubit_table

_SINGLE_TABLE_BITS = 16
_TABLE_BITS = 12  # 32 KiB, so that it stays in the first-level cache
_MIRROR_COST = 2.0  # of copying an entry across the diagonal, in look-ups
_LISTING_COST = 4000  # of listing one term, likewise
_ROUNDING = 1e-14
_NO_WEIGHT = 1e-16
_QRAC = 1 - cube(3).sum(axis=1) / 3


class _Part(Protocol):
    """Some members' share of the matrix, at ``cost`` look-ups an entry."""

    cost: float

    def codes(self, left: Bits, right: Bits) -> tuple[Any, Any]: ...

    def fill(
        self, gram: Floats, top: int, start: int, add: bool, left: Any, right: Any
    ) -> None: ...


class ProductKernel:
    """The sum of the fidelities of members that prepare product states.

    Args:
        kinds: For each kind of member, its qubits and its (members, inputs) columns.
    """

    def __init__(self, kinds: Sequence[tuple[Sequence[QubitFactor], Indices]]) -> None:
        num_columns = len(np.unique(np.concatenate([bits.ravel() for _, bits in kinds])))
        most = _SINGLE_TABLE_BITS if num_columns <= _SINGLE_TABLE_BITS else _TABLE_BITS
        self._parts: list[_Part] = []
        self._small: list[FidelityTable] = []
        products = []
        for factors, bits in kinds:
            qubits = [qubit_table(factor) for factor in factors]
            tables, triples = multiplied(qubits, most), _qrac_triples(qubits)
            if triples is not None and TripleCounts.cost_of(len(triples)) < len(tables):
                padded = np.pad(bits, [(0, 0), (0, 1)], constant_values=-1)
                self._parts += map(TripleCounts, padded[:, triples])
                continue
            for variables in (3 * bits[:, :, None] + np.arange(3)).reshape(len(bits), -1).tolist():
                wired = [
                    FidelityTable(tuple(variables[index] for index in table[0]), table.values)
                    for table in tables
                ]
                if len(wired) == 1 and not wired[0].is_equality:
                    self._small += wired
                else:
                    products.append(wired)
        if products:
            self._parts.append(LookUps(products))
        if self._small:
            self._parts.append(LookUps([[table] for table in added(self._small, most)]))

    def gram(self, left: Bits, right: Bits) -> Floats:
        """Return the (left rows, right rows) matrix."""
        gram = np.empty((len(left), len(right)))
        parts = self._parts_for(gram.size)
        codes = [part.codes(left, right) for part in parts]
        mirror = left is right and sum(part.cost for part in parts) > _MIRROR_COST

        def fill(band: int) -> None:
            top = band * BAND
            for index, (part, part_codes) in enumerate(zip(parts, codes, strict=True)):
                part.fill(gram, top, top if mirror else 0, index > 0, *part_codes)
            if mirror:
                _mirror(gram, top)

        map_tasks(fill, -(-len(left) // BAND))
        return gram

    def _parts_for(self, num_entries: int) -> list[_Part]:
        """Count the small members' parities instead, if that repays listing them."""
        *others, last = self._parts
        if (last.cost - 1) * num_entries < self._listing_cost:
            return self._parts
        return [*others, min(last, self._parities, key=lambda part: part.cost)]

    @cached_property
    def _spectra(self) -> dict[int, Floats]:
        """The Fourier weights of each of the small members' tables, which like members share."""
        shared = {id(table.values): table.values for table in self._small}
        spectra = {key: walsh_hadamard(values, 1 / len(values)) for key, values in shared.items()}
        return {
            key: np.where(np.abs(spectrum) > _NO_WEIGHT, spectrum, 0.0)
            for key, spectrum in spectra.items()
        }

    @cached_property
    def _listing_cost(self) -> float:
        if not self._small or any(table.columns is None for table in self._small):
            return np.inf
        counts = [np.count_nonzero(self._spectra[id(table.values)]) for table in self._small]
        return float(_LISTING_COST * sum(counts))

    @cached_property
    def _parities(self) -> _Part:
        return ParityCounts(
            term for table in self._small for term in _terms(table, self._spectra[id(table.values)])
        )


def _qrac_triples(qubits: Sequence[FidelityTable]) -> Indices | None:
    """Return each qubit's inputs, padded with -1, if all have the default QRAC fidelities."""
    triples = np.full((len(qubits), 3), -1)
    for triple, qubit in zip(triples, qubits, strict=True):
        columns, size = qubit.columns, len(qubit.values)
        if columns is None or size > 8 or np.abs(qubit.values - _QRAC[:size]).max() > _ROUNDING:
            return None
        triple[: len(columns)] = columns
    return triples


def _terms(table: FidelityTable, spectrum: Floats) -> Iterator[tuple[Term, float]]:
    """Yield a table's Fourier terms, in which a column read twice cancels, and their weights."""
    masks, columns = np.flatnonzero(spectrum), table.columns or ()
    for mask, weight in zip(masks.tolist(), spectrum[masks].tolist(), strict=True):
        odd: set[int] = set()
        for index, column in enumerate(columns):
            if mask >> index & 1:
                odd ^= {column}
        yield tuple(sorted(odd)), weight


@kernel
def _mirror(gram: Floats, top: int) -> None:
    """Copy ``BAND`` rows into the columns below them."""
    bottom = min(top + BAND, len(gram))
    for column in range(bottom, len(gram)):
        target = gram[column, top:bottom]
        for row in range(len(target)):
            target[row] = gram[top + row, column]
