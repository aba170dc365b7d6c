"""What a circuit means, gate by gate: the one reading that simulators, devices and files share.

A gate is known by its type or its definition, never by its name: anyone can call a gate "rx".
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache
from typing import TypeAlias

import numpy as np
from qiskit.circuit import (
    AnnotatedOperation,
    CircuitInstruction,
    Delay,
    Operation,
    Parameter,
    ParameterVector,
    QuantumCircuit,
    SessionEquivalenceLibrary,
)
from qiskit.circuit.library import GlobalPhaseGate, PauliEvolutionGate, PermutationGate, UnitaryGate
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import Clifford, Operator, PauliList, SparseObservable, SparsePauliOp
from qiskit.synthesis import synth_permutation_basic
from qiskit.transpiler.passes import HighLevelSynthesis
from scipy.linalg import expm

from .paulis import without_projectors

Predicate: TypeAlias = Callable[[CircuitInstruction], bool]

_MAX_EVOLVED_QUBITS = 11
_MAX_TRANSPILED_EVOLUTION_QUBITS = 6  # about 1,800 two-qubit gates
_MAX_ANNOTATED_MATRIX_QUBITS = 6


class UnsupportedCircuitError(QiskitError, ValueError):
    """A circuit holds an instruction that cannot be simulated or decomposed exactly."""

    def __str__(self) -> str:
        return str(self.message)


class NeedsValuesError(UnsupportedCircuitError):
    """A gate can be decomposed only once its parameters are bound."""


def is_standard(instruction: CircuitInstruction) -> bool:
    """Tell whether an instruction is one of Qiskit's standard gates."""
    return bool(instruction.is_standard_gate())


@lru_cache(maxsize=64)
def standard_parameters(count: int) -> tuple[Parameter, ...]:
    """Return parameters to rename others to, so that expressions compare by their form alone."""
    return tuple(map(_standard_parameter, range(count)))


@cache
def _standard_parameter(index: int) -> Parameter:
    return Parameter(f"__standard{index}")


def fresh_parameters(prefix: str, taken: Iterable[Parameter], count: int) -> ParameterVector:
    """Return parameters whose names are longer than any that is taken, and so cannot clash."""
    longest = max((parameter.name for parameter in taken), key=len, default="")
    return ParameterVector(prefix + longest, count)


def flatten(
    circuit: QuantumCircuit, keep: Predicate = is_standard, *, with_phases: bool = False
) -> Iterator[CircuitInstruction]:
    """Yield a circuit's instructions, each composite one replaced by exactly what it does.

    Args:
        circuit: Any circuit.
        keep: Which instructions to leave whole. Those without parts are always left: a
            ``UnitaryGate``, a measurement, a reset, a channel, control flow.
        with_phases: Whether to yield global phases too, as gates.
    """
    if with_phases and circuit.global_phase != 0:
        yield CircuitInstruction(GlobalPhaseGate(circuit.global_phase))
    for instruction in circuit.data:
        if keep(instruction):
            yield instruction
        else:
            yield from parts_of(instruction, keep, with_phases=with_phases)


def parts_of(
    instruction: CircuitInstruction, keep: Predicate = is_standard, *, with_phases: bool = False
) -> Iterator[CircuitInstruction]:
    """Do as `flatten` for one instruction."""
    if keep(instruction) or (body := _body(instruction.operation)) is None:
        yield instruction
        return
    bits = instruction.qubits + instruction.clbits
    outer = dict(zip((*body.qubits, *body.clbits), bits, strict=True))
    for part in flatten(body, keep, with_phases=with_phases):
        yield part.replace(
            qubits=[outer[qubit] for qubit in part.qubits],
            clbits=[outer[clbit] for clbit in part.clbits],
        )


def flattened(circuit: QuantumCircuit, keep: Predicate = is_standard) -> QuantumCircuit:
    """Return a new circuit of the instructions from `flatten`, with the same layout."""
    flat = circuit.copy_empty_like()
    for instruction in flatten(circuit, keep):
        flat.append(instruction, copy=False)
    return flat


