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
        return np.ascontiguousarray((self._incidence @ values).T).reshape(-1, *self.shape)

    def totals(self, values: Floats, axis: int) -> Floats:
        """The sums of the values (cells by channels) over each slice along an axis."""
        return self.along((axis,))._incidence @ values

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
        sizes = [self.shape[axis] for axis in axes]
        return np.ravel_multi_index(tuple(self.index.T[list(axes)]), sizes)


class ProductKernel:
    """Of one kernel matrix for each axis. Coefficients and products are cells by channels."""

    def __init__(self, kernels: Sequence[Floats], resources: Resources) -> None:
        self.kernels, self._resources = kernels, resources
        self._by_length = sorted(range(len(kernels)), key=lambda axis: len(kernels[axis]))

    def product(self, sources: Sample, coefficients: Floats, targets: Sample) -> Floats:
        if not self._sparse_is_cheaper(sources, len(targets)):
            return targets.gathered(self._dense(sources, coefficients))
        *middle, last, first = self._by_length
        pattern = targets.unfolded([*middle, first], [last])
        product = np.empty((coefficients.shape[1], len(targets)), dtype=np.float32)
        for channel, out in zip(coefficients.T, product, strict=True):
            partial = self._all_but_one(sources, channel, self._by_length)
            stack = partial.reshape(-1, *partial.shape[-2:])
            out[:] = pattern.dots(stack, self.kernels[last], self._resources)
        return product.T

    def grid(self, sources: Sample, coefficients: Floats) -> Floats:
        """The product at every cell, channels first."""
        if not self._sparse_is_cheaper(sources, len(sources)):
            return self._dense(sources, coefficients)
        order, last = self._by_length, self.kernels[self._by_length[-2]]
        blocks = np.array_split(last, 2 * -(-len(last) // _ROWS_PER_PAIR_OF_BLOCKS))
        grid = np.empty((coefficients.shape[1], *sources.shape), dtype=np.float32)
        for channel, out in zip(coefficients.T, grid, strict=True):
            times_partial = self._all_but_one(sources, channel, order).__rmatmul__
            parts = self._resources.map(times_partial, blocks)
            out.transpose(order)[...] = np.concatenate(parts, axis=-2)
        return grid

    def gradient(
        self, axis: int, sources: Sample, coefficients: Floats, targets: Sample, weights: Floats
    ) -> Floats:
        """Of Σ weights ∘ product in the kernel of one axis, entry by entry."""
        length = sources.shape[axis]
        if not self._sparse_is_cheaper(sources, len(targets)):
            partial = self._dense(sources, coefficients, skipped=axis)
            pulls = targets.scattered(weights.astype(partial.dtype, copy=False))
            return _slices(pulls, axis) @ _slices(partial, axis).T
        others = [other for other in self._by_length if other != axis]
        pattern = targets.unfolded([axis], others)
        gradient = np.zeros((length, length), dtype=np.float32)
        for channel, pull in zip(coefficients.T, weights.T, strict=True):
            partial = self._all_but_one(sources, channel, [*others[:-1], axis, others[-1]])
            gradient += pattern.times(pull, partial.mT.reshape(-1, length), self._resources)
        return gradient

    def _sparse_is_cheaper(self, sources: Sample, targets: int) -> bool:
        dense, through_cells = _costs(sources.shape, len(sources), targets)
        return through_cells < dense and all(one.dtype == np.float32 for one in self.kernels)

    def _dense(self, sources: Sample, coefficients: Floats, skipped: int | None = None) -> Floats:
        grid = sources.scattered(coefficients.astype(np.result_type(*self.kernels), copy=False))
        for axis, kernel in enumerate(self.kernels):
            if axis != skipped:
                grid = along(grid, axis + 1, kernel)
        return grid

    def _all_but_one(self, sources: Sample, coefficients: Floats, order: Sequence[int]) -> Floats:
        """One channel's grid, its axes in this order, times all kernels but the last but one."""
        pattern = sources.unfolded(order[:-1], order[-1:])
        grid = pattern.times(coefficients, self.kernels[order[-1]], self._resources)
        grid = grid.reshape([sources.shape[axis] for axis in order])
        for position, axis in enumerate(order[:-2]):
            grid = along(grid, position, self.kernels[axis])
        return grid


def slice_products(sample: Sample, values: Floats, axis: int) -> Floats:
    """Inner products between the slices along one axis of the scattered values, in float32."""
    length = sample.shape[axis]
    values = values.astype(np.float32, copy=False)
    if 2 * _SPARSE_COST * len(sample) > prod(sample.shape):
        rows = _slices(sample.scattered(values), axis)
        return rows @ rows.T
    pattern = sample.unfolded([axis], [a for a in range(len(sample.shape)) if a != axis])
    products = np.zeros((length, length), dtype=np.float32)
    for channel in values.T:
        columns = np.moveaxis(sample.scattered(channel[:, None])[0], axis, -1)
        products += pattern.times(channel, columns.reshape(-1, length), Resources())
    return products


def product_cost(shape: Sequence[int], cells: int, channels: int = 1) -> float:
    """The work of one float32 product from these cells to as many, in BLAS multiply-adds."""
    return channels * min(_costs(shape, cells, cells))


def along(grid: Floats, axis: int, matrix: Floats) -> Floats:
    """The grid with one axis multiplied by a matrix (new length by old length)."""
    before, length, after = grid.shape[:axis], grid.shape[axis], grid.shape[axis + 1 :]
    if prod(after) == 1:
        product = grid.reshape(prod(before), length) @ matrix.T
    else:
        product = matrix @ grid.reshape(prod(before), length, prod(after))
    return product.reshape(*before, len(matrix), *after)


def _slices(grid: Floats, axis: int) -> Floats:
    """Of a grid with its channels first: a row for each entity of the axis."""
    return np.moveaxis(grid, axis + 1, 0).reshape(grid.shape[axis + 1], -1)


def _costs(shape: Sequence[int], sources: int, targets: int) -> tuple[float, float]:
    """Of one channel's product by BLAS alone, and through the cells."""
    dense = prod(shape) * (sum(shape) + WIDTH)
    if len(shape) < 2:
        return dense, np.inf
    *middle, last, first = sorted(shape)
    loops = _SPARSE_COST * (sources * (first + WIDTH) + targets * (last + WIDTH))
    return dense, loops + prod(shape) * (sum(middle) + WIDTH) + _CALL_COST
