"""Runtime's own client classes over an in-process stand-in for the service's web API.

Jobs and results are encoded and decoded as they would be on the wire, run on Aer, and kept in
a folder, so that they outlive the process that submitted them. Nothing opens a connection.
"""

import json
from datetime import datetime, timedelta

from ibm_quantum_schemas.common import CompressedTensorModel
from ibm_quantum_schemas.executor.version_2_0 import QuantumProgramResultModel
from qiskit_aer import AerSimulator
from qiskit_ibm_runtime import IBMBackend, QiskitRuntimeService, RuntimeJobV2
from qiskit_ibm_runtime.api.exceptions import RequestsApiError
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from qiskit_ibm_runtime.fake_provider.executor.run_quantum_program import run_quantum_program
from qiskit_ibm_runtime.options_models.simulator import SimulatorOptions
from qiskit_ibm_runtime.quantum_program.params_converters import QUANTUM_PROGRAM_PARAMS_CONVERTERS

MANILA = FakeManilaV2()
SECONDS_PER_JOB = 3.0
DEFAULT_MAX_TIME, START = 28_800, datetime(2026, 1, 1)


class Api:
    """The web API. ``faults[event, job number]`` lists calls to make, one each time it happens.

    The events are "submit" (before the job is stored), "accepted" (after), and "poll".
    """

    def __init__(self, folder, instance=None):
        self._instance = instance
        self.simulator = AerSimulator()
        self.properties = MANILA.properties().to_dict()
        self.programs = []
        self.is_stalled = False
        self.folder = folder
        self.folder.mkdir(exist_ok=True)
        self.faults = {}
        self.events = []
        self.sessions = {}
        self.lasted = {}
        self.is_slow_to_bill = False

    @property
    def jobs(self):
        count = len(list(self.folder.glob("*.json")))
        return [self._load(number) for number in range(count)]

    @property
    def paid_shots(self):
        return sum(job["shots"] for job in self.jobs if job["state"]["status"] == "Completed")

    def set_status(self, number, status, **state):
        self._store(self._load(number) | {"state": {"status": status, **state}})

    def expire(self, status="Failed"):
        """End every session. The service's guide has queued jobs both fail and be cancelled."""
        for name, session in self.sessions.items():
            self._end(name, session["max_ttl"] or DEFAULT_MAX_TIME)
        for job in self.jobs:
            if job["state"]["status"] == "Queued":
                self.set_status(job["id"], status, reason="Timed out")

    def create_session(self, backend_name, instance, max_time, mode):
        name = f"session-{len(self.sessions)}"
        self.sessions[name] = {"state": "active", "mode": mode, "max_ttl": max_time}
        return {"id": name}

    def session_details(self, session_id):
        details = self.sessions[session_id] | {"accepting_jobs": True}
        details["max_ttl"] = details["max_ttl"] or DEFAULT_MAX_TIME
        states = {job["state"]["status"] for job in self.jobs if job["session_id"] == session_id}
        if "Completed" in states or (states and self.lasted.get(session_id, 0) > 1):
            details["started_at"] = f"{START.isoformat()}Z"
        if session_id in self.lasted:
            end = START + timedelta(seconds=self.lasted[session_id])
            details["closed_at"] = f"{end.isoformat()}Z"
        return details

    def close_session(self, session_id):
        self._end(session_id, 1)

    def cancel_session(self, session_id):
        self._end(session_id, 1)
        for job in self.jobs:
            if job["state"]["status"] == "Queued":
                self.set_status(job["id"], "Cancelled")

    def _end(self, session_id, seconds):
        self.sessions[session_id]["state"] = "closed"
        self.lasted.setdefault(session_id, seconds)

    def program_run(self, *, params, session_id, job_tags, backend_name, max_execution_time, **_):
        number = len(self.jobs)
        self._happen("submit", number)
        if session_id and self.sessions[session_id]["state"] == "closed":
            raise RequestsApiError("Conflict", 409)
        converter = QUANTUM_PROGRAM_PARAMS_CONVERTERS[params["schema_version"]]
        program, _ = converter.decoder(converter.model.model_validate_json(json.dumps(params)))
        for item in program.items:
            if hasattr(item, "samplex"):
                item.samplex.finalize()
        self.programs.append(program)
        result = run_quantum_program(
            self.simulator, program, SimulatorOptions(seed_simulator=number)
        )
        (self.folder / f"{number}.result").write_text(_encoded(result, params))
        job = {
            "id": str(number),
            "tags": job_tags,
            "session_id": session_id,
            "limit": max_execution_time,
        }
        shots = program.shots * sum(item.size() for item in program.items)
        self._store(job | {"shots": shots, "state": {"status": "Queued"}})
        self._happen("accepted", number)
        return {"id": str(number), "backend": backend_name}

    def job_get(self, job_id, **_):
        if not (self.folder / f"{job_id}.json").exists():
            raise RequestsApiError("Not found", 404)
        self._happen("poll", int(job_id))
        if self._load(job_id)["state"]["status"] == "Queued" and not self.is_stalled:
            self.set_status(job_id, "Completed")
        return self._load(job_id)

    def jobs_get(self, *, job_tags, **_):
        found = [job for job in self.jobs if set(job_tags) <= set(job["tags"])]
        return {"jobs": found, "count": len(found)}

    def job_results(self, job_id):
        path = self.folder / f"{job_id}.result"
        if self._load(job_id)["state"]["status"] != "Completed" or not path.exists():
            return ""
        return path.read_text()

    def job_cancel(self, job_id):
        self.set_status(job_id, "Cancelled")

    def job_metadata(self, job_id):
        if self.is_slow_to_bill and ("bill", job_id) not in self.events:
            self.events.append(("bill", job_id))
            return {"usage": {"status": "pending"}}
        state = self._load(job_id)["state"]
        is_charged = state["status"] == "Completed" or "reason_code" in state
        return {
            "usage": {"status": "complete", "qpu_charge_time_seconds": SECONDS_PER_JOB * is_charged}
        }

    def backend_properties(self, name, **_):
        return json.loads(json.dumps(self.properties, default=str))

    def backend_status(self, name):
        status = {"backend_name": name, "backend_version": "1", "pending_jobs": 0}
        return status | {"operational": True, "status_msg": "active"}

    def cloud_usage(self):
        return {}

    def _happen(self, event, number):
        self.events.append((event, number))
        if self.faults.get((event, number)):
            self.faults[event, number].pop(0)()

    def _load(self, number):
        return json.loads((self.folder / f"{number}.json").read_text())

    def _store(self, job):
        (self.folder / f"{job['id']}.json").write_text(json.dumps(job))


def _encoded(result, params):
    tensors = [
        {name: CompressedTensorModel.from_numpy(bits) for name, bits in item.items()}
        for item in result
    ]
    return QuantumProgramResultModel(
        data=[{"results": results, "metadata": {}} for results in tensors],
        metadata={"chunk_timing": []},
        passthrough_data=params["quantum_program"]["passthrough_data"],
        semantic_role=params["quantum_program"]["semantic_role"],
    ).model_dump_json()


class Service(QiskitRuntimeService):
    """An account. As in Runtime, a backend's name finds the one of the first instance."""

    def __init__(self, *apis):
        self._channel = "ibm_quantum_platform"
        self._active_api_client = apis[0]
        self._api_clients = {api._instance: api for api in apis}

    def backend(self, name, instance=None):
        api = self._api_clients.get(instance) or next(iter(self._api_clients.values()))
        return IBMBackend(MANILA.configuration(), self, api, api._instance)

    def _decode_job(self, raw):
        return RuntimeJobV2(None, self._active_api_client, raw["id"], "executor", self)


def remote_backend(api):
    """Return an ``IBMBackend`` of five qubits whose jobs go to ``api``."""
    return Service(api).backend(MANILA.name)


def throw(error):
    def fault():
        raise error

    return fault
