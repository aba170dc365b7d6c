"""A greedy covering of all terms of one degree, trying many candidates for each member at once."""

from itertools import combinations
from math import comb

import numpy as np

from .._utils.arrays import Indices
from .terms import one_from_each

_ENTRIES_PER_STEP = 1 << 16  # what one NumPy call handles in little more than its overhead
_MOST_CANDIDATES = 128
_SEARCH_EFFORT = 20_000  # candidates in a whole covering
_WINDOW = 256


def greedy_cover(num_bits: int, degree: int, num_qubits: int, bits_per_qubit: int) -> Indices:
    """Return a member a row, in which column ``s`` goes to qubit ``s % num_qubits``.

    Needs ``2 <= degree <= num_qubits <= num_bits``.
    """
    cover = _DegreeCover(num_bits, degree, num_qubits, min(num_bits, num_qubits * bits_per_qubit))
    members = []
    while len(stems := cover.open_stems()):
        members.append(cover.best_member(stems))
        cover.close(members[-1])
    return cover.without_redundant(np.array(members))


class _DegreeCover:
    """The terms still to reach, as a table from each stem (a term less one bit) to that bit."""

    def __init__(self, num_bits: int, degree: int, num_qubits: int, num_slots: int) -> None:
        self.rng = np.random.default_rng(0)
        self.binomials = np.array(
            [
                [min(comb(bit, size), 2**62) for bit in range(num_bits)]
                for size in range(1, degree + 1)
            ]
        )
        stems = _subsets(num_bits, degree - 1)
        self.stems = stems[np.argsort(self.rank(stems))]
        self.is_open = np.ones((len(stems), num_bits), dtype=np.uint8)
        np.put_along_axis(self.is_open, self.stems, 0, axis=1)
        self.open_count = self.is_open.sum(axis=1, dtype=np.int64)
        self.first_open = 0

        # Each set of slots on distinct qubits is one term of a member.
        qubits = [range(qubit, num_slots, num_qubits) for qubit in range(num_qubits)]
        self.reach = np.sort(np.fromiter(one_from_each(qubits, degree), (np.int16, (degree,))))
        self.partners = []  # for each slot, the sets of other slots that make a term with it
        for slot in range(num_slots):
            holding = self.reach[(self.reach == slot).any(axis=1)]
            self.partners.append(holding[holding != slot].reshape(-1, degree - 1))
        self.earlier = [sets[sets[:, -1] < slot] for slot, sets in enumerate(self.partners)]
        self.all_partners = np.concatenate(self.partners)
        self.all_slots = np.repeat(np.arange(num_slots), list(map(len, self.partners)))

        members = comb(num_bits, degree) // len(self.reach) + 1
        affordable = _ENTRIES_PER_STEP // (len(self.partners[0]) * num_bits)
        self.candidates = max(1, min(_MOST_CANDIDATES, affordable, _SEARCH_EFFORT // members))
        self.passes = 2 if affordable and members < _SEARCH_EFFORT // 20 else 0

    def rank(self, subsets: Indices) -> Indices:
        """Number subsets, given along the last axis, in colexicographic order."""
        if subsets.shape[-1] == 1:
            return subsets[..., 0]
        if subsets.shape[-1] == 2:
            first, second = subsets[..., 0], subsets[..., 1]
            return np.minimum(first, second) + self.binomials[1].take(np.maximum(first, second))
        ordered = np.moveaxis(np.sort(subsets, axis=-1), -1, 0)
        return np.sum(list(map(np.take, self.binomials, ordered)), axis=0)

    def open_stems(self) -> Indices:
        """Return the first few stems that have a term left."""
        while self.first_open < len(self.stems):
            window = self.open_count[self.first_open : self.first_open + _WINDOW]
            found = self.first_open + window.nonzero()[0]
            if len(found):
                self.first_open = found[0]
                return found
            self.first_open += _WINDOW
        return np.empty(0, dtype=np.int64)

    def best_member(self, stems: Indices) -> Indices:
        """Grow candidates from open stems, improve them slot by slot, and keep the best."""
        count, (num_bits, num_slots) = self.candidates, (self.is_open.shape[1], len(self.partners))
        each = np.arange(count)
        chosen = np.resize(stems[np.argsort(-self.open_count[stems], kind="stable")], count)
        members = np.empty((count, num_slots), dtype=np.int64)
        start = self.stems.shape[1]
        members[:, :start] = self.stems[chosen]
        tie_break = self.rng.random((count, num_bits))  # minus infinity for a bit in use
        tie_break[each[:, None], members[:, :start]] = -np.inf
        reached = np.zeros(count, dtype=np.int64)
        for slot in range(start, num_slots):
            gains = self._gains(members, self.earlier[slot])
            members[:, slot] = best = (gains + tie_break).argmax(axis=1)
            reached += gains[each, best]
            tie_break[each, best] = -np.inf
        if num_slots < num_bits:
            for slot in list(range(num_slots)) * self.passes:
                if reached.max() == len(self.reach):
                    break
                gains = self._gains(members, self.partners[slot])
                tie_break[each, members[:, slot]] = 0.0
                best = (gains + tie_break).argmax(axis=1)
                reached += gains[each, best] - gains[each, members[:, slot]]
                members[:, slot] = best
                tie_break[each, best] = -np.inf
        return members[reached.argmax()]

    def _gains(self, members: Indices, slot_sets: Indices) -> Indices:
        """Count, for each candidate and bit, the open terms it makes with the given slots."""
        stems = self.rank(members.take(slot_sets, axis=1))
        return self.is_open.take(stems.T, axis=0).sum(
            axis=0, dtype=np.min_scalar_type(len(slot_sets))
        )

    def close(self, member: Indices) -> None:
        """Mark a member's terms as reached."""
        stems, bits = self.rank(member[self.all_partners]), member[self.all_slots]
        np.subtract.at(self.open_count, stems[self.is_open[stems, bits] == 1], 1)
        self.is_open[stems, bits] = 0

    def without_redundant(self, members: Indices) -> Indices:
        """Drop the members whose terms the others all reach."""
        counts = np.zeros(comb(self.is_open.shape[1], self.reach.shape[1]), dtype=np.int32)
        for member in members:
            counts[self.rank(member[self.reach])] += 1
        keep = np.ones(len(members), dtype=bool)
        for index, member in enumerate(members):
            terms = self.rank(member[self.reach])
            if counts[terms].min() > 1:
                counts[terms] -= 1
                keep[index] = False
        return members[keep]


def _subsets(count: int, size: int) -> np.ndarray:
    return np.fromiter(combinations(range(count), size), (np.int16, (size,)), comb(count, size))
