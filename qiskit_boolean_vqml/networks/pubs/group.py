"""Like members on given rows: the pubs that they need, and what the results mean."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from qiskit.primitives.containers.estimator_pub import EstimatorPub
from scipy.sparse import csr_array

from ..._utils.arrays import Bits, Floats, Indices
from ..._utils.bits import distinct_rows
from ..._utils.limits import check_memory
from ..._utils.paulis import group_by_basis
from ...runtime.workload import Owners, Request, Sums
from ..member import MemberGroup
from .circuit import PubCircuit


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
        frozen: Marks the QNN's weights whose derivatives are not wanted.

    Attributes:
        members: As given.
        bindings: For each member, the binding of each of its inputs.
    """

    def __init__(
        self,
        circuit: PubCircuit,
        members: MemberGroup,
        inputs: list[Bits],
        share: bool,
        frozen: np.ndarray | None = None,
    ) -> None:
        self.members = members
        self._circuit, self._rule = circuit, circuit.rule
        if frozen is not None and frozen.any():
            is_frozen = frozen[members.weight_indices[:, : members.num_angles]].all(axis=0)
            self._rule = circuit.rule.without(np.asarray(is_frozen))
        counts = [len(rows) for rows in inputs]
        self._splits = np.cumsum(counts)[:-1]
        self._owners = np.repeat(np.arange(len(members)), counts)
        self._inputs, self._binding_of = np.concatenate(inputs), np.arange(sum(counts))
        if share and not members.num_angles:
            self._inputs, self._binding_of = distinct_rows(self._inputs)
        self.bindings: list[Indices] = np.split(self._binding_of, self._splits)
        self._is_idle = not len(self._inputs) or not len(circuit.measured)

    def pubs(self, weights: Floats, gradient: bool, weighted: bool = False) -> list[EstimatorPub]:
        """Return one pub of bare Paulis, or with ``weighted`` perhaps the members' own sums."""
        if self._is_idle:
            return []
        circuit, values = self._circuit, self._values(weights, gradient)
        if not (weighted and self._has_fewer_sums_than_paulis()):
            flat = values.reshape(values.shape[0] * values.shape[1], values.shape[2])
            return [circuit.pub(circuit.bare_paulis, flat, self._owners_of(values))]
        sums = circuit.weighted_sums(self.members.coefficients(weights))
        pubs = [circuit.pub(sums[self._owners], values[:, self._binding_of, None])]
        if gradient and self.members.trains_coefficients:
            pubs.append(circuit.pub(circuit.bare_paulis, values[0]))
        return pubs

    @property
    def num_copies(self) -> int:
        """Its bindings times its measurement bases."""
        return len(self._inputs) * len(group_by_basis(self._circuit.letters)[0])

    def request(self, weights: Floats, gradient: bool, precision: float | None) -> Request:
        """Return the bare Paulis' work for a device."""
        values = self._values(weights, gradient)
        flat = values.reshape(values.shape[0] * values.shape[1], values.shape[2])
        return self._circuit.request(flat, precision, self._owners_of(values))

    def sums(self, weights: Floats, input_of_row: Sequence[Indices], num_outputs: int) -> Sums:
        """Return how the members add their Paulis to each row's outputs."""
        coefficients = self.members.coefficients(weights)[:, :, self._circuit.measured]
        members, outputs, paulis = np.nonzero(coefficients)
        rows = members * num_outputs + self.members.outputs[members, outputs]
        shape = len(coefficients) * num_outputs, coefficients.shape[2]
        matrix = csr_array((coefficients[members, outputs, paulis], (rows, paulis)), shape)
        bindings = np.column_stack(list(map(np.take, self.bindings, input_of_row)))
        return Sums(bindings, np.broadcast_to(np.arange(len(coefficients)), bindings.shape), matrix)

    def read(
        self, results: Iterator[Floats], weights: Floats, gradient: bool, weighted: bool
    ) -> list[MemberReading]:
        """Take the values of `pubs` with the same arguments, and return each member's part."""
        coefficients = self.members.coefficients(weights)
        if not self._is_idle and weighted and self._has_fewer_sums_than_paulis():
            runs = next(results) * self._circuit.scales(coefficients)[self._owners]
            wants_paulis = gradient and self.members.trains_coefficients
            paulis = (
                self._read_paulis(results, 1)
                if wants_paulis
                else np.empty((1, len(self._inputs), 0))
            )
        else:
            num_runs = 1 + 2 * gradient * self._rule.num_angles
            paulis = self._read_paulis(results, num_runs)
            runs = np.concatenate(self._sums(paulis, coefficients), axis=1)
        values = np.split(runs[0], self._splits)
        if not gradient:
            return [MemberReading(rows) for rows in values]
        by_angle = self._rule.derivatives(self._arguments(weights)[self._binding_of], runs)
        return [
            MemberReading(rows, derivatives, paulis[0, bindings])
            for rows, derivatives, bindings in zip(
                values, np.split(by_angle, self._splits), self.bindings, strict=True
            )
        ]

    def _owners_of(self, values: Floats) -> Owners:
        """Members without angles may share bindings, so on a device they share their slots too."""
        if not self.members.num_angles:
            return Owners(np.zeros(values.shape[0] * values.shape[1], dtype=np.int64), 1)
        return Owners(np.tile(self._owners, len(values)), len(self.members))

    def _has_fewer_sums_than_paulis(self) -> bool:
        num_sums = len(self._owners) * self.members.measured.num_outputs
        return num_sums < len(self._inputs) * len(self._circuit.measured)

    def _arguments(self, weights: Floats) -> Floats:
        if not self.members.num_angles:
            return self._inputs.astype(np.float64)
        return np.hstack([self._inputs, self.members.angles(weights)[self._owners]])

    def _values(self, weights: Floats, gradient: bool) -> Floats:
        rule = self._rule
        count = len(self._inputs) * (1 + 2 * gradient * rule.num_angles)
        check_memory(
            # Qiskit copies the values, and the estimator has its own copies of the results.
            3 * 8 * count * (len(rule.parameters) + self._circuit.num_paulis),
            f"Sending X as {count:,} runs of one circuit",
            "Pass fewer rows at a time (batch_size in train), or train on the engine with "
            ".on(None).",
        )
        return rule.bindings(self._arguments(weights), gradient)

    def _read_paulis(self, results: Iterator[Floats], num_runs: int) -> Floats:
        paulis = np.ones((num_runs, len(self._inputs), self._circuit.num_paulis))
        if not self._is_idle:
            evs = next(results)
            paulis[:, :, self._circuit.measured] = evs.T.reshape(num_runs, -1, len(evs))
        return paulis

    def _sums(self, paulis: Floats, coefficients: Floats) -> list[Floats]:
        return [
            paulis[..., bindings, :] @ matrix.T
            for bindings, matrix in zip(self.bindings, coefficients, strict=True)
        ]
