"""Grow a sparse Fourier polynomial on data, with its size and penalty chosen by validation."""

import math
from dataclasses import dataclass

import numpy as np
from joblib import Parallel, delayed
from scipy.special import expit, softmax

from ..._utils.arrays import Floats, Indices, Seed
from .packed import Rules, pack_columns
from .parity_search import SCAN_BUDGET, parity_rules, strong_terms
from .polynomial import Polynomial
from .rule_path import Problem, RulePath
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
    problem: Problem, *, max_degree: int, seed: Seed = None, n_jobs: int | None = None
) -> Growth:
    """Fit each output with conjunctions and parities of at most ``max_degree`` bits.

    Real targets should be standardised. The result does not depend on ``n_jobs``.
    """
    rng = np.random.default_rng(seed)
    hints, num_outputs = parity_rules([], max_degree), problem.targets.shape[1]
    if not np.ptp(problem.targets, axis=0).any():
        constants = problem.best_constants()
        return Growth([Polynomial(hints, np.zeros(0), value) for value in constants], None)

    if len(problem.bits) < MIN_ROWS_TO_VALIDATE:
        # So few rows cannot spare any. Unless a parity stands out, shrunk rules guess best.
        hints = _parities(problem, problem.targets, max_degree, rng)
        style = STYLES[0] if len(hints) else STYLES[1]
        best = _Trial(
            style, [hints] * num_outputs, _STEPS_WITHOUT_VALIDATION, 0, math.nan, np.zeros(0)
        )
    else:
        folds = validation_folds(problem, rng)
        held_out = problem.rows(np.concatenate(folds))
        with Parallel(n_jobs=n_jobs, prefer="threads") as parallel:
            trials = _validate(problem, folds, hints, rng, parallel)
            for _ in range(_MAX_PARITY_SCANS):
                best = _simplest(trials, problem)
                if _is_solved(best.error, problem):
                    break
                # Growth follows low-order signal, which a parity of many bits does not give.
                missed = _parities(held_out, best.residuals, max_degree, rng)
                widened = np.unique(np.concatenate([hints, missed]), axis=0)
                if len(widened) == len(hints):
                    break
                hints = widened
                trials += _validate(problem, folds, hints, rng, parallel)
        best = _simplest(trials, problem)

    # The search is random, so the last fit is told what the folds found.
    path = RulePath(problem, best.style, best.rules, _draw_seed(rng))
    for penalty in PENALTIES[: best.steps]:
        polynomials = path.advance(penalty)
    if problem.loss == "squared_error":
        columns, pairs = (
            pack_columns(problem.bits),
            zip(polynomials, problem.targets.T, strict=True),
        )
        polynomials = [one.exact_if_close(columns, target) for one, target in pairs]
    return Growth(polynomials, None if math.isnan(best.error) else float(best.error))


def validation_folds(problem: Problem, rng: np.random.Generator) -> list[Indices]:
    """Return stratified fifths of the rows; fewer than five where rows or outputs are many."""
    num_rows, num_outputs = problem.targets.shape
    strata = problem.targets[:, 0] if num_outputs == 1 else problem.targets.argmax(axis=1)
    shuffled = rng.permutation(num_rows)
    ranked = shuffled[np.argsort(strata[shuffled], kind="stable")]
    enough = math.ceil(_ENOUGH_VALIDATION_ROWS * _FOLDS / num_rows)
    count = min(_FOLDS, enough, math.ceil(12 / num_outputs))
    return [np.sort(ranked[fold::_FOLDS]) for fold in range(count)]


def predictions(scores: Floats, loss: str) -> Floats:
    """Turn (rows, outputs) model outputs into estimates of the targets."""
    if loss == "squared_error":
        return scores
    return softmax(scores, axis=1) if loss == "softmax" else expit(scores)


