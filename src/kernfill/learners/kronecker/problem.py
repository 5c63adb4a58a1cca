"""Observations as they are solved: standardised values, over the entities that have cells."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.indices import with_mirror_images
from kernfill.data.observations import Observations
from kernfill.learners.low_rank.tiles import part_scales
from kernfill.numerics.linalg.kronecker import Sample
from kernfill.numerics.standardising import standardised
from kernfill.storable import stored

_PILE_SHARE = 0.01  # of the values; fewer may share an extreme by rounding alone


@stored("least_squares.scaling")
@dataclass(frozen=True, eq=False)
class Scaling:
    """Centres embedded values, and gives each part of a value an equal share of a variance of 1."""

    centre: Floats
    scale: Floats
    low: Floats
    high: Floats
    """Where many numbers pile up at their extreme, nothing lies past it. Elsewhere, infinite."""

    @classmethod
    def of(cls, observed: Observations) -> "Scaling":
        embedded = observed.space.embed(observed.codes).astype(np.float64)
        centre, scale = part_scales(observed.space, embedded)
        scale = np.where(scale > 0, scale * np.sqrt(len(observed.space.scalars)), 1.0)
        ordered = np.concatenate([[part.ordered] * part.size for part in observed.space.scalars])
        extremes = np.array([embedded.min(axis=0), embedded.max(axis=0)])
        piled = np.sum(embedded == extremes[:, None], axis=1) > 2 + _PILE_SHARE * len(embedded)
        return cls(centre, scale, *np.where(piled & ordered, extremes, [[-np.inf], [np.inf]]))

    def standardised(self, embedded: Floats) -> Floats:
        return standardised(embedded, self.centre, self.scale)

    def clipped(self, scores: Floats) -> Floats:
        return np.clip(scores, self.standardised(self.low), self.standardised(self.high))

    def restored(self, scores: Floats) -> Floats:
        return np.clip(scores * self.scale + self.centre, self.low, self.high)


@dataclass(frozen=True, eq=False)
class Problem:
    """A symmetric relation's cells are listed in both orders, which makes its solution so."""

    sample: Sample
    values: Floats
    """Cells by channels."""
    context: Floats
    set_of_axis: tuple[int, ...]
    members: tuple[Ints, ...]
    """For each set of entities, those that `sample` counts, in its order."""

    @classmethod
    def of(
        cls, observed: Observations, scaling: Scaling, members: tuple[Ints, ...] | None = None
    ) -> "Problem":
        """Over `members`, without the cells of others; by default, over entities with cells."""
        index, origins = with_mirror_images(observed.cells.index, observed.symmetric)
        listed = observed if origins is None else observed.subset(origins)
        values = scaling.standardised(observed.space.embed(listed.codes))
        context = listed.cells.context
        everyone = tuple(np.arange(len(entities)) for entities in observed.entity_sets)
        whole = cls(Sample(index, observed.shape), values, context, observed.set_of_axis, everyone)
        if members is None:
            members = tuple(np.unique(index[:, axes]) for axes in whole.axes_of_set)
        return whole.among(members)

    def __len__(self) -> int:
        return len(self.sample)

    @cached_property
    def axes_of_set(self) -> tuple[list[int], ...]:
        sets = np.array(self.set_of_axis)
        return tuple(np.flatnonzero(sets == which).tolist() for which in range(len(self.members)))

    def counts(self, which: int) -> Floats:
        """The number of cells of each member of a set."""
        return np.asarray(sum(self.sample.counts(axis) for axis in self.axes_of_set[which]))

    def shares(self, which: int) -> Floats:
        return self.counts(which) / (len(self) * len(self.axes_of_set[which]))

    def among(self, chosen: tuple[Ints, ...]) -> "Problem":
        """The cells between some entities of each set, given by their positions here."""
        index = np.empty_like(self.sample.index)
        for axis, which in enumerate(self.set_of_axis):
            position = np.full(self.sample.shape[axis], -1)
            position[chosen[which]] = np.arange(len(chosen[which]))
            index[:, axis] = position[self.sample.index[:, axis]]
        kept: Bools = np.asarray((index >= 0).all(axis=1))
        sample = Sample(index[kept], tuple(len(chosen[which]) for which in self.set_of_axis))
        members = tuple(own[some] for own, some in zip(self.members, chosen, strict=True))
        return Problem(sample, self.values[kept], self.context[kept], self.set_of_axis, members)
