"""Fills of grouped tables."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from kernfill.data.structure import Structure
from kernfill.learners import tabular
from kernfill.learners.multilevel import Multilevel
from kernfill.learners.multilevel.layout import Design, Grouped, with_fitted_rows
from kernfill.learners.settings import Settings
from kernfill.model.file import read_model, write_model
from kernfill.numerics.parallel import Resources
from tests.grouped import long_table, rows_of, schools, table_of, trial, without

HERE, QUICK = Resources(), Settings(effort="quick")
FULL = schools()
SCHOOL = FULL.structure.groups[:, 0]
LUCK = np.random.default_rng(5).random((3, len(SCHOOL)))
GIVEN = without(
    FULL, score=LUCK[0] < 0.2, passed=LUCK[1] < 0.2, funds=(SCHOOL < 6) | (LUCK[2] < 0.3)
)


def fit(table):
    return Multilevel().fit(table, np.isfinite(table.codes), QUICK, HERE)


@cache
def fitted():
    return fit(GIVEN)


def filled(predictor, table, **options):
    gaps, codes = np.isnan(table.codes), table.codes.copy()
    for at, estimate in enumerate(predictor.estimate_related(table, gaps, HERE, **options)):
        codes[gaps[:, at], at] = estimate.decoded(table.spaces[at])
    return codes


def rmse(estimates, truth):
    return np.sqrt(np.mean((estimates - truth) ** 2))


def test_it_finds_the_level_of_each_column():
    assert fitted().predictor.design.levels.tolist() == [2, 2, 0, 1, 2, 2]


def test_a_slip_leaves_a_column_constant_but_a_rare_event_is_not_one():
    subject = np.repeat(np.arange(150), 4)
    height, event = np.random.default_rng(0).normal(size=150)[subject], np.zeros(600)
    height[0], event[[5, 100]] = 9, 1
    visit = np.arange(600) % 4
    columns = {"height": height, "event": event}
    columns |= {f"only at {at}": np.where(visit == at, height, np.nan) for at in (0, 3)}
    table = table_of(columns, [subject], visit * 1.0)
    assert Design.of(Grouped.of(table)).levels.tolist() == [0, 1, 0, 1]
    sites = table_of({"size": subject // 50, "event": event}, [subject // 50])
    assert Design.of(Grouped.of(sites)).levels.tolist() == [0, 1]


def test_an_amended_table_is_not_counted_beside_the_fitted_one():
    joined, positions = with_fitted_rows(FULL, GIVEN, visits=False)
    assert len(joined.codes) == len(FULL.codes) and (positions == np.arange(len(SCHOOL))).all()
    assert len(with_fitted_rows(schools(seed=1), GIVEN, visits=False)[0].codes) == 2 * len(SCHOOL)


def test_group_slopes_beat_the_table_learner_and_the_held_out_error_is_honest():
    gaps, held = np.isnan(GIVEN.codes), fitted().held_out[0]
    truth = FULL.codes[gaps[:, 0], 0]
    flat = tabular.fit_table(replace(GIVEN, structure=Structure()), QUICK, HERE).predictor
    ours = rmse(filled(fitted().predictor, GIVEN)[gaps[:, 0], 0], truth)
    assert ours < 0.9 * rmse(flat.estimate(GIVEN.codes, gaps, HERE)[0].scores[:, 0], truth)
    assert rmse(held.estimate.scores[:, 0], FULL.codes[held.rows, 0]) == pytest.approx(
        ours, rel=0.25
    )


def test_a_constant_column_gets_one_value_a_group_and_the_known_one():
    funds = filled(fitted().predictor, GIVEN)[:, 2]
    np.testing.assert_array_equal(funds[SCHOOL >= 6], FULL.codes[SCHOOL >= 6, 2])
    assert not np.ptp(funds.reshape(-1, 15), axis=1).any()


def test_where_whole_groups_are_missing_whole_groups_are_held_out():
    rng = np.random.default_rng(0)
    group, tag = np.repeat(np.arange(60), 5), np.repeat(rng.normal(size=60), 5)
    y = rng.normal(size=60)[group] + 0.1 * rng.normal(size=300)
    # The tag tells the groups apart, so a cell held out alone would be nearly exact.
    table = without(table_of({"y": y, "tag": tag}, [group]), y=group < 15)
    held = fit(table).held_out[0]
    assert rmse(held.estimate.scores[:, 0], y[held.rows]) > 0.8 * y.std()


def test_the_order_of_rows_and_the_numbers_of_groups_change_nothing():
    order = np.random.default_rng(0).permutation(len(SCHOOL))
    shuffled = rows_of(GIVEN, order)
    shuffled = replace(shuffled, structure=Structure(groups=500 - shuffled.structure.groups))
    expected = filled(fitted().predictor, GIVEN)[order]
    np.testing.assert_allclose(filled(fit(shuffled).predictor, shuffled), expected)


def test_a_later_file_may_have_new_groups_old_ones_and_unknown_ones(tmp_path):
    write_model(tmp_path / "model.kf", fitted().predictor)
    predictor = read_model(tmp_path / "model.kf", memory=10**9)
    new, gaps = schools(12, seed=1), np.arange(180) % 5 == 0
    groups = new.structure.groups + 1000
    groups[:15] = -1
    later = replace(without(new, score=gaps), structure=Structure(groups=groups))
    assert rmse(filled(predictor, later)[gaps, 0], new.codes[gaps, 0]) < 0.6 * new.codes[:, 0].std()

    pupil = without(rows_of(FULL, [200]), funds=[0], teacher=[0], score=[0], x=[0])
    np.testing.assert_array_equal(filled(predictor, pupil)[0, 2:4], FULL.codes[200, 2:4])
    some = rows_of(GIVEN, np.arange(100, 130))
    np.testing.assert_allclose(
        filled(predictor, some), filled(predictor, GIVEN)[100:130], atol=1e-5
    )


def test_dropouts_are_filled_without_the_bias_of_those_who_stay():
    outcomes, arm, after = trial(400)
    table = long_table(np.where(after, np.nan, outcomes), arm)
    result = fit(table)
    last = filled(result.predictor, table)[3::4, 0]
    assert outcomes[~after[:, 3], 3].mean() < outcomes[:, 3].mean() - 0.6
    assert last.mean() == pytest.approx(outcomes[:, 3].mean(), abs=0.2)
    # Tails are held out, so the first visit, which no one misses, hardly is.
    assert np.mean(result.held_out[0].rows % 4 == 0) < 0.1


@pytest.mark.parametrize("jitter", [0, 0.5])
def test_past_only_uses_no_later_row(jitter):
    outcomes, arm, _ = trial(40)
    outcomes[::3, 1] = np.nan
    table = long_table(outcomes, arm)
    time = table.structure.time + jitter * np.random.default_rng(0).random(160)
    table = replace(table, structure=replace(table.structure, time=time))
    predictor = fit(table).predictor
    changed = table.with_codes(table.codes + np.outer(time >= 2, [5, 0, 0]))
    for past_only in True, False:
        first, second = (filled(predictor, own, past_only=past_only) for own in (table, changed))
        assert np.allclose(first[1::4], second[1::4]) == past_only


def test_a_guessed_group_is_kept_only_if_it_helps():
    rng = np.random.default_rng(0)
    group, x, noise = np.repeat(np.arange(40), 8), *rng.normal(size=(2, 320))
    effects = rng.normal(size=40)[group]

    def refusal(y, declared=False):
        table = table_of({"x": x, "y": y}, [group])
        structure = replace(table.structure, declared=declared)
        return Multilevel().refusal(replace(table, structure=structure), QUICK, HERE)

    assert refusal(x + noise)
    assert not refusal(x + noise, declared=True)
    assert not any(map(refusal, [noise + 0.6 * effects, noise + 2 * effects * x, effects]))


def test_the_linear_models_alone_fill_nearly_as_well():
    linear = Multilevel().fit(GIVEN, np.isfinite(GIVEN.codes), Settings("mixed"), HERE)
    gaps, ours = np.isnan(GIVEN.codes[:, 0]), filled(linear.predictor, GIVEN)
    errors = [
        rmse(own[gaps, 0], FULL.codes[gaps, 0]) for own in (ours, filled(fitted().predictor, GIVEN))
    ]
    assert not linear.predictor.flats and np.isfinite(ours).all() and errors[0] < 1.15 * errors[1]
    np.testing.assert_allclose(linear.influence.sum(axis=1), 1)
