"""The part of the kernel between cells that comes from their context, such as their time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.learners.kronecker.design import ContextTerm, Weights
from kernfill.learners.kronecker.problem import Problem
from kernfill.numerics.linalg.decay import Timeline


@dataclass(frozen=True, eq=False)
class ContextKernel:
    """Between the cells of `problem` and any cells. Where a context is NaN, it is zero."""

    terms: Sequence[ContextTerm]
    problem: Problem

    @cached_property
    def _timelines(self) -> list[Timeline]:
        index, context = self.problem.sample.index, self.problem.context
        return [Timeline(*_points(term, index, context), term.scales) for term in self.terms]

    def product(self, weights: Weights, coefficients: Floats) -> Floats:
        product = np.zeros(coefficients.shape)
        for _, timeline, amounts in self._each(weights):
            product += timeline.product(coefficients, amounts)
        return product

    def matrix(self, weights: Weights) -> Floats:
        count = len(self.problem)
        return self.product(weights, np.eye(count)) if self.terms else np.zeros((count, count))

    def at(self, weights: Weights, coefficients: Floats, index: Ints, context: Floats) -> Floats:
        effects = np.zeros((len(index), coefficients.shape[1]))
        for term, timeline, amounts in self._each(weights):
            groups, times = _points(term, index, context)
            effects += np.tensordot(amounts, timeline.at(coefficients, groups, times), 1)
        return effects

    def departures(
        self, weights: Weights, coefficients: Floats, index: Ints, context: Floats
    ) -> Floats:
        """From the usual effects: zero without a context, and for entities past the last."""
        departures = np.zeros((len(index), coefficients.shape[1]))
        if np.isnan(context).all():
            return departures
        usual_effects = self.usual_effects(weights, coefficients)
        for (term, timeline, amounts), usual in zip(
            self._each(weights), usual_effects, strict=True
        ):
            groups, times = _points(term, index, context)
            given = np.flatnonzero(~np.isnan(times) & (groups < len(usual)))
            parts = timeline.at(coefficients, groups[given], times[given])
            departures[given] += (
                np.sum(amounts[:, None, None] * parts, axis=0) - usual[groups[given]]
            )
        return departures

    def gradient(
        self, weights: Weights, coefficients: Floats, targets: Problem, pulls: Floats
    ) -> Weights:
        gradient: Weights = {}
        for term, timeline, amounts in self._each(weights):
            parts = timeline.at(coefficients, *_points(term, targets.sample.index, targets.context))
            slopes = amounts * np.tensordot(parts, pulls, 2)
            gradient |= zip(term.names, slopes.tolist(), strict=True)
        return gradient

    def usual_effects(self, weights: Weights, coefficients: Floats) -> list[Floats]:
        """For each term, groups by channels: its mean effect over the cells of each group."""
        usual: list[Floats] = []
        for term, timeline, amounts in self._each(weights):
            count = 1 if term.axis is None else self.problem.sample.shape[term.axis]
            effects = timeline.product(coefficients, amounts)
            totals = [np.bincount(timeline.groups, channel, count) for channel in effects.T]
            cells = np.bincount(timeline.groups, minlength=count)
            usual.append(np.column_stack(totals) / np.maximum(cells, 1)[:, None])
        return usual

    def _each(self, weights: Weights) -> Iterator[tuple[ContextTerm, Timeline, Floats]]:
        for term, timeline in zip(self.terms, self._timelines, strict=True):
            yield term, timeline, np.exp([weights[name] for name in term.names])


def _points(term: ContextTerm, index: Ints, context: Floats) -> tuple[Ints, Floats]:
    groups = np.zeros(len(index), dtype=np.int32) if term.axis is None else index[:, term.axis]
    return groups, context[:, term.column]
