import numpy as np

from kernfill.numerics.linalg.projections import Projection

RANKS = [2, 5, 6]


def test_entries_agree_with_dense_products():
    rng = np.random.default_rng(0)
    left, right = (rng.standard_normal((size, 6), dtype=np.float32) for size in (8, 11))
    layers = (rng.random((3, 8, 11)) * (rng.random((3, 8, 11)) < 0.4)).astype(np.float32)
    places = np.indices(layers.shape).reshape(3, -1)
    layers[1, 2] = layers[2] = 0
    projection = Projection(3, np.array(layers.nonzero()), layers[layers > 0], [left, right], RANKS)
    found = [projection.one_sided(0, places), projection.one_sided(1, places)]
    found.append(projection.two_sided(places))
    for cut, rank in enumerate(RANKS):
        rows, columns = (basis[:, :rank] @ basis[:, :rank].T for basis in (left, right))
        expected = layers @ columns, rows @ layers, rows @ layers @ columns
        for ours, dense in zip(found, expected, strict=True):
            np.testing.assert_allclose(ours[cut], dense.ravel(), atol=1e-3)
