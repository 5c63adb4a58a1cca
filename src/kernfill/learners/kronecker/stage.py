"""One round of fitting some observations: its kernels, its solution, and the round after it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from kernfill.arrays import Floats
from kernfill.data.observations import Observations
from kernfill.learners.kronecker.context import ContextKernel
from kernfill.learners.kronecker.covariance import Covariance
from kernfill.learners.kronecker.design import Design, Weights
from kernfill.learners.kronecker.first_guess import first_coordinates
from kernfill.learners.kronecker.geometry import Geometry
from kernfill.learners.kronecker.preconditioner import Preconditioner
from kernfill.learners.kronecker.problem import Problem, Scaling
from kernfill.learners.kronecker.reciprocity import Reciprocity
from kernfill.learners.kronecker.system import System, is_direct
from kernfill.learners.settings import SolverName
from kernfill.learners.similarity.relational import completed_coordinates
from kernfill.numerics.parallel import Resources
from kernfill.storable import stored

_MOST_ITERATIONS = 1000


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
            Geometry.of(self.design, self.problem, which, sets[which], completed)
            for which, completed in enumerate(self.completed or [None] * len(sets))
        ]

    def covariance(
        self, weights: Weights, resources: Resources, geometries: Sequence[Geometry] | None = None
    ) -> Covariance:
        geometries = geometries or self.geometries()
        each = resources.map(lambda geometry: geometry.factors(self.design, weights), geometries)
        factors = {place: kernel for some in each for place, kernel in some.items()}
        parts = self.context, self.reciprocity, geometries, factors
        return Covariance(self.design, weights, *parts, resources)

    def is_direct(self, problem: Problem, solver: SolverName) -> bool:
        return is_direct(self.design.terms, problem, solver, self.reciprocity is not None)

    def solved(
        self, covariance: Covariance, solver: SolverName, start: Floats | None, tolerance: float
    ) -> "Solved":
        direct = self.is_direct(self.problem, solver)
        system = System(covariance, None if direct else Preconditioner.of(covariance))
        solution = system.solve(self.problem.values, start, tolerance, _MOST_ITERATIONS)
        solution.warn_unless_converged("conjugate gradients", "give a smaller penalty")
        coefficients = solution.coefficients
        return Solved(self, covariance.weights, coefficients, covariance.grid(coefficients))


@dataclass(frozen=True, eq=False)
class Solved:
    stage: Stage
    weights: Weights
    coefficients: Floats
    grid: Floats

    def refined(self, resources: Resources) -> Stage:
        """The next round, which compares entities by their slices of this one's scores."""
        completed = resources.map(
            lambda axes: completed_coordinates(self.grid, axes), self.stage.problem.axes_of_set
        )
        problem, reciprocity = self.stage.problem, None
        pair = next((axes for axes in problem.axes_of_set if len(axes) == 2), None)
        if pair and self.stage.observed.symmetric is None:
            reciprocity = Reciprocity.of(problem, (pair[0], pair[1]), self.grid)
        return self.stage.knowing(tuple(completed), reciprocity)
