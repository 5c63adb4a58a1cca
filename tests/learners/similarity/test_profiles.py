import numpy as np
import pytest

from kernfill.kernels import is_positive_semidefinite
from kernfill.learners.similarity.profiles import cosines, profiles, sharpened, through_neighbours


def sample(density, count=60):
    random = np.random.default_rng(0)
    index = np.argwhere(random.random((count, count, 2)) < density)
    index = index[(index[:, :2] > 0).all(axis=1)]
    centred = random.normal(size=(len(index), 3))
    grid = np.zeros((count, count, 2, 3))
    grid[tuple(index.T)] = centred
    return index, centred, grid


@pytest.mark.parametrize("density", [0.005, 0.5])
@pytest.mark.parametrize("axes", [[0], [1], [0, 1]])
def test_cosines_are_those_of_the_grid_with_zero_in_the_gaps(density, axes):
    index, centred, grid = sample(density)
    rows = np.hstack([np.moveaxis(grid, axis, 0).reshape(60, -1) for axis in axes])
    rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)
    expected = rows @ rows.T
    np.fill_diagonal(expected, 1)
    found, chosen = profiles(index, centred, axes, 60), np.array([7, 0, 3])
    np.testing.assert_allclose(cosines(found), expected, atol=1e-5)
    np.testing.assert_allclose(cosines(found, chosen), expected[:, chosen], atol=1e-5)


@pytest.mark.parametrize("hops", [2, 4])
def test_hops_and_sharpening_give_kernels(hops):
    index, centred, _ = sample(0.1)
    plain = cosines(profiles(index, centred, [0], 60))
    power = np.linalg.matrix_power(plain.astype(float), hops)
    reached = through_neighbours(plain, np.ones(60, dtype=bool), hops)
    lengths = np.sqrt(power.diagonal())
    np.testing.assert_allclose(reached, power / np.outer(lengths, lengths), atol=1e-5)
    assert is_positive_semidefinite(sharpened(reached, 3.0))
    np.testing.assert_allclose(reached.diagonal(), 1, atol=1e-5)
