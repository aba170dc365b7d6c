"""Members, which are the single circuits that a QNN adds up, and groups of like members."""

import copy
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Self, cast

import numpy as np
from qiskit.circuit import Barrier, CircuitInstruction, Delay, Parameter, QuantumCircuit, Reset
from qiskit.circuit.library import UnitaryGate
from qiskit.quantum_info import SparsePauliOp

from .._utils.arrays import Bits, Floats, Indices
from .._utils.checks import as_count
from .._utils.circuits import flatten, standard_parameters
from ..engine.estimator import FastEstimator
from ..engine.frontend.product import QubitFactor, split_product_state
from ..engine.frontend.reader import read_circuit
from ..engine.frontend.tape import Tape
from ..engine.plans.light_cone import MeasuredTape
from ..engine.plans.planner import Planner, planner_for
from .observables import TrainableObservable


@cache
def _cached_properties(kind: Any) -> frozenset[str]:
    return frozenset(name for name in dir(kind) if isinstance(getattr(kind, name), cached_property))


class Immutable:
    """Public attributes are set once, so that nothing derived from them can go stale."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name[0] != "_" and (name in vars(self) or hasattr(type(self), name)):
            raise AttributeError(
                f"{name} of a {type(self).__name__} cannot be changed. on() and with_bits() return "
                "a changed copy; for anything else, build a new one."
            )
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        cached = _cached_properties(cast(Any, type(self)))
        return {name: value for name, value in vars(self).items() if name not in cached}

    def _with(self, **changes: Any) -> Self:
        changed = object.__new__(type(self))
        vars(changed).update(self.__getstate__(), **changes)
        return changed


class MeasuredCircuit(Immutable):
    """A circuit and the Paulis read from it, which copies of a member share.

    The engine reads the circuit only when it is to run it, so other simulators may be given
    instructions that the engine lacks.

    Attributes:
        circuit: The embedding followed by the ansatz. Nothing may edit it.
        inputs: The parameters that take a row's values, in order.
        real_inputs: The indices of those that take any real number. The others take bits.
        angles: The circuit's other parameters, in order.
        letters: The Paulis, shaped (Paulis, qubits).
        num_outputs: How many weighted sums of the Paulis it gives.
        simulator: The estimator whose noise the engine adds, if any.
    """

    def __init__(
        self,
        circuit: QuantumCircuit,
        inputs: Sequence[Parameter],
        angles: Sequence[Parameter],
        letters: Bits,
        num_outputs: int,
        simulator: FastEstimator | None = None,
        real_inputs: Iterable[int] = (),
    ) -> None:
        self.real_inputs = frozenset(real_inputs)
        self.circuit, self.inputs, self.angles = circuit, tuple(inputs), tuple(angles)
        self.letters, self.num_outputs, self.simulator = letters, num_outputs, simulator

    @cached_property
    def structure(self) -> Hashable:
        """A key that is equal for circuits that differ only in their parameters' names."""
        parameters = (*self.inputs, *self.angles)
        renaming = dict(zip(parameters, standard_parameters(len(parameters)), strict=True))
        circuit = self.circuit.assign_parameters(renaming, flat_input=True)
        index_of = {qubit: index for index, qubit in enumerate(circuit.qubits)}
        gates: list[Hashable] = []

        def note_composites(instruction: CircuitInstruction) -> bool:
            """Noise can attach to a composite gate's label or name, unless Qiskit made that up."""
            if not instruction.is_standard_gate():
                name = instruction.name.partition("circuit-")[0]
                gates.append((name, instruction.label, len(instruction.qubits)))
            return bool(instruction.is_standard_gate())

        for instruction in flatten(circuit, note_composites):
            values = instruction.params
            if not instruction.is_standard_gate():
                operation = instruction.operation
                if not isinstance(operation, UnitaryGate | Barrier | Delay | Reset):
                    return self
                values = [getattr(operation, "unit", None), *map(_hashable, operation.params)]
            qubits = map(index_of.__getitem__, instruction.qubits)
            gates.append((instruction.name, instruction.label, *qubits, *values))
        shape = len(self.inputs), len(self.angles), self.num_outputs, self.letters.shape
        return shape, self.real_inputs, self.letters.tobytes(), circuit.layout is None, tuple(gates)

    @cached_property
    def tape(self) -> Tape:
        """The engine's reading of the circuit."""
        read = read_circuit if self.simulator is None else self.simulator.read
        return read(self.circuit, self.inputs, self.angles, real_inputs=self.real_inputs)

    @cached_property
    def measured_tape(self) -> MeasuredTape:
        """What the engine is to compute."""
        return MeasuredTape.of(self.tape, self.letters, self.num_outputs)

    @cached_property
    def planner(self) -> Planner:
        """The engine's plans for it."""
        return planner_for(self.measured_tape)

    def factors(self) -> list[QubitFactor] | None:
        """Return its qubits if it makes a product state, up to last gates that read no bit."""
        split = split_product_state(self.tape)
        return None if split is None else split[0]

    def exact_factors(self) -> list[QubitFactor] | None:
        """Return its qubits if it makes a fixed product state and does nothing more."""
        split = split_product_state(self.tape)
        return None if split is None or split[1] else split[0]


