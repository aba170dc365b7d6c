"""Gate angles as data: a number, or an expression in postfix order."""

import ast
import cmath
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from qiskit.circuit import Parameter, ParameterExpression

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "^": operator.pow,
}
_SYMBOLS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "^"}
# The names in a file, and those that NumPy and ParameterExpression share.
_FUNCTIONS = {name: name for name in ("sin", "cos", "tan", "exp", "log", "abs", "sign")}
_FUNCTIONS |= {"asin": "arcsin", "acos": "arccos", "atan": "arctan"}


def store_angle(angle: Any, names: Mapping[Parameter, Parameter]) -> float | list[float | str]:
    """Return an angle as JSON; ``names`` maps each parameter to one named as in the file."""
    if not isinstance(angle, ParameterExpression):
        return float(angle)
    if not angle.parameters:
        return float(angle.numeric())
    if angle.is_symbol() and len(angle.parameters) == 1:  # a + b - a is a symbol too
        return [names[next(iter(angle.parameters))].name]
    # Qiskit's only public view of an expression is its text, so check what is read from that.
    renamed = angle.subs({parameter: names[parameter] for parameter in angle.parameters})
    originals = {names[parameter].name: parameter for parameter in angle.parameters}
    try:
        tokens = list(_postfix(ast.parse(str(renamed), mode="eval").body))
        # A parameter that cancels is missing from the text, but is still one of the circuit's.
        for name in sorted(originals.keys() - set(tokens)):
            tokens += [name, 0, "*", "+"]
        in_order = [parameter for _, parameter in sorted(originals.items())]
        is_same = _agree(angle, load_angle(tokens, originals), in_order)
    except (SyntaxError, ValueError, KeyError, RecursionError):
        is_same = False
    if not is_same:
        raise ValueError(
            f"The angle {angle!s:.200} cannot be stored. Write it with real numbers, + - * / ** "
            f"and {', '.join(_FUNCTIONS.values())}, and with no minus sign before a divisor."
        )
    return tokens


def load_angle(stored: Any, parameters: Mapping[str, Parameter]) -> Any:
    """Return the number or expression that :func:`store_angle` wrote."""
    if not isinstance(stored, list):
        return float(stored)
    stack: list[Any] = []
    for token in stored:
        if token in _OPERATORS:
            right, left = stack.pop(), stack.pop()
            if not any(isinstance(side, ParameterExpression) for side in (left, right)):
                left = float(left)  # so that a power of integers cannot grow without bound
            stack.append(_OPERATORS[token](left, right))
        elif token in _FUNCTIONS:
            value, name = stack.pop(), _FUNCTIONS[token]
            is_symbolic = isinstance(value, ParameterExpression)
            stack.append(getattr(value, name)() if is_symbolic else float(getattr(np, name)(value)))
        else:
            stack.append(parameters[token] if isinstance(token, str) else token)
    (angle,) = stack
    return angle


def _agree(first: Any, second: Any, parameters: Sequence[Parameter]) -> bool:
    """Compare two expressions at small and large values of either sign."""
    rng = np.random.default_rng(0)
    for low, high in ((0.1, 0.9), (1.1, 3.0), (-1.0, 1.0), (-3.0, 3.0)):
        point = dict(zip(parameters, rng.uniform(low, high, len(parameters)), strict=True))
        expected = first.bind_all(point)
        if cmath.isfinite(expected) and not cmath.isclose(
            expected, second.bind_all(point), abs_tol=1e-15
        ):
            return False
    return True


def _postfix(node: ast.expr) -> Iterator[Any]:
    match node:
        case ast.Constant(int() | float() as number):
            yield number if number < 2**53 else float(number)
        case ast.Name(name):
            yield name
        case ast.UnaryOp(ast.USub(), ast.Constant() as constant):
            yield -next(_postfix(constant))
        case ast.UnaryOp(ast.USub(), operand):
            yield from (*_postfix(operand), -1, "*")
        case ast.BinOp(left, symbol, right) if type(symbol) in _SYMBOLS:
            yield from (*_postfix(left), *_postfix(right), _SYMBOLS[type(symbol)])
        case ast.Call(ast.Name("conj"), [argument]):  # angles are real
            yield from _postfix(argument)
        case ast.Call(ast.Name(name), [argument]) if name in _FUNCTIONS:
            yield from (*_postfix(argument), name)
        case _:
            raise ValueError(ast.dump(node))
