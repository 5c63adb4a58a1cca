"""The learner for series, panels and places, on tables whose answers are known."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.signal import lfilter

from kernfill.data.spaces import Categorical, Real
from kernfill.data.structure import Structure
from kernfill.data.table import Table
from kernfill.learners.series import Series
from kernfill.learners.series.layout import Frame
from kernfill.learners.series.seasons import find_periods
from kernfill.learners.series.stations import StationsModel
from kernfill.learners.settings import Settings
from kernfill.model.file import read_model, write_model
from kernfill.numerics.parallel import Resources
from kernfill.uncertainty.calibration import calibrate
from kernfill.uncertainty.draws import DrawRequest
from kernfill.uncertainty.paths import draw_paths

HERE, QUICK = Resources(), Settings(effort="quick")


def table_of(codes, spaces=None, declared=True, **structure):
    names = tuple(f"column {at}" for at in range(codes.shape[1]))
    return Table(
        names, spaces or (Real(),) * len(names), codes, Structure(declared=declared, **structure)
    )


def fit(table):
    return Series().fit(table, np.zeros(0, bool), QUICK, HERE)


def rows_of(table, rows):
    return replace(table, codes=table.codes[rows], structure=table.structure[rows])


def filled(predictor, table, **options):
    gaps, codes = np.isnan(table.codes), table.codes.copy()
    for at, estimate in enumerate(predictor.estimate_related(table, gaps, HERE, **options)):
        codes[gaps[:, at], at] = estimate.decoded(table.spaces[at])
    return codes


def rmse(codes, truth, cells):
    return np.sqrt(np.mean((codes - truth)[cells] ** 2))


def interpolated(time, values):
    seen = ~np.isnan(values)
    return np.interp(time, time[seen], values[seen])


def drift(shape, rng, memory=0.95):
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.standard_normal(shape), axis=0)


def sensors(steps, seed=0):
    """A seasonal series, one that follows it four steps later, and a lasting state."""
    rng = np.random.default_rng(seed)
    leader = drift(steps + 4, rng) + np.sin(2 * np.pi * np.arange(steps + 4) / 24)
    follower = leader[:-4] + 0.05 * rng.standard_normal(steps)
    state = np.repeat(rng.integers(3, size=steps // 20 + 1), 20)[:steps]
    truth = np.column_stack([leader[4:], follower, state])
    codes = np.where(rng.random(truth.shape) < 0.05, np.nan, truth)
    for start in range(50, steps - 50, 200):
        codes[start : start + 20, 1] = np.nan
    spaces = Real(), Real(), Categorical(("off", "idle", "on"))
    return table_of(codes, spaces, time=np.arange(steps, dtype=float)), truth


@cache
def fitted_sensors():
    table, truth = sensors(1500)
    first = rows_of(table, slice(1000))
    return first, fit(first), table, truth


def test_it_uses_a_leading_series_and_fills_labels_in_time():
    table, result, _, truth = fitted_sensors()
    codes, truth, gaps = filled(result.predictor, table), truth[:1000], np.isnan(table.codes)
    plain = interpolated(table.structure.time, table.codes[:, 1])
    assert rmse(codes[:, 1], truth[:, 1], gaps[:, 1]) < 0.25 * rmse(plain, truth[:, 1], gaps[:, 1])
    assert np.mean((codes == truth)[gaps[:, 2], 2]) > 0.85
    assert result.baseline[0] == "interpolation" and "24" in result.notes[0].finding


def test_a_saved_model_fills_a_later_file(tmp_path):
    _, result, whole, truth = fitted_sensors()
    write_model(tmp_path / "model.kf", result.predictor)
    later = rows_of(whole, slice(1000, None))
    later.codes[:3, 1] = np.nan
    codes = filled(read_model(tmp_path / "model.kf", memory=10**9), later)
    np.testing.assert_array_equal(codes, filled(result.predictor, later))
    assert rmse(codes[:, 1], truth[1000:, 1], np.isnan(later.codes[:, 1])) < 0.25
    # These follow the leader's last values in the fitted file.
    assert np.abs(codes - truth[1000:])[:3, 1].max() < 0.4


def test_with_past_only_later_rows_change_no_fill():
    table, result, _, _ = fitted_sensors()
    other = table.codes.copy()
    other[460:] = sensors(1000, seed=1)[0].codes[460:]
    tables = table, table.with_codes(other), rows_of(table, slice(460))
    first, *others = (filled(result.predictor, own, past_only=True)[:460] for own in tables)
    for codes in others:
        np.testing.assert_allclose(codes, first, atol=1e-5)
    assert not np.allclose(
        filled(result.predictor, tables[1])[:460], filled(result.predictor, table)[:460]
    )


def test_the_order_of_rows_and_columns_changes_nothing():
    table, _ = sensors(90)
    table.structure.time[50] = 49
    order = np.random.default_rng(0).permutation(90)
    other = rows_of(table, order)
    other = replace(
        other, names=table.names[::-1], spaces=table.spaces[::-1], codes=other.codes[:, ::-1]
    )
    expected = filled(fit(table).predictor, table)[order, ::-1]
    np.testing.assert_allclose(filled(fit(other).predictor, other), expected, atol=1e-6)


@cache
def fitted_outages():
    truth = drift((4000, 1), np.random.default_rng(0), 0.98)
    gaps = np.arange(4000)[:, None] % 200 >= 175
    table = table_of(np.where(gaps, np.nan, truth)[:-10], time=np.arange(3990.0))
    result = fit(table)
    held = result.held_out[0]
    return table, truth[:-10], result, calibrate(Real(), held.estimate, table.codes[held.rows, 0])


def test_outages_get_honest_errors_and_intervals_that_widen():
    table, truth, result, calibration = fitted_outages()
    gaps, held = np.isnan(table.codes), result.held_out[0]
    (estimate,) = result.predictor.estimate_related(table, gaps, HERE)
    reported = rmse(held.estimate.scores, table.codes[held.rows], ...)
    assert reported == pytest.approx(rmse(estimate.scores[:, 0], truth[gaps], ...), rel=0.25)
    summary = calibration.summary(estimate)
    assert 0.82 < np.mean((summary.low <= truth[gaps]) & (truth[gaps] <= summary.high)) < 0.97
    widths = (summary.high - summary.low)[: 19 * 25].reshape(19, 25).mean(axis=0)
    assert widths[12] > 1.8 * max(widths[0], widths[-1])


def test_draws_are_paths():
    table, truth, result, calibration = fitted_outages()
    gaps = np.isnan(table.codes)
    request = DrawRequest(table, table, gaps, [calibration], result.held_out, 5, 0, HERE)
    copies = np.array(draw_paths(result.predictor, request))
    assert (copies[:, ~gaps] == truth[~gaps]).all() and copies[:, gaps].std(axis=0).min() > 0
    steps = np.diff(copies, axis=1)[:, gaps[1:] | gaps[:-1]]
    assert steps.std() == pytest.approx(np.diff(truth, axis=0).std(), rel=0.25)


def test_a_table_with_no_gaps_and_uneven_times_fills_a_later_one():
    rng = np.random.default_rng(0)
    time = np.cumsum(rng.exponential(size=600))
    truth = np.sin(time / 3)[:, None] + 0.01 * rng.standard_normal((600, 1))
    predictor = fit(table_of(truth[:400], time=time[:400])).predictor
    gaps = rng.random((200, 1)) < 0.3
    later = table_of(np.where(gaps, np.nan, truth[400:]), time=time[400:])
    plain = interpolated(time[400:], later.codes[:, 0])[:, None]
    assert rmse(filled(predictor, later), truth[400:], gaps) < 0.7 * rmse(plain, truth[400:], gaps)


def panel(groups, steps, shared, seed=0):
    rng = np.random.default_rng(seed)
    truth = 3 * rng.standard_normal(groups) + shared * rng.standard_normal((steps, 1))
    truth = (truth + 0.5 * drift((steps, groups), rng, 0.8)).reshape(-1, 1)
    time, ids = np.divmod(np.arange(steps * groups), groups)
    codes = np.where(rng.random(truth.shape) < 0.2, np.nan, truth)
    return table_of(codes, time=time.astype(float), groups=ids[:, None]), truth


def test_short_series_keep_to_their_own_group():
    table, truth = panel(80, 12, shared=0)
    assert rmse(filled(fit(table).predictor, table), truth, np.isnan(table.codes)) < 0.35


def test_stations_tell_of_each_other_and_a_new_one_is_filled():
    table, truth = panel(7, 120, shared=2)
    new, gaps = table.structure.groups[:, 0] == 6, np.isnan(table.codes[:, 0])
    predictor = fit(rows_of(table, ~new)).predictor
    codes = filled(predictor, table)
    assert isinstance(predictor, StationsModel)
    assert rmse(codes, truth, gaps & ~new) < 0.5 and rmse(codes, truth, gaps & new) < 2.2


def test_places_are_neighbours_across_the_date_line():
    rng = np.random.default_rng(0)
    latitude, east = rng.uniform(-10, 10, 300), rng.uniform(170, 190, 300)
    truth = (np.sin(latitude / 3) + np.cos(east / 4))[:, None]
    place = np.column_stack([latitude, (east + 180) % 360 - 180])
    asked = (east > 180) & (east < 181.5)
    table = table_of(np.where(asked[:, None], np.nan, truth), place=place, spherical=True)
    result = fit(rows_of(table, ~asked))
    assert result.baseline[0] == "nearest site"
    assert rmse(filled(result.predictor, rows_of(table, asked)), truth[asked], ...) < 0.05


def test_gaps_in_a_tracks_coordinates_are_filled_along_it():
    time = np.arange(90.0)
    truth = np.column_stack([np.cos(time / 20), np.sin(time / 15)])
    codes = np.where(time[:, None] % 10 == 5, np.nan, truth)
    table = table_of(codes, time=time, place=codes)
    assert rmse(filled(fit(table).predictor, table), truth, np.isnan(codes)) < 0.01


def test_noise_is_not_flattered():
    noise = np.random.default_rng(0).standard_normal((200, 12))
    result = fit(table_of(noise, time=np.arange(200.0)))
    errors = [
        held.estimate.scores[:, 0] - noise[held.rows, at] for at, held in enumerate(result.held_out)
    ]
    assert 0.95 < np.concatenate(errors).std() < 1.08


@pytest.mark.parametrize("rows", [2, 3, 7])
def test_tiny_tables_with_unknown_times_and_constants_are_filled(rows):
    codes = np.column_stack([np.arange(rows + 2.0) ** 2, np.ones(rows + 2)])
    codes[[1, -1]] = np.nan
    table = table_of(codes, time=np.append(np.arange(rows + 1.0), np.nan))
    predictor = fit(table).predictor
    assert all(np.isfinite(filled(predictor, table, past_only=way)).all() for way in (False, True))


@pytest.mark.parametrize("key", ["time", "place"])
def test_a_guess_is_kept_only_if_near_rows_are_alike(key):
    rng = np.random.default_rng(0)
    where = rng.random((500, 2))
    structure = {key: where if key == "place" else where[:, 0]}
    codes = rng.standard_normal((500, 2)) @ rng.standard_normal((2, 3)) + rng.standard_normal(
        (500, 3)
    )

    def refused(codes, declared=False):
        return (
            Series().refusal(table_of(codes, declared=declared, **structure), QUICK, HERE)
            is not None
        )

    assert refused(codes) and not refused(codes, declared=True)
    assert not refused(codes + [2, 0, 0] * np.sin(12 * where[:, :1]))


def test_a_trials_few_visits_are_left_to_another_learner():
    assert "few visits" in Series().refusal(panel(50, 5, shared=0)[0], QUICK, HERE)


@pytest.mark.parametrize("periods", [(), (7,), (24, 168), (12.42,)])
def test_seasons_are_found(periods):
    time = np.arange(3000.0)
    values = drift(3000, np.random.default_rng(0)) + time / 1000
    for period in periods:
        values += np.log(period) * np.maximum(np.sin(2 * np.pi * time / period), 0) ** 3
    table = table_of(values[:, None], time=time)
    found = find_periods(values[None], Frame.of(table.structure).lay_out(table), None)
    assert found == pytest.approx(periods, rel=1e-3)
