"""One worksheet of a workbook as a sheet."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from functools import partial
from itertools import takewhile
from typing import Any, Self

import numpy as np

from kernfill.arrays import Bools, Ints
from kernfill.data.column import Fill, Guess
from kernfill.data.labels import id_name
from kernfill.errors import InputError, counted
from kernfill.io import check
from kernfill.io.cells.distinct import Cells
from kernfill.io.cells.formats import habits_of
from kernfill.io.cells.reading import Reading, as_objects
from kernfill.io.grid import SAMPLE_COLUMNS, SAMPLE_ROWS, Grid, blank_rows_note
from kernfill.io.options import ReadOptions
from kernfill.io.sheet import File, SourceSheet, damage_reported
from kernfill.io.workbook.markup import Restyle, column_letters, serial, well_formed
from kernfill.io.workbook.package import Package
from kernfill.io.workbook.styles import Styles
from kernfill.io.workbook.used_range import UsedRange

_DATE_FORMAT, _DATE_AND_TIME_FORMAT = 14, 22  # built into every workbook
_types = np.frompyfunc(type, 1, 1)
_MOST_TOTALS = 5
"""More rows than this that each sum up the rows above are a running total."""
_DAMAGE = "workbook", "open it in a spreadsheet and save it again"


def read(file: File, options: ReadOptions, rows: int | None) -> Iterator[SourceSheet]:
    with damage_reported(file.name, *_DAMAGE):
        package = Package(file.name, file.stream.read())
        package.check_parts()
        used = UsedRange(file.name, package, options)
    yield WorkbookSheet(file.name, package, used, options)


class WorkbookSheet(SourceSheet):
    def __init__(self, source: str, package: Package, used: UsedRange, options: ReadOptions):
        content = used.values != ""
        content[content] = [_is_content(value) for value in used.values[content].tolist()]
        header, body, end, guesses = _bounds(source, used, content, options.header_line)
        if body >= end:
            raise InputError(
                f"{source} has a header in row {used.rows[max(body - 1, 0)] + 1} of sheet "
                f"{used.worksheet.name!r} but no rows below it: check --sheet and --header-line"
            )
        filled = np.flatnonzero(content[body if header is None else header : end].any(axis=0))
        self._rows, self._columns = slice(body, end), range(filled[0], filled[-1] + 1)
        names = [
            str(number) if header is None else id_name(used.values[header, column])
            for number, column in enumerate(self._columns, 1)
        ]
        spacers = _spacers(content[self._rows], (used.formulas | used.covered)[self._rows])
        super().__init__(source, names, spacers, options)
        self._package, self._used, self.guesses = package, used, (*used.guesses, *guesses)
        if spacers.any():
            self.guesses += (blank_rows_note(self.place(int(np.argmax(spacers)))),)
        for position, name in enumerate(names):
            if count := int(self._uncomputed(position).sum()):
                finding = f"{name}: {counted(count, 'formula')} stayed out of the fit"
                reason = "their results were never computed: open the workbook, and save it"
                self.guesses += (Guess(finding, reason, notable=True),)
        sample = used.values[self._rows][:SAMPLE_ROWS, :SAMPLE_COLUMNS].ravel()
        self.habits = habits_of(Cells.of(cell for cell in sample if isinstance(cell, str)), None)

    def place(self, row: int) -> str:
        return f"row {self._sheet_row(row) + 1}"

    def _sheet_row(self, row: int) -> int:
        return int(self._used.rows[self._rows.start + row])

    def row_numbers(self, rows: Ints) -> Ints:
        places = self._used.rows[self._rows]
        return np.asarray(places[rows] - places[0] + 1)

    def _cells(self, position: int) -> Cells:
        cells = Cells.of(self._used.values[self._rows, self._columns[position]].tolist())
        # A workbook holds every number as a float.
        originals = [
            int(value)
            if type(value) is float and value.is_integer() and abs(value) < 1e15
            else value
            for value in cells.originals
        ]
        originals = _with_durations(originals, self._package.counts_from_1904)
        alone = self.blank_rows | self._uncomputed(position)
        return replace(cells, originals=originals, codes=np.where(alone, -1, cells.codes))

    def _uncomputed(self, position: int) -> Bools:
        """The column's formulas, if they all hold the 0 or the nothing that writers put there."""
        at = self._rows, self._columns[position]
        formulas = self._used.formulas[at] & self._package.may_be_uncomputed
        results = self._used.values[at][formulas].tolist()
        return formulas & all(result == "" or repr(result) == "0.0" for result in results)

    def _read(self, position: int) -> Reading:
        reading, at = super()._read(position), (self._rows, self._columns[position])
        free = ~(self._used.formulas[at] | self._used.covered[at])
        return replace(reading, column=replace(reading.column, gaps=reading.column.gaps & free))

    def read_back(self, data: bytes) -> Self:
        after = copy(self)
        after._package, after._used = Package(self.source, data), copy(self._used)
        xml = well_formed(after._package.read(self._used.worksheet.part))
        after._used.stored = self._used.read(after._package, xml)
        return after

    def difference(self, after: Self, filled: check.Filled) -> str | None:
        if part := self._package.changed_part(after._package, self._used.worksheet):
            return f"its part {part}"
        old, new = self._used.stored, after._used.stored
        changed = old != new
        # Only 0 and 1 equal a value of another type: False and True.
        either = (old == 0.0) | (old == 1.0)
        changed[either] |= _types(old[either]) != _types(new[either])
        for position, rows in filled.items():
            changed[self._rows.start + rows, self._columns[position]] = False
        for row, column in np.argwhere(changed).tolist():
            return (
                f"cell {column_letters(int(self._used.columns[column]))}{self._used.rows[row] + 1}"
            )
        return None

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
                        cells[self._sheet_row(row)][int(used.columns[column])] = (
                            used.markup.content(value, package.counts_from_1904),
                            partial(_fill_style, styles, usual, value),
                        )
            parts = {used.worksheet.part: used.markup.patched(cells)}
            parts |= package.with_styles(styles.xml()) | package.with_recalculation()
            return package.rewritten(parts)

    def _usual_style(self, position: int) -> int | None:
        """The commonest among the first few values of the column."""
        rows = np.flatnonzero(~np.isnan(self.reading(position).column.values))[:9].tolist()
        column = int(self._used.columns[self._columns[position]])
        found = [self._used.markup.style_at(self._sheet_row(row), column) for row in rows]
        return max(found, key=found.count, default=None)


