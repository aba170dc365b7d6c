"""An estimator that runs logical pubs side by side on a device."""

import copy
import math
import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from typing import Any, NoReturn, Self

import numpy as np
from qiskit.primitives import BaseEstimatorV2, EstimatorPubLike
from qiskit.providers import BackendV2
from qiskit.transpiler import Target
from qiskit_aer import AerSimulator
from qiskit_ibm_runtime import Session
from qiskit_ibm_runtime.options_models import EstimatorOptions

from .._utils.arrays import Seed
from .._utils.checks import as_count, fixed_seed
from ..engine.frontend.noise import ModelNoise, TargetNoise
from ..transpiler.calibration import calibration_of, with_calibration
from ..transpiler.packing import Packer
from .calls import Work
from .connection import Connection
from .cost import Budget, Cost
from .device_model import DeviceModel
from .dispatch import Call, Dispatcher
from .estimates import Measurement
from .journal import Journal
from .packed_jobs import total_cost
from .packing_job import PackingJob, RunState
from .pubs import PubRequests
from .samplers import LocalSampler, is_fake, noise_digest
from .settings import JobLimits, Settings, own_options
from .twin import DeviceTwin
from .workload import Goal, Request

# An Aer simulator with no coupling map reports the width of the largest statevector that fits in
# memory. Simulated piece by piece, it can be as wide as a large device on any machine.
_SIMULATOR_QUBITS = 256


