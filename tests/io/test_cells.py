"""What the cells of a column are taken for, and how a fill is written among them."""

from datetime import datetime, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernfill.errors import InputError
from kernfill.io import ReadOptions
from tests.io.sheets import contents, days, fill_of, notable, read, read_column, table


def written(cells, value, rows=None, holds=None, **options):
    """The text that a fill gets in a gap below these cells, or in the first of `rows`."""
    sheet = read_column([*cells, ""], **options)
    lines = sheet.filled([fill_of(sheet, 1, value, rows, holds)]).decode().split("\n")
    return lines[rows[0] + 1 if rows else -1].split("\t")[1]


@pytest.mark.parametrize(
    ("cells", "numbers", "value", "text"),
    [
        (["1,234.5", "7.0"], [1234.5, 7], 98765.43, "98,765.4"),
        (["1.234,5", "7,0"], [1234.5, 7], -98765.43, "-98.765,4"),
        (["1 234,5", "12,0"], [1234.5, 12], 2000, "2 000,0"),
        (["1\u00a0234,5", "12,0"], [1234.5, 12], 2000, "2\u00a0000,0"),
        (["1'234.50", "3.00"], [1234.5, 3], 1e6, "1'000'000.00"),
        (["12,34,567", "1,000"], [1234567, 1000], 7654321, "76,54,321"),
        (["12%", "7%"], [12, 7], 9, "9%"),
        (["12,5 %", "7,0 %"], [12.5, 7], 9.44, "9,4 %"),
        (["$40", "$1,200"], [40, 1200], -3500, "-$3,500"),
        (["$40.00", "($3.20)"], [40, -3.2], -1.5, "($1.50)"),
        (["3,50 €", "4,00 €"], [3.5, 4], 3.999, "4,00 €"),
        (["5.5 kg", "6.0 kg", "7.1"], [5.5, 6, 7.1], 6.54, "6.5 kg"),
        (["−3.5", "2.0"], [-3.5, 2], -1, "−1.0"),
        (["3.5-", "2.0"], [-3.5, 2], -1, "1.0-"),
        (["1.50E-03", "2.25E+04"], [0.0015, 22500], 0.012345, "1.23E-02"),
        (["0.25", "0.5", "1.5e-3"], [0.25, 0.5, 0.0015], 0.123456, "0.1235"),
        (["1.5", "2.25", "3"], [1.5, 2.25, 3], 2.501, "2.5"),
        (["1.50", "2.25", "3"], [1.5, 2.25, 3], 2.501, "2.50"),
        (["0.1", "0.30000000000000004"], [0.1, 0.1 + 0.2], 1 / 3, "0.3333333333333333"),
        (["1.0", "2.0"], [1, 2], -0.01, "0.0"),
        (["１２", "7"], [12, 7], 9, "9"),
        ([" 1 ", "+2", ".5", "3."], [1, 2, 0.5, 3], 2, "2"),
        (["1", "inf", "1e300"], [1, np.inf, 1e300], 5, "5"),
        (["0,123", "0,456"], [0.123, 0.456], 0.5, "0,500"),
        (["1", "2"], [1, 2], 1.23456789012345, "1.23457"),
    ],
)
def test_numbers_are_read_and_filled_in_their_dress(cells, numbers, value, text):
    assert contents(read_column(cells).columns[1]) == numbers
    assert written(cells, value) == text


@given(
    st.lists(st.integers(-(10**10), 10**10), min_size=1, max_size=8),
    st.integers(1, 4),
    st.sampled_from([".", ".,", ",", ",.", ", ", ".'"]),
    st.sampled_from(["{}", "{} %", "{}€"]),
)
def test_a_fill_is_written_as_its_neighbours_were(wholes, decimals, marks, dress):
    def dressed(number):
        text = f"{number:,.{decimals}f}".translate({44: marks[1:], 46: marks[0]})
        return dress.format(text)

    numbers = [whole / 10**decimals for whole in [123456789012, *wholes]]
    cells = [dressed(number) for number in numbers]
    assert contents(read_column(cells).columns[1]) == numbers
    assert written(cells, numbers[-1]) == cells[-1]


def test_one_mark_before_three_digits_follows_the_file_or_is_flagged():
    assert table(read("a;b\n1.234;2,5\n2.500;3,5\n"))["a"] == [1234, 2500]
    assert table(read("a;b\n1.234;2.5\n2.500;3.5\n"))["a"] == [1.234, 2.5]
    for separator, number, option in ((";", 1.234, "point"), ("\t", 1234, "comma")):
        column = read_column(["1,234", "2,500"], separator).columns[1]
        assert column.values[0] == number and f"--decimal {option}" in notable(column)
    assert read_column(["1,234"], decimal="comma").columns[1].values[0] == 1.234


