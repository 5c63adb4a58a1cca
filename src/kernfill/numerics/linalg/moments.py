"""Sums over the cells of a relation whose entities each have a short vector, or its moments.

A row of *moments* holds, for a random vector u: the lower triangle of E[uu'], then E[u], then 1.
The moments of an elementwise product of independent vectors are the elementwise product of their
rows, and a row times a weight weighs every sum that it enters. A row of *sums* holds the normal
equations of one entity. Each part of either is padded with zeros to whole runs of lanes.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.numerics.linalg.compiled import compiled
from kernfill.numerics.linalg.lanes import WIDTH, aligned, load, store

Lookup = tuple[Floats, Ints]
"""Rows of moments, and each cell's row among them; for several axes, axes by cells."""


def _runs(length: int) -> int:
    return -(-length // WIDTH)


@dataclass(frozen=True)
class Packing:
    """Where things lie in rows of moments and of sums, for values of `outputs` coordinates."""

    rank: int
    outputs: int = 1

    @property
    def triangle(self) -> int:
        return self.rank * (self.rank + 1) // 2

    @property
    def mean_start(self) -> int:
        return WIDTH * _runs(self.triangle)

    def width(self, outputs: int) -> int:
        return self.mean_start + WIDTH * (outputs * _runs(self.rank) + 1)

    def zero_moments(self, count: int) -> Floats:
        return aligned(count, self.width(1) // WIDTH).reshape(count, self.width(1))

    def zero_sums(self, count: int) -> Floats:
        width = self.width(self.outputs)
        return aligned(count, width // WIDTH).reshape(count, width)

    def second(self, rows: Floats) -> Floats:
        """A view of the triangles: second moments, or the Gram matrices among sums."""
        return rows[..., : self.triangle]

    def mean(self, moments: Floats) -> Floats:
        return moments[..., self.mean_start : self.mean_start + self.rank]

    def cross(self, sums: Floats) -> Floats:
        """Entities by outputs by rank: the sums of y_o E[z]."""
        padded = (len(sums), self.outputs, WIDTH * _runs(self.rank))
        return sums[:, self.mean_start : -WIDTH].reshape(padded)[:, :, : self.rank]

    def last(self, rows: Floats) -> Floats:
        """The weights among moments, or the sums of y'y."""
        return rows[:, -WIDTH]

    def moments(self, means: Floats, covariances: Floats) -> Floats:
        """From packed covariances: one for each mean, or one for all."""
        moments = self.zero_moments(len(means))
        rows, columns = self._lower
        self.mean(moments)[:] = means
        means = self.mean(moments)
        np.multiply(means[:, rows], means[:, columns], out=self.second(moments))
        self.second(moments)[:] += covariances
        self.last(moments)[:] = 1
        return moments

    def packed(self, matrix: Floats) -> Floats:
        return matrix[self._lower]

    def unpacked(self, triangle: Floats) -> Floats:
        matrix = np.empty((self.rank, self.rank))
        matrix[self._lower] = matrix.T[self._lower] = triangle
        return matrix

    @cached_property
    def multiplicities(self) -> Floats:
        """How often each entry of a triangle stands in its matrix: the weights of a trace."""
        return self.packed(2 - np.eye(self.rank, dtype=np.float32))

    @cached_property
    def _lower(self) -> tuple[Ints, Ints]:
        return np.tril_indices(self.rank)


@compiled
def add_moments(
    sums: Floats, into: Ints, one: Lookup, others: Lookup, values: Floats, mean_start: int
) -> None:
    """Add each cell to the normal equations of its entity, `sums[into[cell]]`.

    The cell's z has the moments of its row in `one`, times those of its row in `others` for each
    further axis. With its values y, the sums are of E[zz'], of y_o E[z] for each o, and of y'y.
    """
    (first, first_at), (rest, rest_at) = one, others
    runs, sum_runs, triangle = first.shape[1] // WIDTH, sums.shape[1] // WIDTH, mean_start // WIDTH
    mean_runs = runs - triangle - 1
    product = np.empty((1, first.shape[1]), dtype=np.float32)
    moments = product if len(rest_at) else first
    for cell in range(len(into)):
        source, target = first_at[cell] * runs, into[cell] * sum_runs
        for axis in range(len(rest_at)):
            factor = rest_at[axis, cell] * runs
            for run in range(runs):
                so_far = load(product, run) if axis else load(first, source + run)
                store(product, run, so_far * load(rest, factor + run))
            source = 0
        for run in range(triangle):
            store(sums, target + run, load(sums, target + run) + load(moments, source + run))
        source += triangle
        target += triangle
        squares = np.float32(0)
        for output in range(values.shape[1]):
            value = values[cell, output]
            squares += value * value
            for run in range(mean_runs):
                store(sums, target, load(sums, target) + value * load(moments, source + run))
                target += 1
        store(sums, target, load(sums, target) + squares * load(moments, source + mean_runs))


@compiled
def add_vectors(sums: Floats, into: Ints, vectors: Floats, at: Ints) -> None:
    """`sums[into[cell]] += vectors[at[cell]]` for each cell. Rows are whole runs of lanes."""
    runs = sums.shape[1] // WIDTH
    for cell in range(len(into)):
        source, target = at[cell] * runs, into[cell] * runs
        for run in range(runs):
            store(sums, target + run, load(sums, target + run) + load(vectors, source + run))


@compiled
def sort_into_groups(
    order: Ints, next_free: Ints, entities: Ints, chosen: Bools, group_of: Ints
) -> None:
    """A counting sort of the chosen cells by their entity's group, from each group's start."""
    for cell in range(len(entities)):
        if chosen[cell]:
            group = group_of[entities[cell]]
            order[next_free[group]] = cell
            next_free[group] += 1
