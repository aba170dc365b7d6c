"""Digests of what a circuit computes, equal across processes and parameter names."""

import hashlib
import re
from collections.abc import Iterator

import numpy as np
from qiskit.circuit import (
    AnnotatedOperation,
    Barrier,
    CircuitInstruction,
    Delay,
    Parameter,
    ParameterExpression,
    QuantumCircuit,
    Reset,
)
from qiskit.circuit.library import UnitaryGate
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import Operator

from .._utils.circuits import flatten


def fingerprint(circuit: QuantumCircuit) -> bytes:
    """Hash the gates, their qubits and their angles, with parameters known by position.

    Journals hold these digests, so the text that is hashed must never change.

    Raises:
        ValueError: If the circuit measures or has classical control.
    """
    digest = hashlib.sha256(f"{circuit.num_qubits},{circuit.num_parameters}".encode())
    positions = {parameter: index for index, parameter in enumerate(circuit.parameters)}
    for text in _describe(circuit, positions):
        digest.update(text.encode())
    return digest.digest()


def _is_described_whole(gate: CircuitInstruction) -> bool:
    # Names of composite gates are arbitrary, and often count up within a process.
    return gate.is_standard_gate() or getattr(gate.operation, "definition", None) is None


def _describe(circuit: QuantumCircuit, positions: dict[Parameter, int]) -> Iterator[str]:
    index_of = {qubit: index for index, qubit in enumerate(circuit.qubits)}
    for gate in flatten(circuit, _is_described_whole):
        qubits = [index_of[qubit] for qubit in gate.qubits]
        operation = None if gate.is_standard_gate() else gate.operation
        if gate.clbits or gate.is_control_flow():
            raise ValueError(
                f"The circuit has the instruction {gate.name!r}, which an estimator cannot run. "
                "Remove mid-circuit measurements and control flow."
            )
        if isinstance(operation, Delay) and operation.unit != "dt":
            yield operation.unit
        if operation is None or isinstance(operation, Barrier | Delay | Reset | UnitaryGate):
            values = (operation or gate).params  # the instruction's own leave out a matrix
            yield f";{gate.name}{qubits}{[_value(value, positions) for value in values]}"
        elif isinstance(operation, AnnotatedOperation):
            base = QuantumCircuit(operation.base_op.num_qubits)
            base.append(operation.base_op, base.qubits)
            yield f";{operation.modifiers}{qubits}("
            yield from _describe(base, positions)
            yield ")"
        else:
            try:
                matrix = Operator(operation).data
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
