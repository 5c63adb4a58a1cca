"""The values that each cell of some rows may still take."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.rules.variables import Variable

FLOAT_NOISE = 1e-12
"""The relative error that a few floating-point operations may leave."""


@dataclass(eq=False)
class Domains:
    """By column, a range for each row; and which labels or levels remain, where it has those.

    Domains only shrink, and never to nothing: a row that asks for that is marked as `failed`.
    """

    variables: Sequence[Variable]
    low: dict[int, Floats]
    high: dict[int, Floats]
    allowed: dict[int, Bools]
    """Rows by the column's `points`."""
    observed: dict[int, Bools]
    failed: Bools
    changed: set[int] = field(default_factory=set)
    """The columns that have shrunk, for whoever passes that on."""

    @classmethod
    def of(cls, variables: Sequence[Variable], codes: Floats, columns: Iterable[int]) -> "Domains":
        """Of these columns of `codes` (rows by variables). A gap may take any legal value."""
        domains = cls(variables, {}, {}, {}, {}, np.zeros(len(codes), dtype=bool))
        for column in columns:
            variable = variables[column]
            values = variable.values(codes[:, column])
            seen = domains.observed[column] = ~np.isnan(values)
            domains.low[column] = np.where(seen, values, variable.bounds[0])
            domains.high[column] = np.where(seen, values, variable.bounds[1])
            if variable.points is not None:
                own = np.equal.outer(variable.positions(values), np.arange(len(variable.points)))
                domains.allowed[column] = own | ~seen[:, None]
        return domains

    def __len__(self) -> int:
        return len(self.failed)

    def __getitem__(self, rows: Ints) -> "Domains":
        """A copy of some rows, none of which has failed."""
        return Domains(
            self.variables,
            {column: own[rows] for column, own in self.low.items()},
            {column: own[rows] for column, own in self.high.items()},
            {column: own[rows] for column, own in self.allowed.items()},
            {column: own[rows] for column, own in self.observed.items()},
            np.zeros(len(rows), dtype=bool),
        )

    def __setitem__(self, rows: Ints, other: "Domains") -> None:
        for column in self.low:
            self.low[column][rows], self.high[column][rows] = other.low[column], other.high[column]
        for column, allowed in self.allowed.items():
            allowed[rows] = other.allowed[column]

    def ranges(self, columns: Sequence[int]) -> tuple[Floats, Floats]:
        """Low and high, each rows by `columns`."""
        low, high = (np.column_stack([end[at] for at in columns]) for end in (self.low, self.high))
        return low, high

    def is_open(self, column: int) -> Bools:
        return self.low[column] < self.high[column]

    def narrow(self, column: int, low: Floats, high: Floats, where: Bools) -> None:
        """Keep the legal values from `low` to `high`, in the rows `where`. NaN is no limit."""
        variable, old_low, old_high = self.variables[column], self.low[column], self.high[column]
        rows = np.flatnonzero(where & ((low > old_low) | (high < old_high)))
        if not len(rows):
            return
        low, high = np.fmax(low[rows], old_low[rows]), np.fmin(high[rows], old_high[rows])
        noise = FLOAT_NOISE * np.nan_to_num(np.minimum(np.abs(low), np.abs(high)), posinf=0)
        if variable.points is not None:
            points = variable.points
            inside = (points >= (low - noise)[:, None]) & (points <= (high + noise)[:, None])
            # A later file may hold a value that is none of the fitted levels.
            inside |= (self.observed[column][rows] & (low <= high + noise))[:, None]
            self.keep(column, rows, inside)
            return
        gaps = ~self.observed[column][rows]
        low[gaps], high[gaps] = variable.inward(low[gaps], high[gaps])
        empty = (low > high + noise) | (low == np.inf) | (high == -np.inf)
        self.failed[rows[empty]] = True
        kept = gaps & ~empty
        rows, low, high = rows[kept], np.minimum(low, high)[kept], high[kept]
        if np.any((low > old_low[rows]) | (high < old_high[rows])):
            self.changed.add(column)
        old_low[rows], old_high[rows] = low, high

    def keep(self, column: int, rows: Ints, points: Bools) -> None:
        """Keep these labels or levels, in these rows. `points` broadcasts to (rows, points)."""
        before, values = self.allowed[column][rows], self.variables[column].points
        assert values is not None
        after = before & points
        some = after.any(axis=1)
        self.failed[rows[~some]] = True
        changed = some & (after != before).any(axis=1)
        rows, after = rows[changed], after[changed]
        if len(rows):
            self.changed.add(column)
        self.allowed[column][rows] = after
        self.low[column][rows] = np.where(after, values, np.inf).min(axis=1)
        self.high[column][rows] = np.where(after, values, -np.inf).max(axis=1)

    def exclude(self, column: int, value: float, where: Bools) -> None:
        """Take a value off the end of a range. One inside it fails only once it is chosen."""
        nudge = self.variables[column].step / 2 or max(abs(value), 1.0) * 1e-9
        low = np.where(self.low[column] == value, value + nudge, np.nan)
        high = np.where(self.high[column] == value, value - nudge, np.nan)
        self.narrow(column, low, high, where)
