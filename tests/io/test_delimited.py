import gzip
import io
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernfill.errors import InputError
from kernfill.io import limits, read_sheet
from kernfill.io.delimited import records
from kernfill.io.delimited.sheet import distinct_fields
from tests.io.sheets import contents, fill_of, first_values, notable, read, table

CLEAN = "name,x,n\nAnn,1.5,3\nBob,,4\nEve,2.5,5\nJoe,3.5,6\n"
TABLE = {"name": ["Ann", "Bob", "Eve", "Joe"], "x": [1.5, None, 2.5, 3.5], "n": [3, 4, 5, 6]}
BODY = CLEAN.partition("\n")[2]


@pytest.mark.parametrize(
    "text",
    [
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", ",\n")),
        *(CLEAN.replace(",", mark) for mark in (";", "\t", "|", "::", " ", ", ")),
        CLEAN.replace("\n", "\r\n", 2),
        CLEAN.rstrip(),
        CLEAN + "\n\n,,\n",
        CLEAN + "\x1a",
        "\ufeff" + CLEAN,
        "\n\n" + CLEAN,
        "sep=,\n" + CLEAN,
        "Results\n" + CLEAN,
        "Results, spring; 2024\n\n" + CLEAN,
        "Results,,\n,,\n" + CLEAN,
        "Exported,2024-01-01\nBy,Ann\n\n" + CLEAN,
        "# a, b, c\n# d\n" + CLEAN,
        "```csv\n" + CLEAN + "```\n",
        "Who,Measured,\n" + CLEAN,
        "name,x,n\n,kg,items\n" + BODY,
        "name,x,n\n" + BODY.replace("\n", ",\n"),
        "name,x,n\n,-,-\n" + BODY,
        "name,x,n,\n" + BODY,
        CLEAN + "Total,7.5,18\n",
        CLEAN + "\nSource: the registry,,\n",
        CLEAN + "\n(4 rows affected)\n",
        CLEAN.replace("Ann", "'Ann'").replace("name", "'name'"),
        CLEAN.replace("Ann", "Ann\0"),
        "name   x    n\nAnn  1.5    3\nBob   NA    4\nEve  2.5    5\nJoe  3.5    6\n",
    ],
)
def test_an_ordinary_variant_reads_like_the_clean_file(text):
    sheet = read(text)
    assert table(sheet) == TABLE
    assert sheet.filled([]) == text.encode()
    filled = sheet.filled([fill_of(sheet, 1, 9.87)])
    assert table(read(filled)) == {**TABLE, "x": [1.5, 9.9, 2.5, 3.5]}
    assert filled.replace(b"9.9", b"NA" if "NA" in text else b"") == text.encode()


@pytest.mark.parametrize(
    ("encoding", "word", "given"),
    [
        *((name, "Zoë", None) for name in ("utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-32")),
        *((name, "Zoë", None) for name in ("utf-16-le", "utf-16-be")),
        ("shift_jis", "表ポ", "shift_jis"),
        ("cp1251", "Иван", "cp1251"),
    ],
)
@pytest.mark.parametrize("separator", ",|")
def test_encodings(encoding, word, given, separator):
    text = f"name,x\n{word},1\n,2\n".replace(",", separator)
    sheet = read(text.encode(encoding), encoding=given)
    assert table(sheet)["name"] == [word, None]
    expected = text.replace(f"\n{separator}", f"\n{word}{separator}")
    assert sheet.filled(first_values(sheet)) == expected.encode(encoding)


def test_an_unknown_code_page_is_flagged_and_still_comes_back_right():
    sheet = read("name,x\nИван,1\n,2\n".encode("cp1251"))
    assert "--encoding" in notable(sheet)
    assert sheet.filled(first_values(sheet)).decode("cp1251") == "name,x\nИван,1\nИван,2\n"
    with pytest.raises(InputError, match="save the file as UTF-8"):
        sheet.filled([fill_of(sheet, 0, "表")])


@pytest.mark.parametrize(
    ("field", "label"),
    [
        ('"a, ""b""\r\nc"', 'a, "b"\r\nc'),
        ('5" pipe', '5" pipe'),
        ('"Big" Joe', '"Big" Joe'),
        (r'"say \"hi\", Ann"', 'say "hi", Ann'),
        (r'"C:\"', "C:\\"),
        (' "a,b" ', "a,b"),
        ("'tis", "'tis"),
    ],
)
def test_quotes(field, label):
    sheet = read(f"n,text\n1,{field}\n2,\n3,plain\n")
    assert table(read(sheet.filled(first_values(sheet))))["text"] == [label, label, "plain"]


