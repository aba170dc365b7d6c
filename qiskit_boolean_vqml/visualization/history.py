"""The plot of a training run."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from .canvas import axes_or_new


def plot_history(result: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the loss at each step, and the validation loss if there is one.

    Args:
        result: What ``train`` returned, an estimator fitted by the variational solver, or a
            sequence of losses.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.
    """
    history = getattr(result, "history_", getattr(result, "history", result))
    try:
        losses = np.asarray(history, dtype=np.float64)
    except (TypeError, ValueError):
        losses = np.empty(0)
    if losses.ndim != 1 or not losses.size:
        raise ValueError(
            f"result must come from train or a variational fit, or be losses, got {result!r:.80}."
        )
    validation = np.asarray(getattr(result, "validation_history", ()))

    ax = axes_or_new(ax, 6, 4)
    ax.plot(losses, marker="." if len(losses) < 50 else "", label="training")
    if validation.size:
        # There is one value per epoch, and the epochs are equally long.
        steps = np.linspace(0, len(losses) - 1, len(validation))
        ax.plot(steps, validation, marker="." if len(steps) < 50 else "", label="validation")
        ax.legend()
    positive = losses[losses > 0]
    if positive.size and losses.min() >= 0 and positive.max() > 30 * positive.min():
        ax.set_yscale("log")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="Step", ylabel="Loss")
    return ax
