"""The pieces from which the margin learners' Q is looked up, so that it is never formed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from kernfill.arrays import Floats, Ints


class Factors(NamedTuple):
    """A product of entity kernels, between cells: k(i, j) = Π entries[rows[f, i] + columns[f, j]].

    Compiled loops cannot take a varying number of matrices, so these lie end to end in `entries`.
    """

    entries: Floats
    rows: Ints
    columns: Ints

    @classmethod
    def of(cls, kernels: Sequence[Floats], index: Ints) -> "Factors":
        """`index` has a row a cell, and for each kernel the cell's entity."""
        flat = [np.asarray(kernel, dtype=np.float32).ravel() for kernel in kernels]
        entries = flat[0] if len(flat) == 1 else np.concatenate(flat)
        columns = np.ascontiguousarray(index.T, dtype=np.int64)
        return cls(entries, row_offsets(kernels, index), columns)

    def subset(self, cells: Ints) -> "Factors":
        return Factors(self.entries, self.rows.take(cells, 1), self.columns.take(cells, 1))

    def absolute(self) -> "Factors":
        return self._replace(entries=np.abs(self.entries))

    def diagonal(self) -> Floats:
        return self.entries[self.rows + self.columns].prod(axis=0, dtype=np.float64)


def row_offsets(kernels: Sequence[Floats], index: Ints) -> Ints:
    """Where each cell's row of each kernel begins, once the kernels lie end to end."""
    starts = np.cumsum([0, *(kernel.size for kernel in kernels[:-1])])
    widths = np.array([kernel.shape[1] for kernel in kernels])
    return np.ascontiguousarray((starts + widths * index).T, dtype=np.int64)


class Vectors(NamedTuple):
    """A sparse vector for each cell, in the one layout that the loops are compiled for."""

    bounds: Ints
    coordinates: Ints
    amounts: Floats
    length: int

    @classmethod
    def of(cls, matrix: Floats | sparse.csr_array) -> "Vectors":
        rows = sparse.csr_array(matrix)
        bounds, coordinates = rows.indptr.astype(np.int64), rows.indices.astype(np.int32)
        return cls(bounds, coordinates, rows.data.astype(np.float32), int(rows.shape[1]))

    def subset(self, cells: Ints) -> "Vectors":
        shape = len(self.bounds) - 1, self.length
        rows = sparse.csr_array((self.amounts, self.coordinates, self.bounds), shape=shape)
        return Vectors.of(rows[cells])

    def totals(self, entries: Floats) -> Floats:
        """Sum an entry for each of `amounts`, cell by cell."""
        count = len(self.bounds) - 1
        owners = np.repeat(np.arange(count), np.diff(self.bounds))
        return np.bincount(owners, entries, count).astype(np.float64)

    def squared_norms(self) -> Floats:
        return self.totals(np.square(self.amounts, dtype=np.float64))


class Groups(NamedTuple):
    """A partition of the cells: group g is `members[bounds[g] : bounds[g + 1]]`."""

    bounds: Ints
    members: Ints

    @classmethod
    def of(cls, labels: Ints, count: int) -> "Groups":
        bounds = np.concatenate([[0], np.cumsum(np.bincount(labels, minlength=count))])
        return cls(bounds, np.argsort(labels, kind="stable"))


def distinct_rows(index: Ints) -> tuple[Ints, Ints]:
    """The distinct rows of an index, and the position of each row among them."""
    positions = np.zeros(len(index), dtype=np.int64)
    first = positions[:0]
    for column in index.T:
        keys = positions * (int(column.max(initial=0)) + 1) + column
        _, first, positions = np.unique(keys, return_index=True, return_inverse=True)
    return index[first], positions
