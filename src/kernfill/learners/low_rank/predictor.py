"""The fitted low-rank model: a factor for each axis, and answers from the vectors of a cell."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import ClassVar

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.data.indices import swapped, with_mirror_images
from kernfill.data.observations import Cells, Entities, Observations
from kernfill.learners.base import Estimate, Source
from kernfill.learners.low_rank.features import Describer, with_constant
from kernfill.learners.low_rank.posterior import Likelihood, Posteriors, Prior
from kernfill.learners.low_rank.sweeps import SolvedAxis
from kernfill.learners.low_rank.tiles import TILE_ROWS, Targets
from kernfill.numerics.linalg.moments import Packing, add_moments
from kernfill.numerics.parallel import Resources, batches
from kernfill.storable import stored

_SAMPLE_ENTITIES = 50_000
_CELLS_PER_PIECE = 8192


@stored("low_rank.factor")
@dataclass(frozen=True, eq=False)
class Factor:
    """Arrays have a row for each entity and a last one, which `UNKNOWN` indexes, for any other."""

    posteriors: Posteriors
    sources: Ints
    describer: Describer
    prior: Prior
    """Of an entity of which only the side information is known."""
    metric: Floats
    """u'Mu is the mean square that a vector u gives a typical cell."""
    typical_covariance: Floats
    """The mean posterior covariance over the cells. An entity's is taken as a multiple of it."""

    @classmethod
    def of(cls, solved: SolvedAxis, counts: Ints, sides: Floats, describer: Describer) -> "Factor":
        """From arrays without the last row."""
        posteriors, metric, second = solved
        vectors, seen = posteriors.vectors, np.flatnonzero(counts)
        weights, pieces = counts / max(counts.sum(), 1), batches(len(counts), _SAMPLE_ENTITIES)
        outer = sum((vectors[at].T * weights[at]) @ vectors[at] for at in pieces)
        sizes, directions = np.linalg.eigh(second - outer)
        covariance = directions * np.maximum(sizes, 0) @ directions.T
        some = seen[:: 1 + len(seen) // _SAMPLE_ENTITIES]
        features = with_constant(sides[some])
        prior = Prior.for_new_entities(features, vectors[some], counts[some], covariance)
        factor = cls(posteriors[:0], np.zeros(0, np.int8), describer, prior, metric, covariance)
        factor = factor._extended(0, sides)
        factor.posteriors.put(seen, posteriors[seen])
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
        vectors = np.empty((len(sides), len(self.metric)), dtype=np.float32)
        for at in batches(len(sides), _SAMPLE_ENTITIES):
            vectors[at] = with_constant(sides[at]) @ self.prior.coefficients
        variance = np.sum(self.prior.covariance * self.metric)
        ones = np.ones(len(sides), dtype=np.float32)
        new = Posteriors(vectors, np.float32(variance) * ones, ones)
        # Missing side information counts as average, which makes every component zero.
        described = np.where(sides.any(axis=1), Source.FEATURES, Source.BASELINE)
        sources = np.concatenate([self.sources[:kept], described.astype(np.int8)])
        joined = Posteriors.joined([self.posteriors[:kept], new])
        return replace(self, posteriors=joined, sources=sources)

    def multiples(self, entities: Ints) -> Floats:
        """(entities, 1): each one's posterior covariance, as a multiple of the typical one."""
        typical = max(float(np.sum(self.typical_covariance * self.metric)), 1e-12)
        return self.posteriors.variances[entities, None] / np.float32(typical)

    def moments(self, entities: Ints, packing: Packing) -> Floats:
        typical = packing.packed(self.typical_covariance).astype(np.float32)
        return packing.moments(
            self.posteriors.vectors[entities], self.multiples(entities) * typical
        )


@stored("low_rank.predictor")
@dataclass(frozen=True, eq=False)
class LowRankPredictor:
    factors: tuple[Factor, ...]
    """One for each axis. Axes that share their entities give each a vector for either role."""
    likelihood: Likelihood
    values: Targets
    symmetric: tuple[int, int] | None
    learns_fitted_entities: ClassVar[bool] = True

    def estimate(self, cells: Cells, resources: Resources, *, spread: bool = True) -> Estimate:
        scores = np.empty((len(cells), len(self.values.centre)))
        source = np.empty(len(cells), dtype=np.int8)
        spreads = np.empty(len(cells)) if spread else None

        def answer(start: int) -> None:
            at = slice(start, start + _CELLS_PER_PIECE)
            orders = [cells.index[at]]
            if self.symmetric:
                orders.append(swapped(orders[0], self.symmetric))
            products = sum(self._products(index) for index in orders) / len(orders)
            # Unlike BLAS, einsum rounds a cell the same way in any batch.
            standard = np.einsum("cr,sr->cs", products, self._readout)
            scores[at] = self.values.scores(standard)
            source[at] = np.max([f.sources[at] for f, at in self._along(orders[0])], axis=0)
            if spreads is not None:
                spreads[at] = np.sqrt(sum(self._variances(index) for index in orders) / len(orders))

        resources.map(answer, range(0, len(cells), _CELLS_PER_PIECE))
        return Estimate(scores, source, spreads)

    def score_grid(self, axis: int, entities: Ints, resources: Resources) -> Floats:
        """For two axes: these entities, by all those of the other axis, by `space.size`."""
        sides = [(axis, 1 - axis), (1 - axis, axis)] if self.symmetric else [(axis, 1 - axis)]
        own = np.hstack([self.factors[near].posteriors.vectors[entities] for near, _ in sides])
        others = np.hstack([self.factors[far].posteriors.vectors[:-1] for _, far in sides])
        readout = np.tile(self._readout, len(sides)) / np.float32(len(sides))
        weighted = (own[:, None, :] * readout).reshape(-1, own.shape[1])
        standard = (weighted @ others.T).reshape(len(own), len(readout), len(others))
        return self.values.scores(standard.transpose(0, 2, 1))

    def entity_vectors(self, axis: int) -> Floats:
        """The distance between two is the typical difference between the entities' predictions."""
        sizes, directions = np.linalg.eigh(self.factors[axis].metric)
        root, vectors = (
            directions * np.sqrt(np.maximum(sizes, 0)),
            self.factors[axis].posteriors.vectors,
        )
        return (vectors[:-1] - vectors[-1]) @ root.astype(np.float32)

    def folded_in(self, more: Observations, resources: Resources) -> "LowRankPredictor":
        factors = [factor.grown(more.entities(axis)) for axis, factor in enumerate(self.factors)]
        unseen = [np.ones(len(entities), dtype=bool) for entities in more.entity_sets]
        for factor, entity_set in zip(factors, more.set_of_axis, strict=True):
            unseen[entity_set] &= factor.sources[:-1] != Source.MODEL
        index, origins = with_mirror_images(more.cells.index, self.symmetric)
        codes = more.codes if origins is None else more.codes[origins]
        grown = replace(self, factors=tuple(factors))
        new = np.column_stack(
            [unseen[own][at] for own, at in zip(more.set_of_axis, index.T, strict=True)]
        )
        # First the fitted entities, on the cells among themselves; then the new ones, on theirs.
        steps = [(axis, ~new.any(axis=1), True) for axis in range(len(factors))]
        for axis, chosen, fitted in steps + [(axis, own, False) for axis, own in enumerate(new.T)]:
            cells = np.flatnonzero(chosen)
            cells = cells[np.argsort(index[cells, axis], kind="stable")]
            firsts = np.unique(index[cells, axis], return_index=True)[1]
            for piece in np.split(cells, firsts[TILE_ROWS::TILE_ROWS]) if len(cells) else ():
                targets = self.values.targets(more.space.embed(codes[piece]))
                grown._solve_in_place(more, axis, index[piece], targets, fitted)
        return grown

    def _solve_in_place(
        self, more: Observations, axis: int, index: Ints, targets: Floats, fitted: bool
    ) -> None:
        """Give the entities of one axis in these cells their posteriors, from those cells alone.

        The prior of one that is `fitted` is its posterior so far.
        """
        packing, factor = self.likelihood.packing, self.factors[axis]
        entities, into, counts = np.unique(index[:, axis], return_inverse=True, return_counts=True)
        into = into.astype(np.int32)
        tables: list[Floats] = []
        places = []
        for other in np.delete(np.arange(len(self.factors)), axis):
            met, at = np.unique(index[:, other], return_inverse=True)
            places.append(at + sum(map(len, tables)))
            tables.append(self.factors[other].moments(met, packing))
        table, rest = np.vstack(tables), np.array(places, dtype=np.int32)
        sums = packing.zero_sums(len(entities))
        add_moments(sums, into, (table, rest[0]), (table, rest[1:]), targets, packing.mean_start)

        if fitted:
            # A covariance of m times the typical one is the typical one with m times the cells.
            before, multiples = factor.posteriors[entities], factor.multiples(entities)
            rank, typical = packing.rank, factor.typical_covariance
            prior = Prior(
                np.eye(rank),
                typical + 1e-6 * (np.trace(typical) + 1e-6) * np.eye(rank),
                np.empty(0),
            )
            moments, errors = self.likelihood.solve(sums * multiples, before.vectors, prior)
        else:
            features = with_constant(factor.describer.side(more.entities(axis), entities))
            moments, errors = self.likelihood.solve(sums, features, factor.prior)
        posteriors = Posteriors.of(self.likelihood, moments, errors, counts, factor.metric)
        if fitted:
            variances = posteriors.variances * multiples[:, 0]
            posteriors = Posteriors(posteriors.vectors, variances, before.noises)
        factor.posteriors.put(entities, posteriors)
        factor.sources[entities] = Source.MODEL

    @property
    def _readout(self) -> Floats:
        """`space.size` by rank."""
        return (self.values.directions @ self.likelihood.readout).astype(np.float32)

    def _along(self, index: Ints) -> list[tuple[Factor, Ints]]:
        return list(zip(self.factors, index.T, strict=True))

    def _products(self, index: Ints) -> Floats:
        vectors = (factor.posteriors.vectors.take(at, axis=0) for factor, at in self._along(index))
        return reduce(np.multiply, vectors)

    def _variances(self, index: Ints) -> Floats:
        along = self._along(index)
        noises = np.prod([factor.posteriors.noises[at] for factor, at in along], axis=0)
        variances = np.sum([factor.posteriors.variances[at] for factor, at in along], axis=0)
        return self.likelihood.noise * noises + variances
