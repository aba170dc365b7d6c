"""Submits packed jobs and awaits them, with retries, so that each copy is measured once."""

import math
import time
import uuid
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from qiskit.providers import JobStatus
from qiskit_ibm_runtime import Batch, Session
from qiskit_ibm_runtime.exceptions import (
    RuntimeInvalidStateError,
    RuntimeJobFailureError,
    RuntimeJobMaxTimeoutError,
)
from tqdm import tqdm

from . import format_1
from .connection import (
    SERVICE_ERRORS,
    Connection,
    SessionExpiredError,
    billed_seconds,
    http_status,
    may_pass,
)
from .cost import Budget, BudgetExceededError, Cost, describe
from .journal import Journal
from .packed_jobs import PackedJob, total_cost
from .planning import Plan
from .samplers import LocalSampler, PackedPub, join_lanes, split_lanes

_JOB_ERRORS = (RuntimeJobFailureError, RuntimeInvalidStateError, RuntimeJobMaxTimeoutError)
# A job is stopped if it runs for twice its estimate and this many seconds more,
_SPARE_SECONDS = 10
# or for this many times what is left of its call's seconds. `max_seconds` must leave that room.
_OVERRUN = 1.25


@dataclass
class Call:
    """The work of one ``run``.

    Attributes:
        plan: Its copies.
        budget: The most that it may spend, retries included.
        seed: Fixes local shot noise.
        keys: The journal's name for each copy.
        waiting: Each awaited job's tag, and how often its work has failed before.
        spent: What its jobs have cost.
    """

    plan: Plan
    budget: Budget
    seed: int
    keys: list[int] = field(default_factory=list)
    waiting: deque[tuple[str, int]] = field(default_factory=deque)
    spent: Cost = field(default_factory=Cost)


class _Sent(NamedTuple):
    job: Any
    mode: Session | None = None


class _Failure(NamedTuple):
    error: Exception
    may_pass: bool
    correction: Cost = Cost()


