"""Find every field of a delimited text, without copying any."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kernfill.arrays import Bools, Ints
from kernfill.errors import InputError
from kernfill.io import limits
from kernfill.io.options import WHITESPACE

_BLOCK = 2**22
"""Bytes scanned at a time, so that the temporary arrays stay in the cache."""
_LONG_LINE = 2**20
VOID_BYTES = 2**14
"""So many bytes of blank lines are one record, so that millions of them cost next to nothing."""
_LINE_FEED, _RETURN = b"\n\r"


@dataclass(frozen=True)
class Dialect:
    separator: str | None = ","
    """None when the file has one column."""
    quote: str = '"'
    backslash: bool = False
    """Whether a quote inside quotes is written \\" instead of twice."""
    padded: bool = False
    """Whether space follows each separator."""

    @property
    def separator_bytes(self) -> bytes:
        return b" \t" if self.separator == WHITESPACE else (self.separator or "").encode()

    @property
    def separator_length(self) -> int:
        return 1 if self.separator == WHITESPACE else len(self.separator or " ")

    def unquoted(self, field: str) -> str:
        inner = field.strip(" \t")
        if len(inner) < 2 or inner[0] != self.quote or inner[-1] != self.quote:
            return field.lstrip(" \t") if self.padded else field
        if self.backslash:
            return re.sub(r'\\([\\"])', r"\1", inner[1:-1])
        return inner[1:-1].replace(2 * self.quote, self.quote)

    @cached_property
    def _special(self) -> frozenset[str]:
        return frozenset((self.separator_bytes.decode() or ",;\t") + self.quote + "\r\n")

    def quoted(self, text: str, always: bool) -> str:
        if not always and self._special.isdisjoint(text):
            return text
        if self.backslash:
            return '"' + re.sub(r'([\\"])', r"\\\1", text) + '"'
        return self.quote + text.replace(self.quote, 2 * self.quote) + self.quote


@dataclass(frozen=True, eq=False)
class Records:
    data: bytes
    dialect: Dialect
    marks: Ints
    """Field k lies between marks k and k + 1: each is a separator or the end of a line."""
    firsts: Ints
    """Record r has the fields from `firsts[r]` up to `firsts[r + 1]`."""
    unclosed: int | None = None
    """Where a quote opens and never closes. The records end before its own."""
    lines_before: int = 0

    def __len__(self) -> int:
        return len(self.firsts) - 1

    @property
    def widths(self) -> Ints:
        return np.diff(self.firsts)

    def offset(self, record: int) -> int:
        """Where a record begins; for the one past the last, where that ends."""
        return min(int(self.marks[self.firsts[record]]) + 1, len(self.data))

    def line(self, offset: int) -> int:
        return self.lines_before + line_ends(self.data, offset) + 1

    def line_of(self, record: int) -> int:
        return self.line(self.offset(record))

    def checked(self, source: str) -> "Records":
        if self.unclosed is not None:
            raise InputError(
                f"{source}, line {self.line(self.unclosed)}: a quote opens and is not closed; "
                'close it, and write a quote inside quotes twice ("")'
            )
        long = len(self) and np.diff(self.marks[self.firsts]).max() > limits.MAX_FIELD_BYTES
        for field in np.flatnonzero(long and np.diff(self.marks) > limits.MAX_FIELD_BYTES + 1):
            raise limits.field_too_long(source, self.line(int(self.marks[field]) + 1))
        return self

    def sliced(self, start: int, stop: int) -> "Records":
        begin, firsts = self.offset(start), self.firsts[start : stop + 1]
        data, marks = self.data[begin : self.offset(stop)], self.marks[firsts[0] : firsts[-1] + 1]
        marks = marks - begin if begin else marks
        return replace(self, data=data, marks=marks, firsts=firsts - firsts[0])

    def fields(self, records: Ints, positions: Ints | int) -> Iterator[bytes]:
        """One field of each record, quotes included."""
        starts, ends = self.spans(records, positions)
        return map(self.data.__getitem__, map(slice, starts.tolist(), ends.tolist()))

    def spans(self, records: Ints, positions: Ints | int) -> tuple[Ints, Ints]:
        """Where fields begin and end, quotes included."""
        fields = self.firsts[records] + positions
        starts = self.marks[fields].astype(np.intp) + 1
        if self.dialect.separator_length > 1:
            starts += (self.dialect.separator_length - 1) * (np.asarray(positions) > 0)
        ends = self.marks[fields + 1].astype(np.intp)
        last = np.flatnonzero((fields + 1 == self.firsts[records + 1]) & (ends > starts))
        ends[last] -= np.frombuffer(self.data, np.uint8)[ends[last] - 1] == _RETURN
        return starts, ends

    def row(self, record: int, encoding: str, most: int | None = None) -> list[str]:
        """The first fields of a record, without quotes or outer space."""
        width = int(self.firsts[record + 1] - self.firsts[record])
        positions = np.arange(width if most is None else min(width, most))
        fields = self.fields(np.full(len(positions), record), positions)
        return [self.dialect.unquoted(own.decode(encoding, "replace")).strip() for own in fields]

    @cached_property
    def blank(self) -> Bools:
        """Which records hold nothing but separators, space and empty quotes."""
        nothing = self.dialect.separator_bytes + self.dialect.quote.encode() + b" \t\r\n\0\x1a"
        is_nothing = np.isin(np.arange(256), list(nothing))
        bounds = np.minimum(self.marks[self.firsts].astype(np.intp) + 1, len(self.data))
        buffer = np.frombuffer(self.data, np.uint8)
        suspects = np.arange(len(self))
        for depth in range(4):  # a record with content nearly always shows it at once
            at = np.minimum(bounds[suspects] + depth, bounds[suspects + 1] - 1)
            suspects = suspects[is_nothing[buffer[at]]]
        blank = np.zeros(len(self), bool)
        short = bounds[suspects + 1] - bounds[suspects] <= 2  # too short for three quotes
        blank[suspects[short]], suspects = True, suspects[~short]
        quote = self.dialect.quote.encode()
        spans = map(slice, bounds[suspects].tolist(), bounds[suspects + 1].tolist())
        texts = map(self.data.__getitem__, spans)
        blank[suspects] = [not text.strip(nothing) and 3 * quote not in text for text in texts]
        return blank


