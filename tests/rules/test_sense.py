"""Files in which a fill could be impossible, through the command with no option about them."""

import shlex

import numpy as np
import pandas as pd
import pytest

import kernfill as kf
from kernfill.cli import main
from tests.rules.samples import SENSE, completions, fitted, households, rules_in


def zero_spike(f):
    jobless = f.employed == "no"
    return (jobless == (f.wages == 0)) & (jobless == (f.hours == 0))


def skip_logic(f):
    never = f.ever_smoked == "no"
    return (never == f.cigs_per_day.isna()) & (never == f.age_started.isna())


def derived(f):
    bmi, glucose = f.bmi - f.weight / (f.height / 100) ** 2, f.glucose_mmol - f.glucose_mgdl / 18
    return (bmi.abs() < 0.0501) & (glucose.abs() < 0.00501)


FILES = {
    "zero-spike": ("if employed == 'no': wages = 0", zero_spike),
    "skip-logic": ("if ever_smoked == 'no': skip cigs_per_day, age_started", skip_logic),
    "shares": ("sand + silt + clay = 100", lambda f: np.isclose(f.sand + f.silt + f.clay, 100)),
    "subcounts": ("total = cars + vans + bikes", lambda f: f.total == f.cars + f.vans + f.bikes),
    "product": (
        "amount = quantity * unit_price",
        lambda f: (f.quantity * f.unit_price - f.amount).abs() < 1e-9,
    ),
    "derived": ("bmi = 10000 * weight / height**2", derived),
    "stay-dates": ("admitted <= discharged", lambda f: f.admitted <= f.discharged),
    "meter-flat": ("rain_total_mm never falls", lambda f: f.rain_total_mm.diff()[1:] >= 0),
}


def filled_and_drawn(name, folder):
    given = ["fill", str(SENSE / f"{name}.csv"), "--effort", "quick", "--quiet"]
    assert main([*given, "-o", str(folder / "fill.csv"), "--cells", str(folder / "cells.txt")]) == 0
    assert main([*given, "--draws", "3", "-o", str(folder / "draws")]) == 0
    copies = [pd.read_csv(path) for path in folder.rglob("*.csv")]
    assert len(copies) >= 4
    return copies


@pytest.mark.parametrize("name", FILES)
def test_fills_and_draws_obey_the_rule_as_they_are_written(name, tmp_path):
    given, truth = (pd.read_csv(SENSE / f"{name}{end}.csv") for end in ("", ".truth"))
    for copy in filled_and_drawn(name, tmp_path):
        assert FILES[name][1](copy).all()
        assert ((copy == given) | given.isna()).all(axis=None)
        assert copy.isna().equals(truth.isna())
    cells = pd.read_csv(tmp_path / "cells.txt")
    settled = cells[cells.source == "rule"].dropna(subset="low")
    assert len(settled) or name in ("skip-logic", "stay-dates")
    for cell in settled.itertuples():
        true = truth[cell.column][cell.row - 1]
        assert float(cell.low) <= true <= float(cell.high)
        assert float(cell.high) - float(cell.low) <= 0.06 * truth[cell.column].std()


@pytest.mark.parametrize("name", FILES)
def test_inspect_lists_each_rule_in_a_form_that_can_be_declared(name, capsys):
    path = str(SENSE / f"{name}.csv")
    assert main(["inspect", path]) == 0
    assert f"rule: {FILES[name][0]} (" in capsys.readouterr().out
    found = rules_in(path)
    assert rules_in(path, rules=[*found, False]) == found
    assert main(shlex.split(f"inspect {shlex.quote(path)} --no-guess rules")) == 0
    assert "rule:" not in capsys.readouterr().out


@pytest.mark.parametrize("name", ["distances", "distances-triangle"])
def test_a_matrix_of_distances_stays_symmetric(name, tmp_path):
    for copy in filled_and_drawn(name, tmp_path):
        matrix = copy.set_index("site").to_numpy()
        assert np.array_equal(matrix, matrix.T)
        assert not matrix.diagonal().any()


def test_symmetry_is_found_in_a_frame_or_a_matrix_but_only_where_it_holds():
    frame = pd.read_csv(SENSE / "distances.csv", index_col=0)

    def symmetric(data, **options):
        imputer = kf.Relation(data, **options)._run.imputer
        return imputer.shape == "relation" and imputer.observed.symmetric is not None

    assert symmetric(frame) and symmetric(frame, matrix=True) and symmetric(frame[::-1])
    assert not symmetric(frame, rules=False)
    frame.iloc[0, 1] += 1
    assert not symmetric(frame) and not symmetric(frame, matrix=True)
    frame.iloc[0, 1] = np.nan
    assert symmetric(frame.iloc[:3, :3], rules="symmetric")


def test_a_skipped_question_is_noted_with_its_override():
    with pytest.warns(kf.KernfillWarning, match="444 gaps stayed empty.*--no-guess rules"):
        kf.fit(SENSE / "skip-logic.csv", effort="quick")
    assert fitted(SENSE / "skip-logic.csv", rules=False).fill().notna().all(axis=None)


@pytest.mark.parametrize("rules", [None, False])
def test_a_count_and_its_follow_up_are_filled_together(rules):
    table = households()
    table.loc[:39, ["children", "school"]] = np.nan
    model = fitted(table, rules=rules)
    for copy in completions(model):
        assert ((copy.children == 0) == (copy.school == "none")).all()
    means = model.predict().query("column == 'children'")["mean"].astype(float)
    assert means.mean() == pytest.approx(table.children.mean(), abs=0.2)


def test_a_gap_on_a_constant_diagonal_gets_that_constant():
    frame = pd.read_csv(SENSE / "distances.csv", index_col=0)
    frame.iloc[2, 2] = frame.iloc[7, 7] = np.nan
    for copy in completions(fitted(frame), draws=1):
        assert not np.diag(copy).any()
