"""The Q of relational MMR (thesis 6.20, Remark 85), for `solve_box`.

    Q[i, j] = k₁(a₁ᵢ, a₁ⱼ) ⋯ kₙ(aₙᵢ, aₙⱼ) ⟨ψ(xᵢ), ψ(xⱼ)⟩

Call the entities of one axis rows, and the distinct combinations of the others columns. For a row,
all cells are first summed into a vector a column, weighted by the row kernel; each of its cells
then needs one pass over these sums. A product costs cells × (rows + columns), not cells².
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.numerics.linalg.compiled import compiled
from kernfill.numerics.solvers.factors import Factors, Groups, Vectors, distinct_rows, row_offsets

_Layout = tuple[Floats, Ints, Ints, Factors]
"""What the compiled loops need: the row kernel, each cell's row and column, and the columns."""


@dataclass(frozen=True, eq=False)
class RelationalQuadratic:
    kernels: Sequence[Floats]
    row_axis: int
    row_of: Ints
    column_of: Ints
    rows: Groups
    columns: Factors
    values: Vectors

    @classmethod
    def of(cls, kernels: Sequence[Floats], index: Ints, values: Vectors) -> "RelationalQuadratic":
        """A kernel may have more rows than columns: those entities can only be asked about."""
        kernels = [np.ascontiguousarray(kernel, dtype=np.float32) for kernel in kernels]
        splits = [distinct_rows(np.delete(index, axis, axis=1)) for axis in range(len(kernels))]
        # Summing the cells is a scatter, about four times as slow as a pass over the sums.
        axis = min(range(len(kernels)), key=lambda at: 4 * len(kernels[at]) + len(splits[at][0]))
        columns, column_of = splits[axis]
        row_of = index[:, axis].astype(np.int64)
        rows = Groups.of(row_of, len(kernels[axis]))
        others = Factors.of(kernels[:axis] + kernels[axis + 1 :], columns)
        return cls(kernels, axis, row_of, column_of, rows, others, values)

    def __len__(self) -> int:
        return len(self.row_of)

    def absolute(self) -> "RelationalQuadratic":
        """The same with every entity kernel replaced by its absolute value."""
        kernels = [np.abs(kernel) for kernel in self.kernels]
        return replace(self, kernels=kernels, columns=self.columns.absolute())

    def diagonal(self) -> Floats:
        row_part = self.kernels[self.row_axis].diagonal()[self.row_of]
        return row_part * self.columns.diagonal()[self.column_of] * self.values.squared_norms()

    def times(self, vector: Floats) -> Floats:
        wanted = self.values.bounds, self.values.coordinates
        sums = _votes(self._layout, self.values, vector, self.rows, self.column_of, wanted)
        return self.values.totals(sums * self.values.amounts)

    def sweep(
        self, coefficients: Floats, gradient: Floats, penalty: Floats, random: np.random.Generator
    ) -> None:
        movable = np.where(gradient > 0, coefficients > 0, coefficients < penalty)
        cells = random.permutation(np.flatnonzero(movable))
        count = len(self.rows.bounds) - 1
        turns = Groups.of(random.permutation(count)[self.row_of[cells]], count)
        turns = Groups(turns.bounds, cells[turns.members])
        state = coefficients, gradient, penalty
        gradient += self.times(_sweep(self._layout, self.values, turns, self.diagonal(), state))

    def votes(self, coefficients: Floats, ballots: Vectors, queries: Ints) -> Floats:
        """For each queried cell, Σ αⱼ k(cell, j) ballotⱼ: the sum of 6.22, for any ballot."""
        axis, count, length = self.row_axis, len(queries), ballots.length
        others = [kernel for at, kernel in enumerate(self.kernels) if at != axis]
        columns = self.columns._replace(rows=row_offsets(others, np.delete(queries, axis, axis=1)))
        layout = self.kernels[axis], self.row_of, self.column_of, columns
        asked = Groups.of(queries[:, axis], len(self.kernels[axis]))
        wanted = np.arange(count + 1) * length, np.tile(np.arange(length, dtype=np.int32), count)
        sums = _votes(layout, ballots, coefficients, asked, np.arange(count), wanted)
        return sums.reshape(count, length)

    @property
    def _layout(self) -> _Layout:
        return self.kernels[self.row_axis], self.row_of, self.column_of, self.columns


