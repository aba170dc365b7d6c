"""Standard errors of sums of Paulis that are read from the same shots.

Estimators report each Pauli's own standard error but no covariances, and those can change the
error of a sum severalfold. The covariance of P and Q follows from <PQ>, which the same shots give
at no cost, so each measurement basis is sent as its own pub together with those products.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from qiskit.primitives import PubResult
from qiskit.quantum_info import PauliList

from ..._utils.arrays import Floats, Indices
from ...runtime.bases import INDEPENDENT, covariances, group_by_basis, with_products
from ...runtime.readings import MAX_PAULIS_PER_CIRCUIT

MAX_PAULIS_PER_BASIS = 1024
_PAIRS_PER_CHUNK = 1 << 21


class BasisProducts(NamedTuple):
    """Paulis that commute on every qubit, and so share their shots.

    Attributes:
        paulis_read: Their indices among the model's Paulis.
        products: The distinct products of none, one or two of them, the identity first.
        singles: The index of each among ``products``.
        pairs: The index of each pair's product among ``products``, or ``1 + INDEPENDENT``.
    """

    paulis_read: Indices
    products: PauliList
    singles: Indices
    pairs: Indices


def measurement_bases(
    paulis: PauliList, indices: Indices, cones: Sequence[int]
) -> list[BasisProducts]:
    """Split the Paulis at ``paulis_read``, none of them the identity, into few bases.

    ``cones`` has each Pauli's light cone; those that do not meet are independent.
    """
    listed = list(zip(_as_masks(paulis.x[indices]), _as_masks(paulis.z[indices]), strict=True))
    cone_of = {pauli: cones[term] for pauli, term in zip(listed, indices, strict=True)}
    # PackingEstimator groups them in the same way, so errors cost no more than values do.
    groups, found = group_by_basis(frozenset(listed))
    group_of, column_of = (
        np.array([found[masks] for masks in listed], dtype=np.int64).reshape(-1, 2).T
    )
    bases = []
    for index, terms in enumerate(groups):
        members, columns = indices[group_of == index], column_of[group_of == index]
        _check_count(len(members), MAX_PAULIS_PER_BASIS, "such Paulis")
        extended, table = with_products(terms)
        # Only when needed, because a device's crosstalk can correlate any two.
        if len(extended) > MAX_PAULIS_PER_CIRCUIT:
            extended, table = with_products(terms, [cone_of[term] for term in terms])
        _check_count(len(extended), MAX_PAULIS_PER_CIRCUIT, "products")
        x, z = (
            _as_flags(masks, paulis.num_qubits) for masks in zip((0, 0), *extended, strict=True)
        )
        pairs = 1 + table[np.ix_(columns, columns)]
        bases.append(BasisProducts(members, PauliList.from_symplectic(z, x), 1 + columns, pairs))
    return bases


def _check_count(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise ValueError(
            "Standard errors need the product of every two Paulis that share shots and whose light "
            f"cones meet, and can take {limit:,} {what}, got {count:,}. Split the model into "
            "smaller members, or take the spread of repeated runs."
        )


def _as_masks(flags: np.ndarray) -> list[int]:
    return [int.from_bytes(row, "little") for row in np.packbits(flags, axis=1, bitorder="little")]


def _as_flags(masks: tuple[int, ...], width: int) -> np.ndarray:
    packed = b"".join(mask.to_bytes(-(-width // 8), "little") for mask in masks)
    rows = np.frombuffer(packed, dtype=np.uint8).reshape(len(masks), -1)
    return np.unpackbits(rows, axis=1, count=width, bitorder="little").view(bool)


class BasisSample:
    """One basis's results for each binding, from a pub of ``basis.products[1:]``.

    Attributes:
        paulis_read: The indices of its Paulis among the model's.
        means: Their estimates, shaped (bindings, Paulis).
    """

    def __init__(
        self, basis: BasisProducts, result: PubResult, job_metadata: dict[str, Any]
    ) -> None:
        evs = np.insert(result.data.evs.T, 0, 1.0, axis=1)
        stds = _by_binding(result.data.stds)
        self.paulis_read, self.means = basis.paulis_read, evs[:, basis.singles]
        self._basis = basis
        self._shots = result.metadata.get("shots") or job_metadata.get("shots")
        if self._shots:
            plain = _by_binding(getattr(result.data, "ensemble_standard_error", result.data.stds))
            # The size of one shot's reading: 1, or more after readout mitigation has rescaled it.
            sizes = np.sqrt(self._shots * plain**2 + evs**2)
            self._raw, self._stds = np.clip(evs / np.maximum(sizes, 1), -1, 1), stds
        else:
            # Simulators without shots add independent noise, which one of them reports as 0.
            precision = 0 if stds.any() else result.metadata.get("target_precision", 0)
            self._variances = (stds[:, 1:] + precision) ** 2

    def variances(self, coefficients: Floats, bindings: Indices) -> Floats:
        """Return the variance of each sum, for coefficients shaped (bindings, sums, Paulis)."""
        if not self._shots:
            # A Pauli that is listed twice is one estimate.
            merged = coefficients @ (self._basis.singles[:, None] == np.unique(self._basis.singles))
            chosen = self._variances[:, np.unique(self._basis.singles) - 1]
            return np.einsum("bsp,bp->bs", merged**2, chosen[bindings])
        singles, pairs = self._basis.singles, self._basis.pairs
        result = np.empty(coefficients.shape[:2])
        step = max(1, _PAIRS_PER_CHUNK // pairs.size)
        for start in range(0, len(bindings), step):
            chunk = slice(start, start + step)
            raw, stds = self._raw[bindings[chunk]], self._stds[bindings[chunk]]
            shared = covariances(raw[:, singles], raw[:, pairs], stds[:, singles])
            shared[:, pairs == 1 + INDEPENDENT] = 0.0
            result[chunk] = (coefficients[chunk] @ shared * coefficients[chunk]).sum(axis=2)
        return np.maximum(result, 0)


def _by_binding(stds: Floats) -> Floats:
    """Return a pub's errors shaped (bindings, products), starting with the identity's 0."""
    # Use the pub's largest error, or else 1, where an extrapolation's fit could not give one.
    is_known = np.isfinite(stds)
    finite = np.where(is_known, stds, stds[is_known].max() if is_known.any() else 1.0)
    return np.insert(finite.T, 0, 0.0, axis=1)
