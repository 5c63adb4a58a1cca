"""Smoothers that learn a covariance: between the series: within a row, or at each frequency."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.spatial.distance import cdist, squareform

from kernfill.arrays import Floats, Ints
from kernfill.learners.series.layout import Layout
from kernfill.learners.series.seasons import interpolated
from kernfill.learners.series.smoothers import Smoothed, Smoother
from kernfill.numerics.linalg import conditionals
from kernfill.numerics.linalg.spectrum import Spectrum
from kernfill.numerics.parallel import Resources
from kernfill.storable import stored

_EM_ITERATIONS = 5
_EM_WORK = 1e8
"""The products that one iteration may take, which sets how many rows it sees."""
_WIDEST, _WIDEST_IF_COSTLY, _COSTLY = 256, 56, 24
"""Series in one block; fewer where a row has over `_COSTLY` gaps and as many observed cells."""
_WIDEST_SPECTRUM = 400
_ROWS_A_BLOCK = 20_000


@stored("series.across-series")
@dataclass(frozen=True, eq=False)
class AcrossSeries(Smoother):
    """Each cell from the other series of its row, and from the rows of those that lead them."""

    leads: tuple[tuple[int, int], ...]
    """(series, lag): each is one more series, after the table's own."""
    stations: Floats | None
    """Series by 3: their points where known, so that near ones are expected to be alike."""
    blocks: tuple[Ints, ...] = ()
    covariances: tuple[Floats, ...] = ()

    def refitted(self, values: Floats, layout: Layout, resources: Resources) -> "AcrossSeries":
        values = self._with_leads(values, layout, past_only=False)
        values = values[:, ~np.isnan(values).all(axis=0)] if np.isfinite(values).any() else values
        costly = _smaller_side(values.T) > _COSTLY
        widest = min(_WIDEST_IF_COSTLY if costly else _WIDEST, max(8, values.shape[1] // 4))
        blocks = _alike_blocks(values, widest)
        target = None if self.stations is None else _by_distance(values, self.stations)

        def covariance(block: Ints) -> Floats:
            own = None if target is None else target[np.ix_(block, block)]
            return row_covariance(values[block].T, own)

        return replace(self, blocks=blocks, covariances=tuple(resources.map(covariance, blocks)))

    def smooth(
        self, values: Floats, layout: Layout, past_only: bool, resources: Resources
    ) -> Smoothed:
        given = self._with_leads(values, layout, past_only)
        mean, variance = np.empty(given.shape), np.empty(given.shape)

        def run(start: int) -> None:
            rows = slice(start, start + _ROWS_A_BLOCK)
            for block, covariance in zip(self.blocks, self.covariances, strict=True):
                own = conditionals.leave_one_out(covariance, given[block, rows].T)
                mean[block, rows], variance[block, rows] = own[0].T, own[1].T

        resources.map(run, range(0, given.shape[1], _ROWS_A_BLOCK))
        return mean[: len(values)], variance[: len(values)]

    def _with_leads(self, values: Floats, layout: Layout, past_only: bool) -> Floats:
        lagged = []
        for series, lag in self.leads:
            rows = layout.at(layout.groups, layout.time - lag - 0.4)
            found = np.abs(layout.time[rows] - layout.time + lag) < 0.5
            lagged.append(
                np.where(found & (lag > 0 or not past_only), values[series, rows], np.nan)
            )
        return np.vstack([values, *lagged]) if lagged else values


@stored("series.across-frequencies")
@dataclass(frozen=True, eq=False)
class AcrossFrequencies(Smoother):
    """One stationary Gaussian process over all the steps and series."""

    causal: ClassVar[bool] = False
    rounds: int
    seed: int
    blocks: tuple[Ints, ...] = ()
    spectra: tuple[Spectrum, ...] = ()

    def refitted(self, values: Floats, layout: Layout, resources: Resources) -> "AcrossFrequencies":
        blocks, grid = _alike_blocks(values, _WIDEST_SPECTRUM), layout.on_grid(values)

        def learn(block: Ints) -> Spectrum:
            rng = np.random.default_rng(self.seed)
            return Spectrum.learn(grid[block], interpolated(grid[block]), self.rounds, rng)

        return replace(self, blocks=blocks, spectra=tuple(resources.map(learn, blocks)))

    def smooth(
        self, values: Floats, layout: Layout, past_only: bool, resources: Resources
    ) -> Smoothed:
        grid, mean = layout.on_grid(values), np.empty((2, *values.shape))
        for block, spectrum in zip(self.blocks, self.spectra, strict=True):
            own = spectrum.leave_one_out(grid[block], interpolated(grid[block]))
            mean[:, block] = own[:, :, layout.slots]
        return mean, None


def _smaller_side(rows: Floats) -> float:
    """The mean of a row's gaps or observed cells, whichever are fewer."""
    gaps = np.isnan(rows).sum(axis=1)
    return float(np.minimum(gaps, rows.shape[1] - gaps).mean())


def row_covariance(rows: Floats, target: Floats | None) -> Floats:
    """Of the columns of `rows`, from as many of them as `_EM_WORK` allows."""
    most = max(
        20 * rows.shape[1], int(_EM_WORK / (_smaller_side(rows) ** 3 + 10 * rows.shape[1] ** 2))
    )
    if len(rows) > most:
        rows = rows[np.random.default_rng(0).choice(len(rows), most, replace=False)]
    return conditionals.likeliest_covariance(rows, _EM_ITERATIONS, target)


def _correlations(values: Floats) -> Floats:
    known = np.nan_to_num(values[:, :: 1 + values.shape[1] // 4000]).astype(np.float32)
    marks = (known != 0).astype(np.float32)
    squares = known**2 @ marks.T
    correlations: Floats = known @ known.T / (np.sqrt(squares * squares.T) + 1e-6)
    return correlations


def _alike_blocks(values: Floats, widest: int) -> tuple[Ints, ...]:
    """The series in blocks of at most `widest`, with those that go together in the same."""
    if len(values) <= widest:
        return (np.arange(len(values)),)
    distances = squareform(np.maximum(1 - np.abs(_correlations(values)), 0), checks=False)
    order = leaves_list(linkage(distances, "ward")).astype(np.intp)
    return tuple(np.array_split(order, -(-len(values) // widest)))


def _by_distance(values: Floats, stations: Floats) -> Floats:
    """The correlations  sill·exp(−distance / range)  nearest to those between the series."""
    distances = np.full((len(values), len(values)), np.nan)
    distances[: len(stations), : len(stations)] = cdist(stations, stations)
    pairs = ~np.isnan(distances) & ~np.eye(len(values), dtype=bool)
    observed, best = _correlations(values)[pairs], np.zeros(distances.shape)
    for length in np.geomspace(0.03, 30, 13):
        shape = np.exp(-distances[pairs] / length)
        fitted = shape * np.clip(shape @ observed / (shape @ shape + 1e-12), 0, 0.999)
        if np.sum((fitted - observed) ** 2) < np.sum((best[pairs] - observed) ** 2):
            best[pairs] = fitted
    return best + np.eye(len(values))
