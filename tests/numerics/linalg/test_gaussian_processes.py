"""The fast Gaussian solvers for series and places, each against a dense solve."""

import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.spatial.distance import cdist

from kernfill.numerics.linalg import conditionals
from kernfill.numerics.linalg.kalman import Transitions
from kernfill.numerics.linalg.kriging import Variogram
from kernfill.numerics.linalg.spectrum import Spectrum, _Circulant

ROUGH, SMOOTH = np.array([2, 10, 50.0]), np.array([2, 5, 12, 30.0])


def dense(kernel, values, past_only=False):
    """Each value's mean and variance given the other observed ones."""
    found, places = [], np.arange(len(values))
    for at in places:
        given = ~np.isnan(values) & (places < at if past_only else places != at)
        weights = np.linalg.solve(kernel[np.ix_(given, given)], kernel[given, at])
        found.append((weights @ values[given], kernel[at, at] - weights @ kernel[given, at]))
    return np.array(found).T


def with_gaps(values, share, rng):
    return np.where(rng.random(values.shape) < share, np.nan, values)


def line_kernel(time, weights):
    apart = np.abs(time[:, None] - time)[:, :, None]
    scaled = np.sqrt(3) * apart / SMOOTH
    parts = np.dstack([np.exp(-apart / ROUGH), np.ones_like(apart), (1 + scaled) * np.exp(-scaled)])
    return parts @ weights[:-1] + weights[-1] * np.eye(len(time))


@pytest.mark.parametrize("past_only", [False, True])
def test_kalman_is_exact_for_uneven_times_and_groups(past_only):
    rng = np.random.default_rng(0)
    intervals, weights = 2.0 ** rng.integers(-1, 3, 40), rng.random(9)
    kernel = line_kernel(np.cumsum(intervals), weights)
    kernel[:25, 25:] = kernel[25:, :25] = 0
    intervals[[0, 25]] = np.inf
    values = with_gaps(rng.standard_normal(40), 0.3, rng)
    found = Transitions.of(intervals, ROUGH, SMOOTH).leave_one_out(
        weights, values, past_only=past_only
    )
    np.testing.assert_allclose(found, dense(kernel, values, past_only), atol=1e-9)


def test_kalman_draws_with_the_kernels_cholesky_factor():
    rng = np.random.default_rng(0)
    weights, shocks = rng.random(9), rng.standard_normal(30)
    path = Transitions.of(np.append(np.inf, np.ones(29)), ROUGH, SMOOTH).simulate(weights, shocks)
    np.testing.assert_allclose(
        path, np.linalg.cholesky(line_kernel(np.arange(30.0), weights)) @ shocks
    )


def test_kalman_weights_predict_as_well_as_the_true_ones():
    steps = Transitions.of(np.append(np.inf, np.ones(2999)), ROUGH, SMOOTH)
    weights = np.array([0, 0, 0.2, 0, 0, 0, 1, 0, 0.01])
    path = steps.simulate(weights, np.random.default_rng(0).standard_normal(3000))
    true, fitted = (
        steps.leave_one_out(own, path) for own in (weights, steps.likeliest_weights(path))
    )
    assert np.mean((fitted[0] - path) ** 2) < 1.02 * np.mean((true[0] - path) ** 2)
    assert np.mean((fitted[0] - path) ** 2 / fitted[1]) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("share", [0, 0.2, 0.8, 1])
def test_rows_are_conditioned_exactly(share):
    rng = np.random.default_rng(0)
    covariance = np.cov(rng.standard_normal((7, 12)))
    rows = with_gaps(rng.standard_normal((6, 7)), share, rng)
    found = np.stack(conditionals.leave_one_out(covariance, rows), axis=1)
    np.testing.assert_allclose(found, [dense(covariance, row) for row in rows], atol=1e-9)


def test_the_covariance_is_recovered_from_half_the_cells():
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((3000, 5)) @ rng.standard_normal((5, 5)) / 2
    found = conditionals.likeliest_covariance(with_gaps(rows, 0.5, rng), 8)
    np.testing.assert_allclose(found, np.cov(rows.T), atol=0.12)


def leader_and_follower(steps, rng):
    leader = lfilter([0.6], [1, -0.8], rng.standard_normal(steps + 3))
    return np.array([leader[3:], leader[:-3] + 0.05 * rng.standard_normal(steps)])


def test_the_spectral_posterior_is_the_dense_one():
    rng = np.random.default_rng(0)
    values = leader_and_follower(64, rng).astype(np.float32)
    kernel, gaps = _Circulant(Spectrum._of(values), 64), rng.random(values.shape) < 0.3
    units = np.eye(128, dtype=np.float32).reshape(128, 2, 64)
    covariance = np.linalg.inv([kernel.precision(unit).ravel().astype(float) for unit in units])
    expected = dense(covariance, np.where(gaps, np.nan, values).ravel())[0]
    found = kernel.posterior_mean(np.where(gaps, 0, values), gaps, 100)
    np.testing.assert_allclose(found[gaps], expected[gaps.ravel()], atol=0.01)


def test_a_spectrum_learns_a_lag_and_serves_another_length():
    rng = np.random.default_rng(0)
    values = with_gaps(leader_and_follower(1500, rng), 0.1, rng)
    spectrum = Spectrum.learn(values, np.zeros(values.shape), 6, rng)
    later = leader_and_follower(400, rng)
    shown = later.copy()
    shown[1, 100:200] = np.nan
    found = spectrum.leave_one_out(shown, np.zeros(shown.shape))[0]
    assert np.std((found - later)[1, 100:200]) < 0.5 * later[1].std()


def map_kernel(kernel, points):
    apart = cdist(*[kernel.scaled(points)] * 2)
    smooth = (1 - kernel.rough) * (1 + apart) * np.exp(-apart)
    return kernel.variance * (
        smooth + kernel.rough * np.exp(-apart / 3) + kernel.nugget * np.eye(len(points))
    )


def sites(count, rng):
    return np.pad(rng.random((count, 2)), ((0, 0), (0, 2)))


def test_kriging_is_exact_among_few_sites():
    rng = np.random.default_rng(0)
    kernel, points = Variogram(np.diag([9.0, 3, 1]), 0.3, 0.05, 2.0), sites(30, rng)
    values = with_gaps(rng.standard_normal(30), 0.3, rng)
    expected = dense(map_kernel(kernel, points), values)
    np.testing.assert_allclose(kernel.leave_one_out(points, values), expected, atol=1e-9)


def test_kriging_errors_have_the_posterior_covariance():
    rng = np.random.default_rng(0)
    kernel, points, seen = Variogram(4 * np.eye(3), 0.3, 0.05), sites(20, rng), np.arange(20) < 8
    errors = kernel.errors(points, seen, np.eye(20))[:, ~seen]
    posterior = np.linalg.inv(np.linalg.inv(map_kernel(kernel, points))[8:, 8:])
    np.testing.assert_allclose(errors.T @ errors, posterior, atol=1e-9)


def test_the_direction_of_a_ridge_is_found():
    rng = np.random.default_rng(0)
    points, true = sites(300, rng), Variogram(np.diag([20.0, 4, 1]), 0.1, 0.01)
    values = np.linalg.cholesky(map_kernel(true, points)) @ rng.standard_normal(300)
    across, along = np.linalg.norm(Variogram.likeliest(points, values).metric[:2], axis=1)
    assert 3 < across / along < 8
