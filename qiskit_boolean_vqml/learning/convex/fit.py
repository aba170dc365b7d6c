"""The global optimum over everything that a model's embeddings can express, as real circuits."""

import math
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._utils.arrays import Bits, Floats
from ..._utils.checks import as_choice, as_count
from ..._utils.paulis import pauli_list
from ...engine.cpu.losses import Targets
from ...fourier.spectrum import FourierSpectrum
from ...fourier.terms import Term
from ...networks.base import QNN, check_qnn
from ...networks.ensemble import EnsembleQNN
from ...networks.linear import LinearQNN
from ...networks.observables import TrainableObservable
from ..dataset import Dataset, as_dataset
from ..growth.packed import pack_columns, rule_columns
from ..growth.parity_search import parity_rules
from ..synthesis.weights import measured_terms, observable_weights
from .feature_space import pauli_form
from .linear_fits import fit_linear


@dataclass(frozen=True, eq=False)
class ConvexResult:
    """The outcome of :func:`fit_convex`.

    Attributes:
        qnn: The model's embeddings with no ansatz, measuring Paulis directly.
        weights: The coefficients of those Paulis.
        loss: Their mean loss on the training rows, with the penalties.
    """

    qnn: LinearQNN | EnsembleQNN
    weights: Floats = field(repr=False)
    loss: float


def fit_convex(
    qnn: QNN,
    X: ArrayLike | Dataset,
    y: ArrayLike | None = None,
    *,
    loss: str = "squared_error",
    l1: float = 0.0,
    l2: float = 0.0,
    max_degree: int | None = None,
    sample_weight: ArrayLike | None = None,
) -> ConvexResult:
    r"""Fit ridge, lasso or logistic regression in a model's feature space, and build the circuits.

    The features are the Paulis that a member lists, if it has its own trainable ones and no
    ansatz, and otherwise all Paulis on its embedding, so that no ansatz can do better. On phase
    and QRAC embeddings the penalties apply to the Fourier coefficients, and on others to those of
    the Paulis. The constant is free. The fit is classical and never calls an estimator.

    .. math:: \min_c \; L(c) + l_1 \sum_P |c_P| + l_2 \sum_P c_P^2

    Args:
        qnn: The model. Its embeddings must have no weights.
        X: Rows of 0/1.
        y: The targets, as for ``qnn.objective``.
        loss: ``"squared_error"``, ``"logistic"`` or ``"softmax"``.
        l1: Adds ``l1`` times the sum of the absolute coefficients to the mean loss.
        l2: Adds ``l2`` times the sum of their squares.
        max_degree: Use only Paulis on at most this many qubits.
        sample_weight: The weight of each row.

    Returns:
        The circuits, their weights and their loss.

    Raises:
        ValueError: If an argument is invalid, or the features are too many.

    Example:
        >>> from qiskit_boolean_vqml import EnsembleQNN
        >>> X = np.random.default_rng(0).integers(0, 2, (100, 6))
        >>> qnn = EnsembleQNN.covering(6, 2, embedding="qrac", num_qubits=2)
        >>> fit = fit_convex(qnn, X, X[:, 0] ^ X[:, 1])
        >>> round(fit.qnn.coefficient(fit.weights, (0, 1)), 9)
        -0.5
    """
    check_qnn(qnn)
    as_choice(loss, "loss", ("squared_error", "logistic", "softmax"))
    l1, l2 = _as_penalty(l1, "l1"), _as_penalty(l2, "l2")
    if max_degree is not None:
        max_degree = as_count(max_degree, "max_degree", 0)
    rows, targets = as_dataset(X, y, sample_weight, loss=loss, qnn=qnn).merged
    linear = pauli_form(qnn, max_degree)
    try:
        terms = measured_terms(linear)[0]
    except ValueError:  # some Pauli reads several Fourier terms at once
        weights, coefficients = _fit_paulis(linear, rows, targets, l1, l2)
    else:
        weights, coefficients = _fit_terms(linear, terms, rows, targets, l1, l2)
    value = targets.loss_and_cotangent(linear.forward(rows, weights))[0]
    value += l1 * np.abs(coefficients).sum() + l2 * (coefficients**2).sum()
    placed = linear.with_execution(qnn.execution)
    return ConvexResult(placed, weights, float(value))


def _fit_terms(
    qnn: QNN, terms: list[Term], rows: Bits, targets: Targets, l1: float, l2: float
) -> tuple[Floats, Floats]:
    varying = [term for term in terms if term]
    rules = parity_rules(varying, max(map(len, terms)))

    def signs(chosen: slice) -> Floats:
        block = rows[chosen]
        even = rule_columns(rules, pack_columns(block)).view(np.uint8)
        return 2.0 * np.unpackbits(even, axis=1, count=len(block), bitorder="little").T - 1

    coefficients, constants = fit_linear(signs, len(varying), targets, l1, l2)
    spectra = [
        FourierSpectrum(qnn.num_inputs, {(): constant, **dict(zip(varying, values, strict=True))})
        for values, constant in zip(coefficients.tolist(), constants.tolist(), strict=True)
    ]
    return observable_weights(qnn, spectra), coefficients


def _fit_paulis(
    qnn: QNN, rows: Bits, targets: Targets, l1: float, l2: float
) -> tuple[Floats, Floats]:
    readers = {
        measured: LinearQNN(
            measured.circuit,
            observables=TrainableObservable(pauli_list(measured.letters)),
            input_params=measured.inputs,
            real_params=[measured.inputs[index] for index in measured.real_inputs],
        )
        for measured in {member.measured for member in qnn.members}
    }
    single = EnsembleQNN(
        readers[member.measured].with_bits(member.bits, qnn.num_inputs) for member in qnn.members
    )
    varies = np.concatenate([member.measured.letters.any(axis=1) for member in qnn.members])

    def expectations(chosen: slice) -> Floats:
        return single.backward(rows[chosen], np.zeros(len(varies)))[1][:, 0, varies]

    coefficients, constants = fit_linear(expectations, int(varies.sum()), targets, l1, l2)
    table = np.zeros((qnn.num_outputs, len(varies)))
    table[:, varies], table[:, varies.argmin()] = coefficients, constants
    return np.concatenate(
        [table[:, member.weight_slice].ravel() for member in single.members]
    ), coefficients


def _as_penalty(value: Any, name: str) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be a finite number of 0 or more, got {value!r}.")
    return float(value)
