"""A QNN on a device's twin: values and errors as the device gives them, and adjoint gradients."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from .._utils.arrays import Bits, Floats
from ..engine.cpu.losses import Targets
from ..runtime.device_model import on_block
from ..runtime.extrapolation import polynomial_weights
from ..runtime.fingerprint import fingerprint
from ..transpiler.packing import Placement
from .engine_evaluator import EngineEvaluator
from .engine_groups import Quantity
from .evaluator import BoundRows, LossAndGradient, Pullback, ShotNoise
from .execution import Execution
from .member import MemberGroup
from .pubs.circuit import PubCircuit
from .pubs.evaluator import PubEvaluator, PubRows


class PlacedGroup:
    """Like members on one lane of a twin. Each slot and noise factor is a group for the engine."""

    def __init__(
        self, group: MemberGroup, circuit: PubCircuit, where: Placement, execution: Execution
    ) -> None:
        twin = execution.primitive
        self._group, self._model, self._settings = group, twin.model, twin.settings
        self.where, self._letters = where, circuit.letters[:, circuit.letters.any(axis=0)]
        self._offsets, self._scales = twin.model.correction(
            where, self._letters, twin.settings.num_states
        )
        self._shots = np.ceil(twin.settings.shots(execution.precision) / len(where.slots))
        # The parameters that only a parameter shift uses stay at 0.
        known = {*group.measured.inputs, *group.measured.angles}
        logical = (circuit.circuit.parameters[column] for column in where.block.columns)
        self._renaming = dict(
            zip(where.parameters, (p if p in known else 0 for p in logical), strict=False)
        )
        self._cache: dict[tuple[int, float, bool], Any] = {}

    def values(self) -> list[MemberGroup]:
        """Return groups that add up to the mean."""
        return self._on_all_slots(1 / len(self.where.slots), is_centred=True)

    def variances(self, is_one_shot: bool = False) -> list[MemberGroup]:
        """Return groups whose one-shot variances add up to that of all shots, or of one."""
        count = len(self.where.slots)
        return self._on_all_slots(count**-0.5 if is_one_shot else self._shots**-0.5 / count, False)

    def calibration_errors(self, num_copies: int) -> list[MemberGroup]:
        """Return a group for each error of the readout calibration: what that error adds."""
        where, states = self.where, self._settings.num_states
        shots = self._shots * max(
            1, round(num_copies**0.5 / (max(states, 1) * len(where.siblings)))
        )
        readout = self._model.readout(np.unique(where.measured), states, shots + 1, "")
        if readout is None:
            return []
        sizes = np.linalg.norm(readout.loadings(where.measured), axis=1).reshape(2, -1)
        middle, groups = self._on_slot(len(where.slots) // 2, 1.0, True), []
        for kind, qubit in np.ndindex(states, sizes.shape[1]):
            letters = self._letters.copy()
            letters[:, qubit] *= kind == 0  # an offset's error multiplies the other qubits' Pauli
            measured = middle._with(letters=on_block(where, letters), tape=middle.tape)
            gains = sizes[kind, qubit] * self._scales * (self._letters[:, qubit] > 0)
            groups.append(replace(self._group, measured=measured, gains=gains))
        return groups

    def _on_all_slots(self, factor: float, is_centred: bool) -> list[MemberGroup]:
        folds = self._settings.folds
        factors = list(map(self.where.noise_factor, folds))
        weights = polynomial_weights(factors, self._settings.extrapolators)
        return [
            replace(
                self._group,
                measured=self._on_slot(slot, fold, is_centred and self._offsets.any()),
                gains=factor * weight * self._scales,
            )
            for slot in range(len(self.where.slots))
            for fold, weight in zip(folds, weights, strict=True)
        ]

    def _on_slot(self, slot: int, fold: float, is_centred: bool) -> Any:
        if (key := (slot, fold, bool(is_centred))) not in self._cache:
            logical, where = self._group.measured, self.where
            body = where.body(slot, fold).assign_parameters(self._renaming, strict=False)
            offsets = (self._offsets * is_centred).tolist()
            tape = self._model.tape(
                where, slot, body, (logical.inputs, logical.angles), offsets, logical.real_inputs
            )
            self._cache[key] = logical._with(letters=on_block(where, self._letters), tape=tape)
        return self._cache[key]


class TwinEvaluator(PubEvaluator):
    """Predicts through the device's own planning, and differentiates on the engine."""

    def bind(self, rows: Bits) -> BoundRows:
        settings = self.execution.primitive.settings
        # An exponential is no sum of circuits, so it is differentiated as on the device.
        is_curved = len(settings.folds) > 1 and settings.extrapolators[0] == "exponential"
        return PubRows(self, rows) if is_curved else _TwinRows(self, rows)

    def values(self, rows: Bits, weights: Floats) -> Floats:
        return PubRows(self, rows).values(weights)

    def shot_noise(self, rows: Bits) -> ShotNoise:
        exact, shape = PubRows(self, rows), (len(rows), -1, self.num_outputs)
        by_slot = [group for placed in self.placed for group in placed.variances()]
        shots = self._engine(by_slot, Quantity.VARIANCES).bind(rows)
        # Members on the same qubits share each error, so those are further outputs that add up.
        columns: dict[tuple[bytes, int], int] = {}
        groups = []
        num_copies = sum(group.num_copies for group in exact.bindings)
        for placed in self.placed:
            for index, group in enumerate(placed.calibration_errors(num_copies)):
                column = columns.setdefault((placed.where.measured.tobytes(), index), len(columns))
                groups.append(replace(group, outputs=group.outputs + column * self.num_outputs))
        num_moves = max(1, len(columns)) * self.num_outputs
        calibration = EngineEvaluator(groups, num_moves, self.num_weights).bind(rows)

        def linearize(weights: Floats) -> tuple[Floats, Pullback]:
            (spread, by_spread), (moves, by_move) = (
                shots.linearize(weights),
                calibration.linearize(weights),
            )
            variances, factor = spread + (moves.reshape(shape) ** 2).sum(axis=1), 1.0
            if self.execution.budget and variances.any():  # the shots then follow the weights
                planned = exact.values_and_errors(weights)[1] ** 2
                variances, factor = planned, planned.sum() / variances.sum()

            def pullback(cotangent: Floats) -> Floats:
                by_moves = 2 * moves.reshape(shape) * cotangent[:, None]
                return factor * (by_spread(cotangent) + by_move(by_moves.reshape(moves.shape)))

            return variances, pullback

        return linearize

    def simulated(self, quantity: Quantity = Quantity.VALUES) -> list[MemberGroup]:
        """Return the groups that add up to the mean, or to the variance of one shot."""
        is_mean = quantity is Quantity.VALUES
        by_group = (p.values() if is_mean else p.variances(is_one_shot=True) for p in self.placed)
        return self._constant + [group for groups in by_group for group in groups]

    @cached_property
    def placed(self) -> list[PlacedGroup]:
        """The members that measure something, lane by lane."""
        placed, packer = [], self.execution.primitive.model.packer
        for group in self.groups:
            circuit = self.circuit_of(group.measured)
            if qubits := tuple(np.flatnonzero(circuit.letters.any(axis=0)).tolist()):
                where = packer.place(circuit.circuit, fingerprint(circuit.circuit), qubits)
                lanes = where.lanes(len(group) if group.num_angles else 1)
                placed += [
                    PlacedGroup(
                        group.take(slice(index, None, len(lanes))), circuit, lane, self.execution
                    )
                    for index, lane in enumerate(lanes)
                ]
        return placed

    @cached_property
    def engine(self) -> EngineEvaluator:
        """The mean, on the engine."""
        return self._engine(self.simulated(), Quantity.VALUES)

    @property
    def _constant(self) -> list[MemberGroup]:
        return [group for group in self.groups if not group.measured.letters.any()]

    def _engine(self, groups: Sequence[MemberGroup], quantity: Quantity) -> EngineEvaluator:
        return EngineEvaluator(groups, self.num_outputs, self.num_weights, quantity)


class _TwinRows(BoundRows):
    def __init__(self, evaluator: TwinEvaluator, rows: Bits) -> None:
        self._evaluator, self._rows = evaluator, rows

    @cached_property
    def _engine(self) -> BoundRows:
        return self._evaluator.engine.bind(self._rows)

    def values(self, weights: Floats) -> Floats:
        return self._engine.values(weights)

    def jacobian(self, weights: Floats) -> Floats:
        return self._engine.jacobian(weights)

    def linearize(self, weights: Floats) -> tuple[Floats, Pullback]:
        return self._engine.linearize(weights)

    def loss_function(self, targets: Targets) -> LossAndGradient:
        return self._engine.loss_function(targets)

    def values_and_errors(self, weights: Floats) -> tuple[Floats, Floats]:
        return PubRows(self._evaluator, self._rows).values_and_errors(weights)
