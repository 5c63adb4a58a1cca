"""Answers for any cell, looked up in a grid of scores that is rebuilt on first use."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.data.observations import Cells, Entities, Observations
from kernfill.learners.base import Estimate, Source
from kernfill.learners.kronecker.cold import ColdStart, conditioning, updated
from kernfill.learners.kronecker.design import Problem, Weights
from kernfill.learners.kronecker.stage import Stage
from kernfill.learners.similarity.content import described
from kernfill.numerics.linalg.kronecker import along
from kernfill.numerics.parallel import Resources, blas_threads
from kernfill.numerics.solvers.newton import log_size_regression
from kernfill.storable import stored

_LEVELS = (0.02, 0.25, 0.5, 0.75, 0.9, 0.98)  # quantiles of the scores, at which the size may bend
_PRIOR_CELLS = 5.0  # that the prior slopes weigh as much as
# Slopes, as the prior and the least allowed: the spread must follow noise, and grow with scarcity.
_NOISE_SLOPE, _SCARCITY_SLOPE = (0.5, 0.0), (0.5, 0.1)
_LEAST_ERROR = 1e-4
_TYPICAL_SIZE = 0.8  # √(2 / π): a Gaussian's mean absolute value, in standard deviations


@stored("least_squares.spread")
@dataclass(frozen=True, eq=False)
class Spread:
    """The size of an error, as a log-linear model fitted to the errors on left-out cells.

    It sees, for each axis, how few cells the entity has and how badly those were fitted, and the
    level of the prediction itself, since noise often differs along a scale.
    """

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
        return np.exp(np.sum(_design(traits, scores, self.knots) * self.slopes, axis=1))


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


class _Roster(NamedTuple):
    """All the entities of a set, and last, so that `UNKNOWN` finds it, an unknown one."""

    places: Ints
    """In the grid, where the fitted entities come first."""
    mixtures: Floats
    """For each later place, its weights over the fitted entities."""
    sources: Ints
    traits: Floats
    cold_variances: Floats


@stored("least_squares.predictor")
@dataclass(frozen=True, eq=False)
class LeastSquaresPredictor:
    stage: Stage
    coefficients: Floats
    weights: Weights
    cold_starts: tuple[ColdStart, ...]
    spread: Spread
    noise: Floats
    """The mean squared error of each standardised channel."""
    vectors: tuple[Floats, ...]
    """For each axis, those of the fitted entities."""
    later: Observations | None = None
    """What was folded in."""
    learns_fitted_entities: ClassVar[bool] = True

    def estimate(self, cells: Cells, resources: Resources, *, spread: bool = True) -> Estimate:
        stage = self.stage
        entities = [(self._roster_of(axis), index) for axis, index in enumerate(cells.index.T)]
        places = np.column_stack([roster.places[index] for roster, index in entities])
        scores: Floats = self._grid[:, *places.T].T.astype(np.float64)
        scores += stage.context.departures(self.weights, self.coefficients, places, cells.context)
        scores = stage.scaling.clipped(scores)
        source = np.max([roster.sources[index] for roster, index in entities], axis=0)
        sizes = None
        if spread:
            sizes = self.spread([roster.traits[index] for roster, index in entities], scores)
            cold = np.sum([roster.cold_variances[index] for roster, index in entities], axis=0)
            sizes = np.sqrt(sizes**2 + _TYPICAL_SIZE**2 * cold) * self.stage.scaling.scale.max()
        return Estimate(self.stage.scaling.restored(scores), source, sizes)

    def score_grid(self, axis: int, entities: Ints, resources: Resources) -> Floats:
        """On two axes: these entities by all those of the other axis by `space.size`.

        The scores are for ranking, so those past the end of a scale are not clipped into a tie.
        """
        own, other = self._roster_of(axis), self._roster_of(1 - axis)
        rows = np.moveaxis(self._grid, (axis + 1, 0), (0, 2))[own.places[entities]]
        scaling = self.stage.scaling
        return rows.take(other.places[:-1], axis=1) * scaling.scale + scaling.centre

    def folded_in(self, more: Observations, resources: Resources) -> "LeastSquaresPredictor":
        later = more if self.later is None else self.later.joined(more)
        return replace(self, later=later).knowing(self._fitted_grid)

    def entity_vectors(self, axis: int) -> Floats:
        roster, vectors = self._roster_of(axis), self.vectors[axis]
        return np.vstack([vectors, roster.mixtures @ vectors])[roster.places[:-1]]

    def kernel_of_all(self, axis: int, kernel: Floats) -> Floats:
        """A kernel between the fitted entities of an axis, extended to all of them."""
        roster = self._roster_of(axis)
        for side in (0, 1):
            kernel = _extended(kernel, side, roster.mixtures).take(roster.places[:-1], axis=side)
        return kernel

    def knowing(self, fitted_grid: Floats) -> "LeastSquaresPredictor":
        """This predictor, spared the rebuilding of a grid that is at hand."""
        vars(self)["_fitted_grid"] = fitted_grid
        return self

    def _roster_of(self, axis: int) -> _Roster:
        return self._rosters[self.stage.observed.set_of_axis[axis]]

    @cached_property
    def _fitted_grid(self) -> Floats:
        with blas_threads(1):
            return self.stage.covariance(self.weights, Resources()).grid(self.coefficients)

    @cached_property
    def _updated_grid(self) -> Floats:
        """Over the fitted entities, once they have seen their later cells."""
        if self.later is None:
            return self._fitted_grid
        stage = self.stage
        later = Problem.of(self.later, stage.scaling, stage.problem.members)
        if not len(later):
            return self._fitted_grid
        fit = self.weights, self.coefficients
        values = later.values - stage.context.departures(*fit, later.sample.index, later.context)
        with blas_threads(1):
            return updated(
                self._fitted_grid, stage.problem, replace(later, values=values), self.noise
            )

    @cached_property
    def _grid(self) -> Floats:
        grid, symmetric = self._grid_of(self._rosters), self.stage.observed.symmetric
        if symmetric is None:
            return grid
        return (grid + grid.swapaxes(symmetric[0] + 1, symmetric[1] + 1)) / 2

    def _grid_of(self, rosters: list[_Roster], but: int | None = None) -> Floats:
        grid = self._updated_grid
        with blas_threads(1):
            for axis, which in enumerate(self.stage.observed.set_of_axis):
                if axis != but:
                    grid = _extended(grid, axis + 1, rosters[which].mixtures)
        return grid

    @cached_property
    def _rosters(self) -> list[_Roster]:
        known = self.stage.observed if self.later is None else self.later
        with blas_threads(1):
            rosters = [self._roster(*pair) for pair in enumerate(known.entity_sets)]
            if self.later is not None and len(self.later):
                everyone = tuple(np.argsort(roster.places[:-1]) for roster in rosters)
                cells = Problem.of(self.later, self.stage.scaling, everyone)
                for which in range(len(rosters)):
                    rosters[which] = self._conditioned(rosters, which, cells)
        return rosters

    def _roster(self, which: int, entities: Entities) -> _Roster:
        problem, cold_start = self.stage.problem, self.cold_starts[which]
        members = problem.members[which]
        outside = np.setdiff1d(np.arange(len(entities) + 1), members)
        places = np.argsort(np.concatenate([members, outside]))
        guided = np.append(described(entities), False) & bool(cold_start.weights)
        sources = np.where(guided, Source.FEATURES, Source.BASELINE).astype(np.int8)
        variances = np.where(guided, cold_start.unexplained, cold_start.variance)
        sources[members], variances[members] = Source.MODEL, 0
        traits = np.zeros((len(places), 2))
        traits[members] = entity_traits(problem, self.coefficients, which, self.spread.noise_cells)
        # The spread was fitted where every entity has cells; having none is counted apart.
        traits[outside, 1] = np.median(traits[members, 1])
        mixtures = cold_start.mixtures(self.stage, which, entities)
        return _Roster(places, mixtures, sources, traits, variances)

    def _conditioned(self, rosters: list[_Roster], which: int, cells: Problem) -> _Roster:
        """The roster of one set, after its new entities have seen their cells."""
        roster, shares = rosters[which], self.stage.problem.shares(which)
        index, axes = cells.sample.index, cells.axes_of_set[which]
        new = np.unique(index[:, axes])
        new = new[new >= len(shares)]
        if not len(new):
            return roster
        grids = {at: np.moveaxis(self._grid_of(rosters, at), (0, at + 1), (-2, -1)) for at in axes}
        mixtures, seen = roster.mixtures.copy(), np.zeros(len(roster.places))
        for place in new:
            candidates, values = [], []
            for axis in axes:
                own = np.flatnonzero(index[:, axis] == place)
                candidates.append(grids[axis][*np.delete(index[own], axis, axis=1).T])
                values.append(cells.values[own])
            scores, observed = np.concatenate(candidates), np.concatenate(values)
            mixture = mixtures[place - len(shares)]
            residuals, noise = observed - scores @ mixture, np.tile(self.noise, len(observed))
            mixture += conditioning(np.concatenate(scores), residuals.ravel(), shares, noise)
            seen[place] = len(observed)
        seen = seen[roster.places]
        return roster._replace(
            mixtures=mixtures,
            sources=np.where(seen > 0, Source.MODEL, roster.sources).astype(np.int8),
            cold_variances=roster.cold_variances / (1 + seen / self.spread.halving_cells),
        )


def _extended(grid: Floats, axis: int, mixtures: Floats) -> Floats:
    return np.concatenate([grid, along(grid, axis, mixtures)], axis=axis)
