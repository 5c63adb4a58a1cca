"""A long file seen as a table: a row for each combination of some keys, a column a variable."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.data.coding import objects
from kernfill.data.column import Column, Fill, Ids, Limits, Sheet
from kernfill.data.declared import position_of
from kernfill.data.indices import cell_numbers
from kernfill.data.labels import name_words
from kernfill.data.layout import Roster, key_ids
from kernfill.data.views import PlainSheet
from kernfill.io import ReadOptions, read_sheet
from kernfill.storable import stored

_VARIABLE = re.compile(
    r"\b(variable|var|indicator|measure|measurement|metric|parameter|param|test|analyte|assay"
    r"|quantity|pollutant|attribute|feature|element|vital|lab|key|name)( ?(name|code|cd|type|id))?$"
)
_MOST_VARIABLES, _MOST_UNNAMED_VARIABLES = 500, 30
_FEWEST_CELLS = 5
"""Of a variable, to judge its scale by."""
_OTHER_SCALE, _CLEARLY_OTHER_SCALE = 3.0, 30.0
"""Ratios of spreads: for a key named like a variable, and for any other key or for columns."""


@stored("pivot")
@dataclass(frozen=True, eq=False)
class Pivot:
    row_keys: tuple[str, ...]
    variable: str | None
    """The key that names a column. Without one, the columns are the value columns."""
    variables: Roster
    values: tuple[str, ...]

    @property
    def names(self) -> list[str]:
        """Of the wide columns: for each value column, one for each variable."""
        if self.variable is None:
            return list(self.values)
        prefixes = [f"{value} " for value in self.values] if self.values[1:] else [""]
        return [prefix + name for prefix in prefixes for name in self.variables.names]


class PivotedSheet(PlainSheet):
    """The row keys, then the wide columns. Where `long` has only keys, its cells are gaps."""

    def __init__(self, long: Sheet, pivot: Pivot, options: ReadOptions, keys_only: bool = False):
        self.long, self._pivot, self._options = long, pivot, options
        self._keys = [position_of(long, key, "--keys") for key in pivot.row_keys]
        ids, listed = key_ids(long, pivot.row_keys), np.flatnonzero(~long.blank_rows)
        # The hour that comes twice at a clock change has one name, but two instants.
        parts = [own.codes[listed] for own in ids] + [
            np.unique(long.instants(at)[listed], return_inverse=True)[1]
            for at in self._keys
            if long.columns[at].holds == "date"
        ]
        numbers = cell_numbers(np.column_stack(parts), tuple(int(own.max()) + 1 for own in parts))
        _, first, rows = np.unique(numbers, return_index=True, return_inverse=True)
        self._first = listed[first]
        self.row_of, self.variable_of = np.full((2, len(long.blank_rows)), -1)
        """For each long row, its wide row and its variable; -1 for one that the fit never saw."""
        self.row_of[listed] = rows
        self.variable_of[listed] = (
            pivot.variables.find(key_ids(long, [pivot.variable])[0])[listed]
            if pivot.variable
            else 0
        )
        by_variable = np.argsort(self.variable_of, kind="stable")
        starts = np.searchsorted(self.variable_of[by_variable], np.arange(self._count + 1))
        self._rows = np.split(by_variable, starts)[1:-1]
        self._texts: dict[int, Sheet] = {}
        keys = {at: replace(own, codes=own.codes[self._first]) for at, own in enumerate(ids)}
        columns = [self._key(long.columns[own], keys[at]) for at, own in enumerate(self._keys)]
        for at, name in enumerate(pivot.names):
            column = self._asked(name, at) if keys_only else self._column(at)
            columns.append(replace(column, name=name))
        super().__init__(long.source, columns, keys, self._write, long.guesses)

    @property
    def _count(self) -> int:
        return len(self._pivot.variables.names) if self._pivot.variable else 1

    def sources(self) -> Ints:
        """(wide rows, variables): the long row of each cell, or -1."""
        found = np.full((len(self._first), self._count), -1, dtype=np.int32)
        for at, rows in enumerate(self._rows):
            found[self.row_of[rows], at] = rows
        return found

    def instants(self, position: int) -> Floats:
        if position < len(self._keys) and self.long.columns[self._keys[position]].holds == "date":
            return self.long.instants(self._keys[position])[self._first]
        return self.columns[position].values

    def place(self, row: int) -> str:
        return self.long.place(int(self._first[row]))

    def unpivoted(self, fills: Sequence[Fill]) -> list[Fill]:
        """The same fills, addressed to the long sheet. A repeat of an observed cell copies it."""
        by_column = {fill.position - len(self._keys): fill for fill in fills}
        found: dict[int, list[Fill]] = {}
        for at in range(len(self._pivot.names)):
            position, rows = self._source(at)
            long, wide = self.long.columns[position], self.columns[len(self._keys) + at]
            rows, cells, holds = rows[long.gaps[rows]], wide.values.copy(), long.holds
            filled = np.isfinite(cells)
            if fill := by_column.get(at):
                filled[fill.rows], holds = True, fill.holds if holds == "nothing" else holds
            values: Any = cells
            if at in self._texts:
                own = [replace(fill, position=0)] if fill else []
                values = objects([str(cell) for cell in self._texts[at].filled(own)[:, 0]])
            elif fill:
                values = cells.astype(fill.values.dtype)
                values[fill.rows] = fill.values
            if len(rows := rows[filled[self.row_of[rows]]]):
                found.setdefault(position, []).append(
                    Fill(position, rows, values[self.row_of[rows]], holds)
                )
        return [_joined(pieces) for pieces in found.values()]

    def _write(self, fills: Sequence[Fill]) -> Any:
        return self.long.filled(self.unpivoted(fills))

    def _source(self, at: int) -> tuple[int, Ints]:
        value, variable = divmod(at, self._count)
        return position_of(self.long, self._pivot.values[value], "--value"), self._rows[variable]

    def _key(self, column: Column, ids: Ids) -> Column:
        if column.holds == "nothing":  # a matrix's ids, which have not been read as values
            cells = objects(ids.originals)[ids.codes, None]
            return replace(read_sheet(cells, self._options).columns[0], name=column.name)
        gaps = np.zeros(len(self._first), dtype=bool)
        return replace(column, values=column.values[self._first], gaps=gaps, limits=None)

    def _asked(self, name: str, at: int) -> Column:
        gaps = np.zeros(len(self._first), dtype=bool)
        gaps[self.row_of[self._rows[at % self._count]]] = True
        return Column(name, "nothing", np.full(len(gaps), np.nan), gaps)

    def _column(self, at: int) -> Column:
        position, rows = self._source(at)
        long, size = self.long.columns[position], len(self._first)
        seen = rows[np.isfinite(long.values[rows])]
        values, gaps = np.full(size, np.nan), np.zeros(size, dtype=bool)
        values[self.row_of[seen]] = long.values[seen]
        gaps[self.row_of[rows[long.gaps[rows]]]] = True
        gaps &= np.isnan(values)
        if long.holds == "text":
            # One column of text may hold numbers for some variables, and labels for others.
            cells = objects((*long.labels, None))[np.nan_to_num(values, nan=-1).astype(np.intp)]
            self._texts[at] = read_sheet(cells[:, None], self._options)
            return replace(self._texts[at].columns[0], gaps=gaps)
        if (
            long.holds == "number"
            and (counts := np.bincount(self.row_of[seen], minlength=size)).max() > 1
        ):
            np.divide(
                np.bincount(self.row_of[seen], long.values[seen], size),
                counts,
                values,
                where=counts > 1,
            )
        limits = long.limits
        if limits is not None:
            own = np.flatnonzero(np.isin(limits.rows, rows))
            places, first = np.unique(self.row_of[limits.rows[own]], return_index=True)
            own, places = own[first][np.isnan(values[places])], places[np.isnan(values[places])]
            limits = Limits(places, limits.low[own], limits.high[own]) if len(own) else None
        holds = long.holds if len(seen) else "nothing"
        step = _own_step(long.values[seen], long.step) if holds == "number" else long.step
        return replace(
            long, holds=holds, values=values, gaps=gaps, step=step, limits=limits, guesses=()
        )


def variable_key(long: Sheet, keys: Sequence[str], value: str, named_only: bool) -> str | None:
    """The key whose entities are variables: those whose values lie on scales of their own."""
    column = long.columns[position_of(long, value, "--value")]
    for key in sorted(keys, key=lambda key: not _VARIABLE.search(name_words(key))):
        named, ids = (
            bool(_VARIABLE.search(name_words(key))),
            long.ids(position_of(long, key, "--keys")),
        )
        # These two are what reshaping tools call it, but also what a catalogue calls its items.
        surely = named and bool(_VARIABLE.search(re.sub(r" ?(name|key)$", "", name_words(key))))
        most = _MOST_VARIABLES if surely else _MOST_UNNAMED_VARIABLES * (named or not named_only)
        if not 2 <= len(ids.names) <= most or column.holds not in ("number", "text"):
            continue
        if not named and long.columns[position_of(long, key, "")].holds != "text":
            continue
        groups = [column.values[ids.codes == at] for at in range(len(ids.names))]
        if column.holds == "text":
            if named and _mix_numbers_and_labels(column):
                return key
        elif differ_in_scale(groups, named):
            return key
    return None


def differ_in_scale(samples: Sequence[Floats], suspected: bool = False) -> bool:
    seen = [own[np.isfinite(own)] for own in samples]
    ends = np.array([np.quantile(own, [0.05, 0.95]) for own in seen if len(own) >= _FEWEST_CELLS])
    spreads = np.ptp(ends.reshape(-1, 2), axis=1)
    if np.count_nonzero(spreads) < 2:
        return False
    ratio = spreads.max() / spreads[spreads > 0].min()
    apart = ends[:, 0].max() > ends[:, 1].min()
    return bool(ratio > _CLEARLY_OTHER_SCALE or (suspected and (ratio > _OTHER_SCALE or apart)))


def _mix_numbers_and_labels(column: Column) -> bool:
    numbers = sum(bool(re.fullmatch(r"[-+<>]?[\d.,]+", str(own).strip())) for own in column.labels)
    return numbers > max(len(column.labels) / 2, _FEWEST_CELLS)


def _own_step(values: Floats, finest: float | None) -> float | None:
    """A variable's own decimals, where the long column has those of the most precise one."""
    for digits in range(round(-np.log10(finest)) if finest and finest < 1 else 0):
        if np.array_equal(np.round(values, digits), values):
            return 10.0**-digits
    return finest


def _joined(fills: Sequence[Fill]) -> Fill:
    rows = np.concatenate([fill.rows for fill in fills])
    values, order = np.concatenate([fill.values for fill in fills]), np.argsort(rows)
    return replace(fills[0], rows=rows[order], values=values[order])
