"""Entities that had no cell in the fit. Each is a weighted mean of those that had.

With nothing known, the weights are the shares of the cells. Side information moves them by a second
kernel ridge regression, from content to completed slices (two-step, as in Stock et al., 2018),
whose weights are tuned by exact leave-one-entity-out errors. A few cells move them further, by
conditioning a Gaussian with the covariance of the completed slices.
"""

from dataclasses import dataclass
from functools import partial, reduce
from math import exp, log

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from kernfill.arrays import Floats, Ints
from kernfill.data.observations import Entities
from kernfill.learners.kronecker.design import Problem, Weights, descend
from kernfill.learners.kronecker.stage import Solved, Stage
from kernfill.learners.similarity.content import described, each_content_distance
from kernfill.numerics.linalg.kronecker import along
from kernfill.numerics.linalg.subspace import leading_factor
from kernfill.storable import stored

# Tuning takes steps that cost the cube of the entities, on the leading components of their slices.
_STEPS, _MOST_TUNED_ENTITIES, _RANK = 20, 600, 32
_LEAST_NOISE = 1e-3  # keeps the kernel definite; part of the file format
_MOST_EARLIER_VALUES = 150  # of an updated entity; an even sample of them stands for the rest
_NOISE, _NOISE_OF_FEW = "noise", "noise of few cells"


@stored("least_squares.cold_start")
@dataclass(frozen=True, eq=False)
class ColdStart:
    """For one set of entities."""

    weights: Weights
    """Of the content kernel and its noise; empty without side information."""
    variance: float
    """Of the completed slices about their mean."""
    unexplained: float
    """What side information leaves of that variance."""

    @classmethod
    def of(cls, fit: Solved, seed: int, which: int) -> "ColdStart":
        problem, entities = fit.stage.problem, fit.stage.observed.entity_sets[which]
        members, shares = problem.members[which], problem.shares(which)
        candidates = np.flatnonzero(described(entities)[members])
        if len(candidates) < 3:
            candidates = np.arange(len(members))
        chosen = np.sort(np.random.default_rng(seed).permutation(candidates)[:_MOST_TUNED_ENTITIES])
        slices = _weighted_slices(problem, which, fit.grid, chosen)
        shares = shares[chosen] / shares[chosen].sum()
        slices -= shares.astype(np.float32) @ slices
        variance = float(shares @ np.einsum("ij,ij->i", slices, slices))
        block = np.ix_(members[chosen], members[chosen])
        distances = {_rate(name): matrix[block] for name, matrix in each_content_distance(entities)}
        targets = leading_factor(lambda some: slices @ (slices.T @ some), len(slices), _RANK)
        if not distances or len(chosen) < 3 or not targets.size:
            return cls({}, variance, variance)

        prior = dict.fromkeys(distances, -log(len(distances))) | {_NOISE: 0.0, _NOISE_OF_FEW: -1.0}
        errors = partial(_leave_one_out, distances, targets, shares)
        weights = descend(lambda weights: errors(weights)[1], prior, prior, _STEPS, rate=0.5)
        explained = shares @ np.sum(targets**2, axis=1) - errors(weights)[0]
        return cls(weights, variance, float(np.clip(variance - explained, 0, variance)))

    def mixtures(self, stage: Stage, which: int, entities: Entities) -> Floats:
        """A row of weights for each entity outside the problem, then one for an unknown entity."""
        members, shares = stage.problem.members[which], stage.problem.shares(which)
        fitted = len(stage.observed.entity_sets[which])
        outside = np.setdiff1d(np.arange(len(entities)), members)
        mixtures = np.tile(shares, (len(outside) + 1, 1))
        known = described(entities)
        guides, guided = np.flatnonzero(known[members]), np.flatnonzero(known[outside])
        if self.weights and len(guided):
            rows = np.concatenate([members[guides], outside[guided]])
            exponent = np.zeros((len(rows), len(guides)))
            for name, matrix in each_content_distance(entities, fitted):
                exponent -= exp(self.weights[_rate(name)]) * matrix[np.ix_(rows, members[guides])]
            among, towards = np.split(np.exp(exponent), [len(guides)])
            among += np.diag(sum(_noises(self.weights, shares[guides]).values()))
            pulls = cho_solve(cho_factor(among), towards.T).T
            mixtures[guided] *= 1 - pulls.sum(axis=1, keepdims=True)
            mixtures[np.ix_(guided, guides)] += pulls
        return mixtures.astype(np.float32)


