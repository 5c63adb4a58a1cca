"""Keeping a running total from falling, across the rows of its group."""

from dataclasses import dataclass

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.data.rules import Rulebook
from kernfill.data.rules.constraints import Among
from kernfill.data.rules.sequence import RowSequence
from kernfill.data.rules.variables import Variable
from kernfill.data.structure import Structure


@dataclass(frozen=True, eq=False)
class Total:
    column: int
    variable: Variable
    sequence: RowSequence
    direction: float
    past_only: bool

    @property
    def constraint(self) -> Among:
        """Within one row any value will do; this only brings the column to be decoded."""
        return Among(self.column, (), inside=False)

    def ranges(self, codes: Floats, known: Floats | None = None) -> Floats:
        """(low, high) by rows: between the known values on either side, and within `known`.

        A gap across which the total does fall, against the rule, is left free.
        """
        values = self.direction * self.variable.values(codes[:, self.column])
        low, high = self.sequence.before(values), self.sequence.after(values)
        ranges = np.array([low, np.full(len(low), np.nan) if self.past_only else high])
        ranges[:, ranges[0] > ranges[1]] = np.nan
        ranges = self.direction * ranges[:: int(self.direction)]
        if known is None:
            return ranges
        both = np.array([np.fmax(ranges[0], known[0]), np.fmin(ranges[1], known[1])])
        return np.where(np.isnan(values) & ~(both[0] > both[1]), both, known)

    def in_order(self, codes: Floats, places: Ints, centres: Floats) -> Floats:
        """The `centres` of the gaps at `places`, so that they do not fall within a run of gaps.

        They are sorted, which can only bring them nearer to a truth that is in order.
        """
        run, values = self.sequence.runs(codes[:, self.column]), np.full(len(codes), np.nan)
        values[places] = self.direction * centres
        asked = ~np.isnan(values[self.sequence.rows])
        rows, run = self.sequence.rows[asked], run[asked]
        order = np.lexsort((values[rows], run))
        if self.past_only:
            order = order[np.maximum.accumulate(np.argsort(order))]
        values[rows] = values[rows[order]]
        return self.direction * values[places]


def totals_in(book: Rulebook, codes: Floats, structure: Structure, past_only: bool) -> list[Total]:
    """One that was found is dropped for data that break it, such as rows in another order."""
    totals = []
    for rule, own in book.totals:
        sequence, variable = RowSequence.of(structure, len(codes)), book.variables[own.column]
        values = own.direction * variable.values(codes[:, own.column])
        if rule.declared or past_only or not sequence.falls(values).any():
            totals.append(Total(own.column, variable, sequence, own.direction, past_only))
    return totals
