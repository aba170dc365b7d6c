"""How far held-out rows confirm each effect of a model."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import ndtr, stdtr

from .._utils.arrays import Floats, Indices
from ..learning.dataset import Dataset, are_few_and_large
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
    has_few_groups = folds[0].held_out.groups is not None and are_few_and_large(
        sum(rows.num_observations for _, rows in samples), sum(len(rows) for _, rows in samples)
    )
    overall = _GainTest(by_groups=True)
    within_by_rows, within_by_groups = _GainTest(by_groups=False), _GainTest(by_groups=True)
    within = (within_by_rows, within_by_groups) if has_few_groups else ()
    for polynomials, rows in samples:
        for test in (overall, *within):
            test.start_fold(rows)
        scores = np.column_stack([part.values(rows.packed, len(rows)) for part in polynomials])
        predict = link or rows.predictions
        residuals = predict(scores) - rows.targets
        errors = _squares(residuals)
        centred_errors = _squares(rows.within_groups(residuals)) if within else errors
        for columns, values in _effects(FoldModel(polynomials, rows), encoder):
            without = predict(scores - values) - rows.targets
            overall.add(columns, rows.weights * (_squares(without) - errors))
            if within:
                gains = rows.weights * (_squares(rows.within_groups(without)) - centred_errors)
                for test in within:
                    test.add(columns, gains)

    found = {columns: overall.confidence(columns) for columns in overall.moments}
    for columns in within_by_rows.moments:
        agreement = float(ndtr(within_by_groups.statistic(columns)))
        found[columns] = max(found[columns], min(within_by_rows.confidence(columns), agreement))
    return found


def _effects(fold: FoldModel, encoder: BitEncoder) -> Iterator[tuple[tuple[int, ...], Floats]]:
    """Yield the columns of each effect of a fold's model, and its values on the held-out rows."""
    polynomials, rows = fold
    pruned, kept = encoder.keeping(np.concatenate([part.rules for part in polynomials]) // 3)
    if not len(kept):
        return
    spectra = [part.renumbered(kept).spectrum(len(kept)) for part in polynomials]
    _, parts = decompose(spectra, pruned.codes_)
    levels = levels_of(rows.bits[:, kept], pruned.codes_, parts)
    for part in parts:
        yield part.columns, part.values(levels)


def _squares(residuals: Floats) -> Floats:
    return np.square(residuals).sum(axis=1)


class _GainTest:
    """A t test of each effect's mean gain, added up fold by fold. A fold without it gains 0.

    Attributes:
        moments: Over independent draws, each effect's sums of gains, of gains squared, and of gain
            times weight.
    """

    def __init__(self, by_groups: bool) -> None:
        self._by_groups = by_groups
        self.moments: dict[tuple[int, ...], Floats] = defaultdict(lambda: np.zeros(3))
        self._num_draws = self._total_weight = self._squared_weights = 0.0

    def start_fold(self, rows: Dataset) -> None:
        """Count the draws in these rows, which the next gains are for."""
        # A row that counts several observations is several draws, and a group's rows are one.
        counts = np.ones(len(rows)) if rows.counts is None else rows.observations.counts
        is_grouped = rows.groups is not None and self._by_groups
        self._units: Indices = rows.observations.groups if is_grouped else np.arange(len(rows))
        self._root_counts = np.sqrt(counts)
        self._weights = self._by_draw(rows.weights)
        self._num_draws += len(self._weights) + (counts - 1).sum()
        self._total_weight += rows.weights.sum()
        self._squared_weights += float(self._weights @ self._weights)

    def add(self, columns: tuple[int, ...], gains: Floats) -> None:
        """Add an effect's weighted gain on each row of the fold."""
        draws = self._by_draw(gains)
        self.moments[columns] += gains.sum(), draws @ draws, draws @ self._weights

    def statistic(self, columns: tuple[int, ...]) -> float:
        """Return an effect's mean gain over its standard error."""
        gain, squares, products = self.moments[columns]
        mean = gain / self._total_weight
        variance = max(squares - 2 * mean * products + mean**2 * self._squared_weights, 1e-300)
        return float(gain * math.sqrt((1 - 1 / self._num_draws) / variance))

    def confidence(self, columns: tuple[int, ...]) -> float:
        """Return Student's distribution function at that statistic."""
        return float(stdtr(max(1, self._num_draws - 1), self.statistic(columns)))

    def _by_draw(self, values: Floats) -> Floats:
        return np.asarray(np.bincount(self._units, values / self._root_counts), np.float64)
