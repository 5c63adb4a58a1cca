"""Observations as they are solved: standardised values, over the entities that have cells."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.observations import Observations
from kernfill.data.spaces import Number, Space, Vector
from kernfill.numerics.linalg.kronecker import Sample
from kernfill.storable import stored

_PILE_SHARE = 0.01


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
        # Measured in units of the largest, no square overflows.
        unit = np.abs(embedded).max(axis=0)
        unit[unit == 0] = 1
        centre = (embedded / unit).mean(axis=0) * unit
        scale = (embedded / unit).std(axis=0) * unit
        low, high = np.full((2, len(scale)), [[-np.inf], [np.inf]])
        parts = _parts(observed.space)
        for part, at in parts:
            scale[at] = np.hypot.reduce(scale[at]) * np.sqrt(len(parts)) or 1.0
            if isinstance(part, Number):
                numbers = embedded[:, at]
                for limit, extreme in ((low, numbers.min()), (high, numbers.max())):
                    if np.sum(numbers == extreme) > 2 + _PILE_SHARE * len(numbers):
                        limit[at] = extreme
        return cls(centre, scale, low, high)

    def standardised(self, embedded: Floats) -> Floats:
        return embedded / self.scale - self.centre / self.scale

    def clipped(self, standardised: Floats) -> Floats:
        low, high = self.standardised(np.array([self.low, self.high], dtype=np.float64))
        return np.clip(standardised, low, high)

    def restored(self, standardised: Floats) -> Floats:
        return np.clip(standardised * self.scale + self.centre, self.low, self.high)


def _parts(space: Space) -> list[tuple[Space, slice]]:
    if isinstance(space, Vector):
        return list(zip(space.parts, space.slices, strict=True))
    return [(space, slice(None))]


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
        index, context = observed.cells.index, observed.cells.context
        values = scaling.standardised(observed.space.embed(observed.codes))
        if observed.symmetric is not None:
            first, second = observed.symmetric
            distinct = index[:, first] != index[:, second]
            mirrored = index[distinct]
            mirrored[:, [first, second]] = mirrored[:, [second, first]]
            index = np.concatenate([index, mirrored])
            values, context = (np.concatenate([part, part[distinct]]) for part in (values, context))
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

    def among(self, chosen: tuple[Ints, ...]) -> "Problem":
        """The cells between some entities of each set, given by their positions here."""
        index = np.empty_like(self.sample.index)
        for axis, which in enumerate(self.set_of_axis):
            position = np.full(self.sample.shape[axis], -1)
            position[chosen[which]] = np.arange(len(chosen[which]))
            index[:, axis] = position[self.sample.index[:, axis]]
        kept: Bools = np.asarray((index >= 0).all(axis=1))
        return replace(
            self,
            sample=Sample(index[kept], tuple(len(chosen[which]) for which in self.set_of_axis)),
            values=self.values[kept],
            context=self.context[kept],
            members=tuple(own[some] for own, some in zip(self.members, chosen, strict=True)),
        )
