"""Exact derivatives of any circuit's expectation values, from two shifted runs per angle."""

import copy
from collections.abc import Sequence
from itertools import compress

import numpy as np
from qiskit.circuit import (
    CircuitInstruction,
    Parameter,
    ParameterExpression,
    QuantumCircuit,
)

from ..._utils.arrays import Floats
from ..._utils.circuits import flatten, fresh_parameters
from ...engine.frontend.angles import Formula
from ...engine.frontend.reader import shift_frequencies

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
        index_of = {weight: index for index, weight in enumerate(weights)}
        direct = [weight for weight in weights if frequencies.get(weight)]
        indirect = set(weights) - set(direct)
        self.circuit, offsets = _with_offsets(circuit, indirect) if indirect else (circuit, {})
        self.parameters = (*inputs, *weights, *offsets)
        self.num_angles = len(direct) + len(offsets)
        self._arguments = (*inputs, *weights)
        self._num_weights = len(weights)

        self._direct = np.array([index_of[weight] for weight in direct], dtype=np.int64)
        self._shifted_columns = np.concatenate(
            [len(inputs) + self._direct, len(self._arguments) + np.arange(len(offsets))]
        )
        self._frequencies = np.array(
            [frequencies[weight] for weight in direct] + [1.0] * len(offsets)
        )
        column_of = {parameter: column for column, parameter in enumerate(self._arguments)}
        self._offset_angles = [Formula.of(angle, column_of) for angle in offsets.values()]

    def without(self, is_frozen: np.ndarray) -> "ShiftRule":
        """Return the rule that leaves out the shifts which only frozen weights need."""
        rule, first_weight = copy.copy(self), len(self._arguments) - self._num_weights
        is_free = np.append(np.zeros(first_weight, dtype=bool), ~is_frozen)
        needs_offset = [is_free[list(angle.indices)].any() for angle in self._offset_angles]
        kept = np.append(~is_frozen[self._direct], needs_offset).astype(bool)
        rule._direct = self._direct[~is_frozen[self._direct]]
        rule._offset_angles = list(compress(self._offset_angles, needs_offset))
        rule._shifted_columns, rule._frequencies = (
            self._shifted_columns[kept],
            self._frequencies[kept],
        )
        rule.num_angles = int(kept.sum())
        return rule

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
        first_weight = len(self._arguments) - self._num_weights
        for angle, derivative in zip(
            self._offset_angles, by_angle[len(self._direct) :], strict=True
        ):
            for column in angle.indices:
                if column >= first_weight and column - first_weight not in self._direct:
                    chain = angle.derivative(arguments, column)[:, None]
                    by_weight[column - first_weight] += chain * derivative
        return by_weight.transpose(1, 2, 0)


def _with_offsets(
    circuit: QuantumCircuit, weights: set[Parameter]
) -> tuple[QuantumCircuit, dict[Parameter, ParameterExpression]]:
    """Add a new parameter to each angle that holds one of ``weights``; map it to that angle."""
    rewritten = circuit.copy_empty_like()
    rewritten.global_phase = 0

    def is_kept(instruction: CircuitInstruction) -> bool:
        holds_weights = any(_holds(angle, weights) for angle in instruction.params)
        return _is_rotation(instruction) or not holds_weights

    instructions = list(flatten(circuit, is_kept))
    count = sum(_holds(angle, weights) for gate in instructions for angle in gate.params)
    fresh = iter(fresh_parameters("offset_", circuit.parameters, count))
    offsets = {}
    for instruction in instructions:
        operation = instruction.operation
        if _is_rotation(instruction):
            operation = operation.copy()
            for index, angle in enumerate(instruction.params):
                if _holds(angle, weights):
                    offset = next(fresh)
                    offsets[offset] = angle
                    operation.params[index] = angle + offset
        elif not is_kept(instruction):
            raise ValueError(
                f"The instruction '{operation.name}' holds a weight but has no definition, so it "
                "has no parameter-shift rule. Write it with standard gates."
            )
        rewritten.append(operation, instruction.qubits, instruction.clbits)
    return rewritten, offsets


def _is_rotation(instruction: CircuitInstruction) -> bool:
    return bool(instruction.is_standard_gate()) and instruction.name in _ROTATIONS


def _holds(angle: object, weights: set[Parameter]) -> bool:
    return isinstance(angle, ParameterExpression) and not weights.isdisjoint(angle.parameters)