def test_a_fill_is_quoted_as_its_column_is():
    sheet = read('"a","b"\n"x",1.5\nNA,2.5\n"y",""\n')
    assert sheet.filled(first_values(sheet)) == b'"a","b"\n"x",1.5\n"x",2.5\n"y",1.5\n'


@pytest.mark.parametrize(
    "header", ["a,a,", ",x,y", "0,1,2", "2019,2020,2021", "[a],b (c),#d", "#,a,b", "id,,"]
)
def test_any_names_come_back(header):
    sheet = read(f"{header}\n4,5,6\n7,,9\n")
    assert sheet.names == tuple(header.split(","))
    assert sheet.filled(first_values(sheet)).decode() == f"{header}\n4,5,6\n7,5,9\n"


@pytest.mark.parametrize(
    "text", ["5.1,3.5,a\n4.9,3.0,a\n4.7,,b\n", "196\t242\t3\n186\t302\t3\n22\t377\t1\n"]
)
def test_a_file_without_a_header(text):
    sheet = read(text)
    assert sheet.names == ("1", "2", "3") and len(sheet.blank_rows) == 3
    assert "--header-line 1" in notable(sheet)
    assert len(read(text, header_line=1).blank_rows) == 2


def test_the_header_can_be_named():
    assert table(read('"two\nlines",b,c\n' + CLEAN, header_line=3)) == TABLE
    assert read(CLEAN, header_line=0).columns[0].labels[0] == "name"


def test_row_names_as_r_writes_them():
    sheet = read('"x" "y"\n"a" 1.5 NA\n"b" 2.5 3\n')
    assert table(sheet) == {"": ["a", "b"], "x": [1.5, 2.5], "y": [None, 3]}


@pytest.mark.parametrize(
    ("text", "cells"),
    [
        ("x\n7\n\n7\n\n\n", [7, None, 7]),
        ('x\n7\n7\n""\n', [7, 7, None]),
        ("x\n1,5\n2,5\nNA\n", [1.5, 2.5, None]),
        ("x\nAnn Lee\nLee, Bob\nEve\n", ["Ann Lee", "Lee, Bob", "Eve"]),
    ],
)
def test_one_column(text, cells):
    assert table(read(text)) == {"x": cells}


def test_spacers_and_a_record_with_only_its_id():
    sheet = read("id,x\na,1\n\n , \n# note\nb,\n")
    assert sheet.blank_rows.tolist() == [False, True, True, True, False]
    assert contents(sheet.columns[1]) == [1, ..., ..., ..., None]
    assert sheet.place(4) == "line 6"


@pytest.mark.parametrize(
    "text",
    [
        "k,x\na,1.5\n\nb,refused\nc,2.5\nd,3.5\ne,4.5\nf,5.5\n",
        "k,doors,seats\na,5more,more\nb,5more,more\n" + "c,2,4\n" * 4,
    ],
)
def test_words_among_numbers_make_no_header_or_row_of_units(text):
    sheet = read(text)
    assert sheet.names[0] == "k" and len(sheet.columns[0].values[~sheet.blank_rows]) == 6


