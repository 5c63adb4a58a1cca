"""JSON Lines, and JSON arrays of records. Only the values of gaps are replaced in the text."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, Self

from kernfill.data.column import Fill
from kernfill.errors import InputError
from kernfill.io import check
from kernfill.io.cells.distinct import Cells, frozen
from kernfill.io.cells.formats import habits_of
from kernfill.io.delimited import reading
from kernfill.io.delimited.encoding import Encoding, guess_encoding
from kernfill.io.delimited.records import line_ends
from kernfill.io.grid import SAMPLE_ROWS
from kernfill.io.objects import ObjectSheet, by_column
from kernfill.io.options import ReadOptions
from kernfill.io.sheet import File, Size

_DECODER = json.JSONDecoder(strict=False)
_BETWEEN = re.compile(r"(?:[\s,:]++|(?://|#|```)[^\r\n]*+)*+")
"""Between records, people also leave comments and the fences of Markdown."""


class JsonText:
    """Records, and where each stands in the text."""

    def __init__(self, source: str, text: str, lines_before: int = 0) -> None:
        self.text, self.lines_before = text, lines_before
        self.records: list[dict[str, Any]] = []
        self.starts: list[int] = []
        at = _skip(text, 0)
        if in_array := text.startswith("[", at):
            at = _skip(text, at + 1)
        try:
            while text.startswith("{", at):
                record, end = _DECODER.raw_decode(text, at)
                self.records.append(record)
                self.starts.append(at)
                at = _skip(text, end)
        except (ValueError, RecursionError) as error:
            cause, at = getattr(error, "msg", "a value is too large"), getattr(error, "pos", at)
            cause = cause.removesuffix(" at").lower()
            raise InputError(
                f"{source}, line {self.line(at)}: this is not valid JSON ({cause}); mend it"
            ) from None
        if not text.startswith("]" * in_array, at) or _skip(text, at + in_array) < len(text):
            raise InputError(
                f"{source}, line {self.line(at)}: a record in braces{', or ],' * in_array} must "
                "come here; give an array of records, or one record a line"
            )

    def line(self, at: int) -> int:
        before = self.text[:at].encode(errors="replace")
        return self.lines_before + line_ends(before, len(before)) + 1

    def edits(self, row: int, values: dict[str, str]) -> list[tuple[int, int, str]]:
        """Spans and their new text, which put these values in a record, spaced as its others."""
        text, opening = self.text, self.starts[row] + 1
        spans: dict[str, tuple[int, int]] = {}
        at, end, comma, colon = _skip(text, opening), opening, ", ", ": "
        while text[at] != "}":
            key, after_key = _DECODER.raw_decode(text, at)
            start = _skip(text, after_key)
            colon = text[after_key:start]
            comma = text[end:at] if spans else "," + (text[end:at] or colon[1:])
            end = _DECODER.raw_decode(text, start)[1]
            spans[key], at = (start, end), _skip(text, end)
        absent = {key: value for key, value in values.items() if key not in spans}
        added = "".join(comma + self.spelled(key) + colon + absent[key] for key in absent)
        edits = [(*spans[key], value) for key, value in values.items() if key in spans]
        return [*sorted(edits), (end, end, added if spans else added.removeprefix(comma))]

    def spelled(self, value: object) -> str:
        return json.dumps(value, ensure_ascii=self.text.isascii(), default=str)


class JsonSheet(ObjectSheet):
    concatenates = True

    def __init__(
        self, source: str, text: JsonText, keys: list[str], encoding: Encoding, options: ReadOptions
    ) -> None:
        super().__init__(source, by_column(text.records, keys), options)
        self._text, self._encoding, self.guesses = text, encoding, encoding.guesses
        sample = (cell for column in self.data for cell in column[:SAMPLE_ROWS])
        self.habits = habits_of(Cells.of(cell for cell in sample if isinstance(cell, str)), None)

    def place(self, row: int) -> str:
        return f"line {self._text.line(self._text.starts[row])}"

    def _filled(self, fills: Sequence[Fill]) -> bytes:
        text, by_row = self._text, defaultdict[int, dict[str, str]](dict)
        for fill in fills:
            for row, value in zip(fill.rows.tolist(), self.new_values(fill), strict=True):
                by_row[row][self.keys[fill.position]] = text.spelled(value)
        pieces, done = [], 0
        for row in sorted(by_row):
            for start, end, new in text.edits(row, by_row[row]):
                pieces += [text.text[done:start], new]
                done = end
        try:
            data = "".join([*pieces, text.text[done:]]).encode(self._encoding.name)
        except UnicodeEncodeError:
            raise InputError(
                f"{self.source} is in {self._encoding.name}, which cannot hold a fill: save the "
                "file as UTF-8"
            ) from None
        return self._encoding.mark + data

    def read_back(self, data: bytes) -> Self:
        after, text = copy(self), data[len(self._encoding.mark) :].decode(self._encoding.name)
        after._text = JsonText(self.source, text)
        return after

    def difference(self, after: Self, filled: check.Filled) -> str | None:
        before, now = self._text.records, after._text.records
        if len(before) != len(now):
            return "the number of records"
        for position, rows in filled.items():
            key = self.keys[position]
            for row in rows.tolist():
                if key in before[row]:
                    now[row][key] = before[row][key]
                else:
                    now[row].pop(key, None)
        for row, (old, new) in enumerate(zip(before, now, strict=True)):
            if old != new and frozen(old) != frozen(new):  # the second takes NaN for NaN
                return f"the record in {self.place(row)}"
        return None


def read(file: File, options: ReadOptions, rows: int | None) -> Iterator[JsonSheet]:
    encoding = guess_encoding(partial(_blocks, file, 0), options.encoding)
    if rows is None or not _has_a_record_a_line(file):
        data = b"".join(encoding.to_working(file.name, _blocks(file, len(encoding.mark))))
        text = JsonText(file.name, data.decode(encoding.working))
        if len(text.records) == 1 and any(map(_holds_a_table, text.records[0].values())):
            raise InputError(
                f"{file.name} is one JSON object with a table inside: save an array of records, "
                'as pandas does with orient="records", or one record a line'
            )
        yield JsonSheet(file.name, text, [], encoding, options)
        return
    texts = partial(_chunks, file, encoding, rows)
    keys = list(dict.fromkeys(key for text in texts() for own in text.records for key in own))
    for text in texts():
        own = replace(encoding, mark=b"") if text.lines_before else encoding
        yield JsonSheet(file.name, text, keys, own, options)


def measure(file: File, enough: int) -> Size | None:
    return reading.measure(file, enough) if _has_a_record_a_line(file) else None


def _has_a_record_a_line(file: File) -> bool:
    file.stream.seek(0)
    first = file.stream.readline(2**20).removeprefix(b"\xef\xbb\xbf").strip()
    file.stream.seek(0)
    return first.startswith(b"{") and first.endswith(b"}") and not re.search(b"[\0\r]", first)


def _chunks(file: File, encoding: Encoding, rows: int) -> Iterator[JsonText]:
    def text() -> JsonText:
        data = b"".join(encoding.to_working(file.name, [b"".join(lines)]))
        return JsonText(file.name, data.decode(encoding.working), done)

    file.stream.seek(len(encoding.mark))
    lines: list[bytes] = []
    count = done = 0
    for line in file.stream:
        if count == rows and line.strip():
            yield text()
            lines, count, done = [], 0, done + len(lines)
        lines.append(line)
        count += bool(line.strip())
    yield text()


def _blocks(file: File, start: int) -> Iterator[bytes]:
    file.stream.seek(start)
    return iter(partial(file.stream.read, reading.BLOCK_BYTES), b"")


def _holds_a_table(value: object) -> bool:
    """As records, rows or a column do in the other layouts of a table."""
    if isinstance(value, dict):
        return len(value) > 1 and all(map(str.isdigit, value))
    return isinstance(value, list) and len(value) > 1


def _skip(text: str, at: int) -> int:
    return _BETWEEN.match(text, at).end()  # type: ignore[union-attr]
