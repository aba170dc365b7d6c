"""Which functions an embedding or an ensemble can express."""

from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array

from ..._utils.arrays import Floats, Indices
from ..._utils.checks import as_weights
from ...fourier.spectrum import FourierSpectrum
from ...fourier.terms import Term, as_term, distinct_terms, stack_terms
from ...library import EmbeddingLike
from ...networks.base import QNN
from ...networks.embedded import as_qnn, embedding_groups
from ...networks.member import MemberGroup
from .term_space import MAX_ENTRIES, MAX_RANK, TermSpace, column_basis
from .term_union import count_union

_PAIRS_PER_CHUNK = 1 << 22
_TERMS_SHOWN = 8


def expressivity(
    embedding_or_qnn: EmbeddingLike | QNN,
    target: FourierSpectrum | ArrayLike | None = None,
    *,
    weights: ArrayLike | None = None,
    output: int = 0,
) -> "Expressivity":
    r"""Find what the embedded states can express when the observables are free.

    This bounds every ansatz and observable. Circuits that prepare product states have closed forms
    at any size; others are analysed numerically, and must be small.

    .. math:: V = \mathrm{span}\,\{x \mapsto \langle x | O | x \rangle\},
        \qquad \mathrm{best\_error} = \min_{g \in V} \mathbb{E}_x (g - f)^2

    Args:
        embedding_or_qnn: A circuit with one parameter per bit, a QNN, or with a target an
            embedding's name.
        target: A function to compare with, as a spectrum or a truth table.
        weights: All its weights, which matter only if an embedding has trainable ones. The
            default is fixed random values: they give the terms and rank of almost all weights,
            but training the embedding may lower ``best_error``.
        output: The output of the QNN whose members count.

    Returns:
        The :class:`Expressivity`.

    Raises:
        ValueError: If the target has another number of bits, or a circuit with no closed form is
            too large.

    Example:
        >>> from qiskit_boolean_vqml import FourierSpectrum, QRACEmbedding
        >>> found = expressivity(QRACEmbedding(6), FourierSpectrum(6, {(0, 3): 1, (0, 1): 0.5}))
        >>> found.rank, found.reaches((0, 3)), found.missing_terms, found.best_error
        (16, True, ((0, 1),), 0.25)
    """
    if target is not None and not isinstance(target, FourierSpectrum):
        try:
            target = FourierSpectrum.from_truth_table(target)
        except ValueError as error:
            raise ValueError(
                f"target must be one FourierSpectrum or a truth table, got {target!r:.60}, whose "
                f"{error} See FourierSpectrum(num_bits, terms) and FourierSpectrum.from_function."
            ) from None
    qnn = as_qnn(embedding_or_qnn, None if target is None else target.num_bits)
    qnn.groups_feeding(output)
    if target is not None and target.num_bits != qnn.num_inputs:
        raise ValueError(
            f"target must be a function of the model's {qnn.num_inputs} inputs, got one of "
            f"{target.num_bits} bits. Build the model with num_inputs={target.num_bits}, or widen "
            "the target with FourierSpectrum(num_bits, target.terms)."
        )
    values = qnn.initial_weights(0) if weights is None else as_weights(weights, qnn.num_weights)
    spaces = [space for group in embedding_groups(qnn, values, output) for space in _spaces(group)]
    return Expressivity(qnn.num_inputs, spaces, target)


class Expressivity:
    """The result of `expressivity`. Each quantity is computed when it is first read.

    Attributes:
        num_bits: The number of inputs.
        target: The target, if one was given.
    """

    def __init__(self, num_bits: int, spaces: list[TermSpace], target: FourierSpectrum | None):
        self.num_bits, self.target = num_bits, target
        self._spaces = spaces
        # In a free space any coefficients are possible; in a tied one they depend on each other.
        self._free = [space for space in spaces if space.rank == space.num_terms]
        self._tied = [space for space in spaces if space.rank < space.num_terms]

    def reaches(self, term: Iterable[int]) -> bool:
        """Tell whether some observable gives this term a non-zero coefficient.

        Args:
            term: The indices of the term's bits.

        Returns:
            Whether one does.
        """
        bits = np.array([as_term(term, self.num_bits)], dtype=np.int64)
        return bool(_reached(bits, self._spaces, self.num_bits)[0])

    @cached_property
    def num_terms(self) -> int:
        """How many terms it reaches. If that is above `rank`, not all their sums are models."""
        return _count_terms(self._spaces, self.num_bits)

    @cached_property
    def rank(self) -> int:
        """The dimension of the space of functions that it can express."""
        if len(self._spaces) == 1 and len(self._spaces[0].columns) == 1:
            return self._spaces[0].rank
        if not self._tied:
            return self.num_terms
        return _count_terms(self._free, self.num_bits) + self._tied_basis[1].shape[1]

    @cached_property
    def missing_terms(self) -> tuple[Term, ...]:
        """The target's terms that it cannot reach, strongest first."""
        terms, coefficients = self._target_arrays
        missing = np.flatnonzero(~_reached(terms, self._spaces, self.num_bits))
        ordered = terms[missing[np.argsort(-np.abs(coefficients[missing]), kind="stable")]]
        return tuple(tuple(bit for bit in term if bit >= 0) for term in ordered.tolist())

    @cached_property
    def best_error(self) -> float:
        """The least mean squared error to the target over the cube, for any observables."""
        terms, coefficients = self._target_arrays
        left = ~_reached(terms, self._free, self.num_bits)
        if not self._tied:
            return float(coefficients[left] @ coefficients[left])
        tied_terms, basis = self._tied_basis
        distinct, inverse = _distinct([tied_terms, terms[left]])
        tied, wanted = np.split(inverse, [len(tied_terms)])
        residual = np.zeros(len(distinct))
        residual[wanted] = coefficients[left]
        residual[tied] -= basis @ (residual[tied] @ basis)
        return float(residual @ residual)

    def __repr__(self) -> str:
        members = sum(len(space.columns) for space in self._spaces)
        text = f"<Expressivity: {members} members on {self.num_bits} bits"
        if self.target is None:
            return text + ">"
        shown = ", ".join(map(str, self.missing_terms[:_TERMS_SHOWN]))
        more = ", ..." * (len(self.missing_terms) > _TERMS_SHOWN)
        return f"{text}, missing terms: {shown or 'none'}{more}>"

    @cached_property
    def _target_arrays(self) -> tuple[Indices, Floats]:
        if self.target is None:
            raise ValueError(
                "missing_terms and best_error need a target. Call expressivity(model, target)."
            )
        return self.target.to_arrays()

    @cached_property
    def _tied_basis(self) -> tuple[Indices, Floats]:
        """Return the terms that only tied members reach, and a basis of what they can do there."""
        height = sum(space.num_terms * len(space.columns) for space in self._tied)
        width = sum(space.rank * len(space.columns) for space in self._tied)
        size = min(height, 2**self.num_bits) * width
        if size > MAX_ENTRIES or min(height, width) > MAX_RANK:
            raise ValueError(
                f"The members' coefficients depend on each other, and solving for them takes a "
                f"matrix of {size:,} entries; the limit is {MAX_ENTRIES:,}. Analyse fewer or "
                "smaller members. reaches and missing_terms still work."
            )
        terms, inverse = _distinct([_listed(space) for space in self._tied])
        matrix = np.zeros((len(terms), width))
        row = column = 0
        for space in self._tied:
            basis = space.basis()
            for _ in space.columns:
                matrix[inverse[row : row + space.num_terms], column : column + space.rank] = basis
                row, column = row + space.num_terms, column + space.rank
        kept = ~_reached(terms, self._free, self.num_bits)
        return terms[kept], column_basis(matrix[kept])


