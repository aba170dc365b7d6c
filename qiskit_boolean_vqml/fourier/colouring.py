"""The search for one QRAC layout: groups of bits, none holding two bits of the same term."""

from collections.abc import Iterator, Sequence
from itertools import groupby, islice

from .terms import Term

_STEPS = 20_000  # enough to be exhaustive on up to 15 bits
_LOOK_AHEAD = 48


def find_layout(terms: Sequence[Term], num_qubits: int, capacity: int) -> list[list[int]] | None:
    """Split the bits of ``terms`` into few groups of at most ``capacity``, or return ``None``.

    No group holds two bits of one term, and there are at most ``num_qubits`` groups. The problem
    is NP-hard and the search is bounded, so ``None`` is no proof that there is no such split.
    """
    bits = sorted({bit for term in terms for bit in term})
    fewest = max(-(-len(bits) // capacity), max(map(len, terms), default=0))
    if fewest > num_qubits:
        return None
    best = given_layout(terms, capacity)
    if best is not None and len(best) > num_qubits:
        best = None
    limit = min(num_qubits, len(bits)) if best is None else len(best) - 1
    if limit < fewest:
        return best

    clashes = _clashes(terms, bits)
    bits = [
        bits[index]
        for index in sorted(range(len(bits)), key=lambda index: -clashes[index].bit_count())
    ]
    clashes = _clashes(terms, bits)
    fewest = max(fewest, _clique_size(clashes))
    while limit >= fewest and (found := _search(clashes, limit, capacity)) is not None:
        best = fullest_first([[bits[index] for index in _ones(group)] for group in found])
        limit = len(found) - 1
    return best


def given_layout(terms: Sequence[Term], capacity: int) -> list[list[int]] | None:
    """Group the bits of ``terms`` as the unpermuted embedding does, if that reaches them all."""
    if any(len({bit // capacity for bit in term}) < len(term) for term in terms):
        return None
    bits = sorted({bit for term in terms for bit in term})
    return [list(group) for _, group in groupby(bits, key=lambda bit: bit // capacity)]


def fullest_first(groups: list[list[int]]) -> list[list[int]]:
    """Sort groups, and the bits in each, so that any gaps come last."""
    return sorted(map(sorted, groups), key=lambda group: (-len(group), group))


def _clashes(terms: Sequence[Term], bits: list[int]) -> list[int]:
    """Return, for each bit, the mask of indices in ``bits`` that share a term with it."""
    index_of = {bit: index for index, bit in enumerate(bits)}
    clashes = [0] * len(bits)
    for term in terms:
        mask = sum(1 << index_of[bit] for bit in term)
        for bit in term:
            clashes[index_of[bit]] |= mask
    return clashes


def _clique_size(clashes: list[int]) -> int:
    """Count some bits that all clash with each other, and so need a qubit each."""
    size, candidates = 0, (1 << len(clashes)) - 1
    while candidates:
        index = next(_ones(candidates))
        size, candidates = size + 1, candidates & clashes[index] & ~(1 << index)
    return size


def _search(clashes: list[int], limit: int, capacity: int) -> list[int] | None:
    """Find at most ``limit`` groups, as masks, depth first."""
    left = (1 << len(clashes)) - 1
    groups: list[int] = []
    choices = [_groups_to_try(clashes, left, limit, capacity)]
    too_few: dict[int, int] = {}  # bits left -> a number of groups that failed to hold them
    for _ in range(_STEPS + len(clashes)):
        if not left:
            return groups
        spare = limit - len(groups)
        group = next(choices[-1], None)
        if group is None:
            if not groups:
                break
            too_few[left] = spare
            choices.pop()
            left |= groups.pop()
        elif too_few.get(left ^ group, -1) < spare - 1:
            left ^= group
            groups.append(group)
            choices.append(_groups_to_try(clashes, left, spare - 1, capacity))
    return None


def _groups_to_try(clashes: list[int], left: int, spare: int, capacity: int) -> Iterator[int]:
    """Yield the groups for the bit with the fewest possible partners."""
    first = min(
        islice(_ones(left), _LOOK_AHEAD), key=lambda index: (left & ~clashes[index]).bit_count()
    )
    partners = left & ~clashes[first]
    gaps = capacity * spare - left.bit_count()
    loners = []
    for second in _ones(partners):
        thirds = partners & ~clashes[second] if capacity > 2 else 0
        for third in _ones(thirds >> second << second):
            yield 1 << first | 1 << second | 1 << third
        if not thirds:
            loners.append(second)
    # A group that could take one more bit is never better than the group that does.
    if gaps >= capacity - 2:
        yield from (1 << first | 1 << second for second in loners)
    if gaps >= capacity - 1 and not partners:
        yield 1 << first


def _ones(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest
