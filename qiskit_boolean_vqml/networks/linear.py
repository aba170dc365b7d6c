"""One circuit: an embedding, an ansatz and observables."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any, Self

from qiskit.circuit import Parameter, ParameterVector, QuantumCircuit
from qiskit.quantum_info import SparsePauliOp
from qiskit.transpiler import PassManager

from .._utils.checks import as_count
from .base import QNN
from .member import CircuitModel, Placement
from .observables import Observables, TrainableObservable, as_operators, coefficient_table


class LinearQNN(QNN):
    """The expectation values of observables after an embedding and an ansatz.

    Weights come in the order embedding, ansatz (each in Qiskit's order), observable.

    Args:
        embedding: A circuit with one parameter per bit.
        ansatz: A circuit of the same width whose parameters are weights, or None for no ansatz.
        observables: A Hermitian ``SparsePauliOp``, a list of them (one output each) or a
            :class:`TrainableObservable`. The default is the trainable diagonal.
        input_params: The embedding's bit parameters in order, if it has weights too.
        bits: The column of ``X`` that feeds each bit parameter.
        num_inputs: The number of columns of ``X``; by default just enough for ``bits``.
        estimator: An Estimator V2 or a backend. The default is the exact engine.
        pass_manager: Transpiles the circuit for the estimator; observables follow its layout.
        precision: The standard error to ask of the estimator for each Pauli.

    Example:
        >>> from qiskit.quantum_info import SparsePauliOp
        >>> from qiskit_boolean_vqml import PhaseEmbedding
        >>> parity = LinearQNN(PhaseEmbedding(2), observables=SparsePauliOp("XX"))
        >>> parity.forward([[0, 0], [0, 1]], []).round(6).tolist()
        [[1.0], [-1.0]]
    """

    def __init__(
        self,
        embedding: QuantumCircuit,
        ansatz: QuantumCircuit | None = None,
        observables: Observables | None = None,
        *,
        input_params: Sequence[Parameter] | None = None,
        bits: Iterable[int] | None = None,
        num_inputs: int | None = None,
        estimator: Any = None,
        pass_manager: PassManager | None = None,
        precision: float | None = None,
    ) -> None:
        _check_circuits(embedding, ansatz)
        # Copies, so that editing a circuit later cannot change what this model saves or sends.
        self.embedding = embedding.copy()
        self.ansatz = None if ansatz is None else _with_own_names(ansatz, embedding)
        self.circuit = self.embedding if ansatz is None else self.embedding.compose(self.ansatz)
        self.observables = _laid_out(observables, embedding)
        self.input_params = _input_params(embedding, input_params)
        parameters = [*embedding.parameters, *getattr(self.ansatz, "parameters", ())]
        inputs = set(self.input_params)
        self.weight_params = tuple(one for one in dict.fromkeys(parameters) if one not in inputs)

        if isinstance(self.observables, TrainableObservable):
            paulis, coefficients = self.observables.paulis, None
            self.num_outputs = self.observables.num_outputs
        else:
            paulis, coefficients = coefficient_table(self.observables)
            self.num_outputs = len(coefficients)
        self.model = CircuitModel(
            self.circuit,
            self.input_params,
            self.weight_params,
            paulis,
            self.num_outputs,
            coefficients,
        )
        self.num_weights = self.model.num_weights
        self._read_columns(bits, num_inputs)
        self._run_on(estimator, pass_manager, precision)

    @property
    def members(self) -> tuple["LinearQNN", ...]:
        """Itself alone."""
        return (self,)

    def with_bits(self, bits: Iterable[int], num_inputs: int | None = None) -> Self:
        """Return a cheap copy that reads other columns and shares this one's circuit."""
        moved = copy.copy(self)
        moved._read_columns(bits, num_inputs)
        return moved

    def _read_columns(self, bits: Iterable[int] | None, num_inputs: int | None) -> None:
        count = len(self.input_params)
        listed = range(count) if bits is None else bits
        self.bits = tuple(as_count(bit, "each of bits", 0) for bit in listed)
        if len(self.bits) != count:
            raise ValueError(
                f"bits must name one column for each of the embedding's {count} bit parameters, "
                f"got {len(self.bits)}. If some parameters are weights, pass input_params."
            )
        needed = max(self.bits, default=-1) + 1
        self.num_inputs = needed if num_inputs is None else as_count(num_inputs, "num_inputs", 0)
        if self.num_inputs < needed:
            raise ValueError(
                f"num_inputs must be at least {needed} to hold column {needed - 1}, "
                f"got {num_inputs}. Columns count from 0."
            )
        outputs = tuple(range(self.num_outputs))
        self.placements = (Placement(self.model, self.bits, outputs, slice(0, self.num_weights)),)

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__}: {self.num_inputs} inputs, {self.num_qubits} qubits, "
            f"{self.num_weights} weights, {self.num_outputs} outputs>"
        )


