"""Both stages together: the odds of a link between entities that have cells.

The second stage learns in episodes. Each hides some of the observed cells, finds clues from the
rest, and takes the hidden cells as examples. No clue can then have seen the value it is to predict,
not even through a kernel.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.observations import Observations
from kernfill.learners.links.blend import Blend, Examples
from kernfill.learners.links.clues import Topic
from kernfill.learners.links.evidence import PLACES_PER_BLOCK, Evidence, FirstStage
from kernfill.learners.links.likeness import Likeness
from kernfill.learners.links.links import Layout
from kernfill.learners.links.plan import FEW_REFERENCES, Plan
from kernfill.learners.links.rates import Rates
from kernfill.numerics.parallel import Resources, blas_threads
from kernfill.storable import stored

_FALSE_PER_TRUE = 3
_EXAMPLES_FOR_INFLUENCE = 2048


@stored("network.scorer")
@dataclass(frozen=True, eq=False)
class LinkScorer:
    """Only the second stage is stored. The first needs no tuning, and is rebuilt when asked."""

    observed: Observations
    plan: Plan
    likeness: tuple[Likeness, ...]
    """For each axis."""
    blend: Blend

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.observed)

    @cached_property
    def rates(self) -> Rates:
        return Rates.of(self.layout.links)

    @cached_property
    def evidence(self) -> Evidence:
        with blas_threads(1):
            return FirstStage(self.layout, self.likeness, self.plan).evidence(self.layout.links)

    @cached_property
    def _grid(self) -> Floats:
        """The log-odds of the places scored so far; NaN elsewhere."""
        return np.full(self.layout.links.size, np.nan)

    def log_odds(self, places: Ints, resources: Resources) -> Floats:
        """That a blank cell is 1; for a list of facts, that a cell with such clues is listed."""
        links = self.layout.links
        if links.symmetric:
            places = np.stack([places[0], places[1:].min(axis=0), places[1:].max(axis=0)])
        if not self.plan.on_grid:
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
        evidence = self.evidence

        def score(start: int) -> Floats:
            block = places[:, start : start + PLACES_PER_BLOCK]
            return evidence.rates.log_odds(block) + self.blend.correction(evidence.features(block))

        with blas_threads(1):
            return np.concatenate(resources.map(score, range(0, places.shape[1], PLACES_PER_BLOCK)))


def train(
    observed: Observations, plan: Plan, resources: Resources, task: str
) -> tuple[LinkScorer, dict[str, float]]:
    """The scorer, and the share of its answers that rests on each topic."""
    layout, rng = Layout(observed), np.random.default_rng(plan.seed)
    rounds = -(-plan.episodes // plan.folds)
    folds = [rng.permutation(len(observed)) % plan.folds for _ in range(rounds)]
    affordable = max(1, min(resources.jobs, resources.memory // plan.episode_bytes(layout)))
    with blas_threads(1):
        stage = FirstStage(layout, _likeness(layout, plan), plan)

        def run(episode: int) -> tuple[Examples, list[Topic]]:
            hidden = folds[episode // plan.folds] == episode % plan.folds
            return _episode(stage, hidden, np.random.default_rng([plan.seed, episode]))

        done = replace(resources, jobs=affordable).map(run, range(plan.episodes), task)
        examples = Examples(
            np.vstack([part.features for part, _ in done]),
            np.concatenate([part.offset for part, _ in done]),
            np.concatenate([part.truth for part, _ in done]),
            np.concatenate([part.weights for part, _ in done]),
        )
        blend = Blend.fit(examples, plan.landmarks, rng)
        sample = examples.features[rng.permutation(len(examples.truth))[:_EXAMPLES_FOR_INFLUENCE]]
        influence = _influence(blend, sample, done[0][1])
    return LinkScorer(observed, plan, stage.likeness, blend), influence


def _likeness(layout: Layout, plan: Plan) -> tuple[Likeness, ...]:
    found: dict[int, Likeness] = {}
    for axis in (*layout.pair, *layout.others):
        most = len(layout.members[axis]) if plan.on_grid and axis in layout.pair else FEW_REFERENCES
        twin = layout.shared and axis == layout.pair[1]
        found[axis] = found[layout.pair[0]] if twin else Likeness.fit(layout, axis, most)
    return tuple(found[axis] for axis in range(len(found)))


def _episode(
    stage: FirstStage, hidden_cells: Bools, rng: np.random.Generator
) -> tuple[Examples, list[Topic]]:
    links, plan = stage.layout.links, stage.plan
    visible, hidden = (
        links.subset(~hidden_cells[links.cell]),
        links.subset(hidden_cells[links.cell]),
    )
    evidence = stage.evidence(visible)
    most = -(-2 * plan.ones // plan.episodes)
    true = hidden.ones[:, rng.permutation(hidden.ones.shape[1])[:most]]
    false, weights = evidence.false_sample(
        hidden, _FALSE_PER_TRUE * plan.ones // plan.episodes, rng
    )

    places = np.hstack([true, false])
    truth = np.arange(places.shape[1]) < true.shape[1]
    weights = np.append(np.ones(true.shape[1]), weights) * (0.5 if links.symmetric else 1.0)
    # Hiding only some of the facts, and keeping only some of the ones, each shifts the odds alike.
    share = (
        (true.shape[1] + 1) / (hidden.ones.shape[1] + 1) / (plan.folds if links.absent_zero else 1)
    )
    # An entity whose every link is hidden would give away that it has one.
    fair = visible.reaches(places)
    first = np.zeros((3, 1), dtype=np.int64)
    features = evidence.features(np.hstack([first, places[:, fair]]))[1:]
    offset = evidence.rates.log_odds(places[:, fair]) + np.log(share)
    topics = [clue.topic for clue in evidence.clues(first)]
    return Examples(features, offset, truth[fair], weights[fair]), topics


def _influence(blend: Blend, sample: Floats, topics: list[Topic]) -> dict[str, float]:
    if not blend.coefficients.any():
        return {Topic.POPULARITY.value: 1.0}
    reliance = {
        topic.value: blend.reliance(sample, np.array(topics) == topic) + 1e-12
        for topic in dict.fromkeys(topics)
    }
    return {name: value / sum(reliance.values()) for name, value in reliance.items()}
