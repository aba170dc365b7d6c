"""The functions of its own bits that one embedding gives, over all observables."""

from collections.abc import Sequence
from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh, lapack, qr, solve_triangular, svd

from ..._utils.arrays import Floats, Indices
from ..._utils.bits import cube, row_numbers, unpack_numbers
from ..._utils.limits import MAX_TABLE_BITS
from ...engine.expectations import statevectors
from ...engine.frontend.product import QubitFactor
from ...engine.frontend.tape import Tape
from ...fourier.walsh import walsh_hadamard

MAX_ENTRIES = 1 << 25
MAX_RANK = 4096
_NEGLIGIBLE = 1e-10
_QR_FROM = 128


class BitBlock(NamedTuple):
    """The functions of some bits that a group of qubits gives.

    Attributes:
        bits: The bits.
        masks: The terms that appear, as sorted bit masks over ``bits``. The constant is first.
        basis: Orthonormal coefficients, shaped (terms, rank), or None if the terms are
            independent of each other.
    """

    bits: tuple[int, ...]
    masks: Indices
    basis: Floats | None

    @property
    def rank(self) -> int:
        """The dimension of its functions."""
        return len(self.masks) if self.basis is None else self.basis.shape[1]


class TermSpace:
    """The products of one function from each block, where no two blocks share a bit.

    Attributes:
        blocks: The blocks.
        columns: For each of the members that have this space, the column of each of its bits.
        num_terms: How many terms appear.
        rank: The dimension.
    """

    def __init__(self, blocks: Sequence[BitBlock], columns: Indices) -> None:
        self.blocks, self.columns = blocks, columns
        self.num_terms = prod(len(block.masks) for block in blocks)
        self.rank = prod(block.rank for block in blocks)
        self._num_bits = columns.shape[1]

    @classmethod
    def of_qubits(
        cls, factors: Sequence[QubitFactor], feeds: Indices, columns: Indices
    ) -> "TermSpace":
        """Return the space of a product state whose input i takes bit ``feeds[i]``."""
        groups: list[tuple[set[int], list[QubitFactor]]] = []
        for factor in factors:
            bits, qubits = set(feeds[list(factor.bits)].tolist()), [factor]
            for group in [group for group in groups if not bits.isdisjoint(group[0])]:
                groups = [other for other in groups if other is not group]
                bits, qubits = bits | group[0], qubits + group[1]
            groups.append((bits, qubits))
        blocks = [_product_block(sorted(bits), qubits, feeds) for bits, qubits in groups if bits]
        return cls(blocks, columns)

    @classmethod
    def of_circuit(cls, tape: Tape, feeds: Indices, columns: Indices) -> "TermSpace":
        """Return the space of any small circuit, from its states on the whole cube."""
        bits = tuple(np.unique(feeds).tolist())
        num_rows, size = 2 ** len(bits), 2**tape.num_qubits
        by_features = num_rows * size**2 <= MAX_ENTRIES
        if not by_features and (num_rows > MAX_RANK or num_rows * size > MAX_ENTRIES):
            raise ValueError(_too_large(len(bits), tape.num_qubits))
        states = statevectors(tape, cube(len(bits))[:, feeds].astype(np.float64))
        if by_features:
            densities = (states[:, :, None] * states[:, None].conj()).reshape(num_rows, -1)
            # The real part is symmetric and the imaginary one antisymmetric, so nothing is lost.
            block = _block_of_features(bits, densities.real + densities.imag)
        else:
            block = _block_of_gram(bits, np.abs(states @ states.conj().T) ** 2)
        return cls([block], columns)

    def contains(self, terms: Indices) -> NDArray[np.bool_]:
        """Tell which terms appear; each is a row of bits, padded with -1."""
        block_of, value_of, starts, appears = self._lookup
        cells = np.arange(len(terms))[:, None] * len(starts) + block_of[terms]
        masks = np.bincount(cells.ravel(), value_of[terms].ravel(), len(terms) * len(starts))
        return appears[masks.astype(np.int64).reshape(-1, len(starts)) + starts].all(axis=1)

    def terms(self) -> Indices:
        """List the terms as rows of bits padded with -1, in the order of the rows of `basis`."""
        listed = np.empty((1, 0), dtype=np.int64)
        for bits, masks, _ in self.blocks:
            present = unpack_numbers(masks, len(bits))
            block_terms = -np.sort(-np.where(present, bits, -1))[:, : present.sum(axis=1).max()]
            listed = np.hstack(
                [listed.repeat(len(block_terms), axis=0), np.tile(block_terms, (len(listed), 1))]
            )
        return listed

    def basis(self) -> Floats:
        """Return orthonormal coefficients, shaped (terms, rank)."""
        product: np.ndarray = np.ones((1, 1))
        for block in self.blocks:
            product = np.kron(product, np.eye(block.rank) if block.basis is None else block.basis)
        return product

    @cached_property
    def _lookup(self) -> tuple[Indices, Floats, Indices, NDArray[np.bool_]]:
        # An extra block, with only the constant, takes the padding and the bits that no gate reads.
        block_of, value_of = (
            np.full(self._num_bits + 1, len(self.blocks)),
            np.ones(self._num_bits + 1),
        )
        value_of[-1] = 0
        starts = np.cumsum([0] + [2 ** len(block.bits) for block in self.blocks])
        appears = np.zeros(starts[-1] + self._num_bits + 1, dtype=bool)
        appears[starts[-1]] = True
        for index, (bits, masks, _) in enumerate(self.blocks):
            block_of[list(bits)], value_of[list(bits)] = index, 2.0 ** np.arange(len(bits))
            appears[starts[index] + masks] = True
        return block_of, value_of, starts, appears


