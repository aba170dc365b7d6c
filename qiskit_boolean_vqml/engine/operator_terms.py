"""Fourier terms read from the evolved observable, one light cone at a time.

After a product state, each Pauli string's coefficient times the Fourier coefficients of its
qubits' Bloch components is a Fourier coefficient of the output.
"""

from collections.abc import Sequence

import numpy as np

from .._utils.arrays import Bits, Floats, Indices
from .._utils.bits import cube
from ..fourier.walsh import walsh_hadamard
from .batch import Batch
from .measurement import Measurement
from .pauli_programs import add_operator
from .plans import PauliPlan
from .product import QubitFactor
from .propagation import Route, TooLarge
from .tape import Tape

MAX_TERMS = 1 << 23


class ConeTerms(PauliPlan):
    """The terms that come from some of the observable's Paulis.

    Attributes:
        paulis: Their places in the observable.
        terms: After compiling, rows of input numbers padded with -1. Equal rows are to be added.
    """

    name = "operator terms"

    def __init__(
        self, tape: Tape, letters: Bits, paulis: list[int], factors: Sequence[QubitFactor]
    ) -> None:
        super().__init__(Measurement(tape, letters[paulis], 1))
        self.paulis, self._factors = paulis, factors
        self.route = Route(self.measurement.letters, self.measurement.tape.gates[::-1])

    def _compile(self, max_entries: float) -> None:
        measurement, propagation = self.measurement, self._propagate(max_entries)
        qubits = self.route.entry_order
        self.terms, strings, scales = _expand(
            propagation.remaining_letters()[:, qubits], [self._factors[one] for one in qubits]
        )
        self.measurement = measurement = measurement.with_outputs(len(strings))
        builder = measurement.builder()
        registers = add_operator(builder, propagation, measurement.terms, measurement.num_angles)
        builder.read_out(registers[strings], scales, None)
        self.program = builder.finish()

    def coefficients(self, parameters: Floats) -> Floats:
        """Return (members, terms) values, given weights and all the observable's coefficients."""
        count = self.measurement.tape.num_weights
        own = np.hstack([parameters[:, :count], parameters[:, count:][:, self.paulis]])
        return Batch(self, np.empty((1, 0)), len(own)).values(own)[:, :, 0]


def bloch_spectrum(factor: QubitFactor) -> Floats:
    """Return the Fourier coefficients of (1, x, y, z), shaped (terms of its bits, 4)."""
    spectrum = walsh_hadamard(np.ascontiguousarray(factor.bloch.T)).T / len(factor.bloch)
    return np.where(np.abs(spectrum) < 1e-15, 0.0, spectrum)


def cancel_pairs(terms: Indices) -> Indices:
    """Replace each pair of equal bits in a term by padding, since their signs cancel."""
    terms = np.sort(terms, axis=1)
    for place in range(1, terms.shape[1]):
        terms[terms[:, place] == terms[:, place - 1], place - 1 : place + 1] = -1
    return terms


def _expand(letters: Bits, factors: Sequence[QubitFactor]) -> tuple[np.ndarray, np.ndarray, Floats]:
    """Return the terms of the strings, and for each term its string and factor."""
    spectra = [bloch_spectrum(factor) for factor in factors]
    num_terms = np.ones(len(letters))
    for column, spectrum in zip(letters.T, spectra, strict=True):
        num_terms *= np.count_nonzero(spectrum, axis=0)[column]
    if num_terms.sum() > MAX_TERMS:
        raise TooLarge
    counts = num_terms.astype(np.int64)
    strings = np.repeat(np.arange(len(letters)), counts)
    # A term's number within its string is a mixed-radix choice of one term for each qubit.
    choice = np.arange(len(strings)) - np.repeat(np.cumsum(counts) - counts, counts)
    scales, columns = np.ones(len(strings)), [np.empty((len(strings), 0), dtype=np.int32)]
    for column, factor, spectrum in zip(letters.T, factors, spectra, strict=True):
        option_letters, patterns = np.nonzero(spectrum.T)
        own = column[strings]
        choice, option = np.divmod(choice, np.bincount(option_letters, minlength=4)[own])
        option += np.searchsorted(option_letters, np.arange(4))[own]
        scales *= spectrum[patterns, option_letters][option]
        held = cube(len(factor.bits))[patterns]
        bits = -np.sort(np.where(held, -np.array(factor.bits, dtype=np.int32), 1), axis=1)
        columns.append(bits[:, : held.sum(axis=1).max()][option])
    terms: np.ndarray = np.hstack(columns)
    return (terms if have_disjoint_bits(factors) else cancel_pairs(terms)), strings, scales


def have_disjoint_bits(factors: Sequence[QubitFactor]) -> bool:
    """Whether no two qubits read the same bit."""
    bits = [bit for factor in factors for bit in factor.bits]
    return len(set(bits)) == len(bits)
