r"""How many shots each copy gets: the same for all, or by Neyman allocation.

If copy c adds :math:`A_c / n_c` to the error when it gets :math:`n_c` shots that cost :math:`t_c`
each, the least error for a given cost has :math:`n_c \propto \sqrt{A_c / t_c}`.
"""

import math

import numpy as np

from .._utils.arrays import Floats, Indices
from .cost import JOB_SECONDS, Budget, BudgetTooSmallError, describe
from .packed_jobs import Copies, PackedJob, total_cost

# Two shots give an unbiased variance.
_MIN_SHOTS = 2
# More repeats follow the ideal shares more closely, and make a job larger to send.
_MEAN_REPEATS = 6
_TOLERATED_WASTE = 0.02
_BISECTIONS = 14
# A job has a fixed cost, so shots that add little to it, and to the most allowed, are not spared.
_FREE_SECONDS, _FREE_FRACTION = JOB_SECONDS / 2, 0.01


def even(copies: Copies, shots: Floats) -> list[PackedJob]:
    """Measure each copy at least ``shots`` times over its slots."""
    jobs = []
    for asked in np.unique(shots):
        chosen = np.flatnonzero(shots == asked)
        needed = np.ceil(asked / copies.slots[chosen])
        sizes = [_twirled(copies, needed.min() / parts) for parts in range(1, _MEAN_REPEATS)]
        totals = [size * np.ceil(needed / size) @ copies.share[chosen] for size in sizes]
        enough = (1 + _TOLERATED_WASTE) * min(totals)
        size = next(size for size, total in zip(sizes, totals, strict=True) if total <= enough)
        jobs += copies.pack(chosen, np.ceil(needed / size).astype(np.int64), size)
    return jobs


def within_budget(copies: Copies, variances: Floats, budget: Budget) -> list[PackedJob]:
    """Spend nearly all of a budget where it lowers the error most.

    Raises:
        BudgetTooSmallError: If it cannot measure every copy.
    """
    shares = _shares(copies, variances)
    best = _in_tiers(copies, 0 * shares)
    if limit := budget.passed_by(least := total_cost(best)):
        raise BudgetTooSmallError(
            f"This work needs at least {describe(least)} to measure each of its {len(copies):,} "
            f"circuits, which passes {limit}, so it was not submitted. Raise the budget, or pass "
            "fewer rows.",
            least,
        )
    low, high = (
        0.0,
        1.2
        * min(
            math.inf if budget.shots is None else budget.shots / (shares @ copies.share),
            math.inf if budget.seconds is None else budget.seconds / (shares @ copies.seconds),
        ),
    )
    for _ in range(_BISECTIONS):
        jobs = _in_tiers(copies, (middle := (low + high) / 2) * shares)
        if budget.passed_by(total_cost(jobs)):
            high = middle
        else:
            low, best = middle, jobs
    return best


def within_tolerance(
    copies: Copies, variances: Floats, calibration: float, most_shots: float
) -> list[PackedJob]:
    """Spend what brings the error down to 1.

    Args:
        copies: The work.
        variances: What each copy adds to the error if it is measured once.
        calibration: What the calibration adds, if it gets one shot for each state.
        most_shots: The mean shots of a copy, over its slots, beyond which the error may stay.
    """
    shares = _shares(copies, variances)
    error = (variances / (copies.slots * shares)).sum()
    error += (
        calibration
        * copies.settings.num_states
        * math.sqrt(len(copies))
        / (shares / copies.lanes).sum()
    )
    most = most_shots * (copies.share / copies.slots).sum() / (shares @ copies.share)
    free = min(_FREE_SECONDS / (shares @ copies.seconds), _FREE_FRACTION * most)
    return _in_tiers(copies, min(max(error, free), most) * shares)


def _shares(copies: Copies, variances: Floats) -> Floats:
    return np.sqrt(variances / (copies.slots * copies.seconds))


def _in_tiers(copies: Copies, wanted: Floats) -> list[PackedJob]:
    """Round shots to repeats of one job's shot count, with a further job only where it pays."""
    fewest = np.ceil(_MIN_SHOTS / copies.slots)
    wanted = np.maximum(np.minimum(wanted, copies.max_shots / 4), fewest)
    tolerated = max(JOB_SECONDS, _TOLERATED_WASTE * (wanted @ copies.seconds))
    left: Indices = np.arange(len(copies))
    jobs = []
    while len(left):
        even_size = max(wanted[left].mean() / _MEAN_REPEATS, wanted[left].min() / 2)
        size = _twirled(copies, max(even_size, copies.min_shots(wanted[left].max())))
        is_small = wanted[left] < 0.7 * size
        waste = (size - wanted[left[is_small]]) @ copies.seconds[left[is_small]]
        if waste <= tolerated or is_small.all():
            is_small[:] = False
        chosen, left = left[~is_small], left[is_small]
        repeats = np.maximum(np.round(wanted[chosen] / size), np.ceil(fewest[chosen] / size))
        jobs += copies.pack(chosen, repeats.astype(np.int64), size)
    return jobs


def _twirled(copies: Copies, shots: float) -> int:
    return math.prod(copies.settings.twirls(math.ceil(shots)))
