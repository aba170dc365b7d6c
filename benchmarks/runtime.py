"""Packed runs under noise, and the time that packing and planning take."""

from functools import partial
from itertools import combinations, islice

import numpy as np
from qiskit.transpiler import generate_preset_pass_manager
from qiskit_aer import AerSimulator
from qiskit_ibm_runtime import Estimator
from qiskit_ibm_runtime.fake_provider import FakeFez, FakeManilaV2

from qiskit_boolean_vqml import (
    EnsembleQNN,
    LinearQNN,
    PackingEstimator,
    PhaseEmbedding,
    runtime_session,
    train,
)
from qiskit_boolean_vqml._utils.bits import cube
from qiskit_boolean_vqml.library import default_ansatz

from .harness import best_time, duration, ratio, table, time_once

SHOTS = 512


def _ensemble(num_members: int, num_bits: int, width: int = 3) -> EnsembleQNN:
    member = LinearQNN(PhaseEmbedding(width), default_ansatz(width, reps=1))
    subsets = islice(combinations(range(num_bits), width), num_members)
    return EnsembleQNN([member.with_bits(bits, num_bits) for bits in subsets])


def _rms(errors: np.ndarray) -> str:
    return f"{np.sqrt(np.mean(errors**2)):.3f}"


def _noise() -> str:
    X = cube(5)
    y = np.sign(X[:, :3].sum(axis=1) - 1.5) + X[:, 2:].sum(axis=1) % 2 - 0.5
    qnn = _ensemble(10, 5)
    weights = train(qnn, X, y, l2=1e-3, seed=0).weights
    exact = qnn.forward(X, weights)
    simulator = AerSimulator.from_backend(FakeFez(), method="matrix_product_state")
    rows = []
    for level in (0, 1):
        for name, copies in (("packed", None), ("unpacked", 1)):
            options = {"resilience_level": level}
            device = PackingEstimator(
                simulator, precision=SHOTS**-0.5, max_copies=copies, options=options, seed=0
            )
            values, stds = qnn.on(device).forward(X, weights, return_std=True)
            agree = (np.sign(values) == np.sign(exact)).mean()
            cost = [device.usage.circuits, f"{device.usage.shots:,}"]
            rows.append([level, name, *cost, _rms(values - exact), _rms(stds), f"{agree:.0%}"])
    header = ["Resilience level", "Run", "Circuits", "Shots", "RMS error", "RMS standard error"]
    return (
        "Ten three-qubit members are trained on the engine for a majority (±1) plus a parity "
        "(±0.5) on 5 bits, "
        "then run on all 32 inputs on FakeFez through Aer's matrix-product-state method, at "
        f"{SHOTS:,} shots a circuit. Errors are against the exact values. Unpacked runs use only "
        "the best three qubits. Aer models no crosstalk.\n\n" + table([*header, "Same sign"], rows)
    )


def _training() -> str:
    X = cube(2)
    y = 1.0 - 2 * (X[:, 0] ^ X[:, 1])
    qnn = LinearQNN(PhaseEmbedding(2), default_ansatz(2, reps=1))
    results = []
    with runtime_session(FakeManilaV2(), precision=SHOTS**-0.5) as device:
        seconds = time_once(
            lambda: results.append(train(qnn.on(device), X, y, max_iter=25, seed=0))
        )
    loss = qnn.objective(X, y).value
    before, after = loss(qnn.initial_weights(0)), loss(results[0].weights)
    return (
        f"Training a two-qubit model for XOR wholly on FakeManilaV2 takes {duration(seconds)} for "
        f"25 steps and {device.usage.circuits:,} circuits. Its exact mean squared error is then "
        f"{after:.3f}, against {before:.2f} at random weights."
    )


def _planning() -> str:
    backend, rows = FakeFez(), []
    X = np.random.default_rng(0).integers(0, 2, (1024, 24))
    for members, width, gradient in [
        (12, 3, False),
        (120, 3, False),
        (1200, 3, False),
        (120, 3, True),
        (1200, 3, True),
        (12, 10, False),
    ]:
        qnn = _ensemble(members, 24, width)
        pubs = qnn.pubs(X, qnn.initial_weights(0), gradient=gradient)
        device = PackingEstimator(backend, options={"resilience_level": 0})
        plan = partial(device.plan, pubs)
        first, again = time_once(plan), best_time(plan, 0.2)
        copies = sum(pub.parameter_values.size for pub in pubs)
        work = f"{members:,} x {width} qubits, {'gradient' if gradient else 'prediction'}"
        rows.append([work, f"{copies:,}", f"{plan().circuits:,}", duration(first), duration(again)])
    return (
        "`plan` on FakeFez for 1,024 rows. It does all of the transpiling and placing that `run` "
        "does.\n\n" + table(["Members", "Copies", "Circuits", "First call", "Later calls"], rows)
    )


def _local_speed() -> str:
    backend = FakeManilaV2()
    qnn = LinearQNN(PhaseEmbedding(2), default_ansatz(2, reps=1))
    X, weights = cube(2), qnn.initial_weights(0)
    manager = generate_preset_pass_manager(2, backend, seed_transpiler=0)
    rows = []
    for level in (0, 1):
        options = {"resilience_level": level}
        ours = qnn.on(PackingEstimator(backend, options=options))
        peer = qnn.on(Estimator(backend, options), pass_manager=manager)
        times = [best_time(partial(model.backward, X, weights), 0) for model in (ours, peer)]
        rows.append([level, *map(duration, times), ratio(times[1] / times[0])])
    header = ["Resilience level", "`PackingEstimator`", "Runtime's `Estimator` alone", "Ratio"]
    return "One gradient of that model on FakeManilaV2, at 4,096 shots:\n\n" + table(header, rows)


def run() -> str:
    """Return the section."""
    return "\n\n".join([_noise(), _training(), _local_speed(), _planning()])
