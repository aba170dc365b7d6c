"""Members with an ansatz and a trainable diagonal, one for each interaction of a polynomial."""

from collections.abc import Sequence
from functools import cache
from itertools import combinations

import numpy as np

from ..._utils.arrays import Floats
from ...fourier.spectrum import FourierSpectrum
from ...fourier.terms import Term
from ...library import BITS_PER_QUBIT, default_ansatz, make_embedding
from ...networks.ensemble import EnsembleQNN
from ...networks.linear import LinearQNN
from ...networks.observables import TrainableObservable
from ...networks.pauli_members import paulis_at

_ANGLE_SPREAD = 0.1
_COEFFICIENT_SPREAD = 1e-3
_LEAST_SIZE = 0.01
# The RZ and RY angles that turn a qubit's bit onto Z: the bit lies along X in the phase embedding,
# and along the cube's diagonal on a QRAC qubit that holds it three times.
_TURNS = {"phase": (0.0, -np.pi / 2), "qrac": (-np.pi / 4, -np.arccos(3**-0.5))}


def variational_ensemble(
    spectra: Sequence[FourierSpectrum],
    embedding: str,
    exclusive: Sequence[Sequence[int]],
    rng: np.random.Generator,
) -> tuple[EnsembleQNN, Floats, Floats]:
    """Return an ensemble that can express the spectra, random weights, and their prices.

    Each qubit starts out measured near the axis of one bit. A QRAC qubit also holds two bits that
    exclude that one, if there are any, which training can turn towards.

    A price is a weight's share of a ridge penalty: none for an angle, and for a Z string the
    inverse size of the term it starts out reading. At equal prices, the few terms that matter
    would be lost among the 2^d of each member.
    """
    num_bits, capacity = spectra[0].num_bits, BITS_PER_QUBIT[embedding]
    mates = {
        bit: (group[place - 2], group[place - 1], bit)
        for group in exclusive
        for place, bit in enumerate(group)
    }

    @cache
    def model(width: int) -> LinearQNN:
        # After the ansatz's line of CX gates, Z on a qubit reads the parity of all up to it.
        strings = [
            tuple(3 * qubit + 2 for qubit in range(width) if (qubit in part) != (qubit + 1 in part))
            for part in _parts(tuple(range(width)))
        ]
        diagonal = TrainableObservable(paulis_at(strings, width, 3))
        return LinearQNN(
            make_embedding(embedding, capacity * width), default_ansatz(width, 1), diagonal
        )

    members, outputs, weights, prices = [], [], [], []
    for output, spectrum in enumerate(spectra):
        sizes = {term: abs(value) for term, value in spectrum.terms.items() if term}
        least = _LEAST_SIZE * max(sizes.values(), default=1.0)
        sizes[()] = np.inf
        for term in _maximal_terms(spectrum) or [(0,)]:
            columns = [one for bit in term for one in mates.get(bit, (bit,) * 3)[-capacity:]]
            member = model(len(term)).with_bits(columns, num_bits)
            spreads = np.where(member.observable_mask, _COEFFICIENT_SPREAD, _ANGLE_SPREAD)
            start = rng.normal(0, spreads)
            is_turned = [embedding == "phase" or bit not in mates for bit in term]
            start[: 2 * len(term)] += np.outer(_TURNS[embedding], is_turned).ravel()
            price = np.zeros(len(start))
            price[member.observable_mask] = [
                1 / (least + sizes.get(part, 0.0)) for part in _parts(term)
            ]
            prices.append(price)
            members.append(member)
            outputs.append([output])
            weights.append(start)
    return EnsembleQNN(members, outputs=outputs), np.concatenate(weights), np.concatenate(prices)


def _parts(term: Term) -> list[Term]:
    """Return every subset of the term's bits, smallest first."""
    return [part for size in range(len(term) + 1) for part in combinations(term, size)]


def _maximal_terms(spectrum: FourierSpectrum) -> list[Term]:
    """Return the terms that are part of no other."""
    covered: set[Term] = {()}
    maximal = []
    for term in sorted(spectrum.terms, key=len, reverse=True):
        if term not in covered:
            maximal.append(term)
            covered.update(_parts(term))
    return maximal
