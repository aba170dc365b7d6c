"""A weighted sum of rules, and its Fourier spectrum."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lstsq

from ..._utils.arrays import Floats, Indices
from ..._utils.bits import cube
from ...fourier.spectrum import FourierSpectrum
from ...fourier.terms import cancel_pairs
from ...fourier.walsh import walsh_hadamard
from .packed import (
    AND,
    AND_NOT,
    END,
    Rules,
    Words,
    combine,
    feature_sums,
    overlaps,
    row_counts,
    rule_columns,
)


class Polynomial(NamedTuple):
    """A constant plus one coefficient for each rule that holds."""

    rules: Rules
    coefficients: Floats
    constant: float

    def values(self, columns: Words, num_rows: int) -> Floats:
        """Return its value on each of the rows that ``pack_columns`` packed."""
        features = rule_columns(self.rules, columns)
        return self.constant + combine(features, self.coefficients, num_rows)

    def renumbered(self, kept: Indices) -> "Polynomial":
        """Return the same polynomial on these increasing bits, which include all that it reads."""
        steps = 3 * np.searchsorted(kept, self.rules // 3) + self.rules % 3
        return self._replace(rules=np.where(self.rules == END, END, steps))

    def without_weak(self, columns: Words, least: float) -> "Polynomial":
        """Replace by their means the rules whose standard deviation is below ``least``."""
        means = row_counts(rule_columns(self.rules, columns)) / row_counts(columns[-1:])
        kept = np.abs(self.coefficients) * np.sqrt(means * (1 - means)) >= least
        constant = self.constant + float(self.coefficients[~kept] @ means[~kept])
        return Polynomial(self.rules[kept], self.coefficients[kept], constant)

    def exact_if_close(self, columns: Words, target: Floats) -> "Polynomial":
        """Undo the penalty's shrinkage if these rules give a standardised target exactly."""
        residual = target - self.values(columns, len(target))
        if np.mean(residual**2) > 1e-3:
            return self
        features = np.concatenate([rule_columns(self.rules, columns), columns[-1:]])
        gram = overlaps(features, features, columns[-1:], True)
        change = lstsq(gram, feature_sums(features, residual), 1e-12, lapack_driver="gelsy")[0]
        if np.abs(residual - combine(features, change, len(target))).max() > 1e-8:
            return self
        return Polynomial(self.rules, self.coefficients + change[:-1], self.constant + change[-1])

    def spectrum(self, num_bits: int) -> FourierSpectrum:
        """Expand each rule's own small truth table, and add them up."""
        terms, coefficients = [np.full((1, self.rules.shape[1]), END)], [np.array([self.constant])]
        lengths = (self.rules != END).sum(axis=1)
        for length in np.unique(lengths).tolist():
            steps = self.rules[lengths == length, :length, None]
            patterns = cube(length).astype(bool)
            tables = np.ones((len(steps), 2**length), dtype=bool)
            for index, bit in enumerate(patterns.T):
                operation = steps[:, index] % 3
                tables = np.select(
                    [operation == AND, operation == AND_NOT],
                    [tables & bit, tables & ~bit],
                    tables ^ bit,
                )
            spectra = walsh_hadamard(tables.astype(np.float64), 0.5**length)
            rule, subset = np.nonzero(spectra)
            bits = cancel_pairs(np.where(patterns[subset], steps[rule, :, 0] // 3, END))
            terms.append(
                np.pad(bits, ((0, 0), (0, self.rules.shape[1] - length)), constant_values=END)
            )
            coefficients.append(spectra[rule, subset] * self.coefficients[lengths == length][rule])
        summed = FourierSpectrum.from_arrays(num_bits, np.vstack(terms), np.hstack(coefficients))
        return summed.truncate(threshold=1e-11)