def _hashable(value: Any) -> Hashable:
    return value.tobytes() if isinstance(value, np.ndarray) else value


class Member(Immutable):
    """One circuit with its observables, and how it is wired into a QNN.

    Attributes:
        bits: The column of ``X`` that feeds each of ``input_params``; a column may repeat.
        outputs: The outputs, of the QNN that it was taken from, to which its own are added.
        weight_slice: Its weights among that QNN's.
    """

    measured: MeasuredCircuit
    coefficients: Floats | None  # shaped (outputs, Paulis), or None if they are weights
    bits: tuple[int, ...]
    outputs: tuple[int, ...]
    weight_slice: slice
    num_inputs: int
    num_weights: int
    input_gradients: bool
    _embedding: QuantumCircuit
    _ansatz: QuantumCircuit | None
    _observables: TrainableObservable | list[SparsePauliOp]

    @property
    def embedding(self) -> QuantumCircuit:
        """A copy of its embedding."""
        return self._embedding.copy()

    @property
    def ansatz(self) -> QuantumCircuit | None:
        """A copy of its ansatz, if it has one."""
        return None if self._ansatz is None else self._ansatz.copy()

    @property
    def circuit(self) -> QuantumCircuit:
        """A copy of the embedding followed by the ansatz."""
        return self.measured.circuit.copy()

    @property
    def observables(self) -> TrainableObservable | list[SparsePauliOp]:
        """A copy of what it measures."""
        return copy.deepcopy(self._observables)

    @property
    def input_params(self) -> tuple[Parameter, ...]:
        """The parameters that take a row's values, in order."""
        return self.measured.inputs

    @property
    def real_params(self) -> tuple[Parameter, ...]:
        """Those of ``input_params`` that take any real number. The others take bits."""
        return tuple(self.measured.inputs[index] for index in sorted(self.measured.real_inputs))

    @property
    def weight_params(self) -> tuple[Parameter, ...]:
        """The circuit's other parameters, which are its first weights."""
        return self.measured.angles

    @property
    def offset_indices(self) -> list[int]:
        """Which of its weights are offsets from a fixed embedding, and start at 0.

        :meta private:
        """
        offsets = set(getattr(self._embedding, "offset_params", ()))
        return (
            [i for i, angle in enumerate(self.weight_params) if angle in offsets] if offsets else []
        )

    def with_bits(self, bits: Iterable[int], num_inputs: int | None = None) -> Self:
        """Return a cheap copy that reads other columns and shares this one's circuit.

        Args:
            bits: The column of ``X`` that feeds each input.
            num_inputs: The number of columns of ``X``; by default just enough for ``bits``.

        Returns:
            The copy.

        Raises:
            ValueError: If ``bits`` has the wrong length, or a column beyond ``num_inputs``.
        """
        return self._with(**self._wiring(bits, num_inputs))

    def _wiring(self, bits: Iterable[int] | None, num_inputs: int | None) -> dict[str, Any]:
        count = len(self.input_params)
        listed = range(count) if bits is None else bits
        columns = tuple(as_count(bit, "each of bits", 0) for bit in listed)
        if len(columns) != count:
            raise ValueError(
                f"bits must name one column for each of the embedding's {count} bit parameters, "
                f"got {len(columns)}. If some parameters are weights, pass input_params."
            )
        needed = max(columns, default=-1) + 1
        if num_inputs is not None and as_count(num_inputs, "num_inputs", 0) < needed:
            raise ValueError(
                f"num_inputs must be at least {needed} to hold column {needed - 1}, "
                f"got {num_inputs}. Columns count from 0."
            )
        return {
            "bits": columns,
            "num_inputs": needed if num_inputs is None else int(num_inputs),
            "outputs": tuple(range(self.measured.num_outputs)),
            "weight_slice": slice(0, self.num_weights),
        }


