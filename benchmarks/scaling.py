"""The network interfaces on a small input, a large one and one ten times larger."""

import itertools
import tracemalloc
from collections.abc import Callable
from functools import partial

import numpy as np

from qiskit_boolean_vqml import QNN, EnsembleQNN, LinearQNN, QRACEmbedding, train
from qiskit_boolean_vqml.library import default_ansatz

from .harness import best_time, duration, table

ROWS = (100, 100_000, 1_000_000)
NUM_INPUTS = 50


def models() -> dict[str, QNN]:
    def single(bits: int) -> LinearQNN:
        return LinearQNN(QRACEmbedding(bits), default_ansatz(-(-bits // 3)), num_inputs=NUM_INPUTS)

    rng, member = np.random.default_rng(0), single(9)
    subsets = (rng.choice(NUM_INPUTS, 9, replace=False) for _ in range(200))
    return {
        "5 qubits": single(14),
        "17 qubits": single(50),
        "200 x 3 qubits": EnsembleQNN([member.with_bits(bits, NUM_INPUTS) for bits in subsets]),
    }


def calls(qnn: QNN, rows: int) -> dict[str, Callable[[], object]]:
    rng, weights = np.random.default_rng(1), qnn.initial_weights(0)
    X, y = rng.integers(0, 2, (rows, NUM_INPUTS), dtype=np.uint8), rng.normal(size=rows)
    return {
        "`forward`": partial(qnn.forward, X, weights),
        "`backward`, a hundredth of the rows": partial(qnn.backward, X[: rows // 100], weights),
        "`objective`, building it": partial(qnn.objective, X, y),
        "`objective`, one step": partial(qnn.objective(X, y), weights),
        "`train`, 5 steps": partial(train, qnn, X, y, max_iter=5, seed=0, progress=False),
    }


def peak_memory(call: Callable[[], object]) -> str:
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{peak / 2**20:.0f} MiB"


def run() -> str:
    lines = []
    for name, qnn in models().items():
        sizes = [calls(qnn, rows) for rows in ROWS]
        for label, call in zip(
            itertools.chain([name], itertools.repeat("")), sizes[0], strict=False
        ):
            times = [duration(best_time(size[call], 0.1)) for size in sizes]
            lines.append((label, call, *times, peak_memory(sizes[-1][call])))
    return (
        f"QRAC models with two ansatz layers and a trainable diagonal, on {NUM_INPUTS} columns. "
        "Memory is the peak of the arrays allocated during the largest call, whose input takes "
        f"{ROWS[-1] * NUM_INPUTS / 2**20:.0f} MiB.\n\n"
        + table(["Model", "Call", *(f"{rows:,} rows" for rows in ROWS), "Memory"], lines)
    )
