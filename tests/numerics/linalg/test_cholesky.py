import numpy as np
import pytest

from kernfill.numerics.linalg.cholesky import inverse_root, likelihood_slopes


def test_the_root_squares_to_the_inverse():
    factor = np.random.default_rng(0).normal(size=(30, 5))
    kernel, noise = factor @ factor.T, np.linspace(0.5, 2, 30)
    root = inverse_root(kernel, noise)
    np.testing.assert_allclose(root @ root.T, np.linalg.inv(kernel + np.diag(noise)), atol=1e-4)


def test_a_singular_kernel_gets_more_noise_and_an_indefinite_one_is_refused():
    assert np.isfinite(inverse_root(np.ones((20, 20)), np.zeros(20))).all()
    with pytest.raises(np.linalg.LinAlgError):
        inverse_root(-5 * np.eye(3), np.zeros(3))


@pytest.mark.parametrize("size", [1, 64, 65, 151, 300])
def test_the_slopes_of_the_likelihood_equal_the_formula(size):
    rng = np.random.default_rng(0)
    rows, targets = rng.normal(size=(size, 200)), rng.normal(size=(size, 3))
    kernel, padded = rows @ rows.T / 200, np.ones((size, 320), np.float32)
    padded[:, :size] = kernel
    by_noise = likelihood_slopes(padded, np.ones(size), targets)
    inverse = np.linalg.inv(kernel + np.eye(size))
    solved = inverse @ targets
    expected = inverse - size * solved @ solved.T / np.sum(targets * solved)
    np.testing.assert_allclose(by_noise, expected.diagonal(), atol=1e-4)
    np.testing.assert_allclose(padded[:, :size], np.triu(expected * kernel), atol=1e-4)
    assert not padded[:, size:].any()
