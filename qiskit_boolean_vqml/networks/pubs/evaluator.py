"""Evaluates a QNN on any Estimator V2: one job for a prediction, and one for a gradient."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
from scipy.sparse import csr_array

from ..._utils.arrays import Bits, Floats, Indices
from ..._utils.bits import distinct_rows
from ..evaluator import BoundRows, Evaluator, Pullback
from ..execution import ENGINE, Execution
from ..member import MemberGroup
from .circuit import PubCircuit
from .group import MemberReading, PubGroup
from .shot_noise import BasisSample

_COEFFICIENTS_PER_CHUNK = 1 << 21


class PubEvaluator(Evaluator):
    """Sends each member's distinct inputs once, with like members and all shifts in one pub.

    The pubs ask for bare Paulis, and the coefficients are applied afterwards, so they cost no
    circuits to train.

    Args:
        groups: The members.
        num_outputs: The QNN's outputs.
        num_weights: The QNN's weights.
        execution: Where the pubs go. With None, it only builds logical pubs.
    """

    def __init__(
        self,
        groups: Sequence[MemberGroup],
        num_outputs: int,
        num_weights: int,
        execution: Execution | None,
    ) -> None:
        self.groups, self.num_outputs, self.num_weights = groups, num_outputs, num_weights
        self.circuit_of = cache(lambda measured: PubCircuit(measured, execution))
        self._execution = execution or ENGINE

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return PubEvaluator, (self.groups, self.num_outputs, self.num_weights, self._execution)

    def bind(self, rows: Bits) -> "PubRows":
        """Find each member's distinct inputs among the rows."""
        return PubRows(self, rows)

    def read_with_samples(
        self, groups: Sequence[PubGroup], weights: Floats
    ) -> list[tuple[list[MemberReading], list[BasisSample]]]:
        """Run one job; return each group's values, and the samples that give their errors."""
        if not self._execution.is_sampled:
            return [(readings, []) for readings in self.read(groups, weights, gradient=False)]
        job = self._execution.run([pub for group in groups for pub in group.pubs_by_basis(weights)])
        results = iter(job)
        return [group.read_by_basis(results, weights, job.metadata) for group in groups]

    def read(
        self, groups: Sequence[PubGroup], weights: Floats, gradient: bool
    ) -> list[list[MemberReading]]:
        """Run one job, and return the readings of each group's members."""
        request = weights, gradient, self._execution.prefers_sums
        results = iter(
            self._execution.run([pub for group in groups for pub in group.pubs(*request)])
        )
        return [group.read(results, *request) for group in groups]


