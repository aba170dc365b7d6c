"""The engine as a general Estimator V2."""

import uuid
from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from qiskit import QuantumCircuit
from qiskit.primitives import (
    BaseEstimatorV2,
    BasePrimitiveJob,
    DataBin,
    PrimitiveResult,
    PubResult,
)
from qiskit.primitives.containers import EstimatorPubLike
from qiskit.primitives.containers.estimator_pub import EstimatorPub
from qiskit.providers import JobStatus
from qiskit.quantum_info import SparseObservable
from scipy import sparse

from .._utils.arrays import Bits, Floats, Indices, Seed, broadcast_indices
from .._utils.checks import as_reals, fixed_seed
from .._utils.circuits import NeedsValuesError
from .._utils.paulis import sparse_terms
from .expectations import paired_expectations
from .frontend.reader import read_circuit

# Narrower projectors are sums of few Paulis, which are simulated together with all the others.
_MAX_EXPANDED_QUBITS = 10


class FastEstimator(BaseEstimatorV2):
    """An exact Estimator V2 for unitary circuits, to use in place of ``StatevectorEstimator``.

    Qubits and gates that cannot affect the observables cost nothing, and pubs that share a
    circuit run as one. ``run`` returns when the work is done.

    Args:
        default_precision: The standard deviation of Gaussian noise for pubs that set none.
        seed: Seeds that noise, which is fresh for every value, pub and call.

    Example:
        >>> from qiskit.circuit import Parameter, QuantumCircuit
        >>> circuit = QuantumCircuit(1)
        >>> _ = circuit.ry(Parameter("t"), 0)
        >>> job = FastEstimator().run([(circuit, "Z", [0, np.pi / 3])])
        >>> job.result()[0].data.evs.round(6).tolist()
        [1.0, 0.5]
    """

    flattens_circuits = True

    def __init__(self, *, default_precision: float = 0.0, seed: Seed = None) -> None:
        self.default_precision = default_precision
        self._rng = np.random.default_rng(seed)

    def run(
        self, pubs: Iterable[EstimatorPubLike], *, precision: float | None = None
    ) -> "FinishedJob":
        """Return a finished job with each pub's ``evs`` and ``stds``.

        Args:
            pubs: Estimator pubs, such as ``(circuit, observables, values)``.
            precision: The standard error for pubs that set none; by default the estimator's own.

        Returns:
            The job. Both arrays have their pub's broadcast shape.

        Raises:
            ValueError: If a circuit cannot be simulated exactly, or needs too much memory.
        """
        items = _coerce(list(pubs), self.default_precision if precision is None else precision)
        by_circuit: dict[int, list[_Item]] = {}
        for item in items:
            by_circuit.setdefault(id(item.like.circuit), []).append(item)
        values = {key: iter(_evaluate(shared)) for key, shared in by_circuit.items()}
        results = [self._result(like, next(values[id(like.circuit)])) for like, _ in items]
        return FinishedJob(PrimitiveResult(results, metadata={"version": 2}))

    def seed_run(self, seed: int | None) -> int:
        """Return a training run's seed, drawing one for None, and restart the noise from it.

        Args:
            seed: The run's seed, or None.

        Returns:
            The seed to use.
        """
        seed = fixed_seed(self._rng if seed is None else seed)
        self._rng = np.random.default_rng([seed, 1])  # not the stream that draws the weights
        return seed

    def _result(self, pub: EstimatorPub, values: Floats) -> PubResult:
        if pub.precision:
            values = self._rng.normal(values, as_reals(pub.precision, "precision"))
        stds = np.full(pub.shape, float(pub.precision))
        return PubResult(
            DataBin(evs=values.reshape(pub.shape), stds=stds, shape=pub.shape),
            metadata={"target_precision": pub.precision, "circuit_metadata": pub.circuit.metadata},
        )


class FinishedJob(BasePrimitiveJob[PrimitiveResult[PubResult], JobStatus]):
    """A job whose result is already there."""

    def __init__(self, result: PrimitiveResult[PubResult]) -> None:
        super().__init__(str(uuid.uuid4()))
        self._result = result

    def result(self) -> PrimitiveResult[PubResult]:
        return self._result

    def status(self) -> JobStatus:
        return JobStatus.DONE

    def done(self) -> bool:
        return True

    def running(self) -> bool:
        return False

    def cancelled(self) -> bool:
        return False

    def in_final_state(self) -> bool:
        return True

    def cancel(self) -> bool:
        return False


class _Item(NamedTuple):
    """A pub: one that is like it in all but its parameter values, and those."""

    like: EstimatorPub
    values: Any


