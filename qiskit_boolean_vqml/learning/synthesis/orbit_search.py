"""The QRAC observable with given eigenvalues whose function is closest to a target."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
from scipy.optimize import minimize

from ..._utils.arrays import Complexes, Floats, Indices
from ..._utils.paulis import all_strings, to_coefficients, to_matrix
from ...engine.frontend.product import pauli_terms
from ...fourier.terms import Term, as_tuples, cancel_pairs, distinct_terms
from ...library import Embedding
from ...networks.linear import LinearQNN

_STEPS_PER_ROUND = 150
_ROUNDS = 20
_WORK_PER_DESCENT = 1 << 30  # steps times the cube of the dimension
_STALLED = 1e-5
_NEARLY_EXACT = 1e-7
_LARGEST_POLISHED = 32
_POLISH_STEPS = 200  # for all descents on one orbit together
_NUDGE = 0.02  # symmetric starts are often saddle points


class Orbit:
    """The functions of the observables ``V diag(eigenvalues) V^dagger`` on some QRAC columns.

    Each Pauli adds to one Fourier term. Several add to the same one if an axis is padded or a
    column repeats on its qubit.

    Attributes:
        columns: The input columns, qubit by qubit.
        missing: The target's terms that the columns do not reach.
        start_values: The eigenvalues of the least observable that gives the other terms.
        start: Its eigenvectors.
    """

    def __init__(
        self,
        target: Mapping[Term, float],
        columns: Sequence[int],
        eigenvalues: Floats,
        embedding: Embedding,
    ) -> None:
        self.columns, self.eigenvalues = tuple(columns), eigenvalues
        self._polish_steps = _POLISH_STEPS
        terms, strings, factors = _terms_of_all_strings(embedding, len(columns))
        in_columns = np.sort(cancel_pairs(np.append(columns, -1)[terms]), axis=1)
        distinct, inverse = distinct_terms(in_columns + 1)
        self.term_of = np.zeros(len(eigenvalues) ** 2, dtype=np.int64)
        self.factors, self.wanted = np.zeros((2, len(self.term_of)))
        self.term_of[strings], self.factors[strings] = inverse, factors

        index_of = {term: index for index, term in enumerate(as_tuples(distinct))}
        self.missing = {}
        for term, value in target.items():
            padded = (0,) * (distinct.shape[1] - len(term)) + tuple(bit + 1 for bit in term)
            if padded in index_of:
                self.wanted[index_of[padded]] = value
            else:
                self.missing[term] = value
        norms = np.bincount(self.term_of, self.factors**2)[self.term_of]
        least = self.wanted[self.term_of] * self.factors / norms
        self.start_values, self.start = np.linalg.eigh(to_matrix(least))

    def residual(self, vectors: Complexes) -> Floats:
        """Return the model's coefficients less the target's."""
        paulis = to_coefficients((vectors * self.eigenvalues) @ vectors.conj().T)
        return np.bincount(self.term_of, paulis * self.factors, len(paulis)) - self.wanted

    def squared_error(self, vectors: Complexes) -> float:
        """Return the mean squared error over the cube."""
        errors = np.append(self.residual(vectors), list(self.missing.values()))
        return float(errors @ errors)

    def is_exact(self, vectors: Complexes, tolerance: float) -> bool:
        """Tell whether the model is within ``tolerance`` of the target on every input."""
        errors = np.append(self.residual(vectors), list(self.missing.values()))
        return bool(np.abs(errors).sum() <= tolerance)

    def descend(self, rng: np.random.Generator, tolerance: float, *, at_random: bool) -> Complexes:
        """Return eigenvectors at a local minimum of the error, within a bounded effort."""
        size = len(self.start)
        step = rng.normal(size=size**2) * (1.0 if at_random else _NUDGE) / size**0.5
        vectors, _ = _turned(self.start, step)
        steps_left, before = max(2, _WORK_PER_DESCENT // size**3), np.inf
        for _ in range(_ROUNDS):
            steps = min(steps_left, _STEPS_PER_ROUND)
            options = {"maxfun": steps, "maxiter": steps, "ftol": 0.0, "gtol": 0.0}
            found = minimize(
                self._loss, 0 * step, (vectors,), "L-BFGS-B", jac=True, options=options
            )
            vectors, _ = _turned(vectors, found.x)
            steps_left -= found.nfev
            if found.fun < _NEARLY_EXACT and size <= _LARGEST_POLISHED and self._polish_steps:
                return self._polished(vectors, tolerance / 10)
            stalled = found.fun >= before * (1 - _STALLED)
            if stalled or steps_left <= 0 or self.is_exact(vectors, tolerance / 10):
                break
            before = found.fun
        return min(vectors, self.start, key=self.squared_error)

    def _polished(self, vectors: Complexes, tolerance: float) -> Complexes:
        """Take Levenberg-Marquardt steps, which reach the last digits where L-BFGS crawls."""
        terms = np.unique(self.term_of)
        readers = np.array([to_matrix(self.factors * (self.term_of == term)) for term in terms])
        damping = 1.0
        while self._polish_steps and damping < 1e9 and not self.is_exact(vectors, tolerance):
            self._polish_steps -= 1
            residual = self.residual(vectors)[terms]
            pulled = 4 / len(vectors) * self.eigenvalues[:, None] * vectors.conj().T @ readers
            jacobian = _as_step(pulled @ vectors)
            normal = jacobian @ jacobian.T
            ridge = max(damping * (residual @ residual), 1e-14 * normal.max(), 1e-30)
            normal += ridge * np.eye(len(terms))
            trial, _ = _turned(vectors, -np.linalg.solve(normal, residual) @ jacobian)
            if self.squared_error(trial) < self.squared_error(vectors):
                vectors, damping = trial, damping / 3
            else:
                damping *= 4
        return vectors

    def _loss(self, step: Floats, centre: Complexes) -> tuple[float, Floats]:
        vectors, inverse = _turned(centre, step)
        residual = self.residual(vectors)
        derivative = to_matrix(2 * residual[self.term_of] * self.factors) / len(centre)
        pulled = 4 * (inverse * self.eigenvalues) @ vectors.conj().T @ derivative @ centre @ inverse
        return float(residual @ residual), _as_step(pulled)


@lru_cache(maxsize=4)
def _terms_of_all_strings(embedding: Embedding, num_bits: int) -> tuple[Indices, Indices, Floats]:
    factors = LinearQNN(embedding.circuit(num_bits)).measured.factors()
    assert factors is not None
    expansion = pauli_terms(all_strings(len(factors)), factors)
    assert expansion is not None
    return expansion


def _as_step(pulled: Complexes) -> Floats:
    """Return the gradient of ``Re Tr[pulled K]`` with respect to the step that gives K."""
    gradient = (pulled.real - pulled.imag).swapaxes(-1, -2) - pulled.real - pulled.imag
    return gradient.reshape(*pulled.shape[:-2], -1) / 2


def _turned(centre: Complexes, step: Floats) -> tuple[Complexes, Complexes]:
    """Multiply by the Cayley transform of the skew-Hermitian K in ``step``; also give 1/(1 - K)."""
    square = step.reshape(centre.shape)
    skew = (square - square.T + 1j * (square + square.T)) / 2
    inverse = np.linalg.inv(np.eye(len(centre)) - skew).astype(np.complex128, copy=False)
    return 2 * centre @ inverse - centre, inverse
