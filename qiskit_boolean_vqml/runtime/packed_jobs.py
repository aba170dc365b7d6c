"""Fill jobs with copies. A job has one shot count, so a copy that needs more is repeated."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from .._utils.arrays import Floats, Indices
from ..transpiler.packing import BASIS_ANGLES, FLIP, Packer, Placement
from .cost import JOB_SECONDS, Cost
from .samplers import PackedPub
from .settings import Settings
from .workload import Experiment, Workload

_MIN_CALIBRATION_SHOTS = 64
_BYTES_PER_VALUE = 11  # in base 64
# The service ends a job after three hours.
_MAX_JOB_SECONDS = 5000


class Task(NamedTuple):
    """Some copies of an experiment, on one lane and at one noise factor."""

    experiment: Experiment
    placement: Placement
    fold: float
    copies: Indices

    @property
    def bindings(self) -> Indices:
        """The bindings of its copies, in order."""
        return np.unique(self.copies // len(self.experiment.bases))


def tasks_of(
    experiment: Experiment, copies: Indices, packer: Packer, fold: float
) -> Iterator[Task]:
    """Yield copies by the lane that their owner keeps."""
    placement = packer.place(experiment.circuit, experiment.digest, experiment.qubits)
    lanes = placement.lanes(experiment.owners.total)
    lane_of = experiment.owners.indices[copies // len(experiment.bases)] % len(lanes)
    for lane in np.unique(lane_of):
        yield Task(experiment, lanes[lane], fold, copies[lane_of == lane])


class Copies:
    """The copies of some tasks, in one flat list.

    Attributes:
        workload: What they measure.
        tasks: The tasks.
        numbers: For each experiment and noise factor, the indices of its tasks.
        task_of: Each copy's task.
        slots: The slots that each of its shots measures it on.
        share: The part of a circuit that it takes.
        seconds: The QPU time of one of its shots.
    """

    def __init__(
        self, workload: Workload, needed: Sequence[Indices], packer: Packer, settings: Settings
    ) -> None:
        self.workload, self.packer, self.settings = workload, packer, settings
        self.tasks = tasks = list[Task]()
        self.numbers: list[list[range]] = [[] for _ in needed]
        for numbers, experiment, copies in zip(
            self.numbers, workload.experiments, needed, strict=True
        ):
            for fold in settings.folds:
                first = len(tasks)
                tasks += tasks_of(experiment, copies, packer, fold)
                numbers.append(range(first, len(tasks)))
        sizes = [len(task.copies) for task in tasks]
        self.starts = np.cumsum([0, *sizes])
        self.task_of = np.repeat(np.arange(len(tasks)), sizes)
        lanes: dict[tuple[Placement, float], int] = {}
        for task in tasks:
            lanes.setdefault((task.placement.siblings[0], task.fold), len(lanes))
            lanes.setdefault((task.placement, task.fold), len(lanes))
        duration = cache(Placement.duration)
        columns = [
            (
                *(len(where.slots), len(where.siblings), where.sharing, len(where.parameters)),
                *(
                    lanes[where, fold],
                    lanes[where.siblings[0], fold],
                    duration(where.siblings[0], fold),
                ),
            )
            for _, where, fold, _ in tasks
        ]
        table = np.reshape(columns, (-1, 7))[self.task_of].T.copy()
        self.slots, self.lanes, self._sharing, self._num_values = table[:4]
        self._lane, self._first_lane, self.share = *table[4:6], 1 / (table[1] * table[2])
        self.seconds = self.share * (settings.idle_seconds + table[6])

    def __len__(self) -> int:
        return len(self.task_of)

    @property
    def max_shots(self) -> int:
        """The most shots that a job may have in all."""
        longest = max((self.seconds / self.share).max(), 1e-9)
        return min(self.settings.limits.shots, int(_MAX_JOB_SECONDS / longest))

    def min_shots(self, wanted: float) -> float:
        """Return the fewest for a circuit with which a copy's repeats and calibration fit a job."""
        calibration = self.settings.num_states * _MIN_CALIBRATION_SHOTS
        return max(wanted, calibration) / max(1, self.settings.limits.circuits // 3)

    def noise_factors(self, experiment: int) -> list[float]:
        """Return what folding achieves for an experiment, at each factor that was asked for."""
        placement = self.tasks[self.numbers[experiment][0][0]].placement
        return list(map(placement.noise_factor, self.settings.folds))

    def pack(self, chosen: Indices, repeats: Indices, shots: int) -> list["PackedJob"]:
        """Split copies, each run ``repeats`` times with ``shots``, into jobs within the limits."""
        limits, states, jobs = self.settings.limits, self.settings.num_states, []
        room = min(limits.circuits, self.max_shots // shots)
        while len(chosen):
            chosen, repeats, added = self._side_by_side(chosen, repeats)
            # Each array has an entry for each number of copies that the job might take.
            most = slice(0, math.ceil(max(room, 1) / self.share[chosen[0]]))
            taken, counts = chosen[most], repeats[most]
            circuits = np.ceil(np.cumsum(added[most] / self._sharing[taken]) - 1e-9)
            size = _BYTES_PER_VALUE * np.cumsum(counts * self._num_values[taken])
            calibrations = np.zeros(len(taken))
            if states:
                # Its error is shared, so it gets more shots than a copy: the root of their number.
                fewest = _MIN_CALIBRATION_SHOTS / (shots * np.minimum.accumulate(self.slots[taken]))
                wanted = np.cumsum(added[most]) / (states * np.sqrt(1 + np.arange(len(taken))))
                calibrations = np.maximum(np.ceil(fewest), np.round(wanted))
            extra = np.ceil(
                states * calibrations * np.maximum.accumulate(1 / self._sharing[taken]) - 1e-9
            )
            fits = (circuits + extra <= room) & ((size <= limits.bytes) | (size == size[0]))
            if not fits[0]:
                total = int(circuits[0] + extra[0])
                raise ValueError(
                    f"The smallest job takes {total} circuits and {total * shots:,} shots with its "
                    f"mitigation, but max_circuits_per_job is {limits.circuits:,} and "
                    f"max_shots_per_job allows {self.max_shots:,}. Raise the limit, ask for less "
                    "precision, or lower resilience_level."
                )
            count = len(fits) if fits.all() else int(fits.argmin())
            order = np.argsort(taken[:count], kind="stable")
            taken, counts, total = taken[order], counts[order], int((circuits + extra)[count - 1])
            mean_seconds = (counts @ self.seconds[taken]) / (counts @ self.share[taken])
            seconds = round(JOB_SECONDS + total * shots * float(mean_seconds), 6)
            cost = Cost(total, 1, total * shots, seconds)
            jobs.append(PackedJob(self, taken, counts, shots, int(calibrations[count - 1]), cost))
            chosen, repeats = chosen[count:], repeats[count:]
        return jobs

    def _side_by_side(self, chosen: Indices, repeats: Indices) -> tuple[Indices, Indices, Indices]:
        """Order copies so that lanes fill together, and say how many rows each one adds."""
        if self.lanes[chosen].max() == 1:
            return chosen, repeats, repeats
        order = np.argsort(self._lane[chosen], kind="stable")
        chosen, repeats = chosen[order], repeats[order]
        ends = np.cumsum(repeats)
        ends -= (ends - repeats)[np.searchsorted(self._lane[chosen], self._lane[chosen])]
        order = np.lexsort((ends, self._first_lane[chosen]))
        chosen, repeats, ends = chosen[order], repeats[order], ends[order]
        is_first = np.diff(self._first_lane[chosen], prepend=-1) != 0
        return chosen, repeats, np.where(is_first, ends, np.diff(ends, prepend=0))


@dataclass(frozen=True)
class PackedJob:
    """One job: some of ``copies``, how often each is repeated, and likewise its calibration."""

    copies: Copies
    chosen: Indices
    repeats: Indices
    shots: int
    calibrations: int
    cost: Cost

    def by_task(self) -> list[tuple[int, Indices]]:
        """Return each of its tasks, with the positions of that task's copies in ``chosen``."""
        tasks, starts = np.unique(self.copies.task_of[self.chosen], return_index=True)
        return list(
            zip(tasks.tolist(), np.split(np.arange(len(self.chosen)), starts[1:]), strict=True)
        )

    def calibrated_qubits(self) -> Indices:
        """Return the physical qubits that it measures."""
        placements = {self.copies.tasks[task].placement for task, _ in self.by_task()}
        return np.unique(np.concatenate([where.measured.ravel() for where in placements]))

    def pubs(self) -> tuple[list[PackedPub], list[Indices]]:
        """Return the pubs, the calibration last, and the copies of each of the others."""
        alike: dict[tuple[Placement, float], list[tuple[Indices, Floats]]] = {}
        for index, positions in self.by_task():
            experiment, placement, fold, copies = self.copies.tasks[index]
            numbers = copies[self.chosen[positions] - self.copies.starts[index]]
            bindings, bases = np.divmod(numbers, len(experiment.bases))
            angles = BASIS_ANGLES[experiment.bases].reshape(len(experiment.bases), -1)
            values = experiment.values[bindings][:, placement.block.columns], angles[bases]
            alike.setdefault((placement, fold), []).append((positions, np.hstack(values)))
        pubs, held = [], []
        for (placement, fold), parts in alike.items():
            positions, rows = map(np.concatenate, zip(*parts, strict=True))
            order = np.argsort(self.repeats[positions], kind="stable")
            pubs.append(PackedPub(placement, fold, rows[order], self.repeats[positions[order]]))
            held.append(self.chosen[positions[order]])
        if states := self.copies.settings.num_states:
            placement = self.copies.packer.calibration(tuple(self.calibrated_qubits().tolist()))
            prepared = BASIS_ANGLES[[0, FLIP][:states]]
            pubs.append(PackedPub(placement, 1.0, prepared, np.full(states, self.calibrations)))
        return pubs, held


def total_cost(jobs: Sequence[PackedJob]) -> Cost:
    """Return what the jobs cost together."""
    return sum((job.cost for job in jobs), Cost())
