"""A sum of small models, each reading its own columns."""

from collections.abc import Iterable, Sequence

from qiskit.quantum_info import PauliList

from ..checks import as_choice, as_count
from ..fourier.bits import cube
from ..library import BITS_PER_QUBIT, make_embedding
from .base import QNN
from .linear import LinearQNN
from .member import Placement
from .observables import TrainableObservable

_MAX_COVERING_WEIGHTS = 50_000_000


class EnsembleQNN(QNN):
    """The sum of its members' outputs. Weights come member by member.

    Args:
        members: QNNs that read columns of the same ``X``. An ensemble among them counts as its
            members. If they run on an estimator, all must run on the same one.
        outputs: For each member, the ensemble outputs that its outputs feed. By default all
            members have equally many outputs, and feed them in order.
        num_outputs: The ensemble's outputs; by default just enough for ``outputs``.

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
        given = list(members)
        if not given or not all(isinstance(member, QNN) for member in given):
            raise ValueError(f"members must be one or more QNNs, got {given!r:.200}.")
        fed = _outputs_fed(given, outputs)
        needed = 1 + max(map(max, fed))
        self.num_outputs = (
            needed if num_outputs is None else as_count(num_outputs, "num_outputs", needed)
        )
        self.num_inputs = max(member.num_inputs for member in given)
        self._members = tuple(leaf for member in given for leaf in member.members)
        placements, start = [], 0
        for member, targets in zip(given, fed, strict=True):
            for model, bits, own_outputs, _ in member.placements:
                weights = slice(start, start + model.num_weights)
                mapped = tuple(targets[output] for output in own_outputs)
                placements.append(Placement(model, bits, mapped, weights))
                start = weights.stop
        self.placements, self.num_weights = tuple(placements), start
        first = given[0]
        if len({(id(one.estimator), id(one.pass_manager), one.precision) for one in given}) > 1:
            raise ValueError(
                "members must all run in the same place, but their estimators, pass managers or "
                "precisions differ. Build them without, and call .on(estimator) on the ensemble."
            )
        self._run_on(first.estimator, first.pass_manager, first.precision)

    @property
    def members(self) -> tuple[LinearQNN, ...]:
        """The single-circuit models that it adds up; ``placements`` has their outputs."""
        return self._members

    @classmethod
    def covering(
        cls,
        num_bits: int,
        degree: int | Iterable[Iterable[int]],
        *,
        embedding: str,
        num_qubits: int,
        num_outputs: int = 1,
    ) -> "EnsembleQNN":
        """Return few members whose sum can equal any function made of the given terms.

        Args:
            num_bits: The number of inputs.
            degree: The largest degree to reach, or the terms to reach.
            embedding: ``"phase"`` or ``"qrac"``.
            num_qubits: The width of each member.
            num_outputs: The number of outputs.
        """
        raise NotImplementedError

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
    fed = [tuple(as_count(one, "each of outputs", 0) for one in listed) for listed in outputs]
    if [len(listed) for listed in fed] != counts:
        raise ValueError(
            f"outputs must hold one index for each output of each member, so lists of lengths "
            f"{counts!r:.100}, got {[len(listed) for listed in fed]!r:.100}."
        )
    return fed
