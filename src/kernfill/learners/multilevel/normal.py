"""A multivariate normal with gaps and nested random intercepts, fitted by EM.

    x = mean + Σ_levels u[group] + e,     u ~ N(0, between[level]),  e ~ N(0, within)

As a kernel between cells, this is "same group" times `between`, plus "same row" times `within`.
The group means of the other variables act as predictors through `between`, each trusted as far as
its group's size warrants. A variable that is constant in its groups has no `within` variance.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from kernfill.arrays import Floats, Ints
from kernfill.learners.multilevel.layout import distinct_rows
from kernfill.numerics.linalg.nested import Effects, Nest
from kernfill.storable import stored

_NOISE = 1e-5
"""The least variance within a row, which keeps identities between variables solvable."""
_SETTLED = 3e-3
_POOLED_UNITS = 0.5
"""The prior that visits equally far apart correlate alike is worth this many units a variable."""
_SEPARATE_GROUPS = 0.5
"""Likewise, in groups, the prior that the effects on different variables are uncorrelated."""
_SEPARATE_ROWS = 0.05
"""And in rows. More would blur the near identities between a row's variables."""
_NUMBERS_A_BLOCK = 4_000_000


@stored("multilevel.normal")
@dataclass(frozen=True, eq=False)
class Normal:
    mean: Floats
    within: Floats
    between: tuple[Floats, ...]

    @classmethod
    def rough(cls, values: Floats, nest: Nest) -> "Normal":
        """Uncorrelated variables, by an analysis of variance. `values` are (units, variables)."""
        mean = np.nansum(values, axis=0) / (np.isfinite(values).sum(axis=0) + 1)
        left, variances = values - mean, []
        for level, groups in enumerate(nest.groups.T):
            effects = nest.means(left, level) * (nest.counts[level] > 1)
            variances.append(_mean_square(effects))
            left = left - effects[groups]
        # A variable with hardly a value would otherwise seem to be known exactly.
        unknown = 1 / (1 + np.isfinite(values).sum(axis=0) ** 2.0)
        within = np.diag(_mean_square(left) + unknown + _NOISE)
        return cls(mean, within, tuple(np.diag(variance) for variance in variances))

    def refined(
        self, values: Floats, nest: Nest, variables: Ints, visits: Ints, iterations: int
    ) -> "Normal":
        """By EM. Each of the columns of `values` holds one of `variables` at a visit, or at -1."""
        size, model, gaps = len(self.mean), self, _Gaps.of(values, nest)
        lags = np.where(np.minimum.outer(visits, visits) < 0, 0, np.subtract.outer(visits, visits))
        pairs = np.add.outer(variables * (variables.max() + 1), variables)
        kinds = np.unique(pairs * (2 * np.abs(lags).max() + 1) + lags, return_inverse=True)[1]
        priors = _Priors(kinds.ravel(), np.equal.outer(variables, variables))
        for _ in range(iterations):
            inverses, effects = model._evidence(values, gaps)
            total, covariance, squares, centre = effects.moments()
            within = model.within
            errors = gaps.times(inverses, values - model.mean - total[nest.leaves]) @ within
            doubt = gaps.sandwich(inverses, covariance) - np.tensordot(gaps.counts, inverses, 1)
            within = within + (errors.T @ errors + within @ doubt @ within) / len(values)
            # Moving the errors' and effects' averages into the mean speeds EM up, to the same end.
            offset = errors.mean(axis=0)
            within, squares[0] = (
                within - np.outer(offset, offset),
                squares[0] - np.outer(centre, centre),
            )
            last, model = (
                model,
                Normal(
                    model.mean + offset + centre,
                    priors.applied(within, len(values), _SEPARATE_ROWS) + _NOISE * np.eye(size),
                    tuple(
                        priors.applied(square, count, _SEPARATE_GROUPS) * (count > 1)
                        for square, count in zip(squares, nest.counts, strict=True)
                    ),
                ),
            )
            steps = [model.within - last.within, model.between[-1] - last.between[-1]]
            if max(np.abs(step).max() for step in [*steps, offset + centre]) < _SETTLED:
                break
        return model

    def expect(self, values: Floats, nest: Nest, units: Ints) -> tuple[Floats, Floats]:
        """These units' means and variances, given all the values: (units, variables)."""
        gaps = _Gaps.of(values, nest)
        inverses, effects = self._evidence(values, gaps)
        total, covariance, _, _ = effects.moments()
        gains = self.within @ inverses
        asked = replace(gaps, pattern_of=gaps.pattern_of[units])
        expected = self.mean + total[nest.leaves[units]]
        expected += asked.times(gains, values[units] - expected)
        variances = np.diag(self.within) - np.sum(gains * self.within, axis=2)[asked.pattern_of]
        for block in gaps.blocks(len(units) * bool(covariance.any())):
            kept = np.eye(len(self.mean)) - gains[asked.pattern_of[block]]
            variances[block] += np.sum(kept @ covariance[nest.leaves[units[block]]] * kept, axis=2)
        return expected, np.maximum(variances, _NOISE)

    def _evidence(self, values: Floats, gaps: "_Gaps") -> tuple[Floats, Effects]:
        """For each pattern, the inverse of `within` on its observed variables and 0 elsewhere."""
        size, seen = len(self.mean), gaps.patterns
        padding = np.eye(size) * (1 - seen)[:, None]
        inverses = np.linalg.inv(self.within * seen[:, None] * seen[..., None] + padding) - padding
        precision = (gaps.by_group @ inverses.reshape(len(seen), -1)).reshape(-1, size, size)
        shift = gaps.nest.sums(gaps.times(inverses, values - self.mean))
        return inverses, Effects.given(gaps.nest, self.between, precision, shift[..., None])


