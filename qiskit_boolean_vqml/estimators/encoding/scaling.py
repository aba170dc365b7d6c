"""Columns that a QNN takes as real numbers: they are scaled, and not cut at thresholds."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..._utils.arrays import Floats
from ..._utils.circuits import UnsupportedCircuitError
from ...engine.frontend.tape import Tape
from ...networks.base import QNN
from .cells import distinct_values
from .scales import Scale, scale_of_texts, scale_of_type


@dataclass(frozen=True)
class Scaling:
    """The linear map that takes a column's training range to the range of a real input.

    Attributes:
        scale: How the cells become numbers.
        source: The least and the greatest finite training value. Others are clipped to these.
        target: What those two become.
        median: The value that stands for a missing cell, or for a text.
    """

    scale: Scale
    source: tuple[float, float]
    target: tuple[float, float]
    median: float

    @classmethod
    def fit(cls, column: Any, name: str, target: tuple[float, float]) -> Self:
        """Return the scaling of a column of numbers, dates, durations or ordered categories."""
        scale = scale_of_type(column.dtype)
        scale = scale or scale_of_texts(distinct_values(column, name)[1], name) or Scale()
        numbers = _numbers(scale, column, name)[0]
        finite = numbers[np.isfinite(numbers)]
        if not len(finite):
            raise ValueError(f"Column {name!r} is to be real, but it holds no finite number.")
        source = float(finite.min()), float(finite.max())
        return cls(scale, source, target, float(np.median(finite)))

    def transform(self, column: Any, name: str) -> tuple[Floats, np.ndarray]:
        """Return the scaled values, and which cells hold a text in place of a number."""
        numbers, is_text = _numbers(self.scale, column, name)
        filled = np.where(np.isnan(numbers), self.median, numbers)
        filled = filled.clip(*self.source)  # so that a constant column stays constant
        return np.interp(filled, self.source, self.target), is_text


def _numbers(scale: Scale, column: Any, name: str) -> tuple[Floats, np.ndarray]:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind == "f" and scale == Scale():
        return np.asarray(column, dtype=np.float64), np.zeros(len(column), dtype=bool)
    indices, values = scale.read(column, name)
    is_text = np.isin(np.arange(len(values.numbers)), values.text_indices)
    return values.numbers[indices], is_text[indices]


def range_for(qnn: QNN) -> tuple[float, float]:
    """Return the range over which a real input turns no gate by much more than half a turn."""
    rate = 0.0
    with suppress(UnsupportedCircuitError):
        rate = max(_fastest_rate(group.measured.tape) for group in qnn.groups)
    return 0.0, math.pi / (rate or math.pi)


def _fastest_rate(tape: Tape) -> float:
    """Weights count as 1. A formula may be undefined outside [0, 1], so it counts as pi."""
    rates = [0.0]
    for gate in tape.gates:
        for index in gate.inputs:
            if index in tape.real_inputs:
                rates.append(sum(abs(term.scale) for term in gate.angle if index in term.inputs))
            elif not tape.real_inputs.isdisjoint(tape.sources([index])):
                rates.append(math.pi)
    return max(rates)
