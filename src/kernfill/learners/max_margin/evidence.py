"""The cells of a relation, and all that follows from them before any setting is tuned."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.indices import with_mirror_images
from kernfill.data.observations import Cells, Observations
from kernfill.kernels.base import Kernel
from kernfill.learners.base import Source
from kernfill.learners.max_margin.entities import EntityKernel
from kernfill.learners.max_margin.values import Centring, Values, fitted_value_kernel
from kernfill.learners.similarity.content import described
from kernfill.learners.similarity.profiles import profiles
from kernfill.storable import stored


def both_orders(observed: Observations) -> tuple[Observations, Ints]:
    """The cells without their context, each in both orders if the relation is symmetric.

    Also returns, for each of these, the position of the cell that it came from.
    """
    index, origin = with_mirror_images(observed.cells.index, observed.symmetric)
    if origin is None:
        origin = np.arange(len(index))
    cells, codes = Cells.at(index), observed.codes[origin]
    return replace(observed, cells=cells, codes=codes, context_names=(), context_spaces=()), origin


@stored("margin.evidence")
@dataclass(frozen=True, eq=False)
class Evidence:
    observed: Observations
    """From `both_orders`."""
    centring: Centring
    kernel: Kernel | None
    value_kernel: Kernel | Floats | None
    fitted: tuple[int, ...]
    """The size of each entity set in the fit."""
    batch_ends: tuple[int, ...]
    """Where the cells of the fit end, and those of each later folding in."""
    landmarks: int = 600
    """The entities that stand for all in a kernel's averages: the cost is their square."""

    @classmethod
    def of(
        cls, observed: Observations, kernel: Kernel | None, value_kernel: Kernel | Floats | None
    ) -> "Evidence":
        index = observed.cells.index
        centring = Centring.fit(observed.space, observed.codes, index, observed.shape)
        if value_kernel is not None:
            targets = centring.targets(observed.codes, index)
            value_kernel = fitted_value_kernel(value_kernel, observed.space, targets)
        sizes = tuple(len(entities) for entities in observed.entity_sets)
        return cls(observed, centring, kernel, value_kernel, sizes, (len(observed),))

    def joined(self, more: Observations) -> "Evidence":
        """With new entities, whose cells change the profile and the bias of no other entity."""
        more = both_orders(more)[0]
        observed = self.observed.joined(more)
        joined = replace(self, observed=observed, batch_ends=(*self.batch_ends, len(observed)))
        used = joined.describing[len(self.observed) :]
        centring = self.centring.with_biases_from(more.codes, more.cells.index, used, more.shape)
        return replace(joined, centring=centring)

    @property
    def index(self) -> Ints:
        return self.observed.cells.index

    @cached_property
    def describing(self) -> Bools:
        """Cells by axes: whether the cell came in the first batch in which its entity had any."""
        describing = np.ones(self.index.shape, dtype=bool)
        if len(self.batch_ends) > 1:
            batch = np.searchsorted(self.batch_ends, np.arange(len(self.index)), side="right")
            for axis, count in enumerate(self.observed.shape):
                axes, first = self.observed.axes_like(axis), np.full(count, len(self.batch_ends))
                np.minimum.at(first, self.index[:, axes], batch[:, None])
                describing[:, axis] = first[self.index[:, axis]] == batch
        return describing

    @cached_property
    def values(self) -> Values:
        targets = self.centring.targets(self.observed.codes, self.index)
        return Values(self.centring, self.observed.codes, targets, self.value_kernel)

    @cached_property
    def _entity_kernels(self) -> dict[int, EntityKernel]:
        return {}

    def entity_kernel(self, axis: int) -> EntityKernel:
        observed, index, used = self.observed, self.index, self.describing
        if (position := observed.set_of_axis[axis]) not in self._entity_kernels:
            entities, axes = observed.entities(axis), observed.axes_like(axis)
            trained = np.isin(np.arange(len(entities)), index[: self.batch_ends[0], axes])
            # A profile on the second symmetric axis would repeat that on the first.
            axes = [each for each in axes if each not in (observed.symmetric or ())[1:]]
            parts = self.centring.centred(self.values.targets), np.ones((len(index), 1), np.float32)
            values, ones = (profiles(index, own, axes, len(trained), used) for own in parts)
            self._entity_kernels[position] = EntityKernel(
                entities, self.fitted[position], values, ones, trained, self.kernel, self.landmarks
            )
        return self._entity_kernels[position]

    def sources(self, index: Ints, learners_per: int | None) -> Ints:
        """What the prediction of each of these cells rests on."""
        by_axis = []
        for axis in range(index.shape[1]):
            entities = self.observed.entities(axis)
            sources = np.full(len(entities) + 1, Source.BASELINE, dtype=np.int8)
            if axis == learners_per:
                sources[self.index[:, axis]] = Source.MODEL
            else:
                sources[:-1][described(entities)] = Source.FEATURES
                sources[:-1][self.entity_kernel(axis).seen] = Source.MODEL
            by_axis.append(sources[index[:, axis]])
        worst: Ints = np.max(by_axis, axis=0)
        return worst
