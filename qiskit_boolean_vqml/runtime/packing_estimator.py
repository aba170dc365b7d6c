"""An estimator that runs logical pubs side by side on a device."""

import math
import os
from collections.abc import Iterable
from typing import Any, NoReturn, Self

import numpy as np
from qiskit.primitives import BaseEstimatorV2, EstimatorPubLike
from qiskit.primitives.containers.estimator_pub import EstimatorPub
from qiskit.providers import BackendV2
from qiskit_aer import AerSimulator
from qiskit_ibm_runtime import Estimator, Session
from qiskit_ibm_runtime.options_models import EstimatorOptions

from .._utils.arrays import Seed
from .._utils.checks import as_count, fixed_seed
from ..transpiler.packing import Packer
from .connection import Connection
from .cost import Cost, ShotCost
from .dispatch import Call, Dispatcher
from .journal import Journal
from .packed_jobs import JobLimits, pack
from .packing_job import PackingJob, RunState
from .workload import Workload

# An Aer simulator with no coupling map reports the width of the largest statevector that fits in
# memory. Simulated piece by piece, it can be as wide as a large device on any machine.
_SIMULATOR_QUBITS = 256


class PackingEstimator(BaseEstimatorV2):
    """Runs logical pubs through Qiskit Runtime, many small circuits side by side in each one.

    Each distinct circuit is transpiled once. Its copies, one for each parameter set and
    measurement basis, go on disjoint low-error qubits together with those of the call's other
    pubs. Results come back in the callers' shapes and order, with standard errors that include
    the covariance of terms read from the same shots.

    Args:
        mode: A backend, ``Session`` or ``Batch``. Any backend that is not IBM's is simulated on
            Aer, as in Runtime's local mode.
        precision: The default precision; a circuit gets ``1 / precision**2`` shots. If None,
            ``options`` decides, and Runtime's default is 1/64.
        journal: A file that records jobs and results, so that a rerun pays for none again.
        max_shots: The most shots to spend, counting everything in the journal.
        seed: Fixes the shot noise of a local backend, which is still fresh for each pub and call.
        options: Runtime's ``EstimatorOptions``, or a dictionary of them.
        gap: The idle qubits between copies, against crosstalk.
        max_error_ratio: Leave out slots whose estimated error is more than this many times that
            on the device's median qubits and couplers.
        max_copies: The most copies in one circuit; 1 turns packing off.
        optimization_level: The transpiler's.
        max_circuits_per_job: The most circuits in one job.
        max_shots_per_job: The most shots in one job.
        max_bytes_per_job: The most observables and values in one job, as estimated bytes.
        max_retries: How often to repeat a failed job or request.
        backoff: Seconds before the first retry. Each further one waits twice as long.
        progress: Whether to show progress. By default long waits do, in a terminal or notebook.

    Example:
        >>> from qiskit import QuantumCircuit
        >>> from qiskit.circuit import Parameter
        >>> circuit = QuantumCircuit(1)
        >>> _ = circuit.ry(np.pi * Parameter("x"), 0)
        >>> estimator = PackingEstimator(AerSimulator(), precision=0.1)
        >>> estimator.run([(circuit, "Z", [[0], [1], [0]])]).result()[0].data.evs
        array([ 1., -1.,  1.])
        >>> estimator.usage
        Cost(circuits=1, jobs=1, shots=100)
    """

    flattens_circuits = True

    def __init__(
        self,
        mode: BackendV2 | Session,
        *,
        precision: float | None = None,
        journal: str | os.PathLike[str] | None = None,
        max_shots: int | None = None,
        seed: Seed = None,
        options: EstimatorOptions | dict[str, Any] | None = None,
        gap: int = 1,
        max_error_ratio: float = 3.0,
        max_copies: int | None = None,
        optimization_level: int = 2,
        max_circuits_per_job: int = 300,
        max_shots_per_job: int = 10_000_000,
        max_bytes_per_job: int = 32_000_000,
        max_retries: int = 3,
        backoff: float = 1.0,
        progress: bool | None = None,
    ) -> None:
        if not max_error_ratio > 0:
            raise ValueError(f"max_error_ratio must be positive, got {max_error_ratio!r}.")
        if not 0 <= backoff < math.inf:
            raise ValueError(f"backoff must be a time in seconds, got {backoff!r}.")
        if as_count(optimization_level, "optimization_level", 0) > 3:
            raise ValueError(f"optimization_level must be 0 to 3, got {optimization_level}.")
        connection = Connection(mode)
        self.precision = precision
        self.options = _own_options(options, connection.backend)
        self._packer = Packer(
            connection.backend.target,
            *_room(connection.backend, max_copies),
            gap=as_count(gap, "gap", 0),
            max_error_ratio=max_error_ratio,
            optimization_level=optimization_level,
        )
        self._dispatcher = Dispatcher(
            connection,
            limits=JobLimits(
                as_count(max_circuits_per_job, "max_circuits_per_job"),
                as_count(max_shots_per_job, "max_shots_per_job"),
                as_count(max_bytes_per_job, "max_bytes_per_job"),
            ),
            max_shots=None if max_shots is None else as_count(max_shots, "max_shots", 0),
            max_retries=as_count(max_retries, "max_retries", 0),
            backoff=backoff,
            progress=progress,
            journal=Journal(journal),
        )
        ShotCost.of(precision, self._final_options())
        self._state = RunState(self._dispatcher)
        seed = self.options.simulator.seed_simulator if seed is None else seed
        self._rng = np.random.default_rng(seed)
        self._seeds_drawn = 0

    @property
    def backend(self) -> BackendV2:
        """The backend that runs the jobs."""
        return self._dispatcher.connection.backend

    @property
    def mode(self) -> Session | None:
        """The session or batch now in use, or None when each job is sent by itself."""
        return self._dispatcher.connection.mode

    @property
    def usage(self) -> Cost:
        """What this estimator has submitted, retries included. Journal answers are free."""
        return self._dispatcher.usage

    def plan(self, pubs: Iterable[EstimatorPubLike], *, precision: float | None = None) -> Cost:
        """Return what ``run`` would submit now, without sending anything.

        Args:
            pubs: Estimator pubs, such as ``(circuit, observables, values)``.
            precision: The standard error for pubs that set none; by default the estimator's own.

        Returns:
            The :class:`Cost`, without what the journal already holds.
        """
        with self._state.exclusive():
            workload = self._workload(pubs, precision, self._final_options())
            unsent = self._dispatcher.sort(workload.tasks(self._state.asked))[1]
            jobs = pack(unsent, self._packer, self._dispatcher.limits)
        return sum((job.cost for job in jobs), Cost())

    def run(
        self, pubs: Iterable[EstimatorPubLike], *, precision: float | None = None
    ) -> PackingJob:
        """Submit all the jobs that the pubs need. The returned job's ``result`` awaits them.

        Args:
            pubs: Estimator pubs, such as ``(circuit, observables, values)``.
            precision: The standard error for pubs that set none; by default the estimator's own.

        Returns:
            A job whose results have ``evs`` and ``stds`` in each pub's broadcast shape.

        Raises:
            BudgetExceededError: If they would pass ``max_shots``. Nothing is submitted then.
        """
        self._dispatcher.connection.check_open()
        options = self._final_options()
        with self._state.exclusive():
            workload = self._workload(pubs, precision, options)
            call = Call([], self._packer, options, int(self._rng.integers(2**63)))
            return PackingJob(self._state, workload, call)

    def seed_run(self, seed: int | None) -> int:
        """Return the seed for a training run, and restart local shot noise from it.

        For None it draws one and records it, or repeats the one that the journal holds for this
        point of the run, so that an interrupted run asks for the same work again.

        Args:
            seed: The run's seed, or None.

        Returns:
            The seed to use.
        """
        with self._state.exclusive():
            if seed is None:
                journal = self._dispatcher.journal
                if self._seeds_drawn == len(journal.seeds):
                    journal.record_seed(fixed_seed(self._rng))
                seed = journal.seeds[self._seeds_drawn]
                self._seeds_drawn += 1
            seed = as_count(seed, "seed", 0)
            self._rng = np.random.default_rng(seed).spawn(1)[0]
        return seed

    def close(self) -> None:
        """Refuse further work, and close any session or batch opened to replace an expired one."""
        self._dispatcher.connection.close()

    def __copy__(self) -> Self:
        # Clones of a model must share one budget, journal and session.
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "A PackingEstimator cannot be pickled: a copy in another process would spend shots "
            "outside its budget and journal. To keep a model that runs on one, call its save() or "
            "pickle model.on(None). In a parallel search, use n_jobs=1."
        )

    def _final_options(self) -> EstimatorOptions:
        options = Estimator(self.mode or self.backend, self.options).finalize_options()
        resilience = options.resilience
        if resilience.pec_mitigation or (
            resilience.zne_mitigation and resilience.zne.amplifier == "pea"
        ):
            raise ValueError(
                "options ask for PEC or PEA, which need a noise model learned for the layers of "
                "each packed circuit. Use resilience_level 1 or 2, or Runtime's own Estimator."
            )
        return options

    def _workload(
        self, pubs: Iterable[EstimatorPubLike], precision: float | None, options: EstimatorOptions
    ) -> Workload:
        precision = self.precision if precision is None else precision
        coerced = [EstimatorPub.coerce(pub, precision) for pub in pubs]
        shot_costs = {
            each: ShotCost.of(each, options) for each in {pub.precision for pub in coerced}
        }
        return Workload(coerced, self.backend.name, shot_costs, self._packer.compiler)


def _own_options(
    options: EstimatorOptions | dict[str, Any] | None, backend: BackendV2
) -> EstimatorOptions:
    if options is None or isinstance(options, dict):
        options = EstimatorOptions(**options or {})
    if not isinstance(options, EstimatorOptions):
        raise TypeError(
            "options must be a dictionary or qiskit_ibm_runtime.options_models.EstimatorOptions, "
            f"got {type(options).__module__}.{type(options).__name__}."
        )
    copied = EstimatorOptions.model_copy(options, deep=True)
    is_ideal = isinstance(backend, AerSimulator) and backend.options.noise_model is None
    if is_ideal and "resilience_level" not in copied.model_fields_set:
        copied.resilience_level = 0
    return copied


def _room(backend: BackendV2, max_copies: int | None) -> tuple[int, int]:
    """Return how many qubits and how many copies a circuit may have."""
    width = backend.num_qubits or _SIMULATOR_QUBITS
    if isinstance(backend, AerSimulator) and backend.coupling_map is None:
        width = max(width, _SIMULATOR_QUBITS)
        # Further copies would escape a noise model that names its qubits.
        if getattr(backend.options.noise_model, "noise_qubits", None):
            return width, 1
    return width, width if max_copies is None else as_count(max_copies, "max_copies")
