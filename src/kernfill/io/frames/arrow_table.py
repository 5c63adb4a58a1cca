"""Arrow tables and record batches."""

from collections.abc import Hashable, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa

from kernfill.arrays import Ints
from kernfill.data.column import Fill
from kernfill.errors import InputError
from kernfill.io import check
from kernfill.io.cells.distinct import frozen
from kernfill.io.frames.arrow_arrays import first_difference, plain, plain_type, restored, take
from kernfill.io.frames.arrow_columns import from_objects
from kernfill.io.frames.sheet import Coded, FrameSheet
from kernfill.io.options import ReadOptions


class ArrowSheet(FrameSheet):
    def __init__(self, table: Any, options: ReadOptions, source: str = "the table") -> None:
        # pandas stores an index that is not a plain range as further columns.
        index = (table.schema.pandas_metadata or {}).get("index_columns", [])
        unnamed = {name for name in map(str, index) if name.startswith("__index_level_")}
        names = {at: name for at, name in enumerate(table.column_names) if name not in unnamed}
        super().__init__(source, table, list(names.values()), options)
        self.places = list(names)

    def _column(self, position: int) -> Any:
        return from_arrow(self.frame.column(self.places[position]))

    def _can_have(self, position: int, categories: Sequence[Hashable]) -> bool:
        return can_have(self.frame.column(self.places[position]), categories, self.keeps_types)

    def difference(self, after: Self, filled: check.Filled) -> str | None:
        if self.frame.schema.names != after.frame.schema.names:
            return "the index"
        positions = {place: position for position, place in enumerate(self.places)}
        for place, (old, new) in enumerate(zip(self.frame.schema, after.frame.schema, strict=True)):
            if not old.equals(new):
                return f"the type of column {old.name!r} from {old.type} to {new.type}"
            among = check.unfilled(self, filled, positions.get(place, -1))
            row = first_difference(self.frame.column(place), after.frame.column(place), among)
            if row is not None:
                return f"column {old.name!r} in {self.place(row)}"
        return None

    def _taken(self, orders: Sequence[Ints]) -> Any:
        table, own = self.frame, dict(zip(self.places, orders, strict=True))
        gaps, columns = np.min(orders, axis=0), []
        for place, column in enumerate(table.columns):
            array, order = plain(column), own.get(place, gaps)
            padded = pa.concat_arrays([array, pa.nulls(1, array.type)])
            columns.append(restored(take(padded, order % len(padded)), column.type))
        return type(table).from_arrays(columns, schema=table.schema)

    def _filled_frame(self, fills: Sequence[Fill]) -> Any:
        table = self.frame
        for fill in fills:
            field = table.schema.field(place := self.places[fill.position])
            column = to_arrow(self._filled_column(fill), table.column(place))
            table = table.set_column(place, field.with_type(column.type), column)
        return table


class StreamSheet(ArrowSheet):
    """Anything with Arrow's stream interface. It comes back as a table, or a reader as a reader."""

    def __init__(self, stream: Any, options: ReadOptions) -> None:
        self._is_reader = isinstance(stream, pa.RecordBatchReader)
        try:
            table = pa.RecordBatchReader.from_stream(stream).read_all()
        except pa.ArrowException as error:
            raise InputError(f"cannot read the Arrow stream as a table: {error}") from None
        super().__init__(table, options, "the stream")

    def _filled(self, fills: Sequence[Fill]) -> Any:
        table = self._filled_frame(fills)
        return table.to_reader() if self._is_reader else table


def from_arrow(column: Any) -> Any:
    """In the form that a `FrameSheet` takes."""
    array = plain(column)
    if not pa.types.is_dictionary(array.type):
        return array
    codes = array.indices.cast(pa.int64()).fill_null(-1).to_numpy()
    return Coded(list(map(frozen, array.dictionary.to_pylist())), codes, array.type.ordered)


def to_arrow(new: Any, old: Any) -> Any:
    """A filled column as an array like the `old` one."""
    if isinstance(new, Coded):
        labels, index_type = plain(old).dictionary, plain_type(old.type).index_type
        if added := new.categories[len(labels) :]:
            labels = pa.concat_arrays([labels, from_objects(added, labels.type)[0]])
            index_type = index_type if _has_room(index_type, len(labels)) else pa.int32()
        indices = pa.array(new.codes, mask=new.codes < 0).cast(index_type)
        new = pa.DictionaryArray.from_arrays(indices, labels, ordered=new.ordered)
    return restored(new, old.type)


def can_have(column: Any, categories: Sequence[Hashable], keeps_type: bool = False) -> bool:
    """Whether a dictionary array can get these categories, its own and then some more."""
    array = plain(column)
    added = categories[len(array.dictionary) :]
    room = not keeps_type or _has_room(array.type.index_type, len(categories))
    return room and len(from_objects(added, array.type.value_type)[1]) == len(added)


def _has_room(index_type: Any, categories: int) -> bool:
    return bool(categories - 1 <= np.iinfo(index_type.to_pandas_dtype()).max)
