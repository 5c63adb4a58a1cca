"""One Arrow array, read and filled. Observed cells are copied, and never pass through floats."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernfill.arrays import Bools
from kernfill.data.column import Column, Fill, Holds
from kernfill.io.cells.dates import date_step
from kernfill.io.cells.distinct import Cells, frozen
from kernfill.io.cells.formats import ColumnFormat
from kernfill.io.cells.missing import token_numbers
from kernfill.io.cells.reading import Reading, as_objects, rounded
from kernfill.io.options import ReadOptions, tokens_for

TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())
_HOLDS: dict[str, Holds] = {"b": "boolean", "M": "date"}
_SECOND, _DAY = np.timedelta64(1, "s"), np.timedelta64(1, "D")


def whole(column: Any) -> Any:
    """One array, of a type that all of Arrow's functions take and that has room for any size."""
    column = column.cast(pa.large_string()) if column.type in TEXT_TYPES else column
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def numpy_type(kind: Any) -> np.dtype[Any] | None:
    """Of numbers, booleans, durations and moments; None for any other type."""
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return np.dtype(f"datetime64[{getattr(kind, 'unit', 'D')}]")
    tests = pa.types.is_boolean, pa.types.is_integer, pa.types.is_floating, pa.types.is_duration
    return np.dtype(kind.to_pandas_dtype()) if any(test(kind) for test in tests) else None


def cells(array: Any) -> Cells:
    if array.type not in TEXT_TYPES and numpy_type(array.type) is None:
        return Cells.of(array.to_pylist())
    encoded = _plain(array).dictionary_encode(null_encoding="encode")
    distinct, codes = encoded.dictionary, encoded.indices.to_numpy()
    if pa.types.is_floating(array.type) or pa.types.is_timestamp(array.type):
        return Cells(list(map(frozen, distinct.to_numpy(zero_copy_only=False))), codes)
    return Cells(distinct.to_pylist(), codes)


def _plain(array: Any) -> Any:
    """Moments on the local clock, and no half floats, which few of Arrow's functions take."""
    if getattr(array.type, "tz", None):
        return pc.local_timestamp(array)
    return array.cast(pa.float32()) if array.type == pa.float16() else array


def typed_reading(name: str, array: Any, options: ReadOptions) -> Reading:
    """Durations are numbers of seconds."""
    dtype, values = np.dtype(numpy_type(array.type)), _plain(array).to_numpy(zero_copy_only=False)
    if dtype.kind in "mM":
        values = values / _SECOND if dtype.kind == "m" else (values - np.datetime64(0, "D")) / _DAY
    values, holds = values.astype(np.float64), _HOLDS.get(dtype.kind, "number")
    gaps = np.isnan(values)
    if holds == "number" and (options.na or options.not_applicable):

        def named(tokens: tuple[str, ...]) -> Bools:
            numbers = token_numbers(tokens_for(name, tokens))
            with np.errstate(over="ignore"):  # -999.9 is another number in 32 bits
                return np.isin(values, numbers.astype(dtype if dtype.kind == "f" else float))

        alone = named(options.not_applicable)
        gaps = (gaps | named(options.na)) & ~alone
        values[gaps | alone] = np.nan
    step = date_step(values) if dtype.kind == "M" else 1.0 if dtype.kind in "iub" else None
    if np.isnan(values).all():
        holds, step = "nothing", None
    return Reading(Column(name, holds, values, gaps, step=step), ColumnFormat(holds))


def filled(array: Any, fill: Fill, reading: Reading) -> Any:
    """In its own type if that holds the fills, else in a wider one; None if there is none."""
    dtype = numpy_type(array.type)
    if dtype is not None and fill.holds == _HOLDS.get(dtype.kind, "number"):
        new = _typed_fills(fill, reading, array.type, dtype)
    elif (new := from_objects(as_objects(fill, reading), array.type)) is None:
        return None
    order = np.arange(len(array))
    order[fill.rows] = len(array) + np.arange(len(fill.rows))
    if new.type != array.type:
        null = _plain(array).is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
        if null[order < len(array)].all():
            array = pa.nulls(len(array), new.type)
        elif any(own is None or own.kind not in "iuf" for own in (dtype, numpy_type(new.type))):
            return None
    return pa.concat_arrays([array.cast(new.type, safe=False), new]).take(order)


def _typed_fills(fill: Fill, reading: Reading, kind: Any, dtype: np.dtype[Any]) -> Any:
    values = rounded(fill, reading) if dtype.kind in "bM" else fill.values.astype(float)
    if dtype.kind in "mM":
        milliseconds = np.rint(values * (1000 if dtype.kind == "m" else 86_400_000))
        new = pa.array(milliseconds.astype(np.int64).astype(f"{dtype.kind}8[ms]").astype(dtype))
        if getattr(kind, "tz", None):
            return pc.assume_timezone(new, kind.tz, ambiguous="earliest", nonexistent="latest")
        return new.cast(kind)
    if dtype.kind in "iu" and np.all(values == np.rint(values)):
        for wider in (dtype, np.dtype(np.int64)):
            if np.iinfo(wider).min <= int(values.min()) <= int(values.max()) <= np.iinfo(wider).max:
                return pa.array(values.astype(wider))
    fits = dtype.kind == "f" and np.abs(values).max() <= float(np.finfo(dtype).max)
    return pa.array(values.astype(dtype) if fits or dtype.kind == "b" else values)


def from_objects(values: Sequence[Any], kind: Any) -> Any:
    """In this type if it holds them, else in their own; None if they have none."""
    items = [sorted(item, key=str) if isinstance(item, frozenset) else item for item in values]
    if pa.types.is_struct(kind):
        items = [dict(item) for item in items]
    # Arrow would turn 2.7 into 2, and True into 1.0, without a word.
    lossy = pa.types.is_integer(kind) and any(type(item) is not int for item in items)
    lossy |= pa.types.is_floating(kind) and any(type(item) is bool for item in items)
    for wanted in (None,) if lossy else (kind, None):
        try:
            return pa.array(items, wanted)
        except (pa.ArrowException, TypeError, OverflowError):
            continue
    return None
