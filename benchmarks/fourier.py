"""The transform, evaluation of spectra, covering designs and synthesis."""

from functools import partial
from math import comb

import numpy as np

from qiskit_boolean_vqml import FourierSpectrum, synthesize
from qiskit_boolean_vqml.fourier.covering import _cover_degree, cover_degree
from qiskit_boolean_vqml.fourier.walsh import walsh_hadamard
from qiskit_boolean_vqml.library import as_embedding

from .harness import best_time, duration, ratio, table, time_once

BUDGET = 0.2


def random_spectrum(num_bits, count, degree):
    rng = np.random.default_rng(0)
    terms = {}
    while len(terms) < count:
        bits = rng.choice(num_bits, rng.integers(1, degree + 1), replace=False)
        terms[tuple(sorted(bits.tolist()))] = rng.normal()
    return FourierSpectrum(num_bits, terms)


def butterflies(values):
    """The textbook transform: one pass of sums and differences for each bit."""
    result = values.copy()
    for bit in range(len(values).bit_length() - 1):
        low, high = result.reshape(-1, 2, 1 << bit).transpose(1, 0, 2)
        low += high
        high *= -2
        high += low
    return result


def term_by_term(terms, X):
    """The textbook evaluation, on contiguous columns."""
    columns, total = np.ascontiguousarray(X.T), np.zeros(len(X))
    for term, value in terms.items():
        total += value - 2 * value * np.bitwise_xor.reduce(columns[list(term)])
    return total


def transforms():
    for num_bits in (12, 20, 24):
        values = np.random.default_rng(0).normal(size=1 << num_bits)
        np.testing.assert_allclose(walsh_hadamard(values), butterflies(values), atol=1e-9)
        ours, whole, one_pass, textbook = (
            best_time(partial(call, values), BUDGET)
            for call in (walsh_hadamard, FourierSpectrum.from_truth_table, np.negative, butterflies)
        )
        passes = f"{ours / one_pass:.1f}"
        yield num_bits, duration(ours), passes, ratio(textbook / ours), duration(whole)


def evaluations():
    for num_bits, count, degree, rows in [
        (13, 8_000, 13, 8_192),
        (200, 25, 4, 100_000),
        (200, 25, 4, 1_000_000),
        (200, 15_000, 2, 20_000),
        (5_000, 10_000, 3, 2_000),
        (5_000, 100_000, 3, 2_000),
    ]:
        f = random_spectrum(num_bits, count, degree)
        X = np.random.default_rng(1).integers(0, 2, (rows, num_bits), dtype=np.uint8)
        terms = dict(f.terms)
        np.testing.assert_allclose(f(X[:100]), term_by_term(terms, X[:100]), atol=1e-9)
        build = best_time(partial(FourierSpectrum, num_bits, terms), BUDGET)
        ours = best_time(partial(f, X), BUDGET)
        textbook = best_time(partial(term_by_term, terms, X), BUDGET)
        shape = f"{num_bits:,}", f"{count:,}", f"{rows:,}"
        yield *shape, duration(build), duration(ours), ratio(textbook / ours)


def coverings():
    for num_bits, degree, embedding, num_qubits in [
        (16, 3, "qrac", 3),
        (16, 3, "phase", 6),
        (40, 3, "qrac", 3),
        (100, 3, "qrac", 4),
        (100, 2, "qrac", 2),
        (100, 2, "phase", 6),
        (1_000, 2, "qrac", 4),
    ]:
        capacity = as_embedding(embedding).bits_per_qubit
        cover = partial(cover_degree, num_bits, degree, capacity=capacity, num_qubits=num_qubits)
        _cover_degree.cache_clear()
        seconds = time_once(cover)
        terms = comb(num_bits, degree)
        bound = -(-terms // (comb(num_qubits, degree) * capacity**degree))
        counts = (f"{count:,}" for count in (len(cover()), bound, terms))
        yield f"{num_bits:,}", degree, f"{embedding}, {num_qubits}", *counts, duration(seconds)


def syntheses():
    for num_bits, count, degree, embedding, max_qubits, form in [
        (200, 25, 4, "phase", None, "pauli"),
        (200, 25, 4, "phase", 200, "pauli"),
        (200, 25, 4, "qrac", None, "pauli"),
        (200, 25, 4, "qrac", 4, "diagonal"),
        (13, 8_000, 13, "phase", None, "diagonal"),
        (240, 500, 3, "qrac", 4, "pauli"),
        (240, 5_000, 3, "qrac", 4, "pauli"),
        (3_000, 50_000, 3, "qrac", 4, "pauli"),
    ]:
        f = random_spectrum(num_bits, count, degree)
        build = partial(synthesize, f, embedding=embedding, max_qubits=max_qubits, form=form)
        qnn, weights = build()
        X = np.random.default_rng(1).integers(0, 2, (64, num_bits))
        error = np.abs(qnn.forward(X, weights)[:, 0] - f(X)).max()
        yield (
            f"{num_bits:,}",
            f"{count:,}",
            f"{embedding}, {form}",
            f"{len(qnn.members):,} x {qnn.num_qubits}",
            f"{qnn.num_weights / count:.2f}",
            duration(best_time(build, BUDGET)),
            f"{error:.0e}",
        )


def run() -> str:
    """Return the section."""
    sections = [
        "The Walsh-Hadamard transform of random values. A pass is `np.negative` on the same array, "
        "and the textbook transform is one NumPy butterfly for each bit.",
        table(["bits", "transform", "passes", "over textbook", "`from_truth_table`"], transforms()),
        "Random spectra, built from a dict and evaluated on random rows, beside a NumPy loop over "
        "the terms.",
        table(["bits", "terms", "rows", "build", "evaluate", "over the loop"], evaluations()),
        "Coverings of every term up to a degree. No covering has fewer members than the counting "
        "bound; the paper's phase construction has one for each subset of that size.",
        table(
            ["bits", "degree", "embedding, qubits", "members", "bound", "subsets", "time"],
            coverings(),
        ),
        "Synthesis of random spectra, covering included. The error is the largest on 64 random "
        "rows, on the engine.",
        table(
            ["bits", "terms", "model", "members x qubits", "weights per term", "time", "error"],
            syntheses(),
        ),
    ]
    return "\n\n".join(sections)