class PubRows(BoundRows):
    """Rows of input, split among the members. Equal rows are worked on once."""

    def __init__(self, evaluator: PubEvaluator, rows: Bits) -> None:
        self._evaluator = evaluator
        distinct, self._distinct_of_row = distinct_rows(rows)
        self._shape = len(distinct), evaluator.num_outputs
        self.bindings: list[PubGroup] = []
        self._input_of_row: list[Sequence[Indices]] = []
        for group in evaluator.groups:
            found = [distinct_rows(distinct[:, bits]) for bits in group.bits]
            circuit, inputs = evaluator.circuit_of(group.measured), [rows for rows, _ in found]
            self.bindings.append(PubGroup(circuit, group, inputs, share=True))
            self._input_of_row.append([inverse for _, inverse in found])

    def values(self, weights: Floats) -> Floats:
        """Return the outputs, shaped (rows, outputs)."""
        return self._total(self._evaluator.read(self.bindings, weights, gradient=False))

    def jacobian(self, weights: Floats) -> Floats:
        """Return their derivatives, shaped (rows, outputs, weights)."""
        jacobian = np.zeros((*self._shape, self._evaluator.num_weights))
        readings = self._evaluator.read(self.bindings, weights, gradient=True)
        for outputs, indices, input_of_row, reading in self._by_member(readings):
            angles, coefficients = np.split(indices, [reading.by_angle.shape[2]])
            for index, output in enumerate(outputs):
                jacobian[:, output, angles] += reading.by_angle[input_of_row, index]
                if len(coefficients):
                    columns = coefficients.reshape(len(outputs), -1)[index]
                    jacobian[:, output, columns] = reading.paulis[input_of_row]
        return jacobian[self._distinct_of_row]

    def linearize(self, weights: Floats) -> tuple[Floats, Pullback]:
        """Return the outputs, and a function from a loss's derivatives by them to its gradient."""
        readings = self._evaluator.read(self.bindings, weights, gradient=True)

        def pullback(cotangent: Floats) -> Floats:
            gradient = np.zeros(self._evaluator.num_weights)
            by_row = [
                np.bincount(self._distinct_of_row, output, self._shape[0]) for output in cotangent.T
            ]
            for outputs, indices, input_of_row, reading in self._by_member(readings):
                count = len(reading.values)
                by_input = np.array(
                    [np.bincount(input_of_row, by_row[output], count) for output in outputs]
                )
                angles, coefficients = np.split(indices, [reading.by_angle.shape[2]])
                gradient[angles] = np.einsum("oi,iow->w", by_input, reading.by_angle)
                if len(coefficients):
                    gradient[coefficients] = (by_input @ reading.paulis).ravel()
            return gradient

        return self._total(readings), pullback

    def values_and_errors(self, weights: Floats) -> tuple[Floats, Floats]:
        """Return the outputs and their standard errors from shot noise."""
        found = self._evaluator.read_with_samples(self.bindings, weights)
        variances = np.zeros(self._shape)
        for group, indices, (_, samples) in zip(
            self.bindings, self._input_of_row, found, strict=True
        ):
            routes = np.eye(self._shape[1])[group.members.outputs].transpose(0, 2, 1)
            coefficients = routes @ group.members.coefficients(weights)
            if group.is_shared and samples:
                variances += _shared_variances(group, indices, coefficients, samples)
                continue
            for bindings, input_of_row, matrix in zip(
                group.bindings, indices, coefficients, strict=True
            ):
                variances += member_variances(matrix, bindings, samples)[input_of_row]
        values = self._total([readings for readings, _ in found])
        return values, np.sqrt(variances)[self._distinct_of_row]

    def _by_member(
        self, readings: list[list[MemberReading]]
    ) -> Iterator[tuple[Indices, Indices, Indices, MemberReading]]:
        """Yield each member's outputs, its weights, the input of each row, and its reading."""
        for group, indices, results in zip(
            self.bindings, self._input_of_row, readings, strict=True
        ):
            yield from zip(
                group.members.outputs, group.members.weight_indices, indices, results, strict=True
            )

    def _total(self, readings: list[list[MemberReading]]) -> Floats:
        total = np.zeros(self._shape)
        for outputs, _, input_of_row, reading in self._by_member(readings):
            for output, values in zip(outputs, reading.values.T, strict=True):
                total[:, output] += values[input_of_row]
        return total[self._distinct_of_row]


def member_variances(
    coefficients: Floats, bindings: Indices, samples: Sequence[BasisSample]
) -> Floats:
    """Return the (bindings, sums) variances for one (sums, Paulis) matrix of coefficients."""
    total = np.zeros((len(bindings), len(coefficients)))
    for sample in samples:
        chosen = coefficients[:, sample.paulis_read]
        total += sample.variances(np.broadcast_to(chosen, (len(bindings), *chosen.shape)), bindings)
    return total


def _shared_variances(
    group: PubGroup,
    indices: Sequence[Indices],
    coefficients: Floats,
    samples: Sequence[BasisSample],
) -> Floats:
    """Add up the members that meet at one binding on a row first, as their errors are one."""
    num_members, num_outputs, _ = coefficients.shape
    num_bindings = 1 + max(bindings.max() for bindings in group.bindings)
    total = np.zeros((len(indices[0]), num_outputs))
    step = max(1, _COEFFICIENTS_PER_CHUNK // coefficients.size)
    for start in range(0, len(total), step):
        chunk = slice(start, start + step)
        used = np.array(
            [
                bindings_of[inputs[chunk]]
                for bindings_of, inputs in zip(group.bindings, indices, strict=True)
            ]
        ).T
        keys = (np.arange(len(used))[:, None] * num_bindings + used).ravel()
        distinct, meeting = np.unique(keys, return_inverse=True)
        meets = csr_array((np.ones(len(keys)), (meeting, np.arange(len(keys)) % num_members)))
        sums = (meets @ coefficients.reshape(num_members, -1)).reshape(
            len(distinct), num_outputs, -1
        )
        rows, bindings = np.divmod(distinct, num_bindings)
        variances = sum(
            sample.variances(sums[:, :, sample.paulis_read], bindings) for sample in samples
        )
        np.add.at(total[chunk], rows, variances)
    return total
