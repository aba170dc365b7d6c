"""The checked rows that every learner takes."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, softmax

from .._utils.arrays import Floats, Indices, Inputs, Seed
from .._utils.bits import distinct_rows
from .._utils.checks import as_bits
from ..engine.cpu.losses import Targets
from ..networks.base import QNN
from ..networks.losses import Loss, targets_for
from ..networks.objective import Objective, as_targets
from .growth.packed import Words, pack_columns
from .splitting import Observations, as_groups, observations, split_rows

_POOR_FIT = 0.1  # the fraction of the variance left unexplained
_FEW_GROUPS, _ENOUGH_HELD_OUT_GROUPS = 20, 50


@dataclass(frozen=True, eq=False)
class Dataset:
    """Rows of bits with their targets. :func:`as_dataset` checks them, and nothing else does.

    Attributes:
        bits: The inputs, shaped (rows, bits); floats for a QNN that has real inputs.
        targets: Shaped (rows, outputs): real values, or probabilities unless ``loss`` is squared.
        weights: Each row's positive weight, at any scale.
        loss: As for ``qnn.objective``.
        groups: Integers that are equal for rows that must stay on one side of a split, or None.
        counts: The weights as the user gave them, which may count observations, or None.
    """

    bits: Inputs
    targets: Floats
    weights: Floats
    loss: Loss = "squared_error"
    groups: Indices | None = None
    counts: Floats | None = None

    def __len__(self) -> int:
        return len(self.bits)

    def take(self, rows: Indices, weights: Floats | None = None) -> "Dataset":
        """Return some of the rows, with a part of their weights if that is given."""
        weights = self.weights[rows] if weights is None else weights
        groups = None if self.groups is None else self.groups[rows]
        counts = None
        if self.counts is not None:
            counts = (self.counts[rows] * (weights / self.weights[rows])).round(6)
        return Dataset(self.bits[rows], self.targets[rows], weights, self.loss, groups, counts)

    def without_copies(self) -> "Dataset":
        """Return one row, with the mean target, for each input of each group."""
        groups = self.observations.groups
        if groups.max() + 1 == len(self) or len(self.merged[0]) == len(self):
            return self
        keys = groups * len(self) + distinct_rows(self.bits)[1]
        _, first, indices = np.unique(keys, return_index=True, return_inverse=True)
        merged = Targets(0, self.targets.T, self.weights).merged(indices, len(first))
        return Dataset(
            self.bits[first], merged.values.T, merged.sample_weight, self.loss, groups[first]
        )

    @cached_property
    def packed(self) -> Words:
        """The bits as :func:`pack_columns` gives them."""
        return pack_columns(self.bits)

    @cached_property
    def levels(self) -> Indices:
        """Each row's level in each column: a run of bits that are exclusive or nested."""
        if self.bits.dtype != np.uint8:
            return np.column_stack([distinct_rows(column[:, None])[1] for column in self.bits.T])
        columns, starts = self.packed[:-1], [0]
        union = columns[:1]
        for bit in range(1, len(columns)):
            if (columns[bit] & union).any() and (columns[bit] & ~columns[bit - 1]).any():
                starts.append(bit)
                union = columns[bit]
            union = union | columns[bit]
        runs = np.split(self.bits, starts[1:], axis=1)
        return np.column_stack([distinct_rows(run)[1] for run in runs])

    @cached_property
    def observations(self) -> Observations:
        """Which rows are independent of each other."""
        levels = self.levels if self.groups is None else self.groups
        return observations(levels, self.targets, self.counts, self.groups)

    @property
    def num_observations(self) -> int:
        """The number of observations that a split can tell apart."""
        groups, counts = self.observations
        return int(groups.max() + 1 + (counts - 1).sum())

    @cached_property
    def effective_size(self) -> float:
        """Kish's effective number of independent observations."""
        (groups, counts), weights = self.observations, self.weights / self.weights.sum()
        return float(1 / (np.bincount(groups, weights / np.sqrt(counts)) ** 2).sum())

    @cached_property
    def merged(self) -> tuple[Inputs, Targets]:
        """The distinct rows, and targets for them that give the same loss."""
        patterns, indices = distinct_rows(self.bits)
        targets = targets_for(self.loss, self.targets, self.weights)
        return patterns, targets.merged(indices, len(patterns))

    @cached_property
    def mean(self) -> Floats:
        """The weighted mean of each target."""
        return np.average(self.targets, axis=0, weights=self.weights)

    def enough_folds(self, num_parts: int, num_rows: int) -> int:
        """Return how many of ``num_parts`` folds hold out ``num_rows`` rows, and many groups."""
        share = max(num_rows / len(self), _ENOUGH_HELD_OUT_GROUPS / self.num_observations)
        return min(num_parts, math.ceil(share * num_parts))

    def within_groups(self, values: Floats) -> Floats:
        """Subtract from (rows, outputs) values the mean of each row's group."""
        groups = self.observations.groups
        sums = np.array([np.bincount(groups, self.weights * column) for column in values.T])
        return values - (sums / np.bincount(groups, self.weights)).T[groups]

    def folds(self, fraction: float, num_splits: int, seed: Seed) -> list["Fold"]:
        """Hold out disjoint parts, as :func:`split_rows` does.

        Raises:
            ValueError: If all rows belong to one group.
        """
        strata = self.targets.argmax(axis=1) if self.loss == "softmax" else self.targets[:, 0]
        splits = split_rows(
            self.observations,
            strata,
            self.weights,
            fraction=fraction,
            num_splits=num_splits,
            seed=seed,
        )
        if not splits:
            raise ValueError(
                f"No rows can be held out for validation, as the {len(self)} row(s) form one "
                "group. Add rows, or pass groups with at least 2 labels."
            )
        return [
            Fold(self.take(train, train_weights), self.take(test, test_weights), test)
            for train, train_weights, test, test_weights in splits
        ]

    def standard_error(self, folds: list["Fold"], values: Floats) -> Floats:
        """Return the standard error of a weighted mean over the folds' held-out rows.

        Args:
            folds: What :meth:`folds` returned.
            values: Shaped (..., held-out rows), fold after fold.
        """
        rows = np.concatenate([fold.rows for fold in folds])
        weights = np.concatenate([fold.test.weights for fold in folds])
        groups, counts = (column[rows] for column in self.observations)
        # The parts of a counted row are independent, and so are the observations within each.
        groups = np.where(counts > 1, len(self) + np.arange(len(rows)), groups)
        factors = weights / weights.sum() / np.sqrt(counts * weights / self.weights[rows])
        centred = values - np.average(values, axis=-1, weights=weights, keepdims=True)
        return np.apply_along_axis(
            lambda row: np.linalg.norm(np.bincount(groups, row)), -1, centred * factors
        )

    def objective(self, qnn: QNN) -> Objective:
        """Return the mean loss of ``qnn`` on these rows, as a function of its weights."""
        return Objective(qnn, *self.merged)

    def predictions(self, outputs: Floats) -> Floats:
        """Turn (rows, outputs) values of a model into estimates of the targets."""
        if self.loss == "squared_error":
            return outputs
        return softmax(outputs, axis=1) if self.loss == "softmax" else expit(outputs)

    def best_constants(self) -> Floats:
        """Return the outputs of the best model that reads no bit."""
        if self.loss == "squared_error":
            return self.mean
        means = np.clip(self.mean, 1e-9, 1 - 1e-9)
        return np.log(means if self.loss == "softmax" else means / (1 - means))

    def residuals_if_poor(self, outputs: Floats) -> Floats | None:
        """Return the weighted residuals of a model's outputs, unless they are small."""
        if self.loss not in ("squared_error", "logistic", "softmax"):  # it estimates no mean
            return None
        weights = self.weights[:, None] / self.weights.mean()
        residuals, centred = self.targets - self.predictions(outputs), self.targets - self.mean
        is_poor = (weights * residuals**2).sum() > _POOR_FIT * (weights * centred**2).sum()
        return weights * residuals if is_poor and np.ptp(self.targets, axis=0).any() else None


