"""What the engine's estimator and sampler share: their noise, their pubs and their jobs."""

import math
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from qiskit.circuit import Clbit, QuantumCircuit
from qiskit.primitives import BasePrimitiveJob, PrimitiveResult, PubResult
from qiskit.providers import BackendV2, JobStatus
from qiskit.transpiler import Target

from .._utils.arrays import Floats, Seed
from .._utils.checks import as_reals, fixed_seed
from .._utils.circuits import NeedsValuesError
from .frontend.noise import ModelNoise, Noise, TargetNoise
from .frontend.reader import read_circuit
from .frontend.snapshots import CircuitSnapshot, Recent
from .frontend.tape import HashedGates, Tape

_NOT_GATES = {"barrier", "global_phase", "kraus", "quantum_channel"}


class CheckedPub(NamedTuple):
    """A pub: one that is like it in all but its parameter values, and those."""

    like: Any
    values: Any

    @classmethod
    def of(cls, pub: Any) -> "CheckedPub":
        """Return it for a pub that Qiskit has coerced."""
        return cls(pub, pub.parameter_values.as_array(pub.circuit.parameters))

    def rows(self) -> Floats:
        """Return the values, shaped (parameter sets, parameters)."""
        count = math.prod(self.like.parameter_values.shape) if all(self.like.shape) else 0
        return np.reshape(self.values if count else (), (count, self.like.circuit.num_parameters))


class EnginePrimitive:
    """A primitive that runs on the engine, with or without noise."""

    def __init__(self, noise_model: Any, seed: Seed) -> None:
        self._noise: Noise | None = None if noise_model is None else ModelNoise(noise_model)
        self._target: Target | None = None
        self._seed, self._rng = seed, np.random.default_rng(seed)
        self._readings: Recent[tuple[CircuitSnapshot, Tape, dict[Clbit, int]]] = Recent()

    @classmethod
    def from_backend(cls, backend: BackendV2, **options: Any) -> Self:
        """Simulate a device's noise, as Aer's ``NoiseModel.from_backend`` describes it.

        Only the backend's target is read; nothing is sent to it. An ``AerSimulator`` gives its own
        noise model. Pubs must be transpiled for the backend, which a QNN does for itself.

        Args:
            backend: A real or fake backend.
            **options: The constructor's other arguments.

        Returns:
            The primitive.

        Raises:
            TypeError: If ``backend`` is no backend.
        """
        from qiskit_aer import AerSimulator

        if not isinstance(backend, BackendV2):
            raise TypeError(f"backend must be a backend such as FakeFez(), got {backend!r:.100}.")
        is_aer = isinstance(backend, AerSimulator)
        primitive = cls(noise_model=backend.options.noise_model if is_aer else None, **options)
        primitive._target = backend.target
        if not is_aer:
            primitive._noise = TargetNoise(backend.target)
        return primitive

    @property
    def seed(self) -> Seed:
        """The seed that it was given."""
        return self._seed

    @property
    def target(self) -> Target | None:
        """The target of the backend that it simulates, if any."""
        return self._target

    def seed_run(self, seed: int | None) -> int:
        """Restart the random numbers for a training run.

        Args:
            seed: The run's seed, or None to draw one.

        Returns:
            The seed to use.
        """
        seed = fixed_seed(self._rng if seed is None else seed)
        self._rng = np.random.default_rng([seed, 1])  # not the stream that draws the weights
        return seed

    def _check(self, circuit: QuantumCircuit) -> None:
        """Refuse a circuit that would miss the backend's noise."""
        if self._target is not None and self._noise is not None:
            _check_transpiled(circuit, self._target)

    def _tapes(
        self, circuit: QuantumCircuit, rows: Floats, measurements: dict[Clbit, int] | None = None
    ) -> Iterator[tuple[Tape, slice, Floats]]:
        """Yield tapes, with the range of the rows that each serves and its inputs there."""
        rows = as_reals(rows, "parameter values")
        try:
            tape = self._tape(circuit, measurements)
        except NeedsValuesError:  # some gates are defined only by their matrix
            for index, row in enumerate(rows):
                bound = circuit.assign_parameters(row)
                tape = self._as_measured(read_circuit(bound, (), (), self._noise, measurements))
                yield tape, slice(index, index + 1), np.empty((1, 0))
        else:
            yield tape, slice(0, len(rows)), rows

    def _tape(self, circuit: QuantumCircuit, measurements: dict[Clbit, int] | None) -> Tape:
        """Read a circuit, unless it was read lately and has not changed."""
        reading = self._readings.get(id(circuit))
        if reading is None or not reading[0].matches(circuit):
            self._check(circuit)
            tape = read_circuit(circuit, circuit.parameters, (), self._noise, measurements)
            tape = self._as_measured(tape)
            snapshot = CircuitSnapshot(circuit, with_labels=self._noise is not None)
            reading = (
                snapshot,
                tape._replace(gates=HashedGates(tape.gates)),
                dict(measurements or {}),
            )
            self._readings.store(id(circuit), reading)
        if measurements is not None:
            measurements.update(reading[2])
        return reading[1]

    def _as_measured(self, tape: Tape) -> Tape:
        return tape


