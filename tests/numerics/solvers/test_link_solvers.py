"""The slopes of the large graph's two solvers, against differences of their stated losses."""

import numpy as np
import pytest
from scipy.special import logsumexp

from kernfill.numerics.linalg.projections import trilinear
from kernfill.numerics.solvers import bilinear, ranking


def test_the_low_rank_models_slopes():
    rng, nodes = np.random.default_rng(0), 7
    vectors, ends = rng.normal(size=(nodes + 1, 6)), np.array([[0, 0, 3], [1, 2, 0]])

    def scores(vectors):
        numbers = vectors.view(complex)
        return ((numbers[:-1] * numbers[-1]) @ numbers[:-1].conj().T).real

    def loss(vectors):
        grid, cubes = scores(vectors), np.sum(np.abs(vectors.view(complex)) ** 3, axis=1)
        rivals = logsumexp(grid, axis=1)[ends[0]] + logsumexp(grid, axis=0)[ends[1]]
        return np.sum(rivals - 2 * grid[*ends] + 0.1 * (cubes[ends].sum(axis=0) + cubes[-1]))

    everyone, single = (np.arange(nodes), np.zeros(nodes, "f4")), vectors.astype("f4")
    rows, slopes = bilinear.gradient(single, nodes, ends, [everyone] * 2, 0.1)
    step = 1e-6 * rng.normal(size=vectors.shape)
    change = loss(vectors + step) - loss(vectors)
    assert np.sum(slopes * step[rows]) == pytest.approx(change, rel=1e-3)
    found = trilinear(single, nodes, np.vstack([0 * ends[0], ends]))
    np.testing.assert_allclose(found, scores(vectors)[*ends], rtol=1e-4)


def test_the_ranking_networks_slopes_and_values():
    rng = np.random.default_rng(0)
    features = (rng.normal(size=(12, 7)) * (rng.random((12, 7)) < 0.7)).astype("f4")
    truth, groups, offset = np.isin(np.arange(12), [0, 8]), np.arange(12) % 2, rng.normal(size=12)
    counts = np.where(truth, 1, 1 + 5 * rng.random(12))
    cases = ranking.Lists(features, groups, offset, truth, counts, np.arange(12) // 4)
    point = [rng.normal(size=shape) / 2 for shape in ((7, 5), (2, 5), 4)]

    def lift(inputs, biases, outputs):
        hidden = features @ inputs + biases[groups]
        return np.maximum(hidden[:, :-1], 0) @ outputs + hidden[:, -1]

    def loss(point):
        odds, weights = (offset + lift(*point)).reshape(3, 4), counts.reshape(3, 4)
        order = logsumexp(odds[::2], axis=1, b=weights[::2]) - odds[::2, 0]
        level = np.logaddexp(0, -odds[::2, 0]).sum() / 2 + weights[1] @ np.logaddexp(0, odds[1])
        return order.sum() + ranking._LEVEL_WEIGHT * level

    weights = ranking.Weights(*(one.astype("f4") for one in point))
    np.testing.assert_allclose(ranking.evaluate(weights, features, groups), lift(*point), atol=1e-5)
    for at, slopes in enumerate(ranking.gradient(weights, cases)):
        step = 1e-7 * rng.normal(size=slopes.shape)
        moved = [*point[:at], point[at] + step, *point[at + 1 :]]
        assert np.sum(slopes * step) == pytest.approx(loss(moved) - loss(point), rel=1e-3)
