"""How much work a fit gets: its rounds and steps, its folds, and the entities that it tunes on."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

import numpy as np

from kernfill.arrays import Bools, Ints
from kernfill.data.observations import Observations
from kernfill.learners.kronecker.design import terms_of
from kernfill.learners.kronecker.problem import Problem
from kernfill.learners.settings import Effort, Settings
from kernfill.learners.similarity.content import most_pieces
from kernfill.numerics.linalg.kronecker import product_cost

# On this many cells, tuning a hundred weights flatters the error by less than its own noise.
_ENOUGH_HELD_OUT = 6000
_FOLD_SHARE = 0.125  # a larger fold is steadier, but tunes for fewer cells than the fit will have
_PAIRS_IN_ALL_FOLDS = 10_000_000  # each fold holds its own distances between entities
_CHEAP_PRODUCT = 2e8  # multiply-adds; below this, more rounds cost only seconds
_RELATIONAL_DISTANCES = 7


@dataclass(frozen=True)
class Budget:
    steps: tuple[int, ...]
    """Of tuning, in each round. The rounds end early when one does not help."""
    cheap_steps: tuple[int, ...]
    """The same, where a product is cheap."""
    folds: int
    tuned_entities: int
    tuned_product: float
    """The most that a product may cost while tuning, in multiply-adds."""


BUDGETS: dict[Effort, Budget] = {
    "quick": Budget((3,), (6, 3, 3), 2, 1000, 1e9),
    "normal": Budget((8, 5), (10, 6, 5, 4, 4, 4), 4, 2000, 3e9),
    "thorough": Budget((20, 12, 8), (24, 16, 12, 8, 8, 8, 8, 8), 8, 4000, 2e10),
}


def steps_of(settings: Settings, problem: Problem) -> tuple[int, ...]:
    budget, cost = (
        BUDGETS[settings.effort],
        product_cost(problem.sample.shape, *problem.values.shape),
    )
    steps = budget.cheap_steps if cost < _CHEAP_PRODUCT else budget.steps
    # The user's own kernel is not refined.
    return steps if settings.kernel is None else (sum(steps[:2]),)


def tunes_on_held_out(observed: Observations, held_out: Bools) -> bool:
    """Whether enough held-out cells lie between entities that have other cells."""
    index, usable = observed.cells.index, np.ones(held_out.sum(), dtype=bool)
    for axis, length in enumerate(observed.shape):
        usable &= np.bincount(index[~held_out, axis], minlength=length)[index[held_out, axis]] > 0
    return bool(usable.sum() >= _ENOUGH_HELD_OUT)


def own_folds(training: Observations, settings: Settings) -> Iterator[Bools]:
    """Disjoint sets of training cells to validate on. A single cell gives none."""
    budget, cells = BUDGETS[settings.effort], len(training)
    size = max(1, round(_FOLD_SHARE * cells))
    affordable = max(1, _PAIRS_IN_ALL_FOLDS // sum(length**2 for length in training.shape))
    count = min(budget.folds, affordable, -(-2 * _ENOUGH_HELD_OUT // size), cells - 1)
    fold_of_cell = np.random.default_rng(settings.seed).permutation(cells) // size
    return (fold_of_cell == fold for fold in range(count))


def tuned_entities(problem: Problem, settings: Settings) -> tuple[Ints, ...]:
    """For each set, all of its entities or a sample of them, as positions in the problem."""
    budget, rng = BUDGETS[settings.effort], np.random.default_rng(settings.seed)
    queues = [
        # Entities with more cells are favoured, since more of the cells asked for are theirs.
        np.argsort(rng.exponential(size=len(members)) / np.sqrt(problem.shares(which)))
        for which, members in enumerate(problem.members)
    ]
    most = budget.tuned_entities
    while True:
        chosen = tuple(np.sort(queue[:most]) for queue in queues)
        some = problem.among(chosen)
        if most < 20 or product_cost(some.sample.shape, *some.values.shape) <= budget.tuned_product:
            return chosen
        most = int(0.8 * most)


def memory_needed(observed: Observations, settings: Settings) -> int:
    """The most bytes that a fit will hold at once."""
    budget, axes, channels = BUDGETS[settings.effort], len(observed.keys), observed.space.size
    terms = terms_of(observed.shape, settings)
    floats = 7 * channels * prod(length + 1 for length in observed.shape)
    for which, entities in enumerate(observed.entity_sets):
        kernels = sum(observed.set_of_axis[axis] == which for term in terms for axis in term.axes)
        distances = _RELATIONAL_DISTANCES + most_pieces(entities)
        tuned_pairs = min(len(entities), budget.tuned_entities) ** 2
        floats += (kernels + 4) * len(entities) ** 2
        floats += distances * max(tuned_pairs, min(budget.folds * tuned_pairs, _PAIRS_IN_ALL_FOLDS))
    cells = len(observed) * (1 if observed.symmetric is None else 2)
    floats += cells * (30 * axes + 24 * channels + 40 * axes * len(observed.context_names))
    if settings.solver == "cholesky":
        floats += 6 * cells**2
    return 4 * floats
