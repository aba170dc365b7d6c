"""The Fourier coefficients that an estimator really produces, with error bars."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from qiskit.primitives.containers.estimator_pub import EstimatorPub
from scipy.sparse import diags_array, vstack

from .._utils.arrays import Floats
from .._utils.bits import cube
from .._utils.checks import as_count, as_weights
from ..fourier.spectrum import FourierSpectrum
from ..fourier.terms import stack_terms
from ..fourier.walsh import walsh_hadamard
from ..runtime.workload import Goal, Sums
from .base import QNN
from .member import MemberGroup
from .pubs.evaluator import PubEvaluator
from .pubs.group import PubGroup

MAX_MEMBER_BITS = 16
_TERMS_SHOWN = 12


@dataclass(frozen=True)
class MeasuredSpectrum:
    """Measured Fourier coefficients.

    Attributes:
        spectrum: The coefficients, including those that the exact model does not have.
        errors: The standard error of each from shots and calibration, indexed like ``spectrum``.
    """

    spectrum: FourierSpectrum
    errors: FourierSpectrum

    def __str__(self) -> str:
        lines = [f"Measured Fourier spectrum on {self.spectrum.num_bits} bits, strongest terms"]
        for term, value in self.spectrum.strongest(_TERMS_SHOWN).items():
            lines.append(f"{value:+12.4g} ± {self.errors[term]:<8.2g}  {term or 'constant'}")
        return "\n".join(lines)


def measured_spectrum(
    qnn: QNN, weights: ArrayLike | None, *, output: int = 0, max_degree: int | None = None
) -> MeasuredSpectrum:
    """Run each member on all of its inputs, in one job, and transform the results.

    Unlike ``qnn.spectrum``, this shows what a device's noise does to each term. The cost follows
    the members' sizes and not ``qnn.num_inputs``; `measured_spectrum_pubs` gives it beforehand.

    Args:
        qnn: A model, placed with ``on``. No member may read more than 16 columns.
        weights: Its weights.
        output: Which output to measure.
        max_degree: Leave out larger terms. This saves no circuits.

    Returns:
        The :class:`MeasuredSpectrum`.

    Raises:
        ValueError: If a member reads more than 16 columns.

    Example:
        >>> from qiskit.primitives import StatevectorEstimator
        >>> from qiskit.quantum_info import SparsePauliOp
        >>> from qiskit_boolean_vqml import LinearQNN, PhaseEmbedding
        >>> qnn = LinearQNN(PhaseEmbedding(2), observables=SparsePauliOp("XX"))
        >>> found = measured_spectrum(qnn.on(StatevectorEstimator(seed=1), precision=0.02), [])
        >>> round(found.spectrum[0, 1], 1), round(found.errors[0, 1], 3)
        (1.0, 0.01)
    """
    checked = as_weights(weights, qnn.num_weights)
    most = MAX_MEMBER_BITS if max_degree is None else as_count(max_degree, "max_degree", 0)
    evaluator = qnn.evaluator
    if not isinstance(evaluator, PubEvaluator):
        exact = qnn.spectrum(checked, output=output, max_degree=max_degree)
        return MeasuredSpectrum(exact, FourierSpectrum(qnn.num_inputs, {}))

    groups = _whole_cubes(evaluator, qnn.groups_feeding(output))
    sums = [_each_input(group, checked, output, qnn.num_outputs) for group in groups]
    found, measurement = evaluator.measure(
        groups, checked, _goal(groups, sums), qnn.execution.budget
    )
    terms: list[np.ndarray] = []
    values: list[Floats] = [np.empty(0)]
    variances: list[Floats] = [np.empty(0)]
    loadings: list[Floats] = []
    for index, (group, readings) in enumerate(zip(groups, found, strict=True)):
        count = len(sums[index].bindings)
        shot_noise, moved = np.zeros(count), np.zeros((count, 0))
        if measurement is not None:
            _, *parts = zip(*measurement.errors({index: sums[index]}, (count, 1)), strict=True)
            shot_noise, moved = (np.concatenate(part)[:, 0] for part in parts)
        for member, reading in enumerate(readings):
            columns, inputs = np.unique(group.members.bits[member]), group.bindings[member]
            subsets = cube(len(columns))
            kept = subsets.sum(axis=1) <= most
            terms.append(np.where(subsets[kept], columns, -1))
            table = reading.values @ (group.members.outputs[member] == output)
            values.append(walsh_hadamard(table, 1 / len(table))[kept])
            variances.append(np.full(kept.sum(), shot_noise[inputs].mean() / len(table)))
            loadings.append(walsh_hadamard(moved[inputs].T, 1 / len(table))[:, kept])

    listed = stack_terms(terms)
    spectrum = FourierSpectrum.from_arrays(qnn.num_inputs, listed, np.hstack(values))
    # One calibration serves all members, so its errors are added before they are squared.
    distinct, inverse = np.unique(np.sort(listed, axis=1), axis=0, return_inverse=True)
    total = np.bincount(inverse, np.hstack(variances))
    for loading in np.hstack(loadings) if loadings else ():
        total += np.bincount(inverse, loading) ** 2
    errors = FourierSpectrum.from_arrays(qnn.num_inputs, distinct, np.sqrt(total))
    return MeasuredSpectrum(spectrum, errors)


def measured_spectrum_pubs(
    qnn: QNN, weights: ArrayLike | None, *, output: int = 0
) -> list[EstimatorPub]:
    """Return the logical pubs that `measured_spectrum` would send, for ``estimator.plan``.

    Args:
        qnn: The model.
        weights: Its weights.
        output: Which output to measure.

    Returns:
        A pub for each group of like members.
    """
    checked = as_weights(weights, qnn.num_weights)
    evaluator = PubEvaluator(qnn.groups, qnn.num_outputs, qnn.num_weights, None)
    groups = _whole_cubes(evaluator, qnn.groups_feeding(output))
    pubs = [pub for group in groups for pub in group.pubs(checked, gradient=False)]
    return [EstimatorPub.coerce(pub, qnn.precision) for pub in pubs]


def _each_input(group: PubGroup, weights: Floats, output: int, num_outputs: int) -> Sums:
    """Return one output of each member at each of its inputs, as a row of its own."""
    matrix = group.sums(weights, [np.arange(0)] * len(group.bindings), num_outputs).coefficients
    members = np.repeat(np.arange(len(group.bindings)), list(map(len, group.bindings)))
    return Sums(np.arange(len(members))[:, None], members[:, None], matrix[output::num_outputs])


def _goal(groups: list[PubGroup], sums: list[Sums]) -> Goal:
    """Return the sum of the coefficients' variances, which is that of each member's mean square."""
    length, padded = max((len(each.bindings) for each in sums), default=0), {}
    for index, (group, (bindings, members, matrix)) in enumerate(zip(groups, sums, strict=True)):
        scales = [len(inputs) ** -0.5 for inputs in group.bindings]
        scaled = vstack([diags_array(scales) @ matrix, 0 * matrix[:1]], format="csr")
        rest = (0, length - len(bindings)), (0, 0)
        padded[index] = Sums(
            np.pad(bindings, rest), np.pad(members, rest, constant_values=len(scales)), scaled
        )
    return Goal(padded, np.ones((length, 1)), may_merge=False)


def _whole_cubes(evaluator: PubEvaluator, feeding: list[MemberGroup]) -> list[PubGroup]:
    """Give each member every setting of its columns, on shots of its own."""
    groups = []
    for members in feeding:
        inputs = []
        for bits in members.bits:
            columns, inverse = np.unique(bits, return_inverse=True)
            if len(columns) > MAX_MEMBER_BITS:
                raise ValueError(
                    f"qnn has a member that reads {len(columns)} columns, which would need "
                    f"2^{len(columns)} circuits; the limit is {MAX_MEMBER_BITS} columns. Use "
                    "smaller members, or compare predictions with qnn.forward(return_std=True)."
                )
            inputs.append(cube(len(columns))[:, inverse])
        groups.append(
            PubGroup(evaluator.circuit_of(members.measured), members, inputs, share=False)
        )
    return groups
