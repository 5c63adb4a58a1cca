"""Completing a wide matrix: each row from the other rows, and each column from its neighbours.

Every column is a draw from one linear kernel between the rows. So a row x is a mixture w'Y of the
completed rows Y, fitted on its seen cells o, with a weight v for each column:

    minimise  Σ_o v_o (x_o − w'Y_o)² + λ ‖w‖²,    with Σ w near 1, and w = 0 on the row itself.

That kernel cannot see what only a few columns share, such as two peaks of one compound. So each
column is also regressed on those of its most correlated columns that the row has. Fitting
alternates between completing the rows and estimating Y, v and the correlations from them.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.learners.tabular.leaves import Leaves
from kernfill.numerics.linalg.neighbours import conditionals, nearest
from kernfill.numerics.parallel import batches
from kernfill.numerics.solvers.conjugate_gradients import conjugate_gradients
from kernfill.storable import stored

_ROUNDS = 3  # with the rows alone; further ones change the error by under 0.1%
_LOCAL_ROUNDS = 2  # the second sees correlations that the gaps no longer blur
_NEIGHBOURS = 12  # a cell costs their cube, and further ones add little
_LEAST_LOCAL_ROWS = 24  # with fewer, the largest of many correlations are all chance
_CHANCE = 2.0  # how far a correlation that chance could give is shrunk
_PRIOR_CELLS = 3  # a column's noise is shrunk toward the typical one by this many cells
_LEAST_NOISE = 0.1  # of the mean noise, so that no few columns rule the kernel


@dataclass(frozen=True, eq=False)
class Guesses:
    """Of some cells, row by row."""

    by_rows: Floats
    by_columns: Floats
    by_both: Floats
    """The former, moved by the neighbours' residuals from it."""
    row_variance: Floats
    column_variance: Floats
    misfit: Floats
    """Of the cell's row: the mean square of its residuals, in units of each column's noise."""

    @property
    def locality(self) -> Floats:
        """From 0 to 1: how much better the neighbours do than the rows."""
        return self.row_variance**2 / (self.row_variance**2 + self.column_variance**2)

    @property
    def mean(self) -> Floats:
        local = (self.by_columns + self.by_both) / 2
        return self.by_rows + self.locality * (local - self.by_rows)

    @property
    def variance(self) -> Floats:
        return np.minimum(self.row_variance, self.column_variance)


@stored("wide.completion")
@dataclass(frozen=True, eq=False)
class Completion:
    rows: Floats
    """The completed rows by standardised columns, in float32."""
    seen: Bools
    noises: Floats
    """For each column, the variance that the other rows leave."""
    weights: Floats
    """v, scaled so that the kernel's diagonal is 1 on average."""
    penalty: float
    neighbours: Ints
    """Columns by k; k is 0 where there are too few rows."""
    covariances: Floats
    """As `conditionals` takes them."""
    steps: int = 5
    """Of conjugate gradients. A fixed number keeps a row's answer from depending on the others."""
    intercept: float = 10.0
    """The constant in the kernel, which holds Σ w near 1."""

    @cached_property
    def _centre(self) -> Floats:
        return self.rows.mean(axis=0, dtype=np.float64).astype(np.float32)

    @cached_property
    def _inverse(self) -> Floats:
        centred = self.rows - self._centre
        kernel = (centred * self.weights) @ centred.T + self.penalty * np.eye(len(centred))
        return np.linalg.inv(kernel + self.intercept)

    def own_rows(self, values: Floats) -> Bools:
        """Fitted rows by asked rows: whether the latter has all the former's cells, and is it."""
        known = np.where(self.seen, self.rows, 0).astype(np.float64)
        asked = np.where(np.isnan(values), 1e3, values.astype(np.float32)).astype(np.float64)
        norms = np.sum(known**2, axis=1, keepdims=True)
        return norms - 2 * known @ asked.T + self.seen @ (asked**2).T <= 1e-11 * norms

    def by_rows(self, values: Floats, own: Bools) -> Floats:
        """w'Y for `values` (rows by columns, NaN in gaps), in their precision."""
        centred, free = (self.rows - self._centre).astype(values.dtype), ~own
        weights, inverse = self.weights * ~np.isnan(values), self._inverse

        def product(mixtures: Floats) -> Floats:
            fitted = (mixtures.T.astype(values.dtype) @ centred) * weights
            constant = self.intercept * mixtures.sum(axis=0)
            return free * (centred @ fitted.T + self.penalty * mixtures + constant)

        def inverted(residuals: Floats) -> Floats:
            """The preconditioner, exact for a complete row: it leaves out the row itself."""
            solved = inverse @ residuals
            return free * (solved - inverse @ (own * solved / inverse.diagonal()[:, None]))

        pulls = centred @ (np.nan_to_num(values - self._centre) * weights).T + self.intercept
        mixtures = conjugate_gradients(
            product, free * pulls, preconditioner=inverted, tolerance=0, max_iterations=self.steps
        ).coefficients
        return mixtures.T.astype(values.dtype) @ centred + self._centre

    def guesses(self, values: Floats, wanted: Bools, own: Bools) -> Guesses:
        """Of the `wanted` gaps."""
        seen, by_rows = ~np.isnan(values), self.by_rows(values, own)
        layers = np.nan_to_num(np.array([values - self._centre, values - by_rows], np.float64))
        local, moves, left = conditionals(self.covariances, self.neighbours, seen, wanted, layers)
        misfit = (np.sum(layers[1] ** 2 / self.noises, axis=1) + 1) / (seen.sum(axis=1) + 1)
        rows, columns = np.nonzero(wanted)
        means = by_rows[wanted], self._centre[columns] + local, by_rows[wanted] + moves
        return Guesses(*means, self.noises[columns], left, misfit[rows])


