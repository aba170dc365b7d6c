"""How far held-out rows confirm each effect of a model."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy.special import ndtr, stdtr

from .._utils.arrays import Floats
from ..learning.dataset import are_few_and_large
from ..learning.growth.grow import FoldModel
from ..learning.link import Link
from .anova import decompose, levels_of
from .encoding.encoder import BitEncoder

_MAX_ROWS = 20_000


def stabilities(
    folds: Sequence[FoldModel], encoder: BitEncoder, link: Link | None
) -> dict[tuple[int, ...], float]:
    """Return, for sets of columns, the confidence that their effect lowers the held-out error.

    Each fold's model is scored on its held-out rows with and without each of its effects. The
    confidence is the distribution function of Student's t for the mean gain. With few groups, the
    gain within groups counts too, if they agree on it. A set that no fold's model has is left out.
    """
    strides = [math.ceil(len(rows) * len(folds) / _MAX_ROWS) for _, rows in folds]
    samples = [
        FoldModel(polynomials, rows.take(np.arange(0, len(rows), stride)))
        for (polynomials, rows), stride in zip(folds, strides, strict=True)
    ]
    scores = partial(_t_statistics, samples, encoder, link)
    found = {columns: float(stdtr(*pair)) for columns, pair in scores(False, True).items()}
    if folds[0].held_out.groups is not None:
        num_groups, num_rows = np.sum([(r.num_observations, len(r)) for _, r in samples], axis=0)
        if are_few_and_large(num_groups, num_rows):
            by_rows, by_groups = scores(True, False), scores(True, True)
            for columns, value in found.items():
                within = min(stdtr(*by_rows[columns]), ndtr(by_groups[columns][1]))
                found[columns] = max(value, float(within))
    return found


def _t_statistics(
    folds: Sequence[FoldModel],
    encoder: BitEncoder,
    link: Link | None,
    is_within: bool,
    by_groups: bool,
) -> dict[tuple[int, ...], tuple[float, float]]:
    """Return the degrees of freedom, and each effect's mean gain over its standard error."""
    # Over independent draws: the sums of their gains, of gains squared, and of gain times weight.
    moments: dict[tuple[int, ...], Floats] = defaultdict(lambda: np.zeros(3))
    num_draws = total_weight = squared_weights = 0.0
    for polynomials, rows in folds:
        # A row that counts several observations is several draws, and a group's rows are one.
        counts = np.ones(len(rows)) if rows.counts is None else rows.observations.counts
        is_grouped = rows.groups is not None and by_groups
        units = rows.observations.groups if is_grouped else np.arange(len(rows))
        weights = np.bincount(units, rows.weights / np.sqrt(counts))
        num_draws += len(weights) + (counts - 1).sum()
        total_weight += rows.weights.sum()
        squared_weights += float(weights @ weights)
        pruned, kept = encoder.keeping(np.concatenate([part.rules for part in polynomials]) // 3)
        if not len(kept):
            continue
        spectra = [part.renumbered(kept).spectrum(len(kept)) for part in polynomials]
        _, parts = decompose(spectra, pruned.codes_)
        levels = levels_of(rows.bits[:, kept], pruned.codes_, parts)
        scores = np.column_stack([part.values(rows.packed, len(rows)) for part in polynomials])
        predict = link or rows.predictions
        centred = rows.within_groups if is_within else np.asarray
        errors = np.square(centred(predict(scores) - rows.targets)).sum(axis=1)
        for part in parts:
            without = centred(predict(scores - part.values(levels)) - rows.targets)
            gains = rows.weights * (np.square(without).sum(axis=1) - errors)
            draws = np.bincount(units, gains / np.sqrt(counts))
            moments[part.columns] += gains.sum(), draws @ draws, draws @ weights

    def statistic(gain: float, squares: float, products: float) -> float:
        mean = gain / total_weight
        variance = max(squares - 2 * mean * products + mean**2 * squared_weights, 1e-300)
        return gain * math.sqrt((1 - 1 / num_draws) / variance)

    return {columns: (max(1, num_draws - 1), statistic(*sums)) for columns, sums in moments.items()}
