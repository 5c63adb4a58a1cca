import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from kernfill.errors import InputError
from kernfill.io import ReadOptions, read_sheet
from tests.io.sheets import days, fill_of, first_values, table


def every_dtype(gaps):
    def column(first, second, dtype=None):
        return pd.Series([first, None if gaps else first, second], dtype=dtype)

    moments = pd.Timestamp("2024-07-01"), pd.Timestamp("2024-01-02")
    return pd.DataFrame(
        {
            "float": column(1.5, 2.25, "float64"),
            "single": column(1.1, 2.2, "float32"),
            "nullable": column(1.5, 2.25, "Float64"),
            "big": column(3, 2**53 + 1, "Int64"),
            "byte": column(3, 200, "UInt8"),
            "flag": column(True, False, "boolean"),
            "text": column("a", "NA", "string"),
            "grade": column("B", "A", pd.CategoricalDtype(["C", "B", "A"], ordered=True)),
            "kind": column("x", "y", "category"),
            "moment": column(*moments, "datetime64[ns]"),
            "zoned": column(*moments, "datetime64[us]").dt.tz_localize("Europe/Berlin"),
            "wait": column(pd.Timedelta("90s"), pd.Timedelta("1h"), "timedelta64[us]"),
            "day": column(dt.date(2024, 3, 14), dt.date(2024, 3, 15)),
            "money": column(Decimal("1.50"), Decimal("2.25")),
            "tags": column(["a", "b"], ["c"]),
            "dressed": column("1,5 €", "<0,5 €", object),
        }
    )


def refilled(frame, **options):
    sheet = read_sheet(frame, ReadOptions(**options))
    return sheet.filled(first_values(sheet))


def test_pandas_keeps_dtypes_categories_names_and_index():
    def awkward(frame):
        frame["arrow"] = frame["big"].astype("int64[pyarrow]")
        frame["sparse"] = frame["float"].astype(pd.SparseDtype())
        frame["month"] = frame["moment"].dt.to_period("M")
        frame["sets"] = frame["tags"].map(set, na_action="ignore")
        names = ["a", "a", "", 0, ("x", 1), *frame.columns[5:]]
        return frame.set_axis([7, 7, 2]).set_axis(names, axis=1)

    frame = awkward(every_dtype(gaps=True))
    pd.testing.assert_frame_equal(
        refilled(frame), awkward(every_dtype(gaps=False)), check_exact=True
    )
    pd.testing.assert_frame_equal(frame, awkward(every_dtype(gaps=True)))


@pytest.mark.parametrize("convert", [pa.table, pa.RecordBatch.from_pandas, pl.from_pandas])
def test_arrow_and_polars_keep_their_schema(convert):
    frame, expected = convert(every_dtype(gaps=True)), convert(every_dtype(gaps=False))
    result = refilled(frame)
    assert type(result) is type(frame) and result.schema == frame.schema
    assert result.equals(expected) or result.to_dicts() == expected.to_dicts()  # older polars
    assert table(read_sheet(frame)) == table(read_sheet(every_dtype(gaps=True)))


def test_what_the_columns_hold():
    columns = {column.name: column for column in read_sheet(every_dtype(gaps=True)).columns}
    assert all(column.gaps.tolist() == [False, True, False] for column in columns.values())
    assert (columns["grade"].labels, columns["grade"].categories) == (("C", "B", "A"), "ordered")
    assert columns["text"].labels == ("a", "NA")
    assert (columns["zoned"].values[0], columns["zoned"].step) == (days("2024-07-01"), 1)
    assert columns["tags"].labels == (("a", "b"), ("c",))
    assert [columns[name].step for name in ("float", "big", "money")] == [None, 1, 0.01]
    assert columns["dressed"].limits.high.tolist() == [0.5]


def test_every_kind_of_null_is_a_gap():
    nulls = [None, np.nan, pd.NA, pd.NaT, np.datetime64("NaT", "s"), Decimal("NaN"), ""]
    for value in (1, "a", True):
        column = read_sheet(pd.DataFrame({"x": [value, *nulls]}, dtype=object)).columns[0]
        assert column.gaps.tolist() == [False] + [True] * len(nulls)
    for make in (pl.DataFrame, pa.table):
        assert table(read_sheet(make({"x": [1.0, np.nan, None]}))) == {"x": [1, None, None]}


LIBRARIES = {
    "pandas": (lambda arrow: arrow.to_pandas(), lambda frame: frame["x"].tolist()),
    "nullable": (
        lambda arrow: arrow.to_pandas().convert_dtypes(),
        lambda frame: frame["x"].tolist(),
    ),
    "polars": (pl.from_arrow, lambda frame: frame["x"].to_list()),
    "arrow": (lambda arrow: arrow, lambda frame: frame["x"].to_pylist()),
}


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(
    ("array", "holds", "value", "expected"),
    [
        (pa.array([1, None], pa.int8()), "number", 2.7, 2.7),
        (pa.array([1, None], pa.int8()), "number", 300, 300),
        (pa.array([1, None]), "text", "2", 2),
        (pa.array(["a", None]).dictionary_encode(), "text", "new", "new"),
        (pa.array([None], pa.float64()), "text", "a", "a"),
        (pa.array([np.nan]), "boolean", 1, True),
        (pa.array([None]), "number", 2.5, 2.5),
        (pa.array([None], pa.string()), "number", 2.5, 2.5),
        (
            pa.array([None], pa.float64()),
            "date",
            days("2024-03-14T12:00"),
            dt.datetime(2024, 3, 14, 12),
        ),
    ],
)
def test_a_fill_that_the_dtype_cannot_hold_widens_it(library, array, holds, value, expected):
    convert, values = LIBRARIES[library]
    frame = convert(pa.table({"x": array}))
    sheet = read_sheet(frame, ReadOptions(text_columns=("x",) * (holds == "text")))
    result = values(sheet.filled([fill_of(sheet, 0, value, holds=holds)]))
    assert result == [*array.to_pylist()[:-1], expected]
    assert isinstance(result[-1], bool) == (holds == "boolean")


