"""The dual of MMMVM (thesis 6.54), for a swarm of learners that share their slacks.

    minimise ½ α'Qα − 1'α   subject to α ≥ 0, and Σ α ≤ C over the cells of each slack

Q is block diagonal, a block a learner: Q[i, j] = k(bᵢ, bⱼ) ⟨ψ(xᵢ), ψ(xⱼ)⟩. No two cells of a slack
have the same learner (Remark 92), so Q is diagonal on them, and minimising over all of them at once
is a projection. That is a column step.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.numerics.linalg.compiled import compiled
from kernfill.numerics.solvers.box import MAX_FRANK_WOLFE_STEPS, MAX_PASSES, Method
from kernfill.numerics.solvers.factors import Factors, Groups, Vectors, distinct_rows
from kernfill.numerics.solvers.frank_wolfe import frank_wolfe
from kernfill.numerics.solvers.solution import Solution

_Blocks = tuple[Ints, Ints, Factors, Vectors]
"""Q for the compiled loops: where each learner's cells begin, and then the swarm's own fields."""


@dataclass(frozen=True, eq=False)
class Swarm:
    learner_of: Ints
    """For each cell, int64 and ascending."""
    slack_of: Ints
    slack_count: int
    factors: Factors
    values: Vectors

    @classmethod
    def of(cls, learner_of: Ints, groups: Ints, factors: Factors, values: Vectors) -> "Swarm":
        """Cells share a slack where their rows of `groups` are equal."""
        slacks, slack_of = distinct_rows(groups)
        return cls(learner_of.astype(np.int64), slack_of, len(slacks), factors, values)

    def __len__(self) -> int:
        return len(self.learner_of)

    def subset(self, cells: Ints) -> "Swarm":
        """These cells alone, which must be all those of their learners."""
        parts = self.factors.subset(cells), self.values.subset(cells)
        return Swarm(self.learner_of[cells], self.slack_of[cells], self.slack_count, *parts)

    def absolute(self) -> "Swarm":
        """The same with every entity kernel replaced by its absolute value."""
        return replace(self, factors=self.factors.absolute())

    def diagonal(self) -> Floats:
        return self.factors.diagonal() * self.values.squared_norms()

    @cached_property
    def _curvature(self) -> Floats:
        # Overstating a curvature only shortens the step, and keeps a zero value from dividing.
        diagonal = self.diagonal()
        return np.maximum(diagonal, 1e-6 * (diagonal.max(initial=0.0) or 1.0))

    @cached_property
    def _slacks(self) -> Groups:
        return Groups.of(self.slack_of, self.slack_count)

    @cached_property
    def _blocks(self) -> _Blocks:
        bounds = np.searchsorted(self.learner_of, np.arange(self.learner_of.max(initial=-1) + 2))
        return bounds, self.learner_of, self.factors, self.values

    def times(self, vector: Floats) -> Floats:
        """Costs one row of a block for each coefficient that is not zero."""
        product = np.zeros(len(self))
        cells = np.flatnonzero(vector)
        _add_rows(self._blocks, cells, vector[cells], product, np.zeros(self.values.length))
        return product

    def totals(self, coefficients: Floats) -> Floats:
        """The sum over the cells of each slack."""
        return np.bincount(self.slack_of, coefficients, self.slack_count).astype(np.float64)

    def stiffness(self, coefficients: Floats, penalty: float) -> Floats:
        """For each slack, about how fast the sum of its coefficients falls as it grows."""
        least = 0.5 / float(self._curvature.mean())
        rates: Floats = self.totals((coefficients > 0) / self._curvature) + least
        return rates.clip(max=10 * penalty)

    def slacks(self, gradient: Floats) -> tuple[Floats, Ints]:
        """Each slack's value (6.53), and the cell that needs it most; 0 and −1 if none does."""
        return _worst(self._slacks, gradient)

    def vertex(self, cells: Ints, penalty: float) -> Floats:
        """C at the cells that `slacks` names (6.84)."""
        vertex = np.zeros(len(self))
        vertex[cells[cells >= 0]] = penalty
        return vertex

    def sweep(
        self, coefficients: Floats, gradient: Floats, order: Ints, budget: Floats, give: Floats
    ) -> Floats:
        """Take a column step for each slack in `order`, in place, and return the slacks.

        A slack ξ lets its cells' sum exceed `budget` by `give` times ξ. With C and 0, this is 6.54.
        """
        limits = self._slacks, budget, give
        return _sweep(self._blocks, self._curvature, limits, order, coefficients, gradient)

    def votes(self, coefficients: Floats, ballots: Vectors, learners: Ints, rows: Ints) -> Floats:
        """For each query, Σ αⱼ k(query, j) ballotⱼ over its learner's cells: the sum of 6.67.

        `rows` are the queries' `row_offsets` in the kernels.
        """
        starts = np.searchsorted(self.learner_of, learners)
        stops = np.searchsorted(self.learner_of, learners, side="right")
        return _votes(starts, stops, self.factors._replace(rows=rows), ballots, coefficients)


def feasible(coefficients: Floats, swarm: Swarm, penalty: float) -> Floats:
    """Scale down the coefficients of each slack whose sum is above C."""
    positive = np.maximum(coefficients, 0.0)
    return positive * (penalty / np.maximum(swarm.totals(positive), penalty))[swarm.slack_of]


