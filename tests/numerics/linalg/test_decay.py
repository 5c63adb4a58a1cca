import numpy as np

from kernfill.numerics.linalg.decay import Timeline

SCALES = np.array([0.01, 1.0, 30.0])


def points(seed, count):
    """With ties, gaps, and a group that may have no other member."""
    rng = np.random.default_rng(seed)
    times = np.where(rng.random(count) < 0.1, np.nan, rng.integers(-20, 20, count))
    return rng.integers(4 + seed, size=count), times


def kernels(left, right):
    near = np.exp(-np.abs(left[1][:, None] - right[1]) / SCALES[:, None, None])
    return np.nan_to_num(near) * (left[0][:, None] == right[0])


def test_products_equal_the_matrices():
    sources, targets = points(0, 80), points(1, 50)
    coefficients, weights = np.random.default_rng(2).normal(size=(80, 2)), np.array([1.0, 2.0, 0.5])
    timeline = Timeline(*sources, SCALES)
    own = np.tensordot(weights, kernels(sources, sources), 1) @ coefficients
    np.testing.assert_allclose(timeline.product(coefficients, weights), own, atol=1e-10)
    across = kernels(targets, sources) @ coefficients
    np.testing.assert_allclose(timeline.at(coefficients, *targets), across, atol=1e-10)


def test_sources_without_any_time():
    timeline = Timeline(np.zeros(3, dtype=int), np.full(3, np.nan), SCALES)
    assert not timeline.product(np.ones((3, 1)), np.ones(3)).any()
    assert not timeline.at(np.ones((3, 1)), *points(0, 5)).any()
