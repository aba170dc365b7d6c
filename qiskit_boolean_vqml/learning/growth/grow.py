"""Grow a sparse Fourier polynomial on data, with its size and penalty chosen by validation."""

import math
from dataclasses import dataclass

import numpy as np
from joblib import Parallel, delayed

from ..._utils.arrays import Floats, Seed
from ..dataset import Dataset, Fold
from .packed import Rules, pack_columns
from .parity_search import SCAN_BUDGET, parity_rules, strong_terms
from .polynomial import Polynomial
from .rule_path import RulePath
from .rule_search import Style

# Few, nearly unshrunk rules suit a target that obeys rules; many shrunk ones suit a diffuse one.
STYLES = (
    Style(ridge=0.1, relief=1.0, rarity=0.95, per_step=0.1),
    Style(ridge=1.5, relief=0.1, rarity=0.3, per_step=0.8),
)
PENALTIES = 0.5 * 0.75 ** np.arange(32)
MAX_RULES = 2000
MIN_ROWS_TO_VALIDATE = 20
_FOLDS = 5
_ENOUGH_VALIDATION_ROWS = 2000
_STEPS_WITHOUT_VALIDATION = 18
_STEPS_PER_TASK = 2
_PATIENCE = 4
_RULES_BEFORE_GIVING_UP = 64
_LARGE_RULES, _WORTH_A_LARGE_STEP = 300, 0.01
_TOLERANCE = 0.04
_MAX_PARITY_SCANS = 3


@dataclass(frozen=True)
class Growth:
    """A grown model.

    Attributes:
        polynomials: One for each output.
        validation_error: The held-out squared error (of probabilities, for classes) as a share of
            the targets' variance, or None if nothing was held out.
    """

    polynomials: list[Polynomial]
    validation_error: float | None


@dataclass(frozen=True)
class _Trial:
    """One style at one penalty, pooled over the folds."""

    style: Style
    rules: list[Rules]
    steps: int
    size: float
    error: float
    residuals: Floats


def grow_polynomials(
    data: Dataset, *, max_degree: int, seed: Seed = None, n_jobs: int | None = None
) -> Growth:
    """Fit each output with conjunctions and parities of at most ``max_degree`` bits.

    Real targets should be standardised. The result does not depend on ``n_jobs``.
    """
    rng = np.random.default_rng(seed)
    hints, num_outputs = parity_rules([], max_degree), data.targets.shape[1]
    if not np.ptp(data.targets, axis=0).any():
        constants = data.best_constants()
        return Growth([Polynomial(hints, np.zeros(0), value) for value in constants], None)

    if data.observations.counts.sum() < MIN_ROWS_TO_VALIDATE:
        # So few rows cannot spare any. Unless a parity stands out, shrunk rules guess best.
        hints = _parities(data, data.targets, max_degree, rng)
        style = STYLES[0] if len(hints) else STYLES[1]
        best = _Trial(
            style, [hints] * num_outputs, _STEPS_WITHOUT_VALIDATION, 0, math.nan, np.zeros(0)
        )
    else:
        folds = data.folds(
            1 / _FOLDS,
            min(
                _FOLDS,
                math.ceil(_ENOUGH_VALIDATION_ROWS * _FOLDS / len(data)),
                math.ceil(12 / num_outputs),
            ),
            rng,
        )
        held_out = data.take(np.concatenate([fold.rows for fold in folds]))
        with Parallel(n_jobs=n_jobs, prefer="threads") as parallel:
            trials = _validate(data, folds, hints, rng, parallel)
            for _ in range(_MAX_PARITY_SCANS):
                best = _simplest(trials, data)
                if _is_solved(best.error, data):
                    break
                # Growth follows low-order signal, which a parity of many bits does not give.
                missed = _parities(held_out, best.residuals, max_degree, rng)
                widened = np.unique(np.concatenate([hints, missed]), axis=0)
                if len(widened) == len(hints):
                    break
                hints = widened
                trials += _validate(data, folds, hints, rng, parallel)
        best = _simplest(trials, data)

    # The search is random, so the last fit is told what the folds found.
    path = RulePath(data, best.style, best.rules, _draw_seed(rng))
    for penalty in PENALTIES[: best.steps]:
        polynomials = path.advance(penalty)
    if data.loss == "squared_error":
        columns, pairs = (
            pack_columns(data.bits),
            zip(polynomials, data.targets.T, strict=True),
        )
        polynomials = [one.exact_if_close(columns, target) for one, target in pairs]
    return Growth(polynomials, None if math.isnan(best.error) else float(best.error))


