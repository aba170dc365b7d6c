"""Layouts on a device's lowest-error line of qubits."""

from collections import Counter
from itertools import pairwise

import numpy as np
import rustworkx as rx
from qiskit.dagcircuit import DAGCircuit
from qiskit.providers import BackendV2
from qiskit.transpiler import AnalysisPass, Layout, Target, TranspilerError

from .._utils.arrays import Floats
from .._utils.checks import as_count
from .calibration import Calibration
from .line_search import interaction_graph, line_order, search_lines

# Extensions tried for each qubit of the line: the usual search, then one for lines that nearly
# fill the device.
_SEARCH_EFFORTS = (60_000, 600_000)


def line_layout(
    target: Target | BackendV2, num_qubits: int, *, num_measured: int | None = None
) -> list[int]:
    """Find a connected line of qubits with low gate and readout error.

    The line avoids dead qubits and couplers, and uses uncalibrated ones only as a last resort.
    The search is exhaustive for short lines and a beam search for long ones.

    Args:
        target: The device's target, or the backend itself.
        num_qubits: The length of the line.
        num_measured: Count the readout error of only this many positions, from the first. By
            default all count, and the end that reads out better comes first.

    Returns:
        The physical qubits in order, as ``initial_layout`` takes them.

    Raises:
        ValueError: If the search finds no line that long.

    Example:
        >>> from qiskit_ibm_runtime.fake_provider import FakeManilaV2
        >>> sorted(line_layout(FakeManilaV2().target, 5))
        [0, 1, 2, 3, 4]
    """
    target = target.target if isinstance(target, BackendV2) else target
    if not isinstance(target, Target):
        raise TypeError(f"target must be a Target or a backend, got {type(target).__name__}.")
    num_qubits = as_count(num_qubits, "num_qubits")
    if num_measured is not None and as_count(num_measured, "num_measured") > num_qubits:
        raise ValueError(f"num_measured must be from 1 to {num_qubits}, got {num_measured}.")
    measured = range(num_measured or 0)
    return _best_line(target, num_qubits, 1.0, measured)


class LineLayout(AnalysisPass):
    """Set the layout to a line, weighing each coupler by the gates that the circuit puts on it.

    A circuit whose two-qubit gates form a path follows that path. Any other goes on the line in
    qubit order and is left to the routing stage.
    """

    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target = target

    def run(self, dag: DAGCircuit) -> None:
        """Find the layout."""
        if not dag.qubits:
            self.property_set["layout"] = Layout()
            return
        counts = Counter(
            frozenset(dag.find_bit(qubit).index for qubit in node.qargs)
            for node in dag.two_qubit_ops()
        )
        order = line_order(interaction_graph(dag.num_qubits(), counts))
        order = order or list(range(dag.num_qubits()))
        gates = np.array([counts[frozenset(pair)] for pair in pairwise(order)], dtype=float)
        read = {dag.find_bit(node.qargs[0]).index for node in dag.named_nodes("measure")}
        measured = [position for position, qubit in enumerate(order) if qubit in read]
        try:
            line = _best_line(self.target, len(order), np.maximum(gates, 1), measured)
        except ValueError as error:
            raise TranspilerError(str(error)) from None
        layout = Layout(
            {dag.qubits[qubit]: physical for qubit, physical in zip(order, line, strict=True)}
        )
        for register in dag.qregs.values():
            layout.add_register(register)
        self.property_set["layout"] = layout


def _best_line(
    target: Target, length: int, gates: Floats | float, measured: range | list[int]
) -> list[int]:
    device = Calibration(target, target.num_qubits or length)
    region = max(map(len, rx.connected_components(device.graph)))
    advice = "Use fewer qubits or a larger device."
    if length > region:
        raise ValueError(
            f"The device has no line of {length} qubits: its largest set of connected, working "
            f"qubits has {region}. {advice}"
        )
    gates = np.broadcast_to(gates, length - 1)
    readouts = np.isin(np.arange(length), measured or range(length)).astype(float)
    for effort in _SEARCH_EFFORTS:
        beam = max(1, effort // device.neighbours.shape[1])
        lines, complete = search_lines(device, device.alive, gates, readouts, beam)
        if len(lines):
            line = lines[0]
            if not measured and (gates == gates[::-1]).all():
                # A SWAP network reads its first few positions, so they get the better end.
                lead = 0.5 ** (np.arange(length) // 3)
                line = min(line, line[::-1], key=lambda way: lead @ device.readout[way])
            return line.tolist()
        if complete:
            raise ValueError(f"The device has no line of {length} working qubits. {advice}")
    raise ValueError(f"A bounded search found no line of {length} working qubits. {advice}")
