"""One column's distribution given others, with new parameters and group effects for each draw.

A label is a series of yes-or-no questions, each a probit regression: is it the commonest; if not,
the next? A number that piles up on one value first asks whether it is that value. Any other number
is a linear regression, plus the residual of an observed unit with a similar prediction, which keeps
skew and unequal spread.
"""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.spaces import Number, Scalar
from kernfill.learners.multilevel.layout import Grouped
from kernfill.learners.multilevel.variables import MOST_LABELS, Variables
from kernfill.numerics.linalg.nested import Nest
from kernfill.numerics.solvers.mixed import MixedChain
from kernfill.uncertainty.chained.terms import Offer, Terms, unexplained
from kernfill.uncertainty.numbers import marginal_of

_FEW_VALUES = 3
"""A number with no more values than this, each repeated, is drawn as a label."""
_BURN_IN = {False: 8, True: 40}
_STEPS_A_COPY = {False: 3, True: 12}
"""Gibbs steps for a linear and for a probit regression. More would make copies more independent."""
_FEWEST_DONORS = 40


class Conditional:
    def __init__(self, space: Scalar, level: int, codes: Floats, offer: Offer, rows: Grouped):
        """`codes` (units,) are NaN where unknown. `rows` are complete in the offered columns."""
        self.space, self.codes = space, codes
        nest = Nest.of(rows.nest.groups[rows.firsts(level), :level])
        seen = codes[~np.isnan(codes)]
        values, counts = np.unique(seen, return_counts=True)
        labelled = space.labelled or len(values) <= min(_FEW_VALUES, max(len(seen) / 4, 1))
        if labelled:
            self.singled = values[
                np.argsort(-counts, kind="stable")[: min(len(values), MOST_LABELS) - 1]
            ]
        else:
            self.values = marginal_of(cast(Number, space), seen)
            atom = self.values.atom
            self.singled = np.array([atom] if atom is not None and len(values) > 2 else [])
        self.questions, left = [], codes
        for value in self.singled:
            answers = np.where(np.isnan(left), np.nan, left == value)
            share = np.nanmean(answers)
            terms = offer.terms(rows, level, nest, answers, 2 * min(share, 1 - share))
            self.questions.append(_Regression.of(terms, nest, answers, probit=True))
            left = np.where(left == value, np.nan, left)
        self.rest = left[~np.isnan(left)]
        self.line: _Regression | None = None
        if not labelled:
            self.scale, terms = _best_scale(left, space, offer, rows, level, nest)
            self.line = _Regression.of(terms, nest, self.scale.read(left[:, None])[:, 0], False)

    def draw(self, rows: Grouped, wanted: Bools, sweeps: int, rng: np.random.Generator) -> Floats:
        """For the `wanted` units. Each copy makes `sweeps` such calls."""
        drawn = np.full(wanted.sum(), np.nan)
        for value, question in zip(self.singled, self.questions, strict=True):
            latent = question.means(rows, sweeps, rng)[wanted] + rng.standard_normal(len(drawn))
            drawn[np.isnan(drawn) & (latent > 0)] = value
        if self.line is None:
            return np.where(np.isnan(drawn), rng.choice(self.rest, len(drawn)), drawn)
        means = self.line.means(rows, sweeps, rng)
        line = means[wanted] + self.line.errors(means, np.flatnonzero(wanted), rng)
        return np.where(np.isnan(drawn), self._legal(line), drawn)

    @property
    def plain(self) -> "_Regression | None":
        """Its linear regression, if that is all there is to it. The next three methods need it."""
        return None if self.questions else self.line

    def step(self, rows: Grouped, codes: Floats, rng: np.random.Generator) -> None:
        """Draws new parameters, from these `codes` (units,) in the units that it learns from."""
        assert self.plain is not None
        response = self.scale.read(codes[:, None])[:, 0]
        self.plain.response = np.where(self.plain.chain.observed, response, np.nan)
        self.plain.means(rows, _STEPS_A_COPY[False], rng)

    def options(self, rows: Grouped, units: Ints, count: int, rng: np.random.Generator) -> Floats:
        """(count, units): draws under the latest parameters."""
        line = self.plain
        assert line is not None
        means, units = line.chain.predict(*line.design(rows)), np.tile(units, count)
        return self._legal(means[units] + line.errors(means, units, rng)).reshape(count, -1)

    def likelihood(
        self, rows: Grouped, units: Ints, codes: Floats, column: int, options: Floats
    ) -> Floats:
        """The logarithm of that of the units' `codes`, were a predictor to take each of `options`.

        The result is (options, units) too. The first option is the value that the predictor has.
        """
        line = self.plain
        assert line is not None
        terms, response = line.terms, self.scale.read(codes[:, None])[:, 0]
        own, everywhere = terms.variables.columns == column, terms.values(rows)
        offered, levels = terms.variables[own].standardised(options[..., None]), terms.levels[own]
        values, misses = everywhere[units], np.empty(options.shape)
        for at, option in enumerate(offered):
            values[:, own] = np.where(levels == rows.depth, option, values[:, own])
            misses[at] = response - line.chain.predict(*terms.design(values), units)
        odds: Floats = -((misses / line.sizes()[units]) ** 2) / 2
        # An option also moves the predictor's group mean, and so what the group's effect must be.
        coefficients = line.chain.state.coefficients
        left = line.response - terms.design(everywhere)[0] @ coefficients
        for level in np.unique(levels[levels < rows.depth]):
            groups, effects = rows.nest.groups[:, level], rows.nest.means(left, level)
            moves = (offered - offered[0]) @ (coefficients[1:][: len(own)][own] * (levels == level))
            moves /= np.bincount(groups)[groups[units]]
            pulls = np.nan_to_num(effects[groups[units]] - moves / 2)
            odds += moves * pulls / (np.nanmean(effects**2) + 1e-12)
        return odds

    def _legal(self, line: Floats) -> Floats:
        assert isinstance(self.space, Number)
        if not np.isnan(self.scale.offsets[0]):
            # A logarithm far beyond those seen would give a value that decides every analysis.
            line = np.minimum(line, self.scale.standardised(self.rest.max(keepdims=True)) + 1)
        numbers = self.scale.numbers(line, np.zeros(len(line)))[0]
        if len(self.singled):
            low, high = self.rest.min(), self.rest.max()
            numbers = np.maximum(numbers, low) if self.singled[0] < low else numbers
            numbers = np.minimum(numbers, high) if self.singled[0] > high else numbers
        return self.space.legal(self.values.nearest(numbers))