def test_integers_beyond_floats_are_not_touched():
    sheet = read("id,n\n9007199254740993,9007199254740995\n9007199254740992,\n")
    assert sheet.ids(0).names == ("9007199254740993", "9007199254740992")
    filled = sheet.filled([fill_of(sheet, 1, 3)])
    assert filled == b"id,n\n9007199254740993,9007199254740995\n9007199254740992,3\n"


@pytest.mark.parametrize(
    "cells",
    [
        ["2", "3", "4", "5more"] * 5,
        ["<=50K", ">50K"],
        ["1st", "2nd", "3rd"],
        ["5 kg", "300 ml"] * 3,
        ["007", "123"],
        ["A11", "A12"],
        ["1.2.3", "1.10.0"],
        ["2019-20", "2020-21"],
        ["10-19", "20-29"],
        ["F", "F"],
        ["yes", "no", "unknown"],
        ["None", "Gas", "Oil"],
        ["+", "-", "++"],
        ["NA", "EU", "APAC"],
        ["Male", "male", "male "],
    ],
)
def test_labels_stay_labels(cells):
    assert contents(read_column(cells).columns[1]) == cells


def test_leading_zeros_are_numbers_on_request():
    assert contents(read_column(["01", "12"], number_columns="x").columns[1]) == [1, 12]
    assert written(["01", "12"], 7, number_columns="x") == "07"


def test_a_slip_among_numbers_is_left_alone_and_named():
    column = read_column(["1.5", "ca. 2", "3.5", "#DIV/0!", "", "2.5"]).columns[1]
    assert contents(column) == [1.5, ..., 3.5, ..., None, 2.5]
    assert "'ca. 2' (line 3)" in notable(column)


@pytest.mark.parametrize("token", ["NA", "n/a", "NaN", "null", "-", "?", ".", "#N/A", " ", '""'])
def test_usual_tokens_are_gaps_in_every_kind_of_column(token):
    for cells in (["1", "2"], ["red", "blue"], ["M", "F"], ["yes", "no"], ["2024-01-31"] * 2):
        assert read_column([*cells, token]).columns[1].gaps.tolist() == [False, False, True]


def test_the_users_tokens():
    text = "a,b,c\n-999.0,?,x\n2.5,red,skip\nskip,-999,y\n"
    assert table(read(text, na="-999", not_applicable="skip", keep="b=?")) == {
        "a": [None, 2.5, ...],
        "b": ["?", "red", None],
        "c": ["x", ..., "y"],
    }
    assert table(read(text, na="b=-999"))["a"][0] == -999
    assert table(read("a,b\n1,-\n2,3\n", not_applicable="-"))["b"] == [..., 3]


def test_new_rows_can_be_read_as_the_fitted_ones_were():
    fitted = read("land;when;x\nDE;31/01/2024;1,5\n")
    list(fitted.columns)
    options = {"text_columns": ("land", "zip"), "keep": ("land=NA",)}
    sheet = read(
        'land,zip,when,x\nNA,12345,01/02/2024,"1,234"', conventions=fitted.conventions, **options
    )
    assert table(sheet) == {
        "land": ["NA"],
        "zip": ["12345"],
        "when": [days("2024-02-01")],
        "x": [1.234],
    }


@pytest.mark.parametrize(
    ("holds", "value", "text"),
    [
        ("number", 2.5, "2.5"),
        ("number", 1234567.0, "1234567"),
        ("date", 19796, "2024-03-14"),
        ("date", 19796.5, "2024-03-14 12:00:00"),
        ("boolean", 1, "True"),
        ("text", "a", "a"),
    ],
)
def test_a_column_with_nothing_takes_any_fill(holds, value, text):
    assert read_column(["", "NA"]).columns[1].holds == "nothing"
    assert written([], value, holds=holds) == text


@pytest.mark.parametrize(
    ("cells", "value", "text"),
    [
        (["<0.5", "1.2"], 0.46, "0.4"),
        (["<0.1", "1.2"], 0.07, "0.07"),
        (["<0.1", "1.2"], 0.02, "0.02"),
        (["<0.05", "1.2"], 0.049, "0.04"),
        (["<5", "12"], 5, "4"),
        (["<1", "12"], 0, "0"),
        ([">100", "12.5"], 100.01, "100.1"),
        (["≥ 8", "2"], 9, "9"),
    ],
)
def test_rounding_never_crosses_a_detection_limit(cells, value, text):
    assert written(cells, value, rows=[0]) == text


