"""Straight-line programs over registers of lanes: what all plans compile to.

Negative registers hold what is the same for every row (the constant 1, the weights and what
follows from them) and are filled once by the *setup* operations. The *body* fills the others for
each block of rows. Every operation has a reverse that undoes it and carries derivatives back,
which is adjoint differentiation. A channel cannot be inverted, so it saves what it overwrites.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..._utils.arrays import Floats, Indices
from ..frontend.angles import Angle, Monomial

(
    SUM_OF_PRODUCTS,  # first term, last term
    SINE_AND_COSINE,  # first angle, count
    ROTATE,  # first pair, last pair, angle
    ROTATE_DIFFERENCES,  # first pair, last pair, angle
    RESCALE,  # first pair, last pair, first number
    MULTIPLY,  # first pair, last pair, first number, factor
    TRANSFER,  # first pair, last pair, first number, matrix, first saved register
    TRANSFER_TRANSPOSED,  # likewise
    RESET_STATE,  # state, size
    APPLY_QUATERNION,  # state, size, flip mask, read mask, quaternion
    APPLY_CZ,  # state, size, read mask, read mask
    APPLY_PHASES,  # state, size, table
    APPLY_MATRIX,  # first pair, first group, last group, first number, buffer
    OVERLAPS,  # state, size, flip mask, imaginary, buffer
    SIGNED_SUM,  # buffer, size, mask, result
    WALSH_HADAMARD,  # buffer, size
    CLEAR,  # first register, last register
    CONTRACT,  # first term, last term, and likewise for terms that are offsets from each of those
) = range(18)

ONE = -1
NUM_FIELDS = 6


class Program(NamedTuple):
    """The arrays and sizes that a kernel needs.

    Parameter p is register ``-2 - p``. The inputs are registers 0 up, and the outputs follow.
    An angle's register is followed by those of its cosine and sine. ``numbers`` starts with the
    scale of each of ``terms``, and the operations' own numbers follow from ``first_number``.
    The saved registers come after all others, and have no adjoints.
    """

    operations: Indices
    pairs: NDArray[np.int32]
    terms: NDArray[np.int32]
    numbers: Floats
    body_start: int
    reverse_stop: int
    num_shared: int
    num_registers: int
    num_saved: int
    first_number: int


class ProgramBuilder:
    """Allocates registers and collects operations in the order in which they run."""

    def __init__(self, num_parameters: int, inputs: Sequence[int], num_outputs: int) -> None:
        self.input_register = {index: register for register, index in enumerate(inputs)}
        self.outputs = np.arange(len(inputs), len(inputs) + num_outputs)
        self.num_registers = len(inputs) + num_outputs
        self._num_shared = 1 + num_parameters
        self._setup: list[tuple[int, ...]] = []
        self._body: list[tuple[int, ...]] = []
        self._reverse_stop: int | None = None
        self._angles: dict[Angle, int] = {}
        self._tables: dict[bytes, int] = {}
        self._pairs = _Table(2, np.int32)
        self._terms = _Table(3, np.int32)
        self._scales = _Table(1, np.float64)
        self._numbers = _Table(1, np.float64)
        self._num_saved = 0

    def allocate(self, count: int, shared: bool = False) -> int:
        """Return the first of ``count`` new consecutive registers."""
        if shared:
            self._num_shared += count
            return -self._num_shared
        self.num_registers += count
        return self.num_registers - count

    def emit(self, *fields: int, shared: bool = False) -> None:
        """Append an operation."""
        (self._setup if shared else self._body).append(fields + (0,) * (NUM_FIELDS - len(fields)))

    def differentiate_from_here(self) -> None:
        """Note that the body depends on parameters from the next operation on."""
        if self._reverse_stop is None:
            self._reverse_stop = len(self._body)

    def pairs(self, first: ArrayLike, second: ArrayLike) -> tuple[int, int]:
        """Store pairs of registers, and return their range."""
        return self._pairs.add(first, second)

    def numbers(self, values: ArrayLike) -> int:
        """Store an operation's numbers, and return the index of the first."""
        return self._numbers.add(values)[0]

    def save(self, count: int) -> int:
        """Return the first of ``count`` new saved registers."""
        self._num_saved += count
        return self._num_saved - count

    def table(self, values: Floats) -> int:
        """Return the first of shared registers that hold these values and are never written."""
        if (key := values.tobytes()) not in self._tables:
            self._tables[key] = self.constants(values.ravel().tolist(), shared=True)
        return self._tables[key]

    def terms(self, registers: Iterable[ArrayLike], scale: ArrayLike) -> tuple[int, int]:
        """Store the targets, left factors and right factors of products; return their range."""
        self._scales.add(scale)
        return self._terms.add(*registers)

    def sum_of_products(
        self, target: ArrayLike, left: ArrayLike, right: ArrayLike, scale: ArrayLike
    ) -> None:
        """Set each target to the sum of scale * left * right over its entries."""
        span = self.terms((target, left, right), scale)
        if span[1] > span[0]:
            self.emit(SUM_OF_PRODUCTS, *span, shared=bool(np.asarray(target).flat[0] < 0))

    def copy(self, target: Indices, source: Indices, scale: Floats) -> None:
        """Set each target to the sum of scale * source over its entries."""
        self.sum_of_products(target, source, np.full(len(source), ONE), scale)

    def constants(self, values: Sequence[float], shared: bool = False) -> int:
        """Return the first of new registers that start at these values."""
        first, ones = self.allocate(len(values), shared), [ONE] * len(values)
        self.sum_of_products(list(range(first, first + len(values))), ones, ones, list(values))
        return first

    def angle(self, angle: Angle) -> int:
        """Return the register of an angle, computing it and its sine and cosine when new."""
        if any(term.weight is not None for term in angle):
            self.differentiate_from_here()
        if angle not in self._angles:
            shared = not any(term.inputs for term in angle)
            register = self._angles[angle] = self.allocate(3, shared)
            self._add_terms([register] * len(angle), angle)
            self.emit(SINE_AND_COSINE, register, 1, shared=shared)
        return self._angles[angle]

    def phase_table(self, angles: Sequence[tuple[int, Angle]], size: int) -> int:
        """Return the first of ``size`` angles, which are followed by their cosines and sines.

        Entry i adds the given angles, each with the sign of the parity of i under its mask.
        """
        terms = [term for _, angle in angles for term in angle]
        if any(term.weight is not None for term in terms):
            self.differentiate_from_here()
        shared = not any(term.inputs for term in terms)
        table = self.allocate(3 * size, shared)
        self.emit(CLEAR, table, table + size, shared=shared)
        self._add_terms([table + mask for mask, angle in angles for _ in angle], terms)
        self.emit(WALSH_HADAMARD, table, size, shared=shared)
        self.emit(SINE_AND_COSINE, table, size, shared=shared)
        return table

    def _add_terms(self, targets: list[int], terms: Sequence[Monomial]) -> None:
        self.sum_of_products(
            targets,
            [ONE if term.weight is None else -2 - term.weight for term in terms],
            [self._product(term.inputs) for term in terms],
            [term.scale for term in terms],
        )

    def read_out(self, registers: Indices, signs: Floats, first_coefficient: int | None) -> None:
        """Make the outputs weighted sums of signed registers, or for None those themselves."""
        if first_coefficient is None:
            self.copy(self.outputs, registers, signs)
            return
        self.differentiate_from_here()
        count = len(self.outputs)
        self.sum_of_products(
            np.repeat(self.outputs, len(signs)),
            np.tile(registers, count),
            -2 - first_coefficient - np.arange(count * len(signs)),
            np.tile(signs, count),
        )

    def finish(self) -> Program:
        """Return the program."""
        body_start, scales = len(self._setup), self._scales.array()[0]
        unreversed = len(self._body) if self._reverse_stop is None else self._reverse_stop
        return Program(
            np.array(self._setup + self._body, dtype=np.int64).reshape(-1, NUM_FIELDS),
            self._pairs.array(),
            self._terms.array(),
            np.concatenate([scales, self._numbers.array()[0]]),
            body_start,
            body_start + unreversed,
            self._num_shared,
            self.num_registers,
            self._num_saved,
            len(scales),
        )

    def _product(self, inputs: tuple[int, ...]) -> int:
        register = self.input_register[inputs[0]] if inputs else ONE
        for index in inputs[1:]:
            register, factor = self.allocate(1), register
            self.sum_of_products([register], [factor], [self.input_register[index]], [1.0])
        return register


class _Table:
    """Columns that grow by lists, which is quick for a few entries, or by arrays."""

    def __init__(self, width: int, dtype: type) -> None:
        self._dtype = dtype
        self._blocks: list[np.ndarray] = []
        self._recent: list[list[float]] = [[] for _ in range(width)]
        self._length = 0

    def add(self, *columns: ArrayLike) -> tuple[int, int]:
        start = self._length
        if isinstance(columns[0], list):
            for recent, column in zip(self._recent, columns, strict=True):
                recent.extend(column)  # type: ignore[arg-type]
            self._length += len(columns[0])
        else:
            self._flush()
            self._blocks.append(np.array(columns, dtype=self._dtype))
            self._length += self._blocks[-1].shape[1]
        return start, self._length

    def array(self) -> np.ndarray:
        self._flush()
        return np.concatenate(self._blocks, axis=1)

    def _flush(self) -> None:
        if self._recent[0] or not self._blocks:
            self._blocks.append(np.array(self._recent, dtype=self._dtype))
            self._recent = [[] for _ in self._recent]
