"""One Arrow array, read and filled. Observed cells are copied, and never pass through floats."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import time, timedelta
from decimal import Context, Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernfill.arrays import Bools, Ints
from kernfill.data.column import DURATION, Column, Fill, Holds
from kernfill.io.cells.dates import date_step
from kernfill.io.cells.distinct import Cells, factorize, frozen
from kernfill.io.cells.formats import ColumnFormat
from kernfill.io.cells.missing import token_numbers
from kernfill.io.cells.reading import Reading, as_objects, rounded
from kernfill.io.frames.arrow_arrays import TEXT_TYPES, take
from kernfill.io.options import ReadOptions, tokens_for

_HOLDS: dict[str, Holds] = {"b": "boolean", "M": "date"}
_REFUSALS = (pa.ArrowException, TypeError, ValueError, ArithmeticError)
_DECIMALS = Context(prec=400)
"""Digits for any float at any scale."""
_SECOND, _DAY = np.timedelta64(1, "s"), np.timedelta64(1, "D")


def numpy_type(kind: Any) -> np.dtype[Any] | None:
    """Of numbers, booleans, durations and moments; None for any other type."""
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return np.dtype(f"datetime64[{getattr(kind, 'unit', 'D')}]")
    tests = pa.types.is_boolean, pa.types.is_integer, pa.types.is_floating, pa.types.is_duration
    return np.dtype(kind.to_pandas_dtype()) if any(test(kind) for test in tests) else None


def cells(array: Any) -> Cells:
    try:
        return _cells(array)
    except (ValueError, OverflowError):  # no Python object holds them, so they are left alone
        return Cells([None], np.where(array.is_null().to_numpy(zero_copy_only=False), 0, -1))


def _cells(array: Any) -> Cells:
    if array.type not in TEXT_TYPES and numpy_type(array.type) is None:
        return Cells.of(array.to_pylist())
    encoded = _local(array).dictionary_encode(null_encoding="encode")
    distinct, codes = encoded.dictionary, encoded.indices.to_numpy()
    if pa.types.is_floating(array.type) or pa.types.is_timestamp(array.type):
        return Cells(list(map(frozen, distinct.to_numpy(zero_copy_only=False))), codes)
    return Cells(distinct.to_pylist(), codes)


def _local(array: Any) -> Any:
    """Moments on the local clock, and no half floats, which few of Arrow's functions take."""
    if getattr(array.type, "tz", None):
        return pc.local_timestamp(array)
    return array.cast(pa.float32()) if array.type == pa.float16() else array


def typed_reading(name: str, array: Any, options: ReadOptions) -> Reading:
    values = _local(array).to_numpy(zero_copy_only=False)
    return numpy_reading(name, values, np.dtype(numpy_type(array.type)), options)


def numpy_reading(name: str, values: Any, dtype: np.dtype[Any], options: ReadOptions) -> Reading:
    """`dtype` is the source's, of which nulls may have made floats. Durations become seconds."""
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
    unit = DURATION if dtype.kind == "m" else ""
    named_gaps = tuple(
        token_numbers(tokens_for(name, options.na + options.not_applicable)).tolist()
    )
    column = Column(name, holds, values, gaps, step=step, unit=unit, gap_numbers=named_gaps)
    return Reading(column, ColumnFormat(holds))


@dataclass(frozen=True, eq=False)
class Converted:
    """The fills of a column in its own type."""

    array: Any
    """The column, and after it the values that are new to it."""
    sources: Ints
    """(fills,): where each is in `array`, or -1 if the type cannot hold it."""

    def put(self, rows: Ints, length: int) -> Any:
        order = np.arange(length)
        order[rows] = np.where(self.sources < 0, rows, self.sources)
        return take(self.array, order)


def converted(array: Any, fill: Fill, reading: Reading, rounds: bool) -> Converted:
    """`rounds` says whether a fraction in a column of integers is rounded, or does not fit."""
    dtype = numpy_type(array.type)
    if dtype is not None and fill.holds == _HOLDS.get(dtype.kind, "number"):
        new, fits = _typed_fills(fill, reading, array.type, rounds)
        sources = np.where(fits, len(array) + np.arange(len(fits)), -1)
        return Converted(pa.concat_arrays([array, new]), sources)
    distinct, codes = factorize(as_objects(fill, reading))
    # A label that the column has is copied from one of its cells, which suits every type.
    column, rows = reading.column, {}
    if column.holds == fill.holds == "text" and array.type not in TEXT_TYPES:
        seen = np.flatnonzero(~np.isnan(column.values))
        positions, firsts = np.unique(column.values[seen].astype(np.intp), return_index=True)
        rows = {column.labels[at]: row for at, row in zip(positions, seen[firsts], strict=True)}
    lacking = [value for value in distinct if value not in rows]
    new, fitting = from_objects(lacking, array.type)
    rows |= {value: len(array) + at for at, value in enumerate(fitting)}
    sources = np.array([rows.get(value, -1) for value in distinct])[codes]
    return Converted(pa.concat_arrays([array, new]) if fitting else array, sources)


