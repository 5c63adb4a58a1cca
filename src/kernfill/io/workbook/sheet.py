"""One worksheet of a workbook as a sheet."""

import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date, datetime
from functools import partial

import numpy as np
from python_calamine import CalamineWorkbook

from kernfill.arrays import Bools
from kernfill.data.column import Fill, Guess
from kernfill.data.labels import id_name
from kernfill.errors import InputError
from kernfill.io import limits
from kernfill.io.cells.distinct import Cells
from kernfill.io.cells.formats import habits_of
from kernfill.io.cells.reading import Reading, as_objects
from kernfill.io.grid import SAMPLE_COLUMNS, SAMPLE_ROWS, Grid
from kernfill.io.options import ReadOptions
from kernfill.io.sheet import File, SourceSheet, damage_reported
from kernfill.io.workbook.markup import Markup, Restyle, column_letters
from kernfill.io.workbook.package import Package, Worksheet
from kernfill.io.workbook.styles import Styles

_DATE_FORMAT, _DATE_AND_TIME_FORMAT = 14, 22  # built into every workbook
_DAMAGE = "workbook", "open it in a spreadsheet and save it again"


class UsedRange:
    """The used part of a worksheet, as arrays of shape (rows, columns). An empty cell is ""."""

    def __init__(self, source: str, package: Package, wanted: str | None) -> None:
        self.worksheet, self.markup, self.guesses = _chosen(source, package, wanted)
        rows, columns = self.markup.used_area
        if len(rows) * len(columns) > limits.MAX_WORKSHEET_CELLS:
            raise InputError(
                f"{source}: sheet {self.worksheet.name!r} reaches to {column_letters(columns[-1])}"
                f"{rows.stop}, past the limit of {limits.MAX_WORKSHEET_CELLS:,} cells; delete "
                "stray cells far from the table, or save it as CSV"
            )
        self.top, self.left = rows.start, columns.start
        self.values = values = np.full((len(rows), len(columns)), "", object)
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(package.data))
        if (read := workbook.get_sheet_by_name(self.worksheet.name)).start is not None:
            left = read.start[1] - self.left
            for row, cells in enumerate(read.to_python(), read.start[0] - self.top):
                values[row, left : left + len(cells)] = cells
        for row, column, text in self.markup.errors():
            values[row - self.top, column - self.left] = text
        self.formulas, self.covered = np.zeros((2, *values.shape), bool)
        for rows, columns in self.markup.formulas():
            self.formulas[self._within(rows, columns)] = True
        for rows, columns in self.markup.merged():  # which cover all their cells but the first
            self.covered[self._within(rows, columns)] = True
            self.covered[self._within(rows[:1], columns[:1])] = False
            first_column = values[self._within(rows, columns[:1])]
            first_column[1:] = first_column[:1]  # a label merged down several rows holds for each

    def _within(self, rows: range, columns: range) -> tuple[slice, ...]:
        spans = (rows, self.top), (columns, self.left)
        return tuple(slice(max(span.start - at, 0), max(span.stop - at, 0)) for span, at in spans)


def _chosen(
    source: str, package: Package, wanted: str | None
) -> tuple[Worksheet, Markup, list[Guess]]:
    """Unless one is `wanted`, the first visible worksheet that holds a table."""
    sheets = package.worksheets
    names = ", ".join(repr(sheet.name) for sheet in sheets)
    if wanted is not None:
        named = [sheet for sheet in sheets if sheet.name.lower().strip() == wanted.lower().strip()]
        numbered = [sheet for number, sheet in enumerate(sheets, 1) if str(number) == wanted]
        if not named + numbered:
            raise InputError(f"{source} has no sheet {wanted!r}: give --sheet one of {names}")
        sheets = (named + numbered)[:1]
    chosen = None
    for sheet in sorted(sheets, key=lambda sheet: sheet.hidden):
        markup = Markup(package.read(sheet.part))
        rows, columns = markup.used_area
        is_table = len(rows) > 1 and len(columns) > 1 and not (chosen and sheet.hidden)
        if is_table or (rows and chosen is None):
            chosen = sheet, markup
        if is_table:
            break
    if chosen is None:
        raise InputError(f"{source} is empty: it needs a header and at least one row")
    reason = f"it is the first of {names} to hold a table"
    guess = Guess(f"the sheet is {chosen[0].name!r}", reason, "--sheet", notable=True)
    return *chosen, [guess] * (len(sheets) > 1)


def read(file: File, options: ReadOptions, rows: int | None) -> Iterator[SourceSheet]:
    with damage_reported(file.name, *_DAMAGE):
        package = Package(file.name, file.stream.read())
        used = UsedRange(file.name, package, options.sheet)
    yield WorkbookSheet(file.name, package, used, options)


