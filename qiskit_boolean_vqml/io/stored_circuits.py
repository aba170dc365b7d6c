"""Circuits as data: a flat list of standard gates and matrices."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Barrier, Delay, Parameter, Reset
from qiskit.circuit.library import UnitaryGate, get_standard_gate_name_mapping

from .._utils.circuits import flatten
from .stored_angles import load_angle, store_angle

_standard_gates = cache(get_standard_gate_name_mapping)


def store_circuit(circuit: QuantumCircuit, names: Mapping[Parameter, Parameter]) -> list[Any]:
    """Return a circuit's gates as JSON, with each custom gate replaced by its definition."""
    gates = list(_gates(circuit, names))
    # A parameter that a custom gate takes and its definition ignores is still a bit or a weight.
    angles = (angle for gate in gates if gate[0] != "unitary" for angle in gate[2:])
    named = {token for angle in angles if isinstance(angle, list) for token in angle}
    idle = (
        name for parameter in circuit.parameters if (name := names[parameter].name) not in named
    )
    return gates + [["global_phase", [], [name, 0, "*"]] for name in idle]


def load_circuit(
    gates: Sequence[Any], num_qubits: int, parameters: Mapping[str, Parameter]
) -> QuantumCircuit:
    """Return the circuit that :func:`store_circuit` wrote."""
    circuit = QuantumCircuit(num_qubits)
    for name, qubits, *arguments in gates:
        if name == "unitary":
            real, imaginary = np.array(arguments, dtype=np.float64)
            circuit.append(UnitaryGate(real + 1j * imaginary), qubits)
        elif name == "barrier":
            circuit.barrier(qubits)
        elif name == "delay":
            circuit.delay(load_angle(arguments[0], parameters), qubits, unit=arguments[1])
        elif name == "global_phase":
            circuit.global_phase += load_angle(arguments[0], parameters)
        else:
            angles = [load_angle(angle, parameters) for angle in arguments]
            circuit.append(_standard_gates()[name].base_class(*angles), qubits, copy=False)
    return circuit


def _gates(circuit: QuantumCircuit, names: Mapping[Parameter, Parameter]) -> Iterator[list[Any]]:
    index_of = {qubit: index for index, qubit in enumerate(circuit.qubits)}
    for instruction in flatten(circuit, with_phases=True):
        qubits = [index_of[qubit] for qubit in instruction.qubits]
        if instruction.is_standard_gate():
            yield [instruction.name, qubits, *(store_angle(a, names) for a in instruction.params)]
        elif isinstance(operation := instruction.operation, Barrier | Reset):
            yield [operation.name, qubits]
        elif isinstance(operation, Delay):
            yield ["delay", qubits, store_angle(operation.duration, names), operation.unit]
        elif isinstance(operation, UnitaryGate):
            matrix = operation.to_matrix()
            yield ["unitary", qubits, matrix.real.tolist(), matrix.imag.tolist()]
        else:
            raise ValueError(
                f"The instruction '{operation.name}' cannot be saved. A model file holds gates, "
                "resets and delays; put noise in the estimator's noise model."
            )
