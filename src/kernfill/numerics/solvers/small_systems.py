"""Many small ridge regressions at once, each read as a Gaussian posterior.

For each entity, with a Gram matrix G, a right-hand side b, a noise variance 1/t, and a prior of
mean m and precision P,

    minimise  t (½ u'Gu − b'u) + ½ (u − m)'P(u − m).

This is kernel ridge regression in the primal. The minimiser is the posterior's mean, and the
inverse of tG + P its covariance. LAPACK spends most of its time on overhead at these sizes, so the
Cholesky factorisation here runs over many systems in step, one in each vector lane.
"""

from typing import Any

import numpy as np

from kernfill.arrays import Floats
from kernfill.numerics.linalg.compiled import compiled
from kernfill.numerics.linalg.lanes import WIDTH, aligned, larger, load, repeated, sqrt, store
from kernfill.numerics.linalg.moments import Packing

# Gram matrices are summed in float32, so a singular one may come out slightly indefinite.
_LEAST_PIVOT = 1e-5


def posterior_moments(
    grams: Floats, sides: Floats, noise: float, means: Floats, precision: Floats
) -> Floats:
    """A row of moments (see `linalg.moments`) for each packed Gram matrix."""
    packing = Packing(len(precision))
    moments = packing.zero_moments(len(grams))
    shifts = np.ascontiguousarray(sides / noise + means @ precision, dtype=np.float32)
    prior, scale = packing.packed(precision).astype(np.float32), np.float32(1 / noise)
    systems = scale, np.ascontiguousarray(grams, dtype=np.float32), prior, shifts
    _solve(systems, moments, aligned(packing.triangle), aligned(packing.rank), packing.mean_start)
    return moments


@compiled
def _solve(
    systems: tuple[Any, ...], moments: Floats, matrix: Floats, vector: Floats, mean_start: int
) -> None:
    """`matrix` and `vector` are room for one system in each lane."""
    scale, grams, precision, shifts = systems
    for start in range(0, len(moments), WIDTH):
        for lane in range(WIDTH):
            entity = min(start + lane, len(moments) - 1)
            for entry in range(len(matrix)):
                matrix[entry, lane] = scale * grams[entity, entry] + precision[entry]
            for row in range(len(vector)):
                vector[row, lane] = shifts[entity, row]
        _invert_factor(matrix, len(vector))
        _finish(matrix, vector)
        for lane in range(min(WIDTH, len(moments) - start)):
            for entry in range(len(matrix)):
                moments[start + lane, entry] = matrix[entry, lane]
            for row in range(len(vector)):
                moments[start + lane, mean_start + row] = vector[row, lane]
            moments[start + lane, -WIDTH] = 1


@compiled
def _invert_factor(matrix: Floats, rank: int) -> None:
    """Replace each lane's packed matrix LL' by the inverse of L."""
    for row in range(rank):
        here = row * (row + 1) // 2
        for column in range(row + 1):
            there = column * (column + 1) // 2
            entry = rest = load(matrix, here + column)
            for inner in range(column):
                rest -= load(matrix, here + inner) * load(matrix, there + inner)
            if column < row:
                store(matrix, here + column, rest * load(matrix, there + column))
            else:
                store(matrix, here + row, 1 / sqrt(larger(rest, _LEAST_PIVOT * entry)))
    for row in range(rank):
        here = row * (row + 1) // 2
        for column in range(row):
            total = repeated(0.0)
            below = column * (column + 3) // 2
            for inner in range(column, row):
                total -= load(matrix, here + inner) * load(matrix, below)
                below += inner + 1
            store(matrix, here + column, total * load(matrix, here + row))


@compiled
def _finish(matrix: Floats, vector: Floats) -> None:
    """From the inverse factor M and the shift s: the mean M'Ms, and M'M plus its outer product."""
    rank = len(vector)
    for row in range(rank - 1, -1, -1):
        total = repeated(0.0)
        for column in range(row + 1):
            total += load(matrix, row * (row + 1) // 2 + column) * load(vector, column)
        store(vector, row, total)
    for column in range(rank):
        total = repeated(0.0)
        for row in range(column, rank):
            total += load(matrix, row * (row + 1) // 2 + column) * load(vector, row)
        store(vector, column, total)
    for row in range(rank):
        for column in range(row + 1):
            total = load(vector, row) * load(vector, column)
            here = there = row * (row + 1) // 2
            for inner in range(row, rank):
                total += load(matrix, there + row) * load(matrix, there + column)
                there += inner + 1
            store(matrix, here + column, total)
