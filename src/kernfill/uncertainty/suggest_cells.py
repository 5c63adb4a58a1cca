"""The cells of a relation whose measurement would teach the most about the others.

A cell's gain is how far the error of its entities' other cells would fall with it, in the linear
model of `entity_doubt`, times the square of its calibrated variance: once for the size of the
surprise, and once because the cells that it bears on are doubtful too. Each choice updates that
model, which needs no value, so later choices go to other entities or to other kinds of partner.
"""

import math
from collections.abc import Sequence

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.data.indices import in_listed_order, positions_among, swapped
from kernfill.data.observations import Cells, Observations
from kernfill.learners.base import Estimate, RelationPredictor
from kernfill.numerics.parallel import Resources
from kernfill.uncertainty.calibration import Calibration, part_estimates
from kernfill.uncertainty.entity_doubt import EntityDoubt, entity_doubts, outer_sums
from kernfill.uncertainty.summary import at_most

_MOST_CANDIDATES = 100_000
_LEFT_IN_A_REVERSE = 0.25
"""A link one way says much about the link back."""


def suggest_relation(
    observed: Observations,
    predictor: RelationPredictor,
    calibrations: Sequence[Calibration],
    candidates: Cells | None,
    count: int,
    seed: int,
    resources: Resources,
) -> tuple[Cells, Floats]:
    """Up to `count` cells and their gains, best first. None means any unobserved cells."""
    rng = np.random.default_rng(seed)
    most = max(_MOST_CANDIDATES, 2 * count)
    if candidates is None:
        candidates = _unobserved(observed, most, rng)
    distinct = np.unique(candidates.index, axis=0, return_index=True)[1]
    candidates = candidates[rng.permutation(at_most(distinct, 5 * most))]
    if len(candidates) == 0:
        return candidates, np.zeros(0)
    variance = _variance(observed, calibrations, predictor.estimate(candidates, resources))
    doubts = entity_doubts(observed, predictor, candidates.index, signal=3.0)
    chosen, gains = _greedy(variance, doubts, _reverses(observed, candidates.index), count)
    return candidates[chosen], gains


def _variance(
    observed: Observations, calibrations: Sequence[Calibration], estimate: Estimate
) -> Floats:
    if not calibrations:
        return 4 * estimate.scores[:, 0] * estimate.scores[:, 1]
    parts = zip(calibrations, part_estimates(observed.space, estimate), strict=True)
    variance: Floats = np.mean([own.uncertainty(part) ** 2 for own, part in parts], axis=0)
    return variance


def _reverses(observed: Observations, index: Ints) -> Ints:
    """For each cell, the position of the one with its two like entities swapped; else its own."""
    own = np.arange(len(index))
    like = [
        axis for axis, at in enumerate(observed.set_of_axis) if observed.set_of_axis.count(at) > 1
    ]
    if len(like) != 2:
        return own
    found = positions_among(index, swapped(index, (like[0], like[1])), observed.shape)
    return np.where(found >= 0, found, own)


def _greedy(
    variance: Floats, doubts: Sequence[EntityDoubt], reverses: Ints, count: int
) -> tuple[Ints, Floats]:
    weights = np.sqrt(variance)[:, None]
    stakes = [outer_sums(d.partners * weights, d.entity, len(d.covariance)) for d in doubts]
    covariances = [doubt.covariance.copy() for doubt in doubts]
    unknown = np.array([doubt.variance for doubt in doubts])
    lesson = np.array(
        [
            d.quadratic(d.covariance @ stake @ d.covariance)
            for d, stake in zip(doubts, stakes, strict=True)
        ]
    )
    worth = variance**2
    gains = worth * lesson.sum(axis=0) / (1 + unknown.sum(axis=0))
    chosen, gained = [], []
    for _ in range(min(count, len(gains))):
        best = int(np.argmax(gains))
        chosen.append(best)
        gained.append(gains[best])
        worth[reverses[best]] *= _LEFT_IN_A_REVERSE
        gains[reverses[best]] *= _LEFT_IN_A_REVERSE
        gains[best] = -1
        for axis, doubt in enumerate(doubts):
            entity = doubt.entity[best]
            covariance = covariances[axis][entity]
            pull = covariance @ doubt.partners[best]
            covariance -= np.outer(pull, pull) / (1 + pull @ doubt.partners[best])
            mates = np.flatnonzero((doubt.entity == entity) & (gains >= 0))
            pulls = doubt.partners[mates] @ covariance
            unknown[axis, mates] = np.sum(pulls * doubt.partners[mates], axis=1)
            lesson[axis, mates] = np.sum((pulls @ stakes[axis][entity]) * pulls, axis=1)
            gains[mates] = (
                worth[mates] * lesson[:, mates].sum(axis=0) / (1 + unknown[:, mates].sum(axis=0))
            )
    return np.array(chosen, dtype=np.intp), np.array(gained)


def _unobserved(observed: Observations, most: int, rng: np.random.Generator) -> Cells:
    """The cells that are not observed, or a sample of about `most` of them."""
    shape, seen = observed.shape, observed.cells.index
    size = math.prod(shape)
    if size <= 4 * (most + len(seen)):
        free = np.ones(shape, dtype=bool)
        free[tuple(seen.T)] = False
        index: Ints = np.argwhere(free)
    else:
        index = rng.integers(shape, size=(most, len(shape)))
        index = in_listed_order(index, observed.symmetric)
        index = index[positions_among(seen, index, shape) < 0]
    if observed.symmetric is not None:
        index = index[index[:, observed.symmetric[0]] <= index[:, observed.symmetric[1]]]
    for left, right in zip(*np.triu_indices(len(shape), 1), strict=True):
        same = observed.set_of_axis[left] == observed.set_of_axis[right]
        # An entity is paired with itself only where the data does so.
        if same and not np.any(seen[:, left] == seen[:, right]):
            index = index[index[:, left] != index[:, right]]
    if len(index) > most:
        index = rng.choice(index, most, replace=False)
    return Cells.at(index, len(observed.context_names))
