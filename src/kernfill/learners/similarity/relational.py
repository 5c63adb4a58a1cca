"""Distances between entities from their observed cells (thesis 6.8), for least squares to weigh.

Functions take the axes that share one set of entities, and describe an entity by all of them.
"""

from collections.abc import Iterator, Sequence
from math import prod

import numpy as np

from kernfill.arrays import Floats
from kernfill.learners.similarity.distances import (
    between_rows,
    from_products,
    inverse_scale,
    unit_rows,
)
from kernfill.numerics.linalg.backfitting import additive_offsets
from kernfill.numerics.linalg.kronecker import Sample, slice_products
from kernfill.numerics.linalg.subspace import leading_factor
from kernfill.numerics.parallel import Resources

Named = Iterator[tuple[str, Floats]]

# In cells: how much evidence it takes to move halfway from the prior.
_PROFILE_SHRINKAGE = 10
_POPULARITY_SHRINKAGE = 5
_PATTERN_RANK = 20
_COMPLETED_RANK = 56


def pattern_is_informative(sample: Sample) -> bool:
    """Whether the entities' numbers of cells differ by much more than chance would make them."""
    gaps = 1 - len(sample) / prod(sample.shape)
    tallies = (sample.counts(axis) for axis in range(len(sample.shape)))
    return any(tally.var() > 3 * gaps * tally.mean() + 1 for tally in tallies)


def value_distances(sample: Sample, values: Floats, axes: Sequence[int]) -> Named:
    """By the entities' biases, and by what the biases leave of their values (of variance 1)."""
    biases, residuals = _biases(sample, values)
    yield "mean value", _scaled(between_rows(np.hstack([biases[axis] for axis in axes])))
    products = _slice_products(sample, residuals, axes)
    yield "values", _scaled(from_products(_cosines(products, _PROFILE_SHRINKAGE)))


def profile_cosines(sample: Sample, values: Floats, axes: Sequence[int]) -> Floats:
    """Between what the biases leave of the entities' values."""
    return _cosines(_slice_products(sample, _biases(sample, values)[1], axes))


def pattern_distances(sample: Sample, axes: Sequence[int]) -> Named:
    """By which cells the entities have, whatever their values: people choose what they rate."""
    tallies = np.column_stack([sample.counts(axis) for axis in axes])
    yield "number of cells", _scaled(between_rows(np.log1p(tallies)))
    products = np.zeros((len(tallies), len(tallies)), dtype=np.float32)
    for axis in axes:
        places = sample.unfolded([axis], [a for a in range(len(sample.shape)) if a != axis]).columns
        rarity = (np.bincount(places)[places] + _POPULARITY_SHRINKAGE) ** -0.5
        products += slice_products(sample, rarity[:, None], axis, Resources())
    products = _cosines(products)
    products -= products.mean(axis=0)
    products -= products.mean(axis=1, keepdims=True)
    products = _cosines(products)
    broad = unit_rows(leading_factor(products.dot, len(products), _PATTERN_RANK))
    yield "which cells", _scaled(from_products(products))
    yield "which cells, broadly", _scaled(between_rows(broad))


def completed_coordinates(grid: Floats, axes: Sequence[int]) -> Floats:
    """A short row an entity: the principal components of its slices of a completed grid."""
    length = grid.shape[axes[0] + 1]
    slices = []
    for axis in axes:
        part = np.moveaxis(grid, axis + 1, 0).reshape(length, len(grid), -1)
        part = part - part.mean(axis=0)
        part -= part.mean(axis=2, keepdims=True)
        slices.append(part.reshape(length, -1))

    def product(block: Floats) -> Floats:
        return np.asarray(sum(part @ (part.T @ block) / part.shape[1] for part in slices))

    return leading_factor(product, length, _COMPLETED_RANK)


def completed_distances(coordinates: Floats) -> Named:
    yield "completed values", _scaled(between_rows(coordinates))
    yield "completed values, by direction", _scaled(between_rows(unit_rows(coordinates)))


def _biases(sample: Sample, values: Floats) -> tuple[list[Floats], Floats]:
    residuals = values.astype(np.float64)
    return additive_offsets(sample.index, sample.shape, residuals), residuals


def _slice_products(sample: Sample, values: Floats, axes: Sequence[int]) -> Floats:
    products = slice_products(sample, values, axes[0], Resources())
    for axis in axes[1:]:
        products += slice_products(sample, values, axis, Resources())
    return products


def _cosines(products: Floats, shrinkage: float = 1e-6) -> Floats:
    lengths = np.sqrt(np.maximum(products.diagonal(), 0) + np.float32(shrinkage))
    products /= lengths
    products /= lengths[:, None]
    return products


def _scaled(distances: Floats) -> Floats:
    distances *= inverse_scale(float(distances.mean()))
    return distances