class PackingEstimator(BaseEstimatorV2):
    """Runs logical pubs on a backend's sampler, each small circuit on many slots at once.

    Each distinct circuit is transpiled once and given fixed, disjoint, low-error slots, which
    share the shots of each parameter set and measurement basis. Values come from the raw bits.
    Their standard errors include the covariance of terms read from the same shots, and the error
    of the readout calibration that they share.

    Args:
        mode: A backend, ``Session`` or ``Batch``. A fake backend is simulated on the engine, and
            any other really runs.
        precision: The default precision; each circuit is measured ``1 / precision**2`` times. If
            None, ``options`` decides, and Runtime's default is 1/64.
        journal: A file that records jobs and results, so that a rerun pays for none again.
        max_shots: The most shots to spend, counting everything in the journal.
        max_seconds: The most QPU time to spend, likewise.
        seed: Fixes the shot noise of a local backend, which is still fresh for each pub and call.
        options: Runtime's ``EstimatorOptions``, or a dictionary of them.
        gap: The idle qubits between slots, against crosstalk.
        max_error_ratio: Leave out slots whose estimated error is more than this many times that
            on the device's median qubits and couplers.
        max_copies: The most slots in one circuit; 1 turns packing off.
        optimization_level: The transpiler's.
        max_circuits_per_job: The most circuits in one job.
        max_shots_per_job: The most shots in one job.
        max_bytes_per_job: The most parameter values in one job, as estimated bytes.
        max_jobs_per_minute: The most jobs to create on IBM's service in a minute.
        max_retries: How often to repeat a job that may yet succeed. A request that meets an outage
            is repeated seven times as often, which by default takes a quarter of an hour.
        backoff: Seconds before the first retry. Each further one waits twice as long, up to 60
            times this.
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
        Cost(circuits=1, jobs=1, shots=100, seconds=2.025)
    """

    flattens_circuits = takes_requests = True

    def __init__(
        self,
        mode: BackendV2 | Session,
        *,
        precision: float | None = None,
        journal: str | os.PathLike[str] | None = None,
        max_shots: int | None = None,
        max_seconds: float | None = None,
        seed: Seed = None,
        options: EstimatorOptions | dict[str, Any] | None = None,
        gap: int = 1,
        max_error_ratio: float = 3.0,
        max_copies: int | None = None,
        optimization_level: int = 2,
        max_circuits_per_job: int = 1_000_000,
        max_shots_per_job: int = 10_000_000,
        max_bytes_per_job: int = 32_000_000,
        max_jobs_per_minute: int = 5,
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
        connection = Connection(
            mode,
            as_count(max_retries, "max_retries", 0),
            backoff,
            as_count(max_jobs_per_minute, "max_jobs_per_minute"),
        )
        self.precision = precision
        self.options = own_options(options, connection.backend)
        self._max_copies = None if max_copies is None else as_count(max_copies, "max_copies")
        self._new_packer = partial(
            Packer,
            gap=as_count(gap, "gap", 0),
            max_error_ratio=max_error_ratio,
            optimization_level=optimization_level,
        )
        self._calibration: object = None
        self._limits = JobLimits(
            as_count(max_circuits_per_job, "max_circuits_per_job"),
            as_count(max_shots_per_job, "max_shots_per_job"),
            as_count(max_bytes_per_job, "max_bytes_per_job"),
        )
        budget = Budget(max_shots, max_seconds, "max_")
        Settings(connection.backend, self.options, precision, self._limits)
        sampler = LocalSampler(connection.backend)
        self._dispatcher = Dispatcher(
            connection, sampler, Journal(journal, sampler.is_free), budget, progress
        )
        self._state = RunState(self._dispatcher)
        seed = self.options.simulator.seed_simulator if seed is None else seed
        self._rng, self._is_seeded = np.random.default_rng(seed), seed is not None
        self._call_limit = Budget()
        self._seeds_drawn = self._twins_made = 0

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

    @property
    def settings(self) -> Settings:
        """What its options now ask for.

        :meta private:
        """
        return Settings(self.backend, self.options, self.precision, self._limits)

    def twin(self) -> DeviceTwin:
        """Return an estimator that predicts this one on the engine, at no cost.

        It gives the mean of what this one would return, on the same qubits and with the same
        mitigation. For a QNN on it, ``return_std=True`` predicts the standard error, and
        ``objective`` is the expected loss, shot noise included.

        Returns:
            The twin, for the backend's newest calibration or its noise model as it is now. A rerun
            gets the twin that its journal holds, so that training leads to the same work again.
        """
        with self._state.exclusive():
            self._calibrate()
            journal, name, packer = self._dispatcher.journal, self.backend.name, self._packer
            newest = None if self._dispatcher.sampler.is_free else calibration_of(packer.target)
            key = name, self._twins_made
            seed = fixed_seed(copy.deepcopy(self._rng)) + self._twins_made
            self._twins_made += 1
            record = journal.twins.get(key, {})
            is_outdated = record.get("calibration") != newest or (
                self._is_seeded and record.get("seed") != seed
            )
            if not record or (is_outdated and key not in journal.relied_on):
                journal.record_twin(*key, seed, newest)
            elif newest and (earlier := record.get("calibration")) and earlier != newest:
                warnings.warn(
                    f"{name} has been recalibrated, but this twin repeats the one in the journal, "
                    "so that a rerun pays for nothing again. For a new study, start a new journal.",
                    stacklevel=2,
                )
                packer = self._packer_for(with_calibration(packer.target, earlier))
            settings = Settings(
                self.backend, self.options, self.precision, self._limits, packer.target
            )
            return DeviceTwin(self._new_model(packer), settings, journal.twins[key]["seed"])

    def plan(self, pubs: Iterable[EstimatorPubLike], *, precision: float | None = None) -> Cost:
        """Return what ``run`` would submit now, without sending anything.

        Args:
            pubs: Estimator pubs, such as ``(circuit, observables, values)``.
            precision: The standard error for pubs that set none; by default the estimator's own.

        Returns:
            The :class:`Cost`, without what the journal already holds.
        """
        return self.cost(PubRequests(pubs, precision).requests)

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
            BudgetExceededError: If they would pass ``max_shots`` or ``max_seconds``. Nothing is
                submitted then.
        """
        work, settings = PubRequests(pubs, precision), self.settings
        return self._submit(work.requests, None, None, lambda found: work.result(found, settings))

    def measure(
        self, requests: Sequence[Request], budget: Budget | None = None, goal: Goal | None = None
    ) -> Measurement:
        """Run requests and wait for them. `Work` describes the arguments.

        :meta private:
        """
        return self._submit(requests, budget, goal, lambda found: found).result()

    def cost(
        self, requests: Sequence[Request], budget: Budget | None = None, goal: Goal | None = None
    ) -> Cost:
        """Return what `measure` would submit now.

        :meta private:
        """
        with self._state.exclusive():
            work = self._work(requests, budget, goal)
            keys = work.ask(Counter(self._state.asked))
            return total_cost(work.plan.jobs(self._dispatcher.sort(keys)[1]))

    def limit_calls(self, seconds: float | None) -> None:
        """Cap each call that has no budget, retries included, without changing what it asks for.

        :meta private:
        """
        self._call_limit = Budget(seconds=seconds)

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
        """Refuse further work, and close a session or batch that was opened for it."""
        self._dispatcher.connection.close()
        if self._dispatcher.journal.unbilled:
            with self._state.exclusive():
                self._dispatcher.fetch_bills()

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

    def _submit(
        self,
        requests: Sequence[Request],
        budget: Budget | None,
        goal: Goal | None,
        finish: Callable[[Measurement], Any],
    ) -> PackingJob:
        dispatcher = self._dispatcher
        dispatcher.connection.check_open()
        with self._state.exclusive():
            work, holders = (
                self._work(requests, budget, goal),
                dispatcher.journal.format_1_holders(),
            )
            if tags := {holders[key] for key in work.claimed_keys() if key in holders}:
                for tag in tags:
                    dispatcher.settle(tag)
                work = self._work(requests, budget, goal)
            call = Call(work.plan, budget or self._call_limit, int(self._rng.integers(2**63)))
            return PackingJob(self._state, work, call, finish)

    def _work(self, requests: Sequence[Request], budget: Budget | None, goal: Goal | None) -> Work:
        self._calibrate()
        journal, backend = self._dispatcher.journal, self.backend
        pending = (
            journal.format_1_holders() if self._dispatcher.connection.service is not None else {}
        )
        noise = b"" if journal.path is None else noise_digest(backend)
        device = self.settings, self._packer, self._model, backend.name, noise
        held = [key for key in (*journal.values, *pending) if not self._state.asked[key]]
        return Work(requests, budget, goal, *device, held)

    def _calibrate(self) -> None:
        """Place circuits afresh if the backend's calibration or noise model has changed."""
        backend, target = self.backend, self._dispatcher.connection.latest_target()
        model = backend.options.noise_model if isinstance(backend, AerSimulator) else None
        if (calibration := (calibration_of(target), id(model), str(model))) != self._calibration:
            self._packer = self._packer_for(target)
            self._model = cache(partial(self._new_model, self._packer))
            self._calibration, self._dispatcher.sampler = calibration, LocalSampler(backend)

    def _packer_for(self, target: Target) -> Packer:
        return self._new_packer(target, *_room(self.backend, target, self._max_copies))

    def _new_model(self, packer: Packer) -> DeviceModel:
        if not isinstance(self.backend, AerSimulator):
            return DeviceModel(packer, TargetNoise(packer.target))
        model = self.backend.options.noise_model
        return DeviceModel(packer, None if model is None else ModelNoise(model))


def _room(backend: BackendV2, target: Target, max_copies: int | None) -> tuple[int, int, bool]:
    """Return the qubits and slots that a circuit may have, and whether all qubits are alike."""
    width = backend.num_qubits or _SIMULATOR_QUBITS
    if isinstance(backend, AerSimulator):
        if backend.coupling_map is None:
            width = max(width, _SIMULATOR_QUBITS)
            # Further copies would escape a noise model that names its qubits.
            names_qubits = getattr(backend.options.noise_model, "noise_qubits", None)
            return width, 1 if names_qubits else max_copies or width, True
    elif not is_fake(backend):
        reported = (each for listed in target.values() for each in listed.values() if each)
        if not any(each.error for each in reported):  # a simulator, which pays for width
            return width, 1, False
    return width, max_copies or width, False
