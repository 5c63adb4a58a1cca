"""Squared distances between entities, and those that their observed cells give (thesis 6.8).

Each is Euclidean in some feature space, so exp(−Σ θₖ Dₖ) is a kernel for any θ ≥ 0: the product of
one Gaussian kernel a distance, which is the thesis's hybrid (6.10). Functions take the axes that
share one set of entities, and describe an entity by all of them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from math import prod
from operator import iadd

import numpy as np

from kernfill.arrays import Floats
from kernfill.numerics.linalg.backfitting import additive_offsets
from kernfill.numerics.linalg.kronecker import Sample, slice_products
from kernfill.numerics.linalg.subspace import leading_factor
from kernfill.storable import stored

_ROUNDING = 1e-5
Named = Iterator[tuple[str, Floats]]

_COMPLETED_RANK = 56  # more keeps finer differences between entities, and makes model files larger


def from_products(products: Floats) -> Floats:
    """Squared distances from inner products, in float32. The argument may be overwritten."""
    distances = products.astype(np.float32, copy=False)
    squares = distances.diagonal().copy()
    distances *= -2
    distances += squares
    distances += squares[:, None]
    return np.maximum(distances, 0, out=distances)


def between_rows(points: Floats) -> Floats:
    points = points.astype(np.float32, copy=False)
    if points.shape[1] == 1:
        differences: Floats = points - points.T
        return np.square(differences, out=differences)
    return from_products(points @ points.T)


def unit_rows(points: Floats) -> Floats:
    """Rows divided by their length. Rows of zeros stay so."""
    squares = np.einsum("ij,ij->i", points, points)
    return points / np.sqrt(np.where(squares > 0, squares, 1))[:, None]


def inverse_scale(mean_distance: float) -> float:
    """The factor that gives distances between points of order 1 a mean of 1; 0 if all coincide."""
    return 1 / mean_distance if mean_distance > _ROUNDING else 0.0


def pattern_is_informative(sample: Sample) -> bool:
    """Whether the entities' numbers of cells differ by much more than chance would make them."""
    gaps = 1 - len(sample) / prod(sample.shape)
    tallies = (sample.counts(axis) for axis in range(len(sample.shape)))
    return any(tally.var() > 3 * gaps * tally.mean() + 1 for tally in tallies)


@stored("least_squares.distances")
@dataclass(frozen=True)
class ProfileDistances:
    """Stored, since a loaded model computes its distances again. Each is entities by entities."""

    value_prior: float = 10
    rarity_prior: float = 5
    """In cells: how many it takes for a profile, and for a place's rarity, to count by half."""
    pattern_rank: int = 20
    """Of the broad comparison of patterns: fewer components are steadier, more are finer."""

    def by_values(self, sample: Sample, values: Floats, axes: Sequence[int]) -> Named:
        """By the entities' biases, and by what the biases leave of their values (of variance 1)."""
        residuals = values.astype(np.float64)
        biases = additive_offsets(sample.index, sample.shape, residuals)
        yield "mean value", _scaled(between_rows(np.hstack([biases[axis] for axis in axes])))
        products = reduce(iadd, (slice_products(sample, residuals, axis) for axis in axes))
        yield "values", _scaled(from_products(_cosines(products, self.value_prior)))

    def by_pattern(self, sample: Sample, axes: Sequence[int]) -> Named:
        """By which cells the entities have, whatever their values: people choose what they rate."""
        tallies = np.column_stack([sample.counts(axis) for axis in axes])
        yield "number of cells", _scaled(between_rows(np.log1p(tallies)))
        products = np.zeros((len(tallies), len(tallies)), dtype=np.float32)
        for axis in axes:
            others = [other for other in range(len(sample.shape)) if other != axis]
            places = sample.unfolded([axis], others).columns
            rarity = (np.bincount(places)[places] + self.rarity_prior) ** -0.5
            products += slice_products(sample, rarity[:, None], axis)
        products = _cosines(products)
        products -= products.mean(axis=0)
        products -= products.mean(axis=1, keepdims=True)
        products = _cosines(products)
        broad = unit_rows(leading_factor(products.dot, len(products), self.pattern_rank))
        yield "which cells", _scaled(from_products(products))
        yield "which cells, broadly", _scaled(between_rows(broad))


def profile_cosines(sample: Sample, values: Floats, axes: Sequence[int]) -> Floats:
    """Between what the biases leave of the entities' values."""
    residuals = values.astype(np.float64)
    additive_offsets(sample.index, sample.shape, residuals)
    return _cosines(reduce(iadd, (slice_products(sample, residuals, axis) for axis in axes)))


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


def _cosines(products: Floats, shrinkage: float = 1e-6) -> Floats:
    lengths = np.sqrt(np.maximum(products.diagonal(), 0) + np.float32(shrinkage))
    products /= lengths
    products /= lengths[:, None]
    return products


def _scaled(distances: Floats) -> Floats:
    distances *= inverse_scale(float(distances.mean()))
    return distances