def _check_circuits(embedding: QuantumCircuit, ansatz: QuantumCircuit | None) -> None:
    if not isinstance(embedding, QuantumCircuit):
        raise TypeError(
            f"embedding must be a QuantumCircuit such as QRACEmbedding(6), got {embedding!r}."
        )
    if ansatz is None:
        return
    if not isinstance(ansatz, QuantumCircuit):
        raise TypeError(f"ansatz must be a QuantumCircuit or None, got {type(ansatz).__name__}.")
    if embedding.layout is not None or ansatz.layout is not None:
        raise ValueError(
            "embedding and ansatz cannot be joined after a layout has moved their qubits. "
            "Pass the circuits as they were before transpiling, and a pass_manager."
        )
    if ansatz.num_qubits != embedding.num_qubits:
        raise ValueError(
            f"ansatz must act on the embedding's {embedding.num_qubits} qubits, got "
            f"{ansatz.num_qubits}. Build it with embedding.num_qubits."
        )


def _with_own_names(ansatz: QuantumCircuit, embedding: QuantumCircuit) -> QuantumCircuit:
    """Copy the ansatz, renaming its parameters if Qiskit would take them for the embedding's."""
    taken = {parameter.name: parameter for parameter in embedding.parameters}
    own = [one for one in ansatz.parameters if taken.get(one.name) != one]
    if not any(one.name in taken for one in own):
        return ansatz.copy()
    fresh = ParameterVector("_" + max(taken, key=len), len(own))
    return ansatz.assign_parameters(dict(zip(own, fresh, strict=True)))


def _input_params(
    embedding: QuantumCircuit, given: Sequence[Parameter] | None
) -> tuple[Parameter, ...]:
    present = set(embedding.parameters)
    if given is None:
        # A circuit derived from an embedding keeps the attribute even when it no longer holds.
        declared = tuple(getattr(embedding, "input_params", ()))
        return declared if declared and present >= set(declared) else tuple(embedding.parameters)
    inputs = tuple(given)
    if len(set(inputs)) < len(inputs) or not present >= set(inputs):
        raise ValueError(
            f"input_params must be distinct parameters of the embedding, got {list(inputs)}. "
            "Take them from embedding.parameters."
        )
    return inputs


def _laid_out(
    observables: Observables | None, embedding: QuantumCircuit
) -> TrainableObservable | list[SparsePauliOp]:
    """Return the observables on the circuit's qubits, following its layout if it has one."""
    layout, width = embedding.layout, embedding.num_qubits
    logical_width = width if layout is None else len(layout.final_index_layout())

    def place(operator: SparsePauliOp) -> SparsePauliOp:
        if operator.num_qubits == width and observables is not None:
            if (
                layout is not None
                and logical_width == width
                and layout.final_index_layout() != list(range(width))
            ):
                raise ValueError(
                    "embedding has a layout that permutes its qubits, so it is unclear whether "
                    "observables name the logical or the physical ones. Pass the circuit as it "
                    "was before transpiling, logical observables, and a pass_manager."
                )
            return operator
        if operator.num_qubits != logical_width:
            raise ValueError(
                f"observables must act on the circuit's {logical_width} qubits, got "
                f"{operator.num_qubits}. Pad each label with I."
            )
        return operator if layout is None else operator.apply_layout(layout)

    chosen = TrainableObservable.diagonal(logical_width) if observables is None else observables
    if not isinstance(chosen, TrainableObservable):
        return [place(operator) for operator in as_operators(chosen)]
    if layout is None and chosen.num_qubits == width:
        return chosen
    return TrainableObservable(place(SparsePauliOp(chosen.paulis)).paulis, chosen.num_outputs)
