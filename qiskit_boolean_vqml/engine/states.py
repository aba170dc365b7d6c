"""Statevectors of a circuit for many rows."""

from collections.abc import Sequence

import numpy as np
from qiskit.circuit import Parameter, QuantumCircuit

from .._utils.arrays import Complexes
from .._utils.checks import format_bytes
from .batch import Batch
from .circuits import read_circuit
from .measurement import Measurement
from .plans import StatevectorPlan
from .resources import memory_limit
from .statevector_program import StatevectorProgram
from .tape import Z


def statevectors(
    circuit: QuantumCircuit, parameters: Sequence[Parameter], rows: np.ndarray
) -> Complexes:
    """Return the state for each row of parameter values, each up to a phase."""
    width = circuit.num_qubits
    needed = 2.0 ** min(width, 400) * (32 * len(rows) + 100)
    if needed > memory_limit():
        raise ValueError(
            f"{len(rows)} states of {width} qubits need about {format_bytes(needed)}, and the "
            f"limit here is {format_bytes(memory_limit())}. Use fewer rows or qubits."
        )
    every_qubit = np.full((1, width), Z, dtype=np.uint8)
    plan = _AmplitudesPlan(Measurement(read_circuit(circuit, parameters), every_qubit, None))
    (parts,) = Batch(plan, rows[:, plan.measurement.inputs]).values(np.empty((1, 0)))
    return np.ascontiguousarray(parts.T).view(np.complex128)


class _AmplitudesPlan(StatevectorPlan):
    """A compiled statevector plan whose outputs are the amplitudes."""

    def __init__(self, measurement: Measurement) -> None:
        width = measurement.tape.num_qubits
        super().__init__(measurement.with_outputs(2 << width))
        builder = self.measurement.builder()
        state = StatevectorProgram(builder, measurement.tape.gates, width)
        builder.read_out(state.amplitudes(range(width)), np.ones(2 << width), None)
        self.program = builder.finish()
