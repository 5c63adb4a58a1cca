"""The terms of one regression: other columns, their group means, and products of two."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.learners.multilevel.layout import Grouped
from kernfill.learners.multilevel.slopes import varying_slopes
from kernfill.learners.multilevel.variables import Variables
from kernfill.numerics.linalg.nested import Nest

_MOST_TERMS = 80
_UNITS_A_TERM = 4
"""Terms up to this density have vague priors, since shrinking would weaken an analyst's slopes.
Further ones are shrunk, or their noise would drown the draws."""
_MOST_PAIRED = 8
_MOST_PRODUCTS = 6
_MOST_WEIGHTED = 3
"""The columns whose products with a possible weight enter without evidence."""
_FARTHEST_FACTOR = 4.0
"""In standard deviations. An outlier's square would otherwise decide its whole row."""
_SLOPE_EVIDENCE = 0.5
"""In standard errors. A slope left out makes intervals too short; a needless one does no harm."""
FEWEST_FOR_SLOPES = 4
_SIZE_ATTENUATION = 0.67
"""The floor under a residual's size, which steadies its logarithm, flattens a slope by this."""


@dataclass(frozen=True, eq=False)
class Terms:
    level: int
    """The response's: there is a row for each group at this level, or for each row."""
    variables: Variables
    levels: Ints
    """For each variable, the level at which it is averaged."""
    products: Ints
    """(products, 2): positions in `variables`."""
    slopes: Ints
    """The positions of those whose slope differs between groups."""
    shrunk: Bools
    """For each column of the fixed design."""
    spreads: Floats
    """For each unit, or one for all: the size of its error, up to a common factor."""

    def values(self, rows: Grouped) -> Floats:
        """(units, variables)."""
        values = self.variables.read(rows.codes)
        for level in np.unique(self.levels[self.levels < rows.depth]):
            own, groups = self.levels == level, rows.nest.groups[:, level]
            values[:, own] = rows.nest.means(values[:, own], level)[groups]
        return values[rows.firsts(self.level)]

    def design(self, values: Floats) -> tuple[Floats, Floats]:
        """The fixed and the random design, (units, terms), each starting with a constant."""
        ones = np.ones((len(values), 1))
        fixed = np.hstack([ones, values, _products(values, self.products)])
        return fixed, np.hstack([ones, values[:, self.slopes]])


@dataclass(frozen=True, eq=False)
class Offer:
    """The variables that a regression may use. Their columns have no gap when it is drawn from."""

    variables: Variables
    levels: Ints
    """For each, the level at which it is constant."""
    remote: Bools
    """For each, whether it is another measurement at another visit, and so always shrunk."""
    weights: Bools
    """For each, whether it may be a survey weight, on one scale or the other."""

    def terms(
        self, rows: Grouped, level: int, nest: Nest, response: Floats, information: float = 1.0
    ) -> Terms:
        """For a standardised `response` (units,) that is NaN where unknown, in these units' `nest`.

        `information` is what a unit tells, as a share of what a number's would.
        """
        seen = ~np.isnan(response)
        outer = [at for at in range(level) if rows.nest.counts[at] > 1]
        averaged = [np.flatnonzero(self.levels > at) for at in outer]
        chosen = np.concatenate([np.arange(len(self.levels)), *averaged])
        levels = np.repeat([level, *outer], [len(self.levels), *map(len, averaged)])
        none = np.zeros((0, 2), np.intp)
        terms = Terms(
            level, self.variables[chosen], levels, none, none[:, 0], np.zeros(0, bool), np.ones(1)
        )
        everywhere, known = terms.values(rows), response[seen]
        values, weights = everywhere[seen], self.weights[chosen] & (levels == level)

        # A column is preferred to any mean; and each, to those less correlated with the response.
        strength = np.abs(_unit(known) @ _unit(values))
        if weights.any():
            # Of several possible weights, the one that tells most about the response matters.
            owners = terms.variables.columns
            weights &= owners == owners[np.argmax(np.where(weights, strength, -1))]
        remote, extents = self.remote[chosen], np.minimum(levels, self.levels[chosen])
        order = np.lexsort((-strength, ~weights, levels < self.levels[chosen], remote))
        order = order[values.std(axis=0)[order] > 1e-9][:_MOST_TERMS]
        shrunk, nest = remote[order], Nest.of(nest.groups[seen])
        for at in range(level + 1):
            units = information * seen.sum() if at == level else nest.counts[at]
            competing = ~shrunk & (extents[order] <= at)
            shrunk |= competing & (np.cumsum(competing) > max(units / _UNITS_A_TERM, 1))

        values, weights = values[:, order], weights[order] & ~shrunk
        products = _chosen_products(values, known, ~shrunk, weights, information)
        residuals = unexplained(np.hstack([values[:, ~shrunk], _products(values, products)]), known)
        slopes = np.flatnonzero((extents[order] == level) & ~shrunk)
        if nest.counts[-1] < FEWEST_FOR_SLOPES:
            slopes = slopes[:0]
        evidence = _SLOPE_EVIDENCE if len(slopes) > 1 else -np.inf
        return replace(
            terms,
            variables=terms.variables[order],
            levels=levels[order],
            products=products,
            slopes=slopes[varying_slopes(residuals, values[:, slopes], nest, evidence)],
            shrunk=np.concatenate([[False], shrunk, np.zeros(len(products), bool)]),
            spreads=_spreads(everywhere[:, order[weights]], residuals, seen),
        )


