import numpy as np
import pandas as pd
import pytest

import kernfill as kf
from kernfill.estimators import KernelImputer
from tests.rules.samples import SENSE, completions, fitted, households, with_gaps


@pytest.fixture(scope="module")
def invoices():
    """Whole cents, so that rounding is not the reader's."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"count": rng.integers(1, 30, 400), "price": rng.integers(50, 900, 400)})
    table["net"] = table["count"] * table.price
    table["postage"] = rng.integers(300, 340, 400)
    table["gross"] = table.net + table.postage
    given = with_gaps(table, 0.3)
    return table, given, fitted(given, rules=["net = count * price", "gross = net + postage"])


def test_formulas_that_share_a_term_hold_together(invoices):
    for copy in completions(invoices[2]):
        assert (copy.net == copy["count"] * copy.price).all()
        assert (copy.gross == copy.net + copy.postage).all()
        assert (copy % 1 == 0).all(axis=None) and (copy >= 0).all(axis=None)


def test_intervals_and_scores_are_honest(invoices):
    truth, _, model = invoices
    cells = model.predict()
    true = truth.to_numpy()[cells.row - 1, truth.columns.get_indexer(cells.column)]
    covered, settled = (cells.low <= true) & (true <= cells.high), cells.source == "rule"
    assert (cells.value == true)[settled].all() and (cells.low == cells.high)[settled].all()
    assert covered[~settled].mean() > 0.8
    errors = ((cells["mean"] - true) ** 2).groupby(cells.column).mean() ** 0.5
    assert (errors / model.scores.set_index("column").model).between(0.5, 2).all()


def test_a_gap_moves_by_its_own_uncertainty(invoices):
    truth, given, model = invoices
    both = given.net.isna() & given.postage.isna() & given.gross.notna()
    assert both.sum() > 10
    assert model.fill().postage[both].between(280, 360).mean() > 0.8
    assert truth.postage.between(280, 360).all()


def test_a_row_is_answered_alike_alone_and_by_a_saved_model(invoices, tmp_path):
    _, given, model = invoices
    model.save(tmp_path / "model.kf")
    loaded, whole = kf.load(tmp_path / "model.kf"), model.fill()
    pd.testing.assert_frame_equal(loaded.fill(given[::-1]), whole[::-1])
    for row in np.argsort(-given.isna().sum(axis=1).to_numpy())[5:45:8]:
        pd.testing.assert_frame_equal(loaded.fill(given.iloc[[row]]), whole.iloc[[row]])


def test_the_report_lists_the_rules(invoices, tmp_path):
    invoices[2].report(tmp_path / "report.html")
    assert "rule: net = count * price" in (tmp_path / "report.html").read_text()


def test_a_row_that_breaks_a_declared_rule_is_named_and_left():
    table = pd.read_csv(SENSE / "subcounts.truth.csv")[:60].astype(float)
    table.loc[3, "total"] += 1
    table.loc[7, ["total", "cars", "vans", "bikes"]] = [5, 9, 1, np.nan]
    with pytest.warns(kf.KernfillWarning, match="is broken in 2 rows: row 4, row 8"):
        filled = kf.fill(table, rules="total = cars + vans + bikes", effort="quick")
    assert filled.equals(table.fillna(filled.bikes.min()))


def test_one_indicator_of_a_group_is_set():
    rng = np.random.default_rng(0)
    table = pd.get_dummies(rng.choice(list("abcde"), 200), dtype=int).assign(x=rng.random(200))
    for copy in completions(fitted(with_gaps(table, 0.3))):
        assert (copy[list("abcde")].sum(axis=1) == 1).all()


def test_a_strict_order_among_several_columns_and_draws_that_do_not_pile_up():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        np.sort(rng.choice(300, (120, 4)), axis=1) + np.arange(4), columns=list("abcd")
    )
    given = with_gaps(table, 0.4)
    for copy in completions(fitted(given, rules="a < b < c < d")):
        steps = np.diff(copy, axis=1)
        assert steps.min() >= 1
        assert np.mean(steps == 1) < 0.06


def test_a_label_fixes_its_price():
    rng = np.random.default_rng(0)
    item, prices = rng.integers(20, size=300), rng.uniform(1, 99, 20).round(2)
    table = pd.DataFrame({"item": [f"i{at}" for at in item], "price": prices[item]})
    for copy in completions(fitted(with_gaps(table), group=False)):
        assert (copy.groupby("item").price.nunique() == 1).all()


def test_blank_follow_ups_give_a_missing_answer_away():
    table = pd.read_csv(SENSE / "skip-logic.csv")
    truth = table.ever_smoked.copy()
    table.loc[:119, "ever_smoked"] = np.nan
    model = fitted(table)
    for copy in completions(model):
        assert np.mean(copy.ever_smoked[:120] == truth[:120]) > 0.9
        assert ((copy.ever_smoked == "no") == copy.cigs_per_day.isna()).all()
    assert len(model.predict()) == (table.isna() & model.fill().notna()).to_numpy().sum()


def test_a_skipped_question_takes_its_own_follow_up_along():
    table = households(80).assign(fees=np.arange(80.0) % 17)
    table.loc[table.children == 0, "school"] = np.nan
    table.loc[table.school != "private", "fees"] = np.nan
    rules = ["if children == 0: skip school", "if school != 'private': skip fees", False]
    assert fitted(table, rules=rules).fill().isna().equals(table.isna())


def test_a_running_total_restarts_with_each_group_and_may_look_only_back():
    rng = np.random.default_rng(0)
    totals = (rng.exponential(3, (3, 50)) * (rng.random((3, 50)) < 0.5)).cumsum(axis=1)
    table = pd.DataFrame(
        {
            "meter": np.repeat(list("abc"), 50),
            "day": np.tile(pd.date_range("2024-01-01", periods=50), 3),
            "kwh": np.where(rng.random(150) < 0.3, np.nan, totals.ravel().round(1)),
        }
    ).sample(frac=1, random_state=0)
    model = fitted(table, time="day", group="meter")
    for copy in completions(model):
        assert not (copy.sort_index().groupby("meter").kwh.diff() < 0).any()
    rises = model.fill(past_only=True).sort_index().groupby("meter").kwh.diff()
    assert not (rises[table.sort_index().kwh.isna()] < 0).any()


def test_the_estimator_leaves_no_gap_and_ties_no_rows():
    for name in ("skip-logic", "meter-flat"):
        table = pd.read_csv(SENSE / f"{name}.csv").drop(columns="day", errors="ignore")
        imputer = KernelImputer(effort="quick").set_output(transform="pandas").fit(table)
        filled = imputer.transform(table)
        assert filled.notna().all(axis=None)
        pd.testing.assert_frame_equal(imputer.transform(table[::-7]), filled[::-7])
    shares = KernelImputer(effort="quick").fit_transform(pd.read_csv(SENSE / "shares.csv"))
    assert np.allclose(shares[:, 1:].sum(axis=1), 100)


def test_a_declared_value_that_no_cell_shows_is_filled():
    rng = np.random.default_rng(0)
    job = rng.choice(["no", "yes"], 150)
    wages = np.where(job == "no", np.nan, rng.lognormal(9, 1.5, 150).round())
    table = pd.DataFrame({"job": job, "wages": wages})
    filled = fitted(table, rules="if job == 'no': wages = 0").fill()
    assert filled.wages.equals(table.wages.fillna(0))


def test_a_formula_reaches_a_count_beyond_those_seen():
    rng = np.random.default_rng(0)
    truth = pd.DataFrame({"girls": rng.poisson(1, 150), "boys": rng.poisson(1, 150)}, dtype=float)
    truth.loc[0] = [6, 6]
    truth["children"] = truth.girls + truth.boys
    assert fitted(truth.mask(truth == 12)).fill().equals(truth)


def test_months_written_as_numbers_and_times_of_day_keep_their_order():
    rng = np.random.default_rng(0)
    start, came = rng.integers(60, size=150), rng.integers(7 * 60, 16 * 60, 150)
    months, minutes = (
        (start, start + rng.integers(4, size=150)),
        (came, came + rng.integers(40, size=150)),
    )
    columns = [201801 + own // 12 * 100 + own % 12 for own in months]
    columns += [[f"{at // 60:02}:{at % 60:02}" for at in own] for own in minutes]
    names = ["start_month", "end_month", "arrival_time", "departure_time"]
    model = fitted(
        with_gaps(dict(zip(names, columns, strict=True)), 0.3), rules="arrival_time >= '7:00'"
    )
    for copy in completions(model):
        assert (copy.start_month <= copy.end_month).all()
        assert (copy.end_month % 100).between(1, 12).all()
        assert (copy.arrival_time <= copy.departure_time).all()
        assert copy.arrival_time.min() >= "07:00"
