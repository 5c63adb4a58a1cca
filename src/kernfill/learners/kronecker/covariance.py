"""The kernel between cells at given weights: its products, its matrix, and its gradient."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import exp

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.data.observations import Observations
from kernfill.learners.kronecker.design import (
    RECIPROCITY,
    RIDGE,
    ContextTerm,
    Design,
    Problem,
    Term,
    Weights,
)
from kernfill.learners.kronecker.geometry import FEATURE, Factors, Geometry
from kernfill.numerics.linalg.decay import Timeline
from kernfill.numerics.linalg.kronecker import ProductKernel, Sample, along
from kernfill.numerics.parallel import Resources
from kernfill.storable import stored

# Of the terms' total weight. Below it, float32 kernels no longer give a definite system.
_LEAST_RIDGE = 1e-4
# Weaker directions of reciprocity are noise, and so are those of rare labels unless damped.
_WEAKEST_DIRECTION, _RARE_VARIANCE = 0.1, 0.5


class ContextKernel:
    """The part that comes from context, such as time, between the cells of `problem` and any.

    Where a context is NaN, it is zero. Coefficients and effects are cells by channels.
    """

    def __init__(self, terms: Sequence[ContextTerm], problem: Problem) -> None:
        self.problem, cells = problem, (problem.sample.index, problem.context)
        self._timelines = {term: Timeline(*_points(term, *cells), term.scales) for term in terms}

    def product(self, weights: Weights, coefficients: Floats) -> Floats | float:
        return sum(line.product(coefficients, amounts) for _, line, amounts in self._each(weights))

    def effects(
        self, weights: Weights, coefficients: Floats, targets: Problem
    ) -> Iterator[tuple[str, Floats]]:
        """At the targets, the part of the scores that each weight multiplies."""
        for term, timeline, amounts in self._each(weights):
            parts = timeline.at(coefficients, *_points(term, targets.sample.index, targets.context))
            yield from zip(term.names, amounts[:, None, None] * parts, strict=True)

    def usual_effects(self, weights: Weights, coefficients: Floats) -> dict[ContextTerm, Floats]:
        """For each term, groups by channels: its mean effect over the cells of each group."""
        usual: dict[ContextTerm, Floats] = {}
        for term, timeline, amounts in self._each(weights):
            effects = timeline.product(coefficients, amounts)
            totals = np.column_stack([np.bincount(timeline.groups, one) for one in effects.T])
            count = 1 if term.axis is None else self.problem.sample.shape[term.axis]
            means = totals / np.maximum(np.bincount(timeline.groups), 1)[:, None]
            usual[term] = np.pad(means, ((0, count - len(means)), (0, 0)))
        return usual

    def departures(
        self, weights: Weights, coefficients: Floats, index: Ints, context: Floats
    ) -> Floats:
        """From the usual effects: zero without a context, and for entities past the last."""
        departures = np.zeros((len(index), coefficients.shape[1]))
        if np.isnan(context).all():
            return departures
        usual = self.usual_effects(weights, coefficients)
        for term, timeline, amounts in self._each(weights):
            groups, times = _points(term, index, context)
            given = np.flatnonzero(~np.isnan(times) & (groups < len(usual[term])))
            parts = amounts[:, None, None] * timeline.at(coefficients, groups[given], times[given])
            departures[given] += parts.sum(axis=0) - usual[term][groups[given]]
        return departures

    def _each(self, weights: Weights) -> Iterator[tuple[ContextTerm, Timeline, Floats]]:
        for term, timeline in self._timelines.items():
            yield term, timeline, np.exp([weights[name] for name in term.names])


def _points(term: ContextTerm, index: Ints, context: Floats) -> tuple[Ints, Floats]:
    groups = np.zeros(len(index), dtype=np.int32) if term.axis is None else index[:, term.axis]
    return groups, context[:, term.column]


@stored("least_squares.reciprocity")
@dataclass(frozen=True, eq=False)
class Reciprocity:
    """In a directed network, what the cell (b, a) says about the cell (a, b).

    Scores are modelled as f(a, b) = g(a, b) + strength · g(b, a) M, where g has the usual kernel. M
    turns a value into the one that is given in return: a debt into a credit, "parent" into "child".
    """

    axes: tuple[int, int]
    directions: Floats
    """The eigenvectors of M, as columns."""
    signs: Floats
    """Its eigenvalues: 1, −1 or 0. So few that a direct solver needs only three factors."""
    most_strength: float = 0.8
    """The preconditioner ignores reciprocity, and would fail as its strength neared 1."""

    @classmethod
    def of(cls, problem: Problem, axes: tuple[int, int], grid: Floats) -> "Reciprocity":
        """From how the observed values covary with the scores of their reverse cells."""
        returned = problem.sample.gathered(grid.swapaxes(axes[0] + 1, axes[1] + 1))
        covariances = problem.values.T @ returned
        variances = np.mean(problem.values**2, axis=0)
        deviations = np.sqrt(variances + _RARE_VARIANCE * variances.mean() + 1e-12)
        values, directions = np.linalg.eigh(
            (covariances + covariances.T) / np.outer(deviations, deviations)
        )
        strong = np.abs(values) > _WEAKEST_DIRECTION * np.abs(values).max()
        return cls(axes, directions, np.sign(values) * strong)

    @cached_property
    def matrix(self) -> Floats:
        return self.directions * self.signs @ self.directions.T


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

    def kernel(self, term: Term) -> ProductKernel:
        return ProductKernel([self.factors[term, axis] for axis in term.axes], self.resources)

    def system_product(self, coefficients: Floats) -> Floats:
        """(K + ridge · I) times the coefficients."""
        product = self._entity_product(coefficients, self.problem.sample)
        return (
            product + self.context.product(self.weights, coefficients) + self.ridge * coefficients
        )

    def system_matrices(self) -> Iterator[tuple[Floats, Floats]]:
        """K + ridge · I, with the orthonormal directions among the channels for which it holds."""
        index = self._both_ways(self.problem.sample).index
        count, channels = self.problem.values.shape
        entities = np.zeros((len(index), len(index)), dtype=np.float32)
        for term in self.design.terms:
            block = np.full(entities.shape, self.weight(term), dtype=np.float32)
            for axis, kernel in zip(term.axes, self.kernel(term).kernels, strict=True):
                block *= kernel.take(index[:, axis], axis=1).take(index[:, axis], axis=0)
            entities += block
        identity = np.eye(count)
        matrix = self.context.product(self.weights, identity) + self.ridge * identity
        matrix += entities[:count, :count]
        if self.reciprocity is None:
            yield matrix, np.eye(channels)
            return
        crossed = entities[:count, count:] + entities[count:, :count]
        for sign in np.unique(self.reciprocity.signs):
            strength = float(sign) * self._strength
            directions = self.reciprocity.directions[:, self.reciprocity.signs == sign]
            yield matrix + strength * (crossed + strength * entities[count:, count:]), directions

    def predicted(self, coefficients: Floats, targets: Problem) -> Floats:
        effects = sum(one for _, one in self.context.effects(self.weights, coefficients, targets))
        return self._entity_product(coefficients, targets.sample) + effects

    def grid(self, coefficients: Floats) -> Floats:
        """The scores of every cell, channels first, with the usual effects of context."""
        sample, lifted = self._both_ways(self.problem.sample), self._lifted(coefficients)
        grid = np.zeros((coefficients.shape[1], *sample.shape), dtype=np.float32)
        for term in self.design.terms:
            part = self.kernel(term).grid(sample.along(term.axes), self.weight(term) * lifted)
            absent = [axis + 1 for axis in range(len(sample.shape)) if axis not in term.axes]
            grid += np.expand_dims(part, absent)
        if self.reciprocity is not None:
            returned = along(grid, 0, (self._strength * self.reciprocity.matrix).astype(np.float32))
            grid += returned.swapaxes(*(axis + 1 for axis in self.reciprocity.axes))
        for context_term, usual in self.context.usual_effects(self.weights, coefficients).items():
            shape = [-1 if axis == context_term.axis else 1 for axis in range(len(sample.shape))]
            grid += usual.T.reshape(len(grid), *shape)
        return grid

    def gradient(self, coefficients: Floats, targets: Problem, pulls: Floats) -> Weights:
        """Of Σ pulls ∘ predicted(coefficients, targets), in the logarithm of every weight."""
        effects = self.context.effects(self.weights, coefficients, targets)
        gradient = {name: float(np.vdot(effect, pulls)) for name, effect in effects}
        sources, cells = self._both_ways(self.problem.sample), self._both_ways(targets.sample)
        coefficients, pulls = self._lifted(coefficients), self._lifted(pulls)
        for term in self.design.terms:
            ends = sources.along(term.axes), coefficients, cells.along(term.axes), pulls
            for position, axis in enumerate(term.axes):
                entries = self.kernel(term).gradient(position, *ends)
                entries *= self.factors[term, axis]
                geometry = self.geometries[self.problem.set_of_axis[axis]]
                slopes = geometry.rate_gradients(term, axis, self.weights, entries)
                gradient |= {name: self.weight(term) * slope for name, slope in slopes.items()}
            gradient[term.name] = self.weight(term) * float(entries.sum())
        if self.reciprocity is not None:
            forward = self._plain_product(sources, coefficients, cells) * pulls
            backward = self._plain_product(cells, pulls, sources) * coefficients
            slope = forward[len(targets) :].sum() + backward[len(self.problem) :].sum()
            gradient[RECIPROCITY] = float(slope) * (
                1 - self._strength / self.reciprocity.most_strength
            )
        return gradient

    def on_axis(self, axis: int, terms: Sequence[Term], block: Floats) -> Floats:
        """The weighted sum of these terms' kernels on one axis, times entities by columns."""
        return np.asarray(
            sum(self.weight(term) * (self.factors[term, axis] @ block) for term in terms)
        )

    def influence(self, observed: Observations) -> dict[str, float]:
        """Shares of the prior variance, largest first, under names that a user can read.

        A term's share is split as its rates are.
        """
        amounts: dict[str, float] = defaultdict(float)
        for term in self.design.terms:
            rates: dict[str, float] = defaultdict(float)
            for axis in term.axes:
                key, prefix = observed.keys[axis], term.rate(axis, "")
                for name, weight in self.weights.items():
                    if name.startswith(prefix):
                        rates[f"{key}: {name[len(prefix) :].removeprefix(FEATURE)}"] += exp(weight)
                if self.design.kernel is not None:
                    rates[f"{key}: values"] += 1
            # The part of a kernel that is the same between all entities tells none apart.
            varying = max(
                1 - float(np.prod([one.mean() for one in self.kernel(term).kernels])), 1e-9
            )
            for name, rate in rates.items():
                amounts[name] += self.weight(term) * varying * rate / sum(rates.values())
        for context_term in self.design.context_terms:
            name = observed.context_names[context_term.column]
            if context_term.axis is not None:
                name += f", within one {observed.keys[context_term.axis]}"
            amounts[name] += sum(exp(self.weights[rung]) for rung in context_term.names)
        total = sum(amounts.values())
        return {name: amounts[name] / total for name in sorted(amounts, key=lambda n: -amounts[n])}

    @property
    def _strength(self) -> float:
        assert self.reciprocity is not None
        return self.reciprocity.most_strength / (1 + exp(-self.weights[RECIPROCITY]))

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
            product += self.weight(term) * self.kernel(term).product(*ends)
        return product