def conditioning(candidates: Floats, residuals: Floats, shares: Floats, noise: Floats) -> Floats:
    """The change in a new entity's weights, given its values less their prediction so far.

    `candidates` holds, for each of its values, the score that each fitted entity has there.
    """
    design = (candidates - (candidates @ shares)[:, None]) * np.sqrt(shares / noise[:, None])
    whitened = residuals / np.sqrt(noise)
    if len(design) < len(shares):
        change = design.T @ np.linalg.solve(design @ design.T + np.eye(len(design)), whitened)
    else:
        change = np.linalg.solve(design.T @ design + np.eye(len(shares)), design.T @ whitened)
    change *= np.sqrt(shares)
    return change - change.sum() * shares


def updated(grid: Floats, fitted: Problem, later: Problem, noise: Floats) -> Floats:
    """The grid of scores after fitted entities have seen `later` cells, one axis after another.

    An entity's slice is conditioned as a new one's is, on all its cells. The earlier ones have had
    their say, so their residuals are zero: they only make the slice harder to move.
    """
    grid = grid.copy()
    for axis, which in enumerate(fitted.set_of_axis):
        shares, slices = fitted.shares(which), np.moveaxis(grid, (0, axis + 1), (-2, -1))
        residuals = later.values - later.sample.gathered(grid)
        entities = np.unique(later.sample.index[:, axis])
        changes = np.empty((len(entities), len(shares)), dtype=np.float32)
        olds, news = (_cells_of(entities, one.sample.index[:, axis]) for one in (fitted, later))
        for change, old, new in zip(changes, olds, news, strict=True):
            stride = 1 + old.size * len(noise) // _MOST_EARLIER_VALUES
            index = np.vstack([later.sample.index[new], fitted.sample.index[old[::stride]]])
            scores = slices[*np.delete(index, axis, axis=1).T].reshape(-1, len(shares))
            errors = np.pad(residuals[new].ravel(), (0, len(scores) - residuals[new].size))
            stands_for = np.where(np.arange(len(index)) < len(new), 1, stride)
            change[:] = conditioning(
                scores, errors, shares, np.outer(1 / stands_for, noise).ravel()
            )
        np.moveaxis(grid, axis + 1, 0)[entities] += np.moveaxis(
            along(grid, axis + 1, changes), axis + 1, 0
        )
    return grid


def _cells_of(entities: Ints, owners: Ints) -> list[Ints]:
    """For each of some sorted entities, the cells that it owns."""
    cells = np.flatnonzero(np.isin(owners, entities))
    cells = cells[np.argsort(owners[cells], kind="stable")]
    return np.split(cells, np.searchsorted(owners[cells], entities[1:]))


def _rate(distance: str) -> str:
    return f"rate {distance}"


def _noises(weights: Weights, shares: Floats) -> dict[str, Floats]:
    return {
        _NOISE: np.full(len(shares), exp(weights[_NOISE]) + _LEAST_NOISE),
        _NOISE_OF_FEW: exp(weights[_NOISE_OF_FEW]) * shares.mean() / shares,
    }


def _weighted_slices(problem: Problem, which: int, grid: Floats, chosen: Ints) -> Floats:
    """A row an entity, scaled so that its squared length is a mean over likely cells."""
    axes = problem.axes_of_set[which]
    shares = [problem.sample.counts(axis) / len(problem) for axis in range(grid.ndim - 1)]
    parts = []
    for axis in axes:
        likelihood = reduce(np.multiply.outer, shares[:axis] + shares[axis + 1 :])
        slices = np.moveaxis(grid.take(chosen, axis=axis + 1), axis + 1, 0)
        slices = slices * np.sqrt(likelihood / len(axes)).astype(np.float32)
        parts.append(slices.reshape(len(chosen), -1))
    return np.hstack(parts)


def _leave_one_out(
    distances: dict[str, Floats], targets: Floats, shares: Floats, weights: Weights
) -> tuple[float, Weights]:
    """The mean squared error, and the gradient of the negative log likelihood that it implies."""
    kernel = np.exp(-np.sum([exp(weights[name]) * matrix for name, matrix in distances.items()], 0))
    noises = _noises(weights, shares)
    inverse = np.linalg.inv(kernel + np.diag(sum(noises.values())))
    coefficients, precisions = inverse @ targets, inverse.diagonal()[:, None]
    errors = coefficients / precisions
    error = float(shares @ np.sum(errors**2, axis=1)) + 1e-12
    pulls = len(shares) / error * shares[:, None] * errors / precisions
    entries = (inverse * np.sum(pulls * errors, axis=1)) @ inverse
    entries -= inverse @ pulls @ coefficients.T
    slopes = {name: float(entries.diagonal() @ noise) for name, noise in noises.items()}
    entries *= kernel
    for name, matrix in distances.items():
        slopes[name] = -exp(weights[name]) * float(np.vdot(entries, matrix))
    return error, slopes
