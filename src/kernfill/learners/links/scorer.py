"""Both stages together, by stacking: the odds of a link between entities that have cells.

The second stage learns in episodes. Each hides some of the observed cells, finds features from the
rest, and takes the hidden cells as examples. No feature can then have seen the value that it is to
predict, not even through a kernel.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.data.observations import Observations
from kernfill.learners.links.grid import GridScores, grid_side
from kernfill.learners.links.logistic import Examples, KernelLogistic
from kernfill.learners.links.recipe import (
    FEW_REFERENCES,
    POPULARITY,
    Budget,
    Features,
    Recipe,
    about,
    episode_bytes,
)
from kernfill.learners.links.rules import Rules
from kernfill.learners.links.side import SideKernel
from kernfill.learners.links.spectral import CandidateSearch, SpectralScores, side_basis
from kernfill.learners.links.stack import Links, Stack
from kernfill.numerics.parallel import Resources, blas_threads
from kernfill.storable import stored

_PLACES_PER_BLOCK = 16_384
_FALSE_PER_TRUE = 3  # they are drawn where they are hard, so a few do as well as many
_EXAMPLES_FOR_INFLUENCE = 2048


class FirstStage:
    """The features that one set of visible links gives. `sides` are from `side_inputs`."""

    def __init__(self, links: Links, sides: list[Any], recipe: Recipe) -> None:
        self.links, self._rules = links, Rules(links, recipe)
        self._scores = (GridScores if recipe.on_grid else SpectralScores)(links, sides, recipe)

    @cached_property
    def search(self) -> CandidateSearch:
        assert isinstance(self._scores, SpectralScores)
        return CandidateSearch(self.links, self._rules, self._scores)

    def at(self, places: Ints) -> Features:
        (layer, row, column), rates = places, self.links.rates
        counts = [rates.layer[layer], rates.within[0][layer, row], rates.within[1][layer, column]]
        if self.links.shape[0] > 1:
            counts += [rates.overall[0][row], rates.overall[1][column]]
        if self.links.directed:
            counts += [rates.within[1][layer, row], rates.within[0][layer, column]]
        return about(POPULARITY, *counts) + self._rules.at(places) + self._scores.at(places)

    def matrix(self, places: Ints) -> Floats:
        """Places by features."""
        return np.array([values for _, values in self.at(places)], dtype=np.float32).T

    def negatives(self, hidden: Links, count: int, rng: np.random.Generator) -> tuple[Ints, Floats]:
        """About `count` places that look like the `hidden` ones but are false, and their weights.

        Nearly all false places are plainly so. The hard ones are drawn more often, and each is
        weighted by the number that it stands for.
        """
        if isinstance(self._scores, GridScores):
            return self._scores.negatives(hidden, count, rng)
        places, weights = self.search.sample(count, rng)
        unlisted = np.isnan(self.links.known(places)) & np.isnan(hidden.known(places))
        chosen = unlisted & self.links.possible(places)
        return places[:, chosen], weights[chosen]


def side_inputs(stack: Stack, kernels: tuple[SideKernel, ...], recipe: Recipe) -> list[Any]:
    """For rows, and for columns that are other entities: what their route takes, or None."""

    def of(axis: int) -> Any:
        if recipe.on_grid:
            return grid_side(stack, axis, kernels[axis])
        return side_basis(stack, axis, kernels[axis], recipe.side_rank)

    return [of(axis) if kernels[axis].weights else None for axis in stack.sides]


@stored("network.scorer")
@dataclass(frozen=True, eq=False)
class LinkScorer:
    """Only the second stage is stored. The first needs no tuning, and is rebuilt when asked."""

    observed: Observations
    recipe: Recipe
    side_kernels: tuple[SideKernel, ...]
    """For each axis."""
    logistic: KernelLogistic
    seed: int

    @cached_property
    def stack(self) -> Stack:
        return Stack(self.observed)

    @cached_property
    def first_stage(self) -> FirstStage:
        with blas_threads(1):
            sides = side_inputs(self.stack, self.side_kernels, self.recipe)
            return FirstStage(self.stack.links, sides, self.recipe)

    @cached_property
    def _grid(self) -> Floats:
        """The log-odds of the places scored so far; NaN elsewhere."""
        return np.full(self.stack.size, np.nan)

    def log_odds(self, places: Ints, resources: Resources) -> Floats:
        """That a blank cell is 1; for a list of facts, that a cell with such features is listed."""
        links = self.stack.links
        if links.symmetric:
            places = np.stack([places[0], places[1:].min(axis=0), places[1:].max(axis=0)])
        if not self.recipe.on_grid:
            return self._computed(places, resources)
        keys = links.keys(places)
        missing = np.sort(keys[np.isnan(self._grid[keys])])
        missing = missing[np.diff(missing, prepend=-1) > 0]
        fresh = np.array(np.unravel_index(missing, links.shape))
        orders = (fresh, fresh[[0, 2, 1]]) if links.symmetric else (fresh,)
        self._grid[missing] = np.mean([self._computed(one, resources) for one in orders], axis=0)
        return self._grid[keys]

    def _computed(self, places: Ints, resources: Resources) -> Floats:
        if places.shape[1] == 0:
            return np.empty(0)
        stage = self.first_stage

        def score(block: Ints) -> Floats:
            return stage.links.rates.log_odds(block) + self.logistic(stage.matrix(block))

        with blas_threads(1):
            return np.concatenate(resources.map(score, _blocks(places)))


def train(
    stack: Stack, recipe: Recipe, budget: Budget, seed: int, resources: Resources, task: str
) -> tuple[LinkScorer, dict[str, float]]:
    """The scorer, and the share of its answers that rests on each topic."""
    observed, links, rng = stack.observed, stack.links, np.random.default_rng(seed)
    rounds = -(-budget.episodes // budget.folds)
    folds = [rng.permutation(len(observed)) % budget.folds for _ in range(rounds)]
    affordable = resources.memory // episode_bytes(stack, recipe.on_grid, recipe.rank)
    resources = replace(resources, jobs=max(1, min(resources.jobs, affordable)))

    def run(episode: int) -> tuple[list[str], Examples]:
        hidden = (folds[episode // budget.folds] == episode % budget.folds)[links.cell]
        stage = FirstStage(links.subset(~hidden), sides, recipe)
        own = np.random.default_rng([seed, episode])
        return _examples(stage, links.subset(hidden), budget, own)

    with blas_threads(1):
        kernels = _side_kernels(stack, recipe)
        sides = side_inputs(stack, kernels, recipe)
        topics, parts = zip(*resources.map(run, range(budget.episodes), task), strict=True)
        features, offset, truth, weights = map(np.concatenate, zip(*parts, strict=True))
        logistic = KernelLogistic.fit((features, offset, truth, weights), budget.landmarks, rng)
        sample = features[rng.permutation(len(features))[:_EXAMPLES_FOR_INFLUENCE]]
        influence = logistic.influence(sample, topics[0]) or {POPULARITY: 1.0}
    return LinkScorer(observed, recipe, kernels, logistic, seed), influence


def _side_kernels(stack: Stack, recipe: Recipe) -> tuple[SideKernel, ...]:
    found = {axis: SideKernel.fit(stack, axis, FEW_REFERENCES) for axis in stack.others}
    for axis in stack.sides:
        most = len(stack.members[axis]) if recipe.on_grid else FEW_REFERENCES
        found |= dict.fromkeys(stack.roles(axis), SideKernel.fit(stack, axis, most))
    return tuple(found[axis] for axis in sorted(found))


def _examples(
    stage: FirstStage, hidden: Links, budget: Budget, rng: np.random.Generator
) -> tuple[list[str], Examples]:
    """The topic of each feature, and the examples."""
    links, ones = stage.links, hidden.ones.shape[1]
    true = hidden.ones[:, rng.permutation(ones)[: -(-2 * budget.ones // budget.episodes)]]
    false, weights = stage.negatives(hidden, _FALSE_PER_TRUE * budget.ones // budget.episodes, rng)
    places = np.hstack([true, false])
    truth = np.arange(places.shape[1]) < true.shape[1]
    weights = np.append(np.ones(true.shape[1]), weights) * (0.5 if links.symmetric else 1.0)
    # Hiding only some of the facts, and keeping only some of the ones, each shifts the odds alike.
    share = (true.shape[1] + 1) / (ones + 1) / (budget.folds if links.absent_zero else 1)
    # An entity whose every link is hidden would give away that it has one.
    fair = links.reaches(places)
    features = np.vstack([stage.matrix(block) for block in _blocks(places[:, fair])])
    offset = links.rates.log_odds(places[:, fair]) + np.log(share)
    topics = [topic for topic, _ in stage.at(places[:, :0])]
    return topics, (features, offset, truth[fair], weights[fair])


def _blocks(places: Ints) -> list[Ints]:
    return np.split(places, range(_PLACES_PER_BLOCK, places.shape[1], _PLACES_PER_BLOCK), axis=1)
