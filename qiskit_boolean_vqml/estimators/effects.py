"""Main effects and interactions of a model, by column and category names."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pandas as pd

from .._utils.arrays import Bits, Floats
from .._utils.checks import as_count
from ..fourier.spectrum import FourierSpectrum
from .anova import Part, decompose, levels_of
from .encoding.column_code import ColumnCode

MAX_CELLS = 2**22
_NEGLIGIBLE_SHARE = 1e-12
_SMALL_STEP = 0.05
_STABLE = 0.95


@dataclass(frozen=True, eq=False)
class Effect:
    """What a set of columns adds to the model beyond the effects of its subsets.

    Attributes:
        columns: One name for a main effect, several for an interaction.
        share: The fraction of the model's variance that it accounts for.
        stability: The confidence, from 0 to 1, that it lowers the error on held-out rows; None if
            no validation chose the model.
    """

    columns: tuple[str, ...]
    share: float
    stability: float | None
    _part: Part = field(repr=False)
    _codes: tuple[ColumnCode, ...] = field(repr=False)
    _outputs: tuple[Any, ...] = field(repr=False)

    @property
    def is_stable(self) -> bool:
        """False if ``stability`` is below 0.95."""
        return self.stability is None or self.stability >= _STABLE

    def table(self) -> pd.DataFrame:
        """Tabulate the amount that it adds.

        Returns:
            A row for each combination of the columns' levels, and a column for each output.

        Raises:
            ValueError: If that is more than 4,194,304 cells.
        """
        if self._num_cells > MAX_CELLS:
            raise ValueError(
                f"The table of {self.columns} would have {self._num_cells:,} cells, and the limit "
                f"is {MAX_CELLS:,}. Evaluate the model on the rows of interest instead."
            )
        values = self._part.table().reshape(-1, len(self._outputs))
        pairs = zip(self._codes, self.columns, strict=True)
        levels = [code.level_names(name) for code, name in pairs]
        index = pd.MultiIndex.from_product(levels, names=self.columns)
        flat_index = index if len(self.columns) > 1 else index.get_level_values(0)
        return pd.DataFrame(values, index=flat_index, columns=list(self._outputs))

    def to_dict(self) -> dict[str, Any]:
        """Describe it in plain values.

        Returns:
            Its ``columns``, ``share`` and ``stability``, and the case that sums it up best:
            ``where`` that is, and what it ``adds`` to which ``output``.
        """
        summary = {"columns": list(self.columns), "share": self.share, "stability": self.stability}
        if self._num_cells > MAX_CELLS:
            return {**summary, "where": None, "output": None, "adds": None}
        values, codes = self._part.table(), list(self._codes)
        for axis, code in enumerate(self._codes):
            values, codes[axis] = _with_wide_intervals(values, axis, code)
        # The variance that "these levels against all others" explains is the value squared times
        # each level's odds. By frequency alone, a common level would lose to those it differs from.
        frequencies = [np.array(code.frequencies) for code in codes]
        odds = reduce(np.multiply.outer, [p / np.maximum(1 - p, 1e-12) for p in frequencies])
        variances = values**2 * odds[..., None]
        # Among equals the last, so that a 0/1 column is described by its 1.
        cell = np.argwhere(variances >= variances.max() * (1 - 1e-9))[-1]
        cases = zip(codes, self.columns, cell[:-1], strict=True)
        where = [code.level_names(name)[level] for code, name, level in cases]
        output, adds = self._outputs[cell[-1]], float(values[tuple(cell)])
        return {**summary, "where": where, "output": output, "adds": adds}

    @property
    def _num_cells(self) -> int:
        return math.prod(code.num_levels for code in self._codes) * len(self._outputs)


def _with_wide_intervals(values: Floats, axis: int, code: ColumnCode) -> tuple[Floats, ColumnCode]:
    """Drop the thresholds at which little changes, so that a step is named by its own cut."""
    intervals = np.moveaxis(values, axis, 0)[: code.num_intervals]
    steps = np.abs(np.diff(intervals, axis=0)).max(axis=tuple(range(1, values.ndim)), initial=0)
    cuts = np.flatnonzero(steps > _SMALL_STEP * steps.max(initial=0))
    if not len(cuts):
        return values, code
    starts = [0, *(cuts + 1), *range(code.num_intervals, code.num_levels)]
    frequencies = np.maximum(code.frequencies, _NEGLIGIBLE_SHARE)
    totals = np.add.reduceat(frequencies, starts)
    means = np.add.reduceat(np.moveaxis(values, axis, -1) * frequencies, starts, axis=-1) / totals
    thresholds = tuple(code.thresholds[cut] for cut in cuts)
    return np.moveaxis(means, -1, axis), replace(
        code, thresholds=thresholds, frequencies=tuple(totals)
    )


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    r"""A model's output, split into its mean and the effects of sets of columns.

    .. math:: f(x) = \mu + \sum_{S} f_S(x_S),

    the functional ANOVA, in which each effect averages to zero over each of its columns.
    ``explanation["a"]`` and ``explanation["a", "b"]`` give one :class:`Effect`.

    Attributes:
        columns: The input columns' names.
        outputs: The outputs' names: classes, or ``"prediction"``.
        unit: What the effects are added to.
        mean: Each output's mean.
        effects: Every effect that is not zero, the largest share first.
        validation_score: The fraction of the targets' variance explained on held-out rows (of
            probabilities, for classes), or None if no validation chose the model.
    """

    columns: tuple[str, ...]
    outputs: tuple[Any, ...]
    unit: str
    mean: Floats
    effects: tuple[Effect, ...]
    validation_score: float | None
    _parts: Sequence[Part]
    _codes: Sequence[ColumnCode]
    _encode: Callable[[Any], Bits]

    @property
    def main_effects(self) -> tuple[Effect, ...]:
        """The effects of single columns."""
        return tuple(effect for effect in self.effects if len(effect.columns) == 1)

    @property
    def interactions(self) -> tuple[Effect, ...]:
        """The effects of two or more columns."""
        return tuple(effect for effect in self.effects if len(effect.columns) > 1)

    @property
    def influences(self) -> pd.Series:
        """For each column, the summed share of the effects that involve it; largest first."""
        totals = dict.fromkeys(self.columns, 0.0)
        for effect in self.effects:
            for column in effect.columns:
                totals[column] += effect.share
        influences = pd.Series(totals, name="influence", dtype=float)
        return influences.sort_values(ascending=False, kind="stable")

    def pair_strengths(self, columns: Sequence[str] | None = None) -> pd.DataFrame:
        """Sum the shares of the effects that involve both of each two columns.

        Args:
            columns: The columns' names; by default all.

        Returns:
            A symmetric table.
        """
        names = list(self.columns if columns is None else self._known(columns))
        index_of = {name: index for index, name in enumerate(names)}
        totals = np.zeros((len(names), len(names)))
        for effect in self.interactions:
            indices = [index_of[name] for name in effect.columns if name in index_of]
            totals[np.ix_(indices, indices)] += effect.share
        np.fill_diagonal(totals, 0.0)
        return pd.DataFrame(totals, index=names, columns=names)

    def contributions(self, X: Any) -> pd.DataFrame:
        r"""Return what each column adds to each row's output: its exact Shapley value.

        .. math:: \phi_j(x) = \sum_{S \ni j} f_S(x_S) / |S|

        Args:
            X: Rows as the model takes them.

        Returns:
            A row for each of ``X``, which with ``mean`` adds up to the output. With several
            outputs, the columns are labelled by output and then by name.
        """
        bits = self._encode(X)
        levels = levels_of(bits, self._codes, self._parts)
        totals = np.zeros((len(self.columns), len(bits), len(self.outputs)))
        for part in self._parts:
            totals[list(part.columns)] += part.values(levels) / len(part.columns)
        names = pd.MultiIndex.from_product([self.outputs, self.columns])
        return pd.DataFrame(
            totals.transpose(1, 2, 0).reshape(len(bits), len(names)),
            index=X.index if isinstance(X, pd.DataFrame) else None,
            columns=names if len(self.outputs) > 1 else list(self.columns),
        )

    def to_dict(self, top: int = 10) -> dict[str, Any]:
        """Sum it up in plain values, leaving out unstable effects.

        Args:
            top: The most influences, main effects and interactions to list.

        Returns:
            Those three lists, the ``unit``, the ``validation_score`` and the number ``unstable``.
        """
        top = as_count(top, "top")
        return {
            "unit": self.unit,
            "validation_score": self.validation_score,
            "influences": self.stable.influences.head(top).to_dict(),
            "main_effects": [effect.to_dict() for effect in self.stable.main_effects[:top]],
            "interactions": [effect.to_dict() for effect in self.stable.interactions[:top]],
            "unstable": len(self.effects) - len(self.stable.effects),
        }

    def summary(self, top: int = 10) -> str:
        """Sum it up in text, leaving out unstable effects.

        Args:
            top: The most influences, main effects and interactions to list.

        Returns:
            The text.
        """
        top, stable, lines = as_count(top, "top"), self.stable, []
        if not self.effects:
            return "The model is constant: no column changes its output."
        if self.validation_score is None:
            lines += ["No held-out rows have checked these effects.", ""]
        else:
            lines += [f"Validation score (R2 on held-out rows): {self.validation_score:.3f}", ""]
        if stable.effects:
            influences = stable.influences.head(top).items()
            lines += ["Influence (share of the model's variance that involves the column)"]
            lines += [f"{share:7.1%}  {name}" for name, share in influences if share]
            lines += ["", self.describe("Main effects", stable.main_effects[:top])]
            lines += ["", self.describe("Interactions", stable.interactions[:top]), ""]
        if unstable := [effect.share for effect in self.effects if not effect.is_stable]:
            lines.append(
                f"Left out: {len(unstable):,} effect(s), with {sum(unstable):.1%} of the model's "
                "variance, that held-out rows do not confirm."
            )
        return "\n".join(lines).rstrip()

    @cached_property
    def stable(self) -> "Explanation":
        """The same explanation without its unstable effects."""
        return replace(self, effects=tuple(effect for effect in self.effects if effect.is_stable))

    def describe(self, title: str, effects: Sequence[Effect]) -> str:
        """List effects, each with its most telling case.

        Args:
            title: The list's heading.
            effects: Some of ``effects``.

        Returns:
            The text.
        """
        if not effects:
            return f"{title}: none"
        stability = "" if effects[0].stability is None else "stability; "
        legend = f"share of the variance; {stability}what one case adds to the {self.unit}"
        lines = [f"{title} ({legend})"]
        for effect in effects:
            cell, numbers = effect.to_dict(), f"{effect.share:7.1%}"
            numbers += "" if effect.stability is None else f"  {effect.stability:4.2f}"
            if cell["where"] is None:
                lines.append(f"{numbers}  {'':10}  {' & '.join(effect.columns)}")
                continue
            output = f"  (for {cell['output']})" if len(self.outputs) > 1 else ""
            case = " & ".join(cell["where"])
            lines.append(f"{numbers}  {cell['adds']:+10.4g}  {case}{output}")
        return "\n".join(lines)

    def __getitem__(self, columns: str | Sequence[str]) -> Effect:
        wanted = set(self._known(columns))
        for effect in self.effects:
            if set(effect.columns) == wanted:
                return effect
        raise KeyError(f"The effect of {sorted(wanted)} is zero; see `effects` for the others.")

    def _known(self, columns: str | Sequence[str]) -> list[str]:
        names = [columns] if isinstance(columns, str) else list(columns)
        if unknown := [name for name in names if name not in self.columns]:
            raise KeyError(f"{unknown} are not among the columns {self.columns!r:.200}.")
        return names

    def __repr__(self) -> str:
        return self.summary()


def explanation_of(
    spectra: Sequence[FourierSpectrum],
    codes: Sequence[ColumnCode],
    names: Sequence[str],
    outputs: Sequence[Any],
    unit: str,
    encode: Callable[[Any], Bits],
    validation_error: float | None = None,
    stabilities: Mapping[tuple[int, ...], float] | None = None,
) -> Explanation:
    """Return the explanation of one spectrum for each output, on the bits of these codes."""
    columns = tuple(map(str, names))
    if len(columns) != len(codes) or len(set(columns)) != len(codes):
        raise ValueError(f"names must be {len(codes)} different names, got {columns!r:.200}.")
    mean, parts = decompose(spectra, codes)
    total = sum(part.variance for part in parts)
    # Terms that cancel on every code that can occur leave rounding errors behind.
    floor = _NEGLIGIBLE_SHARE * max(total, sum(spectrum.variance for spectrum in spectra))
    effects = tuple(
        Effect(
            tuple([columns[i] for i in part.columns]),
            part.variance / total,
            None if stabilities is None else stabilities.get(part.columns, 0.0),
            part,
            tuple([codes[i] for i in part.columns]),
            tuple(outputs),
        )
        for part in sorted(parts, key=lambda part: (-part.variance, part.columns))
        if part.variance > floor
    )
    score = None if validation_error is None else 1 - validation_error
    return Explanation(columns, tuple(outputs), unit, mean, effects, score, parts, codes, encode)
