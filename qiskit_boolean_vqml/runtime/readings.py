"""Split pubs into copies, each one circuit in one basis, and join their measurements again."""

from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from qiskit.primitives import DataBin
from qiskit.primitives.containers.estimator_pub import EstimatorPub
from qiskit.quantum_info import SparseObservable

from .._utils.arrays import Floats, Indices, broadcast_indices
from .._utils.paulis import without_projectors
from .bases import Masks, covariances, group_by_basis, with_products

# Covariances come from also reading products of Paulis, which costs no shots but some time.
_MAX_PRODUCTS = 1024
# Runtime compares every two Paulis of a circuit on every qubit at once, which for this many on a
# large device takes about 2 GiB.
MAX_PAULIS_PER_CIRCUIT = 2048

Terms = dict[Masks, float]


class PauliEstimates(NamedTuple):
    """What one copy gave for each of its Paulis. ``scales`` are readout corrections, or ones."""

    evs: Floats
    stds: Floats
    scales: Floats


@dataclass(frozen=True, eq=False)
class Basis:
    """Paulis that are read from the same shots.

    Attributes:
        paulis: The terms that were asked for, then any products that only covariances need.
        num_terms: How many were asked for.
        products: For two terms, where their product is in ``paulis``; -1 for the identity.
        text: ``paulis`` written out, for the journal's keys.
    """

    paulis: tuple[Masks, ...]
    num_terms: int
    products: Indices | None
    text: bytes


class Copy(NamedTuple):
    """One binding of a pub's circuit in one basis. It adds ``weights @ terms`` to ``outputs``."""

    binding: int
    basis: Basis
    outputs: Indices
    weights: Floats


class PubCopies:
    """A pub as copies. Observables share a copy if they share a binding and commute qubit-wise."""

    def __init__(self, pub: EstimatorPub) -> None:
        self.shape = pub.shape
        values = pub.parameter_values
        self.values = np.asarray(values.as_array(pub.circuit.parameters), dtype="<f8").reshape(
            values.size, values.num_parameters
        )
        if not np.isfinite(self.values).all():
            raise ValueError("Parameter values must be finite, got NaN or infinity.")
        terms = [_terms(item) for item in pub.observables.sparse_observables_array().ravel()]
        observable = broadcast_indices(pub.observables.shape, pub.shape)
        self._constants = np.array([item.pop((0, 0), 0.0) for item in terms])[observable]
        support = 0
        for x, z in set().union(*terms):
            support |= x | z
        self.qubits = tuple(q for q in range(pub.circuit.num_qubits) if support >> q & 1)

        self.copies: list[Copy] = []
        if not len(observable):
            return
        by_binding = np.argsort(broadcast_indices(values.shape, pub.shape), kind="stable")
        known: dict[bytes, list[tuple[Basis, Indices, Floats]]] = {}
        for binding, outputs in enumerate(by_binding.reshape(values.size, -1)):
            asked = observable[outputs]
            if (key := asked.tobytes()) not in known:
                known[key] = _split([terms[index] for index in asked])
            self.copies += [
                Copy(binding, basis, outputs[rows], weights) for basis, rows, weights in known[key]
            ]

    def join(
        self, measurements: list[PauliEstimates], shots: int, calibration_shots: int
    ) -> DataBin:
        """Combine one measurement for each copy into the pub's values and standard errors.

        As in Runtime, ``ensemble_standard_error`` is the shot noise alone, of independent terms.
        """
        evs = self._constants.copy()
        variances, plain = np.zeros((2, len(evs)))
        for copy, measured in zip(self.copies, measurements, strict=True):
            if measured.evs.shape != (len(copy.basis.paulis),):
                raise ValueError(
                    f"The journal has a damaged result: {measured.evs.size} values for "
                    f"{len(copy.basis.paulis)} Paulis. Restore the file, or start a new journal."
                )
            terms, _, scales = (each[: copy.basis.num_terms] for each in measured)
            evs[copy.outputs] += copy.weights @ terms
            variances[copy.outputs] += _variances(copy, measured, calibration_shots)
            plain[copy.outputs] += copy.weights**2 @ np.maximum(scales**2 - terms**2, 0)
        return DataBin(
            evs=evs.reshape(self.shape),
            stds=np.sqrt(variances).reshape(self.shape),
            ensemble_standard_error=np.sqrt(plain / shots).reshape(self.shape),
            shape=self.shape,
        )


def _terms(observable: SparseObservable) -> Terms:
    terms: Terms = defaultdict(float)
    for letters, qubits, coefficient in without_projectors(observable).to_sparse_list():
        x = z = 0
        for letter, qubit in zip(letters, qubits, strict=True):
            x |= (letter != "Z") << qubit
            z |= (letter != "X") << qubit
        terms[x, z] += coefficient.real
    return terms


def _split(observables: list[Terms]) -> list[tuple[Basis, Indices, Floats]]:
    """Return each basis, the observables that use it, and their weights on its terms."""
    groups, indices = group_by_basis(frozenset().union(*observables))
    weights: list[dict[int, Floats]] = [{} for _ in groups]
    for row, terms in enumerate(observables):
        for pauli, coefficient in terms.items():
            group, column = indices[pauli]
            if row not in weights[group]:
                weights[group][row] = np.zeros(len(groups[group]))
            weights[group][row][column] = coefficient
    parts = []
    for paulis, rows in zip(groups, weights, strict=True):
        whole, users = np.array(list(rows.values())), np.array(list(rows))
        for start in range(0, len(paulis), MAX_PAULIS_PER_CIRCUIT):
            piece = slice(start, start + MAX_PAULIS_PER_CIRCUIT)
            counts = np.count_nonzero(whole[:, piece], axis=1)
            basis = _basis(paulis[piece], bool(counts.max() > 1))
            parts.append((basis, users[counts > 0], whole[counts > 0, piece]))
    return parts


@lru_cache(4096)
def _basis(terms: tuple[Masks, ...], has_sums: bool) -> Basis:
    products = None
    paulis = terms
    if has_sums and len(terms) <= _MAX_PRODUCTS:
        extended, table = with_products(terms)
        if len(extended) <= _MAX_PRODUCTS:
            paulis, products = extended, table
    return Basis(paulis, len(terms), products, ",".join(f"{x:x}:{z:x}" for x, z in paulis).encode())


def _variances(copy: Copy, measured: PauliEstimates, calibration_shots: int) -> Floats:
    """Runtime adds the variances of terms, which is wrong for terms read from the same shots."""
    evs, stds, scales = (each[: copy.basis.num_terms] for each in measured)
    # A readout correction is itself measured, with an error that Runtime leaves out.
    drift = evs / np.sqrt(max(calibration_shots, 1))
    totals = np.sqrt(stds**2 + drift**2 * (scales**2 - 1))
    bound = (np.abs(copy.weights) @ totals) ** 2
    if copy.basis.products is None:
        return bound
    raw = np.append(np.clip(measured.evs / measured.scales, -1, 1), 1)
    covariance = covariances(raw[: len(evs)], raw[copy.basis.products], stds)
    shared = np.outer(scales, scales) / np.append(measured.scales, 1)[copy.basis.products] - 1
    covariance += np.outer(drift, drift) * shared
    return np.clip(((copy.weights @ covariance) * copy.weights).sum(axis=1), 0, bound)
