"""Choose a worksheet, and lay out its values."""

import io
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from python_calamine import CalamineWorkbook

from kernfill.arrays import Bools
from kernfill.data.column import Guess
from kernfill.errors import InputError
from kernfill.io import limits
from kernfill.io.workbook.markup import Area, Markup, column_letters
from kernfill.io.workbook.package import Package, Worksheet


@dataclass(frozen=True, eq=False)
class UsedRange:
    """The used part of a worksheet. An empty cell is ""."""

    worksheet: Worksheet
    markup: Markup
    top: int
    left: int
    values: NDArray[np.object_]
    """(rows, columns), as are the masks."""
    formulas: Bools
    covered: Bools
    """The cells that a merged cell hides."""
    guesses: tuple[Guess, ...] = ()


def choose_range(source: str, package: Package, wanted: str | None) -> UsedRange:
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
        rows, columns = area = markup.used_area()
        is_table = len(rows) > 1 and len(columns) > 1 and not (chosen and sheet.hidden)
        if is_table or (rows and chosen is None):
            chosen = sheet, markup, area
        if is_table:
            break
    if chosen is None:
        raise InputError(f"{source} is empty: it needs a header and at least one row")
    reason = f"it is the first of {names} to hold a table"
    guess = Guess(f"the sheet is {chosen[0].name!r}", reason, "--sheet", notable=True)
    return replace(_values(source, package, *chosen), guesses=(guess,) * (len(sheets) > 1))


def _values(
    source: str, package: Package, sheet: Worksheet, markup: Markup, area: Area
) -> UsedRange:
    rows, columns = area
    if len(rows) * len(columns) > limits.MAX_WORKSHEET_CELLS:
        raise InputError(
            f"{source}: sheet {sheet.name!r} reaches to {column_letters(columns[-1])}{rows.stop}, "
            f"past the limit of {limits.MAX_WORKSHEET_CELLS:,} cells; delete stray cells far from "
            "the table, or save it as CSV"
        )
    values = np.full((len(rows), len(columns)), "", object)
    read = CalamineWorkbook.from_filelike(io.BytesIO(package.data)).get_sheet_by_name(sheet.name)
    if read.start is not None:
        top, left = read.start[0] - rows.start, read.start[1] - columns.start
        for row, cells in enumerate(read.to_python(), top):
            values[row, left : left + len(cells)] = cells
    for row, column, text in markup.errors():
        values[row - rows.start, column - columns.start] = text

    def within(part: Area) -> tuple[slice, ...]:
        return tuple(
            slice(max(span.start - whole.start, 0), max(span.stop - whole.start, 0))
            for span, whole in zip(part, area, strict=True)
        )

    formulas, covered = np.zeros(values.shape, bool), np.zeros(values.shape, bool)
    for part in markup.formulas():
        formulas[within(part)] = True
    for part in markup.merged():
        covered[within(part)] = True
        covered[within((part[0][:1], part[1][:1]))] = False
        first_column = values[within((part[0], part[1][:1]))]
        if first_column.size:  # a label merged down several rows holds for each of them
            first_column[1:] = first_column[0]
    return UsedRange(sheet, markup, rows.start, columns.start, values, formulas, covered)
