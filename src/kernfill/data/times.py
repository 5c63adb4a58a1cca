"""Reading a time axis: from one column of dates, numbers or numbered labels, or from its parts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kernfill.arrays import Floats
from kernfill.data.column import Column, Sheet
from kernfill.data.declared import position_of
from kernfill.errors import InputError
from kernfill.storable import stored

CALENDAR = ("year", "month", "day", "hour", "minute", "second")

_A_DAY = {"day": 1, "hour": 24, "minute": 1440, "second": 86_400}
_NUMBERED = re.compile(r"(\D*?)(-?\d+(?:\.\d+)?)(\D*)")


@stored("time-axis")
@dataclass(frozen=True, eq=False)
class TimeAxis:
    names: tuple[str, ...]
    """One column, or the parts from the coarsest: year, month and day; or day and slot."""
    dated: bool
    units: tuple[float, ...] = ()
    """For parts that are no calendar's, what one of each counts for."""

    @classmethod
    def of(cls, sheet: Sheet, names: Sequence[str]) -> "TimeAxis":
        found = [locate(sheet, name, "--time") for name in names]
        names = tuple(own.names[at] for own, at in found)
        words = [name.strip().lower() for name in names]
        if found[0][0].columns[found[0][1]].holds == "date":
            units = (1 / _A_DAY.get(word, 1) for word in words[1:])
            return cls(names, True, (1.0, *units))
        if len(words) > 2 and tuple(words) == CALENDAR[: len(words)]:
            return cls(names, True)
        sizes = [float(np.nanmax(part) - np.nanmin(part)) + 1 for part in map(_numbers, found[1:])]
        if words[1:] == ["month"]:
            sizes = [12]
        return cls(names, False, tuple(np.cumprod([1.0, *sizes[::-1]])[::-1].tolist()))

    def read(self, sheet: Sheet) -> Floats:
        """(rows,), NaN where a row has no time."""
        parts = [_numbers(locate(sheet, name, "--time")) for name in self.names]
        if self.units:
            return np.asarray(sum(map(np.multiply, parts, self.units)))
        months = np.nan_to_num((parts[0] - 1970) * 12 + parts[1] - 1).astype("datetime64[M]")
        days = months.astype("datetime64[D]").astype(float) - 1 + 0 * (parts[0] + parts[1])
        return np.asarray(days + sum(map(np.divide, parts[2:], _A_DAY.values())))

    def check(self, sheet: Sheet) -> None:
        """Refuse a cell that is neither a time nor a gap."""
        for own, at in (locate(sheet, name, "--time") for name in self.names):
            odd = np.isnan(_numbers((own, at))) & ~own.columns[at].gaps & ~own.blank_rows
            if odd.any():
                raise _unreadable(own, at, int(odd.argmax()))

    def parts(self, times: Floats, sheet: Sheet) -> list[Floats]:
        """What each column holds at these times."""
        if len(self.names) == 1:
            return [times]
        if self.units:
            least = [np.nanmin(_numbers(locate(sheet, name, "--time"))) for name in self.names]
            rest, parts = times - np.dot(least, self.units), list[Floats]()
            for start, unit in zip(least, self.units, strict=True):
                whole = np.floor(rest / unit + 1e-6)
                rest, parts = rest - whole * unit, [*parts, start + whole]
            return parts
        moments = np.rint(times * 86_400).astype("datetime64[s]").tolist()
        return [np.array([getattr(at, name) for at in moments], float) for name in CALENDAR][
            : len(self.names)
        ]


def locate(sheet: Sheet, name: str, option: str) -> tuple[Sheet, int]:
    """The sheet, or its index, that has this column; and its position there."""
    if sheet.index is not None and name in sheet.index.names and name not in sheet.names:
        return sheet.index, sheet.index.names.index(name)
    return sheet, position_of(sheet, name, option)


def usual_step(steps: Floats) -> float:
    """The commonest of some positive differences between times, allowing for rounding."""
    if not len(steps):
        return 1.0
    rounded = np.round(np.log(steps), 3)
    values, counts = np.unique(rounded, return_counts=True)
    return float(np.mean(steps[rounded == values[counts.argmax()]]))


def _odd_row(column: Column) -> int:
    """The row that keeps a column of text from being times."""
    import pandas as pd

    texts = pd.Series([str(label) for label in column.labels])
    odd = pd.to_datetime(texts, errors="coerce", format="mixed", utc=True).isna().to_numpy()
    odd = odd & pd.to_numeric(texts, errors="coerce").isna().to_numpy()
    if not odd.any():
        shapes = texts.str.replace(r"\d+", "0", regex=True)
        odd = (shapes != shapes.mode()[0]).to_numpy()
    return int(np.argmax(np.isin(column.values, np.flatnonzero(odd) if odd.any() else 0)))


def _unreadable(sheet: Sheet, position: int, row: int) -> InputError:
    ids = sheet.ids(position)
    return InputError(
        f"{sheet.source}, {sheet.place(row)}: {ids.names[ids.codes[row]]!r} in column "
        f"{sheet.names[position]!r} cannot be read as a time: write it as the others are, such as "
        "2024-03-14 13:00, or name it with --na"
    )


def _numbers(found: tuple[Sheet, int]) -> Floats:
    sheet, position = found
    column = sheet.columns[position]
    if column.holds != "text" or column.categories == "ordered":
        return sheet.instants(position)
    # Visits are often labels with a number in them, such as "week 12".
    matches = [_NUMBERED.fullmatch(str(label).strip().lower()) for label in column.labels]
    numbers = [float(match[2]) for match in matches if match]
    if (
        len(numbers) < len(matches)
        or len({match and (match[1], match[3]) for match in matches}) > 1
    ):
        raise _unreadable(sheet, position, _odd_row(column))
    return np.array([*numbers, np.nan])[np.nan_to_num(column.values, nan=-1).astype(np.intp)]
