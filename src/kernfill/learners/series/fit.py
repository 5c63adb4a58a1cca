"""Fitting series and places: the experts on all cells, then the gate on rounds of hidden ones.

Each round hides some cells and refits whatever could memorise them, so that the gate sees the
experts as they fare on real gaps. A very long table is fitted on a few stretches of it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.column import Guess
from kernfill.data.table import Table
from kernfill.learners import tabular
from kernfill.learners.base import Estimate, HeldOut, TableFit
from kernfill.learners.baselines import constant_estimate, mean_embedding
from kernfill.learners.series.across import AcrossSeries
from kernfill.learners.series.channels import (
    Channel,
    channels_of,
    key_columns,
    series_by_column,
    warped_values,
)
from kernfill.learners.series.columns import Gaps, RowModel, without_structure
from kernfill.learners.series.evidence import Cases, Evidence
from kernfill.learners.series.experts import Experts, fit_experts
from kernfill.learners.series.gate import FOLDS, Gate, fit_gate
from kernfill.learners.series.hiding import (
    HIDDEN_SHARE,
    Holes,
    Runs,
    gap_strata,
    like_the_gaps,
    strata,
)
from kernfill.learners.series.layout import Frame, Layout
from kernfill.learners.series.plan import Plan, chosen_frame, plan_for, wants_table_learner
from kernfill.learners.series.predictor import SeriesModel
from kernfill.learners.series.smoothers import stretches
from kernfill.learners.settings import Settings
from kernfill.numerics.parallel import Resources, blas_threads

_STRETCHES = 6
_LONG = 200
_BLOCKS_A_FOLD = 8
_PAST_SHARE = 4
"""The gate for `past_only` gets this many times less work, since most fits never use it."""


@dataclass(frozen=True, eq=False)
class _Hidden:
    """The hidden cells of one column."""

    gaps: Gaps
    strata: Ints
    cases: Sequence[Cases]
    """For each of its series."""

    @classmethod
    def stacked(cls, rounds: Sequence["_Hidden"]) -> "_Hidden":
        return cls(
            Gaps.stacked([own.gaps for own in rounds]),
            np.concatenate([own.strata for own in rounds]),
            [Cases.stacked(parts) for parts in zip(*(own.cases for own in rounds), strict=True)],
        )


@dataclass(frozen=True, eq=False)
class _Rounds:
    """What all the rounds of hiding share."""

    table: Table
    layout: Layout
    channels: tuple[Channel, ...]
    values: Floats
    experts: Experts
    pattern: Runs | Holes
    spacing: float
    by_row: dict[int, HeldOut]
    plan: Plan

    @property
    def count(self) -> int:
        useful = self.plan.examples / (HIDDEN_SHARE * np.isfinite(self.values).sum() + 1)
        affordable = self.plan.round_cells / (self.values.size + 20 * len(self.values) ** 2)
        return int(np.clip(round(min(useful, affordable)), 1, self.plan.rounds))

    def run(self, resources: Resources, number: int) -> tuple[list[_Hidden], list[_Hidden]]:
        """For each column that has series, its hidden cells; and again from the past alone."""
        members, layout = series_by_column(self.channels), self.layout
        rng = np.random.default_rng([self.plan.seed, number])
        gaps = np.isnan(self.values[[own[0] for own in members.values()]])
        period = min(self.experts.periods, default=None)
        hidden = self.pattern.hide(len(members), layout, period, rng) & ~gaps
        values = np.where(
            np.repeat(hidden, [len(own) for own in members.values()], axis=0), np.nan, self.values
        )
        experts, opinions = self.experts.refitted(values, layout, resources)
        # The table learner's own held-out cells saw the rest of their rows.
        has_row = (2 * hidden.sum(axis=0) <= (~gaps).sum(axis=0) + 1) & (~gaps & ~hidden).any(
            axis=0
        )
        has_row |= not layout.along_time and (hidden.sum(axis=0) == 1)
        most = max(200, 3 * self.plan.examples // (2 * self.count * len(values)))
        chosen = [np.sort(rng.permutation(np.flatnonzero(own))[:most]) for own in hidden]
        gaps |= hidden

        def look(evidence: Evidence, place: int) -> _Hidden:
            column, positions = list(members)[place], chosen[place]
            codes = np.where(gaps[place], np.nan, self.table.codes[layout.order, column])
            outside = None if evidence.past_only else self._by_row(column, positions, has_row)
            found, space = (
                Gaps.of(positions, codes, layout, evidence.past_only, outside),
                self.table.spaces[column],
            )
            cases = [
                evidence.cases(own, positions, found.outside(self.channels[own], space))
                for own in members[column]
            ]
            return _Hidden(found, strata(gaps, place, positions, layout, self.spacing), cases)

        evidence = Evidence(self.channels, values, layout, opinions, experts.periods, False)
        both_ways = resources.map(partial(look, evidence), range(len(members)))
        if experts["time"] is None or number > (self.count - 1) // 2:
            return both_ways, []
        opinions = experts.opinions(values, layout, True, resources)
        evidence = Evidence(self.channels, values, layout, opinions, experts.periods, True)
        return both_ways, resources.map(partial(look, evidence), range(len(members)))

    def gate(
        self, rounds: Sequence[Sequence[_Hidden]], steps: int, resources: Resources
    ) -> tuple[Gate, list[_Hidden], list[Floats]]:
        """Also each column's hidden cells, with their fills and spreads: 2 by series by cells."""
        columns = [_Hidden.stacked(own) for own in zip(*rounds, strict=True)]
        layout = self.layout
        by_series = [own.gaps.positions for own in columns for _ in own.cases]
        truth = [
            channel.plain(self.table.codes[layout.order[positions], channel.column])
            for channel, positions in zip(self.channels, by_series, strict=True)
        ]
        positions, blocks = np.concatenate(by_series), _BLOCKS_A_FOLD * FOLDS
        # Cells of one outage, and the same cell in two rounds, must share a fold.
        folds = (
            layout.groups[positions]
            if len(layout.bounds) > 4 * blocks
            else positions * blocks // len(layout)
        )
        gate, *answers = fit_gate(
            Cases.stacked([cases for own in columns for cases in own.cases]),
            np.concatenate(truth),
            folds % blocks,
            [channel.label is not None for channel in self.channels],
            steps,
            self.plan.seed,
            resources,
        )
        ends = np.cumsum([len(own.strata) * len(own.cases) for own in columns])
        parts = zip(np.split(np.array(answers), ends[:-1], axis=1), columns, strict=True)
        return (
            gate,
            columns,
            [part.reshape(2, len(own.cases), len(own.strata)) for part, own in parts],
        )

    def _by_row(
        self, column: int, positions: Ints, has_row: Bools
    ) -> tuple[Estimate, Bools] | None:
        if not self.by_row:
            return None
        held, rows = self.by_row[column], self.layout.order[positions]
        if not len(held.rows):
            return constant_estimate(np.zeros(self.table.spaces[column].size), len(rows)), rows < 0
        places = np.minimum(np.searchsorted(held.rows, rows), len(held.rows) - 1)
        return held.estimate[places], has_row[positions] & (held.rows[places] == rows)


