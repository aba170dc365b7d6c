"""What every QNN can do."""

import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any, Literal, Self, cast, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray
from qiskit.primitives.containers.estimator_pub import EstimatorPub
from qiskit.transpiler import PassManager
from scipy.sparse import csr_array

from .._utils.arrays import Floats, Indices, Inputs, Seed
from .._utils.checks import as_bits, as_count, as_real_rows, as_sample_weight, as_weights
from .._utils.limits import check_memory
from ..engine.simulation_cost import SimulationCost
from ..fourier.spectrum import FourierSpectrum
from ..fourier.terms import as_term
from ..runtime.cost import Cost
from . import spectra
from .engine_evaluator import CALLS_WHEN_ASKED, CALLS_WHEN_BOUND, EngineEvaluator
from .engine_groups import Quantity
from .evaluator import BoundRows, Evaluator
from .execution import Execution
from .fisher import fisher_informations
from .input_gradients import AdjointInputs, InputGradients, ShiftedInputs, with_input_shifts
from .losses import Loss
from .member import Immutable, Member, MemberGroup, group_members, groups_feeding
from .objective import Objective, as_targets
from .pubs.evaluator import PubEvaluator, PubRows

_INITIAL_COEFFICIENT_SPREAD = 0.1


class QNN(Immutable):
    r"""A sum of circuits' expectation values, as a function of inputs and weights.

    .. math:: f_k(x, w) = \sum_m \sum_P c_{mkP}
        \langle 0 | U_m(x, w)^\dagger P \, U_m(x, w) | 0 \rangle,

    over its members :math:`m` and their Paulis :math:`P`. The coefficients :math:`c` are fixed, or
    are among the weights. It has the interface of a qiskit-machine-learning ``NeuralNetwork``, and
    it never changes: :meth:`on` returns a copy.

    Attributes:
        num_inputs: The number of columns of ``X``.
        num_outputs: The number of outputs.
        num_weights: The number of weights.
        input_gradients: Whether :meth:`backward` differentiates by the real inputs too.
    """

    sparse = False

    input_gradients: bool
    num_inputs: int
    num_outputs: int
    num_weights: int
    execution: Execution

    @property
    def members(self) -> tuple[Member, ...]:
        """The :class:`LinearQNN` objects that it adds up."""
        raise NotImplementedError

    @property
    def estimator(self) -> Any:
        """Where it runs; None is the engine."""
        return self.execution.estimator

    @property
    def pass_manager(self) -> PassManager | None:
        """What transpiles its circuits for that estimator, if one was given."""
        return self.execution.pass_manager

    @property
    def precision(self) -> float | None:
        """The standard error asked of that estimator, if one was given."""
        return self.execution.precision

    @property
    def output_shape(self) -> tuple[int]:
        """The shape of one row's outputs."""
        return (self.num_outputs,)

    @property
    def num_qubits(self) -> int:
        """The width of the widest circuit."""
        return max(member.measured.letters.shape[1] for member in self.members)

    @property
    def observable_mask(self) -> NDArray[np.bool_]:
        """True for each weight that is a Pauli's coefficient and not an angle."""
        mask = np.zeros(self.num_weights, dtype=bool)
        for group in self.groups:
            mask[group.weight_indices[:, group.num_angles :]] = True
        return mask

    @property
    def real_columns(self) -> tuple[int, ...]:
        """The columns of ``X`` that take any real number, as no member reads them as bits."""
        return tuple(np.setdiff1d(self._columns_read(real=True), self._bit_columns).tolist())

    @cached_property
    def has_reals(self) -> bool:
        """Whether any member has a real input."""
        return any(member.measured.real_inputs for member in self.members)

    @cached_property
    def _bit_columns(self) -> Indices:
        return self._columns_read(real=False)

    def _columns_read(self, *, real: bool) -> Indices:
        read = [group.bits[:, group.is_real == real].ravel() for group in self.groups]
        return np.unique(np.concatenate(read))

    def as_rows(self, X: ArrayLike, name: str = "X") -> Inputs:
        """Check rows, and return them as bits, or as floats if it has real inputs.

        :meta private:
        """
        if self.has_reals:
            return as_real_rows(X, self.num_inputs, self._bit_columns, name)
        return as_bits(X, self.num_inputs, name)

    def require_bits(self, subject: str) -> None:
        """Refuse what has a meaning only for functions of bits.

        :meta private:
        """
        if self.has_reals:
            raise ValueError(
                f"{subject} needs a model whose inputs are all bits, and this one has real inputs. "
                "If they only ever hold 0 and 1, declare them as bits (bit_params in from_circuit)."
            )

    def _as_weights(self, weights: ArrayLike | None) -> Floats:
        """A ported script may pass them in any shape, such as one bare number."""
        if self.has_reals and weights is not None:
            weights = np.ravel(weights)
        return as_weights(weights, self.num_weights)

    def _as_batch(self, input_data: Any) -> tuple[Inputs, tuple[int, ...] | None]:
        """Return checked rows, and their leading shape if they came with several such axes."""
        if input_data is None and not self.num_inputs:
            return self.as_rows([[]]), None
        with suppress(ValueError):  # as_rows explains rows of unequal lengths
            input_data = np.asarray(input_data)
        shape: tuple[int, ...] = getattr(input_data, "shape", ())
        if len(shape) < 3 or shape[-1] != self.num_inputs:
            return self.as_rows(input_data), None
        return self.as_rows(np.reshape(input_data, (-1, shape[-1]))), shape[:-1]

    @property
    def is_noisy(self) -> bool:
        """Whether its estimator samples, so that repeating a call can give another result."""
        is_sampled = not self.execution.is_engine and self.execution.is_sampled
        return is_sampled and not cast(PubEvaluator, self.evaluator).reuses_results

    @cached_property
    def groups(self) -> list[MemberGroup]:
        """Its like members, gathered.

        :meta private:
        """
        return group_members(self.members)

    @cached_property
    def _simulated(self) -> list[MemberGroup]:
        if self.execution.is_twin:
            return cast(Any, self.evaluator).simulated()
        return self.execution.simulated(self.groups)

    @cached_property
    def evaluator(self) -> Evaluator:
        """The engine, or the route to the estimator.

        :meta private:
        """
        if self.execution.is_engine:
            return EngineEvaluator(self._simulated, self.num_outputs, self.num_weights)
        if self.execution.is_twin:
            from .twin import TwinEvaluator  # it loads Runtime and Aer

            return TwinEvaluator(self.groups, self.num_outputs, self.num_weights, self.execution)
        return PubEvaluator(self.groups, self.num_outputs, self.num_weights, self.execution)

    def on(
        self,
        estimator: Any,
        *,
        pass_manager: PassManager | None = None,
        precision: float | None = None,
        shots: int | None = None,
        seconds: float | None = None,
    ) -> Self:
        """Return a copy that runs elsewhere.

        Args:
            estimator: An Estimator V2, a backend, a ``Session``, a ``Batch``, or None for the
                engine.
            pass_manager: Transpiles the circuits, for an estimator that needs ISA circuits.
            precision: The standard error to ask for each Pauli; by default the estimator's own.
            shots: In place of a precision, the most shots that each call spends on a device,
                mitigation included. They go where they lower the mean squared error most.
            seconds: The same, in QPU time.

        Returns:
            The copy, which shares this one's circuits.

        Raises:
            TypeError: If ``estimator`` is none of those.
            ValueError: If a budget is given with a precision, or for what is no device.
        """
        return self.with_execution(Execution(estimator, pass_manager, precision, shots, seconds))

    def freezing(self, frozen: NDArray[np.bool_]) -> Self:
        """Return it for a run in which some weights never change, which can save circuits.

        :meta private:
        """
        if not isinstance(self.evaluator, PubEvaluator) or not frozen.any():
            return self
        return self._with(groups=self.groups, evaluator=self.evaluator.freezing(frozen))

    def with_execution(self, execution: Execution) -> Self:
        """Return it as it runs there.

        :meta private:
        """
        if execution is self.execution:
            return self
        known = {"groups": self.groups} if "groups" in vars(self) else {}
        return self._with(execution=execution, **known)

    @overload
    def forward(
        self,
        input_data: ArrayLike,
        weights: ArrayLike | None,
        *,
        return_std: Literal[False] = False,
    ) -> Floats: ...

    @overload
    def forward(
        self, input_data: ArrayLike, weights: ArrayLike | None, *, return_std: Literal[True]
    ) -> tuple[Floats, Floats]: ...

    def forward(
        self, input_data: ArrayLike, weights: ArrayLike | None, *, return_std: bool = False
    ) -> Floats | tuple[Floats, Floats]:
        """Evaluate the outputs.

        Args:
            input_data: Shaped (rows, inputs): 0/1, or any number in ``real_columns``. A flat
                sequence is one row, and further leading axes are kept in the result.
            weights: Shaped (weights,), or None if there are none.
            return_std: Whether to return the standard errors from shot noise too.

        Returns:
            The (rows, outputs) values, or a pair of those and their errors.

        Raises:
            ValueError: If an argument has the wrong shape or values, or the circuit cannot be run.
        """
        checked = self._as_weights(weights)
        rows, batch = self._as_batch(input_data)
        if return_std:
            values, errors = self.evaluator.bind(rows).values_and_errors(checked)
            return _batched(values, batch), _batched(errors, batch)
        return _batched(self.evaluator.values(rows, checked), batch)

    def backward(
        self, input_data: ArrayLike, weights: ArrayLike | None
    ) -> tuple[Floats | None, Floats]:
        """Differentiate every output of every row. For a loss, :meth:`objective` is quicker.

        The engine uses adjoint differentiation, and an estimator the parameter-shift rule.

        Args:
            input_data: Shaped (rows, inputs).
            weights: Shaped (weights,).

        Returns:
            The (rows, outputs, inputs) Jacobian, which is 0 for bits and None unless
            ``input_gradients`` is set, and the (rows, outputs, weights) Jacobian.

        Raises:
            ValueError: As for :meth:`forward`.
        """
        (rows, batch), checked = self._as_batch(input_data), self._as_weights(weights)
        _register_as_estimator_qnn()
        if not self.input_gradients:
            return None, _batched(self.evaluator.jacobian(rows, checked), batch)
        by_inputs, by_weights = self.bind_inputs(rows, CALLS_WHEN_ASKED).jacobians(checked)
        return _batched(by_inputs, batch), _batched(by_weights, batch)

    def bind_inputs(self, rows: Inputs, calls: float = CALLS_WHEN_BOUND) -> InputGradients:
        """Prepare checked rows, to differentiate by them too.

        :meta private:
        """
        if not self.has_reals:
            raise ValueError(
                "A gradient by the inputs is asked for, but they are all bits, which have none. "
                "Declare real inputs with LinearQNN.from_circuit or real_params."
            )
        if isinstance(self.evaluator, EngineEvaluator):
            return AdjointInputs(self.evaluator, rows, calls)
        return ShiftedInputs(self.evaluator, self._shifted[0].evaluator, self._shifted[1], rows)

    @cached_property
    def _shifted(self) -> tuple[Self, csr_array]:
        groups, columns = with_input_shifts(self.groups, self.num_weights, self.num_inputs)
        return self._with(groups=groups, num_weights=self.num_weights + columns.shape[1]), columns

    def variance(self, input_data: ArrayLike, weights: ArrayLike | None) -> Floats:
        r"""Return the exact variance of the outputs when each circuit gets one shot.

        .. math:: \sigma^2 = \sum_m \sum_B
            \big(\langle O_{mB}^2 \rangle - \langle O_{mB} \rangle^2\big),

        where :math:`O_{mB}` is the part of member :math:`m`'s observable that is read in the
        measurement basis :math:`B`. With N shots a circuit, the standard error is
        :math:`\sigma / \sqrt{N}`. The engine computes it, with the noise of a
        :class:`FastEstimator`; for another estimator's, use ``forward(..., return_std=True)``.

        Args:
            input_data: Shaped (rows, inputs).
            weights: Shaped (weights,).

        Returns:
            The (rows, outputs) variances.

        Raises:
            ValueError: As for :meth:`forward`.
        """
        rows, checked = self.as_rows(input_data), as_weights(weights, self.num_weights)
        return np.maximum(self._variances.values(rows, checked), 0)

    @cached_property
    def _variances(self) -> Evaluator:
        sizes = self.num_outputs, self.num_weights
        twin: Any = self.execution.is_twin and self.evaluator
        groups = twin.simulated(Quantity.VARIANCES) if twin else self._simulated
        return EngineEvaluator(groups, *sizes, Quantity.VARIANCES)

    def fisher_information(
        self, X: ArrayLike, weights: ArrayLike | None, sample_weight: ArrayLike | None = None
    ) -> Floats:
        r"""Return the quantum Fisher information of the ideal states, averaged over rows.

        .. math:: F_{ij} = 4 \, \mathrm{Re} \big(\langle \partial_i \psi | \partial_j \psi \rangle
            - \langle \partial_i \psi | \psi \rangle \langle \psi | \partial_j \psi \rangle\big),

        which is 4 times the real part of the quantum geometric tensor. The engine computes it.

        Args:
            X: Shaped (rows, inputs).
            weights: Shaped (weights,).
            sample_weight: The weight of each row in the mean.

        Returns:
            The (weights, weights) matrix. It is zero between members, and for an observable's
            coefficients, which change no state.

        Raises:
            ValueError: If a state is not pure, or is too large for memory.
        """
        rows, checked = self.as_rows(X), as_weights(weights, self.num_weights)
        size = self.num_weights
        check_memory(8.0 * size**2, f"A matrix of {size:,} weights", "Ask each member for its own.")
        matrix, by_row = np.zeros((size, size)), as_sample_weight(sample_weight, len(rows))
        for group in fisher_informations(self.groups, rows, by_row):
            indices, blocks = group.blocks(checked)
            matrix[indices[:, :, None], indices[:, None]] = blocks
        return matrix

    def bind(self, X: ArrayLike) -> BoundRows:
        """Prepare rows once, to evaluate them at many weights.

        Args:
            X: Shaped (rows, inputs).

        Returns:
            An object with ``values(weights)``, ``jacobian(weights)`` and ``linearize(weights)``.
        """
        return self.evaluator.bind(self.as_rows(X).copy())  # X may be refilled

    def objective(
        self,
        X: ArrayLike,
        y: ArrayLike,
        loss: Loss = "squared_error",
        sample_weight: ArrayLike | None = None,
        *,
        shots: int | None = None,
    ) -> Objective:
        """Return a callable from weights to the mean loss and its gradient.

        Args:
            X: Shaped (rows, inputs).
            y: One row of targets for each row of ``X``.
            loss: ``"squared_error"``; ``"logistic"``, where outputs are logits and ``y`` is 0/1
                or -1/+1; or ``"softmax"``, where ``y`` holds class indices or probabilities.
                ``"hinge"`` takes ``y`` as ``"logistic"`` does. All but softmax average over outputs
                as well as rows. A callable takes the (rows, outputs) values and ``y``, and returns
                each row's loss, or those and their derivatives.
            sample_weight: The weight of each row in the mean.
            shots: Adds ``variance / shots`` to each squared error, which makes it the error to
                expect with that many shots a circuit. A device's twin adds its own by default.

        Returns:
            The :class:`Objective`.

        Raises:
            ValueError: If there are no rows, or ``y`` does not suit the loss and the outputs.
        """
        rows = self.as_rows(X)
        targets = as_targets(y, loss, len(rows), self.num_outputs, sample_weight)
        if shots is None:
            return Objective(self, rows, targets)
        if loss != "squared_error":
            raise ValueError(
                f"shots needs loss='squared_error', got {loss!r}: only its expected value follows "
                "from the mean and the variance."
            )
        per_circuit = self._variances, as_count(shots, "shots")
        return Objective(self, rows, targets, per_circuit)

    def simulation_cost(self, X: ArrayLike, *, gradient: bool = False) -> SimulationCost:
        """Plan a job on the engine, without running it.

        It includes a :class:`FastEstimator`'s noise, and calls no other estimator.

        Args:
            X: Rows of 0/1, shaped (rows, inputs).
            gradient: Whether the job is one call of an :meth:`objective`, and not :meth:`forward`.

        Returns:
            The plans, time and memory. The plans are kept for the job.

        Raises:
            ValueError: If the job does not fit in memory; the message says how much it needs.
        """
        evaluator = self.evaluator
        if not isinstance(evaluator, EngineEvaluator):
            evaluator = EngineEvaluator(self._simulated, self.num_outputs, self.num_weights)
        return evaluator.simulation_cost(self.as_rows(X), gradient)

    def spectrum(
        self, weights: ArrayLike | None, *, output: int = 0, max_degree: int | None = None
    ) -> FourierSpectrum:
        r"""Return the exact Fourier terms of one output, read from the observable.

        .. math:: \hat f(s) = 2^{-n} \sum_x f(x) \prod_{j \in s} (-1)^{x_j}

        On a :class:`FastEstimator` they include its noise, which damps terms and can add others.
        No other estimator is called; :func:`measured_spectrum` does that.

        Args:
            weights: Shaped (weights,).
            output: Which output.
            max_degree: Leave out the terms of more bits.

        Returns:
            The spectrum, on ``num_inputs`` bits.

        Raises:
            ValueError: If it has real inputs, or a member has too many terms to list.
        """
        if max_degree is not None:
            as_count(max_degree, "max_degree", 0)
        groups = self.groups_feeding(output, simulated=True)
        checked = as_weights(weights, self.num_weights)
        return spectra.fourier_spectrum(groups, checked, output, self.num_inputs, max_degree)

    def coefficient(self, weights: ArrayLike | None, term: Iterable[int], output: int = 0) -> float:
        """Return one exact Fourier coefficient.

        It costs about one row of ``forward`` if each qubit starts from its own bits, as in the
        phase and QRAC embeddings. Other circuits need a truth table, of at most 24 bits.

        Args:
            weights: Shaped (weights,).
            term: The indices of the term's bits.
            output: Which output.

        Returns:
            What ``spectrum(weights)[term]`` would be.

        Raises:
            ValueError: If the term is invalid, or the truth table would be too large.
        """
        bits, checked = as_term(term, self.num_inputs), as_weights(weights, self.num_weights)
        groups = self.groups_feeding(output, simulated=True)
        return spectra.fourier_coefficient(groups, checked, output, bits)

    def pubs(
        self, X: ArrayLike, weights: ArrayLike | None, *, gradient: bool = False
    ) -> list[EstimatorPub]:
        """Return the work of a prediction or a gradient, without running it.

        Args:
            X: Shaped (rows, inputs).
            weights: Shaped (weights,).
            gradient: Whether to include the parameter shifts.

        Returns:
            One logical pub for each group of like members, shaped (Paulis, parameter sets).
        """
        rows, checked = self.as_rows(X), as_weights(weights, self.num_weights)
        logical = PubEvaluator(self.groups, self.num_outputs, self.num_weights, None)
        pubs = [
            pub
            for group in PubRows(logical, rows).bindings
            for pub in group.pubs(checked, gradient)
        ]
        return [EstimatorPub.coerce(pub, self.precision) for pub in pubs]

    def plan(self, X: ArrayLike, weights: ArrayLike | None, *, gradient: bool = False) -> Cost:
        """Return what a prediction or a gradient would cost on its device, without running it.

        Args:
            X: Rows of 0/1, shaped (rows, inputs).
            weights: Shaped (weights,).
            gradient: Whether to include the parameter shifts.

        Returns:
            The :class:`Cost`, without what a journal already holds.

        Raises:
            ValueError: If it is not on a backend, a ``PackingEstimator`` or its twin.
        """
        return self.on_rows(X).cost(as_weights(weights, self.num_weights), gradient)

    def on_rows(self, X: ArrayLike, tolerance: Floats | None = None) -> PubRows:
        """Prepare rows for its device, perhaps with the standard errors that will do.

        :meta private:
        """
        if not self.execution.is_device:
            raise ValueError("Only work on a device has a cost. Call .on(backend) first.")
        return PubRows(cast(PubEvaluator, self.evaluator), self.as_rows(X), tolerance)

    def initial_weights(self, seed: Seed = None) -> Floats:
        """Return uniform random angles and small random coefficients.

        The weights of a trainable QRAC code are 0, which is the fixed code.

        Args:
            seed: An integer or a generator.

        Returns:
            Weights shaped (weights,).
        """
        rng = np.random.default_rng(seed)
        weights = rng.uniform(-np.pi, np.pi, self.num_weights)
        mask = self.observable_mask
        count = int(mask.sum())
        weights[mask] = rng.normal(0, _INITIAL_COEFFICIENT_SPREAD / max(1, count) ** 0.5, count)
        for member in self.members:
            weights[member.weight_slice][member.offset_indices] = 0
        return weights

    def seed_run(self, seed: int | None) -> int:
        """Restart local shot noise for a run.

        Args:
            seed: The run's seed. For None one is drawn; with a journal, a rerun gets the same.

        Returns:
            The seed to use.
        """
        return self.execution.seed_run(seed)

    def groups_feeding(self, output: int, *, simulated: bool = False) -> list[MemberGroup]:
        """Check an output's index, and return the members that add to it.

        :meta private:
        """
        self.require_bits("Fourier analysis")
        if as_count(output, "output", 0) >= self.num_outputs:
            raise ValueError(f"output must be below {self.num_outputs}, got {output}.")
        return groups_feeding(self._simulated if simulated else self.groups, output)


def _batched(values: Floats, batch: tuple[int, ...] | None) -> Floats:
    return values if batch is None else values.reshape(*batch, *values.shape[1:])


def _register_as_estimator_qnn() -> None:
    """Qiskit's EffectiveDimension takes the outputs of any other class for probabilities."""
    networks = sys.modules.get("qiskit_machine_learning.neural_networks")
    if networks is not None and not issubclass(QNN, networks.EstimatorQNN):
        networks.EstimatorQNN.register(QNN)


def check_qnn(qnn: QNN) -> None:
    """Refuse an argument that is no QNN."""
    if not isinstance(qnn, QNN):
        raise TypeError(f"qnn must be a LinearQNN, EnsembleQNN or JuntaQNN, got {qnn!r:.200}.")
