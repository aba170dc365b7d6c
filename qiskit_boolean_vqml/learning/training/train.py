"""Fit a QNN's weights to data."""

import math
import warnings
from contextlib import suppress
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._utils.arrays import Floats, Seed
from ..._utils.checks import as_choice, as_count, as_reals, as_seed, as_weights
from ...networks.base import QNN, check_qnn
from ...networks.losses import Loss
from ..dataset import Dataset, as_dataset
from ..expressivity.unreachable import warn_unreachable
from .monitor import Callback
from .runs import Job, TrainingResult, attach_result, run_restarts

_EXACT_STEPS, _NOISY_STEPS, _MIN_EPOCHS = 1000, 100, 10


def train(
    qnn: QNN,
    X: ArrayLike | Dataset,
    y: ArrayLike | None = None,
    *,
    optimizer: Any = None,
    seed: Seed = None,
    callback: Callback | None = None,
    loss: Loss = "squared_error",
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    initial_weights: ArrayLike | None = None,
    frozen: ArrayLike | None = None,
    learning_rate: float | None = None,
    l2: ArrayLike = 0.0,
    max_iter: int | None = None,
    tol: float = 1e-7,
    batch_size: int | None = None,
    restarts: int = 1,
    validation: float | tuple[ArrayLike, ...] | Dataset | None = None,
    patience: int = 20,
    diagnose: bool = True,
    progress: bool | None = None,
    n_jobs: int | None = None,
) -> TrainingResult:
    """Minimise a QNN's mean loss, wherever the QNN runs.

    After Ctrl-C or any failure, the exception's ``result`` holds the best weights so far.

    Args:
        qnn: The model.
        X: Shaped (rows, inputs).
        y: The targets, as for ``qnn.objective``.
        optimizer: ``"lbfgs"``, ``"adam"``, ``"natural"`` (the quantum natural gradient), an object
            with ``minimize(fun, x0, jac)`` such as those
            of qiskit-algorithms, or a callable of that form. The default is L-BFGS, or ADAM if
            there are shots or minibatches. A first-order SPSA with no learning rate is given
            steps that suit the weights, as its own calibration makes observables diverge.
        seed: Fixes the starts, the split, the batches, the optimizer and local shot noise.
        callback: Called as ``callback(weights, loss)`` for each entry of the history. Raising
            ``StopIteration`` ends the run.
        loss: ``"squared_error"``, ``"logistic"``, ``"softmax"``, ``"hinge"`` or a function, as for
            ``qnn.objective``.
        sample_weight: The weight of each row.
        groups: A label for each row. A fraction given as ``validation`` holds out whole groups;
            without labels it keeps the copies of a row together.
        initial_weights: The first start; by default a random one.
        frozen: True for each weight that keeps its value in ``initial_weights``. On an estimator,
            a frozen angle costs no circuits, and ``~qnn.observable_mask`` refits the observable
            from one forward pass.
        learning_rate: ADAM's first step, in radians for an angle and relative to the targets for
            a coefficient; giving it selects ADAM. The default is 0.2. With shots, it is less
            the better ``initial_weights`` fit. For ``"natural"`` it replaces the line search.
        l2: Adds ``l2`` times the sum of the observable's squared weights (of the angles, if the
            observable is fixed). An array gives every weight its own factor.
        max_iter: The most steps per restart. The built-in optimizers default to 1,000, or 100
            with shots; others keep their own limit.
        tol: L-BFGS stops when its steps lower the loss by less than this fraction.
        batch_size: The most rows in one step; by default all.
        restarts: How many starts to try.
        validation: The fraction of rows to hold out, or ``(X, y)`` or ``(X, y, sample_weight)``.
            The weights with the lowest validation loss are returned.
        patience: Stop after this many epochs without a lower validation loss. An optimizer
            that uses no gradient gets at least one evaluation per weight for each of them.
        diagnose: Whether to warn when a fit is poor because terms are out of the model's reach.
            A run cut short by your ``max_iter`` or callback is not judged.
        progress: Whether to show a bar; by default after two seconds, in a terminal.
        n_jobs: The number of joblib workers for the restarts after the first, which runs in this
            process. With a callback or any estimator but an exact ``FastEstimator``, all
            restarts take turns here.

    Returns:
        The best weights, with their loss and the run's history.

    Raises:
        FloatingPointError: If the loss or its gradient is not finite.

    Warns:
        UserWarning: If shots were spent and nothing better than ``initial_weights`` was found.

    Example:
        >>> from qiskit_boolean_vqml import LinearQNN, QRACEmbedding
        >>> from qiskit_boolean_vqml.library import default_ansatz
        >>> qnn = LinearQNN(QRACEmbedding(2), default_ansatz(1))
        >>> X = [[0, 0], [0, 1], [1, 0], [1, 1]]
        >>> result = train(qnn, X, [1, 2, 4, 5], seed=0)
        >>> qnn.forward(X, result.weights).round(3).ravel().tolist()
        [1.0, 2.0, 4.0, 5.0]
    """
    check_qnn(qnn)
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function of (weights, loss), got {callback!r}.")
    if not isinstance(tol, Real) or not tol >= 0:
        raise ValueError(f"tol must be a number of 0 or more, got {tol!r}.")
    restarts, patience = as_count(restarts, "restarts"), as_count(patience, "patience")
    if max_iter is not None:
        max_iter = as_count(max_iter, "max_iter", 0)
    if initial_weights is not None:
        initial_weights = as_weights(initial_weights, qnn.num_weights, "initial_weights").copy()
    frozen = _as_frozen(frozen, qnn, initial_weights)
    was_noisy, qnn = qnn.is_noisy, qnn.freezing(frozen)
    if was_noisy and not qnn.is_noisy:  # one pass over all rows serves every step and start
        batch_size, restarts = None, 1
    if learning_rate is not None:
        optimizer = _with_learning_rate(optimizer, learning_rate)
    data = as_dataset(X, y, sample_weight, groups, loss=loss, qnn=qnn)
    if batch_size is not None and as_count(batch_size, "batch_size") >= len(data):
        batch_size = None
    optimizer = _as_optimizer(optimizer, qnn.is_noisy, batch_size)
    penalty = _as_penalty(l2, qnn)
    seed = qnn.seed_run(as_seed(seed))
    data, held_out = _split(data, validation, qnn, seed)
    steps = max_iter
    if steps is None and isinstance(optimizer, str):
        batches = -(-len(data) // batch_size) if batch_size else 1
        steps = _NOISY_STEPS if qnn.is_noisy else max(_EXACT_STEPS, _MIN_EPOCHS * batches)
    job = Job(
        qnn=qnn,
        data=data,
        held_out=held_out,
        l2=penalty,
        optimizer=optimizer,
        initial_weights=initial_weights,
        max_iter=steps,
        tol=tol,
        batch_size=batch_size,
        patience=patience,
        callback=callback,
        seed=seed,
        restarts=restarts,
        frozen=frozen,
        learning_rate=learning_rate,
    )
    result = run_restarts(job, None if progress is None else bool(progress), n_jobs)
    if was_noisy and len(result.history) > 1 and np.array_equal(result.weights, initial_weights):
        warnings.warn(
            "Training with shots found nothing better than initial_weights, so it returns them. "
            "Use more shots or a lower learning_rate, refit the observable alone with "
            "frozen=~qnn.observable_mask, or train on device.twin(), which is free.",
            stacklevel=2,
        )
    was_cut_short = result.stop_reason == "callback" or (
        result.stop_reason == "max_iter" and max_iter is not None
    )
    if not diagnose or was_cut_short or qnn.has_reals:
        return result
    try:
        # The engine refuses some circuits that can be trained on a device.
        with suppress(ValueError):
            residuals = data.residuals_if_poor(qnn.on(None).forward(data.bits, result.weights))
            if residuals is not None:
                return replace(result, missing_terms=warn_unreachable(qnn, data.bits, residuals))
    except BaseException as error:
        attach_result(error, result)
        raise
    return result


def _as_frozen(frozen: ArrayLike | None, qnn: QNN, initial_weights: Floats | None) -> np.ndarray:
    mask = np.zeros(qnn.num_weights, dtype=bool) if frozen is None else np.array(frozen)
    if mask.shape != (qnn.num_weights,) or (mask.size and mask.dtype != bool):
        raise ValueError(
            f"frozen must be {qnn.num_weights} booleans, one for each weight, got {mask.dtype} "
            f"values shaped {mask.shape}."
        )
    if mask.any() and initial_weights is None:
        raise ValueError("frozen weights keep their values in initial_weights, so pass those too.")
    return mask.astype(bool)


def _with_learning_rate(optimizer: Any, learning_rate: float) -> Any:
    if not isinstance(learning_rate, Real) or not 0 < learning_rate < math.inf:
        raise ValueError(f"learning_rate must be a positive number, got {learning_rate!r}.")
    if optimizer not in (None, "adam", "natural"):
        raise ValueError(
            f"learning_rate does not apply to optimizer={optimizer!r}. L-BFGS finds its own steps, "
            "and an optimizer object has its own setting."
        )
    return optimizer or "adam"


def _as_optimizer(optimizer: Any, is_noisy: bool, batch_size: int | None) -> Any:
    if optimizer is None:
        return "adam" if is_noisy or batch_size else "lbfgs"
    if isinstance(optimizer, str):
        if (
            as_choice(optimizer, "optimizer", ("lbfgs", "adam", "natural")) == "lbfgs"
            and batch_size
        ):
            raise ValueError(
                f"optimizer='lbfgs' needs every row in each step, got batch_size={batch_size}. "
                "Leave one of the two out."
            )
    elif isinstance(optimizer, type) or not callable(getattr(optimizer, "minimize", optimizer)):
        raise TypeError(
            "optimizer must be 'lbfgs', 'adam', 'natural', an instance such as SPSA(maxiter=100), "
            f"or a function of (fun, x0, jac), got {optimizer!r}."
        )
    return optimizer


def _as_penalty(l2: ArrayLike, qnn: QNN) -> Floats | None:
    factors = as_reals(l2, "l2")
    if not factors.any():
        return None
    if factors.min() < 0:
        raise ValueError(f"l2 must not be negative, got {factors.min()}.")
    if factors.ndim:
        return as_weights(factors, qnn.num_weights, "l2")
    mask = qnn.observable_mask
    return factors * (mask if mask.any() else ~mask)


def _split(data: Dataset, validation: Any, qnn: QNN, seed: int) -> tuple[Dataset, Dataset | None]:
    if isinstance(validation, Dataset | None):
        return data, validation
    if isinstance(validation, tuple | list) and len(validation) in (2, 3):
        try:
            return data, as_dataset(*validation, loss=data.loss, qnn=qnn)
        except ValueError as error:
            raise ValueError(f"In validation, {error}") from None
    if not isinstance(validation, Real) or not 0 < float(validation) < 1:
        raise ValueError(
            f"validation must be a pair (X, y), or a fraction between 0 and 1, got {validation!r}."
        )
    (fold,) = data.folds(float(validation), 1, seed)
    return fold.train, fold.test
