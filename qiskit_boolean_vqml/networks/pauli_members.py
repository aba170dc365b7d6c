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
    places: Sequence[Term],
    num_outputs: int,
    diagonal: bool = False,
) -> LinearQNN:
    """Return a model with a weight for each output and term.

    With ``diagonal``, which needs every place on an X axis, it rotates X to Z and measures that.
    """
    circuit = embedding.circuit(num_bits)
    letters = embedding.letters(places, circuit.num_qubits)
    rotation = None
    if diagonal:
        letters = np.where(letters, Z, 0)
        rotation = QuantumCircuit(circuit.num_qubits, name="W")
        rotation.append(UnitaryGate(HGate(), label="W"), [rotation.qubits])
    return LinearQNN(circuit, rotation, TrainableObservable(pauli_list(letters), num_outputs))


def place_terms(
    terms: Sequence[Term], layouts: Sequence[Layout], owners: Sequence[int], capacity: int
) -> list[tuple[tuple[int, ...], dict[Term, int]]]:
    """Return each member's columns, and a map from places to the index of each term it owns."""
    owned: list[list[int]] = [[] for _ in layouts]
    for index, owner in enumerate(owners):
        owned[owner].append(index)
    members = []
    for layout, indices in zip(layouts, owned, strict=True):
        place = {
            bit: capacity * qubit + axis
            for qubit, bits in enumerate(layout)
            for axis, bit in enumerate(bits)
        }
        placed = {tuple(sorted(map(place.__getitem__, terms[index]))): index for index in indices}
        members.append((columns_of(layout, capacity, trim=len(layouts) == 1), placed))
    return members


@dataclass
class _Kind:
    """Members that share one circuit and one list of Paulis."""

    places: set[Term] = field(default_factory=set)
    members: list[int] = field(default_factory=list)
    needed: int = 0


def _gather_kinds(needs: Sequence[tuple[int, frozenset[Term]]]) -> list[_Kind]:
    """Group members, given as their widths and places, into few kinds with little waste."""
    alike: dict[tuple[int, frozenset[Term]], list[int]] = {}
    for member, need in enumerate(needs):
        alike.setdefault(need, []).append(member)
    by_width: dict[int, list[_Kind]] = {}
    for (width, places), members in sorted(alike.items(), key=lambda item: -len(item[0][1])):
        kinds = by_width.setdefault(width, [])
        needed = len(places) * len(members)
        best, least = None, np.inf
        for kind in kinds[-_KINDS_COMPARED:]:
            added = len(places - kind.places)
            measured = (len(kind.places) + added) * (len(kind.members) + len(members))
            if added < least and measured <= _MOST_MEASURED_PER_NEEDED * (kind.needed + needed):
                best, least = kind, added
        if best is None:
            kinds.append(best := _Kind())
        best.places |= places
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
    """Build the members that `place_terms` describes, from few kinds of circuit.

    Returns:
        The members, and for each the index of the term behind each Pauli, or -1 for a spare one.
    """
    members, sources = [], []
    for kind in _gather_kinds([(len(columns), frozenset(terms)) for columns, terms in placed]):
        places = sorted(sorted(kind.places), key=len)
        width = len(placed[kind.members[0]][0])
        model = pauli_model(embedding, width, places, num_outputs, diagonal)
        for member in kind.members:
            columns, terms = placed[member]
            members.append(model.with_bits(columns, num_bits))
            sources.append(np.array([terms.get(place, -1) for place in places]))
    return members, sources


def pauli_weights(coefficients: Floats, sources: Sequence[Indices]) -> Floats:
    """Lay an (outputs, terms) matrix out as the weights of the members from `term_members`."""
    padded = np.pad(coefficients, [(0, 0), (0, 1)])
    return np.concatenate([padded[:, source].ravel() for source in sources])