def check_pubs(
    pubs: Iterable[Any], check: Callable[[Any], CheckedPub], values_at: int
) -> list[CheckedPub]:
    """Check each pub, but only one of those that differ in nothing but their values.

    Gradient code sends thousands of such pubs. The values are the item ``values_at`` of a tuple.
    """
    given, checked = list(pubs), []
    known: dict[object, Any] = {}
    for pub in given:
        key: object = id(pub)
        if isinstance(pub, tuple) and len(pub) == values_at + 1:
            *others, values = pub
            if isinstance(values, np.ndarray | list):
                key = *map(id, others), np.shape(values)
                if key in known:
                    checked.append(CheckedPub(known[key], values))
                    continue
        checked.append(check(pub))
        known[key] = checked[-1].like
    return checked


def by_circuit(pubs: list[CheckedPub]) -> dict[int, list[CheckedPub]]:
    """Group pubs by the ``id`` of their circuit."""
    groups: dict[int, list[CheckedPub]] = {}
    for pub in pubs:
        groups.setdefault(id(pub.like.circuit), []).append(pub)
    return groups


def run_by_circuit(
    pubs: list[CheckedPub], run: Callable[[list[CheckedPub]], list[PubResult]]
) -> "FinishedJob":
    """Pass ``run`` together the pubs that share a circuit."""
    results = {key: iter(run(shared)) for key, shared in by_circuit(pubs).items()}
    in_order = [next(results[id(pub.like.circuit)]) for pub in pubs]
    return FinishedJob(PrimitiveResult(in_order, metadata={"version": 2}))


def _check_transpiled(circuit: QuantumCircuit, target: Target) -> None:
    if circuit.num_qubits > (target.num_qubits or np.inf):
        raise ValueError(
            f"The circuit has {circuit.num_qubits} qubits, and the backend {target.num_qubits}. "
            "Use a larger backend."
        )
    index_of = {qubit: index for index, qubit in enumerate(circuit.qubits)}
    gates = {(gate.name, gate.qubits) for gate in circuit.data if gate.name not in _NOT_GATES}
    for name, qubits in gates:
        if not target.instruction_supported(name, wires := tuple(map(index_of.get, qubits))):
            raise ValueError(
                f"The backend has no gate '{name}' on the qubits {wires}, so its noise is not "
                "known. Transpile the circuit for the backend."
            )


class FinishedJob(BasePrimitiveJob[PrimitiveResult[PubResult], JobStatus]):
    """A job whose result is already there."""

    def __init__(self, result: PrimitiveResult[PubResult]) -> None:
        super().__init__(str(uuid.uuid4()))
        self._result = result

    def result(self) -> PrimitiveResult[PubResult]:
        return self._result

    def status(self) -> JobStatus:
        return JobStatus.DONE

    def done(self) -> bool:
        return True

    def running(self) -> bool:
        return False

    def cancelled(self) -> bool:
        return False

    def in_final_state(self) -> bool:
        return True

    def cancel(self) -> bool:
        return False
