"""Whatever goes wrong at whichever job, the result is complete and nothing is paid for twice."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.providers import JobError
from qiskit_aer import AerError, AerSimulator
from qiskit_ibm_runtime import Batch, Estimator
from qiskit_ibm_runtime.api.exceptions import RequestsApiError
from qiskit_ibm_runtime.exceptions import (
    RuntimeInvalidStateError,
    RuntimeJobFailureError,
    RuntimeJobMaxTimeoutError,
    RuntimeJobTimeoutError,
)
from qiskit_ibm_runtime.fake_provider.local_runtime_job import LocalRuntimeJob

from qiskit_boolean_vqml import PackingEstimator, runtime_batch, runtime_session
from qiskit_boolean_vqml.runtime.cost import BudgetExceededError, Cost
from tests.runtime.fake_service import Api, remote_backend, throw

ANGLES = np.linspace(0, np.pi, 6)
SHOTS = 3 * 400
SETTINGS = {
    "precision": 0.05,
    "max_copies": 2,
    "max_circuits_per_job": 1,
    "backoff": 0,
    "seed": 0,
    "options": {"resilience_level": 0},
}
each_job = pytest.mark.parametrize("number", range(3))


def submit(estimator):
    circuit = QuantumCircuit(1)
    circuit.ry(2 * Parameter("a"), 0)
    return estimator.run([(circuit, "Z", ANGLES[:, None] / 2)])


def finish(job):
    values = job.result()[0].data.evs
    np.testing.assert_allclose(values, np.cos(ANGLES), atol=0.2)
    return values


def run(api, opener=runtime_batch, **settings):
    """Run three jobs of two copies each, as a new process would."""
    journal = api.folder.parent / "run.jsonl"
    with opener(remote_backend(api), journal=journal, **SETTINGS | settings) as device:
        finish(submit(device))
    return device.usage


@pytest.fixture
def api(tmp_path):
    return Api(tmp_path / "service")


@pytest.mark.parametrize(
    ("opener", "mode"), [(runtime_batch, "batch"), (runtime_session, "dedicated")]
)
def test_jobs_are_all_submitted_in_the_mode_before_any_is_awaited(api, opener, mode):
    usage = run(
        api,
        opener,
        max_time="1m",
        options={"environment": {"job_tags": ["mine"]}},
        max_circuits_per_job=2,
    )
    assert usage == Cost(circuits=6, jobs=3, shots=api.paid_shots)
    assert [event for event, _ in api.events] == ["submit", "accepted"] * 3 + ["poll"] * 3
    assert api.sessions == {"session-0": {"state": "closed", "mode": mode, "max_ttl": 60}}
    assert {job["session_id"] for job in api.jobs} == {"session-0"}
    assert all(job["tags"][0] == "mine" and len(job["tags"]) == 2 for job in api.jobs)


def test_a_fully_mitigated_job_is_read_after_reattaching(api):
    settings = {"options": {"resilience_level": 2}, "max_circuits_per_job": 99, "precision": 0.03}
    api.faults["poll", 0] = [throw(KeyboardInterrupt())]
    with pytest.raises(KeyboardInterrupt):
        run(api, **settings)
    assert run(api, **settings) == Cost()


def test_the_intent_is_on_disk_before_the_job_is_sent(api, tmp_path):
    seen = []
    api.faults["submit", 0] = [lambda: seen.append((tmp_path / "run.jsonl").read_text())]
    run(api)
    assert [json.loads(seen[0].splitlines()[-1])["tag"]] == api.jobs[0]["tags"]


@each_job
def test_a_failed_job_is_retried(api, number):
    api.faults["poll", number] = [lambda: api.set_status(number, "Failed")]
    assert run(api).jobs == 4
    assert api.paid_shots == SHOTS


def test_retries_are_bounded_and_back_off(api, monkeypatch):
    pauses = []
    monkeypatch.setattr(time, "sleep", pauses.append)
    for number in (0, 3, 4, 5):
        api.faults["poll", number] = [lambda number=number: api.set_status(number, "Failed")]
    with pytest.raises(RuntimeJobFailureError):
        run(api, backoff=0.5)
    assert pauses == [0.5, 1, 2]
    assert run(api).jobs == 1
    assert api.paid_shots == SHOTS


def test_a_retry_cannot_pass_the_budget(api):
    api.faults["poll", 0] = [lambda: api.set_status(0, "Failed")]
    with pytest.raises(BudgetExceededError):
        run(api, max_shots=SHOTS)
    assert len(api.jobs) == 3
    assert run(api, max_shots=SHOTS + 400).jobs == 1


@pytest.mark.parametrize(
    ("state", "error"),
    [
        ({}, RuntimeInvalidStateError),
        ({"reason": "Too long", "reason_code": 1305}, RuntimeJobMaxTimeoutError),
    ],
)
def test_a_cancelled_job_waits_for_a_rerun(api, state, error):
    api.faults["poll", 0] = [lambda: api.set_status(0, "Cancelled", **state)]
    with pytest.raises(error):
        run(api)
    assert len(api.jobs) == 3
    assert run(api).jobs == 1


@each_job
@pytest.mark.parametrize("event", ["submit", "accepted", "poll"])
def test_a_dropped_connection_is_ridden_out(api, number, event):
    api.faults[event, number] = [throw(RequestsApiError("reset")), throw(ConnectionError())]
    assert run(api).jobs == len(api.jobs) == 3


@each_job
def test_a_rerun_reattaches_after_the_connection_stays_down(api, number, tmp_path):
    api.faults["poll", number] = [throw(ConnectionError("token=secret"))] * 100
    with pytest.raises(ConnectionError):
        run(api)
    api.faults.clear()
    assert run(api, gap=0, max_copies=None) == Cost()
    assert api.paid_shots == SHOTS
    assert "secret" not in (tmp_path / "run.jsonl").read_text()


@each_job
@pytest.mark.parametrize("event", ["submit", "poll"])
def test_an_expired_session_is_reopened_once(api, number, event):
    api.faults[event, number] = [api.expire]
    run(api, runtime_session, max_time=90)
    assert api.paid_shots == SHOTS
    closed = {"state": "closed", "mode": "dedicated", "max_ttl": 90}
    assert list(api.sessions.values()) == [closed, closed]


def test_the_callers_own_batch_is_used_and_left_open(api):
    batch = Batch(remote_backend(api))
    with runtime_batch(batch, **SETTINGS) as device:
        finish(submit(device))
    assert {job["session_id"] for job in api.jobs} == {batch.session_id}
    assert api.sessions[batch.session_id]["state"] == "active"


@each_job
@pytest.mark.parametrize("event", ["submit", "accepted", "poll"])
def test_ctrl_c_loses_nothing(api, number, event):
    api.faults[event, number] = [throw(KeyboardInterrupt())]
    with pytest.raises(KeyboardInterrupt):
        run(api)
    run(api, max_shots=SHOTS)
    assert len(api.jobs) == 3


def test_ctrl_c_loses_nothing_within_one_estimator_even_without_a_journal(api):
    api.faults["poll", 1] = [throw(KeyboardInterrupt())]
    estimator = PackingEstimator(remote_backend(api), **SETTINGS)
    with pytest.raises(KeyboardInterrupt):
        submit(estimator).result()
    first = finish(submit(estimator))
    assert len(api.jobs) == 3
    assert (finish(submit(estimator)) != first).any()


KILLED = """
import os, pathlib, signal, sys
from tests.runtime.test_faults import Api, run
api = Api(pathlib.Path(sys.argv[1]))
def pause():
    print(flush=True)
    signal.pause()
