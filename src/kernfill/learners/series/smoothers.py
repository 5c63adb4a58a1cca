"""Smoothers along time and over the map, and what all smoothers share.

A smoother takes values (series, positions) with NaN in the gaps, and predicts every cell from the
others. At an observed cell that leaves a residual, which the next smoother of a chain takes up.
"""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from scipy.ndimage import gaussian_filter1d, uniform_filter1d

from kernfill.arrays import Bools, Floats, Ints
from kernfill.learners.series.channels import Channel, unwarped_values
from kernfill.learners.series.layout import Layout
from kernfill.numerics.linalg.kalman import KERNELS, Transitions
from kernfill.numerics.linalg.kriging import Variogram
from kernfill.numerics.parallel import Resources
from kernfill.storable import stored

Smoothed = tuple[Floats, Floats | None]
"""Each cell's mean, and its variance if the smoother knows one. One that ends a chain may stack
several means."""

_FIT_CELLS = 40_000
_LEAST_FIT_CELLS = 600
_MOST_FIT_CELLS = 12_000
"""The cells that tune the kernels of all series, and the bounds for one: noise against time."""
_FIT_STRETCHES = 4
_MOST_PHASES = 512
_PROFILE_WIDTHS = (0.0, 0.7, 1.5, 3.0, 6.0, 12.0, 24.0)


class Smoother:
    causal: ClassVar[bool] = True
    """Whether it can do without later rows."""

    def smooth(
        self, values: Floats, layout: Layout, past_only: bool, resources: Resources
    ) -> Smoothed:
        raise NotImplementedError

    def refitted(self, values: Floats, layout: Layout, resources: Resources) -> Self:
        """Having seen only `values`. One with few parameters cannot memorise, and stays."""
        return self