def test_a_label_that_is_often_total_is_data():
    assert len(read("k,x\nmen,1\ntotal,2\nmen,3\ntotal,4\n").blank_rows) == 4


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ("", {}, "is empty"),
        (",,\n", {}, "is empty"),
        ("a,b\n", {}, "header on line 1 but no rows"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", {}, "line 3: 2 fields, but the table has 3"),
        ("a,b,c\n1,2\n3,4,5\n", {}, "line 2: 2 fields"),
        ("a,b,c\n1,2,3\n4", {}, "line 3: 1 field,"),
        ("a,b\n1,2,3\n", {}, "line 2: 3 fields"),
        ("a,b\n1,2\n3,4,5\n", {}, "line 3: 3 fields"),
        ("a,b\n1\n2\n3\n", {}, "line 2: 1 field,"),
        ('a,b\n"x\ny",2\n3,4,5\n6,7\n', {}, "line 4: 3 fields"),
        ('a,b\n1,"x\n2,y\n', {}, "line 2: a quote opens"),
        ('a,b\n1,"x\n2,"y"\n', {}, "line 2: a quote opens"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(range(256)), {}, "line .: this is binary"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", {}, "with no password"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], {}, "incomplete gzip"),
        (b"a,b\n1,2\n\xe9,3\n", {"encoding": "utf-8"}, "line 3: .* not valid utf-8"),
        (CLEAN, {"header_line": 9}, "no names on line 9"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(data, options, message):
    with pytest.raises(InputError, match=message):
        read(data, **options)


def test_limits(monkeypatch):
    with pytest.raises(InputError, match="more columns than the limit"):
        read("a," * limits.MAX_COLUMNS + "a\n")
    monkeypatch.setattr(limits, "MAX_FIELD_BYTES", 1000)
    with pytest.raises(InputError, match="line 2: a field is longer"):
        read("a,b\n1," + "x" * 1001)
    monkeypatch.setattr(limits, "ALWAYS_UNPACKED_BYTES", 1000)
    with pytest.raises(InputError, match="unpacks to more than"):
        read(gzip.compress(b"0" * 10**6))


def test_paths_gzip_and_standard_input(tmp_path, monkeypatch):
    packed = gzip.compress(CLEAN.encode())
    (tmp_path / "misnamed.xlsx").write_bytes(packed)
    sheet = read_sheet(tmp_path / "misnamed.xlsx")
    assert sheet.filled([]) == packed
    assert gzip.decompress(sheet.filled(first_values(sheet))).decode() == CLEAN.replace(
        ",,", ",1.5,"
    )
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    assert table(read_sheet("-")) == TABLE
    for path, message in ((tmp_path, "is a folder"), (tmp_path / "no.csv", "does not exist")):
        with pytest.raises(InputError, match=message):
            read_sheet(path)


@st.composite
def files(draw):
    """A file with gaps, the same file with each column's first value in them, and its labels."""
    separator = draw(st.sampled_from(",;\t|"))
    end = draw(st.sampled_from(["\n", "\r\n", "\r"]))
    mark, always = draw(st.sampled_from(".,")), draw(st.booleans())
    label = st.text("abé ,;|\t\"'\n", max_size=6).map("w{}z".format)
    kinds = {
        "label": label,
        "count": st.integers(0, 10**17).map(lambda count: str(count % 2**53)),
        "real": st.floats(0, 1e4).map(lambda real: f"{real:.2f}".replace(".", mark)),
        "date": st.dates().map(str),
    }
    chosen = draw(st.lists(st.sampled_from(list(kinds)), min_size=1, max_size=4))
    first = [draw(kinds[kind]) for kind in chosen]
    rest = draw(st.lists(st.tuples(*(st.none() | kinds[kind] for kind in chosen)), max_size=6))
    rows, token = [first, *rest], draw(st.sampled_from(["", "NA", "?"]))
    title = draw(st.sampled_from(["", "A title" + end * 2]))
    closing = draw(st.sampled_from(["", end, end * 2]))
    encoding = draw(st.sampled_from(["utf-8", "utf-8-sig", "cp1252", "utf-16"]))

    def line(cells):
        return separator.join(
            '"' + cell.replace('"', '""') + '"'
            if always or any(special in cell for special in separator + '"\n')
            else cell
            for cell in cells
        )

    def file(gaps):
        lines = [line(["id", *(f"c{place}" for place in range(len(chosen)))])]
        for number, row in enumerate(rows):
            cells = [gap if cell is None else cell for cell, gap in zip(row, gaps, strict=True)]
            lines.append(line([f"r{number}", *cells]))
        return (title + end.join(lines) + closing).encode(encoding)

    labels = {
        f"c{place}": [row[place] for row in rows]
        for place, kind in enumerate(chosen)
        if kind == "label"
    }
    return file([token] * len(chosen)), file(first), labels


@settings(max_examples=150)
@given(files())
def test_generated_dialects_come_back_byte_for_byte_outside_the_gaps(case):
    data, expected, labels = case
    sheet = read(data)
    assert {name: table(sheet)[name] for name in labels} == labels
    assert sheet.filled(first_values(sheet)) == expected


def test_another_mark_inside_a_quoted_cell_of_several_lines_is_no_separator():
    assert table(read(b'id,c0\nr0,"w;\n;z"'))["c0"] == ["w;\n;z"]
    titled = b'A title\n\nid,c0,c1\nr0,"w|\n z","w\n|z"\nr1,,"w\n|z"\n'
    assert table(read(titled))["c1"] == ["w\n|z"] * 2


def read_and_fill(data):
    with suppress(InputError):
        sheet = read(data)
        assert sheet.filled([]) == data
        assert all(
            len(sheet.ids(at).codes) == len(sheet.blank_rows) for at in range(len(sheet.names))
        )
        sheet.filled(first_values(sheet))


PIECES = [*(bytes([byte]) for byte in b',,;\t""\' \n\n\r\\0159.-<e#a:/%(\xff\0'), b"NA", b"1/2/24"]


@settings(max_examples=200)
@given(st.binary(max_size=60) | st.lists(st.sampled_from(PIECES), max_size=40).map(b"".join))
def test_arbitrary_bytes_are_read_or_refused(data):
    read_and_fill(data)


@given(
    st.lists(st.tuples(st.integers(0, 900), st.integers(0, 9), st.sampled_from(PIECES)), max_size=5)
)
def test_a_mutated_file_is_read_or_refused(edits):
    data = Path(__file__).with_name("lab-sheet.csv").read_bytes()
    for start, length, piece in edits:
        data = data[:start] + piece + data[start + length :]
    read_and_fill(data)


@given(st.text('ab,"\r\n', max_size=30))
def test_the_scan_does_not_depend_on_its_blocks(text):
    whole = records.scan(text.encode(), records.Dialect())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(records, "_BLOCK", 3)
        pieced = records.scan(text.encode(), records.Dialect())
    assert np.array_equal(whole.marks, pieced.marks) and np.array_equal(whole.firsts, pieced.firsts)


@given(st.lists(st.sampled_from(["", "a", "b", "a" * 40, '"a,b"']), min_size=2, max_size=30))
def test_arrow_finds_the_same_distinct_fields_as_python(fields):
    text = records.scan("".join(f"x,{field}\r\n" for field in fields).encode(), records.Dialect())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("kernfill.io.delimited.sheet.SMALL_BYTES", 0)
        distinct, codes = distinct_fields(text, np.arange(1, len(fields)), 1)
    assert distinct == [field.encode() for field in dict.fromkeys(fields[1:])]
    assert [distinct[code].decode() for code in codes] == fields[1:]


@pytest.mark.parametrize("gap", ["NA", "", "NULL"])
def test_where_gaps_are_bare_a_quoted_token_is_a_value(gap):
    sheet = read(f'"n","land","ok"\n1,"NA","yes"\n2,"Asia","NA"\n3,{gap},"no"\n{gap},"N/A","no"\n')
    assert table(sheet)["land"] == ["NA", "Asia", None, "N/A"]
    assert table(sheet)["ok"] == [1, ..., 0, 0]
    assert "--na 'land=" in notable(sheet.columns[1])
    assert b'3,"NA","no"' in sheet.filled(first_values(sheet))


def test_a_quoted_token_is_a_gap_if_all_are_quoted_or_the_user_says_so():
    assert table(read('"n","land"\n"1","NA"\n"2","Asia"\n'))["land"] == [None, "Asia"]
    text = '"n","land"\n1,"NA"\nNA,"Asia"\n'
    assert table(read(text, na=("NA",)))["land"] == [None, "Asia"]


def test_a_table_as_r_writes_it_with_decimal_commas():
    text = (
        '"x" "y" "g"\n"1" 0,94 1,85 "low dose"\n"2" 1,22 NA "high, late"\n"3" 1,3 2,5 "low dose"\n'
    )
    sheet = read(text)
    assert sheet.names == ("", "x", "y", "g") and table(sheet)["y"] == [1.85, None, 2.5]
    assert sheet.filled(first_values(sheet)).decode() == text.replace("NA", "1,85")


@pytest.mark.parametrize("line", ["\n", ",\r\n", "\r"])
@pytest.mark.parametrize("place", [0, 2, 4])
def test_a_million_blank_lines_cost_next_to_nothing(line, place):
    lines = ["a,b\n", "1,2\n", "3,\n", "5,6\n"]
    lines.insert(place, line * 10**6)
    sheet = read("".join(lines))
    assert len(sheet.blank_rows) < 20_000
    gap = np.flatnonzero(sheet.columns[1].gaps)
    assert sheet.row_numbers(gap).tolist() == [2 + 10**6 * (place == 2)]
    assert sheet.place(gap[0]) == f"line {3 + 10**6 * (place < 4)}"
    assert ("blank rows" in notable(sheet)) == (place == 2)
    assert sheet.filled(first_values(sheet)).decode() == "".join(lines).replace("3,", "3,2")


def test_in_one_column_any_number_of_blank_lines_are_gaps():
    sheet = read("x\n1\n" + "\n" * 50_000 + "2\n" + "\n" * 50_000)
    assert sheet.filled(first_values(sheet)) == b"x\n" + b"1\n" * 50_001 + b"2\n" + b"\n" * 50_000