class _Fold:
    """A path on most of the rows, scored on the others."""

    def __init__(self, problem: Problem, held: Indices, style: Style, hints: Rules, seed: int):
        self._path = RulePath(
            problem.without(held), style, [hints] * problem.targets.shape[1], seed
        )
        self._columns = pack_columns(problem.bits[held])
        self._targets, self._loss = problem.targets[held], problem.loss

    def advance(self, penalties: Floats) -> tuple["_Fold", list[list[Rules]], list[Floats]]:
        """Return itself, as it may be in another process, and each step's rules and residuals."""
        rules, residuals = [], []
        for penalty in penalties:
            polynomials = self._path.advance(penalty)
            scores = [one.values(self._columns, len(self._targets)) for one in polynomials]
            residuals.append(self._targets - predictions(np.column_stack(scores), self._loss))
            rules.append([one.rules for one in polynomials])
        return self, rules, residuals


def _validate(
    problem: Problem,
    folds: list[Indices],
    hints: Rules,
    rng: np.random.Generator,
    parallel: Parallel,
) -> list[_Trial]:
    """Weaken each style's penalty on all folds in step, until that stops helping; keep the best."""
    weights = problem.weights[np.concatenate(folds), None] / problem.weights.mean()
    centred = problem.targets - np.average(problem.targets, axis=0, weights=problem.weights)
    variance = np.average((centred**2).sum(axis=1), weights=problem.weights)
    running = {
        style: [_Fold(problem, held, style, hints, _draw_seed(rng)) for held in folds]
        for style in STYLES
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
            if _has_finished(errors[style], size, problem):
                del running[style]
        trials = _tied_for_best(trials, problem)
        if not running or any(_is_solved(trial.error, problem) for trial in trials):
            break
    return trials


def _has_finished(errors: list[float], size: float, problem: Problem) -> bool:
    num_rows, num_outputs = problem.targets.shape
    if size > min(MAX_RULES, max(num_rows, 200)) * num_outputs**0.5:
        return True
    # The last refinements of a large classifier's probabilities cost most and change few labels.
    is_large = problem.loss != "squared_error" and size > _LARGE_RULES * num_outputs**0.5
    if is_large and min(errors[:-2], default=math.inf) - min(errors[-2:]) < _WORTH_A_LARGE_STEP:
        return True
    # While the model is small, a plateau is cheap to cross and often hides an interaction.
    if len(errors) <= _PATIENCE or size < _RULES_BEFORE_GIVING_UP * num_outputs**0.5:
        return False
    return min(errors[:-_PATIENCE]) <= _as_good_as(min(errors[-_PATIENCE:]), problem)


def _is_solved(error: float, problem: Problem) -> bool:
    return error < _as_good_as(0.0, problem) / 2


def _as_good_as(error: float, problem: Problem) -> float:
    """Return the error that counts as a tie: the margin shrinks near perfect and near useless."""
    negligible = 2e-6 if problem.loss == "squared_error" else 3e-3
    return error + max(_TOLERANCE * error * (1 - error), negligible)


def _tied_for_best(trials: list[_Trial], problem: Problem) -> list[_Trial]:
    limit = _as_good_as(min(trial.error for trial in trials), problem)
    return [trial for trial in trials if trial.error <= limit]


def _simplest(trials: list[_Trial], problem: Problem) -> _Trial:
    return min(_tied_for_best(trials, problem), key=lambda trial: (trial.size, trial.error))


def _parities(
    problem: Problem, residuals: Floats, max_degree: int, rng: np.random.Generator
) -> Rules:
    """Return the parities that explain more of the residuals than the best of a scan by chance."""
    (num_rows, num_bits), num_outputs = problem.bits.shape, residuals.shape[1]
    budget = SCAN_BUDGET // num_outputs
    scanned = min(math.log(SCAN_BUDGET), num_bits * math.log(2) + math.log(num_outputs))
    chance = (math.sqrt(2 * scanned) + 0.5) ** 2 / num_rows
    found: list[tuple[int, ...]] = []
    for residual in residuals.T:
        terms = strong_terms(problem.bits, residual, max_degree=max_degree, seed=rng, budget=budget)
        variance = residual.var()
        strong = {term: value for term, value in terms.items() if value**2 > chance * variance}
        # Validating again doubles the time, so a sliver of the residual is not worth it.
        if sum(value**2 for value in strong.values()) > 0.05 * variance:
            found += [term for term in strong if len(term) > 1]
    return parity_rules(found, max_degree)


def _draw_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**63))
