"""Grow a sparse Fourier polynomial on data, with its size and penalty chosen by validation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from joblib import Parallel

from ..._utils.arrays import Floats, Seed
from ..dataset import Dataset
from ..link import Link, fit_link
from .packed import Rules
from .parity_search import SCAN_BUDGET, parity_rules, strong_terms
from .polynomial import Polynomial
from .rule_path import RulePath
from .rule_search import SearchSpace, Style
from .trials import PENALTIES, CrossValidation, Trial
from .truth_tables import is_truth_table

# Few, nearly unshrunk rules suit a target that obeys rules; many shrunk ones suit a diffuse one.
SHARP = Style(ridge=0.1, concavity=1.0, scaling=1.0, per_step=0.1)
DIFFUSE = Style(ridge=1.5, concavity=0.1, scaling=0.25, per_step=0.75)
# Thresholds in a tail hold on few rows, and must not be penalised away.
DIFFUSE_ORDERED = DIFFUSE._replace(ridge=2.0, scaling=0.75)
ADDITIVE = DIFFUSE._replace(ridge=10.0, max_steps=1)
# Behind a link the main effects are large, and shrinking them would call for false interactions.
LINKED = (
    SHARP._replace(single=0.25),
    Style(ridge=3.0, concavity=0.1, scaling=0.5, per_step=0.25, max_steps=4, single=0.5),
)
_MAX_PARITY_SCANS = 3
_SCANNED_THRESHOLDS = 7
_SMALL_TABLE = 20
_WITHIN_REACH = 1.5
_LINK_ROUNDS, _WORTH_A_LINK, _MIN_ROWS_FOR_A_LINK = 2, 0.02, 50


class FoldModel(NamedTuple):
    """What the chosen settings gave on one validation fold.

    Attributes:
        polynomials: One for each output, fitted to the other rows.
        held_out: The rows that they were scored on.
    """

    polynomials: list[Polynomial]
    held_out: Dataset


@dataclass(frozen=True)
class Growth:
    """A grown model.

    Attributes:
        polynomials: One for each output.
        validation_error: The held-out squared error (of probabilities, for classes) as a fraction
            of the targets' variance, or None if nothing was held out.
        link: What turns the polynomial's values into the targets, or None for the loss's own.
        folds: The models that gave ``validation_error``.
    """

    polynomials: list[Polynomial]
    validation_error: float | None = None
    link: Link | None = None
    folds: tuple[FoldModel, ...] = ()


def grow_polynomials(
    data: Dataset,
    *,
    max_degree: int,
    ordered: Sequence[Sequence[int]] = (),
    with_link: bool = False,
    seed: Seed = None,
    n_jobs: int | None = None,
) -> Growth:
    """Fit each output with an elastic net over conjunctions and parities of the bits.

    Args:
        data: The rows. Real targets should be standardised.
        max_degree: The most bits in a rule.
        ordered: Groups of bits that are increasing thresholds on one column.
        with_link: Whether one real target may get a link.
        seed: Fixes the result.
        n_jobs: The number of joblib workers for the folds. It never changes the result.

    Returns:
        The simplest model that held-out rows confirm, refitted on all rows.
    """
    rng, space = np.random.default_rng(seed), SearchSpace(data.bits.shape[1], max_degree, ordered)
    if len(data.merged[0]) < _SMALL_TABLE and is_truth_table(data):
        hints = [parity_rules([], max_degree)] * len(data.mean)
        return Growth(_followed(RulePath(data, space, SHARP, hints, rng), len(PENALTIES), data))
    data = data.without_copies()
    if not np.ptp(data.targets, axis=0).any():
        no_rules = parity_rules([], max_degree)
        return Growth([Polynomial(no_rules, np.zeros(0), value) for value in data.best_constants()])

    with Parallel(n_jobs=n_jobs, prefer="threads") as parallel:
        validation = CrossValidation(data, space, rng, parallel)
        with_link &= data.loss == "squared_error" and len(data.mean) == 1
        _search(validation, space, with_link and data.num_observations >= _MIN_ROWS_FOR_A_LINK, rng)
    best = validation.choice()
    # The search is random, so the last fit is told what the folds found.
    style = best.style._replace(max_steps=1) if best.is_additive else best.style
    path = RulePath(data, space, style, best.rules, rng, best.link)
    folds = tuple(map(FoldModel, best.models, (fold.test for fold in validation.folds)))
    polynomials = _followed(path, best.steps, data)
    if style.concavity == SHARP.concavity and not validation.is_solved:
        # Among nearly unshrunk rules, one below half a standard error is noise.
        least = 0.5 * math.sqrt(best.error / data.effective_size)
        polynomials = [polynomial.without_weak(data.packed, least) for polynomial in polynomials]
    return Growth(polynomials, best.error, best.link, folds)


def _followed(path: RulePath, steps: int, data: Dataset) -> list[Polynomial]:
    """Return the path's polynomials after some steps, unshrunk if that makes them exact."""
    for penalty in PENALTIES[:steps]:
        path.advance(penalty)
    if data.loss != "squared_error" or path.link:
        return path.polynomials
    pairs = zip(path.polynomials, data.targets.T, strict=True)
    return [polynomial.exact_if_close(data.packed, target) for polynomial, target in pairs]


