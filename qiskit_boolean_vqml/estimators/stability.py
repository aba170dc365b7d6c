"""How far held-out rows confirm each effect of a model."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy.special import stdtr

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
    gain within groups counts too. A set that no fold's model has is left out.
    """
    strides = [math.ceil(len(rows) * len(folds) / _MAX_ROWS) for _, rows in folds]
    samples = [
        FoldModel(polynomials, rows.take(np.arange(0, len(rows), stride)))
        for (polynomials, rows), stride in zip(folds, strides, strict=True)
    ]
    found = _confidences(samples, encoder, link, is_within=False)
    if folds[0].held_out.groups is not None:
        num_groups, num_rows = np.sum([(r.num_observations, len(r)) for _, r in samples], axis=0)
        if are_few_and_large(num_groups, num_rows):
            within = _confidences(samples, encoder, link, is_within=True)
            return {columns: max(value, within[columns]) for columns, value in found.items()}
    return found


def _confidences(
    folds: Sequence[FoldModel], encoder: BitEncoder, link: Link | None, is_within: bool
) -> dict[tuple[int, ...], float]:
    # Over independent draws: the sums of their gains, of gains squared, and of gain times weight.
    moments: dict[tuple[int, ...], Floats] = defaultdict(lambda: np.zeros(3))
    num_draws = total_weight = squared_weights = 0.0
    for polynomials, rows in folds:
        # A row that counts several observations is several draws, and a group's rows are one.
        counts = np.ones(len(rows)) if rows.counts is None else rows.observations.counts
        is_grouped = rows.groups is not None and not is_within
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

    def confidence(gain: float, squares: float, products: float) -> float:
        mean = gain / total_weight
        variance = squares - 2 * mean * products + mean**2 * squared_weights
        if num_draws < 2 or variance <= 0:
            return float(gain > 0 and num_draws > 1)
        return float(stdtr(num_draws - 1, gain / math.sqrt(variance * num_draws / (num_draws - 1))))

    return {columns: confidence(*sums) for columns, sums in moments.items()}
