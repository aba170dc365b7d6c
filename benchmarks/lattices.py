"""Training on devices' lattices beside cotengra, and the main shapes with AVX2 alone."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial

import numpy as np
import rustworkx as rx
from qiskit import QuantumCircuit
from qiskit.circuit.library import real_amplitudes
from qiskit_ibm_runtime.fake_provider import FakeFez, FakeKolkataV2, FakeSherbrooke

from qiskit_boolean_vqml import FastEstimator, LinearQNN
from qiskit_boolean_vqml._utils.compiled.lanes import NATIVE, WIDE
from qiskit_boolean_vqml._utils.paulis import PAULI_MATRICES

from .harness import best_time, duration, ratio, table, time_once
from .layered import Edges, Layered, grid, line, ring

ROWS = 256
TIMED_CONES = 4


def heavy_hex(backend: type) -> Edges:
    return sorted({tuple(sorted(edge)) for edge in backend().coupling_map})


def superoperators(angles: np.ndarray) -> np.ndarray:
    """Return RZ RY on a density matrix, for angles shaped (..., 2)."""
    half = angles[..., None, None] / 2
    ry, rz = np.moveaxis(np.cos(half) * np.eye(2) - 1j * np.sin(half) * PAULI_MATRICES[2:], -3, 0)
    unitary = rz @ ry
    return np.einsum("...ab,...cd->...acbd", unitary, unitary.conj()).reshape(*ry.shape[:-2], 4, 4)


class Cone:
    """One Z's light cone under CZ layers, contracted in NumPy along a tree from cotengra.

    A qubit has one index in each layer, of its ket and bra; where it is traced out next, only
    their equal values. The rows are one more index.
    """

    def __init__(self, job: Layered, site: int, distances: np.ndarray) -> None:
        import cotengra

        depth, self.job = job.layers, job
        # Each tensor's source, and its indices as (layer, qubit).
        tensors: list[tuple[object, list]] = [("z", [(depth + 1, site)])]
        for qubit in np.flatnonzero(distances <= depth).tolist():
            tensors.append((qubit, ["rows", (1, qubit)]))
            layers = range(1, depth + 1 - int(distances[qubit]))
            tensors += [((layer, qubit), [(layer + 1, qubit), (layer, qubit)]) for layer in layers]
        for edge in job.edges:
            layers = range(1, depth + 1 - int(distances[list(edge)].min()))
            tensors += [("cz", [(layer, qubit) for qubit in edge]) for layer in layers]
        sizes = {
            index: job.rows
            if index == "rows"
            else 2
            if index[0] + distances[index[1]] > depth
            else 4
            for _, indices in tensors
            for index in indices
        }
        symbol = {index: cotengra.get_symbol(number) for number, index in enumerate(sizes)}
        self.sources = [source for source, _ in tensors]
        self.slices = [
            tuple(slice(None, None, 3 if sizes[index] == 2 else 1) for index in indices)
            for _, indices in tensors
        ]
        self.tree = cotengra.RandomGreedyOptimizer(max_repeats=32, seed=0, parallel=False).search(
            [tuple(map(symbol.get, indices)) for _, indices in tensors],
            (symbol["rows"],),
            {symbol[index]: size for index, size in sizes.items()},
        )
        self.tree.subtree_reconfigure_(subtree_size=6, minimize="combo", maxiter=40)

    def gradient(self, arrays: dict) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return each row's value, and the derivative of their sum by each tensor."""
        from cotengra import einsum

        tree, leaves = self.tree, list(self.tree.gen_leaves())
        steps = [(*nodes, *("".join(tree.get_inds(n)) for n in nodes)) for nodes in tree.traverse()]
        pieces = zip(leaves, self.sources, self.slices, strict=True)
        values = {leaf: arrays[source][part] for leaf, source, part in pieces}
        for node, left, right, out, first, second in steps:
            values[node] = einsum(f"{first},{second}->{out}", values[left], values[right])
        adjoints = {steps[-1][0]: np.ones(self.job.rows)}
        for node, left, right, out, first, second in reversed(steps):
            adjoint = adjoints.pop(node)
            adjoints[left] = einsum(f"{out},{second}->{first}", adjoint, values[right])
            adjoints[right] = einsum(f"{out},{first}->{second}", adjoint, values[left])
        return values[steps[-1][0]].real, [adjoints[leaf] for leaf in leaves]


