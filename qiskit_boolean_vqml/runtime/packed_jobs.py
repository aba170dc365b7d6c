"""Turn copies into Runtime jobs of packed circuits, and read each copy's results back."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from qiskit.primitives import PrimitiveResult
from qiskit.quantum_info import SparseObservable
from qiskit_ibm_runtime.options_models import TwirlingOptions, ZneOptions

from .._utils.arrays import Floats
from ..transpiler.blocks import Block
from ..transpiler.packing import Arrangement, Packer
from ..transpiler.slots import Slot
from .cost import Cost, ShotCost, noise_factors, split_shots
from .extrapolation import extrapolated
from .journal import Entry
from .readings import MAX_PAULIS_PER_CIRCUIT, Basis, PauliEstimates


class Task(NamedTuple):
    """A copy, ready to place. ``position`` counts the copies of one call."""

    key: str
    position: int
    block: Block
    values: Floats
    basis: Basis
    shot_cost: ShotCost


# For each slot of an arrangement, its task, or None where it is spare.
Row = list[Task | None]


@dataclass(frozen=True)
class JobLimits:
    """The most that one job may hold."""

    circuits: int
    shots: int
    bytes: int


@dataclass
class PackedJob:
    """The packed circuits of one Runtime job. Each arrangement becomes one pub."""

    shot_cost: ShotCost
    rows: dict[Arrangement, list[Row]] = field(default_factory=dict)

    @property
    def cost(self) -> Cost:
        """What running it takes."""
        return self.shot_cost.job(sum(map(len, self.rows.values())))

    @property
    def position(self) -> int:
        """The first of its copies, which tells it from the other jobs of a call."""
        rows = (row for rows in self.rows.values() for row in rows)
        return min(task.position for row in rows for task in row if task)

    @property
    def qubits(self) -> frozenset[int]:
        """The physical qubits that it uses."""
        return frozenset().union(*(slot for arrangement in self.rows for _, slot in arrangement))

    def build(self, packer: Packer) -> tuple[list[Any], list[Entry]]:
        """Return the ISA pubs, and where each copy's results will be."""
        width = 1 + max(self.qubits) if packer.device.all_to_all else packer.device.num_qubits
        pubs: list[Any] = []
        entries: list[Entry] = []
        for arrangement, rows in self.rows.items():
            # Each circuit is given its own Paulis. They commute qubit-wise, so Runtime reads them
            # all from the same shots, turning each copy into its own basis.
            observables = np.empty((len(rows), max(map(_num_paulis, rows))), dtype=object)
            for number, row in enumerate(rows):
                paulis: list[SparseObservable] = []
                for task, (block, slot) in zip(row, arrangement, strict=True):
                    if task:
                        start = number * observables.shape[1] + len(paulis)
                        entries.append((task.key, len(pubs), start, start + len(task.basis.paulis)))
                        paulis += _placed(task.basis, block, slot, width)
                padding = paulis[:1] * (observables.shape[1] - len(paulis))
                for column, pauli in enumerate(paulis + padding):
                    observables[number, column] = pauli
            circuit = packer.circuit(arrangement, width)
            values = np.array([_values(row) for row in rows])
            kept = [parameter.index for parameter in circuit.parameters]
            pubs.append((circuit, observables, {tuple(circuit.parameters): values[:, None, kept]}))
        return pubs, entries


def pack(tasks: list[Task], packer: Packer, limits: JobLimits) -> list[PackedJob]:
    """Fill circuits with the tasks, and jobs with the circuits."""
    queues: dict[ShotCost, dict[Block, list[Task]]] = defaultdict(lambda: defaultdict(list))
    for task in tasks:
        queues[task.shot_cost][task.block].append(task)
    jobs: list[PackedJob] = []
    for shot_cost, by_block in queues.items():
        room = _circuits_per_job(shot_cost, limits)
        circuits, size = room, 0
        for arrangement, row in _rows(by_block, packer):
            # Runtime sends each Pauli as a device-wide label, and each value in base 64.
            row_size = _num_paulis(row) * (packer.device.num_qubits + 16)
            row_size += 11 * sum(len(block.columns) for block, _ in arrangement)
            if circuits == room or size + row_size * shot_cost.folds > limits.bytes:
                jobs.append(PackedJob(shot_cost))
                circuits = size = 0
            jobs[-1].rows.setdefault(arrangement, []).append(row)
            circuits, size = circuits + 1, size + row_size * shot_cost.folds
    return jobs


