"""An entity's vector: its Gaussian prior, whose mean is linear in features, and its posterior."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.numerics.linalg.moments import Packing
from kernfill.numerics.solvers.small_systems import posterior_moments
from kernfill.storable import stored

_FIRST_RIDGE = 30.0  # a feature starts with little effect, and must earn more
_ANCHOR_ENTITIES = 8.0  # that the first prior weighs as much as: it steadies a short axis
_EM_STEPS = 10
# Only the starting variances: of a bias, of all interactions, and along an axis not yet used.
_BIAS_VARIANCE, _INTERACTION_VARIANCE, _IDLE_VARIANCE = 0.2, 0.5, 0.03


def statistics_of(packing: Packing, features: Floats, moments: Floats, seen: Bools) -> Floats:
    """The sum of E[xx'] over entities, where x is an entity's features and then its vector.

    An entity without cells would only repeat the prior, so it is left out.
    """
    counted = features * seen[:, None].astype(np.float64)
    second = packing.unpacked(seen.astype(np.float32) @ packing.second(moments))
    cross = counted.T @ packing.mean(moments)
    return np.block([[counted.T @ counted, cross], [cross.T, second]])


@stored("low_rank.prior")
@dataclass(frozen=True, eq=False)
class Prior:
    coefficients: Floats
    """Features by rank. The first feature is the constant 1."""
    covariance: Floats
    ridges: Floats
    """For each feature, the precision of its coefficients, relative to the covariance."""

    @cached_property
    def precision(self) -> Floats:
        return np.linalg.inv(self.covariance)

    @staticmethod
    def first(roles: Bools, axis: int, features: int) -> "Prior":
        """Components of falling size, which together explain most of a unit variance."""
        spans = roles.sum(axis=1)
        falling = 1 / np.arange(1, np.count_nonzero(spans > 1) + 1) ** 0.75
        sizes = np.full(len(roles), _BIAS_VARIANCE)
        sizes[spans > 1] = _INTERACTION_VARIANCE * falling / falling.sum()
        variances = np.where(roles[:, axis], sizes ** (1 / spans), _IDLE_VARIANCE)
        return _unlearned(np.where(roles[:, axis], 0.0, 1.0), np.diag(variances), features)

    @classmethod
    def for_new_entities(
        cls, features: Floats, vectors: Floats, counts: Ints, covariance: Floats
    ) -> "Prior":
        """From fitted entities, their numbers of cells, and their mean posterior covariance.

        A cell that is asked about is likelier to belong to an entity with many cells, and those
        differ from the rest, so each entity weighs as much as its cells.
        """
        weights = counts * (counts.sum() / max(np.square(counts, dtype=float).sum(), 1))
        rank, count, joined = len(covariance), max(weights.sum(), 1), np.hstack([features, vectors])
        statistics = (joined.T * weights) @ joined
        statistics[-rank:, -rank:] += weights.sum() * covariance
        mean = statistics[0, -rank:] / count
        spread = statistics[-rank:, -rank:] / count - np.outer(mean, mean) + 1e-6 * np.eye(rank)
        prior = first = _unlearned(mean, spread, features.shape[1])
        for _ in range(_EM_STEPS):
            prior = prior.learned(statistics, first)
        return prior

    def learned(self, statistics: Floats, first: "Prior") -> "Prior":
        """One step of expectation maximisation, drawn toward `first` as if by a few entities.

        A feature that explains nothing sees its ridge grow, and so drops out.
        """
        rank = len(self.covariance)
        gram, cross = np.hsplit(statistics[:-rank], [-rank])
        inverse = np.linalg.inv(gram + np.diag(self.ridges))
        pull = self.ridges[:, None] * first.coefficients
        coefficients = inverse @ (cross + pull)
        scatter = statistics[-rank:, -rank:] + first.coefficients.T @ pull
        scatter -= (cross + pull).T @ coefficients
        # Rounding may leave the difference slightly indefinite.
        variances, directions = np.linalg.eigh(scatter)
        scatter = directions * np.maximum(variances, 0) @ directions.T
        count = gram[0, 0] + _ANCHOR_ENTITIES
        covariance = (scatter + _ANCHOR_ENTITIES * first.covariance) / count
        covariance += 1e-6 * np.trace(covariance) * np.eye(rank)
        sizes = np.einsum("fr,rf->f", coefficients, np.linalg.solve(covariance, coefficients.T))
        ridges = rank / (sizes + rank * np.diag(inverse))
        ridges[0] = self.ridges[0]
        return Prior(coefficients, covariance, ridges)


def _unlearned(mean: Floats, covariance: Floats, features: int) -> Prior:
    coefficients, ridges = np.zeros((features, len(mean))), np.full(features, _FIRST_RIDGE)
    coefficients[0], ridges[0] = mean, 1
    return Prior(coefficients, covariance, ridges)


@stored("low_rank.likelihood")
@dataclass(frozen=True, eq=False)
class Likelihood:
    """A cell's targets are Wz plus noise, where z is the product of its entities' vectors."""

    readout: Floats
    """E[W]: outputs by rank. For a single output, ones."""
    readout_gram: Floats
    """E[W'W], packed."""
    noise: float
    noise_cells: float = 12
    """An entity's own level of noise counts for half once it has this many cells."""

    @cached_property
    def packing(self) -> Packing:
        outputs, rank = self.readout.shape
        return Packing(rank, outputs)

    def solve(self, sums: Floats, features: Floats, prior: Prior) -> tuple[Floats, Floats]:
        """Each entity's posterior moments, and the squared error expected over its cells."""
        packing = self.packing
        grams = packing.second(sums) * self.readout_gram
        sides = np.einsum("eor,or->er", packing.cross(sums), self.readout)
        means = features @ prior.coefficients
        moments = posterior_moments(grams, sides, self.noise, means, prior.precision)
        grams *= packing.multiplicities
        errors = packing.last(sums) - 2 * np.einsum("er,er->e", sides, packing.mean(moments))
        errors += np.einsum("et,et->e", grams, packing.second(moments))
        return moments, np.maximum(errors, 0)

    def with_readout_learned(self, sums: Floats, moments: Floats) -> "Likelihood":
        """W's rows are solved like entities, from the sums and moments of any one axis."""
        packing = self.packing
        if packing.outputs == 1:
            return self
        gram = np.einsum("et,et->t", packing.second(sums), packing.second(moments))
        sides = np.einsum("eor,er->or", packing.cross(sums), packing.mean(moments))
        grams = np.tile(gram, (packing.outputs, 1))
        rows = posterior_moments(grams, sides, self.noise, 0 * sides, np.eye(packing.rank))
        return Likelihood(packing.mean(rows).copy(), packing.second(rows).sum(axis=0), self.noise)


@stored("low_rank.posteriors")
@dataclass(frozen=True, eq=False)
class Posteriors:
    """What is kept of the posteriors of some entities: not their covariances, which are large."""

    vectors: Floats
    variances: Floats
    """The variance that the vector's uncertainty adds to a typical cell."""
    noises: Floats
    """The entity's level of noise, relative to the overall one."""

    @classmethod
    def of(
        cls, likelihood: Likelihood, moments: Floats, errors: Floats, counts: Ints, metric: Floats
    ) -> "Posteriors":
        """u'Mu, with M the `metric`, is the mean square that a vector u gives a typical cell."""
        packing = likelihood.packing
        vectors = packing.mean(moments).copy()
        weights = (packing.packed(metric) * packing.multiplicities).astype(np.float32)
        variances = packing.second(moments) @ weights - np.einsum(
            "er,er->e", vectors @ metric, vectors
        )
        relative_errors = errors / (likelihood.noise * packing.outputs)
        noises = (relative_errors + likelihood.noise_cells) / (counts + likelihood.noise_cells)
        return cls(vectors, np.maximum(variances, 0, dtype=np.float32), noises.astype(np.float32))

    @classmethod
    def zeros(cls, count: int, rank: int) -> "Posteriors":
        return cls(*(np.zeros(shape, np.float32) for shape in ((count, rank), count, count)))

    @classmethod
    def joined(cls, parts: "list[Posteriors]") -> "Posteriors":
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def __getitem__(self, chosen: Ints | slice) -> "Posteriors":
        return Posteriors(self.vectors[chosen], self.variances[chosen], self.noises[chosen])

    def put(self, chosen: Ints | slice, new: "Posteriors") -> None:
        for field in fields(self):
            getattr(self, field.name)[chosen] = getattr(new, field.name)
