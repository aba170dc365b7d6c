"""The engine as a general Estimator V2."""

from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.primitives import (
    BaseEstimatorV2,
    DataBin,
    PubResult,
)
from qiskit.primitives.containers import EstimatorPubLike
from qiskit.primitives.containers.estimator_pub import EstimatorPub
from qiskit.quantum_info import SparseObservable
from scipy import sparse

from .._utils.arrays import Bits, Floats, Indices, Seed, broadcast_indices
from .._utils.checks import as_reals
from .._utils.circuits import flatten
from .._utils.paulis import sparse_terms
from .batch import PauliBatch
from .expectations import paired_expectations
from .frontend.noise import ModelNoise
from .frontend.reader import read_circuit, with_readout_error
from .frontend.snapshots import Recent, observables_key
from .frontend.tape import Tape
from .primitive import (
    CheckedPub,
    EnginePrimitive,
    FinishedJob,
    by_circuit,
    check_pubs,
    run_by_circuit,
)
from .simulation_cost import SimulationCost, total_cost

# Narrower projectors are sums of few Paulis, which are simulated together with all the others.
_MAX_EXPANDED_QUBITS = 10


class FastEstimator(EnginePrimitive, BaseEstimatorV2):
    r"""An exact Estimator V2, with or without noise, to use in place of ``StatevectorEstimator``.

    .. math:: \langle O \rangle = \mathrm{Tr}\big[O\, \mathcal{E}(|0\rangle\langle 0|)\big],

    where :math:`\mathcal{E}` is the circuit with its channels and errors. Qubits and gates that
    cannot affect the observables cost nothing, pubs that share a circuit run as one, and a circuit
    is read again only if it has changed. A QNN placed on it runs on the engine itself, with
    adjoint gradients.

    Args:
        noise_model: An Aer ``NoiseModel``, not to be edited afterwards. Errors attach to
            instructions by name or label and by qubits, as in Aer.
        readout_error: Whether to read each Pauli through its qubits' readout errors, as a device
            does without mitigation. Aer's estimator does not.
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

    def __init__(
        self,
        *,
        noise_model: Any = None,
        readout_error: bool = False,
        default_precision: float = 0.0,
        seed: Seed = None,
    ) -> None:
        super().__init__(noise_model, seed)
        self._readout_error, self._default_precision = readout_error, default_precision
        self._checked: Recent[EstimatorPub] = Recent()
        self._pairings: Recent[_Pairing] = Recent()

    @property
    def default_precision(self) -> float:
        """The precision of pubs that set none."""
        return self._default_precision

    def read(
        self,
        circuit: QuantumCircuit,
        inputs: Sequence[Parameter],
        weights: Sequence[Parameter],
        real_inputs: frozenset[int] = frozenset(),
    ) -> Tape:
        """Return the tape of a circuit with this estimator's noise.

        :meta private:
        """
        self._check(circuit)
        noise = self._noise
        tape = read_circuit(circuit, inputs, weights, noise, real_inputs=real_inputs)
        if isinstance(noise, ModelNoise) and noise.is_local and not tape.has_channels:
            gates = {gate.name for gate in flatten(circuit) if len(gate.qubits) == 1}
            if circuit.layout is None and (foreign := sorted(gates - noise.basis_gates)):
                raise ValueError(
                    f"No error of noise_model applies to this model, whose gates {foreign} are not "
                    "among its basis gates. Pass a pass_manager to on(), or use "
                    "FastEstimator.from_backend, which transpiles."
                )
        return self._as_measured(tape)

    def run(
        self, pubs: Iterable[EstimatorPubLike], *, precision: float | None = None
    ) -> FinishedJob:
        """Return a finished job with each pub's ``evs`` and ``stds``.

        Args:
            pubs: Estimator pubs, such as ``(circuit, observables, values)``.
            precision: The standard error for pubs that set none; by default the estimator's own.

        Returns:
            The job. Both arrays have their pub's broadcast shape.

        Raises:
            ValueError: If a circuit cannot be simulated exactly, or needs too much memory.
        """
        return run_by_circuit(self._check_pubs(pubs, precision), self._run)

    def simulation_cost(self, pubs: Iterable[EstimatorPubLike]) -> SimulationCost:
        """Plan a call of :meth:`run`, without running it.

        Args:
            pubs: Estimator pubs. A wide projector is counted as the Pauli on its axes.

        Returns:
            The plans, time and memory. The plans are kept for the call.

        Raises:
            ValueError: As for :meth:`run`.
        """
        parts = []
        for shared in by_circuit(self._check_pubs(pubs, None)).values():
            if len(rows := np.concatenate([pub.rows() for pub in shared])):
                letters = _pairing(tuple([pub.like for pub in shared])).letters
                rows = _distinct(rows)[0] if len(shared) > 1 else rows
                for tape, _, inputs in self._tapes(shared[0].like.circuit, rows):
                    batch = PauliBatch(tape, letters, inputs, range(tape.num_inputs))
                    parts.append(batch.simulation_cost())
        return total_cost(parts)

    def _check_pubs(
        self, pubs: Iterable[EstimatorPubLike], precision: float | None
    ) -> list[CheckedPub]:
        default = self.default_precision if precision is None else precision
        return check_pubs(pubs, lambda pub: self._check_pub(pub, default), 2)

    def _check_pub(self, pub: Any, precision: float) -> CheckedPub:
        """Qiskit takes longer to check a pub than a small one takes to run, so recall like ones."""
        key = None
        if type(pub) is tuple and 2 <= len(pub) <= 4 and isinstance(pub[0], QuantumCircuit):
            circuit, observables = pub[:2]
            values, own_precision = (*pub[2:], None, None)[:2]
            values = () if values is None else values
            if isinstance(values, np.ndarray | list | tuple) and np.isscalar(own_precision or 0):
                sizes = circuit.num_qubits, circuit.num_parameters, np.shape(values)
                if (contents := observables_key(observables)) is not None:
                    key = id(circuit), sizes, contents, own_precision, precision
                    if (like := self._checked.get(key)) is not None:
                        return CheckedPub(like, values)
        checked = CheckedPub.of(EstimatorPub.coerce(pub, precision))
        if key is not None:
            self._checked.store(key, checked.like)
        return checked

    def _as_measured(self, tape: Tape) -> Tape:
        if self._noise is None or not self._readout_error:
            return tape
        return with_readout_error(tape, self._noise)

    def _run(self, pubs: list[CheckedPub]) -> list[PubResult]:
        """Run pubs that share a circuit."""
        likes, rows = tuple([pub.like for pub in pubs]), [pub.rows() for pub in pubs]
        if not any(map(len, rows)):
            return [self._result(like, np.empty(0)) for like in likes]
        pairing = self._pairings.get(likes) or self._pairings.store(likes, _pairing(likes))
        letters, signs, sums, row_of_pair, sum_of_pair, ends = pairing
        table, values = rows[0], np.empty(ends[-1])
        if len(pubs) > 1:
            table, merged = _distinct(as_reals(np.concatenate(rows), "parameter values"))
            row_of_pair = merged[row_of_pair]
        for tape, span, inputs in self._tapes(likes[0].circuit, table):
            chosen: Any = slice(None)
            if len(inputs) < len(table):
                chosen = (row_of_pair >= span.start) & (row_of_pair < span.stop)
            pairs = row_of_pair[chosen] - span.start, sum_of_pair[chosen]
            values[chosen] = paired_expectations(tape, inputs, letters, signs, sums, *pairs)
        spans = zip(likes, [0, *ends], ends, strict=False)
        return [self._result(like, values[start:stop]) for like, start, stop in spans]

    def _result(self, pub: EstimatorPub, values: Floats) -> PubResult:
        if pub.precision:
            values = self._rng.normal(values, as_reals(pub.precision, "precision"))
        stds = np.full(pub.shape, float(pub.precision))
        return PubResult(
            DataBin(evs=values.reshape(pub.shape), stds=stds, shape=pub.shape),
            metadata={"target_precision": pub.precision, "circuit_metadata": pub.circuit.metadata},
        )


class _Pairing(NamedTuple):
    """The terms that pubs measure, each value's row and observable, and each pub's last value."""

    letters: Bits
    signs: np.ndarray
    sums: sparse.csr_array
    row_of_pair: Indices
    sum_of_pair: Indices
    ends: list[int]


def _pairing(pubs: tuple[EstimatorPub, ...]) -> _Pairing:
    observables: list[SparseObservable] = []
    pairs_of: dict[int, tuple[Indices, Indices]] = {}
    row_of_pair, sum_of_pair, num_rows = [], [], 0
    for pub in pubs:
        if id(pub) not in pairs_of:
            array = pub.observables.sparse_observables_array()
            pairs_of[id(pub)] = (
                broadcast_indices(pub.parameter_values.shape, pub.shape),
                broadcast_indices(array.shape, pub.shape) + len(observables),
            )
            observables.extend(array.flat)
        row_of_pair.append(pairs_of[id(pub)][0] + num_rows)
        sum_of_pair.append(pairs_of[id(pub)][1])
        num_rows += pub.parameter_values.size if pub.size else 0
    ends = np.cumsum([len(pairs) for pairs in row_of_pair]).tolist()
    pairs = np.concatenate(row_of_pair), np.concatenate(sum_of_pair)
    return _Pairing(*_distinct_terms(observables), *pairs, ends)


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