class _Fold:
    """A path on most of the rows, scored on the others."""

    def __init__(self, fold: Fold, style: Style, hints: Rules, seed: int):
        self._path = RulePath(fold.train, style, [hints] * fold.train.targets.shape[1], seed)
        self._columns, self._test = pack_columns(fold.test.bits), fold.test

    def advance(self, penalties: Floats) -> tuple["_Fold", list[list[Rules]], list[Floats]]:
        """Return itself, as it may be in another process, and each step's rules and residuals."""
        rules, residuals = [], []
        for penalty in penalties:
            polynomials = self._path.advance(penalty)
            scores = [one.values(self._columns, len(self._test)) for one in polynomials]
            residuals.append(self._test.targets - self._test.predictions(np.column_stack(scores)))
            rules.append([one.rules for one in polynomials])
        return self, rules, residuals


def _validate(
    data: Dataset,
    folds: list[Fold],
    hints: Rules,
    rng: np.random.Generator,
    parallel: Parallel,
) -> list[_Trial]:
    """Weaken each style's penalty on all folds in step, until that stops helping; keep the best."""
    weights = np.concatenate([fold.test.weights for fold in folds])[:, None] / data.weights.mean()
    centred = data.targets - np.average(data.targets, axis=0, weights=data.weights)
    variance = np.average((centred**2).sum(axis=1), weights=data.weights)
    running = {
        style: [_Fold(fold, style, hints, _draw_seed(rng)) for fold in folds] for style in STYLES
    }
    errors: dict[Style, list[float]] = {style: [] for style in STYLES}
    trials: list[_Trial] = []
    for start in range(0, len(PENALTIES), _STEPS_PER_TASK):
        penalties = PENALTIES[start : start + _STEPS_PER_TASK]
        tasks = [delayed(fold.advance)(penalties) for group in running.values() for fold in group]
        results = iter(parallel(tasks))
        for style in list(running):
            advanced, rules, residuals = zip(*(next(results) for _ in folds), strict=True)
            running[style] = list(advanced)
            for step in range(len(penalties)):
                found = list(map(np.concatenate, zip(*(own[step] for own in rules), strict=True)))
                size = sum(map(len, found)) / len(folds)
                pooled = np.concatenate([own[step] for own in residuals])
                error = (weights * pooled**2).sum() / weights.sum() / variance
                errors[style].append(error)
                trials.append(_Trial(style, found, start + step + 1, size, error, weights * pooled))
            if _has_finished(errors[style], size, data):
                del running[style]
        trials = _tied_for_best(trials, data)
        if not running or any(_is_solved(trial.error, data) for trial in trials):
            break
    return trials


def _has_finished(errors: list[float], size: float, data: Dataset) -> bool:
    num_rows, num_outputs = data.targets.shape
    if size > min(MAX_RULES, max(num_rows, 200)) * num_outputs**0.5:
        return True
    # The last refinements of a large classifier's probabilities cost most and change few labels.
    is_large = data.loss != "squared_error" and size > _LARGE_RULES * num_outputs**0.5
    if is_large and min(errors[:-2], default=math.inf) - min(errors[-2:]) < _WORTH_A_LARGE_STEP:
        return True
    # While the model is small, a plateau is cheap to cross and often hides an interaction.
    if len(errors) <= _PATIENCE or size < _RULES_BEFORE_GIVING_UP * num_outputs**0.5:
        return False
    return min(errors[:-_PATIENCE]) <= _as_good_as(min(errors[-_PATIENCE:]), data)


def _is_solved(error: float, data: Dataset) -> bool:
    return error < _as_good_as(0.0, data) / 2


def _as_good_as(error: float, data: Dataset) -> float:
    """Return the error that counts as a tie: the margin shrinks near perfect and near useless."""
    negligible = 2e-6 if data.loss == "squared_error" else 3e-3
    return error + max(_TOLERANCE * error * (1 - error), negligible)


def _tied_for_best(trials: list[_Trial], data: Dataset) -> list[_Trial]:
    limit = _as_good_as(min(trial.error for trial in trials), data)
    return [trial for trial in trials if trial.error <= limit]


def _simplest(trials: list[_Trial], data: Dataset) -> _Trial:
    return min(_tied_for_best(trials, data), key=lambda trial: (trial.size, trial.error))


def _parities(data: Dataset, residuals: Floats, max_degree: int, rng: np.random.Generator) -> Rules:
    """Return the parities that explain more of the residuals than the best of a scan by chance."""
    (num_rows, num_bits), num_outputs = data.bits.shape, residuals.shape[1]
    budget = SCAN_BUDGET // num_outputs
    scanned = min(math.log(SCAN_BUDGET), num_bits * math.log(2) + math.log(num_outputs))
    chance = (math.sqrt(2 * scanned) + 0.5) ** 2 / num_rows
    found: list[tuple[int, ...]] = []
    for residual in residuals.T:
        terms = strong_terms(data.bits, residual, max_degree=max_degree, seed=rng, budget=budget)
        variance = residual.var()
        strong = {term: value for term, value in terms.items() if value**2 > chance * variance}
        # Validating again doubles the time, so a sliver of the residual is not worth it.
        if sum(value**2 for value in strong.values()) > 0.05 * variance:
            found += [term for term in strong if len(term) > 1]
    return parity_rules(found, max_degree)


def _draw_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**63))
