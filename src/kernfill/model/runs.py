"""A fitted model together with the sheet that it is to fill."""

from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from kernfill.data.column import Fill, Guess, Sheet
from kernfill.data.layout import Listing
from kernfill.data.schema import Rows
from kernfill.io import ReadOptions
from kernfill.model.cells import CellsTable
from kernfill.model.relation import FittedRelation
from kernfill.model.stretches import stretch_notes
from kernfill.model.table import FittedTable
from kernfill.numerics.parallel import Resources

Fitted: TypeAlias = FittedTable | FittedRelation

_LONGEST_MISSING_TOKEN = 7


@dataclass(frozen=True, eq=False)
class TableRun:
    fitted: FittedTable
    sheet: Sheet
    rows: Rows

    def fills(self, resources: Resources) -> list[Fill]:
        return self.fitted.fills(self.sheet, self.rows, self.fitted.completed(self.rows, resources))

    def draws(self, count: int, resources: Resources) -> list[list[Fill]]:
        if not self.rows.wanted.any():
            return [[] for _ in range(count)]
        copies = self.fitted.draws(self.rows, count, resources)
        return [self.fitted.fills(self.sheet, self.rows, codes) for codes in copies]

    def cells(self, level: float, resources: Resources) -> CellsTable:
        return self.fitted.cells(self.rows, level, resources)

    def notes(self) -> list[Guess]:
        notes = self.fitted.schema.notes(self.sheet, self.rows)
        return notes + stretch_notes(self.fitted) if self.rows is self.fitted.rows else notes


@dataclass(frozen=True, eq=False)
class RelationRun:
    fitted: FittedRelation
    sheet: Sheet
    listing: Listing
    own: bool = False
    """Whether it is the sheet that the model was fitted on."""

    def fills(self, resources: Resources) -> list[Fill]:
        if not len(self.listing.blank):
            return []
        codes = self.fitted.decoded(self.listing.cells[self.listing.blank], resources)
        return self.fitted.layout.fills(self.listing, codes)

    def draws(self, count: int, resources: Resources) -> list[list[Fill]]:
        if not len(self.listing.blank):
            return [[] for _ in range(count)]
        copies = self.fitted.draws(self.listing.cells[self.listing.blank], count, resources)
        return [self.fitted.layout.fills(self.listing, codes) for codes in copies]

    def cells(self, level: float, resources: Resources) -> CellsTable:
        if self.own or self.fitted.observed.absent_zero:
            return self.fitted.own_cells(level, resources)
        return self.fitted.listed_cells(self.listing, level, resources)

    def notes(self) -> list[Guess]:
        return [note for note in self.fitted.notes if note.notable] if self.own else []


Run: TypeAlias = TableRun | RelationRun


def run_on(fitted: Fitted, sheet: Sheet, resources: Resources) -> Run:
    """For a sheet that the model was not fitted on. A relation's new entities are folded in."""
    if isinstance(fitted, FittedTable):
        return TableRun(fitted, sheet, fitted.schema.read(sheet))
    fitted = fitted.knowing(sheet, (), (), resources)
    listing = fitted.layout.listing(sheet)
    fitted.warn_of_unknown(listing, listing.blank)
    return RelationRun(fitted, sheet, listing)


def reading_for(fitted: Fitted, options: ReadOptions) -> ReadOptions:
    """Options under which a few new rows, too few to guess from, are read as the fitted ones."""
    if isinstance(fitted, FittedTable):
        codings = fitted.schema.codings
    else:
        layout = fitted.layout
        features = (c for sheets in layout.features for own in sheets for c in own.schema.codings)
        codings = (*layout.values.codings, *layout.context, *features)
    text = [coding for coding in codings if coding.holds == "text"]
    keep = [
        f"{coding.name}={label}"
        for coding in text
        for label in coding.labels or ()
        if isinstance(label, str) and len(label) <= _LONGEST_MISSING_TOKEN
    ]
    names = tuple(coding.name for coding in text)
    return replace(options, text_columns=options.text_columns + names, keep=(*options.keep, *keep))


def filled_count(fills: list[Fill]) -> int:
    return int(np.sum([len(fill.rows) for fill in fills]))
