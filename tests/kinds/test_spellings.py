"""Times, quantities and partial dates: what each is read as, and how a fill is written."""

from datetime import time, timedelta

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernfill.data.column import CLOCK, DURATION
from kernfill.io import ReadOptions, read_sheet
from tests.io.sheets import contents, days, fill_of, first_values, read_column
from tests.io.test_cells import written

H, M = 3600, 60


@pytest.mark.parametrize(
    ("cells", "unit", "numbers", "value", "text"),
    [
        (["08:05", "23:50"], CLOCK, [8 * H + 5 * M, 23 * H + 50 * M], 24 * H + M, "00:01"),
        (["8:05 PM", "12:10 AM"], CLOCK, [20 * H + 5 * M, 10 * M], 12 * H, "12:00 PM"),
        (["8 a.m.", "9:30 p.m."], CLOCK, [8 * H, 21.5 * H], 13.25 * H, "1:15 p.m."),
        (["14h30", "9h05"], CLOCK, [14.5 * H, 9 * H + 5 * M], 7 * H, "7h00"),
        (["8.30 Uhr", "17.45 Uhr"], CLOCK, [8.5 * H, 17.75 * H], 9 * H, "9.00 Uhr"),
        (["1:33:55", "4:06:04"], DURATION, [5635, 14764], 3599.6, "1:00:00"),
        (["59:30", "1:02:10"], DURATION, [3570, 3730], 3000, "50:00"),
        (["3:45.12", "12:01.50"], DURATION, [225.12, 721.5], 59.999, "1:00.00"),
        (["26:10:00", "-0:05:01"], DURATION, [26 * H + 10 * M, -301], -61, "-0:01:01"),
        (
            ["0 days 01:02:03", "2 days 00:00:00"],
            DURATION,
            [3723, 48 * H],
            25 * H,
            "1 days 01:00:00",
        ),
        (["1 day, 2:03:04", "0:10:00"], DURATION, [93784, 600], 49 * H, "2 days, 1:00:00"),
        (["850 g", "1.2 kg", "40 g", "2.5 kg"], "g", [850, 1200, 40, 2500], 1730, "1.7 kg"),
        (["850 g", "1,25 kg", "40 g", "2,50 kg"], "g", [850, 1250, 40, 2500], 999, "999 g"),
        (["70 kg", "150 lb", "71 kg"], "lb", [154.3235835, 150, 156.5282062], 160, "73 kg"),
        (
            ["$950K", "$1.2M", "$80K", "$3M", "$7K", "$2.5B"],
            "",
            [95e4, 12e5, 8e4, 3e6, 7e3, 25e8],
            4_440_000,
            "$4.4M",
        ),
        (["950", "1.2k", "80", "33k", "7", "2k"], "", [950, 1200, 80, 33e3, 7, 2e3], 412, "412"),
        (
            ["2h 15m", "45m", "1h", "3h 5m", "5m", "9h"],
            "m",
            [135, 45, 60, 185, 5, 540],
            62,
            "1h 2m",
        ),
        (["1 Std. 5 Min.", "2 Std. 0 Min."], "Min", [65, 120], 180, "3 Std. 0 Min."),
        (["5 ft 10 in", "6 ft 0 in"], "in", [70, 72], 61, "5 ft 1 in"),
        (["1 year", "2 years", "6 months"], "months", [12, 24, 6], 12, "1 year"),
        (["1 star", "4 stars", "5 stars"], "stars", [1, 4, 5], 3, "3 stars"),
        (["750 kW", "1.5 MW", "20 kW"], "kW", [750, 1500, 20], 2240, "2.2 MW"),
        (["23,388 mi.", "900 mi.", "1,200 mi."], "mi.", [23388, 900, 1200], 5000, "5,000 mi."),
        (
            ["4.5 out of 5", "3.0 out of 5", "5.0 out of 5"],
            "out of 5",
            [4.5, 3, 5],
            4,
            "4.0 out of 5",
        ),
        (["6.1 l/100km", "7.0 l/100km", "9.9 l/100km"], "l/100km", [6.1, 7, 9.9], 8, "8.0 l/100km"),
        (["Rs. 1,200", "Rs. 50", "Rs. 75"], "Rs.", [1200, 50, 75], 3000, "Rs. 3,000"),
        (["ca. 80 m2", "ca. 45 m2", "ca. 9 m2"], "ca.  m2", [80, 45, 9], 61, "ca. 61 m2"),
    ],
)
def test_a_quantity_is_read_and_written_in_its_own_form(cells, unit, numbers, value, text):
    sheet = read_column(cells)
    assert sheet.columns[1].unit == unit
    assert contents(sheet.columns[1]) == pytest.approx(numbers)
    assert written(cells, value) == text
    for later in ([cells[0], ""], [cells[1], ""]):
        again = read_column(later, conventions=sheet.conventions).columns[1]
        assert again.values[0] == pytest.approx(numbers[cells.index(later[0])])
    empty = read_column(["", ""], conventions=sheet.conventions)
    line = empty.filled([fill_of(empty, 1, numbers[0], holds="number")]).decode().split("\n")[1]
    assert contents(read_column([*cells, line.split("\t")[1]]).columns[1])[-1] == pytest.approx(
        numbers[0]
    )


