"""The fitted network: a probability for any cell, of known entities or of new ones."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import ClassVar, NamedTuple, Protocol

import numpy as np
from scipy.special import expit

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.indices import in_listed_order, positions_among
from kernfill.data.observations import Cells, Observations
from kernfill.learners.base import Estimate, Source
from kernfill.learners.links.candidates import Possible
from kernfill.learners.links.graph.scorer import GraphScorer
from kernfill.learners.links.histories import Histories
from kernfill.learners.links.scorer import LinkScorer
from kernfill.learners.links.side import ENTITIES_PER_BLOCK, SideKernel
from kernfill.learners.links.stack import as_scores
from kernfill.learners.similarity.content import described
from kernfill.numerics.linalg.subspace import leading_factor
from kernfill.numerics.parallel import Resources
from kernfill.storable import stored

Scorer = LinkScorer | GraphScorer
Chances = Callable[[Ints], Floats]
"""For cells of known entities (cells by axes), the probability of each part (cells by parts)."""
_CELLS_PER_BLOCK = 250_000
_VECTOR_LENGTH = 32
_NEVER = 1e-9
_LEAST_SAVING = 20  # a shortlist can miss a cell, so it must be this many times shorter


class Neighbours:
    """Cold start, on one axis: the known entities that answer for one with no cell in the fit.

    They are those nearest to it by side information, and likeliest to have given the cells that it
    has brought since. Nothing is solved again, so no other entity's answers change. Each array has
    a row for each entity, and a last one for the unknown entity. `trust` is the share of the answer
    that the neighbours give; 0 where there are none.
    """

    def __init__(self, scorer: Scorer, added: Observations, axis: int, holds: Chances) -> None:
        stack, side, entities = scorer.stack, scorer.side_kernels[axis], added.entities(axis)
        index, new = added.cells.index, stack.new(added.cells.index)
        # A cell tells of its owner, an entity of this axis, if all its other entities are known.
        axes = new.argmax(axis=1)
        usable = (new.sum(axis=1) == 1) & np.isin(axes, stack.roles(axis))
        owners = np.where(usable, index[np.arange(len(index)), axes], -1)
        values = added.codes.reshape(len(added), stack.parts)
        counts = np.bincount(owners[usable], minlength=len(entities))
        informed = described(entities) & bool(side.weights)
        is_new = stack.number(axis, np.arange(len(entities))) < 0
        chosen = np.flatnonzero(is_new & (informed | (counts > 0)))

        shape = len(entities) + 1, min(side.neighbours, len(side.references)) if len(chosen) else 0
        self.entities, self.weights = np.zeros(shape, np.int32), np.zeros(shape, np.float32)
        self.trust = np.zeros(shape[0])
        self.trust[chosen] = 1 - (1 - side.trust * informed[chosen]) / (1 + 2 * counts[chosen])
        activity = np.zeros(len(side.references))
        if added.absent_zero and counts.any():
            activity = np.log(stack.profiles(axis).sum(axis=1)[stack.number(axis, side.references)])
        for start in range(0, len(chosen), ENTITIES_PER_BLOCK):
            block = chosen[start : start + ENTITIES_PER_BLOCK]
            affinity = np.zeros((len(block), len(side.references)))
            if informed[block].any():
                distances = side.distances(entities, block[informed[block]])
                affinity[informed[block]] = -side.sharpness * distances
            for line in np.flatnonzero(counts[block]):
                own = np.flatnonzero(owners == block[line])
                own = own[np.argsort(-values[own].sum(axis=1), kind="stable")]
                own = own[:: -(-len(own) // side.cells_compared)]
                fits = _log_likelihoods(index[own], axes[own], values[own], side, holds)
                # A busy entity has most facts, so each counts as a share of its own. Cells depend
                # on one another, so they weigh less than their number.
                affinity[line] += (fits - activity).sum(axis=0) / np.sqrt(len(fits))
            places, self.weights[block] = side.nearest(affinity)
            self.entities[block] = side.references[places]


def _log_likelihoods(
    index: Ints, axes: Ints, values: Floats, side: SideKernel, holds: Chances
) -> Floats:
    """Cells by references: of each cell's values, had the reference stood on the cell's axis."""
    references = side.references
    index, axes = np.repeat(index, len(references), axis=0), np.repeat(axes, len(references))
    index[np.arange(len(index)), axes] = np.tile(references, len(values))
    chance = holds(index).reshape(len(values), len(references), -1)
    chance = np.where(values[:, None, :] > 0, chance, 1 - chance)
    return np.log(chance + side.least_chance).sum(axis=2)


class Calibration(Protocol):
    """Of a list of facts: see `uncertainty.facts`."""

    @property
    def idle(self) -> float: ...

    def probability(self, log_odds: Floats) -> Floats: ...


class _Grown(NamedTuple):
    """The users of a log who have brought facts about fitted items."""

    axis: int
    counts: Ints
    """Of those facts, for each user and last for the unknown one."""
    histories: Histories


@stored("network.predictor")
@dataclass(frozen=True, eq=False)
class NetworkPredictor:
    scorer: Scorer
    calibration: Calibration | None
    """Without it, a list of facts gets the probability that a cell is listed, not that it holds."""
    added: Observations
    """All entities, and the cells that were folded in after the fit."""
    learns_fitted_entities: ClassVar[bool] = True

    def estimate(self, cells: Cells, resources: Resources, *, spread: bool = True) -> Estimate:
        index = in_listed_order(cells.index, self.added.symmetric)
        stack, chances = self.scorer.stack, self._mixed(index, resources)
        new, possible = stack.new(index), self._possible(index)
        placed = stack.places(index)[0, :: stack.parts] >= 0
        modelled = possible & (placed | new.any(axis=1))
        source = np.where(modelled, Source.MODEL, Source.BASELINE).astype(np.int8)
        idle = np.zeros(len(index), dtype=bool)
        for axis in np.flatnonzero(new.any(axis=0)).tolist():
            entities = index[:, axis]
            informed = self._neighbours(axis, resources).trust[entities] > 0
            basis = np.where(informed, Source.FEATURES, Source.BASELINE)
            basis[np.isin(entities, self.added.cells.index[:, stack.roles(axis)])] = Source.MODEL
            source = np.maximum(source, basis * new[:, axis]).astype(np.int8)
            fitted = (entities >= 0) & (entities < self.scorer.observed.shape[axis])
            idle |= new[:, axis] & fitted & (basis != Source.MODEL)
        if self.calibration is not None:
            chances[idle] *= self.calibration.idle
        if self.added.absent_zero:
            chances[~possible] = _NEVER
            if len(self.added):
                chances[positions_among(self.added.cells.index, index, self.added.shape) >= 0] = 1
        sizes = np.sqrt(np.mean(chances * (1 - chances), axis=1) + _NEVER) if spread else None
        return Estimate(as_scores(chances), source, sizes)

    def placed(self, index: Ints) -> Bools:
        """Whether the layer and both ends of each fact (facts by axes) had a fact in the fit."""
        return np.asarray((self.scorer.stack.places(index) >= 0).all(axis=0))

    def held_out_log_odds(
        self, facts: Ints, count: int, resources: Resources
    ) -> tuple[Floats, Floats, Floats, float]:
        """The log-odds of held-out facts, and of about `count` unlisted cells; the number of cells
        that each of the latter stands for; and the held-out facts' share of the list."""
        scorer, links = self.scorer, self.scorer.stack.links
        places = scorer.stack.places(facts[self.placed(facts)])
        share = places.shape[1] / (places.shape[1] + len(scorer.observed))
        places = places[:, links.possible(places)]
        if links.symmetric:
            places = np.hstack([places, places[[0, 2, 1]]])
        cells = np.arange(places.shape[1])
        hidden = replace(links, places=places, values=np.ones(len(cells)), cell=cells)
        rng = np.random.default_rng(scorer.seed)
        false, weights = scorer.negatives(hidden, count, rng)
        return scorer.log_odds(places, resources), scorer.log_odds(false, resources), weights, share

    def folded_in(self, more: Observations, resources: Resources) -> "NetworkPredictor":
        """Cells between members join the first stage, which needs no tuning. A log's users are
        instead answered for by their histories, so that one user costs one user's work."""
        scorer, stack = self.scorer, self.scorer.stack
        placed = (stack.places(more.cells.index)[:, :: stack.parts] >= 0).all(axis=0)
        by_history = isinstance(scorer, LinkScorer) and scorer.history_logistic is not None
        joining = placed & self._possible(more.cells.index) & (not by_history)
        if joining.any():
            cells = replace(more.subset(joining), entity_sets=scorer.observed.entity_sets)
            scorer = replace(scorer, observed=scorer.observed.joined(cells))
        return replace(self, scorer=scorer, added=self.added.joined(more.subset(~joining)))

    def entity_vectors(self, axis: int) -> Floats:
        stack = self.scorer.stack
        profiles = stack.profiles(axis)
        factor = leading_factor(
            lambda block: profiles @ (profiles.T @ block), profiles.shape[0], _VECTOR_LENGTH
        )
        vectors = np.zeros((self.added.shape[axis], max(factor.shape[1], 1)), dtype=np.float32)
        vectors[stack.members[axis], : factor.shape[1]] = factor
        near = self._neighbours(axis, Resources())
        for entities, weights in zip(near.entities[:-1].T, near.weights[:-1].T, strict=True):
            vectors += weights[:, None] * vectors[entities]
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + np.float32(1e-6)
        return vectors

    def shortlists(self, axis: int, count: int) -> bool:
        """Whether an entity of the axis has so many cells that only a `shortlist` is scored."""
        stack = self.scorer.stack
        if self.scorer.recipe.on_grid or axis not in stack.pair:
            return False
        cells = stack.size // len(stack.members[axis])
        return cells >= _LEAST_SAVING * _shortlisted(count)

    def shortlist(self, axis: int, entities: Ints, count: int) -> list[Ints | None]:
        """For each entity, the index of the cells that may be among its best `count`, some perhaps
        twice; None for all its cells."""
        scorer, stack, each = self.scorer, self.scorer.stack, _shortlisted(count)
        ends = stack.number(axis, entities)
        lists: list[Ints]
        if isinstance(scorer, GraphScorer):
            position, places = scorer.search.best(
                stack.pair.index(axis), ends[ends >= 0], each // 2
            )
            order = np.argsort(position, kind="stable")
            cuts = np.searchsorted(position[order], np.arange(1, np.sum(ends >= 0)))
            lists = np.split(stack.index(places[:, order]), cuts)
        else:
            lists = [self._nominated(scorer, axis, one, each) for one in entities[ends >= 0]]
        found = iter(lists)
        return [next(found) if end >= 0 else None for end in ends]

    def _nominated(self, scorer: LinkScorer, axis: int, entity: int, each: int) -> Ints:
        stack, stage = scorer.stack, scorer.first_stage
        (end,) = stack.number(axis, np.array([entity]))
        index = stack.index(stage.search.best(stack.pair.index(axis), end, each))
        if stage.items is None or axis != stage.items.recipe.owner:
            return index
        grown = self._grown is not None and self._grown.counts[entity] > 0
        histories = self._grown.histories if self._grown and grown else stage.histories
        return np.vstack([index, stage.items.best(histories, entity, each)])

    @cached_property
    def _possible(self) -> Possible:
        return Possible.of(self.scorer.observed)

    @cached_property
    def _grown(self) -> _Grown | None:
        if (recipe := self.scorer.recipe.histories) is None or not len(self.added):
            return None
        owner, fitted = recipe.owner, self.scorer.observed
        brought = self.added.subset(~self.scorer.stack.new(self.added.cells.index)[:, 1 - owner])
        counts = np.bincount(brought.cells.index[:, owner], minlength=brought.shape[owner] + 1)
        facts = fitted.subset(counts[fitted.cells.index[:, owner]] > 0).joined(brought)
        assert isinstance(self.scorer, LinkScorer) and self.scorer.first_stage.items is not None
        return _Grown(owner, counts, self.scorer.first_stage.items.histories(facts))

    @cached_property
    def _found_neighbours(self) -> dict[int, Neighbours]:
        return {}

    def _neighbours(self, axis: int, resources: Resources) -> Neighbours:
        if axis not in self._found_neighbours:
            holds = partial(self._direct, resources=resources, standing_in=True)
            grown = self._grown if self._grown and self._grown.axis == axis else None
            added = self.added.subset(np.arange(0)) if grown else self.added
            self._found_neighbours[axis] = near = Neighbours(self.scorer, added, axis, holds)
            if grown:  # Side information gives way to a history, fact by fact.
                near.trust /= 1 + 2 * grown.counts
        return self._found_neighbours[axis]

    def _mixed(self, index: Ints, resources: Resources, first_axis: int = 0) -> Floats:
        """Cells by parts, with each new entity from `first_axis` on replaced by its neighbours."""
        chances = self._direct(index, resources, standing_in=first_axis > 0)
        new = self.scorer.stack.new(index)
        # Later axes go first: an axis's neighbours are mixed with the answer that lacks only them.
        for axis in reversed(range(first_axis, index.shape[1])):
            if not new[:, axis].any():
                continue
            neighbours = self._neighbours(axis, resources)
            cells = np.flatnonzero(neighbours.trust[index[:, axis]] > 0)
            count = neighbours.entities.shape[1]
            step = _CELLS_PER_BLOCK // max(count, 1)
            for start in range(0, len(cells), step):
                block = cells[start : start + step]
                entities = index[block, axis]
                replaced = np.repeat(index[block], count, axis=0)
                replaced[:, axis] = neighbours.entities[entities].ravel()
                theirs = self._mixed(replaced, resources, axis + 1).reshape(len(block), count, -1)
                mean = np.einsum("cs,csp->cp", neighbours.weights[entities], theirs)
                chances[block] += neighbours.trust[entities, None] * (mean - chances[block])
        return np.clip(chances, 0, 1)

    def _direct(self, index: Ints, resources: Resources, standing_in: bool) -> Floats:
        """Cells by parts: the scorer's answer, or the baseline's for a cell that has no place.

        A neighbour gives its observed value where it has one.
        """
        stack, links = self.scorer.stack, self.scorer.stack.links
        places = stack.places(index)
        chances = expit(links.rates.log_odds(places))
        if self.calibration is not None and len(stack.others) > 1:
            # Among four axes or more, known entities may meet in a layer that has no fact.
            chances[~stack.new(index).any(axis=1)] *= self.calibration.idle
        scored = (places >= 0).all(axis=0) & links.possible(places)
        own = np.zeros(len(scored), dtype=bool)
        if (grown := self._grown) is not None and isinstance(self.scorer, LinkScorer):
            own = (grown.counts[index[:, grown.axis]] > 0) & (places[2 - grown.axis] >= 0)
            chances[own] = self.scorer.history_chances(grown.histories, index[own])
        modelled = scored & ~own
        probability = expit if self.calibration is None else self.calibration.probability
        chances[modelled] = probability(self.scorer.log_odds(places[:, modelled], resources))
        if standing_in or links.absent_zero:
            known = links.known(places[:, scored])
            chances[scored] = np.where(np.isnan(known), chances[scored], known)
        return chances.reshape(len(index), stack.parts)


def _shortlisted(count: int) -> int:
    """How many cells each quick score nominates for a list of `count`."""
    return max(100, 5 * count)