def for_transpiling(circuit: QuantumCircuit, keep: Predicate = is_standard) -> QuantumCircuit:
    """Return a flattened circuit, whose meaning no transpiler can approximate or mistake."""

    def checked(instruction: CircuitInstruction) -> bool:
        if not is_standard(instruction) and isinstance(instruction.operation, PauliEvolutionGate):
            _exact_terms(instruction.operation, _MAX_TRANSPILED_EVOLUTION_QUBITS)
        return keep(instruction)

    return flattened(circuit, checked)


def _is_bound(operation: Operation) -> bool:
    return not any(getattr(value, "parameters", None) for value in getattr(operation, "params", ()))


def _body(operation: Operation) -> QuantumCircuit | None:
    try:
        return _known_body(operation)
    except UnsupportedCircuitError:
        raise
    except (QiskitError, TypeError) as error:
        message = (
            f"The gate '{operation.name}' cannot be written as simpler gates ({error}). "
            "Replace it by standard gates."
        )
        if _is_bound(operation):
            raise UnsupportedCircuitError(message) from None
        raise NeedsValuesError(
            f"{message} EstimatorQNN on a FastEstimator takes it as it is."
        ) from None


def _known_body(operation: Operation) -> QuantumCircuit | None:
    if isinstance(operation, UnitaryGate | Delay):
        return None
    if isinstance(operation, Clifford):
        return operation.to_circuit()
    if isinstance(operation, PermutationGate):
        return synth_permutation_basic(operation.pattern)
    if isinstance(operation, PauliEvolutionGate):
        return _evolution(operation)
    if not isinstance(operation, AnnotatedOperation):
        definition = getattr(operation, "definition", None)
        if definition is not None or not hasattr(operation, "__array__"):
            return definition
    elif not _is_bound(operation) or operation.num_qubits > _MAX_ANNOTATED_MATRIX_QUBITS:
        return _synthesised(operation)
    body = QuantumCircuit(operation.num_qubits)
    body.unitary(Operator(operation), body.qubits)
    return body


def _synthesised(operation: AnnotatedOperation) -> QuantumCircuit:
    # The base is spelled out first, so that synthesis cannot replace it by an approximation.
    base, body = QuantumCircuit(operation.base_op.num_qubits), QuantumCircuit(operation.num_qubits)
    base.append(operation.base_op, base.qubits)
    spelled = base.copy_empty_like()
    for instruction in flatten(base, with_phases=True):
        spelled.append(instruction)
    body.append(AnnotatedOperation(spelled.to_gate(), operation.modifiers), body.qubits)
    return HighLevelSynthesis(
        basis_gates=["u", "cx", "unitary"],
        equivalence_library=SessionEquivalenceLibrary,
        qubits_initially_zero=False,
    )(body)


def _evolution(gate: PauliEvolutionGate) -> QuantumCircuit:
    """Its matrix is the exact exponential, but its definition is a Trotter step."""
    terms, dense = _exact_terms(gate, _MAX_EVOLVED_QUBITS)
    if not dense:
        return PauliEvolutionGate(terms, gate.time).definition
    paulis = PauliList.from_symplectic(terms.paulis.z[:, dense], terms.paulis.x[:, dense])
    body = QuantumCircuit(gate.num_qubits)
    hamiltonian = SparsePauliOp(paulis, terms.coeffs).to_matrix()
    body.unitary(expm(-1j * float(gate.time) * hamiltonian), dense)
    return body


def _exact_terms(gate: PauliEvolutionGate, max_qubits: int) -> tuple[SparsePauliOp, list[int]]:
    """Return the terms that a gate evolves, and the qubits of its matrix unless they commute."""
    parts = gate.operator if isinstance(gate.operator, list) else [gate.operator]
    terms = SparsePauliOp.sum(
        [
            SparsePauliOp.from_sparse_observable(without_projectors(part))
            if isinstance(part, SparseObservable)
            else part
            for part in parts
        ]
    )
    if not terms.paulis.x.any() or len(terms.group_commuting()) == 1:
        return terms, []
    support = np.flatnonzero((terms.paulis.z | terms.paulis.x).any(axis=0))
    if not _is_bound(gate) or len(support) > max_qubits:
        raise (UnsupportedCircuitError if _is_bound(gate) else NeedsValuesError)(
            f"The gate '{gate.name}' evolves terms that do not commute, which can be run exactly "
            f"only for a fixed time on at most {max_qubits} qubits. Call decompose() on the "
            "circuit to use its Trotter form."
        )
    return terms, support.tolist()
