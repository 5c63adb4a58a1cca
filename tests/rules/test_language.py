import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kernfill as kf
from kernfill.data.rules import rows_where
from kernfill.data.rules.domains import Domains
from kernfill.data.rules.parsing import parse_rule
from kernfill.data.rules.propagation import System
from tests.rules.samples import described

_rng = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "a": _rng.normal(0, 3, 60).round(2),
        "b": _rng.uniform(1, 5, 60).round(2),
        "c": _rng.normal(0, 3, 60).round(2),
        "net `pay` (€)": _rng.integers(0, 40, 60),
        "town": _rng.choice(["St John's", "Ayr", "Rye"], 60),
        "size": pd.Categorical(_rng.choice(["S", "M", "L"], 60), ["S", "M", "L"], ordered=True),
        "seen": pd.Timestamp("2024-03-01") + pd.to_timedelta(_rng.integers(0, 30, 60), "D"),
    }
)
READ = described(TABLE, rules=False, time=False, group=False)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a + 2 * b ** 2 > c / b - -1", lambda t: t.a + 2 * t.b**2 > t.c / t.b + 1),
        ("-a^2 < -4 or not b <= 3 and c > 0", lambda t: (t.a**2 > 4) | ((t.b > 3) & (t.c > 0))),
        (
            "(a + b) * 2 < c or (a > 1 and c > 1)",
            lambda t: ((t.a + t.b) * 2 < t.c) | ((t.a > 1) & (t.c > 1)),
        ),
        ("-1 < a <= b", lambda t: (t.a > -1) & (t.a <= t.b)),
        (
            "log10(b) + sqrt(b) > abs(a) * 2 ** -b",
            lambda t: np.log10(t.b) + t.b**0.5 > t.a.abs() * 2**-t.b,
        ),
        ("`net ``pay`` (€)` >= 20", lambda t: t["net `pay` (€)"] >= 20),
        ("town == 'St John''s'", lambda t: t.town == "St John's"),
        ('town not in ["St John\'s", Ayr]', lambda t: t.town == "Rye"),
        ("TOWN != Rye", lambda t: t.town != "Rye"),
        ("size >= 'M'", lambda t: t["size"] >= "M"),
        (
            "seen < '2024-03-14' and seen > 2024-03-02",
            lambda t: t.seen.between("2024-03-03", "2024-03-13"),
        ),
    ],
)
def test_conditions_mean_what_they_do_in_pandas(text, expected):
    chosen = rows_where(text, READ.codings, READ.rows.codes)
    assert 0 < chosen.sum() < len(TABLE)
    assert np.array_equal(chosen, expected(TABLE))


def test_a_gap_meets_a_condition_only_if_any_value_would():
    codes = READ.rows.codes[:2].copy()
    codes[:, 0], codes[:, 1] = np.nan, [1, 4]
    assert rows_where("a > 0 or b > 3", READ.codings, codes).tolist() == [False, True]
    assert not rows_where("not a > 0", READ.codings, codes).any()


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        (["a <= twon"], "'twon' is not among the modelled columns: did you mean 'town'"),
        (["net > 3"], "in backticks"),
        (["if town == 'Air': a = 0"], "has no label 'Air': did you mean 'Ayr'"),
        (["a + town = 3"], "holds labels"),
        (["town < 'Rye'"], "have no order"),
        (["seen < 5"], "holds dates"),
        (["seen < a"], "with another kind of value"),
        (["a + b"], "a comparison such as"),
        (["a = (b + c"], r"'\)' is expected where the end stands"),
        (["if a > 0 b = 1"], "':' is expected"),
        (["town == 'Ayr"], "never closed"),
        (["skip a"], "nothing says when"),
        (["a = b / 0"], "divides by zero"),
        (["a = 9 ** 9 ** 9"], "has no value"),
        (["1 < 2"], "depends on no column"),
        ([""], "a column is expected"),
        (["a = " + "(" * 999 + "b" + ")" * 999], "nested too deeply"),
        (["a = open('x')"], "'open' is not a function"),
        ([3], "a rule is text"),
        (["b < -1"], "no values that its columns can take"),
        (["a < c", "b > 1", "c <= a"], "the rules 'a < c' and 'c <= a' contradict each other"),
        (["a + c = 10", "a + c = 11"], "contradict"),
        (["a = b * c", "a = b * c + 1"], "contradict"),
        (["a > 1", "if town == Ayr: a = 0"], "contradict"),
        (["if town == Ayr: skip a", "if town == Ayr: a = 0"], "contradict"),
    ],
)
def test_each_mistake_gets_its_own_message(rules, message):
    with pytest.raises(kf.InputError, match=message):
        kf.Relation(TABLE, rules=rules)


WORDS = (
    "a b town seen 'Ayr' 2 0.5 1e400 ( ) , : + - * / ** = < >= != if skip not and or in log never"
)


@given(st.lists(st.sampled_from(WORDS.split()), max_size=9))
def test_any_text_is_a_rule_or_an_input_error(words):
    try:
        parse_rule(" ".join(words), READ.schema.rulebook.variables)
    except kf.InputError as error:
        assert "\n" not in str(error)


@pytest.mark.parametrize(
    "formula", ["a * b", "b / c", "a ** 2 - c", "c ** 3 / b", "exp(a / 9) * log(b)"]
)
def test_narrowing_never_loses_a_row_that_obeys(formula):
    table = TABLE[["a", "b", "c"]].assign(y=TABLE.eval(formula))
    read = described(table, rules=False)
    variables = read.schema.rulebook.variables
    constraint = parse_rule(f"y = {formula}", variables).constraint
    hidden = np.random.default_rng(1).random(table.shape) < 0.4
    domains = Domains.of(variables, np.where(hidden, np.nan, read.rows.codes), range(4))
    with np.errstate(all="ignore"):
        System.of([constraint], len(table)).propagate(domains)
    low, high = domains.ranges(range(4))
    assert not domains.failed.any()
    assert np.all((low <= table) & (table <= high))
    only_result = hidden[:, 3] & (hidden.sum(axis=1) == 1)
    assert np.allclose(low[only_result, 3], high[only_result, 3], atol=2e-4)


def test_a_column_that_a_rule_names_is_not_taken_for_the_groups():
    table = pd.DataFrame(
        {"patient": np.repeat(list("abcdefghijkl"), 5), "x": TABLE.a, "y": TABLE.b}
    )
    assert described(table).schema.roles.groups == ("patient",)
    assert not described(table, rules="if patient == 'a': x <= 9").schema.roles.groups
