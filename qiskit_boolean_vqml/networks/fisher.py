"""The quantum Fisher information of a model's angles, averaged over rows."""

from collections.abc import Iterator, Sequence

import numpy as np

from .._utils.arrays import Floats, Indices
from .._utils.bits import distinct_rows
from ..engine.expectations import statevectors
from ..engine.frontend.reader import read_circuit
from .member import MemberGroup
from .pubs.parameter_shift import ShiftRule

_AMPLITUDES_AT_ONCE = 1 << 21


class FisherInformation:
    """Like members bound to rows. Their states are independent, so each has its own block."""

    def __init__(self, group: MemberGroup, rows: np.ndarray, sample_weight: Floats) -> None:
        measured, self._group = group.measured, group
        self._rule = ShiftRule(measured.circuit, measured.inputs, measured.angles)
        self._tape = read_circuit(self._rule.circuit, self._rule.parameters)
        patterns, weights = [], []
        for bits in group.bits:
            distinct, inverse = distinct_rows(np.ascontiguousarray(rows[:, bits]))
            patterns.append(distinct)
            weights.append(np.bincount(inverse, sample_weight))
        self._members = np.repeat(np.arange(len(group)), list(map(len, patterns)))
        self._patterns, self._sample_weight = np.concatenate(patterns), np.concatenate(weights)

    def blocks(self, weights: Floats) -> tuple[Indices, Floats]:
        """Return the (members, angles) indices of the weights, and each member's matrix."""
        count = self._group.num_angles
        blocks = np.zeros((len(self._group), count, count))
        arguments = np.hstack([self._patterns, self._group.angles(weights)[self._members]])
        step = max(
            1, (_AMPLITUDES_AT_ONCE >> self._tape.num_qubits) // (1 + 2 * self._rule.num_angles)
        )
        for start in range(0, len(arguments), step):
            rows = slice(start, start + step)
            tangents = self._tangents(arguments[rows])
            tangents *= np.sqrt(self._sample_weight[rows])[:, None]
            members, firsts = np.unique(self._members[rows], return_index=True)
            for member, part in zip(members, np.split(tangents, firsts[1:], axis=1), strict=True):
                parts = part.reshape(count, -1)
                blocks[member] += 4 * parts @ parts.T
        return self._group.weight_indices[:, :count], blocks

    def _tangents(self, arguments: Floats) -> Floats:
        """Return the derivatives of the states' real and imaginary parts, orthogonal to the states.

        Those are the density matrix's derivatives times the state. So the parameter-shift rule
        gives them, whatever phase each shifted state has.
        """
        runs = self._rule.bindings(arguments, gradient=True)
        states = statevectors(self._tape, runs.reshape(-1, runs.shape[2]))
        states = states.reshape(*runs.shape[:2], -1)
        states *= np.vecdot(states, states[0])[..., None]
        derivatives = self._rule.derivatives(arguments, states.view(np.float64))
        return derivatives.transpose(2, 0, 1)


def fisher_informations(
    groups: Sequence[MemberGroup], rows: np.ndarray, sample_weight: Floats
) -> Iterator[FisherInformation]:
    """Bind the groups that have angles."""
    relative = sample_weight / sample_weight.sum()
    return (FisherInformation(group, rows, relative) for group in groups if group.num_angles)
