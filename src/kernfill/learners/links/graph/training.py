"""Fitting a large graph, on ever more of its facts.

The low-rank model first learns without the held-out facts and without a further share. The second
stage learns to rank that share, from features that never saw it. The low-rank model then goes on
with that share, which gives the fit to be graded, and last with the held-out facts.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.learners.links.graph.features import GraphFeatures
from kernfill.learners.links.graph.scorer import GraphScorer, by_walk
from kernfill.learners.links.graph.search import GraphSearch
from kernfill.learners.links.recipe import GRAPH_BUDGETS, POPULARITY, GraphBudget, Recipe
from kernfill.learners.links.scorer import fit_side_kernels, side_inputs
from kernfill.learners.links.stack import Links, Stack
from kernfill.learners.settings import Settings
from kernfill.numerics.parallel import Resources, blas_threads
from kernfill.numerics.solvers.bilinear import Factorisation
from kernfill.numerics.solvers.ranking import Lists, Weights, evaluate, solve_ranking

_HIDDEN_SHARE = 0.1  # more gives more examples, from a graph less like the whole one
_FALSE_PER_TRUE = 5  # drawn from all places, to set the level of the odds
_EXAMPLES_FOR_INFLUENCE = 4096


def train_graph(
    whole: Stack, trained: Stack, recipe: Recipe, settings: Settings, resources: Resources
) -> tuple[GraphScorer, GraphScorer, dict[str, float]]:
    """The scorer of all facts, that of the `trained` ones, and what their answers rest on."""
    budget, rng = GRAPH_BUDGETS[settings.effort], np.random.default_rng(settings.seed)
    links, facts = trained.links, len(trained.observed)
    share = min(_HIDDEN_SHARE, budget.hidden / len(links.cell))
    hide = (rng.random(facts) < share)[links.cell]
    visible, hidden = links.subset(~hide), links.subset(hide)
    factors = Factorisation(links.shape[1], links.shape[0], budget.rank, rng)
    done, steps = 0, sum(budget.passes) + 1

    def advance() -> None:
        nonlocal done
        resources.progress("Fitting", done := done + 1, steps)

    with blas_threads(1):
        factors.train(visible.ones, budget.passes[0], advance)
        kernels = fit_side_kernels(trained, recipe)
        sides = side_inputs(trained, kernels, recipe)
        features = GraphFeatures(visible, factors.vectors, sides, recipe)
        cases = _cases(features, hidden, share, budget, rng, resources)
        weights, influence = _second_stage(cases, features.topics, links.shape[0], budget, rng)
        del features, cases
        advance()

        factors.train(links.ones, budget.passes[1], advance)
        vectors = factors.vectors.copy()
        partial = GraphScorer(trained.observed, recipe, kernels, settings.seed, vectors, *weights)

        nodes, layers = _positions(trained, whole)
        factors = factors.among(nodes, layers, whole.shape[1], whole.shape[0])
        factors.train(whole.links.ones, budget.passes[2], advance)
        biases = np.tile(weights.biases.mean(axis=0), (whole.shape[0], 1))
        biases[layers] = weights.biases
        grown: dict[str, Any] = {"vectors": factors.vectors, "biases": biases}
        kernels = fit_side_kernels(whole, recipe)
    return (
        replace(partial, observed=whole.observed, side_kernels=kernels, **grown),
        partial,
        influence,
    )


def _positions(part: Stack, whole: Stack) -> tuple[Ints, Ints]:
    """Where the nodes of a stack, and its layers, are in one with more facts."""
    axis, layers = part.pair[0], np.arange(part.shape[0])
    corners = part.index(np.stack([layers, 0 * layers, 0 * layers]))
    return whole.number(axis, part.members[axis]), whole.places(corners)[0]


def _cases(
    features: GraphFeatures,
    hidden: Links,
    share: float,
    budget: GraphBudget,
    rng: np.random.Generator,
    resources: Resources,
) -> Lists:
    """Each hidden fact against rivals at one end, and at the other; and false places at large."""
    links, search = features.links, GraphSearch(features)
    # An entity whose every link is hidden would give away that it has one.
    true = hidden.ones[:, links.reaches(hidden.ones)]
    count = true.shape[1]
    parts: list[tuple[Any, ...]] = [(np.arange(2 * count), np.tile(true, 2), np.ones(2 * count))]
    for side in (0, 1):
        line, *rest = search.rivals(side, true[0], true[1 + side], hidden, budget.rivals, rng)
        parts.append((line + side * count, *rest))
    line, *rest = search.sample(hidden, _FALSE_PER_TRUE * count, rng)
    parts.append((line + 2 * count, *rest))
    lists, places, weights = (np.hstack(part) for part in zip(*parts, strict=True))

    lists = rng.permutation(lists.max(initial=0) + 1)[lists]
    order = np.argsort(lists, kind="stable")
    places, matrix = places[:, order], np.empty((len(order), len(features.topics)), np.float32)

    def fill(block: tuple[Ints, Ints]) -> None:
        matrix[block[0]] = features.matrix(places.take(block[0], axis=1), block[1])

    resources.map(fill, by_walk(places, features.degrees))
    offset = links.rates.log_odds(places) + np.log(share)
    return Lists(matrix, places[0].copy(), offset, order < 2 * count, weights[order], lists[order])


def _second_stage(
    cases: Lists, topics: list[str], layers: int, budget: GraphBudget, rng: np.random.Generator
) -> tuple[Weights, dict[str, float]]:
    """Its weights, and the shares of how much the log-odds vary with each topic's features."""
    matrix = cases.features
    sample = rng.integers(len(matrix), size=min(len(matrix), _EXAMPLES_FOR_INFLUENCE))
    points, groups = matrix[sample], cases.groups[sample]
    centre, scale = _moments(points)
    matrix -= centre
    matrix /= scale
    inputs, biases, outputs = solve_ranking(cases, layers, budget.units, budget.sweeps, rng)
    inputs /= scale[:, None]
    weights = Weights(inputs, biases - centre @ inputs, outputs)

    full, sizes = evaluate(weights, points, groups), {POPULARITY: 1e-12}
    for topic in dict.fromkeys(topics) if len(points) else ():
        without = evaluate(weights, np.where(np.array(topics) == topic, centre, points), groups)
        sizes[topic] = float(np.std(full - without)) + 1e-12
    return weights, {topic: size / sum(sizes.values()) for topic, size in sizes.items()}


def _moments(points: Floats) -> tuple[Floats, Floats]:
    """The floor keeps a feature that is seldom set from towering over the others."""
    if not len(points):
        return np.zeros(points.shape[1], np.float32), np.ones(points.shape[1], np.float32)
    return points.mean(axis=0), points.std(axis=0) + np.float32(0.1)
