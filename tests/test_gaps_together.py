"""Cells that go missing together cannot lean on each other. What is reported must allow for it."""

import numpy as np
import pandas as pd
import pytest

import kernfill as kf
from kernfill.data.joint_gaps import Gaps, find_clusters
from tests.samples import rmse

pytestmark = pytest.mark.filterwarnings("error")


def questionnaire(rows, pages, questions):
    """The answers on a page agree closely, and people skip whole pages."""
    rng = np.random.default_rng(0)
    moods = 0.5 * rng.normal(size=(rows, 1)) + rng.normal(size=(rows, pages))
    answers = np.repeat(moods, questions, axis=1) + rng.normal(0, 0.3, (rows, pages * questions))
    truth = pd.DataFrame(answers).rename(columns="q{:02}".format)
    return truth, np.repeat(rng.random((rows, pages)) < 0.25, questions, axis=1)


@pytest.mark.parametrize("shape", [(600, 3, 3), (200, 6, 11)], ids=["narrow", "in panels"])
def test_the_error_and_the_intervals_are_honest_on_skipped_pages(shape):
    truth, skipped = questionnaire(*shape)
    model = kf.fit(truth.mask(skipped), effort="quick")
    cells, hidden = model.predict(), truth.to_numpy()[skipped]
    error = rmse(cells["mean"], hidden)
    assert error < 1.05 * hidden.std()
    assert model.scores.model.mean() == pytest.approx(error, rel=0.15)
    assert 0.85 < np.mean((cells.low <= hidden) & (hidden <= cells.high)) < 0.96


def test_a_lone_gap_in_a_new_row_still_gets_a_narrow_interval():
    truth, skipped = questionnaire(900, 3, 3)
    model = kf.fit(truth.mask(skipped)[:600], effort="quick")
    cells, hidden = model.predict(truth[600:].assign(q00=np.nan)), truth.q00[600:].to_numpy()
    assert rmse(cells["mean"], hidden) < 0.42
    assert np.median(cells.high - cells.low) < 1.6
    assert np.mean((cells.low <= hidden) & (hidden <= cells.high)) > 0.85


def test_draws_of_a_skipped_page_vary_and_agree_as_its_answers_do():
    truth, skipped = questionnaire(800, 3, 3)
    copies = kf.fit(truth.mask(skipped), effort="quick").sample(5)
    drawn = pd.concat([copy[skipped[:, 0]] for copy in copies])
    assert drawn.q00.std() == pytest.approx(truth.q00.std(), rel=0.15)
    assert drawn.q00.corr(drawn.q01) == pytest.approx(truth.q00.corr(truth.q01), abs=0.05)


def test_gaps_among_unusual_rows_raise_the_reported_error():
    rng = np.random.default_rng(0)
    size = rng.uniform(0, 1, 1500)
    truth = pd.DataFrame({"size": size, "weight": size + rng.normal(0, 0.02 + size**2)})
    hidden = rng.random(1500) < 0.8 * size**2
    model = kf.fit(truth.assign(weight=truth.weight.mask(hidden)), effort="quick")
    error = rmse(model.predict()["mean"], truth.weight[hidden].to_numpy())
    assert model.scores.set_index("column").model["weight"] == pytest.approx(error, rel=0.15)


def test_only_gaps_that_come_together_are_borrowed():
    rng = np.random.default_rng(0)
    cells = rng.random((2000, 30)) < 0.2
    assert not any(Gaps(cells).missing_with(column).any() for column in range(30))
    cells[:, 1:3] |= cells[:, :1]
    borrowed = Gaps(cells).borrowed(0, rng)
    assert np.flatnonzero(borrowed.any(axis=0)).tolist() == [1, 2]
    assert not borrowed[cells].any() and not borrowed[cells[:, 0]].any()
    assert np.mean((borrowed | cells)[~cells[:, 0], 1]) == pytest.approx(0.6, abs=0.05)


def visits(patients=400):
    """A row for each visit. Height and weight belong to the patient."""
    rng = np.random.default_rng(0)
    patient = np.repeat(np.arange(patients), rng.integers(1, 7, patients))
    build = rng.normal(size=patients)
    height, weight = (build + rng.normal(size=(2, patients))).round(3)[:, patient]
    pulse = build[patient] + rng.normal(size=len(patient))
    table = pd.DataFrame({"height": height, "weight": weight, "pulse": pulse})
    return table, (rng.random(patients) < 0.3)[patient]


