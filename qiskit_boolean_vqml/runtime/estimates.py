"""Expectation values and their standard errors, from whatever was measured."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .._utils.arrays import Floats, Indices
from .._utils.limits import check_memory
from .counts import Counts, Readout, fewest_columns
from .extrapolation import extrapolate
from .moments import Table, pauli_moments, sum_variances
from .workload import Experiment, Sums, Workload

_ENTRIES_AT_ONCE = 1 << 22


class Source(NamedTuple):
    """The counts of one job, the copies that they answer, and the index of each among them."""

    counts: Counts
    copies: Indices
    indices: Indices


class Estimates:
    """An experiment's Paulis at one noise factor, from counts.

    Attributes:
        sources: Where its copies' outcomes come from.
        shots: The shots of each binding and basis, over all slots; 0 where there are none.
        scales: The readout correction of each binding and Pauli.
        derivatives: Those of the final values by these, if they are extrapolated.
    """

    def __init__(self, experiment: Experiment, sources: Sequence[Source]) -> None:
        self.sources, self.derivatives = sources, np.ones(1)
        letters, shape = experiment.letters, experiment.shape
        spans, source_of = np.zeros((*shape, 2), np.int64), np.full(shape, -1)
        self.shots, self._divisors = np.zeros(shape), np.ones(shape)
        offsets, scales = (
            np.zeros((len(sources), letters.shape[1])),
            np.ones((len(sources), len(letters))),
        )
        outcomes, frequencies, start = [], [], 0
        for source, (counts, copies, indices) in enumerate(sources):
            if counts.measured.shape[1] != letters.shape[1]:
                raise ValueError(
                    "The journal has a damaged result. Restore it, or start a new one."
                )
            lengths = np.diff(counts.starts)[indices]
            stops = np.cumsum(lengths)
            entries = np.arange(lengths.sum()) + np.repeat(
                counts.starts[indices + 1] - stops, lengths
            )
            weights, owners = counts.weights[entries], np.repeat(np.arange(len(copies)), lengths)
            totals = np.bincount(owners, weights, len(copies))
            outcomes.append(counts.outcomes[entries])
            frequencies.append(weights / totals[owners])
            spans.reshape(-1, 2)[copies] = start + np.column_stack([stops - lengths, stops])
            source_of.flat[copies], self.shots.flat[copies] = source, totals
            independent = np.maximum(totals - (not counts.is_exact), 1)
            self._divisors.flat[copies] = independent / counts.design_effect
            if counts.readout:
                correction = counts.readout.correction(counts.measured, letters, counts.is_exact)
                offsets[source], scales[source] = correction
            start += len(entries)
        paulis, support = np.nonzero(letters)
        self._table = Table(
            np.concatenate(outcomes),
            np.concatenate(frequencies),
            spans,
            source_of,
            offsets,
            experiment.basis_of,
            np.searchsorted(paulis, np.arange(len(letters) + 1)),
            np.ascontiguousarray(support),
        )
        self._longest = int(np.diff(spans).max())
        self.scales = scales[source_of[:, experiment.basis_of], np.arange(len(letters))]

    @cached_property
    def moments(self) -> tuple[Floats, Floats]:
        """The corrected means and their variances, both shaped (bindings, Paulis)."""
        means, variances = np.zeros((2, *self.scales.shape))
        pauli_moments(self._table, self._longest, means, variances)
        divisors = self._divisors[:, self._table.basis_of]
        return means * self.scales, variances * self.scales**2 / divisors

    def add_variances(
        self, sums: Sums, variances: Floats, importance: Floats | None = None, floor: float = 0.0
    ) -> tuple[Floats, Floats]:
        """Add the shot noise of some sums to their (rows, outputs) variances.

        Returns:
            The sums' derivatives by each source's calibration, and each copy's weighted one-shot
            variance, as `sum_variances` describes them.
        """
        check_memory(
            8.0 * self._longest * (self.scales.shape[1] + self.shots.shape[1]),
            f"The errors of {self.scales.shape[1]:,} Paulis on {self._longest:,} outcomes",
            "Split the model into smaller members, or ask for less precision.",
        )
        order = np.argsort(sums.bindings, axis=None, kind="stable")
        columns = (
            sums.bindings.flat[order],
            order // sums.bindings.shape[1],
            sums.observables.flat[order],
        )
        readout, matrix = self.sources[0].counts.readout, sums.coefficients
        width = self._table.offsets.shape[1] if readout else 0
        derivatives = np.zeros((*variances.shape, len(self.sources), 2, width))
        by_copy = np.zeros(self.shots.shape)
        sum_variances(
            self._table,
            self._longest,
            self.scales * self.derivatives,
            self._divisors,
            np.column_stack(columns),
            (matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data),
            np.zeros_like(variances) if importance is None else np.ascontiguousarray(importance),
            floor,
            readout is not None and len(readout.means) > 1,
            variances,
            derivatives,
            by_copy,
        )
        return derivatives.reshape(*derivatives.shape[:3], 2 * width), by_copy


class Reported(NamedTuple):
    """Paulis for which there are no bits, but only what an estimator reported.

    Attributes:
        means: Shaped (bindings, Paulis), with 0 for what it does not hold.
        errors: Their standard errors.
        first: With ``second``, the pairs of Paulis that may be correlated.
        second: See above.
        covariances: Theirs, shaped (bindings, pairs). None takes each pair for fully correlated.
    """

    means: Floats
    errors: Floats
    first: Indices
    second: Indices
    covariances: Floats | None

    def add_variances(self, sums: Sums, variances: Floats) -> None:
        """Add the variances of some sums to their (rows, outputs) array."""
        (num_bindings, num_paulis), num_outputs = self.means.shape, variances.shape[1]
        keys = np.arange(len(variances))[:, None] * num_bindings + sums.bindings
        keys, inverse = np.unique(keys, return_inverse=True)
        # Terms of one row at one binding have one error, so they are added first.
        meeting = sparse.csr_array(
            (np.ones(inverse.size), (inverse.ravel(), sums.observables.ravel())),
            (len(keys), sums.coefficients.shape[0] // num_outputs),
        )
        rows, bindings = np.divmod(keys, num_bindings)
        step = max(1, _ENTRIES_AT_ONCE // max(len(self.first), num_paulis))
        for output in range(num_outputs):
            merged = meeting @ sums.coefficients[output::num_outputs]
            for start in range(0, len(keys), step):
                chunk = slice(start, start + step)
                factors = merged[chunk].toarray()
                if self.covariances is None:
                    factors, joint = np.abs(factors) * self.errors[bindings[chunk]], 1.0
                else:
                    joint = self.covariances[bindings[chunk]]  # type: ignore[assignment]
                added = (factors[:, self.first] * factors[:, self.second] * joint).sum(axis=1)
                np.add.at(variances[:, output], rows[chunk], np.maximum(added, 0))


def from_products(
    means: Floats, errors: Floats, first: Indices, second: Indices, raw: Floats, products: Floats
) -> Reported:
    """Take correlations from the unmitigated values of Paulis and of their products."""
    widths = np.sqrt(np.maximum(1 - raw**2, 0))
    units = np.divide(errors, widths, out=np.zeros_like(errors), where=widths > 0)
    covariances = (products - raw[:, first] * raw[:, second]) * units[:, first] * units[:, second]
    covariances = np.where(first == second, errors[:, first] ** 2, covariances)
    return Reported(means, errors, first, second, covariances)


class Measurement:
    """The results of one call, by request."""

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        shapes = [(len(each.values), len(each.letters)) for each in workload.experiments]
        self._moments = [np.zeros((2, *shape)) for shape in shapes]
        self._estimates: list[list[Estimates]] = [[] for _ in shapes]
        self._reported: list[list[Reported]] = [[] for _ in shapes]

    def add_counted(
        self,
        index: int,
        estimates: list[Estimates],
        factors: Sequence[float],
        extrapolators: Sequence[str],
    ) -> None:
        """Take in what an experiment gave at each noise factor."""
        points, variances = np.swapaxes([each.moments for each in estimates], 0, 1)
        means, derivatives = extrapolate(factors, points, variances, extrapolators)
        for each, derivative in zip(estimates, derivatives, strict=True):
            each.derivatives = derivative
        self._moments[index] += means, (derivatives**2 * variances).sum(axis=0)
        self._estimates[index] += estimates

    def add_reported(self, index: int, reported: Reported) -> None:
        """Take in copies of an experiment that have no counts."""
        self._moments[index] += reported.means, reported.errors**2
        self._reported[index].append(reported)

    def moments(self, request: int) -> Floats:
        """Return a request's means and their variances, shaped (2, bindings, Paulis)."""
        if (part := self.workload.parts[request]) is None:
            asked = self.workload.requests[request]
            return np.zeros((2, len(asked.values), len(asked.letters)))
        return self._moments[part[0]][:, part[1][:, None], part[2]]

    def shots(self, request: int) -> int | None:
        """Return the fewest shots behind any of a request's values, if that is known."""
        part = self.workload.parts[request]
        counts = [each.shots[each.shots > 0] for each in self._estimates[part[0]]] if part else []
        return round(counts[0].min()) if counts else None

    def variances(self, sums: Mapping[int, Sums], shape: tuple[int, int]) -> Floats:
        """Return the (rows, outputs) variances of sums, with the calibrations' shared errors."""
        total = np.zeros(shape)
        for rows, shot_noise, loadings in self.errors(sums, shape):
            total[rows] = shot_noise + np.einsum("rol,rol->ro", loadings, loadings)
        return total

    def errors(
        self, sums: Mapping[int, Sums], shape: tuple[int, int]
    ) -> Iterator[tuple[slice, Floats, Floats]]:
        """Yield some rows, their variances from shots, and their loadings.

        The loadings, shaped (rows, outputs, errors), say how far each of the calibrations'
        independent errors moves each value. All requests have the same errors in the same order.
        """
        by_experiment = self.workload.by_experiment(sums, shape[1])
        loadings, size = self._loadings
        step = max(1, _ENTRIES_AT_ONCE // (shape[1] * max(1, size)))
        for start in range(0, shape[0], step):
            rows = slice(start, min(start + step, shape[0]))
            variances = np.zeros((rows.stop - start, shape[1]))
            moved = np.zeros((*variances.shape, size))
            for index, (bindings, observables, matrix) in by_experiment.items():
                part = Sums(bindings[rows], observables[rows], matrix)
                for reported in self._reported[index]:
                    reported.add_variances(part, variances)
                for estimates in self._estimates[index]:
                    derivatives = estimates.add_variances(part, variances)[0]
                    for source, (counts, _, _) in enumerate(estimates.sources):
                        if counts.readout:
                            columns, loading = loadings[
                                counts.readout.job, counts.measured.tobytes()
                            ]
                            moved[:, :, columns] += derivatives[:, :, source] @ loading
            yield rows, variances, moved

    @cached_property
    def _loadings(self) -> tuple[dict[tuple[str, bytes], tuple[slice, Floats]], int]:
        """Each calibration's columns, with `Readout.loadings` there for each set of slots."""
        by_job: dict[str, tuple[Readout, dict[bytes, Indices]]] = {}
        for estimates in (each for listed in self._estimates for each in listed):
            for counts, _, _ in estimates.sources:
                if readout := counts.readout:
                    slots = by_job.setdefault(readout.job, (readout, {}))[1]
                    slots[counts.measured.tobytes()] = counts.measured
        found, size = {}, 0
        for job, (readout, slots) in by_job.items():
            stacked = np.concatenate(list(map(readout.loadings, slots.values())))
            reduced = fewest_columns(stacked)
            columns = slice(size, size := size + reduced.shape[1])
            for key, measured in slots.items():
                loading, reduced = np.split(reduced, [2 * measured.shape[1]])
                found[job, key] = columns, loading
        return found, size
