"""Both stages of a large graph together: the odds that a place is listed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.data.observations import Observations
from kernfill.learners.links.graph.features import GraphFeatures
from kernfill.learners.links.graph.search import GraphSearch
from kernfill.learners.links.recipe import Recipe
from kernfill.learners.links.scorer import side_inputs
from kernfill.learners.links.side import SideKernel
from kernfill.learners.links.stack import Links, Stack
from kernfill.numerics.parallel import Resources, batches, blas_threads
from kernfill.numerics.solvers.ranking import Weights, evaluate
from kernfill.storable import stored

_PLACES_PER_BLOCK = 32_768


@stored("network.graph_scorer")
@dataclass(frozen=True, eq=False)
class GraphScorer:
    """What was trained is stored. What was counted is counted again when asked."""

    observed: Observations
    recipe: Recipe
    side_kernels: tuple[SideKernel, ...]
    """For each axis."""
    seed: int
    vectors: Floats
    """Of the stack's nodes and then of its layers: see `solvers.bilinear`."""
    inputs: Floats
    biases: Floats
    outputs: Floats
    """The second stage's `Weights`, for features as they come. Its groups are the layers."""

    @cached_property
    def stack(self) -> Stack:
        return Stack(self.observed)

    @cached_property
    def features(self) -> GraphFeatures:
        with blas_threads(1):
            sides = side_inputs(self.stack, self.side_kernels, self.recipe)
            return GraphFeatures(self.stack.links, self.vectors, sides, self.recipe)

    @cached_property
    def search(self) -> GraphSearch:
        return GraphSearch(self.features)

    def negatives(self, hidden: Links, count: int, rng: np.random.Generator) -> tuple[Ints, Floats]:
        """See `FirstStage.negatives`."""
        return self.search.sample(hidden, count, rng)[1:]

    def log_odds(self, places: Ints, resources: Resources) -> Floats:
        found, links = np.empty(places.shape[1]), self.stack.links
        if not len(found):
            return found
        if links.symmetric:
            places = np.stack([places[0], places[1:].min(axis=0), places[1:].max(axis=0)])
        features, weights = self.features, Weights(self.inputs, self.biases, self.outputs)

        def score(block: tuple[Ints, Ints]) -> None:
            chosen, sides = block
            some = places.take(chosen, axis=1)
            lift = evaluate(weights, features.matrix(some, sides), some[0])
            found[chosen] = links.rates.log_odds(some) + lift

        resources.map(score, by_walk(places, features.degrees))
        return found


def by_walk(places: Ints, degrees: Ints) -> list[tuple[Ints, Ints]]:
    """Blocks of positions among the places, and the side to walk from, for little work in all.

    A walk costs about its node's degree, which the places that have that node share.
    """
    first, second = (np.bincount(ends)[ends] / (degrees[ends] + 10) for ends in places[1:])
    sides = (second > first).astype(np.int64)
    order = np.argsort(2 * np.where(sides, places[2], places[1]) + sides, kind="stable")
    return [(order[some], sides[order[some]]) for some in batches(len(order), _PLACES_PER_BLOCK)]
