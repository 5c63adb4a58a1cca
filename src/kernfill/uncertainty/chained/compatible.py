"""Draws of a predictor that keep the differences between its slopes in the groups.

If y has a random slope on x, then x given y is no mixed regression, and draws from one leave the
slopes too alike. So they are drawn again in a way compatible with the model for y (Bartlett,
Seaman, White and Carpenter, 2015), from

    p(x | y, others)  ∝  p(x | others) · p(y | x, others, the group's slope).

Each step offers every gap some values from the first factor beside the one that it has, picks
among them by the second, and then draws the parameters of both from the completed rows.
"""

import numpy as np

from kernfill.arrays import Bools, Floats
from kernfill.learners.multilevel.layout import Grouped
from kernfill.learners.multilevel.slopes import slope_gain
from kernfill.numerics.linalg.nested import Nest
from kernfill.uncertainty.chained.conditional import Conditional
from kernfill.uncertainty.chained.terms import FEWEST_FOR_SLOPES, Terms, unexplained

_EVIDENCE = 0.5
"""In standard errors, for one candidate. Less would more often take a curve for random slopes."""
_MOST_CANDIDATES = 8
_OPTIONS = 12
"""For a gap in one step. With fewer, more gaps would keep the value that they came with."""
_BURN_IN, _STEPS_A_COPY = 20, 6


def outcome_of(column: int, terms: Terms, rows: Grouped, seen: Bools) -> int | None:
    """The column that has the clearest random slope on this one, if clearer than the reverse.

    `terms` are those of this column's own regression. `seen` is (rows, columns).
    """
    if rows.nest.counts[-1] < FEWEST_FOR_SLOPES:
        return None
    variables, free = terms.variables, ~terms.shrunk[1 : 1 + len(terms.variables)]
    in_rows = free & (terms.levels == rows.depth)
    values, owners = terms.values(rows)[:, in_rows], variables.columns[in_rows]
    # A skewed number has two variables, and its normal likelihood would not be trusted.
    numbers = owners[np.isnan(variables.labels[in_rows]) & (np.bincount(owners)[owners] == 1)]
    candidates, gains = numbers[:_MOST_CANDIDATES].tolist(), {}
    for other in candidates:
        both = seen[:, column] & seen[:, other]
        nest = Nest.of(rows.nest.groups[both])
        if nest.counts[-1] < FEWEST_FOR_SLOPES or both.sum() < 2 * nest.counts[-1] + len(owners):
            continue
        own = rows.codes[both, column]
        given = np.column_stack([values[both], own / (np.abs(own).max() or 1)])
        given = given - nest.means(given)[nest.leaves]
        given /= given.std(axis=0) + 1e-9
        x, y = given[:, -1], given[:, np.argmax(owners == other)]
        left = unexplained(given[:, np.append(owners != other, True)], y)
        forwards = slope_gain(left, x, nest)
        backwards = slope_gain(unexplained(given[:, :-1], x), y, nest)
        needed = np.sqrt(_EVIDENCE**2 + 2 * np.log(len(candidates)))
        if forwards > backwards and _agreement(left * x, nest) > needed:
            gains[other] = forwards
    return max(gains, key=gains.__getitem__, default=None)


def _agreement(scores: Floats, nest: Nest) -> float:
    """In standard errors, how far different rows of a group pull its slope the same way.

    Unlike a likelihood, this is not raised by outliers or by unequal spreads. The `scores` (rows,)
    are products of a predictor and a residual, both centred in the innermost groups.
    """
    sizes, found = np.bincount(nest.leaves)[nest.leaves], []
    alone = scores**2 * sizes / np.maximum(sizes - 1, 1)
    for level in range(len(nest.counts)):
        pairs = np.sum(nest.sums(scores, level) ** 2) - alone.sum()
        variance = 2 * (np.sum(nest.sums(scores**2, level) ** 2) - np.sum(scores**4))
        found.append(float(pairs / np.sqrt(np.maximum(variance, 1e-12))))
    return max(found)


class Compatible:
    """Both samplers run on from copy to copy."""

    def __init__(self, column: int, prior: Conditional, outcome: int, response: Conditional):
        """`prior` is of this column without the `outcome`, and `response` is of that given it."""
        self.column, self.prior, self.outcome, self.response = column, prior, outcome, response
        self.warm = False

    def redraw(self, rows: Grouped, wanted: Bools, sweeps: int, rng: np.random.Generator) -> None:
        """Replaces the `wanted` cells of `rows.codes`. Each copy makes `sweeps` such calls."""
        codes, places = rows.codes[:, self.column], np.flatnonzero(wanted)
        outcomes = rows.codes[places, self.outcome]
        if not self.warm:
            self._learn(rows, rng)
        for _ in range(-(-_STEPS_A_COPY // sweeps) if self.warm else _BURN_IN):
            options = np.vstack([codes[places], self.prior.options(rows, places, _OPTIONS, rng)])
            odds = self.response.likelihood(rows, places, outcomes, self.column, options)
            chosen = np.argmax(odds + rng.gumbel(size=odds.shape), axis=0)
            codes[places] = options[chosen, np.arange(len(places))]
            self._learn(rows, rng)
        self.warm = True

    def _learn(self, rows: Grouped, rng: np.random.Generator) -> None:
        self.prior.step(rows, rows.codes[:, self.column], rng)
        self.response.step(rows, rows.codes[:, self.outcome], rng)
