"""Stretches of a series with no value: steps that have no row, and gaps too long to fill."""

import re
from collections.abc import Sequence

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.column import NewRows, Sheet
from kernfill.data.roles import nested
from kernfill.data.structure import Structure
from kernfill.data.times import TimeAxis, locate, usual_step
from kernfill.errors import InputError

_DAYS = {"s": 1 / 86_400, "min": 1 / 1440, "h": 1 / 24, "d": 1, "w": 7, "mo": 31, "y": 366}
_DURATION = re.compile(
    r"(\d+\.?\d*) ?(?:(s)(?:ec|econd)?|(min)(?:ute)?|(h)(?:r|our)?|(d)(?:ay)?|(w)(?:eek)?"
    r"|(mo)(?:nth)?|(y)(?:r|ear)?|step|)s?"
)
_MOST_VISITS = 50
"""With more distinct times than this, a group need not have a row at each."""
_MOST_GROWTH = 100
"""Times the rows: more would be added only where the steps are not even at all."""
_SLACK = 0.11
"""Of a step, by which a time may miss it: months differ by a tenth."""


def within_longest_gap(structure: Structure, seen: Bools, longest: object) -> Bools:
    """(rows, columns): whether a cell lies in an outage no longer than `longest`.

    An outage lasts from its first missing step to the next observation, with or without rows.
    """
    time = structure.time
    assert time is not None
    series = np.zeros(len(time), int) if structure.groups is None else structure.groups[:, -1]
    order = np.lexsort((time, series))
    order = order[np.isfinite(time[order])]
    time, series = time[order], series[order]
    step = _step(time, series)
    limit = _days(longest, step, structure.dated) + _SLACK * step
    at = np.arange(len(order))
    first, last = series.searchsorted(series), series.searchsorted(series, "right") - 1
    short = np.ones(seen.shape, dtype=bool)
    for column, own in enumerate(seen[order].T):
        before = np.maximum.accumulate(np.where(own, at, -1))
        after = np.minimum.accumulate(np.where(own, at, len(at))[::-1])[::-1]
        start = np.where(before >= first, time[before] + step, time[first])
        end = np.where(after <= last, time[np.minimum(after, last)], time[last] + step)
        short[order, column] = end - start <= limit
    return short


def absent_rows(
    sheet: Sheet, axis: TimeAxis, keys: Sequence[str], copied: Sequence[str]
) -> NewRows:
    """A row for each step, or each common visit, that a series lacks. `keys` name the series."""
    time = axis.read(sheet)
    series = list(nested(sheet, keys))[-1][1] if keys else np.zeros(len(time), dtype=np.int64)
    order = np.lexsort((time, series))
    order = order[np.isfinite(time[order]) & (series[order] >= 0)]
    time, series = time[order], series[order]
    visits, counts = np.unique(time, return_counts=True)
    if keys and len(visits) <= _MOST_VISITS and np.median(counts) > 1:
        visits = visits[counts >= 0.1 * counts.max()]  # not one patient's unplanned visit
        units, visit = np.divmod(np.arange((series[-1] + 1) * len(visits)), len(visits))
        has = np.isin(time, visits)
        present = series[has] * len(visits) + visits.searchsorted(time[has])
        lacking = np.isin(units, series) & ~np.isin(np.arange(len(units)), present)
        units, new = units[lacking], visits[visit[lacking]]
    else:
        units, new = _absent_steps(time, series, axis.dated, sheet.source)
    # Complex numbers sort by series, then by time.
    previous = np.searchsorted(series + 1j * time, units + 1j * new) - 1
    follows = (previous >= 0) & (series[previous] == units)
    like = order[previous + ~follows]
    forward = np.sum(np.sign(np.diff(order))[np.diff(series) == 0]) >= 0
    before = like + (follows == forward)
    placed = np.lexsort((units, new if forward else -new, like, before))
    positions = [_position(sheet, name) for name in (*axis.names, *keys, *copied)]
    times = dict(zip(positions, axis.parts(new[placed], sheet), strict=False))
    return NewRows(before[placed], like[placed], tuple(positions[len(times) :]), times)


def _absent_steps(time: Floats, series: Ints, dated: bool, source: str) -> tuple[Ints, Floats]:
    step = _step(time, series)
    monthly = dated and step > 27.5 and _on_months(time)
    if monthly:
        days, time = time, _months(time)
        step = _step(time, series)
    counts = np.maximum(np.rint(np.diff(time) / step) - 1, 0) * (np.diff(series) == 0)
    if counts.sum() > _MOST_GROWTH * len(time):
        raise InputError(
            f"the times in {source} have no even step, so {counts.sum():,.0f} rows would be added: "
            "round the times to a step first, or leave out --add-rows"
        )
    previous = np.repeat(np.arange(len(counts)), counts.astype(np.intp))
    steps = 1 + np.arange(len(previous)) - previous.searchsorted(previous)
    new = time[previous] + steps * step
    if monthly:
        starts, ends = (_first_days(new + later) for later in (0, 1))
        into = days - _first_days(time)
        at_ends = np.all(np.floor(days) + 1 == _first_days(time + 1))
        new = ends - 1 + days[previous] % 1 if at_ends else starts + into[previous]
    return series[previous], np.round(new * 86_400_000) / 86_400_000 if dated else np.round(new, 9)


def _on_months(days: Floats) -> bool:
    """Whether all are the same day of their month, or all its last."""
    return any(np.ptp(np.floor(days) - _first_days(_months(days) + later)) == 0 for later in (0, 1))


def _months(days: Floats) -> Floats:
    return np.floor(days).astype("datetime64[D]").astype("datetime64[M]").astype(float)


def _first_days(months: Floats) -> Floats:
    return np.rint(months).astype("datetime64[M]").astype("datetime64[D]").astype(float)


def _step(time: Floats, series: Ints) -> float:
    steps = np.diff(time)[np.diff(series) == 0]
    return usual_step(steps[steps > 0])


def _position(sheet: Sheet, name: str) -> int:
    own, at = locate(sheet, name, "--add-rows")
    return at if own is sheet else len(sheet.names) + at


def _days(longest: object, step: float, dated: bool) -> float:
    """A duration in the time's own units. A bare number counts steps."""
    if hasattr(longest, "total_seconds"):
        longest = f"{longest.total_seconds():f}s"
    match = _DURATION.fullmatch(str(longest).strip().lower())
    unit = next(filter(None, match.groups()[1:]), None) if match else None
    if not match or (unit and not dated):
        units = "a duration, as in 90min, 6h or 2d, or " if dated else ""
        raise InputError(f"--longest-gap takes {units}a number of steps, not {longest!r}")
    return float(match[1]) * (_DAYS[unit] if unit else step)
