"""The weights that make a given Pauli-measuring QNN equal a function."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from ..._utils.arrays import Floats
from ...engine.frontend.product import pauli_terms
from ...fourier.spectrum import FourierSpectrum, as_spectra
from ...fourier.terms import Term
from ...networks.base import QNN, check_qnn
from ...networks.member import MeasuredCircuit


def observable_weights(qnn: QNN, spectrum: FourierSpectrum | Sequence[FourierSpectrum]) -> Floats:
    """Return weights with which ``qnn`` equals a function on every input.

    Each term goes to the one weight that reads it most strongly, and the rest are zero.

    Args:
        qnn: Members with no ansatz and trainable Paulis, on phase or QRAC embeddings of any
            angles: what `EnsembleQNN.covering` and `synthesize` build by default.
        spectrum: The function, or a list with one function for each output.

    Returns:
        Weights shaped (weights,).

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
    for output, (function, reader) in enumerate(zip(spectra, readers, strict=True)):
        if missing := [term for term in function.terms if term not in reader]:
            raise ValueError(
                f"qnn measures no Pauli for {len(missing):,} term(s) of output {output}, such as "
                f"{', '.join(map(str, missing[:5]))}. Use synthesize, which builds a QNN to fit."
            )
        for term, value in function.terms.items():
            weight, factor = reader[term]
            weights[weight] = value / factor
    return weights


def measured_terms(qnn: QNN) -> list[list[Term]]:
    """Return, for each output, the terms that `observable_weights` can set."""
    return [sorted(sorted(reader), key=len) for reader in _readers(qnn)]


def _readers(qnn: QNN) -> list[dict[Term, tuple[int, float]]]:
    """Return, for each output and term, its best weight and what a unit of that weight adds."""
    check_qnn(qnn)
    qnn.require_bits("Synthesis")
    expansion_of = cache(_expansion)
    readers: list[dict[Term, tuple[int, float]]] = [{} for _ in range(qnn.num_outputs)]
    for member in qnn.members:
        measured, start = member.measured, member.weight_slice.start
        for pauli, positions, factor in expansion_of(measured, member.coefficients is None):
            odd: set[int] = set()
            for position in positions:
                odd ^= {member.bits[position]}
            term = tuple(sorted(odd))
            for index, output in enumerate(member.outputs):
                if abs(factor) > abs(readers[output].get(term, (0, 0.0))[1]):
                    readers[output][term] = start + index * len(measured.letters) + pauli, factor
    return readers


def _expansion(measured: MeasuredCircuit, is_trainable: bool) -> list[tuple[int, list[int], float]]:
    """Return each Pauli's index, the inputs whose parity it reads, and the factor on that."""
    factors = measured.exact_factors() if is_trainable and not measured.angles else None
    if factors is not None and all(
        np.count_nonzero(factor.spectrum(), axis=0).max() == 1 for factor in factors
    ):
        expansion = pauli_terms(measured.letters, factors)
        assert expansion is not None
        terms, paulis, scales = (array.tolist() for array in expansion)
        positions = ([bit for bit in term if bit >= 0] for term in terms)
        return list(zip(paulis, positions, scales, strict=True))
    raise ValueError(
        "qnn must have members with no weights but a TrainableObservable's, in which each Pauli "
        "reads one Fourier term, as on a phase or QRAC embedding with no ansatz. Use synthesize to "
        "build such a QNN, or train this one."
    )
