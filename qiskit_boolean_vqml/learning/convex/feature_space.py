"""The functions that a model's embeddings can express, as a model that is linear in its weights."""

from functools import cache
from math import comb

import numpy as np
from qiskit.quantum_info import PauliList

from ..._utils.paulis import X, Y, Z, pauli_list
from ...engine.frontend.product import QubitFactor
from ...fourier.terms import one_from_each
from ...library import as_embedding
from ...networks.base import QNN
from ...networks.ensemble import EnsembleQNN
from ...networks.linear import LinearQNN
from ...networks.member import MeasuredCircuit, Member
from ...networks.observables import TrainableObservable

MAX_PAULIS = 200_000


class TooManyFeaturesError(ValueError):
    """A feature space is too large to fit in full."""


def pauli_form(qnn: QNN, max_degree: int | None) -> LinearQNN | EnsembleQNN:
    """Return the same embeddings with no ansatz, and a weight for each output and Pauli.

    A member that already lists its own trainable Paulis, with no ansatz, keeps them. Any other
    gets every Pauli, as an ansatz and an observable together may stand for any sum of them.
    """
    examples = {member.measured: member for member in qnn.members}

    @cache
    def converted(model: MeasuredCircuit) -> LinearQNN:
        member = examples[model]
        if len(member.embedding.parameters) > len(member.input_params):
            raise ValueError(
                "qnn has an embedding with weights of its own, so its fit is not convex. "
                "Use train, or an embedding whose only parameters are bits."
            )
        observable = TrainableObservable(_paulis(member, max_degree), qnn.num_outputs)
        inputs, reals = member.input_params, member.real_params
        return LinearQNN(member.embedding, None, observable, input_params=inputs, real_params=reals)

    members = [
        converted(member.measured).with_bits(member.bits, qnn.num_inputs) for member in qnn.members
    ]
    return EnsembleQNN(members) if isinstance(qnn, EnsembleQNN) else members[0]


def _paulis(member: Member, max_degree: int | None) -> PauliList:
    listed = member.measured.letters
    width = listed.shape[1]
    degree = width if max_degree is None else min(max_degree, width)
    # I/Z strings alone, as in the default observable, are meant to follow an ansatz.
    if member.ansatz is None and member.coefficients is None and (listed % Z).any():
        kept = listed[np.count_nonzero(listed, axis=1) <= degree]
        return pauli_list(np.insert(kept, 0, 0, axis=0) if kept.any(axis=1).all() else kept)

    embedded = LinearQNN(member.embedding, input_params=member.input_params).measured
    factors = None if member.real_params else embedded.exact_factors()
    # An axis along which no input moves the qubit, as Y and Z in the phase form, adds nothing.
    axes = [
        [3 * qubit + axis - 1 for axis in (X, Y, Z) if not factors or _moves(factors[qubit], axis)]
        for qubit in range(width)
    ]
    axes = [letters for letters in axes if letters]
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
    strings = [each for size in sizes for each in one_from_each(axes, size)]
    return pauli_list(as_embedding("qrac").letters(strings, width))  # it has a bit on every axis


def _moves(factor: QubitFactor, axis: int) -> bool:
    return bool(np.ptp(factor.bloch[:, axis]) > 1e-12)
