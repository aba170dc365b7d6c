"""Cross-validate paths of rules, and choose the simplest model that held-out rows confirm."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from joblib import Parallel, delayed
from scipy.special import ndtr, stdtrit

from ..._utils.arrays import Floats
from ..dataset import Dataset, Fold, are_few_and_large
from ..link import Link
from .packed import END, Rules
from .polynomial import Polynomial
from .rule_path import RulePath
from .rule_search import SearchSpace, Style, num_steps

PENALTIES = 0.5 * 0.75 ** np.arange(32)
MAX_RULES = 2000
_FOLDS = 5
_ENOUGH_VALIDATION_ROWS = 2000
_STEPS_PER_TASK = 2
_PATIENCE = 4
_RULES_BEFORE_GIVING_UP = 64
_LARGE_RULES, _WORTH_A_LARGE_STEP = 300, 0.01
_TOLERANCE = 0.04
_GROUPS_TO_COMPARE = 4  # the spread of fewer tells nothing
# The standard errors by which held-out rows must favour a model over the simpler kind.
_FOR_ANY_EFFECT, _FOR_AGREEMENT, _FOR_A_LINK = 3.0, 2.5, 1.0
_FOR_INTERACTIONS = {False: 1.5, True: 0.5}  # behind a link, a few large targets widen the error


@dataclass(frozen=True, eq=False)
class Trial:
    """One style and link at one penalty, on every fold.

    Attributes:
        style: The shape of the penalty.
        link: What turns the polynomials' values into real targets, or None.
        steps: How many of ``PENALTIES`` led here; 0 is the constant model.
        models: For each fold, a polynomial for each output.
        scores: Their values on the held-out rows, fold after fold, shaped (rows, outputs).
        residuals: The targets of those rows, less the predictions.
        error: Their mean square, as a fraction of the targets' variance.
    """

    style: Style
    link: Link | None
    steps: int
    models: Sequence[list[Polynomial]]
    scores: Floats
    residuals: Floats
    error: float

    @cached_property
    def rules(self) -> list[Rules]:
        """For each output, the rules of all folds."""
        by_output = zip(*self.models, strict=True)
        return [np.concatenate([model.rules for model in models]) for models in by_output]

    @property
    def size(self) -> float:
        """The mean number of rules in a fold."""
        return sum(map(len, self.rules)) / len(self.models)

    @cached_property
    def is_additive(self) -> bool:
        """Whether every rule reads one bit."""
        return self.style.max_steps == 1 or all(
            (num_steps(rules) == 1).all() for rules in self.rules
        )


class _FoldPath:
    """A path on most of the rows, scored on the others."""

    def __init__(self, path: RulePath, test: Dataset) -> None:
        self._path, self._columns, self._num_rows = path, test.packed, len(test)

    def advance(
        self, penalties: Floats
    ) -> tuple["_FoldPath", list[list[Polynomial]], list[Floats]]:
        """Return itself, as it may be in another process, and each step's model and scores."""
        models = [self._path.advance(penalty) for penalty in penalties]
        scores = [
            np.column_stack([output.values(self._columns, self._num_rows) for output in model])
            for model in models
        ]
        return self, models, scores


