"""Which kind a column is taken for, and which it is not."""

import numpy as np
import pandas as pd
import pytest

from kernfill.errors import InputError
from tests.data.test_guessing import coding

RNG = np.random.default_rng(0)
TURN = RNG.uniform(0, 360, 600)
NORTH = RNG.normal(0, 25, 200)
MINUTES = RNG.integers(0, 1440, 200)
HHMM = 100 * (MINUTES // 60) + MINUTES % 60
MONTHS = pd.date_range("2019-01-01", periods=30, freq="MS")
AMOUNTS = np.exp(RNG.normal(5, 2, 200))


def repeated(counts):
    return np.repeat(list(counts), list(counts.values())).astype(float)


@pytest.mark.parametrize(
    ("name", "values", "finding"),
    [
        ("Windrichtung", NORTH % 360, "angle, from 0 round to 360"),
        ("heading", TURN - 180, "angle, from -180 round to 180"),
        ("phase", np.radians(TURN), "angle, from 0 round to 6.28319"),
        ("c", (RNG.normal(0, 40, 300) % 360).round(), "angle, from 0 round to 360"),
        ("angle", TURN / 4, "real, positive"),
        ("RevenuePerCap", TURN * 0.7 + 50, "real, positive"),
        ("direct_cost", TURN * 0.7 + 50, "real, positive"),
        ("wind_dir", [0, 90, 270, 350], "angle, from 0 round to 360"),
        ("number", np.arange(361), "left out"),
        ("day", np.arange(361), "count, at least 0"),
        ("c", HHMM, "clock, as HHMM"),
        ("c", [f"{own:04}" for own in HHMM], "clock, as HHMM"),
        ("time", MINUTES + 100, "count, positive"),
        ("year", np.arange(1900, 1960), "count, positive"),
        ("c", MONTHS.strftime("%Y%m").astype(int), "month, as YYYYMM"),
        ("c", MONTHS.strftime("%Y%m17").astype(int), "date, as YYYYMMDD"),
        ("c", np.arange(201901, 201931), "count, positive"),
        ("c", MONTHS, "month"),
        ("c", pd.to_timedelta(MINUTES + 1000, "min"), "duration, positive"),
        ("PLZ", [10115, 80331, 1067] * 3, "categorical: 1067, 10115, 80331"),
        ("dose", [10_000, 20_000, 50_000] * 10, "ordinal: 10000 < 20000 < 50000"),
        ("c", AMOUNTS, "ratio"),
        ("c", np.append(AMOUNTS, 0), "real, at least 0"),
        ("c", TURN / 360, "real, positive, at most 1"),
        ("Anteil", TURN / 4, "real, positive, at most 100"),
        ("pct_change", TURN / 4, "real, positive"),
    ],
)
def test_a_kind_of_number_is_told_by_name_and_values(name, values, finding):
    found = coding(values, name)
    assert (found.guesses[0].finding if hasattr(found, "space") else "left out") == finding


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (repeated({1: 40, 2: 50, 7: 3, 9: 4}), (7, 9)),
        (repeated({**dict.fromkeys(range(1, 8), 20), 9: 10}), (9,)),
        (repeated({**dict.fromkeys(range(18, 90), 5), 98: 6, 99: 9}), (98, 99)),
        (repeated({**dict.fromkeys(range(1, 6), 20), -2: 5, -1: 6, 99: 4}), (-2, -1, 99)),
        (repeated({**dict.fromkeys(range(1, 6), 20), -1: 6}), (-1,)),
        (np.append(AMOUNTS.round(), [0, -7, -7, -8, 9999998, 9999999]), (-8, -7, 9999998, 9999999)),
        (repeated({0: 90, 1: 50, 2: 20, 3: 8, 4: 4, 9: 1}), ()),
        (repeated({3: 4, 4: 200, 5: 3, 6: 80, 8: 100}), ()),
        (repeated(dict.fromkeys(range(-3, 4), 20)), ()),
        (repeated({-1: 50, 1: 50}), ()),
        (repeated({0: 25, 1: 50, 8: 50}), ()),
        (repeated({**dict.fromkeys(range(0, 30_000, 500), 3), 99_999: 9}), ()),
        (repeated(dict.fromkeys((19, 29, 39, 49, 99), 20)), ()),
        (repeated(dict.fromkeys((22, 44, 66, 88), 20)), ()),
    ],
)
def test_codes_for_missing_stand_apart(values, codes):
    assert coding(values).missing_codes == codes


