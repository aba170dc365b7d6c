"""Simulate a packed circuit as the small, independent circuits that it is made of."""

import copy
import uuid
from functools import cache, cached_property
from typing import Any

import numpy as np
import rustworkx as rx
from qiskit.circuit import CircuitInstruction, Parameter, QuantumCircuit
from qiskit.primitives import PrimitiveJob
from qiskit.providers import BackendV2
from qiskit.result import Result
from qiskit.transpiler import Target
from qiskit_aer import AerError, AerSimulator
from qiskit_aer.noise import NoiseModel
from scipy.sparse import csr_array
from scipy.sparse.csgraph import reverse_cuthill_mckee

from .._utils.arrays import Floats
from ..transpiler.line_search import interaction_graph

# Up to this width, Aer's overhead for each circuit outweighs the simulation.
_BUNDLE_QUBITS = 4
# For these instructions Aer adds errors to a copy of the model, which it must serialize afresh.
_ADDING_ERRORS = ("delay", "quantum_channel")
_MAX_KEPT_MODELS = 1024


class SplittingSimulator(AerSimulator):
    """Stands in for a local backend, and runs each group of interacting qubits on Aer by itself.

    Runtime's estimator measures every qubit of a circuit, so Aer would hold the whole device in
    one state. Aer's noise acts only on the qubits of each instruction, so groups that share no
    gate are independent, and sampling them apart gives the same distribution.
    """

    def __init__(self, backend: BackendV2) -> None:
        super().__init__()
        self._source = backend
        self.name = backend.name
        self._noise = _LocalNoise(backend)
        self._rng: np.random.Generator | None = None
        self._watched: dict[int | None, frozenset[int]] = {}

    @cached_property
    def target(self) -> Target:
        """The target of the backend that this stands in for."""
        return self._source.target

    def for_job(self, seed: int, qubits: frozenset[int]) -> "SplittingSimulator":
        """Return a copy that, in the job with this seed, skips the groups without any ``qubits``.

        Those read 0. Any other job is simulated in full.
        """
        twin = copy.copy(self)
        twin._watched = {seed: qubits}
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> "SplittingSimulator":
        # Runtime copies the simulator for each job, which gives the job its own random stream.
        twin = copy.copy(self)
        twin._options = copy.copy(self._options)
        twin._rng = None
        return twin

    def run(
        self, circuits: list[QuantumCircuit], parameter_binds: list[dict], **options: Any
    ) -> PrimitiveJob:
        """Sample the circuits, as Aer's sampler asks for them."""
        # Runtime gives every pub of a job one seed. A stream that goes on keeps them independent.
        seed, shots = options.get("seed_simulator"), options["shots"]
        self._rng = self._rng or np.random.default_rng(seed)
        watched = self._watched.get(seed)
        experiments = [
            {"shots": shots, "success": True, "status": "DONE", "data": {"memory": memory}}
            for circuit, binds in zip(circuits, parameter_binds, strict=True)
            for memory in self._sample(circuit, watched, binds, shots, self._rng)
        ]
        result = {"backend_name": self.name, "backend_version": self.backend_version}
        result |= {"job_id": str(uuid.uuid4()), "success": True, "results": experiments}
        job = PrimitiveJob(Result.from_dict, result | {"metadata": {}})
        job._submit()
        return job

    def _sample(
        self,
        circuit: QuantumCircuit,
        watched: frozenset[int] | None,
        binds: dict[Parameter, Floats],
        shots: int,
        rng: np.random.Generator,
    ) -> list[list[str]]:
        num_bindings = max(map(len, binds.values()), default=1)
        outcomes = np.zeros((num_bindings * shots, -(-circuit.num_clbits // 8)), dtype=np.uint8)
        for qubits, piece, clbits in _pieces(circuit, watched):
            bits = self._sample_piece(qubits, piece, binds, num_bindings, shots, rng)
            for column, clbit in zip(bits.T, clbits, strict=True):
                outcomes[:, -1 - clbit // 8] |= column << clbit % 8
        rows = outcomes.reshape(num_bindings, -1)
        return [row.tobytes().hex(" ", outcomes.shape[1]).split() for row in rows]

    def _sample_piece(
        self,
        qubits: frozenset[int],
        piece: QuantumCircuit,
        binds: dict[Parameter, Floats],
        num_bindings: int,
        shots: int,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Return one row of bits for each shot of each binding."""
        moves = {qubit: qubit for qubit in qubits}
        noise = self._noise.on(moves, piece)
        simulator = self._noise.simulator
        method = simulator.options.method
        if method == "automatic":
            method = _method(len(qubits), noisy=noise is not None)
        # Aer adds the noise of a delay by the qubit's number, which must then stay.
        if method == "matrix_product_state" and "delay" not in piece.count_ops():
            moves = _along_a_chain(qubits, piece)
            noise = self._noise.on(moves, piece)
            wires = [moves.get(qubit, qubit) for qubit in range(piece.num_qubits)]
            piece = piece.copy_empty_like().compose(piece, wires)
        values = {parameter: binds[parameter] for parameter in piece.parameters}
        result = simulator.run(
            [piece],
            parameter_binds=[values] if values else None,
            shots=shots if values else shots * num_bindings,
            seed_simulator=int(rng.integers(2**31)),
            noise_model=noise,
            method=method,
        ).result()
        if not result.success:
            raise AerError(f"Aer could not simulate {len(qubits)} qubits: {result.status}")
        size = -(-piece.num_clbits // 8)
        samples = []
        for experiment in result.results:
            counts = experiment.data.counts
            packed = b"".join(int(outcome, 16).to_bytes(size, "little") for outcome in counts)
            drawn = rng.permutation(np.repeat(np.arange(len(counts)), list(counts.values())))
            samples.append(np.frombuffer(packed, dtype=np.uint8).reshape(-1, size)[drawn])
        return np.unpackbits(
            np.concatenate(samples), axis=1, count=piece.num_clbits, bitorder="little"
        )


class _LocalNoise:
    """A backend's Aer simulator, built on first use, and its noise on a few qubits at a time."""

    def __init__(self, backend: BackendV2) -> None:
        self._backend = backend
        self._serialized: dict[tuple, NoiseModel] = {}

    @cached_property
    def simulator(self) -> AerSimulator:
        if isinstance(self._backend, AerSimulator):
            return self._backend
        if self._backend.num_qubits is None:  # an ideal simulator such as Qiskit's own
            return AerSimulator()
        return AerSimulator(noise_model=NoiseModel.from_backend(self._backend))

    def on(self, moves: dict[int, int], piece: QuantumCircuit) -> NoiseModel | None:
        """Return the errors that the piece can meet now, with its qubits renumbered by ``moves``.

        Aer serializes its whole noise model for every run, which takes seconds when it is wide.
        """
        model = self.simulator.options.noise_model
        if model is None or model.is_ideal():
            return None
        names = {name for gate in piece.data for name in (gate.name, gate.label)}

        def moved(errors: dict[tuple[int, ...], Any]) -> dict[tuple[int, ...], Any]:
            inside = (qubits for qubits in errors if moves.keys() >= set(qubits))
            return {tuple(moves[qubit] for qubit in qubits): errors[qubits] for qubits in inside}

        local = copy.copy(model)
        local._default_quantum_errors = dict(model._default_quantum_errors)
        local._local_quantum_errors = {
            name: moved(errors)
            for name, errors in model._local_quantum_errors.items()
            if name in names
        }
        local._local_readout_errors = moved(model._local_readout_errors)
        if not names.isdisjoint(_ADDING_ERRORS):
            return local
        # A kept model keeps its errors alive, so their identities stay unique.
        key = tuple(
            (name, qubits, id(error))
            for name, errors in [
                *local._local_quantum_errors.items(),
                ("everywhere", local._default_quantum_errors),
                ("readout", {None: local._default_readout_error} | local._local_readout_errors),
            ]
            for qubits, error in errors.items()
        )
        if len(self._serialized) >= _MAX_KEPT_MODELS:
            self._serialized.clear()
        local.to_dict = cache(local.to_dict)
        return self._serialized.setdefault(key, local)


def _method(num_qubits: int, noisy: bool) -> str:
    """Choose Aer's method. Its own choice ignores that a device's circuits entangle little."""
    if noisy and num_qubits <= 8:
        return "density_matrix"
    return "statevector" if num_qubits <= (12 if noisy else 22) else "matrix_product_state"


def _along_a_chain(qubits: frozenset[int], piece: QuantumCircuit) -> dict[int, int]:
    """Renumber qubits so that partners are close: a line winds through a device's own numbers."""
    numbers = sorted(qubits)
    index_of = {piece.qubits[number]: index for index, number in enumerate(numbers)}
    links = np.zeros((len(numbers), len(numbers)), dtype=bool)
    for gate in piece.data:
        indices = [index_of[qubit] for qubit in gate.qubits]
        if len(indices) > 1:
            links[np.ix_(indices, indices)] = True
    order = reverse_cuthill_mckee(csr_array(links), symmetric_mode=True)
    return {numbers[old]: new for old, new in zip(order, numbers, strict=True)}


def _pieces(
    circuit: QuantumCircuit, watched: frozenset[int] | None
) -> list[tuple[frozenset[int], QuantumCircuit, list[int]]]:
    """Return each group's qubits, its gates on those same qubits, and the bits that it measures."""
    index = {qubit: position for position, qubit in enumerate(circuit.qubits)}
    gates = [
        (gate, [index[qubit] for qubit in gate.qubits])
        for gate in circuit.data
        if gate.name != "barrier"
    ]
    pairs = [(wires[0], other) for _, wires in gates for other in wires[1:]]
    groups: list[set[int]] = []
    for group in sorted(rx.connected_components(interaction_graph(len(index), pairs)), key=len):
        if watched is not None and watched.isdisjoint(group):
            continue
        if groups and len(groups[-1]) + len(group) <= _BUNDLE_QUBITS:
            groups[-1] |= group
        else:
            groups.append(group)
    group_of = {qubit: number for number, group in enumerate(groups) for qubit in group}
    contents: list[list[CircuitInstruction]] = [[] for _ in groups]
    for gate, wires in gates:
        if wires[0] in group_of:
            contents[group_of[wires[0]]].append(gate)
    pieces = []
    for group, content in zip(groups, contents, strict=True):
        clbits = list(dict.fromkeys(clbit for gate in content for clbit in gate.clbits))
        piece = QuantumCircuit.from_instructions(content, qubits=circuit.qubits, clbits=clbits)
        pieces.append((frozenset(group), piece, [circuit.find_bit(c).index for c in clbits]))
    return pieces
