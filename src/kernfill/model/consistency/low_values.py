"""Checks of the predictor of values that are missing because they are low."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kernfill.model.consistency import ANY, floats, indices, require, serve, serves, shaped, vectors

if TYPE_CHECKING:
    from kernfill.learners.low_values import LowPredictor

_MOST_SWEEPS = 100


@serves("low-values.predictor")
def _predictor(predictor: LowPredictor, width: int) -> None:
    inputs, model = predictor.inputs, predictor.model
    require(inputs.width == width, predictor.others is not None or inputs.low == width)
    serve(predictor.others, width)
    columns = vectors(inputs.labels, inputs.centre, inputs.scale, model.mean, model.noise)
    vectors(model.thresholds, length=columns)
    shaped(inputs.logged, "b", indices(inputs.columns, columns, below=inputs.width))
    components = vectors(model.shares, model.scales, model.floors)
    _, rank = floats(model.loadings, columns, ANY)
    floats(model.centres, components, rank)
    floats(model.covariances, components, rank, rank)
    require(0 < inputs.low <= columns, model.sweeps <= _MOST_SWEEPS)
