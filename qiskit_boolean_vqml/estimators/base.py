"""What the regressor and the classifier share."""

import copy
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Self

import numpy as np
from qiskit.transpiler import PassManager
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._utils.arrays import Floats, Inputs
from .._utils.checks import as_choice, as_count, as_seed
from ..fourier.spectrum import FourierSpectrum
from ..io.documents import write_document
from ..learning.splitting import as_groups
from ..library import EmbeddingLike, as_embedding
from ..networks.base import QNN
from ..networks.execution import ENGINE, Execution, HasExecutionOptions
from ..networks.pubs.evaluator import PubRows
from ..runtime.cost import Cost
from .effects import Explanation, explanation_of
from .encoding.encoder import BitEncoder
from .fitting import TrainingTable, encoder_for, fit_table, take_rows
from .solvers import Solver, at_least_one_bit
from .stability import stabilities
from .stored import store_estimator

MAX_QUBITS, MAX_OUTPUTS = 12, 1000
MAX_TARGET_ENTRIES = 100_000_000
_BLOCK_ROWS = 2**16
_SHARED_BY_CLONES = ("model", "estimator", "pass_manager")


class BooleanEstimator(HasExecutionOptions, BaseEstimator):
    """An encoder and a QNN behind the scikit-learn interface.

    Attributes:
        encoder_: The fitted :class:`BitEncoder`.
        weights_: Their weights.
        output_scale_: With ``output_offset_``, turns each output of ``qnn_`` into the target's
            units, or into a logit.
        link_: A monotone function that then gives the prediction, or None for the identity.
        embedding_: The embedding used, or None for a QNN that was given.
        solver_: The solver used.
        history_: The training loss after each variational step.
        n_iter_: The number of those steps, or 1 if there were none.
        validation_error_: For a convex ensemble, the fraction of the targets' variance left on
            held-out rows, or None where none chose the model. It is slightly optimistic.
    """

    _qnn: QNN
    _execution: Execution = ENGINE  # what the options said when ``_qnn`` was placed

    def __init__(
        self,
        model: str | QNN = "ensemble",
        *,
        embedding: EmbeddingLike = "auto",
        solver: str = "auto",
        max_qubits: int = 8,
        max_iter: int | None = None,
        encoder: BitEncoder | None = None,
        estimator: Any = None,
        pass_manager: PassManager | None = None,
        precision: float | None = None,
        shots: int | None = None,
        seconds: float | None = None,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.model = model
        self.embedding = embedding
        self.solver = solver
        self.max_qubits = max_qubits
        self.max_iter = max_iter
        self.encoder = encoder
        self.estimator = estimator
        self.pass_manager = pass_manager
        self.precision = precision
        self.shots = shots
        self.seconds = seconds
        self.random_state = random_state
        self.n_jobs = n_jobs

    @property
    def qnn_(self) -> QNN:
        """The circuits, placed where the options now say."""
        if (execution := self._current(self._execution)) is not self._execution:
            self._execution, self._qnn = execution, self._qnn.with_execution(execution)
        return self._qnn

    @qnn_.setter
    def qnn_(self, qnn: QNN) -> None:
        self._qnn, self._execution = qnn, self._current(qnn.execution)

    @property
    def feature_importances_(self) -> Floats:
        """Each input column's share of the model's variance; an interaction's is split evenly."""
        if self.__sklearn_is_fitted__() and self.qnn_.has_reals:
            raise AttributeError(
                "feature_importances_ needs a model whose inputs are all bits. For real inputs, "
                "use sklearn.inspection.permutation_importance."
            )
        explanation, totals = self.explain(), np.zeros(self.n_features_in_)
        column_of = dict(zip(explanation.columns, self.encoder_.code_columns_, strict=True))
        for effect in explanation.effects:
            columns = [column_of[name] for name in effect.columns]
            np.add.at(totals, columns, effect.share / len(columns))
        return totals

    def encode(self, X: Any) -> Inputs:
        """Encode a table as ``qnn_`` reads it.

        Args:
            X: Shaped (rows, columns).

        Returns:
            The encoder's (rows, bits), or one zero for each row if it gives none.
        """
        check_is_fitted(self)
        return at_least_one_bit(self.encoder_.transform(X))

    @property
    def spectra_(self) -> tuple[FourierSpectrum, ...]:
        """Each output's Fourier terms: as logits, or in the target's units before ``link_``."""
        return tuple(self._spectra(None))

    @property
    def spectrum_(self) -> FourierSpectrum | tuple[FourierSpectrum, ...]:
        """The only one of ``spectra_``, or all of them if there are several outputs."""
        spectra = self.spectra_
        return spectra[0] if len(spectra) == 1 else spectra

    def on(
        self,
        estimator: Any,
        *,
        pass_manager: PassManager | None = None,
        precision: float | None = None,
        shots: int | None = None,
        seconds: float | None = None,
    ) -> Self:
        """Return a copy whose circuits run elsewhere.

        On a device with no precision and no budget, a prediction spends only the shots that its
        answer needs.

        Args:
            estimator: An Estimator V2, a backend, a ``Session``, a ``Batch``, or None for the
                engine.
            pass_manager: Transpiles the fitted circuits, for an estimator that needs ISA circuits.
            precision: The standard error to ask for each of their Paulis.
            shots: In place of a precision, the most shots that each call spends on a device.
            seconds: The same, in QPU time.

        Returns:
            The copy, which shares what was fitted.
        """
        moved = copy.copy(self)
        moved.estimator, moved.pass_manager, moved.precision = estimator, pass_manager, precision
        moved.shots, moved.seconds = shots, seconds
        if self.__sklearn_is_fitted__():
            execution = Execution(estimator, pass_manager, precision, shots, seconds)
            moved.qnn_ = self._qnn.with_execution(execution)
        return moved

    def plan(self, X: Any) -> Cost:
        """Return what a prediction would cost on its device, without running it.

        Args:
            X: A table, shaped (rows, columns).

        Returns:
            The :class:`Cost`, without what a journal already holds.

        Raises:
            ValueError: If it is not on a backend, a ``PackingEstimator`` or its twin.
        """
        return self._on_device(X).cost(self.weights_, gradient=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model as one JSON file, which :func:`load` reads.

        Args:
            path: The file. If writing fails, one already there is left as it was.
        """
        write_document(path, store_estimator(self))

    def explain(
        self, *, names: Sequence[str] | None = None, max_degree: int | None = None
    ) -> Explanation:
        """Split the model into main effects and interactions of its columns.

        Args:
            names: Names for the columns, in place of the model's own.
            max_degree: Leave out the Fourier terms of more bits.

        Returns:
            The explanation, as from :func:`explain`.
        """
        spectra, encoder = self._spectra(max_degree), self.encoder_
        if not any(encoder.column_bits_):  # the circuit then reads one constant 0
            spectra = [FourierSpectrum(0, {(): spectrum([0])[0]}) for spectrum in spectra]
        spectra, outputs, unit = self._described(spectra)
        return explanation_of(
            spectra,
            encoder.codes_,
            encoder.code_names_ if names is None else names,
            outputs,
            unit,
            encoder.transform,
            getattr(self, "validation_error_", None),
            getattr(self, "_stabilities", None),
        )

    def _described(
        self, spectra: list[FourierSpectrum]
    ) -> tuple[list[FourierSpectrum], list[Any], str]:
        """Return the spectra to explain, their names and their unit."""
        raise NotImplementedError

    def _spectra(self, max_degree: int | None) -> list[FourierSpectrum]:
        check_is_fitted(self)
        units = zip(self.output_scale_.tolist(), self.output_offset_.tolist(), strict=True)
        return [
            self.qnn_.spectrum(self.weights_, output=output, max_degree=max_degree) * scale + offset
            for output, (scale, offset) in enumerate(units)
        ]

    def __sklearn_clone__(self) -> Self:
        """Share the live estimator: a copy would have a budget and a journal of its own."""
        shared = {name: getattr(self, name) for name in _SHARED_BY_CLONES}
        detached = copy.copy(self).set_params(**dict.fromkeys(shared))
        cloned: Self = BaseEstimator.__sklearn_clone__(detached).set_params(**shared)
        return cloned

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_qnn")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _fit(
        self,
        X: Any,
        targets: Floats,
        loss: str,
        weights: Floats,
        counts: Floats,
        groups: Any,
        scale: Floats | float = 1.0,
        offset: Floats | float = 0.0,
    ) -> None:
        """Fit ``targets``, which times ``scale`` plus ``offset`` are in the user's units."""
        model, embedding, solver = self._choices()
        max_qubits = as_count(self.max_qubits, "max_qubits")
        if max_qubits > MAX_QUBITS:
            raise ValueError(f"max_qubits must be at most {MAX_QUBITS}, got {max_qubits}.")
        groups = None if groups is None else as_groups(groups, len(targets))
        table = TrainingTable(X, targets, loss, weights, counts, groups)
        encoder = encoder_for(self.encoder, model, table)
        max_iter = None if self.max_iter is None else as_count(self.max_iter, "max_iter")
        execution = self._current(self._execution)
        new_solver = partial(
            Solver,
            embedding=embedding or "phase",
            is_variational=solver == "variational",
            max_qubits=max_qubits,
            max_iter=max_iter,
            execution=execution,
            seed=execution.seed_run(self._seed()),  # a journal replays only the same run
            n_jobs=self.n_jobs,
        )
        encoder, fit = fit_table(table, encoder, model, new_solver)
        confirmed = stabilities(fit.folds, encoder, fit.link) if fit.folds else None

        # Nothing is stored until here, so that a failed fit leaves the earlier one whole.
        ones = np.ones(targets.shape[1])
        self.encoder_, self.qnn_, self.weights_ = fit.encoder or encoder, fit.qnn, fit.weights
        self.output_scale_ = ones * fit.scale * scale
        self._target_scale = ones * scale
        self.output_offset_ = ones * fit.offset * scale + offset
        self.link_ = fit.link and fit.link.rescaled(
            np.asarray(scale).item(), np.asarray(offset).item()
        )
        self.embedding_, self.solver_ = embedding, solver
        self.history_, self.n_iter_ = fit.history, max(1, len(fit.history) - 1)
        self.validation_error_, self._stabilities = fit.validation_error, confirmed
        self.n_features_in_ = encoder.n_features_in_
        if hasattr(encoder, "feature_names_in_"):
            self.feature_names_in_ = encoder.feature_names_in_
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_

    def _choices(self) -> tuple[str | QNN, str | None, str]:
        """Return the model, the embedding and the solver, with "auto" resolved."""
        model = self.model
        is_auto = isinstance(self.embedding, str) and self.embedding == "auto"
        embedding = None if is_auto else as_embedding(self.embedding).name
        solver = as_choice(self.solver, "solver", ("auto", "convex", "variational"))
        if isinstance(model, QNN):
            embedding = None
        elif not isinstance(model, str) or model not in ("ensemble", "single", "junta"):
            raise ValueError(
                f"model must be 'ensemble', 'single', 'junta' or a QNN, got {model!r:.200}."
            )
        elif is_auto:
            # Width is what limits a single circuit; narrow ones are limited by shots.
            embedding = "qrac" if model == "single" else "phase"
        if solver == "auto":
            solver = "convex" if model in ("ensemble", "junta") else "variational"
        return model, embedding, solver

    def _seed(self) -> int | None:
        state = self.random_state
        if isinstance(state, np.random.RandomState):
            state = int(state.randint(2**31))
        elif not isinstance(state, np.random.Generator | None):
            state = as_count(state, "random_state", 0)
        return as_seed(state)

    def _outputs(self, X: Any) -> Floats:
        """Return the (rows, outputs) values of the circuits, in the user's units."""
        check_is_fitted(self)
        num_rows = len(X) if isinstance(X, list) else (*getattr(X, "shape", ()), 0)[0]
        # An estimator gets all rows at once, so that it can merge equal ones and pack its jobs.
        if num_rows > _BLOCK_ROWS and self.qnn_.execution.is_engine:
            values = np.empty((num_rows, self.qnn_.num_outputs))
            for start in range(0, num_rows, _BLOCK_ROWS):
                rows = slice(start, start + _BLOCK_ROWS)
                values[rows] = self.qnn_.forward(self.encode(take_rows(X, rows)), self.weights_)
        elif self.qnn_.execution.is_device:
            values = self._on_device(X).values(self.weights_)
        else:
            values = self.qnn_.forward(self.encode(X), self.weights_)
        values *= self.output_scale_
        values += self.output_offset_
        return self.link_(values) if self.link_ else values

    def _on_device(self, X: Any) -> PubRows:
        """Prepare rows with the errors that their answers can bear, unless a precision is set."""
        bits, qnn, tolerance = self.encode(X), self.qnn_, None
        execution = qnn.execution
        if execution.is_device and qnn.precision is None and len(bits):
            scores = np.zeros((len(bits), qnn.num_outputs))
            with suppress(ValueError):  # the engine cannot run every circuit that a device can
                scores = (
                    qnn.on(None).forward(bits, self.weights_) * self.output_scale_
                    + self.output_offset_
                )
            if execution.budget or not execution.primitive.settings.has_precision:
                tolerance = self._tolerance(scores, bool(execution.budget))
                tolerance = tolerance / np.maximum(np.abs(self.output_scale_), 1e-100)
        return qnn.on_rows(bits, tolerance)

    def _tolerance(self, scores: Floats, has_budget: bool) -> Floats:
        """Return the standard error that each score can bear, given about what it is."""
        raise NotImplementedError

    def _decisions(self, X: Any, return_std: bool) -> Floats | tuple[Floats, Floats]:
        """Return the outputs, and their standard errors if asked; flat if there is one output."""
        if not return_std:
            return _flat(self._outputs(X))
        check_is_fitted(self)
        rows = (
            self._on_device(X) if self.qnn_.execution.is_device else self.qnn_.bind(self.encode(X))
        )
        values, errors = rows.values_and_errors(self.weights_)
        values, errors = (
            values * self.output_scale_ + self.output_offset_,
            errors * np.abs(self.output_scale_),
        )
        if self.link_:  # the delta method
            values, errors = self.link_(values), errors * self.link_.derivative(values)
        return _flat(values), _flat(errors)


def check_num_outputs(count: int, num_rows: int, what: str) -> None:
    """Refuse more classes or target columns than a fit can handle."""
    limit = min(MAX_OUTPUTS, max(2, MAX_TARGET_ENTRIES // num_rows))
    if count > limit:
        raise ValueError(
            f"y has {count:,} {what}, and the limit for {num_rows:,} rows is {limit:,}. "
            "Check that it is the target and not an identifier, or fit a sample of the rows."
        )


def _flat(values: Floats) -> Floats:
    return values[:, 0] if values.shape[1] == 1 else values
