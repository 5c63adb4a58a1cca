import datetime as dt
import io
import re
import shutil
import subprocess
import zipfile
from contextlib import suppress

import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl.styles import Font
from openpyxl.utils.datetime import CALENDAR_MAC_1904
from openpyxl.worksheet.table import Table

from kernfill.errors import InputError
from kernfill.io.workbook.styles import HIGHLIGHT
from tests.io.sheets import days, fill_of, first_values, notable, read, table

DATA_PART = "xl/worksheets/sheet2.xml"


def saved(book):
    stream = io.BytesIO()
    book.save(stream)
    return stream.getvalue()


def of_rows(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


def parts_of(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(parts):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, content in parts.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return stream.getvalue()


def opened(data, **options):
    return openpyxl.load_workbook(io.BytesIO(data), **options)


def make_samples():
    book = of_rows(["Read me first"])
    sheet = book.create_sheet("Data")
    for row in (
        ["Spring round"],
        [],
        [None, "id", "x", "day", "ok", "note", "twice"],
        [None, "001", 1.25, dt.date(2024, 3, 14), True, "=a", "=C4*2"],
        [None, "002", None, None, None, None, '=IF(C5="","",C5*2)'],
        [],
        [None, "003", "<0.5", dt.date(2024, 3, 16), False, "b", "=C7*2"],
        [None, "004", "n/a", dt.date(2024, 3, 17), True, "b", 7],
        [None, "Total", "=SUM(C4:C8)"],
    ):
        sheet.append(row)
    sheet["F4"].data_type = "s"
    sheet["C4"].number_format, sheet["D4"].number_format = "0.000", "dd.mm.yyyy"
    sheet["D7"].number_format = sheet["D8"].number_format = "dd.mm.yyyy"
    sheet["C5"].font = Font(bold=True)
    parts = parts_of(saved(book))
    # openpyxl stores no results, and Excel asks for no recalculation.
    parts[DATA_PART] = re.sub(rb"(C4\*2</f>)<v ?/?>(</v>)?", rb"\1<v>2.5</v>", parts[DATA_PART])
    parts["xl/workbook.xml"] = re.sub(rb"<calcPr[^>]*>", b"", parts["xl/workbook.xml"])
    return zipped(parts)


SAMPLES = make_samples()
TABLE = {
    "id": ["001", "002", ..., "003", "004"],
    "x": [1.25, None, ..., ..., None],
    "day": [days("2024-03-14"), None, ..., days("2024-03-16"), days("2024-03-17")],
    "ok": [1, None, ..., 0, 1],
    "note": ["=a", None, ..., "b", "b"],
    "twice": [2.5, ..., ..., ..., 7],
}


def refilled(data):
    sheet = read(data)
    return sheet.filled(first_values(sheet))


def test_the_table_is_found_and_a_formula_is_never_a_gap():
    sheet = read(SAMPLES)
    assert table(sheet) == TABLE
    assert "'Data' --sheet" in notable(sheet) and sheet.place(0) == "row 4"
    assert sheet.columns[1].limits.rows.tolist() == [3] and sheet.columns[1].step == 0.01
    assert sheet.filled([]) == SAMPLES


def test_fills_are_typed_formatted_and_highlighted():
    cells = opened(refilled(SAMPLES))["Data"]
    assert [cell.value for cell in cells[5][2:6]] == [1.25, dt.datetime(2024, 3, 14), True, "=a"]
    assert cells["F5"].data_type == "s" and cells["F5"].quotePrefix
    assert (cells["C5"].number_format, cells["D5"].number_format) == ("0.000", "dd.mm.yyyy")
    assert cells["C5"].font.bold
    marked = [
        cell.coordinate for row in cells for cell in row if cell.fill.fgColor.rgb == HIGHLIGHT
    ]
    assert marked == ["C5", "D5", "E5", "F5", "C8"]


def test_all_else_survives():
    before, after = parts_of(SAMPLES), parts_of(refilled(SAMPLES))
    changed = {name for name in after if after[name] != before.get(name)}
    assert list(after) == list(before)
    assert changed == {DATA_PART, "xl/styles.xml", "xl/workbook.xml"}
    assert (
        after["xl/workbook.xml"].replace(b'<calcPr fullCalcOnLoad="1"/>', b"")
        == before["xl/workbook.xml"]
    )
    filled_cell = re.compile(rb'<c r="(?:[C-F]5|C8)"[^>]*?(?:/>|>.*?</c>)')
    assert filled_cell.sub(b"", after[DATA_PART]) == filled_cell.sub(b"", before[DATA_PART])
    assert opened(refilled(SAMPLES), data_only=True)["Data"]["G4"].value == 2.5


@pytest.mark.skipif(not shutil.which("soffice"), reason="needs LibreOffice")
def test_libreoffice_shows_the_fills(tmp_path):
    (tmp_path / "filled.xlsx").write_bytes(refilled(SAMPLES))
    profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    command = ["soffice", profile, "--headless", "--convert-to", "html", "filled.xlsx"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, timeout=300)
    page = (tmp_path / "filled.html").read_text()
    marked = re.findall(rf'<td[^>]*bgcolor="#{HIGHLIGHT[2:]}"[^>]*>(.*?)</td>', page)
    shown = [re.sub("<[^>]*>", "", cell) for cell in marked]
    # Whether it spells out a boolean of the general format depends on its version.
    assert shown in (["1.250", "14.03.2024", true, "=a", "1.250"] for true in ("TRUE", "1"))
    assert "Read me first" in page


@pytest.mark.parametrize("label", ["+1 a", "@x", "<script>&", " a\r\nb ", "_x0041_", "a\x02"])
def test_any_label_stays_the_same_text(label):
    sheet = read(saved(of_rows(["n", "x"], [1, "a"], [2, None])))
    assert table(read(sheet.filled([fill_of(sheet, 1, label)])))["x"] == ["a", label]


def test_merged_cells_errors_and_dragged_formulas():
    rows = [["a", 1, 2], [None, "#N/A", 3], ["b", 4, None], ["c", "#DIV/0!", 5], [None, None, "=1"]]
    book = of_rows(["group", "x", "y"], *rows)
    book.active.merge_cells("A2:A3")
    book.active.merge_cells("B4:C4")
    assert table(read(saved(book))) == {
        "group": ["a", "a", "b", "c"],
        "x": [1, None, 4, ...],
        "y": [2, 3, ..., 5],
    }


def test_codes_times_numbers_as_text_and_dates_from_1904():
    first = [-999, dt.time(10, 30), "1,5", dt.datetime(2024, 3, 14, 10, 30)]
    book = of_rows([2023, "at", "text", "when"], first, [3, None, None, None])
    book.epoch = CALENDAR_MAC_1904
    sheet = read(saved(book), na="-999")
    assert table(sheet)["2023"] == [None, 3]
    rows = list(opened(sheet.filled(first_values(sheet))).active.values)
    assert rows[1] == rows[2] == (3, *first[1:])


def test_a_gap_in_a_row_that_the_file_leaves_out():
    assert list(opened(refilled(saved(of_rows(["x"], [7], [], [8])))).active.values)[2] == (7,)


def test_a_bare_workbook_with_prefixes_and_no_positions_or_styles():
    parts = parts_of(saved(of_rows(["a", "b"], [1, 2], [3, None])))
    name = "xl/worksheets/sheet1.xml"
    xml = re.sub(rb' r="\w+"', b"", parts[name]).replace(b"xmlns=", b"xmlns:x=")
    parts[name] = re.sub(rb"<(/?)(?=\w)", rb"<\1x:", xml)
    del parts["xl/styles.xml"]
    for index in ("[Content_Types].xml", "xl/_rels/workbook.xml.rels"):
        parts[index] = re.sub(rb"<[^<]*styles\.xml[^>]*>", b"", parts[index])
    cell = opened(refilled(zipped(parts))).active["B3"]
    assert (cell.value, cell.fill.fgColor.rgb) == (2, HIGHLIGHT)


def test_options_choose_the_sheet_and_the_header():
    assert (
        table(read(SAMPLES, sheet="data", header_line=3))
        == table(read(SAMPLES, sheet="2"))
        == TABLE
    )


def with_stray(cell):
    book = of_rows(["a", "b"], [1, 2], [3, None], [5, 6])
    book.active[cell] = 1
    return saved(book)


@pytest.mark.parametrize("cell", ["B1048576", "XFD2", "XFD1048576"])
def test_a_stray_cell_is_left_alone_and_costs_nothing(cell):
    sheet = read(with_stray(cell))
    assert table(sheet) == {"a": [1, 3, 5], "b": [2, None, 6]} and "what stands in" in notable(
        sheet
    )
    after = opened(sheet.filled(first_values(sheet))).active
    assert (after["B3"].value, after[cell].value) == (2, 1)


def test_rows_far_below_the_others_are_filled_in_their_place():
    book = of_rows(["a", "b"], [1, 2], [3, 4])
    for row in range(500_000, 500_004):
        book.active.cell(row, 1, 9)
    sheet = read(saved(book))
    assert len(sheet.blank_rows) == 7 and sheet.place(3) == "row 500000"
    assert sheet.row_numbers(np.array([1, 3])).tolist() == [2, 499_999]
    assert opened(sheet.filled(first_values(sheet))).active["B500003"].value == 2


def test_a_formatted_table_decides_its_range_and_its_totals():
    rows = [None, "x", "y"], [None, 1, 2, None, "aside"], [None, 3, None], [None, "Összesen", 2]
    book = of_rows(["Title", 5, 6], *rows, [], ["Other", 7, 8])
    book.active.add_table(Table(displayName="T", ref="B2:C5", totalsRowCount=1))
    sheet = read(saved(book))
    assert table(sheet) == {"x": [1, 3], "y": [2, None]}
    assert "B2:C5 without its row of totals" in notable(sheet)
    assert opened(sheet.filled(first_values(sheet))).active["C4"].value == 2


def test_formulas_tell_totals_in_any_language():
    rows = ["id", "x", "y"], ["a", 1, 2], ["b", 3, None], ["c", 5, 6]
    totals = ["合計", None, "=SUM(C2:C4)"], ["平均", "=AVERAGE(B$2:B$4)"]
    assert table(read(saved(of_rows(*rows, *totals))))["y"] == [2, None, 6]
    running = [["id", "x", "y"], *([f"r{n}", n, f"=SUM(B$2:B{n})"] for n in range(2, 6))]
    assert table(read(saved(of_rows(*running))))["x"] == [2, 3, 4, 5]


@pytest.mark.parametrize(("results", "values"), [((0, 0), [..., ...]), ((0, 7), [0, 7])])
def test_formulas_that_were_never_computed_are_not_observed(results, values):
    parts = parts_of(saved(of_rows(["a", "b", "c"], [1, 2, "=A2+B2"], [3, 4, "=A3+B3"])))
    name = "xl/worksheets/sheet1.xml"
    for result in results:
        parts[name] = re.sub(rb"<v ?/>|<v></v>", b"<v>%d</v>" % result, parts[name], count=1)
    sheet = read(zipped(parts))
    assert table(sheet)["c"] == values
    assert ("2 formulas stayed out of the fit" in notable(sheet)) == (values[0] is ...)


@pytest.mark.parametrize("number_format", ["[h]:mm", "h:mm:ss", "mm:ss.0"])
def test_durations_are_one_kind_in_any_format_of_time(number_format):
    book = of_rows(["n", "took"], [1, 0.25], [2, 1.5], [3, 2])
    for (cell,) in book.active["B2:B4"]:
        cell.number_format = number_format
    hours = [own / dt.timedelta(hours=1) for own in read(saved(book)).cells(1).originals]
    assert hours == [6, 36, 48]


def test_the_main_part_may_have_any_name():
    parts = parts_of(saved(of_rows(["a", "b"], ["x", 2], ["y", None])))

    def moved(text):
        return text.replace(b"workbook.xml", b"book.xml").replace(b"xl/", b"data/")

    renamed = {moved(name.encode()).decode(): moved(content) for name, content in parts.items()}
    assert table(read(refilled(zipped(renamed)))) == {"a": ["x", "y"], "b": [2, 2]}


def diagonal():
    book = of_rows(["a", "b"])
    for step in range(2, 170):
        book.active.cell(900 * step, 90 * step, 1)
    return saved(book)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (SAMPLES, {"sheet": "Other"}, "--sheet one of 'Sheet', 'Data'"),
        (SAMPLES, {"sheet": "Sheet"}, "no rows below it"),
        (SAMPLES[:-50], {}, "damaged or incomplete workbook"),
        (saved(of_rows()), {}, "is empty"),
        (zipped({"a.csv": b"a,b"}), {}, "not an xlsx workbook"),
        (diagonal(), {}, "reaches to VLZ152100, past the limit"),
    ],
    ids=["sheet", "rows", "cut", "empty", "zip", "corner"],
)
def test_refusals(data, options, message):
    with pytest.raises(InputError, match=message):
        read(data, **options)


@settings(max_examples=120)
@given(st.data())
def test_a_mutated_workbook_is_read_or_refused(data):
    parts = parts_of(SAMPLES)
    name = data.draw(st.sampled_from([None, DATA_PART, DATA_PART, DATA_PART, *sorted(parts)]))
    content = parts.get(name, SAMPLES)
    # Mostly inside values and attributes, so that the XML stays well formed.
    spans = [found.span() for found in re.finditer(rb'(?<==")[^"]*|(?<=>)[^<]+', content)]
    start, end = data.draw(st.sampled_from(spans))
    odd = [b"", b"-1", b"9" * 12, b"1e999", b"nan", b"A0", b"Z99", b"e", b"s", b"b", b"d", b"A1:B"]
    content = (
        content[:start] + data.draw(st.sampled_from(odd) | st.binary(max_size=4)) + content[end:]
    )
    with suppress(InputError):
        assert refilled(content if name is None else zipped({**parts, name: content}))[:2] == b"PK"
