"""Stata files of formats 113 to 121, as `help dta` has them. Cases are patched in place."""

import re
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

_NUMBERS = {"i1": 100, "i2": 32_740, "i4": 2_147_483_620, "f4": 1.701e38, "f8": 8.988e307}
"""Byte, int, long, float and double, each with its largest value that is not a missing one."""
_OLD_TYPES = dict(zip(range(251, 256), _NUMBERS, strict=True))
_NEW_TYPES = dict(zip(range(65_530, 65_525, -1), _NUMBERS, strict=True))
_LONG_STRING = 32_768
_ORIGIN = datetime(1960, 1, 1)


class StataCases:
    def __init__(self, data: bytes, encoding: str | None) -> None:
        self._data, tagged = data, data.startswith(b"<stata_dta>")
        release = int(data[28:31]) if tagged else data[0]
        order = "<" if (data[52:55] == b"LSF" if tagged else data[1] == 2) else ">"
        self.encoding = "utf-8" if release >= 118 else encoding or "cp1252"
        types = self._tagged(order, release) if tagged else self._untagged(order, release)
        self.fields, self._width = [], 0
        for code in types:
            number = (_NEW_TYPES if tagged else _OLD_TYPES).get(code)
            dtype = None if code == _LONG_STRING else np.dtype(order + (number or f"S{code}"))
            self.fields.append(Field(self._width, dtype, _NUMBERS[number] if number else code))
            self._width += 8 if dtype is None else dtype.itemsize

    def _numbers(self, dtype: str, offset: int, count: int = 1) -> list[int]:
        return np.frombuffer(self._data, dtype, count, offset).tolist()

    def _tagged(self, order: str, release: int) -> list[int]:
        """Finds the cases and the list of sort keys, and gives the variables' types."""
        index = order + ("u4" if release in (119, 121) else "u2")
        (count,) = self._numbers(index, self._data.index(b"<K>") + 3)
        at = self._data.index(b"</K><N>") + 7
        (self._rows,) = self._numbers(order + ("u4" if release == 117 else "u8"), at)
        places = self._numbers(order + "u8", self._data.index(b"</header><map>") + 14, 14)
        self._start, self._sort_keys = places[9] + len(b"<data>"), (index, places[4] + 10)
        return self._numbers(order + "u2", places[2] + len(b"<variable_types>"), count)

    def _untagged(self, order: str, release: int) -> list[int]:
        (count,), (self._rows,) = self._numbers(order + "u2", 4), self._numbers(order + "u4", 6)
        self._sort_keys = order + "u2", 109 + 34 * count
        at = self._sort_keys[1] + 2 * (count + 1) + ((12 if release == 113 else 49) + 114) * count
        while self._data[at]:  # its characteristics, each with a type and a length
            at += 5 + self._numbers(order + "u4", at + 1)[0]
        self._start = at + 5
        return self._numbers("u1", 109, count)

    def calendar(self, display_format: str) -> Calendar | None:
        """Weeks, months and quarters are whole numbers, and are filled as such."""
        if re.match(r"%-?t?d", display_format):
            return Calendar(_ORIGIN, timedelta(days=1))
        timed = re.match(r"%-?t[cC]", display_format)
        return Calendar(_ORIGIN, timedelta(milliseconds=1)) if timed else None

    def patched(self, edits: Sequence[tuple[int, Ints, NDArray[Any]]]) -> bytes:
        data = bytearray(self._data)
        cases = np.ndarray((self._rows, self._width), np.uint8, data, self._start)
        keys = np.ndarray(len(self.fields), self._sort_keys[0], data, self._sort_keys[1])
        for position, rows, values in edits:
            put(cases, self.fields[position], rows, values)
            # Stata trusts this list, and the cases are no longer sorted by a filled key.
            keys[np.cumsum(keys == position + 1) > 0] = 0
        return bytes(data)


def read(file: File, options: ReadOptions, rows: int | None) -> Iterator[StatisticsSheet]:
    yield StatisticsSheet(file.name, file.stream.read(), options, pyreadstat.read_dta, StataCases)
