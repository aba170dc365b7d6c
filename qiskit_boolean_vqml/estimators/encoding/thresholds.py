"""Where to cut an ordered column."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import rel_entr

from ..._utils.arrays import Floats, Indices

_MAX_CLASSES = 20
_FALSE_ALARM_RATE = 0.001


def quantile_gaps(mass: Floats, limit: int) -> Indices:
    """Return up to ``limit`` gaps to cut; gap i follows the i-th distinct value."""
    num_gaps = len(mass) - 1
    if num_gaps <= limit:
        return np.arange(num_gaps)
    # A very common value, such as the zero of a sparse column, is cut off and uses no quantiles.
    step = mass.sum() / (limit + 1)
    is_spike = mass > 4 * step
    beside_spike = is_spike[:-1] | is_spike[1:]
    free = np.flatnonzero(~beside_spike)
    running = np.cumsum(np.where(is_spike, 0, np.minimum(mass, step)))
    ranks = np.arange(limit - beside_spike.sum())
    quantiles = (ranks + 1) / (len(ranks) + 1)
    if len(ranks) >= 8:  # enough to move towards Chebyshev spacing, which is finer in the tails
        quantiles = 0.25 * quantiles + 0.75 * np.sin(quantiles * np.pi / 2) ** 2
    chosen = np.searchsorted(running[free], quantiles * running[-1])
    # Quantiles that fall on one value take the gaps that follow it.
    chosen = np.minimum(np.maximum.accumulate(chosen - ranks), len(free) - len(ranks)) + ranks
    return np.union1d(free[chosen], np.flatnonzero(beside_spike))


def unit_targets(y: Any) -> Floats:
    """Return (outputs, rows) targets between 0 and 1: ranks of quantities, or class indicators."""
    outputs = []
    for _, target in pd.DataFrame(np.asarray(y)).infer_objects().items():
        labels = target.value_counts().index
        if target.dtype.kind in "iuf" and len(labels) > _MAX_CLASSES:
            outputs.append(target.rank(pct=True).fillna(0.5))
        else:
            outputs += [target == label for label in labels[:_MAX_CLASSES]]
    return np.array(outputs, dtype=np.float64).reshape(-1, len(np.asarray(y)))


def move_to_changes(gaps: Indices, counts: np.ndarray, sums: np.ndarray) -> Indices:
    """Move up to half of the cuts to change points of the targets, found by binary segmentation.

    A split is judged by its Bernoulli likelihood ratio, whose Chernoff bound holds for any target
    between 0 and 1, with a Bonferroni correction for the splits tried.

    Args:
        gaps: The cuts; gap i follows the i-th distinct value.
        counts: (values,) the effective number of rows with each value.
        sums: (outputs, values) the sum of each target over those rows.
    """
    free, moved = gaps.tolist(), list[int]()
    segments = [(0, len(counts))]
    for start, stop in segments:
        if stop - start < 2 or len(moved) >= len(free):
            continue
        rows, ones = np.cumsum(counts[start:stop]), np.cumsum(sums[:, start:stop], axis=1)
        mean = (ones[:, -1:] / rows[-1]).clip(1e-9, 1 - 1e-9)
        sides = (rows, ones), (rows[-1] - rows, ones[:, -1:] - ones)
        left, right = (
            rel_entr(k.clip(0), n * mean) + rel_entr((n - k).clip(0), n * (1 - mean))
            for n, k in sides
        )
        ratios = (left + right)[:, :-1]
        if ratios.size and ratios.max() > np.log(ratios.size / _FALSE_ALARM_RATE):
            moved.append(gap := start + int(ratios.max(axis=0).argmax()))
            del free[np.abs(np.subtract(free, gap)).argmin()]
            segments += [(start, gap + 1), (gap + 1, stop)]
    return np.sort(free + moved)
