"""Reads Qiskit circuits into tapes."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from qiskit.circuit import Barrier, CircuitInstruction, Delay, Parameter, QuantumCircuit, Reset
from qiskit.circuit.library import UnitaryGate

from ..._utils.circuits import UnsupportedCircuitError, flatten
from ..._utils.paulis import X, Y, Z
from .angles import AngleReader, constant_angle
from .partial_swaps import fuse_partial_swaps
from .tape import CX, CZ, ROTATION, UNITARY, Gate, Tape, euler_rotations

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


def read_circuit(
    circuit: QuantumCircuit, inputs: Sequence[Parameter], weights: Sequence[Parameter] = ()
) -> Tape:
    """Return the tape of a unitary circuit, or raise a ``ValueError`` naming what is not."""
    reader = _Reader(AngleReader(inputs, weights))
    index_of = {qubit: index for index, qubit in enumerate(circuit.qubits)}
    for instruction in flatten(circuit, _is_native):
        reader.add(instruction, tuple([index_of[qubit] for qubit in instruction.qubits]))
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
    def __init__(self, angles: AngleReader) -> None:
        self.angles = angles
        self.gates: list[Gate] = []

    def add(self, instruction: CircuitInstruction, qubits: tuple[int, ...]) -> None:
        name = instruction.name if instruction.is_standard_gate() else None
        if name in _ROTATIONS:
            values = instruction.params
            for axis, index in _ROTATIONS[name]:
                self.gates.append(Gate(ROTATION, qubits, axis, self.angles.read(values[index])))
        elif name in (CX, CZ):
            self.gates.append(Gate(name, qubits))
        elif name in _FIXED_ROTATIONS:
            self.gates += [Gate(ROTATION, qubits, *fixed) for fixed in _FIXED_ROTATIONS[name]]
        elif isinstance(operation := instruction.operation, UnitaryGate):
            matrix = np.asarray(operation.to_matrix(), dtype=np.complex128)
            if len(qubits) == 1:
                self.gates += euler_rotations(matrix, qubits[0])
            else:
                self.gates.append(Gate(UNITARY, qubits, matrix=matrix.tobytes()))
        elif isinstance(operation, Reset) and all(qubits[0] not in g.qubits for g in self.gates):
            pass
        elif not isinstance(operation, Barrier | Delay) and qubits:
            raise UnsupportedCircuitError(
                f"The circuit holds the instruction '{operation.name}', which is not a unitary "
                "gate with a definition or a matrix. Remove it (remove_final_measurements() drops "
                "measurements), or replace it by gates."
            )
