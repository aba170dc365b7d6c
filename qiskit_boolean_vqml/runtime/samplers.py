"""Shots from the backends that are not IBM's: the engine, Aer, or another vendor's own."""

import hashlib
import json
from collections.abc import Sequence
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from qiskit.circuit import ClassicalRegister, ParameterVector, QuantumCircuit
from qiskit.primitives import BackendSamplerV2, PrimitiveResult, SamplerPubResult
from qiskit.providers import BackendV2
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.transpiler import Target
from qiskit_aer import AerError, AerSimulator
from qiskit_aer.noise import NoiseModel
from qiskit_aer.noise.device import basic_device_gate_errors, basic_device_readout_errors
from qiskit_ibm_runtime.fake_provider.fake_backend import FakeBackendV2
from scipy.sparse import csr_array
from scipy.sparse.csgraph import reverse_cuthill_mckee

from .._utils.arrays import Bits, Floats, Indices
from ..engine.sampler import FastSampler
from ..transpiler.calibration import calibration_of
from ..transpiler.packing import Placement

# For each pub: the sampler pub that holds it, its range of slots there, and its rows.
Layout = list[list[int]]


class PackedPub(NamedTuple):
    """Copies that run on one placement. Each has a row of ``values``, run ``repeats`` times."""

    placement: Placement
    fold: float
    values: Floats
    repeats: Indices

    @property
    def circuit(self) -> QuantumCircuit:
        """All the slots side by side."""
        return self.placement.circuit(range(len(self.placement.slots)), self.fold)

    def bindings(self, circuit: QuantumCircuit, rows: Any = None) -> Floats:
        """Return the values of a circuit's parameters: for some copies, or for every repeat."""
        values = np.repeat(self.values, self.repeats, axis=0) if rows is None else self.values[rows]
        return values[:, [parameter.index for parameter in circuit.parameters]]


def bits_of(result: SamplerPubResult) -> Bits:
    """Return a result's shots, shaped (slots, shots of each row in turn, little-endian bytes)."""
    arrays = (result.data[f"slot{slot}"].array for slot in range(len(result.data)))
    return np.array([array.reshape(-1, array.shape[-1])[:, ::-1] for array in arrays])


def join_lanes(pubs: Sequence[PackedPub]) -> tuple[list[tuple[QuantumCircuit, Floats]], Layout]:
    """Return sampler pubs in which lanes run side by side, and where each pub's bits will be."""
    together: dict[tuple[Placement, float], list[int]] = {}
    for index, pub in enumerate(pubs):
        together.setdefault((pub.placement.siblings[0], pub.fold), []).append(index)
    joined: list[tuple[QuantumCircuit, Floats]] = []
    layout = {}
    for indices in together.values():
        lanes = [pubs[index].circuit for index in indices]
        values = [pubs[index].bindings(lane) for index, lane in zip(indices, lanes, strict=True)]
        circuit = QuantumCircuit(max(lane.num_qubits for lane in lanes))
        parameters = iter(ParameterVector("p", sum(lane.num_parameters for lane in lanes)))
        for index, lane, rows in zip(indices, lanes, values, strict=True):
            first, first_bit = len(circuit.cregs), circuit.num_clbits
            for slot, register in enumerate(lane.cregs, first):
                circuit.add_register(ClassicalRegister(register.size, f"slot{slot}"))
            renamed = lane.assign_parameters([next(parameters) for _ in lane.parameters])
            circuit.compose(
                renamed, range(lane.num_qubits), circuit.clbits[first_bit:], inplace=True
            )
            layout[index] = [len(joined), first, len(circuit.cregs), len(rows)]
        # A lane that is done repeats its values, which are sure to suit its angles' expressions.
        longest = max(map(len, values))
        joined.append(
            (circuit, np.hstack([rows[np.arange(longest) % len(rows)] for rows in values]))
        )
    return joined, [layout[index] for index in range(len(pubs))]


def split_lanes(result: PrimitiveResult, layout: Layout, shots: int) -> list[Bits]:
    """Return each pub's bits, given what `join_lanes` sent."""
    bits = list(map(bits_of, result))
    return [bits[pub][first:stop, : rows * shots] for pub, first, stop, rows in layout]


def is_fake(backend: BackendV2) -> bool:
    """Whether a backend is only a description of a device, whose noise the engine can add."""
    return isinstance(backend, FakeBackendV2 | GenericBackendV2)


def is_simulated(backend: BackendV2) -> bool:
    """Whether a backend is known to cost nothing."""
    return isinstance(backend, AerSimulator) or is_fake(backend)


def noise_digest(backend: BackendV2) -> bytes:
    """Tell apart simulators of one name. A device stays itself when it is recalibrated."""
    if isinstance(backend, GenericBackendV2):
        return hashlib.sha256(repr(calibration_of(backend.target)).encode()).digest()
    if not isinstance(backend, AerSimulator) or backend.options.noise_model is None:
        return b""
    errors = backend.options.noise_model.to_dict(serializable=True)["errors"]
    texts = sorted(json.dumps(error | {"id": None}, sort_keys=True) for error in errors)
    return hashlib.sha256("".join(texts).encode()).digest()


