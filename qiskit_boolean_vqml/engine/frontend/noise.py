"""Noise as channels for a tape, read from a device's target or from an Aer noise model."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from functools import lru_cache, reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from qiskit.circuit import CircuitInstruction, QuantumCircuit
from qiskit.circuit import Gate as QiskitGate
from qiskit.circuit.library import PauliGate, get_standard_gate_name_mapping
from qiskit.quantum_info import PTM, Kraus, SuperOp
from qiskit.transpiler import Target
from qiskit.utils import apply_prefix

from ..._utils.arrays import Floats
from ..._utils.paulis import to_coefficients
from .tape import Gate
from .transfer import factored_channel

Qubits: TypeAlias = tuple[int, ...]


class Wait(NamedTuple):
    """A delay on one qubit."""

    qubit: int
    duration: float
    unit: str


class Noise(ABC):
    """The errors of instructions, found by name and qubits as Aer finds them.

    Each is worked out when it is first needed, so a large device costs no more than a small one.

    Attributes:
        names: The instructions, or labels, that have errors.
    """

    names: frozenset[str]

    def name_of(self, instruction: CircuitInstruction) -> str:
        """Return the name under which an instruction's error is found."""
        return str(instruction.name)

    def __init__(self) -> None:
        self._channels: dict[tuple[str, Qubits], list[Gate]] = {}

    def channels(self, name: str, qubits: Qubits) -> list[Gate]:
        """Return the error that follows an instruction, or that precedes a measurement."""
        if (name, qubits) not in self._channels:
            matrix = self._transfer_matrix(name, qubits)
            self._channels[name, qubits] = [] if matrix is None else channel_gates(matrix, qubits)
        return self._channels[name, qubits]

    @abstractmethod
    def _transfer_matrix(self, name: str, qubits: Qubits) -> Floats | None: ...

    @abstractmethod
    def delays(self, waits: Collection[Wait]) -> dict[Wait, Floats]:
        """Return the transfer matrix of each delay."""

    @abstractmethod
    def readout(self, qubit: int) -> tuple[float, float]:
        """Return the probabilities of reading 0 as 1, and 1 as 0."""


class TargetNoise(Noise):
    """What Aer's ``NoiseModel.from_backend`` makes of a target, in closed form.

    Each qubit relaxes for as long as an instruction lasts. Before that, a gate depolarises by as
    much as brings its average infidelity up to the reported error.
    """

    def __init__(self, target: Target) -> None:
        super().__init__()
        self._dt, self._gates = target.dt, set()
        self._times = [(qubit.t1, qubit.t2) for qubit in target.qubit_properties or ()]
        self._instructions: dict[tuple[str, Qubits], tuple[float, float]] = {}
        for name, calibrations in target.items():
            if isinstance(target.operation_from_name(name), QiskitGate):
                self._gates.add(name)
            for qubits, reported in calibrations.items():
                if reported is not None:
                    self._instructions[name, qubits] = reported.duration or 0, reported.error or 0
        self.names = frozenset(target)

    def _transfer_matrix(self, name: str, qubits: Qubits) -> Floats | None:
        if name == "measure" or (name, qubits) not in self._instructions:
            return None
        duration, error = self._instructions[name, qubits]
        matrix: Any = np.eye(1)
        for qubit in qubits:
            matrix = np.kron(self._relaxation(qubit, duration), matrix)
        size = 2 ** len(qubits)
        fidelity = (matrix.trace() / size + 1) / (size + 1)
        if name in self._gates and error > 1 - fidelity:
            excess = min(error, size / (size + 1)) - (1 - fidelity)
            matrix[:, 1:] *= 1 - min(size * excess / (size * fidelity - 1), size**2 / (size**2 - 1))
        return matrix

    def _relaxation(self, qubit: int, seconds: float) -> Floats:
        t1, t2 = (time or math.inf for time in (self._times[qubit] if self._times else (0, 0)))
        excited, coherent = math.exp(-seconds / t1), math.exp(-seconds / min(t2, 2 * t1))
        matrix = np.diag([1.0, coherent, coherent, excited])
        matrix[3, 0] = 1 - excited
        return matrix

    def delays(self, waits: Collection[Wait]) -> dict[Wait, Floats]:
        return {wait: self._relaxation(wait.qubit, self._seconds(wait)) for wait in waits}

    def _seconds(self, wait: Wait) -> float:
        if wait.unit != "dt":
            return float(apply_prefix(wait.duration, wait.unit))
        if self._dt is None:
            raise ValueError("The backend has no dt, so give each delay a unit such as 'ns'.")
        return float(wait.duration * self._dt)

    def readout(self, qubit: int) -> tuple[float, float]:
        _, error = self._instructions.get(("measure", (qubit,)), (0, 0))
        return error, error


