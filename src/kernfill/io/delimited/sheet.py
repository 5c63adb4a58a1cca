"""A delimited text, or some of its rows, as a sheet."""

import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from kernfill.arrays import Bools, Ints
from kernfill.data.coding import objects
from kernfill.data.column import Fill, Guess, NewRows
from kernfill.errors import InputError
from kernfill.io import check
from kernfill.io.cells.distinct import Cells, factorize
from kernfill.io.cells.missing import AMONG_NUMBERS
from kernfill.io.cells.reading import Reading, as_texts, read_cells
from kernfill.io.delimited.header import Header
from kernfill.io.delimited.records import VOID_BYTES, Records, scan
from kernfill.io.options import WHITESPACE, tokens_for
from kernfill.io.sheet import SourceSheet

SMALL_BYTES = 2**21
"""Python finds the distinct fields of such a text in less time than importing Arrow takes."""
_BATCH = 2**16
"""Fields replaced at a time: each takes a Python object meanwhile."""


class DelimitedSheet(SourceSheet):
    concatenates = True

    def __init__(self, header: Header, records: Records, body: int, spacers: Bools) -> None:
        """The rows are the records from `body` on, one for each of `spacers`."""
        super().__init__(header.source, header.names, spacers, header.options)
        self.habits, self._header = header.habits, header
        self._encoding, self._records, self._body = header.encoding, records, body
        self._rows = np.flatnonzero(~spacers)
        self._meant: dict[int, frozenset[str]] = {}
        """By column, the tokens for missing that quotes mark as values."""

    def place(self, row: int) -> str:
        return f"line {self._records.line_of(self._body + row)}"

    def row_numbers(self, rows: Ints) -> Ints:
        records, skipped = self._records, np.zeros(len(self.blank_rows), np.intp)
        blank = self._body + np.flatnonzero(self.blank_rows)
        starts, ends = (records.marks[records.firsts[blank + end]] for end in (0, 1))
        for at in np.flatnonzero(ends - starts > VOID_BYTES // 2).tolist():
            text = records.data[starts[at] + 1 : ends[at]]
            skipped[blank[at] - self._body] = text.count(b"\n") or text.count(b"\r")
        return rows + 1 + np.cumsum(skipped)[rows]

    def _cells(self, position: int) -> Cells:
        dialect = self._records.dialect
        fields, found = distinct_fields(self._records, self._body + self._rows, position)
        texts = [field.decode(self._encoding.working, "replace") for field in fields]
        joined = "".join(texts)
        if dialect.padded or dialect.quote in joined or "\0" in joined:
            inner = [dialect.unquoted(text.rstrip("\0")) for text in texts]
            texts, merged = factorize(self._without_bare_gaps(position, texts, inner))
            found = merged[found]
        codes = np.full(len(self.blank_rows), -1)
        codes[self._rows] = found
        return Cells(texts, codes, only_strings=True)

    def _without_bare_gaps(self, position: int, fields: list[str], texts: list[str]) -> list[str]:
        """Where gaps are written without quotes, "NA" is a value. Its bare twin becomes empty."""
        quoted = {
            text.strip()
            for field, text in zip(fields, texts, strict=True)
            if len(field) > len(text)
            and text.strip().lower() in AMONG_NUMBERS
            and field.lstrip().startswith(self._records.dialect.quote)
        }
        quoted -= {"", *tokens_for(self.names[position], self.options.na)}
        if not quoted or not self._header.has_bare_gaps(self._records):
            return texts
        self._meant[position] = frozenset(quoted)
        pairs = zip(fields, texts, strict=True)
        return ["" if field.strip() in quoted else text for field, text in pairs]

    def _read(self, position: int) -> Reading:
        name, cells = self.names[position], self._cells(position)
        form, meant = self._format(position, cells), self._meant.get(position)
        if not meant:
            return read_cells(name, cells, form, self.options, self.place)
        if form.holds in ("text", "nothing"):
            form = replace(form, holds="text", missing_labels=form.missing_labels - meant)
        else:  # among numbers it is no value, but no gap either
            named = np.append(np.isin(cells.texts, list(meant)), True)
            kept = np.flatnonzero(~named)
            codes = np.where(named[cells.codes], -1, np.searchsorted(kept, cells.codes))
            cells = Cells(
                [cells.originals[code] for code in kept.tolist()], codes, only_strings=True
            )
        token = min(meant)
        reason = "it has quotes, and the file's gaps have none"
        guess = Guess(f'"{token}" is not a gap', reason, f"--na '{name}={token}'", notable=True)
        form = replace(form, guesses=(*form.guesses, guess))
        return read_cells(name, cells, form, self.options, self.place)

    def with_rows(self, added: NewRows) -> "DelimitedSheet":
        records, dialect, data = self._records, self._records.dialect, self._records.data
        like, spaced = self._body + added.like, dialect.separator in (WHITESPACE, " ")
        gap = b" " * dialect.padded + b"NA" * spaced
        fields = np.full((len(like), int(records.widths[like].max(initial=0))), gap, object)
        for position in added.copied:
            fields[:, position] = list(records.fields(like, position))
        for fill in self.time_fills(added):
            fields[:, fill.position] = self._edits(replace(fill, rows=added.like))[2]
        separator = b" " if spaced else dialect.separator_bytes
        found = re.search(rb"\r\n|\r|\n", data[records.offset(self._body) - 2 :][: 2**16])
        ending = found[0] if found else b"\n"
        places = np.array([records.offset(self._body + row) for row in added.before.tolist()], int)
        # A last line without an end stays so.
        open_end = (places == len(data)) & (data[-1] not in b"\r\n")
        lines = [separator.join(row) for row in fields.tolist()]
        lines = [
            ending + own if last else own + ending
            for own, last in zip(lines, open_end, strict=True)
        ]
        longer = scan(_replaced(data, places, places, objects(lines)), dialect)
        spacers = np.insert(self.blank_rows, added.before, False)
        if self.row_numbers(np.array([len(self.blank_rows) - 1])) != len(self.blank_rows):
            raise InputError(
                f"rows cannot be added to {self.source}: remove its thousands of blank lines"
            )
        sheet = DelimitedSheet(self._header, longer, self._body, spacers)
        sheet.file, sheet.guesses = self.file and replace(self.file, original=None), self.guesses
        sheet.formats = {key: self.reading(key[0]).format for key in enumerate(self.names)}
        return sheet

    def read_back(self, data: bytes) -> "DelimitedSheet":
        if not self._records.lines_before:
            data = data.removeprefix(self._encoding.mark)
        if not self._encoding.direct:
            data = data.decode(self._encoding.name).encode()
        records = scan(data, self._records.dialect)
        return DelimitedSheet(self._header, records, self._body, self.blank_rows)

    def difference(self, after: Self, filled: check.Filled) -> str | None:
        """The same fields in the same lines, and the same bytes outside the filled ones."""
        old, new = self._records, after._records
        # Long runs of blank lines are merged by where they lie, so only the others correspond.
        was, now = (np.flatnonzero(~own.blank | (len(self.names) == 1)) for own in (old, new))
        if len(self.names) == 1:  # whose gaps are blank lines
            was, now = (own[: self._body + len(self.blank_rows)] for own in (was, now))
        if not np.array_equal(old.widths[was], new.widths[now]):
            return "where its fields and lines end"
        moved = np.zeros(len(old), np.intp)
        moved[was] = new.firsts[now]
        pieces = []
        for records, firsts in ((old, old.firsts), (new, moved)):
            fields = [firsts[self._body + rows] + at for at, rows in filled.items()]
            pieces.append(_outside(records, np.sort(np.concatenate([np.arange(0), *fields]))))
        same = all(map(np.array_equal, *pieces))
        return None if same else "a field that is no gap"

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
        meant = self._meant.get(fill.position, ())
        texts = [padding + records.dialect.quoted(text, always or text in meant) for text in texts]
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


def _outside(records: Records, fields: Ints) -> Iterator[NDArray[np.uint8]]:
    """The bytes that are in none of these fields, which are in order, a stretch at a time."""
    buffer, done = np.frombuffer(records.data, np.uint8), 0
    for first in range(0, len(fields), _BATCH):
        batch = fields[first : first + _BATCH]
        edges = np.column_stack([records.marks[batch] + 1, records.marks[batch + 1]]).ravel()
        outside = np.repeat(np.arange(len(edges)) % 2 == 0, np.diff(edges, prepend=done))
        yield buffer[done : edges[-1]][outside]
        done = edges[-1]
    yield buffer[done:]
