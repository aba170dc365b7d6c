"""Estimator pubs as requests, and measurements as their results."""

from collections.abc import Iterable

import numpy as np
from qiskit.primitives import DataBin, EstimatorPubLike, PrimitiveResult, PubResult
from qiskit.primitives.containers.estimator_pub import EstimatorPub
from scipy import sparse

from .._utils.arrays import Floats, broadcast_indices
from .._utils.paulis import distinct_strings, sparse_terms, without_projectors
from .estimates import Measurement
from .settings import Settings
from .workload import Request, Sums, check_size


class PubRequests:
    """The requests of some pubs. Observables share shots if they share values and a basis.

    Attributes:
        requests: One for each pub, or one for each set of its values that has the same Paulis.
    """

    def __init__(self, pubs: Iterable[EstimatorPubLike], precision: float | None) -> None:
        self._pubs = [EstimatorPub.coerce(pub, precision) for pub in pubs]
        check_size(
            sum(pub.parameter_values.size for pub in self._pubs),
            sum(pub.size for pub in self._pubs),
        )
        self.requests: list[Request] = []
        self._parts = [self._split(pub) for pub in self._pubs]

    def _split(self, pub: EstimatorPub) -> tuple[Floats, list[tuple[int, np.ndarray, Sums]]]:
        """Return a pub's constants, and for each new request its entries of the result."""
        if not pub.size:
            return np.zeros(0), []
        circuit, bindings = pub.circuit, pub.parameter_values
        values = bindings.as_array(circuit.parameters).reshape(
            bindings.size, bindings.num_parameters
        )
        if circuit.num_clbits:
            circuit = circuit.remove_final_measurements(inplace=False)
        observables = list(map(without_projectors, pub.observables.sparse_observables_array().flat))
        letters, _, coefficients = sparse_terms(observables)
        letters, paulis = distinct_strings(letters)
        owners = np.repeat(np.arange(len(observables)), list(map(len, observables)))
        matrix = sparse.csr_array(
            (coefficients, (owners, paulis)), (len(observables), len(letters))
        )
        is_constant = np.count_nonzero(letters, axis=1) == 0
        observable_of = broadcast_indices(pub.observables.shape, pub.shape)
        constants = (matrix @ is_constant)[observable_of]
        entries = np.argsort(broadcast_indices(bindings.shape, pub.shape), kind="stable")
        entries = entries.reshape(bindings.size, -1)
        alike: dict[bytes, list[int]] = {}
        paulis_of: dict[bytes, bytes] = {}
        for binding, asked in enumerate(observable_of[entries]):
            if (key := asked.tobytes()) not in paulis_of:
                used = np.unique(matrix[asked].indices).astype(np.int64)
                paulis_of[key] = used[~is_constant[used]].tobytes()
            alike.setdefault(paulis_of[key], []).append(binding)
        parts = []
        for key, rows in alike.items():
            used, chosen = np.frombuffer(key, np.int64), entries[rows].ravel()
            binding_of = np.repeat(np.arange(len(rows)), entries.shape[1])
            sums = Sums(binding_of[:, None], observable_of[chosen, None], matrix[:, used])
            parts.append((len(self.requests), chosen, sums))
            marks = getattr(bindings, "owners", None)
            marks = marks and marks._replace(indices=marks.indices[rows])
            self.requests.append(
                Request(circuit, letters[used], values[rows], pub.precision, marks)
            )
        return constants, parts

    def result(self, measurement: Measurement, settings: Settings) -> PrimitiveResult[PubResult]:
        """Return the results in the callers' shapes and order.

        As in Runtime, ``ensemble_standard_error`` is the shot noise alone, of independent terms.
        """
        results = []
        for pub, (constants, parts) in zip(self._pubs, self._parts, strict=True):
            evs, (variances, plain) = constants.copy(), np.zeros((2, pub.size))
            asked = shots = settings.shots(pub.precision)
            for request, entries, sums in parts:
                means, independent = measurement.moments(request)
                terms = sums.coefficients[sums.observables[:, 0]].tocoo()
                cells = sums.bindings[terms.row, 0], terms.col
                evs[entries] += np.bincount(terms.row, terms.data * means[cells], len(entries))
                plain[entries] = np.bincount(
                    terms.row, terms.data**2 * independent[cells], len(entries)
                )
                variances[entries] = measurement.variances({request: sums}, (len(entries), 1))[:, 0]
                shots = measurement.shots(request) or shots
            data = DataBin(
                evs=evs.reshape(pub.shape),
                stds=np.sqrt(variances).reshape(pub.shape),
                ensemble_standard_error=np.sqrt(plain).reshape(pub.shape),
                shape=pub.shape,
            )
            metadata = {
                "shots": shots,
                "target_precision": pub.precision or asked**-0.5,
                "circuit_metadata": pub.circuit.metadata,
            }
            results.append(PubResult(data, metadata))
        return PrimitiveResult(results, metadata={"version": 2})
