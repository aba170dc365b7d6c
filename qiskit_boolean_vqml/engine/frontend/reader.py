"""Reads Qiskit circuits into tapes."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from qiskit.circuit import (
    Barrier,
    CircuitInstruction,
    Clbit,
    Delay,
    Instruction,
    Measure,
    Parameter,
    QuantumCircuit,
    Reset,
)
from qiskit.circuit.library import (
    DiagonalGate,
    Initialize,
    MCPhaseGate,
    MCXGate,
    PauliGate,
    UCGate,
    UnitaryGate,
)

from ..._utils.circuits import NeedsValuesError, UnsupportedCircuitError, flatten, parts_of
from ..._utils.paulis import X, Y, Z
from .angles import AngleReader, constant_angle, inputs_first
from .noise import Noise, Wait, channel_gates, readout_matrix
from .partial_swaps import fuse_partial_swaps
from .simplify import resynthesize_cx_blocks
from .tape import CHANNEL, CX, CZ, ROTATION, UNITARY, Gate, Tape, euler_rotations
from .transfer import fuse_channels, transfer_rows

# The axis of each one-qubit gate's rotations, and which of its parameters is the angle.
_ROTATIONS = {
    "rx": ((X, 0),),
    "ry": ((Y, 0),),
    "rz": ((Z, 0),),
    "p": ((Z, 0),),
    "u": ((Z, 2), (Y, 0), (Z, 1)),
}
_FIXED_ROTATIONS = {
    name: tuple((axis, constant_angle(math.pi * turns)) for axis, turns in rotations)
    for name, rotations in {
        "id": (),
        "x": ((X, 1),),
        "y": ((Y, 1),),
        "z": ((Z, 1),),
        "h": ((Z, 1), (Y, 0.5)),
        "s": ((Z, 0.5),),
        "sdg": ((Z, -0.5),),
        "sx": ((X, 0.5),),
        "sxdg": ((X, -0.5),),
        "t": ((Z, 0.25),),
        "tdg": ((Z, -0.25),),
    }.items()
}
_NATIVE = {*_ROTATIONS, *_FIXED_ROTATIONS, CX, CZ}
# Aer runs these as they are, so their parts get no errors of their own.
_WHOLE_ON_AER = (DiagonalGate, Initialize, MCPhaseGate, MCXGate, PauliGate, UCGate)
_RESET = np.outer([1.0, 0, 0, 1], [1, 0, 0, 0])


def read_circuit(
    circuit: QuantumCircuit,
    inputs: Sequence[Parameter],
    weights: Sequence[Parameter] = (),
    noise: Noise | None = None,
    measurements: dict[Clbit, int] | None = None,
    real_inputs: frozenset[int] = frozenset(),
) -> Tape:
    """Return a circuit's tape.

    Args:
        circuit: Gates, resets and channels.
        inputs: The parameters that differ from row to row.
        weights: The others.
        noise: The errors to add.
        measurements: If given, it receives the qubit that each bit reads at the end.
        real_inputs: The indices of the inputs that plans must not take for bits.

    Raises:
        UnsupportedCircuitError: If the circuit holds any other instruction.
    """
    reader = _Reader(circuit, AngleReader(inputs, weights, real_inputs), measurements)
    if noise is None:
        for instruction in flatten(circuit, _is_native):
            reader.add(instruction)
    else:
        reader.add_with_noise(circuit, noise)
    gates = tuple(resynthesize_cx_blocks(fuse_partial_swaps(reader.gates)))
    return Tape(
        circuit.num_qubits,
        len(inputs),
        len(weights),
        tuple(fuse_channels(gates)) if any(gate.kind == CHANNEL for gate in gates) else gates,
        tuple(reader.angles.input_formulas),
        tuple(reader.angles.weight_formulas),
        real_inputs,
    )


def with_readout_error(tape: Tape, noise: Noise) -> Tape:
    """Return the tape whose Paulis are what a faulty measurement of each qubit gives."""
    gates = list(tape.gates)
    for qubit in range(tape.num_qubits):
        gates += channel_gates(readout_matrix(*noise.readout(qubit)), (qubit,))
    return tape._replace(gates=tuple(fuse_channels(gates)))


def shift_frequencies(circuit: QuantumCircuit) -> dict[Parameter, float]:
    """Return ``a`` for each parameter that enters just one gate, as ``a * parameter + constant``.

    For these, df/dp = a/2 [f(p + pi/2a) - f(p - pi/2a)]. A partial swap counts as one gate.
    """
    parameters = tuple(circuit.parameters)
    try:
        tape = read_circuit(circuit, parameters)
    except UnsupportedCircuitError:  # another simulator may still run it
        return {}
    terms = [term for gate in tape.gates for term in gate.angle]
    uses = Counter(source for term in terms for source in tape.sources(term.inputs))
    return {
        parameters[term.inputs[0]]: term.scale
        for term in terms
        if len(term.inputs) == 1 and uses[term.inputs[0]] == 1
    }


def _is_native(instruction: CircuitInstruction) -> bool:
    return instruction.name in _NATIVE and instruction.is_standard_gate()


class _Reader:
    def __init__(
        self, circuit: QuantumCircuit, angles: AngleReader, measurements: dict[Clbit, int] | None
    ) -> None:
        self.angles, self._measurements = angles, measurements
        self.gates: list[Gate] = []
        self._index_of = {qubit: index for index, qubit in enumerate(circuit.qubits)}
        self._measured: set[int] = set()
        self._used: set[int] = set()  # the qubits of the first `_num_seen` gates
        self._num_seen = 0

    def add_with_noise(self, circuit: QuantumCircuit, noise: Noise) -> None:
        def is_whole(instruction: CircuitInstruction) -> bool:
            if instruction.is_standard_gate() or noise.name_of(instruction) in noise.names:
                return True
            return isinstance(instruction.operation, _WHOLE_ON_AER)

        instructions = list(flatten(circuit, is_whole))
        waits = [self._wait(instruction) for instruction in instructions]
        delays = noise.delays(set(filter(None, waits)))
        late: set[int] = set()  # the qubits that met noise after their measurement
        for instruction, wait in zip(instructions, waits, strict=True):
            qubits = self._qubits(instruction)
            if wait:
                errors = channel_gates(delays[wait], qubits)
            elif instruction.is_directive() or instruction.name == "kraus":
                errors = []
            else:
                errors = noise.channels(noise.name_of(instruction), qubits)
            if instruction.clbits:  # a measurement's error comes before it
                if late.intersection(qubits) or (errors and self._measured.intersection(qubits)):
                    raise UnsupportedCircuitError(
                        "The circuit measures a qubit twice, with noise in between. Use Aer."
                    )
                self.gates += errors
            for part in parts_of(instruction, _is_native):
                self.add(part)
            if not instruction.clbits and self._measured.isdisjoint(qubits):
                self.gates += errors
            elif errors and not instruction.clbits:
                late.update(qubits)

    def add(self, instruction: CircuitInstruction) -> None:
        qubits, count = self._qubits(instruction), len(self.gates)
        name = instruction.name if instruction.is_standard_gate() else None
        if name in _ROTATIONS:
            values = instruction.params
            for axis, index in _ROTATIONS[name]:
                angle = self.angles.read(values[index])
                self.gates += [Gate(ROTATION, qubits, axis, part) for part in inputs_first(angle)]
        elif name in (CX, CZ):
            self.gates.append(Gate(name, qubits))
        elif name in _FIXED_ROTATIONS:
            self.gates += [Gate(ROTATION, qubits, *fixed) for fixed in _FIXED_ROTATIONS[name]]
        elif qubits or instruction.clbits or instruction.is_control_flow():
            self._add_operation(instruction, qubits)
        if self._measured and len(self.gates) > count and not self._measured.isdisjoint(qubits):
            raise UnsupportedCircuitError(
                f"The circuit applies '{instruction.name}' to a qubit that it has measured. Move "
                "each measurement to the end, or use Aer."
            )

    def _add_operation(self, instruction: CircuitInstruction, qubits: tuple[int, ...]) -> None:
        operation = instruction.operation
        if isinstance(operation, UnitaryGate):
            matrix = np.asarray(operation.to_matrix(), dtype=np.complex128)
            if len(qubits) == 1:
                self.gates += euler_rotations(matrix, qubits[0])
            else:
                self.gates.append(Gate(UNITARY, qubits, matrix=matrix.tobytes()))
        elif isinstance(operation, Reset):
            if not self._is_fresh(qubits[0]):
                self.gates += channel_gates(_RESET, qubits)
        elif isinstance(operation, Measure) and self._measurements is not None:
            self._measurements[instruction.clbits[0]] = qubits[0]
            self._measured.add(qubits[0])
        elif type(operation) is Instruction and operation.name == "kraus":  # Qiskit has no class
            transfer = transfer_rows(operation.params, np.arange(4 ** len(qubits)))
            self.gates += channel_gates(transfer, qubits)
        elif not isinstance(operation, Barrier | Delay):
            raise UnsupportedCircuitError(
                f"The circuit holds the instruction '{operation.name}', which is not a gate, a "
                "reset or a channel. Remove it (remove_final_measurements() drops measurements), "
                "replace it by gates, or use Aer."
            )

    def _qubits(self, instruction: CircuitInstruction) -> tuple[int, ...]:
        return tuple([self._index_of[qubit] for qubit in instruction.qubits])

    def _is_fresh(self, qubit: int) -> bool:
        """A reset leaves such a qubit as it is, and the state pure."""
        self._used.update(qubit for gate in self.gates[self._num_seen :] for qubit in gate.qubits)
        self._num_seen = len(self.gates)
        return qubit not in self._used

    def _wait(self, instruction: CircuitInstruction) -> Wait | None:
        if instruction.is_standard_gate() or not isinstance(delay := instruction.operation, Delay):
            return None
        if instruction.is_parameterized() or delay.unit == "expr":
            raise NeedsValuesError("Noise needs the length of each delay. Give it a number.")
        return Wait(self._qubits(instruction)[0], delay.duration, delay.unit)
