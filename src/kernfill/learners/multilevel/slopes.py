"""Random intercepts and slopes for what another model leaves of one column.

    residual = z'(Σ_levels u[group]) + e,     z = (1, a few other variables)

As a kernel between rows, this is "same group" times a linear kernel.
"""

from dataclasses import dataclass

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.learners.multilevel.layout import Grouped
from kernfill.learners.multilevel.variables import Variables
from kernfill.numerics.linalg.nested import Effects, Nest
from kernfill.storable import stored

_MOST_SLOPES = 3
_EVIDENCE = 1.5
"""In standard errors. A needless slope costs little, as its variance is learned."""
_ITERATIONS = 15


@stored("multilevel.slopes")
@dataclass(frozen=True, eq=False)
class Slopes:
    variables: Variables
    priors: tuple[Floats, ...]
    """Each level's covariance of u, over the variance of e."""

    @classmethod
    def of(cls, residuals: Floats, candidates: Variables, rows: Grouped) -> "Slopes":
        """By EM, from the `residuals` (rows,) that are not NaN."""
        seen = np.isfinite(residuals)
        rows, residuals = rows[seen], residuals[seen] / (np.abs(residuals[seen]).max() or 1)
        values = np.nan_to_num(candidates.read(rows.codes))
        variables = candidates[varying_slopes(residuals, values, rows.nest, _EVIDENCE)]
        design, precision, shift = _evidence(variables, residuals, rows)
        priors = [np.diag([0.3] + [0.1] * len(variables))] * rows.depth
        noise = float(np.mean(residuals**2)) + 1e-12
        for _ in range(_ITERATIONS):
            total, covariance, squares, _ = Effects.given(
                rows.nest, priors, precision, shift / noise**0.5
            ).moments()
            errors = residuals / noise**0.5 - np.sum(design * total[rows.nest.leaves], axis=1)
            ratio = max((errors @ errors + np.sum(precision * covariance)) / len(errors), 0.1)
            priors, noise = [square / ratio for square in squares], noise * ratio
        return cls(variables, tuple(priors))

    def expect(self, residuals: Floats, rows: Grouped, asked: Ints) -> Floats:
        """The residual of each asked row, from those of its groups that are not NaN."""
        design, precision, shift = _evidence(self.variables, residuals, rows)
        total = Effects.given(rows.nest, self.priors, precision, shift).means()[..., 0]
        expected: Floats = np.sum(design[asked] * total[rows.nest.leaves[asked]], axis=1)
        return expected


def varying_slopes(residuals: Floats, values: Floats, nest: Nest, evidence: float) -> Ints:
    """The columns of `values` (rows, variables) whose slope seems to differ between groups.

    A score test: under a common slope, the products of variable and residual in different rows of
    one group are uncorrelated. The result has the clearest first.
    """
    leaves = nest.leaves
    centred = values - nest.means(values)[leaves]
    products = centred * (residuals - nest.means(residuals)[leaves])[:, None]
    sizes = np.bincount(leaves)[leaves, None]
    # Centring ties a group's products together, the more so the smaller it is.
    own = products**2 * (sizes / np.maximum(sizes - 1, 1)) ** 2 * (sizes > 2)
    products = products * (sizes > 2)
    scores = np.full(values.shape[1], -np.inf)
    for level in range(len(nest.counts)):
        usual = nest.sums(own, level)
        excess = np.sum(nest.sums(products, level) ** 2 - usual, axis=0)
        error = np.sqrt(2 * np.sum(usual**2, axis=0))
        scores = np.maximum(scores, np.where(error > 1e-12, excess / (error + 1e-300), -np.inf))
    best = np.argsort(-scores, kind="stable")[:_MOST_SLOPES]
    return best[scores[best] > evidence]


def _evidence(
    variables: Variables, residuals: Floats, rows: Grouped
) -> tuple[Floats, Floats, Floats]:
    """Each row's z; and each innermost group's sums of zz' and of z times the residual."""
    design = np.column_stack([np.ones(len(rows)), np.nan_to_num(variables.read(rows.codes))])
    counted = design * np.isfinite(residuals)[:, None]
    precision = rows.nest.sums(counted[:, :, None] * counted[:, None])
    return design, precision, rows.nest.sums(counted * np.nan_to_num(residuals)[:, None])[..., None]
