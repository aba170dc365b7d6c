"""The fidelity kernel of an embedding or an ensemble."""

import copy
import operator
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from qiskit.circuit import QuantumCircuit
from qiskit.primitives.containers.estimator_pub import EstimatorPub
from qiskit.transpiler import PassManager
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from ..._utils.arrays import Bits, Floats
from ..._utils.checks import as_bits, as_weights, format_bytes
from ..base import QNN
from ..embedded import Embedded, as_qnn, embeddings_of
from ..linear import LinearQNN
from ..live import HoldsEstimator
from .circuits import InputPairs, add_state_fidelities, compute_uncompute
from .products import ProductKernel
from .tables import MAX_QUBIT_BITS

MAX_GRAM_BYTES = 32 << 30


class FidelityKernel(HoldsEstimator, TransformerMixin, BaseEstimator):
    """``K(x, y) = |<x|y>|^2`` between embedded rows; for an ensemble, the sum over its members.

    Call it for a Gram matrix, pass it as ``SVC(kernel=...)``, or put it in a ``Pipeline`` before
    an estimator with ``kernel="precomputed"``. Use the last form for ``KernelRidge``, which would
    call it once per pair.

    Args:
        embedding_or_qnn: A circuit with one parameter per bit, or a QNN, of which only the
            embeddings and their columns matter.
        weights: All its weights, if an embedding has trainable ones.
        estimator: An Estimator V2, a backend, a ``Session`` or a ``Batch`` to run
            compute-uncompute circuits on. By default it runs where the QNN does, or exactly.
        pass_manager: Transpiles those circuits.
        precision: The standard error to ask of the estimator for each Pauli.

    Example:
        >>> from qiskit_boolean_vqml import QRACEmbedding
        >>> kernel = FidelityKernel(QRACEmbedding(3))
        >>> kernel([[0, 0, 0]], [[0, 0, 0], [1, 0, 0], [1, 1, 1]]).round(3).tolist()
        [[1.0, 0.667, 0.0]]
    """

    def __init__(
        self,
        embedding_or_qnn: QuantumCircuit | QNN,
        *,
        weights: ArrayLike | None = None,
        estimator: Any = None,
        pass_manager: PassManager | None = None,
        precision: float | None = None,
    ) -> None:
        self.embedding_or_qnn = embedding_or_qnn
        self.weights = weights
        self.estimator = estimator
        self.pass_manager = pass_manager
        self.precision = precision

    def __call__(self, X: ArrayLike, Y: ArrayLike | None = None) -> Any:
        """Return the (rows of X, rows of Y) Gram matrix, or a number for two flat rows."""
        plan = self._plan()
        gram = plan.gram(*plan.rows(X, Y))
        is_pair = gram.size == 1 and Y is not None and np.ndim(X) == np.ndim(Y) == 1
        return float(gram[0, 0]) if is_pair else gram

    def evaluate(self, x_vec: ArrayLike, y_vec: ArrayLike | None = None) -> Floats:
        """Return the Gram matrix, under the name that qiskit-machine-learning's QSVC calls."""
        return np.atleast_2d(self(x_vec, y_vec))

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Keep the rows that `transform` compares with."""
        self.X_fit_ = self._plan().rows(X, None)[0].copy()
        self.n_features_in_ = self.X_fit_.shape[1]
        return self

    def transform(self, X: ArrayLike) -> Floats:
        """Return the Gram matrix between ``X`` and the fitted rows."""
        check_is_fitted(self)
        return self(X, self.X_fit_)

    def on(
        self,
        estimator: Any,
        *,
        pass_manager: PassManager | None = None,
        precision: float | None = None,
    ) -> Self:
        """Return a copy, fitted if this one is, that runs on an estimator, or exactly for None."""
        moved = copy.copy(self)
        if isinstance(self.embedding_or_qnn, QNN):
            moved.embedding_or_qnn = self.embedding_or_qnn.on(None)
        moved.estimator, moved.pass_manager, moved.precision = estimator, pass_manager, precision
        return moved

    def pubs(self, X: ArrayLike, Y: ArrayLike | None = None) -> list[EstimatorPub]:
        """Return the logical compute-uncompute pubs of a Gram matrix, without running them."""
        plan = self._plan()
        left, right = plan.rows(X, Y)
        return [
            pub
            for embedded, model in zip(plan.embeddings, plan.models, strict=True)
            for pub in model.pubs(InputPairs.between(left, right, embedded.bits).rows(), None)
        ]

    def _plan(self) -> "_Plan":
        """Return what was prepared for the parameters, unless one has been replaced since."""
        given = (
            self.embedding_or_qnn,
            self.weights,
            self.estimator,
            self.pass_manager,
            self.precision,
        )
        prepared_for, plan = getattr(self, "_prepared", ((), None))
        if plan is None or not all(map(operator.is_, given, prepared_for)):
            plan = _Plan(*given)
            self._prepared = given, plan
        return plan

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value for name, value in super().__getstate__().items() if name != "_prepared"
        }


class _Plan:
    """A kernel's embeddings, and the route to their fidelities."""

    def __init__(
        self,
        embedding_or_qnn: QuantumCircuit | QNN,
        weights: ArrayLike | None,
        estimator: Any,
        pass_manager: PassManager | None,
        precision: float | None,
    ) -> None:
        qnn = as_qnn(embedding_or_qnn)
        checked = None if weights is None else as_weights(weights, qnn.num_weights)
        self.embeddings = embeddings_of(qnn, checked)
        self._num_inputs = qnn.num_inputs
        self._estimator = qnn.estimator if estimator is None else estimator
        inherits = estimator is None
        self._pass_manager = qnn.pass_manager if inherits and pass_manager is None else pass_manager
        self._precision = qnn.precision if inherits and precision is None else precision

    @cached_property
    def models(self) -> list[LinearQNN]:
        """The compute-uncompute circuit of each embedding, placed on the estimator."""
        return [
            compute_uncompute(embedded).on(
                self._estimator, pass_manager=self._pass_manager, precision=self._precision
            )
            for embedded in self.embeddings
        ]

    def rows(self, X: ArrayLike, Y: ArrayLike | None) -> tuple[Bits, Bits]:
        """Check the rows; equal sets of rows come back as one object."""
        left = as_bits(X, self._num_inputs)
        right = left if Y is None else as_bits(Y, self._num_inputs, "Y")
        return left, left if np.array_equal(left, right) else right

    def gram(self, left: Bits, right: Bits) -> Floats:
        """Return the sum of the members' fidelities."""
        shape = len(left), len(right)
        if (size := 8 * shape[0] * shape[1]) > MAX_GRAM_BYTES:
            raise ValueError(
                f"A Gram matrix of {shape[0]:,} by {shape[1]:,} rows would take "
                f"{format_bytes(size)}; the limit is {format_bytes(MAX_GRAM_BYTES)}. Pass X in "
                "parts, or fit the same features with the convex solver."
            )
        if not size:
            return np.zeros(shape)
        if self._estimator is not None or self._precision:
            return self._measured(left, right)
        products, entangled = self._exact_routes
        gram = np.zeros(shape) if products is None else products.gram(left, right)
        for embedded in entangled:
            add_state_fidelities(gram, embedded, left, right)
        return gram

    def _measured(self, left: Bits, right: Bits) -> Floats:
        # Everything that can be refused is, before the first job is paid for.
        work = [InputPairs.between(left, right, embedded.bits) for embedded in self.embeddings]
        gram = np.zeros((len(left), len(right)))
        for pairs, model in zip(work, self.models, strict=True):
            pairs.add_to(gram, model.forward(pairs.rows(), None).prod(axis=1))
        return gram

    @cached_property
    def _exact_routes(self) -> tuple[ProductKernel | None, list[Embedded]]:
        products, entangled = [], []
        for embedded in self.embeddings:
            factors = embedded.factors()
            if factors is None or any(len(one.bits) > MAX_QUBIT_BITS for one in factors):
                entangled.append(embedded)
            else:
                products.append((factors, embedded.bits))
        return ProductKernel(products) if products else None, entangled
