"""Joint draws of series and maps: whole paths and surfaces, not independent cells.

Each cell follows its own calibrated distribution. A Gaussian copula ties the cells together as the
errors of the fitted Gaussian processes are tied: along a gap, and between the gaps of one row.
"""

from functools import partial

import numpy as np
from scipy.special import ndtr

from kernfill.arrays import Bools, Floats
from kernfill.data.table import Table
from kernfill.learners.series.across import AcrossSeries
from kernfill.learners.series.channels import series_by_column, warped_values
from kernfill.learners.series.layout import Layout
from kernfill.learners.series.predictor import SeriesModel
from kernfill.learners.series.smoothers import AlongTime, OverMap
from kernfill.learners.series.stations import StationsModel
from kernfill.numerics.parallel import Resources
from kernfill.uncertainty.draws import DrawRequest, draw_table

_CELLS_A_BATCH = 4_000_000
"""Copies in a batch share their kriging weights and transitions: time against memory."""


@draw_table.register(SeriesModel)
@draw_table.register(StationsModel)
def draw_paths(predictor: SeriesModel | StationsModel, request: DrawRequest) -> list[Floats]:
    rows, wanted = request.rows, request.wanted
    rows = rows.with_codes(np.where(wanted, np.nan, rows.codes))
    estimates = predictor.estimate_related(rows, wanted, request.resources)

    def draw(resources: Resources, batch: tuple[int, int]) -> list[Floats]:
        rng = np.random.default_rng([request.seed, batch[0]])
        copies = _errors(predictor, rows, wanted, batch[1], rng, resources)
        for copy in copies:
            for column in np.flatnonzero(wanted.any(axis=0)).tolist():
                own, calibration = wanted[:, column], request.calibrations[column]
                copy[own, column] = calibration.quantile(estimates[column], ndtr(copy[own, column]))
        return list(np.where(wanted, copies, rows.codes))

    size = max(1, _CELLS_A_BATCH // max(wanted.size, 1))
    batches = [(start, min(size, request.count - start)) for start in range(0, request.count, size)]
    drawn = request.resources.map(
        partial(draw, request.resources.alone()), batches, "drawing copies"
    )
    return [copy for batch in drawn for copy in batch]


def _errors(
    model: SeriesModel | StationsModel,
    rows: Table,
    wanted: Bools,
    count: int,
    rng: np.random.Generator,
    resources: Resources,
) -> Floats:
    """Copies by rows by columns: standard normal in the wanted cells, and tied together."""
    if isinstance(model, StationsModel):
        unstacked = model.unstacking(rows)
        served = unstacked.serves(wanted)
        errors = _errors(model.stacked, rows, wanted & ~served, count, rng, resources)
        wide = _errors(model.wide, unstacked.table, unstacked.mask(served), count, rng, resources)
        errors[:, served] = wide[:, *unstacked.cells(served)]
        return errors
    errors = rng.standard_normal((count, *wanted.shape))
    if not wanted.any():
        return errors
    table = model.with_context(rows)
    layout = model.frame.lay_out(table)
    seen = ~np.isnan(warped_values(model.channels, table.codes, layout.order))
    positions = np.argsort(layout.order)[: len(wanted)]
    axis = "time" if model.frame.along_time else "place"
    # Where the rest of the row is known, the error is that of a regression on it.
    parts = [(model.experts[name], weight) for name, weight in _mixture(seen, axis)]
    across = model.experts[f"{axis}, series"]
    shocks = [
        np.stack([_shocks(across, seen, layout, rng, resources) for _ in range(count)], 1)
        for _ in parts
    ]
    for column, (series, *_) in series_by_column(model.channels).items():
        if not wanted[:, column].any():
            continue
        total = np.zeros((count, len(layout)))
        for (smoother, weight), own in zip(parts, shocks, strict=True):
            assert isinstance(smoother, AlongTime | OverMap)
            total += np.sqrt(weight) * smoother.errors(series, layout, seen[series], own[series])
        # More of the first label is a lower code.
        errors[:, :, column] = total[:, positions] * (
            -1 if model.channels[series].label == 0 else 1
        )
    return errors


def _mixture(seen: Bools, axis: str) -> list[tuple[str, Floats]]:
    """The chains whose errors are mixed, and each one's share of the variance at each position."""
    if len(seen) == 1:
        return [(axis, np.ones(1))]
    known = np.minimum(seen.sum(axis=0) / (len(seen) - 1), 1)
    return [(axis, 1 - known), (f"series, {axis}", known)]


def _shocks(
    across: object, seen: Bools, layout: Layout, rng: np.random.Generator, resources: Resources
) -> Floats:
    """Series by positions: standard normal, correlated as a row's gaps are given the rest."""
    shocks = rng.standard_normal(seen.shape)
    if not isinstance(across, AcrossSeries):
        return shocks
    free = np.empty(seen.shape)
    for block, covariance in zip(across.blocks, across.covariances, strict=True):
        free[block] = np.linalg.cholesky(covariance) @ rng.standard_normal(
            (len(block), len(layout))
        )
    mean, variance = across.smooth(np.where(seen, free, np.nan), layout, False, resources)
    assert variance is not None
    return np.where(seen, shocks, (free - mean) / np.sqrt(variance))
