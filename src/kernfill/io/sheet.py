"""What the sheets of all formats share: a column is parsed when it is first asked for."""

import gzip
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any, Self

from kernfill.arrays import Bools
from kernfill.data.column import Column, Fill, Ids, Sheet
from kernfill.errors import InputError
from kernfill.io.cells.distinct import Cells
from kernfill.io.cells.formats import ColumnFormat, contradicted, guess_format
from kernfill.io.cells.reading import Reading, read_cells
from kernfill.io.options import SPECIMEN, Habits, ReadOptions


@dataclass(frozen=True, eq=False)
class File:
    name: str
    stream: IO[bytes]
    """Its content, seekable, and unpacked if it is `zipped`."""
    zipped: bool = False
    original: bytes | None = None
    """Its own bytes if it is read whole, which come back when nothing is filled."""


class SourceSheet(Sheet):
    """A format gives the `_cells` of a column, and its source `_filled`."""

    file: File | None = None
    habits = Habits()
    has_nulls = False
    """Whether the source can mark a gap itself, so that its labels are all meant."""

    def __init__(self, source: str, names: Sequence[str], blank_rows: Bools, options: ReadOptions):
        super().__init__(source, names, blank_rows)
        self.options = options
        self.formats: dict[int, ColumnFormat] = {}
        """Each column's format, once some rows have shown it. The chunks of a file share them."""
        self._readings: dict[int, Reading] = {}

    @abstractmethod
    def _cells(self, position: int) -> Cells: ...

    @abstractmethod
    def _filled(self, fills: Sequence[Fill]) -> Any:
        """Each of the fills has some rows."""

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

    def filled(self, fills: Sequence[Fill]) -> Any:
        fills = [fill for fill in fills if len(fill.rows)]
        if not fills and self.file and self.file.original is not None:
            return self.file.original
        result = self._filled(fills)
        return gzip.compress(result, 6, mtime=0) if self.file and self.file.zipped else result

    @classmethod
    def joined(cls, chunks: Iterable[tuple[Self, Sequence[Fill]]]) -> Iterator[bytes]:
        """The pieces of one file that holds these chunks, filled. Gzip members may just follow."""
        return (sheet.filled(fills) for sheet, fills in chunks)

    def _read(self, position: int) -> Reading:
        cells = self._cells(position)
        form = self._format(position, cells)
        return read_cells(self.names[position], cells, form, self.options, self.place)

    def _format(self, position: int, cells: Cells) -> ColumnFormat:
        name, form = self.names[position], self.formats.get(position)
        if form is None or form.holds == "nothing":
            form = guess_format(name, cells, self.options, self.habits, self.has_nulls)
        elif option := contradicted(form, cells):
            raise InputError(
                f"{self.source}, from {self.place(0)}: column {name!r} shows that its earlier rows "
                f"were read the wrong way; run again with {option}"
            )
        self.formats[position] = form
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
    except InputError:
        raise
    except BaseException as error:
        # A panic in a Rust library is not an Exception, and has no class to import.
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        cause = str(error).partition("\n")[0][:100]
        raise InputError(
            f"{source} is a damaged or incomplete {what} ({cause}): {remedy}"
        ) from None
