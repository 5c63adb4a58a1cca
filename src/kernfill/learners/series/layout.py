"""Rows put in order of group and time, with their positions in steps and on a unit map."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import cKDTree

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.structure import Structure
from kernfill.data.table import Table
from kernfill.storable import stored

NEIGHBOURS = 6
_AROUND = np.array([-1, 0, -2, 1, -3, 2])
"""Among the observed rows, from the next one: before and after by turns."""
_LONGEST_VOID = 200
"""Steps with no row that an even grid keeps: enough for a night or a weekend."""


@stored("series.clock")
@dataclass(frozen=True)
class Clock:
    origin: float
    step: float
    """The usual interval between a group's rows."""
    even: bool
    """Whether nearly all intervals are whole steps."""

    @classmethod
    def of(cls, time: Floats, groups: Ints) -> "Clock":
        order = np.lexsort((time, groups))
        intervals = np.diff(time[order])[np.diff(groups[order]) == 0]
        intervals = intervals[intervals > 0]
        if not len(intervals):
            return cls(float(np.nanmin(time)), 1.0, False)
        usual = np.quantile(intervals, 0.4, method="lower")
        off = np.abs(intervals / usual - 1)
        # Months differ in length, and their step is the mean. A few stray stamps must not move it.
        exact, single = off < 5e-3, off < 0.2
        step = float(intervals[exact if exact.sum() > 0.7 * single.sum() else single].mean())
        whole = np.abs(intervals / step - np.maximum(np.rint(intervals / step), 1)) < 0.2
        return cls(float(np.nanmin(time)), step, bool(whole.mean() > 0.9))


@stored("series.chart")
@dataclass(frozen=True, eq=False)
class Chart:
    """Takes places to points of extent about 1, whose first two axes lie along the ground."""

    spherical: bool
    centre: Floats
    axes: Floats

    @classmethod
    def of(cls, place: Floats, spherical: bool) -> "Chart":
        points = np.unique(_in_space(place[~np.isnan(place).any(axis=1)], spherical), axis=0)
        centre = points.mean(axis=0)
        extent = float(np.abs(points - centre).max()) or 1.0
        axes = np.eye(3)
        if spherical:
            axes = np.linalg.eigh(np.outer(centre, centre) + np.diag([0, 1e-6, 2e-6]))[1]
        return cls(spherical, centre, axes / extent)

    def points(self, place: Floats) -> Floats:
        """Places by 3. On a sphere, distances are chords, which know no date line and no pole."""
        return (_in_space(place, self.spherical) - self.centre) @ self.axes


@stored("series.frame")
@dataclass(frozen=True, eq=False)
class Frame:
    """How the rows of the fitted table, and of any later one, are laid out."""

    clock: Clock | None
    chart: Chart | None
    stations: bool = False
    """Whether each place has a series. Places are then compared at equal times."""
    along_time: bool = True
    """Whether a row's nearest neighbours are those in time, rather than on the map."""

    @classmethod
    def of(cls, structure: Structure) -> "Frame":
        time, place, chart = structure.time, structure.place, None
        if place is not None and not np.isnan(place).any(axis=1).all():
            chart = Chart.of(place, structure.spherical)
        if time is None or np.isnan(time).all():
            return cls(None, chart, along_time=False)
        stations = chart is not None and 2 * len(np.unique(_groups(structure, True))) < len(time)
        clock = Clock.of(time, _groups(structure, stations))
        return cls(clock, chart, stations, chart is None or stations)

    def groups(self, structure: Structure) -> Ints:
        return _groups(structure, self.stations)

    def lay_out(self, table: Table) -> "Layout":
        structure, count = table.structure, len(table.codes)
        time, groups = np.zeros(count), np.zeros(count, np.intp)
        points = None
        if self.clock is not None:
            given = np.full(count, np.nan) if structure.time is None else structure.time
            time = (given - self.clock.origin) / self.clock.step
            groups = np.where(np.isnan(time), -1, self.groups(structure))
        if self.chart is not None:
            place = np.full((count, 2), np.nan) if structure.place is None else structure.place
            points = self.chart.points(place)
        order = _order(table, [*([] if points is None else points.T[::-1]), time, groups * 1.0])
        time, groups = time[order], groups[order]
        # A row whose group or time is unknown is a group of its own.
        groups = np.cumsum((np.diff(groups, prepend=-2) != 0) | (groups < 0)) - 1
        if points is not None:
            slices = np.rint(time) if self.stations else np.zeros(count)
            lost = np.isnan(points[order]).any(axis=1) | np.isnan(slices)
            slices = np.where(lost, np.nanmax(slices, initial=0) + np.cumsum(lost), slices)
            points = np.column_stack([np.nan_to_num(points[order]), slices])
        return Layout(order, groups, np.nan_to_num(time), points, self.along_time)


@dataclass(frozen=True, eq=False)
class Neighbours:
    """Of some gaps in one column. In time, the even places come before a gap and the odd after."""

    rows: Ints
    """Gaps by `NEIGHBOURS`: the nearest observed rows, or −1."""
    distances: Floats
    """Likewise; infinite where there is none."""
    along_time: bool

    def baseline(self, values: Floats, otherwise: float) -> Floats:
        """Linear interpolation of `values` (rows,), level past the ends; or the nearest site's."""
        first, second = values[self.rows[:, :2]].T
        second = np.where(self.rows[:, 1] < 0, first, second)
        first = np.where(self.rows[:, 0] < 0, second, first)
        line = first + (second - first) * self.share
        return np.where((self.rows[:, :2] < 0).all(axis=1), otherwise, line)

    @property
    def share(self) -> Floats:
        """The weight of the second neighbour in the baseline."""
        before, after = np.minimum(self.distances[:, :2], 1e30).T + 1e-12
        share: Floats = before / (before + after) * self.along_time
        return share


