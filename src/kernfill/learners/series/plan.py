"""Whether a table's time or place is worth using, and how much work the table gets."""

from dataclasses import dataclass, replace

import numpy as np

from kernfill.arrays import Floats
from kernfill.data.table import Table
from kernfill.learners import tabular
from kernfill.learners.series.channels import channels_of, key_columns, warped_values
from kernfill.learners.series.layout import Frame, Layout
from kernfill.learners.series.smoothers import stretches
from kernfill.learners.settings import Settings
from kernfill.numerics.parallel import Resources

_MOST_VISITS = 8
_LEAST_ROWS_A_GROUP = 4
_PROBED_ROWS, _PROBED_GAPS, _PROBED_SERIES = 20_000, 2_000, 40
_SMOOTH = 0.5
"""Where neighbours explain this share of a typical column, the table is a series or a surface."""
_USEFUL, _VERY_USEFUL = 0.04, 0.25
"""Otherwise they must explain this share of what the other columns leave: on average, or of one."""
_TRACK_STEP = 0.2
_BYTES_A_CELL, _BYTES_A_CASE = 220, 1200


@dataclass(frozen=True)
class Budget:
    cells: int
    """The most observed cells that the fit uses."""
    rows: int
    examples: int
    """The hidden cells that the gate learns from, if the rounds give as many."""
    rounds: int
    round_cells: int
    """The most cells that all rounds of hiding go through."""
    steps: int
    spectrum_rounds: int
    table_cells: int
    """The largest table of series on which the table learner is worth its time."""
    seed: int = 0


_BUDGETS = {
    "quick": Budget(300_000, 30_000, 20_000, 6, 100_000, 400, 4, 0),
    "normal": Budget(1_200_000, 140_000, 150_000, 16, 1_000_000, 2000, 8, 30_000),
    "thorough": Budget(5_000_000, 600_000, 600_000, 32, 10_000_000, 15_000, 20, 400_000),
}


@dataclass(frozen=True)
class Dependence:
    """The shares of the columns' variance that a row's neighbours explain."""

    alone: float
    """Of the median column."""
    beyond_row: float
    best_beyond_row: float
    """Of what a regression on the other columns leaves: the mean and the greatest."""

    @property
    def helps(self) -> bool:
        return (
            self.alone > _SMOOTH or self.beyond_row > _USEFUL or self.best_beyond_row > _VERY_USEFUL
        )


def refusal(table: Table, settings: Settings) -> str | None:
    structure, frame = table.structure, Frame.of(table.structure)
    if frame.clock is None and frame.chart is None:
        return "it has no time and no place"
    if settings.kernel is not None or settings.penalty is not None:
        return "the kernel between rows is fixed"
    if frame.chart is None and structure.groups is not None and structure.time is not None:
        visits, groups = len(np.unique(structure.time)), len(np.unique(structure.groups[:, -1]))
        if groups > 1 and (
            visits <= _MOST_VISITS or len(table.codes) < _LEAST_ROWS_A_GROUP * groups
        ):
            return "its groups have few visits"
    if not channels_of(table, frame.lay_out(table)):
        return "no column varies but its time and place"
    if not structure.declared and not chosen_frame(table)[1].helps:
        return "near rows are no more alike than their other columns say"
    return None


def memory(table: Table, settings: Settings, resources: Resources) -> int:
    cells = len(table.codes) * (2 + sum(min(space.size, 12) for space in table.spaces))
    own = _BYTES_A_CELL * cells + _BYTES_A_CASE * min(budget_for(settings).examples, 3 * cells)
    if table.structure.declared:
        return own
    return max(own, tabular.memory_needed(table, settings, resources.memory))


def budget_for(settings: Settings) -> Budget:
    return replace(_BUDGETS[settings.effort], seed=settings.seed)


def wants_table_learner(table: Table, frame: Frame, dependence: Dependence, budget: Budget) -> bool:
    """Where it is cheap, and where the table may be an ordinary one that happens to have a date."""
    if len(table.names) - len(key_columns(table)) < 2:
        return False
    ordinary = table.structure.groups is None and (
        dependence.alone < _SMOOTH or not frame.along_time
    )
    if ordinary and not table.structure.declared:
        return True
    return table.codes.size <= budget.table_cells * (10 if ordinary else 1)


