"""What work costs, and how much of it may be done."""

import math
from dataclasses import dataclass, field
from numbers import Real

from .._utils.checks import as_count

# IBM's published estimate: this much for a job, and a repetition delay for each shot.
JOB_SECONDS, REP_DELAY = 2.0, 250e-6


class BudgetExceededError(RuntimeError):
    """The work would pass a budget, so it was not submitted.

    Attributes:
        needed: The least :class:`Cost` that would do the work.
    """

    def __init__(self, message: str, needed: "Cost | None" = None) -> None:
        super().__init__(message)
        self.needed = needed


class BudgetTooSmallError(BudgetExceededError, ValueError):
    """The ``shots`` or ``seconds`` of one call cannot measure each of its circuits."""


@dataclass(frozen=True)
class Cost:
    """An amount of work on a device, mitigation included. Costs add.

    Attributes:
        circuits: Circuits run, counting each set of values and each readout calibration once.
        jobs: Runtime jobs.
        shots: Executions, summed over all circuits.
        seconds: QPU time: an estimate, until the service reports its own figure. Comparisons
            leave it out.

    Example:
        >>> Cost(2, 1, 2000, 2.5) + Cost(1, 1, 1000, 2.25)
        Cost(circuits=3, jobs=2, shots=3000, seconds=4.75)
    """

    circuits: int = 0
    jobs: int = 0
    shots: int = 0
    seconds: float = field(default=0.0, compare=False)

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            self.circuits + other.circuits,
            self.jobs + other.jobs,
            self.shots + other.shots,
            round(self.seconds + other.seconds, 6),
        )

    def correction(self, billed_seconds: float, has_failed: bool) -> "Cost":
        """Return what to add to a job's estimate. A bill of 0 is believed only if it failed.

        :meta private:
        """
        if billed_seconds:
            return Cost(seconds=billed_seconds - self.seconds)
        return Cost(-self.circuits, 0, -self.shots, -self.seconds) if has_failed else Cost()


@dataclass(frozen=True)
class Budget:
    """The most shots and QPU seconds to spend. None is no limit."""

    shots: int | None = None
    seconds: float | None = None
    prefix: str = ""  # of the arguments' names, for messages

    def __post_init__(self) -> None:
        if self.shots is not None:
            as_count(self.shots, f"{self.prefix}shots", 0)
        seconds = self.seconds
        if seconds is not None and not (isinstance(seconds, Real) and 0 <= seconds < math.inf):
            raise ValueError(f"{self.prefix}seconds must be a time of 0 or more, got {seconds!r}.")

    def __bool__(self) -> bool:
        return self.shots is not None or self.seconds is not None

    def passed_by(self, cost: Cost) -> str:
        """Name the limit that a cost passes, or return an empty string."""
        if self.shots is not None and cost.shots > self.shots:
            return f"{self.prefix}shots={self.shots:,}"
        if self.seconds is not None and cost.seconds > self.seconds:
            return f"{self.prefix}seconds={self.seconds:g}"
        return ""


def describe(cost: Cost) -> str:
    """Write a cost for a message, rounding up so that the figures suffice."""
    return f"{cost.shots:,} shots and {math.ceil(100 * cost.seconds) / 100:.2f} seconds"
