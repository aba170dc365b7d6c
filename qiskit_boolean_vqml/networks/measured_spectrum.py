"""The Fourier coefficients that an estimator really produces, with error bars."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from qiskit.primitives.containers.estimator_pub import EstimatorPub

from .._utils.arrays import Floats
from .._utils.bits import cube
from .._utils.checks import as_count, as_weights
from ..fourier.spectrum import FourierSpectrum
from ..fourier.terms import stack_terms
from ..fourier.walsh import walsh_hadamard
from .base import QNN
from .member import MemberGroup
from .pubs.evaluator import PubEvaluator, member_variances
from .pubs.group import PubGroup

MAX_MEMBER_BITS = 16
_TERMS_SHOWN = 12


@dataclass(frozen=True)
class MeasuredSpectrum:
    """Measured Fourier coefficients.

    Attributes:
        spectrum: The coefficients, including those that the exact model does not have.
        errors: The standard error of each from shot noise, indexed like ``spectrum``.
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
    terms: list[np.ndarray] = []
    values: list[Floats] = [np.empty(0)]
    variances: list[Floats] = [np.empty(0)]
    found = evaluator.read_with_samples(groups, checked)
    for group, (readings, samples) in zip(groups, found, strict=True):
        members = group.members
        coefficients = members.coefficients_of(checked, output)[:, None]
        for member, reading in enumerate(readings):
            columns = np.unique(members.bits[member])
            subsets = cube(len(columns))
            kept = subsets.sum(axis=1) <= most
            terms.append(np.where(subsets[kept], columns, -1))
            table = reading.values @ (members.outputs[member] == output)
            values.append(walsh_hadamard(table, 1 / len(table))[kept])
            by_input = member_variances(coefficients[member], group.bindings[member], samples)
            variances.append(np.full(kept.sum(), by_input.mean() / len(table)))

    def gathered(numbers: list[Floats]) -> FourierSpectrum:
        return FourierSpectrum.from_arrays(qnn.num_inputs, stack_terms(terms), np.hstack(numbers))

    distinct, summed = gathered(variances).to_arrays()
    errors = FourierSpectrum.from_arrays(qnn.num_inputs, distinct, np.sqrt(summed))
    return MeasuredSpectrum(gathered(values), errors)


def measured_spectrum_pubs(
    qnn: QNN, weights: ArrayLike | None, *, output: int = 0
) -> list[EstimatorPub]:
    """Return the logical pubs that `measured_spectrum` would send, for ``estimator.plan``.

    Args:
        qnn: The model.
        weights: Its weights.
        output: Which output to measure.

    Returns:
        A pub for each group of like members and each measurement basis.
    """
    checked = as_weights(weights, qnn.num_weights)
    evaluator = PubEvaluator(qnn.groups, qnn.num_outputs, qnn.num_weights, None)
    groups = _whole_cubes(evaluator, qnn.groups_feeding(output))
    pubs = [pub for group in groups for pub in group.pubs_by_basis(checked)]
    return [EstimatorPub.coerce(pub, qnn.precision) for pub in pubs]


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
