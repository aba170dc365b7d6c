"""The members of a covering ensemble."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise

from qiskit.circuit import QuantumCircuit

from .._utils.checks import as_count
from ..fourier import covering
from ..fourier.terms import one_from_each
from ..library import Embedding
from .linear import LinearQNN
from .observables import TrainableObservable
from .pauli_members import assign_positions, pauli_model, term_members

MAX_WEIGHTS = 50_000_000
MAX_PAULI_LETTERS = 1 << 28


def covering_members(
    num_bits: int,
    reach: int | Iterable[Iterable[int]],
    embedding: Embedding,
    num_qubits: int,
    num_outputs: int,
    exclusive: Iterable[Iterable[int]],
    ansatz: QuantumCircuit | None,
) -> list[LinearQNN]:
    """Do the work of `EnsembleQNN.covering`, for a degree or a list of terms."""
    num_bits, num_outputs = as_count(num_bits, "num_bits"), as_count(num_outputs, "num_outputs")
    num_qubits = as_count(num_qubits, "num_qubits")
    capacity = embedding.bits_per_qubit
    exclusive_with = covering.as_exclusive(exclusive, num_bits)
    if isinstance(reach, Iterable):
        terms = covering.as_terms(reach, num_bits)
        covering.check_degree_fits(len(terms[-1]), num_qubits, "num_qubits")
        width = min(num_qubits, len({bit for term in terms for bit in term}))
        _check_size(len(terms) * num_outputs, len(terms) * width, "Use fewer terms")
        placed = assign_positions(
            terms, *covering.assign_terms(terms, num_qubits, capacity, exclusive_with), capacity
        )
        if ansatz is None:
            return term_members(placed, num_bits, embedding, num_outputs)[0]
        columns = [bits for bits, _ in placed]
    else:
        columns = covering.cover_degree(num_bits, reach, capacity=capacity, num_qubits=num_qubits)
        if ansatz is None:
            return _degree_members(columns, num_bits, reach, embedding, num_outputs)
    width = capacity * num_qubits
    observables = TrainableObservable.diagonal(num_qubits, num_outputs)
    model = LinearQNN(embedding.circuit(width), ansatz, observables)
    # A narrow member repeats its last column, so that one ansatz fits all.
    return [model.with_bits((bits + bits[-1:] * width)[:width], num_bits) for bits in columns]


def _degree_members(
    columns: Sequence[tuple[int, ...]],
    num_bits: int,
    degree: int,
    embedding: Embedding,
    num_outputs: int,
) -> list[LinearQNN]:
    """Give each member one Pauli for every term up to ``degree`` that it reaches."""
    capacity = embedding.bits_per_qubit
    shapes = [
        (
            len(bits),
            tuple(
                len(set(bits[start : start + capacity])) for start in range(0, len(bits), capacity)
            ),
        )
        for bits in columns
    ]
    _check_degree_size([sizes for _, sizes in shapes], degree, num_outputs)
    models = {}
    for width, sizes in set(shapes):
        qubits = [range(capacity * q, capacity * q + size) for q, size in enumerate(sizes)]
        degrees = range(min(degree, len(sizes)) + 1)
        terms = [term for size in degrees for term in one_from_each(qubits, size)]
        models[width, sizes] = pauli_model(embedding, width, terms, num_outputs)
    return [
        models[shape].with_bits(bits, num_bits) for shape, bits in zip(shapes, columns, strict=True)
    ]


def _check_degree_size(shapes: Sequence[tuple[int, ...]], degree: int, num_outputs: int) -> None:
    """Refuse members, given by the bits on each qubit, that would measure too much."""
    alike = Counter(shapes)
    weights = letters = 0
    for size in range(min(degree, max(map(len, alike))) + 1):
        for sizes, count in alike.items():
            paulis = _terms_reached(sizes, size)
            weights += paulis * count * num_outputs
            letters += paulis * len(sizes)
        _check_size(weights, letters, f"Use degree={max(size - 1, 0)}, a list of terms")


def _check_size(weights: int, letters: int, advice: str) -> None:
    if weights > MAX_WEIGHTS or letters > MAX_PAULI_LETTERS:
        raise ValueError(
            f"This covering takes at least {weights:,} weights, on Paulis of {letters:,} letters "
            f"in all; the limits are {MAX_WEIGHTS:,} and {MAX_PAULI_LETTERS:,}. {advice}, fewer "
            "qubits or fewer outputs."
        )


def _terms_reached(sizes: tuple[int, ...], degree: int) -> int:
    """Count the ways to take one bit from each of ``degree`` qubits."""
    counts = [1] + [0] * degree
    for size in sizes:
        counts[1:] = [without + size * fewer for fewer, without in pairwise(counts)]
    return counts[degree]
