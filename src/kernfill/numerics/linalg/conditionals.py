"""Rows of a centred Gaussian with gaps: each cell given the other observed cells of its row.

A row with few gaps inverts the precision between its gaps, and one with many the covariance between
its observed cells. The two are dual, so one loop serves both, at the cost of the smaller side.
"""

import numpy as np

from kernfill.arrays import Bools, Floats
from kernfill.numerics.linalg.compiled import compiled

_LEAST_VARIANCE = 1e-6
"""Keeps equal columns invertible. Values are taken to be of about unit size."""


def leave_one_out(covariance: Floats, values: Floats) -> tuple[Floats, Floats]:
    """The mean and variance of each cell of `values` (rows, columns), NaN in gaps."""
    seen, known, full = _split(values)
    precision = np.linalg.inv(covariance)
    mean, variance = np.empty((2, *values.shape))

    rows, own = known[full], seen[full]
    solved, inverse, explained, _ = _solve(precision, ~own, -rows @ precision, True)
    left = np.where(own, 1 / np.maximum(precision.diagonal() - explained, 1e-12), inverse)
    mean[full] = np.where(own, rows - (rows + solved) @ precision * left, solved)
    variance[full] = left

    rows, own = known[~full], seen[~full]
    solved, inverse, explained, _ = _solve(covariance, own, rows, True)
    left = np.where(own, 1 / np.maximum(inverse, 1e-12), covariance.diagonal() - explained)
    mean[~full] = np.where(own, rows - solved * left, solved @ covariance)
    variance[~full] = left
    return mean, np.maximum(variance, _LEAST_VARIANCE)


def likeliest_covariance(values: Floats, iterations: int, target: Floats | None = None) -> Floats:
    """By expectation-maximisation from pairwise moments. `values` is rows by columns, NaN in gaps.

    Each column gets a ridge in proportion to what the others leave unexplained of it, so that
    near copies stay near copies. With few rows, the correlations shrink towards `target`.
    """
    seen, known, full = _split(values)
    columns, counts = values.shape[1], seen.sum(axis=0) + 1.0
    variances = (np.sum(known**2, axis=0) + 1e-3) / counts + _LEAST_VARIANCE
    scales = np.sqrt(np.outer(variances, variances))
    marks = seen.astype(np.float64)
    pairs = marks.T @ marks
    spread = (known**2).T @ marks
    pairwise = known.T @ known / (np.sqrt(spread * spread.T) + 1e-12) * pairs / (pairs + 2)
    np.fill_diagonal(pairwise, 1)
    roots, vectors = np.linalg.eigh(pairwise)
    covariance: Floats = (vectors * np.maximum(roots, max(1e-3, -roots[0]))) @ vectors.T * scales
    scarcity = np.minimum(seen.sum() / max(seen.any(axis=1).sum(), 1) / counts, 1)
    kept = np.sqrt(1 / (1 + 4 * scarcity**2 if target is None else 1 + 2 * scarcity))
    kept = np.outer(kept, kept)
    prior = scales * (np.eye(columns) if target is None else target)
    for _ in range(iterations):
        precision = np.linalg.inv(covariance)
        solved, _, _, doubt = _solve(precision, ~seen[full], -known[full] @ precision, False)
        duals, _, _, inverses = _solve(covariance, seen[~full], known[~full], False)
        completed = np.vstack([known[full] + solved, duals @ covariance])
        doubt += len(duals) * covariance - covariance @ inverses @ covariance
        scatter = (completed.T @ completed + (doubt + doubt.T) / 2) / len(values)
        lost = np.sqrt(1 - kept.diagonal())
        covariance = kept * scatter + np.outer(lost, lost) * prior
        covariance += np.diag(scarcity / precision.diagonal() + _LEAST_VARIANCE)
    return covariance


def _split(values: Floats) -> tuple[Bools, Floats, Bools]:
    """The observed cells, the values with zero in the gaps, and the mostly observed rows."""
    values = np.ascontiguousarray(values, dtype=np.float64)
    seen = ~np.isnan(values)
    return seen, np.where(seen, values, 0.0), 2 * seen.sum(axis=1) > seen.shape[1]


@compiled
def _solve(
    matrix: Floats, chosen: Bools, right: Floats, explain: bool
) -> tuple[Floats, Floats, Floats, Floats]:
    """For each row, with A the block of `matrix` between its `chosen` columns c.

    Returns A⁻¹ right[c] and the diagonal of A⁻¹, both zero outside c; if `explain`, the diagonal
    of matrix[:, c] A⁻¹ matrix[c, :]; otherwise the sum of the A⁻¹ over the rows.
    """
    rows, width = chosen.shape
    solved, diagonal = np.zeros((rows, width)), np.zeros((rows, width))
    explained, total = np.zeros((rows, width)), np.zeros((width, width))
    members, work = np.empty(width, np.intp), np.empty(width)
    # The inverse of A's Cholesky factor grows by one row a member.
    factor, line = np.zeros((width, width)), np.empty(width)
    for row in range(rows):
        size = 0
        for column in range(width):
            if chosen[row, column]:
                members[size] = column
                size += 1
        for i in range(size):
            pivot = matrix[members[i], members[i]]
            for j in range(i):
                work[j], line[j] = matrix[members[i], members[j]], 0.0
            for j in range(i):
                along = 0.0
                for k in range(j + 1):
                    along += factor[j, k] * work[k]
                pivot -= along * along
                for k in range(j + 1):
                    line[k] -= along * factor[j, k]
            line[i] = 1.0
            scale, white = 1 / np.sqrt(max(pivot, 1e-12)), 0.0
            for j in range(i + 1):
                factor[i, j] = line[j] * scale
                white += factor[i, j] * right[row, members[j]]
            for j in range(i + 1):
                solved[row, members[j]] += factor[i, j] * white
                diagonal[row, members[j]] += factor[i, j] ** 2
            if explain:
                for k in range(width):
                    work[k] = 0.0
                for j in range(i + 1):
                    weight, member = factor[i, j], members[j]
                    for k in range(width):
                        work[k] += weight * matrix[member, k]
                for k in range(width):
                    explained[row, k] += work[k] * work[k]
        if not explain:
            for j in range(size):
                for k in range(j + 1):
                    work[k] = 0.0
                for i in range(j, size):
                    weight = factor[i, j]
                    for k in range(j + 1):
                        work[k] += weight * factor[i, k]
                for k in range(j):
                    total[members[j], members[k]] += work[k]
                    total[members[k], members[j]] += work[k]
                total[members[j], members[j]] += work[j]
    return solved, diagonal, explained, total
