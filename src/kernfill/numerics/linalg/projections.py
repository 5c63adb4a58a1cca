"""Chosen entries of a stack of sparse matrices A, projected on bases U of rows and V of columns.

The entries are those of AVV', UU'A and UU'AVV', with the bases cut off at each of several ranks.
Places are (3, entries): the layer, row and column of each. Results are ranks by entries. A
line is a row or a column of one layer.
"""

import numpy as np
from scipy import sparse

from kernfill.arrays import Floats, Ints
from kernfill.numerics.linalg.compiled import compiled


class Projection:
    """A has `values` at `places`. `bases` holds U, then V unless it is the same."""

    def __init__(
        self, layers: int, places: Ints, values: Floats, bases: list[Floats], ranks: list[int]
    ) -> None:
        widened = [np.pad(one, ((0, 0), (0, ranks[-1])))[:, : ranks[-1]] for one in bases]
        bases = [np.ascontiguousarray(one, dtype=np.float32) for one in widened]
        self.bases, self.ranks = (bases[0], bases[-1]), np.array(ranks)
        layer, *ends = places
        self._slots: list[Ints] = []
        self._lines: list[Floats] = []
        for near, far, basis, other in zip(
            ends, ends[::-1], self.bases, self.bases[::-1], strict=True
        ):
            # Most lines are empty, and share the first slot, of zeros.
            used = np.zeros((layers, len(basis)), dtype=bool)
            used[layer, near] = True
            slots = np.cumsum(used, dtype=np.int32).reshape(used.shape) * used
            shape = used.sum() + 1, len(other)
            self._lines.append(sparse.csr_array((values, (slots[layer, near], far)), shape) @ other)
            self._slots.append(slots)
        self._cores = np.stack(
            [
                self.bases[0][slots > 0].T @ self._lines[0][slots[slots > 0]]
                for slots in self._slots[0]
            ]
        )

    def one_sided(self, side: int, places: Ints) -> Floats:
        """Of AVV' (side 0), or of UU'A."""
        slots, far = self._slots[side][places[0], places[1 + side]], places[2 - side]
        return prefix_dots(self._lines[side], slots, self.bases[1 - side], far, self.ranks)

    def two_sided(self, places: Ints) -> Floats:
        """Of UCV', with each layer's core C = U'AV."""
        return _two_sided(*self.bases, self._cores, np.ascontiguousarray(places), self.ranks)

    def whole_lines(self, side: int, layers: Ints, ends: Ints) -> Floats:
        """Lines by far ends: the one-sided and two-sided entries, summed roughly over the ranks."""
        cores = self._cores.mT if side else self._cores
        queries = self._lines[side][self._slots[side][layers, ends]]
        for query, layer, end in zip(queries, layers, ends, strict=True):
            query += self.bases[side][end] @ cores[layer]
        queries *= sum(np.arange(queries.shape[1]) < rank for rank in self.ranks)
        return queries @ self.bases[1 - side].T


@compiled
def prefix_dots(left: Floats, left_at: Ints, right: Floats, right_at: Ints, ranks: Ints) -> Floats:
    """Ranks by pairs: the product of the first `rank` entries of a left and a right row."""
    found = np.empty((len(ranks), len(left_at)), dtype=np.float32)
    for pair in range(len(left_at)):
        total, done = np.float32(0), 0
        for cut, rank in enumerate(ranks):
            total += _dot(left[left_at[pair], done:rank], right[right_at[pair], done:rank])
            found[cut, pair], done = total, rank
    return found


@compiled
def _dot(left: Floats, right: Floats) -> np.float32:
    total = np.float32(0)
    for at in range(len(left)):
        total += left[at] * right[at]
    return total


@compiled
def _two_sided(left: Floats, right: Floats, cores: Floats, places: Ints, ranks: Ints) -> Floats:
    found = np.empty((len(ranks), places.shape[1]), dtype=np.float32)
    moved = np.empty(left.shape[1], dtype=np.float32)
    for place in range(places.shape[1]):
        core, row, column = cores[places[0, place]], left[places[1, place]], right[places[2, place]]
        moved[:] = 0
        done = 0
        for cut, rank in enumerate(ranks):
            for inner in range(done, rank):
                for outer in range(len(moved)):
                    moved[outer] += row[inner] * core[inner, outer]
            found[cut, place], done = _dot(moved[:rank], column[:rank]), rank
    return found


@compiled
def trilinear(vectors: Floats, nodes: int, places: Ints) -> Floats:
    """The score of each place under `solvers.bilinear`, whose `vectors` start with the nodes'."""
    found = np.empty(places.shape[1], dtype=np.float32)
    for place in range(len(found)):
        layer = vectors[nodes + places[0, place]]
        first, second = vectors[places[1, place]], vectors[places[2, place]]
        total = np.float32(0)
        for k in range(len(layer) // 2):
            real, imaginary = 2 * k, 2 * k + 1
            even = first[real] * second[real] + first[imaginary] * second[imaginary]
            odd = first[real] * second[imaginary] - first[imaginary] * second[real]
            total += layer[real] * even + layer[imaginary] * odd
        found[place] = total
    return found


@compiled
def sampled_products(
    weighted: tuple[Ints, Ints, Floats], matrices: Floats, rows: Ints, columns: Ints
) -> Floats:
    """Chosen entries of WM', for several sparse W of one pattern and several dense M.

    `weighted` holds where each row starts, each entry's place, and the several W by entries.
    `matrices` is the several M by columns by places. The result is pairs (W, M) by entries.
    """
    starts, places, weights = weighted
    found = np.empty((len(weights) * len(matrices), len(rows)), dtype=np.float32)
    gathered = np.empty(len(places), dtype=np.float32)
    for entry in range(len(rows)):
        first, last = starts[rows[entry]], starts[rows[entry] + 1]
        own = places[first:last]
        for other in range(len(matrices)):
            line = matrices[other, columns[entry]]
            for at in range(len(own)):
                gathered[at] = line[np.uint32(own[at])]
            for one in range(len(weights)):
                found[one * len(matrices) + other, entry] = _dot(weights[one, first:last], gathered)
    return found
