"""Checks of the predictors of series and places."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from kernfill.model.consistency import (
    ANY,
    checks,
    each_once,
    floats,
    indices,
    require,
    serve,
    serves,
    shaped,
    vectors,
)

if TYPE_CHECKING:
    from kernfill.learners.series.across import AcrossFrequencies, AcrossSeries
    from kernfill.learners.series.folds import FoldedSpectrum
    from kernfill.learners.series.gate import Gate
    from kernfill.learners.series.layout import Chart
    from kernfill.learners.series.predictor import SeriesModel
    from kernfill.learners.series.smoothers import AlongTime, OverMap, Profile, Unbent
    from kernfill.learners.series.stations import StationsModel
    from kernfill.numerics.linalg.kriging import Variogram
    from kernfill.numerics.linalg.spectrum import Spectrum
    from kernfill.numerics.solvers.perceptron import Perceptron


@serves("series.predictor")
def _predictor(model: SeriesModel, columns: int) -> None:
    floats(model.fitted.codes, ANY, columns)
    require(*(0 <= channel.column < columns for channel in model.channels))
    series, earlier = len(model.channels), list[str | None]([None])
    for link in model.experts.links:
        require(link.after in earlier)
        serve(link.smoother, series)
        earlier.append(link.name)
    for gate in (model.gate, model.past_gate):
        serve(gate, series)
    if (by_row := model.row_model) is not None:
        serve(by_row.predictor, indices(by_row.columns, ANY, below=columns))


@serves("series.stations")
def _stations(model: StationsModel, columns: int) -> None:
    unstacking = model.unstacking
    rows, _ = floats(unstacking.fitted.codes, ANY, columns)
    shaped(unstacking.columns, "i", indices(unstacking.members, ANY, below=rows), columns)
    wide = unstacking.columns[unstacking.columns != -1]
    require(np.array_equal(wide, np.arange(len(wide))))
    serve(model.wide, len(wide))
    serve(model.stacked, columns)


@checks("series.chart")
def _chart(chart: Chart) -> None:
    floats(chart.axes, vectors(chart.centre, length=3), 3)


@checks("series.perceptron")
def _perceptron(net: Perceptron) -> None:
    _, lower = floats(net.first, ANY, vectors(net.first_bias))
    _, upper = floats(net.second, lower, vectors(net.second_bias))
    floats(net.last_bias, ANY, floats(net.last, upper, ANY)[1])


@serves("series.gate")
def _gate(gate: Gate, series: int) -> None:
    from kernfill.learners.series.evidence import KINDS

    floats(gate.trust, KINDS)
    features = vectors(gate.feature_means, gate.feature_deviations)
    for nets, outputs in ((gate.mixers, gate.mixers[0].last.shape[1]), (gate.sizers, 1)):
        for net in nets:
            floats(net.first, features, ANY)
            floats(net.last_bias, series, outputs)


@serves("series.along-time")
def _along_time(smoother: AlongTime, series: int) -> None:
    from kernfill.numerics.linalg.kalman import KERNELS

    floats(smoother.rough, 3)
    floats(smoother.smooth_scales, 4)
    floats(smoother.weights, series, KERNELS)


@serves("series.profile")
def _profile(smoother: Profile, series: int) -> None:
    require(floats(smoother.means, series, vectors(smoother.knots))[1])


@serves("series.across-series")
def _across_series(smoother: AcrossSeries, series: int) -> None:
    require(*(0 <= leader < series for leader, _ in smoother.leads))
    if smoother.stations is not None:
        floats(smoother.stations, series, 3)
    each_once(smoother.blocks, series + len(smoother.leads))
    for block, covariance in zip(smoother.blocks, smoother.covariances, strict=True):
        floats(covariance, len(block), len(block))


@serves("series.across-frequencies")
def _across_frequencies(smoother: AcrossFrequencies, series: int) -> None:
    each_once(smoother.blocks, series)
    require(list(map(len, smoother.blocks)) == [len(own.power) for own in smoother.spectra])


@checks("series.spectrum")
def _spectrum(spectrum: Spectrum) -> None:
    series, frequencies = floats(spectrum.power, ANY, ANY)
    floats(spectrum.coherence, 2, vectors(spectrum.edges) + 1, series, series)
    require(frequencies > 1, (np.diff(spectrum.edges) > 0).all())


@serves("series.folded-spectrum")
def _folded_spectrum(smoother: FoldedSpectrum, series: int) -> None:
    floats(smoother.zeros, series, 1)


@serves("series.over-map")
def _over_map(smoother: OverMap, series: int) -> None:
    require(len(smoother.kernels) == series)


@checks("series.variogram")
def _variogram(kernel: Variogram) -> None:
    floats(kernel.metric, 3, 3)


@serves("series.unbent")
def _unbent(smoother: Unbent, series: int) -> None:
    require(len(smoother.channels) == series)
    serve(smoother.inner, series)
