"""The imputer of a long file that is filled as a table: a series, or variables of several kinds."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from kernfill.arrays import Ints
from kernfill.data.building import axis_of
from kernfill.data.coding import objects
from kernfill.data.column import Fill, Guess, Sheet
from kernfill.data.declared import position_of
from kernfill.data.indices import positions_among
from kernfill.data.layout import PART_KEY, Roster, long_view
from kernfill.data.outages import absent_rows
from kernfill.data.role_guessing import sites_of
from kernfill.data.roles import nested
from kernfill.data.schema import Rows, Schema
from kernfill.data.views import MeltedSheet
from kernfill.errors import InputError, counted
from kernfill.io import ReadOptions, read_sheet
from kernfill.io.adapters import matrix_sheet
from kernfill.model.cells import Answers, CellsTable, joined, keyed
from kernfill.model.imputer import Run, Sides, as_sheet, column_guesses
from kernfill.model.pivot import Pivot, PivotedSheet
from kernfill.model.table import TableImputer
from kernfill.model.top import chosen_entities
from kernfill.numerics.parallel import Resources
from kernfill.storable import stored

_MOST_RANKED_CELLS = 5_000_000


@stored("pivoted-rows")
@dataclass(frozen=True, eq=False, kw_only=True)
class PivotedRows(Rows):
    rosters: tuple[Roster, ...]
    index: Ints
    """(rows, row keys): positions in the rosters."""
    sources: Ints
    """(rows, variables): the long row of each cell, or -1."""

    @classmethod
    def of(cls, wide: PivotedSheet, schema: Schema) -> "PivotedRows":
        ids = list(wide.keys.values())
        rosters = tuple(Roster(own.names, own.originals) for own in ids)
        index = np.column_stack([own.codes for own in ids])
        return cls(**vars(schema.read(wide)), rosters=rosters, index=index, sources=wide.sources())

    def merged(self, more: "PivotedRows", wide: PivotedSheet) -> tuple["PivotedRows", Ints]:
        """These rows and cells, then those that only `more` has; and where its rows went."""
        rosters = tuple(own.with_ids([wide.ids(at)]) for at, own in enumerate(self.rosters))
        index = np.column_stack([own.find(wide.ids(at)) for at, own in enumerate(rosters)])
        places = positions_among(self.index, index, tuple(len(own.names) for own in rosters))
        new = places < 0
        places[new] = len(self.index) + np.arange(new.sum())
        codes = np.vstack([self.codes, more.codes[new]])
        codes[places] = np.where(np.isnan(codes[places]), more.codes, codes[places])
        grown = replace(
            self,
            codes=codes,
            wanted=np.vstack([self.wanted, more.wanted[new] & False]) & np.isnan(codes),
            structure=self.structure.stacked(more.structure[new]),
            order=self.order and more.order and self.order.stacked(more.order[new]),
            rosters=rosters,
            index=np.vstack([self.index, index[new]]),
            sources=np.vstack([self.sources, np.full_like(more.sources[new], -1)]),
        )
        return grown, places


@stored("imputer.long")
@dataclass(frozen=True, eq=False)
class LongImputer(TableImputer):
    rows: PivotedRows
    pivot: Pivot
    named_keys: tuple[str, ...] = ()
    """As the user gave them. Without any, it was given as a table, and answers as one."""
    matrix: bool = False
    ignored: tuple[str, ...] = ()
    conventions: tuple[str, ...] = ()

    @property
    def keys(self) -> Sequence[str]:
        return self.named_keys or super().keys

    def read(self, data: Any, options: ReadOptions) -> Sheet:
        return matrix_sheet(data, options, self.keys) if self.matrix else as_sheet(data, options)

    def reading(self, options: ReadOptions, more: Sequence[Any] = ()) -> ReadOptions:
        return options

    def wide(self, sheet: Sheet, keys_only: bool = False) -> PivotedSheet:
        if self.matrix and not keys_only:
            sheet = long_view(sheet, "matrix", self.keys, self.pivot.values, self.ignored)
        options = super().reading(ReadOptions(conventions=self.conventions))
        return PivotedSheet(sheet, self.pivot, options, keys_only)

    def pivoted_run(self, sheet: Sheet, wide: PivotedSheet, rows: PivotedRows) -> Run:
        positions = [position_of(wide.long, name, "--value") for name in self.pivot.values]
        guesses = column_guesses(wide.long, positions) + self._unknown(wide)
        return Run(self, sheet, rows, guesses, rows is self.rows, wide)

    def applied(self, sheet: Sheet, resources: Resources) -> Run:
        wide = self.wide(sheet)
        return self.pivoted_run(sheet, wide, PivotedRows.of(wide, self.schema))

    def with_absent_rows(self, sheet: Sheet) -> Sheet:
        time, variable = self._time("--add-rows"), self.pivot.variable
        series = [key for key in self.pivot.row_keys if key not in time.names]
        series += [variable] if variable and not self.matrix else []
        return sheet.with_rows(absent_rows(sheet, time, series, ()))

    def _written(self, sheet: Sheet, rows: Rows, codes: Any) -> list[Fill]:
        assert isinstance(sheet, PivotedSheet)
        fills = sheet.unpivoted(super()._written(sheet, rows, codes))
        return sheet.long.unmelted(fills) if isinstance(sheet.long, MeltedSheet) else fills

    def _cell(self, rows: Rows, columns: Ints) -> tuple[Ints, Ints]:
        """The value column and the variable of each of these modelled columns."""
        wide = np.array(rows.positions, dtype=np.intp)[columns] - len(self.pivot.row_keys)
        return np.divmod(wide, self.rows.sources.shape[1])

    def _order(self, rows: Rows, places: Ints, columns: Ints) -> Ints:
        assert isinstance(rows, PivotedRows)
        value, variable = self._cell(rows, columns)
        return rows.sources[places, variable].astype(np.int64) * len(self.pivot.values) + value

    def _named(self, rows: Rows, cells: CellsTable, places: Ints, columns: Ints) -> CellsTable:
        assert isinstance(rows, PivotedRows)
        pivot, (value, variable) = self.pivot, self._cell(rows, columns)
        part = {PART_KEY: objects(pivot.values)[value]}
        if not self.named_keys:
            return {"row": rows.sources[places, variable] + 1, **part, **cells}
        found = {pivot.variable: objects(pivot.variables.originals or (None,))[variable]}
        for key, roster, index in zip(pivot.row_keys, rows.rosters, rows.index.T, strict=True):
            found[key] = objects(roster.originals)[index[places]]
        keys = {key: found[key] for key in self.named_keys}
        return keyed(keys, {**part, **cells} if pivot.values[1:] else cells)

    def queried(
        self, sheet: Sheet, level: float, resources: Resources
    ) -> tuple[CellsTable, list[Guess]]:
        """Each row of keys, given the fitted data. An observed cell is answered by its value."""
        if not self.named_keys:
            return super().queried(sheet, level, resources)
        wide = self.wide(sheet, keys_only=True)
        asked = PivotedRows.of(wide, self.schema)
        rows, places = self.rows.merged(asked, wide)
        wanted = np.zeros_like(rows.wanted)
        wanted[places] = asked.wanted
        codes = self.inputs(rows, resources).codes
        rows = replace(rows, codes=codes, wanted=wanted & np.isnan(codes), limits={})
        tables, numbers = [Answers.blank(np.zeros(1, int)).shown(self.codings[0])], [np.array([-1])]
        found = self.decoder(rows, resources).answers(level)
        for at, (coding, answers) in enumerate(zip(self.codings, found, strict=True)):
            seen = np.flatnonzero(wanted[:, at] & ~rows.wanted[:, at])
            for own in (answers, Answers.certain(seen, codes[seen, at], coding.space)):
                tables.append(own.shown(coding))
                numbers.append(own.places * len(wide.names) + rows.positions[at])
        listed = np.flatnonzero(~sheet.blank_rows)
        row, value = np.divmod(
            np.arange(len(listed) * len(self.pivot.values)), len(self.pivot.values)
        )
        row = listed[row]
        column = len(self.pivot.row_keys) + value * asked.sources.shape[1] + wide.variable_of[row]
        sought = np.where(
            wide.variable_of[row] < 0, -1, places[wide.row_of[row]] * len(wide.names) + column
        )
        order = positions_among(
            np.concatenate(numbers)[:, None],
            sought[:, None],
            (wanted.size + len(wanted) * len(wide.names),),
        )
        cells = joined(tables, np.maximum(order, 0))
        ids = {key: sheet.ids(position_of(sheet, key, "--keys")) for key in self.named_keys}
        keys = {key: objects(own.originals)[own.codes[row]] for key, own in ids.items()}
        part = {PART_KEY: objects(self.pivot.values)[value]} if self.pivot.values[1:] else {}
        return keyed(keys, {**part, **cells}), self._unknown(wide)

    def knowing(
        self, known: Sheet | None, features: Sides, similarities: Sides, resources: Resources
    ) -> Self:
        roles, rows = self.schema.roles, self.rows
        if not self.named_keys or similarities or (features and not roles.sites):
            raise InputError(
                "this model was fitted without that side information: leave it out, or fit again"
            )
        for _, side in features:
            roles = replace(roles, sites={**sites_of(side, ())[0], **(roles.sites or {})})
        schema = replace(self.schema, roles=roles)
        if known is not None:
            wide = self.wide(known)
            rows = rows.merged(PivotedRows.of(wide, schema), wide)[0]
            levels = zip(roles.members, nested(wide, roles.groups), strict=True)
            members = tuple((*old, *sorted(set(new) - set(old))) for old, (new, _) in levels)
            schema = replace(schema, roles=replace(roles, members=members))
        return replace(self, schema=schema, rows=rows)

    def top(
        self, count: int, per: str, ids: Sequence[str] | None, level: float, resources: Resources
    ) -> Iterator[CellsTable]:
        import pandas as pd

        pivot, rows = self.pivot, self.rows
        axis = axis_of(self.named_keys, per, "--per")
        rosters = dict(zip(pivot.row_keys, rows.rosters, strict=True))
        every = [rosters.get(key, pivot.variables).originals for key in self.named_keys]
        chosen = chosen_entities(rosters.get(self.named_keys[axis], pivot.variables), per, ids)
        every[axis] = tuple(every[axis][at] for at in chosen)
        if pivot.values[1:] or math.prod(map(len, every)) > _MOST_RANKED_CELLS:
            raise InputError(
                "these cells are too many to rank, or have several values: predict some"
            )
        frame = pd.DataFrame(itertools.product(*every), columns=list(self.named_keys))
        options = ReadOptions(conventions=self.conventions)
        cells = self.queried(read_sheet(frame, options), level, resources)[0]
        merit = pd.to_numeric(pd.Series(cells["mean"]), errors="coerce")
        merit = merit[merit.notna() & (cells["source"] != "observed")]
        ranked = frame.iloc[:, axis][merit.sort_values(ascending=False, kind="stable").index]
        best = ranked.groupby(ranked).head(count)
        entities = pd.Index(every[axis]).get_indexer(best)
        yield joined([cells], best.index.to_numpy()[np.argsort(entities, kind="stable")])

    def _unknown(self, wide: PivotedSheet) -> list[Guess]:
        if not (count := int(np.sum((wide.variable_of < 0) & ~wide.long.blank_rows))):
            return []
        finding = f"{counted(count, 'cell')} of a new {self.pivot.variable} were not used or filled"
        return [Guess(finding, "the fit never saw it", "fit again", notable=True)]
