"""Where each row stands: its groups and its visit. And which columns describe a whole group."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.structure import Structure
from kernfill.data.table import Table
from kernfill.numerics.linalg.nested import Nest
from kernfill.storable import stored

_MOST_VISITS = 16
"""More would need more subjects than studies have, to learn a covariance between all pairs."""
_FEWEST_SUBJECTS = 8
_SUBJECTS_A_VISIT = 10
_PLACED_SHARE = 0.9
"""The rows that must have a visit of their own, for visits to be used at all."""
_SLIPS = 0.02
"""A constant column may vary in this share of the groups in which it would vary by chance."""
_LUCK = 5.0
"""A column is constant only if the chance of such agreement has a logarithm below minus this."""
_SAME_TABLE = 0.8
"""The share of rows that must agree, place by place, for a table to be the fitted one, amended."""


@dataclass(frozen=True, eq=False)
class Grouped:
    """Rows in an order that depends on their content alone: by groups, then by time."""

    codes: Floats
    nest: Nest
    time: Floats
    """NaN where it is unknown, or the table has none."""
    origin: Ints
    """Each row's position in the table that it came from."""
    ids: Ints
    """(rows, levels): the numbers that its groups have there."""

    @classmethod
    def of(cls, table: Table) -> "Grouped":
        time = times_of(table)
        nest = Nest.of(_completed(groups_of(table)))
        by_name = np.argsort(np.array(table.names), kind="stable")
        ranks = _ranks(np.column_stack([table.codes[:, by_name], time]))
        # A group is known by the sum of its rows' hashes: its number may follow the file's order.
        hashes = np.random.default_rng(0).integers(2**30, size=len(ranks))[ranks] * 1.0
        keys = [ranks, time]
        for level in reversed(range(len(nest.counts))):
            own = nest.groups[:, level]
            keys += [own, nest.sums(hashes, level)[own]]
        order = np.lexsort(keys)
        groups = nest.groups[order]
        groups = np.cumsum(np.diff(groups, axis=0, prepend=groups[:1]) != 0, axis=0)
        return cls(table.codes[order], Nest(groups), time[order], order, groups_of(table)[order])

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Ints | Bools | slice) -> "Grouped":
        nest = Nest.of(self.nest.groups[rows])
        return Grouped(self.codes[rows], nest, self.time[rows], self.origin[rows], self.ids[rows])

    def repeated(self, count: int) -> "Grouped":
        """Copies one after another, which share no group."""
        turns, rows = np.divmod(np.arange(count * len(self)), len(self))
        nest = Nest(self.nest.groups[rows] + np.outer(turns, self.nest.counts))
        return Grouped(self.codes[rows], nest, self.time[rows], self.origin[rows], self.ids[rows])

    def without(self, cells: Bools) -> "Grouped":
        return replace(self, codes=np.where(cells, np.nan, self.codes))

    @property
    def depth(self) -> int:
        """The number of levels of groups, and so the level of the rows themselves."""
        return self.nest.groups.shape[1]

    def firsts(self, level: int) -> Ints:
        """The first row of each group. At the level of the rows, all of them."""
        if level == self.depth:
            return np.arange(len(self))
        return np.flatnonzero(np.diff(self.nest.groups[:, level], prepend=-1))

    @cached_property
    def positions(self) -> Ints:
        """How many rows of its innermost group come before each row."""
        return np.arange(len(self)) - self.firsts(self.depth - 1)[self.nest.leaves]

    def last_seen(self, column: int) -> Floats:
        """For each row, the latest time at which its innermost group has a value in this column."""
        seen = np.where(np.isnan(self.codes[:, column] + self.time), -np.inf, self.time)
        latest: Floats = np.maximum.reduceat(seen, self.firsts(self.depth - 1))
        return latest[self.nest.leaves]

    def lacks(self, column: int, level: int = -1) -> Bools:
        """For each row, whether its group has no value at all in this column."""
        seen = self.nest.sums(np.isfinite(self.codes[:, column]) * 1.0, level)
        return np.asarray(seen[self.nest.groups[:, level]] == 0)


