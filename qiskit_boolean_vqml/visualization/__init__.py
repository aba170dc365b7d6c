"""Plots. Each takes optional Matplotlib axes and returns the axes that it drew on."""

from .device import plot_layout
from .effects import plot_influences, plot_interactions, plot_spectrum
from .history import plot_history

__all__ = ["plot_history", "plot_influences", "plot_interactions", "plot_layout", "plot_spectrum"]
