"""Members with an ansatz and a trainable diagonal, one for each interaction of a polynomial."""

from collections.abc import Sequence
from functools import cache
from itertools import combinations

import numpy as np

from ..._utils.arrays import Floats
from ..._utils.paulis import Z, pauli_list
from ...fourier.spectrum import FourierSpectrum
from ...fourier.terms import Term
from ...library import as_embedding, default_ansatz
from ...networks.ensemble import EnsembleQNN
from ...networks.linear import LinearQNN
from ...networks.observables import TrainableObservable

_ANGLE_SPREAD = 0.1
_COEFFICIENT_SPREAD = 1e-3
_LEAST_SIZE = 0.01


def variational_ensemble(
    spectra: Sequence[FourierSpectrum],
    embedding: str,
    exclusive: Sequence[Sequence[int]],
    rng: np.random.Generator,
) -> tuple[EnsembleQNN, Floats, Floats]:
    """Return an ensemble that can express the spectra, random weights, and penalty factors.

    Each qubit starts out measured near the axis of one bit. A QRAC qubit also holds bits that
    exclude that one, if there are any, which training can turn towards.

    Each weight has a factor in a ridge penalty: none for an angle, and for a Z string the
    inverse size of the term it starts out reading. With equal factors, the few terms that matter
    would be lost among the 2^d of each member.
    """
    code = as_embedding(embedding)
    num_bits, capacity = spectra[0].num_bits, code.bits_per_qubit
    # A bit fills its qubit, or lies on the last axis beside those that exclude it.
    turns = np.array([code.readout_angles(), code.readout_angles(slice(-1, None))])
    mates = {
        bit: (group[index - 2], group[index - 1], bit)
        for group in exclusive
        for index, bit in enumerate(group)
    }

    @cache
    def model(width: int) -> LinearQNN:
        # After the ansatz's line of CX gates, Z on a qubit reads the parity of all up to it.
        strings = [
            [Z * ((qubit in part) != (qubit + 1 in part)) for qubit in range(width)]
            for part in _parts(tuple(range(width)))
        ]
        diagonal = TrainableObservable(pauli_list(np.array(strings)))
        return LinearQNN(code.circuit(capacity * width), default_ansatz(width, 1), diagonal)

    members, outputs, weights, factors = [], [], [], []
    for output, spectrum in enumerate(spectra):
        sizes = {term: abs(value) for term, value in spectrum.terms.items() if term}
        least = _LEAST_SIZE * max(sizes.values(), default=1.0)
        sizes[()] = np.inf
        for term in _maximal_terms(spectrum) or [(0,)]:
            columns = [mate for bit in term for mate in mates.get(bit, (bit,) * 3)[-capacity:]]
            member = model(len(term)).with_bits(columns, num_bits)
            spreads = np.where(member.observable_mask, _COEFFICIENT_SPREAD, _ANGLE_SPREAD)
            start = rng.normal(0, spreads)
            start[: 2 * len(term)] += turns[[int(bit in mates) for bit in term]].T.ravel()
            member_factors = np.zeros(len(start))
            member_factors[member.observable_mask] = [
                1 / (least + sizes.get(part, 0.0)) for part in _parts(term)
            ]
            factors.append(member_factors)
            members.append(member)
            outputs.append([output])
            weights.append(start)
    return EnsembleQNN(members, outputs=outputs), np.concatenate(weights), np.concatenate(factors)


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
