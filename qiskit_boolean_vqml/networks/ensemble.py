"""A sum of small models, each reading its own columns."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from qiskit.circuit import QuantumCircuit

from .._utils.arrays import Floats, Seed
from .._utils.checks import as_count
from ..library import EmbeddingLike, as_embedding
from .base import QNN
from .covering_members import covering_members
from .linear import LinearQNN


class EnsembleQNN(QNN):
    r"""The sum of its members' outputs. Weights come member by member.

    .. math:: f(x, w) = \sum_m f_m(x[\mathrm{bits}_m], w_m)

    Args:
        members: QNNs that read columns of the same ``X``. An ensemble among them counts as its
            members. If they run on an estimator, all must run on the same one.
        outputs: For each member, the ensemble outputs that its outputs feed. By default all
            members have equally many outputs, and feed them in order.
        num_outputs: The ensemble's outputs; by default just enough for ``outputs``.

    Raises:
        ValueError: If there is no member, ``outputs`` does not match them, or they run in
            different places.

    Example:
        >>> EnsembleQNN.covering(5, 2, embedding="phase", num_qubits=2)
        <EnsembleQNN: 10 members, 5 inputs, 2 qubits, 40 weights, 1 outputs>
    """

    def __init__(
        self,
        members: Iterable[QNN],
        *,
        outputs: Sequence[Sequence[int]] | None = None,
        num_outputs: int | None = None,
    ) -> None:
        given = list(members) if isinstance(members, Iterable) else []
        if not given or not all(isinstance(member, QNN) for member in given):
            raise ValueError(
                f"members must be a list of one or more QNNs, got {given or members!r:.200}."
            )
        fed = _outputs_fed(given, outputs)
        needed = 1 + max(map(max, fed))
        self.num_outputs = (
            needed if num_outputs is None else as_count(num_outputs, "num_outputs", needed)
        )
        self.num_inputs = max(member.num_inputs for member in given)
        self.input_gradients = any(member.input_gradients for member in given)
        wired: list[Any] = []
        start = 0
        for member, targets in zip(given, fed, strict=True):
            for leaf in member.members:
                weights = slice(start, start := start + leaf.num_weights)
                mapped = tuple([targets[output] for output in leaf.outputs])
                wired.append(leaf._with(outputs=mapped, weight_slice=weights))
        self._members, self.num_weights = tuple(wired), start
        self.execution = first = given[0].execution
        if not all(first.is_for(*m.execution.settings) for m in given):
            raise ValueError(
                "members must all run in the same place, but their estimators, pass managers, "
                "precisions or budgets differ. Build them without, and call .on(estimator) on the "
                "ensemble."
            )

    @property
    def members(self) -> tuple[LinearQNN, ...]:
        """The single-circuit models that it adds up, with their ``outputs`` and weights."""
        return self._members

    def initial_weights(self, seed: Seed = None) -> Floats:
        """As for any QNN; a member with a start of its own, like a junta, keeps it.

        Args:
            seed: An integer or a generator.

        Returns:
            Weights shaped (weights,).
        """
        rng = np.random.default_rng(seed)
        weights = super().initial_weights(rng)
        for member in self.members:
            if type(member).initial_weights is not QNN.initial_weights:
                weights[member.weight_slice] = member.initial_weights(rng)
        return weights

    @classmethod
    def covering(
        cls,
        num_bits: int,
        degree: int | Iterable[Iterable[int]],
        *,
        embedding: EmbeddingLike,
        num_qubits: int,
        num_outputs: int = 1,
        exclusive: Iterable[Iterable[int]] = (),
        ansatz: QuantumCircuit | None = None,
    ) -> "EnsembleQNN":
        """Return few members whose sum can equal any function made of the given terms.

        Members measure the terms' Paulis with trainable coefficients, so training is convex and
        needs no two-qubit gate. The same arguments always give the same members.

        Args:
            num_bits: The number of inputs.
            degree: The largest degree to reach, or the terms to reach.
            embedding: An :class:`Embedding`, or its name.
            num_qubits: The most qubits in a member.
            num_outputs: The number of outputs.
            exclusive: With listed terms, groups of bits that should rather share a QRAC qubit,
                such as the bits of one category.
            ansatz: A circuit on ``num_qubits`` qubits. Each member then has its own copy of the
                angles and measures the trainable diagonal, and reaches what the ansatz allows.

        Returns:
            The ensemble.

        Raises:
            ValueError: If the degree exceeds the qubits, or the ensemble would be too large.
        """
        return cls(
            covering_members(
                num_bits,
                degree,
                as_embedding(embedding),
                num_qubits,
                num_outputs,
                exclusive,
                ansatz,
            )
        )

    def __repr__(self) -> str:
        return (
            f"<EnsembleQNN: {len(self.members)} members, {self.num_inputs} inputs, "
            f"{self.num_qubits} qubits, {self.num_weights} weights, {self.num_outputs} outputs>"
        )


def _outputs_fed(
    members: Sequence[QNN], outputs: Sequence[Sequence[int]] | None
) -> list[tuple[int, ...]]:
    counts = [member.num_outputs for member in members]
    if outputs is None:
        if len(set(counts)) > 1:
            raise ValueError(
                f"members have different numbers of outputs, {sorted(set(counts))}. "
                "Pass outputs to say which of the ensemble's outputs each one feeds."
            )
        return [tuple(range(counts[0]))] * len(members)
    outputs = list(outputs)
    if not all(isinstance(listed, Iterable) for listed in outputs):
        raise TypeError(
            f"outputs must hold a list for each member, such as [[0], [1]], got {outputs!r:.100}."
        )
    fed = [tuple(as_count(output, "each of outputs", 0) for output in listed) for listed in outputs]
    if [len(listed) for listed in fed] != counts:
        raise ValueError(
            f"outputs must hold one index for each output of each member, so lists of lengths "
            f"{counts!r:.100}, got {[len(listed) for listed in fed]!r:.100}."
        )
    return fed