@pytest.mark.parametrize(
    "cells",
    [
        ["Room 12", "Room 7", "Room 31"],
        ["P001", "P002", "P017"],
        ["v1.2", "v1.3", "v2.0"],
        ["1B", "2B", "3K"],
        ["1st", "2nd", "3rd", "4th"],
        ["120/80", "130/85", "110/70"],
        ["1m85", "1m62", "2", "1m70", "1m91", "1m55"],
        ["1:2", "3:1", "0:0"],
        ["08:00", "12:00", "18:00"] * 10,
    ],
)
def test_names_with_a_number_in_them_stay_text(cells):
    assert read_column(cells).columns[1].holds == "text"


def test_a_later_file_in_another_unit_is_converted():
    earlier = read_column(["850 g", "40 g"])
    assert earlier.columns[1].unit == "g"
    later = read_column(["1.5 kg", "2 kg"], conventions=earlier.conventions)
    assert contents(later.columns[1]) == [1500, 2000]


@pytest.mark.parametrize(
    ("full", "partial", "first", "after"),
    [
        ("2022-05-17", "2022-05", "2022-05-01", "2022-06-01"),
        ("2022-05-17", "2021", "2021-01-01", "2022-01-01"),
        ("2022-05-17", "2022-12-XX", "2022-12-01", "2023-01-01"),
        ("2022-05-17", "2022-UNK-15", "2022-01-01", "2023-01-01"),
        ("17.05.2022", "00.02.2020", "2020-02-01", "2020-03-01"),
        ("17.05.2022", "??.??.2020", "2020-01-01", "2021-01-01"),
        ("05/17/2022", "03/UN/2020", "2020-03-01", "2020-04-01"),
        ("17MAY2022", "UNJUN2020", "2020-06-01", "2020-07-01"),
        ("17MAY2022", "UNUNK2020", "2020-01-01", "2021-01-01"),
        ("17 May 2022", "Mar 2020", "2020-03-01", "2020-04-01"),
    ],
)
def test_a_partial_date_is_a_range(full, partial, first, after):
    column = read_column([full, partial, partial, partial]).columns[1]
    assert contents(column) == [days("2022-05-17"), ..., ..., ...]
    assert (column.limits.low[0] + 1, column.limits.high[0]) == (days(first), days(after))


@pytest.mark.parametrize(
    ("cells", "text"),
    [
        (["03/2020", "11/2021"], "07/2021"),
        (["2020M03", "2021M11"], "2021M07"),
        (["2020 Q1", "2021 Q4"], "2021 Q3"),
        (["marzo 2020", "gennaio 2021"], "luglio 2021"),
    ],
)
def test_months_and_quarters_are_dates(cells, text):
    assert written(cells, days("2021-06-25")) == text


@pytest.mark.parametrize(
    ("cells", "value", "fill"),
    [
        ([time(8, 5), time(23, 50)], 25 * H, time(1)),
        ([timedelta(hours=30), timedelta(seconds=5)], 25 * H, timedelta(hours=25)),
        (
            list(pd.period_range("2020-01", periods=2, freq="M")),
            days("2021-03-01"),
            pd.Period("2021-03"),
        ),
    ],
)
def test_a_frame_gets_objects_like_its_own(cells, value, fill):
    sheet = read_sheet(
        pd.DataFrame({"x": np.array([*cells, None], object)}, dtype=object), ReadOptions()
    )
    assert sheet.filled([fill_of(sheet, 0, value)]).x.tolist() == [*cells, fill]


PIECES = ["1", "05", "59", "2020", "1.5", "1,2", ":", " ", "-", "/", "h", "m", "kg", "g", "K", "$"]
PIECES += ["'", '"', " pm", " days ", "UN", "Q", "٣", "²", ".", "May", "<"]


@settings(max_examples=150)
@given(st.lists(st.lists(st.sampled_from(PIECES), min_size=1, max_size=5).map("".join), min_size=1))
def test_any_cells_are_read_and_their_values_written(cells):
    sheet = read_sheet(pd.DataFrame({"x": [*cells, None]}), ReadOptions())
    assert sheet.filled(first_values(sheet)).x.notna().sum() >= len(cells)
    again = read_sheet(pd.DataFrame({"x": cells[:1]}), ReadOptions(conventions=sheet.conventions))
    assert len(again.columns[0].values) == 1