def with_track_as_series(table: Table) -> Table:
    """Coordinates that have gaps, and move little from step to step, are series and no place."""
    structure = table.structure
    if structure.time is None or structure.place is None:
        return table
    if not np.isnan(structure.place[~np.isnan(structure.time)]).any():
        return table
    in_time = replace(table, structure=replace(structure, place=None))
    layout = Frame.of(in_time.structure).lay_out(in_time)
    place = structure.place[layout.order]
    steps = np.linalg.norm(np.diff(place, axis=0), axis=1)[np.isfinite(layout.intervals[1:])]
    if np.isnan(steps).all():
        return table
    extent = np.linalg.norm(np.nanstd(place, axis=0))
    return in_time if np.nanmedian(steps) < _TRACK_STEP * extent else table


def chosen_frame(table: Table) -> tuple[Frame, Dependence]:
    """Rows with both a time and a place of their own go by the one that tells more."""
    frame = Frame.of(table.structure)
    if frame.clock is None or frame.chart is None or frame.stations:
        return frame, _dependence(table, frame)
    in_time, on_map = (_dependence(table, replace(frame, along_time=way)) for way in (True, False))
    along_time = in_time.alone + in_time.beyond_row > on_map.alone + on_map.beyond_row
    if not table.structure.declared and along_time and not on_map.helps:
        frame = replace(frame, chart=None)
    return replace(frame, along_time=along_time), in_time if along_time else on_map


def _dependence(table: Table, frame: Frame) -> Dependence:
    layout = frame.lay_out(table)
    layout = layout[stretches(np.arange(len(layout)), _PROBED_ROWS, 8)]
    channels = channels_of(table, layout)
    gappy = np.isnan(table.codes).sum(axis=0) > 0
    channels = tuple(sorted(channels, key=lambda own: not gappy[own.column])[:_PROBED_SERIES])
    if not channels:
        return Dependence(0, 0, 0)
    values = np.clip(warped_values(channels, table.codes, layout.order), -4, 4)
    positions = [layout.time, *([] if layout.points is None else layout.points.T[:3])]
    known = np.vstack(
        [np.nan_to_num(values), *((own - own.mean()) / (own.std() or 1) for own in positions)]
    )
    gram = known @ known.T + np.eye(len(known))
    owners = np.array([channel.column for channel in channels] + [-1] * len(positions))
    alone, beyond = [], []
    for series, channel in enumerate(channels):
        alone.append(_explained(values[series], layout))
        if gappy[channel.column] or not gappy[channels[0].column]:
            others = owners != channel.column
            slopes = np.linalg.solve(gram[np.ix_(others, others)], gram[others, series])
            left = values[series] - slopes @ known[others]
            # What the row all but determines has nothing left to gain.
            beyond.append(_explained(left, layout) * (np.nanvar(left) > 1e-3))
    return Dependence(float(np.median(alone)), float(np.mean(beyond)), max(beyond))


def _explained(series: Floats, layout: Layout) -> float:
    """By the nearest one, two or six rows, beyond the group's mean and beyond chance."""
    seen = ~np.isnan(series)
    known = np.where(seen, series, 0)
    means = np.bincount(layout.groups, known) / np.maximum(np.bincount(layout.groups, seen), 1)
    known -= means[layout.groups]
    rows = np.flatnonzero(seen)[:: 1 + int(seen.sum()) // _PROBED_GAPS]
    near = layout.neighbours(seen, rows).rows
    guesses = np.cumsum(np.where(near < 0, 0, known[near]), axis=1)[:, [0, 1, -1]]
    sizes = np.linalg.norm(guesses, axis=0) * np.linalg.norm(known[rows]) + 1e-12
    return max(
        float(np.max(known[rows] @ guesses / sizes, initial=0)) ** 2 - 8 / (len(rows) + 1), 0
    )
