"""What a plan has to compute: a tape cut down to the light cone of some Paulis."""

import copy
from typing import NamedTuple

import numpy as np

from ..._utils.arrays import Bits, Floats, Indices
from ..._utils.paulis import distinct_strings
from ..cpu.entry_points import Rows
from ..cpu.program import ProgramBuilder
from ..frontend.simplify import expand_zz_rotations
from ..frontend.tape import Tape
from .commutation import letters_present, members_of, reaches


class MeasuredTape(NamedTuple):
    """A tape and the Paulis to measure after it, hashable so as to find plans compiled before."""

    tape: Tape
    packed_letters: bytes
    num_paulis: int
    num_outputs: int | None

    @classmethod
    def of(cls, tape: Tape, letters: Bits, num_outputs: int | None) -> "MeasuredTape":
        """Return it for Paulis shaped (Paulis, qubits)."""
        return cls(tape, letters.tobytes(), len(letters), num_outputs)

    def only(self, paulis: Indices) -> "MeasuredTape":
        """Return it for some of its Paulis."""
        return self._replace(packed_letters=self.letters[paulis].tobytes(), num_paulis=len(paulis))

    @property
    def letters(self) -> Bits:
        """The Paulis, shaped (Paulis, qubits)."""
        flat = np.frombuffer(self.packed_letters, dtype=np.uint8)
        return flat.reshape(self.num_paulis, self.tape.num_qubits)


class LightCone:
    """A tape and Paulis, with the numbering that programs use.

    A member's parameters are the tape's weights, its weight formulas, and then an (outputs,
    Paulis) matrix of coefficients. With ``num_outputs`` None there are no coefficients, and each
    Pauli is an output. With ``whole_state`` the gates that commute with the Paulis are kept too.

    Attributes:
        letters: The distinct Paulis.
        terms: The index of each given Pauli among them.
        inputs: The circuit's inputs that matter, which are the columns that plans take.
    """

    def __init__(
        self, tape: Tape, letters: Bits, num_outputs: int | None, *, whole_state: bool = False
    ) -> None:
        self.letters, self.terms = distinct_strings(letters)
        self.support: list[int] = np.flatnonzero(letters.any(axis=0)).tolist()
        if whole_state:
            self.tape = tape.light_cone(self.support)
        else:
            present = letters_present(self.letters).max(axis=2, keepdims=True, initial=False)
            gates = [reach.gate_for(0) for reach in reaches(tape.gates, present)]
            self.tape = tape._replace(gates=tuple(expand_zz_rotations(gates)))
        used = {index for gate in self.tape.gates for index in gate.inputs}
        self.inputs = tape.sources(used)
        self.has_reals = not tape.real_inputs.isdisjoint(self.inputs)
        columns = (*self.inputs, *range(tape.num_inputs, tape.num_inputs + tape.num_weights))
        self.formulas = {
            index: tape.input_formulas[index - tape.num_inputs].among(columns)
            for index in sorted(used)
            if index >= tape.num_inputs
        }
        self.num_angles = tape.num_weights + len(tape.weight_formulas)
        self.first_coefficient = None if num_outputs is None else self.num_angles
        self.num_outputs = len(letters) if num_outputs is None else num_outputs
        self.num_parameters = self.num_angles + (num_outputs or 0) * len(letters)

    def with_outputs(self, count: int) -> "LightCone":
        """Return a copy for a program that reads out ``count`` values of its own choosing."""
        changed = copy.copy(self)
        changed.num_outputs = count
        return changed

    def builder(self) -> ProgramBuilder:
        """Start a program with rows in the lanes."""
        return ProgramBuilder(self.num_parameters, (*self.inputs, *self.formulas), self.num_outputs)

    def rows(self, columns: np.ndarray) -> Rows:
        """Return bits or reals, one column for each of ``inputs``, with the input formulas.

        A formula that reads weights gets zeros, for `RealBatch` to replace.
        """
        reals = [
            formula.values(columns)[:, None]
            if max(formula.indices) < len(self.inputs)
            else np.zeros((len(columns), 1))
            for formula in self.formulas.values()
        ]
        nothing = np.empty((len(columns), 0), dtype=np.uint8)
        if columns.dtype == np.uint8:
            return Rows(np.ascontiguousarray(columns), _joined([*reals, nothing]))
        return Rows(nothing, _joined([columns, *reals]))


def _joined(blocks: list[np.ndarray]) -> Floats:
    return np.array(np.hstack(blocks) if len(blocks) > 1 else blocks[0], np.float64, order="C")


_SHARED_CONE_QUBITS = 5


def light_cones(tape: Tape, letters: Bits) -> list[int]:
    """Return, as a mask, the qubits of each Pauli and of the gates that can affect it.

    Paulis whose masks do not meet are uncorrelated.
    """
    touched = [0] * tape.num_qubits
    for gate, paulis in reaches(tape.gates, letters_present(letters)):
        if len(paulis) > 1:
            for qubit in gate.qubits:
                touched[qubit] |= paulis[0] | paulis[1]
    is_inside = members_of(touched, len(letters)).T | (letters > 0)
    packed = np.packbits(is_inside, axis=1, bitorder="little")
    return [int.from_bytes(row.tobytes(), "little") for row in packed]


def group_by_cone(tape: Tape, letters: Bits) -> list[tuple[int, list[int]]]:
    """Group Paulis whose light cones nest or are small together; give each group's width too."""
    cones = light_cones(tape, letters)
    groups: list[tuple[int, list[int]]] = []
    for pauli in sorted(range(len(cones)), key=lambda term: -cones[term].bit_count()):
        for index, (mask, members) in enumerate(groups):
            union = mask | cones[pauli]
            if union == mask or union.bit_count() <= _SHARED_CONE_QUBITS:
                members.append(pauli)
                groups[index] = union, members
                break
        else:
            groups.append((cones[pauli], [pauli]))
    return [(mask.bit_count(), members) for mask, members in groups]
