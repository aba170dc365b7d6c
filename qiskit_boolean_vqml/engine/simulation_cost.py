"""What a job on the engine will take."""

from collections.abc import Iterable
from dataclasses import dataclass

from .._utils.compiled.threads import num_threads
from .._utils.limits import format_bytes
from .plans.base import Plan, seconds_of
from .plans.resources import split_job


@dataclass(frozen=True)
class SimulationCost:
    """The plans, time and memory of a job on the engine, known before it runs.

    Attributes:
        plans: The names of the plans that its parts use: ``"operator"``, ``"sweep"``,
            ``"messages"``, ``"statevector"`` or ``"blocked statevector"``.
        seconds: An estimate of its time on the threads that it will use, from a count of
            operations. It leaves out Python's fraction of a millisecond, and
            planning unless that is slow.
        memory_bytes: The working memory of its largest part, on those threads.
    """

    plans: tuple[str, ...]
    seconds: float
    memory_bytes: int

    def __str__(self) -> str:
        plans = ", ".join(self.plans) or "nothing to run"
        return f"{plans}: about {self.seconds:,.3g} s and {format_bytes(self.memory_bytes)}"


def forecast_cost(plan: Plan, members: int, rows: int, gradient: bool) -> SimulationCost:
    """Return a high estimate for a plan that has yet to be compiled, compiling included."""
    lanes, tasks, max_threads, cost = split_job(plan, members, rows)
    threads = min(num_threads(), len(tasks), max_threads)
    seconds = seconds_of(cost, gradient) / threads + seconds_of(plan.compile_cost, gradient=True)
    return SimulationCost(
        (plan.name,), seconds, int(plan.memory.bytes_needed(threads * len(lanes)))
    )


def total_cost(parts: Iterable[SimulationCost]) -> SimulationCost:
    """Return the cost of running the parts one after another."""
    listed = list(parts)
    return SimulationCost(
        tuple(dict.fromkeys(name for part in listed for name in part.plans)),
        sum([part.seconds for part in listed], 0.0),
        max((part.memory_bytes for part in listed), default=0),
    )
