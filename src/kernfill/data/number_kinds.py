"""Numbers that are not plain amounts: angles, times of day, dates, codes, shares and ratios.

Each test takes a column's sorted distinct values, and how many cells have each.
"""

import re
from dataclasses import replace
from functools import reduce
from math import gcd

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.data.column import CLOCK, DURATION, Column
from kernfill.data.labels import name_words
from kernfill.data.spaces import Angle, Categorical, Clock, Date, DateNumber, Month, Scalar
from kernfill.data.spaces.calendar import first_days, months_of

_DIRECTION_NAME = re.compile(
    r"\b(w?dir|wd|mwd|hdg|rumbo|yaw|angles?|[aá]ngulo|angolo|orientation)\b|winddir|bearing|heading"
    r"|direction|direcci|direzion|direç|azimut|winkel|richtung|richting|retning|riktning|kierunek"
    r"|suunta"
)
_MAYBE_ANGLE_NAME = re.compile(
    r"\b(dd|cog|az|deg(rees?)?|grad(os?)?|rad(ians?)?|course|kurs|aspect|hue|phase|theta|phi|psi"
    r"|strike)\b|^cap\b"
)
_CLOCK_NAME = re.compile(r"hh ?mm|time|zeit|\b(heure|hora|ora|tijd|dep|arr|clock)")
_CODE_NAME = re.compile(
    r"\b(zip|zipcode|post ?code|postal|plz|postleitzahl|cep|pincode|fips|naics|sic|nace|isco"
    r"|icd ?\d*|cpt|drg|code|codigo|código|codice)\b"
)
_SHARE_NAME = re.compile(
    r"%|\b(pct|perc|percent(age|ile)?|pourcent(age)?|porcentaje|share|prop(ortion)?|frac(tion)?"
    r"|prob(ability)?|[pq] ?val(ue)?s?|padj|fdr|humidity|rh|spo2)\b|prozent|anteil"
)
_CHANGE_NAME = re.compile(r"change|growth|increase|return|diff")
_RATIO_SPAN, _RATIO_GAIN = 30, 0.4
"""The factor that the middle 95% of the cells must span, and the log likelihood a cell that a
log-normal must gain on a normal. With less, ratios cost accuracy in the column's own units."""
_FEWEST_FOR_RATIOS, _MOST_SETTINGS = 12, 20
"""So few values, if they repeat, are the settings of an experiment, and gain nothing."""
_FEWEST_ON_A_GRID = 8
_FEWEST_BY_CHANCE = 15
"""Of distinct numbers: that all end in 00 to 59 has a chance of 1 in 2,000."""


def special_kind(column: Column, values: Floats, counts: Ints) -> tuple[Scalar, str] | None:
    """The space and the reason, if the numbers are not to be calculated with."""
    name = name_words(column.name)
    if column.unit == CLOCK:
        return circle(Clock(), column), "it holds times of day"
    if column.limits is not None or column.unit not in ("", "°", "deg", "rad"):
        return None
    if np.all(values == np.rint(values)) and not column.unit:
        for space, form in ((DateNumber(), "YYYYMMDD"), (DateNumber(monthly=True), "YYYYMM")):
            years = values[[0, -1]] // 10 ** (len(form) - 4)
            likely = len(values) > 3 and 1800 <= years[0] <= years[1] < 2100
            if likely and space.admits(values).all():
                return space, f"every number reads as {form}"
        if are_times(column.name, values):
            return circle(Clock(as_hhmm=True), column), "every number reads as HHMM"
        if reason := _why_codes(name, values, counts):
            return Categorical(values.tolist()), reason
    return _angle(column, name, values, counts)


def circle(space: Angle, column: Column) -> Angle:
    """Cut to suit the column, and as fine as that is."""
    values = column.values[np.isfinite(column.values)]
    values = values[space.admits(values)]
    codes = np.unique(space.to_codes(values))
    step = 60.0 if isinstance(space, Clock) and not np.any(codes % 60) else column.step
    repeated = len(codes) > 2 and len(values) >= 5 * len(codes)
    if (repeated or len(codes) >= _FEWEST_ON_A_GRID) and not np.any(
        np.append(codes, space.turn) % 0.5
    ):
        # Readings by tens of degrees, or by quarters of an hour, are filled likewise.
        step = np.gcd.reduce(np.append(2 * codes, 2 * space.turn).astype(np.int64)).item() / 2
    return space.cut_for(values, step)


