"""How one column's values become codes, and codes become its values again."""

from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from kernfill.arrays import Floats, Ints
from kernfill.data.column import Column, Fill, Guess, Holds, Limits
from kernfill.data.labels import distinct_values, loose_key, means_yes, strict_key
from kernfill.data.spaces import (
    Categorical,
    Clock,
    Count,
    Date,
    Month,
    Number,
    Ordinal,
    Ratio,
    Real,
    Scalar,
)
from kernfill.errors import InputError, counted
from kernfill.storable import stored

DECLARED = "you declared it"

_MICROSECONDS_A_DAY = 86_400e6
_PLAIN = (str, float, int, bool)


@stored("coding")
@dataclass(frozen=True, eq=False)
class Coding:
    name: str
    holds: Holds
    space: Scalar
    guesses: tuple[Guess, ...] = ()
    step: float | None = None
    """Fills are rounded to this, as the column's own values are."""
    unit: float = 1.0
    """Codes are values over this, so that the squares of extreme magnitudes stay finite."""
    missing_codes: tuple[float, ...] = ()
    """Values such as -999 that are kept out of the fit and left as typed."""
    credible: tuple[float, float] = (-np.inf, np.inf)
    """Values outside this range are kept out of the fit and left as typed."""
    limit_margin: float = 0.0
    """How far past a detection limit its cell starts, where the space has no bound there."""
    spelling: tuple[Hashable, ...] = ()
    """How a file writes the no and the yes of a boolean."""
    non_answers: tuple[Hashable, ...] = ()
    """Labels such as "don't know" beside a scale, which are treated as `missing_codes` are."""
    gap_numbers: tuple[float, ...] = ()
    """The numbers that would read as gaps, and so are never filled in."""

    @cached_property
    def labels(self) -> tuple[Hashable, ...] | None:
        """The values that codes are positions in, or None where they are numbers."""
        if isinstance(self.space, Categorical):
            return tuple(self.space.labels)
        if isinstance(self.space, Ordinal) and not self.space.numeric:
            return tuple(self.space.levels)
        return None

    @property
    def names_its_yes(self) -> bool:
        """Of two labels: whether the second is known to be the yes, not just sorted last."""
        labels = self.labels or ()
        declared = any(guess.reason == DECLARED for guess in self.guesses)
        return self.holds != "text" or declared or means_yes(labels[-1], labels)

    def encode(self, column: Column) -> Floats:
        """NaN for gaps, for what is kept out of the fit, and for labels that the fit never saw."""
        if column.holds == "nothing":
            return np.full(len(column.values), np.nan)
        if self.labels is not None:
            positions, values = distinct_values(column)
            return np.array([*map(self.position_of, values), np.nan])[positions]
        if column.holds == "text" or (column.holds == "date") != (self.holds == "date"):
            raise InputError(
                f"column {column.name!r} held {self.holds}s when the model was fitted, but holds "
                f"{column.holds} values here: mend its cells, or name a gap's token with --na"
            )
        return self._number_codes(column.values)

    def encode_plain(self, cells: Sequence[Any]) -> tuple[Sequence[float], list[bool]] | None:
        """`encode`, and the gaps, for `Sheet.plain_cells`; None if a cell needs a closer look."""
        gaps = nulls_among(cells)
        if self.labels is not None:
            known = self._plain_positions
            codes = [
                np.nan if gap else known.get((type(cell), cell)) if type(cell) in _PLAIN else None
                for cell, gap in zip(cells, gaps, strict=True)
            ]
            return None if None in codes else (cast(list[float], codes), gaps)
        numbers = [np.nan if gap else cell for cell, gap in zip(cells, gaps, strict=True)]
        if self.holds != "number" or not all(map(_is_plain_number, numbers)):
            return None
        if self._codes_are_values and not any(map(self._is_kept_out, numbers)):
            return numbers, gaps
        return self._number_codes(np.array(numbers, float)).tolist(), gaps

    def _number_codes(self, values: Floats) -> Floats:
        usable = (values > self.credible[0]) & (values < self.credible[1])
        if self.missing_codes:
            usable &= ~np.isin(values, self.missing_codes)
        if isinstance(self.space, Number):
            usable &= self.space.admits(np.where(usable, values, np.nan))
        return self.to_codes(np.where(usable, values, np.nan))

    @property
    def _codes_are_values(self) -> bool:
        return self.unit == 1 and type(self.space) in (Real, Count, Ordinal)

    def _is_kept_out(self, number: float) -> bool:
        low, high = self.credible
        return number <= low or number >= high or number in self.missing_codes

    @cached_property
    def _plain_positions(self) -> dict[tuple[type, Hashable], float]:
        """By type too, since True equals 1. A gap makes floats of a column of whole numbers."""
        labels: list[Any] = [own for own in self.labels or () if type(own) in _PLAIN]
        numbers = [own for own in labels if _is_plain_number(own) and abs(own) < np.inf]
        texts = [own for own in labels if type(own) is str and own.strip() and self.holds == "text"]
        whole = [int(own) for own in numbers if own == int(own)]
        booleans = [own for own in labels if type(own) is bool]
        cells = (*texts, *booleans, *whole, *map(float, numbers))
        spelled = {(type(word), word): float(at) for at, word in enumerate(self.spelling)}
        return spelled | {(type(cell), cell): self.position_of(cell) for cell in cells}

    def unusable(self, column: Column, codes: Floats) -> Guess | None:
        """A note on the observed cells without `codes`, if the guesses do not account for them."""
        unused = np.isfinite(column.values) & np.isnan(codes)
        if self.labels is None:
            unused &= (column.values > self.credible[0]) & (column.values < self.credible[1])
            unused &= ~np.isin(column.values, self.missing_codes)
        elif self.non_answers and unused.any():
            positions, labels = distinct_values(column)
            known = set(map(loose_key, self.non_answers))
            unused &= np.array([loose_key(label) not in known for label in labels])[positions]
        if not unused.any():
            return None
        finding = f"{self.name}: {counted(int(unused.sum()), 'cell')} could not be used"
        reason = f"the kind {self.space.kind} has no such value"
        return Guess(
            finding, "the fit never saw that label" if self.labels else reason, notable=True
        )

    def to_codes(self, values: Floats) -> Floats:
        """From numbers in the column's own units."""
        values = values if self.unit == 1 else values / self.unit
        return self.space.to_codes(values) if isinstance(self.space, Number) else values

    def to_values(self, codes: Floats) -> Floats:
        """To numbers in the column's own units, unrounded."""
        values = self.space.to_values(codes) if isinstance(self.space, Number) else codes
        return values * self.unit

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The least and the greatest legal value, in the column's own units."""
        low, high = self.to_values(np.array(self.space.bounds))
        return float(low), float(high)

    def position_of(self, label: Hashable) -> float:
        strict, loose = self._positions
        return strict.get(strict_key(label), loose.get(loose_key(label), np.nan))

    @cached_property
    def _positions(self) -> tuple[dict[Hashable, float], dict[Hashable, float]]:
        labels = list(enumerate(self.labels or ()))
        return (
            {strict_key(label): float(at) for at, label in labels},
            {loose_key(label): float(at) for at, label in labels},
        )

    def limits(self, column: Column) -> Limits | None:
        """The closed ranges of codes that lie strictly past the column's detection limits."""
        if column.limits is None or not isinstance(self.space, Number) or self.labels:
            return None
        given, (floor, ceiling) = column.limits, self.space.bounds
        step = 1.0 if isinstance(self.space, Count) else self.step
        if step:
            low = (np.floor(given.low / step + 1e-9) + 1) * step
            high = (np.ceil(given.high / step - 1e-9) - 1) * step
        else:
            low, high = np.nextafter(given.low, np.inf), np.nextafter(given.high, -np.inf)
        # A ratio below <0.1 has no code at the step below, which is 0.
        high = np.where(np.isnan(self.to_codes(high)), np.nextafter(given.high, -np.inf), high)
        low, high = self.to_codes(low), self.to_codes(high)
        low = np.where(np.isfinite(given.low) & ~np.isnan(low), low, floor)
        high = np.where(np.isfinite(given.high) & ~np.isnan(high), high, ceiling)
        below = np.isfinite(given.high)
        return Limits(
            given.rows,
            np.where(below, np.minimum(low, high), low),
            np.where(below, high, np.maximum(low, high)),
        )

    def start_within(self, limits: Limits) -> Floats:
        """A first guess for cells past a limit, before any other column has had its say."""
        low = np.where(np.isfinite(limits.low), limits.low, limits.high - 2 * self.limit_margin)
        high = np.where(np.isfinite(limits.high), limits.high, low + 2 * self.limit_margin)
        return np.asarray((low + high) / 2)

    def fill(self, position: int, column: Column, rows: Ints, codes: Floats) -> Fill:
        holds = self.holds if column.holds == "nothing" else column.holds
        of_day = isinstance(self.space, Clock) and not self.space.as_hhmm
        if of_day and column.holds == "nothing" and not column.unit:
            # A frame's column of nothing but NaN shows no form, and seconds would puzzle.
            return Fill(position, rows, objects(list(map(str, self.shown(codes)))), "text")
        if self.labels is None:
            numbers = self.numbers(codes, column.gap_numbers)
            if isinstance(self.space, Ratio) and not self.step:
                numbers = _as_observed(numbers, column.values)
            return Fill(position, rows, numbers, holds)
        labels = objects(self.labels)[codes.astype(np.intp)]
        if self.spelling and column.holds in ("nothing", "text"):
            return Fill(position, rows, self.shown(codes), "text")
        if holds == "text" or self.holds == "text":
            return Fill(position, rows, labels, "text")
        return Fill(position, rows, labels.astype(np.float64), holds)

    def numbers(self, codes: Floats, gap_numbers: Collection[float] = ()) -> Floats:
        """Legal codes in the column's own units and decimals, none of which reads as a gap."""
        space = self.space
        if not isinstance(space, Number) or isinstance(space, Ordinal):
            return self.to_values(codes)
        if isinstance(space, Date):
            return space.legal(codes) if isinstance(space, Month) else codes
        exact = self.to_values(codes)
        numbers = self._rounded(exact) if space.arithmetic else self.to_values(space.legal(codes))
        avoided = [*self.gap_numbers, *gap_numbers]
        if avoided and (struck := np.isin(numbers, avoided)).any():
            numbers = numbers.copy()
            numbers[struck] = self._next_best(codes[struck], numbers[struck], avoided)
        return numbers

    def _rounded(self, numbers: Floats) -> Floats:
        if not self.step or (isinstance(self.space, Number) and self.space.discrete):
            return numbers
        low, high = np.array(self.bounds) / self.step
        low = max(low, 1) if isinstance(self.space, Ratio) else low
        steps = np.clip(np.rint(numbers / self.step), np.ceil(low - 1e-9), np.floor(high + 1e-9))
        # Dividing by 100 gives the float nearest to 7.21; multiplying by .01 does not.
        rounded: Floats = steps / round(1 / self.step) if self.step < 1 else steps * self.step
        return rounded + 0.0

    def _next_best(self, codes: Floats, numbers: Floats, avoided: list[float]) -> Floats:
        """The nearest legal values to the codes, among those a few steps from `numbers`."""
        assert isinstance(self.space, Number)
        step = 1.0 if self.space.discrete else self.step or 1e-5 * np.maximum(np.abs(numbers), 1e-3)
        moves = np.arange(1, len(avoided) + 1)[:, None]
        near = self._rounded(numbers + np.vstack([moves, -moves]) * step)
        allowed = ~np.isin(near, avoided) & (near >= self.bounds[0]) & (near <= self.bounds[1])
        distances = np.abs(near - self.to_values(codes))
        distances[~(allowed & self.space.admits(near))] = np.inf
        return near[distances.argmin(axis=0), np.arange(len(codes))]

    def shown(self, codes: Floats, *, rounded: bool = True) -> NDArray[Any]:
        """Codes as the cells table shows them: floats, or objects with None where there is none."""
        if self.labels is not None:
            positions = np.where(np.isnan(codes), -1, np.rint(codes)).astype(np.intp)
            labels = objects((*(self.spelling or self.labels), None))[positions]
            numeric = self.holds == "number" and all(type(v) in (int, float) for v in self.labels)
            return labels.astype(np.float64) if numeric else labels
        if isinstance(self.space, Date):
            return moments(codes, whole_days=self.space.step >= 1)
        if isinstance(self.space, Clock) and not self.space.as_hhmm:
            stamps = moments(self.to_values(codes).round(3) / 86_400, whole_days=False)
            return objects([stamp and stamp.time() for stamp in stamps])
        return self.numbers(codes) if rounded else self.to_values(codes)


