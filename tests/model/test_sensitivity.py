import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import kernfill as kf
from tests.samples import ratings

ROWS = 1200
GAPS = np.arange(ROWS) % 4 < 2


@pytest.fixture(scope="module")
def trial():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "arm": np.tile(["placebo", "drug"], ROWS // 2),
            "score": rng.normal(0, 3, ROWS).round(1),
            "visits": rng.poisson(6, ROWS).astype(float),
            "grade": rng.choice(["low", "mid", "high"], ROWS),
            "relapse": rng.choice(["no", "yes"], ROWS, p=[0.7, 0.3]),
            "status": rng.choice(["home", "ward", "dead"], ROWS),
        }
    )
    frame.loc[GAPS, frame.columns[1:]] = np.nan
    frame["ward"] = np.arange(ROWS) % 3
    types = {"grade": "ordinal:low,mid,high", "visits": "count"}
    model = kf.fit(frame, types=types, ignore="ward", group=False, effort="quick")
    return model, pd.concat(model.sample(4), ignore_index=True)


def sample(trial, **options):
    return pd.concat(trial[0].sample(4, **options), ignore_index=True), trial[1], np.tile(GAPS, 4)


@pytest.mark.parametrize("where", ["arm == 'drug'", "ward == 1"])
def test_a_shift_moves_the_chosen_gaps_and_nothing_else(trial, where):
    shifted, plain, gaps = sample(trial, shift={"score": -2}, where=where)
    np.testing.assert_allclose(shifted.score - plain.score, -2 * (gaps & plain.eval(where)))
    pd.testing.assert_frame_equal(shifted.drop(columns="score"), plain.drop(columns="score"))


def test_a_shift_below_the_step_holds_on_average(trial):
    shifted, plain, gaps = sample(trial, shift={"score": 0.03, "visits": 0.3})
    moved = (shifted[["score", "visits"]] - plain[["score", "visits"]])[gaps]
    assert set(moved.visits) == {0, 1}
    np.testing.assert_allclose(moved.mean(), [0.03, 0.3], rtol=0.12)


def test_labels_move_on_the_log_odds(trial):
    shifted, plain, gaps = sample(trial, shift={"relapse": 1, "status": {"dead": -1}})
    for column, label, delta in (("relapse", "yes", 1), ("status", "dead", -1)):
        before, after = (frame[column][gaps] == label for frame in (plain, shifted))
        assert after.mean() == pytest.approx(expit(logit(before.mean()) + delta), abs=0.025)
        assert (after >= before).all() if delta > 0 else (after <= before).all()


def test_a_scale_moves_by_levels_and_says_where_it_ends(trial):
    with pytest.warns(kf.KernfillWarning, match="the bounds of grade stopped"):
        shifted, plain, gaps = sample(trial, shift={"grade": 1})
    expected = plain.grade.map({"low": "mid", "mid": "high", "high": "high"})
    assert shifted.grade[gaps].tolist() == expected[gaps].tolist()


def test_a_shift_that_touches_nothing_says_so(trial):
    with pytest.warns(kf.KernfillWarning, match="changed nothing"):
        trial[0].sample(1, shift={"score": 1}, where="visits > 1000")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shift": -2}, "goes by column"),
        ({"shift": {"scor": 1}}, "did you mean 'score'"),
        ({"shift": {"score": "1"}}, "give a number"),
        ({"shift": {"status": 1}}, "name the one"),
        ({"shift": {"status": {"gone": 1}}}, "no label 'gone'"),
        ({"where": "arm == 'drug'"}, "give a shift"),
        ({"shift": {"score": 1}, "where": "armm == 'drug'"}, "armm"),
        ({"reference": {"arm": "sham"}}, "no label 'sham'"),
    ],
)
def test_mistakes_are_named(trial, options, message):
    with pytest.raises(kf.InputError, match=message):
        trial[0].sample(1, **options)


def test_a_relation_is_shifted_by_its_keys():
    frame = ratings(20, 15)[1]
    relation = kf.Relation(frame, ["user", "item"], "stars", types={"stars": "real:-99..99"})
    model, user = kf.fit(relation, effort="quick"), frame.user[frame.stars.isna()].iloc[0]
    (plain,), (shifted,) = (
        model.sample(1),
        model.sample(1, shift={"stars": 2}, where=f"user == '{user}'"),
    )
    chosen = frame.stars.isna() & (frame.user == user)
    np.testing.assert_allclose(shifted.stars - plain.stars, 2 * chosen, atol=1e-9)


def test_under_a_rule_the_other_gaps_follow_the_shifted_one():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"base": rng.integers(40, 60, 80), "change": rng.integers(-9, 9, 80)})
    frame = frame.assign(final=frame.base + frame.change).astype(float)
    frame.loc[:19, ["change", "final"]] = np.nan
    types = dict.fromkeys(frame, "real")
    model = kf.fit(frame, types=types, rules=["final = base + change"], effort="quick")
    (plain,), (shifted,) = model.sample(1), model.sample(1, shift={"change": 3})
    np.testing.assert_allclose((shifted - plain)[:20], np.tile([0, 3, 3], (20, 1)), atol=1e-3)


@pytest.mark.filterwarnings("ignore::kernfill.KernfillWarning")
def test_a_patients_baseline_does_not_give_way_to_a_shift():
    rng = np.random.default_rng(0)
    patient, visit = np.divmod(np.arange(120), 3)
    base = rng.integers(40, 60, 40)[patient]
    change = rng.integers(-6, 6, 40)[patient] + rng.integers(-3, 3, 120)
    frame = pd.DataFrame({"patient": patient, "visit": visit, "base": base, "change": change})
    frame = frame.assign(final=base + change)[(visit < 2) | (patient > 11)]
    model = kf.fit(
        frame, group="patient", time="visit", rules=["final = base + change"], effort="quick"
    )
    (copy,) = model.sample(1, add_rows=True, shift={"change": 12})
    assert len(copy) == 120 and (copy.groupby("patient").base.nunique() == 1).all()
    assert (copy.final == copy.base + copy.change).all()
