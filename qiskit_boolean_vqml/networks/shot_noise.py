"""Standard errors of sums of Paulis that are read from the same shots.

Estimators report each Pauli's own standard error but no covariances, and those can change the
error of a sum severalfold. The covariance of P and Q follows from <PQ>, which the same shots give
at no cost, so each measurement basis is sent as its own pub together with those products.
"""

from typing import Any, NamedTuple

import numpy as np
import rustworkx
from qiskit.primitives import PubResult
from qiskit.quantum_info import PauliList

from ..arrays import Floats, Indices
from ..fourier.bits import distinct_rows

MAX_PAULIS_PER_BASIS = 1024
_PAIRS_PER_CHUNK = 1 << 21


class Basis(NamedTuple):
    """Paulis that commute on every qubit, and so share their shots.

    Attributes:
        places: Their places among the model's Paulis.
        products: The distinct products of none, one or two of them, the identity first.
        singles: The place of each among ``products``.
        pairs: The place of each pair's product among ``products``.
    """

    places: Indices
    products: PauliList
    singles: Indices
    pairs: Indices


def measurement_bases(paulis: PauliList, places: Indices) -> list[Basis]:
    """Split the Paulis at ``places``, none of them the identity, into few bases."""
    if not len(places):
        return []
    colouring = rustworkx.graph_greedy_color(paulis[places].noncommutation_graph(qubit_wise=True))
    colours = np.array([colouring[index] for index in range(len(places))])
    return [_basis(paulis, places[colours == colour]) for colour in np.unique(colours)]


def _basis(paulis: PauliList, places: Indices) -> Basis:
    if len(places) > MAX_PAULIS_PER_BASIS:
        raise ValueError(
            f"Standard errors need the product of every two Paulis that share shots, and can "
            f"take {MAX_PAULIS_PER_BASIS:,} such Paulis, got {len(places):,}. Split the model into "
            "smaller members, or take the spread of repeated runs."
        )
    z, x = paulis.z[places], paulis.x[places]
    supports = np.vstack([np.zeros(paulis.num_qubits, dtype=bool), z | x]).view(np.uint8)
    all_pairs = (supports[:, None] ^ supports).reshape(-1, paulis.num_qubits)
    distinct, table = distinct_rows(all_pairs)
    table = table.reshape(len(supports), -1)
    acting = distinct.astype(bool)
    products = PauliList.from_symplectic(acting & z.any(axis=0), acting & x.any(axis=0))
    return Basis(places, products, table[0, 1:], table[1:, 1:])


class BasisSample:
    """One basis's results for each binding, from a pub of ``basis.products[1:]``.

    Attributes:
        places: The places of its Paulis among the model's.
        means: Their estimates, shaped (bindings, Paulis).
    """

    def __init__(self, basis: Basis, result: PubResult, job_metadata: dict[str, Any]) -> None:
        evs = np.insert(result.data.evs.T, 0, 1.0, axis=1)
        stds = np.insert(_finite(result.data.stds).T, 0, 0.0, axis=1)
        self.places, self.means = basis.places, evs[:, basis.singles]
        self._basis = basis
        self._shots = result.metadata.get("shots") or job_metadata.get("shots")
        if self._shots:
            # The size of one shot's reading: 1, or more after readout mitigation has rescaled it.
            sizes = np.sqrt(self._shots * stds**2 + evs**2)
            self._sizes, self._raw = sizes[:, basis.singles], evs / np.maximum(sizes, 1)
        else:
            # Simulators without shots add independent noise, which one of them reports as 0.
            precision = 0 if stds.any() else result.metadata.get("target_precision", 0)
            self._variances = (stds[:, 1:] + precision) ** 2

    def variances(self, coefficients: Floats, bindings: Indices) -> Floats:
        """Return the variance of each sum, for coefficients shaped (bindings, sums, Paulis)."""
        if not self._shots:
            # A Pauli that is listed twice is one estimate.
            merged = coefficients @ (self._basis.singles[:, None] == np.unique(self._basis.singles))
            own = self._variances[:, np.unique(self._basis.singles) - 1]
            return np.einsum("bsp,bp->bs", merged**2, own[bindings])
        result = np.empty(coefficients.shape[:2])
        step = max(1, _PAIRS_PER_CHUNK // self._basis.pairs.size)
        for start in range(0, len(bindings), step):
            chosen, factors = bindings[start : start + step], coefficients[start : start + step]
            scaled = factors * self._sizes[chosen, None]
            square = (scaled @ self._raw[chosen][:, self._basis.pairs] * scaled).sum(axis=2)
            mean = (factors * self.means[chosen, None]).sum(axis=2)
            result[start : start + step] = square - mean**2
        return np.maximum(result, 0) / self._shots


def _finite(stds: Floats) -> Floats:
    """Use the pub's largest error, or else 1, where an extrapolation's fit could not give one."""
    is_known = np.isfinite(stds)
    return np.where(is_known, stds, stds[is_known].max() if is_known.any() else 1.0)
