"""Runs a compiled plan for like members on the same rows, on all cores."""

from collections.abc import Sequence

import numpy as np

from .._utils.arrays import Bits, Floats
from .._utils.compiled.jit import call_directly
from .._utils.compiled.threads import map_tasks, num_threads
from .._utils.progress import Progress
from .blocked_rows import rows_at_once, run_blocked
from .cpu.entry_points import JACOBIAN, LOSS, PULLBACK, VALUES, Rows, memory_size
from .cpu.losses import Targets
from .frontend.tape import Tape
from .plans.base import Plan, seconds_of
from .plans.blocked import BlockedPlan
from .plans.light_cone import MeasuredTape
from .plans.planner import plans_for
from .plans.resources import split_job
from .simulation_cost import SimulationCost, total_cost

_NO_TARGETS = Targets(0, np.empty((0, 0)), np.empty(0))
_NO_GRADIENT = np.empty((0, 0))
_BRIEF_COST = 5e6


class Batch:
    """A plan bound to rows.

    Methods take parameters shaped (members, the tape's weights and then the coefficients).
    Outputs and their derivatives are shaped (members, outputs, rows).
    """

    def __init__(self, plan: Plan, columns: np.ndarray, members: int = 1) -> None:
        cone = plan.cone
        self.plan, self.members, self.num_rows = plan, members, len(columns)
        self._rows = plan.prepare(columns)
        self._lanes, self._tasks, self._max_threads, self.cost = split_job(
            plan, members, len(columns)
        )
        self._num_outputs = cone.num_outputs
        self._formulas = cone.tape.weight_formulas
        self._num_weights, self._num_angles = cone.tape.num_weights, cone.num_angles
        self._splits_outputs = plan.members_in_lanes and cone.num_outputs > 1
        self._table_shape = (members * cone.num_outputs, len(columns))
        if isinstance(plan, BlockedPlan):  # it divides its own work
            self._tasks, self._is_brief = self._tasks[:1], False
        else:
            self._is_brief = len(self._tasks) == 1 and self.cost < _BRIEF_COST
            self._memory_size = memory_size(plan.program, len(self._lanes), LOSS)
        self._num_parts = self._tasks[-1][0] + 1

    @property
    def fuses_loss(self) -> bool:
        """Whether ``loss`` is available: all outputs of a row must be at hand together."""
        return self.members == 1 and not (
            self._splits_outputs and self._num_outputs > len(self._lanes)
        )

    def simulation_cost(self, gradient: bool) -> SimulationCost:
        """Return what `values` takes, or `pullback`."""
        plan, threads = self.plan, num_threads()
        if isinstance(plan, BlockedPlan):
            copies = min(threads, rows_at_once(plan, self.members * self.num_rows, gradient))
        else:
            copies = threads = min(threads, len(self._tasks), self._max_threads)
        memory = plan.bytes_used(len(self._lanes), gradient, copies)
        return SimulationCost((plan.name,), seconds_of(self.cost, gradient) / threads, int(memory))

    def values(self, parameters: Floats) -> Floats:
        """Return the outputs."""
        table = np.empty(self._table_shape)
        self._launch(
            VALUES, _NO_TARGETS, self._expand(parameters), table, [_NO_GRADIENT] * self._num_parts
        )
        return table.reshape(self.members, self._num_outputs, self.num_rows)

    def pullback(self, parameters: Floats, cotangent: Floats) -> Floats:
        """Return the gradient of a loss, given its derivative by each output."""
        table = np.ascontiguousarray(cotangent, np.float64).reshape(self._table_shape)
        return self._differentiate(PULLBACK, _NO_TARGETS, parameters, table)[1]

    def loss(self, parameters: Floats, targets: Targets) -> tuple[float, Floats]:
        """Return a single member's loss and gradient, in one pass over the rows."""
        return self._differentiate(LOSS, targets, parameters, np.empty(self._table_shape))

    def jacobian(self, parameters: Floats, by_coefficients: bool = True) -> Floats:
        """Return derivatives shaped (outputs, members, rows, parameters); rows must be in lanes."""
        expanded = self._expand(parameters)
        count = expanded.shape[1] if by_coefficients else self._num_angles
        result = np.zeros((self._num_outputs, self.members * self.num_rows, count))
        with Progress(seconds_of(self.cost * len(result), gradient=True)):
            for output, gradient in enumerate(result):
                table = np.zeros(self._table_shape)
                table[output :: self._num_outputs] = 1.0
                self._launch(JACOBIAN, _NO_TARGETS, expanded, table, [gradient] * self._num_parts)
        shape = (self._num_outputs, self.members, self.num_rows, count)
        by_member = result.reshape(shape).transpose(0, 2, 1, 3)
        return self._chain(parameters, by_member).transpose(0, 2, 1, 3)

    def _differentiate(
        self, mode: int, targets: Targets, parameters: Floats, table: Floats
    ) -> tuple[float, Floats]:
        expanded = self._expand(parameters)
        if len(self._tasks) == 1:
            gradient = np.zeros(expanded.shape)
            loss = self._launch(mode, targets, expanded, table, [gradient])
        else:
            parts = np.zeros((self._num_parts, *expanded.shape))
            loss = self._launch(mode, targets, expanded, table, list(parts))
            gradient = parts.sum(axis=0)
        if self._splits_outputs:
            by_output = gradient.reshape(self.members, self._num_outputs, -1)
            angles, coefficients = np.split(by_output, [self._num_angles], axis=2)
            gradient = np.hstack([angles.sum(axis=1), coefficients.reshape(self.members, -1)])
        return loss, self._chain(parameters, gradient)

    def _launch(
        self,
        mode: int,
        targets: Targets,
        parameters: Floats,
        table: Floats,
        gradients: list[Floats],
    ) -> float:
        if not self._is_brief:  # its own method, since closures would slow this path
            return self._launch_tasks(mode, targets, parameters, table, gradients)
        arguments = self._lanes, self.plan.program, self._rows, mode, targets, parameters, table
        rest = gradients[0], self._tasks[0][1], np.empty(self._memory_size)
        return call_directly(self.plan.kernel, arguments + rest)

    def _launch_tasks(
        self,
        mode: int,
        targets: Targets,
        parameters: Floats,
        table: Floats,
        gradients: list[Floats],
    ) -> float:
        plan, tasks = self.plan, self._tasks
        arguments = (self._rows, mode, targets, parameters, table)
        losses = [0.0] * len(tasks)
        spare: list[Floats] = []

        def run(index: int) -> None:
            try:  # touching new memory can take longer than a task's own work
                memory = spare.pop()
            except IndexError:
                memory = np.empty(memory_size(plan.program, len(self._lanes), mode))
            rest = gradients[tasks[index][0]], tasks[index][1], memory
            losses[index] = call_directly(
                plan.kernel, (self._lanes, plan.program, *arguments, *rest)
            )
            spare.append(memory)

        seconds = seconds_of(self.cost, mode != VALUES)
        with Progress(seconds):
            if isinstance(plan, BlockedPlan):
                return run_blocked(plan, *arguments, gradients[0])
            map_tasks(run, len(tasks), self._max_threads, seconds)
        return sum(losses)

    def _expand(self, parameters: Floats) -> Floats:
        """Insert the weight formulas, and give each output its own row if the plan needs that."""
        if self._formulas:
            weights, coefficients = np.split(parameters, [self._num_weights], axis=1)
            formulas = [formula.values(weights)[:, None] for formula in self._formulas]
            parameters = np.hstack([weights, *formulas, coefficients])
        if self._splits_outputs:
            angles, coefficients = np.split(parameters, [self._num_angles], axis=1)
            repeated = angles.repeat(self._num_outputs, axis=0)
            parameters = np.hstack([repeated, coefficients.reshape(len(repeated), -1)])
        return np.ascontiguousarray(parameters, np.float64)

    def _chain(self, parameters: Floats, gradient: Floats) -> Floats:
        """Turn (..., members, parameters) derivatives by formulas into derivatives by weights."""
        if not self._formulas:
            return gradient
        for column, formula in enumerate(self._formulas, self._num_weights):
            for weight in formula.indices:
                gradient[..., weight] += gradient[..., column] * formula.derivative(
                    parameters, weight
                )
        return np.delete(gradient, np.s_[self._num_weights : self._num_angles], axis=-1)


