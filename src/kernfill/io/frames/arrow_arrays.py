"""Arrow arrays of any type: brought into a plain layout and back, rearranged, and compared."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernfill.arrays import Bools, Ints
from kernfill.io.cells.distinct import frozen

TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())
_BINARY_TYPES = (pa.binary(), pa.large_binary(), pa.binary_view())


def plain(column: Any) -> Any:
    """One array, of a type that Arrow's functions take and that has room for any size."""
    if column.type in TEXT_TYPES or column.type in _BINARY_TYPES:
        column = column.cast(pa.large_string() if column.type in TEXT_TYPES else pa.large_binary())
    if isinstance(column, pa.ChunkedArray):
        if pa.types.is_run_end_encoded(column.type) and column.num_chunks:
            return pa.concat_arrays(list(map(plain, column.chunks)))  # not all runs can be joined
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if isinstance(column.type, pa.BaseExtensionType):
        return plain(column.storage)
    if pa.types.is_run_end_encoded(column.type):
        rows = np.arange(column.offset, column.offset + len(column))
        return take(plain(column.values), np.searchsorted(column.run_ends, rows, side="right"))
    return column


def plain_type(kind: Any) -> Any:
    """What is inside an extension type or a run-end encoding."""
    if isinstance(kind, pa.BaseExtensionType):
        return plain_type(kind.storage_type)
    return plain_type(kind.value_type) if pa.types.is_run_end_encoded(kind) else kind


def restored(array: Any, kind: Any) -> Any:
    """A plain array in the type that it came from, unless its fills have widened it."""
    inner = plain_type(kind)
    if any(inner in own and array.type in own for own in (TEXT_TYPES, _BINARY_TYPES)):
        array = array.cast(inner)
    if array.type != inner or kind == inner:
        return array
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, restored(array, kind.storage_type))
    values = restored(array, kind.value_type)
    with suppress(pa.ArrowNotImplementedError):
        return pc.run_end_encode(values, run_end_type=kind.run_end_type)
    ends = pa.array(np.arange(1, len(array) + 1), kind.run_end_type)
    return pa.RunEndEncodedArray.from_arrays(ends, values, kind)


def take(array: Any, rows: Ints) -> Any:
    try:
        return array.take(rows)
    except pa.ArrowNotImplementedError:  # for some nested types; but any can be sliced
        runs = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1) if len(rows) else []
        return pa.concat_arrays([array[:0], *(array[run[0] : run[-1] + 1] for run in runs)])


def first_difference(before: Any, after: Any, among: Bools) -> int | None:
    """The first of the rows `among` in which two columns of one type differ. NaN equals NaN."""
    old, new = map(_comparable, (before, after))
    if not len(rows := _suspects(old, new, among)):
        return None
    old, new = (take(plain(column), rows) for column in (old, new))
    if old.equals(new):
        return None
    for row, first, second in zip(rows.tolist(), old, new, strict=True):
        if not first.equals(second) and (
            not pa.types.is_nested(old.type) or frozen(first.as_py()) != frozen(second.as_py())
        ):
            return int(row)
    return None


def _comparable(column: Any) -> Any:
    """Floats become their bits. What Arrow can compare as it lies is not copied."""
    if not pa.types.is_primitive(column.type) and column.type not in TEXT_TYPES[:2]:
        column = plain(column)
        if pa.types.is_dictionary(column.type):
            column = _decoded(column)
    if not pa.types.is_floating(column.type):
        return column
    bits = pa.type_for_alias(f"uint{column.type.bit_width}")
    return pa.chunked_array([own.view(bits) for own in getattr(column, "chunks", [column])], bits)


def _decoded(coded: Any) -> Any:
    """Arrow's own way fails on views, which is what polars writes."""
    labels = plain(coded.dictionary)
    padded = pa.concat_arrays([labels, pa.nulls(1, labels.type)])
    return take(padded, coded.indices.cast(pa.int64()).fill_null(len(labels)).to_numpy())


def _suspects(old: Any, new: Any, among: Bools) -> Ints:
    """Those of the rows `among` that differ; of a nested type, those that may."""
    try:
        unequal = pc.not_equal(old, new)
    except pa.ArrowNotImplementedError:
        return np.flatnonzero(among & (not old.equals(new)))
    present = old.is_valid(), new.is_valid()
    differs = pc.or_(pc.xor(*present), pc.and_kleene(pc.and_(*present), unequal))
    # All this is done on bitmaps, 64 rows at a time.
    bitmap = pa.py_buffer(np.packbits(among, bitorder="little"))
    differs = pc.and_(differs, pa.Array.from_buffers(pa.bool_(), len(among), [None, bitmap]))
    return np.flatnonzero(differs) if pc.any(differs).as_py() else np.arange(0)
