"""From encoded rows to a QNN and its weights, for each model and solver of the estimators."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .._utils.arrays import Floats, Indices, Inputs
from ..fourier.spectrum import FourierSpectrum
from ..learning.convex.feature_space import TooManyFeaturesError, pauli_form
from ..learning.convex.fit import fit_convex
from ..learning.convex.linear_fits import fit_linear
from ..learning.dataset import Dataset
from ..learning.expressivity.unreachable import warn_unreachable
from ..learning.growth.grow import FoldModel, Growth, grow_polynomials
from ..learning.growth.truth_tables import tabulated_spectra
from ..learning.growth.variational_members import variational_ensemble
from ..learning.juntas.learn import learn_junta
from ..learning.link import Link
from ..learning.synthesis.synthesize import synthesize
from ..learning.training.runs import TrainingResult
from ..learning.training.train import train
from ..library import default_ansatz, make_embedding
from ..networks.base import QNN
from ..networks.execution import Execution
from ..networks.linear import LinearQNN
from ..networks.observables import TrainableObservable
from .encoding.encoder import BitEncoder

_RIDGE_GRID = (1e-1, 1e-2, 1e-3, 1e-5, 1e-8)
_MAX_SEARCHED_FEATURES, _MAX_SEARCHED_ENTRIES = 2500, 2**27
_MIN_ROWS_TO_SIZE_JUNTA = 5
_MIN_ROWS_TO_VALIDATE = 20
_PATIENCE = 50
_TWIN_STEPS = 30
_MEMBER_QUBITS = 6  # wider members would be fewer, but noisier on a device
_MAX_DEEP_QUBITS = 6
_RIDGE_ROUNDS, _RIDGE_STEPS = 3, 35


class Fit(NamedTuple):
    """A fitted model: ``link(qnn.forward(bits, weights) * scale + offset)`` is its output.

    Attributes:
        encoder: What gives ``bits``, if that is the solver's encoder less its unused thresholds.
        folds: The models that validation scored. They read the bits of the solver's encoder, and
            their outputs, too, go through ``link``.
    """

    qnn: QNN
    weights: Floats
    history: tuple[float, ...] = ()
    validation_error: float | None = None
    scale: Floats | float = 1.0
    offset: Floats | float = 0.0
    link: Link | None = None
    encoder: BitEncoder | None = None
    folds: tuple[FoldModel, ...] = ()


@dataclass(frozen=True)
class Solver:
    """The checked options of an estimator, and the rows to fit with them."""

    data: Dataset
    encoder: BitEncoder
    embedding: str
    is_variational: bool
    max_qubits: int
    max_iter: int | None
    execution: Execution
    seed: int
    n_jobs: int | None

    def ensemble(self) -> Fit:
        """Grow a polynomial, and either synthesise it or train members on its interactions."""
        rng = np.random.default_rng(self.seed)
        spectra, growth, encoder, data = self._grown(rng)
        exclusive = encoder.exclusive_groups_
        qnn: QNN
        if not self.is_variational:
            width = max(min(self.max_qubits, _MEMBER_QUBITS), *(part.degree for part in spectra))
            qnn, weights = synthesize(
                spectra, embedding=self.embedding, max_qubits=width, exclusive=exclusive
            )
            return Fit(
                self._placed(qnn),
                weights,
                (),
                growth.validation_error,
                link=growth.link,
                encoder=encoder,
                folds=growth.folds,
            )
        qnn, start, factors = variational_ensemble(spectra, self.embedding, exclusive, rng)
        qnn = self._placed(qnn)
        # Validation has already shown how closely these rows can be fitted without harm.
        patterns, targets = data.merged
        scores = np.column_stack([spectrum(patterns) for spectrum in spectra])
        enough, gradients = targets.loss_and_cotangent(scores)
        result = self._train_down_to(qnn, data, start, enough)
        history, fall = result.history, abs((gradients * scores).sum())
        for rounds_left in range(_RIDGE_ROUNDS, 0, -1):
            # At a ridge optimum the loss falls along the weights as fast as the penalty rises.
            norm = factors @ result.weights**2
            l2 = factors * (fall / (2 * norm) if norm else 0.0)
            steps = _RIDGE_STEPS
            if self.max_iter is not None:
                steps = (self.max_iter - len(history) + 1) // rounds_left
            result = self._train(qnn, data, initial_weights=result.weights, l2=l2, max_iter=steps)
            history += result.history[1:]
        return Fit(qnn, result.weights, history, encoder=encoder, folds=growth.folds)

    def single(self) -> Fit:
        """Fit one circuit that embeds every bit."""
        embedding = make_embedding(self.embedding, self.data.bits.shape[1])
        width, num_outputs = embedding.num_qubits, self.data.targets.shape[1]
        observable = TrainableObservable.diagonal(width, num_outputs)
        # Wide circuits stay cheap to simulate only while they are shallow.
        reps = 2 * width if width <= _MAX_DEEP_QUBITS else 1
        return self.given(LinearQNN(embedding, default_ansatz(width, reps), observable))

    def junta(self) -> Fit:
        """Select a few bits, and fit the table of their values."""
        rows = replace(self.data, loss="squared_error").without_copies()
        can_validate = (
            rows.num_observations > 1 and rows.observations.counts.sum() >= _MIN_ROWS_TO_SIZE_JUNTA
        )
        junta = learn_junta(
            rows,
            k=None if can_validate else 1,
            embedding=self.embedding,
            seed=self.seed,
            max_k=self.max_qubits,
            n_jobs=self.n_jobs,
        )
        encoder, kept, data = self._pruned(np.array(junta.bits))
        qnn = junta.qnn.with_bits(np.searchsorted(kept, junta.qnn.bits), data.bits.shape[1])
        if data.loss == "squared_error":
            return Fit(self._placed(qnn), junta.weights, encoder=encoder)
        # This is a normal prior of deviation 3 on the logit of each pattern of the bits. Each
        # output's first weight is its constant, left free so that unseen patterns get a mean logit.
        start = np.zeros(junta.qnn.num_weights)
        l2 = np.full(len(start), 2**junta.k / (18 * rows.effective_size))
        l2[:: len(start) // junta.qnn.num_outputs] = 0
        result = self._train(qnn, data, initial_weights=start, l2=l2)
        return Fit(self._placed(qnn), result.weights, result.history, encoder=encoder)

    def given(self, qnn: QNN) -> Fit:
        """Fit a model whose circuits are already chosen."""
        qnn = self._placed(qnn)
        if not self.is_variational:
            return self._convex(qnn)
        if not qnn.observable_mask.any():
            return self._fixed_observable(qnn)
        result = self._train_with_validation(qnn, self.data)
        return Fit(qnn, result.weights, result.history)

    def explain_poor_fit(self, fit: Fit, bit_names: list[str]) -> None:
        """Warn if much is left unexplained because the circuits cannot reach the terms needed."""
        if fit.qnn.has_reals:
            return
        bits = self.data.bits
        scores = fit.qnn.on(None).forward(bits, fit.weights) * fit.scale + fit.offset
        if (residuals := self.data.residuals_if_poor(scores)) is not None:
            warn_unreachable(fit.qnn, bits, residuals, bit_names=bit_names)

    def _grown(
        self, rng: np.random.Generator
    ) -> tuple[list[FourierSpectrum], Growth, BitEncoder, Dataset]:
        """Return each output's spectrum, how it grew, and the encoder and rows of its bits."""
        exact = tabulated_spectra(self.data, self.max_qubits)
        if exact and self.data.loss == "squared_error":
            return exact, Growth([]), self.encoder, self.data
        growth = grow_polynomials(
            self.data,
            max_degree=self.max_qubits,
            ordered=self.encoder.ordered_groups_,
            with_link=not self.is_variational,
            seed=rng,
            n_jobs=self.n_jobs,
        )
        steps = np.concatenate([part.rules for part in growth.polynomials])
        encoder, kept, data = self._pruned(steps // 3)
        spectra = [
            part.renumbered(kept).spectrum(data.bits.shape[1]) for part in growth.polynomials
        ]
        # Logits need only the right sign, which often takes far fewer terms, as for a majority.
        if exact:
            chances = data.predictions(np.column_stack([part(data.bits) for part in spectra]))
            if np.abs(chances - data.targets).max() >= 0.5:
                return exact, Growth([]), self.encoder, self.data
        return spectra, growth, encoder, data

    def _pruned(self, used_bits: Indices) -> tuple[BitEncoder, Indices, Dataset]:
        """Drop the unused thresholds; return the encoder, the bits that it keeps, and the rows."""
        encoder, kept = self.encoder.keeping(used_bits)
        return encoder, kept, replace(self.data, bits=at_least_one_bit(self.data.bits[:, kept]))

    def _placed(self, qnn: QNN) -> QNN:
        """A QNN that was given stays where it is, unless the options name a place."""
        is_default = self.execution.is_for(None, None, None)
        return qnn if is_default else qnn.with_execution(self.execution)

    def _train(self, qnn: QNN, data: Dataset, **options: Any) -> TrainingResult:
        options = {"max_iter": self.max_iter, "diagnose": False, **options}
        return train(qnn, data, seed=self.seed, **options)

    def _train_down_to(
        self, qnn: QNN, data: Dataset, start: Floats, enough: float, **options: Any
    ) -> TrainingResult:
        def stop_when_enough(_weights: Floats, loss: float) -> None:
            if loss <= enough:
                raise StopIteration

        return self._train(qnn, data, initial_weights=start, callback=stop_when_enough, **options)

    def _train_with_validation(self, qnn: QNN, data: Dataset) -> TrainingResult:
        """Find the training loss at which overfitting begins, and go down to it on all rows."""
        if not qnn.execution.is_twin:
            return self._validated(qnn, data, [0, 1])
        # Its steps cost far more, so it only adapts an ideal fit, whose small weights suit shots.
        ideal = self._validated(qnn.on(None), data, [1])
        steps = _TWIN_STEPS if self.max_iter is None else min(_TWIN_STEPS, self.max_iter)
        l2 = qnn.observable_mask / data.effective_size
        tuned = self._train(qnn, data, initial_weights=ideal.weights, l2=l2, max_iter=steps)
        return replace(tuned, history=ideal.history + tuned.history[1:])

    def _validated(self, qnn: QNN, data: Dataset, penalties: list[int]) -> TrainingResult:
        """Do that with the best of some ridge penalties, in units of one observation."""
        if not qnn.execution.is_engine or data.num_observations < _MIN_ROWS_TO_VALIDATE:
            return self._train(qnn, data)
        training, held_out = self._split(data)
        runs = [
            (self._train(qnn, training, l2=l2, validation=held_out, patience=_PATIENCE), l2)
            for l2 in np.outer(penalties, qnn.observable_mask / data.effective_size)
        ]
        first, l2 = min(runs, key=lambda run: min(run[0].validation_history))
        steps = int(np.argmin(first.validation_history))
        if self.max_iter is not None:
            steps = min(steps, self.max_iter - len(first.history) + 1)
        second = self._train_down_to(qnn, data, first.weights, first.loss, l2=l2, max_iter=steps)
        return replace(second, history=first.history + second.history[1:])

    def _fixed_observable(self, qnn: QNN) -> Fit:
        """Train towards targets within [-1, 1], then fit each output's scale and offset."""
        data = self.data
        centred = data.targets - data.mean
        reach = np.abs(centred).max(axis=0)
        bounded = replace(data, targets=centred / np.where(reach, reach, 1), loss="squared_error")
        result = self._train_with_validation(qnn, bounded)
        patterns, targets = replace(data, loss=str(data.loss).replace("softmax", "logistic")).merged
        lines = []
        for output, values in enumerate(qnn.forward(patterns, result.weights).T):
            column = targets._replace(values=targets.values[[output]])
            line = fit_linear(values[:, None].__getitem__, 1, column, 0.0, 1e-3 / len(data))
            lines.append([part.item() for part in line])
        scale, offset = np.array(lines).T
        return Fit(qnn, result.weights, result.history, None, scale, offset)

    def _convex(self, qnn: QNN) -> Fit:
        """Choose the degree and the ridge penalty on held-out rows, and fit on all."""
        few_rows = self.data.num_observations < _MIN_ROWS_TO_VALIDATE
        training, held_out = (self.data,) * 2 if few_rows else self._split(self.data)
        errors: dict[tuple[int, float], float] = {}
        for degree in _affordable_degrees(qnn, len(self.data.bits)):
            previous = np.inf
            for l2 in _RIDGE_GRID:
                result = fit_convex(qnn.on(None), training, l2=l2, max_degree=degree)
                scores = result.qnn.forward(held_out.bits, result.weights)
                squares = (held_out.predictions(scores) - held_out.targets) ** 2
                errors[degree, l2] = np.average(squares.sum(axis=1), weights=held_out.weights)
                if errors[degree, l2] > previous:
                    break
                previous = errors[degree, l2]
        least = min(errors.values())
        degree, l2 = next(key for key, error in errors.items() if error <= 1.01 * least)
        result = fit_convex(qnn, self.data, l2=l2, max_degree=degree)
        return Fit(result.qnn, result.weights)

    def _split(self, data: Dataset) -> tuple[Dataset, Dataset]:
        (fold,) = data.folds(0.2, 1, self.seed)
        return fold.train, fold.test


def at_least_one_bit(bits: Inputs) -> Inputs:
    """Return the bits, or a column of zeros if there are none, since a circuit needs an input."""
    return bits if bits.shape[1] else np.zeros((len(bits), 1), dtype=np.uint8)


def _affordable_degrees(qnn: QNN, num_rows: int) -> list[int]:
    """Return the degrees that add features, for as long as a fit takes seconds."""

    def count(degree: int) -> int:
        return sum(len(member.measured.letters) for member in pauli_form(qnn, degree).members)

    limit = min(_MAX_SEARCHED_FEATURES * len(qnn.members), _MAX_SEARCHED_ENTRIES // num_rows)
    degrees, size = [1], count(1)
    for degree in range(2, qnn.num_qubits + 1):
        try:
            previous, size = size, count(degree)
        except TooManyFeaturesError:
            break
        if size == previous or size > limit:
            break
        degrees.append(degree)
    return degrees