class RealBatch(Batch):
    """One member on real inputs, which have gradients and can share a formula with weights.

    Attributes:
        by_columns: In a `recording` copy, each reverse pass's (rows, columns) derivatives. A
            Jacobian takes one pass for each output.
    """

    by_columns: list[Floats] | None = None

    def __init__(self, plan: Plan, columns: Floats) -> None:
        super().__init__(plan, columns)
        self._width = width = columns.shape[1]
        self._input_formulas = list(enumerate(plan.cone.formulas.values(), width))
        self._mixed = [pair for pair in self._input_formulas if max(pair[1].indices) >= width]

    def recording(self) -> "RealBatch":
        """Return a copy that fills ``by_columns``."""
        return self._changed(by_columns=[])

    def _changed(self, **changes: object) -> "RealBatch":
        twin = object.__new__(RealBatch)
        vars(twin).update(vars(self), **changes)
        return twin

    def _launch(
        self,
        mode: int,
        targets: Targets,
        parameters: Floats,
        table: Floats,
        gradients: list[Floats],
    ) -> float:
        if self.by_columns is None and not self._mixed:
            return super()._launch(mode, targets, parameters, table, gradients)
        width, reals = self._width, self._rows.reals
        arguments = reals
        if self._mixed:
            arguments = np.empty((self.num_rows, width + self._num_weights), order="F")
            arguments[:, :width] = reals[:, :width]
            arguments[:, width:] = parameters[0, : self._num_weights]
            reals = reals.copy()
            for column, formula in self._mixed:
                reals[:, column] = formula.values(arguments)
        adjoints = np.empty((0, 0) if mode == VALUES else reals.shape)
        ready = self._changed(_rows=Rows(self._rows.bits, reals, adjoints))
        loss = Batch._launch(ready, mode, targets, parameters, table, gradients)
        if mode == VALUES:
            return loss
        is_recording = self.by_columns is not None
        for column, formula in self._input_formulas if is_recording else self._mixed:
            for index in formula.indices:
                if index < width and not is_recording:
                    continue
                chained = adjoints[:, column] * formula.derivative(arguments, index)
                if index < width:
                    adjoints[:, index] += chained
                else:
                    gradients[0][:, index - width] += chained if mode == JACOBIAN else chained.sum()
        if self.by_columns is not None:
            self.by_columns.append(adjoints[:, :width])
        return loss


