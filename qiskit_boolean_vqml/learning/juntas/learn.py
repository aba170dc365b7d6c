"""Find the k bits on which a function depends, and fit a k-qubit model of them."""

import warnings
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from ..._utils.arrays import Floats, Seed
from ..._utils.checks import as_count, fixed_seed
from ...fourier.terms import Term
from ...fourier.walsh import walsh_hadamard
from ...library import Embedding, EmbeddingLike, as_embedding
from ...networks.linear import LinearQNN
from ..dataset import Dataset, as_dataset
from ..training.monitor import LossBar
from . import evidence as junta_evidence
from .screening import screen
from .search import NetworkSearch, every_z_string, one_per_qubit, refine
from .tables import Tables, cells_of

# A network's cost grows as 4^k, and with the width that it must search.
_MAX_K, _MAX_REFINED_K, _MAX_UNSCREENED_K = 12, 8, 6
_DEFAULT_MAX_K = {True: 8, False: 4}  # with screening and without
_FOLDS = 5
_ENOUGH_VALIDATION_ROWS = 500


class NotAJuntaWarning(UserWarning):
    """The selected bits are the best that were found, but the data is not a junta on them."""


@dataclass(frozen=True, eq=False)
class JuntaResult:
    """The outcome of :func:`learn_junta`. Printing it gives a summary.

    Attributes:
        bits: The k selected columns, in increasing order.
        qnn: A k-qubit model with no SWAP network, which takes the original rows.
        weights: Its weights: the Fourier coefficients on ``bits``, output by output.
        confidence_score: From 0 to 1: the strength of the evidence that each of ``bits`` matters,
            and that no other bit could stand in for it. It is not a calibrated probability.
        is_junta: False if a test shows that ``y`` is not a function of ``bits`` plus noise. True
            means that none did, which is no proof.
        reason: Why, in words.
        explained: The share of the variance of ``y`` that the model explains on these rows.
        screening: Whether classical Fourier screening was used.
        selected_by: ``"screening"`` if ``bits`` are the ones that it proposed, ``"network"`` if a
            SWAP network found them, or ``"nothing"`` if they are all the columns.
        network_runs: How many SWAP networks were trained. With screening it is one, or none for
            k above 8.
        validation_errors: If k was picked, each k's mean squared error on held-out rows.
        seed: Passing this seed repeats the search.
    """

    bits: tuple[int, ...]
    qnn: LinearQNN
    weights: Floats = field(repr=False)
    confidence_score: float
    is_junta: bool
    reason: str
    explained: float
    screening: bool
    selected_by: str
    network_runs: int
    validation_errors: dict[int, float] = field(repr=False)
    seed: int

    @property
    def k(self) -> int:
        """The number of selected bits."""
        return len(self.bits)

    def __str__(self) -> str:
        origin = {
            "screening": "Classical screening selected them",
            "network": "A SWAP network selected them, "
            + ("improving on classical screening" if self.screening else "with no screening"),
            "nothing": "They are all the columns",
        }[self.selected_by]
        return (
            f"Bits {self.bits} explain {self.explained:.1%} of the variance, with a confidence "
            f"score of {self.confidence_score:.2f} out of 1.\n"
            f"The data is {'consistent with' if self.is_junta else 'not'} a {self.k}-junta on "
            f"them: {self.reason}.\n"
            f"{origin}; SWAP networks trained: {self.network_runs}."
        )


