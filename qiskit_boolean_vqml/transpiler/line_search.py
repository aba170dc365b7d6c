"""A bounded search for lines of coupled qubits."""

from collections.abc import Iterable

import numpy as np
import rustworkx as rx

from .._utils.arrays import Floats, Indices
from .calibration import Calibration


def interaction_graph(num_qubits: int, pairs: Iterable[Iterable[int]]) -> rx.PyGraph:
    """Return the graph with an edge for each pair of qubits that share a gate."""
    graph = rx.PyGraph(multigraph=False)
    graph.add_nodes_from(range(num_qubits))
    graph.add_edges_from_no_data([(first, second) for first, second in pairs])
    return graph


def line_order(graph: rx.PyGraph) -> list[int] | None:
    """Order the nodes so that every edge joins neighbours, or return None if no order does."""
    ends = [node for node in graph.node_indices() if graph.degree(node) < 2]
    order: dict[int, None] = {}
    for end in ends:
        following = [] if end in order else [end]
        while following:
            if len(following) > 1:
                return None
            order[following[0]] = None
            following = [node for node in graph.neighbors(following[0]) if node not in order]
    is_forest = graph.num_edges() == len(graph) - rx.number_connected_components(graph)
    return list(order) if is_forest and len(order) == len(graph) else None


def search_lines(
    device: Calibration, free: np.ndarray, gates: Floats, readouts: Floats, beam: int
) -> tuple[Indices, bool]:
    """Grow lines qubit by qubit, keeping at most ``beam`` of them.

    Args:
        device: The couplers and their costs.
        free: Which qubits may be used.
        gates: How many two-qubit gates act between each position and the next.
        readouts: The weight of each position's readout error.
        beam: How many lines to keep at each length.

    Returns:
        The lines, one a row and cheapest first, and whether they are all that there are.
    """
    lines = np.flatnonzero(free)[:, None].astype(np.int32)
    costs = readouts[0] * device.readout[lines[:, 0]] + device.gate[lines[:, 0]]
    unused = free & (np.arange(device.num_qubits) != lines)
    complete = True
    for position in range(1, len(readouts)):
        steps = device.neighbours[lines[:, -1]]
        parents, choices = np.nonzero(np.take_along_axis(unused, steps, axis=1))
        ends = steps[parents, choices]
        costs = (
            costs[parents]
            + gates[position - 1] * device.coupler[lines[parents, -1], ends]
            + readouts[position] * device.readout[ends]
            + device.gate[ends]
        )
        if len(ends) > beam:
            complete = False
            kept = _best_for_each_end(costs, ends, beam)
            parents, ends, costs = parents[kept], ends[kept], costs[kept]
        lines = np.column_stack([lines[parents], ends.astype(np.int32)])
        unused = unused[parents]
        unused[np.arange(len(ends)), ends] = False
    return lines[np.argsort(costs, kind="stable")].astype(np.int64), complete


def _best_for_each_end(costs: Floats, ends: Indices, beam: int) -> Indices:
    """Share the beam among end qubits, or it would crowd into one good region and get stuck."""
    order = np.lexsort((costs, ends))
    ranks = np.arange(len(order)) - np.searchsorted(ends[order], ends[order])
    return order[np.argsort(ranks, kind="stable")[:beam]]
