"""The mixed regression's sampler, against the closed forms of balanced designs."""

import numpy as np
import pytest

from kernfill.numerics.linalg.nested import Nest
from kernfill.numerics.solvers.mixed import MixedChain


def sampled(groups, fixed, random, response, count, probit=False):
    nest, rng = Nest.of(groups), np.random.default_rng(1)
    seen, shrunk = np.ones(len(response), bool), np.zeros(fixed.shape[1], bool)
    chain = MixedChain(nest, seen, shrunk, random.shape[1], probit)
    chain.advance(fixed, random, response, 20, rng)
    return [chain.advance(fixed, random, response, 1, rng) for _ in range(count)]


def test_a_slope_is_as_uncertain_as_the_groups_own_slopes_say():
    rng = np.random.default_rng(0)
    groups, x = np.repeat(np.arange(40), 10), np.tile(np.linspace(-1.5, 1.5, 10), 40)
    y = (0.5 + 0.4 * rng.normal(size=40)[groups]) * x + 0.5 * rng.normal(size=40)[groups]
    y += 0.6 * rng.normal(size=400)
    design = np.column_stack([np.ones(400), x])
    draws = sampled(groups[:, None], design, design, y, 200)
    own = np.linalg.lstsq(design[:10], y.reshape(40, 10).T)[0]
    coefficients = np.array([draw.coefficients for draw in draws])
    np.testing.assert_allclose(coefficients.mean(axis=0), own.mean(axis=1), atol=0.02)
    np.testing.assert_allclose(coefficients.std(axis=0), own.std(axis=1) / 39**0.5, rtol=0.2)
    assert np.mean([draw.noise for draw in draws]) == pytest.approx(0.6, abs=0.05)
    totals = np.array([draw.coefficients[1] + draw.effects[:, 1] for draw in draws])
    assert totals.std(axis=0).mean() == pytest.approx(
        (1 / 0.16 + x[:10] @ x[:10] / 0.36) ** -0.5, rel=0.15
    )


def test_without_groups_it_is_least_squares_even_with_collinear_predictors():
    rng = np.random.default_rng(0)
    x = rng.normal(size=100)
    design, y = np.column_stack([np.ones(100), x, x]), x + rng.normal(size=100)
    draws = sampled(np.zeros((100, 0), int), design, design[:, :1], y, 400)
    slopes = np.array([draw.coefficients[1:].sum() for draw in draws])
    (slope, _), covariance = np.polyfit(x, y, 1, cov=True)
    assert slopes.mean() == pytest.approx(slope, abs=0.02)
    assert slopes.std() == pytest.approx(covariance[0, 0] ** 0.5, rel=0.15)


def test_a_probit_finds_its_slope_and_its_groups():
    rng = np.random.default_rng(0)
    groups, x = np.repeat(np.arange(80), 15), rng.normal(size=1200)
    y = 1.0 * (0.7 * x + 0.8 * rng.normal(size=80)[groups] + rng.normal(size=1200) > 0)
    design = np.column_stack([np.ones(1200), x])
    draws = sampled(groups[:, None], design, design[:, :1], y, 80, probit=True)
    assert np.mean([draw.coefficients[1] for draw in draws]) == pytest.approx(0.7, abs=0.12)
    assert np.mean([draw.effects.std() for draw in draws]) == pytest.approx(0.8, abs=0.2)
