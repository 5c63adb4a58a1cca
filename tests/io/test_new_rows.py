"""Times as instants, a pandas index as a sheet, and rows inserted for absent time steps."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from kernfill.data.column import NewRows
from kernfill.errors import InputError
from kernfill.io import read_sheet
from tests.io.sheets import days, first_values, read

# The clocks go back in this night, so that 02:00 comes twice.
HOURS = pd.date_range("2024-10-27 01:00", periods=4, freq="h", tz="Europe/Berlin")
UTC = days("2024-10-26T23:00") + np.arange(4) / 24
WHOLE = pd.DataFrame({"id": ["a", "a", "a", "b"], "when": HOURS, "n": [5, 5, 5, 7], "ok": True})


def through_parquet(frame):
    return read(frame.to_parquet())


def longer(sheet, time, copied=(0,)):
    """With the third hour, which the sheet lacks."""
    sheet = sheet.with_rows(NewRows(np.array([2]), np.array([1]), copied, {time: UTC[2:3]}))
    return sheet.filled(first_values(sheet))


@pytest.mark.parametrize(
    ("there", "back"),
    [
        (read_sheet, lambda frame: frame),
        (lambda frame: read_sheet(pa.table(frame)), lambda table: table.to_pandas()),
        (lambda frame: read_sheet(pl.from_pandas(frame)), lambda frame: frame.to_pandas()),
        (through_parquet, lambda data: pd.read_parquet(io.BytesIO(data))),
    ],
    ids=["pandas", "arrow", "polars", "parquet"],
)
def test_a_row_is_added_in_the_hour_that_repeats(there, back):
    sheet = there(WHOLE.drop(2).reset_index(drop=True))
    np.testing.assert_allclose(sheet.instants(1), UTC[[0, 1, 3]], rtol=0, atol=1e-9)
    pd.testing.assert_frame_equal(back(longer(sheet, 1)), WHOLE)


def test_an_index_gains_the_row_too():
    whole = WHOLE.set_index(["id", "when"])
    sheet = read_sheet(whole.iloc[[0, 1, 3]])
    assert sheet.index.names == ("id", "when") and read_sheet(WHOLE[::2]).index is None
    pd.testing.assert_frame_equal(longer(sheet, 3, copied=(2,)), whole)


def test_a_series_with_periods_comes_back_as_one():
    whole = pd.Series([1.5, 1.5, 3.0], pd.period_range("2024-01", periods=3, freq="M"))
    sheet = read_sheet(whole.iloc[[0, 2]])
    assert sheet.index.names == ("index",)
    added = NewRows(np.array([1]), np.array([0]), (), {1: np.array([days("2024-02-01")])})
    sheet = sheet.with_rows(added)
    pd.testing.assert_series_equal(sheet.filled(first_values(sheet)), whole)


def test_a_text_keeps_its_lines_and_dresses_the_new_ones():
    text = 'id;when;x\r\n"a";27.10.2024 01:00+02:00;1,5\r\n"a";27.10.2024 02:00+02:00;2,5'
    sheet = read(text)
    np.testing.assert_allclose(sheet.instants(1), UTC[:2], rtol=0, atol=1e-9)
    added = NewRows(np.array([0, 2]), np.array([0, 1]), (0,), {1: UTC[0] + np.array([-1, 2]) / 24})
    sheet = sheet.with_rows(added)
    lines = text.split("\r\n")
    lines.insert(1, '"a";27.10.2024 00:00+02:00;1,5')
    lines.append('"a";27.10.2024 03:00+02:00;1,5')
    assert sheet.filled(first_values(sheet)).decode() == "\r\n".join(lines)


def test_a_source_that_cannot_grow_says_so():
    with pytest.raises(InputError, match="rows cannot be added to the array"):
        longer(read_sheet(np.ones((3, 2), int)), 1)
