"""The distribution of a number given its predicted mean and spread, learned from held-out cells.

    value = atom                                   with probability share(mean, spread)
    value = mean + scale(mean, spread) · error     otherwise

The logarithm of the scale and the log odds of the atom are piecewise linear in the mean and linear
in the logarithm of the spread. The error's quantiles are those of held-out cells with a like mean.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.special import expit, logit, stdtrit

from kernfill.arrays import Floats, Ints
from kernfill.numerics.solvers.logistic import logistic_regression
from kernfill.numerics.solvers.newton import log_size_regression
from kernfill.storable import stored

FEW_CELLS = 20
"""With fewer held-out cells than this, errors are taken to follow Student's t."""

LOGITS = np.linspace(-7.5, 7.5, 51)
"""Model files keep quantiles at these log odds, in which the tails are nearly straight."""


@stored("uncertainty.trend")
@dataclass(frozen=True, eq=False)
class Trend:
    """A value at each knot of the mean, plus a slope in the logarithm of the spread."""

    at_knots: Floats
    slope: float = 0.0


@stored("uncertainty.number-errors")
@dataclass(frozen=True, eq=False)
class NumberErrors:
    knots: Floats
    """Increasing predicted means."""
    log_spreads: Floats
    """The least, the median and the greatest among held-out cells; empty if spread is not used."""
    log_scale: Trend
    quantiles: Floats
    """(knots, logits)."""
    atom: float | None = None
    atom_odds: Trend | None = None

    @cached_property
    def rises(self) -> Floats:
        """From each knot's quantiles to those of the next."""
        return np.diff(self.quantiles, axis=0, append=self.quantiles[-1:])

    def given(self, mean: Floats, spread: Floats | None) -> "Distributions":
        position = np.interp(mean, self.knots, np.arange(len(self.knots)))
        inside, beyond = _relative(spread, self.log_spreads, len(mean))

        def follow(trend: Trend) -> Floats:
            at_mean = np.interp(position, np.arange(len(self.knots)), trend.at_knots)
            return at_mean + trend.slope * inside

        # Past the held-out range nothing can be checked, so the learner is taken at its word.
        scale = np.exp(np.minimum(follow(self.log_scale) + beyond, 700))
        share = None if self.atom_odds is None else expit(follow(self.atom_odds))
        return Distributions(self, mean, scale, position, share)


@dataclass(frozen=True, eq=False)
class Distributions:
    """One distribution for each of some cells. Arguments broadcast against the cells."""

    errors: NumberErrors
    mean: Floats
    scale: Floats
    position: Floats
    share: Floats | None

    def quantile(self, chance: Floats) -> Floats:
        atom, share = self.errors.atom, self.share
        if atom is None or share is None:
            return self._smooth_quantile(chance)
        below = (1 - share) * self._smooth_cdf(np.full(len(share), atom))
        rest = np.where(chance < below, chance, chance - share) / np.maximum(1 - share, 1e-12)
        on_atom = (below <= chance) & (chance <= below + share)
        return np.where(on_atom, atom, self._smooth_quantile(rest))

    def cdf(self, values: Floats) -> Floats:
        smooth = self._smooth_cdf(values)
        if self.errors.atom is None or self.share is None:
            return smooth
        return (1 - self.share) * smooth + self.share * (values >= self.errors.atom)

    def _error(self, level: Ints) -> Floats:
        table = self.errors.quantiles
        left = self.position.astype(np.intp)
        # One flat index is several times faster than a pair that must broadcast.
        at = left * table.shape[1] + level
        return table.take(at) + (self.position - left) * self.errors.rises.take(at)

    def _smooth_quantile(self, chance: Floats) -> Floats:
        inside = np.clip(chance, 1e-12, 1 - 1e-12)
        place = np.interp(np.log(inside / (1 - inside)), LOGITS, np.arange(len(LOGITS)))
        level = np.minimum(place.astype(np.intp), len(LOGITS) - 2)
        start, end = self._error(level), self._error(level + 1)
        return self.mean + self.scale * (start + (place - level) * (end - start))

    def _smooth_cdf(self, values: Floats) -> Floats:
        with np.errstate(over="ignore"):
            error = np.clip((values - self.mean) / np.maximum(self.scale, 1e-300), -1e30, 1e30)
        low = np.zeros(len(error), dtype=np.intp)
        high = low + len(LOGITS) - 1
        for _ in range(len(LOGITS).bit_length()):
            middle = (low + high) // 2
            passed = self._error(middle) <= error
            low, high = np.where(passed, middle, low), np.where(passed, high, middle)
        start, end = self._error(low), self._error(low + 1)
        part = np.clip((error - start) / np.maximum(end - start, 1e-30), 0, 1)
        return expit(LOGITS[low] + part * (LOGITS[1] - LOGITS[0]))


