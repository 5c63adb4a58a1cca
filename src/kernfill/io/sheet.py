"""What the sheets of all formats share: a column is parsed when it is first asked for."""

import gzip
import io
import re
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import IO, Any, NamedTuple, Self, TypeAlias

import numpy as np

from kernfill.arrays import Bools, Floats
from kernfill.data.coding import objects
from kernfill.data.column import Column, Fill, Guess, Ids, NewRows, Sheet
from kernfill.errors import InputError, counted
from kernfill.io import check
from kernfill.io.cells.dates import DateFormat
from kernfill.io.cells.distinct import Cells
from kernfill.io.cells.formats import ColumnFormat, contradicted, guess_format
from kernfill.io.cells.reading import Reading, read_cells
from kernfill.io.options import SPECIMEN, Habits, ReadOptions

Formats: TypeAlias = dict[tuple[int, str], ColumnFormat]
"""By a column's position and name."""


@dataclass(frozen=True, eq=False)
class File:
    name: str
    stream: IO[bytes]
    """Its content, seekable, and unpacked if it is `zipped`."""
    zipped: bool = False
    original: bytes | None = None
    """Its own bytes if it is read whole, which come back when nothing is filled."""
    part: str | None = None
    """For a part of a folder, its name there."""
    keys: Mapping[str, Any] = field(default_factory=dict)
    """And the columns that its path gives, with their values."""
    is_output: bool = False
    """Whether it is read only to be compared with its input, so that no one sees its guesses."""


class Size(NamedTuple):
    """Of a table once it is in memory. An estimate will do."""

    rows: int
    cells: int
    bytes: int


