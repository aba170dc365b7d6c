"""Count the terms of wide members without listing them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from math import log2
from typing import NamedTuple, TypeAlias

from .term_space import TermSpace

MAX_OPEN_CHOICES = 50_000

# Each member that can still hold the term, with the columns taken so far in its open blocks.
State: TypeAlias = frozenset[tuple[int, frozenset[int]]]


class _Constraint(NamedTuple):
    member: int
    columns: frozenset[int]
    terms: list[frozenset[int]]


def count_union(spaces: Sequence[TermSpace]) -> int:
    """Return how many terms appear in at least one of the spaces' members.

    Columns are taken or left one at a time, and partial terms with the same future are counted
    together. The problem is #P-hard in general, so it gives up past ``MAX_OPEN_CHOICES``.
    """
    members = [(space, columns) for space in spaces for columns in space.columns]
    blocks_of: dict[int, list[_Constraint]] = {}
    for member, (space, columns) in enumerate(members):
        for bits, masks, _ in space.blocks:
            held = columns[list(bits)].tolist()
            terms = [
                frozenset(column for index, column in enumerate(held) if mask >> index & 1)
                for mask in masks.tolist()
            ]
            for column in held:
                blocks_of.setdefault(column, []).append(_Constraint(member, frozenset(held), terms))

    states: Counter[State] = Counter()
    states[frozenset((member, frozenset()) for member in range(len(members)))] = 1
    decided: set[int] = set()
    for column in _closing_order(blocks_of):
        if sum(map(len, states)) > MAX_OPEN_CHOICES:
            sizes = [space.num_terms for space, _ in members]
            raise ValueError(
                "The terms of this ensemble cannot be counted: its members are too wide to list, "
                "and group their columns too differently. The wide ones reach between "
                f"2^{log2(max(sizes)):.1f} and 2^{log2(sum(sizes)):.1f} terms. reaches, "
                "missing_terms and best_error still work."
            )
        decided.add(column)
        rules = {
            member: (columns, {term & decided for term in terms}, columns <= decided)
            for member, columns, terms in blocks_of[column]
        }
        earlier, states = states, Counter()
        for state, count in earlier.items():
            for taken in (frozenset(), frozenset([column])):
                if following := frozenset(_advance(state, rules, taken)):
                    states[following] += count
    return states.total()


def _advance(
    state: State,
    rules: dict[int, tuple[frozenset[int], set[frozenset[int]], bool]],
    taken: frozenset[int],
) -> Iterator[tuple[int, frozenset[int]]]:
    for member, chosen in state:
        if member in rules:
            columns, beginnings, is_complete = rules[member]
            if (extended := chosen | taken) & columns in beginnings:
                yield member, extended - columns if is_complete else extended
        elif not taken:
            yield member, chosen


def _closing_order(blocks_of: dict[int, list[_Constraint]]) -> Iterator[int]:
    """Yield the columns in an order that keeps few blocks open: those in most open ones first."""
    openness = dict.fromkeys(blocks_of, 0)
    while openness:
        column = max(openness, key=openness.__getitem__)
        del openness[column]
        for block in blocks_of[column]:
            for other in block.columns & openness.keys():
                openness[other] += 1
        yield column