def learn_junta(
    X: ArrayLike | Dataset,
    y: ArrayLike | None = None,
    k: int | None = None,
    *,
    embedding: EmbeddingLike = "phase",
    screening: bool = True,
    seed: Seed = None,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    max_k: int | None = None,
    restarts: int = 20,
    progress: bool | None = None,
    n_jobs: int | None = None,
) -> JuntaResult:
    """Select k columns with a SWAP network, and fit a k-qubit model of them by least squares.

    Args:
        X: Rows of 0/1.
        y: Real numbers, in one column or several. The model's outputs are in the same units, so
            0/1 labels or one-hot classes give probabilities.
        k: The number of bits, up to 12 (6 without screening). By default it is the smallest
            that does about as well as any on validation rows. With screening it is raised if
            that makes the data a junta and does no worse there.
        embedding: An :class:`Embedding`, or its name.
        screening: Whether to start from bits proposed by classical Fourier screening. Without
            it the network searches all columns alone, which is slower and needs more rows.
            For k above 8 the screened bits stand, and no network is trained.
        seed: Fixes the result.
        sample_weight: The weight of each row.
        groups: A label for each row. Validation holds out whole groups; without labels it keeps
            the copies of a row together.
        max_k: The largest k to try if none is given; by default 8, or 4 without screening.
        restarts: The most networks to train for each k, without screening.
        progress: Whether to show a bar for them; by default after two seconds, in a terminal.
        n_jobs: The number of joblib workers for them.

    Returns:
        The bits, the model, and whether the data is a junta of them.

    Warns:
        NotAJuntaWarning: If the data is not a k-junta on the best bits found.

    Example:
        >>> X = np.random.default_rng(0).integers(0, 2, (200, 20))
        >>> junta = learn_junta(X, X[:, 4] ^ X[:, 11], 2, seed=0)
        >>> junta.bits, junta.qnn.num_qubits, junta.is_junta
        ((4, 11), 2, True)
    """
    embedding = as_embedding(embedding)
    screening, restarts = bool(screening), as_count(restarts, "restarts")
    data = as_dataset(X, y, sample_weight, groups).without_copies()
    tables = Tables(data)
    largest = _largest_k(k, max_k, tables.num_bits, screening)
    seed = fixed_seed(seed)
    errors: dict[int, float] = {}
    if screening:
        if k is None:
            k, errors = _pick_k(data, lambda part: screen(part, largest, seed)[1:], _FOLDS, seed)
            k = _first_junta(tables, k, errors, seed)
        bits = screened = screen(tables, k, seed)[k]
        runs = 0
        if k <= _MAX_REFINED_K and k < tables.num_bits:
            bits, runs = refine(tables, bits, embedding, seed), 1
        selected_by = "screening" if bits == screened else "network"
    else:
        with closing(LossBar(progress, None, "network")) as bar:
            search = NetworkSearch(embedding, seed, restarts, n_jobs, bar)
            if k is None:
                k, errors = _pick_k(data, lambda part: search.each_size(part, largest), 1, seed)
            else:
                search.one_size(tables, k)
        bits, runs, selected_by = search.best[k], search.runs, "network"

    verdict = junta_evidence.verdict(tables, bits, seed)
    if not verdict.is_junta:
        warnings.warn(
            f"The data is not a {k}-junta on the best bits found, {bits}: {verdict.reason}. "
            "Try a larger k, more rows or an ensemble.",
            NotAJuntaWarning,
            stacklevel=2,
        )
    return JuntaResult(
        bits=bits,
        qnn=_frozen_model(bits, tables.num_bits, data.targets.shape[1], embedding),
        weights=walsh_hadamard(tables.table(bits).T, 0.5**k).ravel(),
        confidence_score=junta_evidence.confidence_score(tables, bits),
        is_junta=verdict.is_junta,
        reason=verdict.reason,
        explained=1 - tables.mean_square(tables.residuals(bits)),
        screening=screening,
        selected_by=selected_by if k < tables.num_bits else "nothing",
        network_runs=runs,
        validation_errors=errors,
        seed=seed,
    )


def _largest_k(k: int | None, max_k: int | None, num_bits: int, screening: bool) -> int:
    if not num_bits:
        raise ValueError("X has no columns, so there is no bit to select.")
    if k is None and max_k is None:
        return min(_DEFAULT_MAX_K[screening], num_bits)
    name = "max_k" if k is None else "k"
    largest = as_count(max_k if k is None else k, name)
    if k is not None and largest > num_bits:
        raise ValueError(f"k must be between 1 and the {num_bits} columns of X, got {k}.")
    largest = min(largest, num_bits)
    if largest > (_MAX_K if screening else _MAX_UNSCREENED_K):
        raise ValueError(
            f"{name} must be at most {_MAX_K}, or {_MAX_UNSCREENED_K} with screening=False, "
            f"got {largest}. For a function of more bits use an ensemble, as BooleanRegressor does."
        )
    return largest


def _pick_k(
    data: Dataset, select: Callable[[Tables], list[Term]], max_folds: int, seed: int
) -> tuple[int, dict[int, float]]:
    """Return the smallest k whose held-out error is within two standard errors of the lowest.

    ``select`` returns the best sets of one, two, ... bits for the rows that it is given.
    """
    if (count := data.observations.counts.sum()) < _FOLDS:
        raise ValueError(f"Picking k needs at least {_FOLDS} rows, got {count}. Pass k.")
    enough = data.enough_folds(_FOLDS, _ENOUGH_VALIDATION_ROWS)
    folds, by_fold = data.folds(1 / _FOLDS, min(max_folds, enough), seed), []
    for fold in folds:
        part, held = Tables(fold.train), fold.test
        guesses = (part.table(bits)[cells_of(held.bits, bits)] for bits in select(part))
        by_fold.append([((guess - held.targets) ** 2).mean(axis=1) for guess in guesses])
    squares = np.hstack(by_fold)
    errors = np.average(squares, 1, np.concatenate([fold.test.weights for fold in folds]))
    excess = errors - errors.min()
    margins = 2 * data.standard_error(folds, squares - squares[errors.argmin()])
    margins += 1e-12 * data.targets.var(axis=0).mean()
    return 1 + int(np.argmax(excess <= margins)), dict(enumerate(errors.tolist(), 1))


def _first_junta(tables: Tables, k: int, errors: dict[int, float], seed: int) -> int:
    """Return the smallest size from k up that validates as well and is a junta, or else k.

    Exceptions to a rule can be too few to matter on held-out rows, and yet be beyond doubt.
    """
    for size, error in errors.items():
        if size >= k and error <= errors[k]:
            bits = screen(tables, size, seed)[size]
            if junta_evidence.verdict(tables, bits, seed).is_junta:
                return size
    return k


def _frozen_model(bits: Term, num_inputs: int, num_outputs: int, embedding: Embedding) -> LinearQNN:
    """Return the model whose weights are the Fourier coefficients on ``bits``."""
    columns = one_per_qubit(embedding, bits)
    return LinearQNN(
        embedding.circuit(len(columns)),
        embedding.readout(len(bits)),
        every_z_string(len(bits), num_outputs),
        bits=columns,
        num_inputs=num_inputs,
    )
