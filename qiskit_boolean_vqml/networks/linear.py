"""One circuit: an embedding, an ansatz and observables."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any, Self

from qiskit.circuit import Parameter, QuantumCircuit
from qiskit.circuit.library import PauliEvolutionGate
from qiskit.quantum_info import SparsePauliOp
from qiskit.transpiler import PassManager
from qiskit.transpiler.passes import ApplyLayout, SetLayout

from .._utils.circuits import fresh_parameters
from .._utils.paulis import letters_of
from ..library import Embedding, EmbeddingLike, as_embedding
from .base import QNN
from .execution import Execution
from .member import MeasuredCircuit, Member
from .observables import Observables, TrainableObservable, as_operators, coefficient_table


class LinearQNN(QNN, Member):
    r"""The expectation values of observables after an embedding and an ansatz.

    .. math:: f_k(x, \theta) = \langle x | W(\theta)^\dagger O_k W(\theta) | x \rangle

    Weights come in the order embedding, ansatz (each in Qiskit's order), observable. It keeps its
    own copies of the circuits and observables.

    Args:
        embedding: A circuit with one parameter per input. An :class:`Embedding` or its name stands
            for its circuit on ``bits``, or else ``num_inputs`` bits, or else the bits that fill the
            qubits of the ansatz or the observables.
        ansatz: A circuit of the same width whose parameters are weights, or None for no ansatz.
        observables: A Hermitian ``SparsePauliOp``, a list of them (one output each) or a
            :class:`TrainableObservable`. The default is the trainable diagonal.
        input_params: The embedding's inputs in order, if it has weights too.
        real_params: Those of the inputs that take any real number. The others take only 0 and 1.
        weight_params: All the circuits' other parameters, to give the weights another order.
        input_gradients: Whether :meth:`backward` differentiates by the real inputs too.
        bits: The column of ``X`` that feeds each input.
        num_inputs: The number of columns of ``X``; by default just enough for ``bits``.
        estimator: An Estimator V2 or a backend. The default is the exact engine.
        pass_manager: Transpiles the circuit for the estimator; observables follow its layout.
        precision: The standard error to ask of the estimator for each Pauli.

    Attributes:
        bits: As given.
        outputs: In a member of an ensemble, the ensemble's outputs that it feeds.
        weight_slice: Likewise, its weights among the ensemble's.

    Raises:
        ValueError: If the widths differ, or an observable is not Hermitian.

    Example:
        >>> from qiskit.quantum_info import SparsePauliOp
        >>> from qiskit_boolean_vqml import PhaseEmbedding
        >>> parity = LinearQNN(PhaseEmbedding(2), observables=SparsePauliOp("XX"))
        >>> parity.forward([[0, 0], [0, 1]], []).round(6).tolist()
        [[1.0], [-1.0]]
    """

    def __init__(
        self,
        embedding: EmbeddingLike,
        ansatz: QuantumCircuit | None = None,
        observables: Observables | None = None,
        *,
        input_params: Sequence[Parameter] | None = None,
        real_params: Iterable[Parameter] = (),
        weight_params: Iterable[Parameter] | None = None,
        input_gradients: bool = False,
        bits: Iterable[int] | None = None,
        num_inputs: int | None = None,
        estimator: Any = None,
        pass_manager: PassManager | None = None,
        precision: float | None = None,
    ) -> None:
        if isinstance(embedding, Embedding | str):
            bits = None if bits is None else list(bits)
            num_bits = num_inputs if bits is None else len(bits)
            embedding = _circuit_of(as_embedding(embedding), num_bits, ansatz, observables)
        _check_circuits(embedding, ansatz)
        embedding, ansatz = _detached(embedding), None if ansatz is None else _detached(ansatz)
        self._embedding = circuit = embedding
        self._ansatz = None if ansatz is None else _with_own_names(ansatz, embedding)
        if self._ansatz is not None:
            circuit = circuit.compose(self._ansatz)
        self._observables = copy.deepcopy(_laid_out(observables, embedding))
        inputs = _input_params(embedding, input_params)
        angles = dict.fromkeys([*embedding.parameters, *getattr(self._ansatz, "parameters", ())])
        for parameter in inputs:
            del angles[parameter]
        if weight_params is not None:
            angles = dict.fromkeys(_in_given_order(list(angles), list(weight_params)))
        reals = _positions(inputs, real_params, "real_params")
        if input_gradients and not reals:
            raise ValueError(
                "input_gradients needs a real input, as bits have no gradient. Pass real_params."
            )
        self.input_gradients = bool(input_gradients)

        if isinstance(self._observables, TrainableObservable):
            letters, self.coefficients = letters_of(self._observables.paulis), None
            self.num_outputs = self._observables.num_outputs
            self.num_weights = len(angles) + self._observables.num_weights
        else:
            letters, self.coefficients = coefficient_table(self._observables)
            self.coefficients.flags.writeable = False
            self.num_outputs, self.num_weights = len(self._observables), len(angles)
        self.measured = MeasuredCircuit(
            circuit, inputs, list(angles), letters, self.num_outputs, real_inputs=reals
        )
        self.execution = Execution(estimator, pass_manager, precision)
        vars(self).update(self._wiring(bits, num_inputs))

    @classmethod
    def from_circuit(
        cls,
        circuit: QuantumCircuit,
        input_params: Iterable[Parameter] | None = None,
        weight_params: Iterable[Parameter] | None = None,
        observables: Observables | None = None,
        input_gradients: bool = False,
        *,
        bit_params: Iterable[Parameter] = (),
        estimator: Any = None,
        pass_manager: PassManager | None = None,
        default_precision: float | None = None,
        gradient: object = None,
    ) -> "LinearQNN":
        """Return the network that ``EstimatorQNN`` would be with the same arguments.

        Args:
            circuit: Gates with inputs and weights anywhere, in any expression.
            input_params: The parameters that take the columns of ``X``, in order. They are real.
            weight_params: All the other parameters, in the order of the weights.
            observables: One for each output, or a :class:`TrainableObservable`. The default is Z
                on every qubit, following the circuit's layout if it has one.
            input_gradients: Whether :meth:`backward` differentiates by the inputs too.
            bit_params: Those of the inputs that take only 0 and 1. They are checked.
            estimator: An Estimator V2 or a backend. The default is the exact engine.
            pass_manager: Transpiles the circuit for the estimator; observables follow its layout.
            default_precision: The standard error to ask of ``estimator``; by default its own.
            gradient: Not used. Gradients come from adjoint differentiation or parameter shifts.

        Returns:
            The QNN.

        Raises:
            ValueError: If the two lists do not hold each of the circuit's parameters once.

        Example:
            >>> x, w = Parameter("x"), Parameter("w")
            >>> circuit = QuantumCircuit(1)
            >>> _ = circuit.ry((w * x).sin(), 0)
            >>> qnn = LinearQNN.from_circuit(circuit, [x], [w], input_gradients=True)
            >>> qnn.forward([0.5], [2.0]).round(3).tolist()
            [[0.666]]
            >>> [gradient.round(3).item() for gradient in qnn.backward([0.5], [2.0])]
            [-0.806, -0.201]
        """
        _check_circuits(circuit, None)
        inputs = () if input_params is None else tuple(input_params)
        bits = _positions(inputs, bit_params, "bit_params")
        layout, width = circuit.layout, circuit.num_qubits
        qubits = range(width) if layout is None else layout.final_index_layout()
        if observables is None:
            observables = SparsePauliOp.from_sparse_list([("Z" * len(qubits), qubits, 1)], width)
        if layout is not None and len(qubits) == width:
            # The observables then name physical qubits. With no layout it would be placed again.
            in_place = PassManager([SetLayout(list(range(width))), ApplyLayout()])
            circuit = in_place.run(QuantumCircuit(width).compose(circuit))
        return LinearQNN(
            circuit,
            None,
            observables,
            input_params=inputs,
            real_params=[each for index, each in enumerate(inputs) if index not in bits],
            weight_params=() if weight_params is None else weight_params,
            input_gradients=input_gradients and bool(inputs),
            estimator=estimator,
            pass_manager=pass_manager,
            precision=None if estimator is None else default_precision,
        )

    @property
    def members(self) -> tuple[Self]:
        """Itself alone."""
        is_alone = not self.weight_slice.start and self.outputs == tuple(range(self.num_outputs))
        return (self if is_alone else self.with_bits(self.bits, self.num_inputs),)

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__}: {self.num_inputs} inputs, {self.num_qubits} qubits, "
            f"{self.num_weights} weights, {self.num_outputs} outputs>"
        )


def _circuit_of(
    embedding: Embedding,
    num_bits: int | None,
    ansatz: QuantumCircuit | None,
    observables: Observables | None,
) -> QuantumCircuit:
    if num_bits is not None:
        return embedding.circuit(num_bits)
    sized: Any = observables if ansatz is None else ansatz
    if sized is None:
        raise ValueError(
            f"embedding={embedding.name!r} does not say how many bits there are. Pass num_inputs, "
            "bits, an ansatz or observables."
        )
    if not hasattr(sized, "num_qubits"):
        sized = as_operators(sized)[0]
    return embedding.circuit(embedding.bits_per_qubit * sized.num_qubits)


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


def _detached(circuit: QuantumCircuit) -> QuantumCircuit:
    """Qiskit's copies, even deep ones, share an evolution's operator."""
    copied = circuit.copy()
    for instruction in copied.data:
        gate = None if instruction.is_standard_gate() else instruction.operation
        if isinstance(gate, PauliEvolutionGate):
            gate.operator = copy.deepcopy(gate.operator)
    return copied


def _with_own_names(ansatz: QuantumCircuit, embedding: QuantumCircuit) -> QuantumCircuit:
    """Rename the ansatz's parameters if Qiskit would take them for the embedding's."""
    taken = {parameter.name: parameter for parameter in embedding.parameters}
    weights = [
        parameter for parameter in ansatz.parameters if taken.get(parameter.name) != parameter
    ]
    if not any(parameter.name in taken for parameter in weights):
        return ansatz
    fresh = fresh_parameters("_", embedding.parameters, len(weights))
    return ansatz.assign_parameters(dict(zip(weights, fresh, strict=True)))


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


def _positions(inputs: Sequence[Parameter], chosen: Iterable[Parameter], name: str) -> set[int]:
    index_of = {parameter: index for index, parameter in enumerate(inputs)}
    try:
        return {index_of[parameter] for parameter in chosen}
    except KeyError as error:
        raise ValueError(f"{name} must be among input_params, got {error.args[0]}.") from None


def _in_given_order(angles: list[Parameter], given: list[Parameter]) -> list[Parameter]:
    if len(given) != len(angles) or set(given) != set(angles):
        raise ValueError(
            "weight_params must list, once each, the circuit's parameters that are not in "
            f"input_params. Those are {list(map(str, angles))!s:.200}, got "
            f"{list(map(str, given))!s:.200}."
        )
    return given


def _laid_out(
    observables: Observables | None, embedding: QuantumCircuit
) -> TrainableObservable | list[SparsePauliOp]:
    """Return the observables on the circuit's qubits, following its layout if it has one."""
    layout, width = embedding.layout, embedding.num_qubits
    logical_width = width if layout is None else len(layout.final_index_layout())

    def lay_out(operator: SparsePauliOp) -> SparsePauliOp:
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
        return [lay_out(operator) for operator in as_operators(chosen)]
    if layout is None and chosen.num_qubits == width:
        return chosen
    return TrainableObservable(lay_out(SparsePauliOp(chosen.paulis)).paulis, chosen.num_outputs)