def fit_number_errors(
    mean: Floats, spread: Floats | None, truth: Floats, atom: float | None
) -> NumberErrors:
    """Learn from one or more held-out cells."""
    log_spreads = np.zeros(0)
    if spread is not None:
        log_spreads = np.quantile(_logarithm(spread), [0, 0.5, 1])
    relative, _ = _relative(spread, log_spreads, len(mean))
    smooth = np.ones(len(mean), dtype=bool) if atom is None else truth != atom
    if smooth.sum() < 3:
        atom, smooth = None, np.ones(len(mean), dtype=bool)
    if len(mean) < FEW_CELLS:
        return student_errors((truth - mean) / np.exp(relative), log_spreads)

    knots = _knots(mean)
    places = np.arange(len(knots))
    hats = np.maximum(1 - np.abs(np.interp(mean, knots, places)[:, None] - places), 0)
    design = np.column_stack([hats, relative])
    residuals = (truth - mean)[smooth]
    unit = max(float(np.abs(residuals).mean()), 1e-300)
    # The floor keeps exact predictions from driving a scale to zero.
    sizes = np.abs(residuals) / unit + 0.01
    prior = np.append(np.zeros(len(knots)), 1.0)
    regress = partial(log_size_regression, design[smooth], sizes)
    weights = regress(_penalty(len(knots), 6.0, 4.0), prior)
    if weights[-1] < 0:
        weights = regress(_penalty(len(knots), 6.0, 1e9), 0 * prior)
    errors = residuals / unit / np.exp(design[smooth] @ weights)
    log_scale = Trend(weights[:-1] + np.log(unit), max(float(weights[-1]), 0.0))
    quantiles = _local_quantiles(mean[smooth], errors, knots)
    if atom is None:
        return NumberErrors(knots, log_spreads, log_scale, quantiles)
    odds = logistic_regression(design, ~smooth, _penalty(len(knots), 0.7, 1.0))
    atom_odds = Trend(odds[:-1], float(odds[-1]))
    return NumberErrors(knots, log_spreads, log_scale, quantiles, atom, atom_odds)


def student_errors(residuals: Floats, log_spreads: Floats) -> NumberErrors:
    """What a new error is if these few are normal, with mean zero and an unknown variance."""
    largest = max(float(np.abs(residuals).max()), 1e-300)
    size = largest * np.sqrt(np.mean((residuals / largest) ** 2))
    quantiles = stdtrit(max(len(residuals), 2), expit(LOGITS))
    log_scale = Trend(np.log([max(size, 1e-300)]), 1.0)
    return NumberErrors(np.zeros(1), log_spreads, log_scale, quantiles[None].astype(np.float32))


def _knots(mean: Floats) -> Floats:
    """Quantiles of the means, closer together in the tails, where errors change most."""
    count = int(np.clip(round(len(mean) ** (1 / 3)), 3, 20))
    shares = (1 - np.cos(np.linspace(0, np.pi, count))) / 2
    return np.unique(np.quantile(mean, shares, method="nearest"))


def _logarithm(spread: Floats) -> Floats:
    return np.log(np.clip(np.nan_to_num(spread.astype(np.float64)), 1e-300, None))


def _relative(spread: Floats | None, log_spreads: Floats, cells: int) -> tuple[Floats, Floats]:
    """The log spread over its median, within the held-out range; and its excess over that range."""
    if spread is None or len(log_spreads) == 0:
        return np.zeros(cells), np.zeros(cells)
    least, median, greatest = log_spreads
    logarithm = _logarithm(spread)
    inside = np.clip(np.clip(logarithm, least, greatest) - median, -5, 5)
    return inside, np.clip(logarithm - greatest, 0, 5)


def _penalty(knots: int, stiffness: float, slope_precision: float) -> Floats:
    """Holds the values at knots near a straight line and near each other."""
    steps, bends = (np.diff(np.eye(knots), order, axis=0) for order in (1, 2))
    penalty = np.diag(np.append(np.full(knots, 1e-3), slope_precision))
    penalty[:-1, :-1] += stiffness * (steps.T @ steps / 2 + 2 * bends.T @ bends)
    return penalty


def _local_quantiles(mean: Floats, errors: Floats, knots: Floats) -> Floats:
    """At each knot, the quantiles of errors weighted by how near their mean is in rank."""
    count = len(mean)
    order = np.argsort(errors)
    ordered_means, errors = np.sort(mean), errors[order]

    def rank(values: Floats) -> Floats:
        sides = np.searchsorted(ordered_means, values), ordered_means.searchsorted(values, "right")
        return (sides[0] + sides[1]) / (2 * count)

    ranks = rank(mean[order])
    width = 1.2 * count ** (-1 / 3)
    table = np.empty((len(knots), len(LOGITS)), dtype=np.float32)
    for row, centre in zip(table, rank(knots), strict=True):
        distances = ((ranks - centre) / width) ** 2
        weights = np.exp((distances.min() - distances) / 2) + 1e-3
        weights /= weights.sum()
        # A new cell counts as one more among them, as in conformal prediction.
        own = weights @ weights
        logits = logit((np.cumsum(weights) - weights / 2 + own / 2) / (1 + own))
        row[:] = np.interp(LOGITS, logits, errors)
        low, inner_low, inner_high, high = np.interp([-2.5, -1, 1, 2.5], logits, errors)
        row += np.maximum(LOGITS - logits[-1], 0) * (high - inner_high) / 1.5
        row -= np.maximum(logits[0] - LOGITS, 0) * (inner_low - low) / 1.5
    return table
