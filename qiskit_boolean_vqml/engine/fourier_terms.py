"""The Fourier coefficients of a circuit's output, over the circuit's own inputs."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import TypeAlias

import numpy as np

from .._utils.arrays import Bits, Floats, Indices
from .._utils.bits import cube, row_numbers
from .._utils.limits import MAX_TABLE_BITS
from ..fourier.walsh import walsh_hadamard
from .batch import Batch
from .frontend.product import QubitFactor, have_disjoint_bits, pauli_terms, split_product_state
from .frontend.tape import BLOCH_VECTOR, Gate, Tape
from .plans.light_cone import LightCone, MeasuredTape, group_by_cone
from .plans.pauli import PAULI_COMPILE_COST_PER_ENTRY, PauliPlan, SweepPlan, add_operator
from .plans.planner import planner_for
from .plans.propagation import Schedule, TooLargeError
from .plans.resources import job_cost

Terms: TypeAlias = Iterator[tuple[Indices, Floats]]

MAX_TERMS = 1 << 23
_MAX_ENTRIES = 2e8
_CHEAP_ENTRIES = 5e5  # enough to find out that a circuit which looks too large is sparse
_ROUNDING = 16 * np.finfo(np.float64).eps
_ROWS_AT_ONCE = 1 << 14


class ConeTerms(PauliPlan):
    """The terms of some of the observable's Paulis, read from their evolved operator.

    Attributes:
        paulis: Their indices in the observable.
        terms: After compiling, rows of input numbers padded with -1. Equal rows are to be added.
    """

    name = "operator terms"

    def __init__(
        self, tape: Tape, letters: Bits, paulis: list[int], factors: Sequence[QubitFactor]
    ) -> None:
        super().__init__(LightCone(tape, letters[paulis], 1))
        self.paulis, self._factors = paulis, factors
        self.schedule = Schedule(self.cone.letters, self.cone.tape.gates[::-1])

    def _compile(self, max_entries: float) -> None:
        cone, propagation = self.cone, self._propagate(max_entries)
        qubits = self.schedule.entry_order
        factors = [self._factors[qubit] for qubit in qubits]
        expansion = pauli_terms(propagation.remaining_letters()[:, qubits], factors, MAX_TERMS)
        if expansion is None:
            raise TooLargeError
        self.terms, strings, scales = expansion
        self.cone = cone = cone.with_outputs(len(strings))
        builder = cone.builder()
        registers = add_operator(builder, propagation, cone.terms, cone.num_angles)
        builder.read_out(registers[strings], scales, None)
        self.program = builder.finish()

    def coefficients(self, parameters: Floats) -> Floats:
        """Return (members, terms) values, given weights and all the observable's coefficients."""
        count = self.cone.tape.num_weights
        chosen = np.hstack([parameters[:, :count], parameters[:, count:][:, self.paulis]])
        return Batch(self, np.empty((1, 0)), len(chosen)).values(chosen)[:, :, 0]


