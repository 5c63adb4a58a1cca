"""Chosen entries of a stack of sparse matrices A, projected on bases U of rows and V of columns.

The entries are those of AVV', UU'A and UU'AVV', with the bases cut off at each of several ranks.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from kernfill.arrays import Floats, Ints
from kernfill.numerics.linalg.compiled import compiled

_FEWEST_TO_KEEP = 5


@dataclass(frozen=True, eq=False)
class ProjectedLines:
    """The rows of AV. Only those of long rows of A are kept: the short ones are quick to redo."""

    matrix: sparse.csr_array
    basis: Floats
    kept: Floats
    slots: Ints
    """Each row's position in `kept`, or -1."""

    @classmethod
    def of(cls, matrix: sparse.csr_array, basis: Floats) -> "ProjectedLines":
        long = np.flatnonzero(np.diff(matrix.indptr) >= _FEWEST_TO_KEEP)
        slots = np.full(matrix.shape[0], -1, dtype=np.int32)
        slots[long] = np.arange(len(long))
        return cls(matrix, basis, matrix[long] @ basis, slots)

    def entries(self, lines: Ints, ends: Ints, ranks: Ints) -> Floats:
        """Ranks by entries: those of AVV' in the rows `lines` and the columns `ends`."""
        found = np.zeros((len(ranks), len(lines)), dtype=np.float32)
        rows = self.matrix.indptr, self.matrix.indices, self.matrix.data
        _one_sided(
            *rows, self.slots, self.kept, self.basis, lines, ends, np.append(0, ranks), found
        )
        return np.cumsum(found, axis=0, out=found)


def two_sided(left: Floats, cores: Floats, right: Floats, places: Ints, ranks: Ints) -> Floats:
    """Ranks by places (layer, row, column): entries of U C V', with each layer's core C = U'AV."""
    found = np.empty((len(ranks), places.shape[1]), dtype=np.float32)
    _two_sided(left, cores, right, np.ascontiguousarray(places), ranks, found)
    return found


def cosines(basis: Floats, first: Ints, second: Ints, ranks: Ints) -> Floats:
    """Ranks by pairs: the cosine between two rows of the basis."""
    found = np.empty((len(ranks), len(first)), dtype=np.float32)
    _cosines(basis, first, second, np.append(0, ranks), found)
    return found


@compiled
def _dot(left: Floats, right: Floats) -> float:
    total = np.float32(0)
    for at in range(len(left)):
        total += left[at] * right[at]
    return total  # type: ignore[return-value]


@compiled
def _one_sided(
    starts: Ints,
    columns: Ints,
    values: Floats,
    slots: Ints,
    kept: Floats,
    basis: Floats,
    lines: Ints,
    ends: Ints,
    cuts: Ints,
    found: Floats,
) -> None:
    for entry in range(len(lines)):
        line = lines[entry]
        for span in range(len(cuts) - 1):
            low, high = cuts[span], cuts[span + 1]
            far = basis[ends[entry], low:high]
            if slots[line] >= 0:
                found[span, entry] = _dot(kept[slots[line], low:high], far)
            else:
                for at in range(starts[line], starts[line + 1]):
                    found[span, entry] += values[at] * _dot(basis[columns[at], low:high], far)


@compiled
def _two_sided(
    left: Floats, cores: Floats, right: Floats, places: Ints, ranks: Ints, found: Floats
) -> None:
    moved = np.empty(left.shape[1], dtype=np.float32)
    for place in range(places.shape[1]):
        core, row, column = cores[places[0, place]], left[places[1, place]], right[places[2, place]]
        moved[:] = 0
        done = 0
        for cut, rank in enumerate(ranks):
            for inner in range(done, rank):
                for outer in range(len(moved)):
                    moved[outer] += row[inner] * core[inner, outer]
            found[cut, place] = _dot(moved[:rank], column[:rank])
            done = rank


@compiled
def _cosines(basis: Floats, first: Ints, second: Ints, cuts: Ints, found: Floats) -> None:
    for pair in range(len(first)):
        product, first_square, second_square = 0.0, 1e-12, 1e-12
        for span in range(len(cuts) - 1):
            one = basis[first[pair], cuts[span] : cuts[span + 1]]
            other = basis[second[pair], cuts[span] : cuts[span + 1]]
            product += _dot(one, other)
            first_square += _dot(one, one)
            second_square += _dot(other, other)
            found[span, pair] = product / np.sqrt(first_square * second_square)