def line_ends(data: bytes, end: int) -> int:
    """How many lines end before this offset."""
    return data.count(b"\n", 0, end) + data.count(b"\r", 0, end) - data.count(b"\r\n", 0, end)


def scan(data: bytes, dialect: Dialect, final: bool = True) -> Records:
    """Unless the data is `final`, a last line without its end is left out."""
    buffer = np.frombuffer(data, np.uint8)
    index_type = np.int32 if len(data) < 2**31 - 1 else np.int64
    quotes, unclosed = _quotes(data, dialect)
    size = len(data) if unclosed is None else unclosed
    separators = _long_separators(data, dialect)
    mergeable = _first_void(data, dialect, final)
    marks, closers, count = [np.array([-1], index_type)], [np.zeros(1, np.intp)], 1
    for start in range(0, size, _BLOCK):
        end = min(start + _BLOCK, size)
        block = buffer[start:end]
        is_end = block == _LINE_FEED
        returns = np.flatnonzero(block == _RETURN)
        following = buffer[np.minimum(returns + start + 1, len(data) - 1)]
        undecided = (returns + start + 1 == len(data)) & (not final)
        is_end[returns[(following != _LINE_FEED) & ~undecided]] = True
        is_mark = is_end.copy()
        if separators is not None:
            first, last = np.searchsorted(separators, [start, end])
            is_mark[separators[first:last] - start] = True
        elif dialect.separator is not None:
            is_mark |= block == ord(dialect.separator)
        for first, last in _voids(data, range(max(start, mergeable), end, VOID_BYTES), dialect):
            is_mark[first + 1 - start : last - start] = False
        found = np.flatnonzero(is_mark)
        if len(quotes):
            before, after = np.searchsorted(quotes, [start, end])
            found = found[(before + np.searchsorted(quotes[before:after], found + start)) % 2 == 0]
        closers.append(np.flatnonzero(is_end[found]) + count)
        marks.append((found + start).astype(index_type))
        count += len(found)
    if final and unclosed is None and data and data[-1] not in b"\r\n":
        closers.append(np.array([count]))
        marks.append(np.array([len(data)], index_type))
    return Records(data, dialect, np.concatenate(marks), np.concatenate(closers), unclosed)


