import gzip
import json

import pytest

from kernfill.errors import InputError
from kernfill.io import filled_chunks, read_chunks, read_sheet
from tests.io.sheets import fill_of, first_values, read, table

LINES = """\
{"id": 12345678901234567890, "x": 1.50, "land": "Zoë", "tags": [{"a": 1}], "day": "14.03.2024"}
{"id": 2, "x": null, "land": null, "tags": null, "day": "n/a"}

{"id":3,"x":NaN}
{}
"""
FILLED = """\
{"id": 12345678901234567890, "x": 1.50, "land": "Zoë", "tags": [{"a": 1}], "day": "14.03.2024"}
{"id": 2, "x": 1.5, "land": "Zoë", "tags": [{"a": 1}], "day": "14.03.2024"}

{"id":3,"x":1.5,"land":"Zoë","tags":[{"a": 1}],"day":"14.03.2024"}
{"x": 1.5, "land": "Zoë", "tags": [{"a": 1}], "day": "14.03.2024"}
"""


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_only_the_values_of_gaps_change(encoding, ending):
    sheet = read(LINES.replace("\n", ending).encode(encoding))
    assert sheet.place(2) == "line 4" and table(sheet)["x"] == [1.5, None, None, None]
    assert sheet.filled(first_values(sheet)[1:]) == FILLED.replace("\n", ending).encode(encoding)


@pytest.mark.parametrize("records", ['{"a": 1}\n{"a": null}', '[{"a": 1}, {"a": null}]'])
def test_comments_and_fences_round_the_records_stay(records):
    text = f"```json\n// exported\n{records}\n```\n"
    sheet = read(text)
    assert sheet.filled(first_values(sheet)).decode() == text.replace("null", "1")


def test_an_indented_array_stays_so():
    records = [{"a": 1, "ok": True, "t": "é"}, {"a": 2, "ok": None}]
    sheet = read(json.dumps(records, indent=2))
    records[1] |= {"ok": True, "t": "é"}
    assert sheet.filled(first_values(sheet)).decode() == json.dumps(records, indent=2)


def test_lines_are_streamed_with_the_keys_of_all_of_them(tmp_path):
    text = '{"a": 1}\n' * 4 + '{"a": 2, "late": 0.25}\n\n'
    (path := tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(text.encode()))
    sheets = list(read_chunks(path, rows=2))
    chunks = [(sheet, [fill_of(sheet, 1, 0.123, holds="number")]) for sheet in sheets]
    assert len(sheets) == 3 and sheets[2].place(0) == "line 5"
    expected = text.replace('"a": 1', '"a": 1, "late": 0.12')
    assert gzip.decompress(b"".join(filled_chunks(chunks))).decode() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a": 1}\n{"a": }\n', "line 2: this is not valid JSON"),
        ('[{"a": 1},\n{"a": 2}', "line 2: a record in braces"),
        ('[{"a": 1}, 5]', "line 1: a record in braces"),
        ('{"a": {"0": 1, "1": 2}}', "orient"),
        ('{"data": [{"a": 1}, {"a": 2}]}', "an array of records"),
        ('{"a": ' + "[" * 10**5, "not valid JSON"),
    ],
    ids=range(6),
)
def test_what_is_no_list_of_records_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_harmed_record_is_a_difference():
    sheet = read(LINES)
    after = sheet.read_back(LINES.replace('"id": 2', '"id": 4').encode())
    assert sheet.difference(after, {}) == "the record in line 2"


def test_a_list_of_dicts_comes_back_as_a_new_one():
    records = [{"a": 1, 2: ["x"]}, {"a": None}]
    sheet = read_sheet(records)
    assert sheet.filled(first_values(sheet)) == [records[0]] * 2 and records[1] == {"a": None}