@dataclass(frozen=True, eq=False)
class _Gaps:
    """Units with the same gaps share one inverse."""

    nest: Nest
    patterns: Floats
    """(patterns, variables): 1 where a value is observed."""
    pattern_of: Ints
    by_group: csr_array
    """(innermost groups, patterns): how many units."""

    @classmethod
    def of(cls, values: Floats, nest: Nest) -> "_Gaps":
        patterns, pattern_of = distinct_rows(~np.isnan(values))
        by_group = csr_array((np.ones(len(values)), (nest.leaves, pattern_of)))
        return cls(nest, patterns * 1.0, pattern_of, by_group)

    @property
    def counts(self) -> Ints:
        return np.bincount(self.pattern_of)

    def blocks(self, count: int) -> list[slice]:
        step = max(1, _NUMBERS_A_BLOCK // self.patterns.shape[1] ** 2)
        return [slice(start, start + step) for start in range(0, count, step)]

    def times(self, matrices: Floats, values: Floats) -> Floats:
        """Each unit's values, with 0 in the gaps, multiplied by its pattern's matrix."""
        products = np.where(np.isnan(values), 0, values)
        for block in self.blocks(len(values)):
            products[block] = (matrices[self.pattern_of[block]] @ products[block, :, None])[..., 0]
        return products

    def sandwich(self, inverses: Floats, covariances: Floats) -> Floats:
        """Σ over units of Q C Q, with Q its pattern's inverse and C its group's covariance."""
        summed = self.by_group.T @ covariances.reshape(len(covariances), -1)
        total: Floats = np.sum(inverses @ summed.reshape(inverses.shape) @ inverses, axis=0)
        return total


@dataclass(frozen=True, eq=False)
class _Priors:
    kinds: Ints
    """For each entry of a covariance, a number shared by the same two variables at the same lag."""
    same_variable: Floats

    def applied(self, covariance: Floats, count: int, separate_worth: float) -> Floats:
        """The correlations of `count` units, shrunk; their variances stay."""
        size, covariance = len(covariance), (covariance + covariance.T) / 2
        deviations = np.sqrt(np.maximum(np.diag(covariance), 1e-12))
        scales = np.outer(deviations, deviations)
        correlation = covariance / scales
        pooled = np.bincount(self.kinds, correlation.ravel()) / np.bincount(self.kinds)
        pooled = pooled[self.kinds].reshape(size, size)
        worths = np.array([count, _POOLED_UNITS * size, separate_worth * size])
        mixed = np.tensordot(worths, [correlation, pooled, pooled * self.same_variable], 1)
        # An average over lags need not be positive definite.
        eigenvalues, axes = np.linalg.eigh(mixed / worths.sum())
        shrunk: Floats = (axes * np.maximum(eigenvalues, 0)) @ axes.T * scales
        return shrunk


def _mean_square(values: Floats) -> Floats:
    squares: Floats = np.nansum(values**2, axis=0) / np.maximum(np.isfinite(values).sum(axis=0), 1)
    return squares
