"""Plots of what a model has learned."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from .._utils.checks import as_count
from ..estimators.effects import Explanation
from ..estimators.explanations import explain
from ..fourier.spectrum import FourierSpectrum
from .canvas import PLAIN_TEXT, axes_or_new, shorten


def plot_spectrum(
    model: Any,
    target: FourierSpectrum | None = None,
    *,
    names: Sequence[str] | None = None,
    output: int = 0,
    top: int = 16,
    ax: Axes | None = None,
) -> Axes:
    """Draw a model's strongest Fourier coefficients, beside those of a target.

    Args:
        model: A ``FourierSpectrum`` or a fitted estimator.
        target: The function that the model should equal.
        names: A name for each bit; by default the estimator's, or ``x0``, ``x1``, ...
        output: Which of an estimator's decision values to draw.
        top: How many terms to draw: those that are strongest in either function.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.
    """
    if hasattr(model, "encoder_"):
        names = list(model.encoder_.get_feature_names_out() if names is None else names) or None
        choices = model.spectra_
        if as_count(output, "output", 0) >= len(choices):
            raise ValueError(f"output must be below {len(choices)}, got {output}.")
        model = choices[output]
    spectra = {"model": model} if target is None else {"model": model, "target": target}
    for role, spectrum in spectra.items():
        if not isinstance(spectrum, FourierSpectrum):
            raise TypeError(
                f"{role} must be a FourierSpectrum, got {type(spectrum).__name__}. Fit an "
                "estimator first; for a QNN, pass qnn.spectrum(weights)."
            )
        if spectrum.num_bits != model.num_bits:
            raise ValueError(f"target must have {model.num_bits} bits, got {spectrum.num_bits}.")
    bits = [f"x{bit}" for bit in range(model.num_bits)] if names is None else list(map(str, names))
    if len(bits) != model.num_bits:
        raise ValueError(f"names must name each of the {model.num_bits} bits, got {len(bits)}.")

    candidates = {
        term for spectrum in spectra.values() for term in spectrum.strongest(as_count(top, "top"))
    }
    terms = sorted(
        candidates, key=lambda t: (-max(abs(spectrum[t]) for spectrum in spectra.values()), t)
    )
    terms = terms[:top]
    labels = [" · ".join(shorten(bits[bit], 24) for bit in term) or "constant" for term in terms]
    labels = [shorten(label, 72) for label in labels]
    ax = axes_or_new(ax, 5 + 0.07 * max(map(len, labels), default=0), 1.5 + 0.3 * len(terms))
    height = 0.8 / len(spectra)
    for index, (role, spectrum) in enumerate(spectra.items()):
        indices = np.arange(len(terms)) - 0.4 + (index + 0.5) * height
        ax.barh(indices, [spectrum[term] for term in terms], height, label=role)
    _label_rows(ax, labels)
    ax.axvline(0, color="0.3", linewidth=0.8)
    ax.set_xlabel("Fourier coefficient (a bit of 1 counts as \N{MINUS SIGN}1)")
    if target is not None:
        ax.legend()
    return ax


def plot_influences(model: Any, *, top: int = 20, ax: Axes | None = None) -> Axes:
    """Draw each column's share of the model's variance, alone and in interactions.

    Args:
        model: A fitted estimator, a ``FourierSpectrum`` or an ``Explanation``.
        top: How many columns to draw, the most influential first.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.
    """
    explanation = _explained(model)
    totals = explanation.influences.head(as_count(top, "top"))
    main = {effect.columns[0]: effect.share for effect in explanation.main_effects}
    alone = np.array([main.get(name, 0.0) for name in totals.index])
    ax = axes_or_new(ax, 7, 1.8 + 0.3 * len(totals))
    ax.use_sticky_edges = False  # or the longest bar could end on the frame
    ax.barh(range(len(totals)), alone, label="alone")
    ax.barh(range(len(totals)), totals.to_numpy() - alone, left=alone, label="in interactions")
    _label_rows(ax, list(map(shorten, totals.index)))
    ax.set_xlim(left=0)
    ax.locator_params(axis="x", nbins=6)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set_xlabel("Share of the model's variance")
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    return ax


def plot_interactions(model: Any, *, top: int = 20, ax: Axes | None = None) -> Axes:
    """Draw, for each two columns, the share of the variance in effects that involve both.

    Args:
        model: A fitted estimator, a ``FourierSpectrum`` or an ``Explanation``.
        top: How many columns to draw: those that interact most, in the table's order.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.
    """
    explanation = _explained(model)
    involved = dict.fromkeys(explanation.columns, 0.0)
    for effect in explanation.interactions:
        for name in effect.columns:
            involved[name] += effect.share
    chosen = set(sorted(involved, key=lambda name: -involved[name])[: as_count(top, "top")])
    names = [name for name in explanation.columns if name in chosen]
    strengths = explanation.pair_strengths(names).to_numpy()

    ax = axes_or_new(ax, 7.2, 6)
    image = ax.imshow(
        strengths, cmap="Blues", aspect="auto", vmin=0, vmax=strengths.max(initial=0) or 1
    )
    labels = [shorten(name, 28) for name in names]
    ax.set_yticks(range(len(names)), labels, **PLAIN_TEXT)
    ax.set_xticks(
        range(len(names)), labels, rotation=45, ha="right", rotation_mode="anchor", **PLAIN_TEXT
    )
    ax.figure.colorbar(
        image,
        ax=ax,
        format=PercentFormatter(1),
        label="Share of the variance that involves both",
    )
    return ax


def _explained(model: Any) -> Explanation:
    return (model if isinstance(model, Explanation) else explain(model)).stable


def _label_rows(ax: Axes, labels: list[str]) -> None:
    ax.set_yticks(range(len(labels)), labels, **PLAIN_TEXT)
    ax.set_ylim(len(labels) - 0.4, -0.6)
