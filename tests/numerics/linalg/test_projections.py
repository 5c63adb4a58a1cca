import numpy as np
from scipy import sparse

from kernfill.numerics.linalg.projections import ProjectedLines, cosines, two_sided

RANKS = np.array([2, 5, 6])


def test_entries_agree_with_dense_products():
    rng = np.random.default_rng(0)
    left, right = (rng.standard_normal((size, 6), dtype=np.float32) for size in (8, 11))
    layers = (rng.random((3, 8, 11)) * (rng.random((3, 8, 11)) < 0.4)).astype(np.float32)
    places = np.indices(layers.shape).reshape(3, -1)
    rows, columns = np.nonzero(layers.reshape(24, 11))
    matrix = sparse.csr_array((layers[layers > 0], (rows, columns)), (24, 11))
    lines = ProjectedLines.of(matrix, right)
    assert 0 < len(lines.kept) < 24

    one = lines.entries(places[0] * 8 + places[1], places[2], RANKS)
    two = two_sided(left, left.T @ layers @ right, right, places, RANKS)
    angles = cosines(right, places[1], places[2], RANKS)
    for cut, rank in enumerate(RANKS):
        rows, columns = left[:, :rank], right[:, :rank]
        projected = layers @ columns @ columns.T
        np.testing.assert_allclose(one[cut], projected.ravel(), atol=1e-4)
        np.testing.assert_allclose(two[cut], (rows @ rows.T @ projected).ravel(), atol=1e-3)
        units = columns / np.linalg.norm(columns, axis=1, keepdims=True)
        np.testing.assert_allclose(angles[cut], (units @ units.T)[*places[1:]], atol=1e-5)
