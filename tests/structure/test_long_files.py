import numpy as np
import pandas as pd
import pytest

import kernfill as kf
from kernfill.cli import main
from tests.samples import blanked
from tests.structure.samples import countries, hourly

pytestmark = pytest.mark.filterwarnings("ignore::kernfill.errors.KernfillWarning")

KEYS = ["country", "year", "variable"]
TRUTH = countries()
GIVEN = blanked(TRUTH, "value", 0.2)
HIDDEN = GIVEN.value.isna()


@pytest.fixture(scope="module")
def model():
    return kf.fit(kf.Relation(GIVEN, KEYS, "value"), effort="quick")


def assert_each_on_its_scale(values):
    ratios = (values / TRUTH.value)[HIDDEN].groupby(TRUTH.variable)
    assert (ratios.apply(lambda own: np.median(np.abs(np.log(own)))) < 0.25).all()


def test_each_variable_has_its_own_kind_scale_and_score(model):
    filled = model.fill()
    pd.testing.assert_frame_equal(filled[~HIDDEN], GIVEN[~HIDDEN])
    assert_each_on_its_scale(filled.value)
    assert {"life", "people", "share"} <= set(model.scores.column)
    assert (filled.value[filled.variable == "people"] % 1 == 0).all()
    assert model.sample(1)[0].value.notna().all()


def test_cells_are_named_by_their_keys_in_the_files_order(model, tmp_path):
    model.save(tmp_path / "long.kf")
    cells = kf.load(tmp_path / "long.kf").predict()
    assert cells[KEYS].to_numpy().tolist() == GIVEN[KEYS][HIDDEN].to_numpy().tolist()
    assert cells.value.tolist() == model.fill().value[HIDDEN].tolist()
    assert set(model.suggest(3)) >= {*KEYS, "gain"}
    model.report(tmp_path / "long.html")
    assert "people" in (tmp_path / "long.html").read_text()


def test_any_cell_can_be_asked_for(model):
    gap, seen = GIVEN[HIDDEN].iloc[3], GIVEN[~HIDDEN].iloc[0]
    asked = [
        gap[KEYS].tolist(),
        seen[KEYS].tolist(),
        ["land A", 2002, "life"],
        ["land A", 1990, "?"],
    ]
    with pytest.warns(kf.KernfillWarning, match="new variable"):
        cells = model.predict(pd.DataFrame(asked, columns=KEYS))
    assert cells.value[0] == pytest.approx(model.predict().value[3], rel=0.02)
    assert (cells.value[1], cells.source[1]) == (seen.value, "observed")
    assert cells.low[2] < cells.value[2] < cells.high[2] < 100 and np.isnan(cells.value[3])
    best = model.top(1, per="variable")
    expected = model.predict().groupby("variable", sort=False)["mean"].max()
    np.testing.assert_allclose(best["mean"], expected, rtol=0.02)


def test_a_table_of_variables_is_recognised_without_keys(tmp_path):
    units = GIVEN.variable.map({"life": "years", "people": "heads", "share": "of 1"})
    GIVEN.assign(unit=units).to_csv(path := tmp_path / "long.csv", index=False)
    cells = tmp_path / "cells.csv"
    assert main(["fill", str(path), "--cells", str(cells), "--effort", "quick", "--quiet"]) == 0
    assert_each_on_its_scale(pd.read_csv(tmp_path / "long.filled.csv").value)
    assert pd.read_csv(cells).row.tolist() == (np.flatnonzero(HIDDEN) + 1).tolist()


def test_value_columns_in_different_units_keep_them():
    wide = GIVEN.pivot(index=KEYS[:2], columns="variable", values="value").reset_index()
    model = kf.fit(kf.Relation(wide, KEYS[:2], ["life", "people", "share"]), effort="quick")
    assert_each_on_its_scale(model.fill().melt(KEYS[:2]).value)
    assert list(model.predict())[:4] == ["country", "year", "column", "value"]


def test_one_value_column_may_mix_numbers_and_labels():
    life = TRUTH[TRUTH.variable == "life"]
    rich = life.assign(variable="rich", value=np.where(life.value > 67, "yes", "no"))
    truth = pd.concat([life.astype({"value": str}), rich], ignore_index=True)
    filled = kf.fill(kf.Relation(blanked(truth, "value"), KEYS, "value"), effort="quick")
    assert (filled.value == truth.value)[truth.variable == "rich"].mean() > 0.95
    assert filled.value[truth.variable == "life"].astype(float).corr(life.value) > 0.95


def test_a_repeated_cell_copies_its_observed_twin(model):
    seen = GIVEN[~HIDDEN].iloc[[5]]
    filled = model.fill(pd.concat([GIVEN, seen.assign(value=np.nan)]))
    assert filled.value.iloc[-1] == seen.value.iloc[0]


def test_a_matrix_with_times_for_rows_is_a_series():
    truth = hourly(100).set_index("when")
    given = truth.assign(level=truth.level.mask(np.arange(100) % 9 == 4))
    model = kf.fit(kf.Relation(given, matrix=True, time="when"), effort="quick")
    assert (model.fill().level - truth.level).abs().max() < 3
    assert list(model.predict())[:3] == ["when", "column", "value"]


def test_the_options_of_relations_still_serve_a_long_file():
    relation = kf.Relation(GIVEN[GIVEN.year < 1993], KEYS, "value")
    groups = (GIVEN.country + GIVEN.year.astype(str))[GIVEN.year < 1993]
    options = {"learners_per": "variable", "slack_groups": groups, "effort": "quick"}
    assert list(kf.fit(relation, learner="mmmvm", **options).scores.column) == ["value"]
