"""One axis of a fitted low-rank model."""

from dataclasses import dataclass, replace

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.data.observations import Entities
from kernfill.learners.base import Source
from kernfill.learners.low_rank.features import Describer, with_constant
from kernfill.learners.low_rank.posterior import Beliefs
from kernfill.learners.low_rank.prior import Prior
from kernfill.numerics.linalg.moments import Layout
from kernfill.storable import stored

_SAMPLE_ENTITIES = 50_000


@stored("low_rank.factor")
@dataclass(frozen=True, eq=False)
class Factor:
    """Arrays have a row for each entity and a last one, which `UNKNOWN` indexes, for any other."""

    beliefs: Beliefs
    sources: Ints
    describer: Describer
    prior: Prior
    """Of an entity of which only the side information is known."""
    metric: Floats
    """u'Mu is the mean square that a vector u gives a typical cell."""
    typical_covariance: Floats
    """The mean posterior covariance over the cells. An entity's is taken as a multiple of it."""

    @classmethod
    def of(
        cls,
        beliefs: Beliefs,
        counts: Ints,
        sides: Floats,
        describer: Describer,
        metric: Floats,
        second: Floats,
    ) -> "Factor":
        """From arrays without the last row. `second` is the mean of E[uu'] over the cells."""
        vectors, seen = beliefs.vectors, np.flatnonzero(counts)
        outer = (vectors.T * (counts / max(counts.sum(), 1))) @ vectors
        sizes, directions = np.linalg.eigh(second - outer)
        covariance = directions * np.maximum(sizes, 0) @ directions.T
        some = seen[:: 1 + len(seen) // _SAMPLE_ENTITIES]
        features = with_constant(sides[some])
        prior = Prior.of_newcomers(features, vectors[some], counts[some], covariance)
        factor = cls(beliefs[:0], np.zeros(0, np.int8), describer, prior, metric, covariance)
        factor = factor._extended(0, sides)
        factor.beliefs.put(seen, beliefs[seen])
        factor.sources[seen] = Source.MODEL
        return factor

    def __len__(self) -> int:
        return len(self.sources) - 1

    def grown(self, entities: Entities) -> "Factor":
        """A copy that has all these entities, the new ones at their priors."""
        sides = self.describer.side(entities, np.arange(len(self), len(entities)))
        return self._extended(len(self), sides)

    def _extended(self, kept: int, sides: Floats) -> "Factor":
        sides = np.vstack([sides, np.zeros((1, sides.shape[1]), np.float32)])
        vectors = with_constant(sides) @ self.prior.coefficients
        doubt = np.sum(self.prior.covariance * self.metric)
        ones = np.ones(len(sides), dtype=np.float32)
        new = Beliefs(vectors.astype(np.float32), np.float32(doubt) * ones, ones)
        # Missing side information counts as average, which makes every component zero.
        described = np.where(sides.any(axis=1), Source.FEATURES, Source.BASELINE)
        sources = np.concatenate([self.sources[:kept], described.astype(np.int8)])
        return replace(self, beliefs=Beliefs.joined([self.beliefs[:kept], new]), sources=sources)

    def moments(self, entities: Ints, layout: Layout) -> Floats:
        typical_doubt = max(float(np.sum(self.typical_covariance * self.metric)), 1e-12)
        multiples = self.beliefs.doubts[entities, None] / np.float32(typical_doubt)
        covariances = multiples * layout.packed(self.typical_covariance).astype(np.float32)
        return layout.moments(self.beliefs.vectors[entities], covariances)

    def kernel_vectors(self) -> Floats:
        """The distance between two is the typical difference between the entities' predictions."""
        sizes, directions = np.linalg.eigh(self.metric)
        root = directions * np.sqrt(np.maximum(sizes, 0))
        centred = self.beliefs.vectors[:-1] - self.beliefs.vectors[-1]
        vectors: Floats = centred @ root.astype(np.float32)
        return vectors
