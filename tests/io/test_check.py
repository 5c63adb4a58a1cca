"""A writer that harms a file is caught before the output takes its name."""

import gzip

import numpy as np
import pyarrow as pa
import pytest

from kernfill.errors import InputError
from kernfill.io import filled_chunks, read_chunks, read_sheet, write_whole
from kernfill.io.delimited.sheet import DelimitedSheet
from kernfill.io.frames.arrow_arrays import first_difference
from kernfill.io.parquet import ParquetSheet
from kernfill.io.sheet import SourceSheet
from kernfill.io.workbook.markup import Markup
from kernfill.io.workbook.package import Package
from tests.io.sheets import fill_of, first_values, read
from tests.io.test_parquet import written
from tests.io.test_workbook import of_rows, parts_of, saved, zipped

TEXT = b"a,b\n1,7\n2,\n3,8\n4,\n"
PARQUET = written({"a": [1, 2, 3, 4], "b": [7, None, 8, None]})
WORKBOOK = saved(of_rows(["a", "b"], [1, 7], [2, None], [3, 8]))


def replacing(old, new):
    return lambda data: data.replace(old, new)


def with_a(*values, kind=None):
    return lambda table: table.set_column(0, "a", pa.array(values[: len(table)], kind))


def without_theme(data):
    return zipped({name: part for name, part in parts_of(data).items() if "theme" not in name})


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("data", "owner", "method", "harm", "message"),
    [
        (TEXT, DelimitedSheet, "_filled", replacing(b"3,8", b"3,9"), "a field that is no gap"),
        (TEXT, DelimitedSheet, "_filled", replacing(b"2,7", b"2,7,0"), "fields and lines"),
        (gzip.compress(TEXT), DelimitedSheet, "_filled", replacing(b"3,8\n", b""), "and lines"),
        (PARQUET, ParquetSheet, "_filled_frame", with_a(1, 5, 3, 4), "column 'a' in row 2"),
        (PARQUET, ParquetSheet, "_filled_frame", lambda table: table[:-1], "(of rows|row 2)"),
        (WORKBOOK, Markup, "patched", replacing(b">8<", b">9<"), "cell B4"),
        (WORKBOOK, Markup, "patched", replacing(b'"A2" t="n"', b'"A2" t="b"'), "cell A2"),
        (WORKBOOK, Package, "rewritten", without_theme, "theme1.xml"),
    ],
    ids=["cell", "field", "line", "value", "row", "number", "type", "part"],
)
def test_harm_is_refused(tmp_path, monkeypatch, streamed, data, owner, method, harm, message):
    (path := tmp_path / "in").write_bytes(data)
    honest = getattr(owner, method)
    monkeypatch.setattr(owner, method, lambda *arguments: harm(honest(*arguments)))
    with pytest.raises(InputError, match=f"cannot be written back unharmed.*{message}"):
        if streamed:
            chunks = ((sheet, first_values(sheet)) for sheet in read_chunks(path, rows=2))
            write_whole(tmp_path / "out", filled_chunks(chunks))
        else:
            sheet = read_sheet(path)
            write_whole(tmp_path / "out", sheet.filled(first_values(sheet)))
    assert list(tmp_path.iterdir()) == [path]


def test_a_changed_type_is_a_difference():
    before, after = (read(written({"a": pa.array([1], kind)})) for kind in ("int64", "double"))
    assert before.difference(after, {}) == "the type of column 'a' from int64 to double"


@pytest.mark.parametrize(
    ("kind", "one", "other"),
    [
        (pa.float64(), 0.0, -0.0),
        (pa.float32(), float("nan"), 1.0),
        (pa.uint64(), 2**64 - 1, 2**64 - 2),
        (pa.bool_(), True, False),
        (pa.timestamp("ns", "UTC"), 1, 2),
        (pa.string(), "a", "a "),
        (pa.string_view(), "a", "b"),
        (pa.decimal128(5, 0), 1, 2),
        (pa.dictionary(pa.int8(), pa.string()), "a", "b"),
        (pa.list_(pa.float64()), [float("nan")], [1.0]),
    ],
    ids=str,
)
def test_any_change_to_an_arrow_cell_is_found_wherever_its_batches_end(kind, one, other):
    def column(cells, cut):
        return pa.chunked_array([pa.array(cells[:cut], kind), pa.array(cells[cut:], kind)])

    before, among = column([one, None, one, None, one], 1), np.arange(5) != 1
    assert first_difference(before, column([one, other, one, None, one], 3), among) is None
    for row, cell in [(0, None), (2, other), (3, one), (4, other)]:
        cells = [cell if at == row else own for at, own in enumerate([one, one, one, None, one])]
        assert first_difference(before, column(cells, 3), among) == row


def test_any_format_is_compared_by_its_cells():
    before, after = read(TEXT), read(TEXT.replace(b"2,", b"2,7").replace(b"8", b"8.0"))
    assert SourceSheet.difference(before, after, {1: np.array([1])}) == "column 'b' in line 4"
    assert SourceSheet.difference(before, after, {1: np.array([1, 2])}) is None


@pytest.mark.parametrize("data", [TEXT, PARQUET, WORKBOOK], ids=["text", "parquet", "workbook"])
def test_a_fill_for_an_observed_cell_is_refused(data):
    sheet = read(data)
    with pytest.raises(InputError, match="would change column 'b' in"):
        sheet.filled([fill_of(sheet, 1, 5, rows=[0])])
