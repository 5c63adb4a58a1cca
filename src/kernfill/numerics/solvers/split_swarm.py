"""The dual of MMMVM (thesis 6.54) over blocks of learners that stay on their threads or workers.

Learners meet only in their slacks, so a round exchanges a few numbers for each slack.

Frank-Wolfe needs each slack's most negative gradient (6.84), and takes the same steps as it would
unsplit. Column steps would need a round for every slack. So each block takes them on its own copy
of the slacks, and the alternating direction method of multipliers drives the copies to agree:

    minimise Σ ½‖W‖² + C 1'ξ   subject to each block's margins ≥ 1 − its copy, and each copy = ξ

The multiplier of a copy is the block's share of that slack's C.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.numerics.cluster import Held, hold, row_ranges
from kernfill.numerics.parallel import Resources
from kernfill.numerics.solvers.box import MAX_FRANK_WOLFE_STEPS, Method
from kernfill.numerics.solvers.frank_wolfe import relative_gap, step_size
from kernfill.numerics.solvers.solution import Solution
from kernfill.numerics.solvers.swarm import Swarm, feasible

_FEWEST_BLOCKS, _MOST_BLOCKS = 2, 64  # more blocks use more workers, and need more rounds to agree
_CELLS_PER_BLOCK = 250_000
_MAX_ROUNDS = 1_000
_PASSES_PER_ROUND = 2  # more would perfect an answer that the next round changes
_ROUNDS_OF_ADAPTING = 100  # then the stiffness is fixed, as convergence requires

_Block = tuple[int, Swarm]


class _State(NamedTuple):
    coefficients: Floats
    gradient: Floats
    direction: "_State | None" = None
    """Frank-Wolfe's way to the next vertex."""


@dataclass(frozen=True, eq=False)
class _Summary:
    """What a block tells of its α."""

    total: float
    """1'α."""
    energy: float
    """α'Qα."""
    sums: Floats
    """Of α, for each slack."""
    shortfalls: Floats
    """For each slack, the most by which one of its cells misses the margin."""

    @classmethod
    def of(cls, swarm: Swarm, state: _State) -> "_Summary":
        coefficients, gradient, _ = state
        energy, shortfalls = float(np.sum(coefficients * (gradient + 1))), swarm.slacks(gradient)[0]
        return cls(float(coefficients.sum()), energy, swarm.totals(coefficients), shortfalls)

    @classmethod
    def of_all(cls, blocks: list["_Summary"]) -> "_Summary":
        return cls(
            sum(block.total for block in blocks),
            sum(block.energy for block in blocks),
            np.sum([block.sums for block in blocks], axis=0),
            np.max([block.shortfalls for block in blocks], axis=0),
        )

    def descent(self, penalty: float) -> float:
        """The primal objective less the dual one. Where a sum is above C, it stands in for C."""
        hinge = float(np.sum(np.maximum(self.sums, penalty) * self.shortfalls))
        return self.energy - self.total + hinge

    def gap(self, penalty: float) -> float:
        return relative_gap(self.descent(penalty), self.total - self.energy / 2)


