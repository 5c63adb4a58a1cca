import numpy as np
import pytest

from kernfill.numerics.linalg import kronecker, strips
from kernfill.numerics.linalg.kronecker import ProductKernel, Sample
from kernfill.numerics.parallel import Resources

SHAPES = [(70, 131), (128, 3), (1, 1), (5, 67, 9), (3, 4, 2, 5)]


@pytest.fixture(params=["sparse", "dense"])
def route(request, monkeypatch):
    monkeypatch.setattr(ProductKernel, "_sparse_is_cheaper", lambda *_: request.param == "sparse")


def problem(shape, dtype=np.float32):
    rng = np.random.default_rng(0)
    roots = [rng.normal(size=(length, 4)) / 2 for length in shape]
    kernels = [(root @ root.T).astype(dtype) for root in roots]
    sources, targets = (Sample(rng.integers(shape, size=(n, len(shape))), shape) for n in (200, 90))
    return kernels, sources, rng.normal(size=(200, 2)), targets


def between(kernels, targets, sources):
    blocks = [kernel[np.ix_(targets[:, a], sources[:, a])] for a, kernel in enumerate(kernels)]
    return np.prod(blocks, axis=0, dtype=float)


@pytest.mark.parametrize("shape", SHAPES)
def test_product_and_grid_equal_the_matrix_between_cells(shape, route):
    kernels, sources, coefficients, targets = problem(shape)
    expected = between(kernels, targets.index, sources.index) @ coefficients
    product = ProductKernel(kernels, Resources()).product(sources, coefficients, targets)
    grid = ProductKernel(kernels, Resources()).grid(sources, coefficients)
    np.testing.assert_allclose(product, expected, atol=2e-4)
    np.testing.assert_allclose(targets.gathered(grid), expected, atol=2e-4)


@pytest.mark.parametrize("shape", SHAPES)
def test_gradient_sums_over_pairs_of_cells(shape, route):
    kernels, sources, coefficients, targets = problem(shape)
    weights = np.random.default_rng(1).normal(size=(len(targets), 2))
    for axis, length in enumerate(shape):
        others = [np.ones_like(k) if a == axis else k for a, k in enumerate(kernels)]
        pairs = between(others, targets.index, sources.index) * (weights @ coefficients.T)
        places = np.eye(length)
        expected = places[targets.index[:, axis]].T @ pairs @ places[sources.index[:, axis]]
        found = ProductKernel(kernels, Resources()).gradient(
            axis, sources, coefficients, targets, weights
        )
        np.testing.assert_allclose(found, expected, atol=1e-3)


def test_threads_change_no_bit(route, monkeypatch):
    monkeypatch.setattr(strips, "_STRIP_ROWS_PER_THREAD", 1)
    kernels, sources, coefficients, targets = problem((70, 131))
    one, three = (
        ProductKernel(kernels, Resources(jobs=jobs)).product(sources, coefficients, targets)
        for jobs in (1, 3)
    )
    np.testing.assert_array_equal(one, three)


def test_float64_kernels_keep_their_precision():
    kernels, sources, coefficients, targets = problem((400, 500), np.float64)
    expected = between(kernels, targets.index, sources.index) @ coefficients
    found = ProductKernel(kernels, Resources()).product(sources, coefficients, targets)
    np.testing.assert_allclose(found, expected, atol=1e-11)


def test_no_cells(route):
    kernels, sources, coefficients, _ = problem((4, 5))
    empty = Sample(np.zeros((0, 2), dtype=int), (4, 5))
    assert ProductKernel(kernels, Resources()).product(sources, coefficients, empty).shape == (0, 2)
    assert not ProductKernel(kernels, Resources()).product(empty, coefficients[:0], sources).any()


@pytest.mark.parametrize("shape", SHAPES)
def test_slice_products_and_totals(shape):
    _, sources, values, _ = problem(shape)
    grid = np.zeros((*shape, 2))
    np.add.at(grid, tuple(sources.index.T), values)
    for axis, length in enumerate(shape):
        slices = np.moveaxis(grid, axis, 0).reshape(length, -1, 2)
        products = kronecker.slice_products(sources, values, axis)
        np.testing.assert_allclose(products, np.tensordot(slices, slices, [(1, 2)] * 2), atol=1e-3)
        np.testing.assert_allclose(sources.totals(values, axis), slices.sum(axis=1), atol=1e-10)
