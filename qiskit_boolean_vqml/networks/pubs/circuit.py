"""One kind of member as an estimator sees it: a transpiled circuit and laid-out Paulis."""

from functools import cached_property

import numpy as np
from qiskit.primitives.containers.bindings_array import BindingsArray
from qiskit.primitives.containers.estimator_pub import EstimatorPub
from qiskit.primitives.containers.observables_array import ObservablesArray
from qiskit.quantum_info import PauliList, SparsePauliOp

from ..._utils.arrays import Floats
from ..._utils.circuits import UnsupportedCircuitError
from ..._utils.paulis import pauli_list
from ...engine.plans.light_cone import light_cones
from ..execution import Execution
from ..member import MeasuredCircuit
from .parameter_shift import ShiftRule
from .shot_noise import BasisProducts, measurement_bases


class PubCircuit:
    """Builds the pubs of one circuit, which it transpiles once. With no execution they are logical.

    Attributes:
        rule: The circuit's parameter shifts.
        num_paulis: How many Paulis the model has.
        measured: The indices of those that are not the identity.
    """

    def __init__(self, measured: MeasuredCircuit, execution: Execution | None) -> None:
        self.rule = ShiftRule(measured.circuit, measured.inputs, measured.angles)
        self._logical, self.num_paulis = measured, len(measured.letters)
        self.measured = np.flatnonzero(measured.letters.any(axis=1))
        self._circuit, letters = self.rule.circuit.copy(), measured.letters
        if execution is not None:
            self._circuit, letters = execution.transpile(self._circuit, letters)
        self._paulis = pauli_list(letters)
        # Binding by object, never by name; the transpiler may also have dropped parameters.
        column_of = {parameter: column for column, parameter in enumerate(self.rule.parameters)}
        self._columns = [column_of[parameter] for parameter in self._circuit.parameters]

    def pub(self, observables: ObservablesArray, values: Floats) -> EstimatorPub:
        """Return a pub for values whose last axis follows ``rule.parameters``."""
        parameters = tuple(self._circuit.parameters)
        data = {parameters: values[..., self._columns]} if parameters else None
        return EstimatorPub(self._circuit, observables, BindingsArray(data, values.shape[:-1]))

    @cached_property
    def bare_paulis(self) -> ObservablesArray:
        """The measured Paulis, shaped (Paulis, 1)."""
        return _as_column(self._paulis[self.measured])

    @cached_property
    def bases(self) -> list[tuple[BasisProducts, ObservablesArray]]:
        """The measured Paulis by basis, each with what to ask for their covariances."""
        try:
            cones = light_cones(self._logical.tape, self._logical.letters)
        except UnsupportedCircuitError:  # then any two Paulis may be correlated
            cones = [1] * self.num_paulis
        bases = measurement_bases(self._paulis, self.measured, cones)
        return [(basis, _as_column(basis.products[1:])) for basis in bases]

    def weighted_sums(self, coefficients: Floats) -> ObservablesArray:
        """Return an observable for each row of coefficients, divided by its entry of `scales`."""
        scales = self.scales(coefficients)[..., None]
        scaled = np.divide(coefficients, scales, out=np.ones_like(coefficients), where=scales > 0)
        rows = scaled.reshape(-1, self.num_paulis)
        sums = ObservablesArray([SparsePauliOp(self._paulis, row) for row in rows])
        return sums.reshape(coefficients.shape[:-1])

    @staticmethod
    def scales(coefficients: Floats) -> Floats:
        """Return divisors that keep coefficients clear of 1e-8, below which Qiskit drops them."""
        return np.abs(coefficients).max(axis=-1) * 2.0**-30


def _as_column(paulis: PauliList) -> ObservablesArray:
    return ObservablesArray([[label] for label in paulis.to_labels()])
