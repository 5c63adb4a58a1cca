"""The first stage's clues from one set of visible links, and samples of places to learn from."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.learners.links.clues import Clue, Topic
from kernfill.learners.links.grid import GridScores, GridSide
from kernfill.learners.links.likeness import Likeness
from kernfill.learners.links.links import Layout, Links
from kernfill.learners.links.plan import Plan
from kernfill.learners.links.prospects import Prospects
from kernfill.learners.links.rates import Rates
from kernfill.learners.links.rules import Rules
from kernfill.learners.links.spectral import SpectralScores, side_basis

PLACES_PER_BLOCK = 16_384


@dataclass(frozen=True, eq=False)
class FirstStage:
    """What stays the same from one set of visible links to the next."""

    layout: Layout
    likeness: tuple[Likeness, ...]
    plan: Plan

    @property
    def _axes(self) -> tuple[int, ...]:
        return self.layout.pair[:1] if self.layout.shared else self.layout.pair

    @cached_property
    def _grid_sides(self) -> list[GridSide | None]:
        return [GridSide.of(self.layout, axis, self.likeness[axis]) for axis in self._axes]

    @cached_property
    def _side_bases(self) -> list[Floats | None]:
        return [side_basis(self.layout, axis, self.likeness[axis]) for axis in self._axes]

    def evidence(self, links: Links) -> "Evidence":
        rates = Rates.of(links)
        scores = (
            GridScores.of(links, rates, self._grid_sides, self.plan)
            if self.plan.on_grid
            else SpectralScores.of(links, self._side_bases, self.plan)
        )
        return Evidence(links, rates, Rules.of(links, paths=self.plan.paths), scores)


@dataclass(frozen=True, eq=False)
class Evidence:
    links: Links
    rates: Rates
    rules: Rules
    scores: GridScores | SpectralScores

    @cached_property
    def prospects(self) -> Prospects:
        assert isinstance(self.scores, SpectralScores)
        return Prospects(self.links, self.rates, self.rules, self.scores)

    def clues(self, places: Ints) -> list[Clue]:
        layer, row, column = places
        rates = self.rates
        counts = [rates.layer[layer], rates.within[0][layer, row], rates.within[1][layer, column]]
        if self.links.shape[0] > 1:
            counts += [rates.overall[0][row], rates.overall[1][column]]
        if self.links.directed:
            counts += [rates.within[1][layer, row], rates.within[0][layer, column]]
        popularity = [Clue(Topic.POPULARITY, values) for values in counts]
        return popularity + self.rules.clues(places) + self.scores.clues(places)

    def features(self, places: Ints) -> Floats:
        """Places, of which there must be some, by clues."""
        starts = range(0, places.shape[1], PLACES_PER_BLOCK)
        blocks = (self.clues(places[:, start : start + PLACES_PER_BLOCK]) for start in starts)
        return np.vstack(
            [np.array([clue.values for clue in block], dtype=np.float32).T for block in blocks]
        )

    def false_sample(
        self, hidden: Links, count: int, rng: np.random.Generator
    ) -> tuple[Ints, Floats]:
        """About `count` places that look like the `hidden` ones but are false, and their weights.

        Nearly all false places are plainly so. The doubtful ones are drawn more often, and each
        is weighted by the number that it stands for.
        """
        if isinstance(self.scores, SpectralScores):
            places, weights = self.prospects.sample(count, rng)
            unlisted = np.isnan(self.links.known(places)) & np.isnan(hidden.known(places))
            chosen = unlisted & self.links.possible(places)
            return places[:, chosen], weights[chosen]
        if self.links.absent_zero:
            false = np.ones(self.links.shape, dtype=bool)
            false &= ~np.eye(*self.links.shape[1:], dtype=bool) | self.links.loops
            false[tuple(self.links.places)] = false[tuple(hidden.places)] = False
            keys: Ints = np.flatnonzero(false)
        else:
            keys = hidden.keys(hidden.places[:, hidden.values == 0])
        chance = np.ones(len(keys))
        if len(keys) > count:
            doubt = np.clip(self.scores.rough.ravel()[keys], 0, 1).astype(float)
            doubt += doubt.mean() / 2 + 1e-9
            chance = np.minimum(doubt * (count / doubt.sum()), 1)
        chosen = rng.random(len(keys)) < chance
        return np.array(np.unravel_index(keys[chosen], self.links.shape)), 1 / chance[chosen]
