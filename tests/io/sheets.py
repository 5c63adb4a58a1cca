"""Shorthands for the tests of the readers."""

from datetime import datetime, timedelta

import numpy as np

from kernfill.data.coding import objects
from kernfill.data.column import Fill
from kernfill.io import ReadOptions
from kernfill.io.sources import read_bytes


def read(data, **options):
    data = data.encode() if isinstance(data, str) else data
    return read_bytes("data", data, ReadOptions(**options))


def read_column(cells, separator="\t", **options):
    """A file whose second column, x, has these cells."""
    lines = [f"r{row}{separator}{cell}" for row, cell in enumerate(cells)]
    return read("\n".join([f"id{separator}x", *lines]), **{"header_line": 1, **options})


def fill_of(sheet, position, values, rows=None, holds=None):
    """One value for all the gaps, or a list with a value for each."""
    column = sheet.columns[position]
    rows = np.flatnonzero(column.gaps) if rows is None else np.array(rows)
    holds = holds or column.holds
    values = values if isinstance(values, list) else [values] * len(rows)
    array = objects(values) if holds == "text" else np.array(values, float)
    return Fill(position, rows, array, holds)


def first_values(sheet):
    """Fills that put each column's first finite value into all its gaps."""
    fills = []
    for position, column in enumerate(sheet.columns):
        known = column.values[np.isfinite(column.values)]
        if len(known):
            value = column.labels[int(known[0])] if column.holds == "text" else known[0]
            fills.append(fill_of(sheet, position, value))
    return fills


def contents(column):
    """Each cell: None for a gap, ... for one that is left alone, else its label or number."""
    return [
        None
        if gap
        else ...
        if np.isnan(value)
        else column.labels[int(value)]
        if column.holds == "text"
        else value
        for value, gap in zip(column.values.tolist(), column.gaps, strict=True)
    ]


def table(sheet):
    return {column.name: contents(column) for column in sheet.columns}


def notable(owner):
    return " ".join(f"{guess.finding} {guess.override}" for guess in owner.guesses if guess.notable)


def days(moment):
    return (datetime.fromisoformat(moment) - datetime(1970, 1, 1)) / timedelta(days=1)
