"""Tells quickly whether a circuit or an observable is what it was, so as not to read it again."""

import threading
from collections.abc import Hashable
from typing import Any, Generic, TypeVar

import numpy as np
from qiskit.circuit import CircuitInstruction, QuantumCircuit
from qiskit.quantum_info import Pauli, SparseObservable, SparsePauliOp

from ..._utils.circuits import parts_of

Value = TypeVar("Value")

_REMEMBERED = 32


class Recent(Generic[Value]):
    """The last few values stored. A copy of it is empty."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Value] = {}
        self._lock = threading.Lock()
        self.get = self._values.get

    def store(self, key: Hashable, value: Value) -> Value:
        """Store a value and return it."""
        with self._lock:
            self._values[key] = value
            if len(self._values) > _REMEMBERED:
                del self._values[next(iter(self._values))]
        return value

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Recent, ()


class CircuitSnapshot:
    """All that a circuit's tape depends on.

    Qiskit compares standard gates exactly, but for their labels. Other instructions compare
    loosely, and can be edited in place, so each is recorded by its parts.
    """

    def __init__(self, circuit: QuantumCircuit, with_labels: bool) -> None:
        instructions = circuit.data[:]
        self._with_labels = with_labels
        self._others = [i for i, each in enumerate(instructions) if not each.is_standard_gate()]
        self._length = len(instructions)
        self._contents = self._contents_of(circuit, instructions)

    def matches(self, circuit: QuantumCircuit) -> bool:
        """Whether a circuit is equal to the one recorded."""
        instructions = circuit.data[:]
        if len(instructions) != self._length:
            return False
        return self._contents_of(circuit, instructions) == self._contents

    def _contents_of(self, circuit: QuantumCircuit, instructions: list[Any]) -> tuple[Any, ...]:
        labels = [each.label for each in instructions] if self._with_labels else None
        for index in self._others:
            instructions[index] = _parts(instructions[index])
        # A global phase can hold a parameter, which then takes a column of the values.
        return circuit.qubits[:], circuit.clbits[:], circuit.global_phase, labels, instructions


def _parts(instruction: CircuitInstruction) -> list[Any]:
    parts: list[Any] = []

    def keep(part: CircuitInstruction) -> bool:
        parts.append((part.name, part.label))
        return bool(part.is_standard_gate())

    for part in parts_of(instruction, keep):
        if part.is_standard_gate():
            parts.append(part)
            continue
        operation = part.operation
        values = [
            (value.shape, value.tobytes()) if isinstance(value, np.ndarray) else value
            for value in getattr(operation, "params", ())
        ]
        unit = getattr(operation, "unit", None)
        parts.append((type(operation), part.qubits, part.clbits, values, unit))
    return parts


def observables_key(observables: Any) -> Hashable:
    """Return a key that is equal only for equal observables, or None for an unusual form."""
    kind: Any = type(observables)
    arrays: tuple[Any, ...]
    if kind is SparsePauliOp and observables.coeffs.dtype != object:
        paulis = observables.paulis
        arrays = paulis.x, paulis.z, paulis.phase, observables.coeffs
    elif kind is SparseObservable:
        names = "coeffs", "bit_terms", "indices", "boundaries"
        arrays = tuple(np.asarray(getattr(observables, name)) for name in names)
    elif kind in (str, Pauli):
        return kind, str(observables) if kind is str else observables.to_label()
    elif kind in (list, tuple):
        keys = tuple(map(observables_key, observables))
        return None if None in keys else (list, keys)
    else:
        return None
    return kind, observables.num_qubits, *[array.tobytes() for array in arrays]
