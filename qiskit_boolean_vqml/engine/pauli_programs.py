"""Turns a propagation into a program: forwards for states, or backwards for the operator."""

from collections.abc import Mapping, Sequence

import numpy as np

from .._utils.arrays import Indices
from .operations import MULTIPLY, NEGATE, ONE, ROTATE, ROTATE_DIFFERENCES
from .program import ProgramBuilder
from .propagation import Flip, Meet, Mix, Propagation, Turn
from .tape import BLOCH_VECTOR, PLANE, Gate


def add_sweep(
    builder: ProgramBuilder, propagation: Propagation, leading: Mapping[int, Sequence[Gate]]
) -> int:
    """Add the steps from the initial state on; return the register of the first term's value."""
    base = builder.allocate(propagation.num_registers)
    builder.sum_of_products((base + propagation.registers).tolist(), [ONE], [ONE], [1.0])
    for step in reversed(propagation.steps):
        if isinstance(step, Meet):
            _add_meeting(builder, step, base, leading.get(step.qubit, ()))
        else:
            _add_step(builder, step, base, backwards=False)
    return base


def add_operator(
    builder: ProgramBuilder, propagation: Propagation, terms: Indices, first_coefficient: int
) -> Indices:
    """Add the evolution of the sum of ``terms``; return the registers of the strings left."""
    builder.differentiate_from_here()
    base = builder.allocate(propagation.num_registers)
    unset = np.arange(terms.max() + 1, propagation.num_registers)
    builder.copy(
        base + np.concatenate([terms, unset]),
        np.concatenate([-2 - first_coefficient - np.arange(len(terms)), np.full(len(unset), ONE)]),
        np.repeat([1.0, 0.0], [len(terms), len(unset)]),
    )
    for step in propagation.steps:
        assert not isinstance(step, Meet)
        _add_step(builder, step, base, backwards=True)
    return base + propagation.registers


def _add_step(builder: ProgramBuilder, step: Turn | Flip | Mix, base: int, backwards: bool) -> None:
    if isinstance(step, Flip):
        builder.emit(NEGATE, *builder.pairs(base + step.registers, base + step.registers))
    elif isinstance(step, Mix):
        target, source = (step.before, step.after) if backwards else (step.after, step.before)
        builder.copy(base + target, base + source, step.scales)
    else:
        columns = base + step.registers.T
        if backwards:
            columns[[-2, -1]] = columns[[-1, -2]]
        angle = builder.angle(step.angle)
        span = builder.pairs(columns[0::2].ravel(), columns[1::2].ravel())
        builder.emit(ROTATE if len(columns) == 2 else ROTATE_DIFFERENCES, *span, angle)


def _add_meeting(builder: ProgramBuilder, step: Meet, base: int, gates: Sequence[Gate]) -> None:
    if not len(step.strings):
        return
    bloch = _add_bloch_vector(builder, gates)
    negated = builder.allocate(4)
    if (step.signs < 0).any():
        targets = list(range(negated, negated + 4))
        builder.sum_of_products(targets, list(range(bloch, bloch + 4)), [ONE] * 4, [-1.0] * 4)
    factors = np.where(step.signs < 0, negated, bloch) + step.letters
    for factor in np.unique(factors).tolist():
        chosen = factors == factor
        span = builder.pairs(base + step.strings[chosen], base + step.rests[chosen])
        builder.emit(MULTIPLY, *span, factor)


def _add_bloch_vector(builder: ProgramBuilder, gates: Sequence[Gate]) -> int:
    if gates and gates[0].kind == BLOCH_VECTOR:
        bloch = builder.allocate(4)
        given = [builder.input_register[gates[0].axis + letter] for letter in range(4)]
        builder.sum_of_products(list(range(bloch, bloch + 4)), given, [ONE] * 4, [1.0] * 4)
        gates = gates[1:]
    else:
        bloch = builder.constants([1.0, 0.0, 0.0, 1.0])
    for gate in gates:
        if gate.angle:
            angle = builder.angle(gate.angle)
            first, second = PLANE[gate.axis]
            builder.emit(ROTATE, *builder.pairs([bloch + first], [bloch + second]), angle)
    return bloch
