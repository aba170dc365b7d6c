"""Argument checks shared by the public functions. Each returns the clean value."""

import math
from collections.abc import Collection
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .arrays import Bits, Floats, Indices, Seed

_FLOAT = np.dtype(np.float64)
_SERIAL_DOT_LENGTH = 4096  # longer ones wake BLAS threads, which then spin on the engine's cores


def as_count(value: Any, name: str, minimum: int = 1) -> int:
    """Return ``value`` as an integer of at least ``minimum``."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, got {value!r}.")
    if value < minimum:
        raise ValueError(f"{name} must be at least {minimum}, got {value}.")
    return int(value)


def as_choice(value: Any, name: str, choices: Collection[str]) -> str:
    """Return ``value`` if it is one of ``choices``."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}.")
    return value


def as_bits(rows: ArrayLike, num_bits: int | None = None, name: str = "X") -> Bits:
    """Return rows of 0/1 as a C-ordered ``uint8`` matrix. A flat sequence is one row."""
    try:
        values = np.asarray(rows)
        if values.dtype.kind == "O":
            values = values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} must be equally long rows of 0/1 ({error}). "
            "Encode categories and missing values with BitEncoder."
        ) from None
    if values.dtype.kind not in "biuf":
        raise ValueError(
            f"{name} must hold 0/1 or booleans, got dtype {values.dtype}. "
            "Encode categories with BitEncoder."
        )
    if values.ndim == 1:
        values = values[None] if values.size else values.reshape(0, num_bits or 0)
    if values.ndim != 2 or num_bits not in (None, values.shape[1]):
        raise ValueError(
            f"{name} must have shape (rows, {'bits' if num_bits is None else num_bits}), got "
            f"{np.shape(rows)}. Pass one row per sample and one column per bit."
        )
    if values.size and values.dtype.kind != "b":
        in_range = values.min() >= 0 and values.max() <= 1
        if not in_range or (values.dtype.kind == "f" and (values != (values == 1)).any()):
            raise ValueError(_why_not_bits(values, name))
    return np.ascontiguousarray(values, dtype=np.uint8)


def _why_not_bits(values: np.ndarray, name: str) -> str:
    row, column = np.argwhere((values != 0) & (values != 1))[0]
    if np.isnan(values[row, column]):
        remedy = "Fill the missing values, or encode them with BitEncoder."
    elif (np.abs(values) == 1).all():
        remedy = f"Convert -1/+1 signs with (1 - {name}) // 2, which makes +1 the bit 0."
    else:
        remedy = (
            "Encode categories and numbers with BitEncoder, or declare real inputs with "
            "LinearQNN.from_circuit or real_params."
        )
    return (
        f"{name} must hold only 0 and 1, got {values[row, column]} in row {row}, "
        f"column {column}. {remedy}"
    )


def as_reals(values: ArrayLike, name: str) -> Floats:
    """Return finite real numbers as a C-ordered ``float64`` array."""
    try:
        reals = np.asarray(values)
        if reals.dtype.kind == "c":
            raise TypeError("they are complex")
        reals = np.asarray(reals, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be real numbers: {error}.") from None
    if not np.isfinite(reals).all():
        position = np.argwhere(~np.isfinite(np.atleast_1d(reals)))[0]
        raise ValueError(
            f"{name} must be finite, got {np.atleast_1d(reals)[tuple(position)]} at index "
            f"{position.tolist()}. Remove or replace NaN and infinite values."
        )
    return reals


def as_real_rows(rows: ArrayLike, num_inputs: int, bit_columns: Indices, name: str = "X") -> Floats:
    """Return finite rows whose ``bit_columns`` hold 0/1. A flat sequence is one row."""
    values = as_reals(rows, name)
    if values.ndim < 2:
        values = values.reshape(1, -1) if values.size else values.reshape(0, num_inputs)
    if values.shape[1:] != (num_inputs,):
        raise ValueError(
            f"{name} must have shape (rows, {num_inputs}), got {np.shape(rows)}. Pass one row per "
            "sample and one column per input."
        )
    if len(bit_columns) and ((bits := values[:, bit_columns]) != (bits == 1)).any():
        row, index = np.argwhere(bits != (bits == 1))[0]
        raise ValueError(
            f"{name} must hold only 0 and 1 in column {bit_columns[index]}, which the model reads "
            f"as a bit, got {bits[row, index]} in row {row}. Declare that input as real."
        )
    return values


def as_weights(weights: ArrayLike | None, num_weights: int, name: str = "weights") -> Floats:
    """Return a model's weights as a flat ``float64`` array. ``None`` stands for no weights."""
    # A training step can take microseconds, so the usual case is settled by one dot product.
    if (
        type(weights) is np.ndarray
        and weights.dtype == _FLOAT
        and weights.shape == (num_weights,)
        and num_weights < _SERIAL_DOT_LENGTH
        and math.isfinite(np.vdot(weights, weights))
    ):
        return weights
    values = as_reals(() if weights is None else weights, name)
    if values.shape != (num_weights,):
        raise ValueError(
            f"{name} must have shape ({num_weights},), got {values.shape}. "
            "Pass one value for each of the model's num_weights, as a flat array."
        )
    return values


def as_sample_weight(sample_weight: ArrayLike | None, num_rows: int) -> Floats:
    """Return one non-negative weight per row; ``None`` gives ones."""
    if sample_weight is None:
        return np.ones(num_rows)
    values = as_reals(sample_weight, "sample_weight")
    if values.shape != (num_rows,):
        raise ValueError(
            f"sample_weight must have shape ({num_rows},), one value per row, got {values.shape}."
        )
    if (values < 0).any() or not values.any():
        raise ValueError(
            "sample_weight must be non-negative and not all zero, got values from "
            f"{values.min(initial=0)} to {values.max(initial=0)}."
        )
    return values


def as_seed(seed: Seed) -> int | None:
    """Return a seed as an integer that can be reported and sent to workers, or None."""
    return None if seed is None else fixed_seed(seed)


def fixed_seed(seed: Seed) -> int:
    """Return an integer seed as it is, or draw one: from a generator, or afresh for None."""
    if seed is None or isinstance(seed, np.random.Generator):
        return int(np.random.default_rng(seed).integers(2**32))
    return as_count(seed, "seed", 0)
