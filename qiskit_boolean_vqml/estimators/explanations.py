"""Explains an estimator or a spectrum."""

from collections.abc import Sequence
from functools import partial

from .._utils.checks import as_bits
from ..fourier.spectrum import FourierSpectrum
from .base import BooleanEstimator
from .effects import Explanation, explanation_of
from .encoding.column_code import bit_code


def explain(
    model: BooleanEstimator | FourierSpectrum,
    *,
    names: Sequence[str] | None = None,
    max_degree: int | None = None,
) -> Explanation:
    """Split a model into main effects and interactions of its columns (functional ANOVA).

    The split is exact, and depends only on the model's values at codes that can occur. Columns are
    treated as independent, with their training frequencies (one half for a spectrum's bits).

    Args:
        model: A fitted ``BooleanClassifier`` or ``BooleanRegressor``, or a ``FourierSpectrum``.
        names: Names for the columns, in place of the model's own.
        max_degree: Leave out the Fourier terms of more bits, for a model with too many to list.

    Returns:
        The explanation.

    Raises:
        TypeError: If ``model`` is none of those.
        ValueError: If the model has too many terms, or ``names`` do not suit it.

    Example:
        >>> spectrum = FourierSpectrum(3, {(0,): 1.0, (1, 2): 2.0})
        >>> explain(spectrum, names=["a", "b", "c"]).effects[0]
        Effect(columns=('b', 'c'), share=0.8, stability=None)
    """
    if isinstance(model, BooleanEstimator):
        return model.explain(names=names, max_degree=max_degree)
    if not isinstance(model, FourierSpectrum):
        raise TypeError(
            "model must be a BooleanClassifier, a BooleanRegressor or a FourierSpectrum, got "
            f"{type(model).__name__}. For a QNN, pass qnn.spectrum(weights); for a Pipeline or a "
            "search, the fitted model inside it."
        )
    return explanation_of(
        [model.truncate(max_degree)],
        (bit_code(0.5),) * model.num_bits,
        [f"x{bit}" for bit in range(model.num_bits)] if names is None else names,
        ["value"],
        "value",
        partial(as_bits, num_bits=model.num_bits),
    )
