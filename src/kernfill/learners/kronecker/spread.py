"""The size of a prediction's error, as a log-linear model fitted to the errors on left-out cells.

It sees, for each axis, how few cells the entity has and how badly those were fitted, and the level
of the prediction itself, since noise often differs along a scale.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kernfill.arrays import Floats
from kernfill.learners.kronecker.problem import Problem
from kernfill.numerics.solvers.newton import log_size_regression
from kernfill.storable import stored

_LEVELS = (0.02, 0.25, 0.5, 0.75, 0.9, 0.98)  # quantiles of the scores, at which the size may bend
_PRIOR_CELLS = 5.0  # that the prior slopes weigh as much as
# Slopes, as the prior and the least allowed: the spread must follow noise, and grow with scarcity.
_NOISE_SLOPE, _SCARCITY_SLOPE = (0.5, 0.0), (0.5, 0.1)
_LEAST_ERROR = 1e-4


@stored("least_squares.spread")
@dataclass(frozen=True, eq=False)
class Spread:
    knots: Floats
    slopes: Floats
    """Of the noise on each axis, of the scarcity on each axis, then at each knot."""
    noise_cells: float = 5
    """An entity's own level of noise counts for half once it has this many cells."""
    halving_cells: float = 3
    """So many cells halve the variance of a new entity."""

    @classmethod
    def of(cls, traits: Sequence[Floats], scores: Floats, errors: Floats) -> "Spread":
        """From each axis's `entity_traits` at some cells, their scores, and the sizes of errors."""
        knots = np.unique(np.quantile(_level(scores), _LEVELS)) if len(errors) else np.zeros(1)
        errors = errors + _LEAST_ERROR
        usual = np.log((errors.sum() + 1) / (len(errors) + 1))
        rows = [_NOISE_SLOPE] * len(traits) + [_SCARCITY_SLOPE] * len(traits)
        prior, least = np.array(rows + [(usual, -np.inf)] * len(knots)).T
        design, penalty = _design(traits, scores, knots), _PRIOR_CELLS * np.eye(len(prior))
        return cls(knots, log_size_regression(design, errors, penalty, prior, least, 1e-8))

    def __call__(self, traits: Sequence[Floats], scores: Floats) -> Floats:
        return np.asarray(np.exp(np.sum(_design(traits, scores, self.knots) * self.slopes, axis=1)))


def entity_traits(
    problem: Problem, coefficients: Floats, which: int, prior: float = Spread.noise_cells
) -> Floats:
    """For each entity of a set: the log of its noise against the usual, and its number of cells."""
    # The residuals of the fit are the coefficients times the ridge.
    sizes = np.linalg.norm(coefficients, axis=1, keepdims=True) + 1e-12
    axes, cells = problem.axes_of_set[which], problem.counts(which)
    noise = np.sum([problem.sample.totals(sizes / sizes.mean(), axis) for axis in axes], axis=0)
    return np.column_stack([np.log((noise[:, 0] + prior) / (cells + prior)), cells])


def _level(scores: Floats) -> Floats:
    """A number itself. For labels, the distance from their frequencies, which is confidence."""
    return scores[:, 0] if scores.shape[1] == 1 else np.linalg.norm(scores, axis=1)


def _design(traits: Sequence[Floats], scores: Floats, knots: Floats) -> Floats:
    level = _level(scores)
    return np.column_stack(
        [trait[:, 0] for trait in traits]
        + [(1 + trait[:, 1]) ** -0.5 for trait in traits]
        + [np.interp(level, knots, hat) for hat in np.eye(len(knots))]
    )
