"""Reads Qiskit circuits into tapes."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from qiskit.circuit import (
    CircuitInstruction,
    Delay,
    Operation,
    Parameter,
    QuantumCircuit,
)
from qiskit.circuit.library import UnitaryGate

from .angles import AngleReader, constant_angle
from .gate_bodies import body_of
from .partial_swaps import fuse_partial_swaps
from .tape import CX, CZ, ROTATION, UNITARY, Gate, Tape, X, Y, Z, euler_rotations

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


def read_circuit(
    circuit: QuantumCircuit, inputs: Sequence[Parameter], weights: Sequence[Parameter] = ()
) -> Tape:
    """Return the tape of a unitary circuit, or raise a ``ValueError`` naming what is not."""
    reader = _Reader(AngleReader(inputs, weights))
    reader.add_circuit(circuit, range(circuit.num_qubits))
    return Tape(
        circuit.num_qubits,
        len(inputs),
        len(weights),
        fuse_partial_swaps(reader.gates),
        tuple(reader.angles.input_formulas),
        tuple(reader.angles.weight_formulas),
    )


def shift_frequencies(circuit: QuantumCircuit) -> dict[Parameter, float]:
    """Return ``a`` for each parameter that enters just one gate, as ``a * parameter + constant``.

    For these, df/dp = a/2 [f(p + pi/2a) - f(p - pi/2a)]. A partial swap counts as one gate.
    """
    parameters = tuple(circuit.parameters)
    tape = read_circuit(circuit, parameters)
    terms = [term for gate in tape.gates for term in gate.angle]
    uses = Counter(source for term in terms for source in tape.sources(term.inputs))
    return {
        parameters[term.inputs[0]]: term.scale
        for term in terms
        if len(term.inputs) == 1 and uses[term.inputs[0]] == 1
    }


class _Reader:
    def __init__(self, angles: AngleReader) -> None:
        self.angles = angles
        self.gates: list[Gate] = []

    def add_circuit(self, circuit: QuantumCircuit, wires: Sequence[int]) -> None:
        wire_of = dict(zip(circuit.qubits, wires, strict=True))
        for instruction in circuit.data:
            self._add(instruction, tuple([wire_of[qubit] for qubit in instruction.qubits]))

    def _add(self, instruction: CircuitInstruction, qubits: tuple[int, ...]) -> None:
        # A name alone proves nothing: anyone can call a gate "rx".
        name = instruction.name if instruction.is_standard_gate() else None
        if name in _ROTATIONS:
            values = instruction.params
            for axis, place in _ROTATIONS[name]:
                self.gates.append(Gate(ROTATION, qubits, axis, self.angles.read(values[place])))
        elif name in (CX, CZ):
            self.gates.append(Gate(name, qubits))
        elif name in _FIXED_ROTATIONS:
            self.gates += [Gate(ROTATION, qubits, *one) for one in _FIXED_ROTATIONS[name]]
        elif instruction.name != "barrier" or not instruction.is_directive():
            self._add_operation(instruction.operation, qubits)

    def _add_operation(self, operation: Operation, qubits: tuple[int, ...]) -> None:
        if isinstance(operation, UnitaryGate) and len(qubits) == 1:
            self.gates += euler_rotations(operation.to_matrix(), qubits[0])
        elif isinstance(operation, UnitaryGate):
            matrix = np.asarray(operation.to_matrix(), dtype=np.complex128)
            self.gates.append(Gate(UNITARY, qubits, matrix=matrix.tobytes()))
        elif not isinstance(operation, Delay):
            self.add_circuit(body_of(operation), qubits)
