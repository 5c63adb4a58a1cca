"""Rough coordinates for the entities, which stand in for a completed grid in the first round.

Raw profiles of sparse entities hardly overlap, so tuning from those alone takes them for noise.
"""

from dataclasses import replace

import numpy as np

from kernfill.arrays import Floats
from kernfill.data.observations import Cells, Entities, Observations
from kernfill.learners import low_rank
from kernfill.learners.kronecker.problem import Problem
from kernfill.learners.settings import Settings
from kernfill.learners.similarity.distances import completed_coordinates, profile_cosines, unit_rows
from kernfill.numerics.linalg.kronecker import kronecker_grid, kronecker_product
from kernfill.numerics.parallel import Resources
from kernfill.numerics.solvers.conjugate_gradients import conjugate_gradients

# With more channels, a few shared factors cannot hold the values.
_MOST_CHANNELS_FOR_FACTORS = 2
_PASSES = 3
_ITERATIONS = 10


def first_coordinates(
    observed: Observations, problem: Problem, seed: int, resources: Resources
) -> tuple[Floats, ...]:
    """For each set of entities, a row for each of the problem's members."""
    if observed.space.size <= _MOST_CHANNELS_FOR_FACTORS:
        return _by_factors(observed, problem, seed, resources)
    return _by_linear_kernels(problem, resources)


def _by_factors(
    observed: Observations, problem: Problem, seed: int, resources: Resources
) -> tuple[Floats, ...]:
    bare = replace(
        observed,
        entity_sets=tuple(Entities(one.name, one.ids) for one in observed.entity_sets),
        cells=Cells.at(observed.cells.index),
        context_names=(),
        context_spaces=(),
    )
    none_held_out = np.zeros(len(observed), dtype=bool)
    settings = Settings(effort="quick", seed=seed)
    factors = low_rank.fit_relation(bare, none_held_out, settings, Resources(resources.jobs))
    coordinates = []
    for axes, members in zip(problem.axes_of_set, problem.members, strict=True):
        vectors = np.hstack([factors.predictor.entity_vectors(axis)[members] for axis in axes])
        coordinates.append((vectors - vectors.mean(axis=0)).astype(np.float32))
    return tuple(coordinates)


def _by_linear_kernels(problem: Problem, resources: Resources) -> tuple[Floats, ...]:
    """Alternate between completing the grid, and taking the cosines between its slices."""
    cosines = [
        profile_cosines(problem.sample, problem.values, axes) for axes in problem.axes_of_set
    ]
    for _ in range(_PASSES):
        grid = _completed([cosines[which] for which in problem.set_of_axis], problem, resources)
        coordinates = tuple(completed_coordinates(grid, axes) for axes in problem.axes_of_set)
        cosines = [rows @ rows.T for rows in map(unit_rows, coordinates)]
    return coordinates


def _completed(kernels: list[Floats], problem: Problem, resources: Resources) -> Floats:
    sample = problem.sample
    solution = conjugate_gradients(
        lambda amounts: kronecker_product(kernels, sample, amounts, sample, resources) + amounts,
        problem.values,
        tolerance=0.05,
        max_iterations=_ITERATIONS,
    )
    return kronecker_grid(kernels, sample, solution.coefficients, resources)
