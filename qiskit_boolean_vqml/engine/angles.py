"""Parameter expressions as polynomials that a kernel can evaluate and differentiate."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from qiskit.circuit import Parameter, ParameterExpression

from .._utils.arrays import Floats

_MAX_MONOMIALS = 4096
_MAX_DEGREE = 4  # multiplying out longer products is slow, and their terms cancel away digits

Polynomial: TypeAlias = dict[tuple[Parameter, ...], float]


class Monomial(NamedTuple):
    """A constant, times at most one weight, times some inputs."""

    scale: float
    weight: int | None
    inputs: tuple[int, ...]


Angle: TypeAlias = tuple[Monomial, ...]


class Formula(NamedTuple):
    """An expression of inputs alone or weights alone; ``indices`` number its ``parameters``."""

    expression: ParameterExpression
    parameters: tuple[Parameter, ...]
    indices: tuple[int, ...]

    def among(self, columns: Sequence[int]) -> "Formula":
        """Return it for a table that holds only these inputs."""
        return self._replace(indices=tuple(columns.index(index) for index in self.indices))

    def values(self, table: np.ndarray) -> Floats:
        """Evaluate it on each row of all the inputs, or of all the weights."""
        return _evaluate(self.expression, self.parameters, table[:, self.indices])

    def slopes(self, table: Floats) -> Floats:
        """Return its derivative by each of its parameters, shaped (rows, parameters)."""
        try:
            slopes = [self.expression.gradient(one) for one in self.parameters]
            return evaluate_expressions(slopes, self.parameters, table[:, self.indices])
        except (RuntimeError, ValueError) as error:
            raise ValueError(
                f"The angle {self.expression} has no derivative here ({error}). Rewrite it, or "
                "train with an optimizer that needs no gradient."
            ) from None


def constant_angle(value: float) -> Angle:
    """Return the angle that is always ``value``."""
    return (Monomial(value, None, ()),)


def scaled_angle(angle: Angle, factor: float) -> Angle:
    """Return ``factor`` times an angle."""
    return tuple(Monomial(term.scale * factor, term.weight, term.inputs) for term in angle)


class AngleReader:
    """Turns the expressions of one circuit into angles, and collects the formulas among them.

    Where one expression mixes inputs and weights beyond a polynomial, inputs are taken as bits.
    """

    def __init__(self, inputs: Sequence[Parameter], weights: Sequence[Parameter]) -> None:
        self._inputs = {parameter: index for index, parameter in enumerate(inputs)}
        self._weights = {parameter: index for index, parameter in enumerate(weights)}
        self.input_formulas: dict[Formula, int] = {}
        self.weight_formulas: dict[Formula, int] = {}

    def read(self, value: Any) -> Angle:
        """Return the angle for a number or an expression."""
        if isinstance(value, Parameter):
            return (self._monomial(1.0, (value,)),)
        polynomial = _expand(value)
        if polynomial is not None:
            return tuple(self._monomial(scale, factors) for factors, scale in polynomial.items())
        bits = _by_name(one for one in value.parameters if one in self._inputs)
        if not bits:
            return (Monomial(1.0, self._weight_formula(value), ()),)
        if len(bits) == len(value.parameters):
            return (Monomial(1.0, None, (_number(value, self._inputs, self.input_formulas),)),)
        if 2 ** len(bits) > _MAX_MONOMIALS:
            raise ValueError(
                f"An angle mixes weights and {len(bits)} bits in a way that is not a polynomial; "
                f"the limit is {_MAX_MONOMIALS.bit_length() - 1} bits. Split it over several gates."
            )
        low, high = (self.read(value.bind({bits[0]: bit})) for bit in (0, 1))
        index = self._inputs[bits[0]]
        step = (*high, *scaled_angle(low, -1.0))
        return (*low, *(term._replace(inputs=(*term.inputs, index)) for term in step))

    def _monomial(self, scale: float, factors: tuple[Parameter, ...]) -> Monomial:
        inputs = tuple(self._inputs[one] for one in factors if one in self._inputs)
        weights = [one for one in factors if one not in self._inputs]
        if len(weights) > 1:
            return Monomial(scale, self._weight_formula(math.prod(weights)), inputs)
        return Monomial(scale, self._weights[weights[0]] if weights else None, inputs)

    def _weight_formula(self, expression: ParameterExpression) -> int:
        return _number(expression, self._weights, self.weight_formulas)


def evaluate_expressions(
    expressions: Sequence[Any], parameters: Sequence[Parameter], values: np.ndarray
) -> Floats:
    """Return (rows, expressions) values, given (rows, parameters) values."""
    column = {parameter: index for index, parameter in enumerate(parameters)}
    result = np.zeros((len(expressions), len(values)))
    for total, expression in zip(result, expressions, strict=True):
        polynomial = _expand(expression)
        if polynomial is None:
            own = tuple(expression.parameters)
            total += _evaluate(expression, own, values[:, [column[one] for one in own]])
            continue
        for factors, scale in polynomial.items():
            total += math.prod((values[:, column[one]] for one in factors), start=scale)
    return result.T


def _number(
    expression: ParameterExpression, known: dict[Parameter, int], formulas: dict[Formula, int]
) -> int:
    parameters = _by_name(expression.parameters)
    formula = Formula(expression, parameters, tuple(known[one] for one in parameters))
    return formulas.setdefault(formula, len(known) + len(formulas))


def _by_name(parameters: Iterable[Parameter]) -> tuple[Parameter, ...]:
    """Sets of parameters iterate in a random order, which would change the rounding."""
    return tuple(sorted(parameters, key=lambda parameter: parameter.name))


def _expand(value: Any, max_degree: int = _MAX_DEGREE) -> Polynomial | None:
    """Write an expression as a polynomial that is linear in each parameter, if it is one."""
    if not max_degree and getattr(value, "parameters", None):
        return None
    if isinstance(value, Parameter):
        return {(value,): 1.0}
    polynomial: Polynomial = {}
    while isinstance(value, ParameterExpression) and value.parameters:
        parameter = _by_name(value.parameters)[0]
        try:
            slope = value.gradient(parameter)
            if parameter in getattr(slope, "parameters", ()):
                return None
            value = value.bind({parameter: 0})
        except (RuntimeError, ZeroDivisionError):  # sign() has no derivative, t / t no value at 0
            return None
        part = _expand(slope, max_degree - 1)
        if part is None or len(polynomial) + len(part) > _MAX_MONOMIALS:
            return None
        polynomial.update({(parameter, *factors): scale for factors, scale in part.items()})
    constant = _real(value.numeric() if isinstance(value, ParameterExpression) else value, value)
    return {(): constant, **polynomial} if constant else polynomial


def _evaluate(
    expression: ParameterExpression, parameters: Sequence[Parameter], values: np.ndarray
) -> Floats:
    places = np.arange(len(values))
    if values.dtype == np.uint8:  # few patterns of bits, however many rows
        values, places = np.unique(values, axis=0, return_inverse=True)
    results = []
    for row in values.astype(np.float64).tolist():
        binding = dict(zip(parameters, row, strict=True))
        try:
            results.append(_real(expression.bind_all(binding), expression))
        except (ZeroDivisionError, RuntimeError) as error:
            raise ValueError(f"The angle {expression} is undefined at {row}: {error}") from None
    return np.array(results, dtype=np.float64)[places.ravel()]


def _real(number: complex, source: Any) -> float:
    if abs(number.imag) > 1e-12 or not math.isfinite(number.real):
        raise ValueError(f"Angles must be real and finite, but {source} gives {number}.")
    return float(number.real)
