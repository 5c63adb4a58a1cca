"""Read a delimited text, whole or a few rows at a time."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from kernfill.errors import InputError
from kernfill.io import grid, limits
from kernfill.io.delimited.dialect import guess_dialect
from kernfill.io.delimited.encoding import check_is_table, guess_encoding
from kernfill.io.delimited.header import Header
from kernfill.io.delimited.records import Dialect, Records, check_long_lines, line_ends, scan
from kernfill.io.delimited.sheet import DelimitedSheet
from kernfill.io.options import ReadOptions
from kernfill.io.sheet import File, Size

BLOCK_BYTES = 2**22
HEAD_BYTES = 2**23
"""At least so much of the file decides its dialect and header."""
_MEASURED_BYTES = 2**20


def read(file: File, options: ReadOptions, rows: int | None) -> Iterator[DelimitedSheet]:
    def blocks_from(offset: int = 0, size: int | None = None) -> Iterator[bytes]:
        file.stream.seek(offset)
        return iter(partial(file.stream.read, size or BLOCK_BYTES), b"")

    encoding = guess_encoding(blocks_from, options.encoding)
    if encoding.direct:
        check_is_table(file.name, next(blocks_from(len(encoding.mark)), b""))
    blocks = encoding.to_working(file.name, blocks_from(len(encoding.mark), None if rows else -1))
    text = _Text(file.name, blocks)
    text.extend(HEAD_BYTES if rows else np.inf)
    check_is_table(file.name, text.data)
    dialect, guesses = guess_dialect(text.data, options.separator)
    check_long_lines(file.name, text.data, dialect)
    rows = rows or len(text.data) + 1
    records = text.records(dialect, rows + grid.SAMPLE_ROWS + (options.header_line or 0))
    header = Header(file.name, records, encoding, options)
    header.guesses[:0] = *encoding.guesses, *guesses
    yield from _chunks(header, records, header.body, text, rows)
    while not text.ended:
        yield from _chunks(header, text.records(dialect, rows), 0, text, rows)


def measure(file: File, enough: int) -> Size:
    """The first lines stand for all. A gzip file is unpacked for as long as it may be small."""
    head = file.stream.read(_MEASURED_BYTES)
    size = len(head) if file.zipped else file.stream.seek(0, os.SEEK_END)
    while file.zipped and size <= enough and (block := file.stream.read(BLOCK_BYTES)):
        size += len(block)
    lines = list(filter(None, head.splitlines()))
    cells = len(lines) + max(map(head.count, (b",", b";", b"\t", b"|")))
    return Size(len(lines) * size // max(len(head), 1), cells * size // max(len(head), 1), size)


class _Text:
    """What has been read of the file, and not yet given out as chunks."""

    def __init__(self, source: str, blocks: Iterator[bytes]) -> None:
        self.source, self._blocks = source, blocks
        self.data, self.ended, self.lines_before = b"", False, 0

    def extend(self, size: float) -> None:
        """By at least so many bytes, unless the file ends."""
        pieces = [self.data]
        while size > 0 and (block := next(self._blocks, None)) is not None:
            pieces.append(block)
            size -= len(block)
        self.data, self.ended = b"".join(filter(None, pieces)), size > 0

    def records(self, dialect: Dialect, wanted: int) -> Records:
        """Read on until `wanted` records and a tail have content, or the file ends."""
        wanted += grid.TAIL_ROWS
        while True:
            records = replace(scan(self.data, dialect, self.ended), lines_before=self.lines_before)
            unfinished = len(self.data) - int(records.marks[-1])
            if self.ended or (records.unclosed is not None and unfinished > limits.MAX_FIELD_BYTES):
                return records.checked(self.source)
            if unfinished > limits.MAX_FIELD_BYTES + 1:
                raise limits.field_too_long(self.source, records.line(len(self.data)))
            limits.check_columns(self.source, len(records.marks) - int(records.firsts[-1]) - 1)
            found = int(np.count_nonzero(~records.blank))
            if found > wanted:
                return replace(records, unclosed=None).checked(self.source)
            # Aim at the size that is needed, so that the data is not scanned again and again.
            self.extend(len(self.data) * min(wanted / max(found, 1) - 0.95, 8) + 1)


def _chunks(
    header: Header, records: Records, body: int, text: _Text, rows: int
) -> Iterator[DelimitedSheet]:
    """Give out the `records` whose fate is clear. The first `body` of them are above the data."""
    if not text.ended:
        # The last rows wait, as only the end of the file can tell a row of totals from data.
        ready = int(np.flatnonzero(~records.blank)[-1]) - grid.TAIL_ROWS - body
        records = records.sliced(0, body + max(ready // rows, 1) * rows)
    spacers, notes = header.data_rows(records, body, text.ended)
    if not text.lines_before and not len(spacers):
        raise InputError(
            f"{text.source} has a header on line {records.line_of(max(body - 1, 0))} but no rows "
            "below it: check the export, or --header-line"
        )
    for start in range(0, max(len(spacers), 1), rows):
        closing = start + rows >= len(spacers)
        opening = body + start if start else 0
        chunk = records.sliced(opening, len(records) if closing else body + start + rows)
        chunk = replace(chunk, lines_before=text.lines_before)
        sheet = DelimitedSheet(header, chunk, body + start - opening, spacers[start : start + rows])
        sheet.guesses = (*header.guesses, *notes * closing)
        yield sheet
        text.lines_before += line_ends(chunk.data, len(chunk.data))
    text.data = text.data[len(records.data) :]
