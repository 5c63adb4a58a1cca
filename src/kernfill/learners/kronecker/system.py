"""Solving kernel ridge regression between cells.

Minimise ‖y − Kα‖² + ridge · α'Kα, that is, solve (K + ridge · I) α = y. The kernel is that of
relational MMR (thesis 6.20) without its value kernel, which the embedded values y carry instead.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from kernfill.arrays import Floats
from kernfill.errors import InputError
from kernfill.learners.kronecker.covariance import Covariance
from kernfill.learners.kronecker.design import Term
from kernfill.learners.kronecker.preconditioner import Preconditioner
from kernfill.learners.kronecker.problem import Problem
from kernfill.learners.settings import SolverName
from kernfill.numerics.linalg.kronecker import product_cost
from kernfill.numerics.solvers.conjugate_gradients import conjugate_gradients
from kernfill.numerics.solvers.solution import Solution

# In BLAS multiply-adds.
_TERM_OVERHEAD = 3_000_000
_MATRIX_ENTRY = 40
_USUAL_PRODUCTS = 30


def is_direct(
    terms: Sequence[Term], problem: Problem, solver: SolverName, reciprocal: bool
) -> bool:
    """Whether to solve by Cholesky, rather than by conjugate gradients."""
    if solver != "auto":
        return solver == "cholesky"
    cells, channels = problem.values.shape
    direct = cells**3 / 2 + cells**2 * _MATRIX_ENTRY * sum(len(term.axes) for term in terms)
    direct *= 3 if reciprocal else 1
    shapes = ([problem.sample.shape[axis] for axis in term.axes] for term in terms)
    product = sum(product_cost(shape, cells, channels) + _TERM_OVERHEAD for shape in shapes)
    return bool(direct < _USUAL_PRODUCTS * product)


@dataclass(frozen=True, eq=False)
class System:
    covariance: Covariance
    preconditioner: Preconditioner | None
    """None for Cholesky. One that was made for slightly different weights will do."""

    @cached_property
    def _cholesky(self) -> list[tuple[tuple[Floats, bool], Floats]]:
        try:
            return [
                (cho_factor(matrix.T, lower=True, overwrite_a=True, check_finite=False), directions)
                for matrix, directions in self.covariance.system_matrices()
            ]
        except ValueError:
            raise InputError(
                "the kernel is not positive semi-definite on these profiles: use another kernel, "
                "or a smaller penalty"
            ) from None

    def solve(
        self, right_side: Floats, start: Floats | None, tolerance: float, max_iterations: int
    ) -> Solution:
        if self.preconditioner is None:
            parts = [
                cho_solve(factor, right_side @ directions, check_finite=False) @ directions.T
                for factor, directions in self._cholesky
            ]
            return Solution(np.sum(parts, axis=0), 0.0, 1, True)
        # The solver takes the channels for independent, which they are only in these directions.
        reciprocity = self.covariance.reciprocity
        turn = np.eye(right_side.shape[1]) if reciprocity is None else reciprocity.directions
        solution = conjugate_gradients(
            self.covariance.system_product
            if reciprocity is None
            else lambda turned: self.covariance.system_product(turned @ turn.T) @ turn,
            right_side @ turn,
            start=None if start is None else start @ turn,
            preconditioner=self.preconditioner,
            tolerance=tolerance,
            max_iterations=max_iterations,
        )
        return replace(solution, coefficients=solution.coefficients @ turn.T)