def test_a_polars_enum_is_ordered():
    frame = pl.DataFrame({"x": pl.Series(["b", None], dtype=pl.Enum(["c", "b"]))})
    sheet = read_sheet(frame)
    assert (sheet.columns[0].labels, sheet.columns[0].categories) == (("c", "b"), "ordered")
    assert sheet.filled([fill_of(sheet, 0, "c")]).schema == frame.schema


def test_tokens_match_numbers_and_categories():
    frame = pd.DataFrame(
        {
            "n": [1, -999, -1],
            "x": np.array([1, -999.9, -1], np.float32),
            "k": pd.Categorical(["a", "?", "-1"]),
        }
    )
    options = {"na": ("-999", "-999.9", "?"), "not_applicable": ("-1",)}
    expected = {"n": [1, None, ...], "x": [1, None, ...], "k": ["a", None, ...]}
    assert table(read_sheet(frame, ReadOptions(**options))) == expected
    assert refilled(frame, **options).dtypes.equals(frame.dtypes)


def test_ids_never_pass_through_floats():
    frame = pd.DataFrame({"a": pd.array([2**53 + 1, None, 1], "Int64"), "b": [1.0, np.nan, 2.5]})
    for source in (frame, pa.table(frame), pl.from_pandas(frame)):
        sheet = read_sheet(source)
        assert sheet.ids(0).names == (str(2**53 + 1), "1") and sheet.ids(1).names == ("1", "2.5")
        assert sheet.ids(0).codes.tolist() == sheet.ids(1).codes.tolist() == [0, -1, 1]


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (np.array([[1, 2], [np.nan, 3]], np.float32), [[1, 2], [1, 3]]),
        (np.ma.masked_equal([[1, 2], [0, 3]], 0), [[1, 2], [1, 3]]),
        (np.array([["a", 2], [None, np.nan]], object), [["a", 2], ["a", 2]]),
        (np.array([["a", "1.5"], ["", ""]]), [["a", "1.5"], ["a", "1.5"]]),
    ],
)
def test_arrays(array, expected):
    before = repr(array)
    result = refilled(array)
    assert (type(result), result.dtype, result.tolist()) == (type(array), array.dtype, expected)
    assert read_sheet(array).names == ("0", "1") and repr(array) == before


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (np.zeros(3), "two-dimensional"),
        (pd.DataFrame({"x": []}), "no rows"),
        (pl.Series([1]), "to_frame"),
        (pl.LazyFrame({"x": [1]}), "collect"),
        ({"x": [1]}, "cannot read a dict"),
    ],
)
def test_what_is_no_table_is_refused(source, message):
    with pytest.raises(InputError, match=message):
        read_sheet(source)


@pytest.mark.parametrize("dtype", ["datetime64[D]", "float16", "longdouble", ">f8"])
def test_an_array_keeps_a_dtype_that_arrow_lacks(dtype):
    result = refilled(np.array([[3], [None]], dtype))
    assert result.dtype.name == np.dtype(dtype).name and result[0] == result[1]


@pytest.mark.parametrize("library", ["nullable", "polars", "arrow"])
@pytest.mark.parametrize(("kind", "top"), [(pa.int64(), 2**63 - 1), (pa.uint64(), 2**64 - 1)])
@pytest.mark.parametrize(("value", "expected"), [(None, None), (2.7, 3)])
def test_the_largest_integers_stay_integers(library, kind, top, value, expected):
    arrow = pa.table({"x": pa.array([top - 4, None], kind)})
    frame = LIBRARIES[library][0](arrow)
    if library == "nullable":
        frame = arrow.to_pandas(
            types_mapper={pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}.get
        )
    sheet = read_sheet(frame)
    result = sheet.filled([fill_of(sheet, 0, value or float(top))])
    assert LIBRARIES[library][1](result) == [top - 4, expected or top]


def test_polars_integers_of_128_bits():
    frame = pl.DataFrame({"x": pl.Series([3, None, 2**100 + 1], dtype=pl.Int128)})
    assert refilled(frame).equals(frame.fill_null(3)) and refilled(frame).schema == frame.schema


@pytest.mark.parametrize("unit", ["us", "ns"])
def test_a_short_duration_keeps_its_digits(unit):
    frame = pd.DataFrame({"x": pd.Series([206, None], dtype=f"timedelta64[{unit}]")})
    pd.testing.assert_frame_equal(refilled(frame), frame.ffill())
