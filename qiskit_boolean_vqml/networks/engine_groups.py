"""Like members on the engine: all at once through truth tables, or each on its distinct rows."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from .._utils.arrays import Bits, Floats, Indices
from .._utils.bits import cube, distinct_rows
from ..engine.batch import Batch
from ..engine.lookups import Lookups
from ..engine.losses import Targets
from ..engine.planner import Planner, planner_for
from .evaluator import LossAndGradient
from .member import Placement, group_by_kind

_MAX_TABLE_BITS = 20
_MAX_TABLE_ENTRIES = 1 << 24
# On the planner's scale: Python's share of running one member alone, and sorting one of its rows.
_MEMBER_OVERHEAD = 40e3
_SORTING_COST = 60.0


def groups_of(placements: Sequence[Placement]) -> list["Group"]:
    """Return a group for each kind of member and each part of its Paulis."""
    return [
        Group(like, paulis, planner_for(like[0].model.kind.only(paulis)))
        for like in group_by_kind(placements)
        for paulis in planner_for(like[0].model.kind).parts
    ]


class Group:
    """Like members and some of their Paulis, tied by index to a QNN's columns and weights."""

    def __init__(self, placements: Sequence[Placement], paulis: Indices, planner: Planner) -> None:
        model = placements[0].model
        self.placements, self.planner, self._paulis = placements, planner, paulis
        all_bits = np.array([one.bits for one in placements], dtype=np.int64)
        self.bits = np.ascontiguousarray(all_bits[:, planner.measurement.inputs])
        self.outputs = np.array([one.outputs for one in placements], dtype=np.int64)
        num_angles = len(model.weights)
        coefficients = np.add.outer(
            len(model.paulis) * np.arange(model.num_outputs), paulis
        ).ravel()
        own_places = np.concatenate([np.arange(num_angles), num_angles + coefficients])
        self._fixed = np.zeros((len(placements), len(own_places)))
        for row, (own, *_) in zip(self._fixed, placements, strict=True):
            if own.coefficients is not None:
                row[num_angles:] = own.coefficients.ravel()[coefficients]
        starts, stops = np.array([(one.weights.start, one.weights.stop) for one in placements]).T
        places = starts[:, None] + own_places
        self._is_weight = places < stops[:, None]
        self._places = places[self._is_weight]
        self.trains_coefficients = bool(self._is_weight[:, num_angles:].any())

    def weights_of_members(self) -> list[Indices]:
        """Return the QNN's weights that make up each member's first parameters."""
        return np.split(self._places, np.cumsum(self._is_weight.sum(axis=1))[:-1])

    def parameters(self, weights: Floats) -> Floats:
        """Return each member's angles and coefficients."""
        parameters = self._fixed.copy()
        parameters[self._is_weight] = weights[self._places]
        return parameters

    def add_gradient(self, gradient: Floats, by_parameter: Floats) -> None:
        """Add slopes by the members' parameters to a gradient by the QNN's weights."""
        gradient[self._places] += by_parameter[self._is_weight]

    def bind(self, columns: Bits, calls: float, per_row: bool) -> list["BoundGroup"]:
        """Prepare transposed rows in the cheaper of the two ways."""
        (members, num_bits), rows = self.bits.shape, columns.shape[1]
        if num_bits <= _MAX_TABLE_BITS and self._tables_are_cheaper(rows, calls, per_row):
            step = max(1, _MAX_TABLE_ENTRIES // (self.outputs.shape[1] << num_bits))
            starts = range(0, members, step)
            parts = [self] if step >= members else [self._part(one, step) for one in starts]
            return [TruthTables(part, columns, calls, per_row) for part in parts]
        return [DistinctRows(one, columns, calls * members, per_row) for one in self._singles]

    def _tables_are_cheaper(self, rows: int, calls: float, per_row: bool) -> bool:
        members, patterns = len(self.bits), 2 ** self.bits.shape[1]
        if patterns <= max(rows, 8) or members == 1 or per_row:
            return patterns <= max(rows, 8)
        alone = self.planner.estimate(1, rows) + _MEMBER_OVERHEAD + rows * _SORTING_COST / calls
        return self.planner.estimate(members, patterns) < members * alone

    def _part(self, start: int, count: int) -> "Group":
        return Group(self.placements[start : start + count], self._paulis, self.planner)

    @cached_property
    def _singles(self) -> list["Group"]:
        count = len(self.placements)
        return [self] if count == 1 else [self._part(start, 1) for start in range(count)]


class BoundGroup(ABC):
    """A group with rows. Totals and slopes are shaped (the QNN's outputs, rows)."""

    def __init__(self, group: Group, patterns: Bits, calls: float, per_row: bool) -> None:
        members = len(group.placements)
        self.group = group
        plan = group.planner.choose(members, len(patterns), calls, per_row)
        self.batch = Batch(plan, patterns, members)

    @abstractmethod
    def add_values(self, totals: Floats, weights: Floats) -> None:
        """Add the members' outputs."""

    @abstractmethod
    def _slopes_by_pattern(self, slopes: Floats) -> Floats: ...

    @abstractmethod
    def _patterns_of_rows(self, member: int) -> np.ndarray: ...

    def add_gradient(self, gradient: Floats, weights: Floats, slopes: Floats) -> None:
        """Add the gradient of a loss that has these slopes."""
        parameters = self.group.parameters(weights)
        self.group.add_gradient(
            gradient, self.batch.pullback(parameters, self._slopes_by_pattern(slopes))
        )

    def add_jacobian(self, jacobian: Floats, weights: Floats) -> None:
        """Add to a (rows, outputs, weights) Jacobian."""
        group = self.group
        by_pattern = self.batch.jacobian(group.parameters(weights), group.trains_coefficients)
        for member, own in enumerate(group.weights_of_members()):
            patterns = self._patterns_of_rows(member)
            is_run = len(own) and (np.diff(own) == 1).all()  # slices are much quicker to add to
            columns = slice(own[0], own[-1] + 1) if is_run else own
            for table, output in zip(by_pattern[:, member], group.outputs[member], strict=True):
                jacobian[:, output, columns] += table[patterns, : len(own)]


class TruthTables(BoundGroup):
    """Every member on every pattern of its bits; rows then only look their values up."""

    def __init__(self, group: Group, columns: Bits, calls: float, per_row: bool) -> None:
        super().__init__(group, cube(group.bits.shape[1]), calls, per_row)
        self._lookups = Lookups(columns, group.bits, group.outputs)

    def add_values(self, totals: Floats, weights: Floats) -> None:
        self._lookups.add_to(totals, self.batch.values(self.group.parameters(weights)))

    def _slopes_by_pattern(self, slopes: Floats) -> Floats:
        return self._lookups.collect(slopes)

    def _patterns_of_rows(self, member: int) -> np.ndarray:
        bits = self.group.bits[member]
        return (1 << np.arange(len(bits))) @ self._lookups.columns[bits]


class DistinctRows(BoundGroup):
    """One member on the patterns of its bits that occur."""

    def __init__(self, group: Group, columns: Bits, calls: float, per_row: bool) -> None:
        patterns, self._places = distinct_rows(np.ascontiguousarray(columns[group.bits[0]].T))
        super().__init__(group, patterns, calls, per_row)

    def add_values(self, totals: Floats, weights: Floats) -> None:
        (tables,) = self.batch.values(self.group.parameters(weights))
        for table, output in zip(tables, self.group.outputs[0], strict=True):
            totals[output] += table[self._places]

    def _slopes_by_pattern(self, slopes: Floats) -> Floats:
        outputs, count = self.group.outputs[0], self.batch.num_rows
        return np.array([np.bincount(self._places, slopes[one], count) for one in outputs], float)

    def _patterns_of_rows(self, member: int) -> np.ndarray:
        return self._places

    def loss_function(self, targets: Targets) -> LossAndGradient:
        """Return the loss of a QNN that is this member alone, computed inside the kernel."""
        merged = targets.merged(self._places, self.batch.num_rows)
        num_weights = self.group.placements[0].model.num_weights
        template = self.group.parameters(np.zeros(num_weights))
        batch_loss, offset = self.batch.loss, merged.offset

        def loss_and_gradient(weights: Floats) -> tuple[float, Floats]:
            parameters = template.copy()
            parameters[0, :num_weights] = weights
            loss, gradient = batch_loss(parameters, merged)
            return loss + offset, gradient[0, :num_weights]

        return loss_and_gradient
