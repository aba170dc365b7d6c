"""One kind of member as an estimator sees it: a transpiled circuit and laid-out Paulis."""

from functools import cached_property

import numpy as np
from qiskit.primitives.containers.bindings_array import BindingsArray
from qiskit.primitives.containers.estimator_pub import EstimatorPub
from qiskit.primitives.containers.observables_array import ObservablesArray
from qiskit.quantum_info import PauliList, SparsePauliOp
from qiskit.transpiler import PassManager

from ..._utils.arrays import Floats
from ...engine.cones import light_cones
from ..member import CircuitModel
from .parameter_shift import ShiftRule
from .shot_noise import Basis, measurement_bases


class PubCircuit:
    """Builds the pubs of one circuit, which it transpiles once.

    Attributes:
        rule: The circuit's parameter shifts.
        num_paulis: How many Paulis the model has.
        measured: The places of those that are not the identity.
    """

    def __init__(self, model: CircuitModel, pass_manager: PassManager | None) -> None:
        self.rule = ShiftRule(model.circuit, model.inputs, model.weights)
        self._kind, self.num_paulis = model.kind, len(model.paulis)
        self.measured = np.flatnonzero((model.paulis.z | model.paulis.x).any(axis=1))
        self._circuit, self._paulis = self.rule.circuit, model.paulis
        if pass_manager is not None:
            self._circuit = pass_manager.run(self._circuit)
            self._paulis = SparsePauliOp(model.paulis).apply_layout(self._circuit.layout).paulis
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
    def bases(self) -> list[tuple[Basis, ObservablesArray]]:
        """The measured Paulis by basis, each with what to ask for their covariances."""
        bases = measurement_bases(
            self._paulis, self.measured, light_cones(self._kind.tape, self._kind.letters)
        )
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
