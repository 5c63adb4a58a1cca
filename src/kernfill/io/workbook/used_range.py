"""Choose a worksheet and the range in it that counts, and lay out its values."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from kernfill.arrays import Ints
from kernfill.data.column import Guess
from kernfill.errors import InputError
from kernfill.io import limits
from kernfill.io.grid import wanted_sheets
from kernfill.io.options import ReadOptions
from kernfill.io.workbook.markup import Markup, area, column_letters
from kernfill.io.workbook.package import Package, Worksheet

_FAR_ROWS, _FAR_COLUMNS = 1000, 100
"""No table has so many blank ones in a row on purpose. They are laid out as one."""
_STRAY_CELLS, _STRAY_SHARE = 3, 0.01
"""So few cells, far from all the others, are no part of the table."""


class UsedRange:
    """The cells that count, as arrays of shape (rows, columns). An empty cell is "".

    `rows` and `columns` are where they stand in the worksheet. `table` has the attributes of the
    range if that is formatted as a table, without whose totals it is laid out.
    """

    def __init__(self, source: str, package: Package, options: ReadOptions) -> None:
        self.worksheet, self.markup, self.guesses = _chosen(source, package, options.sheet)
        self.table = _own_table(package.tables(self.worksheet), options.header_line)
        self.rows, self.columns = self._table_range() if self.table else self._dense_range()
        if len(self.rows) * len(self.columns) > limits.MAX_WORKSHEET_CELLS:
            corner = f"{column_letters(int(self.columns[-1]))}{self.rows[-1] + 1}"
            raise InputError(
                f"{source}: sheet {self.worksheet.name!r} reaches to {corner}, past the limit of "
                f"{limits.MAX_WORKSHEET_CELLS:,} cells; delete stray cells far from the table, or "
                "save it as CSV"
            )
        self.stored = self.read(package, self.markup.xml)
        """As calamine reads them."""
        self.values = values = self.stored.copy()
        for row, column, text in self.markup.errors():
            values[self._within(range(row, row + 1), range(column, column + 1))] = text
        self.formulas, self.covered = np.zeros((2, *values.shape), bool)
        for rows, columns in self.markup.formulas():
            self.formulas[self._within(rows, columns)] = True
        for rows, columns in self.markup.merged():  # which cover all their cells but the first
            self.covered[self._within(rows, columns)] = True
            self.covered[self._within(rows[:1], columns[:1])] = False
            first_column = values[self._within(rows, columns[:1])]
            first_column[1:] = first_column[:1]  # a label merged down several rows holds for each

    def read(self, package: Package, xml: bytes) -> NDArray[np.object_]:
        """The values in this range of the worksheet, or of a filled copy of it."""
        wanted = self.rows, self.columns
        sides = zip((self.rows, self.columns), self.markup.occupied, strict=True)
        if any(max(used) - min(used) >= 2 * len(own) for own, used in sides):
            # calamine lays out the whole rectangle round the cells that it is given.
            rows, columns = (
                {at: n for n, at in enumerate(own)} for own in (self.rows, self.columns)
            )
            xml = self.markup.packed(xml, rows, columns)
            wanted = np.arange(len(rows)), np.arange(len(columns))
        values = np.full((len(self.rows), len(self.columns)), "", object)
        if (read := package.values(xml)).start is not None:
            found = np.array(read.to_python(), object)
            places = [own - first for own, first in zip(wanted, read.start, strict=True)]
            inside = [
                (own >= 0) & (own < size) for own, size in zip(places, found.shape, strict=True)
            ]
            values[np.ix_(*inside)] = found[np.ix_(places[0][inside[0]], places[1][inside[1]])]
        return values

    def _table_range(self) -> tuple[Ints, Ints]:
        rows, columns = area(self.table["ref"].encode())
        totals, used = int(self.table.get("totalsRowCount", 0)), self.markup.occupied
        finding = f"the table is {self.table['ref']}" + " without its row of totals" * totals
        beyond = any(set(own) - set(span) for own, span in zip(used, (rows, columns), strict=True))
        reason = "that range is formatted as a table"
        self.guesses.append(Guess(finding, reason, notable=beyond or totals > 0))
        inside = [row for row in used[0] if row in rows[: len(rows) - totals]]
        return _laid_out([rows.start, *inside], _FAR_ROWS), np.array(columns)

    def _dense_range(self) -> tuple[Ints, Ints]:
        rows, columns = self.markup.occupied
        strays = _strays(rows, _FAR_ROWS), _strays(columns, _FAR_COLUMNS)
        places = [f"row {row + 1}" for row in strays[0]]
        places += [f"column {column_letters(column)}" for column in strays[1]]
        if places:
            finding = f"what stands in {', '.join(places[:3])} is left as it is"
            self.guesses.append(Guess(finding, "it is far from the table", notable=True))
        return (
            _laid_out(list(rows.keys() - strays[0]), _FAR_ROWS),
            _laid_out(list(columns.keys() - strays[1]), _FAR_COLUMNS),
        )

    def _within(self, rows: range, columns: range) -> tuple[slice, ...]:
        spans = (rows, self.rows), (columns, self.columns)
        return tuple(slice(*own.searchsorted((span.start, span.stop))) for span, own in spans)


def _own_table(tables: list[dict[str, str]], header_line: int | None) -> dict[str, str]:
    """The largest range that is formatted as a table, or the one whose header the user named."""
    areas = [area(table["ref"].encode()) for table in tables]
    sizes = {
        at: len(rows) * len(columns)
        for at, (rows, columns) in enumerate(areas)
        if header_line in (None, rows.start + 1)
    }
    return tables[max(sizes, key=sizes.__getitem__)] if sizes else {}


def _clusters(used: list[int], far: int) -> list[Ints]:
    ordered = np.unique(used)
    return np.split(ordered, np.flatnonzero(np.diff(ordered) > far) + 1)


def _strays(cells: Counter[int], far: int) -> list[int]:
    """The rows, or the columns, whose few cells lie far from the others."""
    clusters = [own.tolist() for own in _clusters(list(cells), far)]
    sizes = [sum(map(cells.__getitem__, own)) for own in clusters]
    few = min(max(_STRAY_CELLS, _STRAY_SHARE * max(sizes)), max(sizes) - 1)
    return [at for own, size in zip(clusters, sizes, strict=True) if size <= few for at in own]


def _laid_out(used: list[int], far: int) -> Ints:
    """These rows or columns and the blank ones between, of which one stands for a far stretch."""
    return np.concatenate([np.arange(own[0], own[-1] + 2) for own in _clusters(used, far)])[:-1]


def _chosen(
    source: str, package: Package, wanted: str | None
) -> tuple[Worksheet, Markup, list[Guess]]:
    """Unless one is `wanted`, the first visible worksheet that holds a table."""
    titles = wanted_sheets(source, [sheet.name for sheet in package.worksheets], wanted)
    sheets = [sheet for sheet in package.worksheets if sheet.name in titles]
    chosen = None
    for sheet in sorted(sheets, key=lambda sheet: sheet.hidden):
        markup = Markup(package.read(sheet.part))
        rows, columns = markup.occupied
        is_table = len(rows) > 1 and len(columns) > 1 and not (chosen and sheet.hidden)
        if is_table or (rows and chosen is None):
            chosen = sheet, markup
        if is_table:
            break
    if chosen is None:
        raise InputError(f"{source} is empty: it needs a header and at least one row")
    reason = f"it is the first of {', '.join(map(repr, titles))} to hold a table"
    guess = Guess(f"the sheet is {chosen[0].name!r}", reason, "--sheet", notable=True)
    return *chosen, [guess] * (len(sheets) > 1)