def solve_split_swarm(
    swarm: Swarm,
    penalty: float,
    resources: Resources,
    *,
    method: Method = "coordinate",
    start: Floats | None = None,
    tolerance: float = 1e-3,
    max_iterations: int | None = None,
) -> Solution:
    """As `solve_swarm`, and an iteration is a round.

    The blocks depend on the cells alone, so the result is the same wherever they lie.
    """
    if len(swarm) == 0:
        return Solution(np.zeros(0), 0.0, 0, True)
    counts = np.bincount(swarm.learner_of)
    edges = np.concatenate([[0], np.cumsum(counts)])
    wanted = int(np.clip(len(swarm) // _CELLS_PER_BLOCK, _FEWEST_BLOCKS, _MOST_BLOCKS))
    cuts = [(int(edges[run.start]), int(edges[run.stop])) for run in row_ranges(counts, wanted)]
    first = np.zeros(len(swarm)) if start is None else feasible(start, swarm, penalty)
    blocks = [(position, swarm.subset(np.arange(*cut))) for position, cut in enumerate(cuts)]
    states = [_State(first[begin:end], np.zeros(0)) for begin, end in cuts]

    def reached(gap: float) -> bool:
        """Progress is counted in hundredths of the way down to the tolerance, on a log scale."""
        share = np.log(np.clip(gap, tolerance, 1.0)) / np.log(tolerance)
        resources.progress("fitting MMMVM", int(100 * share), 100)
        return gap <= tolerance

    with hold(blocks, resources, states) as held:
        summaries = held.step(_scale, np.ones(swarm.slack_count))
        if method == "coordinate":
            most = _MAX_ROUNDS if max_iterations is None else max_iterations
            gap, rounds = _agree(held, summaries, penalty, reached, most)
        else:
            most = MAX_FRANK_WOLFE_STEPS if max_iterations is None else max_iterations
            searching = method == "frank-wolfe-line-search"
            gap, rounds = _frank_wolfe(held, summaries, penalty, reached, most, searching)
        coefficients = np.concatenate([state.coefficients for state in held.states()])
    return Solution(coefficients, gap, rounds, gap <= tolerance)


def _scale(block: _Block, state: _State, factors: Floats) -> tuple[_State, list[_Summary]]:
    """Multiply α by a factor for each slack, and compute the gradient afresh."""
    swarm = block[1]
    coefficients = state.coefficients * factors[swarm.slack_of]
    scaled = _State(coefficients, swarm.times(coefficients) - 1)
    return scaled, [_Summary.of(swarm, scaled)]


def _agree(
    held: Held[_Block, _State],
    summaries: list[_Summary],
    penalty: float,
    reached: Callable[[float], bool],
    most: int,
) -> tuple[float, int]:
    whole = _Summary.of_all(summaries)
    shares = np.array([block.sums for block in summaries])
    slacks = whole.shortfalls
    stiffness = np.array(held.ask(_stiffness, penalty))
    done = 0
    while done < most and not reached(whole.gap(penalty)):
        reports = held.step(_column_steps, (shares - stiffness * slacks, stiffness, penalty, done))
        summaries, copies, next_stiffness = zip(*reports, strict=True)  # type: ignore[assignment]
        pulls = np.sum(stiffness * copies + shares, axis=0) - penalty
        slacks = np.maximum(pulls / stiffness.sum(axis=0), 0.0)
        shares += stiffness * (copies - slacks)
        done += 1
        if done < _ROUNDS_OF_ADAPTING:
            stiffness = np.array(next_stiffness)
        whole = _Summary.of_all(summaries)
        if whole.sums.max() > penalty and (done == most or reached(whole.gap(penalty))):
            # Only a feasible α has a duality gap.
            whole = _Summary.of_all(held.step(_scale, penalty / np.maximum(whole.sums, penalty)))
    return whole.gap(penalty), done


def _stiffness(block: _Block, state: _State, penalty: float) -> list[Floats]:
    return [block[1].stiffness(state.coefficients, penalty)]


def _column_steps(
    block: _Block, state: _State, shared: tuple[Floats, Floats, float, int]
) -> tuple[_State, list[tuple[_Summary, Floats, Floats]]]:
    (position, swarm), (budgets, stiffness, penalty, done) = block, shared
    coefficients, gradient = state.coefficients.copy(), state.gradient.copy()
    random = np.random.default_rng(done)
    for _ in range(_PASSES_PER_ROUND):
        order = random.permutation(swarm.slack_count)
        copies = swarm.sweep(coefficients, gradient, order, budgets[position], stiffness[position])
    moved = _State(coefficients, gradient)
    return moved, [(_Summary.of(swarm, moved), copies, swarm.stiffness(coefficients, penalty))]


def _frank_wolfe(
    held: Held[_Block, _State],
    summaries: list[_Summary],
    penalty: float,
    reached: Callable[[float], bool],
    most: int,
    line_search: bool,
) -> tuple[float, int]:
    done = 0
    while not reached((whole := _Summary.of_all(summaries)).gap(penalty)) and done < most:
        winners = np.argmax([block.shortfalls for block in summaries], axis=0)
        curvature = held.step(_aim, (winners, penalty))
        step = step_size(done, whole.descent(penalty), curvature if line_search else None)
        summaries = held.step(_move, step)
        done += 1
    return whole.gap(penalty), done


def _aim(block: _Block, state: _State, shared: tuple[Ints, float]) -> tuple[_State, float]:
    """Find the block's part of the way to the vertex, and the curvature along it."""
    (position, swarm), (winners, penalty) = block, shared
    vertex = swarm.vertex(
        np.where(winners == position, swarm.slacks(state.gradient)[1], -1), penalty
    )
    direction = _State(vertex - state.coefficients, swarm.times(vertex) - 1 - state.gradient)
    curvature = float(np.sum(direction.coefficients * direction.gradient))
    return state._replace(direction=direction), curvature


def _move(block: _Block, state: _State, step: float) -> tuple[_State, list[_Summary]]:
    coefficients, gradient, direction = state
    assert direction is not None
    moved = _State(
        coefficients + step * direction.coefficients, gradient + step * direction.gradient
    )
    return moved, [_Summary.of(block[1], moved)]
