"""Series folded by a period, so that each cycle is a column: which days are like which.

That is read off the table being filled, over all its series and phases, since a later file has
other days. Without a period the columns are the groups, compared at equal times. Analogues compare
stretches that begin anywhere.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.ndimage import correlate1d

from kernfill.arrays import Floats, Ints
from kernfill.learners.series.across import row_covariance
from kernfill.learners.series.layout import Layout
from kernfill.learners.series.seasons import interpolated
from kernfill.learners.series.smoothers import Smoothed, Smoother, phases
from kernfill.numerics.linalg import conditionals
from kernfill.numerics.linalg.analogues import analogue_fills
from kernfill.numerics.linalg.spectrum import Spectrum
from kernfill.numerics.parallel import Resources
from kernfill.storable import stored

_WIDEST = 32
"""The cycles that are compared with each other: more choice against a noisier covariance."""
_LINES_A_FOLD, _MOST_BANDS = 25, 12
"""Mornings are alike on other days than evenings are: each band of phases has a covariance."""
_POOLED = 0.2
_MOST_ORDERED = 400
"""The best order of the series costs their number cubed; more keep that of their clusters."""


@dataclass(frozen=True, eq=False)
class _Block:
    """Some positions, with the line and the fold of each."""

    positions: Ints
    lines: Ints
    folds: Ints

    def folded(self, values: Floats) -> Floats:
        """Series by lines by folds."""
        folded = np.full((len(values), self.lines.max() + 1, self.folds.max() + 1), np.nan)
        folded[:, self.lines, self.folds] = values[:, self.positions]
        return folded

    def unfolded(self, folded: Floats) -> Floats:
        return folded[:, self.lines, self.folds]


@stored("series.across-folds")
@dataclass(frozen=True, eq=False)
class AcrossFolds(Smoother):
    """Each cell from the same line of the other folds."""

    causal: ClassVar[bool] = False
    period: float | None

    def smooth(
        self, values: Floats, layout: Layout, past_only: bool, resources: Resources
    ) -> Smoothed:
        mean, variance = np.empty(values.shape), np.empty(values.shape)

        def run(block: _Block) -> None:
            found = _conditioned(block.folded(values), _MOST_BANDS)
            mean[:, block.positions], variance[:, block.positions] = map(block.unfolded, found)

        resources.map(run, list(_blocks(layout, self.period)))
        return mean, variance


@stored("series.folded-spectrum")
@dataclass(frozen=True, eq=False)
class FoldedSpectrum(Smoother):
    """A spectrum with the cycles as its series: two days may share a timetable but not a level.

    The table's series are laid end to end, so that the spectrum ties each to those beside it. They
    are ordered by likeness; or `by_noise`, and then scaled to equal noise.
    """

    causal: ClassVar[bool] = False
    period: float
    zeros: Floats
    """Series by 1."""
    rounds: int
    by_noise: bool

    def smooth(
        self, values: Floats, layout: Layout, past_only: bool, resources: Resources
    ) -> Smoothed:
        values, mean = values - self.zeros, np.empty(values.shape)

        def run(block: _Block) -> None:
            folded = block.folded(values)
            start = _conditioned(folded, 1)[0]
            scales: Floats = np.ones(len(folded))
            if self.by_noise:
                scales = _relative_noise(folded)
                order: Ints = np.argsort(scales, kind="stable")
            else:
                order = _by_likeness(np.where(np.isnan(folded), start, folded))
            scales = scales[order, None, None]
            grid, start = (
                (own[order] / scales).reshape(-1, own.shape[2]).T for own in (folded, start)
            )
            spectrum = Spectrum.learn(grid, start, self.rounds, np.random.default_rng(0))
            folded[order] = scales * spectrum.leave_one_out(grid, start)[0].T.reshape(folded.shape)
            mean[:, block.positions] = block.unfolded(folded)

        resources.map(run, list(_blocks(layout, self.period)))
        return mean + self.zeros, None


@stored("series.analogues")
@dataclass(frozen=True, eq=False)
class Analogues(Smoother):
    """Each outage from like stretches of its series, which need not recur with any period."""

    causal: ClassVar[bool] = False
    period: float | None

    def smooth(
        self, values: Floats, layout: Layout, past_only: bool, resources: Resources
    ) -> Smoothed:
        def run(series: int) -> Floats:
            grid = layout.on_grid(values[series, None])
            lines, gaps = interpolated(grid)[0], np.isnan(grid[0])
            between = correlate1d(lines, [0.5, 0, 0.5], mode="mirror")
            return np.where(gaps, analogue_fills(lines, gaps, self.period), between)[layout.slots]

        return np.array(resources.map(run, range(len(values))), float), None


def _blocks(layout: Layout, period: float | None) -> Iterator[_Block]:
    if period is None:
        lines, folds = np.rint(layout.time).astype(np.intp), layout.groups
    else:
        phase, count = phases(layout.time, period)
        lines = layout.groups * count + phase
        folds = np.rint(layout.time * (count / period)).astype(np.intp) // count
    folds = np.unique(folds, return_inverse=True)[1]
    blocks = folds * -(-(folds.max() + 1) // _WIDEST) // (folds.max() + 1)
    order = np.argsort(blocks, kind="stable")
    for own in np.split(order, np.flatnonzero(np.diff(blocks[order])) + 1):
        yield _Block(
            own, np.unique(lines[own], return_inverse=True)[1], folds[own] - folds[own].min()
        )


def _relative_noise(folded: Floats) -> Floats:
    """Of each series: the size of its steps from line to line, beyond the mean fold's."""
    steps = np.diff(folded, axis=1)
    counts, steps = np.isfinite(steps).sum(axis=2), np.nan_to_num(steps)
    squares = np.sum(steps**2, axis=2) - steps.sum(axis=2) ** 2 / np.maximum(counts, 1)
    noise = np.sqrt(np.maximum(squares.sum(axis=1), 1e-12) / (counts.sum(axis=1) + 1))
    relative: Floats = np.clip(noise / noise.mean(), 0.25, 4)
    return relative


