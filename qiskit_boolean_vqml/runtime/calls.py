"""One call's work, matched with what the journal holds of it."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ..transpiler.packing import Packer
from . import format_1
from .cost import Budget
from .device_model import DeviceModel
from .estimates import Estimates, Measurement, Source
from .journal import Journal
from .packed_jobs import total_cost
from .planning import Plan, plan_call, plan_evenly
from .settings import Settings
from .workload import Goal, Request, Workload

# An odd multiplier, so that a digest's repeats never share a key.
_REPEAT_STEP = 0x9E3779B97F4A7C15


class Work:
    """Requests as planned copies, each named so that a later run recognises it.

    Args:
        requests: What to measure.
        budget: What to share out, as for `plan_call`.
        goal: The error to lower.
        settings: The call's.
        packer: Places the circuits.
        model: Gives the device's noise, if that is needed.
        name: The backend's.
        noise: What tells it from other simulators of that name.
        held: The keys of format 1 that have or await results.

    Attributes:
        plan: The copies to measure.
        claims: For each experiment, the copies that results of format 1 answer instead.
    """

    def __init__(
        self,
        requests: Sequence[Request],
        budget: Budget | None,
        goal: Goal | None,
        settings: Settings,
        packer: Packer,
        model: Callable[[], DeviceModel],
        name: str,
        noise: bytes,
        held: Sequence[str],
    ) -> None:
        self._settings = settings
        plan, self.claims = _completion(requests, packer, settings, name, held)
        if plan is None or (budget is not None and len(plan.copies)):
            fresh = plan_call(requests, budget, goal, packer, settings, model)
            # Completing results of format 1 at their precision can cost more than starting anew.
            if plan is None or _shots(fresh) < _shots(plan):
                plan, self.claims = fresh, []
        self.plan = plan
        workload = plan.copies.workload
        if budget is None or self.claims:
            texts = [settings.text(settings.shots(each.precision)) for each in workload.experiments]
        else:
            seconds = budget.seconds and float(budget.seconds)
            amount = [budget.shots and int(budget.shots), seconds, workload.digest(goal)]
            texts = [settings.text(amount)] * len(workload.experiments)
        self._digests: list[int] = []
        text_of = dict(zip(workload.experiments, texts, strict=True))
        for experiment, _, fold, copies in self.plan.copies.tasks:
            context = text_of[experiment] + f"{name},{fold}".encode() + noise
            self._digests += experiment.digests(context, copies).tolist()

    def ask(self, asked: Counter[int | str]) -> list[int]:
        """Return each copy's key: its digest, with how often that has been ``asked`` before."""
        asked.update(self.claimed_keys())
        keys = []
        for digest in self._digests:
            count = asked.get(digest, 0)
            asked[digest] = count + 1
            keys.append((digest + count * _REPEAT_STEP) % 2**64)
        return keys

    def take_back(self, asked: Counter[int | str], keys: list[int]) -> None:
        """Undo `ask`, except where a later call has taken the next count."""
        asked.subtract(self.claimed_keys())
        for digest, key in zip(self._digests[::-1], keys[::-1], strict=False):
            asked[digest] -= (digest + (asked[digest] - 1) * _REPEAT_STEP) % 2**64 == key

    def collect(self, journal: Journal, keys: list[int]) -> Measurement:
        """Take the results out of the journal, which must have them all."""
        settings, copies = self._settings, self.plan.copies
        measurement = Measurement(copies.workload)
        for index, experiment in enumerate(copies.workload.experiments):
            if (by_fold := copies.numbers[index])[0]:
                estimates = [
                    Estimates(
                        experiment,
                        [s for task in tasks for s in self._sources(task, journal, keys)],
                    )
                    for tasks in by_fold
                ]
                factors = copies.noise_factors(index)
                measurement.add_counted(index, estimates, factors, settings.extrapolators)
            if self.claims and (claims := self.claims[index]):
                shots = settings.shots(experiment.precision)
                for part in format_1.reported(experiment, claims, journal.values, shots):
                    measurement.add_reported(index, part)
        for key in keys:
            del journal.results[key]
        return measurement

    def _sources(self, task: int, journal: Journal, keys: list[int]) -> Iterator[Source]:
        """Yield a task's results, job by job."""
        copies = self.plan.copies
        found = [
            journal.results[key] for key in keys[copies.starts[task] : copies.starts[task + 1]]
        ]
        jobs = np.array([id(counts) for counts, _ in found])
        indices = np.array([index for _, index in found])
        for first in np.sort(np.unique(jobs, return_index=True)[1]):
            mask = jobs == jobs[first]
            yield Source(found[first][0], copies.tasks[task].copies[mask], indices[mask])

    def claimed_keys(self) -> list[str]:
        """Return the keys of format 1 that it uses."""
        return [key for found in self.claims for claim in found for key in claim.keys]


def _completion(
    requests: Sequence[Request], packer: Packer, settings: Settings, name: str, held: Sequence[str]
) -> tuple[Plan | None, list[list[format_1.Claim]]]:
    """Return the plan for what results of format 1 leave to do, if they answer anything."""
    if not held:
        return None, []
    workload, left = Workload(requests), format_1.by_digest(held)
    claims, needed = [], []
    for experiment in workload.experiments:
        context = settings.text(settings.shots(experiment.precision)) + name.encode()
        claims.append(format_1.claims(experiment, context, left))
        answered = [claim.copy for claim in claims[-1]]
        needed.append(np.delete(np.arange(np.prod(experiment.shape)), answered))
    return (plan_evenly(workload, needed, packer, settings), claims) if any(claims) else (None, [])


def _shots(plan: Plan) -> int:
    return total_cost(plan.all_jobs()).shots
