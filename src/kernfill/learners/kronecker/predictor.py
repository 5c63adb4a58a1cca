"""Answers for any cell, looked up in a grid of scores that is rebuilt on first use."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.data.observations import Cells, Entities, Observations
from kernfill.learners.base import Estimate, Source
from kernfill.learners.kronecker.cold import ColdStart, conditioning
from kernfill.learners.kronecker.design import Weights
from kernfill.learners.kronecker.problem import Problem
from kernfill.learners.kronecker.spread import Spread, entity_traits
from kernfill.learners.kronecker.stage import Stage
from kernfill.learners.similarity.content import described
from kernfill.numerics.linalg.kronecker import along
from kernfill.numerics.parallel import Resources, blas_threads
from kernfill.storable import stored

_TYPICAL_SIZE = 0.8  # √(2 / π): a Gaussian's mean absolute value, in standard deviations


@dataclass(frozen=True, eq=False)
class _Roster:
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
    def _grid(self) -> Floats:
        grid, symmetric = self._grid_of(self._rosters), self.stage.observed.symmetric
        if symmetric is None:
            return grid
        return (grid + grid.swapaxes(symmetric[0] + 1, symmetric[1] + 1)) / 2

    def _grid_of(self, rosters: list[_Roster], but: int | None = None) -> Floats:
        grid = self._fitted_grid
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
        fitted = len(self.stage.observed.entity_sets[which])
        mixtures = cold_start.mixtures(problem, which, entities, fitted)
        return _Roster(places, mixtures, sources, traits, variances)

    def _conditioned(self, rosters: list[_Roster], which: int, cells: Problem) -> _Roster:
        """The roster of one set, after its new entities have seen their cells."""
        roster, shares = rosters[which], self.stage.problem.shares(which)
        index, axes = cells.sample.index, cells.axes_of_set[which]
        new = np.unique(index[:, axes])
        new = new[new >= len(shares)]
        if not len(new):
            return roster
        grids = {
            axis: np.moveaxis(self._grid_of(rosters, axis), (0, axis + 1), (-2, -1))
            for axis in axes
        }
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
            mixture += conditioning(
                scores.reshape(-1, len(shares)), residuals.ravel(), shares, noise
            )
            seen[place] = len(observed)
        seen = seen[roster.places]
        return replace(
            roster,
            mixtures=mixtures,
            sources=np.where(seen > 0, Source.MODEL, roster.sources).astype(np.int8),
            cold_variances=roster.cold_variances / (1 + seen / self.spread.halving_cells),
        )


def _extended(grid: Floats, axis: int, mixtures: Floats) -> Floats:
    return np.concatenate([grid, along(grid, axis, mixtures)], axis=axis)
