"""Main effects and interactions of a model, by column and category names."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from .._utils.arrays import Floats
from .._utils.checks import as_count
from ..fourier.spectrum import FourierSpectrum
from .anova import Part, decompose
from .base import BooleanEstimator
from .encoding.column_code import ColumnCode, bit_code

MAX_CELLS = 2**22
_NEGLIGIBLE_SHARE = 1e-12
_SMALL_STEP = 0.05


@dataclass(frozen=True, eq=False)
class Effect:
    """What a set of columns adds to the model beyond the effects of its subsets.

    Attributes:
        columns: One name for a main effect, several for an interaction.
        share: The fraction of the model's variance that it accounts for.
    """

    columns: tuple[str, ...]
    share: float
    _part: Part = field(repr=False)
    _codes: tuple[ColumnCode, ...] = field(repr=False)
    _outputs: tuple[Any, ...] = field(repr=False)

    def table(self) -> pd.DataFrame:
        """Return the amount added to each output, for each combination of the columns' levels."""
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
        """Return the columns, the share, and the case that sums up the effect best."""
        summary = {"columns": list(self.columns), "share": self.share}
        if self._num_cells > MAX_CELLS:
            return {**summary, "where": None, "output": None, "adds": None}
        values, codes = self._part.table(), list(self._codes)
        for axis, code in enumerate(self._codes):
            values, codes[axis] = _with_wide_intervals(values, axis, code)
        # The variance that "these levels against all others" explains is the value squared times
        # each level's odds. By frequency alone, a common level would lose to those it differs from.
        shares = [np.array(code.shares) for code in codes]
        odds = reduce(np.multiply.outer, [own / np.maximum(1 - own, 1e-12) for own in shares])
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
    shares = np.maximum(code.shares, _NEGLIGIBLE_SHARE)
    totals = np.add.reduceat(shares, starts)
    means = np.add.reduceat(np.moveaxis(values, axis, -1) * shares, starts, axis=-1) / totals
    thresholds = tuple(code.thresholds[cut] for cut in cuts)
    return np.moveaxis(means, -1, axis), replace(code, thresholds=thresholds, shares=tuple(totals))


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """A model's output, split into its mean and the effects of sets of columns.

    ``explanation["a"]`` and ``explanation["a", "b"]`` give one :class:`Effect`.

    Attributes:
        columns: The input columns' names.
        outputs: The outputs' names: classes, or ``"prediction"``.
        unit: What the effects are added to.
        mean: Each output's mean.
        effects: Every effect that is not zero, the largest share first.
    """

    columns: tuple[str, ...]
    outputs: tuple[Any, ...]
    unit: str
    mean: Floats
    effects: tuple[Effect, ...]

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
        """Return, for each two columns, the summed share of the effects that involve both."""
        names = list(self.columns if columns is None else self._known(columns))
        places = {name: place for place, name in enumerate(names)}
        totals = np.zeros((len(names), len(names)))
        for effect in self.interactions:
            own = [places[name] for name in effect.columns if name in places]
            totals[np.ix_(own, own)] += effect.share
        np.fill_diagonal(totals, 0.0)
        return pd.DataFrame(totals, index=names, columns=names)

    def to_dict(self, top: int = 10) -> dict[str, Any]:
        """Return the ``top`` influences, main effects and interactions as plain values."""
        top = as_count(top, "top")
        return {
            "unit": self.unit,
            "influences": self.influences.head(top).to_dict(),
            "main_effects": [effect.to_dict() for effect in self.main_effects[:top]],
            "interactions": [effect.to_dict() for effect in self.interactions[:top]],
        }

    def summary(self, top: int = 10) -> str:
        """Return the ``top`` influences, main effects and interactions as text."""
        if not self.effects:
            return "The model is constant: no column changes its output."
        influences = self.influences.head(as_count(top, "top"))
        lines = ["Influence (share of the model's variance that involves the column)"]
        lines += [f"{share:7.1%}  {name}" for name, share in influences.items() if share]
        for title, effects in (
            ("Main effects", self.main_effects),
            ("Interactions", self.interactions),
        ):
            lines += ["", self.describe(title, effects[:top])]
        return "\n".join(lines)

    def describe(self, title: str, effects: Sequence[Effect]) -> str:
        """Return a titled list of effects, each with its most telling cell."""
        if not effects:
            return f"{title}: none"
        lines = [f"{title} (share of the variance; what one case adds to the {self.unit})"]
        for effect in effects:
            cell = effect.to_dict()
            if cell["where"] is None:
                lines.append(f"{effect.share:7.1%}  {'':10}  {' & '.join(effect.columns)}")
                continue
            output = f"  (for {cell['output']})" if len(self.outputs) > 1 else ""
            case = " & ".join(cell["where"])
            lines.append(f"{effect.share:7.1%}  {cell['adds']:+10.4g}  {case}{output}")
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