def batch_for(plan: Plan, columns: np.ndarray, members: int = 1) -> Batch:
    """Return the batch that suits a plan's inputs."""
    if not plan.cone.has_reals:
        return Batch(plan, columns, members)
    if members > 1:
        raise NotImplementedError("Members with real inputs run one at a time.")
    return RealBatch(plan, columns)


class PauliBatch:
    """Batches that give each Pauli as an output, and run separate light cones apart.

    Args:
        tape: The circuit.
        letters: The Paulis, shaped (Paulis, qubits).
        columns: The rows, with a column for each of ``inputs``.
        inputs: Inputs of the tape in increasing order, among them all that matter.
        members: How many sets of weights each call has.
        calls: How often it is expected to run.
    """

    def __init__(
        self,
        tape: Tape,
        letters: Bits,
        columns: np.ndarray,
        inputs: Sequence[int],
        members: int = 1,
        calls: float = 1,
    ) -> None:
        self._shape = members, len(letters), len(columns)
        measured_tape = MeasuredTape.of(tape, letters, None)
        self._parts = []
        for paulis, plan in plans_for(measured_tape, members, len(columns), calls):
            used = plan.cone.inputs
            part = (
                columns if len(used) == len(inputs) else columns[:, np.searchsorted(inputs, used)]
            )
            if tape.real_inputs and not plan.cone.has_reals:
                part = part.astype(np.uint8)
            self._parts.append((paulis, batch_for(plan, part, members)))
        self.cost = sum([batch.cost for _, batch in self._parts])

    def simulation_cost(self) -> SimulationCost:
        """Return what `values` takes."""
        return total_cost(batch.simulation_cost(gradient=False) for _, batch in self._parts)

    def values(self, weights: Floats) -> Floats:
        """Return the (members, Paulis, rows) expectation values."""
        if len(self._parts) == 1:
            return self._parts[0][1].values(weights)
        table = np.empty(self._shape)
        with Progress(seconds_of(self.cost, gradient=False)):
            for paulis, batch in self._parts:
                table[:, paulis] = batch.values(weights)
        return table

    def pullback(self, weights: Floats, cotangent: Floats) -> Floats:
        """Return the gradient of a loss, given its derivative by each value."""
        with Progress(seconds_of(self.cost, gradient=True)):
            parts = [batch.pullback(weights, cotangent[:, paulis]) for paulis, batch in self._parts]
        return np.sum(parts, axis=0)