api.faults[sys.argv[2], int(sys.argv[3])] = [pause]
run(api)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX signals")
@pytest.mark.parametrize(("event", "number"), [("accepted", 0), ("poll", 1), ("accepted", 2)])
def test_a_second_process_is_refused_until_the_first_is_killed(api, event, number):
    command = [sys.executable, "-c", KILLED, str(api.folder), event, str(number)]
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE) as first:
        try:
            assert first.stdout.readline()
            with pytest.raises(RuntimeError, match="in use by another process"):
                run(api)
        finally:
            first.send_signal(signal.SIGKILL)
    run(api)
    assert len(api.jobs) == 3


def test_a_journal_cut_anywhere_after_submission_is_completed_for_free(api, tmp_path):
    run(api)
    journal = tmp_path / "run.jsonl"
    whole = journal.read_bytes()
    ends = [index for index, byte in enumerate(whole) if byte == ord("\n")][-4:]
    for cut in [end + offset for end in ends for offset in (-20, 0, 1)]:
        journal.write_bytes(whole[:cut])
        assert run(api) == Cost()
        assert journal.read_bytes().startswith(whole[:cut])
        api.events.clear()
        run(api)
        assert api.events == []


@pytest.mark.parametrize("lost", ["2.json", "2.result"])
def test_work_that_the_service_has_deleted_is_run_again(api, lost):
    api.faults["poll", 2] = [throw(KeyboardInterrupt())]
    with pytest.raises(KeyboardInterrupt):
        run(api)
    (api.folder / lost).unlink()
    assert run(api).jobs == 1


