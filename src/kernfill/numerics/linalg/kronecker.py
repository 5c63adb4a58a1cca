"""Sampled Kronecker products: kernels between cells that are products over axes (thesis 6.20).

For symmetric kernels K₁ … Kₙ, and coefficients α on the source cells s, the product at a cell t is

    Σₛ αₛ K₁[t₁, s₁] ⋯ Kₙ[tₙ, sₙ].

No cells × cells matrix is formed. The two longest axes are contracted through the cells, at
cells × length each, and any others by BLAS; or all by BLAS, when the grid is full enough for that
to be cheaper. Either way the working memory is about two grids. Kernels in float32 take the
cheaper route; those in float64 keep their precision, by BLAS.
"""

from collections.abc import Sequence
from functools import cached_property
from math import prod

import numpy as np
from scipy import sparse

from kernfill.arrays import Floats, Ints
from kernfill.numerics.linalg.strips import WIDTH, Pattern
from kernfill.numerics.parallel import Resources

# In BLAS multiply-adds: one multiply-add of the sparse loops, and calling those loops once.
_SPARSE_COST = 3
_CALL_COST = 4_000_000
_ROWS_PER_PAIR_OF_BLOCKS = 1000


class Sample:
    """Some cells of a grid: `index` is cells by axes, and a cell may repeat.

    It keeps the orders that products need, so build it once.
    """

    def __init__(self, index: Ints, shape: tuple[int, ...]) -> None:
        self.index, self.shape = index, shape
        self._patterns: dict[tuple[tuple[int, ...], tuple[int, ...]], Pattern] = {}
        self._shadows: dict[tuple[int, ...], Sample] = {}
        self._doubles: dict[tuple[int, int], Sample] = {}

    def __len__(self) -> int:
        return len(self.index)

    def along(self, axes: tuple[int, ...]) -> "Sample":
        """The same cells, placed by only these axes, which are in order."""
        if len(axes) == len(self.shape):
            return self
        if axes not in self._shadows:
            self._shadows[axes] = Sample(self.index[:, axes], tuple(self.shape[a] for a in axes))
        return self._shadows[axes]

    def with_reverses(self, first: int, second: int) -> "Sample":
        """These cells, then the same with their places on two axes exchanged."""
        if (first, second) not in self._doubles:
            reverses = self.index.copy()
            reverses[:, [first, second]] = self.index[:, [second, first]]
            self._doubles[first, second] = Sample(np.vstack([self.index, reverses]), self.shape)
        return self._doubles[first, second]

    @cached_property
    def flat(self) -> Ints:
        return self._ravelled(range(len(self.shape)))

    def unfolded(self, row_axes: Sequence[int], column_axes: Sequence[int]) -> Pattern:
        """The cells as entries of a matrix whose rows and columns run over these axes."""
        key = tuple(row_axes), tuple(column_axes)
        if key not in self._patterns:
            rows = prod(self.shape[axis] for axis in row_axes)
            self._patterns[key] = Pattern(self._ravelled(key[0]), self._ravelled(key[1]), rows)
        return self._patterns[key]

    def scattered(self, values: Floats) -> Floats:
        """Values (cells by channels) on the grid (channels first), with zero elsewhere."""
        if prod(self.shape) < len(self):
            return np.reshape((self._incidence @ values).T, (-1, *self.shape))
        grid = np.zeros((values.shape[1], prod(self.shape)), dtype=values.dtype)
        for layer, channel in zip(grid, values.T, strict=True):
            np.add.at(layer, self.flat, channel)
        return grid.reshape(-1, *self.shape)

    def totals(self, values: Floats, axis: int) -> Floats:
        """The sums of the values (cells by channels) over each slice along an axis."""
        sums: Floats = self.along((axis,))._incidence @ values
        return sums

    @cached_property
    def _incidence(self) -> sparse.csc_array:
        parts = np.ones(len(self), dtype=np.float32), self.flat, np.arange(len(self) + 1)
        return sparse.csc_array(parts, shape=(prod(self.shape), len(self)))

    def counts(self, axis: int) -> Floats:
        return np.bincount(self.index[:, axis], minlength=self.shape[axis]).astype(np.float64)

    def gathered(self, grid: Floats) -> Floats:
        """The values (cells by channels) that a grid (channels first) holds at these cells."""
        return grid.reshape(len(grid), -1).take(self.flat, axis=1).T

    def _ravelled(self, axes: Sequence[int]) -> Ints:
        flat = np.zeros(len(self), dtype=np.int64)
        for axis in axes:
            flat = flat * self.shape[axis] + self.index[:, axis]
        return flat


def kronecker_product(
    kernels: Sequence[Floats],
    sources: Sample,
    coefficients: Floats,
    targets: Sample,
    resources: Resources,
) -> Floats:
    """The product at the targets. Both it and the coefficients are cells by channels."""
    if not _sparse_is_cheaper(kernels, sources, len(targets), coefficients.shape[1]):
        return targets.gathered(_dense_grid(kernels, sources, coefficients))
    *middle, last, first = _by_length(sources.shape)
    pattern = targets.unfolded([*middle, first], [last])
    product = np.empty((coefficients.shape[1], len(targets)), dtype=np.float32)
    for channel, out in zip(coefficients.T, product, strict=True):
        partial = _all_but_one(kernels, sources, channel, [*middle, last, first], resources)
        out[:] = pattern.dots(partial.reshape(-1, *partial.shape[-2:]), kernels[last], resources)
    return product.T


