"""Synthesis with a fixed observable D: whether some W^dagger D W gives a function, and which."""

from collections.abc import Iterator, Sequence
from itertools import islice, product
from typing import Any, NamedTuple

import numpy as np
from qiskit.quantum_info import SparsePauliOp

from ..._utils.arrays import Floats
from ..._utils.bits import row_numbers
from ..._utils.limits import format_bytes
from ..._utils.paulis import Z, pauli_list
from ...fourier.colouring import find_layout, fullest_first, given_layout
from ...fourier.covering import columns_of
from ...fourier.spectrum import FourierSpectrum
from ...fourier.terms import Term
from ...fourier.walsh import walsh_hadamard
from ...library import Embedding
from ...networks.ensemble import EnsembleQNN
from ...networks.linear import LinearQNN
from ...networks.observables import as_operators, coefficient_table
from .dense import MAX_DENSE_QUBITS, rotated_model
from .orbit_search import Orbit
from .schur_horn import basis_with_diagonal, closest_diagonal

MAX_PHASE_QUBITS = 12  # with a diagonal D, where no matrix has to be diagonalised
_SHUFFLES = 24
_ORDERS_WORK = 1 << 25  # bit orders tried, times the cube of the dimension
_MOST_ORDERS = 256
_ORDERS_REFINED = 3
_RESTARTS = 3


class SynthesisError(ValueError):
    """No model with the fixed observable equals the function, or none was found.

    Attributes:
        condition: What fails: ``"mean"``, ``"range"`` or ``"majorisation"`` (phase);
            ``"eigenvalues"`` or ``"degree"`` (QRAC); or ``"not found"`` after a search.
        proven: False if the condition is ``"not found"``, when a model may still exist.
        closest: The closest model, as ``(qnn, weights)``. It is the best there is on the phase
            embedding, and the best found on QRAC.
        closest_error: That model's mean squared error over the cube and the outputs.
    """

    def __init__(
        self,
        message: str,
        condition: str,
        closest: tuple[LinearQNN | EnsembleQNN, Floats],
        closest_error: float,
    ) -> None:
        super().__init__(message)
        self.condition, self.proven = condition, condition != "not found"
        self.closest, self.closest_error = closest, closest_error

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return type(self), (str(self), self.condition, self.closest, self.closest_error)


class _ClosestModel(NamedTuple):
    """The closest model of one output, with W given in D's eigenbasis."""

    columns: Sequence[int]
    unitary: np.ndarray
    error: float = 0.0
    condition: str = ""
    reason: str = ""


def synthesize_fixed(
    spectra: Sequence[FourierSpectrum],
    embedding: Embedding,
    observable: SparsePauliOp | Sequence[SparsePauliOp],
    max_qubits: int | None,
) -> LinearQNN | EnsembleQNN:
    """Return a model without weights that has one W^dagger D W for each output."""
    try:
        operators = as_operators(observable)
    except TypeError:
        raise TypeError(
            "observable must be a SparsePauliOp or a non-empty list of them, got "
            f"{type(observable).__name__}. Convert a matrix with SparsePauliOp.from_operator, or "
            "leave the observable out to make its coefficients free."
        ) from None
    if len(operators) not in (1, len(spectra)):
        raise ValueError(
            f"observable must be one operator, or one for each of the {len(spectra)} spectra, "
            f"got {len(operators)}."
        )
    pairs = list(zip(spectra, operators * len(spectra), strict=False))
    for spectrum, operator in pairs:
        _check_width(spectrum, operator, embedding, max_qubits)
    members, fits = [], []
    for spectrum, operator in pairs:
        eigenvalues, eigenvectors = _eigensystem(operator)
        if embedding.is_orthogonal:
            fit = _fit_by_majorisation(spectrum, eigenvalues)
        else:
            fit = _fit_by_search(spectrum, eigenvalues, embedding)
        if eigenvectors.ndim == 1:
            unitary = fit.unitary[np.argsort(eigenvectors)]
        else:
            unitary = eigenvectors @ fit.unitary
        members.append(rotated_model(embedding, fit.columns, spectrum.num_bits, unitary, operator))
        fits.append(fit)
    outputs = [[output] for output in range(len(members))]
    qnn = members[0] if len(members) == 1 else EnsembleQNN(members, outputs=outputs)

    failed = [(output, fit) for output, fit in enumerate(fits) if fit.condition]
    if not failed:
        return qnn
    output, fit = min(failed, key=lambda pair: pair[1].condition == "not found")
    error = sum(each_fit.error for each_fit in fits) / len(fits)
    raise SynthesisError(
        f"{f'Output {output}: ' if len(fits) > 1 else ''}{fit.reason} This error's `closest` holds "
        f"a (qnn, weights) with mean squared error {error:.3g}. Without `observable`, the "
        "coefficients are free and synthesis is exact.",
        fit.condition,
        (qnn, np.empty(0)),
        error,
    )


