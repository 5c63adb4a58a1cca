"""How an input was read, column by column, for `inspect` and the report."""

from dataclasses import dataclass, replace

import numpy as np

from kernfill.arrays import Floats
from kernfill.data.coding import Coding
from kernfill.data.column import Column, Guess, Sheet
from kernfill.data.guessing import LeftOut
from kernfill.data.layout import Layout, Listing
from kernfill.data.observations import Entities, Observations
from kernfill.data.schema import Schema
from kernfill.errors import counted


@dataclass(frozen=True)
class ColumnReading:
    name: str
    kind: str
    observed: int
    gaps: int
    guesses: tuple[Guess, ...]

    @classmethod
    def of(
        cls, own: Coding | LeftOut, role: str = "", values: Floats | None = None, gaps: int = 0
    ) -> "ColumnReading":
        guesses = (
            own.guesses
            if isinstance(own, Coding)
            else (Guess("left out", own.reason, own.override),)
        )
        kind = role + (guesses[0].finding if guesses else "binary")
        observed = 0 if values is None else int(np.count_nonzero(~np.isnan(values)))
        return cls(own.name, kind, observed, gaps, guesses)


def table_readings(sheet: Sheet, schema: Schema) -> list[ColumnReading]:
    return [_reading(sheet.columns[at], own) for at, own in schema.matched(sheet)]


def relation_readings(
    layout: Layout, listing: Listing, observed: Observations
) -> list[ColumnReading]:
    view, rows = listing.sheet, int(np.count_nonzero(~listing.sheet.blank_rows))
    readings = [
        ColumnReading(key, f"key: {counted(size, 'id')}", rows, 0, ())
        for key, size in zip(layout.keys, observed.shape, strict=True)
    ]
    values = zip(listing.value_positions, layout.values.codings, strict=False)
    readings += [_reading(view.columns[position], coding) for position, coding in values]
    for coding in layout.context:
        if coding.name in view.names:
            readings.append(
                _reading(view.columns[view.names.index(coding.name)], coding, "context, ")
            )
    for entities, sheets in zip(observed.entity_sets, layout.features, strict=True):
        columns = [column for own in sheets for column in own.schema.columns[1:]]
        readings += [_feature_reading(entities, column) for column in columns]
    return readings


def _feature_reading(entities: Entities, own: Coding | LeftOut) -> ColumnReading:
    role = f"feature of {entities.name}, "
    if own.name in entities.strings:
        gaps = entities.strings[own.name].count(None)
        return ColumnReading(own.name, role + "string", len(entities) - gaps, gaps, ())
    if isinstance(own, LeftOut) or entities.features is None:
        return ColumnReading.of(own, role)
    codes = entities.features.codes[:, entities.features.names.index(own.name)]
    return ColumnReading.of(own, role, codes, int(np.isnan(codes).sum()))


def _reading(column: Column, own: Coding | LeftOut, role: str = "") -> ColumnReading:
    reading = ColumnReading.of(own, role, column.values, int(np.count_nonzero(column.gaps)))
    return replace(reading, guesses=reading.guesses + column.guesses)