class SourceSheet(Sheet):
    """A format gives the `_cells` of a column, and its source `_filled`.

    A filled file is read back and compared, cell by cell. A format that knows a faster way to do
    just that overrides `read_back` and `difference`.
    """

    file: File | None = None
    habits = Habits()
    concatenates = False
    """Whether filled chunks make a file just by following one another. If not, see `joined`."""
    has_nulls = False
    """Whether the source can mark a gap itself, so that its labels are all meant."""

    def __init__(self, source: str, names: Sequence[str], blank_rows: Bools, options: ReadOptions):
        super().__init__(source, names, blank_rows)
        self.options = options
        self.formats: Formats = {}
        """The chunks of a file share them."""
        self._readings: dict[int, Reading] = {}

    @abstractmethod
    def _cells(self, position: int) -> Cells: ...

    @abstractmethod
    def _filled(self, fills: Sequence[Fill]) -> Any:
        """Each of the fills has some rows, and is `storable`."""

    @property
    def columns(self) -> Sequence[Column]:
        return _LazyColumns(self)

    @property
    def conventions(self) -> tuple[str, ...]:
        """How the columns read so far are written, as `ReadOptions` takes it for further rows."""
        found = Counter(reading.format.convention for reading in self._readings.values())
        specimens = [
            f"{reading.column.name}{SPECIMEN}{text}"
            for reading in self._readings.values()
            for text in reading.format.specimens()
        ]
        return (*(convention for convention, _ in found.most_common() if convention), *specimens)

    def reading(self, position: int) -> Reading:
        if position not in self._readings:
            self._readings[position] = self._read(position)
        return self._readings[position]

    def ids(self, position: int) -> Ids:
        return self._cells(position).ids()

    def instants(self, position: int) -> Floats:
        reading = self.reading(position)
        if reading.column.holds != "date" or not isinstance(reading.format.spelling, DateFormat):
            return reading.column.values
        # Texts are read on the clock of the format's example, and objects each on its own.
        cells, spelling = self._cells(position), reading.format.spelling
        example = Cells.of([spelling.example])
        ahead = spelling.read(example) - replace(spelling, example="1970-01-01").read(example)
        offsets = np.full(len(cells.originals), np.rint(ahead[0] * 1440) / 1440)
        for code in np.flatnonzero(cells.objects).tolist():
            own = cells.originals[code]
            offset = own.utcoffset() if isinstance(own, datetime) else None
            offsets[code] = offset / timedelta(days=1) if offset else 0
        return reading.column.values - cells.spread(offsets, 0)

    def time_fills(self, added: NewRows) -> list[Fill]:
        """The times of new rows, on the clock of the rows that they are like."""
        fills = []
        for position, times in added.times.items():
            column = self.columns[position]
            ahead = np.nan_to_num((column.values - self.instants(position))[added.like])
            spelled = self.is_spelled(position)
            local = times + ahead if spelled else times
            fills.append(Fill(position, added.rows, local, column.holds, in_utc=not spelled))
        return fills

    def cells(self, position: int) -> Cells:
        return self._cells(position)

    def is_spelled(self, position: int) -> bool:
        """Whether the column's format must be guessed from its cells, as the source gives none."""
        return True

    def guessed_format(self, name: str, cells: Cells) -> ColumnFormat:
        return guess_format(name, cells, self.options, self.habits, self.has_nulls)

    def storable(self, fills: Sequence[Fill]) -> list[Fill]:
        kept = []
        for fill in super().storable(fills):
            if not (fits := self._fits(fill)).all():
                gaps = counted(int((~fits).sum()), "gap")
                finding = f"{self.names[fill.position]}: {gaps} stayed empty"
                guess = Guess(finding, "the column cannot hold the fill", notable=True)
                self.guesses = tuple(dict.fromkeys((*self.guesses, guess)))
                fill = replace(fill, rows=fill.rows[fits], values=fill.values[fits])
            kept.append(fill)
        return super().storable(kept)

    def _fits(self, fill: Fill) -> Bools:
        """Which of its values the column's type can hold."""
        return np.ones(len(fill.rows), bool)

    def filled(self, fills: Sequence[Fill]) -> Any:
        fills = self.storable(fills)
        if self.file is None:
            return self._filled(fills)
        if not fills and self.file.original is not None:
            return self.file.original
        cells, data = check.filled_cells(self, fills), self._filled(fills)
        check.verify([self], [self.read_back(data)], [cells])
        return gzip.compress(data, 6, mtime=0) if self.file.zipped else data

    @classmethod
    def joined(cls, chunks: Iterable[tuple[Self, Sequence[Fill]]]) -> Iterator[bytes]:
        """The pieces of one file that holds these chunks, filled. By default there is just one."""
        ((sheet, fills),) = chunks
        yield sheet._filled(fills)

    def read_back(self, data: bytes) -> "SourceSheet":
        """What `_filled` gave, as a sheet."""
        from kernfill.io.sources import sheets

        assert self.file is not None
        file = replace(self.file, stream=io.BytesIO(data), zipped=False, original=None)
        return next(sheets(replace(file, is_output=True), self.options, None))

    def difference(self, after: Self, filled: check.Filled) -> str | None:
        """What is not the same, but for the filled cells, in a sheet of the same names and rows."""
        for position in range(len(self.names)):
            typed = (
                cells.spread(objects([(type(own), own) for own in cells.originals]), None)
                for cells in (self._cells(position), after._cells(position))
            )
            changed = np.not_equal(*typed) & check.unfilled(self, filled, position)
            if changed.any():
                return check.changed_cell(self, position, int(np.argmax(changed)))
        return None

    def _read(self, position: int) -> Reading:
        cells = self._cells(position)
        form = self._format(position, cells)
        return read_cells(self.names[position], cells, form, self.options, self.place)

    def _format(self, position: int, cells: Cells) -> ColumnFormat:
        name = self.names[position]
        form = self.formats.get((position, name))
        if form is None:
            return self.guessed_format(name, cells)
        if option := contradicted(form, cells):
            raise InputError(
                f"{self.source}, from {self.place(0)}: column {name!r} shows that its earlier rows "
                f"were read the wrong way; run again with {option}"
            )
        return form


@dataclass(frozen=True, eq=False)
class _LazyColumns(Sequence[Column]):
    sheet: SourceSheet

    def __len__(self) -> int:
        return len(self.sheet.names)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        return self.sheet.reading(range(len(self))[index]).column


@contextmanager
def damage_reported(source: str, what: str, remedy: str) -> Iterator[None]:
    """Libraries raise all kinds of errors on a damaged file."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except BaseException as error:
        # A panic in a Rust library is not an Exception, and has no class to import.
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        if re.search(
            r"(?i)bad_alloc|[me]alloc of size|out of memory|not enough memory", str(error)
        ):
            raise MemoryError from None
        cause = str(error).partition("\n")[0][:100]
        if "more than 64 bits" in cause:
            raise InputError(
                f"{source} has integers of 128 bits, which Arrow cannot read: save them as Int64 "
                "or decimals, or fill the polars frame in Python"
            ) from None
        raise InputError(
            f"{source} is a damaged or incomplete {what} ({cause}): {remedy}"
        ) from None
