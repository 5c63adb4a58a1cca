"""A relation's cells, and the kernels between its entities that follow from them (6.8 to 6.10).

k = ((1 − offset) · k(profiles) + offset) · exp(−content · distance(side information))
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.indices import with_mirror_images
from kernfill.data.observations import Cells, Entities, Observations
from kernfill.kernels.base import Kernel
from kernfill.learners.base import Source
from kernfill.learners.max_margin.tuning import Choice
from kernfill.learners.max_margin.values import Centring, Values, finite, fitted_value_kernel
from kernfill.learners.similarity.content import described, each_content_distance
from kernfill.learners.similarity.profiles import cosines, profiles, sharpened, through_neighbours
from kernfill.storable import stored

_LARGEST_DENSE_PROFILES = 20_000_000  # entries; dense ones are faster and take more memory
_VECTOR_LENGTH = 48  # later eigenvectors add little to a likeness


@dataclass(frozen=True, eq=False)
class EntityKernel:
    entities: Entities
    fitted: int
    """How many of the entities the fit knew. The rest were folded in."""
    values: sparse.csr_array
    """The profiles of centred values."""
    presence: sparse.csr_array
    """The profiles of ones."""
    trained: Bools
    """Which entities had cells in the fit."""
    given: Kernel | None
    landmarks: int

    @cached_property
    def seen(self) -> Bools:
        """Which entities have cells."""
        return np.diff(self.presence.indptr) > 0

    def matrix(self, choice: Choice, learned: Floats | None, chosen: Ints | None = None) -> Floats:
        """All the entities and then an unknown one, by the `chosen` ones (by default all)."""
        columns = slice(None) if chosen is None else chosen
        seen = self.seen[columns]
        matrix = np.empty((len(self.entities) + 1, len(seen)), dtype=np.float32)
        if learned is not None:
            matrix[:-1] = self._extended(learned)[:, columns]
            matrix[-1] = matrix[: self.fitted].mean(axis=0)
            return matrix
        self._fill(matrix[:-1], choice, chosen)
        # An entity with no profile is as near to any other as is typical.
        rows = np.flatnonzero(self.trained)[: self.landmarks]
        typical = np.abs(matrix[np.ix_(rows, self.trained[columns])])
        level = float(typical.mean()) if typical.size else 1.0
        matrix[np.append(~self.seen, True)] = matrix[:, ~seen] = level
        if self.distances is not None:
            matrix[:-1] *= np.exp(np.float32(-choice.content) * self.distances[:, columns])
            matrix[-1] *= np.exp(-choice.content)
        return matrix

    def vectors(self, choice: Choice, learned: Floats | None) -> Floats:
        """Nyström features, from evenly spaced entities."""
        landmarks = np.linspace(0, self.fitted - 1, min(self.fitted, self.landmarks)).astype(int)
        columns = self.matrix(choice, learned, landmarks)[:-1]
        eigenvalues, eigenvectors = np.linalg.eigh(columns[landmarks].astype(np.float64))
        kept = np.flatnonzero(eigenvalues > 1e-5 * eigenvalues.max())[::-1][:_VECTOR_LENGTH]
        vectors: Floats = columns @ (eigenvectors[:, kept] / np.sqrt(eigenvalues[kept]))
        return vectors if len(kept) else np.zeros((len(columns), 1))

    @cached_property
    def distances(self) -> Floats | None:
        """A mean over the pieces of side information, weighted by agreement with the profiles."""
        total, weights = None, 0.0
        trained = np.flatnonzero(self.trained)[: self.landmarks]
        pairs = np.triu_indices(len(trained), 1)
        alike = None
        for _, distances in each_content_distance(self.entities, self.fitted):
            if alike is None:
                alike = cosines(self.values[trained])[pairs].astype(np.float64)
            apart = distances[np.ix_(trained, trained)][pairs]
            weight = 1e-3 + max(0.0, -_correlation(apart.astype(np.float64), alike))
            distances *= np.float32(weight)
            total, weights = distances if total is None else total + distances, weights + weight
        return None if total is None else total / np.float32(weights)

    @cached_property
    def _cosines(self) -> dict[int, Floats]:
        """Of the values, by the number of hops; and under 0, of the presence."""
        return {}

    def _cosines_of(self, hops: int, chosen: Ints | None = None) -> Floats:
        profiles = self.values if hops else self.presence
        if hops < 2 and chosen is not None:
            return cosines(profiles, chosen)
        if hops > 1 and hops not in self._cosines:
            self._cosines[hops] = through_neighbours(self._cosines_of(1), self.trained, hops)
        elif hops not in self._cosines:
            self._cosines[hops] = cosines(profiles)
        return self._cosines[hops] if chosen is None else self._cosines[hops][:, chosen]

    def _fill(self, matrix: Floats, choice: Choice, chosen: Ints | None) -> None:
        """Write the kernel between profiles, in place, since it may fill much of the memory."""
        if self.given is not None:
            kernel, sample = self.given.fitted(self.values[self.trained]), self.values.astype(float)
            if np.prod(sample.shape) <= _LARGEST_DENSE_PROFILES:
                sample = sample.toarray()
            matrix[:] = finite(kernel, sample, None if chosen is None else sample[chosen])
            return
        matrix[:] = self._cosines_of(choice.hops, chosen)
        if choice.presence:
            matrix *= 1 - choice.presence
            matrix += np.float32(choice.presence) * self._cosines_of(0, chosen)
        sharpened(matrix, choice.sharpness)
        matrix *= 1 - choice.offset
        matrix += choice.offset

    def _extended(self, learned: Floats) -> Floats:
        """A folded-in entity is the weighted mean of the fitted ones that it resembles most."""
        count = len(self.entities)
        added = np.flatnonzero((np.arange(count) >= self.fitted) | (self.seen & ~self.trained))
        if len(added) == 0:
            return learned
        closeness = 8.0 * cosines(self.values, added).T[:, : self.fitted]
        if self.distances is not None:
            closeness -= 4.0 * self.distances[added, : self.fitted]
        weights = np.exp(closeness - closeness.max(axis=1, keepdims=True))
        weights = weights * (self.trained[: self.fitted] + 1e-6)
        weights /= weights.sum(axis=1, keepdims=True)
        matrix = np.pad(learned, (0, count - self.fitted))
        matrix[added, : self.fitted] = weights @ learned
        matrix[:, added] = matrix[:, : self.fitted] @ weights.T
        return matrix


def _correlation(left: Floats, right: Floats) -> float:
    if len(left) < 2:
        return 0.0
    left, right = left - left.mean(), right - right.mean()
    return float(left @ right / (np.linalg.norm(left) * np.linalg.norm(right) + 1e-12))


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
        return np.max(by_axis, axis=0)
