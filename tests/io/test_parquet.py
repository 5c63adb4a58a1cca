import datetime as dt
import io
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kernfill.errors import InputError
from kernfill.io import ReadOptions, filled_chunks, read_chunks, read_sheet
from tests.io.sheets import contents, fill_of, first_values, notable, read, table
from tests.io.test_frames import every_dtype


def parquet(frame, **options):
    stream = io.BytesIO()
    frame.to_parquet(stream, **options)
    return stream.getvalue()


def test_parquet_keeps_its_schema_index_and_compression():
    index, options = [9, 9, 4], {"compression": "zstd", "row_group_size": 2}
    data = parquet(every_dtype(gaps=True).set_axis(index), **options)
    sheet = read(data)
    assert sheet.names == tuple(every_dtype(gaps=True)) and sheet.filled([]) == data
    before, after = (
        pq.ParquetFile(io.BytesIO(file)) for file in (data, sheet.filled(first_values(sheet)))
    )
    assert after.schema_arrow.equals(before.schema_arrow, check_metadata=True)
    assert after.num_row_groups == 2
    assert {after.metadata.row_group(0).column(at).compression for at in range(17)} == {"ZSTD"}
    expected = pd.read_parquet(io.BytesIO(parquet(every_dtype(gaps=False).set_axis(index))))
    pd.testing.assert_frame_equal(after.read().to_pandas(), expected)
    assert contents(sheet.columns[0]) == [1.5, None, 2.25]


def test_damaged_parquet_is_refused():
    with pytest.raises(InputError, match="damaged or incomplete Parquet"):
        read(parquet(every_dtype(gaps=True))[:-20])


def written(columns, **options):
    stream = io.BytesIO()
    pq.write_table(pa.table(columns), stream, **options)
    return stream.getvalue()


@pytest.fixture(params=["whole", "in chunks"])
def refilled(request, tmp_path):
    def refill(data, **options):
        (path := tmp_path / "in.parquet").write_bytes(data)
        sheets = [read(data)] if request.param == "whole" else read_chunks(path, ReadOptions(), 2)
        if request.param == "whole":
            result = sheets[0].filled(first_values(sheets[0]))
        else:
            result = b"".join(filled_chunks((sheet, first_values(sheet)) for sheet in sheets))
        return pq.ParquetFile(io.BytesIO(result), **options)

    return refill


@pytest.mark.parametrize("nested", [False, True])
def test_far_dates_in_int96_are_unchanged(refilled, nested):
    moments = [dt.datetime(9999, 12, 31), dt.datetime(1970, 1, 1, 1, 2, 3, 4)]
    columns = {"x": [1.5, None], "z": [[own] for own in moments] if nested else moments}
    data = written(columns, use_deprecated_int96_timestamps=True, store_schema=False)
    after = refilled(data, coerce_int96_timestamp_unit="us")
    assert after.read()["z"].to_pylist() == columns["z"]
    assert after.schema.column(1).physical_type == "INT96"


def test_nanoseconds_in_int96_are_unchanged(refilled):
    columns = {"x": [1.5, None], "z": pa.array([1, 10**18 + 1], pa.timestamp("ns"))}
    after = refilled(written(columns, use_deprecated_int96_timestamps=True))
    assert after.read()["z"].chunk(0).equals(columns["z"])


def test_a_type_that_arrow_lacks_is_kept(refilled):
    """DuckDB wrote the file, with an INTERVAL column."""
    before = pq.ParquetFile(path := Path(__file__).with_name("logical-type.parquet"))
    after = refilled(path.read_bytes())
    assert (
        after.schema.equals(before.schema) and after.schema.column(2).converted_type == "INTERVAL"
    )
    assert after.metadata.metadata == before.metadata.metadata
    assert after.read()["z"].equals(before.read()["z"])


def test_row_groups_compression_and_storage_are_kept(refilled):
    money = pa.array([Decimal("1.5"), None] * 4, pa.decimal128(9, 2))
    columns = pa.table({"x": [1.5, None] * 4, "money": money})
    options = {"compression": {"x": "gzip", "money": "none"}, "store_decimal_as_integer": True}
    with pq.ParquetWriter(stream := io.BytesIO(), columns.schema, **options) as writer:
        for start, length in ((0, 1), (1, 5), (6, 2)):
            writer.write_table(columns.slice(start, length))
    after = refilled(stream.getvalue())
    groups = [after.metadata.row_group(at) for at in range(after.num_row_groups)]
    assert [group.num_rows for group in groups] == [1, 5, 2]
    stored = [(own.compression, own.physical_type) for own in map(groups[1].column, (0, 1))]
    assert stored == [("GZIP", "DOUBLE"), ("UNCOMPRESSED", "INT32")]


@pytest.mark.parametrize(
    ("array", "holds", "value", "expected"),
    [
        (pa.array([1, None], pa.int8()), "number", 2.7, 3),
        (pa.array([1, None], pa.int8()), "number", 300, None),
        (pa.array([1, None]), "text", "x", None),
        (pa.array([None, None], pa.float32()), "text", "x", None),
        (pa.array([Decimal(1) / 8, None], pa.decimal128(20, 14)), "number", 0.25, Decimal("0.25")),
        (pa.array([Decimal("1.5"), None], pa.decimal128(2, 1)), "number", 10, None),
        (pa.array([{"a": {"b": 1}}, None]), "text", (("a", (("b", 2),)),), {"a": {"b": 2}}),
        (pa.array([{"a": 1}, None]), "text", "x", None),
    ],
)
def test_a_type_never_changes(array, holds, value, expected):
    sheet = read(written({"z": array}))
    after = pq.read_table(io.BytesIO(sheet.filled([fill_of(sheet, 0, value, holds=holds)])))["z"]
    assert after.type == array.type and after.to_pylist() == [array[0].as_py(), expected]
    assert ("stayed empty" in notable(sheet)) == (expected is None)


def test_running_out_of_memory_is_not_damage(monkeypatch):
    def fail(*_, **__):
        raise pa.ArrowMemoryError("malloc of size 1024 failed")

    data = written({"x": [1]})
    monkeypatch.setattr(pq.ParquetFile, "read", fail)
    with pytest.raises(MemoryError):
        read(data)


def test_a_folder_is_one_table_with_its_keys(tmp_path):
    frame = pd.DataFrame({"x": [1.5, None, 3.5], "site": ["a/b", "a/b", None], "year": [9, 10, 9]})
    frame.to_parquet(tmp_path, partition_cols=["site", "year"], basename_template="{i}")
    (tmp_path / "_SUCCESS").touch()
    sheet = read_sheet(tmp_path)
    assert table(sheet) == {"x": [3.5, None, 1.5], "site": [..., "a/b", "a/b"], "year": [9, 10, 9]}
    parts = sheet.filled(first_values(sheet))
    assert pq.read_table(io.BytesIO(parts["site=a%2Fb/year=10/0"])).to_pydict() == {"x": [3.5]}


def test_a_folder_with_a_log_or_a_damaged_part_is_refused(tmp_path):
    (tmp_path / "a").write_bytes(written({"x": [1]}))
    (tmp_path / "b").write_bytes(written({"x": [1]})[:-9])
    with pytest.raises(InputError, match="b is a damaged"):
        list(read_chunks(tmp_path))
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(InputError, match="Delta"):
        read_sheet(tmp_path)
