"""Sets of columns that are linearly dependent up to their rounding, in a table with gaps.

Few rows may be complete, so the covariance is estimated by expectation-maximisation. It only ranks
the columns that might explain each other; a set is then tried on the rows that have all of it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernfill.arrays import Bools, Floats, Ints

_ROWS = 300
_STEPS = 12
_RIDGE = 1e-7
_MOST_TERMS = 24
_UNEXPLAINED = 0.15
"""A column with more of its variance left is not tried. Gaps keep even an exact one above 0."""
_SPARE_ROWS = 6
_WITHIN_ROUNDING = 0.8
"""The root mean square of misses, in half steps. Rounding alone gives 0.58."""


@dataclass(frozen=True, eq=False)
class Terms:
    values: Floats
    """Rows by terms, NaN in gaps."""
    rounding: Floats
    """In the same shape: how far each may be from the quantity that it records. Positive."""

    @cached_property
    def _present(self) -> Bools:
        return ~np.isnan(self.values)

    def complete(self, terms: Ints) -> "Terms":
        rows = np.flatnonzero(self._present[:, terms].all(axis=1))[:_ROWS]
        return Terms(self.values[np.ix_(rows, terms)], self.rounding[np.ix_(rows, terms)])

    def regress(self, fixed: Floats) -> tuple[Floats, Floats, float]:
        """Weights for all terms but the first, and a constant, that give the first.

        Those that are not NaN in `fixed` stay so. Returns the weights, their standard errors, and
        the root mean square of the misses over what rounding allows.
        """
        design = np.column_stack([self.values[:, 1:], np.ones(len(self.values))])
        free, weights, errors = np.isnan(fixed), np.nan_to_num(fixed), np.zeros(len(fixed))
        target, sizes = self.values[:, 0] - design @ weights, np.abs(design[:, free]).max(axis=0)
        for _ in range(2):
            reach = np.linalg.norm(self.rounding * np.append(1, weights[:-1]), axis=1)
            # Rows are weighted by their rounding, but never so unequally that a few decide alone.
            scale = np.maximum(reach, np.median(reach))
            if not np.all((scale > 1e-200) & (scale < 1e200)):
                return weights, errors, np.inf
            if free.any():
                inverse = np.linalg.pinv(design[:, free] / (sizes + 1e-300) / scale[:, None], 1e-12)
                weights[free] = inverse @ (target / scale) / (sizes + 1e-300)
        misses = target - design[:, free] @ weights[free]
        if free.any():
            noise = np.sqrt(np.sum((misses / scale) ** 2) / max(len(misses) - free.sum(), 1))
            errors[free] = noise * np.linalg.norm(inverse, axis=1) / (sizes + 1e-300)
        reach = np.linalg.norm(self.rounding * np.append(1, weights[:-1]), axis=1)
        return weights, errors, float(np.sqrt(np.mean((misses / reach) ** 2)))

    def dependent_sets(self) -> Iterator[Ints]:
        """Each is minimal: no term can be left out."""
        fullest = np.argsort(-self._present.sum(axis=1), kind="stable")[:_ROWS]
        found: list[set[int]] = []
        for ranked, left in _ranked(_correlations(self.values[fullest])):
            rows = np.logical_and.accumulate(self._present[:, ranked], axis=1).sum(axis=0)
            most = int(np.sum(rows >= np.arange(len(ranked)) + _SPARE_ROWS))
            # The steepest fall in what is left marks the term that completes a formula.
            falls = left[1:most] / left[: max(most - 1, 0)]
            for size in dict.fromkeys([int(np.argmin(falls)) + 2, most] if most > 1 else []):
                if left[size - 1] > _UNEXPLAINED or set(ranked[:size].tolist()) in found:
                    break
                if (terms := self._pruned(ranked[:size])) is not None:
                    if set(terms.tolist()) not in found:
                        found.append(set(terms.tolist()))
                        yield np.sort(terms)
                    break

    def _pruned(self, terms: Ints) -> Ints | None:
        """Backward elimination, while the first term is still given by the others."""
        kept = None
        while len(terms) > 1:
            weights, errors, miss = self.complete(terms).regress(np.full(len(terms), np.nan))
            if not miss <= _WITHIN_ROUNDING:
                break
            kept = terms
            terms = np.delete(terms, 1 + np.argmin(np.abs(weights / (errors + 1e-300))[:-1]))
        return kept


def _correlations(values: Floats) -> Floats:
    gaps = np.isnan(values)
    rows, size = values.shape
    seen = np.maximum((~gaps).sum(axis=0), 1)
    table = np.nan_to_num(values - np.nansum(values, axis=0) / seen)
    table /= np.abs(table).max(axis=0) + 1e-300
    table /= np.sqrt(np.sum(table**2, axis=0) / seen) + 1e-300
    # Each row's gaps, padded with further columns that are independent of all.
    most = int(gaps.sum(axis=1).max())
    hidden = np.argsort(~gaps, axis=1, kind="stable")[:, :most]
    hidden = np.where(np.take_along_axis(gaps, hidden, 1), hidden, size + np.arange(most))
    blocks = hidden[:, :, None] * (size + most) + hidden[:, None, :]
    table, precision = np.column_stack([table, np.zeros((rows, most))]), np.eye(size + most)
    covariance = table[:, :size].T @ table[:, :size] / rows + np.diag(gaps.mean(axis=0))
    for _ in range(_STEPS if most else 0):
        precision[:size, :size] = np.linalg.inv(covariance + _RIDGE * np.eye(size))
        doubts = np.linalg.inv(precision.ravel()[blocks])
        pulls = np.take_along_axis(table @ precision, hidden, 1)
        table[np.arange(rows)[:, None], hidden] -= np.einsum("rij,rj->ri", doubts, pulls)
        table -= table.mean(axis=0)
        spread = np.bincount(blocks.ravel(), doubts.ravel(), precision.size).reshape(
            precision.shape
        )
        covariance = (table.T @ table + spread)[:size, :size] / rows
    deviations = np.sqrt(np.diag(covariance)) + 1e-150
    correlations: Floats = covariance / np.outer(deviations, deviations)
    return correlations


def _ranked(correlations: Floats) -> Iterator[tuple[Ints, Floats]]:
    """Forward selection for each term: itself and those that explain it, and the variance left."""
    size = len(correlations)
    own, steps = np.arange(size), min(size, _MOST_TERMS + 1)
    ranked, left = np.tile(own[:, None], steps), np.ones((size, steps))
    with_target, variances = correlations.copy(), np.tile(np.diag(correlations), (size, 1))
    factors, used = np.zeros((size, steps, size)), np.eye(size, dtype=bool)
    for step in range(1, steps):
        gains = np.where(used, -1, with_target**2 / np.maximum(variances, _RIDGE))
        best = ranked[:, step] = gains.argmax(axis=1)
        column = correlations[best] - np.einsum("ts,tsj->tj", factors[own, :, best], factors)
        column /= np.sqrt(np.maximum(variances[own, best], _RIDGE))[:, None]
        factors[:, step], used[own, best] = column, True
        with_target -= column[own, own, None] * column
        variances -= column**2
        left[:, step] = np.maximum(variances[own, own], _RIDGE)
    return zip(ranked, left, strict=True)
