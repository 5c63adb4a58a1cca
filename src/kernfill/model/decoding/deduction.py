"""The gaps that follow from a row's observed cells by the rules alone. No learner is asked."""

from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.rules import Rulebook
from kernfill.data.rules.constraints import Comparison
from kernfill.data.rules.domains import Domains
from kernfill.data.rules.propagation import System, blocks_of, linked
from kernfill.data.schema import Rows
from kernfill.model.decoding.projection import projected
from kernfill.model.decoding.totals import Total, totals_in
from kernfill.model.grading import Grade

Ranges: TypeAlias = dict[int, Floats]
"""By column, (low, high) by rows, in the users' units. NaN is no limit."""


@dataclass(frozen=True, eq=False)
class Deduction:
    book: Rulebook
    rows: Rows
    left: Rows
    """The same rows with the deduced cells as if observed: what the learner is asked."""
    ranges: Ranges
    """Where gaps must lie, as far as rounding, other rows or a detection limit decide."""
    totals: list[Total]

    @classmethod
    def of(cls, book: Rulebook, rows: Rows) -> "Deduction":
        totals = totals_in(book, rows.codes, rows.order or rows.structure, rows.past_only)
        ranges = {total.column: total.ranges(rows.codes) for total in totals}
        for column, limits in rows.limits.items() if book.said or book.pairings else ():
            ranges[column] = np.full((2, len(rows.codes)), np.nan)
            ranges[column][:, limits.rows] = book.variables[column].values(
                np.array([limits.low, limits.high])
            )
        if not book.said:
            return cls(book, rows, rows, ranges, totals)
        left = replace(rows, codes=rows.codes.copy(), wanted=rows.wanted.copy())
        deduction, gaps = cls(book, rows, left, ranges, totals), rows.gaps
        constraints = [own.constraint for _, own in book.row_rules]
        constraints += [total.constraint for total in totals]
        for members in linked(constraints):
            own = [constraints[at] for at in members]
            columns = System.of(own, 0).columns
            asked = np.flatnonzero(gaps[:, columns].any(axis=1))
            for block in blocks_of(asked, book.variables, columns):
                with np.errstate(all="ignore"):
                    deduction._deduce(System.of(own, len(block)), block, gaps[block])
        for total in totals:
            ranges[total.column] = total.ranges(left.codes, ranges[total.column])
        return deduction

    @property
    def deduced(self) -> Bools:
        return self.rows.wanted & ~self.left.wanted

    def graded(self, grade: Grade, column: int, prior_cells: int) -> Grade:
        """From the grade of the gaps that are left to that of all: the others err by rounding."""
        if not len(rows := np.flatnonzero(self.deduced[:, column])):
            return grade
        share = len(rows) / (self.rows.gaps[:, column].sum() + prior_cells)
        variable = self.book.variables[column]
        if not variable.ordered:
            return replace(grade, model=float(grade.model * (1 - share)))
        low, high = self.ranges[column][:, rows] / variable.coding.unit
        rounding = np.mean((high - low) ** 2) / 12
        model = np.sqrt((1 - share) * grade.model**2 + share * min(rounding, grade.model**2))
        return replace(grade, model=float(model))

    def domains(self, rows: Ints, columns: list[int]) -> Domains:
        domains = Domains.of(self.book.variables, self.left.codes[rows], columns)
        for column in self.ranges.keys() & columns:
            low, high = self.ranges[column][:, rows]
            domains.narrow(column, low, high, ~domains.observed[column])
        domains.failed[:] = False
        return domains

    def _deduce(self, system: System, rows: Ints, gaps: Bools) -> None:
        domains = self.domains(rows, system.columns)
        system = system.imposed(domains)
        start = domains[np.arange(len(rows))]
        for _ in system.columns:
            equations = [own for own in system.comparisons(domains) if own[0].sign == "="]
            if not sum(_solve(equation, where, domains, gaps) for equation, where in equations):
                break
            system.propagate(domains, since_last=True)
        for column in system.columns:
            settled = gaps[:, column] & ~domains.is_open(column)
            codes = self.book.variables[column].codes(domains.low[column][settled])
            self.left.codes[rows[settled], column] = codes
            self.left.wanted[rows[settled], column] = False
            if gaps[:, column].any():
                if column not in self.ranges:
                    self.ranges[column] = np.full((2, len(self.rows.codes)), np.nan)
                self.ranges[column][:, rows] = start.low[column], start.high[column]


def _solve(equation: Comparison, where: Bools, domains: Domains, gaps: Bools) -> int:
    """Settle the cells that are the equation's one unknown, and count them."""
    columns = sorted(equation.columns)
    low, high = domains.ranges(columns)
    unknown = low < high
    rows = np.flatnonzero(where & (unknown.sum(axis=1) == 1) & np.isfinite(high - low).all(axis=1))
    low, high, unknown = low[rows], high[rows], unknown[rows] & gaps[rows][:, columns]
    # A factor beside a zero is not determined, nor is the sign under a square.
    ends = (
        equation.difference.at(dict(zip(columns, own.T, strict=True)))[1] for own in (low, high)
    )
    at_low, at_high = ends
    for at, column in enumerate(columns):
        unknown[:, at] &= np.sign(at_low[column]) * np.sign(at_high[column]) > 0
    if not unknown.any():
        return 0
    point = projected(System.of([equation], len(rows)), domains[rows], (low + high) / 2, high - low)
    for at, column in enumerate(columns):
        values = np.full(len(domains), np.nan)
        nearest = domains.variables[column].nearest(point[:, at])
        values[rows] = np.where(unknown[:, at], np.clip(nearest, low[:, at], high[:, at]), np.nan)
        domains.narrow(column, values, values, ~np.isnan(values))
    return int(unknown.sum())
