"""What a device's noise does to each slot, on the engine."""

from collections.abc import Sequence
from functools import cache, lru_cache, reduce

import numpy as np
from qiskit.circuit import Parameter, QuantumCircuit

from .._utils.arrays import Bits, Floats, Indices
from .._utils.bits import cube
from .._utils.paulis import Z, distinct_strings
from ..engine.expectations import pauli_expectations
from ..engine.frontend.noise import Noise, readout_matrix
from ..engine.frontend.reader import read_circuit
from ..engine.frontend.tape import Tape
from ..engine.frontend.transfer import channel, fuse_channels, one_qubit_transfer
from ..fourier.walsh import walsh_hadamard
from ..transpiler.packing import BASIS_ANGLES, FLIP, Packer, Placement
from .counts import Counts, Readout
from .packed_jobs import Task

# Distributions over more outcomes than this take too long to list.
MAX_LISTED_QUBITS = 10
MAX_LISTED_OUTCOMES = 1 << 26


class DeviceModel:
    """Exact readings of placed circuits, including the rotations and errors of measuring them."""

    def __init__(self, packer: Packer, noise: Noise | None) -> None:
        self.packer, self._noise = packer, noise
        self._readings = cache(self._qubit_readings)
        self._tape = lru_cache(4096)(self._slot_tape)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return DeviceModel, (self.packer, self._noise)

    def readout(self, qubits: Indices, num_states: int, shots: float, job: str) -> Readout | None:
        """Return the calibration that these physical qubits are expected to give."""
        if not num_states:
            return None
        rows = np.array(
            [self._readings(qubit)[[0, FLIP][:num_states]] for qubit in qubits.tolist()]
        )
        return Readout(qubits, (rows @ [1, 0, 0, 1]).T, shots, job)

    def correction(self, where: Placement, letters: Bits, num_states: int) -> tuple[Floats, Floats]:
        """Return the offsets and scales that calibration is expected to find."""
        readout = self.readout(np.unique(where.measured), num_states, 1, "")
        if readout is None:
            return np.zeros(letters.shape[1]), np.ones(len(letters))
        return readout.correction(where.measured, letters, is_exact=True)

    def tape(
        self,
        where: Placement,
        slot: int,
        body: QuantumCircuit,
        parameters: tuple[Sequence[Parameter], Sequence[Parameter]],
        offsets: Sequence[float],
        real_inputs: frozenset[int] = frozenset(),
    ) -> Tape:
        """Return a tape on the block's qubits whose Paulis are a slot's readings less offsets.

        Args:
            where: The placement.
            slot: Which of its slots.
            body: That slot's gates.
            parameters: The body's inputs and weights.
            offsets: One for each measured qubit.
            real_inputs: As for `read_circuit`.
        """
        tape = read_circuit(body, *parameters, self._noise, real_inputs=real_inputs)
        local = {qubit: index for index, qubit in enumerate(where.slots[slot])}
        gates = [gate._replace(qubits=tuple(map(local.get, gate.qubits))) for gate in tape.gates]  # type: ignore[arg-type]
        for qubit, offset in zip(where.measured[slot].tolist(), offsets, strict=True):
            matrix = self._readings(qubit)[:4] - [offset, 0, 0, 0]
            matrix[0] = 1, 0, 0, 0
            if not np.allclose(matrix, np.eye(4), rtol=0, atol=1e-14):
                gates.append(channel(matrix, local[qubit]))
        gates = gates if self._noise is None else fuse_channels(gates)
        return tape._replace(num_qubits=len(local), gates=tuple(gates))

    def expectations(
        self, task: Task, letters: Bits, offsets: Floats, max_slots: int | None = None
    ) -> Floats:
        """Return the (task's bindings, Paulis) uncorrected readings, averaged over the slots.

        With ``max_slots``, that many evenly chosen slots stand for all.
        """
        experiment, where, fold, _ = task
        count = min(len(where.slots), max_slots or len(where.slots))
        laid_out = on_block(where, letters)
        values = np.ascontiguousarray(experiment.values[task.bindings][:, where.block.columns])
        total = np.zeros((len(letters), len(values)))
        for slot in ((np.arange(count) + 0.5) * len(where.slots) / count).astype(int).tolist():
            total += pauli_expectations(
                self._tape(where, slot, fold, tuple(offsets)), values, laid_out
            )
        return total.T / count

    def probabilities(self, task: Task, max_slots: int | None = None) -> Floats:
        """Return the (copies, outcomes) distributions, pooled over the slots.

        Raises:
            ValueError: If there are too many outcomes, or the engine cannot run the circuit.
        """
        bases, width = task.experiment.bases, len(task.experiment.qubits)
        if width > MAX_LISTED_QUBITS or len(task.copies) << width > MAX_LISTED_OUTCOMES:
            raise ValueError(
                f"{len(task.copies):,} copies of {width} qubits have too many outcomes."
            )
        strings, index = distinct_strings((bases[:, None] * cube(width)).reshape(-1, width))
        table = self.expectations(task, strings, np.zeros(width), max_slots)
        bindings, chosen = np.divmod(task.copies, len(bases))
        by_copy = table[
            np.searchsorted(task.bindings, bindings)[:, None], index.reshape(len(bases), -1)[chosen]
        ]
        return walsh_hadamard(by_copy, 0.5**width)

    def _slot_tape(self, where: Placement, slot: int, fold: float, offsets: tuple) -> Tape:
        inputs = where.parameters[: len(where.block.columns)]
        return self.tape(where, slot, where.body(slot, fold), (inputs, ()), offsets)

    def _qubit_readings(self, qubit: int) -> Floats:
        """For each row of ``BASIS_ANGLES``, the mean reading as a function of (1, X, Y, Z)."""
        circuit, rotation = QuantumCircuit(qubit + 1, 1), self.packer.compiler.rotation
        circuit.compose(rotation, [qubit], inplace=True)
        circuit.measure(qubit, 0)
        gates = read_circuit(circuit, circuit.parameters, (), self._noise, {})
        flips = readout_matrix(*(self._noise.readout(qubit) if self._noise else (0, 0)))[Z]
        rows = []
        for angles in BASIS_ANGLES:
            turns = (
                sum(term.scale * angles[list(term.inputs)].prod() for term in gate.angle)
                for gate in gates.gates[::-1]
            )
            matrices = map(one_qubit_transfer, gates.gates[::-1], turns)
            rows.append(reduce(np.matmul, matrices, flips))
        return np.array(rows)


def on_block(where: Placement, letters: Bits) -> Bits:
    """Move Paulis from the measured qubits to the block's."""
    laid_out = np.zeros((len(letters), len(where.slots[0])), dtype=np.uint8)
    laid_out[:, where.reads] = letters
    return laid_out


def expected_counts(
    probabilities: Floats, shots: Floats, measured: Indices, readout: Readout | None
) -> Counts:
    """Return distributions as counts, leaving out the outcomes that cannot occur."""
    copies, numbers = np.nonzero(probabilities > 1e-13)
    outcomes = numbers.astype("<u2").view(np.uint8).reshape(-1, 2)
    starts = np.searchsorted(copies, np.arange(len(probabilities) + 1))
    weights = probabilities[copies, numbers] * shots[copies]
    return Counts(outcomes, weights, starts, measured, readout, is_exact=True)
