"""What Runtime's options ask for, in the terms that planning needs."""

import json
import math
from dataclasses import dataclass
from typing import Any

from qiskit.providers import BackendV2
from qiskit.transpiler import Target
from qiskit_aer import AerSimulator
from qiskit_ibm_runtime import Estimator, IBMBackend
from qiskit_ibm_runtime.options_models import EstimatorOptions, SamplerOptions

from .cost import REP_DELAY
from .extrapolation import EXTRAPOLATORS
from .samplers import is_fake

_MAX_SHOTS_PER_TWIRL, _MIN_TWIRLS = 64, 8


@dataclass(frozen=True)
class JobLimits:
    """The most that one job may hold."""

    circuits: int
    shots: int
    bytes: int


def own_options(options: EstimatorOptions | dict | None, backend: BackendV2) -> EstimatorOptions:
    """Return a copy of the caller's options. A simulator without noise needs no mitigation."""
    if options is None or isinstance(options, dict):
        options = EstimatorOptions(**options or {})
    if not isinstance(options, EstimatorOptions):
        raise TypeError(
            "options must be a dictionary or qiskit_ibm_runtime.options_models.EstimatorOptions, "
            f"got {type(options).__module__}.{type(options).__name__}."
        )
    copied = EstimatorOptions.model_copy(options, deep=True)
    is_ideal = isinstance(backend, AerSimulator) and backend.options.noise_model is None
    if is_ideal and "resilience_level" not in copied.model_fields_set:
        copied.resilience_level = 0
    return copied


class Settings:
    """The mitigation, timing and limits of one call.

    Attributes:
        options: Runtime's options, with what the resilience level implies filled in.
        has_precision: Whether the user chose a default precision.
        num_states: The states that calibrate the readout: none, 0 alone where errors are
            symmetric or twirled, or else 0 and 1.
        folds: The noise factors at which each circuit runs.
        extrapolators: The fits to try, in order.
        idle_seconds: The time between two shots.
        max_execution_time: The user's own limit on each job's seconds, if any.
    """

    def __init__(
        self,
        backend: BackendV2,
        options: EstimatorOptions,
        precision: float | None,
        limits: JobLimits,
        target: Target | None = None,
    ) -> None:
        chosen = {"default_precision", "default_shots"} & options.model_fields_set
        self.has_precision = precision is not None or bool(chosen)
        self.options = options = Estimator(backend, options).finalize_options()
        self._precision, self.limits = precision, limits
        resilience, zne = options.resilience, options.resilience.zne
        if resilience.pec_mitigation or (resilience.zne_mitigation and zne.amplifier == "pea"):
            raise ValueError(
                "options ask for PEC or PEA, which need a noise model learned for the layers of "
                "each packed circuit. Use resilience_level 1 or 2, or Runtime's own Estimator."
            )
        is_ibm, twirling = isinstance(backend, IBMBackend), options.twirling
        self._is_twirled = is_ibm and (twirling.enable_gates or twirling.enable_measure)
        self.num_states = resilience.measure_mitigation * (1 if is_ibm or is_fake(backend) else 2)
        factors = (1, 3, 5) if zne.noise_factors == "auto" else zne.noise_factors
        self.folds = tuple(map(float, factors if resilience.zne_mitigation else [1]))
        named = [zne.extrapolator] if isinstance(zne.extrapolator, str) else zne.extrapolator
        self.extrapolators = [name for name in named if name in EXTRAPOLATORS]
        if resilience.zne_mitigation and not self.extrapolators:
            raise ValueError(f"The extrapolator must be one of {[*EXTRAPOLATORS]}, got {named}.")
        delay = options.execution.rep_delay
        delay = getattr(backend, "default_rep_delay", REP_DELAY) if delay is None else delay
        target = backend.target if target is None else target
        resets = target.get("reset", {}).values() if options.execution.init_qubits else ()
        self.idle_seconds = delay + max((r.duration or 0 for r in resets if r), default=0)
        self.max_execution_time = (
            options.max_execution_time or options.environment.max_execution_time
        )
        self.shots(None)

    def shots(self, precision: float | None) -> int:
        """Return how often each copy is to be measured."""
        precision = self._precision if precision is None else precision
        if precision is None and self.options.default_shots:
            return int(self.options.default_shots)
        precision = self.options.default_precision if precision is None else precision
        if not 1e-9 < precision < math.inf:
            raise ValueError(
                f"precision must be positive and finite, got {precision!r}: a device has shot "
                "noise. Use FastEstimator for exact values."
            )
        # Without the margin, a precision of 1/sqrt(N) can give N + 1 shots.
        return math.ceil((1 - 1e-12) / precision**2)

    def text(self, amount: Any) -> bytes:
        """Write out what decides the results. Journals hold its digests, so it must not change."""
        settings = self.options.model_dump(
            include={"dynamical_decoupling", "execution", "experimental", "resilience", "twirling"},
            exclude={"resilience": {"layer_noise_model"}},
            exclude_defaults=True,
        )
        settings = {name: value for name, value in settings.items() if value}
        return json.dumps([amount, settings], sort_keys=True, default=str).encode()

    def twirls(self, shots: int) -> tuple[int, int]:
        """Split at least ``shots`` into randomizations and the shots of each."""
        if not self._is_twirled:
            return 1, shots
        count = self.options.twirling.num_randomizations
        each = self.options.twirling.shots_per_randomization
        if each == "auto" and count == "auto":
            each = min(_MAX_SHOTS_PER_TWIRL, math.ceil(shots / _MIN_TWIRLS))
        elif each == "auto":
            each = math.ceil(shots / count)
        return math.ceil(shots / each), each

    def sampler_options(self, shots: int, twirls: int, tag: str, seconds: int) -> SamplerOptions:
        """Return the options of one job on IBM's service, which may run for ``seconds``."""
        options = self.options
        chosen = options.model_dump(
            include={"dynamical_decoupling", "environment", "execution", "experimental", "twirling"}
        )
        chosen["environment"]["job_tags"].append(tag)
        chosen["twirling"].update(
            num_randomizations=twirls, shots_per_randomization=shots // twirls
        )
        chosen["environment"].pop("max_execution_time", None)
        return SamplerOptions(**chosen, max_execution_time=seconds)