@dataclass(frozen=True, eq=False)
class Fold:
    """The two sides of a split, and the indices of the held-out rows in the whole data set."""

    train: Dataset
    test: Dataset
    rows: Indices


def are_few_and_large(num_groups: int, num_rows: int) -> bool:
    """Return whether groups say too little about the error between them, and much within them."""
    return num_groups < _FEW_GROUPS < num_rows / 2


def as_dataset(
    X: ArrayLike | Dataset,
    y: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    *,
    loss: Loss = "squared_error",
    qnn: QNN | None = None,
) -> Dataset:
    """Check a data set, and drop the rows of weight zero.

    Args:
        X: Rows of 0/1 or of the inputs of ``qnn``, or a data set, which is returned as it is.
        y: The targets, as for ``qnn.objective``.
        sample_weight: The weight of each row.
        groups: The group of each row.
        loss: As for ``qnn.objective``.
        qnn: The model whose shape the rows must have, if there is one.

    Raises:
        ValueError: If an argument has the wrong shape or values.
    """
    if isinstance(X, Dataset):
        return X
    if y is None:
        raise ValueError("y must hold a target for each row of X, got None.")
    bits = qnn.as_rows(X) if qnn else as_bits(X)
    num_outputs = qnn.num_outputs if qnn else max((1, *np.shape(y)[1:2]))
    targets = as_targets(y, loss, len(bits), num_outputs, sample_weight)
    numbers = None if groups is None else as_groups(groups, len(bits))
    data = Dataset(bits, targets.values.T, targets.sample_weight, loss, numbers)
    if sample_weight is None:
        return data
    rows = np.flatnonzero(data.weights)
    return replace(data.take(rows), counts=np.asarray(sample_weight, dtype=np.float64)[rows])