def _angle(column: Column, name: str, values: Floats, counts: Ints) -> tuple[Angle, str] | None:
    named = _DIRECTION_NAME.search(name)
    if len(values) < (4 if named else _FEWEST_ON_A_GRID):
        return None
    if named or column.unit or _MAYBE_ANGLE_NAME.search(name) or "°" in column.name:
        turn = 360 if values[-1] > 7 else 2 * np.pi
        low = 0 if values[0] >= 0 else -turn / 2
        shares = (values[[0, -1]] - low) / turn
        # Whole radians are rather the labels of a phase or of a course.
        usual = turn == 360 or np.any(values % 1)
        reach = 0.25 if named and turn == 360 else 0.05
        if usual and -0.001 < shares[0] < reach and 1 - reach < shares[1] < 1.001:
            space = circle(Angle(float(low), float(low + turn)), column)
            return space, "its name and its range are those of a direction"
    # An amount thins out towards its largest value, or piles up on it.
    ends = (counts[(values > start) & (values < start + 10)].sum() for start in (0, 350))
    crowded = min(ends) >= max(4, 0.012 * counts.sum())
    numbering = len(values) > 0.9 * np.ptp(values) and np.ptp(counts) <= 0.2 * counts.max()
    if crowded and 0 <= values[0] <= 1 and 359 <= values[-1] <= 360 and not numbering:
        return circle(Angle(), column), "its values crowd up to both 0 and 360, and stop there"
    return None


def are_times(name: str, values: Floats) -> bool:
    """Whether they are the likes of 830 and 1445."""
    name = name_words(name)
    if not Clock(as_hhmm=True).admits(values).all():
        return False
    if "hhmm" in name.replace(" ", ""):
        return True
    later = values[values >= 100]
    minutes, hours = np.unique(later % 100), np.unique(later // 100)
    if len(hours) < 4 or hours[-1] < 9:
        return False
    if _CLOCK_NAME.search(name):
        return len(later) >= _FEWEST_BY_CHANCE and len(minutes) > 1
    return len(later) >= 2 * _FEWEST_BY_CHANCE and len(minutes) >= 12 and minutes[-1] >= 55


def _why_codes(name: str, values: Floats, counts: Ints) -> str:
    if len(values) < 3 or values[0] < 0 or 2 * len(values) > counts.sum():
        return ""
    scores = name == "code" and len(values) > max(30, float(np.ptp(values)) / 2)
    if (
        _CODE_NAME.search(name)
        and not scores
        and not re.search(r"\b(lines|size|count|num|n|of|per|in)\b", name)
    ):
        return "its numbers repeat, under the name of a code"
    few = len(values) <= min(30, counts.sum() / 4)
    alike = values[0] >= 10_000 and len(f"{values[0]:.0f}") == len(f"{values[-1]:.0f}") <= 7
    if few and alike and np.median(np.diff(values)) > 100 and np.mean(values % 50 == 0) < 0.5:
        return "it repeats a few long numbers that lie far apart, as codes do"
    return ""


def date_kind(days: Floats, step: float | None) -> tuple[Date, str]:
    """Months, if all the dates are their first days or all their last."""
    for last_day in (False, True):
        space = monthly(Month(last_day=last_day), days)
        if len(days) > 3 and np.array_equal(
            first_days(months_of(days + last_day)), days + last_day
        ):
            return space, f"every date is the {'last' if last_day else 'first'} of a month"
    return Date(step=step or 1 / 86_400), "it holds dates"


def monthly(space: Month, days: Floats) -> Month:
    """In quarters or years, if the dates keep to those."""
    months = np.unique(months_of(days + space.last_day)).astype(np.int64).tolist()
    every = reduce(gcd, np.diff(months).tolist(), 12) if len(months) > 3 else 1
    return replace(space, months=every, first=months[0] % every)


def whole_of(column: Column, values: Floats) -> float | None:
    """What the numbers are shares of: 1, 100 or 1,000."""
    name = name_words(column.name)
    if values[0] < 0 or column.unit == DURATION or _CHANGE_NAME.search(name):
        return None
    if column.unit:
        whole = {"%": 100.0, "‰": 1000.0}.get(column.unit, 0.0)
        return whole if values[-1] <= whole else None
    if _SHARE_NAME.search(name) or "%" in column.name:
        percent = values[-1] > 1 or (values[-1] < 0.5 and re.search("%|pct|perc", column.name))
        return None if values[-1] > 100 else 100.0 if percent else 1.0
    near_one = values[-1] > 0.85 or values[-1] > 1e6 * values[0] > 0
    return 1.0 if values[-1] <= 1 and near_one and len(values) >= _FEWEST_BY_CHANCE else None


def spans_magnitudes(values: Floats, counts: Ints) -> bool:
    """The extremes are cut, so that one stray value decides nothing."""
    fewest = np.clip(counts.sum() / 10, _FEWEST_FOR_RATIOS, _MOST_SETTINGS)
    if len(values) <= fewest or values[0] <= 0:
        return False
    ranks = np.linspace(0.01, 0.99, 99) * counts.sum()
    logs = np.log(values[np.searchsorted(np.cumsum(counts), ranks)])
    if logs[-3] - logs[2] < np.log(_RATIO_SPAN):
        return False
    gain = np.log(np.exp(logs - logs[-1]).std() / logs.std()) + logs[-1] - logs.mean()
    return bool(gain > _RATIO_GAIN)
