"""Calibrated intervals and draws for numbers."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from kernfill.arrays import Floats, Ints
from kernfill.data.spaces import Angle, Date, Number, Ordinal, Ratio
from kernfill.learners.base import Estimate, Source
from kernfill.numerics.standardising import magnitude, mean_and_deviation
from kernfill.storable import stored
from kernfill.uncertainty.number_errors import (
    FEW_CELLS,
    Distributions,
    NumberErrors,
    fit_number_errors,
    student_errors,
)
from kernfill.uncertainty.summary import ENOUGH_FOR_A_SOURCE, Summary, at_most, by_source

_CELLS_PER_BLOCK = 100_000
_MOST_HELD_OUT = 20_000  # More cells would sharpen no quantile that is used.
_MOST_STEPS = 64  # With more distinct values, snapping to them changes too little to store them.
_FEWEST_FOR_TAILS = 10
_TAILS = expit(np.linspace(0, -7.5, 26))
"""The chances left outside each end at which the coverage is checked. Model files count on them."""
_NODES = expit(np.linspace(-6.5, 6.5, 40))
_WEIGHTS = _NODES * (1 - _NODES) / np.sum(_NODES * (1 - _NODES))
"""An expectation is a sum over the quantiles at these chances, with these weights."""
_USUAL_LEVEL = 0.9
_WORTH_FRACTIONS = 0.9
"""Ends between the legal values must bring the cost down to this share."""


@stored("uncertainty.tails")
@dataclass(frozen=True)
class Tails:
    """How the extremes of a positive column thin out, in logarithms.

    An error that is added to a mean can pass zero, and one that is multiplied can pass any size.
    Past the observed extremes, an excess x therefore shrinks to rate · log(1 + x / rate).
    """

    least: float
    greatest: float
    lower_rate: float
    upper_rate: float
    """The mean distance of the outermost values from the next one (Hill, 1975)."""
    coded_as_logs: bool

    @classmethod
    def of(cls, logs: Floats, coded_as_logs: bool) -> "Tails":
        """From the sorted logarithms of the distinct values."""
        count = max(3, round(len(logs) ** 0.5))
        rates = logs[count] - logs[:count].mean(), logs[-count:].mean() - logs[-count - 1]
        lower, upper = (max(float(rate), 1e-3) for rate in rates)
        return cls(float(logs[0]), float(logs[-1]), lower, upper, coded_as_logs)

    def followed(self, codes: Floats, mean: Floats) -> Floats:
        """Within a factor of two of its mean a code stays, since a learner may extrapolate."""
        if not self.coded_as_logs:
            edge = np.minimum(np.exp(self.least), mean / 2)
            with np.errstate(over="ignore"):
                excess = np.maximum(1 - codes / np.maximum(edge, 1e-300), 0)
            shrunk = edge * np.exp(-_shrunk(excess, self.lower_rate))
            return np.where(codes < edge, shrunk, codes)
        low = np.minimum(self.least, mean - np.log(2))
        high = np.maximum(self.greatest, mean + np.log(2))
        inside = np.clip(codes, low, high)
        above = _shrunk(np.maximum(codes - inside, 0), self.upper_rate)
        return inside + above - _shrunk(np.maximum(inside - codes, 0), self.lower_rate)


def _shrunk(excess: Floats, rate: float) -> Floats:
    return rate * np.log1p(excess / rate)


@stored("uncertainty.values")
@dataclass(frozen=True, eq=False)
class Marginal:
    """What the observed numbers say about the missing ones beyond their space: piles, steps."""

    centre: float
    deviation: float
    """The standard deviation; where there is none, the size of the values. Always positive."""
    atom: float | None
    """A value far more common than its neighbours, such as the zero of a zero-inflated column."""
    ends: Floats
    """A floor and a ceiling at which values pile up; infinite where they do not."""
    steps: Floats
    """All the distinct values, if they repeat so much that a new one is unlikely; else empty."""
    tails: "Tails | None" = None

    def nearest(self, numbers: Floats, mean: Floats | None = None) -> Floats:
        """The nearest numbers that such a column would hold, in cells with this predicted mean."""
        if self.tails is not None and mean is not None:
            numbers = self.tails.followed(numbers, mean)
        if len(self.steps):
            return self.steps[np.searchsorted(self.steps[1:] / 2 + self.steps[:-1] / 2, numbers)]
        return np.clip(numbers, self.ends[0], self.ends[1])


@stored("uncertainty.checked-errors")
@dataclass(frozen=True, eq=False)
class CheckedErrors:
    errors: NumberErrors
    coverage: Floats
    """For each of `_TAILS`, the share of held-out values inside their interval."""
    width: Floats
    miss: Floats
    """The mean width of those intervals, and the mean distance of a value outside its own."""
    legal_ends: bool = True
    """On a coarse scale, legal ends either cover far too much or miss by whole steps."""
    deepest_cut: float = 4.0
    """Times the plain tail. Deeper cuts would drop the cells that most need an interval."""
    price_of_excess: float = 10.0
    """A point less of excess coverage is worth this many per cent of interval score."""

    @classmethod
    def unchecked(cls, errors: NumberErrors) -> "CheckedErrors":
        return cls(errors, 1 - 2 * _TAILS, np.zeros(len(_TAILS)), np.zeros(len(_TAILS)))

    def tail(self, level: float) -> float:
        """The chance to leave outside each end, so that intervals cover `level` of the values.

        An end that falls on a common value covers all the cells that have it, so equal tails of
        (1 − level) / 2 would cover too much. They are cut only while that costs little in interval
        score: the few uncertain cells of a column of zeros keep their intervals.
        """
        plain = (1 - level) / 2
        exact = np.interp(level, self.coverage + 1e-9 * np.arange(len(_TAILS)), _TAILS)
        if exact <= plain:
            return float(max(exact, plain / 3))
        tails = np.linspace(plain, min(exact, self.deepest_cut * plain), 17)
        score, coverage = (
            np.interp(-tails, -_TAILS, curve)
            for curve in (self.width + self.miss / plain, self.coverage)
        )
        return float(tails[np.argmin(score + self.price_of_excess * score[0] * coverage)])

    def cost(self, level: float) -> float:
        """The interval score at this level, raised by the price of any excess coverage."""
        score, coverage = (
            float(np.interp(-self.tail(level), -_TAILS, curve))
            for curve in (self.width + 2 * self.miss / (1 - level), self.coverage)
        )
        return score * (1 + self.price_of_excess * max(coverage - level, 0))


@stored("uncertainty.numbers")
@dataclass(frozen=True, eq=False)
class NumberCalibration:
    space: Number
    values: Marginal
    by_source: tuple[CheckedErrors, ...]

    def summary(self, estimate: Estimate, level: float = 0.9) -> Summary:
        low, high, probability = np.full((3, len(estimate)), np.nan)
        decoded, mean = estimate.decoded(self.space), _mean(self.space, estimate)
        for cells, checked, given in self._blocks(estimate):
            tail = np.array(checked.tail(level))
            low[cells], high[cells] = _interval(
                self.space, self.values, given, tail, decoded[cells], checked.legal_ends
            )
            if isinstance(self.space, Ratio):
                # The code of the expected value lies above the expected code (Duan, 1983).
                nodes = self._nodes(given)
                excess = np.log(_expected(np.exp(np.minimum(nodes - _expected(nodes), 700))))
                mean[cells] = self.space.legal(mean[cells] + excess)
        return Summary(mean, low, high, probability)

    def quantile(self, estimate: Estimate, chance: Floats) -> Floats:
        """Each cell's legal quantile at its own `chance`, (cells,) or (any number, cells)."""
        numbers = np.empty(chance.shape)
        for cells, _, given in self._blocks(estimate):
            numbers[..., cells] = given.quantile(chance[..., cells])
        return self.space.legal(self.values.nearest(numbers, _mean(self.space, estimate)))

    def draw(
        self,
        estimate: Estimate,
        rng: np.random.Generator,
        low: Floats | None = None,
        high: Floats | None = None,
    ) -> Floats:
        """Independent draws; with limits, from the part of each distribution between them."""
        chance = rng.random(len(estimate))
        if low is None and high is None:
            return self.quantile(estimate, chance)
        low = np.full(len(estimate), -np.inf) if low is None else low
        high = np.full(len(estimate), np.inf) if high is None else high
        numbers = np.empty(len(estimate))
        for cells, _, given in self._blocks(estimate):
            start, end = given.cdf(np.nextafter(low[cells], -np.inf)), given.cdf(high[cells])
            numbers[cells] = given.quantile(start + chance[cells] * (end - start))
        # A value past a detection limit is unlike those seen, and is not moved towards them.
        limited = np.isfinite(low) | np.isfinite(high)
        numbers = np.where(
            limited, numbers, self.values.nearest(numbers, _mean(self.space, estimate))
        )
        return _legal_within(self.space, numbers, low, high)

    def uncertainty(self, estimate: Estimate) -> Floats:
        """Each cell's expected error (root mean square), over the values' standard deviation."""
        squares = np.zeros(len(estimate))
        for cells, _, given in self._blocks(estimate):
            misses = (self._nodes(given) - given.mean) / self.values.deviation
            squares[cells] = _expected(misses**2)
        return np.sqrt(squares)

    def _nodes(self, given: Distributions) -> Floats:
        """(nodes, cells): the legal quantiles."""
        numbers = self.values.nearest(given.quantile(_NODES[:, None]), given.mean)
        return self.space.beside(self.space.legal(numbers), given.mean)

    def _blocks(self, estimate: Estimate) -> Iterator[tuple[Ints, CheckedErrors, Distributions]]:
        for source, cells in by_source(estimate, _CELLS_PER_BLOCK):
            part, checked = estimate[cells], self.by_source[source]
            yield cells, checked, checked.errors.given(_mean(self.space, part), part.spread)


