"""Random intercepts and slopes for what a fixed model leaves of one column.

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


@stored("multilevel.mixed")
@dataclass(frozen=True, eq=False)
class MixedRegression:
    """A number on the other columns, by least squares; and each group's departure from that."""

    variables: Variables
    coefficients: Floats
    """Of a constant and the variables, which count as 0 in their gaps."""
    slopes: Slopes

    @classmethod
    def of(
        cls, codes: Floats, variables: Variables, varying: Variables, rows: Grouped
    ) -> "MixedRegression":
        """`codes` (rows,) has at least one value. The `varying` variables may get random slopes."""
        seen, unit = ~np.isnan(codes), float(np.nanmax(np.abs(codes))) or 1.0
        design = _design(variables, rows)
        gram = design[seen].T @ design[seen] + np.diag([0.0] + [1.0] * len(variables))
        coefficients = unit * np.linalg.solve(gram, codes[seen] / unit @ design[seen])
        return cls(variables, coefficients, Slopes.of(codes - design @ coefficients, varying, rows))

    def expect(self, codes: Floats, rows: Grouped, asked: Ints) -> Floats:
        line = _design(self.variables, rows) @ self.coefficients
        expected: Floats = line[asked] + self.slopes.expect(codes - line, rows, asked)
        return expected


def varying_slopes(residuals: Floats, values: Floats, nest: Nest, evidence: float) -> Ints:
    """The columns of `values` (rows, variables) whose slope seems to differ between groups.

    By an F test of separate slopes against a common one, in standard errors; the clearest first.
    """
    centred = values - nest.means(values)[nest.leaves]
    residuals = residuals - nest.means(residuals)[nest.leaves]
    scores = np.full(values.shape[1], -np.inf)
    for level in range(len(nest.counts)):
        squares, products = (
            nest.sums(centred * own, level) for own in (centred, residuals[:, None])
        )
        separate = np.sum(products**2 / (squares + 1e-9), axis=0)
        common = products.sum(axis=0) ** 2 / (squares.sum(axis=0) + 1e-9)
        between = np.sum(squares > 1e-6, axis=0) - 1.0
        within = len(values) - nest.counts[-1] - between - 1
        own = (between > 0) & (within > between / 2)
        left = np.maximum(residuals @ residuals - separate[own], 1e-12) / within[own]
        ratio = np.maximum(separate - common, 1e-300)[own] / between[own] / left
        errors = np.sqrt(2 / between[own] + 2 / within[own])
        scores[own] = np.maximum(scores[own], np.log(ratio) / errors)
    best = np.argsort(-scores, kind="stable")[:_MOST_SLOPES]
    return best[scores[best] > evidence]


def slope_gain(outcome: Floats, predictor: Floats, nest: Nest) -> float:
    """The log likelihood that a random slope adds to a common one, at the level that gains most.

    Both (rows,) are centred in their innermost groups, and the slopes' variance is found on a grid.
    """
    free, best = len(outcome) - nest.counts[-1] - 1, 0.0
    ratios = np.append(0, np.geomspace(1e-3, 100, 24))[:, None] / (predictor.var() + 1e-12)
    for level in range(len(nest.counts)):
        squares, products = (nest.sums(predictor * own, level) for own in (predictor, outcome))
        kept = 1 / (1 + ratios * squares)
        common = kept @ squares + 1e-12
        left = outcome @ outcome - (ratios * kept) @ products**2 - (kept @ products) ** 2 / common
        misfit = free * np.log(np.maximum(left, 1e-9)) - np.log(kept).sum(axis=1) + np.log(common)
        best = max(best, float(misfit[0] - misfit.min()) / 2)
    return best


def _design(variables: Variables, rows: Grouped) -> Floats:
    return np.column_stack([np.ones(len(rows)), np.nan_to_num(variables.read(rows.codes))])


def _evidence(
    variables: Variables, residuals: Floats, rows: Grouped
) -> tuple[Floats, Floats, Floats]:
    """Each row's z; and each innermost group's sums of zz' and of z times the residual."""
    design = _design(variables, rows)
    counted = design * np.isfinite(residuals)[:, None]
    precision = rows.nest.sums(counted[:, :, None] * counted[:, None])
    return design, precision, rows.nest.sums(counted * np.nan_to_num(residuals)[:, None])[..., None]