def unexplained(design: Floats, responses: Floats) -> Floats:
    """The residuals of least squares with a constant."""
    design, responses = design - design.mean(axis=0), responses - responses.mean(axis=0)
    gram = design.T @ design + 1e-8 * len(design) * np.eye(design.shape[1])
    residuals: Floats = responses - design @ np.linalg.solve(gram, design.T @ responses)
    return residuals


def _products(values: Floats, pairs: Ints) -> Floats:
    factors = np.clip(values[:, pairs], -_FARTHEST_FACTOR, _FARTHEST_FACTOR)
    return factors[..., 0] * factors[..., 1]


def _spreads(weights: Floats, residuals: Floats, seen: Bools) -> Floats:
    """From a regression of the residuals' sizes on the least skewed scale of the weights."""
    if not weights.size:
        return np.ones(1)
    line = weights[:, np.argmin(np.abs(np.sum(_unit(weights) ** 3, axis=0)))]
    sizes = np.abs(residuals) / (np.abs(residuals).mean() + 1e-300)
    slope = np.polyfit(line[seen], np.log(sizes + 0.3), 1)[0] / _SIZE_ATTENUATION
    spreads: Floats = np.exp(slope * np.clip(line, line[seen].min(), line[seen].max()))
    return spreads


def _chosen_products(
    values: Floats, response: Floats, free: Bools, weights: Bools, information: float
) -> Ints:
    """A weight's with the leading others; then those that explain more than luck would."""
    leading, most = np.flatnonzero(free)[:_MOST_PAIRED], int(information * len(values) // 25)
    pairs = leading[np.column_stack(np.triu_indices(len(leading)))]
    partners = np.flatnonzero(free & ~weights)[: min(_MOST_WEIGHTED, most // 2)]
    forced = np.array([*product(np.flatnonzero(weights)[:2], partners)], np.intp).reshape(-1, 2)
    given = np.hstack([values[:, free], _products(values, forced)])
    left = unexplained(given, np.column_stack([_products(values, pairs), response]))
    products, residuals = left[:, :-1], left[:, -1]
    chosen: list[int] = []
    while len(pairs) and len(chosen) < min(_MOST_PRODUCTS, most - len(forced)):
        # A robust variance: with skewed columns, unequal spreads would pass for interactions.
        scores = (residuals @ products) ** 2 / (residuals**2 @ products**2 + 1e-6)
        if scores.max() < 3 + 2 * np.log(len(pairs)):
            break
        chosen.append(int(scores.argmax()))
        left = unexplained(products[:, chosen[-1:]], left)
        products, residuals = left[:, :-1], left[:, -1]
    return np.vstack([forced, pairs[chosen]])


def _unit(values: Floats) -> Floats:
    centred = values - values.mean(axis=0)
    unit: Floats = centred / (np.linalg.norm(centred, axis=0) + 1e-12)
    return unit