def solve_swarm(
    swarm: Swarm,
    penalty: float,
    *,
    method: Method = "coordinate",
    start: Floats | None = None,
    tolerance: float = 1e-3,
    max_iterations: int | None = None,
    seed: int = 0,
) -> Solution:
    """Solve until the duality gap is at most `tolerance` times the objective.

    An iteration of `coordinate` is a column step for every slack.
    """
    random, sweeping = np.random.default_rng(seed), method == "coordinate"
    budget, give = np.full(swarm.slack_count, float(penalty)), np.zeros(swarm.slack_count)
    usual = MAX_PASSES if sweeping else MAX_FRANK_WOLFE_STEPS

    def sweep(coefficients: Floats, gradient: Floats) -> None:
        swarm.sweep(coefficients, gradient, random.permutation(swarm.slack_count), budget, give)

    return frank_wolfe(
        swarm.times,
        lambda gradient: swarm.vertex(swarm.slacks(gradient)[1], penalty),
        np.ones(len(swarm)),
        np.zeros(len(swarm)) if start is None else feasible(start, swarm, penalty),
        line_search=method == "frank-wolfe-line-search",
        tolerance=tolerance,
        max_iterations=usual if max_iterations is None else max_iterations,
        sweep=sweep if sweeping else None,
    )


def solve_given_slacks(swarm: Swarm, slacks: Floats, penalty: float, passes: int = 60) -> Floats:
    """Fit further learners to slacks that are already known, one given for each cell.

    The learners are then independent. Every one gets the same passes in the same order, so that
    none depends on which others are solved with it.
    """
    cells = np.arange(len(swarm))
    alone = replace(swarm, slack_of=cells, slack_count=len(swarm))
    coefficients, gradient = np.zeros(len(swarm)), slacks - 1.0
    budget, give = np.full(len(swarm), float(penalty)), np.zeros(len(swarm))
    for _ in range(passes):
        alone.sweep(coefficients, gradient, cells, budget, give)
    return coefficients


@compiled
def _add_rows(q: _Blocks, cells: Ints, weights: Floats, product: Floats, value: Floats) -> None:
    """Add these cells' rows of Q, weighted. `value` is room for one value, all zero."""
    bounds, learner_of, (entries, rows, columns), (starts, coordinates, amounts, _) = q
    for position in range(len(cells)):
        cell, weight = cells[position], weights[position]
        if weight == 0.0:
            continue
        for at in range(starts[cell], starts[cell + 1]):
            value[coordinates[at]] = weight * amounts[at]
        learner = learner_of[cell]
        # Unsigned indices spare the test for a negative one.
        for other in range(np.uint64(bounds[learner]), np.uint64(bounds[learner + 1])):
            term = 0.0
            for at in range(np.uint64(starts[other]), np.uint64(starts[other + np.uint64(1)])):
                term += value[np.uint32(coordinates[at])] * amounts[at]
            for factor in range(len(rows)):
                term *= entries[np.uint64(rows[factor, cell] + columns[factor, other])]
            product[other] += term
        for at in range(starts[cell], starts[cell + 1]):
            value[coordinates[at]] = 0.0


@compiled
def _worst(slacks: Groups, gradient: Floats) -> tuple[Floats, Ints]:
    shortfalls = np.zeros(len(slacks.bounds) - 1)
    cells = np.empty(len(shortfalls), dtype=np.int64)
    for slack in range(len(shortfalls)):
        cells[slack] = -1
        for cell in slacks.members[slacks.bounds[slack] : slacks.bounds[slack + 1]]:
            if -gradient[cell] > shortfalls[slack]:
                shortfalls[slack], cells[slack] = -gradient[cell], cell
    return shortfalls, cells


@compiled
def _sweep(
    q: _Blocks,
    curvature: Floats,
    limits: tuple[Groups, Floats, Floats],
    order: Ints,
    coefficients: Floats,
    gradient: Floats,
) -> Floats:
    slacks, budget, give = limits
    levels = np.zeros(len(budget))
    changes = np.empty(len(coefficients))
    value = np.zeros(q[3].length)
    for slack in order:
        cells = slacks.members[slacks.bounds[slack] : slacks.bounds[slack + 1]]
        # The sum falls with the slack, convex and piecewise linear: Newton's method ends exactly.
        level = 0.0
        while True:
            excess, slope = -budget[slack], give[slack]
            for cell in cells:
                if coefficients[cell] * curvature[cell] - gradient[cell] > level:
                    excess += coefficients[cell] - gradient[cell] / curvature[cell]
                    slope += 1.0 / curvature[cell]
            if not excess / slope > level:
                break
            level = excess / slope
        levels[slack] = level
        for position, cell in enumerate(cells):
            moved = max(coefficients[cell] - (gradient[cell] + level) / curvature[cell], 0.0)
            changes[position] = moved - coefficients[cell]
            coefficients[cell] = moved
        _add_rows(q, cells, changes, gradient, value)
    return levels


@compiled
def _votes(starts: Ints, stops: Ints, factors: Factors, ballots: Vectors, alphas: Floats) -> Floats:
    entries, rows, columns = factors
    votes = np.zeros((len(starts), ballots.length))
    for query in range(len(starts)):
        for cell in range(starts[query], stops[query]):
            weight = alphas[cell]
            if weight != 0.0:
                for factor in range(len(rows)):
                    weight *= entries[rows[factor, query] + columns[factor, cell]]
                for at in range(ballots.bounds[cell], ballots.bounds[cell + 1]):
                    votes[query, ballots.coordinates[at]] += weight * ballots.amounts[at]
    return votes
