"""Like members on the engine: all at once through truth tables, or each on its distinct rows."""

from abc import ABC, abstractmethod
from copy import copy
from enum import Enum, auto
from typing import Any

import numpy as np

from .._utils.arrays import Bits, Floats, Inputs
from .._utils.bits import cube, distinct_rows, row_numbers
from .._utils.limits import MAX_TABLE_BITS
from ..engine.batch import batch_for
from ..engine.cpu.lookups import Lookups
from ..engine.cpu.losses import Targets
from .evaluator import LossAndGradient
from .member import MemberGroup
from .variance import VarianceBatch

# On the planner's scale: Python's part in running one member alone, and sorting one of its rows.
_MEMBER_OVERHEAD = 40e3
_SORTING_COST = 60.0


class Quantity(Enum):
    """What a bound group is to give."""

    VALUES = auto()
    ROW_GRADIENTS = auto()
    VARIANCES = auto()


def bind_group(
    group: MemberGroup, columns: Inputs, calls: float, quantity: Quantity
) -> list["BoundGroup"]:
    """Prepare transposed rows in the cheaper of the two ways."""
    members, num_bits = len(group), len(group.measured.planner.cone.inputs)
    if group.measured.planner.cone.has_reals:
        each = [group] if members == 1 else [group.take(slice(i, i + 1)) for i in range(members)]
        return [RealRows(single, columns, calls * members, quantity) for single in each]
    if columns.dtype != np.uint8:  # the real columns are other members'
        columns = (columns == 1).view(np.uint8)
    per_row = quantity is Quantity.ROW_GRADIENTS
    if num_bits <= MAX_TABLE_BITS and _tables_are_cheaper(group, columns.shape[1], calls, per_row):
        step = max(1, (1 << MAX_TABLE_BITS) // (group.outputs.shape[1] << num_bits))
        parts = (group.take(slice(start, start + step)) for start in range(0, members, step))
        return [TruthTables(part, columns, calls, quantity) for part in parts]
    singles = (group.take(slice(member, member + 1)) for member in range(members))
    return [DistinctRows(single, columns, calls * members, quantity) for single in singles]


def _tables_are_cheaper(group: MemberGroup, rows: int, calls: float, per_row: bool) -> bool:
    planner = group.measured.planner
    members, patterns = len(group), 2 ** len(planner.cone.inputs)
    if patterns <= max(rows, 8) or members == 1 or per_row:
        return patterns <= max(rows, 8)
    alone = planner.estimate(1, rows) + _MEMBER_OVERHEAD + rows * _SORTING_COST / calls
    return planner.estimate(members, patterns) < members * alone


def _bits_used(group: MemberGroup) -> np.ndarray:
    """Return each member's columns that lie in the light cone."""
    return np.ascontiguousarray(group.bits[:, group.measured.planner.cone.inputs])


class BoundGroup(ABC):
    """A group with rows. Totals and derivatives are shaped (the QNN's outputs, rows)."""

    def __init__(
        self, group: MemberGroup, patterns: Inputs, calls: float, quantity: Quantity
    ) -> None:
        self.group, self.cost = group, 0.0
        if quantity is Quantity.VARIANCES:
            self.batch: Any = VarianceBatch(group, patterns, calls)
        else:
            per_row = quantity is Quantity.ROW_GRADIENTS
            plan = group.measured.planner.choose(len(group), len(patterns), calls, per_row)
            self.batch = batch_for(plan, patterns, len(group))
            self.cost = self.batch.cost

    @abstractmethod
    def add_values(self, totals: Floats, weights: Floats) -> None:
        """Add the members' outputs."""

    @abstractmethod
    def _cotangent_by_pattern(self, cotangent: Floats) -> Floats: ...

    @abstractmethod
    def _patterns_of_rows(self, member: int) -> np.ndarray: ...

    def add_gradient(self, gradient: Floats, weights: Floats, cotangent: Floats) -> None:
        """Add the gradient of a loss that has these derivatives."""
        parameters, indices = self.group.parameters(weights), self.group.weight_indices
        by_parameter = self.batch.pullback(parameters, self._cotangent_by_pattern(cotangent))
        gradient[indices] += self.group.with_gains(by_parameter[:, : indices.shape[1]])

    def add_jacobian(self, jacobian: Floats, weights: Floats) -> None:
        """Add to a (rows, outputs, weights) Jacobian."""
        group = self.group
        by_pattern = self.batch.jacobian(group.parameters(weights), group.trains_coefficients)
        by_pattern = group.with_gains(by_pattern)
        for member, indices in enumerate(group.weight_indices):
            patterns = self._patterns_of_rows(member)
            is_run = (
                len(indices) and (np.diff(indices) == 1).all()
            )  # slices are much quicker to add to
            columns = slice(indices[0], indices[-1] + 1) if is_run else indices
            for table, output in zip(by_pattern[:, member], group.outputs[member], strict=True):
                jacobian[:, output, columns] += table[patterns, : len(indices)]


class TruthTables(BoundGroup):
    """Every member on every pattern of its bits; rows then only look their values up."""

    def __init__(self, group: MemberGroup, columns: Bits, calls: float, quantity: Quantity) -> None:
        self._lookups = Lookups(columns, _bits_used(group), np.ascontiguousarray(group.outputs))
        super().__init__(group, cube(self._lookups.bits.shape[1]), calls, quantity)

    def add_values(self, totals: Floats, weights: Floats) -> None:
        self._lookups.add_to(totals, self.batch.values(self.group.parameters(weights)))

    def _cotangent_by_pattern(self, cotangent: Floats) -> Floats:
        return self._lookups.collect(cotangent)

    def _patterns_of_rows(self, member: int) -> np.ndarray:
        return row_numbers(self._lookups.columns[self._lookups.bits[member]].T)


class DistinctRows(BoundGroup):
    """One member on the patterns of its bits that occur."""

    def __init__(self, group: MemberGroup, columns: Bits, calls: float, quantity: Quantity) -> None:
        patterns = np.ascontiguousarray(columns[_bits_used(group)[0]].T)
        self._pattern_of_row = np.arange(len(patterns))
        if len(patterns) > 1:
            patterns, self._pattern_of_row = distinct_rows(patterns)
        super().__init__(group, patterns, calls, quantity)

    def add_values(self, totals: Floats, weights: Floats) -> None:
        (tables,) = self.batch.values(self.group.parameters(weights))
        for table, output in zip(tables, self.group.outputs[0], strict=True):
            totals[output] += table[self._pattern_of_row]

    def _cotangent_by_pattern(self, cotangent: Floats) -> Floats:
        outputs, count = self.group.outputs[0], self.batch.num_rows
        return np.array(
            [np.bincount(self._pattern_of_row, cotangent[output], count) for output in outputs],
            float,
        )

    def _patterns_of_rows(self, member: int) -> np.ndarray:
        return self._pattern_of_row

    def _targets_by_pattern(self, targets: Targets) -> Targets:
        return targets.merged(self._pattern_of_row, self.batch.num_rows)

    def loss_function(self, targets: Targets) -> LossAndGradient:
        """Return the loss of a QNN that is this member alone, computed inside the kernel."""
        merged = self._targets_by_pattern(targets)
        num_weights = self.group.weight_indices.shape[1]
        template = self.group.parameters(np.zeros(num_weights))
        batch_loss, offset = self.batch.loss, merged.offset

        def loss_and_gradient(weights: Floats) -> tuple[float, Floats]:
            parameters = template.copy()
            parameters[0, :num_weights] = weights
            loss, gradient = batch_loss(parameters, merged)
            return loss + offset, gradient[0, :num_weights]

        return loss_and_gradient


class RealRows(DistinctRows):
    """One member with real inputs. Such rows seldom repeat, so each is its own pattern."""

    def __init__(
        self, group: MemberGroup, columns: Floats, calls: float, quantity: Quantity
    ) -> None:
        every_row: Any = slice(None)
        self._columns, self._pattern_of_row = _bits_used(group)[0], every_row
        BoundGroup.__init__(self, group, columns[self._columns].T, calls, quantity)

    def _cotangent_by_pattern(self, cotangent: Floats) -> Floats:
        return cotangent[self.group.outputs[0]]

    def _targets_by_pattern(self, targets: Targets) -> Targets:
        return targets

    def recording(self) -> "RealRows":
        """Return a copy whose reverse passes `add_input_gradient` can read."""
        twin = copy(self)
        twin.batch = self.batch.recording()
        return twin

    def add_input_gradient(self, by_inputs: Floats, index: int = 0) -> None:
        """Add one reverse pass's derivatives to a (rows, the QNN's inputs) matrix."""
        measured, by_columns = self.group.measured, self.batch.by_columns[index]
        columns = self._columns.tolist()
        if len(measured.real_inputs) == len(measured.inputs) and columns == list(
            range(by_inputs.shape[1])
        ):
            by_inputs += by_columns
            return
        pairs = zip(measured.planner.cone.inputs, columns, strict=True)
        for position, (source, column) in enumerate(pairs):
            if source in measured.real_inputs:
                by_inputs[:, column] += by_columns[:, position]
