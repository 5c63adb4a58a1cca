"""How the errors of a relation's cells go together, whatever the learner.

Each entity is read as a Bayesian linear regression of its cells on its partners' vectors,

    error(cell) = Σ_axes w[entity] · partners(cell) + noise,    w ~ N(0, I),    noise ~ N(0, 1),

so an entity is uncertain along the directions in which its observed partners do not vary.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.data.indices import swapped
from kernfill.data.observations import UNKNOWN, Observations
from kernfill.learners.base import RelationPredictor
from kernfill.numerics.parallel import batches
from kernfill.uncertainty.summary import at_most

_NUMBERS_PER_BLOCK = 4_000_000


@dataclass(frozen=True, eq=False)
class EntityPosterior:
    """The posterior of the entities on one axis of some cells."""

    entity: Ints
    """For each cell, a position in `covariance`."""
    partners: Floats
    """(cells, directions)."""
    covariance: Floats
    """(entities, directions, directions)."""

    @cached_property
    def variance(self) -> Floats:
        return self.quadratic(self.covariance)

    @cached_property
    def _roots(self) -> Floats:
        return np.linalg.cholesky(self.covariance)

    def quadratic(self, matrices: Floats) -> Floats:
        """For each cell, partners' · its entity's matrix · partners."""
        result = np.empty(len(self.entity))
        for block in batches(len(result), _NUMBERS_PER_BLOCK // self.partners.shape[1] ** 2):
            pulled = (matrices[self.entity[block]] @ self.partners[block, :, None])[:, :, 0]
            result[block] = np.sum(pulled * self.partners[block], axis=1)
        return result

    def draw(self, rng: np.random.Generator) -> Floats:
        """Each cell's share of one draw of the entities' errors."""
        weights = self._roots @ rng.standard_normal((*self.covariance.shape[:2], 1))
        return np.sum(weights[self.entity, :, 0] * self.partners, axis=1)


def entity_posteriors(
    observed: Observations, predictor: RelationPredictor, index: Ints, signal: float, rank: int = 8
) -> list[EntityPosterior]:
    """For each axis. `signal` is the variance that the entities explain, over the noise's."""
    axes = range(index.shape[1])
    vectors = [_leading(predictor.entity_vectors(axis), rank) for axis in axes]
    seen = observed.cells.index

    def partners(cells: Ints, axis: int) -> Floats:
        others = [
            vectors[other][np.minimum(cells[:, other], len(vectors[other]) - 1)]
            for other in axes
            if other != axis
        ]
        together = np.column_stack([np.full(len(cells), np.sqrt(len(others) / 2)), *others])
        return (together * np.sqrt(signal / (1.5 * len(others)))).astype(np.float32)

    posteriors = []
    for axis in axes:
        # Nothing says that two unknown entities are the same one, so they share no error.
        asked = partners(index, axis) * (index[:, axis, None] != UNKNOWN)
        entities, entity = np.unique(index[:, axis], return_inverse=True)
        evidence = seen
        if observed.symmetric is not None and axis in observed.symmetric:
            evidence = np.vstack([seen, swapped(seen, observed.symmetric)])
        evidence = evidence[np.isin(evidence[:, axis], entities)]
        owner = np.searchsorted(entities, evidence[:, axis])
        precision = outer_sums(partners(evidence, axis), owner, len(entities))
        posteriors.append(
            EntityPosterior(entity, asked, np.linalg.inv(precision + np.eye(asked.shape[1])))
        )
    return posteriors


def outer_sums(vectors: Floats, owner: Ints, owners: int) -> Floats:
    """For each owner, the sum of its vectors' outer products."""
    columns = np.ascontiguousarray(vectors.T, dtype=np.float64)
    sums = np.empty((owners, len(columns), len(columns)))
    for left, right in zip(*np.triu_indices(len(columns)), strict=True):
        products = np.bincount(owner, columns[left] * columns[right], owners)
        sums[:, left, right] = sums[:, right, left] = products
    return sums


def _leading(vectors: Floats, rank: int) -> Floats:
    """The leading principal components, scaled to about length one; then zeros, for the unknown."""
    some = vectors[at_most(np.arange(len(vectors)), 5_000)].astype(np.float64)
    centre = some.mean(axis=0)
    directions = np.linalg.eigh((some - centre).T @ (some - centre))[1][:, ::-1][:, :rank]
    components = (vectors - centre) @ directions
    # Left at its own length, one outlying entity would seem the best partner for all the others.
    lengths = np.linalg.norm(components, axis=1, keepdims=True)
    components /= np.maximum(lengths, max(float(lengths.mean()) / 2, 1e-9))
    return np.vstack([components, np.zeros((1, components.shape[1]))])
