"""Transpile a circuit once, into a form that fits many slots on a device."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import rustworkx as rx
from qiskit.circuit import Barrier, Gate, ParameterVector, QuantumCircuit
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.transpiler import (
    CouplingMap,
    PassManager,
    Target,
    TranspilerError,
    generate_preset_pass_manager,
)
from qiskit.transpiler.passes import Optimize1qGatesDecomposition

from .._utils.circuits import for_transpiling
from .slots import Footprint, SlotFinder

# Fractional gates are left out: their angles have a limited range, and twirling refuses them.
_ENTANGLERS = ("cx", "cz", "ecr")
_BASIS = ("rz", "sx", "x", *_ENTANGLERS)
_MAX_BLOCKS = 10_000


@dataclass(frozen=True, eq=False)
class Block:
    """A circuit in the device's gates, on as few qubits as it needs.

    Attributes:
        circuit: The gates. Their direction is settled once the block has a slot.
        columns: For each of its parameters, the index among the logical circuit's.
        outputs: For each logical qubit in use, the block's qubit that holds it at the end.
        footprint: What it asks of a slot on the device.
    """

    circuit: QuantumCircuit
    columns: list[int]
    outputs: dict[int, int]
    footprint: Footprint


class BlockCompiler:
    """Makes blocks for one device."""

    def __init__(self, target: Target, slots: SlotFinder, optimization_level: int) -> None:
        self._target, self._slots, self._level = target, slots, optimization_level
        self._device = slots.device
        self._basis = [name for name in _BASIS if name in target]
        if not {"rz", "sx"} < set(self._basis) or set(_ENTANGLERS).isdisjoint(self._basis):
            known = get_standard_gate_name_mapping()
            gates = (name for name in target if isinstance(known.get(name), Gate))
            self._basis = [name for name in gates if 0 < known[name].num_qubits <= 2]
        self._blocks: dict[tuple, Block] = {}

    @cached_property
    def rotation(self) -> QuantumCircuit:
        """RZ and then RY on a qubit that is about to be measured, in the device's gates."""
        circuit, (first, second) = QuantumCircuit(1), ParameterVector("angle", 2)
        circuit.rz(first, 0)
        if not {"rz", "sx"} <= set(self._basis):
            circuit.ry(second, 0)
            return self._translator.run(circuit)
        circuit.sx(0)
        circuit.rz(second + np.pi, 0)
        circuit.sx(0)
        return circuit

    def block(self, circuit: QuantumCircuit, digest: bytes, measured: Sequence[int]) -> Block:
        """Transpile the qubits that have gates or are ``measured``, once for each ``digest``."""
        used = tuple(sorted(_active(circuit).union(measured)))
        key = digest, used, circuit.layout is not None
        if key not in self._blocks:
            self._blocks[key] = self._compile(circuit, used)
        if len(self._blocks) > _MAX_BLOCKS:
            del self._blocks[next(iter(self._blocks))]
        return self._blocks[key]

    def orient(self, packed: QuantumCircuit) -> QuantumCircuit:
        """Rewrite the gates whose coupler runs the other way, or has another native gate."""
        if self._is_native(packed):
            return packed
        single = [name for name in self._basis if name not in _ENTANGLERS]
        oriented = packed.copy_empty_like()
        for gate in packed.data:
            qubits = _indices(packed, gate.qubits)
            if gate.name not in _ENTANGLERS or self._target.instruction_supported(
                gate.name, qubits
            ):
                oriented._append(gate)
                continue
            native, pair = next(
                (name, pair)
                for name in (gate.name, *_ENTANGLERS)
                for pair in ((0, 1), (1, 0))
                if self._target.instruction_supported(name, (qubits[pair[0]], qubits[pair[1]]))
            )
            oriented.compose(_rewrite(gate.name, (*single, native), pair), qubits, inplace=True)
        return Optimize1qGatesDecomposition(single)(oriented)

    def _compile(self, circuit: QuantumCircuit, used: tuple[int, ...]) -> Block:
        if len(used) > self._device.alive.sum():
            raise ValueError(
                f"The circuit uses {len(used)} qubits, but the backend has only "
                f"{self._device.alive.sum()} working ones. Use a larger backend or an ensemble "
                "of narrower members."
            )
        flat = for_transpiling(circuit)
        compact = _restrict(flat, used)
        ends, home = list(range(len(used))), None
        pinned = circuit.layout is not None and self._is_native(flat)
        pinned = pinned and self._slots.works_at_home(_footprint(compact, used))
        if pinned:
            home = used
        else:
            compact = self._translator.run(compact)
            if not self._device.all_to_all and not self._slots.fits_paths(_footprint(compact)):
                routed = self._route(compact)
                ends = routed.layout.final_index_layout()
                kept = sorted(_active(routed).union(ends))
                home = tuple(np.flatnonzero(self._device.alive)[kept].tolist())
                compact, ends = _restrict(routed, kept), [kept.index(end) for end in ends]
        compact.global_phase = 0
        position = {parameter: index for index, parameter in enumerate(circuit.parameters)}
        columns = [position[parameter] for parameter in compact.parameters]
        outputs = dict(zip(used, ends, strict=True))
        return Block(compact, columns, outputs, _footprint(compact, home, pinned))

    def _route(self, circuit: QuantumCircuit) -> QuantumCircuit:
        """Route a circuit on the working qubits, which are numbered from 0."""
        needed, room = (
            max(map(len, rx.connected_components(graph)))
            for graph in (_footprint(circuit).graph, self._device.graph)
        )
        try:
            if needed <= room:
                return self._router.run(circuit)
        except TranspilerError:
            pass
        raise ValueError(
            f"The circuit's gates connect {needed} of its {circuit.num_qubits} qubits, and do not "
            f"fit the backend, whose working couplers connect at most {room}. Use another backend "
            "or an ensemble of narrower members."
        )

    def _is_native(self, circuit: QuantumCircuit) -> bool:
        if self._device.all_to_all:
            return set(circuit.count_ops()) <= {*self._basis, "barrier", "delay", "reset"}
        return all(
            gate.name == "barrier"
            or self._target.instruction_supported(gate.name, _indices(circuit, gate.qubits))
            for gate in circuit.data
        )

    @cached_property
    def _translator(self) -> PassManager:
        # Without routing, the optimizer leaves swaps in place, so a path stays a path.
        return generate_preset_pass_manager(
            self._level, basis_gates=self._basis, routing_method="none", seed_transpiler=0
        )

    @cached_property
    def _router(self) -> PassManager:
        alive, couplers = self._device.alive, CouplingMap()
        couplers.graph.add_nodes_from(range(alive.sum()))
        for pair in np.argwhere(np.isfinite(self._device.coupler[np.ix_(alive, alive)])).tolist():
            couplers.add_edge(*pair)
        return generate_preset_pass_manager(
            self._level,
            basis_gates=self._basis,
            coupling_map=couplers,
            layout_method="default" if self._level else "sabre",
            seed_transpiler=0,
        )


