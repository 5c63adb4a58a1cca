"""What the frame libraries share: each hands over its columns in one of three forms.

They are an Arrow array, a `Coded` column, or a NumPy array of Python objects.
"""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.coding import nulls_among, objects
from kernfill.data.column import Column, Fill, Holds, NewRows, PlainCells, Sheet
from kernfill.data.labels import id_name
from kernfill.errors import InputError
from kernfill.io import limits
from kernfill.io.cells.distinct import Cells
from kernfill.io.cells.formats import ColumnFormat
from kernfill.io.cells.missing import matching
from kernfill.io.cells.reading import Reading, as_objects
from kernfill.io.frames import arrow_columns
from kernfill.io.options import ReadOptions, tokens_for
from kernfill.io.sheet import SourceSheet

Placed = tuple[Callable[[], Any], Bools]
_FEW_ROWS = 32
"""Up to here, Python takes less time over the cells than NumPy takes to start on a column."""
_SHORT_ROWS = 1000
"""Up to here, keeping a copy of each column costs little memory."""


@dataclass(frozen=True, eq=False)
class Coded:
    """A categorical column, whose categories may be any Python objects."""

    categories: Sequence[Hashable]
    codes: Ints
    """(rows,): positions in `categories`, or -1 for a null."""
    ordered: bool

    def with_labels(self, rows: Ints, labels: Sequence[Hashable]) -> "Coded":
        """Labels that the categories lack are added at their end."""
        categories = list(self.categories)
        positions = {id_name(label): code for code, label in enumerate(categories)}
        exact = {label: code for code, label in enumerate(categories)}
        for label in dict.fromkeys(labels):
            if label not in exact:
                exact[label] = positions.get(id_name(label), len(categories))
                if exact[label] == len(categories):
                    categories.append(label)
        codes = self.codes.astype(np.intp)
        codes[rows] = [exact[label] for label in labels]
        return Coded(categories, codes, self.ordered)

    def reading(self, name: str, options: ReadOptions) -> Reading:
        cells = Cells(list(self.categories), self.codes)
        alone = matching(cells, tokens_for(name, options.not_applicable))
        null = np.array([label is None for label in self.categories], bool)
        gaps = (null | matching(cells, tokens_for(name, options.na))) & ~alone
        real = ~gaps & ~alone
        values = cells.spread(np.where(real, np.cumsum(real) - 1.0, np.nan), np.nan)
        labels = tuple(label for label, kept in zip(self.categories, real, strict=True) if kept)
        holds: Holds = "nothing" if np.isnan(values).all() else "text"
        gaps = cells.spread(gaps, True)
        column = Column(name, holds, values, gaps, labels, "ordered" if self.ordered else "fixed")
        return Reading(column, ColumnFormat(holds), labels[0] if labels else None)