def _by_likeness(completed: Floats) -> Ints:
    """An order of the series in which each is beside those that it goes with."""
    if len(completed) < 3:
        return np.arange(len(completed))
    shapes = completed.reshape(len(completed), -1)
    shapes = shapes - shapes.mean(axis=1, keepdims=True)
    shapes /= np.linalg.norm(shapes, axis=1, keepdims=True) + 1e-12
    tree = linkage(shapes, "ward", optimal_ordering=len(shapes) <= _MOST_ORDERED)
    order: Ints = leaves_list(tree).astype(np.intp)
    return order


def _conditioned(folded: Floats, most_bands: int) -> Floats:
    """2 by the shape of `folded`: each cell's mean and variance, given the rest of its line."""
    series, lines, folds = folded.shape
    flat = folded.reshape(-1, folds)
    pooled = row_covariance(flat, None)
    found = np.reshape(conditionals.leave_one_out(pooled, flat), (2, *folded.shape))
    count = min(series * lines // (_LINES_A_FOLD * folds), most_bands, lines)
    # A blackout may leave a band nothing of some fold, so its EM starts from the pooled answer.
    for band in np.array_split(np.arange(lines), count) if count > 1 else ():
        own = folded[:, band].reshape(-1, folds)
        mean, variance = found[:, :, band].reshape(2, -1, folds)
        for _ in range(2):
            completed = np.where(np.isnan(own), mean, own)
            local = completed.T @ completed + np.diag(np.sum(variance * np.isnan(own), axis=0))
            local += _POOLED * (pooled * local.trace() / pooled.trace() - local)
            mean, variance = conditionals.leave_one_out(
                local / len(own) + 1e-6 * np.eye(folds), own
            )
        found[:, :, band] = np.reshape([mean, variance], (2, series, -1, folds))
    return found
