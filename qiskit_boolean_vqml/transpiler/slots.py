"""Find disjoint, low-error slots on a device for small circuits."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice

import numpy as np
import rustworkx as rx

from .._utils.arrays import Floats, Indices
from .calibration import Calibration
from .line_search import interaction_graph, line_order, search_lines

_SEARCH_EFFORT = 60_000
_MAX_CANDIDATES = 4_000

Slot = tuple[int, ...]
Edges = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Footprint:
    """What a circuit asks of a slot.

    Attributes:
        num_qubits: Its width.
        pulses: How many gates act on each qubit and on each pair.
        home: Physical qubits on which it is known to fit.
        pinned: Whether it must stay at home.
    """

    num_qubits: int
    pulses: tuple[tuple[tuple[int, ...], int], ...]
    home: Slot | None = None
    pinned: bool = False

    @cached_property
    def graph(self) -> rx.PyGraph:
        """The couplers that it needs."""
        return interaction_graph(
            self.num_qubits, [qubits for qubits, _ in self.pulses if len(qubits) == 2]
        )


class SlotFinder:
    """Places circuits at least ``gap`` idle qubits apart.

    Beyond the first, a slot is taken only if its error is at most ``max_error_ratio`` times that
    of the same circuit on qubits and couplers of the device's median quality.
    """

    def __init__(self, device: Calibration, gap: int, max_error_ratio: float) -> None:
        self.device, self._ratio = device, max_error_ratio
        self._near = device.within(gap)
        self._typical = [
            np.median(costs[np.isfinite(costs)]) if np.isfinite(costs).any() else 0.0
            for costs in (device.readout, device.gate, device.coupler)
        ]
        self._search = lru_cache(256)(self._search_free)

    def fits_paths(self, footprint: Footprint) -> bool:
        """Whether the gates form paths, and the device has room for those without routing."""
        return (
            line_order(footprint.graph) is not None
            and self._place(footprint, self.device.alive, np.inf, dense=False) is not None
        )

    def fill(self, footprint: Footprint, count: int, dense: bool) -> list[Slot]:
        """Find from one to ``count`` slots, the best first.

        With ``dense``, each next slot is the one that blocks the fewest qubits, rather than the
        one with the lowest error.
        """
        free, limit = self.device.alive.copy(), self._ratio * self._typical_cost(footprint)
        slots: list[Slot] = []
        while len(slots) < count:
            slot = self._place(footprint, free, limit, dense)
            if slot is None and not slots:
                slot = self._place(footprint, free, np.inf, dense=False) or footprint.home
            if slot is None:
                break
            slots.append(slot)
            free &= ~self._near[list(slot)].any(axis=0)
        order = np.argsort(self._costs(footprint, np.array(slots)), kind="stable")
        return [slots[index] for index in order]

    def works_at_home(self, footprint: Footprint) -> bool:
        """Whether none of the qubits and couplers of its home is faulty."""
        home = np.array([footprint.home])
        return bool(self.device.alive[home].all() and np.isfinite(self._costs(footprint, home)))

    def _place(
        self, footprint: Footprint, free: np.ndarray, limit: float, dense: bool
    ) -> Slot | None:
        size = footprint.num_qubits
        if free.sum() < size:
            return None
        if footprint.pinned and footprint.home:
            return footprint.home if free[list(footprint.home)].all() else None
        if self.device.all_to_all:
            return tuple(np.flatnonzero(free)[:size].tolist())
        slot = np.full(size, -1)
        free = free.copy()
        for qubits, edges in self._parts(footprint):
            slots = self._candidates(len(qubits), edges, free)
            costs = self._costs(footprint, slots, qubits)
            slots, costs = slots[costs <= limit], costs[costs <= limit]
            if not len(slots):
                return None
            blocked = (self._near[slots].any(axis=1) & free).sum(axis=1) if dense else 0 * costs
            best = np.lexsort((costs, blocked))[0]
            slot[qubits] = slots[best]
            free[slots[best]] = False
            limit -= costs[best]
        return tuple(slot.tolist())

    def _parts(self, footprint: Footprint) -> list[tuple[list[int], Edges | None]]:
        """Split a circuit into pieces to place one by one. A line's edges are left implicit."""
        graph = footprint.graph
        # Separate paths pack more tightly end to end, where the device has a line that long.
        order = line_order(graph)
        if order and len(self._candidates(len(order), None, self.device.alive)):
            return [(order, None)]
        parts: list[tuple[list[int], Edges | None]] = []
        for component in sorted(rx.connected_components(graph), key=len, reverse=True):
            piece = graph.subgraph(sorted(component))
            order = line_order(piece)
            if order:
                parts.append(([piece[node] for node in order], None))
            else:
                parts.append((list(piece.nodes()), tuple(piece.edge_list())))
        return parts

    def _candidates(self, size: int, edges: Edges | None, free: np.ndarray) -> Indices:
        slots, complete = self._search(size, edges, self.device.alive.tobytes())
        slots = slots[free[slots].all(axis=1)]
        if len(slots) or complete:
            return slots
        return self._search(size, edges, free.tobytes())[0]

    def _search_free(self, size: int, edges: Edges | None, mask: bytes) -> tuple[Indices, bool]:
        """Return slots for one piece, and whether they are all that there are."""
        free = np.frombuffer(mask, dtype=bool)
        if edges is None:
            beam = max(1, _SEARCH_EFFORT // self.device.neighbours.shape[1])
            lines, complete = search_lines(self.device, free, np.ones(size), np.ones(size), beam)
            return lines[:_MAX_CANDIDATES], complete and len(lines) <= _MAX_CANDIDATES
        region = self.device.graph.subgraph(np.flatnonzero(free).tolist())
        matches = rx.vf2_mapping(
            region,
            interaction_graph(size, edges),
            subgraph=True,
            induced=False,
            id_order=False,
            call_limit=20 * _SEARCH_EFFORT,
        )
        slots = [
            [region[node] for node in sorted(match, key=match.__getitem__)]
            for match in islice(matches, _MAX_CANDIDATES)
        ]
        return np.array(slots, dtype=np.int64).reshape(-1, size), False

    def _costs(
        self, footprint: Footprint, slots: Indices, qubits: list[int] | None = None
    ) -> Floats:
        """Return the cost of the gates on ``qubits`` (all, by default) at each of ``slots``."""
        column = dict(zip(qubits or range(footprint.num_qubits), slots.T, strict=True))
        costs = self.device.readout[slots].sum(axis=1)
        for wires, count in footprint.pulses:
            if wires[0] in column:
                table = self.device.gate if len(wires) == 1 else self.device.coupler
                costs += count * table[tuple(column[qubit] for qubit in wires)]
        return costs

    def _typical_cost(self, footprint: Footprint) -> float:
        gates = sum(count * self._typical[len(qubits)] for qubits, count in footprint.pulses)
        # The floor keeps an infinite ratio meaningful on a device that reports no errors.
        return max(footprint.num_qubits * self._typical[0] + gates, 1e-12)
