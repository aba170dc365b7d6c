"""Derivatives by real inputs: by adjoint differentiation, or by shifts on any estimator."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from .._utils.arrays import Floats
from .._utils.circuits import fresh_parameters
from ..engine.cpu.losses import Targets
from .engine_evaluator import EngineEvaluator, EngineRows
from .engine_groups import BoundGroup, RealRows
from .evaluator import Evaluator
from .member import MemberGroup


class InputGradients(ABC):
    """A QNN bound to rows. Each derivative comes by inputs and then by weights; bits have 0."""

    @abstractmethod
    def values(self, weights: Floats) -> Floats:
        """Return the outputs, shaped (rows, outputs)."""

    @abstractmethod
    def jacobians(self, weights: Floats) -> tuple[Floats, Floats]:
        """Return their derivatives, shaped (rows, outputs, inputs) and (rows, outputs, weights)."""

    def pullback(self, weights: Floats, cotangent: Floats) -> tuple[Floats, Floats]:
        """Return a loss's (rows, inputs) and (weights,) gradients, given that by the outputs."""
        by_inputs, by_weights = self.jacobians(weights)
        return np.einsum("ro,roi->ri", cotangent, by_inputs), np.tensordot(cotangent, by_weights, 2)

    def loss(self, weights: Floats, targets: Targets) -> tuple[float, Floats, Floats]:
        """Return the loss against ``targets``, and its two gradients."""
        loss, cotangent = targets.loss_and_cotangent(self.values(weights))
        return loss, *self.pullback(weights, cotangent)


class AdjointInputs(InputGradients):
    """On the engine, the reverse pass just goes on to the first gate."""

    def __init__(self, evaluator: EngineEvaluator, rows: Floats, calls: float) -> None:
        self._evaluator, self._rows = evaluator, rows
        self._bound = EngineRows(evaluator, rows, calls)

    def values(self, weights: Floats) -> Floats:
        return self._bound.values(weights)

    def jacobians(self, weights: Floats) -> tuple[Floats, Floats]:
        shape = len(self._rows), self._evaluator.num_outputs
        by_inputs = np.zeros((*shape, self._rows.shape[1]))
        by_weights = np.zeros((*shape, self._evaluator.num_weights))
        for part in map(_recording, self._bound.parts_with_row_gradients):
            part.add_jacobian(by_weights, weights)
            if isinstance(part, RealRows):
                for index, output in enumerate(part.group.outputs[0]):
                    part.add_input_gradient(by_inputs[:, output], index)
        return by_inputs, by_weights

    def pullback(self, weights: Floats, cotangent: Floats) -> tuple[Floats, Floats]:
        by_inputs, by_weights = np.zeros(self._rows.shape), np.zeros(self._evaluator.num_weights)
        cotangent = np.ascontiguousarray(cotangent.T, np.float64)
        for part in map(_recording, self._bound.parts):
            part.add_gradient(by_weights, weights, cotangent)
            if isinstance(part, RealRows):
                part.add_input_gradient(by_inputs)
        return by_inputs, by_weights

    def loss(self, weights: Floats, targets: Targets) -> tuple[float, Floats, Floats]:
        only, is_fused = self._bound.parts[0], self._bound.is_one_member
        if not (is_fused and isinstance(only, RealRows) and isinstance(targets, Targets)):
            return super().loss(weights, targets)
        only, by_inputs = only.recording(), np.zeros(self._rows.shape)
        loss, by_parameters = only.batch.loss(only.group.parameters(weights), targets)
        only.add_input_gradient(by_inputs)
        return loss + targets.offset, by_inputs, by_parameters[0, : len(weights)]


def _recording(part: BoundGroup) -> BoundGroup:
    return part.recording() if isinstance(part, RealRows) else part


def with_input_shifts(
    groups: Sequence[MemberGroup], num_weights: int, num_inputs: int
) -> tuple[list[MemberGroup], csr_array]:
    """Add a new weight to each real input. At 0, it has that input's derivative.

    Returns:
        The changed groups, and an (inputs, new weights) matrix with 1 at each weight's column of X.
    """
    changed = []
    columns: list[int] = []
    for group in groups:
        measured = group.measured
        reals = [measured.inputs[index] for index in sorted(measured.real_inputs)]
        shifts = fresh_parameters("shift_", measured.circuit.parameters, len(reals))
        moved = {real: real + shift for real, shift in zip(reals, shifts, strict=True)}
        shifted = measured._with(
            circuit=measured.circuit.assign_parameters(moved), angles=(*measured.angles, *shifts)
        )
        added = num_weights + len(columns) + np.arange(len(group) * len(reals))
        angles, coefficients = np.split(group.weight_indices, [group.num_angles], axis=1)
        indices = np.hstack([angles, added.reshape(len(group), len(reals)), coefficients])
        changed.append(replace(group, measured=shifted, weight_indices=indices))
        columns += group.bits[:, group.is_real].ravel().tolist()
    entries = np.ones(len(columns)), (columns, np.arange(len(columns)))
    return changed, csr_array(entries, (num_inputs, len(columns)))


class ShiftedInputs(InputGradients):
    """The parameter-shift rule, given evaluators of a QNN and of `with_input_shifts`."""

    def __init__(
        self, plain: Evaluator, shifted: Evaluator, columns: csr_array, rows: Floats
    ) -> None:
        self._plain, self._shifted, self._columns, self._rows = plain, shifted, columns, rows

    def values(self, weights: Floats) -> Floats:
        return self._plain.values(self._rows, weights)

    def jacobians(self, weights: Floats) -> tuple[Floats, Floats]:
        num_inputs, num_shifts = self._columns.shape
        jacobian = self._shifted.jacobian(self._rows, np.append(weights, np.zeros(num_shifts)))
        by_weights, by_shifts = np.split(jacobian, [len(weights)], axis=2)
        by_inputs = by_shifts.reshape(-1, num_shifts) @ self._columns.T
        return by_inputs.reshape(*jacobian.shape[:2], num_inputs), by_weights
