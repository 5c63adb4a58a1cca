"""The kernel between the entities of one set: relational, content-based or hybrid (6.8 to 6.10).

k = ((1 − offset) · k(profiles) + offset) · exp(−content · distance(side information))
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.observations import Entities
from kernfill.kernels.base import Kernel
from kernfill.learners.max_margin.tuning import Choice
from kernfill.learners.max_margin.values import finite
from kernfill.learners.similarity.content import each_content_distance
from kernfill.learners.similarity.profiles import cosines, sharpened, through_neighbours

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
        seen: Bools = np.diff(self.presence.indptr) > 0
        return seen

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
