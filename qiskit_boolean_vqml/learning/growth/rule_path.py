"""A penalised fit over all rules, followed from strong penalties to weak ones.

Each step proposes rules for the current residual and takes one proximal Newton step on them and
the rules in use, so the cost follows the size of the polynomial and not the number of subsets.
"""

import numpy as np
from scipy.special import expit

from ..._utils.arrays import Floats
from ..._utils.compiled.jit import kernel
from ..dataset import Dataset
from ..link import Link
from .packed import (
    END,
    Rules,
    Words,
    combine,
    feature_sums,
    fingerprints,
    overlaps,
    row_counts,
    rule_columns,
)
from .polynomial import Polynomial
from .rule_search import RuleSearch, SearchSpace, Style, num_steps

_MIN_NEW_RULES = 48
_MAX_SWEEPS = 25
_SWEEP_TOLERANCE = 0.01


class RulePath:
    """One polynomial per output, fitted at the penalty of the latest call to :meth:`advance`."""

    def __init__(
        self,
        data: Dataset,
        space: SearchSpace,
        style: Style,
        hints: list[Rules],
        rng: np.random.Generator,
        link: Link | None = None,
    ) -> None:
        """Start from constants. Each output always tries its ``hints``."""
        self._search = RuleSearch(data, space, style, len(hints), rng.spawn(1)[0])
        self._style, self._hints, self._loss, self.link = style, hints, data.loss, link
        self._targets = np.ascontiguousarray(data.targets.T)
        self._weights = data.weights / data.weights.sum()
        centred = self._targets - (self._targets @ self._weights)[:, None]
        self._deviations = np.sqrt(centred**2 @ self._weights)
        constants = np.array([link.inverse(data.mean[0])]) if link else data.best_constants()
        self._scores = np.repeat(constants[:, None], len(self._weights), axis=1)
        no_rules = np.full((0, hints[0].shape[1]), END)
        self._frontiers = [no_rules] * len(constants)
        self.polynomials = [Polynomial(no_rules, np.zeros(0), value) for value in constants]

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
        return list(self.polynomials)

    def _update(self, output: int, penalty: float, offset: Floats | float) -> None:
        target, score = self._targets[output], self._scores[output] - offset
        penalty *= self._deviations[output]
        if link := self.link:
            # Quasi-likelihood with variance sqrt(g'): rows near a bound are quieter.
            # The scale makes a penalty admit about as much noise as it does with no link.
            rate = link.derivative(score)
            norm = np.sqrt((self._weights * rate).sum()) + 1e-12

            def residuals_of(scores: Floats) -> Floats:
                return (target - link(scores)) * np.sqrt(np.abs(link.derivative(scores))) / norm

            residual = self._weights * (start := residuals_of(score))
            curvature = self._weights * (np.abs(rate) ** 1.5 / norm + 1e-6)
        elif self._loss == "squared_error":
            residual, curvature = self._weights * (target - score), self._weights
        else:
            probability = expit(score)
            residual = self._weights * (target - probability)
            curvature = self._weights * (probability * (1 - probability) + 1e-6)

        rules, features, factors, gradients = self._working_set(output, residual, penalty)
        _, kept, constant = self.polynomials[output]
        old = np.concatenate([kept, np.zeros(len(rules) - len(kept))])
        features = np.concatenate([features, self._search.columns[-1:]])
        planes, unit = self._search.quantised(curvature)
        hessian = overlaps(features, features, planes, True)
        # Rounding can hide a rare rule's curvature, so rounded sums get one more unit of it.
        means = _centre(hessian, unit, 0.0 if len(planes) == 1 else unit)
        stiffness = np.abs(old) * hessian.diagonal()[:-1] / (penalty * factors)
        absolute = penalty * factors / (1 + self._style.concavity * stiffness)
        squared = 2 * penalty * self._style.ridge * factors**2
        total = residual.sum()
        change = _descend(hessian, gradients - means * total, old, absolute, squared) - old
        shift = total / (unit * hessian[-1, -1]) - (means * change).sum()
        movement = combine(features, np.append(change, shift), len(score))

        def objective(step: float) -> float:
            moved, new = score + step * movement, old + step * change
            if link:  # Simpson's rule gives the change in the loss
                residuals = (
                    start + 4 * residuals_of((score + moved) / 2) + residuals_of(moved)
                    if step
                    else 0
                )
                losses = (score - moved) * residuals / 6
            elif self._loss == "squared_error":
                losses = 0.5 * (moved - target) ** 2
            else:
                losses = np.maximum(moved, 0) + np.log1p(np.exp(-np.abs(moved))) - target * moved
            penalties = absolute * np.abs(new) + 0.5 * squared * new**2
            return float((self._weights * losses).sum() + penalties.sum())

        before = objective(0.0) + 1e-15
        step = next((0.5**k for k in range(30) if objective(0.5**k) <= before), 0.0)
        new = old + step * change
        self._scores[output] += step * movement
        used = new != 0
        self.polynomials[output] = Polynomial(rules[used], new[used], constant + step * shift)

    def _working_set(
        self, output: int, residual: Floats, penalty: float
    ) -> tuple[Rules, Words, Floats, Floats]:
        """Return the rules in use, then the candidates that are about to become non-zero."""
        search, active = self._search, self.polynomials[output].rules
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
        factors, gradients = search.penalty_factors(rules, counts), feature_sums(features, residual)
        # Of rules that agree on every row, only the one in use or the shortest may enter.
        _, first = np.unique(fingerprints(features, search.columns[-1]), return_index=True)
        violations = np.zeros(len(rules))
        violations[first] = (np.abs(gradients - residual.mean() * counts) / factors)[first]
        violations[: len(active)] = np.inf
        chosen = np.argsort(-violations, kind="stable")[: len(active) + count]
        chosen = chosen[violations[chosen] > 0.9 * penalty]
        return rules[chosen], features[chosen], factors[chosen], gradients[chosen]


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
    hessian: Floats, gradients: Floats, start: Floats, absolute: Floats, squared: Floats
) -> Floats:
    """Solve an elastic net by coordinate descent; overwrites ``gradients``."""
    values = start.copy()
    for _ in range(_MAX_SWEEPS):
        largest = 0.0
        for j in range(len(values)):
            row = hessian[j]
            partial = gradients[j] + row[j] * values[j]
            size = max(abs(partial) - absolute[j], 0.0) / (row[j] + squared[j])
            new = size if partial > 0 else -size
            change = new - values[j]
            if change != 0:
                values[j] = new
                for i in range(len(values)):
                    gradients[i] -= change * row[i]
                largest = max(largest, abs(change) * (row[j] + squared[j]) / absolute[j])
        if largest < _SWEEP_TOLERANCE:
            break
    return values
