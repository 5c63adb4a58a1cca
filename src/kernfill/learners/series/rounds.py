"""Rounds of hidden cells, from which the gate learns and the fit is graded.

Each round hides some cells and refits whatever could memorise them, so that the gate sees the
experts as they fare on real gaps.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.table import Table
from kernfill.learners.base import Estimate, HeldOut
from kernfill.learners.baselines import constant_estimate
from kernfill.learners.series.channels import Channel, series_by_column
from kernfill.learners.series.columns import Gaps
from kernfill.learners.series.evidence import Cases, Evidence
from kernfill.learners.series.experts import Experts
from kernfill.learners.series.gate import FOLDS, Gate, fit_gate
from kernfill.learners.series.hiding import (
    HIDDEN_SHARE,
    Holes,
    Runs,
    like_the_gaps,
    likeness,
    novelty,
    strata,
)
from kernfill.learners.series.layout import Layout
from kernfill.learners.series.plan import Budget
from kernfill.numerics.parallel import Resources

_BLOCKS = 8 * FOLDS
"""Stretches of time, or sets of groups, that the gate's folds are dealt."""
_LEAST_CELLS_TO_TRAIN = 1500
"""On fewer, the rounds show the gate the same few cells again and again: it keeps to constants."""
_KRIGING_COST = 12
_PAST_SHARE = 4
"""The gate for `past_only` gets this many times less work, since most fits never use it."""


@dataclass(frozen=True, eq=False)
class Hidden:
    """The hidden cells of one column."""

    gaps: Gaps
    strata: Ints
    cases: Sequence[Cases]
    """For each of its series."""
    answers: Floats | None = None
    """The gate's out-of-fold fills and spreads: 2 by series by cells."""

    @classmethod
    def stacked(cls, rounds: Sequence["Hidden"]) -> "Hidden":
        return cls(
            Gaps.stacked([own.gaps for own in rounds]),
            np.concatenate([own.strata for own in rounds]),
            [Cases.stacked(parts) for parts in zip(*(own.cases for own in rounds), strict=True)],
        )


