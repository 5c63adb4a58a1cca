"""From the distances between entities and their rates to entity kernels, and back for gradients."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from math import exp

import numpy as np
from scipy.linalg.blas import saxpy

from kernfill.arrays import Floats, Ints
from kernfill.data.observations import Entities, Observations
from kernfill.learners import low_rank
from kernfill.learners.kronecker.design import IDENTITY, Design, Problem, Term, Weights
from kernfill.learners.settings import Settings
from kernfill.learners.similarity.content import each_content_distance
from kernfill.learners.similarity.distances import (
    Named,
    completed_coordinates,
    completed_distances,
    profile_cosines,
    unit_rows,
)
from kernfill.learners.similarity.profiles import inner_products, profiles
from kernfill.numerics.linalg.kronecker import ProductKernel
from kernfill.numerics.parallel import Resources
from kernfill.numerics.solvers.conjugate_gradients import conjugate_gradients

Factors = dict[tuple[Term, int], Floats]
"""The kernel that each term has on each of its axes."""

FEATURE = "feature "
_LEAST_EXPONENT = -20.0  # lower ones would end in subnormal numbers, which are slow
_MOST_CHANNELS_FOR_FACTORS = 2  # with more, a few shared factors cannot hold the values
_PASSES, _ITERATIONS = 3, 10  # the guess need only be rough, since every round refines it


@dataclass(frozen=True, eq=False)
class Geometry:
    """What is known about how the entities of one set differ."""

    axes: Sequence[int]
    size: int
    distances: Iterable[tuple[str, Floats]]
    """Until `held` is called, each is computed in its turn, and only once."""
    fixed: Floats | None
    """The user's kernel between profiles."""

    def held(self, chosen: Ints) -> "Geometry":
        """Among the chosen entities, with every distance in memory, for repeated use."""
        distances = [(name, _among(matrix, chosen)) for name, matrix in self.distances]
        fixed = None if self.fixed is None else _among(self.fixed, chosen)
        return Geometry(self.axes, len(chosen), distances, fixed)

    def factors(self, design: Design, weights: Weights) -> Factors:
        places, shape = design.factors(self.axes), (self.size, self.size)
        factors: Factors = {place: np.zeros(shape, np.float32) for place in places}
        for name, distance in self.distances:
            for (term, axis), exponent in factors.items():
                rate = _rate(weights, term.rate(axis, name))
                saxpy(distance.ravel(), exponent.ravel(), a=-rate)
        for (term, axis), kernel in factors.items():
            kernel -= _rate(weights, term.rate(axis, IDENTITY))
            np.exp(np.maximum(kernel, _LEAST_EXPONENT, out=kernel), out=kernel)
            np.fill_diagonal(kernel, 1)
            if self.fixed is not None:
                kernel *= self.fixed
        return factors

    def rate_gradients(self, term: Term, axis: int, weights: Weights, pulls: Floats) -> Weights:
        """In the logarithms of a factor's rates, given the gradient in those of its entries."""
        sums = {name: np.vdot(pulls, distance) for name, distance in self.distances}
        sums[IDENTITY] = pulls.sum() - pulls.trace()
        rates = {name: term.rate(axis, name) for name in sums}
        return {rate: -_rate(weights, rate) * float(sums[name]) for name, rate in rates.items()}


def geometry_of(
    design: Design, problem: Problem, which: int, entities: Entities, completed: Floats | None
) -> Geometry:
    axes, members, sample = problem.axes_of_set[which], problem.members[which], problem.sample
    features = each_content_distance(entities)
    distances: Named = ((FEATURE + name, _among(matrix, members)) for name, matrix in features)
    if design.kernel is None:
        learned = chain(
            design.distances.by_values(sample, problem.values, axes),
            design.distances.by_pattern(sample, axes) if design.by_pattern else (),
            () if completed is None else completed_distances(completed),
        )
        return Geometry(axes, len(members), chain(distances, learned), None)
    rows = profiles(sample.index, problem.values, axes, len(members))
    products = inner_products(rows).astype(np.float64)
    fixed = design.kernel.fitted(rows).from_products(products, *[products.diagonal()] * 2)
    fixed = (fixed / (fixed.diagonal().mean() or 1)).astype(np.float32)
    return Geometry(axes, len(members), distances, fixed)


def _rate(weights: Weights, name: str) -> float:
    return exp(weights.get(name, -np.inf))


def _among(matrix: Floats, chosen: Ints) -> Floats:
    return matrix if len(chosen) == len(matrix) else matrix.take(chosen, 0).take(chosen, 1)


def first_coordinates(
    observed: Observations, problem: Problem, seed: int, resources: Resources
) -> tuple[Floats, ...]:
    """For each set, rough coordinates of its members, which stand in for a completed grid.

    Raw profiles of sparse entities hardly overlap, so tuning from those alone takes them for noise.
    """
    if observed.space.size > _MOST_CHANNELS_FOR_FACTORS:
        return _by_linear_kernels(problem, resources)
    sets = tuple(Entities(one.name, one.ids) for one in observed.entity_sets)
    bare = replace(observed, entity_sets=sets, context_names=(), context_spaces=())
    nothing, settings = np.zeros(len(observed), dtype=bool), Settings(effort="quick", seed=seed)
    factors = low_rank.fit_relation(bare, nothing, settings, Resources(resources.jobs)).predictor
    coordinates = [
        np.hstack([factors.entity_vectors(axis)[members] for axis in axes])
        for axes, members in zip(problem.axes_of_set, problem.members, strict=True)
    ]
    return tuple((one - one.mean(axis=0)).astype(np.float32) for one in coordinates)


def _by_linear_kernels(problem: Problem, resources: Resources) -> tuple[Floats, ...]:
    """Alternate between completing the grid, and taking the cosines between its slices."""
    sample, values = problem.sample, problem.values
    cosines = [profile_cosines(sample, values, axes) for axes in problem.axes_of_set]

    def system(amounts: Floats) -> Floats:
        return kernel.product(sample, amounts, sample) + amounts

    for _ in range(_PASSES):
        kernel = ProductKernel([cosines[which] for which in problem.set_of_axis], resources)
        solution = conjugate_gradients(system, values, tolerance=0.05, max_iterations=_ITERATIONS)
        grid = kernel.grid(sample, solution.coefficients)
        coordinates = tuple(completed_coordinates(grid, axes) for axes in problem.axes_of_set)
        cosines = [rows @ rows.T for rows in map(unit_rows, coordinates)]
    return coordinates