def widened(array: Any, fill: Fill, reading: Reading) -> Converted | None:
    """In a type that holds all the fills, if there is one in which no observed cell changes."""
    dtype = numpy_type(array.type)
    numeric = dtype is not None and dtype.kind in "iuf"
    try:
        own = numeric and fill.holds == "number"
        new = pa.array(fill.values.astype(float) if own else _listed(as_objects(fill, reading)))
        if own and dtype is not None and dtype.kind != "f":
            with suppress(pa.ArrowInvalid):
                new = new.cast(pa.int64())
        null = _local(array).is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
        if np.delete(null, fill.rows).all():
            array = pa.nulls(len(array), new.type)
        elif numeric and (pa.types.is_floating(new.type) or pa.types.is_integer(new.type)):
            array = array.cast(new.type)  # which refuses to lose a digit
        return Converted(pa.concat_arrays([array, new]), len(array) + np.arange(len(new)))
    except _REFUSALS:
        return None


def from_objects(values: Sequence[Any], kind: Any) -> tuple[Any, list[Any]]:
    """An array of those of the values that the type holds, and which they are."""
    try:
        items = [_thawed(value, kind) for value in values]
        array = pa.array(items, kind)
        if kind in TEXT_TYPES and all(isinstance(item, str) for item in items):
            return array, list(values)
        if all(map(_is_kept, items, array.to_pylist())):
            return array, list(values)
    except _REFUSALS:
        pass
    if len(values) <= 1:
        return None, []
    halves = values[: len(values) // 2], values[len(values) // 2 :]
    found = [own for half in halves if (own := from_objects(half, kind))[1]]
    array = pa.concat_arrays([array for array, _ in found]) if found else None
    return array, [value for _, fitting in found for value in fitting]


def _is_kept(value: object, stored: object) -> bool:
    """Arrow would turn 2.7 into 2, True into 1.0 and 5 into a date, without a word."""
    if type(value) is type(stored) and isinstance(value, float | time | timedelta):
        return True  # to the type's precision
    return frozen(value) == frozen(stored) and isinstance(value, bool) == isinstance(stored, bool)


def _listed(labels: Sequence[Any]) -> list[Any]:
    return [sorted(label, key=str) if isinstance(label, frozenset) else label for label in labels]


def _thawed(value: Any, kind: Any) -> Any:
    """A label or a number as Arrow takes it for this type."""
    if pa.types.is_decimal(kind) and type(value) in (int, float, Decimal):
        return Decimal(str(value)).quantize(Decimal(1).scaleb(-kind.scale), context=_DECIMALS)
    if not isinstance(value, tuple | frozenset) or not pa.types.is_nested(kind):
        return value
    if pa.types.is_struct(kind):
        return {name: _thawed(item, kind.field(name).type) for name, item in value}
    if pa.types.is_map(kind):
        return [(_thawed(key, kind.key_type), _thawed(item, kind.item_type)) for key, item in value]
    return [_thawed(item, kind.field(0).type) for item in _listed([value])[0]]


def _typed_fills(fill: Fill, reading: Reading, kind: Any, rounds: bool) -> tuple[Any, Bools]:
    """The values, and which of them the type holds."""
    dtype = np.dtype(numpy_type(kind))
    values = rounded(fill, reading) if dtype.kind in "bM" else fill.values.astype(float)
    if dtype.kind == "b":
        return pa.array(values.astype(bool)), np.ones(len(values), bool)
    if dtype.kind == "f":
        fits = np.abs(values) <= float(np.finfo(dtype).max)
        return pa.array(np.where(fits, values, 0).astype(dtype)), fits
    if dtype.kind in "iu":
        whole, fits = _integers(values, dtype)
        return pa.array(whole), fits & (rounds | (values == np.rint(values)))
    tick = np.ones((), dtype.str.replace("M8", "m8"))
    if dtype.kind == "m":
        ticks, fits = _integers(values * (_SECOND / tick), np.dtype(np.int64))
    else:  # to the millisecond, which a float of days holds safely
        milliseconds = _integers(values * 86_400_000, np.dtype(np.int64))[0]
        ticks, fits = milliseconds.view("M8[ms]"), np.abs(values * (_DAY / tick)) < 2.0**63
    new = pa.array(np.where(fits, ticks, np.zeros_like(ticks)).astype(dtype))
    if getattr(kind, "tz", None) and not fill.in_utc:
        return pc.assume_timezone(new, kind.tz, ambiguous="earliest", nonexistent="latest"), fits
    return new.cast(kind), fits


def _integers(values: Any, dtype: np.dtype[Any]) -> tuple[Any, Bools]:
    """Rounded. As a float, the largest integers of 64 bits lie just past their type's end."""
    span, values = np.iinfo(dtype), np.rint(values)
    top = values == float(span.max)
    fits = (values >= float(span.min)) & (values <= float(span.max))
    whole = np.where(fits & ~top, values, 0).astype(dtype)
    whole[top] = span.max
    return whole, fits
