"""Whatever goes wrong at whichever job, the result is complete and nothing is paid for twice."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import requests
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.providers import JobError
from qiskit_aer import AerError, AerSimulator
from qiskit_ibm_runtime import Batch, Session
from qiskit_ibm_runtime.api.exceptions import RequestsApiError
from qiskit_ibm_runtime.exceptions import (
    IBMNotAuthorizedError,
    IBMRuntimeError,
    RuntimeInvalidStateError,
    RuntimeJobFailureError,
    RuntimeJobMaxTimeoutError,
    RuntimeJobTimeoutError,
)
from qiskit_ibm_runtime.fake_provider import FakeLimaV2

from qiskit_boolean_vqml import (
    PackingEstimator,
    SessionExpiredError,
    runtime_batch,
    runtime_session,
)
from qiskit_boolean_vqml.runtime.cost import BudgetExceededError, Cost
from qiskit_boolean_vqml.runtime.estimates import Measurement
from tests.runtime.fake_service import SECONDS_PER_JOB, Api, Service, remote_backend, throw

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
    assert usage.seconds == 3 * SECONDS_PER_JOB
    assert all(2 < job["limit"] < 20 for job in api.jobs)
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


def test_retries_are_bounded_and_back_off(api, clock):
    for number in (0, 3, 4, 5):
        api.faults["poll", number] = [lambda number=number: api.set_status(number, "Failed")]
    with pytest.raises(RuntimeJobFailureError):
        run(api, backoff=0.5, max_jobs_per_minute=9)
    assert clock.pauses == [0.5, 1, 2]
    assert run(api).jobs == 1
    assert api.paid_shots == SHOTS


def test_a_retry_cannot_pass_the_budget(api):
    api.faults["poll", 0] = [lambda: api.set_status(0, "Failed", reason="", reason_code=9999)]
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
@pytest.mark.parametrize("status", ["Failed", "Cancelled"])
def test_what_expiry_ends_is_resubmitted_in_a_session_that_may_be_renewed(
    api, number, event, status
):
    api.faults[event, number] = [lambda: api.expire(status)]
    usage = run(api, runtime_session, max_time=90, max_renewals=1)
    assert api.paid_shots == usage.shots == SHOTS
    closed = {"state": "closed", "mode": "dedicated", "max_ttl": 90}
    assert list(api.sessions.values()) == [closed, closed]


def test_a_batch_without_a_cap_is_renewed(api):
    api.faults["poll", 1] = [lambda: api.expire("Cancelled")]
    run(api, max_shots=SHOTS)
    assert (api.paid_shots, len(api.sessions)) == (SHOTS, 2)


@pytest.mark.parametrize("event", ["submit", "poll"])
@pytest.mark.parametrize(
    "opener",
    [
        runtime_session,
        lambda backend, **settings: runtime_batch(backend, max_time="10m", **settings),
        lambda backend, **settings: runtime_batch(Batch(backend), **settings),
        lambda backend, **settings: runtime_session(Session(backend), **settings),
    ],
)
def test_nothing_else_is_renewed_and_a_rerun_pays_for_the_rest(api, opener, event):
    api.faults[event, 1] = [api.expire]
    with pytest.raises(SessionExpiredError):
        run(api, opener)
    assert len(api.sessions) == 1
    run(api)
    assert api.paid_shots == SHOTS


def test_a_budget_in_seconds_caps_the_session_and_each_job_and_counts_the_services_usage(api):
    run(api, runtime_session, max_seconds=10)
    assert api.sessions["session-0"]["max_ttl"] == 10
    assert all(2 < job["limit"] <= 10 for job in api.jobs)
    # The estimates come to 6.3 seconds, but the service counted 9.
    with pytest.raises(BudgetExceededError, match=r"9.00 seconds are spent.*max_seconds=14"):
        run(api, max_seconds=14, precision=0.051)


def test_usage_that_the_service_counts_late_still_binds_the_budget(api):
    api.is_slow_to_bill = True
    api.faults["poll", 2] = [lambda: api.events.remove(("bill", "0"))]  # pending once more
    assert run(api, max_seconds=10).seconds < 7
    with pytest.raises(BudgetExceededError, match=r"9.00 seconds are spent"):
        run(api, max_seconds=15, precision=0.051)


def test_no_limit_of_a_job_or_session_passes_what_max_seconds_leaves(api):
    run(api)
    options = SETTINGS["options"] | {"max_execution_time": 600}
    run(api, runtime_session, max_seconds=20, precision=0.051, options=options)
    assert api.sessions["session-1"]["max_ttl"] == 11
    assert max(job["limit"] for job in api.jobs[3:]) == 11


def test_a_job_that_max_seconds_would_be_likely_to_stop_is_not_sent(api):
    with pytest.raises(BudgetExceededError, match="to spare") as refusal:
        run(api, max_seconds=6.5)
    assert not api.jobs
    run(api, max_seconds=refusal.value.needed.seconds)


def test_usage_counts_late_bills_by_the_end(api):
    api.is_slow_to_bill = True
    assert run(api).seconds == pytest.approx(3 * SECONDS_PER_JOB)


def test_cancelled_work_leaves_its_budget_to_other_work(api, tmp_path):
    settings = SETTINGS | {"journal": tmp_path / "run.jsonl", "precision": 0.051}
    submit(PackingEstimator(remote_backend(api), **settings)).cancel()
    assert run(api, max_shots=SHOTS).shots == SHOTS


@pytest.mark.parametrize("is_late", [False, True])
def test_a_job_that_is_not_billed_takes_nothing_from_the_budget(api, is_late):
    api.is_slow_to_bill = is_late
    api.faults["poll", 0] = [lambda: api.set_status(0, "Failed")]
    api.faults["poll", 1] = [lambda: api.set_status(1, "Cancelled")]
    with pytest.raises(RuntimeInvalidStateError):
        run(api, max_shots=SHOTS)
    run(api, max_shots=SHOTS)
    assert api.paid_shots == SHOTS


def test_a_rehearsal_on_a_simulator_leaves_the_real_budget_whole(api, tmp_path):
    rehearsal = SETTINGS | {"journal": tmp_path / "run.jsonl", "max_shots": SHOTS}
    finish(submit(PackingEstimator(FakeLimaV2(), **rehearsal)))
    assert run(api, max_shots=SHOTS).shots == SHOTS


@pytest.mark.parametrize(
    ("event", "error"), [("poll", RuntimeInvalidStateError), ("submit", SessionExpiredError)]
)
def test_a_batch_that_someone_cancels_stays_cancelled(api, event, error):
    api.faults[event, 1] = [lambda: api.cancel_session("session-0")]
    with pytest.raises(error):
        run(api)
    assert len(api.sessions) == 1 and len(api.jobs) <= 3


def test_a_batch_that_was_closed_for_being_unused_is_replaced(api):
    api.faults["submit", 0] = [lambda: api.close_session("session-0")]
    assert run(api).shots == SHOTS


def test_a_rejected_key_is_reported_at_once(api):
    def reject():
        response = requests.Response()
        response.status_code = 401
        try:
            response.raise_for_status()
        except requests.HTTPError as error:
            raise IBMNotAuthorizedError("no") from error

    api.faults["submit", 0] = [reject] * 9
    with pytest.raises(IBMNotAuthorizedError):
        run(api)
    assert api.events == [("submit", 0)]


def test_ctrl_c_while_errors_are_worked_out_loses_nothing(api, monkeypatch):
    job = submit(PackingEstimator(remote_backend(api), **SETTINGS))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Measurement, "variances", lambda *_: throw(KeyboardInterrupt())())
        job.result()
    finish(job)
    assert len(api.jobs) == 3


@pytest.mark.parametrize(("has_expired", "is_late"), [(False, False), (True, False), (True, True)])
def test_an_invalid_job_is_sent_once(api, has_expired, is_late):
    api.is_slow_to_bill = is_late

    def fail():
        api.set_status(2, "Failed", reason="Invalid", reason_code=1002)
        if has_expired:
            api.expire()

    api.faults["poll", 2] = [fail]
    with pytest.raises(RuntimeJobFailureError, match="1002"):
        run(api)
    assert len(api.jobs) == 3


def test_the_services_own_fault_is_retried(api):
    api.faults["poll", 0] = [
        lambda: api.set_status(0, "Failed", reason="Internal", reason_code=9999)
    ]
    assert run(api).jobs == 4


@pytest.mark.parametrize("status", [400, 401, 403, 409])
def test_a_refusal_is_not_repeated(api, status):
    api.faults["submit", 0] = [throw(RequestsApiError("no", status))] * 9
    with pytest.raises(IBMRuntimeError):
        run(api)
    assert (api.events, len(api.sessions)) == ([("submit", 0)], 1)


@pytest.mark.parametrize(
    ("event", "status"), [("submit", 429), ("submit", 503), ("poll", 429), ("poll", 502)]
)
def test_ten_minutes_of_refusals_are_waited_out(api, clock, event, status):
    def refuse():
        if clock.now < 600:
            raise RequestsApiError("later", status)

    api.faults[event, 1] = [refuse] * 100
    assert run(api, backoff=1).jobs == len(api.jobs) == 3


def test_at_most_five_jobs_are_created_in_any_minute(api, clock):
    times, backend = [], remote_backend(api)
    api.faults = {("submit", number): [lambda: times.append(clock.now)] for number in range(12)}
    for _ in range(4):  # estimators of one account share its rate
        finish(submit(PackingEstimator(backend, **SETTINGS)))
    assert min(np.subtract(times[5:], times[:-5])) >= 60
    assert times[4] == 0 and times[-1] < 130


def test_jobs_stay_on_the_backends_instance(tmp_path):
    paid, free = Api(tmp_path / "paid", "paid"), Api(tmp_path / "free", "free")
    settings = SETTINGS | {"journal": tmp_path / "run.jsonl"}
    free.faults["accepted", 1] = [throw(KeyboardInterrupt())]
    with pytest.raises(KeyboardInterrupt):
        submit(PackingEstimator(Service(paid, free).backend("manila", "free"), **settings))
    finish(submit(PackingEstimator(Service(paid, free).backend("manila", "free"), **settings)))
    assert (len(paid.jobs), len(free.jobs)) == (0, 3)
    assert {job["session_id"] for job in free.jobs} == {None}


@pytest.mark.parametrize("is_waiting", [True, False])
def test_ctrl_c_cancels_a_sessions_queued_jobs(api, is_waiting):
    api.is_stalled = True
    with (
        pytest.raises(KeyboardInterrupt),
        runtime_session(remote_backend(api), **SETTINGS) as device,
    ):
        job = submit(device)
        api.set_status(0, "Running")
        if is_waiting:
            api.faults["poll", 0] = [throw(KeyboardInterrupt())]
            job.result()
        raise KeyboardInterrupt
    assert [job["state"]["status"] for job in api.jobs] == ["Running", "Cancelled", "Cancelled"]


def test_new_work_leaves_alone_a_qubit_that_has_become_faulty(api):
    def used():
        circuit = api.programs[-1].items[0].circuit
        return {circuit.find_bit(q).index for gate in circuit for q in gate.qubits}

    device = PackingEstimator(remote_backend(api), **SETTINGS)
    finish(submit(device))
    for qubit in (before := used()):
        entry = api.properties["qubits"][qubit][0] | {"name": "operational", "unit": "", "value": 0}
        api.properties["qubits"][qubit].append(entry)
    finish(submit(device))
    assert used().isdisjoint(before)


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


def test_a_local_failure_is_raised_with_its_reason(monkeypatch):
    monkeypatch.setattr(AerSimulator, "run", lambda *_, **__: throw(AerError("no memory"))())
    estimator = PackingEstimator(AerSimulator(), **SETTINGS, max_retries=1)
    with pytest.raises(AerError, match="no memory"):
        submit(estimator).result(timeout=60)


def test_an_interruption_inside_one_local_job_keeps_the_earlier_ones(tmp_path):
    faults = [lambda: None, throw(KeyboardInterrupt())]

    class Interrupted(AerSimulator):
        def run(self, *args, **kwargs):
            if faults:
                faults.pop(0)()
            return super().run(*args, **kwargs)

    settings = SETTINGS | {"journal": tmp_path / "run.jsonl", "max_circuits_per_job": 1}
    with pytest.raises(KeyboardInterrupt):
        submit(PackingEstimator(Interrupted(), **settings)).result()
    estimator = PackingEstimator(Interrupted(), **settings)
    finish(submit(estimator))
    assert estimator.usage.jobs == 2


def test_the_batch_is_closed_when_a_setting_is_refused(api):
    with pytest.raises(ValueError, match="gap"):
        run(api, gap=-1)
    assert api.sessions["session-0"]["state"] == "closed"


def test_a_batch_left_idle_after_its_jobs_were_cancelled_is_replaced(api):
    with runtime_batch(remote_backend(api), **SETTINGS) as device:
        submit(device).cancel()
        api.close_session("session-0")
        finish(submit(device))
    assert api.paid_shots == SHOTS
