"""The job that a ``PackingEstimator`` returns."""

import threading
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from qiskit.primitives import BasePrimitiveJob, PrimitiveResult, PubResult
from qiskit.providers import JobError, JobStatus

from .dispatch import Call, Dispatcher
from .workload import Workload


@dataclass
class RunState:
    """What the calls of one estimator share. ``asked`` counts the requests for each digest."""

    dispatcher: Dispatcher
    asked: Counter[str] = field(default_factory=Counter)
    _lock: threading.RLock = field(default_factory=threading.RLock)

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Keep out other threads, and other processes that use the journal."""
        with self._lock, self.dispatcher.journal.locked():
            yield


class PackingJob(BasePrimitiveJob[PrimitiveResult[PubResult], JobStatus]):
    """All the Runtime jobs of one call. They are submitted at once, and awaited by ``result``.

    Waiting happens in the caller's thread, so Ctrl-C stops it and nothing is submitted afterwards.
    """

    def __init__(self, state: RunState, workload: Workload, call: Call) -> None:
        super().__init__(str(uuid.uuid4()))
        self._state, self._workload, self._call = state, workload, call
        self._result: PrimitiveResult[PubResult] | None = None
        self._status = JobStatus.INITIALIZING
        with self._attempt():
            pass

    def result(self, timeout: float | None = None) -> PrimitiveResult[PubResult]:
        """Wait for the results, retrying what fails.

        After a timeout, an interruption or an error, calling it again goes on from there.

        Args:
            timeout: Seconds to wait before raising ``RuntimeJobTimeoutError``.
        """
        if self._status is JobStatus.CANCELLED:
            raise JobError("The job was cancelled.")
        if self._result is None:
            with self._attempt():
                self._state.dispatcher.finish(self._call, timeout)
                results = self._state.dispatcher.journal.results
                self._result = self._workload.result(results[t.key] for t in self._call.tasks)
                self._status = JobStatus.DONE
                for task in self._call.tasks:
                    del results[task.key]
        return self._result

    def status(self) -> JobStatus:
        """Return the state of the call as a whole, without waiting."""
        # A timeout or an interruption ends the wait, but not the jobs.
        left_waiting = self._status is JobStatus.ERROR and self._call.waiting
        if self._status is JobStatus.RUNNING or left_waiting:
            return self._state.dispatcher.status(self._call)
        return self._status

    def done(self) -> bool:
        """Whether every Runtime job has finished."""
        return self.status() is JobStatus.DONE

    def running(self) -> bool:
        """Whether some Runtime job is queued or running."""
        return self.status() is JobStatus.RUNNING

    def cancelled(self) -> bool:
        """Whether ``cancel`` was called in time."""
        return self._status is JobStatus.CANCELLED

    def in_final_state(self) -> bool:
        """Whether no Runtime job is queued or running."""
        return not self.running()

    def cancel(self) -> None:
        """Cancel the Runtime jobs that have not ended."""
        if self._result is None:
            self._status = JobStatus.CANCELLED
            self._state.dispatcher.cancel(self._call)

    @contextmanager
    def _attempt(self) -> Iterator[None]:
        """Submit what is missing. An attempt that fails does not count as having asked."""
        asked = self._state.asked
        with self._state.exclusive():
            try:
                if self._status in (JobStatus.INITIALIZING, JobStatus.ERROR):
                    self._call.tasks = self._workload.tasks(asked)
                    asked.update(task.key.partition("-")[0] for task in self._call.tasks)
                    self._state.dispatcher.start(self._call)
                    self._status = JobStatus.RUNNING
                yield
            except BaseException:
                self._status = JobStatus.ERROR
                for task in reversed(self._call.tasks):
                    digest, _, count = task.key.partition("-")
                    # A later call may have taken the next count, and then this one stays used.
                    if asked[digest] == int(count) + 1:
                        asked[digest] -= 1
                raise
