"""The Gaussian prior over the vectors of one axis, whose mean is linear in their features."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, cycle, islice

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.numerics.linalg.moments import Layout
from kernfill.storable import stored

_FIRST_RIDGE = 30.0
_ANCHOR_ENTITIES = 8.0
_NEWCOMER_STEPS = 10
_BIAS_VARIANCE = 0.2
_INTERACTION_VARIANCE = 0.5
_IDLE_VARIANCE = 0.03


@dataclass(frozen=True, eq=False)
class Evidence:
    """Sums over entities with features f and vectors u: of ff', of f E[u]', and of E[uu']."""

    gram: Floats
    cross: Floats
    second: Floats

    @classmethod
    def of(cls, layout: Layout, features: Floats, moments: Floats, seen: Bools) -> "Evidence":
        """An entity without cells would only repeat the prior, so it is left out."""
        counted = features * seen[:, None].astype(np.float64)
        second = (seen.astype(np.float32) @ layout.second(moments)).astype(np.float64)
        return cls(counted.T @ counted, counted.T @ layout.mean(moments), second)

    def __add__(self, other: "Evidence") -> "Evidence":
        return Evidence(
            self.gram + other.gram, self.cross + other.cross, self.second + other.second
        )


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

    @classmethod
    def of_newcomers(
        cls, features: Floats, vectors: Floats, counts: Ints, covariance: Floats
    ) -> "Prior":
        """From fitted entities, their numbers of cells, and their mean posterior covariance.

        A cell that is asked about is likelier to belong to an entity with many cells, and those
        differ from the rest, so each entity weighs as much as its cells.
        """
        weights = counts * (counts.sum() / max(np.square(counts, dtype=float).sum(), 1))
        weighted = features.T * weights
        second = (vectors.T * weights) @ vectors + weights.sum() * covariance
        rank, count = len(covariance), max(weights.sum(), 1)
        evidence = Evidence(weighted @ features, weighted @ vectors, Layout(rank).packed(second))
        mean = evidence.cross[0] / count
        spread = second / count - np.outer(mean, mean) + 1e-6 * np.eye(rank)
        prior = first = _unlearned(mean, spread, features.shape[1])
        for _ in range(_NEWCOMER_STEPS):
            prior = prior.learned(evidence, first)
        return prior

    def learned(self, evidence: Evidence, first: "Prior") -> "Prior":
        """One step of expectation maximisation, drawn toward `first` as if by a few entities.

        A feature that explains nothing sees its ridge grow, and so drops out.
        """
        rank = len(self.covariance)
        inverse = np.linalg.inv(evidence.gram + np.diag(self.ridges))
        pull = self.ridges[:, None] * first.coefficients
        coefficients = inverse @ (evidence.cross + pull)
        scatter = Layout(rank).unpacked(evidence.second) + first.coefficients.T @ pull
        scatter -= (evidence.cross + pull).T @ coefficients
        # Rounding may leave the difference slightly indefinite.
        variances, directions = np.linalg.eigh(scatter)
        scatter = directions * np.maximum(variances, 0) @ directions.T
        count = evidence.gram[0, 0] + _ANCHOR_ENTITIES
        covariance = (scatter + _ANCHOR_ENTITIES * first.covariance) / count
        covariance += 1e-6 * np.trace(covariance) * np.eye(rank)
        sizes = np.einsum("fr,rf->f", coefficients, np.linalg.solve(covariance, coefficients.T))
        ridges = rank / (sizes + rank * np.diag(inverse))
        ridges[0] = self.ridges[0]
        return Prior(coefficients, covariance, ridges)


def first_roles(axes: int, rank: int, outputs: int) -> Bools:
    """Components by axes: along which axes each component varies at the start.

    Biases come first, then pairs of axes and all axes in turn. Along the others it starts near 1.
    """
    biases = [(axis,) for axis in range(axes)] * max(1, min(outputs, rank // (3 * axes)))
    together = cycle([*combinations(range(axes), 2), tuple(range(axes))])
    roles = [*biases, *islice(together, rank - len(biases))]
    return np.array([np.isin(range(axes), role) for role in roles])


def first_prior(roles: Bools, axis: int, features: int) -> Prior:
    """Components of falling size, which together explain most of a unit variance."""
    spans = roles.sum(axis=1)
    falling = 1 / np.arange(1, np.count_nonzero(spans > 1) + 1) ** 0.75
    sizes = np.full(len(roles), _BIAS_VARIANCE)
    sizes[spans > 1] = _INTERACTION_VARIANCE * falling / falling.sum()
    variances = np.where(roles[:, axis], sizes ** (1 / spans), _IDLE_VARIANCE)
    return _unlearned(np.where(roles[:, axis], 0.0, 1.0), np.diag(variances), features)


def _unlearned(mean: Floats, covariance: Floats, features: int) -> Prior:
    coefficients, ridges = np.zeros((features, len(mean))), np.full(features, _FIRST_RIDGE)
    coefficients[0], ridges[0] = mean, 1
    return Prior(coefficients, covariance, ridges)