class ModelNoise(Noise):
    """The errors of an Aer ``NoiseModel``."""

    def __init__(self, noise_model: Any) -> None:
        from qiskit_aer.noise import NoiseModel

        if not isinstance(noise_model, NoiseModel):
            raise TypeError(
                f"noise_model must be a qiskit_aer.noise.NoiseModel, got {noise_model!r:.100}. "
                "For a backend's own noise, use from_backend(backend)."
            )
        super().__init__()
        self._model, self.basis_gates = noise_model, frozenset(noise_model.basis_gates)
        self._errors: dict[tuple[str, Qubits | None], dict[str, Any]] = {}
        for error in noise_model.to_dict()["errors"]:
            is_readout = error["type"] == "roerror"
            if is_readout and len(error["probabilities"]) > 2:
                raise ValueError(
                    "noise_model has a readout error on several qubits at once. Give each qubit "
                    "its own, or use Aer."
                )
            for name in [error["type"]] if is_readout else error["operations"]:
                for qubits in error.get("gate_qubits", [None]):
                    self._errors[name, qubits and tuple(qubits)] = error
        self.names = frozenset(name for name, _ in self._errors)
        self._matrices: dict[str, Floats] = {}
        self._delays: dict[Wait, Floats] = {}

    def name_of(self, instruction: CircuitInstruction) -> str:
        if instruction.name == "pauli":
            return str(instruction.params[0])
        return str(instruction.label or instruction.name)

    @property
    def is_local(self) -> bool:
        """Whether it has gate errors and each names its qubits, as in a device's model."""
        targets = [qubits for name, qubits in self._errors if name not in ("roerror", "measure")]
        return bool(targets) and all(targets)

    def _error(self, name: str, qubits: Qubits) -> dict[str, Any] | None:
        return self._errors.get((name, qubits)) or self._errors.get((name, None))

    def _transfer_matrix(self, name: str, qubits: Qubits) -> Floats | None:
        if (error := self._error(name, qubits)) is None:
            return None
        if (key := f"{error['id']} on {len(qubits)}") not in self._matrices:
            self._matrices[key] = _error_matrix(error, name, len(qubits))
        return self._matrices[key]

    def delays(self, waits: Collection[Wait]) -> dict[Wait, Floats]:
        if new := [wait for wait in waits if wait not in self._delays]:
            self._delays.update(zip(new, _tomography(self._model, new), strict=True))
        return self._delays

    def readout(self, qubit: int) -> tuple[float, float]:
        error = self._error("roerror", (qubit,))
        return (error["probabilities"][0][1], error["probabilities"][1][0]) if error else (0, 0)


def channel_gates(matrix: Floats, qubits: Qubits) -> list[Gate]:
    """Return the gates of a transfer matrix on these qubits."""
    return [
        gate._replace(qubits=tuple(qubits[index] for index in gate.qubits))
        for gate in factored_channel(matrix)
    ]


def readout_matrix(zero_as_one: float, one_as_zero: float) -> Floats:
    """Return the transfer matrix of a readout error, along whichever axis is measured."""
    matrix = np.diag([1.0, *[1 - zero_as_one - one_as_zero] * 3])
    matrix[1:, 0] = one_as_zero - zero_as_one
    return matrix


def _error_matrix(error: dict[str, Any], name: str, width: int) -> Floats:
    """Return the transfer matrix of an error, as ``to_dict`` gives it."""
    if any(max(step["qubits"]) >= width for steps in error["instructions"] for step in steps):
        raise ValueError(
            f"noise_model's error for {name!r} is wider than an instruction of that name on "
            f"{width} qubit(s). Give instructions of different widths different labels."
        )
    identity = np.eye(4**width)
    branches = [
        reduce(np.matmul, (_step_matrix(step, width) for step in reversed(steps)), identity)
        for steps in error["instructions"]
    ]
    if error["type"] == "plerror":  # a Pauli-Lindblad error, whose branches are its generators
        return np.diag(np.exp(error["rates"] @ (np.diagonal(branches, 0, 1, 2) - 1)))
    return np.tensordot(error["probabilities"], branches, 1)


def _step_matrix(step: dict[str, Any], num_qubits: int) -> Floats:
    """Return the transfer matrix of one instruction of an error, as ``to_dict`` gives it."""
    values = tuple(
        np.asarray(value, complex).tobytes() if isinstance(value, np.ndarray) else value
        for value in step.get("params", ())
    )
    return _cached_step_matrix(step["name"], values, tuple(step["qubits"]), num_qubits)


@lru_cache(maxsize=4096)
def _cached_step_matrix(name: str, values: tuple[Any, ...], qubits: Qubits, width: int) -> Floats:
    if name in ("kraus", "unitary"):
        operation = Kraus([np.frombuffer(v, complex).reshape(2 ** len(qubits), -1) for v in values])
    elif name == "pauli":
        operation = PauliGate(*values)
    elif name in (standard := get_standard_gate_name_mapping()):
        operation = standard[name].base_class(*values)
    else:
        raise ValueError(
            f"noise_model has an error made of the instruction {name!r}, which cannot be read. "
            "Build it with kraus_error."
        )
    whole = SuperOp(np.eye(4**width)).compose(SuperOp(operation), qargs=list(qubits))
    return np.ascontiguousarray(PTM(whole).data.real)


def _tomography(noise_model: Any, waits: Sequence[Wait]) -> list[Floats]:
    """Find what delays do by running each on half a Bell pair; Aer has no other public view."""
    from qiskit_aer import AerSimulator

    circuits, bell = [], np.array([1, 0, 0, 1]) / 2**0.5
    prepare = np.eye(4) - np.outer(step := np.eye(4)[0] - bell, step) / (1 - bell[0])
    for qubit, duration, unit in waits:
        circuit, pair = QuantumCircuit(max(2, qubit + 1)), [qubit, int(not qubit)]
        circuit.unitary(prepare, pair, label="without noise")
        circuit.delay(duration, qubit, unit)
        circuit.save_density_matrix(pair)
        circuits.append(circuit)
    result = AerSimulator(method="density_matrix", noise_model=noise_model).run(circuits).result()
    states = np.array([result.data(index)["density_matrix"] for index in range(len(circuits))])
    # In a Bell pair XX and ZZ are 1, and YY is -1.
    return list(4 * to_coefficients(states).reshape(-1, 4, 4).swapaxes(1, 2) * [1, 1, -1, 1])
