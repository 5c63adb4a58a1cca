"""Groups that are long series on a shared clock: unstacked, so that each is a series of its own.

The wide table's model serves the fitted stations. A model of the stacked rows, in which all groups
share their kernels, serves new stations, and the columns that a station never or always has.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kernfill.arrays import Bools, Ints
from kernfill.data.structure import Structure
from kernfill.data.table import Table
from kernfill.learners.base import Estimate, HeldOut, TableFit
from kernfill.learners.series.channels import channels_of, series_by_column
from kernfill.learners.series.fit import fit_rows
from kernfill.learners.series.layout import Frame
from kernfill.learners.series.predictor import SeriesModel, joined_structure
from kernfill.learners.settings import Settings
from kernfill.numerics.parallel import Resources
from kernfill.storable import stored

_LEAST_STEPS = 60
_LEAST_PRESENT = 0.3
"""Of the (station, step) pairs, the share that must have a row."""
_MOST_SERIES = 1000
_LEAST_VALUES = 10
_NEGLIGIBLE = 0.05
"""If the stacked model has under this share of the gaps to fill, a quick fit of it will do."""


@dataclass(frozen=True, eq=False)
class Unstacked:
    table: Table
    steps: Ints
    """For each stacked row, its row of `table`."""
    columns: Ints
    """For each stacked cell, its column of `table`, or −1."""

    def serves(self, gaps: Bools) -> Bools:
        """Which of these are gaps of the wide table too. At a repeated time, one may not be."""
        served: Bools = gaps & (self.columns >= 0)
        served[served] = np.isnan(self.table.codes[self.cells(served)])
        return served

    def cells(self, chosen: Bools) -> tuple[Ints, Ints]:
        return self.steps[np.nonzero(chosen)[0]], self.columns[chosen]

    def mask(self, chosen: Bools) -> Bools:
        wide = np.zeros(self.table.codes.shape, bool)
        wide[self.cells(chosen)] = True
        return wide

    def picks(self, chosen: Bools, column: int) -> Iterator[tuple[int, Ints, Ints]]:
        """For each wide column: the chosen rows of a stacked one, and their places in `mask`."""
        rows = np.flatnonzero(chosen[:, column])
        rows = rows[np.argsort(self.columns[rows, column], kind="stable")]
        wide, starts = np.unique(self.columns[rows, column], return_index=True)
        for own, members in zip(wide.tolist(), np.split(rows, starts[1:]), strict=False):
            yield own, members, np.unique(self.steps[members], return_inverse=True)[1]


@stored("series.unstacking")
@dataclass(frozen=True, eq=False)
class Unstacking:
    fitted: Table
    frame: Frame
    members: Ints
    """For each station, one of its fitted rows."""
    columns: Ints
    """Stations by the table's columns: the wide table's column, or −1."""

    @classmethod
    def of(cls, table: Table) -> "Unstacking | None":
        frame = Frame.of(table.structure)
        if frame.clock is None or not frame.clock.even or not frame.along_time:
            return None
        layout = frame.lay_out(table)
        starts = layout.bounds[:-1][np.diff(layout.bounds) >= _LEAST_VALUES]
        steps = len(np.unique(np.rint(layout.time)))
        crowding = len(layout) / steps / max(len(starts), 1)
        if len(starts) < 2 or steps < _LEAST_STEPS or not _LEAST_PRESENT < crowding < 1.2:
            return None
        usable, series = np.zeros((len(starts), len(table.names)), bool), 0
        by_column = series_by_column(channels_of(table, layout))
        for column in sorted(by_column, key=lambda own: len(by_column[own])):
            codes = table.codes[layout.order, column]
            low, high = (ufunc.reduceat(codes, layout.bounds[:-1]) for ufunc in (np.fmin, np.fmax))
            varies = (low < high) & (np.bincount(layout.groups, ~np.isnan(codes)) >= _LEAST_VALUES)
            # A column that only tells the time, or what all stations share, is needed once.
            if len(np.unique(np.rint(layout.time) + 1j * codes)) == steps:
                varies &= np.cumsum(varies) == 1
            if (series := series + varies.sum() * len(by_column[column])) <= _MOST_SERIES:
                usable[:, column] = varies[layout.groups[starts]]
        if usable.any(axis=1).sum() < 2:
            return None
        columns = np.where(usable, np.cumsum(usable).reshape(usable.shape) - 1, -1)
        return cls(table, frame, layout.order[starts], columns)

    def __call__(self, rows: Table) -> Unstacked:
        clock, count = self.frame.clock, len(rows.codes)
        both = joined_structure(rows, self.fitted)
        assert clock is not None and both.time is not None
        groups = self.frame.groups(both)
        station_of = np.full(groups.max() + 2, -1)
        station_of[groups[count + self.members]] = np.arange(len(self.members))
        stations = np.where(np.isnan(both.time[:count]), -1, station_of[groups[:count]])
        # The wide model leans on the other stations, and is no use with most of them absent.
        if 2 * len(np.unique(stations[stations >= 0])) < len(self.members):
            stations[:] = -1
        ticks = np.rint((both.time[:count] - clock.origin) / clock.step)
        times = np.unique(ticks[stations >= 0])
        steps, columns = (
            np.searchsorted(times, ticks),
            np.where(stations[:, None] < 0, -1, self.columns[stations]),
        )
        owners, kinds = np.nonzero(self.columns >= 0)
        codes, known = (
            np.full((len(times), len(kinds)), np.nan),
            (columns >= 0) & ~np.isnan(rows.codes),
        )
        # Of a repeated time's values the greatest is kept, whatever their order.
        np.fmax.at(codes, (steps[np.nonzero(known)[0]], columns[known]), rows.codes[known])
        old = self.fitted.structure
        structure = Structure(
            time=clock.origin + times * clock.step,
            dated=old.dated,
            spherical=old.spherical,
            column_places=None if old.place is None else old.place[self.members[owners]],
            declared=True,
        )
        names = tuple(
            f"{rows.names[kind]} {owner:06}" for owner, kind in zip(owners, kinds, strict=True)
        )
        return Unstacked(
            Table(names, tuple(rows.spaces[kind] for kind in kinds), codes, structure),
            steps,
            columns,
        )


@stored("series.stations")
@dataclass(frozen=True, eq=False)
class StationsModel:
    unstacking: Unstacking
    wide: SeriesModel
    stacked: SeriesModel

    def estimate_related(
        self, rows: Table, wanted: Bools, resources: Resources, *, past_only: bool = False
    ) -> Sequence[Estimate]:
        rows = rows.with_codes(np.where(wanted, np.nan, rows.codes))
        unstacked = self.unstacking(rows)
        served = unstacked.serves(wanted)
        wide = self.wide.estimate_related(
            unstacked.table, unstacked.mask(served), resources, past_only=past_only
        )
        rest = self.stacked.estimate_related(rows, wanted & ~served, resources, past_only=past_only)
        estimates = []
        for column, own in enumerate(rest):
            parts: list[tuple[Ints, Estimate]] = [
                (np.flatnonzero((wanted & ~served)[:, column]), own)
            ]
            parts += [
                (members, wide[at][places])
                for at, members, places in unstacked.picks(served, column)
            ]
            estimates.append(_in_row_order(parts).estimate)
        return estimates


def fit_stations(unstacking: Unstacking, settings: Settings, resources: Resources) -> TableFit:
    table = unstacking.fitted
    unstacked, gaps = unstacking(table), np.isnan(table.codes)
    left = (gaps & ~unstacked.serves(gaps)).sum(axis=0) / np.maximum(gaps.sum(axis=0), 1)
    lesser = settings if left.max() > _NEGLIGIBLE else replace(settings, effort="quick")
    stacked, wide = (
        fit_rows(table, lesser, resources),
        fit_rows(unstacked.table, settings, resources),
    )
    assert isinstance(stacked.predictor, SeriesModel) and isinstance(wide.predictor, SeriesModel)
    assert stacked.baseline is not None and wide.baseline is not None
    origins, known = (
        np.zeros(unstacked.table.codes.shape, np.intp),
        (unstacked.columns >= 0) & ~gaps,
    )
    known[known] = table.codes[known] == unstacked.table.codes[unstacked.cells(known)]
    origins[unstacked.cells(known)] = np.nonzero(known)[0]
    held_out, baseline = list(stacked.held_out), list(stacked.baseline[1])
    for column, own in enumerate(unstacking.columns.T):
        if left[column] <= 0.5 and len(own := own[own >= 0]):
            rows = [origins[wide.held_out[at].rows, at] for at in own]
            held_out[column] = _in_row_order(
                list(zip(rows, (wide.held_out[at].estimate for at in own), strict=True))
            )
            baseline[column] = _in_row_order(
                list(zip(rows, (wide.baseline[1][at] for at in own), strict=True))
            ).estimate
    model = StationsModel(unstacking, wide.predictor, stacked.predictor)
    return replace(
        wide,
        predictor=model,
        held_out=held_out,
        influence=stacked.influence,
        baseline=(wide.baseline[0], baseline),
    )


def _in_row_order(parts: list[tuple[Ints, Estimate]]) -> HeldOut:
    parts = [part for part in parts if len(part[0])] or parts[:1]
    rows = np.concatenate([rows for rows, _ in parts])
    return HeldOut(rows, Estimate.stacked([own for _, own in parts]))[np.argsort(rows)]
