"""The engine as a general Estimator V2."""

from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any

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
from .expectations import paired_expectations
from .frontend.noise import ModelNoise
from .frontend.reader import read_circuit, with_readout_error
from .frontend.tape import Tape
from .primitive import CheckedPub, EnginePrimitive, FinishedJob, run_by_circuit

# Narrower projectors are sums of few Paulis, which are simulated together with all the others.
_MAX_EXPANDED_QUBITS = 10


class FastEstimator(EnginePrimitive, BaseEstimatorV2):
    r"""An exact Estimator V2, with or without noise, to use in place of ``StatevectorEstimator``.

    .. math:: \langle O \rangle = \mathrm{Tr}\big[O\, \mathcal{E}(|0\rangle\langle 0|)\big],

    where :math:`\mathcal{E}` is the circuit with its channels and errors. Qubits and gates that
    cannot affect the observables cost nothing, and pubs that share a circuit run as one. A QNN
    placed on it runs on the engine itself, with adjoint gradients.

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
        default = self.default_precision if precision is None else precision
        return run_by_circuit(pubs, lambda pub: EstimatorPub.coerce(pub, default), 2, self._run)

    def _as_measured(self, tape: Tape) -> Tape:
        if self._noise is None or not self._readout_error:
            return tape
        return with_readout_error(tape, self._noise)

    def _run(self, pubs: list[CheckedPub]) -> list[PubResult]:
        """Run pubs that share a circuit."""
        observables: list[SparseObservable] = []
        pairs_of: dict[int, tuple[Indices, Indices]] = {}
        rows, row_of_pair, sum_of_pair, num_rows = [], [], [], 0
        for pub in pubs:
            if id(like := pub.like) not in pairs_of:
                array = like.observables.sparse_observables_array()
                pairs_of[id(like)] = (
                    broadcast_indices(like.parameter_values.shape, like.shape),
                    broadcast_indices(array.shape, like.shape) + len(observables),
                )
                observables.extend(array.flat)
            rows.append(pub.rows())
            row_of_pair.append(pairs_of[id(like)][0] + num_rows)
            sum_of_pair.append(pairs_of[id(like)][1])
            num_rows += len(rows[-1])
        ends = np.cumsum([len(pairs) for pairs in row_of_pair]).tolist()
        values = np.empty(ends[-1])
        if num_rows:
            table, row_indices = np.concatenate(rows), np.concatenate(row_of_pair)
            if len(pubs) > 1:
                table, merged = _distinct(as_reals(table, "parameter values"))
                row_indices = merged[row_indices]
            terms, sum_indices = _distinct_terms(observables), np.concatenate(sum_of_pair)
            for tape, span, inputs in self._tapes(pubs[0].like.circuit, table):
                chosen = (row_indices >= span.start) & (row_indices < span.stop)
                pairs = row_indices[chosen] - span.start, sum_indices[chosen]
                values[chosen] = paired_expectations(
                    self._as_measured(tape), inputs, *terms, *pairs
                )
        spans = zip(pubs, [0, *ends], ends, strict=False)
        return [self._result(pub.like, values[start:stop]) for pub, start, stop in spans]

    def _result(self, pub: EstimatorPub, values: Floats) -> PubResult:
        if pub.precision:
            values = self._rng.normal(values, as_reals(pub.precision, "precision"))
        stds = np.full(pub.shape, float(pub.precision))
        return PubResult(
            DataBin(evs=values.reshape(pub.shape), stds=stds, shape=pub.shape),
            metadata={"target_precision": pub.precision, "circuit_metadata": pub.circuit.metadata},
        )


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
