"""Success rates of the junta search, and the cost of a step of the SWAP network."""

import time
import warnings

import numpy as np

from qiskit_boolean_vqml import JuntaQNN, learn_junta
from qiskit_boolean_vqml._utils.bits import cube
from qiskit_boolean_vqml.learning.juntas.learn import NotAJuntaWarning

from .harness import best_time, duration, ratio, table

# function, k, bits, rows, share of flipped labels, embedding, trials
SCREENED = [
    ("random", 3, 32, 1000, 0.05, "phase", 20),
    ("random", 3, 32, 1000, 0.05, "qrac", 20),
    ("random", 3, 32, 100, 0.05, "phase", 20),
    ("random", 3, 32, 40, 0.05, "phase", 20),
    ("random", 3, 32, 1000, 0.35, "phase", 20),
    ("random", 3, 32, 1000, 0.42, "phase", 20),
    ("random", 3, 1000, 1000, 0.05, "phase", 10),
    ("random", 8, 32, 4000, 0.05, "phase", 10),
    ("parity", 3, 16, 1000, 0.05, "phase", 20),
    ("parity", 3, 300, 1000, 0.05, "phase", 10),
    ("parity", 3, 1000, 1000, 0.05, "phase", 5),
    ("parity", 3, 2000, 1000, 0.05, "phase", 5),
    ("parity", 5, 32, 1000, 0.05, "phase", 10),
    ("parity", 5, 100, 1000, 0.05, "phase", 5),
    ("parity", 5, 200, 1000, 0.05, "phase", 5),
    ("parity", 7, 32, 1000, 0.05, "phase", 10),
]
UNSCREENED = [
    ("random", 3, 32, 1000, 0.05, "phase", 20),
    ("majority", 3, 32, 512, 0.0, "phase", 20),
    ("majority", 3, 32, 512, 0.0, "qrac", 20),
    ("majority", 3, 156, 512, 0.0, "phase", 3),
    ("majority", 3, 156, 512, 0.0, "qrac", 5),
    ("parity", 3, 16, 512, 0.0, "phase", 20),
    ("parity", 3, 16, 512, 0.0, "qrac", 20),
    ("parity", 3, 32, 512, 0.0, "phase", 10),
    ("parity", 3, 32, 512, 0.0, "qrac", 10),
    ("parity", 3, 64, 512, 0.0, "phase", 5),
    ("parity", 3, 64, 512, 0.0, "qrac", 10),
    ("parity", 3, 64, 128, 0.0, "phase", 5),
    ("parity", 5, 10, 1000, 0.0, "phase", 5),
]
WIDTHS = (16, 64, 156)
STEP_ROWS = 512


def planted(
    function: str, k: int, num_bits: int, rows: int, flips: float, seed: int
) -> tuple[np.ndarray, np.ndarray, tuple[int, ...]]:
    """Return uniform rows, labels that depend on exactly k of the bits, and those bits."""
    rng = np.random.default_rng([seed, k, num_bits])
    ones, cells = cube(k).sum(axis=1), np.arange(2**k)
    values = {"majority": ones > k / 2, "parity": ones % 2 == 1, "random": ones < 0}[function]
    while any((values == values[cells ^ (1 << bit)]).all() for bit in range(k)):
        values = rng.random(2**k) < 0.5
    bits = np.sort(rng.choice(num_bits, k, replace=False))
    X = rng.integers(0, 2, (rows, num_bits))
    y = values[X[:, bits] @ 2 ** np.arange(k)] ^ (rng.random(rows) < flips)
    return X, y, tuple(bits.tolist())


def _success_table(cases: list[tuple], screening: bool) -> str:
    lines = []
    for function, k, num_bits, rows, flips, embedding, trials in cases:
        found = misled = runs = 0
        start = time.perf_counter()
        for seed in range(trials):
            X, y, bits = planted(function, k, num_bits, rows, flips, seed)
            with warnings.catch_warnings(action="ignore", category=NotAJuntaWarning):
                result = learn_junta(
                    X, y, k, embedding=embedding, screening=screening, seed=seed, progress=False
                )
            found += result.bits == bits
            misled += result.bits != bits and result.confidence_score > 0.95
            runs += result.network_runs
        each = duration((time.perf_counter() - start) / trials)
        case = [f"{function} of {k}", f"{num_bits:,}", f"{rows:,}", f"{flips:.0%}", embedding]
        lines.append([*case, f"{found} of {trials}", misled, f"{runs / trials:.1f}", each])
    header = ["Function", "Bits", "Rows", "Flipped", "Embedding"]
    return table([*header, "Found", "Sure but wrong", "Networks", "Mean time"], lines)


def _step_time(num_bits: int) -> float:
    qnn = JuntaQNN(num_bits, 3)
    X, y, _ = planted("majority", 3, num_bits, STEP_ROWS, 0.0, 0)
    objective, weights = qnn.objective(X, y), qnn.initial_weights(0)
    return best_time(lambda: objective(weights))


def _step_table() -> str:
    seconds = {width: _step_time(width) for width in WIDTHS}
    per_swap = {width: seconds[width] / (3 * (width - 3)) for width in WIDTHS}
    lines = [
        [n, 3 * (n - 3), duration(seconds[n]), duration(cost), ratio(cost / per_swap[WIDTHS[0]])]
        for n, cost in per_swap.items()
    ]
    return table(["Qubits", "Partial swaps", "Step", "Per swap", "Against the first"], lines)


def run() -> str:
    """Return the section on juntas."""
    learn_junta(*planted("majority", 3, 8, 100, 0.0, 0)[:2], 3)  # loads the kernels
    return "\n\n".join(
        [
            "`learn_junta` with k given, on uniform random rows. A trial succeeds if it returns "
            'exactly the planted bits. "Sure but wrong" counts failures with a confidence score '
            "above 0.95. With screening, the default:",
            _success_table(SCREENED, screening=True),
            "With `screening=False`, where up to 20 networks search all the bits alone:",
            _success_table(UNSCREENED, screening=False),
            f"One loss and gradient of `JuntaQNN(n, 3)` on {STEP_ROWS} rows. A constant time per "
            "swap is linear growth in n.",
            _step_table(),
        ]
    )
