"""Checks of the predictor of wide tables."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kernfill.model.consistency import (
    ANY,
    checks,
    floats,
    indices,
    require,
    serves,
    shaped,
    vectors,
)

if TYPE_CHECKING:
    from kernfill.learners.wide.completion import Completion
    from kernfill.learners.wide.ensemble import Ensemble
    from kernfill.learners.wide.predictor import MatrixCoding, WideModel

# The evidence that a stack weighs: two terms and six more for each scale, and seven features.
_TERMS, _TERMS_A_SCALE, _FEATURES = 2, 6, 7


@checks("wide.completion")
def _completion(completion: Completion) -> None:
    rows, columns = floats(completion.rows, ANY, vectors(completion.noises, completion.weights))
    shaped(completion.seen, "b", rows, columns)
    _, neighbours = shaped(completion.neighbours, "i", columns, ANY)
    indices(completion.neighbours.ravel(), ANY, below=columns)
    floats(completion.covariances, columns, neighbours + 1, neighbours + 1)


@checks("wide.ensemble")
def _ensemble(ensemble: Ensemble) -> None:
    rows, columns = floats(ensemble.plain.rows, ANY, vectors(ensemble.centres, ensemble.scales))
    scale, logged = ensemble.log_scale, ensemble.logged
    require((scale is None) == (logged is None))
    if scale is not None and logged is not None:
        floats(scale.limits, 2, vectors(scale.shifts, scale.centres, scale.scales, length=columns))
        floats(logged.rows, rows, columns)


@checks("wide.coding")
def _coding(coding: MatrixCoding) -> None:
    indices(coding.numbers, ANY, below=len(coding.spaces))
    require(sorted([*coding.numbers.tolist(), *coding.labels]) == list(range(len(coding.spaces))))
    require(*(own.size == len(coding.spaces[at].labels) for at, own in coding.labels.items()))
    vectors(coding.centres, coding.scales, length=len(coding.owners))


@serves("wide.predictor")
def _predictor(model: WideModel, columns: int) -> None:
    require(len(model.coding.spaces) == columns)
    vectors(model.coding.centres, model.ensemble.centres)
    floats(model.stack.weights, _TERMS + _TERMS_A_SCALE * (1 + (model.ensemble.logged is not None)))
    floats(model.stack.spread_weights, _FEATURES)