@pytest.mark.parametrize(
    ("odd", "is_code"),
    [
        (["1900-01-01"] * 3, True),
        (["2099-12-31"], True),
        (["9999-12-31"] * 99, True),
        (["1985-04-02"], False),
    ],
)
def test_far_off_dates_are_codes(odd, is_code):
    usual = pd.date_range("2010-01-05", periods=40, freq="37D").strftime("%Y-%m-%d").tolist()
    assert len(coding(usual + odd).missing_codes) == is_code


@pytest.mark.parametrize(
    "scale",
    [
        "Strongly Disagree|Disagree|Somewhat disagree|Neutral|Somewhat agree|Agree|Strongly Agree",
        "disagree strongly|disagree a little|agree a little|agree strongly",
        "Never|Rarely|Sometimes|Often|Always",
        "Not at all|Several days|More than half the days|Nearly every day",
        "Never|Monthly|Weekly|Daily",
        "1 - Very unlikely|2 - Unlikely|3 - Likely|4 - Very likely",
        "Not at all useful|Slightly useful|Moderately useful|Very useful|Extremely useful",
        "Poor|Fair|Good|Very good|Excellent",
        "stimme überhaupt nicht zu|stimme eher nicht zu|teils/teils|stimme eher zu|stimme voll zu",
        "Pas du tout d'accord|Plutôt pas d'accord|Plutôt d'accord|Tout à fait d'accord",
        "Muy en desacuerdo|En desacuerdo|Ni de acuerdo ni en desacuerdo|De acuerdo|Muy de acuerdo",
        "nie|selten|manchmal|oft|immer",
    ],
)
def test_usual_scales_are_ordered(scale):
    levels = scale.split("|")
    found = coding([*sorted(levels), "Don't know"] * 3)
    assert (found.space.levels, found.non_answers) == (tuple(levels), ("Don't know",))


@pytest.mark.parametrize(
    "labels", ["good|evil|neutral", "low|high|vegan", "red|very red|blue", "yes|no|unknown"]
)
def test_other_labels_have_no_order(labels):
    assert coding(labels.split("|") * 3).space.labelled


@pytest.mark.parametrize(
    ("values", "kind", "finding"),
    [
        ([23, 1, 22], "angle:0..24", "angle, from 0 round to 24"),
        ([830, 2359], "clock", "clock, as HHMM"),
        (["1:30", "2:45"], "clock", "clock"),
        (["13:30", "22:45"], "duration", "duration, at least 0"),
        ([202001, 202003], "month", "month, as YYYYMM"),
        ([20200131, 20200301], "date", "date, as YYYYMMDD"),
        ([1.5, 2.5], "ratio:..10", "ratio, at most 10"),
    ],
)
def test_each_kind_can_be_declared(values, kind, finding):
    assert coding(values, declared=kind).guesses[0].finding == finding


@pytest.mark.parametrize(("value", "kind"), [(0, "ratio"), (875, "clock"), (202013, "month")])
def test_a_value_that_a_declared_kind_lacks_is_named(value, kind):
    with pytest.raises(InputError, match=f"row 1: {value} in column"):
        coding([value], declared=kind)


@pytest.mark.parametrize(
    "values", [HHMM, MONTHS.strftime("%Y%m").astype(int), MONTHS.strftime("%Y%m28").astype(int)]
)
def test_any_code_is_written_as_a_value_that_exists(values):
    own, values = coding(values), np.asarray(values, float)
    codes = own.to_codes(values)
    assert np.array_equal(own.numbers(codes), values)
    between = np.linspace(codes.min() - 500, codes.max() + 500, 999)
    assert own.space.admits(own.numbers(own.space.legal(between))).all()


@pytest.mark.parametrize("frequency", ["MS", "ME", "QE", "YS"])
def test_a_month_is_filled_on_the_day_that_its_column_uses(frequency):
    dates = pd.date_range("1960-01-01", periods=80, freq=frequency)
    days = (dates - pd.Timestamp(0)).days.to_numpy(float)
    space = coding(dates[20:30]).space
    assert np.array_equal(space.legal(days + RNG.uniform(-12, 12, 80)), days)