class CrossValidation:
    """The folds of a data set, and the trials on them that may still be chosen.

    Attributes:
        folds: Stratified fifths of the rows; fewer than five where rows or outputs are many.
        held_out: Their held-out rows, fold after fold.
    """

    def __init__(
        self, data: Dataset, space: SearchSpace, rng: np.random.Generator, parallel: Parallel
    ) -> None:
        self._data, self._space, self._rng, self._parallel = data, space, rng, parallel
        self._has_few_groups = are_few_and_large(data.num_observations, len(data))
        most = max(math.ceil(12 / data.targets.shape[1]), 2 * self._has_few_groups)
        count = min(most, data.enough_folds(_FOLDS, _ENOUGH_VALIDATION_ROWS))
        self.folds: list[Fold] = data.folds(1 / _FOLDS, count, rng)
        self.held_out = data.take(
            np.concatenate([fold.rows for fold in self.folds]),
            np.concatenate([fold.test.weights for fold in self.folds]),
        )
        squares = ((data.targets - data.mean) ** 2).sum(axis=1)
        self._variance = np.average(squares, weights=data.weights)
        constants = [fold.train.best_constants() for fold in self.folds]
        no_rules = np.full((0, space.max_degree), END)
        models = [[Polynomial(no_rules, np.zeros(0), value) for value in row] for row in constants]
        scores = np.repeat(constants, [len(fold.test) for fold in self.folds], axis=0)
        self._constant = self._trial(Style(0, 0, 0, 0, 1), None, 0, models, scores)
        self._trials = [self._constant]

    @property
    def lowest_error(self) -> float:
        """The least error of any trial so far."""
        return min(trial.error for trial in self._trials)

    @property
    def is_solved(self) -> bool:
        """Whether some trial with no link leaves next to no error."""
        return any(self._solves(trial) for trial in self._trials if not trial.link)

    def run(self, styles: Sequence[Style], hints: Rules, link: Link | None = None) -> Trial:
        """Weaken each style's penalty on all folds in step, until that stops helping.

        Returns:
            The trial of this run that has the lowest error.
        """
        running = {
            style: [
                _FoldPath(
                    RulePath(
                        fold.train,
                        self._space,
                        style,
                        [hints] * len(self._data.mean),
                        self._rng,
                        link,
                    ),
                    fold.test,
                )
                for fold in self.folds
            ]
            for style in styles
        }
        errors: dict[Style, list[float]] = {style: [] for style in styles}
        lowest = self._constant
        for start in range(0, len(PENALTIES), _STEPS_PER_TASK):
            penalties = PENALTIES[start : start + _STEPS_PER_TASK]
            paths = (path for group in running.values() for path in group)
            results = iter(self._parallel(delayed(path.advance)(penalties) for path in paths))
            for style in list(running):
                advanced, models, scores = zip(*(next(results) for _ in self.folds), strict=True)
                running[style] = list(advanced)
                for step in range(len(penalties)):
                    pooled = np.concatenate([fold[step] for fold in scores])
                    trial = self._trial(
                        style, link, start + step + 1, [fold[step] for fold in models], pooled
                    )
                    errors[style].append(trial.error)
                    self._trials.append(trial)
                    lowest = trial if trial.error < lowest.error else lowest
                if self._has_finished(errors[style], trial):
                    del running[style]
            self._trials = [trial for kind in self._kinds().values() for trial in self._tied(kind)]
            if not running or self._solves(lowest):
                break
        return lowest

    def choice(self) -> Trial:
        """Return the smallest trial that ties for best, of the simplest kind that is not beaten."""
        kinds = self._kinds()
        best = {kind: min(trials, key=lambda trial: trial.error) for kind, trials in kinds.items()}
        finalists = []
        for has_link in (False, True):
            additive, interacting = best.get((has_link, True)), best.get((has_link, False))
            if interacting and (
                not additive or self._beats(interacting, additive, _FOR_INTERACTIONS[has_link])
            ):
                finalists.append(interacting)
            elif additive:
                finalists.append(additive)
        winner = finalists[-1 if self._beats(finalists[-1], finalists[0], _FOR_A_LINK) else 0]
        # Clark and West's test for nested models: do the predictions move towards the targets?
        if not self._gains(
            self._constant, winner, lambda a, b: ((a - b) * a, (a - b) * b), _FOR_ANY_EFFECT
        ):
            return self._constant
        rivals = kinds[winner.link is not None, winner.is_additive]
        return min(rivals, key=lambda trial: (trial.size, trial.error))

    def _trial(
        self,
        style: Style,
        link: Link | None,
        steps: int,
        models: list[list[Polynomial]],
        scores: Floats,
    ) -> Trial:
        held_out = self.held_out
        residuals = held_out.targets - (link or held_out.predictions)(scores)
        error = np.average((residuals**2).sum(axis=1), weights=held_out.weights) / self._variance
        return Trial(style, link, steps, models, scores, residuals, float(error))

    def _kinds(self) -> dict[tuple[bool, bool], list[Trial]]:
        kinds: dict[tuple[bool, bool], list[Trial]] = {}
        for trial in self._trials:
            kinds.setdefault((trial.link is not None, trial.is_additive), []).append(trial)
        return kinds

    def _beats(self, trial: Trial, simpler: Trial, margin: float) -> bool:
        return simpler.error > self._as_good_as(trial.error) and self._gains(
            simpler, trial, lambda a, b: (a**2 - b**2,) * 2, margin
        )

    def _gains(
        self,
        old: Trial,
        new: Trial,
        gain_and_noise: Callable[[Floats, Floats], Sequence[Floats]],
        margin: float,
    ) -> bool:
        """Return whether the mean gain is above ``margin`` standard errors of the mean noise."""

        def is_above(
            data: Dataset, residuals: Sequence[Floats], errors: float | None = None
        ) -> bool:
            gain, noise = (part.sum(axis=1) for part in gain_and_noise(*residuals))
            # Student's t, with half the degrees of freedom because the folds share training rows.
            errors = errors or stdtrit(max(1, data.num_observations / 2), ndtr(margin))
            mean = np.average(gain, weights=self.held_out.weights)
            return bool(mean > errors * data.standard_error(self.folds, noise))

        data, residuals = self._data, (old.residuals, new.residuals)
        if (found := is_above(data, residuals)) or not self._has_few_groups:
            return found
        # A few groups can still confirm what the rows within them show, if they roughly agree.
        centred = list(map(self.held_out.within_groups, residuals))
        by_rows = replace(data, groups=np.arange(len(data)))
        return is_above(by_rows, centred) and (
            data.num_observations < _GROUPS_TO_COMPARE
            or is_above(data, centred, min(margin, _FOR_AGREEMENT))
        )

    def _has_finished(self, errors: list[float], latest: Trial) -> bool:
        num_rows, num_outputs = self._data.targets.shape
        size = latest.size / num_outputs**0.5
        if size > min(MAX_RULES, max(num_rows, 200)):
            return True
        # A large model's last refinements cost most; for a classifier they change few labels.
        worth = _WORTH_A_LARGE_STEP * (errors[-1] if self._data.loss == "squared_error" else 1)
        gain = min(errors[:-2], default=math.inf) - min(errors[-2:])
        if size > _LARGE_RULES and gain < worth * size / _LARGE_RULES:
            return True
        # While the model is small, a plateau is cheap to cross and often hides an interaction.
        if latest.style.max_steps == 1:
            is_flat = min(errors) / self._constant.error > 0.99 and errors[-1] < 1.02 * errors[0]
            patience, is_small = 2, size < 1 or is_flat
        else:
            patience, is_small = _PATIENCE, size < min(_RULES_BEFORE_GIVING_UP, num_rows / 4)
        if len(errors) <= patience or is_small:
            return False
        before, now = min(errors[:-patience]), min(errors[-patience:])
        # A path that would not catch up with the best in twice as many steps again is left.
        is_behind = patience > 2 and now - 2 * (before - now) > self.lowest_error
        return is_behind or before <= self._as_good_as(now)

    def _solves(self, trial: Trial) -> bool:
        return trial.error < self._as_good_as(0.0) / 2

    def _as_good_as(self, error: float) -> float:
        """Return the error that counts as a tie; the margin is least near perfect and useless."""
        negligible = 2e-6 if self._data.loss == "squared_error" else 3e-3
        return error + max(_TOLERANCE * error, negligible) * max(1 - error, 0.01) ** 2

    def _tied(self, trials: list[Trial]) -> list[Trial]:
        limit = self._as_good_as(min(trial.error for trial in trials))
        return [trial for trial in trials if trial.error <= limit]
