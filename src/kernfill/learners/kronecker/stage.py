"""One round of kernel ridge regression between cells: its kernels, its solution, and the next.

Minimise ‖y − Kα‖² + ridge · α'Kα, that is, solve (K + ridge · I) α = y. The kernel is that of
relational MMR (thesis 6.20) without its value kernel, which the embedded values y carry instead.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from kernfill.arrays import Floats
from kernfill.data.observations import Observations
from kernfill.errors import InputError
from kernfill.learners.kronecker.covariance import ContextKernel, Covariance, Reciprocity
from kernfill.learners.kronecker.design import Design, Problem, Scaling, Weights
from kernfill.learners.kronecker.geometry import Geometry, first_coordinates, geometry_of
from kernfill.learners.kronecker.preconditioner import Preconditioner
from kernfill.learners.settings import SolverName
from kernfill.learners.similarity.distances import completed_coordinates
from kernfill.numerics.linalg.kronecker import product_cost
from kernfill.numerics.parallel import Resources
from kernfill.numerics.solvers.conjugate_gradients import conjugate_gradients
from kernfill.numerics.solvers.solution import Solution
from kernfill.storable import stored

_MOST_ITERATIONS = 1000
# What the two solvers cost, in BLAS multiply-adds and in products.
_TERM_OVERHEAD, _MATRIX_ENTRY, _USUAL_PRODUCTS = 3_000_000, 40, 30


@stored("least_squares.stage")
@dataclass(frozen=True, eq=False)
class Stage:
    """With the weights, all that it takes to rebuild a round's kernels."""

    observed: Observations
    scaling: Scaling
    design: Design
    completed: tuple[Floats, ...] | None = None
    """For each set of entities, their coordinates in the grid that the round before completed."""
    reciprocity: Reciprocity | None = None

    @cached_property
    def context(self) -> ContextKernel:
        return ContextKernel(self.design.context_terms, Problem.of(self.observed, self.scaling))

    @property
    def problem(self) -> Problem:
        return self.context.problem

    def started(self, seed: int, resources: Resources) -> "Stage":
        """The first round."""
        if self.design.kernel is not None:
            return self
        return self.knowing(first_coordinates(self.observed, self.problem, seed, resources), None)

    def knowing(self, completed: tuple[Floats, ...], reciprocity: Reciprocity | None) -> "Stage":
        stage = replace(self, completed=completed, reciprocity=reciprocity)
        vars(stage)["context"] = self.context  # the cells stay sorted
        return stage

    def geometries(self) -> list[Geometry]:
        sets = self.observed.entity_sets
        return [
            geometry_of(self.design, self.problem, which, sets[which], completed)
            for which, completed in enumerate(self.completed or [None] * len(sets))
        ]

    def prior(self, geometries: Sequence[Geometry]) -> Weights:
        names = [[name for name, _ in geometry.distances] for geometry in geometries]
        return self.design.start([names[which] for which in self.observed.set_of_axis])

    def covariance(
        self, weights: Weights, resources: Resources, geometries: Sequence[Geometry] | None = None
    ) -> Covariance:
        geometries = geometries or self.geometries()
        each = resources.map(lambda geometry: geometry.factors(self.design, weights), geometries)
        factors = {place: kernel for some in each for place, kernel in some.items()}
        parts = self.context, self.reciprocity, geometries, factors
        return Covariance(self.design, weights, *parts, resources)

    def is_direct(self, problem: Problem, solver: SolverName) -> bool:
        """Whether to solve by Cholesky, rather than by conjugate gradients."""
        if solver != "auto":
            return solver == "cholesky"
        (cells, channels), terms = problem.values.shape, self.design.terms
        direct = cells**3 / 2 + cells**2 * _MATRIX_ENTRY * sum(len(term.axes) for term in terms)
        shapes = ([problem.sample.shape[axis] for axis in term.axes] for term in terms)
        product = sum(product_cost(shape, cells, channels) + _TERM_OVERHEAD for shape in shapes)
        return bool(direct * (3 if self.reciprocity else 1) < _USUAL_PRODUCTS * product)

    def solved(
        self, covariance: Covariance, solver: SolverName, start: Floats | None, tolerance: float
    ) -> "Solved":
        direct = self.is_direct(self.problem, solver)
        system = System(covariance, None if direct else Preconditioner(covariance))
        solution = system.solve(self.problem.values, start, tolerance, _MOST_ITERATIONS)
        solution.warn_unless_converged("conjugate gradients", "give a smaller penalty")
        coefficients = solution.coefficients
        return Solved(self, covariance.weights, coefficients, covariance.grid(coefficients))


class Solved(NamedTuple):
    stage: Stage
    weights: Weights
    coefficients: Floats
    grid: Floats

    def refined(self, resources: Resources) -> Stage:
        """The next round, which compares entities by their slices of this one's scores."""
        problem, reciprocity = self.stage.problem, None
        completed = resources.map(partial(completed_coordinates, self.grid), problem.axes_of_set)
        pair = next((axes for axes in problem.axes_of_set if len(axes) == 2), None)
        if pair and self.stage.observed.symmetric is None:
            reciprocity = Reciprocity.of(problem, (pair[0], pair[1]), self.grid)
        return self.stage.knowing(tuple(completed), reciprocity)


class System:
    """Without a preconditioner it uses Cholesky. One for slightly different weights will do."""

    def __init__(self, covariance: Covariance, preconditioner: Preconditioner | None) -> None:
        self.covariance, self.preconditioner = covariance, preconditioner
        try:
            self._cholesky = [
                (cho_factor(matrix.T, lower=True, overwrite_a=True, check_finite=False), directions)
                for matrix, directions in (() if preconditioner else covariance.system_matrices())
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
            lambda turned: self.covariance.system_product(turned @ turn.T) @ turn,
            right_side @ turn,
            start=None if start is None else start @ turn,
            preconditioner=self.preconditioner,
            tolerance=tolerance,
            max_iterations=max_iterations,
        )
        return replace(solution, coefficients=solution.coefficients @ turn.T)
