"""The states that a model prepares, apart from how it measures them."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from qiskit.circuit import Parameter, QuantumCircuit
from qiskit.quantum_info import SparsePauliOp

from .._utils.arrays import Floats, Indices
from ..engine.circuits import read_circuit
from ..engine.product import QubitFactor, split_product_state
from ..engine.tape import Tape
from .base import QNN
from .linear import LinearQNN
from .member import CircuitModel


class Embedded(NamedTuple):
    """Members that prepare their states with the same circuit.

    Attributes:
        circuit: That circuit, with its weights bound.
        inputs: Its bit parameters.
        bits: The columns that feed them, one row per member.
    """

    circuit: QuantumCircuit
    inputs: tuple[Parameter, ...]
    bits: Indices

    def factors(self) -> list[QubitFactor] | None:
        """Return its qubits if it is a product state, up to last gates that read no bit."""
        split = split_product_state(read_circuit(self.circuit, self.inputs))
        return None if split is None else split[0]


def as_qnn(embedding_or_qnn: QuantumCircuit | QNN) -> QNN:
    """Return a QNN as it is, or the QNN of an embedding, whose weights are the embedding's."""
    if isinstance(embedding_or_qnn, QNN):
        return embedding_or_qnn
    if not isinstance(embedding_or_qnn, QuantumCircuit):
        raise TypeError(
            "embedding_or_qnn must be a QuantumCircuit such as QRACEmbedding(6) or a QNN such as a "
            f"fitted model's qnn_, got {embedding_or_qnn!r:.100}."
        )
    identity = SparsePauliOp("I" * embedding_or_qnn.num_qubits)
    return LinearQNN(embedding_or_qnn, observables=identity)


def embeddings_of(qnn: QNN, weights: Floats | None, output: int | None = None) -> list[Embedded]:
    """Return the distinct embeddings of the members, or of those that feed ``output``."""
    sources: dict[CircuitModel, tuple[int, QuantumCircuit, list[int]]] = {}
    kinds: dict[Tape, int] = {}
    groups: dict[Hashable, tuple[QuantumCircuit, tuple[Parameter, ...], list[tuple[int, ...]]]] = {}
    for member, (model, bits, outputs, span) in zip(qnn.members, qnn.placements, strict=True):
        if output is not None and output not in outputs:
            continue
        if model not in sources:
            circuit = _state_circuit(member)
            present = set(circuit.parameters)
            places = [place for place, weight in enumerate(model.weights) if weight in present]
            own = [model.weights[place] for place in places]
            tape = (
                model.tape if circuit is model.circuit else read_circuit(circuit, model.inputs, own)
            )
            sources[model] = kinds.setdefault(tape, len(kinds)), circuit, places
        kind, circuit, places = sources[model]
        if places and weights is None:
            raise ValueError(
                f"weights must be given, as the embedding has {len(places)} trainable parameters. "
                f"Pass all {qnn.num_weights} weights of the model."
            )
        values = () if weights is None else tuple(weights[span][places])
        if (kind, values) not in groups:
            bound = dict(zip([model.weights[place] for place in places], values, strict=True))
            groups[kind, values] = circuit.assign_parameters(bound), model.inputs, []
        groups[kind, values][2].append(bits)
    return [
        Embedded(circuit, inputs, np.array(bits, dtype=np.int64))
        for circuit, inputs, bits in groups.values()
    ]


def _state_circuit(member: LinearQNN) -> QuantumCircuit:
    """Leave out the ansatz, which turns all states alike unless it reads bits too."""
    if member.ansatz is None or set(member.input_params).isdisjoint(member.ansatz.parameters):
        return member.embedding
    return member.circuit
