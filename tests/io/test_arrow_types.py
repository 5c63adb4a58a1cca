"""For seeded columns of every Arrow type, nested too: gaps are filled, and nothing else changes."""

import datetime as dt
import io
import re
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from kernfill.errors import InputError
from kernfill.io import read_sheet
from tests.io.sheets import first_values, notable, read

ARROW = int(pa.__version__.partition(".")[0])
ROWS = 8
UNITS = ("s", "ms", "us", "ns")
LEAVES = [
    *(pa.type_for_alias(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)),
    *(pa.float16(), pa.float32(), pa.float64(), pa.bool_(), pa.null()),
    *(pa.string(), pa.large_string(), pa.string_view()),
    *(pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(3)),
    *(pa.decimal128(5, 2), pa.decimal128(38, 20), pa.decimal256(60, 0)),
    *(pa.date32(), pa.date64(), pa.month_day_nano_interval()),
    *(pa.time32("s"), pa.time32("ms"), pa.time64("us"), pa.time64("ns")),
    *(pa.timestamp(unit, zone) for unit in UNITS for zone in (None, "Europe/Berlin")),
    *map(pa.duration, UNITS),
]


def leaf(kind, rng, count):
    """Values from all over the type's range, with its ends, and nulls."""
    picks = rng.integers(0, 4, count)
    if pa.types.is_integer(kind):
        span = np.iinfo(kind.to_pandas_dtype())
        pool = [span.max, span.min, span.max - 1, 7]
    elif pa.types.is_floating(kind):
        pool = np.array([0.1, -0.0, np.nan, 65000], kind.to_pandas_dtype())
    elif pa.types.is_decimal(kind):
        digits = ["9" * kind.precision, "-1", "123", "0"]
        pool = [Decimal(f"{own}e-{kind.scale}") for own in digits]
    elif pa.types.is_date(kind):
        pool = [dt.date.max, dt.date.min, dt.date(2024, 2, 29), dt.date(1969, 12, 31)]
    elif kind == pa.month_day_nano_interval():
        pool = [(1, 2, 3), (0, 0, 0), (-1, 0, 5), (0, 31, 0)]
    elif pa.types.is_time(kind):
        pool = [0, 1, 86_399, 4_001]
    elif pa.types.is_temporal(kind):
        pool = [0, 1, -1_000_000_007, 253_402_000_000]
    elif kind in (pa.null(), pa.bool_()):
        pool = [None] * 4 if kind == pa.null() else [True, False] * 2
    else:
        pool = ["abc", "=é", "NA!", "\0\n "]
    return pa.array(pool, kind) if not count else mixed(pa.array(pool, kind), picks, rng)


def mixed(values, picks, rng):
    """Slices, as some types cannot be taken from."""
    null = pa.nulls(1, values.type)
    return pa.concat_arrays([null if rng.random() < 0.25 else values[at : at + 1] for at in picks])