def complete(values: Floats, penalty: float, searched: int) -> Completion:
    """Fit `values` (rows by columns, NaN in gaps).

    Neighbours are sought among at most `searched` columns at a time; with 0, there are none.
    """
    seen, values = ~np.isnan(values), values.astype(np.float32)
    counts, own = seen.sum(axis=0), np.eye(len(values), dtype=bool)
    rows = np.where(seen, values, np.nansum(values, axis=0) / np.maximum(counts, 1))
    model = _estimated(rows, seen, np.ones(len(counts)), penalty)
    for _ in range(_ROUNDS):
        guesses = model.by_rows(values, own)
        squares = np.sum(np.where(seen, values - guesses, 0) ** 2, axis=0)
        typical = np.median(squares / np.maximum(counts, 1))
        noises = (squares + _PRIOR_CELLS * typical) / (counts + _PRIOR_CELLS) + 1e-8
        model = _estimated(np.where(seen, values, guesses), seen, noises, penalty)
    if not searched or len(values) < _LEAST_LOCAL_ROWS:
        return model
    for _ in range(_LOCAL_ROUNDS - 1):
        rows = values.copy()
        rows[~seen] = _with_neighbours(model, searched).guesses(values, ~seen, own).mean
        model = _estimated(rows, seen, model.noises, penalty)
    return _with_neighbours(model, searched)


def _estimated(rows: Floats, seen: Bools, noises: Floats, penalty: float) -> Completion:
    rows = rows.astype(np.float32)
    weights, variances = 1 / (noises + _LEAST_NOISE * noises.mean()), rows.var(axis=0) + 1e-8
    weights = (weights / (weights @ variances + 1e-6)).astype(np.float32)
    none = np.zeros((len(noises), 0), np.int32)
    return Completion(rows, seen, noises, weights, penalty, none, variances[:, None, None])


def _with_neighbours(model: Completion, searched: int) -> Completion:
    vectors, deviations = unit_columns(model.rows)
    neighbours = nearest_columns(vectors, _NEIGHBOURS, searched)
    members = np.column_stack([neighbours, np.arange(len(vectors))])
    matrices, overlaps = np.empty((*members.shape, members.shape[1]), np.float32), []
    for block in batches(len(vectors), 1000):
        near, seen = vectors[members[block]], model.seen.T[members[block]]
        matrices[block] = near @ near.transpose(0, 2, 1)
        overlaps.append(np.sum(seen[:, :-1] & seen[:, -1:], axis=2))
    # A neighbour counts as noisier the nearer its correlation is to the largest that chance gives.
    squares, diagonal = matrices[:, -1, :-1] ** 2, np.arange(_NEIGHBOURS)
    chance = _CHANCE * np.log(len(vectors)) / np.maximum(np.vstack(overlaps) - 2, 1e-3)
    matrices[:, diagonal, diagonal] += chance * (1.01 - squares) / (squares + 1e-3)
    matrices *= deviations[members][:, :, None] * deviations[members][:, None, :]
    return replace(model, neighbours=neighbours, covariances=matrices)


def unit_columns(matrix: Floats) -> tuple[Floats, Floats]:
    """A row for each column, centred and of length 1 unless it is constant; and its deviation."""
    deviations = matrix.std(axis=0) + 1e-4
    vectors = (matrix - matrix.mean(axis=0)) / (deviations * len(matrix) ** 0.5)
    return np.ascontiguousarray(vectors.T, np.float32), deviations


def nearest_columns(vectors: Floats, count: int, searched: int) -> Ints:
    """Within the leaves of a tree, which keeps the search linear in the columns."""
    leaves, order = Leaves.of(vectors, np.ones(vectors.shape[1]), searched)
    found = np.empty((len(vectors), count), np.int32)
    for leaf in leaves.slices:
        found[order[leaf]] = order[leaf][nearest(vectors[order[leaf]], count)]
    return found
