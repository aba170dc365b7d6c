"""The planner's choice against all the plans, and one core against two."""

import itertools
import os
from functools import partial
from unittest import mock

import numpy as np
from qiskit.circuit.library import efficient_su2
from qiskit.quantum_info import SparsePauliOp

from qiskit_boolean_vqml import LinearQNN
from qiskit_boolean_vqml._utils.bits import distinct_rows
from qiskit_boolean_vqml.engine.batch import Batch
from qiskit_boolean_vqml.engine.cpu.losses import Targets
from qiskit_boolean_vqml.engine.plans.planner import planner_for
from qiskit_boolean_vqml.engine.plans.resources import job_cost
from qiskit_boolean_vqml.library import as_embedding, make_embedding
from qiskit_boolean_vqml.networks.engine_evaluator import CALLS_WHEN_BOUND

from .harness import best_time, duration, ratio, table
from .workloads import Workload

QUBITS, REPS, ROWS = (2, 4, 6, 8, 11), (1, 3, 6), (32, 1000, 20_000)
STYLES = (
    ("qrac", "linear", "parity"),
    ("phase", "pairwise", "diagonal"),
    ("qrac", "circular", "diagonal"),
)
HOPELESS = 10  # a plan estimated to be this many times slower is not compiled or timed


def time_plans(
    style: tuple[str, str, str], qubits: int, reps: int, rows: int
) -> tuple[str, dict[str, float]]:
    """Return the planner's choice, and the seconds of a step in each plan."""
    kind, entanglement, observable = style
    qnn = LinearQNN(
        make_embedding(kind, qubits * as_embedding(kind).bits_per_qubit),
        efficient_su2(qubits, reps=reps, entanglement=entanglement),
        SparsePauliOp("Z" * qubits) if observable == "parity" else None,
    )
    rng, planner = np.random.default_rng(0), planner_for(qnn.measured.measured_tape)
    X, _ = distinct_rows(rng.integers(0, 2, (rows, len(planner.cone.inputs)), np.uint8))
    targets = Targets(0, rng.normal(size=(1, len(X))), np.full(len(X), 1 / len(X)))
    parameters = rng.normal(size=(1, planner.cone.num_parameters))
    chosen, times = planner.choose(1, len(X), CALLS_WHEN_BOUND), {}
    for plan in filter(
        None, (planner.operator, planner.sweep, planner.statevector, planner.blocked)
    ):
        if plan.name == chosen.name or job_cost(plan, 1, len(X)) < HOPELESS * job_cost(
            chosen, 1, len(X)
        ):
            step = partial(Batch(plan.compiled(), X).loss, parameters, targets)
            step()
            times[plan.name] = best_time(step, 0.02)
    if chosen.name not in times:  # only compiling tells what messages cost
        times[chosen.name] = best_time(partial(Batch(chosen, X).loss, parameters, targets), 0.02)
    return chosen.name, times


def choices() -> str:
    results = []
    for shape in itertools.product(STYLES, QUBITS, REPS, ROWS):
        chosen, times = time_plans(*shape)
        results.append(
            (times[chosen] / min(times.values()), shape, chosen, min(times, key=times.get))
        )
    results.sort(reverse=True)
    worst = [
        (
            f"{', '.join(style)}; {qubits} qubits, {reps} layers, {rows:,} rows",
            chosen,
            best,
            f"{loss:.2f}",
        )
        for loss, (style, qubits, reps, rows), chosen, best in results[:3]
    ]
    fastest, close = (sum(loss <= bound for loss, *_ in results) for bound in (1, 1.5))
    return (
        f"On a grid of {len(results)} shapes (qubits {QUBITS}, layers {REPS}, rows {ROWS}, three "
        f"kinds of circuit) the planner picks the fastest plan for training in {fastest}, and is "
        f"within 1.5x of it in {close}. Plans estimated to be over {HOPELESS} times slower "
        "are not run. The worst choices:\n\n"
        + table(["Shape", "Chosen", "Fastest", "Time against the fastest"], worst)
    )


def cores() -> str:
    lines = []
    for work in (
        Workload("qrac", 21, 200_000, 3),
        Workload("qrac", 60, 20_000, 3),
        Workload("qrac", 33, 1000, 8),
        Workload("phase", 20, 50_000, 2, member_qubits=3),
    ):
        step, times = partial(work.model().objective(work.X, work.y), work.weights.ravel()), []
        for threads in "12":
            with mock.patch.dict(os.environ, BOOLEAN_VQML_NUM_THREADS=threads):
                times.append(best_time(step, 1.0))
        lines.append((work, *map(duration, times), ratio(times[0] / times[1], 1.7)))
    return table(["Model", "One core", "Two cores", "Ratio"], lines)


def run() -> str:
    return f"{choices()}\n\nOne training step on large inputs:\n\n{cores()}"