class LocalSampler:
    """Runs a job to its end, and returns each pub's bits as `bits_of` does.

    Attributes:
        is_free: Whether the backend is known to be simulated.
    """

    def __init__(self, backend: BackendV2) -> None:
        self._backend = backend
        self.is_free = is_simulated(backend)

    def __call__(self, pubs: Sequence[PackedPub], shots: int, seed: int) -> list[Bits]:
        rng = np.random.default_rng(seed)
        if isinstance(self._backend, AerSimulator):
            return self._on_aer(pubs, shots, rng)
        if is_fake(self._backend):
            self._engine.seed_run(seed)
            return [self._on_engine(pub, shots, rng) for pub in pubs]
        joined, layout = join_lanes(pubs)
        job = BackendSamplerV2(backend=self._backend).run(joined, shots=shots)
        return split_lanes(job.result(), layout, shots)

    @cached_property
    def _engine(self) -> FastSampler:
        return FastSampler.from_backend(self._backend)

    def _on_engine(self, pub: PackedPub, shots: int, rng: np.random.Generator) -> Bits:
        circuit, parts, start = pub.circuit, [], 0
        for repeats, run in groupby(pub.repeats.tolist()):
            rows = slice(start, start := start + len(list(run)))
            parts.append((circuit, pub.bindings(circuit, rows), repeats * shots))
        try:
            results = self._engine.run(parts).result()
        except ValueError:  # gates connect too many qubits
            return self._on_aer([pub], shots, rng)[0]
        return np.concatenate(list(map(bits_of, results)), axis=1)

    def _on_aer(
        self, pubs: Sequence[PackedPub], shots: int, rng: np.random.Generator
    ) -> list[Bits]:
        """Run each slot as a circuit of its own, as Aer would hold them all in one state."""
        is_aer = isinstance(self._backend, AerSimulator)
        simulator = self._backend if is_aer else AerSimulator()
        model, runs = simulator.options.noise_model, {}  # type: ignore[var-annotated]
        for index, pub in enumerate(pubs):
            for slot, qubits in enumerate(pub.placement.slots):
                circuit, noise = pub.placement.circuit([slot], pub.fold), model
                method = simulator.options.method
                if method == "automatic":
                    method = _method(len(qubits), is_noisy=model is not None or not is_aer)
                is_chain = method == "matrix_product_state"
                if not is_aer or (is_chain and not getattr(model, "noise_qubits", None)):
                    circuit, order = _along_a_chain(circuit, qubits)
                    noise = model if is_aer else _noise_on(self._backend.target, order)
                values = dict(
                    zip(circuit.parameters, pub.bindings(circuit).T.tolist(), strict=True)
                )
                runs.setdefault((method, id(noise)), []).append(
                    (index, slot, circuit, values, noise)
                )
        bits = {}
        for (method, _), listed in runs.items():
            indices, slots, circuits, binds, (noise, *_) = map(list, zip(*listed, strict=True))
            options = {"method": method, "noise_model": noise, "shots": shots}
            seed = int(rng.integers(2**31))
            result = simulator.run(circuits, binds, seed_simulator=seed, **options).result()
            if not result.success:
                raise AerError(f"Aer could not simulate the circuits: {result.status}")
            counts = (experiment.data.counts for experiment in result.results)
            for index, slot, circuit in zip(indices, slots, circuits, strict=True):
                rows = [next(counts) for _ in range(pubs[index].repeats.sum())]
                bits[index, slot] = _expanded(rows, circuit.num_clbits)
        return [
            np.array([bits[index, slot] for slot in range(len(pub.placement.slots))])
            for index, pub in enumerate(pubs)
        ]


def _expanded(rows: list[dict[str, int]], num_bits: int) -> Bits:
    size = -(-num_bits // 8)
    packed = b"".join(int(key, 16).to_bytes(size, "little") for row in rows for key in row)
    counts = [count for row in rows for count in row.values()]
    return np.repeat(np.frombuffer(packed, np.uint8).reshape(-1, size), counts, axis=0)


def _method(num_qubits: int, is_noisy: bool) -> str:
    """Choose Aer's method. Its own choice ignores that a device's circuits entangle little."""
    if is_noisy and num_qubits <= 8:
        return "density_matrix"
    return "statevector" if num_qubits <= (12 if is_noisy else 22) else "matrix_product_state"


def _along_a_chain(
    circuit: QuantumCircuit, qubits: Sequence[int]
) -> tuple[QuantumCircuit, list[int]]:
    """Renumber qubits so that partners are close: a line winds through a device's own numbers."""
    index_of = {circuit.qubits[qubit]: index for index, qubit in enumerate(qubits)}
    links = np.zeros((len(qubits), len(qubits)), dtype=bool)
    for gate in circuit.data:
        if len(gate.qubits) == 2:
            first, second = map(index_of.__getitem__, gate.qubits)
            links[first, second] = links[second, first] = True
    order = [qubits[index] for index in reverse_cuthill_mckee(csr_array(links), True)]
    chain = QuantumCircuit([circuit.qubits[qubit] for qubit in order], *circuit.cregs)
    for gate in circuit.data:
        chain.append(gate)
    return chain, order


def _noise_on(target: Target, qubits: list[int]) -> NoiseModel:
    """Return Aer's model of some of a device's qubits, renumbered from 0."""
    properties = target.qubit_properties and [target.qubit_properties[qubit] for qubit in qubits]
    part = Target(num_qubits=len(qubits), qubit_properties=properties)
    for name, calibrations in target.items():
        inside = {
            tuple(map(qubits.index, wires)): reported
            for wires, reported in calibrations.items()
            if wires and set(wires) <= set(qubits)
        }
        if inside:
            part.add_instruction(target.operation_from_name(name), inside, name)
    noise = NoiseModel()
    for wires, error in basic_device_readout_errors(target=part):
        noise.add_readout_error(error, wires)
    for name, wires, error in basic_device_gate_errors(target=part):
        noise.add_quantum_error(error, name, wires)
    return noise
