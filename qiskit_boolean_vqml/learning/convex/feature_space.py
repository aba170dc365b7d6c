"""The functions that a model's embeddings can express, as a model that is linear in its weights."""

from functools import cache
from itertools import combinations, product
from math import comb

import numpy as np
from qiskit.quantum_info import PauliList

from ...engine.product import QubitFactor, qubit_factors
from ...networks.base import QNN
from ...networks.ensemble import EnsembleQNN
from ...networks.linear import LinearQNN
from ...networks.member import CircuitModel
from ...networks.observables import TrainableObservable
from ...networks.pauli_members import paulis_at

MAX_PAULIS = 200_000


class TooManyFeaturesError(ValueError):
    """A feature space is too large to fit in full."""


def pauli_form(qnn: QNN, max_degree: int | None) -> LinearQNN | EnsembleQNN:
    """Return the same embeddings with no ansatz, and a weight for each output and Pauli.

    A member that already lists its own trainable Paulis, with no ansatz, keeps them. Any other
    gets every Pauli, as an ansatz and an observable together may stand for any sum of them.
    """
    examples = {member.model: member for member in qnn.members}

    @cache
    def converted(model: CircuitModel) -> LinearQNN:
        member = examples[model]
        if len(member.embedding.parameters) > len(member.input_params):
            raise ValueError(
                "qnn has an embedding with weights of its own, so its fit is not convex. "
                "Use train, or an embedding whose only parameters are bits."
            )
        observable = TrainableObservable(_paulis(member, max_degree), qnn.num_outputs)
        return LinearQNN(member.embedding, None, observable, input_params=member.input_params)

    members = [converted(one.model).with_bits(one.bits, qnn.num_inputs) for one in qnn.members]
    return EnsembleQNN(members) if isinstance(qnn, EnsembleQNN) else members[0]


def _paulis(member: LinearQNN, max_degree: int | None) -> PauliList:
    width, observables = member.embedding.num_qubits, member.observables
    degree = width if max_degree is None else min(max_degree, width)
    listed = member.model.paulis
    # I/Z strings alone, as in the default observable, are meant to follow an ansatz.
    if member.ansatz is None and isinstance(observables, TrainableObservable) and listed.x.any():
        kept = listed[(listed.x | listed.z).sum(axis=1) <= degree]
        has_identity = not (kept.x | kept.z).any(axis=1).all()
        return kept if has_identity else PauliList("I" * width) + kept

    factors = qubit_factors(member.embedding, member.input_params)
    # An axis along which no input moves the qubit, as Y and Z in the phase form, adds nothing.
    axes = [
        [3 * qubit + axis for axis in range(3) if not factors or _moves(factors[qubit], axis)]
        for qubit in range(width)
    ]
    axes = [own for own in axes if own]
    most = max(map(len, axes), default=0)
    sizes = range(min(degree, len(axes)) + 1)
    count = 0
    for size in sizes:
        count += comb(len(axes), size) * most**size
        if count > MAX_PAULIS:
            raise TooManyFeaturesError(
                f"A member of {width} qubits has about {count:,} features up to degree {size}, "
                f"and the limit is {MAX_PAULIS:,}. Pass max_degree={size - 1} or less."
            )
    places = [term for n in sizes for chosen in combinations(axes, n) for term in product(*chosen)]
    return paulis_at(places, width, 3)


def _moves(factor: QubitFactor, axis: int) -> bool:
    return bool(np.ptp(factor.bloch[:, 1 + axis]) > 1e-12)
