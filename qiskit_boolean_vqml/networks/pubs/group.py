"""Like members on given rows: the pubs that they need, and what the results mean."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from qiskit.primitives import PubResult
from qiskit.primitives.containers.estimator_pub import EstimatorPub

from ..._utils.arrays import Bits, Floats, Indices
from ..._utils.bits import distinct_rows
from ..._utils.limits import check_memory
from ..member import MemberGroup
from .circuit import PubCircuit
from .shot_noise import BasisSample


class MemberReading(NamedTuple):
    """What one member gives on each of its distinct inputs.

    Attributes:
        values: Shaped (inputs, its outputs).
        by_angle: Their derivatives by its circuit's weights; empty unless a gradient was asked.
        paulis: The derivatives by trainable coefficients, shaped (inputs, Paulis); likewise.
    """

    values: Floats
    by_angle: Floats = np.empty(0)
    paulis: Floats = np.empty(0)


class PubGroup:
    """Members of one kind, each with its distinct inputs, as the bindings of one circuit.

    Args:
        circuit: Their circuit.
        members: The members.
        inputs: The distinct inputs of each.
        share: Whether members may use the same binding. Only circuits without weights can.

    Attributes:
        members: As given.
        bindings: For each member, the binding of each of its inputs.
        is_shared: Whether some binding serves several members.
    """

    def __init__(
        self, circuit: PubCircuit, members: MemberGroup, inputs: list[Bits], share: bool
    ) -> None:
        self.members = members
        self._circuit = circuit
        counts = [len(rows) for rows in inputs]
        self._splits = np.cumsum(counts)[:-1]
        self._owners = np.repeat(np.arange(len(members)), counts)
        self._inputs, self._binding_of = np.concatenate(inputs), np.arange(sum(counts))
        if share and not members.num_angles:
            self._inputs, self._binding_of = distinct_rows(self._inputs)
        self.is_shared = len(self._inputs) < sum(counts)
        self.bindings: list[Indices] = np.split(self._binding_of, self._splits)
        self._is_idle = not len(self._inputs) or not len(circuit.measured)

    def pubs(self, weights: Floats, gradient: bool, weighted: bool = False) -> list[EstimatorPub]:
        """Return one pub of bare Paulis, or with ``weighted`` perhaps the members' own sums."""
        if self._is_idle:
            return []
        circuit, values = self._circuit, self._values(weights, gradient)
        if not (weighted and self._has_fewer_sums_than_paulis()):
            flat = values.reshape(values.shape[0] * values.shape[1], values.shape[2])
            return [circuit.pub(circuit.bare_paulis, flat)]
        sums = circuit.weighted_sums(self.members.coefficients(weights))
        pubs = [circuit.pub(sums[self._owners], values[:, self._binding_of, None])]
        if gradient and self.members.trains_coefficients:
            pubs.append(circuit.pub(circuit.bare_paulis, values[0]))
        return pubs

    def read(
        self, results: Iterator[PubResult], weights: Floats, gradient: bool, weighted: bool
    ) -> list[MemberReading]:
        """Take the results of `pubs` with the same arguments, and return each member's part."""
        coefficients = self.members.coefficients(weights)
        if not self._is_idle and weighted and self._has_fewer_sums_than_paulis():
            runs = next(results).data.evs * self._circuit.scales(coefficients)[self._owners]
            wants_paulis = gradient and self.members.trains_coefficients
            paulis = (
                self._read_paulis(results, 1)
                if wants_paulis
                else np.empty((1, len(self._inputs), 0))
            )
        else:
            num_runs = 1 + 2 * gradient * self._circuit.rule.num_angles
            paulis = self._read_paulis(results, num_runs)
            runs = np.concatenate(self._sums(paulis, coefficients), axis=1)
        values = np.split(runs[0], self._splits)
        if not gradient:
            return [MemberReading(rows) for rows in values]
        by_angle = self._circuit.rule.derivatives(self._arguments(weights)[self._binding_of], runs)
        return [
            MemberReading(rows, derivatives, paulis[0, bindings])
            for rows, derivatives, bindings in zip(
                values, np.split(by_angle, self._splits), self.bindings, strict=True
            )
        ]

    def pubs_by_basis(self, weights: Floats) -> list[EstimatorPub]:
        """Return the pubs that give the values together with their covariances."""
        if self._is_idle:
            return []
        values = self._values(weights, gradient=False)[0]
        return [self._circuit.pub(observables, values) for _, observables in self._circuit.bases]

    def read_by_basis(
        self, results: Iterator[PubResult], weights: Floats, job_metadata: dict[str, Any]
    ) -> tuple[list[MemberReading], list[BasisSample]]:
        """Take the results of `pubs_by_basis`; return each member's part, and the samples."""
        bases = [] if self._is_idle else self._circuit.bases
        samples = [BasisSample(basis, next(results), job_metadata) for basis, _ in bases]
        paulis = np.ones((len(self._inputs), self._circuit.num_paulis))
        for sample in samples:
            paulis[:, sample.paulis_read] = sample.means
        return list(
            map(MemberReading, self._sums(paulis, self.members.coefficients(weights)))
        ), samples

    def _has_fewer_sums_than_paulis(self) -> bool:
        num_sums = len(self._owners) * self.members.measured.num_outputs
        return num_sums < len(self._inputs) * len(self._circuit.measured)

    def _arguments(self, weights: Floats) -> Floats:
        if not self.members.num_angles:
            return self._inputs.astype(np.float64)
        return np.hstack([self._inputs, self.members.angles(weights)[self._owners]])

    def _values(self, weights: Floats, gradient: bool) -> Floats:
        rule = self._circuit.rule
        count = len(self._inputs) * (1 + 2 * gradient * rule.num_angles)
        check_memory(
            # Qiskit copies the values, and the estimator has its own copies of the results.
            3 * 8 * count * (len(rule.parameters) + self._circuit.num_paulis),
            f"Sending X as {count:,} runs of one circuit",
            "Pass fewer rows at a time (batch_size in train), or train on the engine with "
            ".on(None).",
        )
        return rule.bindings(self._arguments(weights), gradient)

    def _read_paulis(self, results: Iterator[PubResult], num_runs: int) -> Floats:
        paulis = np.ones((num_runs, len(self._inputs), self._circuit.num_paulis))
        if not self._is_idle:
            evs = next(results).data.evs
            paulis[:, :, self._circuit.measured] = evs.T.reshape(num_runs, -1, len(evs))
        return paulis

    def _sums(self, paulis: Floats, coefficients: Floats) -> list[Floats]:
        return [
            paulis[..., bindings, :] @ matrix.T
            for bindings, matrix in zip(self.bindings, coefficients, strict=True)
        ]
