"""The scikit-learn regressor."""

import math
import warnings
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin, clone
from sklearn.utils import Tags, check_array, check_consistent_length

from .._utils.arrays import Floats
from .._utils.checks import as_reals, as_sample_weight
from ..fourier.spectrum import FourierSpectrum
from ..learning.splitting import FEW_COPIES
from .base import BooleanEstimator, check_num_outputs
from .encoding.encoder import BitEncoder
from .fitting import take_rows

# Many or in a short table, such values may be a class of their own, and must be further out.
_WILD_GAP, _WILD_ROWS, _MIN_ROWS_FOR_WILD = 5, 0.02, 20
_VAST_GAP, _VAST_ROWS, _MIN_ROWS_FOR_VAST = 50, 0.2, 6
_WILD_VARIANCE = 0.1
_PROBE_FOLDS, _EXACT = 5, 0.05
# On a device, in standard deviations of the target. Its square is the R² that shots cost.
_TOLERANCE, _FLATTEST_LINK = 0.035, 0.25


class WildTargetWarning(UserWarning):
    """A few targets lie far from all others, and the columns do not explain them."""


class BooleanRegressor(RegressorMixin, BooleanEstimator):
    """Predicts numbers from bits, categories or numbers, with quantum circuits.

    Args:
        model: ``"ensemble"`` grows small circuits where the data needs them, ``"single"`` embeds
            every bit in one circuit, and ``"junta"`` selects a few bits. A QNN is fitted as it is.
        embedding: An :class:`Embedding`, its name or its circuit. ``"auto"`` is QRAC for a single
            circuit, which saves qubits, and otherwise phase, which saves shots.
        solver: ``"convex"`` fits the Fourier coefficients classically and synthesises the
            circuits; ``"variational"`` trains an ansatz and an observable. ``"auto"`` is convex for
            an ensemble and variational for a single circuit or a QNN. A junta's fit is convex.
        max_qubits: The widest circuit of an ensemble or a junta, up to 12.
        max_iter: The most variational steps; by default 1,000, or 100 with shots.
        encoder: A :class:`BitEncoder` whose settings to use.
        estimator: Where circuits run, in prediction and in variational training: an Estimator V2,
            a backend, a ``Session`` or a ``Batch``. The default is the exact engine.
        pass_manager: Transpiles the circuits, for an estimator that needs ISA circuits.
        precision: The standard error to ask of the estimator for each Pauli.
        shots: In place of a precision, the most shots that each call spends on a device. With no
            precision or budget, a prediction there spends only what its answer needs.
        seconds: The same, in QPU time.
        random_state: Fixes the result.
        n_jobs: The number of joblib workers for validation folds. It never changes the result.

    Example:
        >>> X = np.random.default_rng(0).integers(0, 2, (200, 8))
        >>> model = BooleanRegressor(random_state=0).fit(X, 7 + 10 * (X[:, 2] ^ X[:, 5]))
        >>> {term: round(value) for term, value in model.spectrum_.terms.items()}
        {(): 12, (2, 5): -5}
    """

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit the circuits to real targets.

        Args:
            X: A table, shaped (rows, columns).
            y: Shaped (rows,) or (rows, outputs).
            sample_weight: The weight of each row. Whole numbers may count observations.
            groups: A label for each row, such as a patient or a batch. Validation holds out whole
                groups; without labels it keeps the copies of a row together.

        Returns:
            This estimator.

        Raises:
            ValueError: If an argument or an option has a wrong shape or value.

        Warns:
            WildTargetWarning: If a few unexplained, extreme targets were clipped.
        """
        if y is None:
            raise ValueError("fit requires y to be passed, but the target y is None.")
        checks = {"dtype": None, "ensure_2d": False, "ensure_all_finite": False}
        values = as_reals(check_array(y, input_name="y", **checks), "y")
        check_consistent_length(X, values)
        values = values.reshape(len(values), -1)
        check_num_outputs(values.shape[1], len(values), "columns")
        weights = as_sample_weight(sample_weight, len(values))
        values = np.where(weights[:, None] > 0, values, values[weights.argmax()])
        clipped = np.column_stack([_clip_wild(column, weights > 0) for column in values.T])
        if (is_wild := clipped != values).any():
            is_wild &= ~self._follow_a_rule(X, values, clipped, weights, groups)
        if (is_wild := is_wild & (weights[:, None] > 0)).any():
            row, column = np.argwhere(is_wild)[0]
            label = X.index[row] if isinstance(X, pd.DataFrame) else row
            warnings.warn(
                f"y has {is_wild.sum():,} value(s) far from all others that the columns do not "
                f"explain, such as {values[row, column]:.15g} in row {label}. They would hide "
                "the rest of the signal, so they are clipped to the others' range. Correct or "
                "drop them, or transform y if they are real.",
                WildTargetWarning,
                stacklevel=2,
            )
        return self._fit_values(X, np.where(is_wild, clipped, values), weights, groups)

    def _follow_a_rule(
        self, X: Any, values: Floats, clipped: Floats, weights: Floats, groups: Any
    ) -> np.ndarray:
        """Return which extreme values are signal, because a model of the columns predicts them."""
        probe = clone(self).on(None).set_params(model="ensemble", solver="convex")
        if isinstance(probe.encoder, BitEncoder):
            probe.encoder.real = None  # an ensemble reads bits alone

        def predictions(probe_weights: Floats) -> Floats:
            with warnings.catch_warnings(action="ignore"):  # the fit that counts will warn
                return probe._fit_values(X, values, probe_weights, groups)._outputs(X)

        def are_predicted(guesses: Floats) -> np.ndarray:
            return np.abs(guesses - values) < np.abs(guesses - clipped)

        fitted = predictions(weights)
        is_signal = are_predicted(fitted)
        suspects = np.flatnonzero(is_signal.any(axis=1) & (weights > 0))
        if not len(suspects):
            return is_signal
        codes, errors = probe.encoder_.codes_, (fitted - values)[weights > 0]
        is_truth_table = (
            not any(code.thresholds for code in codes)
            and math.prod(code.num_levels for code in codes) <= len(values)
            and (np.abs(errors) <= _EXACT * np.ptp(clipped, axis=0)).all()
        )
        if is_truth_table:
            return is_signal
        # Elsewhere a rule can fence in any one row, so rows are left out.
        with warnings.catch_warnings(action="ignore"):
            bits = BitEncoder().fit_transform(take_rows(X, suspects))
        copies = np.unique(np.c_[bits, values[suspects]], axis=0, return_inverse=True)[1]
        are_draws = np.bincount(copies)[copies] > FEW_COPIES
        folds = np.where(are_draws, np.cumsum(are_draws), copies) % _PROBE_FOLDS
        confirmed = np.zeros_like(is_signal)
        for fold in np.unique(folds):
            rows = suspects[folds == fold]
            without = weights.copy()
            without[rows] = 0
            confirmed[rows] = are_predicted(predictions(without))[rows]
        # A rule's outermost rows cannot be foreseen, so half of them speak for all.
        return is_signal if 2 * confirmed.sum() >= is_signal[suspects].sum() else confirmed

    def _fit_values(self, X: Any, values: Floats, weights: Floats, groups: Any) -> Self:
        relative = weights / weights.max()
        # Working in units of the range keeps squares of very large or small targets finite.
        low, span = values.min(axis=0), np.ptp(values, axis=0)
        span[span == 0] = 1
        unit = (values - low) / span
        mean = np.average(unit, axis=0, weights=relative)
        deviation = np.sqrt(np.average((unit - mean) ** 2, axis=0, weights=relative))
        deviation[deviation == 0] = 1
        standard = (unit - mean) / deviation
        self._fit(
            X,
            standard,
            "squared_error",
            weights,
            weights,
            groups,
            span * deviation,
            low + span * mean,
        )
        return self

    def predict(self, X: Any, return_std: bool = False) -> Floats | tuple[Floats, Floats]:
        """Predict the targets.

        Args:
            X: A table, shaped (rows, columns).
            return_std: Whether to return the standard errors from shot noise too.

        Returns:
            The predictions, shaped (rows,) or (rows, outputs); or a pair of those and their errors.
        """
        return self._decisions(X, return_std)

    def _described(
        self, spectra: list[FourierSpectrum]
    ) -> tuple[list[FourierSpectrum], list[Any], str]:
        names = ["prediction"] if len(spectra) == 1 else [f"y{i}" for i in range(len(spectra))]
        return spectra, names, "prediction before the link" if self.link_ else "prediction"

    def _tolerance(self, scores: Floats, has_budget: bool) -> Floats:
        """An error matters less where the link is flat."""
        steepness = self.link_.derivative(scores) if self.link_ else np.ones_like(scores)
        scale = np.maximum(np.abs(getattr(self, "_target_scale", self.output_scale_)), 1e-100)
        return _TOLERANCE * scale / np.maximum(steepness, _FLATTEST_LINK)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def _clip_wild(values: Floats, counted: np.ndarray) -> Floats:
    """Clip the few values that are several times further from the median than all the rest."""
    sample = values[counted]
    distances = np.abs(sample - np.median(sample))
    if len(sample) < _MIN_ROWS_FOR_VAST or not distances.any():
        return values
    ranked = np.sort(distances)[::-1] / distances.max()
    top = ranked[: math.ceil(_VAST_ROWS * len(sample)) + 1]
    few = math.ceil(_WILD_ROWS * len(sample)) * (len(sample) >= _MIN_ROWS_FOR_WILD)
    gaps = np.where(np.arange(len(top) - 1) < few, _WILD_GAP, _VAST_GAP)
    is_gap = (top[:-1] > gaps * top[1:]) & (top[1:] > 0)
    is_gap &= np.cumsum(top[:-1] ** 2) > _WILD_VARIANCE * (ranked**2).sum()
    if not is_gap.any():
        return values
    rest = sample[np.argsort(-distances)[np.flatnonzero(is_gap)[-1] + 1 :]]
    return values.clip(rest.min(), rest.max())
