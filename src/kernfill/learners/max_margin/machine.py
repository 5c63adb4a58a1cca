"""MMR or MMMVM on a relation, for one choice of settings: its dual problem, and its votes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.data.indices import swapped
from kernfill.data.observations import UNKNOWN
from kernfill.learners.max_margin.decoding import Tally
from kernfill.learners.max_margin.evidence import Evidence
from kernfill.learners.max_margin.solving import Solver
from kernfill.learners.max_margin.tuning import Choice
from kernfill.numerics.parallel import Resources
from kernfill.numerics.solvers.factors import Factors, Vectors, distinct_rows, row_offsets
from kernfill.numerics.solvers.relational import RelationalQuadratic
from kernfill.numerics.solvers.swarm import Swarm, solve_given_slacks

_QUERIES_PER_BLOCK = 200_000


@dataclass(frozen=True, eq=False)
class Machine:
    """Coefficients go in and out in the order of the evidence's cells."""

    evidence: Evidence
    choice: Choice
    learned: Sequence[Floats] | None = None
    slack_groups: Ints | None = None

    def learned_kernel(self, axis: int) -> Floats | None:
        return self.learned[axis] if self.learned is not None and self.choice.learned else None

    @cached_property
    def kernel_axes(self) -> list[int]:
        """A learner's own entity has no kernel: k(a, a) = 1 (6.72)."""
        axes = range(self.evidence.index.shape[1])
        return [axis for axis in axes if axis != self.choice.learners_per]

    @cached_property
    def kernels(self) -> list[Floats]:
        matrices: dict[int, Floats] = {}
        owners = [
            axis if self.choice.learned else self.evidence.observed.set_of_axis[axis]
            for axis in self.kernel_axes
        ]
        for axis, owner in zip(self.kernel_axes, owners, strict=True):
            if owner not in matrices:
                kernel = self.evidence.entity_kernel(axis)
                matrices[owner] = kernel.matrix(self.choice, self.learned_kernel(axis))
        return [matrices[owner] for owner in owners]

    @cached_property
    def order(self) -> Ints:
        """The cells as the solver has them."""
        axis = self.choice.learners_per
        index = self.evidence.index
        return np.arange(len(index)) if axis is None else np.argsort(index[:, axis], kind="stable")

    @cached_property
    def problem(self) -> RelationalQuadratic | Swarm:
        index = self.evidence.index[self.order]
        values = Vectors.of(self.evidence.values.vectors(self.choice.width)[self.order])
        if self.choice.learners_per is None:
            return RelationalQuadratic.of(self.kernels, index, values)
        columns = index[:, self.kernel_axes]
        groups = columns if self.slack_groups is None else self.slack_groups[self.order, None]
        slacks, slack_of = distinct_rows(groups)
        learner_of = index[:, self.choice.learners_per].astype(np.int64)
        return Swarm(learner_of, slack_of, len(slacks), Factors.of(self.kernels, columns), values)

    def solve(self, solver: Solver, start: Floats | None) -> tuple[float, Floats]:
        """C and α."""
        problem = self.problem
        slacks = problem.slack_count if isinstance(problem, Swarm) else len(problem)
        penalty = solver.penalty(self.choice, problem.diagonal(), slacks)
        ordered = solver.solve(problem, penalty, None if start is None else start[self.order])
        return penalty, self._in_given_order(ordered)

    def with_new_learners(self, coefficients: Floats, penalty: float) -> Floats:
        """Coefficients for all the cells, given those from before the last folding in.

        A new learner is fitted to the slacks that the others left. Other new cells get zero.
        """
        count, problem, axis = len(coefficients), self.problem, self.choice.learners_per
        padded = np.pad(coefficients, (0, len(self.order) - count))
        if not isinstance(problem, Swarm) or axis is None:
            return padded
        index = self.evidence.index
        new = ~np.isin(index[self.order, axis], index[:count, axis])
        ordered = padded[self.order]
        gradient = np.where(self.order < self.evidence.batch_ends[0], problem.times(ordered) - 1, 0)
        slacks = problem.slacks(gradient)[0][problem.slack_of]
        values = Vectors.of(self.evidence.values.vectors(self.choice.width)[self.order[new]])
        cells = np.flatnonzero(new)
        learners = Swarm(problem.learner_of[cells], cells, 0, problem.factors[cells], values)
        ordered[new] = solve_given_slacks(learners, slacks[new], penalty)
        return self._in_given_order(ordered)

    def tally(self, coefficients: Floats, index: Ints, resources: Resources) -> Tally:
        """A symmetric relation's cell gets the mean of its two orders."""
        index = np.where(index == UNKNOWN, self.evidence.observed.shape, index)
        symmetric = self.evidence.observed.symmetric
        orders = [index] if symmetric is None else [index, swapped(index, symmetric)]
        weights = coefficients[self.order]
        votes, masses = (
            sum(self._votes(problem, weights, ballots, each, resources) for each in orders)
            / np.full((1, 1), len(orders))
            for problem, ballots in self._elections
        )
        return Tally(votes, masses)

    @cached_property
    def _elections(self) -> list[tuple[RelationalQuadratic | Swarm, Vectors]]:
        values, problem = self.evidence.values, self.problem
        ballots = Vectors.of(values.ballots[self.order])
        if not values.centring.averaged.any():
            return [(problem, ballots), (problem, Vectors.of(np.zeros((len(problem), 0))))]
        signed = any(kernel.min(initial=0) < 0 for kernel in self.kernels)
        masses = Vectors.of(values.masses[self.order])
        return [(problem, ballots), (problem.absolute() if signed else problem, masses)]

    def _votes(
        self,
        problem: RelationalQuadratic | Swarm,
        weights: Floats,
        ballots: Vectors,
        index: Ints,
        resources: Resources,
    ) -> Floats:
        def count(block: Ints) -> Floats:
            if isinstance(problem, RelationalQuadratic):
                return problem.votes(weights, ballots, block)
            rows = row_offsets(self.kernels, block[:, self.kernel_axes])
            return problem.votes(weights, ballots, block[:, self.choice.learners_per], rows)

        if ballots.length == 0:
            return np.zeros((len(index), 0))
        blocks = np.array_split(index, 1 + len(index) // _QUERIES_PER_BLOCK)
        return np.concatenate(resources.map(count, blocks))

    def _in_given_order(self, ordered: Floats) -> Floats:
        coefficients = np.empty_like(ordered)
        coefficients[self.order] = ordered
        return coefficients
