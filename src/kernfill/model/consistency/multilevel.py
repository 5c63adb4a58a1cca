"""Checks of the predictor of grouped rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

import numpy as np

from kernfill.data.spaces import Scalar
from kernfill.model.consistency import (
    ANY,
    MOST_GROUPS,
    floats,
    indices,
    require,
    serve,
    serves,
    shaped,
    vectors,
)

if TYPE_CHECKING:
    from kernfill.learners.multilevel.column import ColumnModel
    from kernfill.learners.multilevel.flat import Flat
    from kernfill.learners.multilevel.panels import Panel
    from kernfill.learners.multilevel.predictor import MultilevelModel
    from kernfill.learners.multilevel.slopes import Slopes
    from kernfill.learners.multilevel.variables import Variables
    from kernfill.learners.tabular.predictor import TableModel

_SITUATIONS, _CANDIDATES = 4, 6


@serves("multilevel.predictor")
def _predictor(model: MultilevelModel, columns: int) -> None:
    design, spaces, groups = model.design, model.table.spaces, model.table.structure.groups
    depth = 1 if groups is None else groups.shape[1]
    floats(model.residuals, *floats(model.table.codes, ANY, columns))
    shaped(design.scheduled, "b", indices(design.levels, columns, below=depth + 1))
    require(vectors(design.schedule) in (0, design.visit_count))
    for panel in model.panels:
        _panel(panel, spaces, depth, design.visit_count)
    for flat in model.flats:
        _flat(flat, spaces, depth)
        require(np.array_equal(flat.view.columns, np.flatnonzero(design.levels <= flat.view.level)))
    require([own.column for own in model.columns] == list(range(columns)))
    for own in model.columns:
        _column(own, spaces, depth)


def _variables(variables: Variables, spaces: Sequence[Scalar]) -> int:
    """Their number. The label that one indicates is an index too."""
    count = vectors(variables.labels, variables.offsets, variables.centres, variables.scales)
    indices(variables.columns, count, below=len(spaces))
    for column, label in zip(variables.columns, variables.labels, strict=True):
        require(np.isnan(label) or 0 <= label < len(spaces[column].labels))
    return count


def _panel(panel: Panel, spaces: Sequence[Scalar], depth: int, visit_count: int) -> None:
    visits, _ = shaped(panel.slots, "i", ANY, _variables(panel.variables, spaces))
    (places,) = shaped(panel.learned, "b", vectors(panel.normal.mean))
    require(visits in (1, visit_count), np.array_equal(np.unique(panel.slots), np.arange(places)))
    # Where a unit is a subject, the innermost level of groups is that of the units themselves.
    require(len(panel.normal.between) == (depth if visits == 1 else max(depth - 1, 1)))
    for covariance in (panel.normal.within, *panel.normal.between):
        floats(covariance, places, places)


def _flat(flat: Flat, spaces: Sequence[Scalar], depth: int) -> None:
    view = flat.view
    require(0 <= view.level <= depth, *(0 <= level < view.level for level in view.named))
    unnamed = indices(view.columns, ANY, below=len(spaces)) + _variables(view.averaged, spaces)
    serve(flat.predictor, unnamed + len(view.named))
    for at, groups in enumerate(view.named.values(), start=unnamed):
        labels = cast("TableModel", flat.predictor).spaces[at].labels
        indices(groups, len(labels), below=MOST_GROUPS)


def _column(model: ColumnModel, spaces: Sequence[Scalar], depth: int) -> None:
    _variables(model.variables, spaces)
    floats(model.average, 1 if model.space.ordered else len(model.space.labels))
    floats(model.weights, vectors(model.factors, length=_SITUATIONS), _CANDIDATES)
    if model.mixed is not None:
        floats(model.mixed.coefficients, 1 + _variables(model.mixed.variables, spaces))
        _slopes(model.mixed.slopes, spaces, depth)
    if model.slopes is not None:
        _slopes(model.slopes, spaces, depth)


def _slopes(slopes: Slopes, spaces: Sequence[Scalar], depth: int) -> None:
    size = 1 + _variables(slopes.variables, spaces)
    require(len(slopes.priors) == depth)
    for prior in slopes.priors:
        floats(prior, size, size)