def cotengra_seconds(job: Layered) -> float:
    """Time a spread of the cones, and scale by the operations of all. Finding trees is free."""
    graph = rx.PyGraph()
    graph.extend_from_edge_list(list(job.edges))
    cones = [Cone(job, site, row) for site, row in enumerate(rx.distance_matrix(graph))]
    costs = np.array([cone.tree.combo_cost() for cone in cones], dtype=float)
    sites = np.argsort(costs)[(np.arange(TIMED_CONES) * 2 + 1) * len(cones) // (2 * TIMED_CONES)]
    turns = superoperators(job.weights.reshape(-1, job.qubits, 2))
    states = (PAULI_MATRICES[0] + np.tensordot(job.bloch, PAULI_MATRICES[1:], 1)) / 2
    signs = np.array([[1.0, 1], [1, -1]])
    arrays: dict = {"z": PAULI_MATRICES[3].ravel(), "cz": np.kron(signs, signs)}
    arrays |= {q: states[:, q].reshape(-1, 4) @ turns[0, q].T for q in range(job.qubits)}
    arrays |= {index: turns[index] for index in np.ndindex(turns.shape[:2])}
    values: list[np.ndarray] = []
    seconds = time_once(lambda: values.extend(cones[site].gradient(arrays)[0] for site in sites))
    circuit, observable = job.in_qiskit(embedded=False)
    ours = LinearQNN("qrac", circuit, observable[sites]).forward(job.X[:8], job.weights)
    np.testing.assert_allclose(sum(values)[:8], ours.ravel(), atol=1e-10)
    return seconds * costs.sum() / costs[sites].sum()


def training_step(job: Layered, qnn: LinearQNN | None = None) -> Callable[[], object]:
    return partial((qnn or job.model()).objective(job.X, job.X[:, 0]), job.weights)


def step_row(label: str, job: Layered, qnn: LinearQNN) -> tuple[list[str], float]:
    costs = []
    planning = time_once(lambda: costs.append(qnn.simulation_cost(job.X, gradient=True)))
    step = training_step(job, qnn)
    step()
    own, plans = best_time(step, 0.3, slow=0.5), ", ".join(costs[0].plans)
    return [label, plans, duration(planning), duration(costs[0].seconds), duration(own)], own


def steps() -> str:
    rows = []
    for label, edges, layers in (
        ("Heavy hex, 27 qubits", heavy_hex(FakeKolkataV2), 4),
        ("Heavy hex, 27 qubits", heavy_hex(FakeKolkataV2), 5),
        ("Heavy hex, 156 qubits", heavy_hex(FakeFez), 5),
        ("6 x 6 grid", grid(6), 3),
        ("Ring, 40 qubits", ring(40), 4),
    ):
        job = Layered(edges, layers, rows=ROWS)
        row, own = step_row(f"{label}, {layers} CZ layers", job, job.model())
        peer = cotengra_seconds(job)
        rows.append([*row, duration(peer), ratio(peer / own)])
    others = [
        (f"Ring, 40 qubits, {layers} CX staircases", job, job.model())
        for layers in (2, 3)
        for job in [Layered(ring(40), layers, "cx", ROWS)]
    ]
    job = Layered(heavy_hex(FakeFez), 3, rows=ROWS)
    noisy = job.model().on(FastEstimator.from_backend(FakeFez()))
    others.append(("Heavy hex, 156 qubits, 3 CZ layers, FakeFez's noise", job, noisy))
    job = Layered(line(20), 2, rows=ROWS)
    ansatz = real_amplitudes(20, reps=5, entanglement="full")
    full = LinearQNN("qrac", ansatz, job.in_qiskit()[1])
    others.append(('`real_amplitudes(20, reps=5, entanglement="full")`', job, full))
    rows += [[*step_row(*each)[0], "", ""] for each in others]
    header = ["Circuit", "Plan", "Planning", "Predicted", "Step", "cotengra", "Ratio"]
    return table(header, rows)


def kicked_ising() -> str:
    job, circuit = Layered(heavy_hex(FakeSherbrooke), 0), QuantumCircuit(127)
    for _ in range(5):
        circuit.rx(0.7, range(127))
        for edge in job.edges:
            circuit.rzz(-np.pi / 2, *edge)
    call = partial(FastEstimator().run, [(circuit, job.in_qiskit()[1] / 127)])
    first, value = time_once(call), float(call().result()[0].data.evs)
    return (
        f"The magnetisation of the 127-qubit kicked Ising circuit, after 5 steps at the angle 0.7, "
        f"is {value:.10f}. `FastEstimator` takes {duration(first)} for it with reading and "
        f"planning, and {duration(best_time(call))} from then on."
    )


def time_plans() -> None:
    """Print the seconds of a step in each plan."""
    jobs = (
        Layered(line(5), 4, "cx", 4096),
        Layered(line(16), 3, "cx", 1024),
        Layered(heavy_hex(FakeKolkataV2), 4, rows=ROWS),
        Layered(ring(10), 10, "cx", ROWS),
        Layered(ring(18), 10, "cx"),
    )
    plans = [job.model().simulation_cost(job.X, gradient=True).plans[0] for job in jobs]
    times = [best_time(training_step(job)) for job in jobs]
    print(json.dumps(dict(zip(plans, times, strict=True))))


def instruction_sets() -> str:
    settings = {"AVX2 alone": {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": ""}}
    if NATIVE == WIDE:
        settings["AVX-512"] = {}
    command = [sys.executable, "-c", f"from {__name__} import time_plans; time_plans()"]
    times = [
        json.loads(subprocess.check_output(command, env=os.environ | variables))
        for variables in settings.values()
    ]
    rows = [(plan, *(duration(each[plan]) for each in times)) for plan in times[0]]
    return table(["A step in the plan", *settings], rows)


def run() -> str:
    from threadpoolctl import threadpool_limits

    os.environ["BOOLEAN_VQML_NUM_THREADS"] = "1"
    with threadpool_limits(1):
        return "\n\n".join(
            [
                f"One loss and gradient for {ROWS} rows and the sum of Z, on one thread. Planning "
                "is done once, and `simulation_cost` gives the prediction. cotengra is handed each "
                f"Z's true light cone; it is timed on {TIMED_CONES} of them, which are checked "
                "against ours, and scaled by the operations of all. Its search is not counted.",
                steps(),
                kicked_ising(),
                "Most laptops have no wider vectors than AVX2:",
                instruction_sets(),
            ]
        )
