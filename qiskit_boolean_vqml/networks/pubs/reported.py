"""Standard errors on an estimator that gives values and no bits.

It reports each Pauli's own error, but covariances can change the error of a sum severalfold. So
each measurement basis is sent with its Paulis' products, which the same shots give.
"""

from collections.abc import Sequence

import numpy as np
from qiskit.primitives import PrimitiveResult
from qiskit.primitives.containers.estimator_pub import EstimatorPub

from ..._utils.arrays import Floats, Indices
from ..._utils.paulis import correlated_pairs, distinct_strings
from ...runtime.estimates import Measurement, Reported, from_products
from ...runtime.workload import Experiment, Request, Workload
from ..execution import Execution
from .circuit import as_pub


def measure_with_products(requests: Sequence[Request], execution: Execution) -> Measurement:
    """Run requests as one job."""
    measurement = Measurement(workload := Workload(requests))
    queries = list(map(_Query, workload.experiments))
    job = execution.run([pub for query in queries for pub in query.pubs])
    results = iter(job)
    for index, query in enumerate(queries):
        part = PrimitiveResult([next(results) for _ in query.pubs], job.metadata)
        measurement.add_reported(index, query.read(part))
    return measurement


class _Query:
    """An experiment's pubs, one for each basis."""

    def __init__(self, experiment: Experiment) -> None:
        letters, basis_of = experiment.on_all_qubits, experiment.basis_of
        self._first, self._second = correlated_pairs(letters, experiment.light_cones())
        # Letters of one basis are equal or the identity, so their product has no phase.
        wanted = np.concatenate([letters, letters[self._first] ^ letters[self._second]])
        bases = np.where(wanted.any(axis=1), np.append(basis_of, basis_of[self._first]), -1)
        self._columns: Indices = np.full(len(wanted), -1)
        self.pubs: list[EstimatorPub] = []
        for basis in range(len(experiment.bases)):
            strings, index = distinct_strings(wanted[bases == basis])
            self._columns[bases == basis] = 1 + self._columns.max() + index
            self.pubs.append(as_pub(experiment.circuit, strings, experiment.values))
        self._singles, self._products = np.split(self._columns, [len(letters)])

    def read(self, job: PrimitiveResult) -> Reported:
        def joined(name: str) -> Floats:
            table = np.concatenate([getattr(each.data, name, each.data.stds) for each in job]).T
            # Where an extrapolation's fit gave no error, use the largest, or else 1.
            is_known = np.isfinite(table)
            return np.where(is_known, table, table[is_known].max() if is_known.any() else 1.0)

        evs, stds, singles = joined("evs"), joined("stds"), self._singles
        if not (shots := job[0].metadata.get("shots") or job.metadata.get("shots")):
            # Simulators without shots add independent noise, which one of them reports as 0.
            stds += 0 if stds.any() else job[0].metadata.get("target_precision", 0)
            alone = np.arange(len(singles))
            return Reported(evs[:, singles], stds[:, singles], alone, alone, None)
        # The size of one shot's reading: 1, or more after readout mitigation has rescaled it.
        sizes = np.maximum(np.sqrt(shots * joined("ensemble_standard_error") ** 2 + evs**2), 1)
        raw = np.pad(evs / sizes, [(0, 0), (0, 1)], constant_values=1)
        pairs = self._first, self._second
        return from_products(
            evs[:, singles], stds[:, singles], *pairs, raw[:, singles], raw[:, self._products]
        )
