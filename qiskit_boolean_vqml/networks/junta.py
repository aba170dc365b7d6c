"""A QNN that learns which k of its qubits to read."""

import numpy as np
from numpy.typing import ArrayLike
from qiskit.circuit import QuantumCircuit

from .._utils.arrays import Floats, Seed
from .._utils.checks import as_count, as_weights
from .._utils.paulis import letters_of, pauli_list
from ..library import (
    EmbeddingLike,
    SwapNetwork,
    as_embedding,
    default_ansatz,
    even_spread_angles,
    swap_pairs,
)
from .linear import LinearQNN
from .observables import Observables, TrainableObservable, as_operators

_START_JITTER = 0.3


class JuntaQNN(LinearQNN):
    """An embedding, a :class:`SwapNetwork`, and then an ansatz and observables on k qubits.

    Weights come in the order SWAP network, ansatz, observable. As a :class:`LinearQNN`, its
    ``embedding`` includes the network, and its ``ansatz`` and ``observables`` span all qubits.

    Args:
        num_bits: The number of input bits.
        k: The number of qubits to select. With QRAC each holds several bits.
        embedding: An :class:`Embedding`, or its name.
        ansatz: A circuit on k qubits. The default is a Hadamard on each for phase, and a trainable
            rotation of each for QRAC. With the default observable and k up to 6, both reach any
            function of one bit from each selected qubit.
        observables: As for :class:`LinearQNN`, on k qubits. The default is the trainable diagonal.

    Raises:
        ValueError: If k exceeds the qubits, or the ansatz or an observable is not on k qubits.

    Example:
        >>> qnn = JuntaQNN(4, 1)
        >>> weights = [0, np.pi, np.pi, 0, 1]  # three swap angles, then the weights of I and Z
        >>> qnn.selected_qubits(weights)
        (2,)
        >>> qnn.forward([[1, 1, 0, 1], [0, 0, 1, 0]], weights).round(6).tolist()
        [[1.0], [-1.0]]
    """

    def __init__(
        self,
        num_bits: int,
        k: int,
        *,
        embedding: EmbeddingLike = "phase",
        ansatz: QuantumCircuit | None = None,
        observables: Observables | None = None,
    ) -> None:
        embedding = as_embedding(embedding)
        embedded = embedding.circuit(num_bits)
        width, self.k = embedded.num_qubits, as_count(k, "k")
        if k > width:
            raise ValueError(
                f"k must be between 1 and {width}, the number of qubits on which the "
                f"{embedding.name} embedding holds {num_bits} bits, got {k}."
            )
        if ansatz is None:
            ansatz = embedding.readout(k) if embedding.is_orthogonal else default_ansatz(k, reps=0)
        elif not isinstance(ansatz, QuantumCircuit) or ansatz.num_qubits != k:
            came = f"{ansatz.num_qubits} qubits" if isinstance(ansatz, QuantumCircuit) else ansatz
            raise ValueError(f"ansatz must be a circuit on the k={k} selected qubits, got {came}.")
        if observables is None:
            observables = TrainableObservable.diagonal(k)
        super().__init__(
            embedded.compose(SwapNetwork(width, k)),
            QuantumCircuit(width).compose(ansatz, range(k)),
            _widened(observables, k, width),
            input_params=list(embedded.parameters),
        )

    @property
    def num_swaps(self) -> int:
        """How many of the first weights are angles of the network."""
        return self.k * (self.num_qubits - self.k)

    def initial_weights(self, seed: Seed = None) -> Floats:
        """Return random weights at which every qubit is about equally likely to be selected.

        Args:
            seed: An integer or a generator.

        Returns:
            Weights shaped (weights,).
        """
        rng = np.random.default_rng(seed)
        weights = super().initial_weights(rng)
        even = even_spread_angles(self.num_qubits, self.k)
        # The jitter scales each qubit's chance, which is set by the angle's distance from pi.
        jitter = np.exp(rng.normal(0, _START_JITTER / 2, self.num_swaps))
        weights[: self.num_swaps] = np.pi - (np.pi - even) * jitter
        return weights

    def selection_probabilities(self, weights: ArrayLike) -> Floats:
        """Return the chance of each qubit to arrive at each of the k positions, as (k, qubits).

        This takes each gate as a coin that swaps with probability ``sin(beta / 2) ** 2``, so it
        leaves out interference, and is exact once every angle is 0 or pi.

        Args:
            weights: Shaped (weights,).

        Returns:
            Rows that each sum to 1.
        """
        return self._arrivals(self._swap_probabilities(weights))

    def selected_qubits(self, weights: ArrayLike) -> tuple[int, ...]:
        """Return the qubit at each of the k positions, once every angle is rounded to 0 or pi.

        Args:
            weights: Shaped (weights,).

        Returns:
            k distinct qubits.
        """
        arrivals = self._arrivals(self._swap_probabilities(weights).round())
        return tuple(arrivals.argmax(axis=1).tolist())

    def _swap_probabilities(self, weights: ArrayLike) -> Floats:
        return np.sin(as_weights(weights, self.num_weights)[: self.num_swaps] / 2) ** 2

    def _arrivals(self, probabilities: Floats) -> Floats:
        origins = np.eye(self.k, self.num_qubits)
        pairs = swap_pairs(self.num_qubits, self.k)
        for (first, second), chance in zip(pairs[::-1], probabilities[::-1], strict=True):
            moved = chance * (origins[:, first] - origins[:, second])
            origins[:, first] -= moved
            origins[:, second] += moved
        return origins


def _widened(observables: Observables, k: int, width: int) -> Observables:
    def check(num_qubits: int) -> None:
        if num_qubits != k:
            raise ValueError(
                f"observables must act on the k={k} selected qubits, got {num_qubits} qubits."
            )

    if isinstance(observables, TrainableObservable):
        check(observables.num_qubits)
        padded = np.pad(letters_of(observables.paulis), ((0, 0), (0, width - k)))
        return TrainableObservable(pauli_list(padded), observables.num_outputs)
    operators = as_operators(observables)
    for operator in operators:
        check(operator.num_qubits)
    return [operator.apply_layout(list(range(k)), width) for operator in operators]
