import html
import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import kernfill as kf
from kernfill.cli import main

FORMULA = "y ~ arm + base + region"
POOL = f"pool trial.csv --formula '{FORMULA}' --draws 4 --effort quick"


def trial():
    rng = np.random.default_rng(0)
    base, arm = rng.normal(size=120).round(2), np.tile(["drug", "placebo"], 60)
    y = (base + 1.2 * (arm == "drug") + rng.normal(size=120)).round(2)
    region = rng.choice(["east", "north", "west"], 120)
    frame = pd.DataFrame({"arm": arm, "base": base, "region": region, "y": y})
    return frame.mask(rng.random(frame.shape) < [0, 0, 0.05, 0.3])


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    trial().to_csv("trial.csv", index=False)

    def run(line, status=0):
        returned, printed = main(shlex.split(line)), capsys.readouterr()
        assert returned == status, printed.err
        return printed

    return run


def terms(printed):
    return pd.DataFrame(json.loads(printed.out)["terms"]).set_index("term")


def test_it_is_the_python_recipe_beside_the_complete_cases(run):
    printed = run(f"{POOL} --json")
    copies = kf.fit("trial.csv", effort="quick").sample(4)
    fits = [smf.ols(FORMULA, copy).fit() for copy in copies]
    expected, found = kf.pool(fits), terms(printed)
    pd.testing.assert_frame_equal(found[expected.columns], expected)
    alone = smf.ols(FORMULA, trial()).fit()
    np.testing.assert_allclose(found.complete_case_estimate, alone.params)
    np.testing.assert_allclose(found.complete_case_p_value, alone.pvalues)
    (test,) = json.loads(printed.out)["joint_tests"]
    assert test["p_value"] == pytest.approx(kf.pool_test(fits, terms="region").p_value)


def test_saved_draws_pool_alike_and_the_stack_is_laid_out_as_mice_does(run):
    direct = terms(run(f"{POOL} --json"))
    run("fill trial.csv --draws 4 --effort quick --stacked -o all.csv")
    run("fill trial.csv --draws 4 --effort quick")
    stack = pd.read_csv("all.csv")
    assert stack[".imp"].tolist() == np.repeat(range(5), 120).tolist()
    assert stack[".id"].tolist() == list(range(1, 121)) * 5
    pd.testing.assert_frame_equal(stack.iloc[:120, 2:], trial())
    assert stack[120:].notna().all(axis=None) and ",NA," in Path("all.csv").read_text()
    pd.testing.assert_frame_equal(terms(run(f"pool all.csv --formula '{FORMULA}' --json")), direct)
    folder = terms(run(f"pool trial.draws --formula '{FORMULA}' --json"))
    pd.testing.assert_frame_equal(folder, direct[folder.columns])
    assert "drawn already" in run("pool all.csv --formula y~arm --shift y=1", status=2).err


def test_the_tipping_point_is_where_the_interval_reaches_zero(run):
    where = "--where \"arm == 'drug'\""
    printed = run(f"{POOL} --shift y=-5..0 {where} --plot tip.png -o tip.csv --json")
    (point,) = json.loads(printed.out)["tipping_points"]["arm[T.placebo]"]
    at_point = terms(run(f"{POOL} --shift y={point} {where} --json"))
    assert at_point.p_value["arm[T.placebo]"] == pytest.approx(0.05, abs=0.005)
    assert pd.read_csv("tip.csv")["shift"].unique().tolist() == np.linspace(-5, 0, 11).tolist()
    assert Path("tip.png").read_bytes().startswith(b"\x89PNG")


def test_integers_are_named_alike_with_and_without_gaps_and_do_not_overflow(run):
    frame = trial().assign(income=(np.arange(120) + 1) * 10**5)
    frame["site"] = frame.pop("region").map({"east": 1, "north": 2, "west": 3}).astype("Int64")
    frame.to_csv("coded.csv", index=False)
    formula = "y ~ C(site) + I(income**3 / 1e21)"
    found = terms(run(f"pool coded.csv --formula '{formula}' --draws 2 --effort quick --json"))
    assert list(found.index[1:3]) == ["C(site)[T.2]", "C(site)[T.3]"]
    alone = smf.ols(formula, frame.astype({"site": float, "income": float})).fit()
    np.testing.assert_allclose(found["complete_case_estimate"], alone.params)


def test_a_group_gets_a_random_intercept(run):
    trial().assign(site=np.arange(120) % 12).to_csv("trial.csv", index=False)
    printed = run("pool trial.csv --formula y~arm --group site --draws 2 --effort quick").out
    assert "with a random intercept for site" in printed and "site Var" in printed


def test_a_detection_limit_is_not_taken_for_a_label(run):
    frame = trial().astype({"base": object})
    frame.loc[:2, "base"] = "<-3"
    frame.to_csv("trial.csv", index=False)
    result = json.loads(run(f"{POOL} --json").out)
    assert result["rows"] == 117 and any("3 rows still lacked" in note for note in result["notes"])


def test_the_report_shows_the_draws_and_words_the_method(run):
    trial().rename(columns={"y": "<y>"}).to_csv("trial.csv", index=False)
    run(
        "fill trial.csv --draws 3 --effort quick --shift '<y>=-1' --where arm==drug --report r.html"
    )
    page = Path("r.html").read_text()
    assert "<y>" not in page and "Observed and drawn values" in page and "and by arm" in page
    assert "We created 3 imputed data sets" in page
    assert "values of <y> were shifted by -1 in rows where arm==drug" in html.unescape(page)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("pool trial.csv --formula y~age", "cannot be applied"),
        (f"{POOL} --plot p.png", "add a range"),
        (f"{POOL} --shift y=low", "a shift is a number"),
        (f"{POOL} --shift y=0..1 --shift base=0..1", "only one"),
        (f"{POOL} -o trial.csv", "never overwritten"),
        ("pool trial.csv --formula y~arm --draws 1", "at least 2"),
        ("fill trial.csv --stacked", "add --draws"),
        ("fill trial.csv --shift y=1", "add --draws"),
        ("fill trial.csv --draws 2 --shift y=0..1", "kernfill pool"),
        ("fill trial.csv --draws 2 --stacked -o all.xlsx", "plain CSV"),
    ],
)
def test_mistakes_are_named_and_nothing_is_written(run, line, message):
    assert message in run(line, status=2).err
    assert [path.name for path in Path().iterdir()] == ["trial.csv"]
