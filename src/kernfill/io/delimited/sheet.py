"""The table in a delimited text, as a sheet."""

import io
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernfill.arrays import Bools, Ints
from kernfill.data.column import Fill, Guess
from kernfill.errors import InputError, counted
from kernfill.io import limits
from kernfill.io.cells.distinct import Cells, factorize
from kernfill.io.cells.formats import ColumnFormat, habits_of
from kernfill.io.cells.reading import as_texts
from kernfill.io.delimited.encoding import Encoding
from kernfill.io.delimited.records import Records
from kernfill.io.grid import SAMPLE_COLUMNS, SAMPLE_ROWS, Grid, is_remark
from kernfill.io.options import WHITESPACE, ReadOptions
from kernfill.io.sheet import SourceSheet

SMALL_BYTES = 2**21
"""Python finds the distinct fields of such a text in less time than importing Arrow takes."""
_BATCH = 2**16
"""Fields replaced at a time: each takes a Python object meanwhile."""


class Header:
    """Everything that the first records decide, and that all chunks share."""

    def __init__(self, source: str, records: Records, encoding: Encoding, options: ReadOptions):
        limits.check_columns(source, int(records.widths.max(initial=0)))
        self.source, self.encoding, self.options = source, encoding, options
        self.formats: dict[int, ColumnFormat] = {}
        grid, hinted = self._grid(records), records.data[:5].lstrip(b'"').startswith(b"sep=")
        top, self.body, self.guesses = grid.head(options.header_line, start=int(hinted))
        filled = self.body + np.flatnonzero(~records.blank[self.body :])
        if top is None:
            names = [str(number + 1) for number in range(records.widths[filled[0]])]
        elif _lacks_corner(records, filled, names := records.row(top, encoding.working)):
            names.insert(0, "")
            finding = "the first column holds the names of the rows"
            self.guesses.insert(0, Guess(finding, "the header has one field fewer than every row"))
        while len(names) > 1 and not names[-1] and _is_empty(records, filled, len(names) - 1):
            names.pop()  # each line ends with a separator
        cells = Cells.of(text for row in filled[:SAMPLE_ROWS].tolist() for text in grid.row(row))
        self.names, self.habits = names, habits_of(cells, records.dialect.separator)

    def _grid(self, records: Records) -> Grid:
        row = partial(records.row, encoding=self.encoding.working, most=SAMPLE_COLUMNS)
        return Grid(self.source, "line", records.line_of, row, records.blank)

    def data_rows(self, records: Records, body: int, last: bool) -> tuple[Bools, list[Guess]]:
        """Which records, from `body` to the table's end, are spacers. Refuses a ragged one."""
        width, spacers = len(self.names), records.blank[body:].copy()
        guesses: list[Guess] = []
        if width == 1:
            # With one column an empty line is a gap; but at the end of the file, only "" is.
            starts, ends = records.spans(np.arange(body, len(records)), 0)
            content = np.flatnonzero(~spacers | (ends - starts == 2))
            spacers = np.zeros(content.max(initial=-1) + 1 if last else len(spacers), bool)
        elif last:
            end, guesses = self._grid(records).end(body, width)
            spacers = spacers[: end - body]

        widths = records.widths[body : body + len(spacers)]
        ragged = ~spacers & (widths < width)
        longer = np.flatnonzero(~spacers & (widths > width))
        if len(longer):
            # Separators left over at the end of a line do no harm.
            starts = records.spans(body + longer, width)[0]
            ends = records.spans(body + longer, widths[longer] - 1)[1]
            separators = (widths[longer] - width - 1) * records.dialect.separator_length
            ragged[longer[ends - starts > separators]] = True
        for row in np.flatnonzero(ragged).tolist():
            fields = records.row(body + row, self.encoding.working)
            if is_remark(fields):
                spacers[row] = True
            elif len(fields) < width or any(fields[width:]):
                remedy = "add the missing separators"
                if len(fields) > width:
                    remedy = "put quotes around a value that holds the separator"
                raise InputError(
                    f"{self.source}, line {records.line_of(body + row)}: "
                    f"{counted(len(fields), 'field')}, but the table has "
                    f"{counted(width, 'column')}; {remedy}, or check --separator and --header-line"
                )
        return spacers, guesses


def _lacks_corner(records: Records, filled: Ints, names: list[str]) -> bool:
    """R leaves out the name above the names of the rows."""
    if len(filled) < 2 or np.any(records.widths[filled] != len(names) + 1):
        return False
    row_names = list(records.fields(filled[:SAMPLE_ROWS], 0))
    return len(set(row_names)) == len(row_names) and not _is_empty(records, filled, len(names))


def _is_empty(records: Records, filled: Ints, position: int) -> bool:
    fields = records.fields(filled[records.widths[filled] > position], position)
    return not any(field.strip(b'" \t') for field in fields)


