"""A device's working qubits and couplers, and what using each costs."""

from collections import defaultdict
from functools import cached_property
from itertools import permutations
from typing import Any

import numpy as np
import rustworkx as rx
from qiskit.circuit import Gate
from qiskit.providers import QubitProperties
from qiskit.transpiler import InstructionProperties, Target

from .._utils.arrays import Floats, Indices

# An uncalibrated part of an otherwise calibrated device is used only as a last resort.
_UNKNOWN_ERROR = 0.5


class Calibration:
    """Costs of ``-log(1 - error)``, which add up along a circuit; infinite for what is dead.

    Attributes:
        readout: The cost of measuring each qubit.
        gate: The cost of a one-qubit pulse on each qubit.
        coupler: The cost of a two-qubit gate on each pair, in either direction.
        all_to_all: Whether the target has no coupling map.
    """

    def __init__(self, target: Target, num_qubits: int | None = None) -> None:
        self.num_qubits = size = num_qubits or target.num_qubits
        gates = defaultdict(list)
        for name in target.operation_names:
            operation = target.operation_from_name(name)
            if isinstance(operation, Gate):
                gates[operation.num_qubits].append(name)
        pulses = ["sx"] if "sx" in target else gates[1]
        self.readout = _costs(target, ["measure"] if "measure" in target else [], (size,))
        self.gate = _costs(target, pulses, (size,))
        self.all_to_all = any(None in target[name] for name in gates[2])
        coupler = _costs(target, gates[2], (size, size)) if gates[2] else np.inf
        alive = np.isfinite(self.readout + self.gate)
        usable = np.outer(alive, alive) & ~np.eye(size, dtype=bool)
        self.coupler = np.where(usable, np.minimum(coupler, np.transpose(coupler)), np.inf)
        self.alive = alive
        self._wires = [pair for name in gates[2] for pair in target[name] if pair is not None]

    @cached_property
    def neighbours(self) -> Indices:
        """Each qubit's neighbours over working couplers, padded with the qubit itself."""
        linked = np.isfinite(self.coupler)
        order = np.argsort(~linked, axis=1, kind="stable")[:, : max(1, linked.sum(axis=1).max())]
        qubits = np.arange(self.num_qubits)[:, None]
        return np.where(linked[qubits, order], order, qubits)

    @cached_property
    def graph(self) -> rx.PyGraph:
        """The working couplers; each node holds its qubit's index."""
        graph = rx.PyGraph(multigraph=False)
        graph.add_nodes_from(range(self.num_qubits))
        graph.add_edges_from_no_data([tuple(p) for p in np.argwhere(np.isfinite(self.coupler))])
        return graph

    def within(self, gap: int) -> np.ndarray:
        """Return which pairs are at most ``gap`` couplers apart. Dead couplers carry crosstalk."""
        wiring = rx.PyGraph(multigraph=False)
        wiring.add_nodes_from(range(self.num_qubits))
        wiring.add_edges_from_no_data([p for pair in self._wires for p in permutations(pair)])
        return rx.distance_matrix(wiring, null_value=np.inf) <= gap


def calibration_of(target: Target) -> dict[str, Any]:
    """Return a target's coherence times, and each instruction's durations and errors, for JSON."""
    return {
        "qubits": [[qubit.t1, qubit.t2] for qubit in target.qubit_properties or () if qubit],
        "instructions": {
            name: [
                [qubits and list(qubits), reported and [reported.duration, reported.error]]
                for qubits, reported in target[name].items()
            ]
            for name in sorted(target)
        },
    }


def with_calibration(target: Target, calibration: dict[str, Any]) -> Target:
    """Return the target as it was when `calibration_of` gave ``calibration``."""
    times = [QubitProperties(*each) for each in calibration["qubits"]]
    earlier = Target(num_qubits=target.num_qubits, dt=target.dt, qubit_properties=times or None)
    for name in target:
        operation = target.operation_from_name(name)
        properties = {
            qubits and tuple(qubits): reported and InstructionProperties(*reported)
            for qubits, reported in calibration["instructions"].get(name, ())
        }
        earlier.add_instruction(
            operation, None if isinstance(operation, type) else properties, name
        )
    return earlier


def _costs(target: Target, names: list[str], shape: tuple[int, ...]) -> Floats:
    """Return the cost of the best of the named instructions on each qubit or pair."""
    if not names or any(None in target[name] for name in names):
        return np.zeros(shape)
    errors = np.ones(shape)
    # A simulator may be used beyond the width that it reports.
    errors[target.num_qubits or 0 :] = 0
    reported = [
        (qubits, np.nan if properties is None or properties.error is None else properties.error)
        for name in names
        for qubits, properties in target[name].items()
    ]
    unknown = 0.0 if all(np.isnan(error) for _, error in reported) else _UNKNOWN_ERROR
    for qubits, error in reported:
        errors[qubits] = min(errors[qubits], unknown if np.isnan(error) else error)
    with np.errstate(divide="ignore"):
        return -np.log1p(-errors)