class FrameSheet(SourceSheet):
    has_nulls = True
    keeps_types = False
    """A file's types never change. In memory, a column may be widened to hold its fills."""
    rows_before = 0

    def __init__(self, source: str, frame: Any, names: Sequence[object], options: ReadOptions):
        limits.check_columns(source, len(names))
        if not len(frame) or not names:
            lacking = "columns" if len(frame) else "rows"
            raise InputError(f"{source} has no {lacking}: nothing to read")
        super().__init__(source, [str(name) for name in names], np.zeros(len(frame), bool), options)
        self.frame = frame
        self._columns: dict[int, Any] = {}
        self._last_placed: dict[int, tuple[Fill, Placed]] = {}

    @abstractmethod
    def _column(self, position: int) -> Any:
        """In one of the three forms."""

    @abstractmethod
    def _filled_frame(self, fills: Sequence[Fill]) -> Any: ...

    def _filled(self, fills: Sequence[Fill]) -> Any:
        return self._filled_frame(fills)

    def _taken(self, orders: Sequence[Ints]) -> Any:
        """A frame with these rows of each column, and a null for -1; None if there is no way."""

    def plain_cells(self) -> PlainCells | None:
        return self._listed() if self._is_plain else None

    @property
    def _is_plain(self) -> bool:
        """Whether it is so short that it is read cell by cell, with no tokens to look for."""
        tokens = self.options.na or self.options.not_applicable
        return not tokens and not self.formats and len(self.frame) <= _FEW_ROWS

    def _listed(self) -> PlainCells | None:
        """Each column as a list, if the library has a quick way."""
        return None

    def _floats(self, position: int) -> Floats | None:
        """The column, if it is a NumPy array of float64, which need not pass through Arrow."""
        return None

    def instants(self, position: int) -> Floats:
        column = self.column(position)
        if not isinstance(column, pa.Array) or not getattr(column.type, "tz", None):
            return super().instants(position)
        naive = column.cast(pa.timestamp(column.type.unit))
        return arrow_columns.typed_reading("", naive, self.options).column.values

    def with_rows(self, added: NewRows) -> Sheet:
        like = np.insert(np.arange(len(self.frame)), added.before, added.like)
        gaps = np.insert(np.arange(len(self.frame)), added.before, -1)
        frame = self._taken([like if at in added.copied else gaps for at in range(len(self.names))])
        if frame is None:
            return super().with_rows(added)
        return self._of(self._of(frame)._filled_frame(self.time_fills(added)))

    def _of(self, frame: Any) -> Self:
        """The same source with other rows."""
        sheet = copy(self)
        sheet.frame, sheet.blank_rows, sheet._readings = frame, np.zeros(len(frame), bool), {}
        sheet._columns, sheet._last_placed = {}, {}
        sheet.file = self.file and replace(self.file, original=None)
        return sheet

    def column(self, position: int) -> Any:
        """Kept for a short table, where handing it over takes longer than all else done with it."""
        if len(self.frame) > _SHORT_ROWS:
            return self._column(position)
        if position not in self._columns:
            self._columns[position] = self._column(position)
        return self._columns[position]

    def _objects(self, position: int) -> NDArray[Any] | None:
        """The column as Python objects, if the library can hold such a column."""
        return None

    def _can_have(self, position: int, categories: Sequence[Hashable]) -> bool:
        """Whether a categorical column can get these categories, its own and then some more."""
        return True

    def is_spelled(self, position: int) -> bool:
        column = self.column(position)
        typed = isinstance(column, pa.Array) and arrow_columns.numpy_type(column.type) is not None
        return not isinstance(column, Coded) and not typed

    def _is_direct(self, fill: Fill) -> bool:
        """Whether its values go in as they are, such as floats among floats."""
        floats = fill.holds == "number" and self._floats(fill.position) is not None
        return floats and bool(np.isfinite(fill.values).all())

    def _fits(self, fill: Fill) -> Bools:
        if self._is_direct(fill):
            return np.ones(len(fill.rows), bool)
        placed = self._placed(fill)
        if len(self.frame) <= _SHORT_ROWS:
            self._last_placed[fill.position] = fill, placed
        return placed[1]

    def place(self, row: int) -> str:
        return f"row {self.rows_before + row + 1}"

    def _cells(self, position: int) -> Cells:
        column = self.column(position)
        if isinstance(column, Coded):
            codes = arrow_columns.cells(pa.array(column.codes))
            labels = [*column.categories, None]
            return Cells([labels[code] for code in codes.originals], codes.codes)
        return Cells.of(column) if isinstance(column, np.ndarray) else arrow_columns.cells(column)

    def _read(self, position: int) -> Reading:
        name = self.names[position]
        if name not in self.options.text_columns and (floats := self._floats(position)) is not None:
            return arrow_columns.numpy_reading(name, floats, floats.dtype, self.options)
        column = self.column(position)
        if isinstance(column, Coded):
            return column.reading(name, self.options)
        typed = isinstance(column, pa.Array) and arrow_columns.numpy_type(column.type) is not None
        if typed and name not in self.options.text_columns:
            return arrow_columns.typed_reading(name, column, self.options)
        if self._is_plain and name in self.options.text_columns and _is_blank(column):
            values, gaps = np.full(len(column), np.nan), np.ones(len(column), bool)
            return Reading(Column(name, "nothing", values, gaps), ColumnFormat("nothing"))
        return super()._read(position)

    def _filled_column(self, fill: Fill) -> Any:
        """In the form that it came in; or as objects, if only they hold old and new cells."""
        tried, placed = self._last_placed.pop(fill.position, (None, None))
        return (placed if placed and tried is fill else self._placed(fill))[0]()

    def _placed(self, fill: Fill) -> Placed:
        """A way to make the filled column, and which of the fill's values it will hold."""
        column, reading = self.column(fill.position), self.reading(fill.position)
        if isinstance(column, Coded):
            new = column.with_labels(fill.rows, as_objects(fill, reading))
            known = new.codes[fill.rows] < len(column.categories)
            return lambda: new, known | self._can_have(fill.position, new.categories)
        if isinstance(column, pa.Array):
            own = arrow_columns.converted(column, fill, reading, rounds=self.keeps_types)
            if (own.sources < 0).any() and not self.keeps_types:
                wider = arrow_columns.widened(column, fill, reading)
                own = wider or arrow_columns.converted(column, fill, reading, rounds=True)
            fits, length = own.sources >= 0, len(column)
            if fits.all() or (column := self._objects(fill.position)) is None:
                return lambda: own.put(fill.rows, length), fits
        column = column.copy()
        column[fill.rows] = _thawed(as_objects(fill, reading), column)
        return lambda: column, np.ones(len(fill.rows), bool)


def _is_blank(column: Any) -> bool:
    if isinstance(column, pa.Array):
        return bool(column.null_count == len(column))
    return all(nulls_among(column))


def _thawed(labels: Sequence[object], others: NDArray[Any]) -> NDArray[Any]:
    """Frozen labels as the sets, lists, dicts or arrays that the `others` of their column are."""
    containers = (set, frozenset, list, tuple, dict, np.ndarray)
    kind: Any = next((type(other) for other in others if isinstance(other, containers)), None)

    def thaw(label: Any) -> Any:
        if kind not in containers or not isinstance(label, tuple | frozenset):
            return label
        items = sorted(label, key=str) if isinstance(label, frozenset) else label
        return np.array(items) if kind is np.ndarray else kind(items)

    return objects([thaw(label) for label in labels])