def nested(rng, depth, count=ROWS):
    if not depth:
        return leaf(LEAVES[rng.integers(len(LEAVES))], rng, count)
    inner, other = nested(rng, depth - 1, 2 * count), nested(rng, 0, count)
    offsets = pa.array(np.sort(rng.integers(0, 2 * count, count + 1)), pa.int32())
    sizes, tags = pc.subtract(offsets[1:], offsets[:-1]), rng.integers(0, 2, count).astype(np.int8)
    ends = pa.array(np.arange(2, count + 1, 2), pa.int16())
    array = rng.choice(
        [
            lambda: pa.ListArray.from_arrays(offsets, inner),
            lambda: pa.LargeListArray.from_arrays(offsets.cast(pa.int64()), inner),
            lambda: pa.ListViewArray.from_arrays(offsets[:-1], sizes, inner),
            lambda: pa.FixedSizeListArray.from_arrays(inner, 2),
            lambda: pa.StructArray.from_arrays([inner[:count], other], ["a", "b"]),
            lambda: pa.MapArray.from_arrays(offsets, pa.array(range(2 * count)), inner),
            lambda: pa.UnionArray.from_sparse(pa.array(tags), [inner[:count], other]),
            lambda: pa.RunEndEncodedArray.from_arrays(ends, inner[: count // 2]),
            lambda: pa.DictionaryArray.from_arrays(pa.array(tags), other[:2]),
            lambda: pa.ExtensionArray.from_storage(pa.opaque(other.type, "a", "b"), other),
        ]
    )()
    flat = pa.types.is_dictionary(array.type) or pa.types.is_run_end_encoded(array.type)
    return array if flat else mixed(array, range(count), rng)


def columns():
    for seed, kind in enumerate(LEAVES):
        yield pytest.param(leaf(kind, np.random.default_rng(seed), ROWS), id=str(kind))
    for kind in (pa.string_view(), pa.binary_view(), pa.float16(), pa.month_day_nano_interval()):
        codes = pa.array([0, None, 1, 1] * (ROWS // 4), pa.uint32())
        coded = pa.DictionaryArray.from_arrays(codes, leaf(kind, np.random.default_rng(0), 0)[:2])
        yield pytest.param(coded, id=f"coded {kind}")
    for seed in range(120):
        yield pytest.param(nested(np.random.default_rng(seed), 1 + seed % 3), id=f"seed {seed}")


def check(sheet, before, after):
    assert after.schema.equals(before.schema)
    column = sheet.columns[1]
    for row, (old, new) in enumerate(zip(before["z"], after["z"], strict=True)):
        if not column.gaps[row]:
            assert old.equals(new) or repr(old) == repr(new)
        elif column.holds != "nothing":
            assert new.is_valid or (pa.types.is_union(new.type) and "stayed" in notable(sheet))


def through_parquet(table):
    try:
        pq.write_table(table, stream := io.BytesIO())
        before = pq.read_table(stream)
    except (pa.ArrowException, OSError):
        return  # Parquet has no such type
    sheet = read(stream.getvalue())
    check(sheet, before, pq.read_table(io.BytesIO(sheet.filled(first_values(sheet)))))


def through_feather(table):
    with pa.ipc.new_file(stream := io.BytesIO(), table.schema) as writer:
        writer.write_table(table, max_chunksize=ROWS // 2)
    sheet = read(stream.getvalue())
    check(sheet, table, pa.ipc.open_file(sheet.filled(first_values(sheet))).read_all())


@pytest.mark.parametrize("array", list(columns()))
def test_only_gaps_change(array):
    if re.search("union|.run_end_encoded", str(array.type)) and ARROW < 27:
        pytest.skip("older releases of Arrow mishandle unions and nested run-end encodings")
    table = pa.table({"x": [1.5, None] * (ROWS // 2), "z": array})
    sheet = read_sheet(table)
    check(sheet, table, sheet.filled(first_values(sheet)))
    through_parquet(table)
    through_feather(table)
    frame = table.to_pandas(types_mapper=pd.ArrowDtype)
    sheet = read_sheet(frame)
    try:
        frame["z"].array.__arrow_array__().validate(full=True)
    except pa.ArrowInvalid:  # pandas 2 has garbled it
        with pytest.raises(InputError, match="pass the Arrow table"):
            sheet.columns[1]
        return
    result = sheet.filled(first_values(sheet))
    check(sheet, table, pa.table({name: pa.array(result[name].array) for name in result}))


@pytest.mark.parametrize("kind", [own for own in LEAVES if own != pa.month_day_nano_interval()])
def test_only_gaps_change_in_polars(kind):
    array = leaf(kind, np.random.default_rng(0), ROWS)
    if kind == pa.decimal256(60, 0):
        return  # polars has no such type
    frame = pl.DataFrame({"x": pl.Series(array), "z": pl.Series(array)})
    for own in (
        frame,
        frame.with_columns(z=pl.when(pl.col("x").is_not_null()).then(pl.struct("z"))),
    ):
        sheet = read_sheet(own)
        result = sheet.filled(first_values(sheet))
        assert result.schema == own.schema
        check(sheet, own.to_arrow(), result.to_arrow())


@pytest.mark.parametrize("form", ["ipc", "ipc_stream", "parquet"])
def test_the_files_of_polars_come_back_with_their_categories(form):
    def saved(frame):
        getattr(frame, f"write_{form}")(stream := io.BytesIO())
        return stream.getvalue()

    kinds = {"free": pl.Categorical, "fixed": pl.Enum(["b", "a"]), "text": pl.String}
    frame = pl.DataFrame(dict.fromkeys(kinds, ("a", None, "b")), kinds)
    sheet = read(saved(frame))
    after = getattr(pl, f"read_{form}")(io.BytesIO(sheet.filled(first_values(sheet))))
    assert after.schema == frame.schema and after.rows()[::2] == frame.rows()[::2]
    assert after.row(1) == ("a", "a", "a")
    try:
        wide = saved(pl.DataFrame({"x": [1, None]}, {"x": pl.Int128}))
    except pl.exceptions.ComputeError:
        pytest.skip("this polars cannot write integers of 128 bits")
    with pytest.raises(InputError, match="integers of 128 bits"):
        read(wide)


def test_a_stream_whose_batches_have_their_own_categories_comes_back():
    batches = [pa.array(own).dictionary_encode() for own in (["a", "b"], ["c", "a"])]
    table = pa.table({"x": [1.5, None, 2, 3], "z": pa.chunked_array(batches)})
    with pa.ipc.new_stream(stream := io.BytesIO(), table.schema) as writer:
        writer.write_table(table)
    sheet = read(stream.getvalue())
    check(sheet, table, pa.ipc.open_stream(sheet.filled(first_values(sheet))).read_all())
