"""SPSS files, as the appendix "System File Format" of PSPP's developers' guide describes them.

The dictionary is copied as it is. A case is a row of 8-byte slots. In a compressed file a code
stands for each slot, eight codes at a time, followed by the slots that no code describes.
"""

import re
import struct
import zlib
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import pyreadstat
from numpy.typing import NDArray

from kernfill.arrays import Ints
from kernfill.io.options import ReadOptions
from kernfill.io.sheet import File
from kernfill.io.statistics.sheet import Calendar, Field, StatisticsSheet, put

_HEADER_BYTES = 176
_VARIABLE, _LABELS, _LABELLED, _DOCUMENT, _EXTENSION, _END = 2, 3, 4, 6, 7, 999
_VERY_LONG_STRINGS, _SEGMENT_BYTES = 14, 252
_PLAIN, _ZLIB = 0, 2
_PADDING, _END_OF_CASES, _FOLLOWS = 0, 252, 253
_DATES = re.compile(r"[AEJS]?DATE|YMDHMS|MOYR|QYR|WKYR")


class SpssCases:
    def __init__(self, data: bytes, encoding: str | None) -> None:
        self._data, self.encoding = data, encoding or "cp1252"
        self._order = "<" if data[64] else ">"
        (self._compression,) = self._unpacked("i", 72)
        variables, segments = self._dictionary()
        self._width, self.fields, skipped = 8 * len(variables), [], 0
        for slot, (name, length) in enumerate(variables):
            if length >= 0 and not skipped:
                dtype = np.dtype(f"S{length + -length % 8}" if length else self._order + "f8")
                skipped = segments.get(name, 1)
                own = dtype if skipped == 1 else None
                self.fields.append(Field(8 * slot, own, length or np.inf, b" "))
            skipped -= length >= 0

    def _unpacked(self, layout: str, at: int) -> tuple[Any, ...]:
        return struct.unpack_from(self._order + layout, self._data, at)

    def _dictionary(self) -> tuple[list[tuple[bytes, int]], dict[bytes, int]]:
        """For each slot a name and a string's length, 0 for a number and -1 for a continuation;
        and how many variables hold each string of over 255 bytes. Finds where the cases start."""
        variables, segments, at = [], {}, _HEADER_BYTES
        while (record := self._unpacked("2i", at))[0] != _END:
            (kind, count), at = record, at + 8
            if kind == _VARIABLE:
                labelled, missing, _, _, name = self._unpacked("4i8s", at)
                variables.append((name.rstrip(), count))
                (label,) = self._unpacked("i", at + 24) if labelled else (-4,)
                at += 28 + label + -label % 4 + 8 * abs(missing)
            elif kind == _LABELS:
                for _ in range(count):
                    at += 8 + (self._data[at + 8] // 8 + 1) * 8
            elif kind == _EXTENSION:
                size, items = self._unpacked("2I", at)
                start, at = at + 8, at + 8 + size * items
                if count == _VERY_LONG_STRINGS:
                    for name, length in re.findall(rb"([^\0\t=]+)=(\d+)", self._data[start:at]):
                        segments[name] = -(-int(length) // _SEGMENT_BYTES)
            else:
                at += {_LABELLED: 4, _DOCUMENT: 80}[kind] * abs(count)
        self._start = at + 8
        return variables, segments

    def calendar(self, display_format: str) -> Calendar | None:
        dated = _DATES.match(display_format)
        return Calendar(datetime(1582, 10, 14), timedelta(seconds=1)) if dated else None

    def patched(self, edits: Sequence[tuple[int, Ints, NDArray[Any]]]) -> bytes:
        head, body = self._data[: self._start], self._data[self._start :]
        if self._compression == _PLAIN:
            data = bytearray(body)
            cases = np.ndarray((len(data) // self._width, self._width), np.uint8, data)
            for position, rows, values in edits:
                put(cases, self.fields[position], rows, values)
            return head + data
        codes, slots = _decoded(self._inflated() if self._compression == _ZLIB else body)
        by_case = codes.reshape(-1, self._width // 8)
        for position, rows, values in edits:
            field = self.fields[position]
            put(slots.view(np.uint8).reshape(-1, self._width), field, rows, values)
            by_case[rows, field.offset // 8 : (field.offset + values.itemsize) // 8] = _FOLLOWS
        body = _encoded(codes, slots)
        return head + (self._deflated(body) if self._compression == _ZLIB else body)

    def _inflated(self) -> bytes:
        _, trailer, length = self._unpacked("3q", self._start)
        blocks = (self._unpacked("2q2i", at) for at in range(trailer + 24, trailer + length, 24))
        return b"".join(zlib.decompress(self._data[at : at + size]) for _, at, _, size in blocks)

    def _deflated(self, body: bytes) -> bytes:
        (trailer,) = self._unpacked("q", self._start + 8)
        bias, zero, size, _ = self._unpacked("2q2i", trailer)
        blocks, entries, end = [], [], self._start + 24
        for at in range(0, len(body), size):
            blocks.append(zlib.compress(block := body[at : at + size]))
            entries.append((self._start + at, end, len(block), len(blocks[-1])))
            end += len(blocks[-1])
        entries.insert(0, (bias, zero, size, len(blocks)))
        header = struct.pack(self._order + "3q", self._start, end, 24 * len(entries))
        return b"".join(
            [header, *blocks, *(struct.pack(self._order + "2q2i", *e) for e in entries)]
        )


def _decoded(body: bytes) -> tuple[NDArray[np.uint8], NDArray[np.uint64]]:
    """(slots,) each: their codes, and the content of those that follow their code."""
    words, at = np.frombuffer(body, np.uint64, len(body) // 8), 0
    holds_codes = np.zeros(len(words), bool)
    while at < len(words):
        holds_codes[at] = True
        at += 1 + body.count(_FOLLOWS, 8 * at, 8 * at + 8)
    codes = words[holds_codes].view(np.uint8)
    codes = codes[(codes != _PADDING) & ~np.logical_or.accumulate(codes == _END_OF_CASES)]
    slots = np.zeros(len(codes), np.uint64)
    slots[codes == _FOLLOWS] = words[~holds_codes][: np.count_nonzero(codes == _FOLLOWS)]
    return codes, slots


def _encoded(codes: NDArray[np.uint8], slots: NDArray[np.uint64]) -> bytes:
    eights = np.pad(codes, (0, -len(codes) % 8)).reshape(-1, 8)
    following = np.count_nonzero(eights == _FOLLOWS, axis=1)
    places = np.cumsum(following) - following
    return np.insert(slots[codes == _FOLLOWS], places, eights.view(np.uint64).ravel()).tobytes()


def read(file: File, options: ReadOptions, rows: int | None) -> Iterator[StatisticsSheet]:
    yield StatisticsSheet(file.name, file.stream.read(), options, pyreadstat.read_sav, SpssCases)
