"""The engine as a Sampler V2."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from qiskit.circuit import Clbit, QuantumCircuit
from qiskit.primitives import BaseSamplerV2, BitArray, DataBin, PubResult, SamplerPubResult
from qiskit.primitives.containers import SamplerPubLike
from qiskit.primitives.containers.sampler_pub import SamplerPub

from .._utils.arrays import Bits, Floats, Indices, Seed
from .._utils.checks import as_count
from .._utils.limits import check_memory
from .cpu.sampling import draw_shots
from .expectations import probabilities
from .frontend.tape import Tape
from .primitive import CheckedPub, EnginePrimitive, FinishedJob, check_pubs, run_by_circuit

_ENTRIES_AT_ONCE = 1 << 22


class FastSampler(EnginePrimitive, BaseSamplerV2):
    r"""A Sampler V2 that draws shots from the exact distribution, with or without noise.

    .. math:: p(b) = 2^{-m} \sum_s (-1)^{s \cdot b} \langle Z_s \rangle

    on the :math:`m` measured qubits of each group that gates connect. Groups are sampled apart, so
    a circuit may be as wide as a device if its groups are small. Measurements must come last on
    their qubits.

    Args:
        noise_model: An Aer ``NoiseModel``, as for :class:`FastEstimator`. Its readout errors
            apply too.
        default_shots: The shots of pubs that set none.
        seed: Fixes the shots, which are fresh for every parameter set, pub and call.

    Example:
        >>> circuit = QuantumCircuit(2)
        >>> _ = circuit.x(1)
        >>> circuit.measure_all()
        >>> FastSampler().run([circuit], shots=5).result()[0].data.meas.get_counts()
        {'10': 5}
    """

    def __init__(
        self, noise_model: Any = None, default_shots: int = 1024, seed: Seed = None
    ) -> None:
        super().__init__(noise_model, seed)
        self._default_shots = as_count(default_shots, "default_shots")

    @property
    def default_shots(self) -> int:
        """The shots of pubs that set none."""
        return self._default_shots

    def run(self, pubs: Iterable[SamplerPubLike], *, shots: int | None = None) -> FinishedJob:
        """Sample the pubs, and return when that is done.

        Args:
            pubs: Sampler pubs, such as a circuit or ``(circuit, values, shots)``.
            shots: The shots of pubs that set none; by default ``default_shots``.

        Returns:
            The job. Each result has a ``BitArray`` for each classical register, in the shape of
            the pub's parameter values.

        Raises:
            ValueError: If a circuit has control flow, acts on a qubit after measuring it, or
                connects too many qubits.
        """
        default = self.default_shots if shots is None else shots
        checked = check_pubs(pubs, lambda pub: CheckedPub.of(SamplerPub.coerce(pub, default)), 1)
        return run_by_circuit(checked, self._run)

    def _run(self, pubs: list[CheckedPub]) -> list[PubResult]:
        """Run pubs that share a circuit."""
        circuit = pubs[0].like.circuit
        if not circuit.cregs:
            warnings.warn(
                "The circuit has no classical register, so its result is empty. Add measurements.",
                stacklevel=2,
            )
        rows = [pub.rows() for pub in pubs]
        counts = np.repeat([pub.like.shots for pub in pubs], list(map(len, rows)))
        starts = np.append(0, np.cumsum(counts))
        spans = _byte_spans(circuit)
        num_bytes = sum(span.stop - span.start for span in spans)
        check_memory(
            int(starts[-1]) * (2 * num_bytes + 8),
            f"Sampling {starts[-1]:,} shots",
            "Ask for fewer.",
        )
        shots = np.zeros((starts[-1], num_bytes), dtype=np.uint8)
        measurements: dict[Clbit, int] = {}
        for tape, span, inputs in self._tapes(circuit, np.concatenate(rows), measurements):
            positions = _bit_positions(circuit, spans, measurements)
            measured = {measurements[clbit] for clbit in positions}
            for qubits, part in tape.light_cone(measured).components(measured):
                clbits = [clbit for clbit in positions if measurements[clbit] in qubits]
                reads = [qubits.index(measurements[clbit]) for clbit in clbits]
                flips = [self._noise.readout(qubits[i]) if self._noise else (0, 0) for i in reads]
                self._sample(
                    part,
                    inputs,
                    reads,
                    np.array(flips, dtype=np.float64),
                    [positions[clbit] for clbit in clbits],
                    starts[span.start : span.stop + 1],
                    shots,
                )

        results, start = [], 0
        for like, _ in pubs:
            block = shots[start : (start := start + like.size * like.shots)]
            block = block.reshape(*like.shape, like.shots, num_bytes)
            arrays = {
                register.name: BitArray(np.ascontiguousarray(block[..., span]), register.size)
                for register, span in zip(circuit.cregs, spans, strict=True)
            }
            metadata = {"shots": like.shots, "circuit_metadata": circuit.metadata}
            results.append(SamplerPubResult(DataBin(**arrays, shape=like.shape), metadata))
        return results

    def _sample(
        self,
        tape: Tape,
        rows: Floats,
        reads: Sequence[int],
        flips: Floats,
        positions: Sequence[list[int]],
        starts: Indices,
        shots: Bits,
    ) -> None:
        """Add one group's bits to the shots; bit j reads qubit ``reads[j]`` into its positions."""
        step, outcome_bytes = max(1, _ENTRIES_AT_ONCE >> max(len(reads), 10)), None
        columns = np.unique([position // 8 for listed in positions for position in listed])
        for first in range(0, len(rows), step):
            table = probabilities(tape, rows[first : first + step], reads)
            if outcome_bytes is None:
                outcome_bytes = _outcome_bytes(positions, columns)
            bounds = starts[first : first + step + 1]
            block = shots[bounds[0] : bounds[-1]]
            uniform = self._rng.random(len(block))
            draw_shots(table, flips, uniform, bounds - bounds[0], outcome_bytes, columns, block)


def _byte_spans(circuit: QuantumCircuit) -> list[slice]:
    """Give each register its own bytes of a shot."""
    ends = np.cumsum([0, *(-(-register.size // 8) for register in circuit.cregs)]).tolist()
    return list(map(slice, ends, ends[1:]))


def _bit_positions(
    circuit: QuantumCircuit, spans: list[slice], measurements: dict[Clbit, int]
) -> dict[Clbit, list[int]]:
    """Return where each measured bit goes, as 8 x byte + bit. Registers may overlap."""
    positions: dict[Clbit, list[int]] = {}
    for register, span in zip(circuit.cregs, spans, strict=True):
        for index, clbit in enumerate(register):
            if clbit in measurements:  # a BitArray's bytes are big-endian
                positions.setdefault(clbit, []).append(8 * (span.stop - 1 - index // 8) + index % 8)
    return positions


def _outcome_bytes(positions: Sequence[list[int]], columns: Indices) -> Bits:
    table = np.zeros((1, len(columns)), dtype=np.uint8)
    for listed in positions:
        with_bit = table.copy()
        for byte, bit in (divmod(position, 8) for position in listed):
            with_bit[:, np.searchsorted(columns, byte)] |= 1 << bit
        table = np.concatenate([table, with_bit])
    return table
