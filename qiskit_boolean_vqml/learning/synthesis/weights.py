"""The weights that make a given Pauli-measuring QNN equal a function."""

from collections.abc import Iterator, Sequence
from functools import cache
from math import prod

import numpy as np

from ..._utils.arrays import Floats
from ...engine.product import qubit_factors
from ...fourier.spectrum import FourierSpectrum, as_spectra
from ...fourier.terms import Term
from ...fourier.walsh import walsh_hadamard
from ...networks.base import QNN
from ...networks.member import CircuitModel

_ROUNDING = 1e-12


def observable_weights(qnn: QNN, spectrum: FourierSpectrum | Sequence[FourierSpectrum]) -> Floats:
    """Return weights with which ``qnn`` equals a function on every input.

    Each term goes to the one weight that reads it most strongly, and the rest are zero.

    Args:
        qnn: Members with no ansatz and trainable Paulis, on phase or QRAC embeddings of any
            angles: what `EnsembleQNN.covering` and `synthesize` build by default.
        spectrum: The function, or a list with one function for each output.

    Raises:
        ValueError: If the QNN is of another kind, or no Pauli of it reads some term.

    Example:
        >>> from qiskit_boolean_vqml import EnsembleQNN
        >>> qnn = EnsembleQNN.covering(8, 2, embedding="qrac", num_qubits=2)
        >>> weights = observable_weights(qnn, FourierSpectrum(8, {(2, 7): 0.5}))
        >>> round(qnn.coefficient(weights, (2, 7)), 9)
        0.5
    """
    spectra = as_spectra(spectrum)
    readers = _readers(qnn)
    if (len(spectra), spectra[0].num_bits) != (qnn.num_outputs, qnn.num_inputs):
        raise ValueError(
            f"spectrum must be {qnn.num_outputs} function(s) of {qnn.num_inputs} bits, to match "
            f"the QNN's outputs and inputs, got {len(spectra)} of {spectra[0].num_bits} bits."
        )
    weights = np.zeros(qnn.num_weights)
    for output, (one, reader) in enumerate(zip(spectra, readers, strict=True)):
        if missing := [term for term in one.terms if term not in reader]:
            raise ValueError(
                f"qnn measures no Pauli for {len(missing):,} term(s) of output {output}, such as "
                f"{', '.join(map(str, missing[:5]))}. Use synthesize, which builds a QNN to fit."
            )
        for term, value in one.terms.items():
            weight, factor = reader[term]
            weights[weight] = value / factor
    return weights


def measured_terms(qnn: QNN) -> list[list[Term]]:
    """Return, for each output, the terms that `observable_weights` can set."""
    return [sorted(sorted(reader), key=len) for reader in _readers(qnn)]


def _readers(qnn: QNN) -> list[dict[Term, tuple[int, float]]]:
    """Return, for each output and term, its best weight and what a unit of that weight adds."""
    if not isinstance(qnn, QNN):
        raise TypeError(f"qnn must be a QNN, got {type(qnn).__name__}.")
    monomials = cache(lambda model: list(_monomials(model)))
    readers: list[dict[Term, tuple[int, float]]] = [{} for _ in range(qnn.num_outputs)]
    for model, bits, outputs, weights in qnn.placements:
        for pauli, places, factor in monomials(model):
            odd: set[int] = set()
            for place in places:
                odd ^= {bits[place]}
            term = tuple(sorted(odd))
            for own, output in enumerate(outputs):
                if abs(factor) > abs(readers[output].get(term, (0, 0.0))[1]):
                    readers[output][term] = weights.start + own * len(model.paulis) + pauli, factor
    return readers


def _monomials(model: CircuitModel) -> Iterator[tuple[int, list[int], float]]:
    """Yield each Pauli's index, the inputs whose parity it reads, and the factor on that parity."""
    is_plain = not model.weights and model.coefficients is None
    factors = qubit_factors(model.circuit, model.inputs) if is_plain else None
    tables = [walsh_hadamard(one.bloch.T, 1 / len(one.bloch)) for one in factors or ()]
    if factors is None or any(
        (np.abs(table) > _ROUNDING).sum(axis=1).max() > 1 for table in tables
    ):
        raise ValueError(
            "qnn must have members with no weights but a TrainableObservable's, in which each "
            "Pauli reads one Fourier term, as on a phase or QRAC embedding with no ansatz. "
            "Use synthesize to build such a QNN, or train this one."
        )
    axes = [
        [
            ([bit for at, bit in enumerate(one.bits) if mask >> at & 1], float(row[mask]))
            for row, mask in zip(table, np.abs(table).argmax(axis=1).tolist(), strict=True)
        ]
        for one, table in zip(factors, tables, strict=True)
    ]
    for pauli, row in enumerate(model.kind.letters):
        read = [axes[qubit][row[qubit]] for qubit in np.flatnonzero(row)]
        lengths = [length for _, length in read]
        if all(abs(length) > _ROUNDING for length in lengths):
            yield pauli, [place for places, _ in read for place in places], prod(lengths)
