"""Checks of the predictors of angles."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kernfill.model.consistency import require, serve, serves

if TYPE_CHECKING:
    from kernfill.model.circles import WithAngles


@serves("circles.predictor", "circles.related-predictor")
def _predictor(predictor: WithAngles, columns: int) -> None:
    serve(predictor.others, columns)
    for own in predictor.compasses:
        require(0 <= own.column < columns, own.space.circular, len(own.predictors) == 2)
        for one in own.predictors:
            serve(one, columns)