@dataclass(eq=False)
class _Regression:
    terms: Terms
    response: Floats
    chain: MixedChain
    warm: bool = False

    @classmethod
    def of(cls, terms: Terms, nest: Nest, response: Floats, probit: bool) -> "_Regression":
        chain = MixedChain(nest, ~np.isnan(response), terms.shrunk, 1 + len(terms.slopes), probit)
        return cls(terms, response, chain)

    def design(self, rows: Grouped) -> tuple[Floats, Floats]:
        return self.terms.design(self.terms.values(rows))

    def sizes(self) -> Floats:
        """The deviation of each unit's error."""
        return self.chain.state.noise * np.broadcast_to(self.terms.spreads, len(self.response))

    def means(self, rows: Grouped, sweeps: int, rng: np.random.Generator) -> Floats:
        """Of all units, under a new draw of the parameters and effects."""
        probit, (fixed, random) = self.chain.probit, self.design(rows)
        steps = -(-_STEPS_A_COPY[probit] // sweeps) if self.warm else _BURN_IN[probit]
        self.warm = True
        spreads = np.ones((1, 1)) if probit else self.terms.spreads[:, None]
        response = self.response / spreads[:, 0]
        self.chain.advance(fixed / spreads, random / spreads, response, steps, rng)
        return self.chain.predict(fixed, random)

    def errors(self, means: Floats, wanted: Ints, rng: np.random.Generator) -> Floats:
        seen, sizes, count = self.chain.observed, self.sizes()[wanted], len(wanted)
        if seen.sum() < _FEWEST_DONORS:
            return sizes * rng.standard_normal(count)
        order = np.argsort(means[seen])
        fitted = means[seen][order]
        residuals = ((self.response - means) / self.terms.spreads)[seen][order]
        width = max(_FEWEST_DONORS, len(order) // 8)
        starts = np.clip(fitted.searchsorted(means[wanted]) - width // 2, 0, len(order) - width)
        # The donors' own mean would undo the draw of the parameters, so it is taken off.
        sums = np.cumsum(np.append(0, residuals))
        errors = residuals[starts + rng.integers(width, size=count)]
        errors = errors - (sums[starts + width] - sums[starts]) / width
        scaled: Floats = errors * sizes / (residuals.std() * np.sqrt(1 - 1 / width) + 1e-300)
        return scaled


def _best_scale(
    codes: Floats, space: Scalar, offer: Offer, rows: Grouped, level: int, nest: Nest
) -> tuple[Variables, Terms]:
    """The number itself or, if it is skewed, its logarithm: whichever has the higher likelihood."""
    seen, found = ~np.isnan(codes), list[tuple[Any, ...]]()
    for logs in True, False:
        scale = Variables.of(codes[:, None], [space], logs=logs)
        response = scale.read(codes[:, None])[:, 0]
        terms = offer.terms(rows, level, nest, response)
        if np.isnan(scale.offsets[0]) and not found:
            return scale, terms
        fixed = terms.design(terms.values(rows)[seen])[0]
        residuals = unexplained(fixed[:, ~terms.shrunk], response[seen])
        jacobian = np.log(codes[seen] + scale.offsets).mean() if logs else 0
        found.append((np.log(residuals.std() * scale.scales[0] + 1e-300) + jacobian, scale, terms))
    return min(found, key=lambda option: option[0])[1:]