@dataclass
class Dispatcher:
    """Submits and awaits jobs, writing each step to the journal before it relies on it."""

    connection: Connection
    sampler: LocalSampler
    journal: Journal
    budget: Budget
    progress: bool | None
    usage: Cost = field(default_factory=Cost)
    _sent: dict[str, _Sent] = field(default_factory=dict)
    _estimated: dict[str, Cost] = field(default_factory=dict)  # the estimates that `usage` holds

    def sort(self, keys: list[int]) -> tuple[list[str], np.ndarray]:
        """Return the open jobs that hold some of the copies, and a mask of those yet to send."""
        results = self.journal.results
        holder = self.journal.holders() if self.connection.service is not None else {}
        tags = dict.fromkeys(holder[key] for key in holder.keys() & keys if key not in results)
        in_order = [tag for tag in self.journal.open if tag in tags]
        return in_order, np.array([key not in results and key not in holder for key in keys], bool)

    def start(self, call: Call) -> None:
        """Reattach to the jobs that an earlier attempt left, and submit the rest."""
        for tag in self.sort(call.keys)[0]:
            self._reattach(tag)
        call.waiting = deque((tag, 0) for tag in self.sort(call.keys)[0])
        self._submit_all(call, failures=0)

    def settle(self, tag: str) -> None:
        """Wait for a job of an earlier run, and record how it ends."""
        self._reattach(tag)
        self._await(tag, None)

    def finish(self, call: Call, timeout: float | None) -> None:
        """Await the jobs. One that fails for good is reported once the others are recorded."""
        deadline = None if timeout is None else time.monotonic() + timeout
        errors: list[Exception] = []
        # Since `start`, another user of the journal may have written off one of the jobs.
        self._submit_all(call, failures=0)
        with self._bar("Waiting", len(call.waiting)) as bar:
            while call.waiting:
                tag, failures = call.waiting[0]
                failure = self._await(tag, deadline)
                call.waiting.popleft()
                if failure is None:
                    bar.update()
                elif errors or failures >= self.connection.max_retries or not failure.may_pass:
                    errors.append(failure.error)
                else:
                    call.spent += failure.correction
                    self.connection.pause(failures)
                    try:
                        self._submit_all(call, failures + 1)
                    except (BudgetExceededError, SessionExpiredError) as refusal:
                        errors.append(refusal)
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
        self.connection.mode_has_jobs = False
        for tag, _ in call.waiting:
            if tag in self._sent:
                with suppress(RuntimeInvalidStateError):
                    self._sent[tag].job.cancel()

    def interrupt(self) -> None:
        """Cancel the jobs that are queued in a session, which they would keep open and billed."""
        for tag, (job, mode) in [*self._sent.items()]:
            with suppress(*SERVICE_ERRORS):
                if (
                    mode
                    and not isinstance(mode, Batch)
                    and job.status() in ("INITIALIZING", "QUEUED")
                ):
                    job.cancel()
                    self._write_off(tag, 0)

    def fetch_bills(self) -> None:
        """Record the time of the jobs that the service had not counted when they ended."""
        with suppress(*SERVICE_ERRORS):
            for tag, intent in [*self.journal.unbilled.items()]:
                job = self.connection.find(tag, intent["job_id"])
                seconds = intent["cost"]["seconds"] if job is None else billed_seconds(job)
                if seconds is None:  # then later ones are not counted either
                    break
                self.journal.record_usage(tag, seconds)
                self._charge(tag, seconds, "has_failed" in intent)

    def _submit_all(self, call: Call, failures: int) -> None:
        if not (jobs := call.plan.jobs(self.sort(call.keys)[1])):
            return
        self.connection.check_open()
        self._check_budgets(call, total_cost(jobs))
        with self._bar("Submitting", len(jobs)) as bar:
            for job in jobs:
                self._submit(call, job, failures)
                bar.update()

    def _check_budgets(self, call: Call, needed: Cost) -> None:
        self.fetch_bills()
        most, remedy = needed, "Raise that limit, or ask for less"
        if self.connection.service is not None and self.budget.seconds is not None:
            most += Cost(seconds=(_OVERRUN - 1) * needed.seconds)
            remedy = f"A quarter is added to spare, as a job that is stopped is lost. {remedy}"
        if self.connection.service is not None and self.budget.passed_by(self.journal.spent + most):
            for tag in self.journal.open.keys() - dict(call.waiting):  # they may be cancelled
                self._reattach(tag)
        repeat = "Repeat the call with the same budget, as another would plan other work"
        for budget, spent, cost, advice in (
            (self.budget, self.journal.spent, most, remedy),
            (call.budget, call.spent, needed, repeat),
        ):
            if limit := budget.passed_by(spent + cost):
                raise BudgetExceededError(
                    f"This work needs {describe(cost)}, and {describe(spent)} are spent, which "
                    f"passes {limit}, so it was not submitted. {advice}; with a journal, a rerun "
                    "keeps the finished work.",
                    cost,
                )

    def _submit(self, call: Call, packed: PackedJob, failures: int) -> None:
        pubs, held = packed.pubs()
        settings, tag = packed.copies.settings, f"vqml-{uuid.uuid4().hex[:18]}"
        twirls = settings.twirls(packed.shots)[0]
        keys = [np.array([call.keys[copy] for copy in part.tolist()], "<u8") for part in held]
        left = (
            math.inf if (most := self.budget.seconds) is None else most - self.journal.spent.seconds
        )
        sampler_pubs, layout = ([], []) if self.connection.service is None else join_lanes(pubs)
        self.journal.record_intent(tag, packed.cost, packed.shots, twirls, pubs, keys, layout)
        if self.connection.service is None:
            seed = np.random.SeedSequence([call.seed, int(packed.chosen[0])]).generate_state(1)
            self._run_locally(tag, pubs, packed, int(seed[0]))
            call.spent += packed.cost
            return
        if call.budget.seconds is not None:  # a job that is cut short is billed and gives nothing
            left = min(left, _OVERRUN * (call.budget.seconds - call.spent.seconds))
        usual = settings.max_execution_time or 2 * packed.cost.seconds + _SPARE_SECONDS
        seconds = math.ceil(min(usual, left))
        options = settings.sampler_options(packed.shots, twirls, tag, seconds)
        job, attempt = None, 0
        while job is None:
            mode = self.connection.mode
            try:
                job = self.connection.submit(sampler_pubs, packed.shots, options)
            except Exception as error:  # after Ctrl-C the intent stays open, for a rerun to look up
                job, attempt = self._after_failed_submit(tag, error, attempt), attempt + 1
        self.usage += packed.cost
        call.spent += packed.cost
        self._sent[tag], self._estimated[tag] = _Sent(job, mode), packed.cost
        self.journal.record_job(tag, job.job_id())
        call.waiting.append((tag, failures))

    def _run_locally(self, tag: str, pubs: list[PackedPub], packed: PackedJob, seed: int) -> None:
        attempt = 0
        try:
            while True:
                try:
                    bits = self.sampler(pubs, packed.shots, seed)
                    break
                except Exception as error:
                    is_last = attempt == self.connection.max_retries or not self.sampler.is_free
                    if is_last or isinstance(error, ValueError):
                        raise
                attempt += 1
        except BaseException:
            self.journal.record_loss(tag, reached_device=not self.sampler.is_free)
            raise
        self.usage += packed.cost
        self.journal.record_bits(tag, bits, None)

    def _after_failed_submit(self, tag: str, error: Exception, attempt: int) -> Any | None:
        """Return the job if it arrived after all, return None to try again, or raise."""
        connection, status = self.connection, http_status(error)
        if may_repeat := connection.may_repeat(error, attempt):
            connection.pause(attempt)
        is_refused = status is None or 400 <= status < 500
        if not is_refused and (job := connection.persist(lambda: connection.find(tag, None))):
            return job
        if may_repeat:
            return None
        try:
            is_expiry = isinstance(error, SERVICE_ERRORS) and connection.has_ended(connection.mode)
            if not is_expiry or attempt > connection.max_retries:
                raise error
            connection.renew(connection.mode)
        except Exception:
            self.journal.record_loss(tag, reached_device=False)
            raise
        return None

    def _reattach(self, tag: str) -> None:
        job_id, persist = self.journal.open[tag].get("job_id"), self.connection.persist
        if tag not in self._sent:
            if (job := persist(lambda: self.connection.find(tag, job_id))) is None:
                self.journal.record_loss(tag, reached_device=job_id is not None)
                return
            self._sent[tag] = _Sent(job)
        if persist(self._sent[tag].job.status) in ("ERROR", "CANCELLED"):
            self._write_off(tag, billed_seconds(self._sent[tag].job))

    def _await(self, tag: str, deadline: float | None) -> _Failure | None:
        """Record how a job ends, and return its failure if it had one."""
        if tag not in self.journal.open:
            return None
        job, mode = self._sent[tag]
        deleted = RuntimeJobFailureError("The service has deleted the job's result.")

        def outcome() -> Any:
            if deadline is not None:
                job.wait_for_final_state(timeout=max(0, deadline - time.monotonic()))
            try:
                # The service deletes results: a private job's once read, any other's in time.
                return job.result() or deleted
            except _JOB_ERRORS as error:
                return error
            except SERVICE_ERRORS as error:
                if http_status(error) == 404:
                    return deleted
                raise

        result, intent = self.connection.persist(outcome), self.journal.open[tag]
        seconds = billed_seconds(job)
        if not isinstance(result, Exception):
            if "copies" in intent:
                values = format_1.read_job(result, intent["copies"], intent["shots"])
                self.journal.record_values(tag, values)
            else:
                bits = split_lanes(result, intent["layout"], intent["shots"])
                self.journal.record_bits(tag, bits, seconds)
                self._charge(tag, seconds, has_failed=False)
            del self._sent[tag]
            return None
        # The service cancels or fails the jobs that are queued when their session ends.
        has_run = seconds or result is deleted or isinstance(result, RuntimeJobMaxTimeoutError)
        if seconds is None and isinstance(result, RuntimeJobFailureError):
            has_run = has_run or not may_pass(result)
        if has_run or not self.connection.has_expired(mode):
            return _Failure(result, may_pass(result), self._write_off(tag, seconds))
        refund = self._write_off(tag, 0)
        try:
            self.connection.renew(mode)
        except RuntimeError as error:
            return _Failure(error, False)
        return _Failure(result, True, refund)

    def _charge(self, tag: str, seconds: float | None, has_failed: bool) -> Cost:
        """Put a job's bill in place of its estimate in `usage`, and return the difference."""
        if seconds is None or tag not in self._estimated:
            return Cost()
        self.usage += (change := self._estimated.pop(tag).correction(seconds, has_failed))
        return change

    def _write_off(self, tag: str, seconds: float | None) -> Cost:
        """Record that a job gives no result, and return what its bill changes."""
        del self._sent[tag]
        self.journal.record_loss(tag, reached_device=seconds != 0, seconds=seconds)
        return self._charge(tag, seconds, has_failed=True)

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