def _search(
    validation: CrossValidation, space: SearchSpace, with_link: bool, rng: np.random.Generator
) -> None:
    """Run the trials that might be chosen, until one leaves no error."""
    no_rules = hints = parity_rules([], space.max_degree)
    styles = (SHARP, DIFFUSE_ORDERED if space.ordered else DIFFUSE)
    additive = linked = validation.run([SHARP._replace(max_steps=1)], no_rules)
    if validation.is_solved:
        return
    if with_link and (linked := _with_link(validation, additive, no_rules)).link:
        validation.run(LINKED, no_rules, linked.link)
    validation.run(styles, hints)
    for _ in range(_MAX_PARITY_SCANS):
        if validation.is_solved:
            return
        # Growth follows low-order signal, which a parity of many bits does not give.
        missed = _parities(validation.held_out, validation.choice().residuals, space, rng)
        widened = np.unique(np.concatenate([hints, missed]), axis=0)
        if len(widened) == len(hints):
            break
        hints = widened
        validation.run(styles, hints)
    # Interactions must beat the best additive model, and not just a sparse one.
    for trial in dict.fromkeys([additive, linked]):
        if trial.error < _WITHIN_REACH * validation.lowest_error:
            validation.run([ADDITIVE], no_rules, trial.link)


def _with_link(validation: CrossValidation, best: Trial, no_rules: Rules) -> Trial:
    """Fit a link and an additive model in turn, for as long as that improves on ``best``."""
    targets, weights = validation.held_out.targets[:, 0], validation.held_out.weights
    for _ in range(_LINK_ROUNDS if best.size and np.ptp(targets) else 0):
        link, gain = fit_link(best.scores[:, 0], targets, weights)
        if gain < max(_WORTH_A_LINK, 10 / len(targets)):  # its three numbers fit some noise
            break
        trial = validation.run([best.style], no_rules, link)
        if trial.error >= best.error:
            break
        best = trial
    return best


def _parities(
    held_out: Dataset, residuals: Floats, space: SearchSpace, rng: np.random.Generator
) -> Rules:
    """Return the parities that explain more of the residuals than the best of a scan by chance."""
    columns, num_outputs = space.coarse_bits(_SCANNED_THRESHOLDS), residuals.shape[1]
    bits, weights = held_out.bits[:, columns], held_out.weights / held_out.weights.mean()
    scanned = min(math.log(SCAN_BUDGET), len(columns) * math.log(2) + math.log(num_outputs))
    chance = (math.sqrt(2 * scanned) + 0.5) ** 2 / len(bits)
    options = {"max_degree": space.max_degree, "budget": SCAN_BUDGET // num_outputs}
    found: list[tuple[int, ...]] = []
    for residual in weights * residuals.T:
        terms, variance = strong_terms(bits, residual, seed=rng, **options), residual.var()
        strong = {term: value for term, value in terms.items() if value**2 > chance * variance}
        # Validating again doubles the time, so a sliver of the residual is not worth it.
        if sum(value**2 for value in strong.values()) > 0.05 * variance:
            found += [tuple(columns[list(term)]) for term in strong if len(term) > 1]
    return parity_rules(found, space.max_degree)
