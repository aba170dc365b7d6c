"""What a job on the engine will take."""

from collections.abc import Iterable
from dataclasses import dataclass

from .._utils.limits import format_bytes


@dataclass(frozen=True)
class SimulationCost:
    """The plans, time and memory of a job on the engine, known before it runs.

    Attributes:
        plans: The names of the plans that its parts use: ``"operator"``, ``"sweep"``,
            ``"messages"``, ``"statevector"`` or ``"blocked statevector"``.
        seconds: An estimate of its time on the threads that it will use, from a count of
            operations. It leaves out planning, and Python's fraction of a millisecond.
        memory_bytes: The working memory of its largest part, on those threads.
    """

    plans: tuple[str, ...]
    seconds: float
    memory_bytes: int

    def __str__(self) -> str:
        plans = ", ".join(self.plans) or "nothing to run"
        return f"{plans}: about {self.seconds:,.3g} s and {format_bytes(self.memory_bytes)}"


def total_cost(parts: Iterable[SimulationCost]) -> SimulationCost:
    """Return the cost of running the parts one after another."""
    listed = list(parts)
    return SimulationCost(
        tuple(dict.fromkeys(name for part in listed for name in part.plans)),
        sum([part.seconds for part in listed], 0.0),
        max((part.memory_bytes for part in listed), default=0),
    )
