"""The Fourier coefficients that an estimator really produces, with error bars."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from qiskit.primitives.containers.estimator_pub import EstimatorPub

from .._utils.arrays import Floats
from .._utils.bits import cube
from .._utils.checks import as_count, as_weights
from ..fourier.spectrum import FourierSpectrum
from ..fourier.walsh import walsh_hadamard
from .base import QNN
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

    groups = _whole_cubes(evaluator, output)
    found = evaluator.read_with_samples(groups, checked)
    width = max((len(set(one.bits)) for group in groups for one in group.members), default=0)
    terms: list[np.ndarray] = [np.empty((0, width), dtype=np.int64)]
    values: list[Floats] = [np.empty(0)]
    variances: list[Floats] = [np.empty(0)]
    for group, (readings, samples) in zip(groups, found, strict=True):
        coefficients = group.coefficients_by_output(checked, qnn.num_outputs)[:, [output]]
        for member, bindings, own, reading in zip(
            group.members, group.bindings, coefficients, readings, strict=True
        ):
            columns = np.unique(member.bits).astype(np.int64)
            subsets = cube(len(columns))
            kept = subsets.sum(axis=1) <= most
            listed = np.where(subsets[kept], columns, -1)
            terms.append(np.pad(listed, [(0, 0), (0, width - len(columns))], constant_values=-1))
            table = reading.values @ np.equal(member.outputs, output)
            values.append(walsh_hadamard(table, 1 / len(table))[kept])
            variance = member_variances(own, bindings, samples).mean() / len(table)
            variances.append(np.full(len(listed), variance))

    def gathered(numbers: list[Floats]) -> FourierSpectrum:
        return FourierSpectrum.from_arrays(qnn.num_inputs, np.vstack(terms), np.hstack(numbers))

    distinct, summed = gathered(variances).to_arrays()
    errors = FourierSpectrum.from_arrays(qnn.num_inputs, distinct, np.sqrt(summed))
    return MeasuredSpectrum(gathered(values), errors)


def measured_spectrum_pubs(
    qnn: QNN, weights: ArrayLike | None, *, output: int = 0
) -> list[EstimatorPub]:
    """Return the logical pubs that `measured_spectrum` would send, for ``estimator.plan``."""
    checked = as_weights(weights, qnn.num_weights)
    evaluator = PubEvaluator(qnn.placements, qnn.num_outputs, qnn.num_weights, None)
    pubs = [pub for one in _whole_cubes(evaluator, output) for pub in one.pubs_by_basis(checked)]
    return [EstimatorPub.coerce(pub, qnn.precision) for pub in pubs]


def _whole_cubes(evaluator: PubEvaluator, output: int) -> list[PubGroup]:
    """Give each member that feeds ``output`` every setting of its columns, on shots of its own."""
    if as_count(output, "output", 0) >= evaluator.num_outputs:
        raise ValueError(f"output must be below {evaluator.num_outputs}, got {output}.")
    groups = []
    for circuit, members in evaluator.kinds:
        feeding, inputs = [member for member in members if output in member.outputs], []
        for member in feeding:
            columns, places = np.unique(member.bits, return_inverse=True)
            if len(columns) > MAX_MEMBER_BITS:
                raise ValueError(
                    f"qnn has a member that reads {len(columns)} columns, which would need "
                    f"2^{len(columns)} circuits; the limit is {MAX_MEMBER_BITS} columns. Use "
                    "smaller members, or compare predictions with qnn.forward(return_std=True)."
                )
            inputs.append(cube(len(columns))[:, places])
        if feeding:
            groups.append(PubGroup(circuit, feeding, inputs, share=False))
    return groups
