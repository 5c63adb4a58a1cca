"""Ratios, positive amounts and whole circles, from the fit to the draws."""

import numpy as np
import pandas as pd
import pytest

import kernfill as kf

ROWS = 240


def fitted(truth, column, **options):
    hidden = np.arange(len(truth)) % 4 == 1
    model = kf.fit(truth.assign(**{column: truth[column].mask(hidden)}), effort="quick", **options)
    return model, truth[column][hidden].to_numpy(), hidden


def test_a_column_that_spans_magnitudes_is_right_in_ratio():
    rng = np.random.default_rng(0)
    size = rng.normal(size=ROWS)
    people = np.exp(12 + 2 * size + rng.normal(0, 0.2, ROWS)).round()
    model, truth, _ = fitted(pd.DataFrame({"size": size, "people": people}), "people")
    cells = model.predict()
    assert (cells.value / truth).between(0.5, 2).all() and not (cells.value % 1).any()
    assert np.median(cells["mean"] / cells.value) == pytest.approx(np.exp(0.2**2 / 2), abs=0.015)
    assert np.mean((cells.low <= truth) & (truth <= cells.high)) > 0.8
    score, error = model.scores.set_index("column").model["people"], np.std(cells.value - truth)
    assert error / 10 < score < error * 10


def test_draws_of_a_positive_amount_keep_to_its_tail():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(ROWS, 2)), columns=["x", "copper"])
    table["copper"] = np.exp(4 + 0.6 * table.x + 0.5 * table.copper).round()
    model, _, hidden = fitted(table, "copper")
    drawn = np.concatenate([copy.copper[hidden] for copy in model.sample(20)])
    assert drawn.min() >= max(1, table.copper.min() / 5)
    assert np.log(drawn).std() == pytest.approx(np.log(table.copper).std(), rel=0.25)


@pytest.mark.parametrize("in_time", [False, True])
def test_an_angle_all_round_its_circle_has_no_seam(in_time):
    rng = np.random.default_rng(0)
    veering = np.cumsum(rng.normal(12, 8, ROWS))
    table = pd.DataFrame({"heading": (veering + 40 + rng.normal(0, 5, ROWS)).round() % 360})
    if in_time:
        table["time"] = pd.date_range("2024-01-01", periods=ROWS, freq="h")
    else:
        table["bearing"] = veering.round() % 360
    model, truth, hidden = fitted(table, "heading")
    for copy in (model.fill(), *model.sample(2)):
        assert copy.heading.between(0, 359).all()
        assert np.abs((copy.heading[hidden] - truth + 180) % 360 - 180).max() < 60
    assert model.scores.set_index("column").model["heading"] < 15


def test_a_later_row_of_a_frame_gets_a_time_of_day():
    minutes = np.arange(40) * 20 + 400
    times = [f"{own // 60:02}:{own % 60:02}" for own in minutes]
    model = kf.fit(pd.DataFrame({"km": minutes / 7, "back": times}), effort="quick", time=False)
    assert model.fill(pd.DataFrame({"km": [800 / 7], "back": [np.nan]})).back[0][:5] == "13:20"
