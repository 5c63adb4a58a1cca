"""Cold start: the nearest neighbours that answer for an entity that had no cell in the fit.

They are those nearest to it by side information, and likeliest to have given the cells that it has
brought since. Nothing is solved again, so no other entity's answers change.
"""

from collections.abc import Callable

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.data.observations import Observations
from kernfill.learners.links.scorer import LinkScorer
from kernfill.learners.links.side import ENTITIES_PER_BLOCK, SideKernel
from kernfill.learners.similarity.content import described

Chances = Callable[[Ints], Floats]
"""For cells of known entities (cells by axes), the probability of each part (cells by parts)."""


class Neighbours:
    """For one axis. Each array has a row for each entity, and a last one for the unknown entity.

    `trust` is the share of the answer that the neighbours give; 0 where there are none.
    """

    def __init__(self, scorer: LinkScorer, added: Observations, axis: int, holds: Chances) -> None:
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
    return np.asarray(np.log(chance + side.least_chance).sum(axis=2))
