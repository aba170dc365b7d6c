"""The states that a model prepares, apart from how it measures them."""

from collections.abc import Hashable, Iterable

import numpy as np
from qiskit.circuit import Parameter, QuantumCircuit
from qiskit.quantum_info import SparsePauliOp

from .._utils.arrays import Floats
from ..library import Embedding, EmbeddingLike, as_embedding
from .base import QNN
from .linear import LinearQNN
from .member import MeasuredCircuit, Member, MemberGroup, group_members


def as_qnn(embedding_or_qnn: EmbeddingLike | QNN, num_bits: int | None) -> QNN:
    """Return a QNN as it is, or the QNN of an embedding, whose weights are the embedding's."""
    if isinstance(embedding_or_qnn, QNN):
        return embedding_or_qnn
    if isinstance(embedding_or_qnn, Embedding | str):
        embedding = as_embedding(embedding_or_qnn)
        if num_bits is None:
            raise ValueError(
                f"{embedding.name!r} does not say how many bits there are. Pass a target, or "
                f"make_embedding({embedding.name!r}, num_bits)."
            )
        embedding_or_qnn = embedding.circuit(num_bits)
    if not isinstance(embedding_or_qnn, QuantumCircuit):
        raise TypeError(
            "embedding_or_qnn must be a QuantumCircuit such as QRACEmbedding(6), an embedding's "
            f"name, or a QNN such as a fitted model's qnn_, got {embedding_or_qnn!r:.100}."
        )
    identity = SparsePauliOp("I" * embedding_or_qnn.num_qubits)
    return LinearQNN(embedding_or_qnn, observables=identity)


def feature_map_qnn(circuit: QuantumCircuit, weight_params: Iterable[Parameter] | None) -> QNN:
    """Return the QNN of a circuit, whose inputs are real unless it declares them as bits."""
    weights = None if weight_params is None else list(weight_params)
    if weights is None and hasattr(circuit, "input_params"):
        return as_qnn(circuit, None)
    trained = set(weights or ())
    inputs = [parameter for parameter in circuit.parameters if parameter not in trained]
    bits = set(getattr(circuit, "input_params", ())).intersection(inputs)
    identity = SparsePauliOp("I" * circuit.num_qubits)
    return LinearQNN.from_circuit(circuit, inputs, weights, identity, bit_params=bits)


def state_weights(qnn: QNN) -> dict[int, Parameter]:
    """Return the index and the parameter of each weight on which the fidelities depend."""
    examples = {member.measured: member for member in qnn.members}
    indices = {measured: _state_circuit(member)[1] for measured, member in examples.items()}
    return {
        member.weight_slice.start + index: member.weight_params[index]
        for member in qnn.members
        for index in indices[member.measured]
    }


def embedding_groups(
    qnn: QNN, weights: Floats | None, output: int | None = None
) -> list[MemberGroup]:
    """Group the members, or those that feed ``output``, by the circuits that make their states.

    The groups have those circuits, with the weights bound, and measure nothing.
    """
    sources: dict[MeasuredCircuit, tuple[QuantumCircuit, list[int]]] = {}
    bound: dict[Hashable, MeasuredCircuit] = {}
    members = []
    for member in qnn.members:
        if output is not None and output not in member.outputs:
            continue
        if member.measured not in sources:
            sources[member.measured] = _state_circuit(member)
        circuit, angles = sources[member.measured]
        if angles and weights is None:
            raise ValueError(
                f"weights must be given, as the embedding has {len(angles)} trainable parameters. "
                f"Pass all {qnn.num_weights} weights of the model."
            )
        values = () if weights is None else tuple(weights[member.weight_slice][angles])
        if (key := (member.measured, values)) not in bound:
            binding = dict(zip([member.weight_params[i] for i in angles], values, strict=True))
            nothing = np.empty((0, circuit.num_qubits), dtype=np.uint8)
            state, reals = circuit.assign_parameters(binding), member.measured.real_inputs
            bound[key] = MeasuredCircuit(state, member.input_params, (), nothing, 0, None, reals)
        members.append(
            member._with(measured=bound[key], num_weights=0, outputs=(), coefficients=None)
        )
    return group_members(members)


def _state_circuit(member: Member) -> tuple[QuantumCircuit, list[int]]:
    """Return the circuit that makes a member's states, and which of its weights are in it."""
    # The ansatz turns all states alike, unless it reads bits too.
    ansatz = member.ansatz
    is_alike = ansatz is None or set(member.input_params).isdisjoint(ansatz.parameters)
    circuit = member.embedding if is_alike else member.circuit
    present = set(circuit.parameters)
    return circuit, [index for index, angle in enumerate(member.weight_params) if angle in present]
