"""Checks of the predictors of series and places."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kernfill.model.consistency import ANY, checks, floats, indices, require

if TYPE_CHECKING:
    from kernfill.learners.series.across import AcrossSeries
    from kernfill.learners.series.predictor import SeriesModel
    from kernfill.learners.series.smoothers import AlongTime
    from kernfill.numerics.linalg.kriging import Variogram


@checks("series.along-time")
def _along_time(smoother: AlongTime) -> None:
    from kernfill.numerics.linalg.kalman import KERNELS

    floats(smoother.rough, 3)
    floats(smoother.smooth_scales, 4)
    floats(smoother.weights, ANY, KERNELS)


@checks("series.across-series")
def _across_series(smoother: AcrossSeries) -> None:
    series = sum(map(len, smoother.blocks))
    for block, covariance in zip(smoother.blocks, smoother.covariances, strict=True):
        floats(covariance, *[indices(block, ANY, below=series)] * 2)


@checks("series.variogram")
def _variogram(kernel: Variogram) -> None:
    floats(kernel.metric, 3, 3)


@checks("series.predictor")
def _predictor(model: SeriesModel) -> None:
    require(*(0 <= channel.column < len(model.fitted.names) for channel in model.channels))
    if model.frame.chart is not None:
        floats(model.frame.chart.axes, 3, 3)