def calibrate_numbers(
    space: Number, estimate: Estimate, truth: Floats, seen: Floats
) -> NumberCalibration:
    seen = seen[at_most(np.arange(len(seen)), 5 * _MOST_HELD_OUT)]
    values = marginal_of(space, seen)

    def fit(estimate: Estimate, truth: Floats) -> CheckedErrors:
        cells = at_most(np.arange(len(truth)), _MOST_HELD_OUT)
        estimate, truth = estimate[cells], truth[cells]
        mean = _mean(space, estimate)
        truth = space.beside(truth, mean)
        errors = fit_number_errors(mean, estimate.spread, truth, values.atom)
        if len(truth) < FEW_CELLS:
            return CheckedErrors.unchecked(errors)
        alike = estimate.spread is None and estimate.codes is None and not np.ptp(mean)
        distinct = estimate[:1] if alike else estimate
        given = errors.given(_mean(space, distinct), distinct.spread)
        decoded = distinct.decoded(space)

        def checked(legal: bool) -> CheckedErrors:
            low, high = _interval(space, values, given, _TAILS[:, None], decoded, legal)
            return CheckedErrors(errors, *_record(low, high, truth, values.deviation), legal)

        rounded = checked(legal=True)
        if (
            not space.discrete
            or not space.arithmetic
            or (isinstance(space, Ordinal) and not space.numeric)
        ):
            return rounded
        free = checked(legal=False)
        worth_it = free.cost(_USUAL_LEVEL) < _WORTH_FRACTIONS * rounded.cost(_USUAL_LEVEL)
        return free if worth_it else rounded

    if len(seen) >= FEW_CELLS:
        some = seen[at_most(np.arange(len(seen)), 2_000)]
        centres = np.full((len(some), 1), values.centre)
        ignorant = fit(Estimate(centres, np.zeros(len(some), dtype=np.int8)), some)
    else:
        constant = len(seen) > 1 and seen.min() == seen.max()
        size = 0.0 if constant else values.deviation * np.sqrt(1 + 1 / max(len(seen), 1))
        errors = student_errors(np.full(max(len(seen) - 1, 1), size), np.zeros(0))
        ignorant = CheckedErrors.unchecked(errors)

    groups = [estimate.source == source for source in Source]
    own = [
        fit(estimate[group], truth[group]) if group.sum() >= ENOUGH_FOR_A_SOURCE else None
        for group in groups
    ]
    model = own[Source.MODEL] or (fit(estimate, truth) if len(truth) >= 3 else ignorant)
    features, baseline = own[Source.FEATURES] or ignorant, own[Source.BASELINE] or ignorant
    return NumberCalibration(space, values, (model, features, baseline))


