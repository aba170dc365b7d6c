"""Give each circuit its fixed slots on a device, and build what runs there."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
from qiskit.circuit import ClassicalRegister, ParameterVector, QuantumCircuit
from qiskit.exceptions import QiskitError
from qiskit.transpiler import Target

from .._utils.arrays import Floats
from .blocks import Block, BlockCompiler
from .calibration import Calibration
from .slots import Slot, SlotFinder

# The RZ and RY angles that turn I, X, Y and Z into Z, and then those that flip a qubit.
BASIS_ANGLES: Floats = np.pi * np.array([[0, 0], [0, -0.5], [-0.5, -0.5], [0, 0], [0, 1]])
FLIP = 4
_MIN_OCCUPANCY = 0.85


class Placement:
    """A block on all of its slots, which depend on nothing but the block and the calibration.

    Every slot runs the same values, so each result has the same bias whatever else is run.

    Attributes:
        block: The transpiled circuit.
        slots: The physical qubits of each instance, the best first.
        measured: The physical qubits that are read, shaped (slots, measured qubits).
        sharing: How many copies fit in one circuit on a simulator whose qubits are all alike,
            where one slot stands for all. Elsewhere it is 1.
        siblings: The lanes that run beside it in the same circuits, itself included.
        parameters: The block's, then two of ``BASIS_ANGLES`` for each measured qubit.
    """

    def __init__(
        self, packer: "Packer", block: Block, reads: Sequence[int], slots: list[Slot], sharing: int
    ) -> None:
        self._packer, self.block, self.slots, self.sharing = packer, block, slots, sharing
        self.reads = [block.outputs[qubit] for qubit in reads]
        self.measured = np.array(slots)[:, self.reads]
        self.parameters = ParameterVector("p", len(block.columns) + 2 * len(reads))
        self._width = 1 + int(np.max(slots)) if packer.device.all_to_all else packer.width
        self.siblings, self._reads = [self], reads
        self._lanes: dict[int, list[Placement]] = {1: self.siblings}
        self._bodies: dict[tuple[int, float], QuantumCircuit] = {}
        self._circuits: dict[tuple[tuple[int, ...], float], QuantumCircuit] = {}

    def lanes(self, num_owners: int) -> list["Placement"]:
        """Divide the slots into equal lanes. Owner m, such as a member, keeps lane ``m % lanes``.

        More lanes mean fewer circuits, so there are as many as leave few slots idle.
        """
        total = len(self.slots)
        count = next(
            count
            for count in range(min(total, num_owners), 0, -1)
            if total // count * num_owners >= _MIN_OCCUPANCY * total * -(-num_owners // count)
        )
        if count not in self._lanes:
            parts = (self.slots[lane : total - total % count : count] for lane in range(count))
            lanes = [Placement(self._packer, self.block, self._reads, part, 1) for part in parts]
            for lane in lanes:
                lane.siblings = lanes
            self._lanes[count] = lanes
        return self._lanes[count]

    def body(self, slot: int, fold: float = 1) -> QuantumCircuit:
        """Return the ISA gates of one slot, with the two-qubit ones run ``fold`` times over."""
        if (slot, fold) not in self._bodies:
            body = QuantumCircuit(self._width)
            body.compose(self._renamed, self.slots[slot], inplace=True)
            body = self._packer.compiler.orient(body)
            self._bodies[slot, fold] = body if fold == 1 else _folded(body, fold)
        return self._bodies[slot, fold]

    def circuit(self, slots: Sequence[int], fold: float = 1) -> QuantumCircuit:
        """Return some slots side by side, each measured into a register of its own."""
        if (key := (tuple(slots), fold)) not in self._circuits:
            circuit = QuantumCircuit(self._width)
            for slot in slots:
                register = ClassicalRegister(len(self.reads), f"slot{slot}")
                circuit.add_register(register)
                circuit.compose(self.body(slot, fold), inplace=True, copy=False)
                circuit.compose(self._rotations, self.measured[slot].tolist(), inplace=True)
            for slot, register in zip(slots, circuit.cregs, strict=True):
                circuit.measure(self.measured[slot].tolist(), register)
            self._circuits[key] = circuit
        return self._circuits[key]

    def noise_factor(self, fold: float) -> float:
        """Return what folding achieves: gates are added only in pairs."""
        count = self.body(0).num_nonlocal_gates()
        return self.body(0, fold).num_nonlocal_gates() / count if count else fold

    def duration(self, fold: float) -> float:
        """Return the seconds that one run takes, or 0 if the target does not say."""
        with suppress(QiskitError):
            return float(self.circuit([0], fold).estimate_duration(self._packer.target))
        return 0.0

    @cached_property
    def _renamed(self) -> QuantumCircuit:
        return self.block.circuit.assign_parameters(self.parameters[: len(self.block.columns)])

    @cached_property
    def _rotations(self) -> QuantumCircuit:
        circuit, angles = (
            QuantumCircuit(len(self.reads)),
            self.parameters[len(self.block.columns) :],
        )
        for qubit in range(len(self.reads)):
            rotation = self._packer.compiler.rotation
            turned = rotation.assign_parameters(angles[2 * qubit : 2 * qubit + 2])
            circuit.compose(turned, [qubit], inplace=True)
        return circuit


class Packer:
    """Transpiles and places circuits for one calibration of a device.

    Args:
        target: The device's target.
        width: How many qubits a circuit may have.
        max_copies: The most slots.
        is_uniform: Whether all qubits behave alike.
        gap: The idle qubits between slots.
        max_error_ratio: As for `SlotFinder`.
        optimization_level: The transpiler's.
    """

    def __init__(
        self,
        target: Target,
        width: int,
        max_copies: int,
        is_uniform: bool,
        *,
        gap: int,
        max_error_ratio: float,
        optimization_level: int,
    ) -> None:
        self.target, self.width, self.device = target, width, Calibration(target, width)
        self._slots = SlotFinder(self.device, gap, max_error_ratio)
        self._max_copies, self._is_uniform = max_copies, is_uniform
        options = {
            "gap": gap,
            "max_error_ratio": max_error_ratio,
            "optimization_level": optimization_level,
        }
        self._again = partial(Packer, target, width, max_copies, is_uniform, **options)  # type: ignore[arg-type]
        self.compiler = BlockCompiler(target, self._slots, optimization_level)
        self._fill = lru_cache(1024)(self._slots.fill)
        self._placement = lru_cache(1024)(self._place)
        self.calibration = lru_cache(64)(self._single_qubits)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._again, ()

    def place(self, circuit: QuantumCircuit, digest: bytes, reads: tuple[int, ...]) -> Placement:
        """Return where a circuit runs, if the logical qubits ``reads`` are measured."""
        return self._placement(self.compiler.block(circuit, digest, reads), reads)

    def _place(self, block: Block, reads: tuple[int, ...]) -> Placement:
        footprint, most = block.footprint, self._max_copies
        if self._is_uniform:
            sharing = max(1, min(most, self.width // footprint.num_qubits))
            return Placement(self, block, reads, self._fill(footprint, 1, False), sharing)
        # The best qubits are preferred unless packing tightly gains a slot.
        slots = max((self._fill(footprint, most, dense) for dense in (False, True)), key=len)
        return Placement(self, block, reads, slots, 1)

    def _single_qubits(self, qubits: tuple[int, ...]) -> Placement:
        """Return a circuit without gates that measures each of these physical qubits."""
        block = self.compiler.block(QuantumCircuit(1), b"", (0,))
        sharing = max(1, min(self._max_copies, self.width // len(qubits)) * self._is_uniform)
        return Placement(self, block, (0,), [(qubit,) for qubit in qubits], sharing)


def _folded(circuit: QuantumCircuit, fold: float) -> QuantumCircuit:
    """Follow two-qubit gates by pairs of themselves, spread evenly along the circuit."""
    folded, seen = circuit.copy_empty_like(), 0
    for gate in circuit.data:
        repeats = 1
        if len(gate.qubits) == 2 and gate.name != "barrier":
            if gate.operation.inverse() != gate.operation:
                raise ValueError(
                    f"Zero-noise extrapolation cannot fold the gate {gate.name!r}, which is not "
                    "its own inverse. Use resilience_level 0 or 1."
                )
            before, after = (round((fold - 1) / 2 * count) for count in (seen, seen + 1))
            repeats, seen = 1 + 2 * (after - before), seen + 1
        for _ in range(repeats):
            folded._append(gate)
    return folded