def read_results(
    result: PrimitiveResult, entries: list[Entry], shots: int
) -> dict[str, PauliEstimates]:
    """Cut a job's results into those of its copies."""
    tables = []
    for pub in result:
        data = pub.data
        if "evs_noise_factors" in data:
            options = result.metadata["options"]
            factors = np.array(noise_factors(ZneOptions(**options["resilience"]["zne"])))
            twirls = split_shots(shots, TwirlingOptions(**options["twirling"]))[0]
            evs, stds = extrapolated(pub, factors, twirls)
            measured = data.evs_noise_factors[..., 0]
            shot_noise = data.ensemble_stds_noise_factors[..., 0]
        else:
            evs = measured = data.evs
            shot_noise = data.ensemble_standard_error
            # The spread of a few twirls can fall far below the shot noise by chance.
            stds = np.maximum(data.stds, shot_noise)
        # Runtime reports s * raw and s * sqrt((1 - raw^2) / shots), which gives the scale s back.
        scales = np.sqrt(np.maximum(measured**2 + shots * shot_noise**2, 1)).round(9)
        tables.append(np.array([evs, stds, scales]).reshape(3, -1))
    return {key: PauliEstimates(*tables[pub][:, start:stop]) for key, pub, start, stop in entries}


def _circuits_per_job(shot_cost: ShotCost, limits: JobLimits) -> int:
    overhead, smallest = shot_cost.job(0), shot_cost.job(1)
    if smallest.circuits > limits.circuits or smallest.shots > limits.shots:
        raise ValueError(
            f"The smallest job takes {smallest.circuits} circuits and {smallest.shots:,} shots "
            f"with its mitigation, but max_circuits_per_job is {limits.circuits} and "
            f"max_shots_per_job is {limits.shots:,}. Raise the limit, ask for less precision, or "
            "lower resilience_level."
        )
    by_shots = (limits.shots - overhead.shots) // shot_cost.shots
    return min(limits.circuits - overhead.circuits, by_shots) // shot_cost.folds


def _rows(by_block: dict[Block, list[Task]], packer: Packer) -> Iterator[tuple[Arrangement, Row]]:
    waiting = {block: iter(tasks) for block, tasks in by_block.items()}
    counts = {block: len(tasks) for block, tasks in by_block.items()}
    loads = {
        block: max(len(task.basis.paulis) for task in tasks) / MAX_PAULIS_PER_CIRCUIT
        for block, tasks in by_block.items()
    }
    for repeated in packer.arrange(counts, loads):
        for _ in range(repeated.repeats):
            yield (
                repeated.arrangement,
                [next(waiting[block], None) for block, _ in repeated.arrangement],
            )


def _num_paulis(row: Row) -> int:
    return sum(len(task.basis.paulis) for task in row if task)


def _values(row: Row) -> Floats:
    # Only the last slots of a row are spare, and the first holds the same block. Its values are
    # sure to be in the domain of the angle expressions, as zeros are not.
    tasks = (task or row[0] for task in row)
    return np.concatenate([task.values[task.block.columns] for task in tasks if task])


@lru_cache(4096)
def _placed(basis: Basis, block: Block, slot: Slot, width: int) -> list[SparseObservable]:
    """Move a copy's Paulis from its logical qubits to the physical ones that hold them."""
    placed = []
    for x, z in basis.paulis:
        qubits = [qubit for qubit in block.outputs if (x | z) >> qubit & 1]
        letters = "".join("IXZY"[(x >> qubit & 1) + 2 * (z >> qubit & 1)] for qubit in qubits)
        wires = [slot[block.outputs[qubit]] for qubit in qubits]
        placed.append(SparseObservable.from_sparse_list([(letters, wires, 1.0)], width))
    return placed