@dataclass(frozen=True, eq=False)
class MemberGroup:
    """Like members, which run as one circuit with different values. Each has a row of each array.

    Attributes:
        measured: Their circuit and Paulis.
        bits: The columns that they read.
        outputs: The QNN's outputs that they feed.
        weight_indices: The QNN's weights that are their angles, then their coefficients.
        fixed: Their coefficients if those are not weights; otherwise it has no columns.
        gains: What multiplies each Pauli's coefficients, as a device's mitigation does.
    """

    measured: MeasuredCircuit
    bits: Indices
    outputs: Indices
    weight_indices: Indices
    fixed: Floats
    gains: Floats | None = None

    def __len__(self) -> int:
        return len(self.bits)

    @property
    def num_angles(self) -> int:
        """How many of a member's weights are in its circuit."""
        return len(self.measured.angles)

    @property
    def trains_coefficients(self) -> bool:
        """Whether the coefficients are weights."""
        return not self.fixed.shape[1]

    @property
    def is_real(self) -> np.ndarray:
        """True for each column of ``bits`` that feeds a real input."""
        return np.array([i in self.measured.real_inputs for i in range(self.bits.shape[1])], bool)

    def parameters(self, weights: Floats) -> Floats:
        """Return each member's angles and then its coefficients."""
        chosen = weights[self.weight_indices]
        if not self.trains_coefficients:
            chosen = np.concatenate([chosen, self.fixed], axis=1)
        return self.with_gains(chosen)

    def with_gains(self, array: Floats) -> Floats:
        """Apply the gains to parameters, or to derivatives by them, along the last axis."""
        if self.gains is None:
            return array
        factors = np.append(np.ones(self.num_angles), np.tile(self.gains, self.outputs.shape[1]))
        return array * factors[: array.shape[-1]]

    def angles(self, weights: Floats) -> Floats:
        """Return each member's angles."""
        return weights[self.weight_indices[:, : self.num_angles]]

    def coefficients(self, weights: Floats) -> Floats:
        """Return the Paulis' coefficients, shaped (members, their outputs, Paulis)."""
        flat = self.parameters(weights)[:, self.num_angles :]
        return flat.reshape(*self.outputs.shape, len(self.measured.letters))

    def coefficients_of(self, weights: Floats, output: int) -> Floats:
        """Return the (members, Paulis) coefficients in one of the QNN's outputs."""
        return np.einsum("mo,mop->mp", self.outputs == output, self.coefficients(weights))

    def take(self, members: slice | np.ndarray) -> "MemberGroup":
        """Return the group of some of its members."""
        arrays: list[np.ndarray] = [self.bits, self.outputs, self.weight_indices, self.fixed]
        bits, outputs, indices, fixed = (array[members] for array in arrays)
        return MemberGroup(self.measured, bits, outputs, indices, fixed, self.gains)

    def with_paulis(self, paulis: Indices) -> "MemberGroup":
        """Return the group that measures only some of its Paulis."""
        measured = self.measured
        part = measured._with(letters=measured.letters[paulis], tape=measured.tape)
        kept = np.add.outer(len(measured.letters) * np.arange(measured.num_outputs), paulis).ravel()
        group = replace(
            self, measured=part, gains=None if self.gains is None else self.gains[paulis]
        )
        if not self.trains_coefficients:
            return replace(group, fixed=self.fixed[:, kept])
        columns = np.concatenate([np.arange(self.num_angles), self.num_angles + kept])
        return replace(group, weight_indices=self.weight_indices[:, columns])


def group_members(members: Sequence[Member]) -> list[MemberGroup]:
    """Gather the members that differ only in their wiring, parameter names and coefficients."""
    circuits = dict.fromkeys(member.measured for member in members)
    structures: dict[Hashable, MeasuredCircuit] = {}
    like = {
        circuit: structures.setdefault(circuit.structure, circuit) if len(circuits) > 1 else circuit
        for circuit in circuits
    }
    gathered: dict[tuple[MeasuredCircuit, int], list[Member]] = {}
    for member in members:
        gathered.setdefault((like[member.measured], member.num_weights), []).append(member)
    return [
        MemberGroup(
            measured,
            np.array([member.bits for member in group], dtype=np.int64),
            np.array([member.outputs for member in group], dtype=np.int64),
            np.add.outer([member.weight_slice.start for member in group], np.arange(num_weights)),
            np.array([() if m.coefficients is None else m.coefficients.ravel() for m in group]),
        )
        for (measured, num_weights), group in gathered.items()
    ]


def groups_feeding(groups: Sequence[MemberGroup], output: int) -> list[MemberGroup]:
    """Return the groups of the members that add to one output."""
    feeding = (group.take((group.outputs == output).any(axis=1)) for group in groups)
    return [group for group in feeding if len(group)]
