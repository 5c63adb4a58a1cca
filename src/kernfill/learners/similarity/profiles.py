"""Relational kernels: entities are alike when their observed cells are (thesis 6.8, 6.92, 6.93).

The thesis concatenates an entity's values, which is undefined for two entities that are seen in
different places. Here the values are embedded and centred, and a gap is zero.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from kernfill.arrays import Bools, Floats, Ints
from kernfill.numerics.solvers.factors import distinct_rows

_DENSE_ABOVE = 0.025  # the share of entries at which BLAS overtakes sparse products
_ENTRIES_PER_BLOCK = 4_000_000


def profiles(
    index: Ints, centred: Floats, axes: Sequence[int], entities: int, used: Bools | None = None
) -> sparse.csr_array:
    """A row an entity: for each combination of the other axes, its value there.

    Axes that share their entities are given together, and their profiles lie side by side. `used`,
    cells by axes, says which cells describe their entity on each axis; by default all do.
    """
    width = centred.shape[1]
    blocks = []
    for axis in axes:
        cells = slice(None) if used is None else used[:, axis]
        places, place_of = distinct_rows(np.delete(index[cells], axis, axis=1))
        columns = (place_of[:, None] * width + np.arange(width)).ravel()
        rows = np.repeat(index[cells, axis], width)
        shape = entities, max(len(places) * width, 1)
        amounts = centred[cells].astype(np.float32).ravel()
        blocks.append(sparse.csr_array((amounts, (rows, columns)), shape=shape))
    return sparse.hstack(blocks, format="csr")


def inner_products(rows: sparse.csr_array, chosen: Ints | None = None) -> Floats:
    """Between every profile and the chosen ones, by default all, in float32."""
    count, width = rows.shape
    others = rows if chosen is None else rows[chosen]
    products = np.zeros((count, others.shape[0]), dtype=np.float32)
    if rows.nnz < _DENSE_ABOVE * count * width:
        transposed = others.T.tocsr()
        step = max(1, _ENTRIES_PER_BLOCK // max(others.shape[0], 1))
        for start in range(0, count, step):
            products[start : start + step] = (rows[start : start + step] @ transposed).toarray()
        return products
    by_column = rows.tocsc()
    step = max(256, _ENTRIES_PER_BLOCK // max(count, 1))
    for start in range(0, width, step):
        block = by_column[:, start : start + step].toarray()
        products += block @ (block if chosen is None else block[chosen]).T
    return products


def cosines(rows: sparse.csr_array, chosen: Ints | None = None) -> Floats:
    """The normalised linear kernel. A profile of zeros resembles only itself."""
    lengths = np.sqrt(rows.power(2).sum(axis=1))
    reciprocal = np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > 0)
    columns = np.arange(len(lengths)) if chosen is None else chosen
    matrix = inner_products(rows, chosen)
    matrix *= reciprocal[:, None]
    matrix *= reciprocal[columns]
    matrix[columns, np.arange(len(columns))] = 1
    return matrix


def sharpened(cosines: Floats, sharpness: float) -> Floats:
    """(exp(s cos) − 1) / (exp(s) − 1), in place: the cosine itself at s = 0, then ever narrower.

    Its power series has no negative term, so it is still a kernel.
    """
    if sharpness:
        cosines *= sharpness
        np.expm1(cosines, out=cosines)
        cosines /= np.expm1(sharpness)
    return cosines


def through_neighbours(cosines: Floats, neighbours: Bools, hops: int) -> Floats:
    """The normalised power of the cosines, for an even number of `hops` by way of `neighbours`.

    Sparse profiles seldom overlap, but those of similar entities overlap the same third ones.
    """
    reached = cosines[:, neighbours]
    for _ in range(hops // 2 - 1):
        reached = reached @ cosines[np.ix_(neighbours, neighbours)]
    lengths = np.linalg.norm(reached, axis=1, keepdims=True)
    reached /= np.where(lengths > 0, lengths, 1)
    matrix: Floats = reached @ reached.T
    np.fill_diagonal(matrix, 1)
    return matrix
