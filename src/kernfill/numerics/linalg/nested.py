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
from scipy.sparse import csr_array

from kernfill.arrays import Floats, Ints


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

    @cached_property
    def _members(self) -> list[csr_array]:
        return [_indicators(level) for level in self.groups.T]

    @cached_property
    def _children(self) -> list[csr_array]:
        return [_indicators(parents) for parents in self.parents]

    def sums(self, values: Floats, level: int = -1) -> Floats:
        """(rows, ...) to (groups, ...)."""
        return _summed(self._members[level], values)

    def means(self, values: Floats, level: int = -1) -> Floats:
        """(rows, ...) to (groups, ...), over the values that are not NaN."""
        seen = ~np.isnan(values)
        with np.errstate(invalid="ignore"):
            return self.sums(np.where(seen, values, 0), level) / self.sums(seen * 1.0, level)

    def parent_sums(self, values: Floats, level: int) -> Floats:
        """From the groups of `level` to those that enclose them."""
        return _summed(self._children[level], values)


def _indicators(owners: Ints) -> csr_array:
    return csr_array((np.ones(len(owners)), (owners, np.arange(len(owners)))))


def _summed(indicators: csr_array, values: Floats) -> Floats:
    sums: Floats = indicators @ values.reshape(len(values), -1)
    return sums.reshape(len(sums), *values.shape[1:])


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
            system = precision @ priors[level] + np.eye(size)
            both = np.concatenate([precision, shift], axis=2)
            if size == 1:
                solved, logs = both / system, np.log(system)
            else:
                solved, logs = np.linalg.solve(system, both), np.linalg.slogdet(system)[1]
            precisions.insert(0, solved[..., :size])
            shifts.insert(0, solved[..., size:])
            pulled = priors[level] @ shifts[0]
            explained += shift.reshape(-1, responses).T @ pulled.reshape(-1, responses)
            log_determinant += float(logs.sum())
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