@dataclass(frozen=True, eq=False)
class Layout:
    order: Ints
    """The table's row at each position."""
    groups: Ints
    """Rising."""
    time: Floats
    """In steps, rising within a group."""
    points: Floats | None
    """Positions by 4: the point on the chart, and the slice of time that it is compared within."""
    along_time: bool

    def __len__(self) -> int:
        return len(self.order)

    def __getitem__(self, chosen: Ints) -> "Layout":
        points = None if self.points is None else self.points[chosen]
        groups = np.unique(self.groups[chosen], return_inverse=True)[1]
        return Layout(self.order[chosen], groups, self.time[chosen], points, self.along_time)

    @cached_property
    def bounds(self) -> Ints:
        """Where each group begins, and where the last ends."""
        return np.flatnonzero(np.diff(self.groups, prepend=-1, append=-1))

    @cached_property
    def intervals(self) -> Floats:
        """Before each position; infinite where a group begins."""
        return np.where(
            np.diff(self.groups, prepend=-1) != 0, np.inf, np.diff(self.time, prepend=0)
        )

    @cached_property
    def span(self) -> float:
        """The steps that the group of a typical row lasts."""
        spans = self.time[self.bounds[1:] - 1] - self.time[self.bounds[:-1]]
        return float(np.median(spans[self.groups]))

    @cached_property
    def slots(self) -> Ints:
        """Each position's place on one even grid, on which the groups follow each other."""
        jumps = np.where(np.isinf(self.intervals), np.inf, np.diff(np.rint(self.time), prepend=0))
        jumps[0] = 0
        for longest in (_LONGEST_VOID, 16, 4):
            if np.minimum(jumps, longest).sum() <= 4 * len(self) + _LONGEST_VOID:
                break
        return np.cumsum(np.minimum(jumps, longest)).astype(np.intp)

    def on_grid(self, values: Floats) -> Floats:
        """`values` (series, positions) as (series, slots). Of repeated times, one is kept."""
        grid = np.full((len(values), self.slots[-1] + 1), np.nan, np.float32)
        grid[:, self.slots] = values
        return grid

    def at(self, groups: Ints, time: Floats) -> Ints:
        """The first position of each group from this time on; its last, if there is none."""
        # Complex numbers sort by their real part, then by their imaginary part.
        found = np.searchsorted(self.groups + 1j * self.time, groups + 1j * time)
        return np.minimum(found, self.bounds[groups + 1] - 1)

    def neighbours(self, seen: Bools, gaps: Ints, *, past_only: bool = False) -> Neighbours:
        """The observed rows nearest to each of `gaps`. A row is never its own neighbour."""
        known, along_time = np.flatnonzero(seen), self.along_time or past_only
        if not len(known):
            shape = len(gaps), NEIGHBOURS
            return Neighbours(np.full(shape, -1), np.full(shape, np.inf), along_time)
        if self.points is not None and not along_time:
            distances, places = cKDTree(self.points[known]).query(self.points[gaps], NEIGHBOURS + 1)
            rows = known.take(places, mode="clip")
            others = np.argsort(rows == gaps[:, None], axis=1, kind="stable")[:, :NEIGHBOURS]
            rows, distances = (np.take_along_axis(own, others, 1) for own in (rows, distances))
            exists = np.isfinite(distances) & (self.points[rows, 3] == self.points[gaps, 3:])
        else:
            places = np.searchsorted(known, gaps)[:, None] + _AROUND
            places[:, 1::2] += seen[gaps, None]
            rows = known.take(places, mode="clip")
            exists = (places >= 0) & (places < len(known))
            exists &= self.groups[rows] == self.groups[gaps, None]
            exists[:, 1::2] &= not past_only
            distances = np.abs(self.time[rows] - self.time[gaps, None])
        return Neighbours(
            np.where(exists, rows, -1), np.where(exists, distances, np.inf), along_time
        )


def _groups(structure: Structure, by_place: bool) -> Ints:
    """Each row's innermost group, or −1."""
    if structure.groups is not None:
        return structure.groups[:, -1].astype(np.intp)
    if by_place and structure.place is not None:
        sites = np.unique(structure.place @ [1, 1j], return_inverse=True)[1]
        return np.where(np.isnan(structure.place).any(axis=1), -1, sites)
    return np.zeros(0 if structure.time is None else len(structure.time), np.intp)


def _order(table: Table, keys: list[Floats]) -> Ints:
    """By `keys`, the last first. Ties go by content, so that the rows' order changes nothing."""
    order = np.lexsort(keys)
    if np.any([np.diff(key[order]) > 0 for key in keys], axis=0).all():
        return order
    return np.lexsort([*table.codes.T[np.argsort(table.names)], *keys])


def _in_space(place: Floats, spherical: bool) -> Floats:
    if not spherical:
        return np.column_stack([place, np.zeros(len(place))])
    latitude, longitude = np.radians(place).T
    ring = np.cos(latitude)
    return np.column_stack([ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)])
