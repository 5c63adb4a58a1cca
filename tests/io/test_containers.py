"""Feather, Arrow streams, arrays with more axes, xarray, AnnData, and old spreadsheets."""

import datetime as dt
import io
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
import xarray as xr

import kernfill as kf
from kernfill.io import read_sheet
from tests.io.sheets import days, first_values, notable, read, table
from tests.io.test_frames import every_dtype, refilled


@pytest.mark.parametrize("packing", [None, "lz4", "zstd"])
@pytest.mark.parametrize("kind", ["file", "stream"])
def test_feather_keeps_its_schema_batches_and_packing(kind, packing):
    def written(gaps):
        arrow, options = pa.table(every_dtype(gaps)), pa.ipc.IpcWriteOptions(compression=packing)
        with getattr(pa.ipc, f"new_{kind}")(
            out := io.BytesIO(), arrow.schema, options=options
        ) as own:
            own.write_table(arrow, 2)
        return out.getvalue()

    sheet = read(written(gaps=True))
    filled = sheet.filled(first_values(sheet))
    after, expected = (
        getattr(pa.ipc, f"open_{kind}")(own).read_all() for own in (filled, written(False))
    )
    assert after.equals(expected, check_metadata=True) and after["float"].num_chunks == 2
    assert (b"\x28\xb5\x2f\xfd" in filled) == (packing == "zstd")


def test_any_arrow_stream():
    class Stream:
        def __arrow_c_stream__(self, requested_schema=None):
            return gapped.__arrow_c_stream__(requested_schema)

    gapped, whole = pa.table({"x": [1, None]}), pa.table({"x": [1, 1]})
    assert refilled(Stream()).equals(whole) and refilled(gapped.to_reader()).read_all().equals(
        whole
    )


def cube():
    rng = np.random.default_rng(0)
    whole = rng.normal(size=(8, 1, 1)) + rng.normal(size=(1, 6, 1)) + rng.normal(size=4)
    return whole.astype("f4"), np.where(rng.random(whole.shape) < 0.15, np.nan, whole).astype("f4")


def test_an_array_of_three_axes_is_a_relation():
    whole, gapped = cube()
    model = kf.fit(kf.Relation(gapped, keys=["a", "b", "c"]), effort="quick")
    filled, seen = model.fill(), ~np.isnan(gapped)
    assert filled.dtype == np.float32 and np.array_equal(filled[seen], gapped[seen])
    assert np.abs(filled - whole).max() < 0.3 and list(model.predict())[:3] == ["a", "b", "c"]
    masked = model.fill(np.ma.masked_invalid(gapped))
    assert not masked.mask.any() and np.abs(masked - whole).max() < 0.3


def test_xarray_keeps_its_coordinates_and_attributes():
    gapped = cube()[1]
    coordinates = {"site": list("abcdefgh"), "day": pd.date_range("2024-01-01", periods=6)}
    array = xr.DataArray(gapped, coordinates, ("site", "day", "z"), "t", {"units": "K"})
    first = gapped[~np.isnan(gapped)][0]
    xr.testing.assert_identical(refilled(array), array.fillna(first).assign_attrs(units="K"))
    assert read_sheet(array).columns[1].values[0] == days("2024-01-01")
    both = xr.Dataset({"t": array, "u": array.T, "height": ("site", [np.nan] * 8)}, attrs={"a": 1})
    filled = refilled(both)
    assert filled["u"].equals(filled["t"].T) and not filled["t"].isnull().any()
    assert filled["height"].isnull().all() and filled.attrs == {"a": 1}


@pytest.mark.parametrize("store", [np.array, scipy.sparse.csr_matrix])
def test_anndata_gets_a_new_matrix_and_keeps_the_rest(store):
    data = anndata.AnnData(store(np.array([[1, 0], [np.nan, 2]], "f4")), uns={"a": 1})
    data.var_names, data.obs["batch"] = ["g1", "g2"], ["x", "y"]
    filled = refilled(data)
    assert type(filled.X) is type(data.X) and filled.X.dtype == np.float32
    assert filled.to_df().to_dict("list") == {"g1": [1, 1], "g2": [0, 2]}
    assert (
        filled.obs.equals(data.obs)
        and filled.uns == {"a": 1}
        and data.to_df().isna().any(axis=None)
    )


@pytest.mark.parametrize("suffix", ["xls", "ods"])
def test_an_old_spreadsheet_comes_back_as_csv(suffix):
    """Each has a cover sheet, then a title above a table."""
    sheet = read(Path(__file__).with_name(f"samples.{suffix}").read_bytes())
    assert table(sheet)["x"] == [1.25, None, 3] and "the result is CSV" in notable(sheet)
    lines = sheet.filled(first_values(sheet)).decode("utf-8-sig").splitlines()
    assert lines[2:] == [
        "id,x,day,land",
        f"001,1.25,{dt.date(2024, 3, 14)},Zoë",
        "002,1.25,2024-03-14,Zoë",
        '003,3,2024-03-16,"a,b"',
    ]