def explain(
    model: Any, *, names: Sequence[str] | None = None, max_degree: int | None = None
) -> Explanation:
    """Split a model into main effects and interactions of its columns.

    The split is exact, and depends only on the model's values at codes that can occur. Columns are
    treated as independent, with their training frequencies (one half for a spectrum's bits).

    Args:
        model: A fitted ``BooleanClassifier`` or ``BooleanRegressor``, or a ``FourierSpectrum``.
        names: Names for the columns, in place of the model's own.
        max_degree: Leave out the Fourier terms of more bits, for a model with too many to list.

    Example:
        >>> explain(FourierSpectrum(3, {(0,): 1.0, (1, 2): 2.0}), names=["a", "b", "c"]).effects
        (Effect(columns=('b', 'c'), share=0.8), Effect(columns=('a',), share=0.2))
    """
    if isinstance(model, FourierSpectrum):
        codes = (bit_code(0.5),) * model.num_bits
        own_names = [f"x{bit}" for bit in range(model.num_bits)]
        spectra, outputs, unit = [model.truncate(max_degree)], ["value"], "value"
    elif isinstance(model, BooleanEstimator):
        check_is_fitted(model)
        codes, own_names = model.encoder_.codes_, model.encoder_.code_names_
        units = zip(model.output_scale_.tolist(), model.output_offset_.tolist(), strict=True)
        spectra = [
            model.qnn_.spectrum(model.weights_, output=i, max_degree=max_degree) * scale + offset
            for i, (scale, offset) in enumerate(units)
        ]
        if not any(model.encoder_.column_bits_):  # the circuit then reads one constant 0
            spectra = [FourierSpectrum(0, {(): spectrum([0])[0]}) for spectrum in spectra]
        outputs, unit = output_names(model)
    else:
        raise TypeError(
            "model must be a BooleanClassifier, a BooleanRegressor or a FourierSpectrum, got "
            f"{type(model).__name__}. For a QNN, pass qnn.spectrum(weights); for a Pipeline or a "
            "search, the fitted model inside it."
        )
    columns = tuple(map(str, own_names if names is None else names))
    if len(columns) != len(codes) or len(set(columns)) != len(codes):
        raise ValueError(f"names must be {len(codes)} different names, got {columns!r:.200}.")
    if hasattr(model, "classes_") and len(spectra) > 1:
        # Adding one function to every class's score changes no probability.
        common = sum(spectra[1:], spectra[0]) / len(spectra)
        spectra = [spectrum - common for spectrum in spectra]

    mean, parts = decompose(spectra, codes)
    total = sum(part.variance for part in parts)
    # Terms that cancel on every code that can occur leave rounding errors behind.
    floor = _NEGLIGIBLE_SHARE * max(total, sum(spectrum.variance for spectrum in spectra))
    effects = tuple(
        Effect(
            tuple([columns[i] for i in part.columns]),
            part.variance / total,
            part,
            tuple([codes[i] for i in part.columns]),
            tuple(outputs),
        )
        for part in sorted(parts, key=lambda part: (-part.variance, part.columns))
        if part.variance > floor
    )
    return Explanation(columns, tuple(outputs), unit, mean, effects)


def output_names(model: Any) -> tuple[list[Any], str]:
    """Return a name for each of a fitted estimator's decision values, and what they measure."""
    count = model.qnn_.num_outputs
    if not hasattr(model, "classes_"):
        unit = "prediction before the link" if model.link_ else "prediction"
        return ["prediction"] if count == 1 else [f"y{i}" for i in range(count)], unit
    classes = model.classes_.tolist()
    if count == 1:
        return classes[-1:], f"log-odds of {classes[-1]!r}"
    return classes, "class's logit"
