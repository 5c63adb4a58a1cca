"""Spaces whose values have an order: real numbers, counts, dates and scales."""

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import log
from numbers import Real as RealNumber
from typing import Any, ClassVar, Self

import numpy as np

from kernfill.arrays import Bools, Floats
from kernfill.data.spaces.base import Space, register_kind
from kernfill.errors import InputError

_FLOAT_LOGARITHMS = -744.0, 709.0
"""Of about the least and the greatest positive float."""


class Number(Space):
    """A value on a line, embedded as itself. Learners choose their own scaling."""

    ordered = True
    average: ClassVar[str] = "mean"
    """What the mean of the codes is, as a value."""

    @property
    def size(self) -> int:
        return 1

    @property
    @abstractmethod
    def discrete(self) -> bool:
        """Whether legal values are separate points."""

    @abstractmethod
    def legal(self, numbers: Floats) -> Floats:
        """The nearest legal code to each number, in the same shape."""

    def admits(self, values: Floats) -> Bools:
        """Which values are of this kind, whatever its bounds."""
        return np.isfinite(values)

    def to_codes(self, values: Floats) -> Floats:
        return values

    def to_values(self, codes: Floats) -> Floats:
        return codes

    def beside(self, codes: Floats, others: Floats) -> Floats:
        """Where several codes stand for one value, those of them that are nearest to `others`."""
        return codes

    def misses(self, codes: Floats, truth: Floats) -> Floats:
        """How far the values of `codes` lie above the true ones, in the units of a score."""
        return self.to_values(codes) - self.to_values(truth)

    def embed(self, codes: Floats) -> Floats:
        return codes[:, None]

    def decode(self, scores: Floats) -> Floats:
        return self.legal(scores[:, 0].astype(np.float64))


@register_kind
@dataclass(frozen=True)
class Real(Number):
    """Any number from `low` to `high`."""

    kind = "real"
    low: float | None = None
    high: float | None = None

    def __post_init__(self) -> None:
        low, high = self.bounds
        if not low <= high:
            raise InputError(f"the bounds {low:g} and {high:g} leave no value: put the lower first")

    @classmethod
    def parse(cls, detail: str) -> Self:
        if not detail:
            return cls()
        try:
            low, high = map(cls._bound, detail.split(".."))
        except ValueError:
            raise InputError(
                f"cannot read the bounds in {f'{cls.kind}:{detail}'!r}: write them as "
                f"{cls.kind}:LOW..HIGH"
            ) from None
        return cls(low, high)

    @staticmethod
    def _bound(text: str) -> Any:
        return float(text) if text else None

    @property
    def bounds(self) -> tuple[float, float]:
        return (
            -np.inf if self.low is None else float(self.low),
            np.inf if self.high is None else float(self.high),
        )

    @property
    def discrete(self) -> bool:
        return False

    def legal(self, numbers: Floats) -> Floats:
        return np.clip(numbers, *self.bounds)


@register_kind
@dataclass(frozen=True)
class Count(Real):
    """A whole number from `low` to `high`."""

    kind = "count"
    low: float | None = 0

    @property
    def discrete(self) -> bool:
        return True

    def legal(self, numbers: Floats) -> Floats:
        low, high = self.bounds
        # Adding zero turns the -0.0 of rounding into 0.0.
        return np.clip(np.rint(numbers), np.ceil(low), np.floor(high)) + 0.0


@register_kind
@dataclass(frozen=True)
class Ratio(Real):
    """A positive number from `low` to `high`, coded as its logarithm."""

    kind = "ratio"
    average = "geometric mean"

    def __post_init__(self) -> None:
        if (self.low or 0) < 0 or (self.high is not None and self.high <= 0):
            raise InputError("a ratio is positive: give it positive bounds, or use real")
        super().__post_init__()

    @property
    def bounds(self) -> tuple[float, float]:
        return log(self.low) if self.low else -np.inf, log(self.high or np.inf)

    def admits(self, values: Floats) -> Bools:
        return values > 0

    def to_codes(self, values: Floats) -> Floats:
        return np.log(np.where(values > 0, values, np.nan))

    def to_values(self, codes: Floats) -> Floats:
        values = np.exp(np.where(codes == np.inf, codes, np.clip(codes, *_FLOAT_LOGARITHMS)))
        return np.clip(values, self.low or 0, self.high or np.inf)


@register_kind
@dataclass(frozen=True)
class Date(Real):
    """A moment from `low` to `high` (dates, or ISO text), in steps of `step` days.

    It is coded as days since 1970-01-01.
    """

    kind = "date"
    low: Any = None
    high: Any = None
    step: float = 1.0

    def __post_init__(self) -> None:
        for side in ("low", "high"):
            bound = getattr(self, side)
            if bound is not None and not isinstance(bound, RealNumber):
                try:
                    since = np.datetime64(bound, "us") - np.datetime64(0, "us")
                except ValueError:
                    raise InputError(f"{bound!r} is not a date: write it as 2024-03-14") from None
                object.__setattr__(self, side, float(since / np.timedelta64(1, "D")))
        super().__post_init__()

    @staticmethod
    def _bound(text: str) -> Any:
        return text or None

    def legal(self, numbers: Floats) -> Floats:
        return super().legal(np.rint(numbers / self.step) * self.step)


@register_kind
@dataclass(frozen=True)
class Ordinal(Number):
    """One of `levels`, given from the lowest to the highest.

    Levels that are increasing numbers are their own codes; any others are coded by position.
    """

    kind = "ordinal"
    levels: Sequence[Hashable] = ()

    def __post_init__(self) -> None:
        levels = tuple(v.item() if isinstance(v, np.generic) else v for v in self.levels)
        object.__setattr__(self, "levels", levels)
        if len(set(levels)) < len(levels):
            raise InputError(f"the levels {list(levels)} repeat one: name each once, lowest first")

    @classmethod
    def parse(cls, detail: str) -> Self:
        return cls(tuple(map(str.strip, detail.split(","))) if detail else ())

    @cached_property
    def numeric(self) -> bool:
        if not all(isinstance(level, RealNumber) for level in self.levels):
            return False
        return bool(np.all(np.diff(np.array(self.levels, dtype=float)) > 0))

    @cached_property
    def points(self) -> Floats:
        """The code of each level."""
        return np.array(self.levels if self.numeric else range(len(self.levels)), dtype=float)

    @property
    def bounds(self) -> tuple[float, float]:
        return float(self.points[0]), float(self.points[-1])

    @property
    def discrete(self) -> bool:
        return True

    def legal(self, numbers: Floats) -> Floats:
        midpoints = (self.points[1:] + self.points[:-1]) / 2
        return np.where(np.isnan(numbers), np.nan, self.points[np.searchsorted(midpoints, numbers)])