def _expected(at_nodes: Floats) -> Floats:
    # A running sum rounds alike for one cell and for many.
    return np.cumsum(_WEIGHTS[:, None] * at_nodes, axis=0)[-1]


def _mean(space: Number, estimate: Estimate) -> Floats:
    return np.clip(estimate.scores[:, 0].astype(np.float64), *space.bounds)


def _interval(
    space: Number,
    values: Marginal,
    given: Distributions,
    tail: Floats,
    decoded: Floats,
    legal: bool,
) -> tuple[Floats, Floats]:
    ends = [given.quantile(tail), given.quantile(1 - tail)]
    if isinstance(space, Angle):
        # The ends stay on either side of the mean, and do not pass each other behind it.
        reach = space.turn / 2 - (space.step or 1e-6)
        ends = [np.clip(end, given.mean - reach, given.mean + reach) for end in ends]
        decoded = space.beside(decoded, given.mean)
    low, high = (
        space.beside(space.legal(values.nearest(end, given.mean)), end)
        if legal
        else np.clip(end, *space.bounds)
        for end in ends
    )
    return np.minimum(low, decoded), np.maximum(high, decoded)


def _record(low: Floats, high: Floats, truth: Floats, unit: float) -> tuple[Floats, Floats, Floats]:
    """The coverage, width and miss of intervals (tails, cells) for held-out `truth` (cells,)."""
    inside = np.sum((low <= truth) & (truth <= high), axis=1)
    # Held-out cells cannot vouch for tails thinner than one cell: those are taken as they are.
    unchecked = np.where(_TAILS * len(truth) < 1, 1 - 2 * _TAILS, 0)
    # The errors were fitted to these same cells, which flatters by about half a standard error.
    coverage = inside / (len(truth) + 1)
    coverage = np.maximum(coverage - np.sqrt(coverage * (1 - coverage) / len(truth)) / 2, unchecked)
    width, miss = (high - low) / unit, np.abs(truth - np.clip(truth, low, high)) / unit
    return np.maximum.accumulate(coverage), width.mean(axis=1), miss.mean(axis=1)


