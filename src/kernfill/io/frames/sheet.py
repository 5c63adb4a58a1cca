"""What the frame libraries share: each hands over its columns in one of three forms.

They are an Arrow array, a `Coded` column, or a NumPy array of Python objects.
"""

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kernfill.arrays import Ints
from kernfill.data.coding import objects
from kernfill.data.column import Column, Fill, Holds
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
        gaps = matching(cells, tokens_for(name, options.na)) & ~alone
        real = ~gaps & ~alone
        values = cells.spread(np.where(real, np.cumsum(real) - 1.0, np.nan), np.nan)
        labels = tuple(label for label, kept in zip(self.categories, real, strict=True) if kept)
        holds: Holds = "nothing" if np.isnan(values).all() else "text"
        gaps = cells.spread(gaps, True)
        column = Column(name, holds, values, gaps, labels, "ordered" if self.ordered else "fixed")
        return Reading(column, ColumnFormat(holds), labels[0] if labels else None)


class FrameSheet(SourceSheet):
    has_nulls = True
    rows_before = 0

    def __init__(self, source: str, frame: Any, names: Sequence[object], options: ReadOptions):
        limits.check_columns(source, len(names))
        if not len(frame) or not names:
            lacking = "columns" if len(frame) else "rows"
            raise InputError(f"{source} has no {lacking}: nothing to read")
        super().__init__(source, [str(name) for name in names], np.zeros(len(frame), bool), options)
        self.frame = frame

    @abstractmethod
    def _column(self, position: int) -> Any:
        """In one of the three forms."""

    def place(self, row: int) -> str:
        return f"row {self.rows_before + row + 1}"

    def _cells(self, position: int) -> Cells:
        column = self._column(position)
        if isinstance(column, Coded):
            codes = arrow_columns.cells(pa.array(column.codes))
            labels = [*column.categories, None]
            return Cells([labels[code] for code in codes.originals], codes.codes)
        return Cells.of(column) if isinstance(column, np.ndarray) else arrow_columns.cells(column)

    def _read(self, position: int) -> Reading:
        name, column = self.names[position], self._column(position)
        if isinstance(column, Coded):
            return column.reading(name, self.options)
        typed = isinstance(column, pa.Array) and arrow_columns.numpy_type(column.type) is not None
        if typed and name not in self.options.text_columns:
            return arrow_columns.typed_reading(name, column, self.options)
        return super()._read(position)

    def _filled_column(self, fill: Fill) -> Any:
        """In the form that it came in; as objects if no Arrow type holds both old and new cells."""
        column, reading = self._column(fill.position), self.reading(fill.position)
        if isinstance(column, Coded):
            return column.with_labels(fill.rows, as_objects(fill, reading))
        if isinstance(column, pa.Array):
            if (filled := arrow_columns.filled(column, fill, reading)) is not None:
                return filled
            column = objects(column.to_pylist())
        column = column.copy()
        column[fill.rows] = _thawed(as_objects(fill, reading), column)
        return column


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