def _reached(terms: Indices, spaces: list[TermSpace], num_bits: int) -> NDArray[np.bool_]:
    """Tell which terms, as rows padded with -1, appear in some member of the spaces."""
    degrees = (terms >= 0).sum(axis=1)
    reached = (degrees == 0) & bool(spaces)
    for space in spaces:
        columns = space.columns
        indices = _places_by_column(columns, num_bits)
        open_terms = np.flatnonzero(~reached)
        step = max(1, _PAIRS_PER_CHUNK // max(1, columns.size))
        for start in range(0, len(open_terms), step):
            chosen = open_terms[start : start + step]
            # Only a member that reads all of a term's columns can reach it.
            shared = (_places_by_column(terms[chosen], num_bits).sign().T @ indices.sign()).tocoo()
            whole = shared.data == degrees[chosen[shared.row]]
            if whole.any():
                inside, members = chosen[shared.row[whole]], shared.col[whole]
                bits = terms[inside]
                found = indices[bits.ravel(), members.repeat(bits.shape[1])].reshape(bits.shape)
                reached[inside[space.contains(np.where(bits < 0, -1, found - 1))]] = True
    return reached


def _spaces(group: MemberGroup) -> Iterator[TermSpace]:
    """Group members by where they repeat a column, and give each group its space."""
    groups: dict[tuple[int, ...], list[list[int]]] = {}
    for columns in group.bits.tolist():
        index_of = {column: index for index, column in enumerate(dict.fromkeys(columns))}
        groups.setdefault(tuple(map(index_of.__getitem__, columns)), []).append(list(index_of))
    factors = group.measured.factors()
    for pattern, members in groups.items():
        feeds, distinct = np.array(pattern, dtype=np.int64), np.array(members, dtype=np.int64)
        if factors is None:
            yield TermSpace.of_circuit(group.measured.tape, feeds, distinct)
        else:
            yield TermSpace.of_qubits(factors, feeds, distinct)


def _places_by_column(lists: Indices, num_bits: int) -> csr_array:
    """Return the (columns, lists) matrix of each column's index in each list, counted from 1."""
    rows, indices = np.nonzero(lists >= 0)
    return csr_array((indices + 1, (lists[rows, indices], rows)), shape=(num_bits, len(lists)))


def _count_terms(spaces: list[TermSpace], num_bits: int) -> int:
    """List the terms of the smallest spaces while they fit, and count the rest unlisted."""
    if sum(len(space.columns) for space in spaces) <= 1:
        return sum(space.num_terms for space in spaces)
    small: list[TermSpace] = []
    wide: list[TermSpace] = []
    room = MAX_ENTRIES
    for space in sorted(spaces, key=lambda space: space.num_terms):
        room -= space.num_terms * len(space.columns) * len(space.blocks)
        (small if room >= 0 else wide).append(space)
    count = count_union(wide) if wide else 0
    if small:
        listed = _distinct([_listed(space) for space in small])[0]
        count += int((~_reached(listed, wide, num_bits)).sum())
    return count


def _listed(space: TermSpace) -> Indices:
    terms, columns = space.terms(), space.columns
    padded = np.pad(columns, [(0, 0), (0, 1)], constant_values=-1)
    return padded[:, terms].reshape(len(columns) * len(terms), terms.shape[1])


def _distinct(parts: list[Indices]) -> tuple[Indices, Indices]:
    """Return the distinct terms among rows of any widths and orders, and each row's index."""
    distinct, inverse = distinct_terms(np.sort(stack_terms(parts) + 1, axis=1))
    return distinct - 1, inverse
