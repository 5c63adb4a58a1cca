"""The recipe for the first stage's out-of-fold features, and the work and memory that it takes.

A model file holds the recipe and not the features, so every tuned constant of theirs is in it.
Their order, and the constants that only guard against zero, are part of the format.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from kernfill.arrays import Floats
from kernfill.data.histories import is_log
from kernfill.data.observations import Observations
from kernfill.kernels.base import Kernel
from kernfill.learners.links.histories import HistoryRecipe
from kernfill.learners.links.stack import Stack
from kernfill.learners.settings import Settings
from kernfill.learners.similarity.content import most_pieces
from kernfill.storable import stored

Features = list[tuple[str, Floats]]
"""Each feature's topic, which tells the user what it rests on, and its value at some places."""

POPULARITY = "popularity"
PROFILES = "entities with similar links"
SIDE = "side information"
PAIR = "other links of the same pair"
PATHS = "shared neighbours"
FEW_REFERENCES = 1000
"""How many entities of an axis are compared with all others, unless the grid needs them all."""

# Past these, the low-rank route is so much quicker that its loss of accuracy is the lesser cost.
_MOST_GRID_CELLS, _MOST_GRID_OPERATIONS = 16_000_000, 1.5e12
# Two-step paths tell most where they are few, and cost most where they are many.
_MOST_PATH_STEPS, _MOST_PATHS_PER_CELL = 2e9, 200


@stored("network.graph_recipe")
@dataclass(frozen=True)
class GraphRecipe:
    most_cost: int
    """Of a path: see `linalg.walks`. The time to follow them all grows with it."""
    longest: int = 5
    path_prior: float = 10.0
    trait_prior: float = 3.0
    """Cases that shrink the confidence of a rule on paths, and of one between traits."""
    least_returned: float = 0.5
    """A layer with more of its links returned is walked as undirected: far fewer paths."""
    most_products: int = 300_000_000
    """To count the traits that go together. With fewer, more hubs are left out."""
    most_kinds: int = 1000
    kind_ridge: float = 10.0
    """Of the regression of the commonest kinds of link on one another, which costs their cube."""


@stored("network.recipe")
@dataclass(frozen=True, eq=False)
class Recipe:
    """The second stage weighs the features, so the constants need only be of the right order."""

    on_grid: bool
    """Whether kernels act on the full grid. If not, `rank` eigenvectors stand for each."""
    paths: bool
    rank: int
    kernel: Kernel | None
    ridge: float
    decays: tuple[float, float] = 2.0, 3.0
    """Of the kernel between profiles, in each round. Completed profiles bear a narrower one."""
    layer_ridges: tuple[float, float] = 10.0, 3.0
    """Of the regression across layers, in each round. The second has less noise to withstand."""
    unlisted_share: float = 0.7
    """How much of its first score an unlisted cell keeps when the grid is completed."""
    neighbour_power: int = 5
    """A higher one averages fewer neighbours: less bias, more noise."""
    rule_priors: tuple[float, float] = 2, 10
    """Cases that shrink the confidence of a rule on links, and on paths. Paths come in bundles
    that share a pair, so each is weaker evidence than a link."""
    rule_entries: int = 20_000_000
    """The most that a table of rules holds. With fewer, more small layers count as one."""
    side_rank: int = 32
    histories: HistoryRecipe | None = None
    """For a log of users and items."""
    graph: GraphRecipe | None = None
    """For a large graph, whose stages are those of `links.graph`."""


def about(topic: str, *values: Floats) -> Features:
    return [(topic, one) for one in values]


def compressed(chances: Floats, unit: float = 0.1) -> Floats:
    """Like a logarithm above `unit`, yet linear near zero, where regressions may go negative."""
    return np.arcsinh(chances * np.float32(1 / unit))


@dataclass(frozen=True)
class Budget:
    """The work of the second stage. More of each gives it more examples or a richer kernel."""

    folds: int
    episodes: int
    """Each hides one part in `folds` of the observed cells."""
    ones: int
    """Episodes stop early once they have hidden this many ones (or zeros, if those are rarer)."""
    operations: float
    landmarks: int
    serves_histories: bool = True
    """Whether a log gets the further second stage that answers from a history alone."""


_BUDGETS = {
    "quick": Budget(8, 4, 1_500, 2e11, 64),
    "normal": Budget(10, 10, 4_000, 1e12, 192),
    "thorough": Budget(20, 40, 16_000, 8e12, 384),
}
_RANKS = {"quick": 48, "normal": 96, "thorough": 192}


@dataclass(frozen=True)
class GraphBudget:
    """The work on a large graph. More of each ranks better, and takes longer."""

    rank: int
    passes: tuple[int, int, int]
    """Of the low-rank model: before the second stage, before grading, and on all facts."""
    path_work: float
    """The most paths of one length, in a walk from every node."""
    hidden: int
    rivals: int
    """The most facts that the second stage learns to rank, and the rivals of each at each end."""
    units: int
    sweeps: int
    """The size of the second stage, and its passes over those facts."""


GRAPH_BUDGETS = {
    "quick": GraphBudget(16, (3, 1, 1), 3e7, 8_000, 16, 32, 4),
    "normal": GraphBudget(48, (6, 2, 3), 2.5e8, 25_000, 24, 64, 6),
    "thorough": GraphBudget(128, (20, 5, 8), 2e9, 50_000, 40, 128, 12),
}
_FEWEST_GRAPH_FACTS = 20_000  # the second stage learns from one tenth, and needs thousands
_PATH_COSTS = 30, 400


