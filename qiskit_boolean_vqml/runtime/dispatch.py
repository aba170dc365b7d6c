"""Submits packed jobs and awaits them, with retries, so that each copy is measured once."""

import math
import time
import uuid
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np
from qiskit.providers import JobStatus
from qiskit_ibm_runtime import Session
from qiskit_ibm_runtime.api.exceptions import ApiError
from qiskit_ibm_runtime.exceptions import (
    IBMApiError,
    IBMRuntimeError,
    RuntimeInvalidStateError,
    RuntimeJobFailureError,
    RuntimeJobMaxTimeoutError,
)
from qiskit_ibm_runtime.options_models import EstimatorOptions
from tqdm import tqdm

from ..transpiler.packing import Packer
from .connection import Connection
from .cost import BudgetExceededError, Cost
from .journal import Journal
from .packed_jobs import JobLimits, PackedJob, Task, pack, read_results

_SERVICE_ERRORS = (OSError, ApiError, IBMApiError, IBMRuntimeError, RuntimeJobFailureError)
# Someone cancelled the job, or it used up its QPU time and would do so again.
_FINAL_ERRORS = (RuntimeInvalidStateError, RuntimeJobMaxTimeoutError)
# A connection that held for this many seconds was working, so its loss starts a new count.
_HEALTHY_WAIT = 300
# Seconds that an interrupted call gives its local jobs. A second Ctrl-C cuts them short.
_GRACE = 10

T = TypeVar("T")


@dataclass
class Call:
    """The work of one ``run``. ``waiting`` holds each awaited job's tag and earlier failures."""

    tasks: list[Task]
    packer: Packer
    options: EstimatorOptions
    seed: int
    waiting: deque[tuple[str, int]] = field(default_factory=deque)


class _Sent(NamedTuple):
    job: Any
    mode: Session | None


