"""From a spectrum to circuits and weights, with no training."""

from collections.abc import Iterable, Sequence

import numpy as np
from qiskit.quantum_info import SparsePauliOp

from ..._utils.arrays import Floats
from ..._utils.checks import as_choice, as_count
from ...fourier.covering import MAX_TERMS, as_exclusive, assign_terms, check_degree_fits
from ...fourier.spectrum import FourierSpectrum, as_spectra
from ...fourier.terms import Term
from ...library import Embedding, EmbeddingLike, as_embedding
from ...networks.covering_members import MAX_PAULI_LETTERS, MAX_WEIGHTS
from ...networks.ensemble import EnsembleQNN
from ...networks.linear import LinearQNN
from ...networks.pauli_members import assign_positions, pauli_weights, term_members
from .dense import MAX_DENSE_QUBITS, diagonalised_members
from .fixed_observable import synthesize_fixed

# Without max_qubits, circuits stay within reach of any statevector simulator.
_SINGLE_QUBITS = 20
_MEMBER_QUBITS = 12
_DENSE_MEMBER_QUBITS = 6  # a dense W costs about 4^qubits gates


def synthesize(
    spectrum: FourierSpectrum | Sequence[FourierSpectrum],
    *,
    embedding: EmbeddingLike,
    max_qubits: int | None = None,
    form: str = "pauli",
    observable: SparsePauliOp | Sequence[SparsePauliOp] | None = None,
    exclusive: Iterable[Iterable[int]] = (),
) -> tuple[LinearQNN | EnsembleQNN, Floats]:
    r"""Return a QNN and weights that equal a function on every input.

    The QNN is one narrow model on the relevant bits if one is found, and otherwise a small
    ensemble. The same arguments always give the same result.

    .. math:: O = \sum_s \hat f(s)\, \ell^{-|s|} P_s, \qquad \langle x | O | x \rangle = f(x)

    Args:
        spectrum: The function, or a list with one function for each output.
        embedding: An :class:`Embedding`, or its name.
        max_qubits: The most qubits in a circuit. By default it is 20, so that any simulator can
            run it, or what the embedding of all the bits takes if less, but at least the degree.
            Members of an ensemble then keep to 12, or three times the degree if that is more.
        form: ``"pauli"`` measures a Pauli for each term and has no two-qubit gate.
            ``"diagonal"`` applies a fixed W, as ``UnitaryGate``, and measures I/Z strings.
        observable: A fixed Hermitian observable D, or one for each output. The model is then
            W^dagger D W on D's qubits, whatever the form, and has no weights.
        exclusive: Groups of bits that should rather share a QRAC qubit, such as the bits of one
            category. They affect only the number of members.

    Returns:
        The QNN and its observable's coefficients, from which `train` can start.

    Raises:
        SynthesisError: If no W gives the function with this ``observable``, or none was found.
            It holds the closest model.
        ValueError: If the degree exceeds ``max_qubits``, or the model would be too large.

    Example:
        >>> f = FourierSpectrum(6, {(0, 1): 1.0, (2, 3): -2.0, (4, 5): 0.5})
        >>> qnn, weights = synthesize(f, embedding="qrac")
        >>> qnn.num_qubits, qnn.bits
        (2, (0, 2, 4, 1, 3, 5))
        >>> qnn.forward([[0, 0, 1, 0, 0, 0]], weights).round(9).tolist()
        [[3.5]]
    """
    spectra = as_spectra(spectrum)
    num_bits = as_count(spectra[0].num_bits, "The spectrum's num_bits")
    embedding = as_embedding(embedding)
    capacity = embedding.bits_per_qubit
    diagonal = as_choice(form, "form", ("pauli", "diagonal")) == "diagonal"
    exclusive_with = as_exclusive(exclusive, num_bits)
    degree = max(function.degree for function in spectra)
    if max_qubits is not None:
        check_degree_fits(degree, max_qubits, "max_qubits")
    if observable is not None:
        return synthesize_fixed(spectra, embedding, observable, max_qubits), np.empty(0)

    terms, coefficients = _pauli_coefficients(spectra, embedding)
    if max_qubits is None:
        whole = embedding.num_qubits(num_bits)
        width = max(degree, min(whole, _SINGLE_QUBITS))
        # Members not much wider than the terms would be thousands.
        shared_width = min(width, max(_MEMBER_QUBITS, 3 * degree))
    else:
        width = shared_width = min(int(max_qubits), max(degree, MAX_PAULI_LETTERS // len(terms)))
    per_qubit = capacity
    if diagonal and capacity > 1:
        if degree > MAX_DENSE_QUBITS:
            per_qubit = 1  # each qubit is then read along one axis, and W needs no dense matrix
        else:
            width = min(width, MAX_DENSE_QUBITS)
            shared_width = width if max_qubits else min(width, max(degree, _DENSE_MEMBER_QUBITS))
    layouts, owners = assign_terms(
        terms, width, per_qubit, exclusive_with, shared_qubits=shared_width
    )
    placed = assign_positions(terms, layouts, owners, capacity)

    if diagonal and any(len(bits) > 1 for layout in layouts for bits in layout):
        members, outputs, weights = diagonalised_members(placed, coefficients, num_bits, embedding)
    else:
        members, sources = term_members(placed, num_bits, embedding, len(spectra), diagonal)
        outputs, weights = None, pauli_weights(coefficients, sources)
    if len(members) == 1 and members[0].num_outputs == len(spectra):
        return members[0], weights
    return EnsembleQNN(members, outputs=outputs, num_outputs=len(spectra)), weights


def _pauli_coefficients(
    spectra: Sequence[FourierSpectrum], embedding: Embedding
) -> tuple[list[Term], Floats]:
    """Return all the terms, and the (outputs, terms) coefficients of the Paulis that read them."""
    _check_size(max(len(spectrum.terms) for spectrum in spectra), spectra)
    index: dict[Term, int] = {}
    columns = [
        [index.setdefault(term, len(index)) for term in spectrum.terms] for spectrum in spectra
    ]
    terms = list(index) or [()]
    _check_size(len(terms), spectra)
    coefficients = np.zeros((len(spectra), len(terms)))
    for row, indices, spectrum in zip(coefficients, columns, spectra, strict=True):
        row[indices] = list(spectrum.terms.values())
    degrees = np.array(list(map(len, terms)))
    with np.errstate(all="ignore"):
        coefficients *= embedding.axis_length**-degrees
    if not np.isfinite(coefficients).all():
        term = terms[np.isfinite(coefficients).all(axis=0).argmin()]
        raise ValueError(
            f"QRAC multiplies the coefficient of a term of degree {len(term)} by "
            f"{embedding.bits_per_qubit}^({len(term)}/2), which overflows. Scale the spectrum "
            "down, or use embedding='phase'."
        )
    return terms, coefficients


def _check_size(num_terms: int, spectra: Sequence[FourierSpectrum]) -> None:
    degree = max(1, *(spectrum.degree for spectrum in spectra))
    most = min(MAX_TERMS, MAX_WEIGHTS // len(spectra), MAX_PAULI_LETTERS // degree)
    if num_terms > most:
        raise ValueError(
            f"spectrum has at least {num_terms:,} terms, and at most {most:,} can be synthesised "
            f"at degree {degree} with {len(spectra)} output(s). Keep the strongest, for instance "
            "with spectrum.truncate(max_degree, threshold)."
        )
