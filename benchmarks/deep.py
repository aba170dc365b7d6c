"""Deep circuits on one row, and FastEstimator in a loop, beside statevector simulators."""

import os
from functools import partial

import numpy as np
from qiskit_aer.primitives import EstimatorV2

from qiskit_boolean_vqml import FastEstimator

from .harness import best_time, duration, ratio, table
from .layered import Layered, grid, line, ring
from .state_peers import time_peer

DEEP = {
    "16 qubits, 20 CX layers on a line": Layered(line(16), 20, "cx"),
    "4 x 4 grid, 12 CZ layers": Layered(grid(4), 12),
    "18 qubits, 10 CX layers on a ring": Layered(ring(18), 10, "cx"),
    "20 qubits, 12 CX layers on a line": Layered(line(20), 12, "cx"),
    "24 qubits, 6 CX layers on a ring": Layered(ring(24), 6, "cx"),
    "16 qubits, 4 CX layers, 1,000 Paulis": Layered(line(16), 4, "cx", num_terms=1000),
}
LOOPS = {
    f"{qubits} qubits, {layers} layers": Layered(line(qubits), layers, "cx")
    for qubits, layers in ((4, 2), (8, 3), (10, 10), (12, 4), (16, 3))
}
PEERS = {
    "qsim": "qsim (single precision)",
    "lightning": "PennyLane Lightning",
    "qulacs": "Qulacs",
    "mindquantum": "MindQuantum",
}
MAX_DOUBLE_PRECISION_QUBITS = 20  # beyond this, those peers take minutes


def compared(found: tuple[float, float] | None, expected: float, own: float, name: str) -> str:
    """Return a peer's time as a multiple of ours, after checking its result."""
    if found is None:
        return ""
    np.testing.assert_allclose(found[0], expected, atol=1e-3 if name == "qsim" else 1e-9)
    return ratio(found[1] / own)


def deep_circuits() -> str:
    jobs = [(job, gradient) for job in DEEP.values() for gradient in (False, True)]
    peers = {}
    for name in PEERS:
        chosen = [
            pair for pair in jobs if name == "qsim" or pair[0].qubits <= MAX_DOUBLE_PRECISION_QUBITS
        ]
        keys = [(id(job), gradient) for job, gradient in chosen]
        peers[name] = dict(zip(keys, time_peer(name, chosen), strict=True))
    rows = []
    for label, job in DEEP.items():
        qnn = job.model()
        for gradient in (False, True):
            step = partial(qnn.backward if gradient else qnn.forward, job.X, job.weights)
            result = (step()[1] if gradient else step()).flat[0]
            own = best_time(step, 0.3, slow=0.5)
            ratios = [
                compared(found.get((id(job), gradient)), result, own, name)
                for name, found in peers.items()
            ]
            rows.append((label, "gradient" if gradient else "value", duration(own), *ratios))
    return table(["Circuit", "", "This package", *PEERS.values()], rows)


def loops() -> str:
    jobs = [(job, False) for job in LOOPS.values()]
    peers = {name: time_peer(name, jobs) for name in ("qsim", "qulacs")}
    rows = []
    for index, (label, job) in enumerate(LOOPS.items()):
        pubs, timed = [(*job.in_qiskit(), job.angles)], []
        for estimator in (
            FastEstimator(),
            EstimatorV2(options={"backend_options": {"max_parallel_threads": 1}}),
        ):
            step = partial(lambda each, pubs: each.run(pubs).result()[0].data.evs, estimator, pubs)
            timed.append((step(), best_time(step, 0.3)))
        others = {"aer": timed[1], **{name: found[index] for name, found in peers.items()}}
        ratios = [compared(found, *timed[0], name) for name, found in others.items()]
        rows.append((label, duration(timed[0][1]), *ratios))
    return table(["CX staircase", "`FastEstimator`", "Aer", PEERS["qsim"], "Qulacs"], rows)


def run() -> str:
    os.environ["BOOLEAN_VQML_NUM_THREADS"] = "1"
    return "\n\n".join(
        [
            "One row of RY-RZ layers, with the sum of Z unless stated, on one thread each. A "
            "peer's time is given as a multiple of ours, so below 1x we lose. Its result is "
            "checked against ours. A blank was not run.",
            deep_circuits(),
            "One call in a loop that changes only the parameter values, as in VQE:",
            loops(),
        ]
    )
