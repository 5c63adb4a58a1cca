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
from kernfill.learners.max_margin.values import finite_kernel
from kernfill.learners.similarity.content import each_content_distance
from kernfill.learners.similarity.profiles import cosines, sharpened, through_neighbours

_LARGEST_DENSE_PROFILES = 20_000_000
_LANDMARKS = 600
_VECTOR_LENGTH = 48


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

    @cached_property
    def seen(self) -> Bools:
        """Which entities have cells."""
        seen: Bools = np.diff(self.presence.indptr) > 0
        return seen

    @cached_property
    def kernel(self) -> Kernel | None:
        """The user's kernel, with any width that it leaves open fixed."""
        return None if self.given is None else self.given.fitted(self.values[self.trained])

    def matrix(self, choice: Choice, learned: Floats | None = None) -> Floats:
        """Between all the entities, with a last row for an unknown one."""
        count = len(self.entities)
        matrix = np.empty((count + 1, count), dtype=np.float32)
        if learned is None:
            matrix[-1] = self._fill(matrix[:-1], choice, None)
            if self.distances is not None:
                matrix[:-1] *= np.exp(np.float32(-choice.content) * self.distances)
                matrix[-1] *= np.exp(-choice.content)
        else:
            matrix[:-1] = self._extended(learned, choice)
            matrix[-1] = matrix[: self.fitted].mean(axis=0)
        return matrix

    def vectors(self, choice: Choice, learned: Floats | None = None) -> Floats:
        """Nyström features, from evenly spaced entities."""
        count = len(self.entities)
        landmarks = np.linspace(0, self.fitted - 1, min(self.fitted, _LANDMARKS)).astype(np.intp)
        if learned is not None:
            columns = self._extended(learned, choice)[:, landmarks]
        else:
            columns = np.empty((count, len(landmarks)), dtype=np.float32)
            self._fill(columns, choice, landmarks)
            if self.distances is not None:
                columns *= np.exp(-choice.content * self.distances[:, landmarks])
        eigenvalues, eigenvectors = np.linalg.eigh(columns[landmarks].astype(np.float64))
        kept = np.flatnonzero(eigenvalues > 1e-5 * eigenvalues.max())[::-1][:_VECTOR_LENGTH]
        if len(kept) == 0:
            return np.zeros((count, 1))
        vectors: Floats = columns @ (eigenvectors[:, kept] / np.sqrt(eigenvalues[kept]))
        return vectors

    @cached_property
    def distances(self) -> Floats | None:
        """A mean over the pieces of side information, weighted by agreement with the profiles."""
        total, weights = None, 0.0
        trained = np.flatnonzero(self.trained)[:_LANDMARKS]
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
    def _cosines_by_hops(self) -> dict[int, Floats]:
        return {1: cosines(self.values)}

    def _value_cosines(self, hops: int, chosen: Ints | None) -> Floats:
        if hops == 1 and chosen is not None:
            return cosines(self.values, chosen)
        known = self._cosines_by_hops
        if hops not in known:
            known[hops] = through_neighbours(known[1], self.trained, hops)
        return known[hops] if chosen is None else known[hops][:, chosen]

    @cached_property
    def _presence_cosines(self) -> Floats:
        return cosines(self.presence)

    def _fill(self, matrix: Floats, choice: Choice, chosen: Ints | None) -> float:
        """Write the kernel between profiles, and return its entry for an entity that has none."""
        if self.kernel is not None:
            matrix[:] = self._given_matrix(self.kernel, chosen)
        else:
            matrix[:] = self._value_cosines(choice.hops, chosen)
            if choice.presence:
                shared = (
                    self._presence_cosines if chosen is None else cosines(self.presence, chosen)
                )
                matrix *= 1 - choice.presence
                matrix += np.float32(choice.presence) * shared
            sharpened(matrix, choice.sharpness)
            matrix *= 1 - choice.offset
            matrix += choice.offset
        columns = np.arange(len(self.entities)) if chosen is None else chosen
        rows = np.flatnonzero(self.trained)[:_LANDMARKS]
        typical = np.abs(matrix[np.ix_(rows, self.trained[columns])])
        level = float(typical.mean()) if typical.size else 1.0
        matrix[~self.seen] = level
        matrix[:, ~self.seen[columns]] = level
        return level

    def _given_matrix(self, kernel: Kernel, chosen: Ints | None) -> Floats:
        sample = self.values.astype(np.float64)
        if np.prod(sample.shape) <= _LARGEST_DENSE_PROFILES:
            sample = sample.toarray()
        with np.errstate(over="ignore", invalid="ignore"):
            return finite_kernel(kernel(sample, None if chosen is None else sample[chosen]))

    def _extended(self, learned: Floats, choice: Choice) -> Floats:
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