class DelimitedSheet(SourceSheet):
    def __init__(self, header: Header, records: Records, body: int, spacers: Bools) -> None:
        """The rows are the records from `body` on, one for each of `spacers`."""
        super().__init__(header.source, header.names, spacers, header.options)
        self.habits, self.formats = header.habits, header.formats
        self._encoding, self._records, self._body = header.encoding, records, body
        self._rows = np.flatnonzero(~spacers)

    def place(self, row: int) -> str:
        return f"line {self._records.line_of(self._body + row)}"

    def settle_formats(self) -> None:
        """Let these rows decide the formats, for all the chunks that share the header."""
        for position in range(len(self.names)):
            self._format(position, self._cells(position))

    def _cells(self, position: int) -> Cells:
        dialect = self._records.dialect
        fields, found = distinct_fields(self._records, self._body + self._rows, position)
        texts = [field.decode(self._encoding.working, "replace") for field in fields]
        joined = "".join(texts)
        if dialect.padded or dialect.quote in joined or "\0" in joined:
            texts, merged = factorize([dialect.unquoted(text.rstrip("\0")) for text in texts])
            found = merged[found]
        codes = np.full(len(self.blank_rows), -1)
        codes[self._rows] = found
        return Cells(texts, codes, only_strings=True)

    def _filled(self, fills: Sequence[Fill]) -> bytes:
        data = self._records.data
        if fills:
            data = _replaced(data, *map(np.concatenate, zip(*map(self._edits, fills), strict=True)))
        mark = b"" if self._records.lines_before else self._encoding.mark
        return mark + self._encoding.from_working(data)

    def _edits(self, fill: Fill) -> tuple[Ints, Ints, NDArray[Any]]:
        """Where each of the fill's fields starts and ends, and its new bytes."""
        records, rows = self._records, self._body + np.asarray(fill.rows)
        mark = "," if self.habits.or_else(self.options.conventions).continental else "."
        texts, codes = as_texts(fill, self.reading(fill.position), mark)
        starts, ends = records.spans(rows, fill.position)
        padding = " " * (records.dialect.padded and fill.position > 0)
        if records.dialect.separator == WHITESPACE:  # keep the indent, and so most of the alignment
            lengths = [len(field.lstrip(b" \t")) for field in records.fields(rows, fill.position)]
            starts, padding = ends - np.array(lengths, np.intp), ""
        always = self._all_quoted(fill)
        texts = [padding + records.dialect.quoted(text, always) for text in texts]
        try:
            "".join(texts).encode(self._encoding.name)
        except UnicodeEncodeError as error:
            raise InputError(
                f"{self.source} is in {self._encoding.name}, which cannot hold the "
                f"{error.object[error.start]!r} of a fill for column "
                f"{self.names[fill.position]!r}: save the file as UTF-8"
            ) from None
        fields = [text.encode(self._encoding.working) for text in texts]
        return starts, ends, np.array(fields, object)[codes]

    def _all_quoted(self, fill: Fill) -> bool:
        """Whether the column's first values all have quotes; if it has no values, its gaps."""
        rows: Ints = np.flatnonzero(~np.isnan(self.reading(fill.position).column.values))
        rows = (rows if len(rows) else np.asarray(fill.rows))[:200]
        fields = self._records.fields(self._body + rows, fill.position)
        quote = self._records.dialect.quote.encode()
        return all(field.lstrip().startswith(quote) for field in fields)


def distinct_fields(records: Records, rows: Ints, position: int) -> tuple[list[bytes], Ints]:
    """A column's distinct fields in order of appearance, and each row's position among them."""
    if len(records.data) <= SMALL_BYTES or not len(rows):
        return factorize(list(records.fields(rows, position)))
    import pyarrow as pa

    # The text, uncopied, as an array of the fields and of what lies between them.
    offsets = np.column_stack(records.spans(rows, position)).astype(np.int64).ravel()
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(records.data)]
    pieces = pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)
    every_other = [None, pa.py_buffer(b"\x55" * len(rows))]  # pa.array would import pandas
    fields = pieces.filter(pa.Array.from_buffers(pa.bool_(), len(pieces), every_other))
    encoded = fields.dictionary_encode()
    return encoded.dictionary.to_pylist(), np.from_dlpack(encoded.indices).astype(np.intp)


def _replaced(data: bytes, starts: Ints, ends: Ints, fields: NDArray[Any]) -> bytes:
    """The data with a field in place of each span; spans must not overlap."""
    order = np.argsort(starts, kind="stable")
    result, done = io.BytesIO(), 0
    for first in range(0, len(order), _BATCH):
        batch = order[first : first + _BATCH]
        resumes = [done, *ends[batch].tolist()]
        done = resumes.pop()
        pieces = [b""] * (2 * len(batch))
        pieces[::2] = [data[a:b] for a, b in zip(resumes, starts[batch].tolist(), strict=True)]
        pieces[1::2] = fields[batch].tolist()
        result.write(b"".join(pieces))
    result.write(memoryview(data)[done:])
    return result.getvalue()
