"""Chained equations (van Buuren, 2007) in which dropout is drawn in one pass.

Each copy starts by drawing the columns in the order of their gaps, each given those before it. For
a monotone pattern that is exact (Rubin, 1987), and nothing more is done. Otherwise a few sweeps
draw the inner gaps again given all the other columns, then the trailing ones given those before.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.spaces import Scalar
from kernfill.data.table import Table
from kernfill.learners.multilevel.layout import Grouped
from kernfill.learners.multilevel.variables import MOST_LABELS, Variables
from kernfill.uncertainty.chained.compatible import Compatible, outcome_of
from kernfill.uncertainty.chained.conditional import Conditional
from kernfill.uncertainty.chained.terms import Offer

_SWEEPS = 5
_RARE_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class Columns:
    spaces: Sequence[Scalar]
    levels: Ints
    """The level at which each is constant; else the depth."""
    weights: Bools
    """Whether each may be a survey weight."""
    remote: Bools | None = None
    """(columns, columns): pairs that are different measurements at different visits."""


class Chain:
    """Its regressions are built at the first copy, and their samplers run on from copy to copy."""

    def __init__(self, rows: Grouped, columns: Columns, *, whole_units: bool):
        """With `whole_units`, a row holds all that is known of its subject, so a gap may trail."""
        self.rows, self.columns, self.gaps = rows, columns, np.isnan(rows.codes)
        counts = self.gaps.sum(axis=0)
        outer = np.where(counts > 0, columns.levels, -1)
        order = np.lexsort((counts, outer))
        self.ranks = np.argsort(order)
        self.incomplete = order[(counts > 0)[order]].tolist()
        later_seen = np.cumsum(~self.gaps[:, order[::-1]], axis=1)[:, ::-1][:, self.ranks] > 0
        trailing = ~later_seen & (columns.levels == rows.depth) & whole_units
        trailing[:, order[-1]] = True
        self.inner, self.trailing = self.gaps & ~trailing, self.gaps & trailing
        self.sweeps = _SWEEPS if self.inner.any() else 0
        # An analyst may use a skewed predictor on either scale.
        self.variables = Variables.on_both_scales(rows.codes, columns.spaces, columns.weights)
        self.conditionals: dict[tuple[int, bool], Conditional] = {}
        self.compatibles: dict[tuple[int, bool], Compatible | None] = {}

    def copy(self, codes: Floats, rng: np.random.Generator) -> Floats:
        """`codes` has this chain's gaps. Its other cells may differ from copy to copy."""
        rows = replace(self.rows, codes=codes.copy())
        for column in self.incomplete:
            self._draw(rows, column, self.gaps, False, rng)
        for _ in range(self.sweeps):
            for cells, given_all in (self.inner, True), (self.trailing, False):
                for column in np.array(self.incomplete)[cells.any(axis=0)[self.incomplete]]:
                    self._draw(rows, column, cells, given_all, rng)
        return rows.codes

    def _draw(
        self, rows: Grouped, column: int, cells: Bools, given_all: bool, rng: np.random.Generator
    ) -> None:
        level = int(self.columns.levels[column])
        firsts = rows.firsts(level)
        codes = np.where(self.gaps[firsts, column], np.nan, rows.codes[firsts, column])
        if (conditional := self.conditionals.get((column, given_all))) is None:
            offer = self._offer(column, self._given(column, given_all))
            conditional = Conditional(self.columns.spaces[column], level, codes, offer, rows)
            self.conditionals[column, given_all] = conditional
        sweeps = max(self.sweeps * int(given_all or self.trailing[:, column].any()), 1)
        wanted = cells[firsts, column]
        codes[wanted] = conditional.draw(rows, wanted, sweeps, rng)
        units = np.arange(len(rows)) if level == rows.depth else rows.nest.groups[:, level]
        rows.codes[cells[:, column], column] = codes[units[cells[:, column]]]
        # The first pass is only a start where sweeps follow, and leaves later columns empty.
        if level == rows.depth and not (self.sweeps and cells is self.gaps):
            if (column, given_all) not in self.compatibles:
                self.compatibles[column, given_all] = self._compatible(rows, column, given_all)
            if (compatible := self.compatibles[column, given_all]) is not None:
                compatible.redraw(rows, wanted & ~self.rows.lacks(column), sweeps, rng)

    def _compatible(self, rows: Grouped, column: int, given_all: bool) -> Compatible | None:
        """For a number on which another has a random slope. A group without it tells no slope."""
        line, spaces = self.conditionals[column, given_all].plain, self.columns.spaces
        wanted = (self.inner if given_all else self.trailing)[:, column]
        if line is None or not (wanted & ~(empty := self.rows.lacks(column))).any():
            return None
        if (outcome := outcome_of(column, line.terms, rows, ~self.gaps)) is None:
            return None
        others = self._given(column, given_all) & (self.variables.columns != outcome)
        codes = np.where(empty, np.nan, rows.codes[:, column])
        prior = Conditional(spaces[column], rows.depth, codes, self._offer(column, others), rows)
        codes = np.where(empty | self.gaps[:, outcome], np.nan, rows.codes[:, outcome])
        offer = self._offer(outcome, others | (self.variables.columns == column))
        response = Conditional(spaces[outcome], rows.depth, codes, offer, rows)
        if prior.plain is None or (line := response.plain) is None:
            return None
        sloped = line.terms.variables.columns[line.terms.slopes]
        return Compatible(column, prior, outcome, response) if column in sloped else None

    def _given(self, column: int, given_all: bool) -> Bools:
        """The variables of all other columns, or of the earlier ones."""
        ranks = self.ranks[self.variables.columns]
        return np.asarray(ranks != self.ranks[column] if given_all else ranks < self.ranks[column])

    def _offer(self, column: int, given: Bools) -> Offer:
        variables, remote = self.variables[given], self.columns.remote
        far = (
            np.zeros(len(variables), bool) if remote is None else remote[column, variables.columns]
        )
        levels, weights = self.columns.levels, self.columns.weights
        return Offer(variables, levels[variables.columns], far, weights[variables.columns])


def many_labels(table: Table) -> Bools:
    """The columns with too many values in rare labels, which a chain draws by frequency alone."""
    found = np.zeros(len(table.names), bool)
    for column in np.flatnonzero([space.labelled for space in table.spaces]):
        codes = table.codes[:, column]
        counts = np.sort(np.bincount(codes[~np.isnan(codes)].astype(np.intp)))
        found[column] = counts[:-MOST_LABELS].sum() > _RARE_SHARE * counts.sum()
    return found
