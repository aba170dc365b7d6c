"""One training step, and one whole small fit, beside the peers."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.optimize import minimize

from qiskit_boolean_vqml import train
from qiskit_boolean_vqml.engine.plans.planner import planner_for

from . import peers
from .harness import best_time, duration, ratio, table, time_once
from .workloads import Workload

# Each with the least ratio that it should reach against the fastest peer.
WORKLOADS = {
    "A": (Workload("qrac", 6, 64, 3), 5),
    "B": (Workload("qrac", 15, 4096, 4), 30),
    "C": (Workload("phase", 10, 1024, 3), 30),
    "D": (Workload("qrac", 36, 256, 3), 30),
    "E": (Workload("qrac", 24, 2048, 3), 30),
    "F": (Workload("qrac", 30, 256, 10), 4),
    "G": (Workload("phase", 16, 1024, 2, member_qubits=3), 50),
    "H": (Workload("phase", 4, 16, 1), 30),
    "I": (Workload("qrac", 12, 100, 2), 30),
    "J": (Workload("qrac", 18, 500, 1), 30),
    "K": (Workload("qrac", 21, 300, 2, ring=True), 30),
    "L": (Workload("qrac", 48, 1000, 2), 30),
}
# Each with the most rows that it is timed on, and the workloads that it finishes in minutes.
PEERS: dict[str, tuple[Callable[..., peers.Step], float, Callable[[Workload], bool]]] = {
    "TensorCircuit-NG, state": (peers.tensorcircuit, math.inf, lambda work: work.qubits <= 12),
    "TensorCircuit-NG, network": (
        partial(peers.tensorcircuit, as_state=False),
        math.inf,
        lambda work: work.reps <= 4 and not work.subsets,
    ),
    "PennyLane with JAX": (
        peers.pennylane_jax,
        math.inf,
        lambda work: work.qubits <= 7 and not work.subsets,
    ),
    "Qulacs": (peers.qulacs, 32, lambda work: not work.subsets),
    "PennyLane Lightning": (peers.lightning, 16, lambda work: not work.subsets),
    "qiskit-machine-learning": (
        peers.qiskit_machine_learning,
        1,
        lambda work: work.qubits <= 12 and not work.subsets,
    ),
}


def time_peers(work: Workload) -> dict[str, float]:
    """Return each peer's seconds for all rows, after checking its loss against ours."""
    qnn, times = work.model(), {}
    for name, (make_step, most_rows, can_run) in PEERS.items():
        if can_run(work):
            rows = int(min(most_rows, len(work.X)))
            step = make_step(work, rows)
            ours = qnn.objective(work.X[:rows], work.y[:rows]).value(work.weights.ravel())
            np.testing.assert_allclose(float(step()), ours, rtol=1e-9, err_msg=name)
            times[name] = best_time(step) * len(work.X) / rows
    return times


def whole_fit() -> str:
    """Time workload A from building the model to the end of 30 L-BFGS steps."""
    work = WORKLOADS["A"][0]
    start, rows = work.weights.ravel(), len(work.X)

    def ours() -> None:
        planner_for.cache_clear()
        train(work.model(), work.X, work.y, initial_weights=start, max_iter=30, tol=0)

    def theirs(wrap: Callable[..., Callable], **options: str) -> None:
        objective = wrap(work, rows, peers.pennylane_circuit(work, "default.qubit", **options))

        def flat(weights: np.ndarray) -> tuple[float, np.ndarray]:
            loss, gradient = objective(weights.reshape(work.weights.shape))
            return float(loss), np.ravel(gradient)

        settings = {"maxiter": 30, "ftol": 0, "gtol": 0}
        minimize(flat, start, jac=True, method="L-BFGS-B", options=settings)

    own = best_time(ours)
    others = {
        "PennyLane, back-propagation": best_time(partial(theirs, peers.autograd_objective)),
        "PennyLane with JAX": time_once(partial(theirs, peers.jax_objective, interface="jax")),
    }
    lines = [(name, duration(own), duration(t), ratio(t / own, 5)) for name, t in others.items()]
    return table(["Peer", "This package", "Peer's time", "Ratio"], lines)


def run() -> str:
    summary, details = [], []
    for label, (work, target) in WORKLOADS.items():
        step = partial(work.model().objective(work.X, work.y), work.weights.ravel())
        times, own = time_peers(work), best_time(step, 1.0)
        fastest = min(times, key=times.__getitem__)
        gain = ratio(times[fastest] / own, target)
        summary.append((label, work, duration(own), fastest, duration(times[fastest]), gain))
        details.append((label, *(duration(times[name]) if name in times else "" for name in PEERS)))
    return "\n\n".join(
        [
            "One mean squared error and its gradient through `qnn.objective`, in float64. The "
            "model is an embedding, `efficient_su2` with the given CX layers, and Z on every "
            "qubit. Each peer's loss is checked against ours to nine digits. Times are the best "
            "of repeated calls after compiling; the JAX peers and this package use all cores.",
            table(["", "Model", "This package", "Fastest peer", "Its time", "Ratio"], summary),
            "Qulacs, Lightning and qiskit-machine-learning work row by row, and are scaled from "
            "32, 16 and 1 rows. A blank is a set-up that was not run.",
            table(["", *PEERS], details),
            "A whole fit of workload A, from building the model to the end of 30 L-BFGS steps:",
            whole_fit(),
        ]
    )
