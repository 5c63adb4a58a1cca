"""One series, however it is given: wide, long, shuffled, in a pipeline, or in chunks."""

import numpy as np
import pandas as pd
import pytest

import kernfill as kf
from kernfill.cli import main, streaming
from kernfill.estimators import KernelImputer
from tests.samples import rmse
from tests.structure.samples import hourly

TRUTH = hourly(600)
HIDDEN = np.random.default_rng(0).random(600) < 0.1
GIVEN = TRUTH.assign(level=TRUTH.level.mask(HIDDEN))


@pytest.fixture(scope="module")
def model():
    return kf.fit(GIVEN, effort="quick")


def test_wide_long_and_shuffled_files_get_about_the_same_fills(model):
    wide = model.fill().level[HIDDEN]
    error = rmse(wide, TRUTH.level[HIDDEN])
    long = GIVEN.melt("when", var_name="sensor")
    for data, level in (
        (GIVEN.sample(frac=1, random_state=0), lambda filled: filled.sort_index().level),
        (GIVEN.set_index("when"), lambda filled: filled.level),
        (long, lambda filled: filled.value[:600]),
        (kf.Relation(long, ["sensor", "when"], "value"), lambda filled: filled.value[:600]),
    ):
        assert rmse(level(kf.fill(data, effort="quick")).to_numpy()[HIDDEN], wide) < 0.6 * error


def test_the_report_shows_the_series_against_interpolation(model, tmp_path):
    model.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "What do the series look like?" in page and "(interpolation)" in page


def test_suggestions_go_to_the_long_outages_and_not_all_to_one():
    given = GIVEN.copy()
    given.loc[[*range(100, 130), *range(400, 430)], ["level", "flow"]] = np.nan
    rows = kf.fit(given, effort="quick").suggest(4).row - 1
    assert set(rows // 100) == {1, 4} and (rows % 100 < 30).all()


def test_the_transformer_uses_a_time_only_when_asked():
    alone, timed = (KernelImputer(effort="quick", time=time).fit(GIVEN) for time in (None, "when"))
    row = int(np.flatnonzero(HIDDEN)[5])
    assert alone.transform(GIVEN)[row, 1] == alone.transform(GIVEN[row : row + 1])[0, 1]
    assert "interpolation" in {grade.baseline_name for grade in timed.model_._saved.imputer.grades}


def test_a_long_series_is_filled_in_windows_as_well_as_it_says(tmp_path, capsys, monkeypatch):
    for name in ("_MEMORY_A_CELL", "_MEMORY_A_RELATED_CELL"):
        monkeypatch.setattr(streaming, name, 20_000)
    monkeypatch.setattr(streaming, "_CHUNK_ROWS", (500, 500))
    truth = hourly(4000)
    hidden = np.random.default_rng(0).random(4000) < 0.1
    given = truth.assign(level=truth.level.mask(hidden), flow=truth.flow.mask(hidden))
    given.to_csv(path := tmp_path / "log.csv", index=False)
    options = ["--memory", "100MB", "--effort", "quick", "--cells", str(tmp_path / "cells.csv")]
    assert main(["fill", str(path), *options]) == 0
    assert "the fit used the first" in capsys.readouterr().err
    filled, cells = pd.read_csv(tmp_path / "log.filled.csv"), pd.read_csv(tmp_path / "cells.csv")
    lines = rmse(given.level.interpolate()[hidden], truth.level[hidden])
    assert rmse(filled.level[hidden], truth.level[hidden]) < 1.05 * lines
    cells = cells[cells.column == "level"]
    assert (cells.row - 1).tolist() == np.flatnonzero(hidden).tolist()
    inside = truth.level[hidden].between(cells.low.to_numpy(), cells.high.to_numpy())
    assert 0.84 < inside.mean() < 0.96
