"""SPSS and Stata files come back with nothing changed but their gaps; SAS comes back as CSV."""

import datetime as dt
import io
import lzma
import struct
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from kernfill.errors import InputError
from tests.io.sheets import days, fill_of, first_values, notable, read, table

LABELS = {1: "agree", 2: "differ", 8: "Don't know", 9: "other"}
IRIS = lzma.decompress(Path(__file__).with_name("iris.sas7bdat.xz").read_bytes())
"""Written by SAS. Its source and licence are beside it."""
SAS_GAP, SAS_A = (bytes([0, 0, 0, 0, 0, tag, 255, 255]) for tag in (0xFE, 0xFD))


def sav(tmp_path, **options):
    frame = pd.DataFrame(
        {
            "essay": ["x" * 600, "y", "", "z"],
            "view": [1, None, 2, 9],
            "age": [41.5, 999, None, 60],
            "town": ["Zürich, Kreis 11", "", "Bern", "-"],
            "day": [dt.date(2024, 3, 14), None, dt.date(1950, 1, 1), None],
        }
    )
    pyreadstat.write_sav(
        frame,
        path := tmp_path / "survey.sav",
        file_label="Wave 1",
        column_labels={"age": "Age in years"},
        note="A note",
        variable_value_labels={"view": LABELS},
        missing_ranges={"view": [9], "age": [{"lo": 900, "hi": 999}], "town": ["-"]},
        variable_measure={"view": "ordinal"},
        **options,
    )
    return path.read_bytes()


@pytest.mark.parametrize("packing", [{}, {"row_compress": True}, {"compress": True}])
def test_spss_keeps_its_dictionary_and_its_declared_codes(tmp_path, packing):
    sheet = read(data := sav(tmp_path, **packing))
    assert table(sheet)["view"] == ["agree", None, "differ", ...]
    assert table(sheet)["age"] == [41.5, ..., None, 60]
    assert table(sheet)["day"][0] == days("2024-03-14") and table(sheet)["town"][3] is ...
    assert sheet.columns[1].categories == "ordered" and "--na 'age=999'" in notable(
        sheet.columns[2]
    )
    filled = sheet.filled(first_values(sheet))
    dictionary = data.index(b"\xe7\x03\0\0\0\0\0\0")
    assert filled[:dictionary] == data[:dictionary]
    frame = pyreadstat.read_sav(io.BytesIO(filled), user_missing=True)[0]
    assert frame.to_dict("list") == {
        "essay": ["x" * 600, "y", "", "z"],
        "view": [1, 1, 2, 9],
        "age": [41.5, 999, 41.5, 60],
        "town": ["Zürich, Kreis 11", "Zürich, Kreis 11", "Bern", "-"],
        "day": [dt.date(2024, 3, 14)] * 2 + [dt.date(1950, 1, 1), dt.date(2024, 3, 14)],
    }
    assert "essay: 1 gap stayed empty" in notable(sheet)


def test_a_declared_code_is_filled_on_request_and_is_never_a_fill(tmp_path):
    sheet = read(sav(tmp_path), na=("age=999",))
    filled = sheet.filled([fill_of(sheet, 2, [50, 950])])
    assert table(read(filled))["age"] == [41.5, 50, None, 60]


def dta(version, **options):
    frame = pd.DataFrame(
        {
            "view": np.array([1, 0, 2, 8], "i1"),
            "single": np.array([0.793, None, 1.5, 2], "f4"),
            "town": ["Zürich", "", "Bern", "Bern"],
            "day": pd.to_datetime(["2024-03-14", None, "1950-01-01", None]),
        }
    ).astype({"view": "Int8"})
    frame.loc[1, "view"] = None
    settings = {"convert_dates": {"day": "td"}, "value_labels": {"view": LABELS}}
    frame.to_stata(
        stream := io.BytesIO(), write_index=False, version=version, **settings, **options
    )
    return stream.getvalue()


