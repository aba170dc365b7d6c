"""A QNN's Fourier terms, put together from those of its members."""

from collections.abc import Sequence

import numpy as np

from .._utils.arrays import Bits, Floats, Indices
from .._utils.bits import cube
from ..engine.fourier_terms import FourierReader, reader_for
from ..fourier.spectrum import FourierSpectrum
from ..fourier.terms import Term, cancel_pairs, stack_terms
from .member import MemberGroup

_MAX_REPEATS = 16


def fourier_spectrum(
    groups: Sequence[MemberGroup],
    weights: Floats,
    output: int,
    num_inputs: int,
    max_degree: int | None,
) -> FourierSpectrum:
    """Return the spectrum of one output, given the members that feed it."""
    terms, values = [], [np.empty(0)]
    for group in groups:
        reader, parameters = _reader_and_parameters(group, weights, output)
        # A member that reads a column twice has terms in which bits cancel.
        repeats = (np.diff(np.sort(group.bits), axis=1) == 0).any()
        columns = np.pad(group.bits, ((0, 0), (0, 1)), constant_values=-1)  # so that -1 stays -1
        for local_terms, table in reader.terms(parameters, None if repeats else max_degree):
            members, indices = np.nonzero(table)
            block = columns[members[:, None], local_terms[indices]]
            block = cancel_pairs(block) if repeats else block
            kept = (block >= 0).sum(axis=1) <= (np.inf if max_degree is None else max_degree)
            terms.append(block[kept])
            values.append(table[members, indices][kept])
    return FourierSpectrum.from_arrays(num_inputs, stack_terms(terms), np.concatenate(values))


def fourier_coefficient(
    groups: Sequence[MemberGroup], weights: Floats, output: int, term: Term
) -> float:
    """Return one coefficient of that spectrum."""
    total = 0.0
    for group in groups:
        holding = group.take((group.bits[:, :, None] == np.array(term)).any(axis=1).all(axis=1))
        reader, parameters = _reader_and_parameters(holding, weights, output)
        for columns, row in zip(holding.bits, parameters, strict=True):
            total += reader.coefficients(row[None], _own_terms(columns, term)).sum()
    return float(total)


def _reader_and_parameters(
    group: MemberGroup, weights: Floats, output: int
) -> tuple[FourierReader, Floats]:
    parameters = np.hstack([group.angles(weights), group.coefficients_of(weights, output)])
    return reader_for(group.measured.measured_tape._replace(num_outputs=1)), parameters


def _own_terms(columns: Indices, term: Term) -> Bits:
    """Return, as masks, the sets of a member's inputs that hold just the term's columns oddly."""
    _, first, inverse = np.unique(columns, return_index=True, return_inverse=True)
    repeats = np.setdiff1d(np.arange(len(columns)), first)
    if len(repeats) > _MAX_REPEATS:
        raise ValueError(
            f"A member reads {len(repeats)} columns a second time, and coefficient() takes at "
            f"most {_MAX_REPEATS}. Use spectrum()."
        )
    masks = np.zeros((2 ** len(repeats), len(columns)), dtype=np.uint8)
    masks[:, first], masks[:, repeats] = np.isin(columns[first], term), cube(len(repeats))
    for repeat in repeats:
        masks[:, first[inverse[repeat]]] ^= masks[:, repeat]
    return masks