@stored("multilevel.design")
@dataclass(frozen=True, eq=False)
class Design:
    """The design of the study, as the fitted table shows it."""

    levels: Ints
    """For each column, the outermost level within whose groups it is constant; else the depth."""
    visit_count: int
    """0 if the rows of a group are not visits."""
    schedule: Floats
    """The time of each visit. Empty if groups keep no common schedule: visits are then counted."""
    scheduled: Bools
    """The columns that the visit alone decides, such as its number."""
    many_subjects: bool = False
    """Whether there are enough to learn every covariance between visits."""

    @classmethod
    def of(cls, rows: Grouped) -> "Design":
        levels = np.array([_level(codes, rows.nest) for codes in rows.codes.T])
        levels[(levels == rows.depth) & _recorded_once(rows)] = rows.depth - 1
        unscheduled = np.zeros(len(levels), bool)
        subjects = rows.nest.counts[-1]
        times, counts = np.unique(rows.time[np.isfinite(rows.time)], return_counts=True)
        common = times[counts >= max(3, subjects / 20)]
        reached = min(int(np.sum(np.bincount(rows.positions) >= 3)), _MOST_VISITS)
        for count, schedule in (len(common), common), (reached, common[:0]):
            if not 2 <= count <= _MOST_VISITS or subjects < _FEWEST_SUBJECTS:
                continue
            design = cls(
                levels, count, schedule, unscheduled, subjects >= _SUBJECTS_A_VISIT * count
            )
            visits = design.visits(rows)
            if np.mean(placed := visits >= 0) >= _PLACED_SHARE:
                by_visit = Nest.of(visits[placed, None])
                decided = np.array([_level(own, by_visit) == 0 for own in rows.codes[placed].T])
                return replace(design, scheduled=decided & (levels == rows.depth))
        return cls(levels, 0, common[:0], unscheduled)

    def visits(self, rows: Grouped) -> Ints:
        """Each row's visit; -1 for a row off the schedule, or a second one at the same time."""
        visits = rows.positions
        placed = np.isfinite(rows.time) & (visits < self.visit_count)
        if len(self.schedule):
            visits = np.minimum(np.searchsorted(self.schedule, rows.time), self.visit_count - 1)
            placed = self.schedule[visits] == rows.time
        repeated = (rows.positions > 0) & (rows.time == np.roll(rows.time, 1))
        return np.where(placed & ~repeated, visits, -1)

    def spread(self, rows: Grouped) -> Grouped:
        """With the gaps of constant columns filled, in the groups that have a value."""
        codes = rows.codes.copy()
        for column in np.flatnonzero(self.levels < rows.depth):
            groups, own = rows.nest.groups[:, self.levels[column]], codes[:, column]
            if (gaps := np.isnan(own)).any():
                own[gaps] = commonest(own, groups)[groups[gaps]]
        return replace(rows, codes=codes)


def commonest(codes: Floats, groups: Ints) -> Floats:
    """For each group, its commonest code, or NaN. Both arguments are (rows,)."""
    seen, found = ~np.isnan(codes), np.full(groups.max() + 1, np.nan)
    values, ranks = np.unique(codes[seen], return_inverse=True)
    pairs, counts = np.unique(groups[seen] * len(values) + ranks, return_counts=True)
    owners, ranks = np.divmod(pairs, max(len(values), 1))
    order = np.lexsort((-counts, owners))
    best = order[np.diff(owners[order], prepend=-1) > 0]
    found[owners[best]] = values[ranks[best]]
    return found


def distinct_rows(cells: Bools) -> tuple[Bools, Ints]:
    """The distinct rows, and which of them each row is."""
    packed = np.ascontiguousarray(np.packbits(cells, axis=1))
    keys = packed.view(f"V{packed.shape[1]}").ravel()
    _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return cells[firsts], inverse


def groups_of(table: Table) -> Ints:
    groups = table.structure.groups
    return np.zeros((len(table.codes), 1), np.intp) if groups is None else groups


def times_of(table: Table) -> Floats:
    time = table.structure.time
    return np.full(len(table.codes), np.nan) if time is None else time


