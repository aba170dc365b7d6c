"""Parameter expressions as polynomials that a kernel can evaluate and differentiate."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from qiskit.circuit import Parameter, ParameterExpression

from ..._utils.arrays import Floats
from ..._utils.bits import distinct_rows
from ..._utils.circuits import standard_parameters

_MAX_MONOMIALS = 4096
_MAX_DEGREE = 4  # multiplying out longer products is slow, and their terms cancel away digits
_FEW_ROWS = 32  # Qiskit binds these one by one, which spares importing SymPy

# Qiskit's own derivative of some quotients never returns, so it is asked only of polynomials.
_NOT_POLYNOMIAL = re.compile(r"\*\*|/(?!\d)|[a-z]\(")

# The coefficient of each product of distinct parameters.
Multilinear: TypeAlias = dict[tuple[Parameter, ...], float]


class Monomial(NamedTuple):
    """A constant, times at most one weight, times some inputs."""

    scale: float
    weight: int | None
    inputs: tuple[int, ...]


Angle: TypeAlias = tuple[Monomial, ...]


@dataclass(frozen=True)
class Formula:
    """An expression of some columns of a table; ``indices`` are those of its ``parameters``."""

    expression: ParameterExpression
    parameters: tuple[Parameter, ...]
    indices: tuple[int, ...]

    @classmethod
    def of(cls, expression: ParameterExpression, column_of: dict[Parameter, int]) -> "Formula":
        """Return the formula for a table that has each parameter in the given column."""
        parameters = _by_name(expression.parameters)
        return cls(expression, parameters, tuple(map(column_of.__getitem__, parameters)))

    def among(self, columns: Sequence[int]) -> "Formula":
        """Return it for a table that holds only these columns."""
        return replace(self, indices=tuple(columns.index(index) for index in self.indices))

    def values(self, table: np.ndarray) -> Floats:
        """Evaluate it on each row."""
        rows, inverse = table[:, self.indices], np.arange(len(table))
        if rows.dtype == np.uint8:  # few patterns of bits, however many rows
            rows, inverse = distinct_rows(rows)
        elif len(rows) > _FEW_ROWS and (values := self._on_columns(None, table)) is not None:
            return values
        results = []
        for row in rows.astype(np.float64).tolist():
            binding = dict(zip(self.parameters, row, strict=True))
            try:
                results.append(_real(self.expression.bind_all(binding), self.expression))
            except (ZeroDivisionError, RuntimeError) as error:
                raise ValueError(
                    f"The angle {self.expression} is undefined at {row}: {error}"
                ) from None
        return np.array(results, dtype=np.float64)[inverse]

    def derivative(self, table: Floats, column: int) -> Floats:
        """Return its derivative by one column, on each row."""
        values = self._on_columns(self.indices.index(column), table)
        if values is None:
            raise ValueError(
                f"The angle {self.expression} has no derivative here. Rewrite it, or train with an "
                "optimizer that needs no gradient."
            )
        return values

    def _on_columns(self, by: int | None, table: Floats) -> Floats | None:
        """Return its values or their derivatives by one parameter, if all are real and finite."""
        if by not in self._functions:
            self._functions[by] = _as_function(*self._standard_form, by)
        with np.errstate(all="ignore"):
            values = self._functions[by](*[table[:, index] for index in self.indices])
        if not np.isfinite(values).all() or np.abs(np.imag(values)).max(initial=0) > 1e-12:
            return None
        return np.full(len(table), np.real(values), dtype=np.float64)

    @cached_property
    def _functions(self) -> dict[int | None, Callable[..., Any]]:
        return {}

    @property
    def _standard_form(self) -> tuple[ParameterExpression, tuple[Parameter, ...]]:
        # With standard names, the formulas of a circuit's like gates share the work.
        names = standard_parameters(len(self.parameters))
        return self.expression.subs(dict(zip(self.parameters, names, strict=True))), names


def constant_angle(value: float) -> Angle:
    """Return the angle that is always ``value``."""
    return (Monomial(value, None, ()),)


def scaled_angle(angle: Angle, factor: float) -> Angle:
    """Return ``factor`` times an angle."""
    return tuple(Monomial(term.scale * factor, term.weight, term.inputs) for term in angle)


def inputs_first(angle: Angle) -> tuple[Angle, ...]:
    """Split a sum of an angle of inputs and one of weights, as a transpiler makes, in the two."""
    if len(angle) > 1:
        weighted = tuple(term for term in angle if term.weight is not None)
        rest = tuple(term for term in angle if term.weight is None)
        if weighted and any(term.inputs for term in rest):
            return rest, weighted
    return (angle,)


class AngleReader:
    """Turns the expressions of one circuit into angles, and collects the formulas among them.

    An expression that mixes bits and weights beyond a polynomial is expanded over the bits' values.
    If it holds one of ``real_inputs``, it becomes an input formula that reads weights too.
    """

    def __init__(
        self,
        inputs: Sequence[Parameter],
        weights: Sequence[Parameter],
        real_inputs: Collection[int] = (),
    ) -> None:
        self._reals = {inputs[index] for index in real_inputs}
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
        bits = _by_name(parameter for parameter in value.parameters if parameter in self._inputs)
        if not bits:
            return (Monomial(1.0, self._weight_formula(value), ()),)
        if len(bits) == len(value.parameters) or not self._reals.isdisjoint(bits):
            formulas, first = self.input_formulas, len(self._inputs)
            index = formulas.setdefault(Formula.of(value, self._columns), first + len(formulas))
            return (Monomial(1.0, None, (index,)),)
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
        inputs = tuple(self._inputs[factor] for factor in factors if factor in self._inputs)
        weights = [factor for factor in factors if factor not in self._inputs]
        if len(weights) > 1:
            return Monomial(scale, self._weight_formula(math.prod(weights)), inputs)
        return Monomial(scale, self._weights[weights[0]] if weights else None, inputs)

    def _weight_formula(self, expression: ParameterExpression) -> int:
        formulas, first = self.weight_formulas, len(self._weights)
        return formulas.setdefault(Formula.of(expression, self._weights), first + len(formulas))

    @cached_property
    def _columns(self) -> dict[Parameter, int]:
        return {parameter: index for index, parameter in enumerate((*self._inputs, *self._weights))}


@lru_cache(maxsize=4096)
def _as_function(
    expression: ParameterExpression, arguments: tuple[Parameter, ...], index: int | None
) -> Callable[..., Any]:
    """Return an expression, or its derivative by one argument, as a NumPy function of them all."""
    by = None if index is None else arguments[index]
    if (polynomial := _expand(expression)) is not None:
        terms = [
            (scale, [arguments.index(factor) for factor in factors if by is None or factor != by])
            for factors, scale in polynomial.items()
            if by is None or by in factors
        ]
        return lambda *columns: sum(
            math.prod((columns[index] for index in indices), start=scale)
            for scale, indices in terms
        )
    import sympy  # slow to import, and rarely needed

    symbols = {argument.name: sympy.Symbol(argument.name, real=True) for argument in arguments}
    symbolic = sympy.sympify(expression.sympify())
    symbolic = symbolic.xreplace({old: symbols[old.name] for old in symbolic.free_symbols})
    derivative = symbolic if by is None else symbolic.diff(symbols[by.name])
    if derivative.has(sympy.DiracDelta, sympy.Derivative):
        return lambda *_: np.nan
    return sympy.lambdify(list(symbols.values()), derivative, "numpy")


def _by_name(parameters: Iterable[Parameter]) -> tuple[Parameter, ...]:
    """Sets of parameters iterate in a random order, which would change the rounding."""
    return tuple(sorted(parameters, key=lambda parameter: parameter.name))


def _expand(value: Any, max_degree: int = _MAX_DEGREE) -> Multilinear | None:
    """Write an expression as a polynomial that is linear in each parameter, if it is one."""
    if not max_degree and getattr(value, "parameters", None):
        return None
    if isinstance(value, Parameter):
        return {(value,): 1.0}
    if getattr(value, "parameters", None) and _NOT_POLYNOMIAL.search(str(value)):
        return None
    polynomial: Multilinear = {}
    while isinstance(value, ParameterExpression) and value.parameters:
        parameter = _by_name(value.parameters)[0]
        derivative = value.gradient(parameter)
        if parameter in getattr(derivative, "parameters", ()):
            return None
        value = value.bind({parameter: 0})
        part = _expand(derivative, max_degree - 1)
        if part is None or len(polynomial) + len(part) > _MAX_MONOMIALS:
            return None
        polynomial.update({(parameter, *factors): scale for factors, scale in part.items()})
    constant = _real(value.numeric() if isinstance(value, ParameterExpression) else value, value)
    return {(): constant, **polynomial} if constant else polynomial


def _real(number: complex, source: Any) -> float:
    if abs(number.imag) > 1e-12 or not math.isfinite(number.real):
        raise ValueError(f"Angles must be real and finite, but {source} gives {number}.")
    return float(number.real)
