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
    """Return each row's label, in its class's commonest spelling."""
    keys = [re.sub(r"^(-?\d+)\.0+$", r"\1", fold(tidy(cell), True)) for cell in cells]
    rows = pd.Series(np.bincount(codes), cells)
    if len(set(keys)) > np.clip(len(codes) // 2, _MOST_GUESSED_CLASSES, _MOST_CLASSES):
        raise ValueError(
            f"The target {name!r} has {len(cells):,} different labels in {len(codes):,} rows, "
            "too many for classes. Choose another with --target NAME, or pass --task regression."
        )
    asked = options.case_sensitive
    if asked is False or (asked is None and not _is_case_deliberate(rows.set_axis(keys))):
        keys = [key.casefold() for key in keys]
    classes = rows.groupby(np.array(keys, dtype=object))
    labels = classes.transform("idxmax").to_numpy(dtype=object)
    if len(classes) == 1:
        raise ValueError(
            f"The target {name!r} is {labels[0]!r} in every row, so there is nothing to learn. "
            "Choose another with --target NAME."
        )
    for _, spellings in classes:
        if len(spellings) > 1:
            note(
                f"The labels {listing(list(spellings.index))} are one class; see --case-sensitive."
            )
    if lonely := labels[classes.transform("sum") == 1].tolist():
        note(f"These labels have only one row each; check their spelling: {listing(lonely)}.")
    is_integer = all(re.fullmatch(r"0|-?[1-9][0-9]{0,14}", label) for label in labels)
    return (labels.astype(np.int64) if is_integer else labels)[codes]


def _is_case_deliberate(rows: pd.Series) -> bool:
    """Case is an accident if it rarely varies, or varies in an ordinary word such as Yes."""
    rows, found = rows.groupby(level=0).sum(), False
    for word, cases in rows.groupby(str.casefold):
        is_word = len(set(filter(str.isalpha, word))) > 2 and not re.search(r"\d", word)
        prose = {word, word.upper(), word.title(), word.capitalize()}
        if len(cases) > 1 and is_word and set(cases.index) <= prose:
            return False
        fewest = max(min(5, cases.sum() / 4), cases.sum() / 50)
        found |= cases.sum() - cases.max() >= fewest or len(cases) == len(rows)
    return found
