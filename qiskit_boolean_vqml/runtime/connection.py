"""The backend, session or batch that jobs go to."""

import re
import threading
from typing import Any

from qiskit.providers import BackendV2
from qiskit_ibm_runtime import Estimator, IBMBackend, Session
from qiskit_ibm_runtime.exceptions import IBMRuntimeError, RuntimeJobNotFound
from qiskit_ibm_runtime.options_models import EstimatorOptions

from .simulator import SplittingSimulator

_EXPIRED_STATES = ("Closed", "In progress, not accepting new jobs")
_EXPIRED_MESSAGE = re.compile(r"session.*(closed|expired)", re.IGNORECASE)
_LENDING = threading.RLock()


class Connection:
    """Submits jobs, finds earlier ones, and replaces a session or batch that has expired.

    Attributes:
        backend: The backend that the caller chose.
        mode: The session or batch now in use, or None in job mode.
        service: The account that holds the backend's jobs, or None for a local backend.
    """

    def __init__(self, mode: BackendV2 | Session) -> None:
        if not isinstance(mode, BackendV2 | Session):
            raise TypeError(
                f"mode must be a backend, Session or Batch, got {type(mode).__name__}. "
                "For a backend's name, pass service.backend(name)."
            )
        self.mode = mode if isinstance(mode, Session) else None
        self._callers_mode = self.mode
        self._closed = False
        with _LENDING:
            self.backend = Estimator(mode).backend()
        self.service = self.backend.service if isinstance(self.backend, IBMBackend) else None
        self._simulator = SplittingSimulator(self.backend) if self.service is None else None

    def adopt(self) -> None:
        """Take the session or batch over: close it with this, and replace it if it ends sooner."""
        self._callers_mode = None

    def check_open(self) -> None:
        """Refuse to go on after closing, which Runtime's local mode would let pass."""
        if self._closed or _is_closed(self._callers_mode):
            raise RuntimeError(
                "The estimator or its session has been closed. Run inside the `with` block, or "
                "open a new session or batch."
            )

    def submit(
        self, pubs: list[Any], qubits: frozenset[int], options: EstimatorOptions, precision: float
    ) -> Any:
        """Send one job, whose observables act only on ``qubits``."""
        if self._simulator is None:
            return Estimator(self.mode or self.backend, options).run(pubs, precision=precision)
        simulator = self._simulator.for_job(options.simulator.seed_simulator, qubits)
        if self.mode is None:
            return Estimator(simulator, options).run(pubs, precision=precision)
        if _is_closed(self.mode):
            raise IBMRuntimeError("The session is closed.")
        # Runtime takes the backend from the session, which therefore holds the stand-in meanwhile.
        with _LENDING:
            self.mode._backend = simulator
            try:
                return Estimator(self.mode, options).run(pubs, precision=precision)
            finally:
                self.mode._backend = self.backend

    def find(self, tag: str, job_id: str | None) -> Any | None:
        """Return a job submitted earlier, or None if the service does not have it."""
        if self.service is None:
            return None
        if job_id is None:
            return next(iter(self.service.jobs(job_tags=[tag], limit=1)), None)
        try:
            return self.service.job(job_id)
        except RuntimeJobNotFound:
            return None

    def renew(self, mode: Session | None, error: Exception) -> None:
        """After an error in ``mode``, replace it if it has expired and is still in use."""
        if mode is not self.mode:
            return
        if mode and (_EXPIRED_MESSAGE.search(str(error)) or mode.status() in _EXPIRED_STATES):
            self.mode = type(mode)(self.backend, max_time=(mode.details() or {}).get("max_time"))
            if mode is not self._callers_mode:
                mode.close()

    def close(self) -> None:
        """Close a session or batch opened here. The caller's own is left to the caller."""
        self._closed = True
        if self.mode is not None and self.mode is not self._callers_mode:
            self.mode.close()


def _is_closed(mode: Session | None) -> bool:
    # A local session has no status, and this flag is the only sign that it was closed.
    return mode is not None and not mode._active
