import numpy as np
import pytest

from kernfill.numerics.linalg.moments import Packing, add_moments


@pytest.mark.parametrize(("rank", "outputs", "axes"), [(3, 1, 1), (16, 2, 2), (17, 3, 3)])
def test_sums_equal_the_expected_normal_equations(rank, outputs, axes):
    rng = np.random.default_rng(0)
    packing = Packing(rank, outputs)
    means, roots = rng.normal(size=(6, rank)), rng.normal(size=(6, rank, rank)) / rank
    covariances = roots @ roots.transpose(0, 2, 1)
    table = packing.moments(means, np.array([packing.packed(one) for one in covariances]))
    into, at = rng.integers(4, size=20, dtype=np.int32), rng.integers(6, size=(axes, 20))
    at, values = at.astype(np.int32), rng.normal(size=(20, outputs)).astype(np.float32)

    sums = packing.zero_sums(5)
    add_moments(sums, into, (table, at[0]), (table, at[1:]), values, packing.mean_start)

    seconds = covariances + means[:, :, None] * means[:, None, :]
    for entity in range(5):
        cells, own = at[:, into == entity], values[into == entity]
        gram = packing.unpacked(packing.second(sums)[entity])
        np.testing.assert_allclose(gram, seconds[cells].prod(axis=0).sum(axis=0), 1e-4, 1e-4)
        cross = own.T @ means[cells].prod(axis=0)
        np.testing.assert_allclose(packing.cross(sums)[entity], cross, 1e-4, 1e-4)
        assert packing.last(sums)[entity] == pytest.approx(np.sum(own**2), rel=1e-5)