def kronecker_grid(
    kernels: Sequence[Floats], sources: Sample, coefficients: Floats, resources: Resources
) -> Floats:
    """The product at every cell, channels first, from coefficients that are cells by channels."""
    if not _sparse_is_cheaper(kernels, sources, len(sources), coefficients.shape[1]):
        return _dense_grid(kernels, sources, coefficients)
    order = _by_length(sources.shape)
    grid = np.empty((coefficients.shape[1], *sources.shape), dtype=np.float32)
    for channel, out in zip(coefficients.T, grid, strict=True):
        partial = _all_but_one(kernels, sources, channel, order, resources)
        out.transpose(order)[...] = _in_blocks(kernels[order[-2]], partial, resources)
    return grid


def kronecker_gradient(
    kernels: Sequence[Floats],
    axis: int,
    sources: Sample,
    coefficients: Floats,
    targets: Sample,
    weights: Floats,
    resources: Resources,
) -> Floats:
    """The gradient of Σ weights ∘ product in the kernel of one axis, entry by entry."""
    length = sources.shape[axis]
    if not _sparse_is_cheaper(kernels, sources, len(targets), coefficients.shape[1]):
        partial = _dense_grid(kernels, sources, coefficients, skipped=axis)
        pulls = targets.scattered(weights.astype(partial.dtype, copy=False))
        left, right = (
            np.moveaxis(grid, axis + 1, 0).reshape(length, -1) for grid in (pulls, partial)
        )
        return left @ right.T
    others = [other for other in _by_length(sources.shape) if other != axis]
    pattern = targets.unfolded([axis], others)
    gradient = np.zeros((length, length), dtype=np.float32)
    for channel, pull in zip(coefficients.T, weights.T, strict=True):
        order = [*others[:-1], axis, others[-1]]
        partial = _all_but_one(kernels, sources, channel, order, resources)
        gradient += pattern.times(pull, partial.swapaxes(-1, -2).reshape(-1, length), resources)
    return gradient


def slice_products(sample: Sample, values: Floats, axis: int) -> Floats:
    """Inner products between the slices along one axis of the scattered values, in float32."""
    length = sample.shape[axis]
    values = values.astype(np.float32, copy=False)
    if 2 * _SPARSE_COST * len(sample) > prod(sample.shape):
        rows = np.moveaxis(sample.scattered(values), axis + 1, 0).reshape(length, -1)
        return rows @ rows.T
    pattern = sample.unfolded([axis], [a for a in range(len(sample.shape)) if a != axis])
    products = np.zeros((length, length), dtype=np.float32)
    for channel in values.T:
        columns = np.moveaxis(sample.scattered(channel[:, None])[0], axis, -1)
        products += pattern.times(channel, columns.reshape(-1, length), Resources())
    return products


def product_cost(shape: Sequence[int], cells: int, channels: int = 1) -> float:
    """The work of one float32 product from these cells to as many, in BLAS multiply-adds."""
    return min(_dense_cost(shape, channels), _sparse_cost(shape, cells, cells, channels))


def along(grid: Floats, axis: int, matrix: Floats) -> Floats:
    """The grid with one axis multiplied by a matrix (new length by old length)."""
    before, length, after = grid.shape[:axis], grid.shape[axis], grid.shape[axis + 1 :]
    if prod(after) == 1:
        product = grid.reshape(prod(before), length) @ matrix.T
    else:
        product = matrix @ grid.reshape(prod(before), length, prod(after))
    return product.reshape(*before, len(matrix), *after)


def _in_blocks(matrix: Floats, stack: Floats, resources: Resources) -> Floats:
    blocks = np.array_split(matrix, 2 * -(-len(matrix) // _ROWS_PER_PAIR_OF_BLOCKS))
    return np.concatenate(resources.map(lambda block: block @ stack, blocks), axis=-2)


def _by_length(shape: Sequence[int]) -> list[int]:
    return sorted(range(len(shape)), key=shape.__getitem__)


def _dense_cost(shape: Sequence[int], channels: int) -> float:
    return float(channels * prod(shape) * (sum(shape) + WIDTH))


def _sparse_cost(shape: Sequence[int], sources: int, targets: int, channels: int) -> float:
    if len(shape) < 2:
        return np.inf
    *middle, last, first = sorted(shape)
    loops = _SPARSE_COST * (sources * (first + WIDTH) + targets * (last + WIDTH))
    return float(channels * (loops + prod(shape) * (sum(middle) + WIDTH) + _CALL_COST))


def _sparse_is_cheaper(
    kernels: Sequence[Floats], sources: Sample, targets: int, channels: int
) -> bool:
    if any(kernel.dtype != np.float32 for kernel in kernels):
        return False
    cost = _sparse_cost(sources.shape, len(sources), targets, channels)
    return cost < _dense_cost(sources.shape, channels)


def _dense_grid(
    kernels: Sequence[Floats], sources: Sample, coefficients: Floats, skipped: int | None = None
) -> Floats:
    grid = sources.scattered(coefficients.astype(np.result_type(*kernels), copy=False))
    for axis, kernel in enumerate(kernels):
        if axis != skipped:
            grid = along(grid, axis + 1, kernel)
    return grid


def _all_but_one(
    kernels: Sequence[Floats],
    sources: Sample,
    coefficients: Floats,
    order: Sequence[int],
    resources: Resources,
) -> Floats:
    """One channel's grid, with its axes in this order, times all kernels but the last but one."""
    pattern = sources.unfolded(order[:-1], order[-1:])
    grid = pattern.times(coefficients, kernels[order[-1]], resources)
    grid = grid.reshape([sources.shape[axis] for axis in order])
    for position, axis in enumerate(order[:-2]):
        grid = along(grid, position, kernels[axis])
    return grid
