"""The scikit-learn classifier."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from qiskit.transpiler import PassManager
from scipy.special import expit, softmax
from sklearn.base import ClassifierMixin
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from .._utils.arrays import Floats, Indices
from .._utils.checks import as_choice, as_reals, as_sample_weight
from ..fourier.spectrum import FourierSpectrum
from ..library import EmbeddingLike
from ..networks.base import QNN
from .base import BooleanEstimator, check_num_outputs
from .encoding.encoder import BitEncoder

# On a device: about 0.01 of probability at a tie, and a label that is eight errors from changing.
_LOGIT_TOLERANCE, _MARGIN_IN_ERRORS = 0.05, 8


class BooleanClassifier(ClassifierMixin, BooleanEstimator):
    """Predicts labels from bits, categories or numbers, with quantum circuits.

    With two classes the circuits give one logit, that of ``classes_[1]``, and otherwise one for
    each class. The options are those of :class:`BooleanRegressor`, and one more.

    Args:
        class_weight: ``"balanced"``, or a weight for each label. It multiplies ``sample_weight``.

    Attributes:
        classes_: The labels, sorted.

    Example:
        >>> X = [["red", 0], ["red", 1], ["blue", 0], ["blue", 1]] * 10
        >>> model = BooleanClassifier(random_state=0).fit(X, ["no", "yes", "yes", "no"] * 10)
        >>> model.predict([["blue", 0], ["blue", 1]]).tolist()
        ['yes', 'no']
    """

    def __init__(
        self,
        model: str | QNN = "ensemble",
        *,
        embedding: EmbeddingLike = "auto",
        solver: str = "auto",
        max_qubits: int = 8,
        max_iter: int | None = None,
        class_weight: str | Mapping[Any, float] | None = None,
        encoder: BitEncoder | None = None,
        estimator: Any = None,
        pass_manager: PassManager | None = None,
        precision: float | None = None,
        shots: int | None = None,
        seconds: float | None = None,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(
            model,
            embedding=embedding,
            solver=solver,
            max_qubits=max_qubits,
            max_iter=max_iter,
            encoder=encoder,
            estimator=estimator,
            pass_manager=pass_manager,
            precision=precision,
            shots=shots,
            seconds=seconds,
            random_state=random_state,
            n_jobs=n_jobs,
        )
        self.class_weight = class_weight

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit the circuits to labelled rows.

        Args:
            X: A table, shaped (rows, columns).
            y: One label for each row: all strings, all integers or all booleans.
            sample_weight: The weight of each row. Whole numbers may count observations.
            groups: A label for each row, such as a patient or a batch. Validation holds out whole
                groups; without labels it keeps the copies of a row together.

        Returns:
            This estimator.

        Raises:
            ValueError: If an argument or an option has a wrong shape or value.
        """
        labels = _as_labels(y)
        check_consistent_length(X, labels)
        classes, indices = np.unique(labels, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(
                f"y must have at least 2 classes, got {len(classes)} class(es): {classes.tolist()}."
            )
        check_num_outputs(len(classes), len(labels), "classes")
        counts = as_sample_weight(sample_weight, len(labels))
        weights = counts * self._class_weights(classes, indices, counts)[indices]
        weights = as_sample_weight(weights, len(labels))
        one_hot = np.eye(len(classes))[indices]
        if len(classes) == 2:
            self._fit(X, one_hot[:, 1:], "logistic", weights, counts, groups)
        else:
            self._fit(X, one_hot, "softmax", weights, counts, groups)
        self.classes_ = classes
        return self

    def decision_function(self, X: Any, return_std: bool = False) -> Floats | tuple[Floats, Floats]:
        """Compute the logits.

        Args:
            X: A table, shaped (rows, columns).
            return_std: Whether to return the standard errors from shot noise too.

        Returns:
            The logits, shaped (rows,) for two classes and (rows, classes) for more; or a pair of
            those and their errors.
        """
        return self._decisions(X, return_std)

    def predict_proba(self, X: Any) -> Floats:
        """Compute the probability of each of ``classes_``.

        Args:
            X: A table, shaped (rows, columns).

        Returns:
            The (rows, classes) probabilities.
        """
        logits = self._outputs(X)
        return expit(logits * [-1, 1]) if logits.shape[1] == 1 else softmax(logits, axis=1)

    def predict(self, X: Any) -> np.ndarray:
        """Find each row's likeliest label.

        Args:
            X: A table, shaped (rows, columns).

        Returns:
            The labels, shaped (rows,).
        """
        # Through the probabilities, so that the two agree even where rounding makes a tie.
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def _described(
        self, spectra: list[FourierSpectrum]
    ) -> tuple[list[FourierSpectrum], list[Any], str]:
        classes = self.classes_.tolist()
        if len(spectra) == 1:
            return spectra, classes[-1:], f"log-odds of {classes[-1]!r}"
        # Adding one function to every class's score changes no probability.
        common = sum(spectra[1:], spectra[0]) / len(spectra)
        return [spectrum - common for spectrum in spectra], classes, "class's logit"

    def _tolerance(self, scores: Floats, has_budget: bool) -> Floats:
        """A logit may be the less certain the further it is from changing the label."""
        if has_budget:
            return np.ones_like(scores)
        if scores.shape[1] == 1:
            return _LOGIT_TOLERANCE + np.abs(scores) / _MARGIN_IN_ERRORS
        second, first = np.hsplit(np.sort(scores, axis=1)[:, -2:], 2)
        margins = np.where(scores == first, first - second, first - scores)
        return (_LOGIT_TOLERANCE + margins / _MARGIN_IN_ERRORS) / np.sqrt(2)

    def _class_weights(self, classes: np.ndarray, indices: Indices, weights: Floats) -> Floats:
        if self.class_weight is None:
            return np.ones(len(classes))
        if isinstance(self.class_weight, Mapping):
            labels = classes.tolist()
            given = as_reals([self.class_weight.get(label, 1) for label in labels], "class_weight")
            # A fold may lack a class, so an unknown key is a slip only if some label has none.
            is_slip = set(self.class_weight) - set(labels) and set(labels) - set(self.class_weight)
            if is_slip or given.min() < 0 or not given.any():
                raise ValueError(
                    f"class_weight must map the labels {labels!r:.200} to non-negative weights, "
                    f"not all zero, got {self.class_weight!r:.200}."
                )
            return given
        as_choice(self.class_weight, "class_weight, unless it is a dict,", ("balanced",))
        totals = np.bincount(indices, weights)
        return 1 / np.where(totals, totals, 1)


def _as_labels(y: Any) -> np.ndarray:
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None.")
    # scikit-learn would turn pandas' nullable integers and booleans into floats.
    labels = column_or_1d(y.to_numpy() if isinstance(y, pd.Series) else y, warn=True)
    # NumPy turns a NaN or a number in a list of text into text, so look at what was given.
    given = np.array(y, dtype=object).ravel() if labels.dtype.kind == "U" else labels
    if (missing := pd.isna(given)).any():
        raise ValueError(
            f"y has a missing label (NaN or None) in {missing.sum():,} row(s), first in row "
            f"{missing.argmax()}. Drop those rows, or give them a label of their own."
        )
    if given.dtype.kind == "O":
        is_text = {isinstance(label, str) for label in pd.unique(given)}
        if len(is_text) > 1:
            raise ValueError("y mixes text with other labels. Convert them all with astype(str).")
        labels = labels if True in is_text else np.array(labels.tolist())
    check_classification_targets(labels)
    return labels
