"""Explain a poor fit: name the strong terms in the data that the model cannot produce."""

import warnings
from collections.abc import Sequence
from math import comb, log

import numpy as np
from numpy.typing import ArrayLike

from ..._utils.arrays import Bits, Floats
from ..._utils.bits import distinct_rows
from ..._utils.checks import as_bits, as_reals
from ...fourier.terms import Term
from ...networks.base import QNN
from ..growth.parity_search import strong_terms

_MAX_ROWS = 20_000
_MAX_OUTPUTS = 4
_MAX_TERMS = 8
_LEAST_SHARE = 0.02
_MARGIN = 5.0  # noise passes for a term about once in e^5 calls, or less
_ROUNDING = 1e-14
_NARROW_QUBITS = 12


class UnreachableTermsWarning(UserWarning):
    """The data holds strong Fourier terms that no weights of the model can produce."""


def unreachable_terms(qnn: QNN, X: ArrayLike, residuals: ArrayLike) -> dict[Term, float]:
    """Return the significant terms of the residuals that no weights of ``qnn`` can produce.

    A term counts if it explains at least 2% of the residuals' variance, more than chance would
    among that many candidates, and beyond what the reachable candidates explain. The cause can be
    the embedding, the ansatz or the observable. This runs on the engine, never on an estimator.

    Args:
        qnn: The model.
        X: Rows of 0/1.
        residuals: The targets less the predictions, or before training the targets themselves.

    Returns:
        Up to 8 terms with their estimated coefficients, strongest first.

    Example:
        >>> from qiskit_boolean_vqml import LinearQNN, QRACEmbedding
        >>> from qiskit_boolean_vqml.library import default_ansatz
        >>> X = np.random.default_rng(0).integers(2, size=(200, 6))
        >>> qnn = LinearQNN(QRACEmbedding(6), default_ansatz(2))
        >>> list(unreachable_terms(qnn, X, X[:, 0] ^ X[:, 1]))
        [(0, 1)]
    """
    qnn.require_bits("Fourier analysis")
    rows, values = as_bits(X, qnn.num_inputs), as_reals(residuals, "residuals")
    if values.ndim == 1:
        values = values[:, None]
    if values.shape != (len(rows), qnn.num_outputs):
        raise ValueError(
            f"residuals must have shape ({len(rows)}, {qnn.num_outputs}), a row for each row of X "
            f"and a column for each output of the model, got {np.shape(residuals)}."
        )
    if len(rows) < 2 or not qnn.num_inputs:
        return {}
    if len(rows) > _MAX_ROWS:
        sample = np.random.default_rng(0).choice(len(rows), _MAX_ROWS, replace=False)
        rows, values = rows[sample], values[sample]
    # A coefficient is analytic in the weights, so if it is zero at random ones it always is.
    generic = np.random.default_rng(0).uniform(-np.pi, np.pi, qnn.num_weights)
    # A wide circuit's true coefficients can be smaller than a narrow one's rounding errors.
    zero = _ROUNDING if qnn.num_qubits <= _NARROW_QUBITS else 0.0
    found: dict[Term, float] = {}
    variances = values.var(axis=0)
    for output in np.argsort(-variances)[: min(_MAX_OUTPUTS, np.count_nonzero(variances))].tolist():
        target = np.ascontiguousarray(values[:, output])
        candidates = list(strong_terms(rows, target, seed=0))
        if not _select(rows, target, [], candidates):
            continue
        reachable = [
            term for term in candidates if abs(qnn.coefficient(generic, term, output)) > zero
        ]
        others = [term for term in candidates if term not in reachable]
        found = _select(rows, target, reachable, others) | found
    return dict(sorted(found.items(), key=lambda item: -abs(item[1]))[:_MAX_TERMS])


def warn_unreachable(
    qnn: QNN, X: ArrayLike, residuals: ArrayLike, *, bit_names: Sequence[str] | None = None
) -> dict[Term, float]:
    """Return `unreachable_terms`, after a warning that names them if there are any."""
    found = unreachable_terms(qnn, X, residuals)
    if found:
        labels = [
            str(term) if bit_names is None else " xor ".join(str(bit_names[bit]) for bit in term)
            for term in found
        ]
        listed = ", ".join(
            f"{label} ({value:+.2g})" for label, value in zip(labels, found.values(), strict=True)
        )
        warnings.warn(
            f"The fit is poor, and the data holds Fourier terms that no weights of this model can "
            f"produce: {listed}. More training will not help. Add members that reach them, as "
            f"EnsembleQNN.covering({qnn.num_inputs}, {list(found)}, embedding=..., num_qubits=...) "
            "does, or use model='ensemble' in an estimator.",
            UnreachableTermsWarning,
            stacklevel=3,
        )
    return found


def _select(
    rows: Bits, target: Floats, given: list[Term], candidates: list[Term]
) -> dict[Term, float]:
    """Choose candidates by forward selection, after the constant and the ``given`` terms."""
    num_rows, num_bits = rows.shape
    terms = [(), *given, *candidates]
    signs = [1.0 - 2 * np.bitwise_xor.reduce(rows[:, list(term)], axis=1) for term in terms]
    table = np.array([*signs, target / target.std()])
    moments = table @ table.T / num_rows
    original = moments.copy()
    # With each input exactly once, coefficients are exact and need no test.
    is_exact = num_rows == 2**num_bits == len(distinct_rows(rows)[0]) and num_bits < 6

    used: list[int] = []

    def regress_out(index: int) -> None:
        used.append(index)
        moments[:] -= np.outer(moments[index], moments[index]) / moments[index, index]

    for index in range(1 + len(given)):
        if moments[index, index] > 1e-9:
            regress_out(index)
    num_given = len(used)
    while len(used) < num_given + _MAX_TERMS:
        spreads = moments.diagonal()[:-1]
        gains = np.divide(
            moments[-1, :-1] ** 2, spreads, np.zeros(len(terms)), where=spreads > 1e-9
        )
        # Of terms that are equal on these rows, the smallest is the likeliest.
        best = min(
            np.flatnonzero(gains >= gains.max() - 1e-9), key=lambda position: len(terms[position])
        )
        if gains[best] < _LEAST_SHARE:
            break
        # A parity can explain at most one bit per row, however well it fits.
        kept = max(1 - gains[best] / moments[-1, -1], 0.25)
        evidence = -0.5 * (num_rows - len(used)) * log(kept)
        degree = len(terms[best])
        if not is_exact and evidence < log(comb(num_bits, degree) * degree**2) + _MARGIN:
            break
        regress_out(int(best))
    fitted = np.linalg.solve(original[np.ix_(used, used)], original[used, -1]) * target.std()
    return {
        terms[position]: float(value)
        for position, value in zip(used[num_given:], fitted[num_given:], strict=True)
    }
