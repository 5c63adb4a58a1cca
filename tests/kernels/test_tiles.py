import numpy as np

from kernfill.kernels.tiles import manhattan, matching, products, tallies, tiled


def test_the_manhattan_kernel_and_its_products():
    rng = np.random.default_rng(0)
    queries, rows, values = rng.normal(size=(11, 4)), rng.normal(size=(70, 4)), rng.random((70, 3))
    expected = np.exp(-np.abs(queries[:, None] - rows).sum(axis=2))
    kernel = manhattan(queries, tiled(rows))
    np.testing.assert_allclose(kernel[:, :70], expected, rtol=1e-5)
    np.testing.assert_allclose(products(kernel, tiled(values)), expected @ values, rtol=1e-5)
    labels = rng.integers(5, size=70)
    np.testing.assert_allclose(tallies(kernel, labels, 5), expected @ np.eye(5)[labels], rtol=1e-5)


def test_the_matching_kernel_ignores_keys_that_are_missing():
    rng = np.random.default_rng(0)
    terms, rows = rng.random((6, 3, 5)), rng.random((70, 3, 2))
    terms[..., 1], rows[..., 1] = (rng.choice([0, 1, np.nan], (count, 3)) for count in (6, 70))
    value, key, slope, bonus, malus = np.moveaxis(terms[:, None], 3, 0)
    apart = np.abs(key - rows[..., 1])
    powers = bonus * (apart == 0) + malus * (apart > 0) - slope * np.abs(value - rows[..., 0])
    kernel = matching(terms, tiled(rows.reshape(70, 6)), 70, np.arange(-1, 5))
    expected = np.exp(powers.sum(axis=2)) * (1 - np.eye(6, 70, -1))
    np.testing.assert_allclose(kernel[:, :70], expected, rtol=1e-5)
    assert not kernel[:, 70:].any()
