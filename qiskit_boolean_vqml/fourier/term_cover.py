"""A greedy covering of a given list of terms, in time proportional to its length."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

from .terms import Term

_SCAN_PER_TERM = 16  # terms examined for each bit placed, per term that the last member took
_LEAST_SCAN = 400
_TRIES = 8  # terms that may fail to fit before a member is closed
_EXCLUSIVE_BONUS = 0.5  # below the worth of one term, so it only breaks ties


def greedy_cover(
    terms: Sequence[Term],
    num_qubits: int,
    capacity: int,
    exclusive_with: Mapping[int, frozenset[int]],
) -> tuple[list[list[list[int]]], list[int]]:
    """Return each member's bits, qubit by qubit, and the member that takes each term.

    Args:
        terms: Terms of at most ``num_qubits`` bits.
        num_qubits: The most qubits in a member.
        capacity: The most bits on a qubit.
        exclusive_with: For some bits, the bits that they should rather share a qubit with.
    """
    cover = _TermCover(terms, num_qubits, capacity, exclusive_with)
    seeds = sorted(range(len(terms)), key=lambda index: (len(terms[index]), terms[index]))
    while cover.next_seed(seeds) is not None:
        cover.add_member(seeds)
    return cover.members, [max(owner, 0) for owner in cover.owners]


class _TermCover:
    """The members so far, and the one being filled."""

    def __init__(
        self,
        terms: Sequence[Term],
        num_qubits: int,
        capacity: int,
        exclusive_with: Mapping[int, frozenset[int]],
    ) -> None:
        self.terms, self.num_qubits, self.capacity, self.exclusive_with = (
            terms,
            num_qubits,
            capacity,
            exclusive_with,
        )
        self.pending: dict[int, set[int]] = defaultdict(set)  # bit -> its terms not yet taken
        for index, term in enumerate(terms):
            for bit in term:
                self.pending[bit].add(index)
        self.owners = [-1] * len(terms)
        self.members: list[list[list[int]]] = []
        self.homes: dict[int, dict[int, int]] = defaultdict(dict)  # bit -> member -> qubit
        self.taken = len(terms)

    def next_seed(self, seeds: list[int]) -> int | None:
        """Return the largest term that no member reaches, leaving it at the end of ``seeds``."""
        while seeds and self.terms[seeds[-1]]:
            index = seeds[-1]
            if self.owners[index] < 0 and not self._adopt(index):
                return index
            seeds.pop()
        return None

    def _adopt(self, index: int) -> bool:
        """Give a term that a shortened scan passed over to a member that reaches it."""
        homes = [self.homes[bit] for bit in self.terms[index]]
        shared = min(homes, key=len).keys()
        for member in set(shared).intersection(*(home.keys() & shared for home in homes)):
            if len({home[member] for home in homes}) == len(homes):
                self._take(index, member)
                return True
        return False

    def _take(self, index: int, member: int) -> None:
        self.owners[index] = member
        self.taken += 1
        for bit in self.terms[index]:
            self.pending[bit].discard(index)

    def add_member(self, seeds: list[int]) -> None:
        """Fill one member: bit by bit while that completes terms, else with whole terms."""
        self.scan = _LEAST_SCAN + _SCAN_PER_TERM * self.taken
        self.taken = 0
        self.qubits: list[list[int]] = [[] for _ in range(self.num_qubits)]
        self.members.append(self.qubits)
        self.with_room = list(range(self.num_qubits))  # the emptiest first
        self.flag_of: dict[int, int] = {}  # placed bit -> 1 << its qubit
        self.waiting: dict[int, list[int]] = defaultdict(list)  # bit -> qubits of terms lacking it
        self.bounds: dict[int, float] = defaultdict(float)  # bit -> at least what it would gain
        self.started: list[int] = []  # terms with some bits placed and several missing
        while self.with_room:
            if not (self._add_best_bit() or self._add_started_term() or self._add_seed(seeds)):
                break
        self.qubits[:] = filter(None, self.qubits)

    def _add_best_bit(self) -> bool:
        best, choice = 0.0, None
        for bit in sorted(self.bounds, key=self.bounds.__getitem__, reverse=True):
            if self.bounds[bit] <= best:
                break
            gain, qubit = self._best_qubit(bit)
            self.bounds[bit] = gain
            if gain > best:
                best, choice = gain, (bit, qubit)
            elif not gain:
                del self.bounds[bit]
        if choice is not None:
            self._place(*choice)
        return choice is not None

    def _best_qubit(self, bit: int) -> tuple[float, int]:
        masks, exclusive_with = self.waiting[bit], self.exclusive_with.get(bit)
        best, choice = 0.0, -1
        for qubit in self.with_room:
            flag = 1 << qubit
            gain: float = len([mask for mask in masks if not mask & flag])
            if gain and exclusive_with and not exclusive_with.isdisjoint(self.qubits[qubit]):
                gain += _EXCLUSIVE_BONUS
            if gain > best:
                best, choice = gain, qubit
                if gain >= self.bounds[bit]:
                    break
        return best, choice

    def _add_started_term(self) -> bool:
        while self.started:
            index = self.started.pop()
            if self.owners[index] < 0 and self._add_term(index):
                return True
        return False

    def _add_seed(self, seeds: list[int]) -> bool:
        if self.next_seed(seeds) is None:
            return False
        untaken = (index for index in islice(reversed(seeds), self.scan) if self.owners[index] < 0)
        return any(self.terms[index] and self._add_term(index) for index in islice(untaken, _TRIES))

    def _add_term(self, index: int) -> bool:
        """Place all the missing bits of a term, if they fit."""
        term = self.terms[index]
        missing = [bit for bit in term if bit not in self.flag_of]
        if len(missing) > len(self.with_room):
            return False
        used = {self.flag_of[bit] for bit in term if bit in self.flag_of}
        free = [qubit for qubit in self.with_room if 1 << qubit not in used]
        if len(used) + len(missing) < len(term) or len(free) < len(missing):
            return False
        self._take(index, len(self.members) - 1)
        for bit, qubit in zip(missing, free, strict=False):
            self._place(bit, qubit)
        return True

    def _place(self, bit: int, qubit: int) -> None:
        self.qubits[qubit].append(bit)
        self.with_room.remove(qubit)
        if len(self.qubits[qubit]) < self.capacity:
            self.with_room.append(qubit)
        self.flag_of[bit] = 1 << qubit
        self.homes[bit][len(self.members) - 1] = qubit
        self.bounds.pop(bit, None)
        self._examine(list(islice(self.pending[bit], self.scan)))
        if self.capacity > 1 and bit in self.exclusive_with:
            for partner in self.exclusive_with[bit].intersection(self.bounds):
                self.bounds[partner] += _EXCLUSIVE_BONUS

    def _examine(self, indices: Iterable[int]) -> None:
        """Take the terms that the member now reaches, and note those that it nearly does."""
        terms, find, waiting, bounds = self.terms, self.flag_of.get, self.waiting, self.bounds
        for index in indices:
            used = num_missing = 0
            for bit in terms[index]:
                flag = find(bit)
                if flag is None:
                    missing = bit
                    num_missing += 1
                elif used & flag:
                    break
                else:
                    used |= flag
            else:
                if num_missing == 1:
                    waiting[missing].append(used)
                    bounds[missing] += 1
                elif num_missing:
                    self.started.append(index)
                else:
                    self._take(index, len(self.members) - 1)
