"""The pre-image of a whole row (thesis 5.7): legal values for its gaps that obey every rule.

Gaps are settled one at a time: labels first, the surest of them first; then numbers, the most
coarsely rounded first. Each takes the value nearest to its aim that leaves the others a value. The
rest then aim again, so that the last takes up what rounding left over.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.rules.domains import Domains
from kernfill.data.rules.propagation import System
from kernfill.model.decoding.beliefs import Belief, inside
from kernfill.model.decoding.projection import projected

_TRIES = (0, 1, 8, 40, 200, 3_000)
"""How many values a gap has been offered after each round. A whole quantity that must divide an
amount may need many; each round costs only the rows that are still in need."""
_TRIALS_A_BLOCK = 50_000
_SURE = 1e-6
"""What a spread is multiplied by, so that other gaps give way to this one."""


@dataclass(eq=False)
class Search:
    """Arrays are rows by `system.columns`. A belief's places are positions among the rows."""

    system: System
    domains: Domains
    beliefs: Mapping[int, Belief]
    first: frozenset[int] = frozenset()
    """Columns whose centres have been settled across rows, and should stay."""

    def __post_init__(self) -> None:
        self.obeyed = self.system.imposed(self.domains)
        self.start = self.domains[np.arange(len(self.domains))]
        self.drawn = any(own.luck is not None for own in self.beliefs.values())
        shape = len(self.domains), len(self.system.columns)
        self.aim, self.spread, self.turn, self.unless_zero = np.full((4, *shape), np.nan)
        for column, belief in self.beliefs.items():
            self._believe(column, belief)
        self.aim = projected(self.system, self.domains, self.aim, self.spread, mirror=self.drawn)

    def _believe(self, column: int, belief: Belief) -> None:
        variable, rows = self.domains.variables[column], belief.places
        cells, spread = (rows, self.system.columns.index(column)), belief.spread(variable)
        low, high = self.domains.low[column][rows], self.domains.high[column][rows]
        self.spread[cells] = spread * (_SURE if column in self.first else 1)
        if not variable.ordered:
            chances = belief.options * self.domains.allowed[column][rows] + 1e-300
            self.aim[cells] = belief.centre
            surest = chances.max(axis=1) / chances.sum(axis=1)
            self.turn[cells] = -(surest if belief.luck is None else belief.luck[:, 2])
            return
        unless_zero, may_be_zero = belief.unless_zero(), (low <= 0) & (high >= 0)
        stays = may_be_zero | (belief.centre != 0) | (column in self.first)
        centre = np.where(stays, belief.centre, unless_zero)
        self.aim[cells] = inside(centre, spread, low, high, drawn=self.drawn)
        moot = ~may_be_zero | (unless_zero == belief.centre) | (column in self.first)
        self.unless_zero[cells] = np.where(moot, np.nan, unless_zero)
        points = variable.points
        step = variable.step if points is None else np.ptp(points) / max(len(points) - 1, 1)
        steps = np.log1p(spread / step) if step else 1_000
        self.turn[cells] = -2 if column in self.first else steps

    def values(self) -> Floats:
        """Of the gaps that there are beliefs about; NaN elsewhere. It uses up `domains`."""
        columns, aim = self.system.columns, self.aim.copy()
        pending = ~np.isnan(self.turn)
        while True:
            low, high = self.domains.ranges(columns)
            pending &= low < high
            if not len(rows := np.flatnonzero(pending.any(axis=1))):
                return np.where(np.isnan(self.turn), np.nan, low)
            not_zero = ((low > 0) | (high < 0)) & ~np.isnan(self.unless_zero)
            aim[not_zero], self.unless_zero[not_zero] = self.unless_zero[not_zero], np.nan
            aim[rows] = projected(
                self.system[rows], self.domains[rows], aim[rows], self.spread[rows]
            )
            turns = np.where(pending[rows], self.turn[rows], np.inf).argmin(axis=1)
            self._settle(rows, turns, aim[rows, turns])
            pending[rows, turns] = False

    def _settle(self, rows: Ints, turns: Ints, aims: Floats) -> None:
        """In each row, one gap: that in the column at `turns`."""
        left = np.arange(len(rows))
        for start, stop in pairwise(_TRIES):
            size, failed = max(1, _TRIALS_A_BLOCK // (stop - start)), [left[:0]]
            for some in (left[at : at + size] for at in range(0, len(left), size)):
                offers = self._offers(rows[some], turns[some], aims[some], np.arange(start, stop))
                failed.append(some[~self._tried(rows[some], turns[some], offers)])
            if not len(left := np.concatenate(failed)):
                return
        # No value leaves the others one: the nearest is taken, and the least rule gives way.
        rows, turns = rows[left], turns[left]
        domains = self.domains[rows]
        self._put(domains, turns, self._offers(rows, turns, aims[left], np.arange(1))[:, 0])
        self.obeyed.applies[rows] = self.obeyed[rows].imposed(domains).applies
        self.domains[rows] = domains

    def _tried(self, rows: Ints, turns: Ints, offers: Floats) -> Bools:
        """Keep each row's first offer that passes, and say which rows had one."""
        owners, ranks = np.nonzero(~np.isnan(offers))
        trial = self.domains[rows[owners]]
        self._put(trial, turns[owners], offers[owners, ranks])
        self.obeyed[rows[owners]].propagate(trial, since_last=True)
        passed = np.flatnonzero(~trial.failed)
        settled, first = np.unique(owners[passed], return_index=True)
        self.domains[rows[settled]] = trial[passed[first]]
        return np.isin(np.arange(len(rows)), settled)

    def _put(self, domains: Domains, turns: Ints, values: Floats) -> None:
        for at in np.unique(turns):
            domains.narrow(self.system.columns[at], values, values, turns == at)

    def _offers(self, rows: Ints, turns: Ints, aims: Floats, ranks: Ints) -> Floats:
        """(rows, ranks): the values that come at these ranks in each gap's liking; else NaN."""
        offers = np.full((len(rows), len(ranks)), np.nan)
        for at in np.unique(turns):
            column, own = self.system.columns[at], turns == at
            variable, places, aim = self.domains.variables[column], rows[own], aims[own, None]
            if variable.points is None:
                low, high = (
                    end[column][places, None] for end in (self.domains.low, self.domains.high)
                )
                nearest = np.clip(variable.nearest(aim), low, high)
                steps = (
                    (ranks + 1) // 2 * np.where(ranks % 2, 1, -1) * np.where(aim < nearest, -1, 1)
                )
                values = nearest + steps * (variable.step or self.spread[places, at, None] / 16)
                values = np.where(ranks == 0, nearest, variable.nearest(values))
                offers[own] = np.where((low <= values) & (values <= high), values, np.nan)
                continue
            liking = -np.abs(variable.points - aim)
            if not variable.ordered:
                belief = self.beliefs[column]
                belief = belief[np.searchsorted(belief.places, places)]
                liking = belief.options + (variable.points == belief.centre[:, None])
            allowed = self.domains.allowed[column][places]
            order = np.argsort(np.where(allowed, -liking, np.inf), axis=1, kind="stable")
            values = variable.points[order[:, np.minimum(ranks, order.shape[1] - 1)]]
            offers[own] = np.where(ranks < allowed.sum(axis=1, keepdims=True), values, np.nan)
        return offers