class FourierReader:
    """Reads the spectrum of a weighted sum of Paulis after a tape, in the cheapest of three ways.

    1. From the evolved observable, where light cones are bounded.
    2. Term by term: the output is linear in each qubit's Bloch vector, so one sweep over their
       Fourier coefficients gives one of the output's, at any width.
    3. From the truth table, for circuits that do not start from a product state.

    Parameters are shaped (members, weights and then one coefficient for each Pauli).
    """

    def __init__(self, measured_tape: MeasuredTape) -> None:
        self._measured_tape, self._planner = measured_tape, planner_for(measured_tape)
        self._tape, self._inputs = self._planner.cone.tape, self._planner.cone.inputs
        self._product = split_product_state(self._tape)

    def terms(self, parameters: Floats, max_degree: int | None) -> Terms:
        """Yield terms, as rows of inputs padded with -1, and their (members, terms) coefficients.

        Equal terms are to be added. Terms above ``max_degree`` may be left out.
        """
        coefficients = parameters[:, self._tape.num_weights :]
        noise = _ROUNDING * np.abs(coefficients).max(axis=1, keepdims=True)
        for terms, values in self._cheapest(parameters, max_degree):
            yield terms, np.where(np.abs(values) > noise, values, 0.0)

    def coefficients(self, parameters: Floats, chosen: Bits) -> Floats:
        """Return the (members, terms) coefficients of terms given as masks over the inputs."""
        sweep = self._sweep and self._sweep.compiled()
        if sweep is None or self._product is None:
            table = self._transformed_table(parameters)
            return table[:, row_numbers(chosen[:, self._inputs])] * _lie_in(chosen, self._inputs)
        factors = zip(self._product[0], self._bloch_spectra, strict=True)
        vectors = np.hstack(
            [spectrum[row_numbers(chosen[:, factor.bits])] for factor, spectrum in factors]
        )
        batch = Batch(sweep, vectors[:, sweep.cone.inputs], len(parameters))
        bits = [
            bit for index in sweep.cone.inputs[::4] for bit in self._product[0][index // 4].bits
        ]
        return batch.values(parameters)[:, 0] * _lie_in(chosen, bits)

    def _cheapest(self, parameters: Floats, max_degree: int | None) -> Terms:
        members, num_bits = len(parameters), len(self._inputs)
        degrees = range(min(num_bits, num_bits if max_degree is None else max_degree) + 1)
        count = sum(math.comb(num_bits, degree) for degree in degrees)
        by_table = by_sweep = math.inf
        if num_bits <= MAX_TABLE_BITS:
            by_table = self._planner.estimate(members, 2**num_bits)
        if count <= MAX_TERMS and self._sweep is not None:
            by_sweep = job_cost(self._sweep, members, count) + self._sweep.compile_cost
        if parts := self._compiled_parts(min(by_table, by_sweep) / PAULI_COMPILE_COST_PER_ENTRY):
            yield from ((part.terms, part.coefficients(parameters)) for part in parts)
        elif by_sweep < by_table:
            for degree in degrees:
                listed = itertools.combinations(self._inputs, degree)
                while part := list(itertools.islice(listed, _ROWS_AT_ONCE)):
                    terms = np.array(part, dtype=np.int64)
                    chosen = np.zeros((len(terms), self._tape.num_inputs), dtype=np.uint8)
                    np.put_along_axis(chosen, terms, 1, axis=1)
                    yield terms, self.coefficients(parameters, chosen)
        else:
            table, inputs = self._transformed_table(parameters), np.array(self._inputs, np.int32)
            for start, held in _cube_in_parts(num_bits):
                yield np.where(held, inputs, -1), table[:, start : start + len(held)]

    @cached_property
    def _parts(self) -> list[ConeTerms]:
        if self._product is None:
            return []
        factors, rest = self._product
        tape, letters = self._tape._replace(gates=tuple(rest)), self._measured_tape.letters
        return [
            ConeTerms(tape, letters, paulis, factors) for _, paulis in group_by_cone(tape, letters)
        ]

    def _compiled_parts(self, worthwhile_entries: float) -> list[ConeTerms]:
        """Return all the cones compiled, or none if that is not worth it or too large."""
        expected = sum(part.size.entries for part in self._parts)
        is_worthwhile = expected <= min(worthwhile_entries, _MAX_ENTRIES)
        allowed, parts = _MAX_ENTRIES if is_worthwhile else _CHEAP_ENTRIES, []
        for part in self._parts:
            if (compiled := part.compiled(allowed)) is None:
                return []
            allowed -= compiled.size.entries
            parts.append(compiled)
        return parts

    @cached_property
    def _bloch_spectra(self) -> list[Floats]:
        return [] if self._product is None else [factor.spectrum() for factor in self._product[0]]

    @cached_property
    def _sweep(self) -> SweepPlan | None:
        """The sweep whose inputs are each qubit's (1, x, y, z), if there is one that fits."""
        if self._product is None or not have_disjoint_bits(self._product[0]):
            return None
        width = self._tape.num_qubits
        given = [Gate(BLOCH_VECTOR, (qubit,), 4 * qubit) for qubit in range(width)]
        tape = self._tape._replace(
            num_inputs=4 * width, gates=(*given, *self._product[1]), input_formulas=()
        )
        plan = SweepPlan(LightCone(tape, self._measured_tape.letters, 1))
        return plan if job_cost(plan, 1, 1) < math.inf else None

    def _transformed_table(self, parameters: Floats) -> Floats:
        members, num_bits = len(parameters), len(self._inputs)
        if num_bits > MAX_TABLE_BITS:
            remedy = (
                "Use fewer bits or qubits, or gates between neighbours on a line."
                if self._sweep is None
                else "Pass a small max_degree, or ask for single terms with coefficient()."
            )
            raise ValueError(
                f"This spectrum is too large to compute: the output depends on {num_bits} bits, "
                f"and the limits are {MAX_TERMS:,} terms from one light cone, or a truth table of "
                f"{MAX_TABLE_BITS} bits. {remedy}"
            )
        plan = self._planner.choose(members, 2**num_bits)
        parts = (Batch(plan, rows, members) for _, rows in _cube_in_parts(num_bits))
        table = np.hstack([batch.values(parameters)[:, 0] for batch in parts])
        return walsh_hadamard(table) / table.shape[1]


@lru_cache(maxsize=16)
def reader_for(measured_tape: MeasuredTape) -> FourierReader:
    """Return the reader for a one-output measured tape, reusing that of an equal recent one."""
    return FourierReader(measured_tape)


def _lie_in(terms: Bits, bits: Sequence[int]) -> np.ndarray:
    return terms[:, list(bits)].sum(axis=1) == terms.sum(axis=1)


def _cube_in_parts(num_bits: int) -> Iterator[tuple[int, Bits]]:
    step = min(2**num_bits, 16 * _ROWS_AT_ONCE)
    return ((start, cube(num_bits, start, start + step)) for start in range(0, 2**num_bits, step))
