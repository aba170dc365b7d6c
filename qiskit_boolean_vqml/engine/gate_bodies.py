"""What a gate that is neither standard nor a ``UnitaryGate`` is made of, exactly."""

import numpy as np
from qiskit.circuit import (
    AnnotatedOperation,
    CircuitInstruction,
    Operation,
    QuantumCircuit,
    SessionEquivalenceLibrary,
)
from qiskit.circuit.library import PauliEvolutionGate, PermutationGate, UnitaryGate
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import Clifford, Operator, PauliList, SparseObservable, SparsePauliOp
from qiskit.synthesis import synth_permutation_basic
from qiskit.transpiler.passes import HighLevelSynthesis
from scipy.linalg import expm

_MAX_EVOLVED_QUBITS = 11
_MAX_ANNOTATED_MATRIX_QUBITS = 6


class NeedsValues(ValueError):
    """A gate can be simulated only once its parameters are bound."""


def body_of(operation: Operation) -> QuantumCircuit:
    """Return a circuit of simpler gates with the operation's matrix, or say why there is none."""
    is_bound = not any(getattr(one, "parameters", None) for one in getattr(operation, "params", ()))
    try:
        body = _known_body(operation, is_bound)
    except (QiskitError, TypeError) as error:
        raise (ValueError if is_bound else NeedsValues)(
            f"The gate '{operation.name}' cannot be written as simpler gates ({error}). "
            "Replace it by standard gates."
        ) from None
    if body is None:
        raise ValueError(
            f"The circuit holds the instruction '{operation.name}', which is not a unitary gate "
            "with a definition or a matrix. Remove it (remove_final_measurements() drops "
            "measurements), or replace it by gates."
        )
    return body


def _known_body(operation: Operation, is_bound: bool) -> QuantumCircuit | None:
    body = QuantumCircuit(operation.num_qubits)
    if isinstance(operation, Clifford):
        return operation.to_circuit()
    if isinstance(operation, PermutationGate):
        return synth_permutation_basic(operation.pattern)
    if isinstance(operation, PauliEvolutionGate):
        return _evolution(operation, is_bound)
    if isinstance(operation, AnnotatedOperation):
        if not is_bound or operation.num_qubits > _MAX_ANNOTATED_MATRIX_QUBITS:
            base = _spelled_out(operation.base_op)
            body.append(AnnotatedOperation(base, operation.modifiers), body.qubits)
            return HighLevelSynthesis(
                basis_gates=["u", "cx", "unitary"],
                equivalence_library=SessionEquivalenceLibrary,
                qubits_initially_zero=False,
            )(body)
    elif getattr(operation, "definition", None) is not None or not hasattr(operation, "__array__"):
        return getattr(operation, "definition", None)
    body.unitary(Operator(operation), body.qubits)
    return body


def _spelled_out(operation: Operation) -> Operation:
    """Return the operation as basic gates, which synthesis cannot replace by an approximation."""
    if isinstance(operation, UnitaryGate) or CircuitInstruction(operation).is_standard_gate():
        return operation
    body = body_of(operation)
    spelled = body.copy_empty_like()
    for instruction in body.data:
        spelled.append(_spelled_out(instruction.operation), instruction.qubits)
    return spelled.to_gate()


def _evolution(gate: PauliEvolutionGate, is_bound: bool) -> QuantumCircuit:
    """Its matrix is the exact exponential, but its definition is a Trotter step."""
    parts = gate.operator if isinstance(gate.operator, list) else [gate.operator]
    total = SparsePauliOp.sum(
        [
            SparsePauliOp.from_sparse_observable(one) if isinstance(one, SparseObservable) else one
            for one in parts
        ]
    )
    if len(total.group_commuting()) == 1:
        return PauliEvolutionGate(total, gate.time).definition
    z, x = total.paulis.z, total.paulis.x
    support = np.flatnonzero((z | x).any(axis=0))
    if not is_bound or len(support) > _MAX_EVOLVED_QUBITS:
        raise (ValueError if is_bound else NeedsValues)(
            f"The gate '{gate.name}' evolves terms that do not commute, which can be simulated "
            f"exactly only for a fixed time on at most {_MAX_EVOLVED_QUBITS} qubits. Call "
            "decompose() on the circuit to use its Trotter form, as a device would."
        )
    local = SparsePauliOp(PauliList.from_symplectic(z[:, support], x[:, support]), total.coeffs)
    body = QuantumCircuit(gate.num_qubits)
    body.unitary(expm(-1j * float(gate.time) * local.to_matrix()), support.tolist())
    return body
