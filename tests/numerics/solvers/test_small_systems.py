import numpy as np
import pytest

from kernfill.numerics.linalg.moments import Packing
from kernfill.numerics.solvers.small_systems import posterior_moments


@pytest.mark.parametrize(("rank", "count"), [(1, 1), (5, 17), (32, 16)])
def test_posteriors_equal_gaussian_process_regression(rank, count):
    rng = np.random.default_rng(0)
    packing, noise = Packing(rank), 0.3
    designs, values = rng.normal(size=(count, 7, rank)), rng.normal(size=(count, 7))
    means, root = rng.normal(size=(count, rank)), rng.normal(size=(rank, 2 * rank))
    prior = root @ root.T / rank
    grams = np.array([packing.packed(design.T @ design) for design in designs])
    sides = np.einsum("ecr,ec->er", designs, values)

    moments = posterior_moments(grams, sides, noise, means, np.linalg.inv(prior))

    for design, value, mean, row in zip(designs, values, means, moments, strict=True):
        gain = prior @ design.T @ np.linalg.inv(design @ prior @ design.T + noise * np.eye(7))
        expected = mean + gain @ (value - design @ mean)
        second = prior - gain @ design @ prior + np.outer(expected, expected)
        np.testing.assert_allclose(packing.mean(row), expected, atol=2e-3)
        np.testing.assert_allclose(packing.unpacked(packing.second(row)), second, atol=5e-3)


def test_a_gram_matrix_that_rounding_made_indefinite_gives_finite_moments():
    gram = np.array([[1e8, 1e8 + 16, 1e8]])
    moments = posterior_moments(gram, np.ones((1, 2)), 1.0, np.zeros((1, 2)), np.eye(2))
    assert np.isfinite(moments).all()
