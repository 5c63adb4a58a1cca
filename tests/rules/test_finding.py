import numpy as np
import pandas as pd
import pytest

from benchmarks.rules import independent_table
from tests.rules.samples import described, rules_in, with_gaps

COUNT = 200


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_independent_columns_have_no_rule():
    for seed in range(25):
        rules = described(independent_table(5000 + seed, (20, 60))).schema.rules
        assert not rules.rules and not rules.pairings


@pytest.mark.parametrize(
    ("text", "decimals"),
    [
        ("y = 1.8 * a + 32", 1),
        ("y = 0.2 * a + 0.3 * b + 0.5 * n", 2),
        ("y = a / 18", 3),
        ("y = 3.1416 * b**2", 1),
        ("y = a * n / b", 2),
        ("y = a * n + b", 1),
        ("y = a * (1 - b / 100)", 2),
        ("y = log(a)", 3),
    ],
)
def test_a_rounded_formula_is_found_as_it_was_written(rng, text, decimals):
    table = pd.DataFrame(
        {
            "a": rng.uniform(5, 90, COUNT).round(1),
            "noise": rng.normal(size=COUNT),
            "b": rng.uniform(2, 40, COUNT).round(1),
            "n": rng.integers(1, 30, COUNT),
        }
    )
    table["y"] = table.eval(text[4:]).round(decimals)
    assert [rule for rule in rules_in(with_gaps(table)) if " = " in rule] == [text]


def test_shares_that_were_rounded_and_indicators_add_up(rng):
    shares = pd.DataFrame(100 * rng.dirichlet([2] * 4, COUNT), columns=list("abcd")).round(1)
    table = shares.join(pd.get_dummies(rng.choice(list("pqrstu"), COUNT), dtype=int))
    assert rules_in(with_gaps(table)) == ["a + b + c + d = 100", "p + q + r + s + t + u = 1"]


def test_a_total_is_found_among_scattered_items_with_hardly_a_complete_row(rng):
    table = pd.DataFrame(rng.integers(1, 6, (COUNT, 30))).add_prefix("q")
    table["score"] = table.q3 + table.q11 + table.q12 + table.q25
    assert rules_in(with_gaps(table, 0.2)) == ["score = q3 + q11 + q12 + q25"]


def test_one_row_that_breaks_it_rules_a_formula_out_however_tall_the_table(rng):
    table = pd.DataFrame(rng.integers(100, size=(30_000, 2)), columns=["a", "b"]).eval("c = a + b")
    assert rules_in(table) == ["c = a + b"]
    table.loc[17_000, "c"] += 5
    assert rules_in(table) == ["a <= c", "b <= c"]


def test_a_close_relation_is_no_formula(rng):
    first = rng.integers(2, 7, COUNT)
    size = rng.uniform(10, 90, COUNT).round(1)
    table = {
        "first": first,
        "second": first + rng.integers(-1, 2, COUNT),
        "size": size,
        "again": (size + rng.normal(0, 0.2, COUNT)).round(1),
    }
    assert rules_in(with_gaps(table)) == []


def test_orders_are_chained_and_sizes_that_merely_differ_are_none(rng):
    low = rng.normal(10, 8, COUNT)
    middle = low + rng.exponential(2, COUNT)
    table = {"high": middle + rng.exponential(2, COUNT), "low": low, "middle": middle}
    assert rules_in(with_gaps({**table, "far": 2 * low + rng.normal(500, 1, COUNT)})) == [
        "low <= middle <= high"
    ]


def test_awkward_names_and_labels_are_quoted(rng):
    plan = rng.choice(["it's free", "paid", "trial"], COUNT)
    fee = np.where(plan == "paid", rng.uniform(5, 50, COUNT).round(2), 0)
    found = rules_in(with_gaps({"in": plan, "fee (€)": fee}))
    assert found == ["if `in` in ('it''s free', 'trial'): `fee (€)` = 0"]


def test_a_label_that_is_rare_or_often_blank_skips_nothing(rng):
    site = np.repeat(["a", "b", "c"], [400, 184, 16])
    value = np.where(rng.random(600) < np.where(site == "b", 0.97, 0.1), np.nan, rng.random(600))
    value[site == "c"] = np.nan
    table = pd.DataFrame({"kind": site, "value": value}).sample(frac=1, random_state=0)
    assert rules_in(table, group=False) == []


def test_what_each_patient_repeats_counts_once(rng):
    patient = np.repeat(np.arange(8), 30)
    table = {
        "patient": patient,
        "arm": np.where(patient < 2, "drug", "placebo"),
        "sex": np.where(patient < 4, "F", "M"),
        "weight": rng.normal(70, 9, len(patient)),
    }
    assert rules_in(pd.DataFrame(table), group="patient") == []


def test_a_running_total_is_found_in_time_within_groups(rng):
    table = pd.DataFrame(
        {
            "meter": np.repeat(list("abcd"), 40),
            "day": np.tile(pd.date_range("2024-01-01", periods=40), 4),
            "kwh": rng.exponential(3, (4, 40)).cumsum(axis=1).ravel().round(1),
        }
    ).sample(frac=1, random_state=0)
    assert rules_in(table, time="day", group="meter") == ["kwh never falls"]
    assert rules_in(table, time="day", group=False) == []


def test_a_column_that_the_file_was_sorted_by_says_nothing_of_its_gaps(rng):
    table = with_gaps(pd.DataFrame(rng.normal(size=(COUNT, 2)), columns=["a", "b"]))
    assert rules_in(table.sort_values("a", ignore_index=True)) == []


def test_rules_are_found_across_a_wide_table(rng):
    table = pd.DataFrame(rng.uniform(1, 99, (210, 200)).round(1)).add_prefix("x")
    table["x150"] = (table.x141 * table.x147).round(2)
    assert rules_in(with_gaps(table, 0.05)) == ["x150 = x141 * x147"]


def test_whole_weights_on_small_counts_are_found(rng):
    table = pd.DataFrame({"won": rng.poisson(1.5, COUNT), "drawn": rng.poisson(1, COUNT)})
    table["points"] = 3 * table.won + table.drawn
    assert rules_in(with_gaps(table)) == ["points = 3 * won + drawn"]


@pytest.mark.parametrize("text", ["y = a * b", "y = a + b", "y = a + b + small"])
def test_a_small_column_is_in_a_formula_only_if_it_belongs_there(rng, text):
    table = pd.DataFrame(rng.integers(10, 900, (COUNT, 2)), columns=["a", "b"])
    table.insert(0, "small", rng.random(COUNT).round(2))
    found = rules_in(with_gaps(table.eval(text)))
    assert [sorted(rule.split()) for rule in found if " = " in rule] == [sorted(text.split())]