def with_fitted_rows(rows: Table, fitted: Table, visits: bool) -> tuple[Table, Ints]:
    """`rows`, then the fitted rows that they neither repeat nor, as the same visit, replace.

    Also returns, for each row of the result, its position in the fitted table, or -1.
    """
    count = len(rows.codes)
    groups = np.vstack([groups_of(rows), groups_of(fitted)])
    time = np.concatenate([times_of(rows), times_of(fitted)])
    codes = np.vstack([rows.codes, fitted.codes])
    content = np.column_stack([groups, time, codes])
    if count == len(fitted.codes):
        # Rules, or the user, may have filled or emptied cells since the fit.
        agree = ~(np.abs(content[:count] - content[count:]) > 0)
        compared = np.isfinite(rows.codes + fitted.codes).any(axis=1)
        if compared.any() and np.mean((same := agree.all(axis=1))[compared]) >= _SAME_TABLE:
            return rows, np.where(same, np.arange(count), -1)
    new, old = np.split(_ranks(content), [count])
    positions = np.full(len(codes), -1)
    positions[old] = np.arange(len(old))
    kept = ~np.isin(old, new)
    if visits:
        asked, held = np.split(_ranks(np.column_stack([groups, time])), [count])
        kept &= ~np.isin(held, asked) | (groups[count:, -1] < 0) | np.isnan(time[count:])
    chosen = np.append(np.ones(count, bool), kept)
    structure = Structure(time=time[chosen], groups=groups[chosen])
    joined = replace(rows, codes=codes[chosen], structure=structure)
    return joined, np.append(positions[new], np.flatnonzero(kept))


def _completed(groups: Ints) -> Ints:
    """A row of unknown group gets one of its own, and no group is left in two outer ones."""
    groups, inner = groups.astype(np.int64), np.arange(len(groups))
    for level in reversed(range(groups.shape[1])):
        groups[:, level] = np.where(groups[:, level] < 0, -1 - inner, groups[:, level])
        inner = np.unique(groups[:, level], return_inverse=True)[1]
    for level in range(1, groups.shape[1]):
        groups[:, level] = _ranks(groups[:, level - 1 : level + 1] * 1.0)
    return groups


def _ranks(content: Floats) -> Ints:
    """Numbers from 0 in the rows' lexical order, the same for equal rows."""
    content = np.where(np.isnan(content), np.inf, content)
    order = np.lexsort(content.T[::-1])
    ranks = np.zeros(len(content), np.intp)
    ranks[order[1:]] = np.cumsum((content[order[1:]] != content[order[:-1]]).any(axis=1))
    return ranks


def _level(codes: Floats, nest: Nest) -> int:
    """The outermost level at which agreement within groups is too complete to be luck."""
    seen = ~np.isnan(codes)
    shares = np.unique(codes[seen], return_counts=True)[1] / max(seen.sum(), 1)
    shares, alike = np.unique(shares, return_counts=True)
    for level, groups in enumerate(nest.groups.T):
        sizes, frequency = np.unique(np.bincount(groups[seen]), return_counts=True)
        sizes, frequency = sizes[sizes > 1], frequency[sizes > 1]
        agreeing = np.maximum(shares ** sizes[:, None] @ alike, 1e-300)
        varying = len(np.unique(groups[seen & (codes != commonest(codes, groups)[groups])]))
        if (
            -np.log(agreeing) @ frequency >= _LUCK
            and varying <= _SLIPS * (1 - agreeing) @ frequency
        ):
            return level
    return len(nest.counts)


def _recorded_once(rows: Grouped) -> Bools:
    """The columns that most groups have in one row, their first, and none in two: an entry form."""
    seen = np.isfinite(rows.codes)
    counts = rows.nest.sums(seen * 1.0)[np.bincount(rows.nest.leaves) > 1]
    late = (rows.positions > 0) & np.isfinite(rows.time)
    once = (counts.max(axis=0, initial=0) == 1) & (counts.sum(axis=0) > len(counts) / 2)
    return np.asarray(once & (seen[late].sum(axis=0) <= (1 - _PLACED_SHARE) * seen.sum(axis=0)))