@dataclass
class Dispatcher:
    """Submits and awaits jobs, writing each step to the journal before it relies on it."""

    connection: Connection
    journal: Journal
    limits: JobLimits
    max_shots: int | None
    max_retries: int
    backoff: float
    progress: bool | None
    usage: Cost = field(default_factory=Cost)
    _sent: dict[str, _Sent] = field(default_factory=dict)

    def sort(self, tasks: list[Task]) -> tuple[list[str], list[Task]]:
        """Return the open jobs that hold some of the tasks, and the tasks that are yet to send."""
        holder = {
            entry[0]: tag
            for tag, intent in self.journal.open.items()
            if tag in self._sent or self.connection.service is not None
            for entry in intent["copies"]
        }
        missing = [task for task in tasks if task.key not in self.journal.results]
        tags = dict.fromkeys(holder[task.key] for task in missing if task.key in holder)
        return list(tags), [task for task in missing if task.key not in holder]

    def start(self, call: Call) -> None:
        """Reattach to the jobs that an earlier attempt left, and submit the rest."""
        for tag in self.sort(call.tasks)[0]:
            self._reattach(tag)
        tags, unsent = self.sort(call.tasks)
        call.waiting = deque((tag, 0) for tag in tags)
        try:
            self._submit_all(call, unsent, failures=0)
        except BaseException:
            self._save_finished(call)
            raise

    def finish(self, call: Call, timeout: float | None) -> None:
        """Await the jobs. One that fails for good is reported once the others are recorded."""
        deadline = None if timeout is None else time.monotonic() + timeout
        errors: list[Exception] = []
        try:
            # Since `start`, another user of the journal may have written off one of the jobs.
            self._submit_all(call, self.sort(call.tasks)[1], failures=0)
            with self._bar("Waiting", len(call.waiting)) as bar:
                while call.waiting:
                    tag, failures = call.waiting[0]
                    error = self._await(tag, deadline)
                    call.waiting.popleft()
                    if error is None:
                        bar.update()
                    elif errors or failures >= self.max_retries or isinstance(error, _FINAL_ERRORS):
                        errors.append(error)
                    else:
                        self._pause(failures)
                        try:
                            self._submit_all(call, self.sort(call.tasks)[1], failures + 1)
                        except BudgetExceededError as refusal:
                            errors.append(refusal)
        except BaseException:
            self._save_finished(call, deadline or math.inf)
            raise
        if errors:
            errors[0].add_note("Finished jobs are kept: running again submits only the rest.")
            raise errors[0]

    def status(self, call: Call) -> JobStatus:
        """Sum up the states of the awaited jobs."""
        states = {sent.job.status() for tag, _ in [*call.waiting] if (sent := self._sent.get(tag))}
        if states - {"DONE", "ERROR", "CANCELLED"}:
            return JobStatus.RUNNING
        return JobStatus.ERROR if states - {"DONE"} else JobStatus.DONE

    def cancel(self, call: Call) -> None:
        """Cancel the awaited jobs that have not ended."""
        for tag, _ in call.waiting:
            if tag in self._sent:
                with suppress(RuntimeInvalidStateError):
                    self._sent[tag].job.cancel()

    def _submit_all(self, call: Call, tasks: list[Task], failures: int) -> None:
        if not tasks:
            return
        self.connection.check_open()
        jobs = pack(tasks, call.packer, self.limits)
        needed = sum(job.cost.shots for job in jobs)
        if self.max_shots is not None and self.journal.shots + needed > self.max_shots:
            raise BudgetExceededError(
                f"This work needs {needed:,} shots and {self.journal.shots:,} are spent, which "
                f"passes max_shots={self.max_shots:,}, so it was not submitted. Raise max_shots or "
                "ask for less precision; with a journal, a rerun keeps the finished work."
            )
        with self._bar("Submitting", len(jobs)) as bar:
            for job in jobs:
                call.waiting.append((self._submit(call, job), failures))
                bar.update()

    def _submit(self, call: Call, packed: PackedJob) -> str:
        pubs, entries = packed.build(call.packer)
        tag = f"vqml-{uuid.uuid4().hex[:18]}"
        options = call.options.model_copy(deep=True)
        options.environment.job_tags = [*options.environment.job_tags, tag]
        seeds = np.random.SeedSequence([call.seed, packed.position])
        options.simulator.seed_simulator = int(seeds.generate_state(1)[0] >> 1)
        self.journal.record_intent(tag, packed.cost, packed.shot_cost.shots, entries)
        for attempt in range(self.max_retries + 1):
            mode = self.connection.mode
            try:
                job = self.connection.submit(
                    pubs, packed.qubits, options, packed.shot_cost.precision
                )
            except BaseException as error:
                job = self._after_failed_submit(tag, error, attempt)
            if job is not None:
                break
        self.usage += packed.cost
        self._sent[tag] = _Sent(job, mode)
        self.journal.record_job(tag, job.job_id())
        return tag

    def _after_failed_submit(self, tag: str, error: BaseException, attempt: int) -> Any | None:
        """Return the job if it arrived after all, return None to try again, or raise."""
        if not isinstance(error, _SERVICE_ERRORS):
            # After Ctrl-C the service may have the job, so the intent stays open for a rerun.
            if isinstance(error, Exception) or self.connection.service is None:
                self.journal.record_loss(tag, reached_device=False)
            raise error
        self._pause(attempt)
        job = self._persist(lambda: self.connection.find(tag, None))
        if job is None:
            if attempt == self.max_retries:
                self.journal.record_loss(tag, reached_device=False)
                raise error
            self._persist(lambda: self.connection.renew(self.connection.mode, error))
        return job

    def _reattach(self, tag: str) -> None:
        job_id = self.journal.open[tag].get("job_id")
        sent = self._sent.pop(tag, None)
        job = sent.job if sent else self._persist(lambda: self.connection.find(tag, job_id))
        if job is None or self._persist(job.status) in ("ERROR", "CANCELLED"):
            self.journal.record_loss(tag, reached_device=job is not None or job_id is not None)
        else:
            self._sent[tag] = sent or _Sent(job, None)

    def _await(self, tag: str, deadline: float | None) -> Exception | None:
        """Record how a job ends, and return its error if it failed."""
        if tag not in self.journal.open:
            return None
        job, mode = self._sent[tag]

        def outcome() -> Any:
            if deadline is not None:
                job.wait_for_final_state(timeout=max(0, deadline - time.monotonic()))
            try:
                # The service deletes results: a private job's once read, any other's in time.
                return job.result() or RuntimeJobFailureError("The job's result has been deleted.")
            except Exception as error:
                failed = isinstance(error, (RuntimeJobFailureError, *_FINAL_ERRORS))
                deleted = getattr(error, "status_code", None) == 404
                if failed or deleted or job.status() in ("ERROR", "CANCELLED"):
                    return error
                raise

        result = self._persist(outcome)
        if not isinstance(result, Exception):
            self._record(tag, result)
            return None
        self.journal.record_loss(tag, reached_device=True)
        del self._sent[tag]
        self._persist(lambda: self.connection.renew(mode, result))
        return result

    def _record(self, tag: str, result: Any) -> None:
        intent = self.journal.open[tag]
        self.journal.record_result(tag, read_results(result, intent["copies"], intent["shots"]))
        del self._sent[tag]

    def _save_finished(self, call: Call, latest: float = math.inf) -> None:
        """On the way out, record the local jobs that finish soon, as no rerun can find them."""
        if self.connection.service is None:
            deadline = min(time.monotonic() + _GRACE, latest)
            for tag, _ in call.waiting:
                with suppress(Exception):
                    job = self._sent[tag].job
                    job.wait_for_final_state(timeout=max(0, deadline - time.monotonic()))
                    # A job that was itself interrupted would raise that again.
                    if job.status() == "DONE":
                        self._record(tag, job.result())

    def _persist(self, request: Callable[[], T]) -> T:
        """Repeat a request that costs nothing until the connection is back, within bounds."""
        attempt = 0
        while True:
            started = time.monotonic()
            try:
                return request()
            except _SERVICE_ERRORS:
                if time.monotonic() - started > _HEALTHY_WAIT:
                    attempt = 0
                if attempt == self.max_retries:
                    raise
            self._pause(attempt)
            attempt += 1

    def _pause(self, attempt: int) -> None:
        time.sleep(self.backoff * 2 ** min(attempt, 8))

    def _bar(self, description: str, total: int) -> tqdm:
        automatic = self.progress is None
        return tqdm(
            desc=description,
            total=total,
            unit="job",
            leave=False,
            delay=2 if automatic else 0,
            disable=None if automatic else not self.progress,
        )
