"""The part of the kernel between cells that comes from their context, such as their time."""

from collections.abc import Iterator, Sequence

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.learners.kronecker.design import ContextTerm, Weights
from kernfill.learners.kronecker.problem import Problem
from kernfill.numerics.linalg.decay import Timeline


class ContextKernel:
    """Between the cells of `problem` and any cells. Where a context is NaN, it is zero.

    Coefficients and effects are cells by channels.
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
