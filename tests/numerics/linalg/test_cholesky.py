import numpy as np
import pytest

from kernfill.numerics.linalg.cholesky import inverse_root, squares_less


def test_the_root_squares_to_the_inverse():
    factor = np.random.default_rng(0).normal(size=(30, 5))
    kernel, noise = factor @ factor.T, np.linspace(0.5, 2, 30)
    root = inverse_root(kernel, noise)
    np.testing.assert_allclose(root @ root.T, np.linalg.inv(kernel + np.diag(noise)), atol=1e-4)


def test_a_singular_kernel_gets_more_noise_and_an_indefinite_one_is_refused():
    assert np.isfinite(inverse_root(np.ones((20, 20)), np.zeros(20))).all()
    with pytest.raises(np.linalg.LinAlgError):
        inverse_root(-5 * np.eye(3), np.zeros(3))


def test_a_large_inverse_less_a_few_squares():
    rng = np.random.default_rng(0)
    rows, vectors = rng.normal(size=(151, 200)), rng.normal(size=(151, 3))
    padded = np.zeros((151, 192), np.float32)
    padded[:, :151] = rows @ rows.T / 200
    found = squares_less(inverse_root(padded[:, :151], np.ones(151)), vectors)
    expected = np.linalg.inv(padded[:, :151] + np.eye(151)) - vectors @ vectors.T
    np.testing.assert_allclose(found, np.triu(expected), atol=1e-4)