def _is_plain_number(cell: Any) -> bool:
    return type(cell) is float or (type(cell) is int and abs(cell) < 2**53)


def _as_observed(numbers: Floats, values: Floats) -> Floats:
    """A fill that copies an observed value is that value, though its logarithm lost a digit."""
    seen = np.unique(values[np.isfinite(values)])
    if not len(seen):
        return numbers
    near = seen[np.searchsorted(seen[1:] / 2 + seen[:-1] / 2, numbers)]
    return np.where(np.abs(near - numbers) <= 1e-13 * np.abs(numbers), near, numbers)


def moments(days: Floats, *, whole_days: bool) -> NDArray[Any]:
    """Days since 1970 as `date` or `datetime` objects, None for NaN."""
    ticks = np.rint(days) if whole_days else np.rint(days * _MICROSECONDS_A_DAY)
    return ticks.astype("datetime64[D]" if whole_days else "datetime64[us]").astype(object)


def nulls_among(cells: Iterable[Any]) -> list[bool]:
    """Which Python objects are None or NaN."""
    return [cell is None or (type(cell) is float and cell != cell) for cell in cells]


def objects(values: Collection[Any]) -> NDArray[Any]:
    # np.array would turn a label that is itself a tuple into a further axis.
    return np.fromiter(values, dtype=object, count=len(values))
