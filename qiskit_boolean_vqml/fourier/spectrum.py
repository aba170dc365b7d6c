"""Real functions of bits, held as Fourier coefficients."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from math import isfinite
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._utils.arrays import Floats, Indices
from .._utils.bits import cube
from .._utils.checks import as_bits, as_count, as_reals
from .._utils.limits import check_memory
from .storage import CHUNK, DenseTerms, SparseTerms, TermsView, from_table, items
from .terms import Term, TermBlock, as_term, group_by_degree, split_by_degree
from .walsh import walsh_hadamard

_ROWS_PER_CALL = 1 << 16
_TERMS_SHOWN = 12


class FourierSpectrum:
    r"""An immutable function of bits: the sum over terms s of ``terms[s] * (-1)**sum(b[s])``.

    Spectra can be added, subtracted, scaled, compared, hashed and pickled.

    .. math:: f(x) = \sum_s \hat f(s) \prod_{j \in s} (-1)^{x_j}

    Args:
        num_bits: The width of an input row.
        terms: The coefficient of each tuple of bit indices; ``()`` is the constant. Tuples that
            differ only in order add up, and zeros are dropped.

    Raises:
        ValueError: If a term repeats a bit or has one out of range, or a coefficient is not finite.

    Example:
        >>> f = FourierSpectrum(4, {(): 1.0, (0, 3): -2.0})
        >>> f([[0, 0, 0, 0], [1, 0, 0, 0]]).tolist()
        [-1.0, 3.0]
        >>> f[0, 3], f[(1,)], f.degree, f.relevant_bits
        (-2.0, 0.0, 2, (0, 3))
    """

    __slots__ = ("_store",)
    __array_ufunc__ = None  # so that a NumPy scalar times a spectrum is a spectrum
    __iter__ = None  # indexing would otherwise make it look like a sequence
    _store: SparseTerms | DenseTerms

    def __init__(self, num_bits: int, terms: Mapping[Term, float]) -> None:
        num_bits = as_count(num_bits, "num_bits", 0)
        if not isinstance(terms, Mapping):
            raise TypeError(
                "terms must map tuples of bits to numbers, such as {(0, 3): 0.5}, got "
                f"{type(terms).__name__}. For a table of values, use from_truth_table."
            )
        values = _as_vector(list(terms.values()), len(terms), "the coefficients in terms")
        groups = group_by_degree(list(terms), num_bits, "each key of terms")
        self._store = SparseTerms(num_bits, [(bits, values[rows]) for bits, rows in groups])

    @classmethod
    def _of(cls, store: SparseTerms | DenseTerms) -> "FourierSpectrum":
        spectrum = cls.__new__(cls)
        spectrum._store = store
        return spectrum

    @classmethod
    def from_arrays(
        cls, num_bits: int, terms: ArrayLike, coefficients: ArrayLike
    ) -> "FourierSpectrum":
        """Build a spectrum from a matrix of bit indices, one term a row, padded with -1.

        The bits may come in any order, and equal terms add up.

        Args:
            num_bits: The width of an input row.
            terms: Shaped (terms, largest degree).
            coefficients: Shaped (terms,).

        Returns:
            The spectrum.

        Raises:
            ValueError: If the shapes disagree, or a term is invalid.

        Example:
            >>> FourierSpectrum.from_arrays(3, [[2, 0], [-1, 1], [0, 2]], [1, 5, 2])
            FourierSpectrum(3, {(1,): 5.0, (0, 2): 3.0})
        """
        num_bits = as_count(num_bits, "num_bits", 0)
        bits = np.asarray(terms)
        if bits.ndim != 2 or (bits.size and bits.dtype.kind not in "iu"):
            raise ValueError(
                "terms must be a matrix of integers, one term a row and padded with -1, got "
                f"shape {bits.shape} and dtype {bits.dtype}."
            )
        values = _as_vector(coefficients, len(bits), "coefficients")
        used = bits != -1
        groups = split_by_degree(bits[used].astype(np.int64), used.sum(axis=1), num_bits)
        return cls._of(SparseTerms(num_bits, [(block, values[rows]) for block, rows in groups]))

    @classmethod
    def from_truth_table(cls, values: ArrayLike) -> "FourierSpectrum":
        r"""Transform all 2^n values of a function; entry i has ``b[j] = (i >> j) & 1``.

        Coefficients below four rounding errors of the largest value are taken to be zero.

        .. math:: \hat f(s) = 2^{-n} \sum_x f(x) \prod_{j \in s} (-1)^{x_j}

        Args:
            values: Shaped (2^n,).

        Returns:
            The spectrum on n bits, by the fast Walsh-Hadamard transform.

        Raises:
            ValueError: If the length is no power of two.

        Example:
            >>> FourierSpectrum.from_truth_table([0, 1, 1, 0])
            FourierSpectrum(2, {(): 0.5, (0, 1): -0.5})
        """
        table = as_reals(values, "values")
        if table.ndim != 1 or not table.size or table.size & (table.size - 1):
            raise ValueError(
                "values must be a flat array of 2^n numbers, one for every input, got shape "
                f"{table.shape}. To learn a function from some of its values, fit a model."
            )
        starts = range(0, len(table), CHUNK)
        pieces = (table[start : start + CHUNK] for start in starts)
        largest = max(max(piece.max(), -piece.min()) for piece in pieces)
        noise = 4 * np.finfo(np.float64).eps * largest
        coefficients = walsh_hadamard(table, 1 / len(table))
        for start in starts:
            piece = coefficients[start : start + CHUNK]
            piece[np.abs(piece) <= noise] = 0.0
        return cls._of(from_table(coefficients))

    @classmethod
    def from_function(cls, f: Callable[[Indices], ArrayLike], num_bits: int) -> "FourierSpectrum":
        """Transform a function that takes a 2-D array of rows and returns a value for each.

        ``f`` is called on successive parts of the cube. The rows are signed 64-bit integers, so
        that arithmetic such as ``1 - 2 * X`` cannot wrap around.

        Args:
            f: Maps (rows, bits) inputs to (rows,) values.
            num_bits: The width of an input row.

        Returns:
            The spectrum.

        Raises:
            ValueError: If ``f`` returns another shape, or its truth table does not fit in memory.

        Example:
            >>> FourierSpectrum.from_function(lambda X: X.sum(axis=1) >= 2, 3)[0, 1, 2]
            0.25
        """
        if not callable(f):
            raise TypeError(f"f must be a function of a 2-D array of rows, got {f!r}.")
        values = np.empty(_table_size(as_count(num_bits, "num_bits", 0)))
        for start in range(0, len(values), _ROWS_PER_CALL):
            rows = cube(num_bits, start, min(start + _ROWS_PER_CALL, len(values)))
            outputs = np.asarray(f(rows.astype(np.int64)))
            if outputs.shape not in ((len(rows),), (len(rows), 1)):
                raise ValueError(
                    f"f must return one value for each row of its {rows.shape} array, got shape "
                    f"{outputs.shape}. Take bit j as X[:, j], and reduce with axis=1."
                )
            values[start : start + len(rows)] = as_reals(outputs, "the values of f").ravel()
        return cls.from_truth_table(values)

    @property
    def num_bits(self) -> int:
        """The width of an input row."""
        return self._store.num_bits

    @property
    def terms(self) -> Mapping[Term, float]:
        """A read-only mapping of the non-zero terms, by degree and then by bits."""
        return TermsView(self._store)

    @property
    def degree(self) -> int:
        """The size of the largest term; 0 for a constant."""
        return self._store.degree

    @property
    def relevant_bits(self) -> tuple[int, ...]:
        """The bits that the function depends on, in order."""
        return tuple(self._store.relevant_bits().tolist())

    @property
    def variance(self) -> float:
        """The variance over the cube: the sum of the squared non-constant coefficients."""
        values = self._store.values()
        varying = values[1:] if self._store.get(()) else values
        return float(varying @ varying)

    def influences(self) -> Floats:
        r"""Return, for each bit, the sum of the squared coefficients of the terms that hold it.

        .. math:: \mathrm{Inf}_j = \sum_{s \ni j} \hat f(s)^2

        Returns:
            Shaped (bits,).
        """
        return self._store.influences()

    def strongest(self, count: int) -> dict[Term, float]:
        """Return the ``count`` terms of largest magnitude, largest first.

        Args:
            count: The most terms to return.

        Returns:
            Each of those terms with its coefficient.
        """
        count = min(as_count(count, "count", 0), self._store.count)
        if not count:
            return {}
        sizes = np.abs(self._store.values())
        least = np.partition(sizes, -count)[-count]
        chosen = sizes > least
        chosen[np.flatnonzero(sizes == least)[: count - chosen.sum()]] = True
        return dict(sorted(items(self._store.select(chosen)), key=lambda item: -abs(item[1])))

    def truncate(self, max_degree: int | None = None, threshold: float = 0.0) -> "FourierSpectrum":
        """Keep the terms of at most ``max_degree`` bits and of magnitude above ``threshold``.

        Args:
            max_degree: The most bits in a term; by default any number.
            threshold: Terms of this magnitude or less are dropped.

        Returns:
            A new spectrum.
        """
        most = self.num_bits if max_degree is None else as_count(max_degree, "max_degree", 0)
        if not isinstance(threshold, Real) or not float(threshold) >= 0:
            raise ValueError(f"threshold must be a number of at least 0, got {threshold!r}.")
        chosen = (np.abs(self._store.values()) > threshold) & (self._store.degrees() <= most)
        return self._of(SparseTerms(self.num_bits, self._store.select(chosen)))

    def to_arrays(self) -> tuple[Indices, Floats]:
        """List the terms as arrays.

        Returns:
            The (terms, degree) bits, padded at the end with -1, and the (terms,) coefficients.
        """
        terms = np.full((self._store.count, self.degree), -1, dtype=np.int64)
        coefficients = np.empty(len(terms))
        start = 0
        for bits, values in self._store.blocks():
            terms[start : start + len(bits), : bits.shape[1]] = bits
            coefficients[start : start + len(bits)] = values
            start += len(bits)
        return terms, coefficients

    def to_truth_table(self) -> Floats:
        """Evaluate it on every row.

        Returns:
            All 2^n values, in the order that :meth:`from_truth_table` takes.

        Raises:
            ValueError: If the table does not fit in memory.
        """
        _table_size(self.num_bits)
        return walsh_hadamard(self._store.table())

    def isclose(self, other: "FourierSpectrum", tolerance: float = 1e-9) -> bool:
        """Tell whether no coefficient differs from ``other``'s by more than ``tolerance``.

        Args:
            other: A spectrum on as many bits.
            tolerance: The largest absolute difference.

        Returns:
            Whether they are that close.
        """
        return bool(np.abs((self - other)._store.values()).max(initial=0) <= tolerance)

    def __call__(self, X: ArrayLike) -> Floats:
        """Return the value on each row of 0/1.

        Args:
            X: Rows of 0/1, shaped (rows, bits).

        Returns:
            The values, shaped (rows,).
        """
        return self._store.evaluate(as_bits(X, self.num_bits))

    def __getitem__(self, term: int | Iterable[int]) -> float:
        bits = (term,) if isinstance(term, Integral) else term
        return self._store.get(as_term(bits, self.num_bits))

    def __add__(self, other: "FourierSpectrum | float") -> "FourierSpectrum":
        if isinstance(other, Real):
            other = FourierSpectrum(self.num_bits, {(): float(other)})
        if not isinstance(other, FourierSpectrum):
            return NotImplemented
        if other.num_bits != self.num_bits:
            raise ValueError(
                f"Spectra must have the same num_bits, got {self.num_bits} and {other.num_bits}. "
                "Widen the narrower one with FourierSpectrum(num_bits, spectrum.terms)."
            )
        if isinstance(self._store, DenseTerms) or isinstance(other._store, DenseTerms):
            return self._finite(from_table(self._store.table() + other._store.table()))
        blocks: Iterable[TermBlock] = chain(self._store.blocks(), other._store.blocks())
        return self._finite(SparseTerms(self.num_bits, blocks))

    __radd__ = __add__

    def __neg__(self) -> "FourierSpectrum":
        return self * -1.0

    def __sub__(self, other: "FourierSpectrum | float") -> "FourierSpectrum":
        return self + other * -1.0

    def __rsub__(self, other: float) -> "FourierSpectrum":
        return -self + other

    def __mul__(self, factor: float) -> "FourierSpectrum":
        return self._scaled(np.multiply, factor)

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> "FourierSpectrum":
        if divisor == 0:
            raise ZeroDivisionError("A spectrum cannot be divided by zero.")
        return self._scaled(np.divide, divisor)

    def _scaled(self, operation: np.ufunc, number: Any) -> "FourierSpectrum":
        if not isinstance(number, Real):
            return NotImplemented
        if not isfinite(number):
            raise ValueError(f"A spectrum must be scaled by a finite number, got {number}.")
        with np.errstate(over="ignore"):
            return self._finite(self._store.scaled(operation, float(number)))

    def _finite(self, store: SparseTerms | DenseTerms) -> "FourierSpectrum":
        as_reals(store.values(), "the resulting coefficients")
        return self._of(store)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, FourierSpectrum):
            return NotImplemented
        if (self.num_bits, self._store.count) != (other.num_bits, other._store.count):
            return False
        if isinstance(self._store, DenseTerms) or isinstance(other._store, DenseTerms):
            return np.array_equal(self._store.table(), other._store.table())
        return all(
            np.array_equal(mine, theirs)
            for pair in zip(self._store.blocks(), other._store.blocks(), strict=False)
            for mine, theirs in zip(*pair, strict=True)
        )

    def __hash__(self) -> int:
        largest = float(np.abs(self._store.values()).max(initial=0))
        return hash((self.num_bits, self._store.count, largest))

    def __repr__(self) -> str:
        shown = self.strongest(_TERMS_SHOWN)
        parts = [f"{term}: {value!r}" for term, value in shown.items()]
        if len(shown) < self._store.count:
            parts.append(f"... {self._store.count - len(shown):,} more")
        return f"FourierSpectrum({self.num_bits}, {{{', '.join(parts)}}})"

    def __str__(self) -> str:
        count = self._store.count
        lines = [
            f"Fourier spectrum on {_plural(self.num_bits, 'bit')}: "
            f"{_plural(count, 'term')}, degree {self.degree}"
        ]
        for term, value in self.strongest(_TERMS_SHOWN).items():
            lines.append(f"{value:+14.6g}  {term or 'constant'}")
        if count > _TERMS_SHOWN:
            lines.append(f"{'...':>14}  {count - _TERMS_SHOWN:,} more, none stronger")
        return "\n".join(lines)


def _as_vector(values: ArrayLike | Sequence[float], count: int, name: str) -> Floats:
    vector = as_reals(values, name)
    if vector.shape != (count,):
        raise ValueError(f"{name} must be {count} numbers, one per term, got shape {vector.shape}.")
    return vector


def _table_size(num_bits: int) -> int:
    check_memory(
        8 * 2.0 ** min(num_bits, 400),
        f"A truth table with num_bits={num_bits}",
        "Work with the terms instead: FourierSpectrum(num_bits, terms) and spectrum(X) take any "
        "width.",
    )
    return 1 << num_bits


def _plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def as_spectra(spectrum: FourierSpectrum | Sequence[FourierSpectrum]) -> list[FourierSpectrum]:
    """Return one spectrum, or one for each output, as a list."""
    spectra = list(spectrum) if isinstance(spectrum, list | tuple) else [spectrum]
    checked = [item for item in spectra if isinstance(item, FourierSpectrum)]
    if not spectra or len(checked) < len(spectra):
        raise TypeError(
            f"spectrum must be a FourierSpectrum or a non-empty list, got {spectrum!r:.80}. "
            "Build one with FourierSpectrum(num_bits, terms) or FourierSpectrum.from_truth_table."
        )
    if len(widths := sorted({item.num_bits for item in checked})) > 1:
        raise ValueError(
            f"The spectra must have the same num_bits, got {widths}. "
            "Widen the narrower ones with FourierSpectrum(num_bits, spectrum.terms)."
        )
    return checked
