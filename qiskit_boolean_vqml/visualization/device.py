"""The plot of where circuits sit on a device."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LogNorm
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from qiskit import QuantumCircuit
from qiskit.transpiler import Target
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist

from .._utils.arrays import Floats
from .._utils.checks import as_count
from .canvas import axes_or_new

_RELAXATION_STEPS = 300


def plot_layout(
    device: Any,
    layout: Sequence[int] | Sequence[Sequence[int]] | QuantumCircuit,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Draw a device's couplers, shaded by their error, and mark the qubits in use.

    Args:
        device: A backend or its ``Target``.
        layout: Physical qubits, such as ``line_layout`` gives; a list of such lists, one for each
            circuit; or a transpiled circuit.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.
    """
    target = getattr(device, "target", device)
    if not isinstance(target, Target):
        raise TypeError(f"device must be a backend or a Target, got {type(device).__name__}.")
    errors = _coupler_errors(target)
    if not errors:
        raise ValueError("device has no coupling map to draw. Pass a real or a fake backend.")
    blocks = _as_blocks(layout, target.num_qubits)
    couplers, rates = np.array(list(errors)), np.array(list(errors.values()))
    points = _positions(couplers, target.num_qubits)

    extent = np.ptp(points, axis=0)
    inches = 0.42 * extent + (2.2, 1)
    ax = axes_or_new(ax, *np.clip(inches, (5, 3), 14))
    # In axes that are too small for the device, full-size qubits would hide the couplers.
    zoom = min(1, *(1.3 * np.array(ax.bbox.size) / ax.figure.dpi / inches))
    is_rated = (rates > 0) & (rates < 1)
    unrated = LineCollection(points[couplers[~is_rated]], colors="0.5", linestyles="dotted")
    ax.add_collection(unrated)
    if is_rated.any():
        shaded = LineCollection(points[couplers[is_rated]], cmap="Greys", linewidths=4 * zoom)
        shaded.set(array=rates[is_rated], norm=LogNorm(rates[is_rated].min() / 2))
        ax.add_collection(shaded)
        bar = ax.figure.colorbar(shaded, ax=ax, shrink=0.8)
        bar.set_label("Two-qubit error" + ("" if is_rated.all() else " (dotted: dead or unknown)"))
        bar.ax.yaxis.set(
            major_locator=LogLocator(subs=(1, 2, 5)),
            major_formatter=FuncFormatter(lambda rate, _: f"{100 * rate:.3g}%"),
            minor_formatter=NullFormatter(),
        )

    ax.scatter(
        points[:, 0], points[:, 1], s=220 * zoom**2, facecolor="white", edgecolor="0.5", zorder=3
    )
    for index, block in enumerate(blocks):
        colour = f"C{index}"
        ax.scatter(points[block, 0], points[block, 1], s=260 * zoom**2, color=colour, zorder=4)
        inside = points[couplers[np.isin(couplers, block).all(axis=1)]]
        ax.add_collection(LineCollection(inside, colors=colour, linewidths=9 * zoom, zorder=1))
    used = {qubit for block in blocks for qubit in block}
    for qubit, (x, y) in enumerate(points):
        colour = "white" if qubit in used else "0.25"
        ax.text(
            x, y, str(qubit), color=colour, fontsize=7 * zoom, ha="center", va="center", zorder=5
        )
    ax.update_datalim([points.min(axis=0) - 0.3, points.max(axis=0) + 0.3])
    ax.set_aspect("equal")
    ax.set_axis_off()
    return ax


def _coupler_errors(target: Target) -> dict[tuple[int, ...], float]:
    """Return the error of each coupler's best gate; infinity if none is known."""
    errors: dict[tuple[int, ...], float] = {}
    for name in target.operation_names:
        for qubits, properties in target[name].items():
            if qubits is not None and len(qubits) == 2:
                pair, error = tuple(sorted(qubits)), getattr(properties, "error", None)
                errors[pair] = min(errors.get(pair, np.inf), np.inf if error is None else error)
    return errors


def _as_blocks(layout: Any, num_qubits: int) -> list[list[int]]:
    if isinstance(layout, QuantumCircuit):
        if layout.layout is None:
            raise ValueError("layout is a circuit without a layout. Transpile it for the device.")
        layout = layout.layout.initial_index_layout(filter_ancillas=True)
    listed = layout if len(layout) and np.ndim(layout[0]) else [layout]
    blocks = [[as_count(qubit, "each qubit of layout", 0) for qubit in block] for block in listed]
    if outside := [qubit for block in blocks for qubit in block if qubit >= num_qubits]:
        raise ValueError(f"layout must hold qubits below {num_qubits}, got {outside}.")
    return blocks


def _positions(couplers: np.ndarray, num_qubits: int) -> Floats:
    """Place the qubits so that distances on the page match those in the coupling graph.

    A ``Target`` has no coordinates, and Qiskit's own drawing needs Graphviz.
    """
    adjacent = np.zeros((num_qubits, num_qubits))
    adjacent[tuple(couplers.T)] = 1
    distances = shortest_path(adjacent, directed=False, unweighted=True)
    distances = np.minimum(distances, distances[np.isfinite(distances)].max() + 1)
    # Classical scaling finds the overall shape, and stress majorisation evens out the spacing.
    centring = np.eye(num_qubits) - 1 / num_qubits
    sizes, axes = np.linalg.eigh(-centring @ distances**2 @ centring / 2)
    points = axes[:, :-3:-1] * np.sqrt(np.abs(sizes[:-3:-1]))
    points += np.random.default_rng(0).normal(0, 0.01, points.shape)  # parts twin qubits
    weights = np.divide(1, distances**2, where=distances > 0, out=np.zeros_like(distances))
    inverse = np.linalg.pinv(np.diag(weights.sum(axis=1)) - weights, rtol=1e-10, hermitian=True)
    for _ in range(_RELAXATION_STEPS):
        pull = weights * distances / np.maximum(cdist(points, points), 1e-9)
        points = inverse @ (pull.sum(axis=1)[:, None] * points - pull @ points)
    return points