@cache
def _rewrite(gate: str, basis: tuple[str, ...], pair: tuple[int, int]) -> QuantumCircuit:
    """Write a two-qubit gate for a coupler that has one native gate, in one direction."""
    circuit = QuantumCircuit(2)
    getattr(circuit, gate)(0, 1)
    return generate_preset_pass_manager(
        1, basis_gates=list(basis), coupling_map=CouplingMap([pair]), initial_layout=[0, 1]
    ).run(circuit)


def _indices(circuit: QuantumCircuit, qubits: Sequence) -> tuple[int, ...]:
    return tuple(circuit.find_bit(qubit).index for qubit in qubits)


def _active(circuit: QuantumCircuit) -> set[int]:
    gates = (gate for gate in circuit.data if gate.name != "barrier")
    return set(_indices(circuit, list({qubit for gate in gates for qubit in gate.qubits})))


def _footprint(
    circuit: QuantumCircuit, home: tuple[int, ...] | None = None, pinned: bool = False
) -> Footprint:
    pulses = (gate for gate in circuit.data if gate.name not in ("barrier", "delay", "rz"))
    counts = Counter(tuple(sorted(_indices(circuit, gate.qubits))) for gate in pulses)
    return Footprint(circuit.num_qubits, tuple(sorted(counts.items())), home, pinned)


def _restrict(circuit: QuantumCircuit, kept: Sequence[int]) -> QuantumCircuit:
    """Copy the gates onto a circuit that has only the ``kept`` qubits."""
    narrow = QuantumCircuit(len(kept))
    wires = dict(zip((circuit.qubits[index] for index in kept), narrow.qubits, strict=True))
    for gate in circuit.data:
        qubits = [wires[qubit] for qubit in gate.qubits if qubit in wires]
        if gate.name == "barrier":
            gate = gate.replace(operation=Barrier(len(qubits)))
        if qubits:
            narrow._append(gate.replace(qubits=qubits))
    return narrow
