"""In a directed network, what the cell (b, a) says about the cell (a, b).

The scores are modelled as f(a, b) = g(a, b) + strength · g(b, a) M, where g has the usual kernel.
M turns a value into the one that is given in return: a debt into a credit, "parent" into "child".
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernfill.arrays import Floats
from kernfill.learners.kronecker.problem import Problem
from kernfill.storable import stored

_WEAKEST_DIRECTION = 0.1
_RARE_VARIANCE = 0.5


@stored("least_squares.reciprocity")
@dataclass(frozen=True, eq=False)
class Reciprocity:
    axes: tuple[int, int]
    directions: Floats
    """The eigenvectors of M, as columns."""
    signs: Floats
    """Its eigenvalues: 1, −1 or 0. So few that a direct solver needs only three factors."""

    @classmethod
    def of(cls, problem: Problem, axes: tuple[int, int], grid: Floats) -> "Reciprocity":
        """From how the observed values covary with the scores of their reverse cells."""
        returned = problem.sample.gathered(grid.swapaxes(axes[0] + 1, axes[1] + 1))
        covariances = problem.values.T @ returned
        variances = np.mean(problem.values**2, axis=0)
        deviations = np.sqrt(variances + _RARE_VARIANCE * variances.mean() + 1e-12)
        values, directions = np.linalg.eigh(
            (covariances + covariances.T) / np.outer(deviations, deviations)
        )
        strong = np.abs(values) > _WEAKEST_DIRECTION * np.abs(values).max()
        return cls(axes, directions, np.sign(values) * strong)

    @cached_property
    def matrix(self) -> Floats:
        matrix: Floats = self.directions * self.signs @ self.directions.T
        return matrix
