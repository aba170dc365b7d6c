"""Recognise training rows that define a function on every input, leaving nothing to generalise."""

import math

import numpy as np

from ..._utils.bits import distinct_rows
from ...fourier.spectrum import FourierSpectrum
from ..dataset import Dataset

_MAX_TERMS = 4096
_ROUNDING = 1e-10
_LOGIT_MARGIN = 6.0


def is_truth_table(data: Dataset) -> bool:
    """Return whether the rows hold every combination of their columns, each with one target."""
    patterns, indices = distinct_rows(data.bits)
    tables = np.empty((len(patterns), data.targets.shape[1]))
    tables[indices] = data.targets
    if np.abs(tables[indices] - data.targets).max() > _ROUNDING:
        return False
    sizes = [size for size in (data.levels.max(axis=0) + 1).tolist() if size > 1]
    # Any one column lists all of its own values, which shows nothing unless they repeat.
    is_listing = len(sizes) == 1 and len(data) == len(patterns) > 2
    return math.prod(sizes) == len(patterns) and not is_listing


def tabulated_spectra(data: Dataset, max_degree: int) -> list[FourierSpectrum] | None:
    """Return each output's exact spectrum if the rows are a truth table, and otherwise None.

    A truth table has every pattern of the bits, always with the same target. Validation cannot
    confirm one: held out, the only true row of an AND looks like noise. Labels become logits of
    a fixed size. Real targets should be standardised.
    """
    num_rows, num_bits = data.bits.shape
    if num_rows < 2**num_bits or len(data.merged[0]) < 2**num_bits or not is_truth_table(data):
        return None
    tables = data.merged[1].values.T
    if data.loss != "squared_error":
        tables = _LOGIT_MARGIN * (2 * tables - 1)
    spectra = []
    for table in tables.T:
        spectrum = FourierSpectrum.from_truth_table(table).truncate(threshold=_ROUNDING)
        if spectrum.degree > max_degree or len(spectrum.terms) > _MAX_TERMS:
            return None
        # Measurements, each with an error of its own, have full degree and hardly repeat a value.
        if spectrum.degree == num_bits and len(np.unique(table)) > max(2, len(table) // 2):
            return None
        spectra.append(spectrum)
    return spectra
