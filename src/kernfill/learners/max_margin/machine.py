"""MMR or MMMVM on a relation, for one choice of settings: its dual problem, and its votes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.data.indices import swapped
from kernfill.data.observations import UNKNOWN, Cells, Observations
from kernfill.learners.base import Estimate
from kernfill.learners.max_margin.decoding import Readout, Tally, decode
from kernfill.learners.max_margin.evidence import Evidence
from kernfill.learners.max_margin.tuning import Choice, Solver
from kernfill.numerics.parallel import Resources
from kernfill.numerics.solvers.factors import Factors, Vectors, row_offsets
from kernfill.numerics.solvers.relational import RelationalQuadratic
from kernfill.numerics.solvers.swarm import Swarm, solve_given_slacks
from kernfill.storable import stored

_QUERIES_PER_TASK = 200_000
_VOTES_PER_BLOCK = 8_000_000


@dataclass(frozen=True, eq=False)
class Machine:
    """Coefficients go in and out in the order of the evidence's cells."""

    evidence: Evidence
    choice: Choice
    learned: Sequence[Floats] | None
    """Each axis's kernel from least squares, if the choice is for those."""

    @cached_property
    def kernel_axes(self) -> list[int]:
        """A learner's own entity has no kernel: k(a, a) = 1 (6.72)."""
        axes = range(self.evidence.index.shape[1])
        return [axis for axis in axes if axis != self.choice.learners_per]

    @cached_property
    def kernels(self) -> list[Floats]:
        """Axes that name the same entities share one, unless it was learned."""
        matrices: dict[int, Floats] = {}
        for axis in self.kernel_axes:
            alike = [at for at in self.evidence.observed.axes_like(axis) if at in matrices]
            if alike and not self.learned:
                matrices[axis] = matrices[alike[0]]
            else:
                learned = self.learned[axis] if self.learned else None
                matrices[axis] = self.evidence.entity_kernel(axis).matrix(self.choice, learned)
        return list(matrices.values())

    @cached_property
    def order(self) -> Ints:
        """The cells as the solver has them."""
        axis, index = self.choice.learners_per, self.evidence.index
        return np.arange(len(index)) if axis is None else np.argsort(index[:, axis], kind="stable")

    @cached_property
    def problem(self) -> RelationalQuadratic | Swarm:
        index = self.evidence.index[self.order]
        values = Vectors.of(self.evidence.values.vectors(self.choice.width)[self.order])
        if self.choice.learners_per is None:
            return RelationalQuadratic.of(self.kernels, index, values)
        columns, learner_of = index[:, self.kernel_axes], index[:, self.choice.learners_per]
        return Swarm.of(learner_of, columns, Factors.of(self.kernels, columns), values)

    def solve(
        self, solver: Solver, groups: Ints | None, start: Floats | None
    ) -> tuple[float, Floats]:
        """C and α. `groups` are the user's slacks."""
        problem, start = self.problem, None if start is None else start[self.order]
        if isinstance(problem, Swarm) and groups is not None:
            slacks, slack_of = np.unique(groups[self.order], return_inverse=True)
            problem = replace(problem, slack_of=slack_of, slack_count=len(slacks))
        penalty, ordered = solver.solve(problem, self.choice.penalty, start)
        return penalty, ordered[np.argsort(self.order)]

    def tally(self, coefficients: Floats, index: Ints, resources: Resources) -> Tally:
        """A symmetric relation's cell gets the mean of its two orders."""
        index = np.where(index == UNKNOWN, self.evidence.observed.shape, index)
        symmetric, weights = self.evidence.observed.symmetric, coefficients[self.order]

        def count(block: Ints) -> list[Floats]:
            orders = [block] if symmetric is None else [block, swapped(block, symmetric)]
            return [
                np.mean([self._votes(*election, weights, each) for each in orders], axis=0)
                for election in elections
            ]

        elections, blocks = self._elections, 1 + len(index) // _QUERIES_PER_TASK
        counted = resources.map(count, np.array_split(index, blocks))
        return Tally(*map(np.concatenate, zip(*counted, strict=True)))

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
        self, problem: RelationalQuadratic | Swarm, ballots: Vectors, weights: Floats, index: Ints
    ) -> Floats:
        if ballots.length == 0:
            return np.zeros((len(index), 0))
        if isinstance(problem, RelationalQuadratic):
            return problem.votes(weights, ballots, index)
        rows = row_offsets(self.kernels, index[:, self.kernel_axes])
        return problem.votes(weights, ballots, index[:, self.choice.learners_per], rows)


@stored("margin.relation")
@dataclass(frozen=True, eq=False)
class RelationMargins(Machine):
    """A solved machine. It keeps the cells and α, and rebuilds its kernels."""

    penalty: float
    coefficients: Floats
    readout: Readout

    def estimate(self, cells: Cells, resources: Resources, *, spread: bool = True) -> Estimate:
        values, parts = self.evidence.values, []
        blocks = 1 + len(cells) * values.ballots.shape[1] // _VOTES_PER_BLOCK
        for index in np.array_split(cells.index, blocks):
            tally = self.tally(self.coefficients, index, resources)
            sources = self.evidence.sources(index, self.choice.learners_per)
            if spread:
                parts.append(decode(values, tally, self.readout, sources, index))
            else:
                parts.append(Estimate(self.readout.scores(values, tally, index), sources))
        return Estimate.stacked(parts)

    def folded_in(self, more: Observations, resources: Resources) -> "RelationMargins":
        """A new learner is fitted to the slacks that the others left. Other new cells get zero."""
        evidence, axis = self.evidence.joined(more), self.choice.learners_per
        padded = np.pad(self.coefficients, (0, len(evidence.index) - len(self.coefficients)))
        grown = replace(self, evidence=evidence, coefficients=padded)
        if axis is not None and isinstance(problem := grown.problem, Swarm):
            order, fitted = grown.order, grown.order < evidence.batch_ends[0]
            new = np.flatnonzero(~np.isin(problem.learner_of, self.evidence.index[:, axis]))
            slacks = problem.slacks(np.where(fitted, problem.times(padded[order]) - 1, 0))[0]
            learners, given = problem.subset(new), slacks[problem.slack_of[new]]
            padded[order[new]] = solve_given_slacks(learners, given, self.penalty)
        return grown

    def entity_vectors(self, axis: int) -> Floats:
        learned = self.learned[axis] if self.learned else None
        return self.evidence.entity_kernel(axis).vectors(self.choice, learned)
