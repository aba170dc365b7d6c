"""From a table as the user gave it to a fitted encoder and QNN."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.base import clone
from sklearn.utils import _safe_indexing

from .._utils.arrays import Floats, Indices
from .._utils.bits import distinct_rows
from ..learning.dataset import Dataset
from ..learning.splitting import replicate_groups
from ..networks.base import QNN
from .encoding.encoder import BitEncoder
from .encoding.scaling import range_for
from .solvers import Fit, Solver, at_least_one_bit

# These models choose their own thresholds from a fine grid.
_CUT_SEARCHERS = ("ensemble", "junta")
_FEWEST_CUTS, _MOST_CUTS, _GRID_BYTES = 19, 255, 2**27
_SPELLING_GAIN = 0.98


@dataclass(frozen=True)
class TrainingTable:
    """A table with its checked targets. The other fields are as in `Dataset`, for all rows."""

    X: Any
    targets: Floats
    loss: str
    weights: Floats
    counts: Floats
    groups: Indices | None

    @property
    def counted(self) -> np.ndarray | None:
        """A mask of the rows that have a weight, or None if all do."""
        return None if self.weights.all() else self.weights > 0

    def encoded(self, encoder: BitEncoder) -> Dataset:
        """Return the rows that have a weight, in a fitted encoder's bits."""
        rows = slice(None) if self.counted is None else self.counted
        table = self.X if self.counted is None else take_rows(self.X, rows)
        bits = at_least_one_bit(encoder.transform(table))
        groups = None if self.groups is None else self.groups[rows]
        if groups is None and (measurements := encoder.measurements(table)):
            groups = replicate_groups(distinct_rows(bits)[1], measurements)
        counts = self.counts[rows] if np.ptp(self.counts[rows]) else None
        relative = self.weights[rows] / self.weights.max()
        return Dataset(bits, self.targets[rows], relative, self.loss, groups, counts)


def encoder_for(given: BitEncoder | None, model: str | QNN, table: TrainingTable) -> BitEncoder:
    """Return a new encoder, with the options that were left open set to suit the model."""
    if not isinstance(given, BitEncoder | None):
        raise TypeError(f"encoder must be a BitEncoder or None, got {given!r}.")
    encoder = BitEncoder() if given is None else clone(given)
    encoder.set_output(transform="default")
    if isinstance(model, QNN) and model.has_reals:
        if encoder.real is None:
            with warnings.catch_warnings(action="ignore"):  # the fit that counts will warn
                trial = clone(encoder).fit(table.X, None, table.counted)
            encoder.real = trial.columns_feeding(model.real_columns)
        if encoder.real_range is None:
            encoder.real_range = range_for(model)
    elif encoder.real is not None and np.size(encoder.real):
        raise ValueError(
            "encoder has real columns, but the model reads only bits. Leave real out, or pass "
            "as model a QNN from LinearQNN.from_circuit."
        )
    if model in _CUT_SEARCHERS and encoder.max_thresholds is None and not encoder.compact:
        cells = math.prod(getattr(table.X, "shape", table.targets.shape))
        encoder.max_thresholds = min(max(_GRID_BYTES // max(1, cells), _FEWEST_CUTS), _MOST_CUTS)
    return encoder


def fit_table(
    table: TrainingTable,
    encoder: BitEncoder,
    model: str | QNN,
    new_solver: Callable[[Dataset, BitEncoder], Solver],
) -> tuple[BitEncoder, Fit]:
    """Fit an encoder and the model. Return the encoder whose bits the solver saw, and the fit."""
    searches_cuts = model in _CUT_SEARCHERS

    def solve(encoder: BitEncoder) -> tuple[Solver, Fit]:
        # Each fold chooses among cuts that never saw the targets, so that nothing leaks.
        encoder.fit(table.X, None if searches_cuts else table.targets, table.counted)
        data = table.encoded(encoder)
        if not isinstance(model, QNN):
            solver = new_solver(data, encoder)
            return solver, getattr(solver, model)()
        _check_shape(model, encoder, data.bits.shape[1], data.targets.shape[1])
        # The QNN may take as reals what the encoder gives as bits.
        solver = new_solver(replace(data, bits=model.as_rows(data.bits)), encoder)
        return solver, solver.given(model)

    solver, fit = solve(encoder)
    has_spellings = any(code.spellings for code in encoder.codes_)
    if has_spellings and fit.validation_error and encoder.case_sensitive is None:
        # Bits for spellings that are mere carelessness would only add noise.
        with warnings.catch_warnings(action="ignore"):
            merged = solve(clone(encoder).set_params(case_sensitive=False))
        if fit.validation_error > _SPELLING_GAIN * (merged[1].validation_error or 0):
            solver, fit = merged
    if not searches_cuts:
        solver.explain_poor_fit(fit, solver.encoder.get_feature_names_out().tolist())
    return solver.encoder, fit


def take_rows(X: Any, rows: np.ndarray | slice) -> Any:
    """Return some rows of any kind of table."""
    return _safe_indexing(X.tocsr() if issparse(X) else X, rows)


def _check_shape(qnn: QNN, encoder: BitEncoder, num_bits: int, num_outputs: int) -> None:
    if qnn.num_inputs != num_bits and qnn.has_reals:
        raise ValueError(
            f"model has {qnn.num_inputs} inputs, but X encodes to {num_bits}: "
            f"{encoder.get_feature_names_out().tolist()!s:.300}. Give it, in the order of the "
            "columns, one real input for each column of numbers and the bits of the others."
        )
    if qnn.num_inputs != num_bits:
        raise ValueError(
            f"model reads {qnn.num_inputs} bits, but X encodes to {num_bits}. Use an embedding of "
            f"{num_bits} bits, or pick some with bits=[...] and num_inputs={num_bits}. "
            "BitEncoder().fit(X).get_feature_names_out() lists the bits."
        )
    if qnn.num_outputs != num_outputs:
        raise ValueError(
            f"model has {qnn.num_outputs} output(s), but y needs {num_outputs}: one for two "
            "classes, and otherwise one for each class or target column."
        )