def _check_width(
    spectrum: FourierSpectrum, operator: SparsePauliOp, embedding: Embedding, max_qubits: int | None
) -> None:
    width, capacity = operator.num_qubits, embedding.bits_per_qubit
    relevant = len(spectrum.relevant_bits)
    least, most = (max(1, -(-count // capacity)) for count in (relevant, spectrum.num_bits))
    if not least <= width <= most:
        raise ValueError(
            f"observable must act on {most if least == most else f'{least} to {most}'} qubits, "
            f"got {width}: the {embedding.name} embedding holds {capacity} bit(s) a qubit, and the "
            f"function depends on {relevant} of its {spectrum.num_bits} bits."
        )
    if max_qubits is not None and width > max_qubits:
        raise ValueError(
            f"observable acts on {width} qubits, but max_qubits is {max_qubits}. "
            f"Use max_qubits={width}, or leave out the observable to get an ensemble."
        )
    is_cheap = embedding.is_orthogonal and not operator.paulis.x.any()
    limit = MAX_PHASE_QUBITS if is_cheap else MAX_DENSE_QUBITS
    if width > limit:
        raise ValueError(
            f"observable acts on {width} qubits, so W would be a dense matrix of "
            f"{format_bytes(16 * 4.0 ** min(width, 500))} or more; the limit is {limit} qubits. "
            "Leave out the observable: synthesis with free coefficients needs no such matrix."
        )


def _eigensystem(operator: SparsePauliOp) -> tuple[Floats, np.ndarray]:
    """Return ascending eigenvalues, and eigenvectors as columns or, if diagonal, as indices."""
    letters, (coefficients,) = coefficient_table([operator])
    if (letters % Z).any():
        return np.linalg.eigh(SparsePauliOp(pauli_list(letters), coefficients).to_matrix())
    table = np.zeros(1 << operator.num_qubits)
    table[row_numbers(letters == Z)] = coefficients
    diagonal = walsh_hadamard(table)
    order = np.argsort(diagonal, kind="stable")
    return diagonal[order], order


def _scale_and_tolerance(eigenvalues: Floats) -> tuple[float, float]:
    """The tolerance is 1e-9, less for a small observable, and never below rounding error."""
    scale = float(np.abs(eigenvalues).max()) or 1.0
    return scale, max(1e-9 * min(scale, 1.0), 1e-13 * scale)


def _fit_by_majorisation(spectrum: FourierSpectrum, eigenvalues: Floats) -> _ClosestModel:
    """The values of a phase model are the diagonal of its observable in the X basis."""
    width = len(eigenvalues).bit_length() - 1
    relevant = set(spectrum.relevant_bits)
    spare = (bit for bit in range(spectrum.num_bits) if bit not in relevant)
    columns = sorted([*relevant, *islice(spare, width - len(relevant))])
    terms = {tuple(map(columns.index, term)): value for term, value in spectrum.terms.items()}
    values = FourierSpectrum(width, terms).to_truth_table()
    closest = closest_diagonal(values, eigenvalues)
    unitary = walsh_hadamard(basis_with_diagonal(closest, eigenvalues).T, len(values) ** -0.5)
    _, tolerance = _scale_and_tolerance(eigenvalues)
    if np.abs(values - closest).max() <= tolerance:
        return _ClosestModel(columns, unitary)
    condition, detail = _majorisation_fault(values, eigenvalues, tolerance)
    reason = (
        "No W gives this function: its values must be majorised by the observable's eigenvalues "
        f"(Schur-Horn), but {detail}."
    )
    return _ClosestModel(
        columns, unitary, float(np.mean((values - closest) ** 2)), condition, reason
    )


def _majorisation_fault(values: Floats, eigenvalues: Floats, tolerance: float) -> tuple[str, str]:
    if abs(values.mean() - eigenvalues.mean()) > tolerance:
        return "mean", (
            f"their mean is {values.mean():.12g} and the eigenvalues' is {eigenvalues.mean():.12g}"
        )
    if max(values.max() - eigenvalues[-1], eigenvalues[0] - values.min()) > tolerance:
        return "range", (
            f"their range, {values.min():.12g} to {values.max():.12g}, leaves that of the "
            f"eigenvalues, {eigenvalues[0]:.12g} to {eigenvalues[-1]:.12g}"
        )
    sums, bounds = np.sort(values)[::-1].cumsum(), eigenvalues[::-1].cumsum()
    worst = int((sums - bounds).argmax())
    return "majorisation", (
        f"the largest {worst + 1} sum to {sums[worst]:.12g}, and the largest {worst + 1} "
        f"eigenvalues to only {bounds[worst]:.12g}"
    )


def _fit_by_search(
    spectrum: FourierSpectrum, eigenvalues: Floats, embedding: Embedding
) -> _ClosestModel:
    """Full triples in the given order fix the observable; any other layout calls for a search."""
    width = len(eigenvalues).bit_length() - 1
    scale, tolerance = _scale_and_tolerance(eigenvalues)
    target, unit_values, tolerance = (
        (spectrum / scale).terms,
        eigenvalues / scale,
        tolerance / scale,
    )
    terms, rng = list(target), np.random.default_rng(0)
    capacity = embedding.bits_per_qubit
    is_full = embedding.is_complete and spectrum.num_bits == capacity * width
    is_settled = is_full and given_layout(terms, capacity) is not None
    orders = _bit_orders(spectrum, width, capacity, rng)
    count = 1 if is_settled else min(_MOST_ORDERS, max(1, _ORDERS_WORK // len(eigenvalues) ** 3))

    orbits = []
    for columns in islice(orders, count):
        orbit = Orbit(target, columns, unit_values, embedding)
        if (
            np.abs(orbit.start_values - unit_values).max() <= tolerance
            if is_settled
            else orbit.is_exact(orbit.start, tolerance)
        ):
            return _ClosestModel(columns, orbit.start.conj().T)
        orbits.append(orbit)
    orbits[1:] = sorted(orbits[1:], key=lambda candidate: candidate.squared_error(candidate.start))
    tried = []
    for restart, orbit in product(range(1 + _RESTARTS), orbits[: 1 + _ORDERS_REFINED]):
        vectors = orbit.descend(rng, tolerance, at_random=restart > 0)
        if not is_settled and orbit.is_exact(vectors, tolerance):
            return _ClosestModel(orbit.columns, vectors.conj().T)
        error = orbit.squared_error(vectors) * scale * scale
        tried.append(_ClosestModel(orbit.columns, vectors.conj().T, error))
    best = min(tried, key=lambda fit: fit.error)

    if is_settled:
        needed = orbits[0].start_values * scale
        worst = int(np.abs(needed - eigenvalues).argmax())
        return best._replace(
            condition="eigenvalues",
            reason="No W gives this function with the bits in their given order: its terms fix "
            "W^dagger D W, which must have the observable's eigenvalues, but eigenvalue "
            f"{worst + 1} of {len(needed)} from the bottom is {needed[worst]:.12g} and the "
            f"observable's is {eigenvalues[worst]:.12g}.",
        )
    if spectrum.degree > width:
        term = max(terms, key=len)
        return best._replace(
            condition="degree",
            reason=f"No W gives this function: a reachable term has at most one bit on each qubit, "
            f"but {term} has degree {len(term)} and the observable has {width} qubit(s).",
        )
    detail = "with unused axes or reordered bits there is no known exact test"
    if orbits[0].missing:
        detail = (
            "no bit order tried puts the bits of every term on distinct qubits, and "
            f"{next(iter(orbits[0].missing))} is not reachable in the first"
        )
    return best._replace(
        condition="not found",
        reason=f"An exact model was not found by the search, though one may exist: {detail}.",
    )


def _bit_orders(
    spectrum: FourierSpectrum, width: int, capacity: int, rng: np.random.Generator
) -> Iterator[tuple[int, ...]]:
    """Yield distinct orders that reach every term, the given one first; failing that, any one."""
    terms: list[Term] = list(spectrum.terms)
    relevant = spectrum.relevant_bits
    is_whole = capacity * (width - 1) < spectrum.num_bits <= capacity * width
    seen = set()
    if is_whole and given_layout(terms, capacity) is not None:
        seen.add(tuple(range(spectrum.num_bits)))
        yield from seen
    layouts: list[list[list[int]]] = []
    for _ in range(_SHUFFLES if relevant else 0):
        shuffled = rng.permutation(relevant).tolist()
        label = {bit: index for index, bit in enumerate(shuffled)}
        found = find_layout(
            [tuple(map(label.__getitem__, term)) for term in terms], width, capacity
        )
        if found is None:
            break
        layout = fullest_first([[shuffled[index] for index in group] for group in found])
        if layout in layouts:
            continue
        layouts.append(layout)
        # Turning a qubit's axes changes no eigenvalue, but swapping two of them can.
        for mirrored in product(*([bits, bits[::-1]][: len(bits)] for bits in layout)):
            columns = _filled(list(mirrored), spectrum, width, capacity)
            if columns not in seen:
                seen.add(columns)
                yield columns
    if not seen:
        in_order = [list(relevant[i : i + capacity]) for i in range(0, len(relevant), capacity)]
        given = tuple(range(spectrum.num_bits))
        yield given if is_whole else _filled(in_order, spectrum, width, capacity)


def _filled(
    layout: list[list[int]], spectrum: FourierSpectrum, width: int, capacity: int
) -> tuple[int, ...]:
    """Return the columns of a layout, giving any spare qubits columns that no term holds."""
    relevant = set(spectrum.relevant_bits)
    spare = ([bit] for bit in range(spectrum.num_bits) if bit not in relevant)
    return columns_of([*layout, *islice(spare, width - len(layout))], capacity, trim=True)
