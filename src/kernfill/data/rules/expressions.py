"""Arithmetic on a row's cells: values, slopes, ranges, and what a result says of its terms.

`span` and `narrow` are the two passes of interval constraint propagation (HC4-revise): the range of
an expression from its cells' ranges, and its cells' ranges from the range that it must lie in.
Callers silence NumPy's warnings, since infinite ends are usual.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from kernfill.arrays import Bools, Floats
from kernfill.data.rules.domains import Domains

Span: TypeAlias = tuple[Floats, Floats]
Slopes: TypeAlias = dict[int, Floats]
Point: TypeAlias = Mapping[int, Floats]
"""By column, a value for each row."""


class Expression(ABC):
    @property
    @abstractmethod
    def columns(self) -> frozenset[int]: ...

    @abstractmethod
    def at(self, point: Point) -> tuple[Floats, Slopes]:
        """Its value, and by column its partial derivative."""

    @abstractmethod
    def span(self, domains: Domains) -> Span: ...

    @abstractmethod
    def narrow(self, domains: Domains, span: Span, where: Bools) -> None: ...


@dataclass(frozen=True)
class Cell(Expression):
    column: int
    rounding: float = 0.0
    relative_rounding: float = 0.0
    """How far the quantity may lie from what is written, in its units and as a share of it."""

    @property
    def columns(self) -> frozenset[int]:
        return frozenset([self.column])

    def at(self, point: Point) -> tuple[Floats, Slopes]:
        return point[self.column], {self.column: np.ones(1)}

    def span(self, domains: Domains) -> Span:
        return self._widened(domains.low[self.column], domains.high[self.column])

    def narrow(self, domains: Domains, span: Span, where: Bools) -> None:
        domains.narrow(self.column, *self._widened(*span), where)

    def _widened(self, low: Floats, high: Floats) -> Span:
        low = low * (1 - np.sign(low) * self.relative_rounding)
        high = high * (1 + np.sign(high) * self.relative_rounding)
        return low - self.rounding, high + self.rounding


@dataclass(frozen=True)
class Sum(Expression):
    """A constant plus weighted terms, none of which is a sum itself."""

    terms: tuple[tuple[float, Expression], ...] = ()
    constant: float = 0.0

    @classmethod
    def of(cls, terms: Iterable[tuple[float, Expression]]) -> "Sum":
        weights: dict[Expression, float] = defaultdict(float)
        constant = 0.0
        for weight, term in terms:
            inner = term if isinstance(term, Sum) else cls(((1.0, term),))
            constant += weight * inner.constant
            for own, part in inner.terms:
                weights[part] += weight * own
        return cls(tuple((weight, term) for term, weight in weights.items() if weight), constant)

    @property
    def columns(self) -> frozenset[int]:
        return frozenset().union(*(term.columns for _, term in self.terms))

    def at(self, point: Point) -> tuple[Floats, Slopes]:
        parts = [(weight, *term.at(point)) for weight, term in self.terms]
        total = sum((weight * value for weight, value, _ in parts), np.full(1, self.constant))
        return total, _chained((weight, slopes) for weight, _, slopes in parts)

    def span(self, domains: Domains) -> Span:
        low, high = self.spans(domains).sum(axis=0) + self.constant
        return low, high

    def spans(self, domains: Domains) -> Floats:
        """Terms by (low, high) by rows, with their weights."""
        spans = np.empty((len(self.terms), 2, len(domains)))
        for at, (weight, term) in enumerate(self.terms):
            spans[at] = weight * np.array(term.span(domains))[:: 1 if weight > 0 else -1]
        return spans

    def narrow(self, domains: Domains, span: Span, where: Bools) -> None:
        spans = self.spans(domains)
        # Each term's rest is summed from both sides: subtracting it would meet ∞ − ∞.
        rests = np.full(spans.shape, self.constant)
        rests[1:] += np.cumsum(spans[:-1], axis=0)
        rests[:-1] += np.cumsum(spans[:0:-1], axis=0)[::-1]
        for (weight, term), (least, most) in zip(self.terms, rests, strict=True):
            ends = (span[0] - most) / weight, (span[1] - least) / weight
            term.narrow(domains, ends if weight > 0 else (ends[1], ends[0]), where)


@dataclass(frozen=True)
class Product(Expression):
    left: Expression
    right: Expression
    divides: bool = False

    @property
    def columns(self) -> frozenset[int]:
        return self.left.columns | self.right.columns

    def at(self, point: Point) -> tuple[Floats, Slopes]:
        (left, of_left), (right, of_right) = self.left.at(point), self.right.at(point)
        if self.divides:
            return left / right, _chained([(1 / right, of_left), (-left / right**2, of_right)])
        return left * right, _chained([(right, of_left), (left, of_right)])

    def span(self, domains: Domains) -> Span:
        return (_over if self.divides else _times)(
            self.left.span(domains), self.right.span(domains)
        )

    def narrow(self, domains: Domains, span: Span, where: Bools) -> None:
        right = self.right.span(domains)
        self.left.narrow(domains, (_times if self.divides else _over)(span, right), where)
        left = self.left.span(domains)
        self.right.narrow(domains, _over(left, span) if self.divides else _over(span, left), where)


@dataclass(frozen=True)
class Rising(Expression):
    """An increasing function. A power is positive, and keeps the sign of its base."""

    function: Literal["power", "log", "exp"]
    inner: Expression
    exponent: float = 1.0

    @property
    def columns(self) -> frozenset[int]:
        return self.inner.columns

    def at(self, point: Point) -> tuple[Floats, Slopes]:
        inner, slopes = self.inner.at(point)
        value = self._of(inner)
        slope: Floats
        if self.function == "power":
            slope = self.exponent * np.abs(inner) ** (self.exponent - 1)
        else:
            slope = 1 / inner if self.function == "log" else value
        return value, _chained([(slope, slopes)])

    def span(self, domains: Domains) -> Span:
        low, high = self.inner.span(domains)
        return self._of(low), self._of(high)

    def narrow(self, domains: Domains, span: Span, where: Bools) -> None:
        inverse: Literal["log", "exp"] = "exp" if self.function == "log" else "log"
        back = Rising("power" if self.function == "power" else inverse, self, 1 / self.exponent)
        self.inner.narrow(domains, (back._of(span[0]), back._of(span[1])), where)

    def _of(self, values: Floats) -> Floats:
        if self.function == "power":
            return np.copysign(np.abs(values) ** self.exponent, values)
        return np.log(np.maximum(values, 0)) if self.function == "log" else np.exp(values)


@dataclass(frozen=True)
class Magnitude(Expression):
    inner: Expression

    @property
    def columns(self) -> frozenset[int]:
        return self.inner.columns

    def at(self, point: Point) -> tuple[Floats, Slopes]:
        inner, slopes = self.inner.at(point)
        return np.abs(inner), _chained([(np.where(inner < 0, -1.0, 1.0), slopes)])

    def span(self, domains: Domains) -> Span:
        low, high = self.inner.span(domains)
        return np.maximum(np.maximum(low, -high), 0), np.maximum(-low, high)

    def narrow(self, domains: Domains, span: Span, where: Bools) -> None:
        (low, high), least, most = self.inner.span(domains), np.maximum(span[0], 0), span[1]
        ends = np.where(low > -least, least, -most), np.where(high < least, -least, most)
        self.inner.narrow(domains, ends, where)


def _chained(parts: Iterable[tuple[Floats | float, Slopes]]) -> Slopes:
    total: Slopes = {}
    for factor, slopes in parts:
        for column, slope in slopes.items():
            total[column] = total.get(column, 0.0) + factor * slope
    return total


def _times(left: Span, right: Span) -> Span:
    corners = np.array([one * other for one in left for other in right])
    corners[np.isnan(corners)] = 0  # 0 · ∞
    return corners.min(axis=0), corners.max(axis=0)


def _over(top: Span, bottom: Span) -> Span:
    low, high = bottom
    inverse = np.where(high == 0, -np.inf, 1 / high), np.where(low == 0, np.inf, 1 / low)
    least, most = _times(top, inverse)
    both_zero = (low <= 0) & (high >= 0) & (top[0] <= 0) & (top[1] >= 0)
    anything = both_zero | ((low < 0) & (high > 0))
    return np.where(anything, -np.inf, least), np.where(anything, np.inf, most)
