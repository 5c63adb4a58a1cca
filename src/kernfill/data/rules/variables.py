"""A column as rules see it: its values in the user's units, and which of them are legal."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.data.coding import Coding
from kernfill.data.spaces import Angle, Clock, Date, DateNumber, Number, Ordinal, Ratio

_GRID_NOISE = 1e-5
"""The share of a step by which floating point may miss a legal value."""
_ENOUGH_VALUES = 10
"""Fewer distinct values, such as doses, may all be round without having been rounded."""


@dataclass(frozen=True, eq=False)
class Variable:
    """Labels count as the numbers that they are, or else as their positions. A date written as a
    number counts in days or months, and a time of day in seconds."""

    coding: Coding
    precision: float = 0.0
    """What the observed values were rounded to. A frame's floats have this, though no `step`."""
    reach: tuple[float, float] | None = None
    """In place of the bounds and the levels that were guessed, to see what a rule would demand."""

    @property
    def name(self) -> str:
        return self.coding.name

    @property
    def dated(self) -> bool:
        return self.coding.holds == "date"

    @property
    def scale(self) -> Hashable:
        """Equal for columns that can be compared; None for plain numbers."""
        space = self.coding.space
        if isinstance(space, DateNumber):
            return "months" if space.monthly else "days"
        return "days" if self.dated else None if space.arithmetic else space.kind

    @property
    def linear(self) -> bool:
        """Whether more and less mean something, as they do within a day but not on a compass."""
        return not self.coding.space.circular or isinstance(self.coding.space, Clock)

    @property
    def ordered(self) -> bool:
        return self.coding.space.ordered

    @cached_property
    def numeric(self) -> bool:
        """Whether its values are numbers, rather than the positions of labels."""
        labels = self.coding.labels
        numbers = all(isinstance(label, int | float) for label in labels or ())
        return labels is None or (numbers and not self.ordered)

    @property
    def summable(self) -> bool:
        """Whether it can be calculated with. No and yes count as 0 and 1."""
        return self.numeric or (len(self.coding.labels or ()) == 2 and self.coding.names_its_yes)

    @cached_property
    def points(self) -> Floats | None:
        """The value of each label or level; None where the values are not a short list."""
        labels, space = self.coding.labels, self.coding.space
        if labels is not None:
            return np.array(labels if self.numeric else range(len(labels)), dtype=np.float64)
        return space.points if isinstance(space, Ordinal) and self.reach is None else None

    @cached_property
    def step(self) -> float:
        """What values are rounded to; 0 where any float will do."""
        space = self.coding.space
        if (points := space.points if isinstance(space, Ordinal) else self.points) is not None:
            whole = bool(np.all(points == np.rint(points)))
            return 1.0 if whole else self.coding.step or 0.0
        if isinstance(space, Date | Angle):
            return 60.0 if isinstance(space, Clock) and space.as_hhmm else space.step
        return 1.0 if isinstance(space, Number) and space.discrete else self.coding.step or 0.0

    @cached_property
    def bounds(self) -> tuple[float, float]:
        if self.reach is not None:
            return self.reach
        if self.points is not None:
            return float(self.points.min()), float(self.points.max())
        if isinstance(space := self.coding.space, Angle):
            return space.low, space.high - (space.step or 1e-9 * space.turn)
        if isinstance(space, DateNumber):
            return space.bounds
        low, high = self.inward(*np.array(self.coding.bounds))
        return self.step if np.isnan(self.codes(low)) else float(low), float(high)

    def values(self, codes: Floats) -> Floats:
        if isinstance(space := self.coding.space, Angle):
            return space.low + np.round(codes - space.low, 9) % space.turn
        if isinstance(space, DateNumber):
            return codes
        if self.ordered:
            values = self.coding.to_values(codes)
            return self._tidy(values) if isinstance(self.coding.space, Ratio) else values
        return self._points_and_gap[np.fmax(codes, -1).astype(np.intp)]

    @cached_property
    def _points_and_gap(self) -> Floats:
        assert self.points is not None
        return np.append(self.points, np.nan)

    def codes(self, values: Floats) -> Floats:
        if isinstance(space := self.coding.space, Angle):
            return space.beside(values, np.asarray(space.cut + space.turn / 2))
        if isinstance(space, DateNumber):
            return values
        if self.ordered:
            return self.coding.to_codes(values)
        return np.where(np.isnan(values), np.nan, self.positions(values))

    def positions(self, values: Floats) -> Ints:
        """Of the nearest of `points` to each value."""
        order, midpoints = self._midpoints
        return order[midpoints.searchsorted(values)]

    @cached_property
    def _midpoints(self) -> tuple[Ints, Floats]:
        assert self.points is not None
        order = np.argsort(self.points)
        return order, self.points[order[1:]] / 2 + self.points[order[:-1]] / 2

    def nearest(self, values: Floats) -> Floats:
        """The values as they would be written, whatever the bounds."""
        if self.points is not None:
            return np.where(np.isnan(values), np.nan, self.points[self.positions(values)])
        return (
            _multiples(np.rint(values / self.step), self.step) if self.step else self._tidy(values)
        )

    def _tidy(self, values: Floats) -> Floats:
        """Without the error that floating point leaves on a round number."""
        if not (step := self.precision or self.step):
            return values
        with np.errstate(all="ignore"):
            tidy = _multiples(np.rint(values / step), step)
            return np.where(np.abs(tidy - values) <= 1e-13 * np.abs(values), tidy, values)

    def inward(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """The first and the last multiple of the step in each range."""
        if not self.step:
            return low, high
        first = np.ceil(low / self.step - _GRID_NOISE)
        last = np.floor(high / self.step + _GRID_NOISE)
        return _multiples(first, self.step), _multiples(last, self.step)


def variables_of(codings: Sequence[Coding], precisions: Sequence[float]) -> tuple[Variable, ...]:
    return tuple(map(Variable, codings, precisions))


def measured_precision(variable: Variable, codes: Floats) -> float:
    """The largest power of ten that divides the observed values; 0 if they are not rounded."""
    if variable.coding.labels is not None:
        return 0.0
    values = np.unique(variable.values(codes[~np.isnan(codes)]))
    largest = float(np.abs(values).max(initial=0))
    if variable.scale or not 1e-30 < largest < 1e30:
        return variable.step
    single = np.array_equal(values.astype(np.float32), values) and (values % 1).any()
    noise = np.abs(values) * (1.2e-7 if single else 1e-13)
    top = int(np.log10(largest))
    exponents = range(top if len(values) >= _ENOUGH_VALUES else min(top, 0), top - 11, -1)
    steps = np.array([10.0**exponent for exponent in exponents])[:, None]
    dividing = (np.abs(np.rint(values / steps) * steps - values) <= noise).all(axis=1)
    return float(steps[dividing.argmax(), 0]) if dividing.any() else variable.step


def _multiples(counts: Floats, step: float) -> Floats:
    # Dividing by 100 gives the float nearest to 7.21; multiplying by .01 does not.
    return (counts / round(1 / step) if step < 1 else counts * step) + 0.0
