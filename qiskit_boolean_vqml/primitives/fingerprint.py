"""Digests of what a circuit computes, equal across processes and parameter names."""

import hashlib
import re
from collections.abc import Iterator

import numpy as np
from qiskit.circuit import AnnotatedOperation, Parameter, ParameterExpression, QuantumCircuit
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import Operator

_DIRECT = ("barrier", "delay", "reset", "unitary")


def fingerprint(circuit: QuantumCircuit) -> bytes:
    """Hash the gates, their qubits and their angles, with parameters known by position.

    Raises:
        ValueError: If the circuit measures or has classical control.
    """
    digest = hashlib.sha256(f"{circuit.num_qubits},{circuit.num_parameters}".encode())
    positions = {parameter: index for index, parameter in enumerate(circuit.parameters)}
    for text in _describe(circuit, list(range(circuit.num_qubits)), positions):
        digest.update(text.encode())
    return digest.digest()


def _describe(
    circuit: QuantumCircuit, wires: list[int], positions: dict[Parameter, int]
) -> Iterator[str]:
    wire = dict(zip(circuit.qubits, wires, strict=True))
    for gate in circuit.data:
        qubits = [wire[qubit] for qubit in gate.qubits]
        if gate.clbits or gate.is_control_flow():
            raise ValueError(
                f"The circuit has the instruction {gate.name!r}, which an estimator cannot run. "
                "Remove mid-circuit measurements and control flow."
            )
        if gate.name == "delay" and gate.operation.unit != "dt":
            yield gate.operation.unit
        if gate.is_standard_gate() or gate.name in _DIRECT:
            yield f";{gate.name}{qubits}{[_value(value, positions) for value in gate.params]}"
        elif isinstance(gate.operation, AnnotatedOperation):
            base = QuantumCircuit(gate.operation.base_op.num_qubits)
            base.append(gate.operation.base_op, base.qubits)
            yield f";{gate.operation.modifiers}{qubits}("
            yield from _describe(base, list(range(base.num_qubits)), positions)
            yield ")"
        elif (definition := getattr(gate.operation, "definition", None)) is not None:
            # Names of composite gates are arbitrary, and often count up within a process.
            yield from _describe(definition, qubits, positions)
        else:
            try:
                matrix = Operator(gate.operation).data
            except (QiskitError, TypeError):
                raise ValueError(
                    f"The instruction {gate.name!r} has neither a definition nor a matrix. "
                    "Decompose it into standard gates."
                ) from None
            yield f";unitary{qubits}{[_value(matrix, positions)]}"


def _value(value: object, positions: dict[Parameter, int]) -> str:
    if isinstance(value, Parameter):
        return f"p{positions[value]}"
    if isinstance(value, ParameterExpression):
        # How an expression prints depends on names and on the Qiskit version; its values do not.
        # A few values identify a smooth expression, but not one with a kink.
        text = str(value) if re.search(r"(abs|sign)\(", str(value)) else ""
        used = sorted(value.parameters, key=positions.__getitem__)
        samples = [
            complex(value.bind_all({p: _probe(positions[p], trial) for p in used}))
            for trial in range(4)
        ]
        return f"{text}{[positions[p] for p in used]}{[f'{sample:.12g}' for sample in samples]}"
    return np.asarray(value, dtype="<c16").tobytes().hex()


def _probe(position: int, trial: int) -> float:
    """An arbitrary point: inside (0, 1) for the first two trials, then inside (-1, 0)."""
    return (0.6180339887498949 * (position + 1) + 0.4142135623730951 * (trial + 1)) % 1 - trial // 2
