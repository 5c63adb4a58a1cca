"""Gaussian effects of nested groups, solved exactly in time linear in the number of groups.

Each group has an effect u ~ N(0, D[level]) of k numbers, and a row feels the sum s of its groups'
effects. The rows of an innermost group give s the log likelihood  h's − ½ s'Hs.  A pass from the
innermost level outwards integrates the effects out; a pass back in gives their posterior. This is
the block elimination of Henderson's mixed-model equations. Any D may be singular.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.numerics.linalg.compiled import compiled


@dataclass(frozen=True, eq=False)
class Nest:
    groups: Ints
    """(rows, levels), outermost first, numbered from 0 without holes. At least one level."""

    @classmethod
    def of(cls, groups: Ints) -> "Nest":
        """From any numbers. With no level, all the rows make one group."""
        levels = [np.unique(level, return_inverse=True)[1] for level in groups.T]
        return cls(np.column_stack(levels or [np.zeros(len(groups), np.intp)]))

    @property
    def leaves(self) -> Ints:
        """Each row's innermost group."""
        return self.groups[:, -1]

    @cached_property
    def counts(self) -> list[int]:
        return [int(level.max(initial=-1)) + 1 for level in self.groups.T]

    @cached_property
    def parents(self) -> list[Ints]:
        """For each level, each group's enclosing one; 0 for the outermost."""
        parents: list[Ints] = [np.zeros(count, np.intp) for count in self.counts]
        for level in range(1, len(parents)):
            parents[level][self.groups[:, level]] = self.groups[:, level - 1]
        return parents

    def sums(self, values: Floats, level: int = -1) -> Floats:
        """(rows, ...) to (groups, ...)."""
        return _summed(self.groups[:, level], self.counts[level], values)

    def means(self, values: Floats, level: int = -1) -> Floats:
        """(rows, ...) to (groups, ...), over the values that are not NaN."""
        seen = ~np.isnan(values)
        with np.errstate(invalid="ignore"):
            return self.sums(np.where(seen, values, 0), level) / self.sums(seen * 1.0, level)

    def parent_sums(self, values: Floats, level: int) -> Floats:
        """From the groups of `level` to those that enclose them."""
        return _summed(self.parents[level], self.counts[level - 1] if level else 1, values)


def _summed(owners: Ints, count: int, values: Floats) -> Floats:
    sums = np.zeros((count, *values.shape[1:]))
    if values.size:
        rows = np.ascontiguousarray(values.reshape(len(values), -1), np.float64)
        _add_rows(np.ascontiguousarray(owners), rows, sums.reshape(count, -1))
    return sums


@compiled
def _add_rows(owners: Ints, rows: Floats, sums: Floats) -> None:
    for row in range(len(owners)):
        for column in range(rows.shape[1]):
            sums[owners[row], column] += rows[row, column]


@compiled
def _eliminate(precision: Floats, shift: Floats, prior: Floats, solved: Floats) -> float:
    """Writes (I + HD)⁻¹ [H h] of each group to `solved`, and returns the sum of log |I + HD|.

    By Gauss-Jordan elimination: on many small systems, calls to LAPACK cost more than their work.
    """
    size, logs = len(prior), 0.0
    width = size + solved.shape[2]
    rows = np.empty((size, width))
    for group in range(len(precision)):
        for row in range(size):
            for at in range(size):
                rows[row, at], rows[row, size + at] = row == at, precision[group, row, at]
            for inner in range(size):
                factor = precision[group, row, inner]
                for at in range(size):
                    rows[row, at] += factor * prior[inner, at]
            for at in range(shift.shape[2]):
                rows[row, 2 * size + at] = shift[group, row, at]
        for step in range(size):
            best = step
            for row in range(step + 1, size):
                if abs(rows[row, step]) > abs(rows[best, step]):
                    best = row
            pivot = rows[best, step]
            logs += np.log(abs(pivot))
            for at in range(step, width):
                rows[best, at], rows[step, at] = rows[step, at], rows[best, at]
                rows[step, at] /= pivot
            for row in range(size):
                if row != step:
                    factor, own, pivots = rows[row, step], rows[row, step:], rows[step, step:]
                    for at in range(width - step):
                        own[at] -= factor * pivots[at]
        for row in range(size):
            for at in range(width - size):
                solved[group, row, at] = rows[row, size + at]
    return logs


@dataclass(frozen=True, eq=False)
class Effects:
    """The outward pass, from which the likelihood and the posterior are read."""

    nest: Nest
    priors: Sequence[Floats]
    """D for each level, (k, k)."""
    precisions: list[Floats]
    shifts: list[Floats]
    """For each level, the H and h that each group passes on to the one that encloses it."""
    explained: Floats
    """(r, r): with V the rows' covariance and R its part without effects, y'(R⁻¹ − V⁻¹)y."""
    log_determinant: float
    """log |V| − log |R|."""

    @classmethod
    def given(
        cls, nest: Nest, priors: Sequence[Floats], precision: Floats, shift: Floats
    ) -> "Effects":
        """From H, (innermost groups, k, k), and h for r responses at once, (those groups, k, r)."""
        _, size, responses = shift.shape
        precisions: list[Floats] = []
        shifts: list[Floats] = []
        explained, log_determinant = np.zeros((responses, responses)), 0.0
        for level in reversed(range(len(priors))):
            solved = np.empty((len(precision), size, size + responses))
            precision, shift = np.ascontiguousarray(precision), np.ascontiguousarray(shift)
            prior = np.ascontiguousarray(priors[level])
            log_determinant += _eliminate(precision, shift, prior, solved)
            precisions.insert(0, solved[..., :size])
            shifts.insert(0, solved[..., size:])
            pulled = prior @ shifts[0]
            explained += shift.reshape(-1, responses).T @ pulled.reshape(-1, responses)
            if level:
                precision, shift = (nest.parent_sums(own[0], level) for own in (precisions, shifts))
        return cls(nest, priors, precisions, shifts, explained, log_determinant)

    def means(self) -> Floats:
        """(innermost groups, k, r): the posterior mean of s."""
        total = np.zeros((1, *self.shifts[0].shape[1:]))
        for level, prior in enumerate(self.priors):
            outer = total[self.nest.parents[level]]
            total = outer + prior @ (self.shifts[level] - self.precisions[level] @ outer)
        return total

    def moments(self) -> tuple[Floats, Floats, list[Floats], Floats]:
        """For one response: s's mean (innermost groups, k) and covariance (those groups, k, k); and
        what EM needs: each level's mean of E[uu'], and the mean outermost effect.
        """
        size = len(self.priors[0])
        total, covariance = np.zeros((1, size, 1)), np.zeros((1, size, size))
        squares, centres = [], []
        for level, prior in enumerate(self.priors):
            parents, gain = self.nest.parents[level], prior @ self.precisions[level]
            own, given_outer = prior @ self.shifts[level], prior - gain @ prior
            own_covariance = given_outer
            if level:
                outer, kept = covariance[parents], np.eye(size) - gain
                own = own - gain @ total[parents]
                own_covariance = given_outer + gain @ outer @ gain.transpose(0, 2, 1)
                given_outer = given_outer + kept @ outer @ kept.transpose(0, 2, 1)
            total, covariance = total[parents] + own, given_outer
            squares.append(own_covariance.mean(axis=0) + own[..., 0].T @ own[..., 0] / len(own))
            centres.append(own[..., 0].mean(axis=0))
        return total[..., 0], covariance, squares, centres[0]
