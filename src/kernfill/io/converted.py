"""Formats that no library writes back: xls, ods and SAS. They become CSV, which is filled."""

import csv
import io
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from typing import Any

from kernfill.data.column import Guess, inert
from kernfill.io import limits
from kernfill.io.delimited import reading
from kernfill.io.grid import wanted_sheets
from kernfill.io.options import ReadOptions
from kernfill.io.sheet import File, SourceSheet, damage_reported


def read_spreadsheet(file: File, options: ReadOptions, rows: int | None) -> Iterator[SourceSheet]:
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    data = file.stream.read()
    remedy = "open it in a spreadsheet, and save it as xlsx with no password"
    with damage_reported(file.name, "workbook", remedy):
        if data.startswith(b"PK"):
            members = zipfile.ZipFile(io.BytesIO(data)).infolist()
            limits.check_unpacked(file.name, len(data), sum(own.file_size for own in members))
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        shown = {own.name: own.visible == SheetVisibleEnum.Visible for own in book.sheets_metadata}
        names = wanted_sheets(file.name, list(shown), options.sheet)
        sheets = [book.get_sheet_by_name(name) for name in names]
        sheet = max(sheets, key=lambda own: (min(own.height, own.width, 2), shown[own.name]))
        values = sheet.to_python(skip_empty_area=False)
    reason = f"it is the first of {', '.join(map(repr, names))} to hold a table"
    guesses = [Guess(f"the sheet is {sheet.name!r}", reason, "--sheet", True)] * (len(names) > 1)
    yield as_csv(file.name, values, options, guesses)


def as_csv(
    source: str, values: Iterable[Sequence[Any]], options: ReadOptions, guesses: list[Guess]
) -> SourceSheet:
    text = io.StringIO()
    columns = [_texts(column) for column in zip(*values, strict=True)]
    csv.writer(text).writerows(zip(*columns, strict=True))
    data = text.getvalue().encode("utf-8" if text.getvalue().isascii() else "utf-8-sig", "replace")
    file = File(source, io.BytesIO(data), original=data)
    sheet = next(reading.read(file, replace(options, separator=",", encoding="utf-8"), None))
    note = Guess(
        "the result is CSV, with the values alone", "this format is only read", notable=True
    )
    sheet.file, sheet.guesses = file, (note, *guesses, *sheet.guesses)
    return sheet


def _texts(column: Sequence[Any]) -> list[str]:
    timed = any(isinstance(cell, datetime) and cell.time() != time() for cell in column)
    return [_text(cell, timed) for cell in column]


def _text(cell: Any, timed: bool) -> str:
    if cell is None or cell != cell:
        return ""
    if isinstance(cell, float):
        return repr(float(cell)).removesuffix(".0")
    if isinstance(cell, date):
        moment = cell if isinstance(cell, datetime) else datetime.combine(cell, time())
        return str(moment if timed else moment.date())
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(abs(cell).total_seconds(), 60)
        clock = f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}".rstrip("0")
        return "-" * (cell < timedelta()) + clock.removesuffix(".")
    return inert(cell) if isinstance(cell, str) else str(cell)