class WorkbookSheet(SourceSheet):
    def __init__(self, source: str, package: Package, used: UsedRange, options: ReadOptions):
        content = np.array([[_is_content(value) for value in row] for row in used.values.tolist()])

        def texts(row: int) -> list[str]:
            return [id_name(value) for value in used.values[row, :SAMPLE_COLUMNS]]

        grid = Grid(source, "row", lambda row: used.top + row + 1, texts, content.sum(axis=1) == 0)
        header, body, above = grid.head(options.header_line)
        end, below = grid.end(body, content.shape[1])
        if body >= end:
            raise InputError(
                f"{source} has a header in row {used.top + body} of sheet {used.worksheet.name!r} "
                "but no rows below it: check --sheet and --header-line"
            )
        filled = np.flatnonzero(content[body if header is None else header : end].any(axis=0))
        self._rows, self._columns = slice(body, end), range(filled[0], filled[-1] + 1)
        names = [
            str(number) if header is None else id_name(used.values[header, column])
            for number, column in enumerate(self._columns, 1)
        ]
        spacers = _spacers(content[self._rows], (used.formulas | used.covered)[self._rows])
        super().__init__(source, names, spacers, options)
        self._package, self._used, self.guesses = package, used, (*used.guesses, *above, *below)
        sample = used.values[self._rows][:SAMPLE_ROWS, :SAMPLE_COLUMNS].ravel()
        self.habits = habits_of(Cells.of(cell for cell in sample if isinstance(cell, str)), None)

    def place(self, row: int) -> str:
        return f"row {self._sheet_row(row) + 1}"

    def _sheet_row(self, row: int) -> int:
        return int(self._used.top + self._rows.start + row)

    def _cells(self, position: int) -> Cells:
        cells = Cells.of(self._used.values[self._rows, self._columns[position]].tolist())
        # A workbook holds every number as a float.
        originals = [
            int(value)
            if type(value) is float and value.is_integer() and abs(value) < 1e15
            else value
            for value in cells.originals
        ]
        return replace(cells, originals=originals, codes=np.where(self.blank_rows, -1, cells.codes))

    def _read(self, position: int) -> Reading:
        reading, at = super()._read(position), (self._rows, self._columns[position])
        free = ~(self._used.formulas[at] | self._used.covered[at])
        return replace(reading, column=replace(reading.column, gaps=reading.column.gaps & free))

    def _filled(self, fills: Sequence[Fill]) -> bytes:
        package, used = self._package, self._used
        values = [as_objects(fill, self.reading(fill.position)) for fill in fills]
        with damage_reported(self.source, *_DAMAGE):
            styles = Styles(None if package.styles is None else package.read(package.styles))
            cells: dict[int, dict[int, tuple[bytes, Restyle]]] = defaultdict(dict)
            for fill, new in zip(fills, values, strict=True):
                column = self._columns[fill.position]
                usual = self._usual_style(fill.position)
                for row, value in zip(fill.rows.tolist(), new, strict=True):
                    if not used.formulas[self._rows.start + row, column]:
                        cells[self._sheet_row(row)][used.left + column] = (
                            used.markup.content(value, package.counts_from_1904),
                            partial(_fill_style, styles, usual, value),
                        )
            parts = {used.worksheet.part: used.markup.patched(cells)}
            parts |= package.with_styles(styles.xml()) | package.with_recalculation()
            return package.rewritten(parts)

    def _usual_style(self, position: int) -> int | None:
        """The commonest among the first few values of the column."""
        rows = np.flatnonzero(~np.isnan(self.reading(position).column.values))[:9].tolist()
        column = self._used.left + self._columns[position]
        found = [self._used.markup.style_at(self._sheet_row(row), column) for row in rows]
        return max(found, key=found.count, default=None)


def _fill_style(styles: Styles, usual: int | None, value: object, own: int | None) -> int:
    """The gap's own look if it has one, with the number format of the column's values."""
    style = own or usual or 0
    number_format = styles.number_format(style if usual is None else usual)
    if isinstance(value, date) and not number_format:
        number_format = _DATE_AND_TIME_FORMAT if isinstance(value, datetime) else _DATE_FORMAT
    quoted = isinstance(value, str) and value.startswith(("=", "+", "-", "@"))
    return styles.highlighted(style, number_format, quoted)


def _is_content(value: object) -> bool:
    return not isinstance(value, str) or bool(value.strip())


def _spacers(content: Bools, derived: Bools) -> Bools:
    """Empty rows; and in a table of typed values, rows that only a dragged formula reaches."""
    if content.shape[1] == 1:
        return np.zeros(len(content), bool)
    typed = (content & ~derived).sum(axis=1)
    return np.asarray(typed == 0 if typed.max() > 1 else ~content.any(axis=1))