def _bounds(
    source: str, used: UsedRange, content: Bools, header_line: int | None
) -> tuple[int | None, int, int, list[Guess]]:
    """The row of names if there is one, where the data begins and ends, and what was guessed."""
    if used.table:
        named = used.table.get("headerRowCount") != "0"
        return 0 if named else None, int(named), len(content), []

    def texts(row: int) -> list[str]:
        return [id_name(value) for value in used.values[row, :SAMPLE_COLUMNS]]

    blank = content.sum(axis=1) == 0
    grid = Grid(source, "row", lambda row: int(used.rows[row]) + 1, texts, blank)
    header, body, above = grid.head(header_line)
    end, below = grid.end(body, content.shape[1])
    # Formulas tell totals in any language.
    last = (body + np.flatnonzero(~blank[body:end]))[::-1][: _MOST_TOTALS + 1].tolist()
    totals = list(takewhile(lambda row: used.markup.aggregates(int(used.rows[row])), last))
    if 0 < len(totals) < len(last):
        end = last[len(totals)] + 1
        finding = f"the table ends before row {used.rows[totals[-1]] + 1}"
        below = [Guess(finding, "its formulas sum up the rows above", notable=True)]
    return header, body, end, [*above, *below]


def _with_durations(values: list[Any], counts_from_1904: bool) -> list[Any]:
    """Formatted as h:mm, 25 hours are read as a date at the calendar's start, and 23 as a time."""
    early = [isinstance(value, date) and serial(value, counts_from_1904) < 366 for value in values]
    kinds = set(map(type, values))
    if timedelta not in kinds and not (time in kinds and any(early)):
        return values
    return [
        timedelta(milliseconds=round(serial(value, counts_from_1904) * 86_400_000))
        if is_early or isinstance(value, time)
        else value
        for value, is_early in zip(values, early, strict=True)
    ]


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
