"""The form in which every QNN reaches an evaluator: circuits, and where each one is wired in."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from qiskit.circuit import Parameter, QuantumCircuit
from qiskit.quantum_info import PauliList

from .._utils.arrays import Floats
from ..engine.circuits import read_circuit
from ..engine.measurement import Request


class CircuitModel:
    """One circuit and the Paulis read from it. Like members of an ensemble share one object.

    Its weights are those of the circuit, then the coefficients if they are trainable.

    Attributes:
        circuit: The embedding followed by the ansatz.
        inputs: The parameters that take bits, in order.
        weights: The circuit's other parameters, in order.
        paulis: What is measured.
        num_outputs: How many weighted sums of the Paulis it gives.
        coefficients: The fixed (outputs, Paulis) matrix of those sums, or None if it is trained.
        tape: The engine's reading of the circuit.
        kind: Equal for models that differ only in parameter names and coefficients.
    """

    def __init__(
        self,
        circuit: QuantumCircuit,
        inputs: Sequence[Parameter],
        weights: Sequence[Parameter],
        paulis: PauliList,
        num_outputs: int,
        coefficients: Floats | None,
    ) -> None:
        self.circuit = circuit
        self.inputs = tuple(inputs)
        self.weights = tuple(weights)
        self.paulis = paulis
        self.num_outputs = num_outputs
        self.coefficients = coefficients
        self.tape = read_circuit(circuit, self.inputs, self.weights)
        self.kind = Request.of(self.tape, paulis, num_outputs)
        self.num_weights = len(weights) + (num_outputs * len(paulis) if coefficients is None else 0)

    def coefficient_matrix(self, weights: Floats) -> Floats:
        """Return the (outputs, Paulis) matrix, given this model's own weights."""
        if self.coefficients is not None:
            return self.coefficients
        return weights[len(self.weights) :].reshape(self.num_outputs, -1)


class Placement(NamedTuple):
    """One member of a QNN.

    Attributes:
        model: Its circuit and Paulis.
        bits: The input column that feeds each of ``model.inputs``; a column may repeat.
        outputs: The QNN output to which each of its outputs is added.
        weights: Its own weights among the QNN's.
    """

    model: CircuitModel
    bits: tuple[int, ...]
    outputs: tuple[int, ...]
    weights: slice


def group_by_kind(placements: Sequence[Placement]) -> list[list[Placement]]:
    """Gather the members that can run as one circuit with different values."""
    groups: dict[Request, list[Placement]] = {}
    group_of_model: dict[CircuitModel, list[Placement]] = {}
    for placement in placements:
        if placement.model not in group_of_model:
            group_of_model[placement.model] = groups.setdefault(placement.model.kind, [])
        group_of_model[placement.model].append(placement)
    return list(groups.values())


def observable_mask(placements: Sequence[Placement], num_weights: int) -> np.ndarray:
    """Return True for each weight that is the coefficient of a Pauli."""
    mask = np.zeros(num_weights, dtype=bool)
    for model, _, _, weights in placements:
        mask[weights][len(model.weights) :] = True
    return mask
