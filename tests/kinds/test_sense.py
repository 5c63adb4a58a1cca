"""Fills and draws that could be true, in files that other imputers get wrong."""

import re
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kernfill as kf

FOLDER = Path(__file__).parent / "sense"


def texts(name):
    return pd.read_csv(FOLDER / f"{name}.csv", dtype=str, keep_default_na=False)


class Filled:
    """A file read as text, with its fill and some draws."""

    def __init__(self, name, **options):
        self.given = texts(name)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            self.model = kf.fit(self.given, effort="quick", **options)
            self.copies = [self.model.fill(), *self.model.sample(3)]
        self.notes = "\n".join(str(own.message) for own in caught)
        self._name, self._gaps = name, self.given.isin(["", *options.get("na", ())])
        for copy in self.copies:
            assert copy.mask(self._gaps).equals(self.given.mask(self._gaps))

    def fills(self, column):
        return self.copies[0][column][self._gaps[column]]

    def written(self, column):
        """By the fill and by the draws."""
        return pd.concat([copy[column][self._gaps[column]] for copy in self.copies])

    def truth(self, column):
        return texts(f"{self._name}.truth")[column][self._gaps[column]]


filled = cache(Filled)


def test_a_north_wind_stays_a_north_wind():
    run = filled("wind-north")
    truth = run.truth("wind_dir_deg").astype(float).to_numpy()
    misses = (run.fills("wind_dir_deg").astype(float) - truth + 180) % 360 - 180
    assert misses.abs().mean() < 12
    assert run.written("wind_dir_deg").astype(int).between(0, 359).all()
    cells = run.model.predict()
    assert cells[["mean", "low", "high"]].stack().between(0, 360).all()
    assert (cells.low > cells.high).any()
    assert np.mean((truth - cells.low) % 360 <= (cells.high - cells.low) % 360) > 0.75
    assert run.model.scores.set_index("column").model["wind_dir_deg"] < 20


@pytest.mark.parametrize(
    ("name", "column", "form", "minutes"),
    [("durations", "finish", r"\d:[0-5]\d:[0-5]\d", 12), ("clock", "arrives", r"\d\d:[0-5]\d", 20)],
)
def test_times_are_quantities_in_their_own_form(name, column, form, minutes):
    run = filled(name)
    assert run.written(column).str.fullmatch(form).all()
    ours, truth = (
        pd.to_timedelta(own + ":00" * (name == "clock"))
        for own in (run.fills(column), run.truth(column))
    )
    assert (ours - truth).abs().mean() < pd.Timedelta(minutes=minutes)


def test_numbers_keep_the_text_round_them():
    run = filled("units")
    assert run.written("driven").str.fullmatch(r"(\d+,)?\d{1,3} mi\.").all()
    assert run.written("engine").str.fullmatch(r"\d+ CC").all()


@pytest.mark.parametrize("name", ["partial-dates", "partial-dates-un"])
def test_partial_dates_stay_and_are_named(name):
    run = filled(name)
    truth = texts("partial-dates.truth").onset[run.fills("onset").index]
    assert run.written("onset").str.fullmatch(r"\d{4}-\d\d-\d\d").all()
    misses = pd.to_datetime(run.fills("onset")) - pd.to_datetime(truth)
    assert misses.abs().mean() < pd.Timedelta(days=15)
    assert re.search(r"onset: \d+ partial dates", run.notes)


def test_a_partial_date_bounds_what_its_row_is_filled_with():
    rows = filled("partial-dates").given[:2].assign(enrolled="", onset=["2020-03", "2022-03"])
    enrolled = filled("partial-dates").model.fill(rows).enrolled.astype(str)
    assert "2019-12" < enrolled[0] < "2020-04" and "2021-12" < enrolled[1] < "2022-04"


def test_months_and_postcodes_exist():
    run = filled("year-month")
    assert run.written("month").str.fullmatch(r"20\d\d(0[1-9]|1[0-2])").all()
    assert run.written("zip").isin(set(run.given.zip) - {""}).all()
    assert filled("zip").written("c").isin(["10001", "60614", "73301", "94110"]).all()


def test_a_share_stays_within_its_whole():
    assert filled("pct").written("c").str.removesuffix("%").astype(int).between(0, 100).all()
    run = filled("pvals")
    assert run.written("c").astype(float).between(1e-40, 1).all()
    assert np.allclose(np.log10(run.fills("c").astype(float)), [-28, -3, -17], atol=4)


def test_a_far_off_date_is_a_code():
    run = filled("open-ended-dates")
    assert run.written("c").between("2019-11", "2020-06").all()
    assert "9999-12-31 is likely a code" in run.notes


def test_codes_among_answers_are_named_and_never_filled_in():
    run = filled("survey-codes")
    for column, low, high in (("trust", 1, 5), ("party", 1, 5), ("sat", 0, 10), ("income", 1, 1e6)):
        assert run.written(column).astype(float).between(low, high).all()
    for codes in ("trust: 8 and 9", "sat: 77 and 88", "income: -9 and -8", "age: 999"):
        assert codes in run.notes
    assert "caseid" not in set(run.model.scores.column)


def test_a_fill_never_reads_as_a_gap():
    run = filled("zero-is-gap", na=("0",))
    rows = pd.DataFrame({"x": np.linspace(-0.3, 0.3, 61), "c": ""})
    for copy in (run.model.fill(rows), *run.model.sample(3, rows)):
        assert {-1, 1} <= set(copy.c.astype(int)) and 0 not in set(copy.c.astype(int))
    assert 0 not in set(run.model.predict(rows).value)


def test_a_scale_in_words_has_its_order():
    run = filled("likert-words")
    assert set(run.model.scores.measure) == {"rmse"}
    assert run.written("q1").isin(set(run.given.q1) - {""}).all()
