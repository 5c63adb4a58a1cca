"""The kernel between cells at given weights: its products, its matrix, and its gradient."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import exp

import numpy as np

from kernfill.arrays import Floats
from kernfill.learners.kronecker.context import ContextKernel
from kernfill.learners.kronecker.design import RECIPROCITY, RIDGE, Design, Term, Weights
from kernfill.learners.kronecker.geometry import Factors, Geometry
from kernfill.learners.kronecker.problem import Problem
from kernfill.learners.kronecker.reciprocity import Reciprocity
from kernfill.numerics.linalg.kronecker import (
    Sample,
    along,
    kronecker_gradient,
    kronecker_grid,
    kronecker_product,
)
from kernfill.numerics.parallel import Resources

# Of the terms' total weight. Below it, float32 kernels no longer give a definite system.
_LEAST_RIDGE = 1e-4
# The preconditioner ignores reciprocity, and would fail as its strength neared 1.
_MOST_STRENGTH = 0.8


@dataclass(frozen=True, eq=False)
class Covariance:
    """Between the cells of `context`, which carry the coefficients, and any cells."""

    design: Design
    weights: Weights
    context: ContextKernel
    reciprocity: Reciprocity | None
    geometries: Sequence[Geometry]
    factors: Factors
    resources: Resources

    @property
    def problem(self) -> Problem:
        return self.context.problem

    @cached_property
    def ridge(self) -> float:
        return sum(self.ridge_gradient().values())

    def ridge_gradient(self) -> Weights:
        """In the logarithms of the weights. The ridge is a sum of exponentials, hence of these."""
        penalty = self.design.penalty
        share = _LEAST_RIDGE if penalty is None else max(1 / penalty, _LEAST_RIDGE)
        gradient = {term.name: share * self.weight(term) for term in self.design.terms}
        return gradient | ({RIDGE: exp(self.weights[RIDGE])} if penalty is None else {})

    def weight(self, term: Term) -> float:
        return exp(self.weights[term.name])

    def kernels(self, term: Term) -> list[Floats]:
        return [self.factors[term, axis] for axis in term.axes]

    def system_product(self, coefficients: Floats) -> Floats:
        """(K + ridge · I) times the coefficients."""
        product = self._entity_product(coefficients, self.problem.sample)
        if self.design.context_terms:
            product += self.context.product(self.weights, coefficients)
        product += self.ridge * coefficients
        return product

    def system_matrices(self) -> Iterator[tuple[Floats, Floats]]:
        """K + ridge · I, with the orthonormal directions among the channels for which it holds."""
        index, (count, channels) = (
            self._both_ways(self.problem.sample).index,
            self.problem.values.shape,
        )
        entities = np.zeros((len(index), len(index)), dtype=np.float32)
        for term in self.design.terms:
            block = np.full(entities.shape, self.weight(term), dtype=np.float32)
            for axis, kernel in zip(term.axes, self.kernels(term), strict=True):
                block *= kernel.take(index[:, axis], axis=1).take(index[:, axis], axis=0)
            entities += block
        matrix = self.context.matrix(self.weights) + entities[:count, :count]
        matrix[np.diag_indices(count)] += self.ridge
        if self.reciprocity is None:
            yield matrix, np.eye(channels)
            return
        crossed = entities[:count, count:] + entities[count:, :count]
        for sign in np.unique(self.reciprocity.signs):
            strength = float(sign) * self._strength
            directions = self.reciprocity.directions[:, self.reciprocity.signs == sign]
            yield matrix + strength * (crossed + strength * entities[count:, count:]), directions

    def predicted(self, coefficients: Floats, targets: Problem) -> Floats:
        index, context = targets.sample.index, targets.context
        effects = self.context.at(self.weights, coefficients, index, context)
        return self._entity_product(coefficients, targets.sample) + effects

    def grid(self, coefficients: Floats) -> Floats:
        """The scores of every cell, channels first, with the usual effects of context."""
        sample, lifted = self._both_ways(self.problem.sample), self._lifted(coefficients)
        grid = np.zeros((coefficients.shape[1], *sample.shape), dtype=np.float32)
        for term in self.design.terms:
            sources, weighted = sample.along(term.axes), self.weight(term) * lifted
            part = kronecker_grid(self.kernels(term), sources, weighted, self.resources)
            absent = [axis + 1 for axis in range(len(sample.shape)) if axis not in term.axes]
            grid += np.expand_dims(part, absent)
        if self.reciprocity is not None:
            returned = along(grid, 0, (self._strength * self.reciprocity.matrix).astype(np.float32))
            grid += returned.swapaxes(*(axis + 1 for axis in self.reciprocity.axes))
        usual_effects = self.context.usual_effects(self.weights, coefficients)
        for context_term, usual in zip(self.design.context_terms, usual_effects, strict=True):
            shape = [-1 if axis == context_term.axis else 1 for axis in range(len(sample.shape))]
            grid += usual.T.reshape(len(grid), *shape)
        return grid

    def gradient(self, coefficients: Floats, targets: Problem, pulls: Floats) -> Weights:
        """Of Σ pulls ∘ predicted(coefficients, targets), in the logarithm of every weight."""
        gradient = self.context.gradient(self.weights, coefficients, targets, pulls)
        sources, cells = self._both_ways(self.problem.sample), self._both_ways(targets.sample)
        coefficients, pulls = self._lifted(coefficients), self._lifted(pulls)
        for term in self.design.terms:
            ends = sources.along(term.axes), coefficients, cells.along(term.axes), pulls
            for position, axis in enumerate(term.axes):
                entries = kronecker_gradient(self.kernels(term), position, *ends, self.resources)
                entries *= self.factors[term, axis]
                geometry = self.geometries[self.problem.set_of_axis[axis]]
                slopes = geometry.rate_gradients(term, axis, self.weights, entries)
                gradient |= {name: self.weight(term) * slope for name, slope in slopes.items()}
            gradient[term.name] = self.weight(term) * float(entries.sum())
        if self.reciprocity is not None:
            forward = self._plain_product(sources, coefficients, cells) * pulls
            backward = self._plain_product(cells, pulls, sources) * coefficients
            slope = forward[len(targets) :].sum() + backward[len(self.problem) :].sum()
            gradient[RECIPROCITY] = float(slope) * (1 - self._strength / _MOST_STRENGTH)
        return gradient

    @property
    def _strength(self) -> float:
        return _MOST_STRENGTH / (1 + exp(-self.weights[RECIPROCITY]))

    def _both_ways(self, sample: Sample) -> Sample:
        return sample if self.reciprocity is None else sample.with_reverses(*self.reciprocity.axes)

    def _lifted(self, amounts: Floats) -> Floats:
        """Amounts on some cells, and what these imply on their reverses."""
        if self.reciprocity is None:
            return amounts
        return np.vstack([amounts, amounts @ (self._strength * self.reciprocity.matrix)])

    def _entity_product(self, coefficients: Floats, targets: Sample) -> Floats:
        sources, cells = self._both_ways(self.problem.sample), self._both_ways(targets)
        product = self._plain_product(sources, self._lifted(coefficients), cells)
        if self.reciprocity is None:
            return product
        own, returned = np.split(product, 2)
        return own + returned @ (self._strength * self.reciprocity.matrix)

    def _plain_product(self, sources: Sample, coefficients: Floats, targets: Sample) -> Floats:
        coefficients = coefficients.astype(np.float32)
        product = np.zeros((len(targets), coefficients.shape[1]))
        for term in self.design.terms:
            ends = sources.along(term.axes), coefficients, targets.along(term.axes)
            product += self.weight(term) * kronecker_product(
                self.kernels(term), *ends, self.resources
            )
        return product
