"""The learner for wide tables, and its parts against slow and obvious versions."""

from dataclasses import replace

import numpy as np
import pytest

from kernfill.data.spaces import Categorical, Real
from kernfill.data.table import Table
from kernfill.learners.settings import Settings
from kernfill.learners.wide import fit_table
from kernfill.learners.wide.completion import complete
from kernfill.numerics.linalg.neighbours import conditionals, nearest
from kernfill.numerics.parallel import Resources
from tests.learners.wide.samples import spectra

pytestmark = pytest.mark.filterwarnings("error")


def table_of(codes, labels=()):
    spaces = [Categorical(range(3)) if at in labels else Real() for at in range(codes.shape[1])]
    return Table(tuple(f"c{at:03}" for at in range(len(spaces))), tuple(spaces), np.array(codes))


def fit(table, effort="quick", jobs=1):
    return fit_table(table, Settings(effort=effort), Resources(jobs=jobs))


def filled(fitted, table, codes=None):
    codes = np.array(table.codes if codes is None else codes)
    gaps = np.isnan(codes)
    for at, own in enumerate(fitted.predictor.estimate(codes.copy(), gaps, Resources())):
        codes[gaps[:, at], at] = own.decoded(table.spaces[at])
    return codes


def errors(fitted, table, truth):
    """Of the real gaps, and as reported."""
    misses = (filled(fitted, table) - truth)[np.isnan(table.codes)]
    held = [
        own.estimate.scores[:, 0] - truth[own.rows, at] for at, own in enumerate(fitted.held_out)
    ]
    return misses.std(), np.concatenate(held).std()


@pytest.fixture(scope="module")
def example():
    truth, shown = spectra(60, 150)
    table = table_of(shown)
    return truth.to_numpy(), table, fit(table)


def test_nearest_finds_the_largest_products():
    vectors = np.random.default_rng(0).normal(size=(50, 8)).astype(np.float32)
    products = np.abs(vectors @ vectors.T) * (1 - np.eye(50))
    np.testing.assert_array_equal(nearest(vectors, 4), np.argsort(-products, axis=1)[:, :4])


def test_conditionals_are_those_of_the_gaussian():
    rng = np.random.default_rng(0)
    covariance, values = np.cov(rng.normal(size=(6, 12))), rng.normal(size=(1, 20, 6))
    members = (np.arange(6)[:, None] + [1, 2, 4, 0]) % 6
    seen, matrices = rng.random((20, 6)) < 0.6, covariance[members[..., None], members[:, None]]
    found = conditionals(matrices, members[:, :-1].copy(), seen, ~seen, values)
    for (row, column), (mean, variance) in zip(np.argwhere(~seen), found.T, strict=True):
        given = [at for at in members[column, :-1] if seen[row, at]]
        slopes = np.linalg.solve(covariance[np.ix_(given, given)], covariance[given, column])
        assert mean == pytest.approx(slopes @ values[0, row, given])
        assert variance == pytest.approx(
            covariance[column, column] - slopes @ covariance[given, column]
        )


def test_a_row_is_regressed_on_the_other_rows():
    values = spectra(15, 80)[1].to_numpy()
    model = replace(complete(values, 0.2, 0), steps=15)
    own = model.own_rows(values)
    np.testing.assert_array_equal(own, np.eye(15))
    centre, seen = model.rows.mean(axis=0), ~np.isnan(values[0])
    others, weights = model.rows[1:] - centre, model.weights * seen
    gram = (others * weights) @ others.T + 0.2 * np.eye(14) + model.intercept
    pulls = others @ np.nan_to_num((values[0] - centre) * weights) + model.intercept
    expected = centre + np.linalg.solve(gram, pulls) @ others
    np.testing.assert_allclose(model.by_rows(values, own)[0], expected, atol=1e-3)


def test_near_copies_are_found_in_old_rows_and_new(example):
    truth, table, fitted = example
    assert errors(fitted, table, truth)[0] < 0.35
    new, shown = spectra(40, 150, seed=5)
    assert (filled(fitted, table, shown) - new.to_numpy())[shown.isna()].std() < 0.35
    shares = fitted.influence_on(table, 0)
    assert set(sorted(shares, key=shares.get)[-2:]) == {"c001", "c002"}


@pytest.mark.parametrize("rows", [8, 40])
def test_noise_is_not_flattered(rows):
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(rows, 300))
    table = table_of(
        np.where((rng.random(truth.shape) < 0.2) & (np.arange(rows) > 2)[:, None], np.nan, truth)
    )
    actual, reported = errors(fit(table), table, truth)
    assert 0.97 * actual < reported < 1.1 * actual


def test_columns_that_go_missing_together_are_held_out_together():
    truth = spectra(80, 120)[0].to_numpy()
    gaps = np.repeat(np.random.default_rng(0).random((80, 40)) < 0.25, 3, axis=1)
    table = table_of(np.where(gaps, np.nan, truth))
    actual, reported = errors(fit(table), table, truth)
    assert reported == pytest.approx(actual, rel=0.12)


def test_a_low_rank_is_recovered_nearly_exactly():
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(20, 2)) @ rng.normal(size=(2, 300)) + rng.normal(0, 0.01, (20, 300))
    table = table_of(np.where(rng.random(truth.shape) < 0.2, np.nan, truth))
    assert errors(fit(table), table, truth)[0] < 0.03


def test_skewed_columns_are_also_fitted_in_logarithms():
    truth, shown = (np.exp(own.to_numpy()) for own in spectra(60, 90))
    table = table_of(shown)
    fitted = fit(table)
    assert fitted.predictor.ensemble.logged is not None
    assert np.median(np.abs(filled(fitted, table) / truth - 1)[np.isnan(shown)]) < 0.25


def test_labels_are_learned():
    truth, shown = (own.to_numpy(copy=True) for own in spectra(80, 90))
    truth[:, 0] = np.digitize(truth[:, 0], [-0.6, 0.6])
    shown[:, 0] = np.where(np.arange(80) % 4, truth[:, 0], np.nan)
    table = table_of(shown, labels=[0])
    assert np.mean((filled(fit(table), table) == truth)[::4, 0]) > 0.6


def test_batches_order_units_and_threads_change_nothing(example):
    _, table, fitted = example
    expected, rng = filled(fitted, table), np.random.default_rng(0)
    np.testing.assert_allclose(filled(fitted, table, table.codes[[7]]), expected[[7]], rtol=1e-9)
    rows, columns = rng.permutation(60), rng.permutation(150)
    units = 10.0 ** rng.integers(-200, 200, 150)
    moved = table_of(table.codes[np.ix_(rows, columns)] * units)
    moved = replace(moved, names=tuple(table.names[at] for at in columns))
    found = filled(fit(moved, jobs=2), moved) / units
    np.testing.assert_allclose(found, expected[np.ix_(rows, columns)], atol=1e-4)


def test_constant_lonely_and_empty_cells():
    codes = spectra(30, 70)[1].to_numpy(copy=True)
    codes[:, 0], codes[:, 1], codes[1:, 2], codes[:, 3], codes[5] = 7.0, 0.0, np.nan, 1.0, np.nan
    codes[0, 2] = 3.0
    table = table_of(codes, labels=[3])
    fitted = fit(table)
    result = filled(fitted, table, np.vstack([codes, np.where(np.arange(70) == 9, 1e300, np.nan)]))
    assert np.isfinite(result).all()
    np.testing.assert_allclose(result[:, :4], np.tile([7, 0, 3, 1], (32 - 1, 1)), atol=1e-4)
    assert len(fitted.held_out[2].rows) == 0
