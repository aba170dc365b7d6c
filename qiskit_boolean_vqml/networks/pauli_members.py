"""Members that measure Fourier terms directly, as Paulis on a phase or QRAC embedding.

A term is written here by its bits' positions among the member's columns.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
from qiskit.circuit import QuantumCircuit
from qiskit.circuit.library import HGate, UnitaryGate

from .._utils.arrays import Floats, Indices
from .._utils.paulis import Z, pauli_list
from ..fourier.covering import Layout, columns_of
from ..fourier.terms import Term
from ..library import Embedding
from .linear import LinearQNN
from .observables import TrainableObservable

# Members share a list of Paulis while that at most doubles what they measure.
_MOST_MEASURED_PER_NEEDED = 2
_KINDS_COMPARED = 64


def pauli_model(
    embedding: Embedding,
    num_bits: int,
    terms: Sequence[Term],
    num_outputs: int,
    diagonal: bool = False,
) -> LinearQNN:
    """Return a model with a weight for each output and term.

    With ``diagonal``, which needs every bit on an X axis, it rotates X to Z and measures that.
    """
    circuit = embedding.circuit(num_bits)
    letters = embedding.letters(terms, circuit.num_qubits)
    rotation = None
    if diagonal:
        letters = np.where(letters, Z, 0)
        rotation = QuantumCircuit(circuit.num_qubits, name="W")
        rotation.append(UnitaryGate(HGate(), label="W"), [rotation.qubits])
    return LinearQNN(circuit, rotation, TrainableObservable(pauli_list(letters), num_outputs))


def assign_positions(
    terms: Sequence[Term], layouts: Sequence[Layout], owners: Sequence[int], capacity: int
) -> list[tuple[tuple[int, ...], dict[Term, int]]]:
    """Return each member's columns, and a map from indices to the index of each term it owns."""
    owned: list[list[int]] = [[] for _ in layouts]
    for index, owner in enumerate(owners):
        owned[owner].append(index)
    members = []
    for layout, indices in zip(layouts, owned, strict=True):
        position_of = {
            bit: capacity * qubit + axis
            for qubit, bits in enumerate(layout)
            for axis, bit in enumerate(bits)
        }
        placed = {
            tuple(sorted(map(position_of.__getitem__, terms[index]))): index for index in indices
        }
        members.append((columns_of(layout, capacity, trim=len(layouts) == 1), placed))
    return members


@dataclass
class _SharedPaulis:
    """Members that share one circuit and one list of Paulis."""

    terms: set[Term] = field(default_factory=set)
    members: list[int] = field(default_factory=list)
    needed: int = 0


def _gather_kinds(needs: Sequence[tuple[int, frozenset[Term]]]) -> list[_SharedPaulis]:
    """Group members, given as their widths and indices, into few kinds with little waste."""
    alike: dict[tuple[int, frozenset[Term]], list[int]] = {}
    for member, need in enumerate(needs):
        alike.setdefault(need, []).append(member)
    by_width: dict[int, list[_SharedPaulis]] = {}
    for (width, terms), members in sorted(alike.items(), key=lambda item: -len(item[0][1])):
        kinds = by_width.setdefault(width, [])
        needed = len(terms) * len(members)
        best, least = None, np.inf
        for kind in kinds[-_KINDS_COMPARED:]:
            added = len(terms - kind.terms)
            measured = (len(kind.terms) + added) * (len(kind.members) + len(members))
            if added < least and measured <= _MOST_MEASURED_PER_NEEDED * (kind.needed + needed):
                best, least = kind, added
        if best is None:
            kinds.append(best := _SharedPaulis())
        best.terms |= terms
        best.members += members
        best.needed += needed
    return list(chain.from_iterable(by_width.values()))


def term_members(
    placed: Sequence[tuple[tuple[int, ...], dict[Term, int]]],
    num_bits: int,
    embedding: Embedding,
    num_outputs: int,
    diagonal: bool = False,
) -> tuple[list[LinearQNN], list[Indices]]:
    """Build the members that `assign_positions` describes, from few kinds of circuit.

    Returns:
        The members, and for each the index of the term behind each Pauli, or -1 for a spare one.
    """
    members, sources = [], []
    for kind in _gather_kinds([(len(columns), frozenset(terms)) for columns, terms in placed]):
        local_terms = sorted(sorted(kind.terms), key=len)
        width = len(placed[kind.members[0]][0])
        model = pauli_model(embedding, width, local_terms, num_outputs, diagonal)
        for member in kind.members:
            columns, terms = placed[member]
            members.append(model.with_bits(columns, num_bits))
            sources.append(np.array([terms.get(term, -1) for term in local_terms]))
    return members, sources


def pauli_weights(coefficients: Floats, sources: Sequence[Indices]) -> Floats:
    """Lay an (outputs, terms) matrix out as the weights of the members from `term_members`."""
    padded = np.pad(coefficients, [(0, 0), (0, 1)])
    return np.concatenate([padded[:, source].ravel() for source in sources])