@stored("series.along-time")
@dataclass(frozen=True, eq=False)
class AlongTime(Smoother):
    """A Gaussian process for each series; with a `period`, one along the cycles at each phase."""

    period: float | None
    rough: Floats
    smooth_scales: Floats
    weights: Floats
    """Series by kernels."""

    @classmethod
    def fit(
        cls, values: Floats, layout: Layout, resources: Resources, period: float | None = None
    ) -> "AlongTime":
        span = float(np.clip(layout.span / (period or 1), 8, 20_000))
        scales = np.geomspace(1.5, span, 3), np.geomspace(2, min(3 * span, 250), 4)
        order, groups, time = _strands(layout, period)
        most = int(np.clip(_FIT_CELLS // len(values), _LEAST_FIT_CELLS, _MOST_FIT_CELLS))

        def weights(series: Floats) -> Floats:
            seen = stretches(np.flatnonzero(~np.isnan(series[order])), most, _FIT_STRETCHES)
            if len(seen) < 3:
                return np.full(KERNELS, 1 / KERNELS)
            steps = Transitions.of(_intervals(groups[seen], time[seen]), *scales)
            return steps.likeliest_weights(series[order[seen]])

        return cls(period, *scales, np.array(resources.map(weights, list(values))))

    def smooth(
        self, values: Floats, layout: Layout, past_only: bool, resources: Resources
    ) -> Smoothed:
        order, steps = self._transitions(layout)
        mean, variance = np.empty(values.shape), np.empty(values.shape)

        def run(series: int) -> None:
            mean[series, order], variance[series, order] = steps.leave_one_out(
                self.weights[series], values[series, order], past_only=past_only
            )

        resources.map(run, range(len(values)))
        return mean, variance

    def errors(self, series: int, layout: Layout, seen: Bools, shocks: Floats) -> Floats:
        """Draws of the standardised error in the gaps, from `shocks` (draws, positions)."""
        order, steps = self._transitions(layout)
        errors = np.empty(shocks.shape)
        for error, own in zip(errors, shocks, strict=True):
            path = steps.simulate(self.weights[series], own[order])
            shown = np.where(seen[order], path, np.nan)
            mean, variance = steps.leave_one_out(self.weights[series], shown)
            error[order] = (path - mean) / np.sqrt(variance)
        return errors

    def _transitions(self, layout: Layout) -> tuple[Ints, Transitions]:
        order, groups, time = _strands(layout, self.period)
        return order, Transitions.of(_intervals(groups, time), self.rough, self.smooth_scales)


@stored("series.over-map")
@dataclass(frozen=True, eq=False)
class OverMap(Smoother):
    """Kriging, with a kernel for each series."""

    kernels: tuple[Variogram, ...]

    @classmethod
    def fit(cls, values: Floats, layout: Layout, resources: Resources) -> "OverMap":
        points = _points(layout)

        def kernel(series: Floats) -> Variogram:
            seen = ~np.isnan(series)
            return Variogram.likeliest(points[seen], series[seen])

        return cls(tuple(resources.map(kernel, list(values))))

    def smooth(
        self, values: Floats, layout: Layout, past_only: bool, resources: Resources
    ) -> Smoothed:
        def run(series: int) -> tuple[Floats, Floats]:
            return self.kernels[series].leave_one_out(_points(layout), values[series])

        mean, variance = np.stack(resources.map(run, range(len(values))), axis=1)
        return mean, variance

    def errors(self, series: int, layout: Layout, seen: Bools, shocks: Floats) -> Floats:
        """Draws of the standardised error in the gaps, from `shocks` (draws, positions)."""
        kernel, points = self.kernels[series], _points(layout)
        _, variance = kernel.leave_one_out(points, np.where(seen, 0.0, np.nan))
        errors: Floats = kernel.errors(points, seen, shocks) / np.sqrt(variance)
        return errors


@stored("series.profile")
@dataclass(frozen=True, eq=False)
class Profile(Smoother):
    """Each series' mean at each phase of a period; without one, at each time that groups share."""

    period: float | None
    knots: Floats
    means: Floats
    """Series by knots."""

    @classmethod
    def fit(cls, values: Floats, layout: Layout, period: float | None) -> "Profile":
        if period is None:
            first, last = np.quantile(layout.time, [0.001, 0.999])
            count = int(np.clip(np.rint(last - first) + 1, 2, _MOST_PHASES))
            knots = np.linspace(first, max(last, first + 1), count)
            bins: Ints = np.rint(np.interp(layout.time, knots, np.arange(count))).astype(np.intp)
            halves = layout.groups % 2
        else:
            bins, count = phases(layout.time, period)
            knots = np.arange(count) * period / count
            halves = (np.floor(layout.time / period).astype(np.intp) + layout.groups) % 2
        means = np.zeros((len(values), count))
        for own, series in zip(means, values, strict=True):
            seen = ~np.isnan(series)
            # Backfitting, since a gap that covers some phases biases the level around it.
            for _ in range(2):
                level = _level(np.where(seen, series - own[bins], 0), seen, layout, period)
                cells = (halves * count + bins)[seen]
                sums = np.bincount(cells, (series - level)[seen], 2 * count).reshape(2, count) * 1.0
                counts = np.bincount(cells, minlength=2 * count).reshape(2, count)
                own[:] = _cross_validated_means(
                    sums, counts, "nearest" if period is None else "wrap"
                )
        return cls(period, knots, means)

    def refitted(self, values: Floats, layout: Layout, resources: Resources) -> "Profile":
        return Profile.fit(values, layout, self.period)

    def smooth(
        self, values: Floats, layout: Layout, past_only: bool, resources: Resources
    ) -> Smoothed:
        time = layout.time if self.period is None else layout.time % self.period
        return np.array(
            [np.interp(time, self.knots, own, period=self.period) for own in self.means]
        ), None


@stored("series.unbent")
@dataclass(frozen=True, eq=False)
class Unbent(Smoother):
    """A smoother of the values on their own scale, where it aims at the mean, not the median."""

    causal: ClassVar[bool] = False
    inner: Smoother
    channels: tuple[Channel, ...]
    from_zero: bool
    """Whether values count from their own zero, so that a quiet day is a multiple of a busy one."""

    def smooth(
        self, values: Floats, layout: Layout, past_only: bool, resources: Resources
    ) -> Smoothed:
        zeros = np.array([[own.zero * self.from_zero] for own in self.channels])
        plain = unwarped_values(self.channels, values) - zeros
        mean, variance = self.inner.smooth(plain, layout, past_only, resources)
        for series, own in enumerate(self.channels):
            centre = mean[series] + zeros[series]
            if own.power < 1:
                centre = np.maximum(centre, -own.centre / own.deviation)
            mean[series] = own.warped(centre)
            if variance is not None:
                upper = own.warped(centre + np.sqrt(variance[series]))
                variance[series] = (upper - mean[series]) ** 2
        return mean, variance


def phases(time: Floats, period: float) -> tuple[Ints, int]:
    """The phase of each time, and how many phases there are."""
    count = min(round(period), 4 * _MOST_PHASES)
    return np.rint(time * (count / period)).astype(np.intp) % count, count


def stretches(positions: Ints, most: int, count: int) -> Ints:
    """At most `most` of the positions, in `count` evenly spaced unbroken stretches."""
    if len(positions) <= most:
        return positions
    starts = np.linspace(0, len(positions) - most // count, count).astype(np.intp)
    return positions[(starts[:, None] + np.arange(most // count)).ravel()]


def _strands(layout: Layout, period: float | None) -> tuple[Ints, Ints, Floats]:
    """An order of the positions, and in that order their strands and their times along them."""
    if period is None:
        return np.arange(len(layout)), layout.groups, layout.time
    phase, count = phases(layout.time, period)
    strands = layout.groups * count + phase
    order = np.argsort(strands, kind="stable")
    return order, strands[order], layout.time[order] / period


def _intervals(groups: Ints, time: Floats) -> Floats:
    return np.where(np.diff(groups, prepend=-1) != 0, np.inf, np.diff(time, prepend=0))


def _points(layout: Layout) -> Floats:
    assert layout.points is not None
    return layout.points


def _level(values: Floats, seen: Bools, layout: Layout, period: float | None) -> Floats:
    """Each group's mean; with a period, the moving mean over one. `values` is zero in the gaps."""
    level = np.bincount(layout.groups, values) / np.maximum(np.bincount(layout.groups, seen), 1)
    level = level[layout.groups]
    if period is None:
        return level
    width = max(2, round(period * len(layout) / (layout.slots[-1] + 1)))
    sums, counts = uniform_filter1d([(values - level) * seen, seen], width, output=np.float64)
    moving: Floats = level + sums / np.maximum(counts, 1e-9)
    return moving


def _cross_validated_means(sums: Floats, counts: Ints, mode: str) -> Floats:
    """The mean in each bin, blurred and shrunk as far as one half of the data best tells the other.

    `sums` and `counts` are 2 by bins.
    """
    best, means = 0.0, np.zeros(sums.shape[1])
    for width in _PROFILE_WIDTHS:
        if width > sums.shape[1] / 8:
            break
        blurred = np.stack([sums, counts])
        if width:
            blurred = gaussian_filter1d(blurred, width, mode=mode)
        others = (blurred[0] / np.maximum(blurred[1], 1e-9))[::-1]
        agreement, size = np.sum(others * sums), np.sum(others**2 * counts) + 1e-12
        if agreement > 0 and agreement**2 / size > best:
            best, trust = agreement**2 / size, min(agreement / size, 1)
            # Spearman and Brown: both halves together are surer than one.
            means = (
                2 * trust / (1 + trust) * blurred[0].sum(0) / np.maximum(blurred[1].sum(0), 1e-9)
            )
    return means