@compiled
def _sum_cells(
    sums: Floats, layout: _Layout, row: int, values: Vectors, cells: Ints, weights: Floats
) -> None:
    sums.fill(0.0)
    similarity, row_of, column_of = layout[0][row], layout[1], layout[2]
    bounds, coordinates, amounts, _ = values
    for cell in cells:
        weight = similarity[row_of[cell]] * weights[cell]
        column = np.uint64(column_of[cell])
        for at in range(np.uint64(bounds[cell]), np.uint64(bounds[cell + 1])):
            sums[np.uint32(coordinates[at]), column] += weight * amounts[at]


@compiled
def _look_up(similarity: Floats, factors: Factors, which: int) -> None:
    entries, offsets, columns = factors
    similarity.fill(1.0)
    for factor in range(len(columns)):
        row = entries[offsets[factor, which] :]
        for column in range(len(similarity)):
            similarity[column] *= row[np.uint64(columns[factor, column])]


@compiled
def _dot(sums: Floats, coordinate: np.int32, similarity: Floats) -> float:
    total = 0.0
    for column in range(len(similarity)):
        total += sums[coordinate, column] * similarity[column]
    return total


@compiled
def _sweep(
    layout: _Layout, values: Vectors, turns: Groups, diagonal: Floats, state: tuple[Floats, ...]
) -> Floats:
    """The gradient stays that of the start, and the sums hold only what has changed since."""
    kernel, row_of, column_of, factors = layout
    coefficients, gradient, penalty = state
    similarity = np.empty(factors.columns.shape[1])
    sums = np.empty((values.length, len(similarity)))
    changes = np.zeros(len(coefficients))
    changed = np.empty(len(coefficients), dtype=np.int64)
    count = 0
    for turn in range(len(turns.bounds) - 1):
        cells = turns.members[turns.bounds[turn] : turns.bounds[turn + 1]]
        if len(cells) == 0:
            continue
        row = row_of[cells[0]]
        _sum_cells(sums, layout, row, values, changed[:count], changes)
        for cell in cells:
            _look_up(similarity, factors, column_of[cell])
            slope = gradient[cell]
            for at in range(values.bounds[cell], values.bounds[cell + 1]):
                slope += values.amounts[at] * _dot(sums, values.coordinates[at], similarity)
            target = coefficients[cell] - slope / max(diagonal[cell], 1e-100)
            moved = min(max(target, 0.0), penalty[cell])
            if moved != coefficients[cell]:
                changes[cell] = moved - coefficients[cell]
                coefficients[cell] = moved
                changed[count] = cell
                count += 1
                weight = kernel[row, row] * changes[cell]
                for at in range(values.bounds[cell], values.bounds[cell + 1]):
                    sums[values.coordinates[at], column_of[cell]] += weight * values.amounts[at]
    return changes


@compiled
def _votes(
    layout: _Layout,
    ballots: Vectors,
    coefficients: Floats,
    asked: Groups,
    column_of: Ints,
    wanted: tuple[Ints, Ints],
) -> Floats:
    """`asked` groups the queries by row. `wanted` are their coordinates, laid out as `Vectors`."""
    factors, (bounds, coordinates) = layout[3], wanted
    similarity = np.empty(factors.columns.shape[1])
    sums = np.empty((ballots.length, len(similarity)))
    support = np.nonzero(coefficients)[0]
    votes = np.zeros(len(coordinates))
    for row in range(len(asked.bounds) - 1):
        queries = asked.members[asked.bounds[row] : asked.bounds[row + 1]]
        if len(queries) and len(support):
            _sum_cells(sums, layout, row, ballots, support, coefficients)
            for query in queries:
                _look_up(similarity, factors, column_of[query])
                for at in range(bounds[query], bounds[query + 1]):
                    votes[at] = _dot(sums, coordinates[at], similarity)
    return votes
