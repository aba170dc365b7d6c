"""The job that a ``PackingEstimator`` returns."""

import threading
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from qiskit.primitives import BasePrimitiveJob
from qiskit.providers import JobError, JobStatus

from .calls import Work
from .dispatch import Call, Dispatcher
from .estimates import Measurement


@dataclass
class RunState:
    """What the calls of one estimator share. ``asked`` counts the requests for each result."""

    dispatcher: Dispatcher
    asked: Counter[int | str] = field(default_factory=Counter)
    _lock: threading.RLock = field(default_factory=threading.RLock)

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Keep out other threads, and other processes that use the journal."""
        with self._lock, self.dispatcher.journal.locked():
            yield


class PackingJob(BasePrimitiveJob[Any, JobStatus]):
    """All the Runtime jobs of one call. They are submitted at once, and awaited by ``result``.

    Waiting happens in the caller's thread, so Ctrl-C stops it and nothing is submitted afterwards.
    """

    def __init__(
        self, state: RunState, work: Work, call: Call, finish: Callable[[Measurement], Any]
    ) -> None:
        super().__init__(str(uuid.uuid4()))
        self._state, self._work, self._call, self._finish = state, work, call, finish
        self._measurement: Measurement | None = None
        self._result: Any = None
        self._status = JobStatus.INITIALIZING
        with self._attempt():
            pass

    def result(self, timeout: float | None = None) -> Any:
        """Wait for the results, retrying what fails.

        After a timeout, an interruption or an error, calling it again goes on from there.

        Args:
            timeout: Seconds to wait before raising ``RuntimeJobTimeoutError``.
        """
        if self._status is JobStatus.CANCELLED:
            raise JobError("The job was cancelled.")
        if self._measurement is None:
            with self._attempt():
                self._state.dispatcher.finish(self._call, timeout)
                journal = self._state.dispatcher.journal
                self._measurement = self._work.collect(journal, self._call.keys)
                self._status = JobStatus.DONE
        if self._result is None:
            self._result = self._finish(self._measurement)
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
        if self._measurement is None:
            self._status = JobStatus.CANCELLED
            self._state.dispatcher.cancel(self._call)

    @contextmanager
    def _attempt(self) -> Iterator[None]:
        """Submit what is missing. An attempt that fails does not count as having asked."""
        asked = self._state.asked
        with self._state.exclusive():
            try:
                if self._status in (JobStatus.INITIALIZING, JobStatus.ERROR):
                    self._call.keys = self._work.ask(asked)
                    self._state.dispatcher.start(self._call)
                    self._status = JobStatus.RUNNING
                yield
            except BaseException as error:
                self._status = JobStatus.ERROR
                self._work.take_back(asked, self._call.keys)
                if isinstance(error, KeyboardInterrupt):
                    self._state.dispatcher.interrupt()
                raise