def _coerce(pubs: Sequence[EstimatorPubLike], precision: float) -> list[_Item]:
    """Gradient code sends thousands of pubs that differ only in values; Qiskit checks one."""
    items: list[_Item] = []
    checked: dict[object, EstimatorPub] = {}
    for pub in pubs:
        key: object = id(pub)
        if isinstance(pub, tuple) and len(pub) == 3 and isinstance(pub[2], np.ndarray | list):
            key = id(pub[0]), id(pub[1]), np.shape(pub[2])
            if key in checked:
                items.append(_Item(checked[key], pub[2]))
                continue
        like = checked[key] = EstimatorPub.coerce(pub, precision)
        items.append(_Item(like, like.parameter_values.as_array(like.circuit.parameters)))
    return items


def _evaluate(items: Sequence[_Item]) -> list[Floats]:
    """Return the flat values of pubs that share a circuit."""
    circuit = items[0].like.circuit
    observables: list[SparseObservable] = []
    pairs_of: dict[int, tuple[Indices, Indices]] = {}
    rows, row_of_pair, sum_of_pair, num_rows = [], [], [], 0
    for like, values in items:
        if id(like) not in pairs_of:
            array = like.observables.sparse_observables_array()
            pairs_of[id(like)] = (
                broadcast_indices(like.parameter_values.shape, like.shape),
                broadcast_indices(array.shape, like.shape) + len(observables),
            )
            observables.extend(array.flat)
        pub_rows, pub_sums = pairs_of[id(like)]
        count = like.parameter_values.size if like.size else 0
        rows.append(np.reshape(values if count else (), (count, circuit.num_parameters)))
        row_of_pair.append(pub_rows + num_rows)
        sum_of_pair.append(pub_sums)
        num_rows += count
    ends = np.cumsum([len(pairs) for pairs in row_of_pair]).tolist()
    flat = np.empty(0)
    if num_rows:
        table, row_indices = (
            as_reals(np.concatenate(rows), "parameter values"),
            np.concatenate(row_of_pair),
        )
        if len(items) > 1:
            table, merged = _distinct(table)
            row_indices = merged[row_indices]
        terms = _distinct_terms(observables)
        flat = _simulate(circuit, table, terms, row_indices, np.concatenate(sum_of_pair))
    return [flat[start:stop] for start, stop in zip([0, *ends], ends, strict=False)]


def _simulate(
    circuit: QuantumCircuit,
    rows: Floats,
    terms: tuple[Bits, np.ndarray, sparse.csr_array],
    row_of_pair: Indices,
    sum_of_pair: Indices,
) -> Floats:
    try:
        tape = read_circuit(circuit, circuit.parameters)
    except NeedsValuesError:  # some gates are defined only by their matrix
        values = np.empty(len(row_of_pair))
        for index, row in enumerate(rows):
            chosen, tape = row_of_pair == index, read_circuit(circuit.assign_parameters(row), ())
            values[chosen] = paired_expectations(
                tape, np.empty((1, 0)), *terms, row_of_pair[chosen] - index, sum_of_pair[chosen]
            )
        return values
    return paired_expectations(tape, rows, *terms, row_of_pair, sum_of_pair)


def _distinct(rows: np.ndarray) -> tuple[np.ndarray, Indices]:
    """Return the distinct rows in order of appearance, and each row's index among them."""
    first: dict[bytes, int] = {}
    firsts = [first.setdefault(row.tobytes(), index) for index, row in enumerate(rows)]
    kept = np.fromiter(first.values(), dtype=np.int64)
    return rows[kept], np.searchsorted(kept, firsts)


def _distinct_terms(
    observables: Sequence[SparseObservable],
) -> tuple[Bits, np.ndarray, sparse.csr_array]:
    """Return the letters and signs of the distinct terms, and each observable's coefficients."""
    letters, signs, coefficients = sparse_terms(observables)
    if signs.any():
        observables = list(map(_expand_narrow_projectors, observables))
        letters, signs, coefficients = sparse_terms(observables)
    distinct, inverse = _distinct(np.hstack([letters, signs.view(np.uint8)]))
    letters, signs = np.hsplit(distinct, 2)
    starts = np.cumsum([0, *map(len, observables)])
    sums = sparse.csr_array((coefficients, inverse, starts), (len(observables), len(distinct)))
    return letters, signs.view(np.int8), sums


def _expand_narrow_projectors(observable: SparseObservable) -> SparseObservable:
    is_wide = np.count_nonzero(sparse_terms([observable])[1], axis=1) > _MAX_EXPANDED_QUBITS
    wide, narrow = (
        SparseObservable.from_terms(list(compress(observable, chosen)), observable.num_qubits)
        for chosen in (is_wide, ~is_wide)
    )
    return wide + narrow.as_paulis()
