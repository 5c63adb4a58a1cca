"""Fitting series and places: the experts on all cells, then the gate on rounds of hidden ones."""

from collections.abc import Sequence

import numpy as np

from kernfill.arrays import Floats, Ints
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
from kernfill.learners.series.columns import RowModel, without_structure
from kernfill.learners.series.experts import Experts, fit_experts
from kernfill.learners.series.hiding import Holes, Runs, gap_strata, mostly_lone
from kernfill.learners.series.layout import Frame, Layout
from kernfill.learners.series.plan import Budget, budget_for, chosen_frame, wants_table_learner
from kernfill.learners.series.predictor import SeriesModel
from kernfill.learners.series.rounds import Rounds
from kernfill.learners.series.smoothers import stretches
from kernfill.learners.settings import Settings
from kernfill.learners.tabular.predictor import TableModel
from kernfill.numerics.parallel import Resources, blas_threads

_STRETCHES = 6
_LONG_GROUP = 200
_LEAST_ROWS = 600


def fit_rows(table: Table, settings: Settings, resources: Resources) -> TableFit:
    # BLAS rounds differently on several threads, and the gate's training would amplify that.
    with blas_threads(1):
        return _fit(table, settings, budget_for(settings), resources)


def _fit(table: Table, settings: Settings, budget: Budget, resources: Resources) -> TableFit:
    frame, dependence = chosen_frame(table)
    whole = frame.lay_out(table)
    channels = channels_of(table, whole)
    members = series_by_column(channels)
    gaps = np.isnan(table.codes[:, list(members)].T)[:, whole.order]
    spacing = 1.0 if frame.along_time else _spacing(whole)
    wanted = gap_strata(gaps, whole, spacing)

    layout = whole[_sample(whole, budget, len(channels) * max(1 - gaps.mean(), 0.3))]
    values = warped_values(channels, table.codes, layout.order)
    experts = fit_experts(values, layout, frame, table.structure, channels, budget, resources)
    row_model, by_row, influence = None, {}, _influence(table, channels, experts)
    lone = mostly_lone(wanted, whole)
    if wants_table_learner(table, frame, dependence, budget):
        # Its held-out cells have their neighbours in sight, which flatters it if the gaps have not.
        unused = [] if lone else key_columns(table)
        columns = np.setdiff1d(np.arange(len(table.names)), unused)
        own = tabular.fit_table(without_structure(table, columns), settings, resources)
        assert isinstance(own.predictor, TableModel)
        row_model = RowModel(columns, own.predictor)
        by_row = dict(zip(columns.tolist(), own.held_out, strict=True))
        influence[np.ix_(columns, columns)] += own.influence

    pattern = Runs.of(gaps, whole) if frame.along_time else Holes.of(gaps, whole)
    rounds = Rounds(
        table, layout, channels, values, experts, pattern, wanted, spacing, by_row, lone, budget
    )
    gate, past_gate, hidden = rounds.gates(resources)
    graded = {
        column: rounds.graded(cells, column, proportions)
        for column, cells, proportions in zip(members, hidden, wanted, strict=True)
    }
    pairs = [graded.get(at) or _without_series(table, at, by_row) for at in range(len(table.names))]
    return TableFit(
        SeriesModel(table, frame, channels, experts, gate, past_gate, row_model),
        [held_out for held_out, _ in pairs],
        influence / np.maximum(influence.sum(axis=1, keepdims=True), 1),
        ("interpolation" if frame.along_time else "nearest site", [own for _, own in pairs]),
        _notes(table, frame, experts),
    )


def _sample(whole: Layout, budget: Budget, cells_a_row: float) -> Ints:
    """The positions to fit on. Long groups are cut to the same times, and short ones kept whole."""
    rows = max(_LEAST_ROWS, int(min(budget.rows, budget.cells / cells_a_row)))
    order = np.arange(len(whole))
    if whole.span > _LONG_GROUP:
        order = np.argsort(whole.time, kind="stable")
    return np.sort(stretches(order, rows, _STRETCHES))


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
    return influence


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
