"""The backend, session or batch that jobs go to, and the service's rules for reaching it."""

import re
import time
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, TypeVar

from qiskit.providers import BackendV2
from qiskit.transpiler import Target
from qiskit_ibm_runtime import Batch, IBMBackend, RuntimeJobV2, Sampler, Session
from qiskit_ibm_runtime.api.exceptions import RequestsApiError
from qiskit_ibm_runtime.exceptions import IBMError, RuntimeJobFailureError, RuntimeJobNotFound
from qiskit_ibm_runtime.options_models import SamplerOptions

SERVICE_ERRORS = (OSError, IBMError)
_ENDED_STATES = ("Closed", "In progress, not accepting new jobs")
_REQUESTS_PER_RETRY, _LONGEST_PAUSE = 7, 60
# A connection that held for this many seconds was working, so its loss starts a new count.
_HEALTHY_WAIT = 300
# The service's own faults have codes from here up; lower ones blame the job.
_FIRST_INTERNAL_CODE = 9000
# A session that ends before this share of its time was stopped by someone, or by a cost limit.
_NEARLY_ALL = 0.9
# When each account last created jobs. A service cannot be hashed, so its identity is the key.
_CREATED: dict[int, deque[float]] = {}

T = TypeVar("T")


class SessionExpiredError(RuntimeError):
    """A session or batch ended before its work did, and may not be replaced."""


