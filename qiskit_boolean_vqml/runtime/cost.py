"""What work costs, and how Runtime's options turn a precision into shots."""

import json
import math
from dataclasses import dataclass

from qiskit_ibm_runtime.options_models import EstimatorOptions, TwirlingOptions, ZneOptions


class BudgetExceededError(RuntimeError):
    """The work would pass ``max_shots``, so it was not submitted."""


@dataclass(frozen=True)
class Cost:
    """An amount of work on a device, mitigation included. Costs add.

    Attributes:
        circuits: Circuits run, counting each set of values and each readout calibration once.
        jobs: Runtime jobs.
        shots: Executions, summed over all circuits.

    Example:
        >>> Cost(circuits=2, jobs=1, shots=200) + Cost(circuits=1, jobs=1, shots=100)
        Cost(circuits=3, jobs=2, shots=300)
    """

    circuits: int = 0
    jobs: int = 0
    shots: int = 0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            self.circuits + other.circuits, self.jobs + other.jobs, self.shots + other.shots
        )


@dataclass(frozen=True)
class ShotCost:
    """What Runtime runs for one precision.

    Attributes:
        requested: The shots asked for.
        shots: The shots for each circuit, after twirling rounds them up.
        folds: How often zero-noise extrapolation repeats each circuit.
        calibration_shots: The shots of the readout calibration in each job, or 0.
        text: Whatever else decides the results, written out for the journal's keys.
    """

    requested: int
    shots: int
    folds: int
    calibration_shots: int
    text: bytes

    @classmethod
    def of(cls, precision: float | None, options: EstimatorOptions) -> "ShotCost":
        """Work out the shots from finalized options."""
        if precision is None and options.default_shots:
            requested = options.default_shots
        else:
            precision = check_precision(precision, options.default_precision)
            # Without the margin, a precision of 1/sqrt(N) can give N + 1 shots.
            requested = math.ceil((1 - 1e-12) / precision**2)
        resilience = options.resilience
        twirls, each = split_shots(requested, options.twirling)
        calibrations = resilience.measure_noise_learning.num_randomizations
        calibrations = twirls if calibrations == "auto" else calibrations
        folds = len(noise_factors(resilience.zne)) if resilience.zne_mitigation else 1
        settings = options.model_dump(
            include={"dynamical_decoupling", "execution", "experimental", "resilience", "twirling"},
            exclude={"resilience": {"layer_noise_model"}},
            exclude_defaults=True,
        )
        settings = {name: value for name, value in settings.items() if value}
        text = json.dumps([requested, settings], sort_keys=True, default=str).encode()
        calibration_shots = calibrations * each if resilience.measure_mitigation else 0
        return cls(requested, twirls * each, folds, calibration_shots, text)

    @property
    def precision(self) -> float:
        """The precision that makes Runtime choose exactly the requested shots."""
        return 1 / math.sqrt(self.requested - 0.5)

    def job(self, num_circuits: int) -> Cost:
        """Return the cost of one job of packed circuits."""
        circuits = num_circuits * self.folds
        shots = circuits * self.shots + self.calibration_shots
        return Cost(circuits + bool(self.calibration_shots), 1, shots)


def noise_factors(zne: ZneOptions) -> tuple[float, ...]:
    """Return the factors by which zero-noise extrapolation amplifies the noise."""
    return (1, 3, 5) if zne.noise_factors == "auto" else tuple(zne.noise_factors)


def split_shots(shots: int, twirling: TwirlingOptions) -> tuple[int, int]:
    """Split shots into randomizations and the shots of each, as Runtime does."""
    if not (twirling.enable_gates or twirling.enable_measure):
        return 1, shots
    count, each = twirling.num_randomizations, twirling.shots_per_randomization
    if each == "auto":
        each = max(64, math.ceil(shots / 32)) if count == "auto" else math.ceil(shots / count)
    return math.ceil(shots / each) if count == "auto" else count, each


def check_precision(precision: float | None, default: float) -> float:
    """Return a usable precision."""
    precision = default if precision is None else precision
    if not 1e-9 < precision < math.inf:
        raise ValueError(
            f"precision must be positive and finite, got {precision!r}: a device has shot noise. "
            "Use FastEstimator for exact values."
        )
    return precision
