"""How far held-out rows confirm each effect of a model."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr

from .._utils.arrays import Floats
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
    confidence is the normal distribution function of the mean gain over its standard error. A set
    that no fold's model has is left out.
    """
    moments: dict[tuple[int, ...], Floats] = defaultdict(lambda: np.zeros(2))
    for polynomials, held_out in folds:
        stride = math.ceil(len(held_out) * len(folds) / _MAX_ROWS)
        rows = held_out.take(np.arange(0, len(held_out), stride))
        pruned, kept = encoder.keeping(np.concatenate([part.rules for part in polynomials]) // 3)
        if not len(kept):
            continue
        spectra = [part.renumbered(kept).spectrum(len(kept)) for part in polynomials]
        _, parts = decompose(spectra, pruned.codes_)
        levels = levels_of(rows.bits[:, kept], pruned.codes_, parts)
        scores = np.column_stack([part.values(rows.packed, len(rows)) for part in polynomials])
        predict = link or rows.predictions
        errors = np.square(predict(scores) - rows.targets).sum(axis=1)
        # A row that counts several observations is several draws, and a group's rows are one.
        counts = 1 if rows.counts is None else np.maximum(rows.observations.counts, 1)
        for part in parts:
            without = np.square(predict(scores - part.values(levels)) - rows.targets).sum(axis=1)
            gains = rows.weights * (without - errors)
            deviations = (gains - rows.weights * gains.sum() / rows.weights.sum()) / np.sqrt(counts)
            if rows.groups is not None:
                deviations = np.bincount(rows.groups, deviations)
            moments[part.columns] += gains.sum(), deviations @ deviations
    return {
        columns: float(ndtr(gain / np.sqrt(variance)) if variance else gain > 0)
        for columns, (gain, variance) in moments.items()
    }
