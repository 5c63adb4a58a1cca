import gzip
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from kernfill.errors import InputError
from kernfill.io import ReadOptions, filled_chunks, read_chunks, read_sheet
from kernfill.io.chunks import measure
from kernfill.io.delimited import reading
from tests.io.sheets import contents, days, fill_of

LAB_LINES = Path(__file__).with_name("lab-sheet.csv").read_text("cp1252").split("\n")
LAB = "\r\n".join([*LAB_LINES[:3], *LAB_LINES[3:-1] * 8, "Total;;;7,0;;;;;", "", ""])


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(reading, "BLOCK_BYTES", 1001)
    monkeypatch.setattr(reading, "HEAD_BYTES", 1)


def some_fills(sheet):
    return [fill_of(sheet, 1, "DE", holds="text"), fill_of(sheet, 3, 7.123, holds="number")]


@pytest.mark.parametrize(
    ("encoding", "pack", "rows"),
    [
        ("cp1252", bytes, 7),
        ("utf-16", bytes, 100),
        ("utf-8-sig", gzip.compress, 250),
        ("utf-8", bytes, 9999),
    ],
)
def test_chunks_give_what_the_whole_file_gives(tmp_path, encoding, pack, rows):
    path = tmp_path / "lab.csv"
    path.write_bytes(pack(LAB.replace("lid loose", "lid\r\nloose").encode(encoding)))
    whole, sheets = read_sheet(path), list(read_chunks(path, ReadOptions(), rows))
    assert max(len(sheet.blank_rows) for sheet in sheets) <= rows
    for position in (1, 2, 3, 4):
        cells = [cell for sheet in sheets for cell in contents(sheet.columns[position])]
        assert cells == contents(whole.columns[position])
    last = len(sheets[-1].blank_rows) - 1
    assert sheets[-1].place(last) == whole.place(len(whole.blank_rows) - 1)
    unpack = gzip.decompress if pack is gzip.compress else bytes
    streamed = b"".join(filled_chunks((sheet, some_fills(sheet)) for sheet in sheets))
    assert unpack(streamed) == unpack(whole.filled(some_fills(whole)))


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("1,2,3", "line 1002: 3 fields"),
        ('1,"2', "line 1002: a quote opens"),
    ],
)
def test_a_late_fault_is_named(tmp_path, last, message):
    path = tmp_path / "late.csv"
    path.write_text("n,day\n" + "1,01/02/2024\n" * 1000 + last)
    with pytest.raises(InputError, match=message):
        for sheet in read_chunks(path, ReadOptions(), 100):
            list(sheet.columns)


def test_a_late_accent_decides_the_encoding(tmp_path):
    path = tmp_path / "late.csv"
    path.write_text("n,name\n" + "1,Ann\n" * 1000 + "2,Zoë\n", "cp1252")
    *_, last = read_chunks(path, ReadOptions(), 100)
    assert last.columns[1].labels[-1] == "Zoë"


def test_parquet_streams_into_one_file(tmp_path):
    frame = pd.DataFrame({"n": range(50), "k": pd.Categorical(["ZA", None] * 25, ["DE", "ZA"])})
    frame = frame.assign(text="a", x=[np.nan] * 20 + [1.5] * 30)
    frame.to_parquet(tmp_path / "in.parquet", row_group_size=15)
    sheets = read_chunks(tmp_path / "in.parquet", ReadOptions(), 10)
    data = b"".join(filled_chunks((sheet, some_fills(sheet)) for sheet in sheets))
    expected = frame.fillna({"k": "DE", "x": 7.123})
    pd.testing.assert_frame_equal(pd.read_parquet(io.BytesIO(data)), expected)


def test_the_whole_file_decides_the_form_of_a_fill(tmp_path):
    path = tmp_path / "late.csv"
    early, late = "1,0,01/02/2024\n2,,\n" * 500, "3,0.402,13/01/2024\n4,,\n"
    path.write_text("n,x,day\n" + early + late)
    lines = b"".join(
        filled_chunks(
            (sheet, [fill_of(sheet, 1, 0.4021), fill_of(sheet, 2, days("2024-03-14"))])
            for sheet in read_chunks(path, ReadOptions(), 100)
        )
    ).splitlines()
    assert (lines[2], lines[-1]) == (b"2,0.402,14/03/2024", b"4,0.402,14/03/2024")


@pytest.mark.parametrize("name", ["zeros.csv.gz", "zeros.parquet"])
def test_a_file_is_measured_as_it_will_be_in_memory(tmp_path, name):
    frame = pd.DataFrame({"n": 0, "text": ["x" * 100] * 20_000})
    (frame.to_parquet if name.endswith("parquet") else frame.to_csv)(tmp_path / name, index=False)
    size = measure(tmp_path / name, enough=10**9)
    assert (tmp_path / name).stat().st_size < 20_000
    np.testing.assert_allclose(size, (20_000, 40_000, 2.2e6), rtol=0.1)
