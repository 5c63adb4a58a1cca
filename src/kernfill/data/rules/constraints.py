"""Statements about one row. Conditions and rules are both made of these.

"If A, then B" is "not A, or B", so a rule also works backwards: who has wages has a job.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from kernfill.arrays import Bools, Floats
from kernfill.data.rules.domains import FLOAT_NOISE, Domains
from kernfill.data.rules.expressions import Sum

Sign: TypeAlias = Literal["=", "!=", "<=", "<"]

_OPPOSITE: dict[Sign, Sign] = {"=": "!=", "!=": "=", "<=": "<", "<": "<="}


class Constraint(ABC):
    @property
    @abstractmethod
    def columns(self) -> frozenset[int]: ...

    @abstractmethod
    def possible(self, domains: Domains) -> Bools:
        """For each row, whether it may yet hold. Exact once the row is complete."""

    @abstractmethod
    def narrow(self, domains: Domains, where: Bools) -> None:
        """Take out values with which it cannot hold."""

    def binding(self, domains: Domains, where: Bools) -> Iterator[tuple["Constraint", Bools]]:
        """Its elementary statements, each with the rows in which it has to hold."""
        yield self, where


class Condition(Constraint):
    """A constraint that has an opposite."""

    @abstractmethod
    def negated(self) -> "Condition": ...

    def certain(self, domains: Domains) -> Bools:
        return ~self.negated().possible(domains)


@dataclass(frozen=True)
class Comparison(Condition):
    """`difference` is zero, is not zero, is at most zero, or is below it."""

    difference: Sum
    sign: Sign
    margin: float = 0.0
    """How far below zero counts as below it: a small share of the columns' finest step."""

    @cached_property
    def columns(self) -> frozenset[int]:
        return self.difference.columns

    def negated(self) -> "Comparison":
        flipped = self.difference if self.sign in ("=", "!=") else Sum.of([(-1, self.difference)])
        return Comparison(flipped, _OPPOSITE[self.sign], self.margin)

    def possible(self, domains: Domains) -> Bools:
        spans = self.difference.spans(domains)
        low, high = spans.sum(axis=0) + self.difference.constant
        noise = FLOAT_NOISE * np.abs(np.nan_to_num(spans, posinf=0, neginf=0)).sum(axis=(0, 1))
        if self.sign in ("<", "<="):
            return np.asarray(~(low >= -noise) if self.sign == "<" else ~(low > noise))
        apart = (low > noise) | (high < -noise)
        if self.sign == "=":
            return np.asarray(~apart)
        return np.asarray(apart | np.any([domains.is_open(at) for at in self.columns], axis=0))

    def narrow(self, domains: Domains, where: Bools) -> None:
        possible = self.possible(domains)
        domains.failed |= where & ~possible
        if self.sign != "!=":
            low = np.full(len(domains), 0.0 if self.sign == "=" else -np.inf)
            high = np.full(len(domains), -self.margin if self.sign == "<" else 0.0)
            self.difference.narrow(domains, (low, high), where & possible)


@dataclass(frozen=True)
class Among(Condition):
    """A cell has one of these values, or with `inside` false none of them."""

    column: int
    values: tuple[float, ...]
    inside: bool = True

    @property
    def columns(self) -> frozenset[int]:
        return frozenset([self.column])

    def negated(self) -> "Among":
        return replace(self, inside=not self.inside)

    def possible(self, domains: Domains) -> Bools:
        low, high = domains.low[self.column], domains.high[self.column]
        settled = self._meets(low)
        if self.column in domains.allowed:
            left = domains.allowed[self.column][:, self._points(domains)].any(axis=1)
        else:
            left = self._within(domains).any(axis=1) | (not self.inside)
        return np.where(low == high, settled, left)

    def narrow(self, domains: Domains, where: Bools) -> None:
        possible = self.possible(domains)
        domains.failed |= where & ~possible
        where = where & possible & domains.is_open(self.column)
        if self.column in domains.allowed:
            domains.keep(self.column, np.flatnonzero(where), self._points(domains))
        elif self.inside:
            within = self._within(domains)
            low = np.where(within, self.values, np.inf).min(axis=1)
            high = np.where(within, self.values, -np.inf).max(axis=1)
            domains.narrow(self.column, low, high, where)
        else:
            for value in self.values:
                domains.exclude(self.column, value, where)

    def _points(self, domains: Domains) -> Bools:
        points = domains.variables[self.column].points
        assert points is not None
        return self._meets(points)

    def _meets(self, numbers: Floats) -> Bools:
        if len(self.values) == 1:  # the usual case, in which `isin` takes ten times as long
            return (numbers == self.values[0]) == self.inside
        return np.isin(numbers, self.values) == self.inside

    def _within(self, domains: Domains) -> Bools:
        """Rows by `values`."""
        low, high = domains.low[self.column], domains.high[self.column]
        return np.less_equal.outer(low, self.values) & np.greater_equal.outer(high, self.values)


@dataclass(frozen=True)
class Blank(Condition):
    """None of these cells was observed, or with `blank` false one of them was."""

    cells: tuple[int, ...]
    blank: bool = True

    @property
    def columns(self) -> frozenset[int]:
        return frozenset(self.cells)

    def negated(self) -> "Blank":
        return replace(self, blank=not self.blank)

    def possible(self, domains: Domains) -> Bools:
        return np.asarray(np.any([domains.observed[at] for at in self.cells], axis=0) != self.blank)

    def narrow(self, domains: Domains, where: Bools) -> None:
        domains.failed |= where & ~self.possible(domains)


@dataclass(frozen=True)
class Junction(Condition):
    """All of its parts hold, or with `every` false at least one."""

    parts: tuple[Condition, ...]
    every: bool

    @cached_property
    def columns(self) -> frozenset[int]:
        return frozenset().union(*(part.columns for part in self.parts))

    def negated(self) -> "Junction":
        return Junction(tuple(part.negated() for part in self.parts), not self.every)

    def possible(self, domains: Domains) -> Bools:
        possible = np.array([part.possible(domains) for part in self.parts])
        return np.asarray(possible.all(axis=0) if self.every else possible.any(axis=0))

    def narrow(self, domains: Domains, where: Bools) -> None:
        if not self.every:
            domains.failed |= where & ~self.possible(domains)
        for part, rows in list(self.binding(domains, where)):
            part.narrow(domains, rows)

    def binding(self, domains: Domains, where: Bools) -> Iterator[tuple[Constraint, Bools]]:
        needed = np.tile(where, (len(self.parts), 1))
        if not self.every:
            possible = np.array([part.possible(domains) for part in self.parts])
            needed &= possible & (possible.sum(axis=0) == 1)
        for part, rows in zip(self.parts, needed, strict=True):
            if rows.any():
                yield from part.binding(domains, rows)
