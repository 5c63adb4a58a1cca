"""The fitted network: a probability for any cell, of known entities or of new ones."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.special import expit

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.indices import in_listed_order, positions_among
from kernfill.data.observations import Cells, Observations
from kernfill.learners.base import Estimate, Source
from kernfill.learners.links.candidates import Possible
from kernfill.learners.links.newcomers import StandIns
from kernfill.learners.links.rates import as_scores
from kernfill.learners.links.scorer import LinkScorer
from kernfill.numerics.linalg.subspace import leading_factor
from kernfill.numerics.parallel import Resources
from kernfill.storable import stored

_CELLS_PER_BLOCK = 250_000
_VECTOR_LENGTH = 32
_NEVER = 1e-9
_LEAST_SAVING = 20


class Calibration(Protocol):
    """Of a list of facts: see `uncertainty.facts`."""

    @property
    def idle(self) -> float: ...

    def probability(self, log_odds: Floats) -> Floats: ...


@stored("network.predictor")
@dataclass(frozen=True, eq=False)
class NetworkPredictor:
    scorer: LinkScorer
    listing: Calibration | None
    """Without it, a list of facts gets the probability that a cell is listed, not that it holds."""
    added: Observations
    """All entities, and the cells that were folded in after the fit."""

    @classmethod
    def of(cls, scorer: LinkScorer) -> "NetworkPredictor":
        return cls(scorer, None, scorer.observed.subset(np.empty(0, dtype=np.intp)))

    def estimate(self, cells: Cells, resources: Resources, *, spread: bool = True) -> Estimate:
        index = in_listed_order(cells.index, self.added.symmetric)
        chances = self._mixed(index, resources)
        new, possible = self._new(index), self._possible(index)
        placed = self.scorer.layout.places(index)[0, :: self.scorer.layout.parts] >= 0
        modelled = possible & (placed | new.any(axis=1))
        source = np.where(modelled, Source.MODEL, Source.BASELINE).astype(np.int8)
        idle = np.zeros(len(index), dtype=bool)
        for axis in np.flatnonzero(new.any(axis=0)).tolist():
            entities = index[:, axis]
            informed = self._stand_ins(axis, resources).trust[entities] > 0
            basis = np.where(informed, Source.FEATURES, Source.BASELINE)
            basis[np.isin(entities, self._brought_cells(axis))] = Source.MODEL
            source = np.maximum(source, basis * new[:, axis]).astype(np.int8)
            fitted = (entities >= 0) & (entities < self.scorer.observed.shape[axis])
            idle |= new[:, axis] & fitted & (basis != Source.MODEL)
        if self.listing is not None:
            chances[idle] *= self.listing.idle
        if self.added.absent_zero:
            chances[~possible] = _NEVER
            if len(self.added):
                chances[positions_among(self.added.cells.index, index, self.added.shape) >= 0] = 1
        doubt = np.sqrt(np.mean(chances * (1 - chances), axis=1) + _NEVER) if spread else None
        return Estimate(as_scores(chances), source, doubt)

    def placed(self, index: Ints) -> Bools:
        """Whether the layer and both ends of each fact (facts by axes) had a fact in the fit."""
        return np.asarray((self.scorer.layout.places(index) >= 0).all(axis=0))

    def held_out_log_odds(
        self, facts: Ints, count: int, resources: Resources
    ) -> tuple[Floats, Floats, Floats, float]:
        """The log-odds of held-out facts, and of about `count` unlisted cells; the number of cells
        that each of the latter stands for; and the held-out facts' share of the list."""
        scorer, links = self.scorer, self.scorer.layout.links
        places = scorer.layout.places(facts[self.placed(facts)])
        share = places.shape[1] / (places.shape[1] + len(scorer.observed))
        places = places[:, links.possible(places)]
        if links.symmetric:
            places = np.hstack([places, places[[0, 2, 1]]])
        cells = np.arange(places.shape[1])
        hidden = replace(links, places=places, values=np.ones(len(cells)), cell=cells)
        rng = np.random.default_rng(scorer.plan.seed)
        false, weights = scorer.evidence.false_sample(hidden, count, rng)
        return scorer.log_odds(places, resources), scorer.log_odds(false, resources), weights, share

    def folded_in(self, more: Observations, resources: Resources) -> "NetworkPredictor":
        return replace(self, added=self.added.joined(more))

    def entity_vectors(self, axis: int) -> Floats:
        layout = self.scorer.layout
        profiles = layout.profiles(axis)
        factor = leading_factor(
            lambda block: profiles @ (profiles.T @ block), profiles.shape[0], _VECTOR_LENGTH
        )
        vectors = np.zeros((self.added.shape[axis], max(factor.shape[1], 1)), dtype=np.float32)
        vectors[layout.members[axis], : factor.shape[1]] = factor
        stand_ins = self._stand_ins(axis, Resources())
        for entities, weights in zip(
            stand_ins.entities[:-1].T, stand_ins.weights[:-1].T, strict=True
        ):
            vectors += weights[:, None] * vectors[entities]
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + np.float32(1e-6)
        return vectors

    def shortlists(self, axis: int, count: int) -> bool:
        """Whether an entity of the axis has so many cells that only a `shortlist` is scored."""
        layout = self.scorer.layout
        if self.scorer.plan.on_grid or axis not in layout.pair:
            return False
        cells = layout.links.size // len(layout.members[axis])
        return cells >= _LEAST_SAVING * _shortlisted(count)

    def shortlist(self, axis: int, entity: int, count: int) -> Ints | None:
        """The index of the cells that may be among the entity's best `count`; None for all."""
        layout = self.scorer.layout
        (end,) = layout.number(axis, np.array([entity]))
        if end < 0:
            return None
        prospects = self.scorer.evidence.prospects
        return layout.index(prospects.best(layout.pair.index(axis), end, _shortlisted(count)))

    def _new(self, index: Ints) -> Bools:
        """Cells by axes: whether the entity had no cell in the fit."""
        number = self.scorer.layout.number
        return np.column_stack([number(axis, index[:, axis]) < 0 for axis in range(index.shape[1])])

    def _brought_cells(self, axis: int) -> Ints:
        layout = self.scorer.layout
        roles = layout.pair if layout.shared and axis in layout.pair else (axis,)
        return self.added.cells.index[:, roles].ravel()

    @cached_property
    def _possible(self) -> Possible:
        return Possible.of(self.scorer.observed)

    @cached_property
    def _found_stand_ins(self) -> dict[int, StandIns]:
        return {}

    def _stand_ins(self, axis: int, resources: Resources) -> StandIns:
        if axis not in self._found_stand_ins:
            self._found_stand_ins[axis] = StandIns.of(
                self.scorer, self.added, axis, lambda index: self._direct(index, resources, True)
            )
        return self._found_stand_ins[axis]

    def _mixed(self, index: Ints, resources: Resources, first_axis: int = 0) -> Floats:
        """Cells by parts, with each new entity from `first_axis` on replaced by its stand-ins."""
        chances = self._direct(index, resources, standing_in=first_axis > 0)
        new = self._new(index)
        # Later axes go first: an axis's stand-ins are mixed with the answer that lacks only them.
        for axis in reversed(range(first_axis, index.shape[1])):
            if not new[:, axis].any():
                continue
            stand_ins = self._stand_ins(axis, resources)
            cells = np.flatnonzero(stand_ins.trust[index[:, axis]] > 0)
            count = stand_ins.entities.shape[1]
            step = _CELLS_PER_BLOCK // max(count, 1)
            for start in range(0, len(cells), step):
                block = cells[start : start + step]
                entities = index[block, axis]
                replaced = np.repeat(index[block], count, axis=0)
                replaced[:, axis] = stand_ins.entities[entities].ravel()
                theirs = self._mixed(replaced, resources, axis + 1).reshape(len(block), count, -1)
                mean = np.einsum("cs,csp->cp", stand_ins.weights[entities], theirs)
                chances[block] += stand_ins.trust[entities, None] * (mean - chances[block])
        return np.clip(chances, 0, 1)

    def _direct(self, index: Ints, resources: Resources, standing_in: bool) -> Floats:
        """Cells by parts: the scorer's answer, or the baseline's for a cell that has no place.

        A stand-in gives its observed value where it has one.
        """
        layout, links = self.scorer.layout, self.scorer.layout.links
        places = layout.places(index)
        chances = expit(self.scorer.rates.log_odds(places))
        if self.listing is not None and len(layout.others) > 1:
            # Among four axes or more, known entities may meet in a layer that has no fact.
            chances[~self._new(index).any(axis=1)] *= self.listing.idle
        scored = np.flatnonzero((places >= 0).all(axis=0) & links.possible(places))
        log_odds = self.scorer.log_odds(places[:, scored], resources)
        chances[scored] = (
            expit(log_odds) if self.listing is None else self.listing.probability(log_odds)
        )
        if standing_in or links.absent_zero:
            known = links.known(places[:, scored])
            chances[scored] = np.where(np.isnan(known), chances[scored], known)
        return np.asarray(chances.reshape(len(index), layout.parts))


def _shortlisted(count: int) -> int:
    """How many cells each quick score nominates for a list of `count`."""
    return max(100, 5 * count)
