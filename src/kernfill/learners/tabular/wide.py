"""Tables too wide to model at once: panels of related columns, and a linear kernel over them all.

The linear kernel is cut to low rank, x_ij = z_i · w_j + noise_j, and fitted by variational Bayes
(Ilin and Raiko, 2010), which shrinks away the dimensions that the table does not need.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.learners.tabular.workload import PANEL_COLUMNS
from kernfill.numerics.linalg.subspace import leading_factor
from kernfill.storable import stored

_OWN_COLUMNS = 40  # of a panel: the rest of its columns overlap with other panels
_SAMPLE_ROWS = 2000  # more rows barely change the loadings
_MOST_RANK = 24  # the cost grows as its square
_ITERATIONS = 30  # enough once the scores are whitened in each
_LEAST_NOISE = 1e-7
_SCORED_AT_ONCE = 2048


def panels(signals: Floats) -> list[tuple[Ints, Ints]]:
    """Each panel's own columns, and as further inputs the columns most correlated with those."""
    from scipy.cluster.hierarchy import leaves_list, linkage
    from scipy.spatial.distance import squareform

    sample = np.nan_to_num(signals[:_SAMPLE_ROWS]).astype(np.float32)
    sample /= np.linalg.norm(sample, axis=0) + 1e-6
    likeness = np.abs(sample.T @ sample)
    order = leaves_list(linkage(np.maximum(squareform(1 - likeness, checks=False), 0), "average"))
    found: list[tuple[Ints, Ints]] = []
    for own in np.array_split(order, -(-len(order) // _OWN_COLUMNS)):
        closest = likeness[own].max(axis=0)
        closest[own] = -1
        found.append((own, np.argsort(-closest, kind="stable")[: PANEL_COLUMNS - len(own)]))
    return found


@stored("table.loadings")
@dataclass(frozen=True, eq=False)
class Loadings:
    means: Floats
    """Columns by the rank, and then the column's offset."""
    moments: Floats
    """For each column, E[ww']."""
    noises: Floats

    def _posterior(self, signals: Floats) -> tuple[Floats, Floats]:
        """Each row's mean, with a last coordinate of 1, and covariance."""
        rank = self.means.shape[1] - 1
        precisions = ~np.isnan(signals) / self.noises
        sums = (precisions @ self.moments.reshape(len(self.means), -1)).reshape(
            -1, rank + 1, rank + 1
        )
        covariances = np.zeros_like(sums)
        covariances[:, :-1, :-1] = np.linalg.inv(sums[:, :-1, :-1] + np.eye(rank))
        pulls = (np.nan_to_num(signals) * precisions) @ self.means - sums[:, -1]
        scores = (covariances @ pulls[:, :, None])[:, :, 0]
        scores[:, -1] = 1
        return scores, covariances

    def predict(self, signals: Floats) -> Floats:
        return self._posterior(signals)[0] @ self.means.T

    def _left_out(self, signals: Floats, leverages: Floats | float) -> Floats:
        """Each cell as if neither its row's score nor its column's loading had seen it."""
        scores, covariances = self._posterior(signals)
        outers = _outers(self.means).reshape(len(self.means), -1)
        in_row = covariances.reshape(len(scores), -1) @ outers.T / self.noises
        kept = np.maximum((1 - in_row) * (1 - leverages), 0.02)
        return signals - (signals - scores @ self.means.T) / kept


@dataclass(frozen=True, eq=False)
class OutOfFold:
    """The linear kernel's guesses at the seen cells of the fit."""

    signals: Floats
    alone: Floats
    """With only the cell itself hidden."""
    order: Ints
    """The table's columns in the order of the two above."""

    @cached_property
    def _halves(self) -> list[Loadings]:
        """Without the even rows, and without the odd. Loadings remember a row's hidden cells."""
        return [fit_loadings(self.signals[first::2][:_SAMPLE_ROWS])[0] for first in (1, 0)]

    def guesses(self, column: int, hidden: Bools) -> Floats:
        """For each row, at a column of the table, with the row's `hidden` cells blank as well."""
        (place,) = np.flatnonzero(self.order == column)
        guesses, varied = self.alone[:, place].copy(), np.flatnonzero(hidden.any(axis=1))
        for half in (0, 1):
            own = varied[varied % 2 == half]
            for first in range(0, len(own), _SCORED_AT_ONCE):
                rows = own[first : first + _SCORED_AT_ONCE]
                signals = np.where(hidden[np.ix_(rows, self.order)], np.nan, self.signals[rows])
                signals[:, place] = np.nan
                guesses[rows] = self._halves[half].predict(signals)[:, place]
        return guesses


def fit_loadings(signals: Floats) -> tuple[Loadings, Floats]:
    """From standardised columns with gaps, in random order of rows; and each seen cell left out."""
    sample = signals[:_SAMPLE_ROWS]
    seen, values = (~np.isnan(sample)).astype(np.float64), np.nan_to_num(sample)
    counts, columns = seen.sum(axis=0), sample.shape[1]
    most = int(np.clip(np.median(counts) // 3, 1, _MOST_RANK))
    start = leading_factor(lambda block: values.T @ (values @ block) / len(values), columns, most)
    means = np.column_stack([start, np.zeros(columns)])
    loadings = Loadings(means, _outers(means), np.full(columns, 0.5))
    for _ in range(_ITERATIONS):
        scores, covariances = loadings._posterior(sample)
        scores, seconds, turn = _whitened(scores, _outers(scores) + covariances, loadings)
        sizes = np.einsum("ka,ab,kb->k", turn, loadings.moments.mean(axis=0), turn) + 1e-12
        sizes[-1] = 1
        sums = (seen.T @ seconds.reshape(len(sample), -1)).reshape(loadings.moments.shape)
        noises, pulls = loadings.noises, values.T @ scores
        variances = np.linalg.inv(sums / noises[:, None, None] + np.diag(1 / sizes))
        means = (variances @ (pulls / noises[:, None])[:, :, None])[:, :, 0]
        moments = _outers(means) + variances
        squares = (values**2).sum(axis=0) - 2 * (pulls * means).sum(axis=1)
        squares = np.maximum(squares + (sums * moments).sum(axis=(1, 2)), 0)
        typical = np.median(squares / np.maximum(counts, 1))
        leverages = (
            _outers(scores).reshape(len(sample), -1) @ variances.reshape(columns, -1).T / noises
        )
        loadings = Loadings(means, moments, (squares + 3 * typical) / (counts + 3) + _LEAST_NOISE)
    left_out = [loadings._left_out(sample, leverages)]
    for first in range(_SAMPLE_ROWS, len(signals), _SCORED_AT_ONCE):
        left_out.append(loadings._left_out(signals[first : first + _SCORED_AT_ONCE], 0.0))
    return loadings, np.vstack(left_out)


def _outers(vectors: Floats) -> Floats:
    return vectors[:, :, None] * vectors[:, None, :]


def _whitened(scores: Floats, seconds: Floats, loadings: Loadings) -> tuple[Floats, Floats, Floats]:
    """Scores of mean 0 and unit covariance, on axes that make the loadings orthogonal.

    This changes no prediction, but the updates alone would take hundreds of rounds to get there.
    Also returns the matrix that turns a loading to the new axes.
    """
    centre = scores[:, :-1].mean(axis=0)
    root = np.linalg.cholesky(seconds.mean(axis=0)[:-1, :-1] - np.outer(centre, centre))
    axes = np.linalg.eigh(root.T @ loadings.moments.mean(axis=0)[:-1, :-1] @ root)[1]
    back = np.eye(scores.shape[1])
    back[:-1, :-1], back[:-1, -1] = root @ axes, centre
    forth = np.linalg.inv(back)
    return scores @ forth.T, forth @ seconds @ forth.T, back.T
