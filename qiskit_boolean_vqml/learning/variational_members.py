"""Members with an ansatz and a trainable diagonal, one for each interaction of a polynomial."""

from collections.abc import Sequence
from functools import cache
from itertools import combinations

import numpy as np

from ..arrays import Floats
from ..fourier.spectrum import FourierSpectrum
from ..fourier.terms import Term
from ..library import BITS_PER_QUBIT, default_ansatz, make_embedding
from ..networks.ensemble import EnsembleQNN
from ..networks.linear import LinearQNN
from ..networks.observables import TrainableObservable
from ..networks.pauli_members import paulis_at

_ANGLE_SPREAD = 0.1
_COEFFICIENT_SPREAD = 1e-3


def variational_ensemble(
    spectra: Sequence[FourierSpectrum],
    embedding: str,
    exclusive: Sequence[Sequence[int]],
    rng: np.random.Generator,
) -> tuple[EnsembleQNN, Floats]:
    """Return an ensemble that can express the spectra, and random weights to start from.

    Only the spectra's terms are used, and not their values. Each qubit starts out measured near
    the axis of one bit. A QRAC qubit also holds two bits that exclude that one, if there are any,
    which training can turn towards.
    """
    num_bits, capacity = spectra[0].num_bits, BITS_PER_QUBIT[embedding]
    mates = {
        bit: (group[place - 2], group[place - 1], bit)
        for group in exclusive
        for place, bit in enumerate(group)
    }

    @cache
    def model(width: int) -> LinearQNN:
        z_axes = range(2, 3 * width, 3)
        strings = [term for size in range(width + 1) for term in combinations(z_axes, size)]
        diagonal = TrainableObservable(paulis_at(strings, width, 3))
        return LinearQNN(
            make_embedding(embedding, capacity * width), default_ansatz(width, 1), diagonal
        )

    members, outputs, weights = [], [], []
    for output, spectrum in enumerate(spectra):
        for term in _maximal_terms(spectrum) or [(0,)]:
            columns = [one for bit in term for one in mates.get(bit, (bit,) * 3)[-capacity:]]
            member = model(len(term)).with_bits(columns, num_bits)
            spreads = np.where(member.observable_mask, _COEFFICIENT_SPREAD, _ANGLE_SPREAD)
            start = rng.normal(0, spreads)
            if embedding == "phase":
                start[len(term) : 2 * len(term)] -= np.pi / 2  # the first RY layer turns X into Z
            members.append(member)
            outputs.append([output])
            weights.append(start)
    return EnsembleQNN(members, outputs=outputs), np.concatenate(weights)


def _maximal_terms(spectrum: FourierSpectrum) -> list[Term]:
    """Return the terms that are part of no other."""
    covered: set[Term] = {()}
    maximal = []
    for term in sorted(spectrum.terms, key=len, reverse=True):
        if term not in covered:
            maximal.append(term)
            covered.update(part for size in range(len(term)) for part in combinations(term, size))
    return maximal
