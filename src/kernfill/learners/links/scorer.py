"""Both stages together, by stacking: the odds of a link between entities that have cells.

The second stage learns in episodes. Each hides some of the observed cells, finds features from the
rest, and takes the hidden cells as examples. No feature can then have seen the value that it is to
predict, not even through a kernel. In a log with times, an episode hides the latest facts that it
has, so the second stage learns what comes next.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit

from kernfill.arrays import Floats, Ints
from kernfill.data.histories import relative_ages
from kernfill.data.observations import Observations
from kernfill.learners.links.grid import GridScores, grid_side
from kernfill.learners.links.histories import (
    HISTORY,
    Histories,
    ItemModels,
    history_examples,
)
from kernfill.learners.links.logistic import KernelLogistic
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
from kernfill.numerics.parallel import Resources, batches, blas_threads
from kernfill.storable import stored

_PLACES_PER_BLOCK = 16_384
_FALSE_PER_TRUE = 3  # they are drawn where they are hard, so a few do as well as many
_EXAMPLES_FOR_INFLUENCE = 2048


class FirstStage:
    """The features that one set of visible links gives. `sides` are from `side_inputs`."""

    def __init__(self, stack: Stack, links: Links, sides: list[Any], recipe: Recipe) -> None:
        self.stack, self.links, self._rules = stack, links, Rules(links, recipe)
        self._scores = (GridScores if recipe.on_grid else SpectralScores)(links, sides, recipe)
        self.items: ItemModels | None = None
        if recipe.histories is not None:
            self.facts = stack.observed.subset(links.cell)
            self.items = ItemModels(self.facts, recipe.histories)
            self.histories = self.items.histories(self.facts)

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
        found = about(POPULARITY, *counts) + self._rules.at(places) + self._scores.at(places)
        if self.items is not None:
            found += about(HISTORY, *self.items.features(self.histories, self.stack.index(places)))
        return found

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
    history_logistic: KernelLogistic | None = None
    """For a log: a second stage that needs only a history, for users who bring new facts."""

    @cached_property
    def stack(self) -> Stack:
        return Stack(self.observed)

    @cached_property
    def first_stage(self) -> FirstStage:
        with blas_threads(1):
            sides = side_inputs(self.stack, self.side_kernels, self.recipe)
            return FirstStage(self.stack, self.stack.links, sides, self.recipe)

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

    def negatives(self, hidden: Links, count: int, rng: np.random.Generator) -> tuple[Ints, Floats]:
        return self.first_stage.negatives(hidden, count, rng)

    def history_chances(self, histories: Histories, index: Ints) -> Floats:
        """That cells of a log hold, whose items are members, by their users' histories alone."""
        items, new = self.first_stage.items, self.stack.new(index).any(axis=1)
        assert self.history_logistic is not None and items is not None
        log_odds = np.empty(len(index))
        for block in batches(len(index), _PLACES_PER_BLOCK):
            features = items.features_alone(histories, index[block], np.asarray(new)[block])
            log_odds[block] = self.history_logistic(features)
        return 0.999 * expit(log_odds)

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
    timed = recipe.histories is not None and recipe.histories.timed
    if recipe.histories is not None and timed:
        folds = [np.floor(relative_ages(observed, recipe.histories.owner, rng) * budget.folds)]
    affordable = resources.memory // episode_bytes(stack, recipe.on_grid, recipe.rank)
    resources = replace(resources, jobs=max(1, min(resources.jobs, affordable)))

    def run(episode: int) -> tuple[list[str], list[Any]]:
        fold, own = folds[episode // budget.folds][links.cell], episode % budget.folds
        stage = FirstStage(stack, links.subset(fold > own if timed else fold != own), sides, recipe)
        hidden = links.subset(fold == own)
        return _examples(stage, hidden, budget, np.random.default_rng([seed, episode]))

    with blas_threads(1):
        kernels = fit_side_kernels(stack, recipe)
        sides = side_inputs(stack, kernels, recipe)
        topics, parts = zip(*resources.map(run, range(budget.episodes), task), strict=True)
        examples: list[Any] = [
            tuple(map(np.concatenate, zip(*one, strict=True))) for one in zip(*parts, strict=True)
        ]
        logistic = KernelLogistic.fit(examples[0], budget.landmarks, rng)
        others = [KernelLogistic.fit_within(*one) for one in examples[1:]]
        features = examples[0][0]
        sample = features[rng.permutation(len(features))[:_EXAMPLES_FOR_INFLUENCE]]
        influence = logistic.influence(sample, topics[0]) or {POPULARITY: 1.0}
    return LinkScorer(observed, recipe, kernels, logistic, seed, *others), influence


def fit_side_kernels(stack: Stack, recipe: Recipe) -> tuple[SideKernel, ...]:
    found = {axis: SideKernel.fit(stack, axis, FEW_REFERENCES) for axis in stack.others}
    for axis in stack.sides:
        most = len(stack.members[axis]) if recipe.on_grid else FEW_REFERENCES
        found |= dict.fromkeys(stack.roles(axis), SideKernel.fit(stack, axis, most))
    return tuple(found[axis] for axis in sorted(found))


def _examples(
    stage: FirstStage, hidden: Links, budget: Budget, rng: np.random.Generator
) -> tuple[list[str], list[Any]]:
    """The topic of each feature, and the examples for each second stage."""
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
    examples: list[Any] = [(features, offset, truth[fair], weights[fair])]
    if stage.items is not None and budget.serves_histories:
        gone = stage.stack.observed.subset(hidden.cell)
        examples.append(history_examples(stage.facts, gone, budget.folds, stage.items.recipe, rng))
    return topics, examples


def _blocks(places: Ints) -> list[Ints]:
    return np.split(places, range(_PLACES_PER_BLOCK, places.shape[1], _PLACES_PER_BLOCK), axis=1)
