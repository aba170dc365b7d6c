"""The fidelity kernel of an embedding or an ensemble."""

import copy
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from qiskit.circuit import Parameter, ParameterVector, QuantumCircuit
from qiskit.primitives.containers.estimator_pub import EstimatorPub
from qiskit.transpiler import PassManager
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from ..._utils.arrays import Floats, Inputs
from ..._utils.checks import as_bits, as_weights
from ..._utils.limits import check_memory
from ...library import Embedding, EmbeddingLike, as_embedding
from ..base import QNN
from ..embedded import as_qnn, embedding_groups, feature_map_qnn, state_weights
from ..execution import Execution, HasExecutionOptions
from ..linear import LinearQNN
from ..member import MemberGroup
from ..pubs.evaluator import forward_together
from .circuits import InputPairs, add_state_fidelities, compute_uncompute
from .products import ProductKernel
from .tables import MAX_QUBIT_BITS


class FidelityKernel(HasExecutionOptions, TransformerMixin, BaseEstimator):
    r"""``K(x, y) = |<x|y>|^2`` between embedded rows; for an ensemble, the sum over its members.

    Call it for a Gram matrix, pass it as ``SVC(kernel=...)``, or put it in a ``Pipeline`` before
    an estimator with ``kernel="precomputed"``. Use the last form for ``KernelRidge``, which would
    call it once per pair.

    .. math:: K(x, y) = \sum_m \big| \langle x |_m \, | y \rangle_m \big|^2

    Args:
        embedding_or_qnn: A circuit with one parameter per input, or a QNN, of which only the
            embeddings and their columns matter. This package's embeddings take bits, and any
            other circuit takes real numbers.
        weight_params: The circuit's parameters that are weights and not inputs, in order.
        weights: All its weights, if an embedding has trainable ones.
        estimator: An Estimator V2, a backend, a ``Session`` or a ``Batch`` to run
            compute-uncompute circuits on. By default it runs where the QNN does, or exactly.
        pass_manager: Transpiles those circuits.
        precision: The standard error to ask of the estimator for each Pauli.
        shots: In place of a precision, the most shots that one Gram matrix spends on a device.
        seconds: The same, in QPU time.

    Example:
        >>> from qiskit_boolean_vqml import QRACEmbedding
        >>> kernel = FidelityKernel(QRACEmbedding(3))
        >>> kernel([[0, 0, 0]], [[0, 0, 0], [1, 0, 0], [1, 1, 1]]).round(3).tolist()
        [[1.0, 0.667, 0.0]]
    """

    _prepared: "_PreparedKernel | None" = None

    def __init__(
        self,
        embedding_or_qnn: EmbeddingLike | QNN,
        *,
        weight_params: Sequence[Parameter] | None = None,
        weights: ArrayLike | None = None,
        estimator: Any = None,
        pass_manager: PassManager | None = None,
        precision: float | None = None,
        shots: int | None = None,
        seconds: float | None = None,
    ) -> None:
        self.embedding_or_qnn = embedding_or_qnn
        self.weight_params = weight_params
        self.weights = weights
        self.estimator = estimator
        self.pass_manager = pass_manager
        self.precision = precision
        self.shots = shots
        self.seconds = seconds

    def __call__(self, X: ArrayLike, Y: ArrayLike | None = None) -> Any:
        """Return the (rows of X, rows of Y) Gram matrix, or a number for two flat rows.

        Args:
            X: Shaped (rows, inputs).
            Y: Likewise; by default ``X``.

        Returns:
            The matrix or the number.

        Raises:
            ValueError: If the rows do not suit the embedding, or the result needs too much
                memory.
        """
        prepared = self._prepare(X)
        gram = prepared.gram(*prepared.rows(X, Y))
        is_pair = gram.size == 1 and Y is not None and np.ndim(X) == np.ndim(Y) == 1
        return float(gram[0, 0]) if is_pair else gram

    def evaluate(self, x_vec: ArrayLike, y_vec: ArrayLike | None = None) -> Floats:
        """Return the Gram matrix, under the name that qiskit-machine-learning's QSVC calls.

        Args:
            x_vec: Shaped (rows, inputs).
            y_vec: Likewise; by default ``x_vec``.

        Returns:
            Shaped (rows of x_vec, rows of y_vec).
        """
        return np.atleast_2d(self(x_vec, y_vec))

    @property
    def training_parameters(self) -> list[Parameter]:
        """The weights on which it depends, for qiskit-machine-learning's kernel trainer."""
        return list(self._trainable()[1].values())

    @property
    def num_training_parameters(self) -> int:
        """How many those are."""
        return len(self.training_parameters)

    def assign_training_parameters(
        self, parameter_values: Mapping[Parameter, float] | ArrayLike
    ) -> None:
        """Set those of ``weights`` on which the kernel depends. Any that were not set become 0.

        Args:
            parameter_values: A value for each of ``training_parameters``, or a mapping from some.

        Raises:
            ValueError: If there are too few or too many values, or a parameter is unknown.
        """
        count, trainable = self._trainable()
        weights = (
            np.zeros(count) if self.weights is None else as_weights(self.weights, count).copy()
        )
        indices, values = list(trainable), parameter_values
        if isinstance(values, Mapping):
            index_of = {parameter: index for index, parameter in trainable.items()}
            if unknown := [str(parameter) for parameter in values if parameter not in index_of]:
                raise ValueError(f"{unknown} are not among the kernel's training_parameters.")
            indices, values = [index_of[parameter] for parameter in values], list(values.values())
        weights[indices] = as_weights(values, len(indices), "parameter_values")
        self.weights = weights

    def _trainable(self) -> tuple[int, dict[int, Parameter]]:
        if isinstance(self.embedding_or_qnn, Embedding | str):
            return 0, {}
        prepared = self._prepare(())
        return prepared.qnn.num_weights, prepared.trainable

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Keep the rows that `transform` compares with.

        Args:
            X: Shaped (rows, inputs).
            y: Ignored.

        Returns:
            The kernel itself.
        """
        self.X_fit_ = self._prepare(X).rows(X, None)[0].copy()
        self.n_features_in_ = self.X_fit_.shape[1]
        return self

    def transform(self, X: ArrayLike) -> Floats:
        """Return the Gram matrix between ``X`` and the fitted rows.

        Args:
            X: Shaped (rows, inputs).

        Returns:
            Shaped (rows, fitted rows).
        """
        check_is_fitted(self)
        return self(X, self.X_fit_)

    def on(
        self,
        estimator: Any,
        *,
        pass_manager: PassManager | None = None,
        precision: float | None = None,
        shots: int | None = None,
        seconds: float | None = None,
    ) -> Self:
        """Return a copy, fitted if this one is, that runs on an estimator, or exactly for None.

        Args:
            estimator: As for the constructor.
            pass_manager: Likewise.
            precision: Likewise.
            shots: Likewise.
            seconds: Likewise.

        Returns:
            The copy.
        """
        moved = copy.copy(self)
        moved._prepared = None
        if isinstance(self.embedding_or_qnn, QNN):
            moved.embedding_or_qnn = self.embedding_or_qnn.on(None)
        moved.estimator, moved.pass_manager, moved.precision = estimator, pass_manager, precision
        moved.shots, moved.seconds = shots, seconds
        return moved

    def pubs(self, X: ArrayLike, Y: ArrayLike | None = None) -> list[EstimatorPub]:
        """Return the logical compute-uncompute pubs of a Gram matrix, without running them.

        Args:
            X: Shaped (rows, inputs).
            Y: Likewise; by default ``X``.

        Returns:
            One pub for each distinct embedding, with a parameter set for each pair of inputs.
        """
        prepared = self._prepare(X)
        left, right = prepared.rows(X, Y)
        return [
            pub
            for embedded, model in zip(prepared.embeddings, prepared.models, strict=True)
            for pub in model.pubs(InputPairs.between(left, right, embedded.bits).rows(), None)
        ]

    def _prepare(self, X: ArrayLike) -> "_PreparedKernel":
        """Return what was prepared for the parameters, unless they have changed since."""
        source, prepared = self.embedding_or_qnn, self._prepared
        if isinstance(source, Embedding | str):
            source = as_embedding(source).circuit(as_bits(X).shape[1])
        weight_params = None if self.weight_params is None else list(self.weight_params)
        if prepared is None or not prepared.is_for(source, weight_params):
            prepared = self._prepared = _PreparedKernel(source, weight_params)
        prepared.set_weights(self.weights)
        settings: tuple[Any, ...] = (
            self.estimator,
            self.pass_manager,
            self.precision,
            self.shots,
            self.seconds,
        )
        if self.estimator is None:  # it then runs where the QNN does
            inherited = prepared.qnn.execution.settings
            settings = tuple(
                i if s is None else s for s, i in zip(settings, inherited, strict=True)
            )
        if not prepared.execution.is_for(*settings):
            prepared.move_to(Execution(*settings))
        return prepared

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value for name, value in super().__getstate__().items() if name != "_prepared"
        }


class _PreparedKernel:
    """A kernel's embeddings, and the route to their fidelities."""

    def __init__(self, source: QuantumCircuit | QNN, weight_params: list[Parameter] | None) -> None:
        if isinstance(source, QuantumCircuit):
            self.qnn, self._source = feature_map_qnn(source, weight_params), source.copy()
        elif weight_params is None:
            self.qnn = self._source = as_qnn(source, None)
        else:
            raise ValueError("weight_params goes with a circuit only, as a QNN knows its weights.")
        self._weight_params = weight_params
        self._weights: Floats | None = None
        self.execution = self.qnn.execution

    def set_weights(self, weights: ArrayLike | None) -> None:
        """Use these weights from now on."""
        checked = None if weights is None else as_weights(weights, self.qnn.num_weights).copy()
        if not np.array_equal(checked, self._weights):  # type: ignore[arg-type]
            self._weights = checked
            for name in ("embeddings", "models", "_routes"):
                vars(self).pop(name, None)

    @cached_property
    def embeddings(self) -> list[MemberGroup]:
        """The circuits that make the states, with the weights bound."""
        return embedding_groups(self.qnn, self._weights)

    @cached_property
    def trainable(self) -> dict[int, Parameter]:
        """A distinct parameter for the index of each weight that is in those circuits."""
        found = state_weights(self.qnn)
        if len(set(found.values())) < len(found):  # members share their circuits
            return dict(zip(found, ParameterVector("θ", len(found)), strict=True))
        return found

    def is_for(self, source: QuantumCircuit | QNN, weight_params: list[Parameter] | None) -> bool:
        """Compare by value, as a circuit may have been edited in place."""
        is_same = source is self._source or (
            isinstance(source, QuantumCircuit)
            and isinstance(self._source, QuantumCircuit)
            and source.data == self._source.data
        )
        return is_same and weight_params == self._weight_params

    def move_to(self, execution: Execution) -> None:
        """Run elsewhere from now on."""
        self.execution = execution
        vars(self).pop("models", None)

    @cached_property
    def models(self) -> list[LinearQNN]:
        """The compute-uncompute circuit of each embedding, placed on the estimator."""
        circuits = (compute_uncompute(group.measured) for group in self.embeddings)
        return [circuit.with_execution(self.execution) for circuit in circuits]

    def rows(self, X: ArrayLike, Y: ArrayLike | None) -> tuple[Inputs, Inputs]:
        """Check the rows; equal sets of rows come back as one object."""
        left = self.qnn.as_rows(X)
        right = left if Y is None else self.qnn.as_rows(Y, "Y")
        return left, left if np.array_equal(left, right) else right

    def gram(self, left: Inputs, right: Inputs) -> Floats:
        """Return the sum of the members' fidelities."""
        shape = len(left), len(right)
        check_memory(
            8 * shape[0] * shape[1],
            f"A Gram matrix of {shape[0]:,} by {shape[1]:,} rows",
            "Pass X in parts, or fit the same features with the convex solver.",
        )
        if not all(shape):
            return np.zeros(shape)
        if self.execution.estimator is not None or self.execution.precision:
            return self._measured(left, right)
        left_bits, right_bits, are_bits = left, right, True
        if self.qnn.has_reals:
            left_bits = (left == 1).view(np.uint8)
            right_bits = left_bits if right is left else (right == 1).view(np.uint8)
            are_bits = np.array_equal(left, left_bits) and np.array_equal(right, right_bits)
        if are_bits not in self._routes:
            self._routes[are_bits] = self._exact_routes(are_bits)
        products, entangled = self._routes[are_bits]
        gram = np.zeros(shape) if products is None else products.gram(left_bits, right_bits)
        for embedded in entangled:
            add_state_fidelities(gram, embedded, left, right)
        return gram

    def _measured(self, left: Inputs, right: Inputs) -> Floats:
        # Everything that can be refused is, before the first job is paid for.
        work = [InputPairs.between(left, right, embedded.bits) for embedded in self.embeddings]
        gram = np.zeros((len(left), len(right)))
        tables = forward_together(self.models, [pairs.rows() for pairs in work])
        for pairs, table in zip(work, tables, strict=True):
            pairs.add_to(gram, table.prod(axis=1))
        return gram

    @cached_property
    def _routes(self) -> dict[bool, tuple[ProductKernel | None, list[MemberGroup]]]:
        return {}

    def _exact_routes(self, are_bits: bool) -> tuple[ProductKernel | None, list[MemberGroup]]:
        """Real inputs that hold only 0 and 1 get the look-ups too."""
        products, entangled = [], []
        for embedded in self.embeddings:
            measured = embedded.measured
            if are_bits and measured.real_inputs:
                measured = measured._with(real_inputs=frozenset())
            factors = measured.factors()
            if factors is None or any(len(factor.bits) > MAX_QUBIT_BITS for factor in factors):
                entangled.append(embedded)
            else:
                products.append((factors, embedded.bits))
        return ProductKernel(products) if products else None, entangled