def recipe_for(stack: Stack, settings: Settings, memory: float) -> Recipe:
    rank, ridge = _RANKS[settings.effort], 1 / (settings.penalty or 1.0)
    on_grid = suits_grid(stack) and (
        not stack.observed.absent_zero or episode_bytes(stack, True, rank) <= memory
    )
    paths = stack.shared and _affords_paths(stack, on_grid)
    histories = HistoryRecipe.of(stack.observed) if is_log(stack.observed) else None
    graph = None if on_grid else _graph_recipe(stack, GRAPH_BUDGETS[settings.effort], memory)
    return Recipe(on_grid, paths, rank, settings.kernel, ridge, histories=histories, graph=graph)


def _graph_recipe(stack: Stack, budget: GraphBudget, memory: float) -> GraphRecipe | None:
    if not stack.shared or len(stack.observed) < _FEWEST_GRAPH_FACTS:
        return None
    (layers, nodes, _), ones = stack.shape, stack.links.ones
    degrees = np.bincount(ones[1:].ravel()).astype(float)
    # Beside the low-rank route's arrays: rules on traits and on paths, examples, and their search.
    more = 2 * min(degrees @ degrees, GraphRecipe.most_products) + min(1500 * ones.shape[1], 4e8)
    more += 800 * min(ones.shape[1] / 10, budget.hidden) * budget.rivals + 100 * layers * nodes
    if episode_bytes(stack, False, 2 * budget.rank) + more > memory:
        return None
    return GraphRecipe(int(np.clip(budget.path_work / degrees.sum(), *_PATH_COSTS)))


def budget_for(stack: Stack, settings: Settings, recipe: Recipe) -> Budget:
    links, budget = stack.links, _BUDGETS[settings.effort]
    ones = links.ones.shape[1]
    rarer = ones if links.absent_zero else min(ones, len(links.values) - ones)
    episodes = min(budget.episodes, math.ceil(budget.folds * budget.ones / max(rarer, 1)))
    if recipe.histories is not None and recipe.histories.timed:
        episodes = min(episodes, budget.folds // 2)  # each goes further back, and sees less
    if not recipe.on_grid:
        return replace(budget, episodes=episodes, landmarks=budget.landmarks // 2)
    affordable = max(1, int(budget.operations / _grid_operations(stack)))
    return replace(budget, episodes=min(episodes, affordable))


def suits_grid(stack: Stack) -> bool:
    return stack.size <= _MOST_GRID_CELLS and _grid_operations(stack) <= _MOST_GRID_OPERATIONS


def memory_needed(observed: Observations, settings: Settings) -> int:
    """The bytes of the leanest route. A list of facts has the low-rank one; blanks need a grid."""
    stack = Stack(observed)
    on_grid = {suits_grid(stack), False} if observed.absent_zero else {True}
    return min(episode_bytes(stack, route, _RANKS[settings.effort]) for route in on_grid)


def episode_bytes(stack: Stack, on_grid: bool, rank: int) -> int:
    """The route's arrays; then links and their graph, rates, rule tables, side information, and
    blocks of examples."""
    (layers, rows, columns), observed = stack.shape, stack.observed
    pieces = [most_pieces(observed.entities(axis)) for axis in range(len(observed.keys))]
    lengths = {axis: len(stack.members[axis]) for axis in stack.sides}
    if on_grid:
        squares = sum((14 + 4 * pieces[axis]) * length**2 for axis, length in lengths.items())
        floats = 40 * stack.size + squares + 8 * (4 * layers) ** 2
    else:
        lines = min(2 * len(observed), layers * (rows + columns))
        floats = rank * (len(observed) + lines + 10 * sum(lengths.values()) + layers * rank)
    if is_log(observed):
        floats += 10 * min(max(rows, columns), HistoryRecipe.most_items) ** 2
    for count, size in zip(pieces, observed.shape, strict=True):
        floats += (8 + count) * (2 * min(size, FEW_REFERENCES)) ** 2 if count else 0
    return (
        4 * floats
        + 300 * observed.codes.size * (1 if observed.symmetric is None else 2)
        + 48 * layers * (rows + columns)
        + 12 * min(4 * layers**3, Recipe.rule_entries)
        + min(150_000_000, 5_000 * stack.size)
    )


def _grid_operations(stack: Stack) -> int:
    """Of one pass: factorising and applying the kernels, and regressing layers on one another."""
    layers, rows, columns = stack.shape
    regressors = (4 if stack.shared else 2) * layers
    return (
        30 * sum(len(stack.members[axis]) ** 3 for axis in stack.sides)
        + 20 * stack.size * (rows + columns)
        + 8 * regressors**2 * (rows * columns + regressors)
    )


def _affords_paths(stack: Stack, on_grid: bool) -> bool:
    layers, nodes, _ = stack.shape
    degrees = np.bincount(stack.links.ones[1:].ravel()) / (2 if stack.links.symmetric else 1)
    paths = degrees @ degrees
    if on_grid:
        return bool(layers * (paths + nodes * degrees.sum()) <= _MOST_PATH_STEPS)
    return bool(paths <= _MOST_PATHS_PER_CELL * nodes**2)