def marginal_of(space: Number, seen: Floats) -> Marginal:
    ends = np.array([-np.inf, np.inf])
    if len(seen) == 0:
        span = space.bounds[1] - space.bounds[0]
        return Marginal(0.0, span / 3 if 0 < span < np.inf else 1.0, None, ends, np.zeros(0))
    centre, deviation = mean_and_deviation(seen, ddof=min(1, len(seen) - 1))
    if isinstance(space, Angle):
        return Marginal(float(centre), float(deviation or space.turn), None, ends, np.zeros(0))
    distinct, counts = np.unique(seen.astype(np.float64), return_counts=True)
    neighbours = np.maximum(np.append(counts[1:], 0), np.append(0, counts[:-1]))
    piled = (counts >= max(5, 0.01 * len(seen))) & (counts >= 3 * neighbours)
    commonest = counts.argmax()
    has_atom = piled[commonest] and counts[commonest] >= 0.05 * len(seen)
    # Good and Turing: the chance of a new value is about the share of the values seen once.
    closed = len(distinct) <= _MOST_STEPS and np.sum(counts == 1) + 1 <= 0.02 * len(seen)
    return Marginal(
        float(centre),
        float(deviation or magnitude(seen)),
        float(distinct[commonest]) if has_atom else None,
        np.where(piled[[0, -1]], distinct[[0, -1]], ends),
        distinct if closed else np.zeros(0),
        _tails(space, distinct),
    )


def _tails(space: Number, distinct: Floats) -> Tails | None:
    if len(distinct) < _FEWEST_FOR_TAILS:
        return None
    if isinstance(space, Ratio):
        return Tails.of(distinct, coded_as_logs=True)
    positive = space.bounds[0] >= 0 and distinct[0] > 0 and not isinstance(space, Date)
    return Tails.of(np.log(distinct), coded_as_logs=False) if positive else None


def _legal_within(space: Number, numbers: Floats, low: Floats, high: Floats) -> Floats:
    """The nearest legal codes between the limits, or next to them where none lies between."""
    if isinstance(space, Ordinal):
        points = space.points
        low = points[np.minimum(np.searchsorted(points, low), len(points) - 1)]
        high = points[np.maximum(np.searchsorted(points, high, "right") - 1, 0)]
    elif space.discrete or isinstance(space, Date):
        step = space.step if isinstance(space, Date) else 1.0
        low, high = np.ceil(low / step) * step, np.floor(high / step) * step
    return space.legal(np.clip(numbers, low, high))
