"""Checks of the predictors of angles."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kernfill.model.consistency import checks, require

if TYPE_CHECKING:
    from kernfill.model.circles import WithAngles


@checks("circles.predictor", "circles.related-predictor")
def _predictor(predictor: WithAngles) -> None:
    for own in predictor.compasses:
        require(own.column >= 0, own.space.circular, len(own.predictors) == 2)
