"""Draws for rows in groups, for dropout, and under jump to reference."""

from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest

import kernfill as kf
from kernfill.data.spaces import Binary, Categorical, Count, Ratio, Real
from kernfill.errors import InputError
from kernfill.learners.multilevel import Multilevel
from kernfill.learners.multilevel.layout import Design, Grouped
from kernfill.learners.settings import Settings
from kernfill.numerics.parallel import Resources
from kernfill.uncertainty.calibration import calibrate
from kernfill.uncertainty.chained.dropout import outlasts
from kernfill.uncertainty.chained.flat import draw_flat
from kernfill.uncertainty.chained.weights import possible_weights
from kernfill.uncertainty.draws import DrawRequest
from kernfill.uncertainty.group_draws import draw_groups
from kernfill.uncertainty.reference import jump_to_reference
from tests.grouped import long_table, patients, rows_of, schools, table_of, trial, without

HERE = Resources()


def request_for(table, count, calibrations=(), reference=None):
    gaps = np.isnan(table.codes)
    return DrawRequest(table, table, gaps, calibrations, (), count, 0, HERE, reference)


def fit(table):
    return Multilevel().fit(table, np.isfinite(table.codes), Settings(effort="quick"), HERE)


def design_of(table):
    """All that these draws use of a fit, which a test below confirms."""
    return SimpleNamespace(table=table, design=Design.of(Grouped.of(table)))


def drawn(table, count):
    return np.array(draw_groups(design_of(table), request_for(table, count)))


@cache
def school_draws():
    full = schools()
    school, luck = full.structure.groups[:, 0], np.random.default_rng(1).random((3, 450)) < 0.4
    given = without(
        full, score=luck[0], passed=luck[1], absences=luck[2], funds=school < 8, teacher=school > 25
    )
    predictor = design_of(given)
    return full, given, predictor, np.array(draw_groups(predictor, request_for(given, 3)))


def test_draws_are_legal_and_keep_what_was_given():
    full, given, _, copies = school_draws()
    seen = np.isfinite(given.codes)
    for copy in copies:
        np.testing.assert_array_equal(copy[seen], full.codes[seen])
        for space, codes in zip(full.spaces, copy.T, strict=True):
            np.testing.assert_array_equal(space.decode(space.embed(codes)), codes)


def test_a_constant_column_has_one_value_a_group_in_each_copy():
    copies = school_draws()[3]
    assert not np.ptp(copies[:, :, 2].reshape(3, -1, 15), axis=2).any()
    assert not np.ptp(copies[:, :, 3].reshape(3, -1, 5), axis=2).any()
    assert len(np.unique(copies[:, 0, 2])) == 3


def test_groups_differ_as_much_as_in_the_full_data():
    full, _, _, copies = school_draws()

    def differences(codes):
        groups = codes.reshape(-1, 15, 6)
        slopes = [np.polyfit(own[:, 1], own[:, 0], 1)[0] for own in groups]
        return [*groups[:, :, [0, 4, 5]].mean(axis=1).std(axis=0), np.std(slopes)]

    ours = np.mean([differences(copy) for copy in copies], axis=0)
    np.testing.assert_allclose(ours, differences(full.codes), rtol=0.15)


def test_the_order_of_rows_changes_no_draw():
    _, given, predictor, copies = school_draws()
    order = np.random.default_rng(0).permutation(450)
    (copy,) = draw_groups(predictor, request_for(rows_of(given, order), 1))
    np.testing.assert_array_equal(copy, copies[0][order])


def test_a_new_pupil_is_drawn_with_the_fitted_school():
    full = school_draws()[0]
    predictor, pupil = design_of(full), without(rows_of(full, [200]), funds=[0], score=[0], x=[0])
    (copy,) = draw_groups(predictor, request_for(pupil, 1))
    assert np.isfinite(copy).all() and copy[0, 2] == full.codes[200, 2]


def test_copies_vary_as_much_as_the_parameters_are_unknown():
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(200), 3)
    y = rng.normal(size=200)[group] + 0.3 * rng.normal(size=600)
    means = drawn(without(table_of({"y": y}, [group]), y=group >= 20), 150)[:, :, 0].mean(axis=1)
    # With the parameters fixed, it would be 0.3 of this.
    assert means.std() == pytest.approx(y[:60].std() * (1 / 20 - 1 / 200) ** 0.5, rel=0.3)


