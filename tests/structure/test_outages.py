import numpy as np
import pandas as pd
import pytest

import kernfill as kf
from kernfill.cli import main
from kernfill.data.outages import absent_rows
from kernfill.data.times import TimeAxis
from kernfill.io import read_sheet
from tests.structure.samples import hourly

pytestmark = pytest.mark.filterwarnings("ignore::kernfill.errors.KernfillWarning")


@pytest.fixture(scope="module")
def model():
    return kf.fit(hourly(), effort="quick")


def completed_times(frame, time, keys=()):
    sheet = read_sheet(frame)
    added = absent_rows(sheet, TimeAxis.of(sheet, time), keys, ())
    return sheet.with_rows(added).filled([])


@pytest.mark.parametrize("longest", ["3h", "180 min", 3, pd.Timedelta(hours=3)])
def test_longer_outages_stay_empty_also_where_they_have_no_rows(model, longest):
    frame = hourly(60)
    frame.loc[[0, 10, 11, 12, 20, 21, 22, 23, 40, 56, 57, 58, 59], "level"] = np.nan
    frame = frame.drop([41, 42, 43]).sample(frac=1, random_state=0)
    with pytest.warns(kf.KernfillWarning, match="9 gaps stayed empty"):
        filled = model.fill(frame, longest_gap=longest)
    assert sorted(filled.index[filled.level.isna()]) == [20, 21, 22, 23, 40, 56, 57, 58, 59]


def test_absent_steps_get_rows_and_the_others_stay(model):
    truth = hourly()
    given = truth.drop([5, 6, 7, 100])
    filled = model.fill(given, add_rows=True).reset_index(drop=True)
    assert filled.when.tolist() == truth.when.tolist() and filled.notna().all(axis=None)
    pd.testing.assert_frame_equal(filled.loc[given.index], given)


@pytest.mark.parametrize("step", ["MS", "ME", "QS", "YS", "W", "15min"])
@pytest.mark.parametrize("order", [1, -1])
def test_steps_follow_the_calendar_in_either_direction(step, order):
    whole = pd.DataFrame({"when": pd.date_range("2020-01-01", periods=20, freq=step), "x": 1.5})
    found = completed_times(whole.drop([2, 3, 13])[::order], ["when"])
    assert found.when.tolist() == whole.when[::order].tolist()


def test_missed_visits_get_rows_to_the_end_of_the_study():
    whole = pd.DataFrame({"patient": np.repeat(["a", "b", "c"], 4), "week": [0, 1, 2, 6] * 3})
    found = completed_times(whole.assign(y=1.5).drop([2, 3, 4, 9]), ["week"], ["patient"])
    assert found[["patient", "week"]].to_numpy().tolist() == whole.to_numpy().tolist()


def test_a_time_in_parts_is_written_in_parts():
    whole = pd.DataFrame({"year": np.repeat([2020, 2021], 12), "month": [*range(1, 13)] * 2})
    found = completed_times(whole.assign(y=1.5).drop([11, 12]), ["year", "month"])
    assert found[["year", "month"]].to_numpy().tolist() == whole.to_numpy().tolist()


def test_the_command_adds_rows_in_the_files_own_dress(tmp_path):
    truth = hourly(120).assign(when=lambda rows: rows.when.dt.strftime("%d.%m.%Y %H:%M"))
    truth.drop([30, 31]).to_csv(path := tmp_path / "log.csv", index=False, sep=";")
    assert main(["fill", str(path), "--add-rows", "--effort", "quick", "--quiet"]) == 0
    lines = (tmp_path / "log.filled.csv").read_text().splitlines()
    assert lines[:31] + lines[33:] == path.read_text().splitlines()
    assert [line.split(";")[0] for line in lines[31:33]] == truth.when[30:32].tolist()


def test_these_options_need_a_time():
    model = kf.fit(hourly(30).drop(columns="when"), effort="quick")
    for option in ({"add_rows": True}, {"longest_gap": 2}, {"past_only": True}):
        with pytest.raises(kf.InputError, match="name its column with --time"):
            model.fill(**option)