class Connection:
    """Submits jobs at the allowed pace, finds earlier ones, and waits out outages.

    Attributes:
        backend: The backend that the caller chose.
        mode: The session or batch now in use, or None in job mode.
        service: The account that holds the backend's jobs, or None for any backend but IBM's.
        max_retries: How often to repeat a failed job.
        mode_has_jobs: Whether jobs were sent to that session or batch, and not cancelled here.
    """

    def __init__(
        self, mode: BackendV2 | Session, max_retries: int, backoff: float, jobs_per_minute: int
    ) -> None:
        if not isinstance(mode, BackendV2 | Session):
            raise TypeError(
                f"mode must be a backend, Session or Batch, got {type(mode).__name__}. "
                "For a backend's name, pass service.backend(name)."
            )
        self.mode = mode if isinstance(mode, Session) else None
        self.backend = Sampler(mode).backend() if isinstance(mode, Session) else mode
        self.service = self.backend.service if isinstance(self.backend, IBMBackend) else None
        self.max_retries, self._backoff, self._pace = max_retries, backoff, jobs_per_minute
        self._is_closed = self._owns_mode = self.mode_has_jobs = False
        self._renewals, self._max_time = 0.0, None

    def adopt(self, max_time: Any, renewals: float) -> None:
        """Take the session or batch over: close it with this, and replace it so many times."""
        self._owns_mode, self._max_time, self._renewals = True, max_time, renewals

    def check_open(self) -> None:
        """Refuse to go on after closing."""
        if self._is_closed:
            raise RuntimeError(
                "The estimator or its session has been closed. Run inside the `with` block, or "
                "open a new session or batch."
            )

    def close(self) -> None:
        """Close a session or batch opened here. The caller's own is left to the caller."""
        self._is_closed = True
        if self.mode is not None and self._owns_mode:
            self.mode.close()

    def latest_target(self) -> Target:
        """Return the backend's target, with the service's newest calibration if it can be had."""
        if self.service is not None:
            with suppress(Exception):  # an older calibration is better than no run
                self.backend.properties(refresh=True)
            return self.backend.target_history()
        return self.backend.target

    def submit(self, pubs: list[Any], shots: int, options: SamplerOptions) -> RuntimeJobV2:
        """Create one job on IBM's service."""
        if (account := id(self.service)) not in _CREATED:
            weakref.finalize(self.service, _CREATED.pop, account, None)
        created, now = _CREATED.setdefault(account, deque()), time.monotonic()
        while len(created) >= self._pace:
            now = max(now, created.popleft() + 60.5)
        if (wait := now - time.monotonic()) > 0:
            time.sleep(wait)
        # Given only a backend, Runtime would look its name up again, perhaps in another instance.
        # A batch that was never opened sends single jobs to the backend itself.
        mode = self.mode or Sampler(self.backend).mode or Batch(self.backend, create_new=False)
        job = Sampler(mode, options).run(pubs, shots=shots)
        self.mode_has_jobs = True
        created.append(max(now, time.monotonic()))
        return job

    def find(self, tag: str, job_id: str | None) -> RuntimeJobV2 | None:
        """Return a job submitted earlier, or None if the service does not have it."""
        if self.service is None:
            return None
        if job_id is None:
            # Only a job makes its backend's instance public.
            instance = RuntimeJobV2(self.backend, None, "", "", self.service).instance
            return next(iter(self.service.jobs(job_tags=[tag], limit=1, instance=instance)), None)
        try:
            return self.service.job(job_id)
        except RuntimeJobNotFound:
            return None

    def has_ended(self, mode: Session | None) -> bool:
        """Whether a session or batch takes no more jobs."""
        return mode is not None and self.persist(mode.status) in _ENDED_STATES

    def has_expired(self, mode: Session | None) -> bool:
        """Whether a session or batch has ended because its time ran out."""
        return self.has_ended(mode) and (self._time_used(mode) or 0) > _NEARLY_ALL

    def _time_used(self, mode: Any) -> float | None:
        """Return the share of its ``max_time`` that has passed, or None if it never started."""
        details = self.persist(mode.details)
        if not (details["started_at"] and details["max_time"]):
            return None
        end = details["closed_at"] or datetime.now(UTC).isoformat()
        elapsed = datetime.fromisoformat(end) - datetime.fromisoformat(details["started_at"])
        return float(elapsed.total_seconds() / details["max_time"])

    def renew(self, mode: Session | None) -> None:
        """Replace a session or batch that has ended, unless that has been done.

        Raises:
            SessionExpiredError: If it is the caller's, was stopped, or may not be replaced again.
        """
        if mode is None or mode is not self.mode:
            return
        self.check_open()
        used = self._time_used(mode)  # the service also closes one that is left without jobs
        is_stopped = self.mode_has_jobs if used is None else used <= _NEARLY_ALL
        if is_stopped or self._renewals < 1:
            is_capped = self._owns_mode and not is_stopped
            remedy = "Raise max_time or max_renewals" if is_capped else "Open a new one"
            raise SessionExpiredError(
                f"The {type(mode).__name__.lower()} has closed or reached its max_time, and work "
                f"is left. {remedy}; with a journal, a rerun keeps the finished work."
            )
        self._renewals, self.mode_has_jobs = self._renewals - 1, False
        ended: Any = mode
        self.mode = self.persist(lambda: type(ended)(self.backend, max_time=self._max_time))
        with suppress(*SERVICE_ERRORS):
            ended.close()

    def persist(self, request: Callable[[], T]) -> T:
        """Repeat a request until the service answers, within bounds."""
        attempt = 0
        while True:
            started = time.monotonic()
            try:
                return request()
            except SERVICE_ERRORS as error:
                attempt *= time.monotonic() - started < _HEALTHY_WAIT
                if not self.may_repeat(error, attempt):
                    raise
            self.pause(attempt)
            attempt += 1

    def may_repeat(self, error: BaseException, attempt: int) -> bool:
        """Whether a request met a rate limit or an outage, and has attempts left."""
        status = http_status(error)
        is_passing = status is not None and (status in (408, 429) or not 400 <= status < 500)
        return is_passing and attempt < _REQUESTS_PER_RETRY * self.max_retries

    def pause(self, attempt: int) -> None:
        """Wait before a retry."""
        time.sleep(self._backoff * min(2**attempt, _LONGEST_PAUSE))


def http_status(error: BaseException | None) -> int | None:
    """Return the status behind an error, or -1 if no answer came, or None if no request failed."""
    while error is not None:  # Runtime raises errors of its own while handling these
        if isinstance(error, RequestsApiError | OSError):
            return getattr(getattr(error, "response", error), "status_code", -1)
        error = error.__context__ if isinstance(error, IBMError) else None
    return None


def billed_seconds(job: RuntimeJobV2) -> float | None:
    """Return the QPU time that the service counted for a job, or None until it has counted."""
    with suppress(Exception):  # the work matters more
        usage = job.metrics()["usage"]
        if usage["status"] != "pending":
            return float(usage["qpu_charge_time_seconds"])
    return None


def may_pass(failure: Exception) -> bool:
    """Whether a job that failed so might succeed if it were sent again."""
    # The message is the only public place that has the code.
    code = re.search(r"Error code (\d+)", str(failure))
    is_jobs_fault = code is not None and int(code[1]) < _FIRST_INTERNAL_CODE
    return isinstance(failure, RuntimeJobFailureError) and not is_jobs_fault
