"""The backend, session or batch that jobs go to."""

import re
from typing import Any

from qiskit.providers import BackendV2
from qiskit_ibm_runtime import Estimator, IBMBackend, Session
from qiskit_ibm_runtime.exceptions import RuntimeJobNotFound
from qiskit_ibm_runtime.options_models import EstimatorOptions

from .simulator import SplittingSimulator

_EXPIRED_STATES = ("Closed", "In progress, not accepting new jobs")
_EXPIRED_MESSAGE = re.compile(r"session.*(closed|expired)", re.IGNORECASE)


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
        self._given = mode
        self._closed = False
        self.mode = mode if isinstance(mode, Session) else None
        self.backend = Estimator(mode).backend()
        self.service = self.backend.service if isinstance(self.backend, IBMBackend) else None
        self._simulator = SplittingSimulator(self.backend) if self.service is None else None

    def check_open(self) -> None:
        """Refuse to go on after closing, which Runtime's local mode would let pass."""
        if self._closed or not getattr(self._given, "_active", True):
            raise RuntimeError(
                "The estimator or its session has been closed. Run inside the `with` block, or "
                "open a new session or batch."
            )

    def submit(
        self, pubs: list[Any], qubits: frozenset[int], options: EstimatorOptions, precision: float
    ) -> Any:
        """Send one job, whose observables act only on ``qubits``."""
        mode = self.mode or self.backend
        if self._simulator is not None:
            simulator = self._simulator.watching(qubits)
            # A local session only carries its backend, so one like it can carry the stand-in.
            mode = simulator if self.mode is None else type(self.mode)(simulator)
        return Estimator(mode, options).run(pubs, precision=precision)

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
            self.mode = type(mode)(self.backend, max_time=mode._max_time)
            if mode is not self._given:
                mode.close()

    def close(self) -> None:
        """Close a session or batch opened here. The caller's own is left to the caller."""
        self._closed = True
        if self.mode is not None and self.mode is not self._given:
            self.mode.close()