def _product_block(bits: list[int], qubits: list[QubitFactor], feeds: Indices) -> BitBlock:
    """Combine qubits that read common bits."""
    if len(bits) > MAX_TABLE_BITS:
        raise ValueError(
            f"embedding_or_qnn has a member whose qubits are tied together through {len(bits)} "
            f"columns that they share; the limit is {MAX_TABLE_BITS}. Repeat fewer columns."
        )
    positions = [np.searchsorted(bits, feeds[list(qubit.bits)]) for qubit in qubits]
    blocks = [_block_of_spectra(qubit.bits, qubit.spectrum()) for qubit in qubits]
    if all(block.basis is None for block in blocks):
        masks = np.zeros(1, dtype=np.int64)
        for block, held in zip(blocks, positions, strict=True):
            present = unpack_numbers(block.masks, len(held))
            masks = np.unique(masks[:, None] ^ np.bitwise_xor.reduce(present << held, axis=1))
        return BitBlock(tuple(bits), masks, None)
    if 2 ** len(bits) * 4 ** len(qubits) > MAX_ENTRIES:
        raise ValueError(_too_large(len(bits), len(qubits)))
    rows = cube(len(bits))
    features = np.ones((len(rows), 1))
    for qubit, held in zip(qubits, positions, strict=True):
        bloch = qubit.bloch[row_numbers(rows[:, held])]
        features = (features[:, :, None] * bloch[:, None]).reshape(len(rows), -1)
    return _block_of_features(tuple(bits), features)


def _block_of_features(bits: Sequence[int], features: Floats) -> BitBlock:
    """Return the span of the columns of a truth table."""
    return _block_of_spectra(bits, walsh_hadamard(features.T, 1 / len(features)).T)


def _block_of_spectra(bits: Sequence[int], spectra: Floats) -> BitBlock:
    masks = np.flatnonzero(np.linalg.norm(spectra, axis=1) > _NEGLIGIBLE)
    basis = column_basis(spectra[masks])
    return BitBlock(tuple(bits), masks, None if basis.shape[1] == len(masks) else basis)


def _block_of_gram(bits: tuple[int, ...], gram: Floats) -> BitBlock:
    """Return the same from the features' inner products, which resolve only half the digits."""
    spectra = walsh_hadamard(walsh_hadamard(gram, 1 / len(gram)).T, 1 / len(gram))
    rounding = 1e-14
    masks = np.flatnonzero(spectra.diagonal() > rounding)
    spectra = spectra[np.ix_(masks, masks)]
    # A Cholesky factor, at a twentieth of the cost, exists if no eigenvalue is that small.
    if not lapack.dpotrf(spectra.T - rounding * np.eye(len(masks)), overwrite_a=True)[1]:
        return BitBlock(bits, masks, None)
    squares, vectors = eigh(spectra)
    basis = vectors[:, squares > rounding]
    return BitBlock(bits, masks, None if basis.shape[1] == len(masks) else basis)


def column_basis(matrix: Floats) -> Floats:
    """Return an orthonormal basis of columns that are of size about 1 or negligible."""
    if min(matrix.shape) >= _QR_FROM:  # full rank is the usual case, and far cheaper to confirm
        if matrix.shape[0] <= matrix.shape[1]:
            if _is_regular(qr(matrix.T, mode="raw")[1]):
                return np.eye(len(matrix))
        else:
            vectors, triangle = qr(matrix, mode="economic")
            if _is_regular(triangle):
                return vectors
    vectors, sizes, _ = svd(matrix, full_matrices=False)
    return vectors[:, sizes > _NEGLIGIBLE]


def _is_regular(triangle: Floats) -> bool:
    """Tell, by inverse iteration, whether no singular value is anywhere near negligible."""
    if np.abs(triangle.diagonal()).min() <= _NEGLIGIBLE:
        return False
    vector = np.random.default_rng(0).normal(size=len(triangle))
    for side in "NT" * 4:
        unit = vector / np.linalg.norm(vector)
        vector = solve_triangular(triangle, unit, trans=side, check_finite=False)
        if not np.abs(vector).max() < 1 / _NEGLIGIBLE:
            return False
    return bool(2 * _NEGLIGIBLE * np.linalg.norm(vector) < 1)


def _too_large(num_bits: int, num_qubits: int) -> str:
    return (
        f"embedding_or_qnn has a circuit of {num_bits} bits on {num_qubits} qubits with no closed "
        "form, which is too large to analyse numerically: that takes bits + 2 * qubits <= 25, or "
        "at most 12 bits with bits + qubits <= 25. Analyse a smaller one, or test single terms "
        "with qnn.coefficient at random weights."
    )
