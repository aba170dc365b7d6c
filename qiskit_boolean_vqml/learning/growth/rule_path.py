"""A penalised fit over all rules, followed from strong penalties to weak ones.

Each step proposes rules for the current residual and takes one proximal Newton step on them and
the rules in use, so the cost follows the size of the polynomial and not the number of subsets.
"""

import numpy as np
from scipy.special import expit

from ..._utils.arrays import Floats
from ..._utils.compiled.jit import kernel
from ..dataset import Dataset
from .packed import END, Rules, Words, combine, feature_sums, fingerprints, overlaps, rule_columns
from .polynomial import Polynomial
from .rule_search import RuleSearch, Style, num_steps, row_counts

_MIN_NEW_RULES = 48
_MAX_SWEEPS = 25
_SWEEP_TOLERANCE = 0.01


class RulePath:
    """One polynomial per output, fitted at the penalty of the latest call to :meth:`advance`."""

    def __init__(self, data: Dataset, style: Style, hints: list[Rules], seed: int) -> None:
        """Start from constants. An output always tries its ``hints``, whose width caps a rule."""
        rng = np.random.default_rng(seed)
        self._search = RuleSearch(data.bits, style, hints[0].shape[1], len(hints), rng)
        self._style, self._hints, self._loss = style, hints, data.loss
        self._targets = np.ascontiguousarray(data.targets.T)
        self._shares = data.weights / data.weights.sum()
        centred = self._targets - (self._targets @ self._shares)[:, None]
        self._deviations = np.sqrt(centred**2 @ self._shares)
        constants = data.best_constants()
        self._scores = np.repeat(constants[:, None], len(self._shares), axis=1)
        no_rules = np.full((0, hints[0].shape[1]), END)
        self._frontiers = [no_rules] * len(constants)
        self._polynomials = [Polynomial(no_rules, np.zeros(0), value) for value in constants]

    def advance(self, penalty: float) -> list[Polynomial]:
        """Update each output in turn, with ``penalty`` in units of its target's deviation."""
        coupled = self._loss == "softmax"
        if coupled:
            odds = np.exp(self._scores - (largest := self._scores.max(axis=0)))
            total = odds.sum(axis=0)
        for output in np.flatnonzero(self._deviations > 1e-12).tolist():
            if coupled:
                # With the other classes held still, a softmax is a logistic model with an offset.
                others = np.maximum(total - odds[output], 1e-16 * total)
                self._update(output, penalty, np.log(others) + largest)
                odds[output] = np.exp(self._scores[output] - largest)
                total = others + odds[output]
            else:
                self._update(output, penalty, 0.0)
        return list(self._polynomials)

    def _update(self, output: int, penalty: float, offset: Floats | float) -> None:
        target, score = self._targets[output], self._scores[output] - offset
        penalty *= self._deviations[output]
        if self._loss == "squared_error":
            residual, curvature = self._shares * (target - score), self._shares
        else:
            chance = expit(score)
            residual = self._shares * (target - chance)
            curvature = self._shares * (chance * (1 - chance) + 1e-6)

        rules, features, prices, slopes = self._working_set(output, residual, penalty)
        _, kept, constant = self._polynomials[output]
        old = np.concatenate([kept, np.zeros(len(rules) - len(kept))])
        features = np.concatenate([features, self._search.columns[-1:]])
        planes, unit = self._search.quantised(curvature)
        hessian = overlaps(features, features, planes, True)
        # Rounding can hide a rare rule's curvature, so rounded sums get one more unit of it.
        means = _centre(hessian, unit, 0.0 if len(planes) == 1 else unit)
        stiffness = np.abs(old) * hessian.diagonal()[:-1] / (penalty * prices)
        absolute = penalty * prices / (1 + self._style.relief * stiffness)
        squared = 2 * penalty * self._style.ridge * prices**2
        pull = residual.sum()
        change = _descend(hessian, slopes - means * pull, old, absolute, squared) - old
        shift = pull / (unit * hessian[-1, -1]) - (means * change).sum()
        movement = combine(features, np.append(change, shift), len(score))

        def objective(stride: float) -> float:
            moved, new = score + stride * movement, old + stride * change
            if self._loss == "squared_error":
                losses = 0.5 * (moved - target) ** 2
            else:
                losses = np.maximum(moved, 0) + np.log1p(np.exp(-np.abs(moved))) - target * moved
            penalties = absolute * np.abs(new) + 0.5 * squared * new**2
            return float((self._shares * losses).sum() + penalties.sum())

        before = objective(0.0) + 1e-15
        stride = next((0.5**k for k in range(30) if objective(0.5**k) <= before), 0.0)
        new = old + stride * change
        self._scores[output] += stride * movement
        used = new != 0
        self._polynomials[output] = Polynomial(rules[used], new[used], constant + stride * shift)

    def _working_set(
        self, output: int, residual: Floats, penalty: float
    ) -> tuple[Rules, Words, Floats, Floats]:
        """Return the rules in use, then the candidates that are about to pay for themselves."""
        search, active = self._search, self._polynomials[output].rules
        count = max(_MIN_NEW_RULES, len(active) // 2)
        candidates, self._frontiers[output] = search.propose(
            residual, active, self._frontiers[output], count
        )
        candidates = np.concatenate([self._hints[output], candidates])
        rules = np.concatenate(
            [active, candidates[np.argsort(num_steps(candidates), kind="stable")]]
        )
        features = rule_columns(rules, search.columns)
        counts = row_counts(features)
        prices, slopes = search.prices(rules, counts), feature_sums(features, residual)
        # Of rules that agree on every row, only the one in use or the shortest may enter.
        _, first = np.unique(fingerprints(features, search.columns[-1]), return_index=True)
        merits = np.zeros(len(rules))
        merits[first] = (np.abs(slopes - residual.mean() * counts) / prices)[first]
        merits[: len(active)] = np.inf
        chosen = np.argsort(-merits, kind="stable")[: len(active) + count]
        chosen = chosen[merits[chosen] > 0.9 * penalty]
        return rules[chosen], features[chosen], prices[chosen], slopes[chosen]


@kernel
def _centre(hessian: Floats, unit: float, damping: float) -> Floats:
    """Scale the Hessian and eliminate the constant, its last row; return the features' means."""
    size = len(hessian) - 1
    means = np.empty(size)
    for j in range(size):
        means[j] = hessian[size, j] / hessian[size, size]
    for i in range(size):
        row, weight = hessian[i], hessian[i, size]
        for j in range(size):
            row[j] = unit * (row[j] - weight * means[j])
        row[i] += damping
    return means


@kernel
def _descend(
    hessian: Floats, slopes: Floats, start: Floats, absolute: Floats, squared: Floats
) -> Floats:
    """Minimise a quadratic with a penalty of its own on each coordinate; overwrites ``slopes``."""
    values = start.copy()
    for _ in range(_MAX_SWEEPS):
        largest = 0.0
        for j in range(len(values)):
            row = hessian[j]
            pull = slopes[j] + row[j] * values[j]
            size = max(abs(pull) - absolute[j], 0.0) / (row[j] + squared[j])
            new = size if pull > 0 else -size
            change = new - values[j]
            if change != 0:
                values[j] = new
                for i in range(len(values)):
                    slopes[i] -= change * row[i]
                largest = max(largest, abs(change) * (row[j] + squared[j]) / absolute[j])
        if largest < _SWEEP_TOLERANCE:
            break
    return values
