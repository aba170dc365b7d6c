"""What a model measures: fixed observables, or Paulis with trainable coefficients."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import Pauli, PauliList, SparsePauliOp

from .._utils.arrays import Bits, Floats
from .._utils.bits import distinct_rows
from .._utils.checks import as_count, as_weights
from .._utils.paulis import Z, letters_of, pauli_list, z_strings

_FULL_DIAGONAL_QUBITS = 6


class TrainableObservable:
    r"""A sum of Paulis whose coefficients are weights: one for each output and Pauli.

    .. math:: O_k = \sum_j w_{kj} P_j

    Args:
        paulis: Pauli labels, ``Pauli`` objects or a ``PauliList``, without phases.
        num_outputs: How many sums there are. Their weights come output by output.

    Raises:
        ValueError: If the Paulis differ in width, or have a sign.

    Example:
        >>> TrainableObservable.diagonal(2).paulis
        PauliList(['II', 'IZ', 'ZI', 'ZZ'])
    """

    def __init__(self, paulis: PauliList | Iterable[Pauli | str], num_outputs: int = 1) -> None:
        try:
            listed = paulis if isinstance(paulis, PauliList | Pauli | str) else list(paulis)
            self.paulis = PauliList(listed).copy()
        except (QiskitError, ValueError, TypeError) as error:
            raise ValueError(
                f"paulis must be one or more equally long Pauli labels such as ['ZI', 'XX'] "
                f"or a PauliList, got {paulis!r} ({error})."
            ) from None
        if self.paulis.phase.any():
            raise ValueError(
                f"paulis must have no sign or phase, got {self.paulis}. Weights carry the signs."
            )
        self.num_outputs = as_count(num_outputs, "num_outputs")

    @classmethod
    def diagonal(cls, num_qubits: int, num_outputs: int = 1) -> "TrainableObservable":
        """Return every I/Z string up to 6 qubits, and I, Z_i and Z_i Z_(i+1) above that.

        Args:
            num_qubits: The width.
            num_outputs: How many sums there are.

        Returns:
            The observable.
        """
        if as_count(num_qubits, "num_qubits") <= _FULL_DIAGONAL_QUBITS:
            return cls(pauli_list(z_strings(num_qubits)), num_outputs)
        single = Z * np.eye(num_qubits, dtype=np.uint8)
        letters = np.vstack([np.zeros_like(single[:1]), single, single[:-1] | single[1:]])
        return cls(pauli_list(letters), num_outputs)

    @property
    def num_qubits(self) -> int:
        """The width of the Paulis."""
        return int(self.paulis.num_qubits)

    @property
    def num_weights(self) -> int:
        """Outputs times Paulis."""
        return self.num_outputs * len(self.paulis)

    def operators(self, weights: ArrayLike) -> list[SparsePauliOp]:
        """Return the observable of each output for these coefficients.

        Args:
            weights: Shaped (outputs x Paulis,), output by output.

        Returns:
            One operator for each output.
        """
        rows = as_weights(weights, self.num_weights).reshape(self.num_outputs, -1)
        return [SparsePauliOp(self.paulis, row) for row in rows]

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, TrainableObservable)
            and self.num_outputs == other.num_outputs
            and self.paulis.to_labels() == other.paulis.to_labels()
        )

    def __repr__(self) -> str:
        return f"TrainableObservable({self.paulis!r}, num_outputs={self.num_outputs})"


Observables: TypeAlias = TrainableObservable | SparsePauliOp | Sequence[SparsePauliOp]


def as_operators(observables: SparsePauliOp | Sequence[SparsePauliOp]) -> list[SparsePauliOp]:
    """Return fixed observables as a list with one operator per output."""
    listed = observables if isinstance(observables, list | tuple) else [observables]
    if not listed or not all(isinstance(item, SparsePauliOp | Pauli | str) for item in listed):
        raise TypeError(
            "observables must be a SparsePauliOp, a non-empty list of them or a "
            f"TrainableObservable, got {observables!r}."
        )
    try:
        operators = [SparsePauliOp(item) for item in listed]
    except QiskitError as error:
        raise ValueError(f"observables must be labels of I, X, Y and Z, got {listed}.") from error
    if any(operator.coeffs.dtype == object for operator in operators):
        raise ValueError(
            "observables must have numeric coefficients, got parameters. "
            "Use TrainableObservable for coefficients that are weights."
        )
    return operators


def coefficient_table(operators: Sequence[SparsePauliOp]) -> tuple[Bits, Floats]:
    """Return the distinct Paulis of Hermitian operators, and an (outputs, Paulis) matrix."""
    symplectic = np.vstack(
        [np.hstack([operator.paulis.z, operator.paulis.x]) for operator in operators]
    )
    distinct, inverse = distinct_rows(symplectic.view(np.uint8))
    outputs = np.repeat(np.arange(len(operators)), [len(operator) for operator in operators])
    table = np.zeros((len(operators), len(distinct)), dtype=complex)
    signed = np.concatenate(
        [operator.coeffs * (-1j) ** operator.paulis.phase for operator in operators]
    )
    np.add.at(table, (outputs, inverse), signed)
    paulis = PauliList.from_symplectic(*np.hsplit(distinct.astype(bool), 2))
    scale = np.abs(table).max(axis=1, keepdims=True)
    wrong = ~np.isfinite(table) | (np.abs(table.imag) > 1e-10 * scale)
    if wrong.any():
        output, term = np.argwhere(wrong)[0]
        raise ValueError(
            f"observables must be Hermitian and finite, but {paulis[int(term)]} has the "
            f"coefficient {table[output, term]}. Give every Pauli a real coefficient."
        )
    return letters_of(paulis), np.ascontiguousarray(table.real)
