"""Building expressions, with constants worked out on the way."""

import math
from collections.abc import Callable

from kernfill.data.rules.expressions import Expression, Magnitude, Product, Rising, Sum
from kernfill.data.rules.tokens import RuleError


def constant(value: float) -> Sum:
    if not math.isfinite(value):
        raise RuleError("a number in it is too large: use a smaller one")
    return Sum((), value)


def constant_of(expression: Expression) -> float | None:
    return expression.constant if isinstance(expression, Sum) and not expression.terms else None


def product(left: Expression, right: Expression, divides: bool = False) -> Expression:
    first, second = constant_of(left), constant_of(right)
    if divides and second == 0:
        raise RuleError("it divides by zero: mend the divisor")
    if second is not None:
        return Sum.of([(1 / second if divides else second, left)])
    if first is not None and not divides:
        return Sum.of([(first, right)])
    return Product(left, right, divides)


def power(base: Expression, exponent: Expression) -> Expression:
    fixed, times = constant_of(base), constant_of(exponent)
    if times is None:
        return _exp(product(exponent, _log(base)))
    if fixed is not None:
        return _worked_out(lambda value: math.pow(value, times), fixed)
    if times <= 0:
        return product(constant(1), power(base, constant(-times)), True) if times else constant(1)
    return Rising("power", Magnitude(base) if times % 2 == 0 else base, times)


def _log(inner: Expression) -> Expression:
    fixed = constant_of(inner)
    return Rising("log", inner) if fixed is None else _worked_out(math.log, fixed)


def _exp(inner: Expression) -> Expression:
    fixed = constant_of(inner)
    return Rising("exp", inner) if fixed is None else _worked_out(math.exp, fixed)


def _abs(inner: Expression) -> Expression:
    fixed = constant_of(inner)
    return Magnitude(inner) if fixed is None else constant(abs(fixed))


def _worked_out(function: Callable[[float], float], value: float) -> Sum:
    try:
        return constant(function(value))
    except (ValueError, OverflowError):
        raise RuleError(f"a power or logarithm of {value:g} in it has no value: mend it") from None


FUNCTIONS: dict[str, Callable[[Expression], Expression]] = {
    "abs": _abs,
    "exp": _exp,
    "log": _log,
    "log2": lambda inner: Sum.of([(1 / math.log(2), _log(inner))]),
    "log10": lambda inner: Sum.of([(1 / math.log(10), _log(inner))]),
    "sqrt": lambda inner: power(inner, constant(0.5)),
}