def test_a_column_of_many_labels_follows_its_group():
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(40), 6)
    doctor = np.where(rng.random(240) < 0.1, rng.integers(40, size=240), group)
    columns, spaces = (
        {"doctor": doctor, "x": rng.normal(size=240)},
        {"doctor": Categorical(range(40))},
    )
    table = without(table_of(columns, [group], spaces=spaces), doctor=slice(None, None, 6))
    result = fit(table)
    held = result.held_out[0]
    calibration = calibrate(table.spaces[0], held.estimate, table.codes[held.rows, 0])
    copies = np.array(draw_groups(result.predictor, request_for(table, 3, [calibration])))
    assert np.mean(copies[:, ::6, 0] == group[::6]) > 0.6


OUTCOMES, ARM, AFTER = trial(600)
GIVEN = np.where(AFTER, np.nan, OUTCOMES)
GIVEN[1:40:2, 1] = np.nan
"""These subjects on the drug miss the second visit, and some come back."""


def wide_table(names):
    return table_of(dict(zip(names, GIVEN.T, strict=True)) | {"arm": ARM})


def noise(request):
    rng = np.random.default_rng(0)
    codes = request.rows.codes
    return [
        np.where(request.wanted, rng.normal(size=codes.shape), codes) for _ in range(request.count)
    ]


@cache
def trial_draws(form):
    """The outcomes (copies, subjects, visits) at random, and under jump to reference."""
    if form == "long":
        table = long_table(GIVEN, ARM)
        copies, outcomes = drawn(table, 10), (..., 0)
    else:
        table = wide_table(form.split())
        copies, outcomes = draw_flat(noise, request_for(table, 10)), (..., slice(4))
    request = request_for(table, 10, reference=(table.names.index("arm"), 0.0))
    jumped = jump_to_reference(request, list(copies))
    return [np.array(own)[outcomes].reshape(10, -1, 4) for own in (copies, jumped)]


FORMS = pytest.mark.parametrize(
    "form", ["long", "week1 week2 week4 week12", "start early late end"]
)


@FORMS
def test_dropout_at_random_gives_back_the_means_and_covariances(form):
    copies = trial_draws(form)[0]
    for arm in 0, 1:
        ours, full = copies[:, arm == ARM].reshape(-1, 4), OUTCOMES[arm == ARM]
        np.testing.assert_allclose(ours.mean(axis=0), full.mean(axis=0), atol=0.25)
        np.testing.assert_allclose(np.cov(ours.T), np.cov(full.T), atol=0.8)


@FORMS
def test_only_the_drug_s_dropouts_jump_and_by_the_effect_at_each_visit(form):
    at_random, jumped = trial_draws(form)
    tails = np.cumsum(np.isfinite(GIVEN[:, ::-1]), axis=1)[:, ::-1] == 0
    moves, movers = jumped - at_random, tails & (ARM == 1)[:, None]
    assert (np.isnan(GIVEN) & ~tails).any() and not moves[:, ~movers].any()
    for visit in 1, 2, 3:
        assert moves[:, movers[:, visit], visit].mean() == pytest.approx(visit + 1, abs=0.45)
    assert 0.05 < moves[:, movers[:, 3], 3].mean(axis=1).std() < 0.4


@pytest.mark.parametrize("space", [Binary((0, 1)), Count(), Real()], ids=lambda own: own.kind)
def test_a_small_jump_is_not_rounded_away(space):
    rng = np.random.default_rng(0)
    arm = np.arange(4000) % 2
    outcomes = 1.0 * (rng.random((4000, 2)) < 0.6 - 0.3 * arm[:, None])
    full = long_table(outcomes, arm, space)
    gaps = (np.arange(8000) % 2 == 1) & (np.arange(8000) < 4000)
    request = request_for(without(full, y=gaps), 1, reference=(1, 0.0))
    (jumped,) = jump_to_reference(request, [full.codes])
    assert jumped[gaps & (full.codes[:, 1] == 1), 0].mean() == pytest.approx(0.6, abs=0.07)


