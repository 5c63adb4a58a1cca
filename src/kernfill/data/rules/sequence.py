"""The rows in order of time within their groups, along which a running total runs."""

from dataclasses import dataclass

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.structure import Structure


@dataclass(frozen=True, eq=False)
class RowSequence:
    rows: Ints
    """Group after group. A row whose time or group is unknown is not among them."""
    series: Ints
    """For each of `rows`, the number of its group, counted from 0."""

    @classmethod
    def of(cls, structure: Structure, count: int) -> "RowSequence":
        """Without a time, and among equal times, the order is that of the rows."""
        time = np.zeros(count) if structure.time is None else structure.time
        group = np.zeros(count, np.intp) if structure.groups is None else structure.groups[:, -1]
        rows = np.lexsort((time, group))
        rows = rows[~np.isnan(time[rows]) & (group[rows] >= 0)]
        return cls(rows, np.unique(group[rows], return_inverse=True)[1])

    def reversed(self) -> "RowSequence":
        return RowSequence(self.rows[::-1], self.series.max(initial=0) - self.series[::-1])

    def before(self, values: Floats) -> Floats:
        """For each row of the table, the last value before it in its group; NaN if none."""
        own, places = values[self.rows], np.arange(len(self.rows))
        last = np.append(-1, np.maximum.accumulate(np.where(np.isnan(own), -1, places)))[:-1]
        found = np.full(len(values), np.nan)
        found[self.rows] = np.where(
            (last >= 0) & (self.series[last] == self.series), own[last], np.nan
        )
        return found

    def after(self, values: Floats) -> Floats:
        return self.reversed().before(values)

    def falls(self, values: Floats) -> Bools:
        return values < self.before(values)

    def runs(self, values: Floats) -> Ints:
        """For each of `rows`, a number that it shares with the gaps beside it."""
        blank = np.isnan(values[self.rows])
        goes_on = blank & np.append(False, blank[:-1] & (np.diff(self.series) == 0))[: len(blank)]
        return np.cumsum(~goes_on)
