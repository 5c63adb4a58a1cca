"""Each column's most correlated columns, and its Gaussian conditional on those that a row has."""

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.numerics.linalg.compiled import compiled
from kernfill.numerics.parallel import batches

_ENTRIES_AT_ONCE = 2_000_000


def nearest(vectors: Floats, count: int) -> Ints:
    """For each of the unit `vectors` (a row each), the others of largest absolute product."""
    found = np.zeros((len(vectors), count), np.int32)
    for block in batches(len(vectors), _ENTRIES_AT_ONCE // len(vectors)):
        _largest(vectors[block] @ vectors.T, block.start, found[block])
    return found


def conditionals(
    matrices: Floats, neighbours: Ints, seen: Bools, wanted: Bools, values: Floats
) -> Floats:
    """Regress each `wanted` cell (rows by columns) on those of its neighbours that are `seen`.

    `matrices` is columns by k + 1 by k + 1: the covariance of the neighbours and, last, the column.
    The slopes are applied to each layer of `values` (layers by rows by columns). The result is
    (layers + 1) by wanted cells, row by row; its last layer is the variance left unexplained.
    """
    result = np.empty((len(values) + 1, np.count_nonzero(wanted)))
    _condition(matrices, neighbours, seen, np.argwhere(wanted), values, result)
    return result


@compiled
def _largest(products: Floats, first: int, found: Ints) -> None:
    last = found.shape[1] - 1
    for row in range(len(products)):
        best = np.full(last + 1, -1.0, np.float32)
        for other in range(products.shape[1]):
            size = abs(products[row, other])
            if size > best[last] and other != first + row:
                at = last
                while at > 0 and size > best[at - 1]:
                    best[at], found[row, at] = best[at - 1], found[row, at - 1]
                    at -= 1
                best[at], found[row, at] = size, other


@compiled
def _condition(
    matrices: Floats, neighbours: Ints, seen: Bools, cells: Ints, values: Floats, result: Floats
) -> None:
    """With the Cholesky factor L, the last row of L times L⁻¹ x is the conditional mean."""
    size = neighbours.shape[1]
    kept = np.empty(size + 1, np.int64)
    root, solved = np.empty((size + 1, size + 1)), np.empty(size)
    for cell in range(len(cells)):
        row, column, count = cells[cell, 0], cells[cell, 1], 0
        for at in range(size):
            if seen[row, neighbours[column, at]]:
                kept[count] = at
                count += 1
        kept[count] = size
        for one in range(count + 1):
            for other in range(one + 1):
                entry = np.float64(matrices[column, kept[one], kept[other]])
                for inner in range(other):
                    entry -= root[one, inner] * root[other, inner]
                if other < one:
                    root[one, other] = entry * root[other, other]
                else:
                    root[one, one] = 1 / np.sqrt(max(entry, 1e-8))  # kept as its reciprocal
        result[-1, cell] = root[count, count] ** -2
        for layer in range(len(values)):
            mean = 0.0
            for one in range(count):
                entry = values[layer, row, neighbours[column, kept[one]]]
                for inner in range(one):
                    entry -= root[one, inner] * solved[inner]
                solved[one] = entry * root[one, one]
                mean += root[count, one] * solved[one]
            result[layer, cell] = mean
