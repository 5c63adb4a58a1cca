"""Known entities that answer for one that had no cell when the model was fitted.

They are those nearest to it by side information, and likeliest to have given the cells that it has
brought since. Nothing is solved again, so no other entity's answers change.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.data.observations import Observations
from kernfill.learners.links.likeness import STAND_INS, nearest
from kernfill.learners.links.scorer import LinkScorer
from kernfill.learners.similarity.content import described

_NEWCOMERS_PER_BLOCK = 1000
_MOST_CELLS_COMPARED = 200
_LEAST_CHANCE = 0.02


@dataclass(frozen=True, eq=False)
class StandIns:
    """For one axis. Each array has a row for each entity, and a last one for the unknown entity."""

    entities: Ints
    weights: Floats
    trust: Floats
    """The share of the answer that the stand-ins give; 0 where there are none."""

    @classmethod
    def of(
        cls, scorer: LinkScorer, added: Observations, axis: int, holds: Callable[[Ints], Floats]
    ) -> "StandIns":
        """`holds` gives, for cells of known entities, the probability of each part."""
        layout, likeness, entities = scorer.layout, scorer.likeness[axis], added.entities(axis)
        roles = layout.pair if layout.shared and axis in layout.pair else (axis,)
        brought = _Brought.of(scorer, added, roles)
        informed = described(entities) & bool(likeness.weights)
        new = layout.number(axis, np.arange(len(entities))) < 0
        counts = np.bincount(brought.owners, minlength=len(entities))
        chosen = np.flatnonzero(new & (informed | (counts > 0)))

        shape = (len(entities) + 1, min(STAND_INS, len(likeness.references)) if len(chosen) else 0)
        found = cls(np.zeros(shape, np.int32), np.zeros(shape, np.float32), np.zeros(shape[0]))
        found.trust[chosen] = 1 - (1 - likeness.trust * informed[chosen]) / (1 + 2 * counts[chosen])
        activity = np.zeros(len(likeness.references))
        if added.absent_zero and counts.any():
            activity = np.log(
                layout.profiles(axis).sum(axis=1)[layout.number(axis, likeness.references)]
            )
        for start in range(0, len(chosen), _NEWCOMERS_PER_BLOCK):
            block = chosen[start : start + _NEWCOMERS_PER_BLOCK]
            affinity = np.zeros((len(block), len(likeness.references)))
            if informed[block].any():
                distances = [
                    part for _, part in likeness.distances(entities, block[informed[block]])
                ]
                affinity[informed[block]] = -likeness.sharpness * np.vstack(distances)
            for line in np.flatnonzero(counts[block]):
                fits = brought.log_likelihoods(block[line], likeness.references, holds)
                # A busy entity has most facts, so each counts as a share of its own. Cells depend
                # on one another, so they weigh less than their number.
                affinity[line] += (fits - activity).sum(axis=0) / np.sqrt(len(fits))
            places, found.weights[block] = nearest(affinity)
            found.entities[block] = likeness.references[places]
        return found


@dataclass(frozen=True, eq=False)
class _Brought:
    """The added cells in which one entity is new, sorted by that entity."""

    owners: Ints
    axes: Ints
    index: Ints
    values: Floats

    @classmethod
    def of(cls, scorer: LinkScorer, added: Observations, roles: tuple[int, ...]) -> "_Brought":
        index = added.cells.index
        new = np.column_stack(
            [scorer.layout.number(axis, index[:, axis]) < 0 for axis in range(index.shape[1])]
        )
        cells = np.flatnonzero((new.sum(axis=1) == 1) & new[:, roles].any(axis=1))
        axes = new[cells].argmax(axis=1)
        order = np.argsort(index[cells, axes], kind="stable")
        cells, axes = cells[order], axes[order]
        values = added.codes[cells].reshape(len(cells), scorer.layout.parts)
        return cls(index[cells, axes], axes, index[cells], values)

    def log_likelihoods(
        self, owner: int, references: Ints, holds: Callable[[Ints], Floats]
    ) -> Floats:
        """The owner's cells by references: of each value, had that reference been in its place."""
        cells = np.arange(*np.searchsorted(self.owners, [owner, owner + 1]))
        cells = cells[np.argsort(-self.values[cells].sum(axis=1), kind="stable")]
        cells = cells[:: -(-len(cells) // _MOST_CELLS_COMPARED)]
        index = np.repeat(self.index[cells], len(references), axis=0)
        axes = np.repeat(self.axes[cells], len(references))
        index[np.arange(len(index)), axes] = np.tile(references, len(cells))
        chance = holds(index).reshape(len(cells), len(references), -1)
        chance = np.where(self.values[cells, None, :] > 0, chance, 1 - chance)
        log_likelihoods: Floats = np.log(chance + _LEAST_CHANCE).sum(axis=2)
        return log_likelihoods