@pytest.mark.parametrize(
    ("cells", "no", "yes"),
    [
        (["TRUE", "FALSE"], "FALSE", "TRUE"),
        (["Yes", "Yes"], "No", "Yes"),
        (["y", "n"], "n", "y"),
        (["true", "true", "False"], "False", "true"),
        (["ja", "nein"], "nein", "ja"),
    ],
)
def test_booleans(cells, no, yes):
    column = read_column(cells).columns[1]
    assert (column.holds, column.values[0], column.labels) == ("boolean", 1, (no, yes))
    assert (written(cells, 0), written(cells, 1)) == (no, yes)


@pytest.mark.parametrize(
    "pattern",
    [
        *("%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d/%m/%y", "%Y/%m/%d", "%Y%m%d", "%d %b %Y"),
        *("%d-%b-%y", "%B %d, %Y", "%a, %d %b %Y", "%Y-%m-%dT%H:%M:%SZ", "%d.%m.%Y %H:%M"),
        *("%m/%d/%Y %I:%M %p", "%Y-%m-%d %H:%M:%S+02:00", "%Y年%m月%d日", "%Y-%m", "%b %Y"),
    ],
)
def test_dates_agree_with_strptime(pattern):
    start = datetime(1999, 12, 25, 0, 30, 15)
    cells = [(start + timedelta(hours=1001 * step)).strftime(pattern) for step in range(30)]
    expected = [days(datetime.strptime(cell, pattern).isoformat()) for cell in cells]
    assert contents(read_column(cells).columns[1]) == pytest.approx(expected, abs=1e-9, rel=0)
    assert [written(cells, expected[row]) for row in (0, 7, 20)] == [cells[0], cells[7], cells[20]]


def test_dates_keep_their_padding_language_and_zone():
    assert written(["1/31/2024", "12/5/2024"], days("2024-03-04T11:00")) == "3/4/2024"
    assert written(["3. März 2024", "12. Oktober 2024"], days("2024-12-01")) == "1. Dezember 2024"
    zoned = read_column(["2024-01-01T12:00+01:00", "2024-01-01T13:00+02:00"]).columns[1]
    assert zoned.values[0] == pytest.approx(zoned.values[1], abs=1e-9, rel=0)


def test_one_date_settles_the_order_for_its_column_and_its_neighbours():
    sheet = read("a,b\n01/02/2024,03/04/2024\n13/02/2024,05/06/2024\n")
    assert [column.values[0] for column in sheet.columns] == [
        days("2024-02-01"),
        days("2024-04-03"),
    ]
    assert not notable(sheet.columns[0])


def test_dates_that_fit_both_orders_say_which_was_taken():
    cells = ["01/02/2024", "03/04/2024"]
    column = read_column(cells).columns[1]
    assert column.values[0] == days("2024-01-02")
    assert "month first --date-order dmy" in notable(column)
    assert read_column(cells, date_order="dmy").columns[1].values[0] == days("2024-02-01")


def test_an_impossible_date_is_left_alone():
    column = read_column(["2023-02-28", "2023-02-29", "2023-03-01"]).columns[1]
    assert contents(column)[1] is ... and "2023-02-29" in notable(column)


def test_thousands_of_labels():
    labels = [f"label {number % 5000}" for number in range(12_000)]
    assert contents(read_column(labels).columns[1]) == labels


def test_ids_have_no_missing_tokens_and_one_spelling():
    ids = read_column(["1", "1.0", " NA ", "", "é", "e\u0301", "01"]).ids(1)
    assert ids.names == ("1", "NA", "é", "01")
    assert ids.codes.tolist() == [0, 0, 1, -1, 2, 2, 3]


@pytest.mark.parametrize(
    "option",
    [
        {"decimal": "x"},
        {"date_order": "ydm"},
        {"separator": "a"},
        {"encoding": "klingon"},
        {"encoding": "hex"},
        {"header_line": -1},
    ],
)
def test_a_wrong_option_is_named(option):
    with pytest.raises(InputError, match="--" + next(iter(option)).replace("_", "-")):
        ReadOptions(**option)


def test_a_lone_row_is_filled_in_the_dress_of_the_fitted_file():
    fitted = read("id;x;day;ok\na;1.234,50 €;3.4.2024;Ja\nb;2,25 €;13.4.2024;Ja\n")
    list(fitted.columns)

    def refilled(text):
        sheet = read(text, conventions=fitted.conventions)
        values = [(0.499, "number"), (days("2024-01-02"), "date"), (0, "boolean")]
        fills = [
            fill_of(sheet, at, value, [0], holds) for at, (value, holds) in enumerate(values, 1)
        ]
        return sheet.filled(fills).decode().partition("\n")[2]

    assert refilled("id;x;day;ok\nc;;;") == "c;0,50 €;2.1.2024;Nein"
    assert refilled("id;x;day;ok\nc;<0,5;;") == "c;0,49 €;2.1.2024;Nein"
    assert refilled("id,x,day,ok\nc,,,") == "c,0.50 €,2.1.2024,Nein"