@dataclass(frozen=True, eq=False)
class Rounds:
    table: Table
    layout: Layout
    channels: tuple[Channel, ...]
    values: Floats
    experts: Experts
    pattern: Runs | Holes
    wanted: Floats
    """The modelled columns by strata: their gaps."""
    spacing: float
    """The unit of distance between rows."""
    by_row: dict[int, HeldOut]
    """The table learner's held-out cells, by column; empty if it takes no part."""
    by_row_sees_keys: bool
    """Whether it was given the time and place, and so could lean on a cell's neighbours."""
    budget: Budget

    @property
    def count(self) -> int:
        useful = self.budget.examples / (HIDDEN_SHARE * np.isfinite(self.values).sum() + 1)
        cells = self.values.size * (1 if self.layout.points is None else _KRIGING_COST)
        affordable = self.budget.round_cells / (cells + 20 * len(self.values) ** 2)
        return int(np.clip(round(min(useful, affordable)), 1, self.budget.rounds))

    def gates(self, resources: Resources) -> tuple[Gate, Gate | None, list[Hidden]]:
        """The gate, the one for `past_only`, and each modelled column's hidden cells."""
        run = partial(self._run, resources.alone() if self.count > 1 else resources)
        both_ways, past = zip(*resources.map(run, range(self.count), "Hiding cells"), strict=True)
        steps = self.budget.steps * int(np.isfinite(self.values).sum() >= _LEAST_CELLS_TO_TRAIN)
        gate, hidden = self._gate(both_ways, steps, resources)
        if not past[0]:
            return gate, None, hidden
        past_gate, _ = self._gate([own for own in past if own], steps // _PAST_SHARE, resources)
        return gate, past_gate, hidden

    def graded(self, hidden: Hidden, column: int, wanted: Floats) -> tuple[HeldOut, Estimate]:
        """Hidden cells in the `wanted` proportions of strata, and the baseline's estimates."""
        rows, rng = (
            self.layout.order[hidden.gaps.positions],
            np.random.default_rng(self.budget.seed),
        )
        chosen = like_the_gaps(hidden.gaps.positions, hidden.strata, wanted, rng)
        chosen = chosen[np.argsort(rows[chosen])]
        gaps, space = hidden.gaps[chosen], self.table.spaces[column]
        channels = [own for own in self.channels if own.column == column]
        assert hidden.answers is not None
        estimate = gaps.estimate(space, channels, *hidden.answers[:, :, chosen])
        lines = np.array([cases.baseline[chosen] for cases in hidden.cases])
        baseline = replace(gaps, by_row=None).estimate(space, channels, lines, None)
        return HeldOut(rows[chosen], estimate), baseline

    def _run(self, resources: Resources, number: int) -> tuple[list[Hidden], list[Hidden]]:
        """Each column's hidden cells; and in the first half of the rounds, from the past alone."""
        members, layout = series_by_column(self.channels), self.layout
        rng = np.random.default_rng([self.budget.seed, number])
        seen = ~np.isnan(self.values[[own[0] for own in members.values()]])
        period = min(self.experts.periods, default=None)
        hidden = self.pattern.hide(len(members), layout, period, rng) & seen
        gaps, widths = hidden | ~seen, [len(own) for own in members.values()]
        values = np.where(np.repeat(hidden, widths, axis=0), np.nan, self.values)
        experts, opinions = self.experts.refitted(values, layout, resources)
        # The table learner's own held-out cells saw the rest of their rows.
        has_row = 2 * hidden.sum(axis=0) <= seen.sum(axis=0) + 1
        has_row &= ~gaps.all(axis=0) | (not layout.along_time)
        most = max(200, 3 * self.budget.examples // (2 * self.count * len(values)))
        chosen = [np.sort(rng.permutation(np.flatnonzero(own))[:most]) for own in hidden]

        def look(evidence: Evidence, place: int) -> Hidden:
            column, positions = list(members)[place], chosen[place]
            codes = np.where(gaps[place], np.nan, self.table.codes[layout.order, column])
            by_row = None
            if self.by_row and not evidence.past_only:
                fair = has_row[positions]
                if self.by_row_sees_keys:
                    fair &= ~_lost_neighbour(seen[place], hidden[place], positions, layout)
                by_row = self._by_row(column, positions, fair)
            found = Gaps.of(positions, codes, layout, evidence.past_only, by_row)
            space = self.table.spaces[column]
            cases = [
                evidence.cases(own, positions, found.outside(self.channels[own], space))
                for own in members[column]
            ]
            return Hidden(found, strata(gaps, place, positions, layout, self.spacing), cases)

        evidence = Evidence(self.channels, values, layout, opinions, experts.periods, False)
        both_ways = resources.map(partial(look, evidence), range(len(members)))
        if experts["time"] is None or number > (self.count - 1) // 2:
            return both_ways, []
        opinions = experts.opinions(values, layout, True, resources)
        evidence = replace(evidence, opinions=opinions, past_only=True)
        return both_ways, resources.map(partial(look, evidence), range(len(members)))

    def _gate(
        self, rounds: Sequence[Sequence[Hidden]], steps: int, resources: Resources
    ) -> tuple[Gate, list[Hidden]]:
        columns, layout = [Hidden.stacked(own) for own in zip(*rounds, strict=True)], self.layout
        positions = [own.gaps.positions for own in columns for _ in own.cases]
        truth = [
            channel.plain(self.table.codes[layout.order[own], channel.column])
            for channel, own in zip(self.channels, positions, strict=True)
        ]
        # Cells of one outage, and the same cell in two rounds, must share a block.
        blocks: Ints = np.arange(len(layout)) * _BLOCKS // len(layout)
        if len(layout.bounds) > 4 * _BLOCKS:
            blocks = layout.groups % _BLOCKS
        # A perceptron tells kinds of gap apart. Constants cannot, and should suit the real ones.
        shares = [
            novelty(own.strata) if steps else likeness(own.strata, wanted)
            for own, wanted in zip(columns, self.wanted, strict=True)
            for _ in own.cases
        ]
        gate, *answers = fit_gate(
            Cases.stacked([cases for own in columns for cases in own.cases]),
            np.concatenate(truth),
            blocks[np.concatenate(positions)],
            np.concatenate(shares),
            self.channels,
            steps,
            self.budget.seed,
            resources,
        )
        ends = np.cumsum([len(own.strata) * len(own.cases) for own in columns])
        return gate, [
            replace(own, answers=part.reshape(2, len(own.cases), len(own.strata)))
            for own, part in zip(columns, np.split(np.array(answers), ends[:-1], 1), strict=True)
        ]

    def _by_row(self, column: int, positions: Ints, fair: Bools) -> tuple[Estimate, Bools]:
        held, rows = self.by_row[column], self.layout.order[positions]
        if not len(held.rows):
            return constant_estimate(np.zeros(self.table.spaces[column].size), len(rows)), rows < 0
        places = np.minimum(np.searchsorted(held.rows, rows), len(held.rows) - 1)
        return held.estimate[places], fair & (held.rows[places] == rows)


def _lost_neighbour(seen: Bools, hidden: Bools, positions: Ints, layout: Layout) -> Bools:
    """Whether the observed cell that was nearest to each of `positions` is hidden too."""
    near = layout.neighbours(seen, positions)
    nearest = np.where(near.share > 0.5, near.rows[:, 1], near.rows[:, 0])
    lost: Bools = hidden[nearest] & (nearest >= 0)
    return lost
