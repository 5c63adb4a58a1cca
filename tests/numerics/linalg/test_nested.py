"""Nested effects, against the dense Gaussian that they stand for."""

import numpy as np
import pytest
from scipy.linalg import block_diag

from kernfill.numerics.linalg.nested import Effects, Nest


@pytest.mark.parametrize("size", [1, 3])
def test_it_equals_the_dense_posterior_and_likelihood(size):
    rng = np.random.default_rng(size)
    inner = rng.integers(9, size=40)
    nest = Nest.of(np.column_stack([inner // 4, inner // 2, inner]))
    roots = rng.normal(size=(3, size, size))
    roots[1, :, 0] = 0  # A singular covariance is allowed.
    priors = roots @ roots.transpose(0, 2, 1)
    design, y = rng.normal(size=(40, size)), rng.normal(size=40)
    precision = nest.sums(design[:, :, None] * design[:, None])
    effects = Effects.given(nest, priors, precision, nest.sums(design * y[:, None])[..., None])

    kernel = sum(
        np.kron(np.equal.outer(groups, groups), prior)
        for groups, prior in zip(nest.groups.T, priors, strict=True)
    )
    loading = block_diag(*design)
    covariance = loading @ kernel @ loading.T + np.eye(40)
    gain = kernel @ loading.T @ np.linalg.inv(covariance)
    posterior = (kernel - gain @ loading @ kernel).reshape(40, size, 40, size)
    means, covariances, _, _ = effects.moments()

    assert effects.log_determinant == pytest.approx(np.linalg.slogdet(covariance)[1])
    assert y @ y - effects.explained[0, 0] == pytest.approx(y @ np.linalg.solve(covariance, y))
    np.testing.assert_allclose(means[nest.leaves].ravel(), gain @ y, atol=1e-9)
    np.testing.assert_allclose(effects.means()[..., 0], means, atol=1e-9)
    np.testing.assert_allclose(
        covariances[nest.leaves], np.einsum("iaib->iab", posterior), atol=1e-9
    )