@pytest.mark.parametrize(
    ("version", "order"), [(114, "<"), (114, ">"), (117, "<"), (118, ">"), (119, "<")]
)
def test_stata_changes_in_the_bytes_of_its_gaps_alone(version, order):
    sheet = read(data := dta(version, byteorder=order))
    assert table(sheet)["view"] == ["agree", None, "differ", ...]
    assert sheet.columns[1].step == 0.001
    filled = sheet.filled(first_values(sheet))
    changed = np.frombuffer(data, np.uint8) != np.frombuffer(filled, np.uint8)
    assert changed.sum() <= 1 + 4 + 7 + 2 * 8
    before, after = (
        pd.read_stata(io.BytesIO(own), convert_categoricals=False) for own in (data, filled)
    )
    assert after["view"].dtype == np.int8
    pd.testing.assert_series_equal(after.iloc[1], before.iloc[0], check_names=False)


def test_statas_own_missing_values_stay_and_a_byte_holds_no_more_than_100(tmp_path):
    frame = pd.DataFrame({"x": [1.5, "a", None, 2.5]}, dtype=object)
    pyreadstat.write_dta(frame, tmp_path / "a.dta", missing_user_values={"x": ["a"]})
    data = (tmp_path / "a.dta").read_bytes()
    assert table(read(data))["x"] == [1.5, ..., None, 2.5]
    assert table(read(data, na=(".a",)))["x"] == [1.5, None, None, 2.5]
    sheet = read(data := dta(118), number_columns=("view",))
    assert sheet.filled([fill_of(sheet, 0, 101)]) == data


def test_stata_no_longer_counts_as_sorted_by_a_filled_key():
    data = dta(118).replace(b"<sortlist>" + bytes(6), b"<sortlist>\3\0\2\0\1\0")
    sheet = read(data)
    assert b"<sortlist>\3\0" + bytes(8) in sheet.filled([fill_of(sheet, 1, 9)])


def test_sas_comes_back_as_csv(tmp_path):
    frame = pd.DataFrame(
        {"x": [1.5, None], "day": [dt.date(2024, 3, 14), None], "t": ["=1+1", "b"]}
    )
    pyreadstat.write_xport(frame, tmp_path / "a.xpt")
    sheet = read((tmp_path / "a.xpt").read_bytes())
    lines = sheet.filled(first_values(sheet)).decode().split()
    assert lines == ["x,day,t", "1.5,2024-03-14,'=1+1", "1.5,2024-03-14,b"]


@pytest.mark.parametrize("version", [5, 8])
def test_a_transport_file_keeps_its_special_missing_values(tmp_path, version):
    frame = pd.DataFrame({"t": ["Ann", "Bo", "Cy"], "x": [None, None, 1.5], "y": [1, 2, None]})
    pyreadstat.write_xport(frame, path := tmp_path / "a.xpt", file_format_version=version)
    sheet = read(path.read_bytes().replace(b"Bo ." + bytes(7), b"Bo R" + bytes(7)), header_line=1)
    assert sheet.filled([fill_of(sheet, 2, 3)]).split()[1:] == [b"Ann,,1", b"Bo,R,2", b"Cy,1.5,3"]


def test_a_sas_data_set_has_its_gaps_filled_and_its_special_missing_values_kept():
    data = IRIS.replace(struct.pack("<2d", 5.1, 3.5), struct.pack("<d", 5.1) + SAS_GAP, 1)
    sheet = read(data.replace(struct.pack("<2d", 4.9, 3.0), struct.pack("<d", 4.9) + SAS_A, 1))
    assert table(sheet)["Sepal_Width"][:3] == [None, ..., 3.2]
    lines = sheet.filled([fill_of(sheet, 1, 3.46)]).decode().splitlines()
    assert lines[:3] == [
        "Sepal_Length,Sepal_Width,Petal_Length,Petal_Width,Species",
        "5.1,3.5,1.4,0.2,setosa",
        "4.9,A,1.4,0.2,setosa",
    ]
    assert lines[150:] == ["5.9,3,5.1,1.8,virgin"]  # the file keeps six letters


def test_a_damaged_file_is_refused(tmp_path):
    for data in (sav(tmp_path)[:300], dta(118)[:-900], dta(114)[:200], IRIS[:70_000]):
        with pytest.raises(InputError, match="damaged or incomplete"):
            read(data)
