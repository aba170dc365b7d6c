"""Reading the target column as quantities or as class labels."""

import re
from argparse import Namespace

import numpy as np
import pandas as pd

from .._utils.arrays import Floats, Indices
from ..estimators.encoding.cells import fold, tidy
from .console import listing, note
from .notation import distinct_cells, numbers_in

_MOST_GUESSED_CLASSES = 10
_MOST_CLASSES = 1000
_FEWEST_DELIBERATE_ROWS = 5
_LEAST_DELIBERATE_FRACTION = 0.02


def read_target(written: pd.Series, plain: pd.Series, options: Namespace) -> tuple[str, np.ndarray]:
    """Return the task and the targets, from the cells as written and in plain notation."""
    name = str(written.name)
    codes, cells = distinct_cells(written, options)
    if options.task == "classification":
        return options.task, _labels(codes, cells, name, options)
    y = numbers_in(plain)
    numbers = np.empty(len(cells))
    numbers[codes] = y
    twins = _equal_as_numbers(numbers, cells)
    if not options.task and not _are_quantities(numbers, cells, bool(twins)):
        return "classification", _labels(codes, cells, name, options)
    if not np.isfinite(y).all():
        row = np.argmin(np.isfinite(y))
        word = cells[codes[row]]
        raise ValueError(
            f"The target {name!r} has {word!r} in data row {written.index[row]}, where regression "
            f"needs a number. Pass --missing {word!r} to leave such rows out, or --task "
            "classification if the values are labels."
        )
    if twins and not options.task:
        note(f"The targets {listing(twins)} are one number; --task classification parts them.")
    return "regression", y


def _equal_as_numbers(numbers: Floats, cells: np.ndarray) -> list[str]:
    """Return the spellings of a fraction that has several, such as versions 3.1 and 3.10."""
    fractions = np.flatnonzero(np.isfinite(numbers) & (numbers != np.round(numbers)))
    shared = fractions[pd.Series(numbers[fractions]).duplicated().to_numpy()]
    return sorted(cells[numbers == numbers[shared[0]]]) if len(shared) else []


def _are_quantities(numbers: Floats, cells: np.ndarray, has_twins: bool) -> bool:
    """Guess whether a target is measured; codes such as 007 and a few integers are labels."""
    is_number = np.isfinite(numbers)
    distinct = np.unique(numbers[is_number])
    if len(distinct) <= max(2, np.sum(~is_number)) or any(map(re.compile(r"0\d").match, cells)):
        return False
    return len(distinct) > _MOST_GUESSED_CLASSES or bool((distinct % 1).any() and not has_twins)


def _labels(codes: Indices, cells: np.ndarray, name: str, options: Namespace) -> np.ndarray:
    """Return each row's label; a careless spelling becomes the commonest one of its class."""
    counts = dict(zip(cells, np.bincount(codes).tolist(), strict=True))
    groups: dict[str, list[str]] = {}
    for cell in sorted(counts, key=counts.__getitem__, reverse=True):
        groups.setdefault(_key(cell, bool(options.case_sensitive)), []).append(cell)
    if len(groups) > np.clip(len(codes) // 2, _MOST_GUESSED_CLASSES, _MOST_CLASSES):
        raise ValueError(
            f"The target {name!r} has {len(groups):,} different labels in {len(codes):,} rows, "
            "too many for classes. Choose another with --target NAME, or pass --task regression."
        )
    may_part = options.case_sensitive is None and not any(map(_is_one_word, groups.values()))
    label_of = {}
    for group in groups.values():
        rows = sum(counts[cell] for cell in group)
        fewest = max(min(_FEWEST_DELIBERATE_ROWS, rows / 4), _LEAST_DELIBERATE_FRACTION * rows)
        classes: dict[str, list[str]] = {}
        for cell in group:
            key = _key(cell, True)
            is_apart = key in classes or (may_part and (counts[cell] >= fewest or len(groups) == 1))
            spellings = classes.setdefault(key if is_apart else _key(group[0], True), [])
            spellings.append(cell)
            label_of[cell] = spellings[0]
        for spellings in classes.values():
            if len(spellings) > 1:
                note(f"The labels {listing(spellings)} are one class; see --case-sensitive.")
        if len(classes) > 1:
            names = listing([spellings[0] for spellings in classes.values()])
            note(f"The labels {names} are different classes; --no-case-sensitive merges them.")
    labels = np.array([label_of[cell] for cell in cells], dtype=object)
    totals = pd.Series(counts).groupby(labels).sum()
    if len(totals) == 1:
        raise ValueError(
            f"The target {name!r} is {labels[0]!r} in every row, so there is nothing to learn. "
            "Choose another with --target NAME."
        )
    if lonely := totals.index[totals == 1].tolist():
        note(f"These labels have only one row each; check their spelling: {listing(lonely)}.")
    is_integer = all(re.fullmatch(r"0|-?[1-9][0-9]{0,14}", label) for label in totals.index)
    return (labels.astype(np.int64) if is_integer else labels)[codes]


def _key(cell: str, case_sensitive: bool) -> str:
    return re.sub(r"^(-?\d+)\.0+$", r"\1", fold(tidy(cell), case_sensitive))


def _is_one_word(group: list[str]) -> bool:
    """Tell whether these are cases of an ordinary word, as Yes and YES are and Aa or Pax6 not."""
    word = group[0].lower()
    return (
        len({_key(cell, True) for cell in group}) > 1
        and len(set(filter(str.isalpha, word))) > 2
        and not any(map(str.isdigit, word))
        and all(cell in (word, word.upper(), word.title(), word.capitalize()) for cell in group)
    )
