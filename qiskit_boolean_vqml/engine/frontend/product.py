"""Product states: each qubit's Bloch vector for every pattern of the bits that it reads."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..._utils.arrays import Bits, Floats, Indices
from ..._utils.bits import cube
from ...fourier.terms import cancel_pairs
from ...fourier.walsh import walsh_hadamard
from .tape import PLANE, ROTATION, Gate, Tape
from .transfer import one_qubit_transfer

_MAX_BITS_PER_QUBIT = 16


class QubitFactor(NamedTuple):
    """``bloch[pattern]`` is (1, x, y, z), for patterns of ``bits`` in truth-table order."""

    bits: tuple[int, ...]
    bloch: Floats

    def spectrum(self) -> Floats:
        """Return the Fourier coefficients of (1, x, y, z), shaped (terms of its bits, 4)."""
        spectrum = walsh_hadamard(self.bloch.T, 1 / len(self.bloch)).T
        return np.where(np.abs(spectrum) < 1e-15, 0.0, spectrum)


def split_leading(
    gates: Iterable[Gate], *, with_weights: bool
) -> tuple[dict[int, list[Gate]], list[Gate]]:
    """Return each qubit's first one-qubit gates, which only make a product state, and the rest."""
    leading: dict[int, list[Gate]] = defaultdict(list)
    rest: list[Gate] = []
    started: set[int] = set()
    for gate in gates:
        alone = len(gate.qubits) == 1 and gate.qubits[0] not in started
        if alone and (with_weights or not gate.has_weights):
            leading[gate.qubits[0]].append(gate)
        else:
            started.update(gate.qubits)
            rest.append(gate)
    return dict(leading), rest


def split_product_state(tape: Tape) -> tuple[list[QubitFactor], list[Gate]] | None:
    """Split a tape into a fixed product state of bits and the gates after it, which read none."""
    leading, rest = split_leading(tape.gates, with_weights=False)
    if any(gate.inputs for gate in rest):
        return None
    factors = []
    for qubit in range(tape.num_qubits):
        gates = leading.get(qubit, [])
        bits = tape.sources(index for gate in gates for index in gate.inputs)
        if len(bits) > _MAX_BITS_PER_QUBIT or not tape.real_inputs.isdisjoint(bits):
            return None
        factors.append(QubitFactor(bits, _bloch_table(tape, gates, bits)))
    return factors, rest


def _bloch_table(tape: Tape, gates: Sequence[Gate], bits: tuple[int, ...]) -> Floats:
    patterns = cube(len(bits))
    columns = dict(zip(bits, patterns.T.astype(np.float64), strict=True))
    for index in {index for gate in gates for index in gate.inputs} - set(bits):
        columns[index] = tape.input_formulas[index - tape.num_inputs].among(bits).values(patterns)
    bloch = np.zeros((4, len(patterns)))
    bloch[0] = bloch[3] = 1.0
    for gate in gates:
        if gate.kind != ROTATION:
            bloch = one_qubit_transfer(gate) @ bloch
            continue
        angle = sum(
            math.prod((columns[index] for index in term.inputs), start=term.scale)
            for term in gate.angle
        )
        first, second = PLANE[gate.axis]
        turned = (bloch[first] + 1j * bloch[second]) * np.exp(1j * angle)
        bloch[first], bloch[second] = turned.real, turned.imag
    bloch[np.abs(bloch) < 1e-15] = 0.0  # so that an axis that carries nothing is seen as such
    return np.ascontiguousarray(bloch.T)


def pauli_terms(
    letters: Bits, factors: Sequence[QubitFactor], max_terms: float = math.inf
) -> tuple[np.ndarray, Indices, Floats] | None:
    """Expand Paulis' expectation values in a product state as Fourier terms of its bits.

    Each is the product of its qubits' Bloch components, so their spectra multiply.

    Returns:
        The terms as rows of bits padded with -1, the Pauli of each, and its coefficient there.
        None if there would be more than ``max_terms``.
    """
    spectra = [factor.spectrum() for factor in factors]
    num_terms = np.ones(len(letters))
    for column, spectrum in zip(letters.T, spectra, strict=True):
        num_terms *= np.count_nonzero(spectrum, axis=0)[column]
    if num_terms.sum() > max_terms:
        return None
    counts = num_terms.astype(np.int64)
    strings = np.repeat(np.arange(len(letters)), counts)
    # A term's number within its string is a mixed-radix choice of one term for each qubit.
    choice = np.arange(len(strings)) - np.repeat(np.cumsum(counts) - counts, counts)
    scales, columns = np.ones(len(strings)), [np.empty((len(strings), 0), dtype=np.int32)]
    for column, factor, spectrum in zip(letters.T, factors, spectra, strict=True):
        option_letters, patterns = np.nonzero(spectrum.T)
        letter = column[strings]
        choice, option = np.divmod(choice, np.bincount(option_letters, minlength=4)[letter])
        option += np.searchsorted(option_letters, np.arange(4))[letter]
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
