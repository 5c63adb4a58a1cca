"""From the distances between entities and their rates to entity kernels, and back for gradients."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import exp

import numpy as np
from scipy.linalg.blas import saxpy

from kernfill.arrays import Floats, Ints
from kernfill.data.observations import Entities
from kernfill.learners.kronecker.design import IDENTITY, Design, Term, Weights
from kernfill.learners.kronecker.problem import Problem
from kernfill.learners.similarity.content import each_content_distance
from kernfill.learners.similarity.distances import completed_distances
from kernfill.learners.similarity.profiles import inner_products, profiles

Factors = dict[tuple[Term, int], Floats]
"""The kernel that each term has on each of its axes."""

FEATURE = "feature "
_LEAST_EXPONENT = -20.0  # lower ones would end in subnormal numbers, which are slow


@dataclass(frozen=True, eq=False)
class Geometry:
    """What is known about how the entities of one set differ."""

    axes: Sequence[int]
    size: int
    distances: Iterable[tuple[str, Floats]]
    """Until `held` is called, each is computed in its turn, and only once."""
    fixed: Floats | None
    """The user's kernel between profiles."""

    @classmethod
    def of(
        cls,
        design: Design,
        problem: Problem,
        which: int,
        entities: Entities,
        completed: Floats | None,
    ) -> "Geometry":
        axes, members, sample = problem.axes_of_set[which], problem.members[which], problem.sample

        def distances() -> Iterator[tuple[str, Floats]]:
            for name, matrix in each_content_distance(entities):
                yield FEATURE + name, _among(matrix, members)
            if design.kernel is None:
                yield from design.distances.by_values(sample, problem.values, axes)
                if design.by_pattern:
                    yield from design.distances.by_pattern(sample, axes)
                if completed is not None:
                    yield from completed_distances(completed)

        fixed = None
        if design.kernel is not None:
            rows = profiles(sample.index, problem.values, axes, len(members))
            products = inner_products(rows).astype(np.float64)
            squares = products.diagonal()
            fixed = design.kernel.fitted(rows).from_products(products, squares, squares)
            fixed = (fixed / (fixed.diagonal().mean() or 1)).astype(np.float32)
        return cls(axes, len(members), distances(), fixed)

    def held(self, chosen: Ints) -> "Geometry":
        """Among the chosen entities, with every distance in memory, for repeated use."""
        distances = [(name, _among(matrix, chosen)) for name, matrix in self.distances]
        fixed = None if self.fixed is None else _among(self.fixed, chosen)
        return Geometry(self.axes, len(chosen), distances, fixed)

    def factors(self, design: Design, weights: Weights) -> Factors:
        shape = self.size, self.size
        factors: Factors = {
            place: np.zeros(shape, np.float32) for place in design.factors(self.axes)
        }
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


def _rate(weights: Weights, name: str) -> float:
    return exp(weights.get(name, -np.inf))


def _among(matrix: Floats, chosen: Ints) -> Floats:
    return matrix if len(chosen) == len(matrix) else matrix.take(chosen, 0).take(chosen, 1)