def check_long_lines(source: str, data: bytes, dialect: Dialect) -> None:
    """Refuse a line of too many fields from its beginning, before all of them are found."""
    for page in range(0, len(data) - _LONG_LINE, _LONG_LINE):
        text = data[page : page + _LONG_LINE]
        if b"\n" in text or b"\r" in text or not dialect.separator:
            continue
        start = max(data.rfind(b"\n", 0, page), data.rfind(b"\r", 0, page)) + 1
        marks = max(map(text.count, dialect.separator_bytes))
        enough = int(1.1 * limits.MAX_COLUMNS * _LONG_LINE / max(marks, 1))
        if start + enough < len(data) and data.count(dialect.quote.encode(), 0, start) % 2 == 0:
            line = scan(data[start : start + enough], dialect, final=False)
            limits.check_columns(source, line.widths[0] if len(line) else len(line.marks))
        return


def _first_void(data: bytes, dialect: Dialect, final: bool) -> int:
    """From where blank lines may be merged. With one column they are gaps, but for the last."""
    if any(mark in data for mark in dialect.separator_bytes):
        return 0
    return len(data.rstrip()) + 1 if final and data[-VOID_BYTES:].isspace() else len(data)


def _voids(data: bytes, pages: range, dialect: Dialect) -> Iterator[tuple[int, int]]:
    """The first and last line end of each page that holds nothing."""
    nothing = dialect.separator_bytes + b" \t\r\n"
    for page in pages:
        end = page + VOID_BYTES
        if end > pages.stop or data[page] not in nothing or data[page:end].translate(None, nothing):
            continue
        ending = b"\n" if data.find(b"\n", page, end) >= 0 else b"\r"
        if (first := data.find(ending, page, end - 1)) >= 0:
            yield first, data.rfind(ending, page, end - 1)


def _long_separators(data: bytes, dialect: Dialect) -> Ints | None:
    """Where separators begin, if they are not single bytes."""
    if dialect.separator == WHITESPACE:
        pattern = rb"(?<=[^ \t\r\n])[ \t]++(?=[^\r\n])"
    elif dialect.separator_length > 1:
        pattern = re.escape(dialect.separator_bytes)
    else:
        return None
    return np.fromiter((found.start() for found in re.finditer(pattern, data)), np.intp)


def _quotes(data: bytes, dialect: Dialect) -> tuple[Ints, int | None]:
    """Where quoted stretches open and close, in turn; and where one opens that never closes."""
    quote = dialect.quote.encode()
    if quote not in data:
        return np.zeros(0, np.intp), None
    buffer = np.frombuffer(data, np.uint8)
    blocks = {start: buffer[start : start + _BLOCK] for start in range(0, len(data), _BLOCK)}
    quotes = np.concatenate([np.flatnonzero(part == quote[0]) + at for at, part in blocks.items()])
    # In a file that keeps to RFC 4180, quotes simply alternate.
    is_edge = np.isin(np.arange(256), list(dialect.separator_bytes + quote + b"\r\n"))
    before = buffer[np.maximum(quotes[::2] - 1, 0)]
    after = buffer[np.minimum(quotes[1::2] + 1, len(data) - 1)]
    if not dialect.backslash and is_edge[before].all() and is_edge[after].all():
        return (quotes[:-1], int(quotes[-1])) if len(quotes) % 2 else (quotes, None)
    return _irregular_quotes(data, dialect)


def _irregular_quotes(data: bytes, dialect: Dialect) -> tuple[Ints, int | None]:
    """With space around quotes, or quotes as inches and inside words, only order tells."""
    quote = dialect.quote.encode()
    edges = dialect.separator_bytes + b"\r\n"
    edge = b"[" + re.escape(edges) + b"]"
    space = b"" if b" " in edges else b" *+"
    inside = (
        rb'(?:[^"\\]++|\\.|"")*+' if dialect.backslash else b"(?:[^%b]++|%b)*+" % (quote, 2 * quote)
    )
    field = re.compile(
        rb"(?:\A|(?<=%b))%b(%b)%b(?:(%b)(%b(?:%b|\Z))?)?"
        % (edge, space, quote, inside, quote, space, b"(?=" + edge + b")"),
        re.DOTALL,
    )
    quotes: list[int] = []
    for found in field.finditer(data):
        if found[3] is not None:
            quotes += (found.start(1), found.start(2))
        elif found[2] is None or re.search(edge, found[0]):
            return np.array(quotes, np.intp), found.start(1)
    return np.array(quotes, np.intp), None