def test_a_wait_can_time_out_and_go_on(api):
    job = submit(PackingEstimator(remote_backend(api), **SETTINGS))
    api.set_status(1, "Running")
    assert job.running()
    with pytest.raises(RuntimeJobTimeoutError):
        job.result(timeout=0)
    assert job.running()
    api.set_status(1, "Completed")
    assert job.done()
    finish(job)
    assert len(api.jobs) == 3


def test_cancelling_reaches_every_job(api):
    job = submit(PackingEstimator(remote_backend(api), **SETTINGS))
    job.cancel()
    assert job.cancelled()
    assert {each["state"]["status"] for each in api.jobs} == {"Cancelled"}
    with pytest.raises(JobError):
        job.result()


def test_a_local_failure_ends_the_wait_with_its_reason(monkeypatch):
    monkeypatch.setattr(AerSimulator, "run", lambda *_, **__: throw(AerError("no memory"))())
    estimator = PackingEstimator(AerSimulator(), **SETTINGS, max_retries=1)
    with pytest.raises(AerError, match="no memory"):
        submit(estimator).result(timeout=60)
    assert estimator.usage.jobs <= 6


@each_job
@pytest.mark.parametrize("error", [KeyboardInterrupt, RuntimeJobTimeoutError])
def test_a_broken_wait_keeps_finished_local_jobs(number, error, monkeypatch, tmp_path):
    faults = [lambda: None] * number + [throw(error())]
    result = LocalRuntimeJob.result
    monkeypatch.setattr(
        LocalRuntimeJob, "result", lambda job: (faults and faults.pop(0)()) or result(job)
    )
    settings = SETTINGS | {"journal": tmp_path / "run.jsonl"}
    with pytest.raises(error):
        submit(PackingEstimator(AerSimulator(), **settings)).result()
    estimator = PackingEstimator(AerSimulator(), **settings)
    finish(submit(estimator))
    assert estimator.usage == Cost()


def test_an_interruption_inside_one_local_job_keeps_the_others(tmp_path):
    faults = [throw(KeyboardInterrupt())]

    class Interrupted(AerSimulator):
        def run(self, *args, **kwargs):
            if faults:
                faults.pop()()
            return super().run(*args, **kwargs)

    settings = SETTINGS | {"journal": tmp_path / "run.jsonl"}
    with pytest.raises(KeyboardInterrupt):
        submit(PackingEstimator(Interrupted(), **settings)).result()
    estimator = PackingEstimator(Interrupted(), **settings)
    finish(submit(estimator))
    assert estimator.usage.jobs == 1


@pytest.fixture
def modes(monkeypatch):
    """The session of each job that reaches Runtime's estimator."""
    seen, run = [], Estimator.run
    monkeypatch.setattr(
        Estimator, "run", lambda self, pubs, **kw: seen.append(self.mode) or run(self, pubs, **kw)
    )
    return seen


def test_local_jobs_go_through_the_callers_own_batch(modes):
    backend = AerSimulator()
    batch = Batch(backend)
    finish(submit(PackingEstimator(batch, **SETTINGS)))
    assert modes == [batch] * 3
    assert Estimator(batch).backend() is backend


def test_a_local_session_that_ends_inside_its_block_is_replaced(modes):
    with runtime_session(AerSimulator(), **SETTINGS) as device:
        first = device.mode
        first.close()
        finish(submit(device))
    assert modes == [device.mode] * 3
    assert device.mode is not first
    with pytest.raises(RuntimeError, match="closed"):
        submit(PackingEstimator(device.mode, **SETTINGS))


def test_the_batch_is_closed_when_a_setting_is_refused(api):
    with pytest.raises(ValueError, match="gap"):
        run(api, gap=-1)
    assert api.sessions["session-0"]["state"] == "closed"