def fit_rows(table: Table, settings: Settings, resources: Resources) -> TableFit:
    # BLAS rounds differently on several threads, and the gate's training would amplify that.
    with blas_threads(1):
        return _fit(table, settings, plan_for(settings), resources)


def _fit(table: Table, settings: Settings, plan: Plan, resources: Resources) -> TableFit:
    frame, dependence = chosen_frame(table)
    whole = frame.lay_out(table)
    channels = channels_of(table, whole)
    members = series_by_column(channels)
    gaps = np.isnan(table.codes[:, list(members)].T)[:, whole.order]
    spacing = 1.0 if frame.along_time else _spacing(whole)
    wanted = gap_strata(gaps, whole, spacing)

    row_model, by_row = None, {}
    influence = np.zeros((len(table.names), len(table.names)))
    if wants_table_learner(table, frame, dependence, plan):
        # Its held-out cells have their neighbours in sight, which flatters it if the gaps have not.
        lone = wanted[:, : 3 * (2 if frame.along_time else 4)].sum() > 0.8 * wanted.sum()
        columns = np.setdiff1d(np.arange(len(table.names)), [] if lone else key_columns(table))
        own = tabular.fit_table(without_structure(table, columns), settings, resources)
        row_model, by_row = (
            RowModel(columns, own.predictor),
            dict(zip(columns.tolist(), own.held_out, strict=True)),
        )
        influence[np.ix_(columns, columns)] = own.influence

    rows = int(min(plan.rows, plan.cells / len(channels) / max(1 - gaps.mean(), 0.3)))
    # Long groups are cut to the same stretches of time, and short ones are kept whole.
    order = np.argsort(whole.time, kind="stable") if whole.span > _LONG else np.arange(len(whole))
    layout = whole[np.sort(stretches(order, max(rows, 600), _STRETCHES))]
    values = warped_values(channels, table.codes, layout.order)
    experts = fit_experts(values, layout, frame, table.structure, channels, plan, resources)
    pattern = Runs.of(gaps, whole) if frame.along_time else Holes.of(gaps, whole)
    rounds = _Rounds(table, layout, channels, values, experts, pattern, spacing, by_row, plan)
    share = resources.alone() if rounds.count > 1 else resources
    done = resources.map(partial(rounds.run, share), range(rounds.count), "Hiding cells")
    gate, hidden, answers = rounds.gate([own for own, _ in done], plan.steps, resources)
    past = [own for _, own in done if own]
    past_gate = rounds.gate(past, plan.steps // _PAST_SHARE, resources)[0] if past else None

    graded = [_without_series(table, column, by_row) for column in range(len(table.names))]
    for place, (column, series) in enumerate(members.items()):
        own_channels, rng = (
            [channels[at] for at in series],
            np.random.default_rng([plan.seed, place]),
        )
        chosen = like_the_gaps(
            hidden[place].gaps.positions, hidden[place].strata, wanted[place], rng
        )
        chosen = chosen[np.argsort(layout.order[hidden[place].gaps.positions[chosen]])]
        found, space = hidden[place].gaps[chosen], table.spaces[column]
        estimate = found.estimate(space, own_channels, *answers[place][:, :, chosen])
        lines = np.array([cases.baseline[chosen] for cases in hidden[place].cases])
        baseline = Gaps(found.positions, found.nearest, None, found.has_row).estimate(
            space, own_channels, lines, None
        )
        graded[column] = HeldOut(layout.order[found.positions], estimate), baseline
    model = SeriesModel(table, frame, channels, experts, gate, past_gate, row_model)
    return TableFit(
        model,
        [held for held, _ in graded],
        _influence(table, channels, experts) if row_model is None else influence,
        baseline=(
            "interpolation" if frame.along_time else "nearest site",
            [own for _, own in graded],
        ),
        notes=_notes(table, frame, experts),
    )


def _spacing(layout: Layout) -> float:
    """The usual distance from a site to the next."""
    sites = np.arange(0, len(layout), 1 + len(layout) // 2000)
    distances = layout.neighbours(np.ones(len(layout), bool), sites).distances[:, 0]
    apart = distances[np.isfinite(distances) & (distances > 0)]
    return float(np.median(apart)) if len(apart) else 1.0


def _without_series(
    table: Table, column: int, by_row: dict[int, HeldOut]
) -> tuple[HeldOut, Estimate]:
    """The held-out cells and baseline of a constant, a time or a coordinate."""
    known = table.codes[:, column]
    usual = mean_embedding(table.spaces[column], known[~np.isnan(known)])
    held = by_row.get(column, HeldOut(np.arange(0), constant_estimate(usual, 0)))
    return HeldOut(held.rows, held.estimate), constant_estimate(usual, len(held.rows))


def _influence(table: Table, channels: Sequence[Channel], experts: Experts) -> Floats:
    """Squared partial correlations between the series. The time and place get what those leave."""
    influence = np.zeros((len(table.names), len(table.names)))
    across = experts["time, series"] or experts["place, series"]
    if isinstance(across, AcrossSeries):
        columns = np.array([channel.column for channel in channels])
        for block, covariance in zip(across.blocks, across.covariances, strict=True):
            precision = np.linalg.inv(covariance)
            shares = precision**2 / np.outer(precision.diagonal(), precision.diagonal())
            np.maximum.at(influence, np.ix_(columns[block], columns[block]), shares)
    np.fill_diagonal(influence, 0)
    keys, others = key_columns(table), influence.sum(axis=1, keepdims=True)
    influence[:, keys] = np.maximum(1 - others, 0.3) / max(len(keys), 1)
    influence[keys] = 0
    shares: Floats = influence / np.maximum(influence.sum(axis=1, keepdims=True), 1)
    return shares


def _notes(table: Table, frame: Frame, experts: Experts) -> list[Guess]:
    def length(steps: float) -> str:
        assert frame.clock is not None
        span = steps * frame.clock.step
        if not table.structure.dated:
            return f"{span:.4g}"
        return f"{span * 24:.3g} hours" if span < 1.99 else f"{span:.4g} days"

    return [
        Guess(f"the series repeat every {length(period)}", "a line in their spectrum")
        for period in experts.periods
    ]
