"""Adds up members' truth tables over rows, and carries derivatives back into those tables."""

from typing import NamedTuple

import numpy as np

from ..._utils.arrays import Bits, Floats, Indices
from ..._utils.compiled.jit import kernel, routine
from ..._utils.compiled.threads import map_tasks

_CHUNK = 1024
_LOOKUPS_PER_TASK = 200_000


class Lookups(NamedTuple):
    """Which entries of like members' truth tables each row reads.

    Attributes:
        columns: The rows, transposed.
        bits: Each member's columns, shaped (members, bits).
        outputs: The outputs that each member feeds, shaped (members, its outputs).
    """

    columns: Bits
    bits: Indices
    outputs: Indices

    def add_to(self, totals: Floats, tables: Floats) -> None:
        """Add (members, outputs, patterns) tables to (outputs, rows) totals."""
        everyone, ends = (0, len(self.bits)), self._ends(self.columns.shape[1])
        map_tasks(
            lambda part: _exchange(
                self, tables, totals, True, *everyone, ends[part], ends[part + 1]
            ),
            len(ends) - 1,
        )

    def collect(self, cotangent: Floats) -> Floats:
        """Return the derivative of each table entry, given (outputs, rows) derivatives."""
        tables = np.zeros((*self.outputs.shape, 2 ** self.bits.shape[1]))
        all_rows, ends = (0, self.columns.shape[1]), self._ends(len(self.bits))
        map_tasks(
            lambda part: _exchange(
                self, tables, cotangent, False, ends[part], ends[part + 1], *all_rows
            ),
            len(ends) - 1,
        )
        return tables

    def _ends(self, length: int) -> list[int]:
        wanted = self.outputs.size * self.columns.shape[1] // _LOOKUPS_PER_TASK
        count = max(1, min(length, 1 << min(wanted, 64).bit_length() >> 1))
        return [length * part // count for part in range(count + 1)]


@routine
def _fill_patterns(lookups: Lookups, member: int, start: int, patterns: np.ndarray) -> None:
    for row in range(len(patterns)):
        patterns[row] = 0
    for bit in range(lookups.bits.shape[1]):
        column = lookups.columns[lookups.bits[member, bit], start:]
        for row in range(len(patterns)):
            patterns[row] |= np.uint32(column[row]) << np.uint32(bit)


@kernel
def _exchange(
    lookups: Lookups,
    tables: Floats,
    by_row: Floats,
    towards_rows: bool,
    first_member: int,
    last_member: int,
    first_row: int,
    last_row: int,
) -> None:
    buffer = np.empty(_CHUNK, dtype=np.uint32)
    for start in range(first_row, last_row, _CHUNK):
        patterns = buffer[: last_row - start]
        for member in range(first_member, last_member):
            _fill_patterns(lookups, member, start, patterns)
            for output in range(lookups.outputs.shape[1]):
                table, rows = (
                    tables[member, output],
                    by_row[lookups.outputs[member, output], start:],
                )
                if towards_rows:
                    for row in range(len(patterns)):
                        rows[row] += table[patterns[row]]
                else:
                    for row in range(len(patterns)):
                        table[patterns[row]] += rows[row]