def test_a_value_missing_from_all_of_a_patients_rows_is_not_graded_by_copying():
    truth, unmeasured = visits()
    model = kf.fit(truth.assign(height=truth.height.mask(unmeasured)), effort="quick")
    cells, hidden = model.predict(), truth.height[unmeasured].to_numpy()
    error = rmse(cells["mean"], hidden)
    assert error < 0.92 * hidden.std()
    assert model.scores.set_index("column").model["height"] == pytest.approx(error, rel=0.2)
    assert 0.83 < np.mean((cells.low <= hidden) & (hidden <= cells.high)) < 0.97


def test_a_value_missing_from_some_of_a_patients_rows_is_copied_from_the_others():
    truth, _ = visits()
    gaps = np.random.default_rng(1).random(len(truth)) < 0.1
    shown = truth.assign(height=truth.height.mask(gaps))
    has_other = shown.groupby("weight").height.transform("count")[gaps].to_numpy() > 0
    errors = kf.fit(shown, effort="quick").predict()["mean"] - truth.height[gaps].to_numpy()
    assert errors[has_other].abs().median() < 0.1


def test_a_clusters_rows_share_a_fold_and_rows_without_the_key_are_dealt_out_singly():
    truth, unmeasured = visits()
    truth.loc[::10, "weight"] = np.nan
    keys = truth.assign(height=truth.height.mask(unmeasured)).to_numpy()
    folds = pd.Series(find_clusters(keys, np.arange(1), 3)[0].folds(4))
    assert folds.groupby(truth.weight).nunique().max() == 1
    assert folds[::10].value_counts(normalize=True).between(0.15, 0.35).sum() == 4


def test_rows_are_no_cluster_for_sharing_gaps_or_a_broad_class():
    rng = np.random.default_rng(0)
    age = rng.integers(10, 70, 3000).astype(float)
    years = age + rng.normal(0, 8, 3000)
    skipped = np.where(rng.random((3000, 1)) < 0.3, np.nan, np.column_stack([years, age]))
    adults_only = np.column_stack([np.where(age < 18, np.nan, years), age])
    assert not find_clusters(skipped, np.arange(2), 2)
    assert not find_clusters(adults_only, np.arange(2), 2)


def assays(layers, both_ways):
    """Most of a value belongs to its pair, so the pair's other cells give it away."""
    rng = np.random.default_rng(0)
    one, other, layer = np.indices((70, 70, layers)).reshape(3, -1)
    pair = np.ravel_multi_index(np.sort([one, other], 0) if both_ways else (one, other), (70, 70))
    bias = rng.normal(size=70)
    value = bias[one] + bias[other] + rng.normal(size=4900)[pair] + rng.normal(0, 0.2, len(pair))
    cells = pd.DataFrame({"one": one, "other": other, "layer": layer, "value": value})
    return cells[one != other], (rng.random(4900) < 0.3)[pair][one != other]


@pytest.mark.parametrize(
    ("layers", "keys", "same"),
    [(3, ["one", "other", "layer"], None), (1, ["one", "other"], ["one", "other"])],
    ids=["in all layers", "in both directions"],
)
def test_the_error_and_the_intervals_are_honest_on_untested_pairs(layers, keys, same):
    truth, untested = assays(layers, both_ways=same is not None)
    shown = truth.assign(value=truth.value.mask(untested))
    model = kf.fit(kf.Relation(shown, keys, "value", same=same), effort="quick")
    cells, hidden = model.predict(), truth.value[untested].to_numpy()
    assert model.scores.model[0] == pytest.approx(rmse(cells["mean"], hidden), rel=0.2)
    assert 0.83 < np.mean((cells.low <= hidden) & (hidden <= cells.high)) < 0.97


def test_without_a_time_a_long_outage_gets_a_warning_and_scattered_gaps_do_not():
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=400)})
    log["level"], log["wind"] = np.cumsum(rng.normal(size=400)), rng.normal(size=400)
    kf.fit(log.assign(level=log.level.mask(rng.random(400) < 0.6)), time=False, effort="quick")
    log.loc[100:160, "level"] = np.nan
    with pytest.warns(kf.KernfillWarning, match="level: expect larger errors.*stretches of day"):
        kf.fit(log, time=False, effort="quick")
