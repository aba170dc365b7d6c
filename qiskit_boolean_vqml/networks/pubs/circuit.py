"""One kind of member as an estimator sees it: a transpiled circuit and laid-out Paulis."""

from functools import cached_property

import numpy as np
from qiskit.circuit import QuantumCircuit
from qiskit.primitives.containers.estimator_pub import EstimatorPub
from qiskit.primitives.containers.observables_array import ObservablesArray
from qiskit.quantum_info import SparsePauliOp

from ..._utils.arrays import Bits, Floats
from ..._utils.paulis import pauli_labels, pauli_list
from ...runtime.workload import OwnedBindings, Owners, Request
from ..execution import Execution
from ..member import MeasuredCircuit
from .parameter_shift import ShiftRule


class PubCircuit:
    """Builds the pubs of one circuit, which it transpiles once. With no execution they are logical.

    Attributes:
        rule: The circuit's parameter shifts.
        circuit: What is sent.
        letters: The model's Paulis on its qubits.
        num_paulis: How many Paulis the model has.
        measured: The indices of those that are not the identity.
    """

    def __init__(self, measured: MeasuredCircuit, execution: Execution | None) -> None:
        self.rule = ShiftRule(measured.circuit, measured.inputs, measured.angles)
        self.num_paulis = len(measured.letters)
        self.measured = np.flatnonzero(measured.letters.any(axis=1))
        self.circuit, self.letters = self.rule.circuit.copy(), measured.letters
        if execution is not None:
            self.circuit, self.letters = execution.transpile(self.circuit, self.letters)
        # Binding by object, never by name; the transpiler may also have dropped parameters.
        column_of = {parameter: column for column, parameter in enumerate(self.rule.parameters)}
        self._columns = [column_of[parameter] for parameter in self.circuit.parameters]

    def pub(
        self, observables: ObservablesArray, values: Floats, owners: Owners | None = None
    ) -> EstimatorPub:
        """Return a pub for values whose last axis follows ``rule.parameters``."""
        pub = _pub(self.circuit, observables, values[..., self._columns])
        pub.parameter_values.owners = owners
        return pub

    def request(self, values: Floats, precision: float | None, owners: Owners) -> Request:
        """Return the same as a pub of the bare Paulis, for rows of values."""
        return Request(
            self.circuit, self.letters[self.measured], values[:, self._columns], precision, owners
        )

    @cached_property
    def bare_paulis(self) -> ObservablesArray:
        """The measured Paulis, shaped (Paulis, 1)."""
        return _as_column(self.letters[self.measured])

    def weighted_sums(self, coefficients: Floats) -> ObservablesArray:
        """Return an observable for each row of coefficients, divided by its entry of `scales`."""
        scales = self.scales(coefficients)[..., None]
        scaled = np.divide(coefficients, scales, out=np.ones_like(coefficients), where=scales > 0)
        rows = scaled.reshape(-1, self.num_paulis)
        paulis = pauli_list(self.letters)
        sums = ObservablesArray([SparsePauliOp(paulis, row) for row in rows])
        return sums.reshape(coefficients.shape[:-1])

    @staticmethod
    def scales(coefficients: Floats) -> Floats:
        """Return divisors that keep coefficients clear of 1e-8, below which Qiskit drops them."""
        return np.abs(coefficients).max(axis=-1) * 2.0**-30


def as_pub(circuit: QuantumCircuit, letters: Bits, values: Floats) -> EstimatorPub:
    """Return a pub shaped (Paulis, rows of values)."""
    return _pub(circuit, _as_column(letters), values)


def _pub(circuit: QuantumCircuit, observables: ObservablesArray, values: Floats) -> EstimatorPub:
    data = {tuple(circuit.parameters): values} if circuit.num_parameters else None
    return EstimatorPub(circuit, observables, OwnedBindings(data, values.shape[:-1]))


def _as_column(letters: Bits) -> ObservablesArray:
    return ObservablesArray([[label] for label in pauli_labels(letters)])
