"""Exact derivatives of any circuit's expectation values, from two shifted runs per angle."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from qiskit.circuit import (
    CircuitInstruction,
    Parameter,
    ParameterExpression,
    ParameterVector,
    QuantumCircuit,
)

from ..._utils.arrays import Floats
from ...engine.angles import evaluate_expressions
from ...engine.circuits import shift_frequencies
from ...engine.gate_bodies import body_of

# Each angle of these gates multiplies a generator with two eigenvalues, one apart.
_ROTATIONS = {"rx", "ry", "rz", "p", "u", "u1", "u2", "u3", "rxx", "ryy", "rzz", "rzx", "cp", "cu1"}


class ShiftRule:
    """A circuit in which every derivative is a difference between two bindings.

    A weight that enters one rotation or one partial swap linearly is shifted itself. Any other
    weight (shared, nonlinear, multiplied by a bit, or in a controlled rotation) needs its
    rotations shifted one at a time, so each of them gets an offset parameter, which is otherwise
    0, and the chain rule does the rest. One circuit thus serves the value and every shift.

    Attributes:
        circuit: The circuit to run. It is the given one unless offsets were needed.
        parameters: The inputs, the weights and the offsets: the columns of the bindings.
        num_angles: How many angles are shifted, each in both directions.
    """

    def __init__(
        self, circuit: QuantumCircuit, inputs: Sequence[Parameter], weights: Sequence[Parameter]
    ) -> None:
        frequencies = shift_frequencies(circuit) if weights else {}
        place_of = {weight: place for place, weight in enumerate(weights)}
        direct = [weight for weight in weights if frequencies.get(weight)]
        indirect = set(weights) - set(direct)
        self.circuit, offsets = _with_offsets(circuit, indirect) if indirect else (circuit, {})
        self.parameters = (*inputs, *weights, *offsets)
        self.num_angles = len(direct) + len(offsets)
        self._arguments = (*inputs, *weights)
        self._num_weights = len(weights)

        self._direct = np.array([place_of[weight] for weight in direct], dtype=np.int64)
        self._shifted_columns = np.concatenate(
            [len(inputs) + self._direct, len(self._arguments) + np.arange(len(offsets))]
        )
        self._frequencies = np.array([frequencies[one] for one in direct] + [1.0] * len(offsets))
        self._offset_angles, self._indirect = list(offsets.values()), indirect
        self._place_of = place_of

    @cached_property
    def _links(self) -> list[tuple[int, int, ParameterExpression | float]]:
        """Each shifted angle, a weight in it, and its derivative by that weight."""
        return [
            (index, self._place_of[weight], angle.gradient(weight))
            for index, angle in enumerate(self._offset_angles, len(self._direct))
            for weight in angle.parameters & self._indirect
        ]

    def bindings(self, arguments: Floats, gradient: bool) -> Floats:
        """Return values shaped (runs, rows, parameters) for rows of inputs and weights.

        The runs are the unshifted one and, for a gradient, each angle shifted up, then each down.
        """
        count = self.num_angles if gradient else 0
        values = np.zeros((1 + 2 * count, len(arguments), len(self.parameters)))
        values[:, :, : arguments.shape[1]] = arguments
        if gradient:
            shifts = np.pi / (2 * self._frequencies[:, None])
            values[1 + np.arange(count), :, self._shifted_columns] += shifts
            values[1 + count + np.arange(count), :, self._shifted_columns] -= shifts
        return values

    def derivatives(self, arguments: Floats, runs: Floats) -> Floats:
        """Turn the (runs, rows, outputs) results of `bindings` into (rows, outputs, weights)."""
        up, down = np.split(runs[1:], 2)
        by_angle = (up - down) * (self._frequencies[:, None, None] / 2)
        by_weight = np.zeros((self._num_weights, *runs.shape[1:]))
        by_weight[self._direct] = by_angle[: len(self._direct)]
        slopes = evaluate_expressions([one for *_, one in self._links], self._arguments, arguments)
        for (angle, weight, _), slope in zip(self._links, slopes.T, strict=True):
            by_weight[weight] += slope[:, None] * by_angle[angle]
        return by_weight.transpose(1, 2, 0)


def _with_offsets(
    circuit: QuantumCircuit, weights: set[Parameter]
) -> tuple[QuantumCircuit, dict[Parameter, ParameterExpression]]:
    """Add a new parameter to each angle that holds one of ``weights``; map it to that angle."""
    rewritten = circuit.copy_empty_like()
    rewritten.global_phase = 0
    instructions = list(_as_rotations(circuit, weights))
    longest_name = max((parameter.name for parameter in circuit.parameters), key=len)
    count = sum(_holds(angle, weights) for one in instructions for angle in one.params)
    fresh = iter(ParameterVector(f"offset_{longest_name}", count))
    offsets = {}
    for instruction in instructions:
        operation = instruction.operation
        if _is_rotation(instruction):
            operation = operation.copy()
            for place, angle in enumerate(instruction.params):
                if _holds(angle, weights):
                    offset = next(fresh)
                    offsets[offset] = angle
                    operation.params[place] = angle + offset
        rewritten.append(operation, instruction.qubits, instruction.clbits)
    return rewritten, offsets


def _as_rotations(circuit: QuantumCircuit, weights: set[Parameter]) -> Iterator[CircuitInstruction]:
    """Yield the instructions, with those that hold one of ``weights`` opened into rotations."""
    for instruction in circuit.data:
        operation = instruction.operation
        if _is_rotation(instruction) or not any(
            _holds(angle, weights) for angle in instruction.params
        ):
            yield instruction
            continue
        body = body_of(operation)
        outer = dict(zip(body.qubits, instruction.qubits, strict=True))
        for inner in _as_rotations(body, weights):
            yield inner.replace(qubits=[outer[qubit] for qubit in inner.qubits])


def _is_rotation(instruction: CircuitInstruction) -> bool:
    return bool(instruction.is_standard_gate()) and instruction.name in _ROTATIONS


def _holds(angle: object, weights: set[Parameter]) -> bool:
    return isinstance(angle, ParameterExpression) and not weights.isdisjoint(angle.parameters)
