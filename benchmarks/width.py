"""Models of up to 156 qubits: the cost of a step and of the spectrum, a fit, and a fake device."""

import itertools
from functools import partial

import numpy as np
from qiskit.circuit.library import efficient_su2, n_local
from qiskit_ibm_runtime.fake_provider import FakeFez
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score

from qiskit_boolean_vqml import FourierSpectrum, LinearQNN, PackingEstimator, QRACEmbedding, train

from .harness import best_time, duration, table, time_once

WIDTHS = (20, 39, 78, 156)
DEVICE_WIDTH = 100  # FakeFez has 156 qubits, but no line through all of them
TRAINING_ROWS = 10_000


def costs(width: int) -> tuple[object, ...]:
    rng = np.random.default_rng(0)
    X, y = rng.integers(0, 2, (256, 3 * width)), rng.normal(size=256)
    line, brick, thin = (
        LinearQNN(QRACEmbedding(3 * width), efficient_su2(width, reps=reps, entanglement=pattern))
        for pattern, reps in (("linear", 3), ("pairwise", 2), ("pairwise", 1))
    )
    calls = [partial(qnn.objective(X, y), qnn.initial_weights(0)) for qnn in (line, brick)]
    calls.append(partial(thin.spectrum, thin.initial_weights(0)))
    calls.append(partial(line.coefficient, line.initial_weights(0), (0, 4, 3 * width - 1)))
    return width, *(duration(best_time(call, 0.2)) for call in calls)


def chain_function(width: int, rng: np.random.Generator) -> FourierSpectrum:
    """A random bit of each triple acts alone, and together with that of the next triple."""
    bits = (3 * np.arange(width) + rng.integers(0, 3, width)).tolist()
    terms = [(bit,) for bit in bits] + list(itertools.pairwise(bits))
    return FourierSpectrum(3 * width, {term: rng.normal() / len(terms) ** 0.5 for term in terms})


def fit(width: int) -> tuple[LinearQNN, np.ndarray, np.ndarray, tuple[object, ...]]:
    rng = np.random.default_rng(width)
    function = chain_function(width, rng)
    X, unseen = np.split(rng.integers(0, 2, (TRAINING_ROWS + 2000, 3 * width)), [TRAINING_ROWS])
    ansatz = n_local(width, ["rz", "ry"], "rzz", entanglement="pairwise", reps=1)
    qnn, results = LinearQNN(QRACEmbedding(3 * width), ansatz), []
    start = rng.normal(0, 0.1, qnn.num_weights)
    seconds = time_once(
        lambda: results.append(
            train(qnn, X, function(X), initial_weights=start, max_iter=300, progress=False)
        )
    )
    weights = results[0].weights
    score = r2_score(function(unseen), qnn.forward(unseen, weights))
    baseline = RidgeCV().fit(X, function(X)).score(unseen, function(unseen))
    line = (width, f"{qnn.num_weights:,}", duration(seconds), f"{score:.3f}", f"{baseline:.3f}")
    return qnn, weights, unseen, line


def run() -> str:
    qnn, weights, unseen, device_line = fit(DEVICE_WIDTH)
    device, rows = PackingEstimator(FakeFez(), precision=0.1, seed=0, progress=False), unseen[:8]
    exact, (noisy, errors) = (
        qnn.forward(rows, weights),
        qnn.on(device).forward(rows, weights, return_std=True),
    )
    header = [
        "Qubits",
        "Step, 3 line layers",
        "Step, 2 brick layers",
        "Spectrum, 1 brick layer",
        "One coefficient, 3 line layers",
    ]
    return "\n\n".join(
        [
            "QRAC models with a trainable I, Z and ZZ observable, on 256 rows. A line layer is a "
            "staircase of CX gates, whose light cones span the whole width. No peer was run here.",
            table(header, map(costs, WIDTHS)),
            f"Fits of a random chain of one- and two-bit terms, from {TRAINING_ROWS:,} rows, with "
            "one brick layer of RZZ gates, small starting weights and 300 L-BFGS steps. Ridge "
            "regression on the bits sees only the one-bit terms; given products of neighbouring "
            "bits it would be exact.",
            table(
                ["Qubits", "Weights", "Time", "Test R²", "Ridge, test R²"],
                [device_line, fit(156)[3]],
            ),
            f"The {DEVICE_WIDTH}-qubit model on noisy FakeFez, for {len(rows)} rows and "
            f"{device.usage.shots:,} shots in all: the RMS error against exact values is "
            f"{np.sqrt(np.mean((noisy - exact) ** 2)):.2f}, with a mean standard error of "
            f"{errors.mean():.2f}, where the outputs have a spread of "
            f"{qnn.forward(unseen, weights).std():.2f}.",
        ]
    )
