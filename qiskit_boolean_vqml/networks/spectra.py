"""A QNN's Fourier terms, put together from those of its members."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._utils.arrays import Bits, Floats, Indices
from .._utils.bits import cube
from ..engine.fourier_terms import FourierReader, reader_for
from ..engine.operator_terms import cancel_pairs
from ..fourier.spectrum import FourierSpectrum
from ..fourier.terms import Term
from .member import Placement, group_by_kind

_MAX_REPEATS = 16


class Summand(NamedTuple):
    """Like members' parts in one output: their columns, and their angles and coefficients."""

    reader: FourierReader
    bits: Indices
    parameters: Floats

    @property
    def repeats_columns(self) -> bool:
        """Whether some member reads one column twice, so that its terms can cancel bits."""
        return bool((np.diff(np.sort(self.bits), axis=1) == 0).any())


def summands(placements: Sequence[Placement], weights: Floats, output: int) -> list[Summand]:
    """Return one summand for each kind of member that feeds an output."""
    found = []
    for like in group_by_kind([one for one in placements if output in one.outputs]):
        parameters = []
        for model, _, outputs, own in like:
            feeding = np.equal(outputs, output) @ model.coefficient_matrix(weights[own])
            parameters.append(np.concatenate([weights[own][: len(model.weights)], feeding]))
        reader = reader_for(model.kind._replace(num_outputs=1))
        bits = np.array([one.bits for one in like], dtype=np.int64)
        found.append(Summand(reader, bits, np.array(parameters)))
    return found


def fourier_spectrum(
    parts: Sequence[Summand], num_inputs: int, max_degree: int | None
) -> FourierSpectrum:
    """Return the spectrum of a sum."""
    blocks = [block for part in parts for block in _terms_in_columns(part, max_degree)]
    width = max((terms.shape[1] for terms, _ in blocks), default=0)
    padded = [
        np.pad(terms, ((0, 0), (0, width - terms.shape[1])), constant_values=-1)
        for terms, _ in blocks
    ]
    return FourierSpectrum.from_arrays(
        num_inputs,
        np.concatenate([np.empty((0, width), dtype=np.int64), *padded]),
        np.concatenate([np.empty(0), *(values for _, values in blocks)]),
    )


def fourier_coefficient(parts: Sequence[Summand], term: Term) -> float:
    """Return one coefficient of a sum."""
    total = 0.0
    for reader, bits, parameters in parts:
        holds = (bits[:, :, None] == np.array(term)).any(axis=1).all(axis=1)
        for columns, own in zip(bits[holds], parameters[holds], strict=True):
            total += reader.coefficients(own[None], _own_terms(columns, term)).sum()
    return float(total)


def _own_terms(columns: Indices, term: Term) -> Bits:
    """Return, as masks, the sets of a member's inputs that hold just the term's columns oddly."""
    _, first, places = np.unique(columns, return_index=True, return_inverse=True)
    repeats = np.setdiff1d(np.arange(len(columns)), first)
    if len(repeats) > _MAX_REPEATS:
        raise ValueError(
            f"A member reads {len(repeats)} columns a second time, and coefficient() takes at "
            f"most {_MAX_REPEATS}. Use spectrum()."
        )
    masks = np.zeros((2 ** len(repeats), len(columns)), dtype=np.uint8)
    masks[:, first], masks[:, repeats] = np.isin(columns[first], term), cube(len(repeats))
    for repeat in repeats:
        masks[:, first[places[repeat]]] ^= masks[:, repeat]
    return masks


def _terms_in_columns(part: Summand, max_degree: int | None) -> list[tuple[Indices, Floats]]:
    repeats, blocks = part.repeats_columns, []
    columns = np.pad(part.bits, ((0, 0), (0, 1)), constant_values=-1)  # so that -1 maps to -1
    for own_terms, values in part.reader.terms(part.parameters, None if repeats else max_degree):
        members, places = np.nonzero(values)
        terms = columns[members[:, None], own_terms[places]]
        terms = cancel_pairs(terms) if repeats else terms
        kept = np.count_nonzero(terms >= 0, axis=1) <= (
            np.inf if max_degree is None else max_degree
        )
        blocks.append((terms[kept], values[members, places][kept]))
    return blocks
