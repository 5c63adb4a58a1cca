"""Arrow tables and record batches."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from kernfill.data.column import Fill
from kernfill.data.labels import id_name
from kernfill.io.cells.distinct import frozen
from kernfill.io.frames.arrow_columns import TEXT_TYPES, from_objects, whole
from kernfill.io.frames.sheet import Coded, FrameSheet
from kernfill.io.options import ReadOptions


class ArrowSheet(FrameSheet):
    def __init__(self, table: Any, options: ReadOptions, source: str = "the table") -> None:
        # pandas stores an index that is not a plain range as further columns.
        index = (table.schema.pandas_metadata or {}).get("index_columns", [])
        unnamed = {name for name in map(str, index) if name.startswith("__index_level_")}
        names = {at: name for at, name in enumerate(table.column_names) if name not in unnamed}
        super().__init__(source, table, list(names.values()), options)
        self._places = list(names)

    def _column(self, position: int) -> Any:
        return from_arrow(self.frame.column(self._places[position]))

    def _filled(self, fills: Sequence[Fill]) -> Any:
        table = self.frame
        for fill in fills:
            field = table.schema.field(place := self._places[fill.position])
            column = to_arrow(self._filled_column(fill), table.column(place))
            table = table.set_column(place, field.with_type(column.type), column)
        return table


def from_arrow(column: Any) -> Any:
    """In the form that a `FrameSheet` takes."""
    array = whole(column)
    if not pa.types.is_dictionary(array.type):
        return array
    codes = array.indices.cast(pa.int64()).fill_null(-1).to_numpy()
    return Coded(list(map(frozen, array.dictionary.to_pylist())), codes, array.type.ordered)


def to_arrow(new: Any, old: Any) -> Any:
    """A filled column as an array like the `old` one. Cells of several types become text."""
    if isinstance(new, np.ndarray):
        return _as_text(new.tolist())
    if not isinstance(new, Coded):
        return new.cast(old.type) if new.type in TEXT_TYPES and old.type in TEXT_TYPES else new
    labels, index_type = whole(old).dictionary, old.type.index_type
    if len(new.categories) > len(labels):
        labels = from_objects(new.categories, labels.type) or _as_text(new.categories)
        index_type = pa.int32() if len(labels) > 2 ** (index_type.bit_width - 1) else index_type
    indices = pa.array(new.codes, mask=new.codes < 0).cast(index_type)
    return pa.DictionaryArray.from_arrays(indices, labels, ordered=new.ordered)


def _as_text(values: Sequence[object]) -> Any:
    return pa.array([None if value is None else id_name(value) for value in values], pa.string())
