"""Product states: each qubit's Bloch vector for every pattern of the bits that it reads."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from qiskit.circuit import Parameter, QuantumCircuit

from .._utils.arrays import Floats
from .._utils.bits import cube
from .circuits import read_circuit
from .schedule import split_leading
from .tape import PLANE, Gate, Tape

_MAX_BITS_PER_QUBIT = 16


class QubitFactor(NamedTuple):
    """``bloch[pattern]`` is (1, x, y, z), for patterns of ``bits`` in truth-table order."""

    bits: tuple[int, ...]
    bloch: Floats


def qubit_factors(circuit: QuantumCircuit, inputs: Sequence[Parameter]) -> list[QubitFactor] | None:
    """Return a factor for each qubit if the circuit makes a fixed product state, else None."""
    known = set(inputs)
    tape = read_circuit(circuit, inputs, [one for one in circuit.parameters if one not in known])
    split = split_product_state(tape)
    return None if split is None or split[1] else split[0]


def split_product_state(tape: Tape) -> tuple[list[QubitFactor], list[Gate]] | None:
    """Split a tape into a fixed product state of bits and the gates after it, which read none."""
    leading, rest = split_leading(tape.gates, with_weights=False)
    if any(gate.inputs for gate in rest):
        return None
    factors = []
    for qubit in range(tape.num_qubits):
        gates = leading.get(qubit, [])
        bits = tape.sources(index for gate in gates for index in gate.inputs)
        if len(bits) > _MAX_BITS_PER_QUBIT:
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
        angle = sum(
            math.prod((columns[index] for index in term.inputs), start=term.scale)
            for term in gate.angle
        )
        first, second = PLANE[gate.axis]
        turned = (bloch[first] + 1j * bloch[second]) * np.exp(1j * angle)
        bloch[first], bloch[second] = turned.real, turned.imag
    bloch[np.abs(bloch) < 1e-15] = 0.0  # so that an axis that carries nothing is seen as such
    return np.ascontiguousarray(bloch.T)
