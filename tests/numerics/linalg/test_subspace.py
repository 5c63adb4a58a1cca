import numpy as np
import pytest

from kernfill.numerics.linalg.subspace import leading_factor


@pytest.mark.parametrize("size", [5, 80])
def test_finds_the_best_approximation_of_its_rank(size):
    vectors = np.linalg.qr(np.random.default_rng(0).normal(size=(size, size)))[0]
    root = vectors * 0.7 ** np.arange(size)
    factor = leading_factor((root @ root.T).dot, size, 3)
    np.testing.assert_allclose(factor @ factor.T, root[:, :3] @ root[:, :3].T, atol=1e-4)


def test_a_zero_matrix_has_no_direction():
    assert leading_factor(np.zeros((6, 6)).dot, 6, 3).shape == (6, 0)
