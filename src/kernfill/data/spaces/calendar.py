"""Spaces of time that are not plain dates: months, dates written as numbers, and durations."""

from dataclasses import dataclass

import numpy as np

from kernfill.arrays import Bools, Floats
from kernfill.data.spaces.base import register_kind
from kernfill.data.spaces.numbers import Count, Date, Real
from kernfill.storable import stored

_DAYS_A_MONTH = 365.2425 / 12


@register_kind
@dataclass(frozen=True)
class Duration(Real):
    """A length of time from `low` to `high`. One that is written like 1:33:55 is in seconds."""

    kind = "duration"
    low: float | None = 0


@register_kind
@dataclass(frozen=True)
class Month(Date):
    """A date that stands for its month: the first day, or the last."""

    kind = "month"
    months: int = 1
    """From one legal date to the next; 3 for quarters."""
    first: int = 0
    """A month in which, or before which, a legal date lies, counted from January 1970."""
    last_day: bool = False

    def legal(self, numbers: Floats) -> Floats:
        low, high = (np.array(self.bounds) + self.last_day) / _DAYS_A_MONTH - self.first
        ends = np.ceil(low / self.months - 0.1 / self.months), np.floor((high + 0.1) / self.months)
        periods = np.rint(((numbers + self.last_day) / _DAYS_A_MONTH - self.first) / self.months)
        return first_days(self.first + self.months * np.clip(periods, *ends)) - self.last_day


@stored("space.date-number")
@dataclass(frozen=True)
class DateNumber(Count):
    """A number such as 20240314 or 202403, coded as days or months since January 1970."""

    kind = "date"
    arithmetic = False
    low: float | None = None
    monthly: bool = False

    def admits(self, values: Floats) -> Bools:
        years = values // (100 if self.monthly else 10_000)
        usual = (years >= 1000) & (years <= 9999)
        return usual & (self.to_values(self.to_codes(np.where(usual, values, 0))) == values)

    def to_codes(self, values: Floats) -> Floats:
        with np.errstate(invalid="ignore"):
            year_month, day = (values, values) if self.monthly else np.divmod(values, 100)
            months = 12 * (year_month // 100 - 1970) + np.clip(year_month % 100, 1, 12) - 1
        if not self.monthly:
            days = first_days(months) + np.maximum(day, 1) - 1
            months = np.minimum(days, first_days(months + 1) - 1)
        return np.where(np.isinf(values), values, months)

    def to_values(self, codes: Floats) -> Floats:
        whole = np.rint(np.where(np.isinf(codes), np.nan, codes))
        months = whole if self.monthly else months_of(whole)
        values = 100 * (1970 + months // 12) + months % 12 + 1
        if not self.monthly:
            values = 100 * values + whole - first_days(months) + 1
        return np.where(np.isinf(codes), codes, values)

    def misses(self, codes: Floats, truth: Floats) -> Floats:
        return codes - truth


def first_days(months: Floats) -> Floats:
    """From months since January 1970 to days since then."""
    return _recounted(months, "M", "D")


def months_of(days: Floats) -> Floats:
    return _recounted(np.floor(days), "D", "M")


def _recounted(counts: Floats, unit: str, new_unit: str) -> Floats:
    known = np.abs(counts) < 1e9
    moments = np.where(known, counts, 0).astype(np.int64).astype(f"datetime64[{unit}]")
    return np.where(known, moments.astype(f"datetime64[{new_unit}]").astype(np.int64), np.nan)