def test_a_reference_that_cannot_be_compared_is_refused():
    table = long_table(GIVEN, ARM)
    copy = np.nan_to_num(table.codes)
    with pytest.raises(InputError, match="changes between a subject's visits"):
        jump_to_reference(request_for(table, 1, reference=(2, 0.0)), [copy])
    untimed = replace(table, structure=replace(table.structure, time=None))
    with pytest.raises(InputError, match="--time"):
        jump_to_reference(request_for(untimed, 1, reference=(1, 0.0)), [copy])
    rows = np.flatnonzero(table.codes[:, 1] == 1)
    request = replace(request_for(rows_of(table, rows), 1), reference=(1, 0.0))
    with pytest.raises(InputError, match="fewer than 3 rows"):
        jump_to_reference(request, [copy[rows]])


def test_random_gaps_and_skipped_pages_are_not_dropout():
    rng = np.random.default_rng(0)
    assert not outlasts(rng.random((500, 6)) < np.linspace(0.05, 0.9, 6)).any()
    assert not outlasts((rng.random((500, 1)) < 0.3) | (rng.random((500, 4)) < 0.01)).any()
    assert outlasts(AFTER)[1:, 1:].tolist() == np.triu(np.ones((3, 3)), 1).tolist()


@pytest.mark.parametrize("space", [Real(), Ratio()], ids=lambda own: own.kind)
def test_rows_with_large_weights_get_their_own_level_slope_and_spread(space):
    rng = np.random.default_rng(0)
    size, x, errors, income = rng.normal(size=(4, 2000))
    weight = np.exp(size)
    mean = 0.5 * weight + 0.3 * size * x
    columns = {"y": mean + np.exp(size / 3) * errors, "x": x, "v17": space.to_codes(weight)}
    columns["income"] = np.exp(income)
    table = table_of(columns, [np.arange(2000) // 20], spaces={"v17": space})
    copies = drawn(without(table, y=slice(None, None, 3)), 10)
    left = ((copies[:, :, 0] - mean) / np.exp(size / 3))[:, ::3][:, size[::3] > 1.3]
    assert abs(left.mean()) < 0.2 and left.std() == pytest.approx(1, abs=0.2)


def test_a_possible_weight_is_known_by_its_values():
    rng = np.random.default_rng(0)
    uneven, body = np.exp(rng.normal(size=100)), rng.normal(75, 15, 100)
    strata, incomplete = rng.choice([1.0, 1, 1, 4, 20], 100), np.append(np.nan, uneven[1:])
    columns = {"a": uneven, "b": strata, "weight": body, "w": uneven - 1, "wt": incomplete}
    assert possible_weights(table_of(columns)).tolist() == [True, True, False, False, False]


@pytest.mark.parametrize("lacking", ["x", "y"])
def test_slopes_differ_as_much_whichever_of_their_columns_has_gaps(lacking):
    rng = np.random.default_rng(0)
    group, x = np.repeat(np.arange(150), 12), rng.normal(size=1800)
    y = (0.5 + 0.5 * rng.normal(size=150)[group]) * x + 0.5 * rng.normal(size=150)[group]
    full = table_of({"x": x, "y": y + 0.6 * rng.normal(size=1800)}, [group])
    driver = full.codes[:, int(lacking == "x")]
    gaps = rng.random(1800) < np.where(driver > 0, 0.55, 0.2)

    def scatter(codes):
        return np.var([np.polyfit(*own.T, 1)[0] for own in codes.reshape(150, 12, 2)])

    copies = drawn(without(full, **{lacking: gaps}), 3)
    assert np.mean([*map(scatter, copies)]) == pytest.approx(scatter(full.codes), rel=0.12)


@pytest.mark.filterwarnings("ignore::kernfill.KernfillWarning")
def test_a_frame_is_drawn_by_its_groups_whatever_the_learner():
    given = patients(30)[1]
    quick, normal = (
        kf.fit(given, group="patient", time="visit", **options)
        for options in ({"learner": "mixed"}, {})
    )
    (copy,), (jumped,) = quick.sample(1), quick.sample(1, reference={"arm": "placebo"})
    assert copy.equals(normal.sample(1)[0]) and not copy.isna().any().any()
    assert (copy.groupby("patient").height.nunique() == 1).all()
    moved = (copy != jumped).any(axis=1)
    assert moved.any() and (given.arm[moved] == "drug").all()
