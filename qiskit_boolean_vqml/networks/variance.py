"""The variance of one shot of like members, and its gradient, on the engine."""

import numpy as np
from scipy import sparse

from .._utils.arrays import Bits, Floats
from .._utils.limits import check_memory
from .._utils.paulis import correlated_pairs, distinct_strings
from ..engine.batch import PauliBatch
from ..engine.plans.light_cone import light_cones
from .member import MemberGroup


class VarianceBatch:
    r"""Stands in for a group's `Batch`, and gives its outputs' variances in place of their means.

    .. math:: \sigma^2 = \sum_{P, Q} c_P c_Q
        \big(\langle PQ \rangle - \langle P \rangle \langle Q \rangle\big),

    over the pairs that share a measurement basis and whose light cones meet.
    """

    def __init__(self, group: MemberGroup, patterns: Bits, calls: float) -> None:
        measured, self._num_angles, self.num_rows = group.measured, group.num_angles, len(patterns)
        letters = measured.letters
        self._first, self._second = correlated_pairs(letters, light_cones(measured.tape, letters))
        # Letters of one basis are equal or the identity, so their product has no phase.
        products = letters[self._first] ^ letters[self._second]
        strings, index = distinct_strings(np.concatenate([letters, products]))
        self._singles, self._products = np.split(index, [len(letters)])
        check_memory(
            32.0 * len(group) * len(strings) * len(patterns),
            f"The variance of {len(letters):,} Paulis on {len(patterns):,} rows",
            "Pass fewer rows at once.",
        )
        ones, shape = np.ones(len(products)), (len(letters), len(letters))
        self._is_paired = sparse.csr_array((ones, (self._first, self._second)), shape)
        self._shape = len(group), len(strings), len(patterns)
        # A member's outputs that feed one output of the QNN are one observable.
        self._is_shared = 1.0 * (group.outputs[:, :, None] == group.outputs[:, None])
        inputs = measured.planner.cone.inputs
        self._batch = PauliBatch(measured.tape, strings, patterns, inputs, len(group), calls)

    def values(self, parameters: Floats) -> Floats:
        """Return the variances, shaped (members, outputs, rows)."""
        angles, coefficients, repeats = self._split(parameters)
        table, result = self._batch.values(angles), np.empty((*repeats.shape, self.num_rows))
        for (member, output), count in np.ndenumerate(repeats):
            factors = coefficients[member, output]
            terms = factors[:, None] * table[member, self._singles]
            squared_mean = np.einsum("pr,pr->r", terms, self._is_paired @ terms)
            result[member, output] = (self._square(factors) @ table[member] - squared_mean) / count
        return result

    def pullback(self, parameters: Floats, cotangent: Floats) -> Floats:
        """Return the gradient of a loss, given its derivative by each variance."""
        angles, coefficients, repeats = self._split(parameters)
        table, by_table = self._batch.values(angles), np.zeros(self._shape)
        by_coefficient = np.empty(coefficients.shape)
        cotangent = cotangent.reshape(*repeats.shape, self.num_rows) / repeats[..., None]
        for member, output in np.ndindex(repeats.shape):
            factors, by_row = coefficients[member, output], cotangent[member, output]
            means = table[member, self._singles]
            partners = 2 * by_row * (self._is_paired @ (factors[:, None] * means))
            by_table[member] += np.outer(self._square(factors), by_row)
            np.subtract.at(by_table[member], self._singles, factors[:, None] * partners)
            by_pair = 2 * (table[member] @ by_row)[self._products] * factors[self._second]
            by_coefficient[member, output] = np.bincount(self._first, by_pair, len(factors))
            by_coefficient[member, output] -= np.einsum("pr,pr->p", means, partners)
        by_coefficient = (self._is_shared @ by_coefficient).reshape(len(angles), -1)
        return np.hstack([self._batch.pullback(angles, by_table), by_coefficient])

    def _split(self, parameters: Floats) -> tuple[Floats, Floats, Floats]:
        angles, flat = np.split(parameters, [self._num_angles], axis=1)
        coefficients = flat.reshape(*self._is_shared.shape[:2], -1)
        return angles, self._is_shared @ coefficients, self._is_shared.sum(axis=2)

    def _square(self, factors: Floats) -> Floats:
        """Return each string's coefficient in the square of an observable."""
        by_pair = factors[self._first] * factors[self._second]
        return np.bincount(self._products, by_pair, self._shape[1]).astype(np.float64)
