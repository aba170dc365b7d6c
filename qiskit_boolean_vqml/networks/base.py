"""What every QNN can do."""

import copy
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray
from qiskit.transpiler import PassManager

from .._utils.arrays import Floats, Seed
from .._utils.checks import as_bits, as_count, as_weights
from ..fourier.spectrum import FourierSpectrum
from ..fourier.terms import as_term
from . import spectra
from .engine_evaluator import EngineEvaluator
from .evaluator import BoundRows, Evaluator
from .live import HoldsEstimator
from .member import Placement, observable_mask
from .objective import Objective, as_targets

if TYPE_CHECKING:
    from .linear import LinearQNN
    from .pubs.evaluator import PubEvaluator

_INITIAL_COEFFICIENT_SPREAD = 0.1


class QNN(HoldsEstimator):
    """A sum of circuits' expectation values, as a function of bits and weights.

    It has the interface of a qiskit-machine-learning ``NeuralNetwork``.

    Attributes:
        num_inputs: The number of columns of ``X``.
        num_outputs: The number of outputs.
        num_weights: The number of weights.
        placements: Each member's circuit, columns, outputs and weights.
        estimator: Where it runs; None is the engine.
        pass_manager: What transpiles its circuits for that estimator, if anything.
        precision: The standard error asked of that estimator, if any.
    """

    sparse = False
    input_gradients = False

    num_inputs: int
    num_outputs: int
    num_weights: int
    placements: tuple[Placement, ...]
    estimator: Any = None
    pass_manager: PassManager | None = None
    precision: float | None = None

    @property
    def members(self) -> tuple["LinearQNN", ...]:
        """The single-circuit models that it adds up."""
        raise NotImplementedError

    @property
    def output_shape(self) -> tuple[int]:
        """The shape of one row's outputs."""
        return (self.num_outputs,)

    @property
    def num_qubits(self) -> int:
        """The width of the widest circuit."""
        return max(int(placement.model.circuit.num_qubits) for placement in self.placements)

    @property
    def observable_mask(self) -> NDArray[np.bool_]:
        """True for each weight that is a Pauli's coefficient and not an angle."""
        return observable_mask(self.placements, self.num_weights)

    @property
    def is_noisy(self) -> bool:
        """Whether its estimator samples."""
        return self.evaluator.is_noisy

    @cached_property
    def evaluator(self) -> Evaluator:
        """The engine, or the route to the estimator."""
        if self.estimator is None and self.pass_manager is None and not self.precision:
            return EngineEvaluator(self.placements, self.num_outputs, self.num_weights)
        if self.estimator is None:
            from ..primitives.fast_estimator import FastEstimator

            return self._pub_evaluator(FastEstimator())
        return self._pub_evaluator(self.estimator)

    def on(
        self,
        estimator: Any,
        *,
        pass_manager: PassManager | None = None,
        precision: float | None = None,
    ) -> Self:
        """Return a copy that runs elsewhere.

        Args:
            estimator: An Estimator V2, a backend, a ``Session``, a ``Batch``, or None for the
                engine.
            pass_manager: Transpiles the circuits, for an estimator that needs ISA circuits.
            precision: The standard error to ask for each Pauli; by default the estimator's own.
        """
        moved = copy.copy(self)
        moved._run_on(estimator, pass_manager, precision)
        return moved

    @overload
    def forward(
        self, X: ArrayLike, weights: ArrayLike | None, *, return_std: Literal[False] = False
    ) -> Floats: ...

    @overload
    def forward(
        self, X: ArrayLike, weights: ArrayLike | None, *, return_std: Literal[True]
    ) -> tuple[Floats, Floats]: ...

    def forward(
        self, X: ArrayLike, weights: ArrayLike | None, *, return_std: bool = False
    ) -> Floats | tuple[Floats, Floats]:
        """Return the outputs, shaped (rows, outputs), and if asked their standard errors."""
        checked = as_weights(weights, self.num_weights)
        if return_std:
            return self.bind(X).values_and_errors(checked)
        return self.evaluator.values(as_bits(X, self.num_inputs), checked)

    def backward(self, X: ArrayLike, weights: ArrayLike | None) -> tuple[None, Floats]:
        """Return None, as bits have no gradient, and the (rows, outputs, weights) Jacobian."""
        rows, checked = as_bits(X, self.num_inputs), as_weights(weights, self.num_weights)
        return None, self.evaluator.jacobian(rows, checked)

    def bind(self, X: ArrayLike) -> BoundRows:
        """Prepare rows once, to evaluate them at many weights."""
        return self.evaluator.bind(as_bits(X, self.num_inputs).copy())  # X may be refilled

    def objective(
        self,
        X: ArrayLike,
        y: ArrayLike,
        loss: str = "squared_error",
        sample_weight: ArrayLike | None = None,
    ) -> Objective:
        """Return a callable from weights to the mean loss and its gradient.

        Args:
            X: Rows of 0/1.
            y: One row of targets for each row of ``X``.
            loss: ``"squared_error"``; ``"logistic"``, where outputs are logits and ``y`` is 0/1
                or -1/+1; or ``"softmax"``, where ``y`` holds class indices or probabilities.
                The first two average over outputs as well as rows.
            sample_weight: The weight of each row in the mean.
        """
        rows = as_bits(X, self.num_inputs)
        targets = as_targets(y, loss, len(rows), self.num_outputs, sample_weight)
        return Objective(self.evaluator, self.num_weights, rows, targets)

    def spectrum(
        self, weights: ArrayLike | None, *, output: int = 0, max_degree: int | None = None
    ) -> FourierSpectrum:
        """Return the exact Fourier terms of one output, read from the observable.

        This never calls the estimator; ``measured_spectrum`` does.
        """
        if max_degree is not None:
            as_count(max_degree, "max_degree", 0)
        members = self._members_feeding(output, weights)
        return spectra.fourier_spectrum(members, self.num_inputs, max_degree)

    def coefficient(self, weights: ArrayLike | None, term: Iterable[int], output: int = 0) -> float:
        """Return one exact Fourier coefficient.

        It costs about one row of ``forward`` if each qubit starts from its own bits, as in the
        phase and QRAC embeddings. Other circuits need a truth table, of at most 24 bits.
        """
        bits = as_term(term, self.num_inputs)
        return spectra.fourier_coefficient(self._members_feeding(output, weights), bits)

    def pubs(self, X: ArrayLike, weights: ArrayLike | None, *, gradient: bool = False) -> list[Any]:
        """Return the logical pubs of a prediction, or of a gradient, without running them."""
        rows, checked = as_bits(X, self.num_inputs), as_weights(weights, self.num_weights)
        return self._pub_evaluator(None).pubs(rows, checked, gradient=gradient)

    def initial_weights(self, seed: Seed = None) -> Floats:
        """Return uniform random angles and small random coefficients."""
        rng = np.random.default_rng(seed)
        weights = rng.uniform(-np.pi, np.pi, self.num_weights)
        mask = self.observable_mask
        count = int(mask.sum())
        weights[mask] = rng.normal(0, _INITIAL_COEFFICIENT_SPREAD / max(1, count) ** 0.5, count)
        return weights

    def seed_run(self, seed: int | None) -> int:
        """Return the seed for a run, and reseed local shot noise with it.

        For None one is drawn; with a journal, a rerun gets the same one back.
        """
        return self.evaluator.seed_run(seed)

    def _run_on(
        self, estimator: Any, pass_manager: PassManager | None, precision: float | None
    ) -> None:
        if precision is not None and not 0 <= precision < np.inf:
            raise ValueError(f"precision must be a standard error of 0 or more, got {precision}.")
        self.estimator, self.pass_manager, self.precision = estimator, pass_manager, precision
        if estimator is not None:
            _ = self.evaluator  # so that a wrong estimator is refused here

    def _pub_evaluator(self, estimator: Any) -> "PubEvaluator":
        from .pubs.evaluator import PubEvaluator

        return PubEvaluator(
            self.placements,
            self.num_outputs,
            self.num_weights,
            estimator,
            None if estimator is None else self.pass_manager,
            self.precision,
        )

    def _members_feeding(self, output: int, weights: ArrayLike | None) -> list[spectra.Summand]:
        checked = as_weights(weights, self.num_weights)
        if as_count(output, "output", 0) >= self.num_outputs:
            raise ValueError(f"output must be below {self.num_outputs}, got {output}.")
        return spectra.summands(self.placements, checked, output)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "evaluator"}
