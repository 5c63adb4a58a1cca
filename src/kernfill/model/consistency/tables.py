"""Checks of the predictors of tables."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from kernfill.arrays import Ints
from kernfill.model.consistency import (
    ANY,
    checks,
    floats,
    indices,
    legal_codes,
    require,
    serves,
    shaped,
    vectors,
)

if TYPE_CHECKING:
    from kernfill.data.spaces import Space
    from kernfill.learners.max_margin.table_learners import ColumnLearners, RowKernels, RowLearners
    from kernfill.learners.max_margin.values import Centring
    from kernfill.learners.tabular.coding import LabelCoding, NumberCoding, RowCoding
    from kernfill.learners.tabular.column import ColumnModel
    from kernfill.learners.tabular.density import Density
    from kernfill.learners.tabular.further import FeatureMap
    from kernfill.learners.tabular.leaves import Leaves
    from kernfill.learners.tabular.predictor import Panel, TableModel


@checks("table.number-coding")
def _number_coding(coding: NumberCoding) -> None:
    require(floats(coding.knots, 2, ANY)[1])


@checks("table.label-coding")
def _label_coding(coding: LabelCoding) -> None:
    shaped(coding.counts, "i", indices(coding.order, ANY, below=coding.size))
    require(len(np.unique(coding.order)) == len(coding.order), (coding.counts > 0).all())


@checks("table.density")
def _density(density: Density) -> None:
    from kernfill.numerics.linalg.gaussians import first_label_slot
    from kernfill.numerics.linalg.lanes import WIDTH

    coding, numbers = density.coding, len(density.coding.numbers)
    floats(density.shares, len(density.levels), len(coding.columns))
    for bags, slots in (
        (density.levels, first_label_slot(numbers) + coding.edges[-1]),
        (density.linear, first_label_slot(numbers + sum(coding.indicator_counts))),
    ):
        for bag in bags:
            members, blocks, _, _ = floats(bag.mixtures, ANY, ANY, slots, WIDTH)
            require(members, blocks, members % bag.folds == 0)


@checks("table.leaves")
def _leaves(leaves: Leaves) -> None:
    nodes, _ = floats(leaves.directions, vectors(leaves.thresholds), ANY)
    (ends,) = shaped(leaves.bounds, "i", ANY)
    require((nodes + 1).bit_count() == 1, ends == nodes + 2 or (ends, nodes) == (1, 0))
    require(leaves.bounds[0] == 0, (leaves.bounds[1:] > leaves.bounds[:-1]).all())


@checks("table.predictor")
def _table_model(model: TableModel) -> None:
    legal_codes(model.codes, ANY, model.spaces)
    columns, loadings = len(model.spaces), model.loadings
    indices(model.order, columns, below=columns)
    if loadings is not None:
        _, rank = floats(loadings.means, vectors(loadings.noises, length=columns), ANY)
        floats(loadings.moments, columns, rank, rank)
    modelled = []
    for panel in model.panels:
        coding = panel.density.coding
        indices(panel.columns, len(coding.columns), below=columns)
        spaces = [model.spaces[column] for column in panel.columns]
        sizes = [len(space.labels) if space.labelled else 1 for space in spaces]
        require(sizes == [one.size for one in coding.columns])
        gaps = np.isnan(coding.rows(model.codes[:, panel.columns]).keys)
        unknown = gaps @ np.bincount(coding.owners)
        for own in panel.models:
            _column(own, panel, unknown, loadings is not None)
            modelled.append(panel.columns[own.column])
    require(sorted(modelled) == sorted(model.order) == list(range(columns)))


@serves("table.predictor")
def _table_width(model: TableModel, columns: int) -> None:
    require(len(model.spaces) == columns)


def _column(model: ColumnModel, panel: Panel, unknown: Ints, wide: bool) -> None:
    """`unknown` (rows,) counts the features that are gaps."""
    coding, leaves = panel.density.coding, model.leaves
    features, bags = len(coding.owners), len(panel.density.levels) + len(panel.density.linear)
    outputs = getattr(coding.columns[model.column], "classes", 1)
    rows = indices(model.rows, leaves.bounds[-1], below=len(unknown))
    require(model.column >= 0, rows or not (model.ridges or model.smoother))
    floats(model.fills, unknown[model.rows].sum())
    require(not len(leaves.directions) or leaves.directions.shape[1] == features)
    candidates = 1 + bags + wide + (model.feature_map is not None) + len(model.ridges)
    floats(model.blend.weights, vectors(model.blend.knots), candidates)
    if model.feature_map is not None:
        _feature_map(model.feature_map, coding, outputs)
    for ridge in model.ridges:
        kept = indices(ridge.kept, ANY, below=features)
        shape = (kept,) if ridge.weights.ndim == 1 else (kept, ANY)
        require(floats(ridge.weights, *shape)[-1] >= min(kept, 2))
        floats(ridge.coefficients, rows, outputs)
        floats(ridge.offsets, len(leaves.slices), outputs)
    if model.smoother is not None:
        floats(model.smoother.weights, 4, len(coding.columns) - 1)
        floats(model.smoother.gate, 3)
    if model.spread is not None:
        floats(model.spread.weights, bags + (2 if model.smoother is None else 5))


def _feature_map(own: FeatureMap, coding: RowCoding, outputs: int) -> None:
    from kernfill.numerics.solvers.feature_map import UNITS, input_starts

    shaped(own.starts, "i", len(coding.columns) + 1)
    rows, _ = floats(own.weights, ANY, UNITS)
    require(((own.starts >= 0) & (own.starts <= rows)).all(), outputs <= UNITS)
    ranks = np.diff(own.starts)[len(coding.numbers) :] - 1
    require(
        (ranks > 0).all(), (own.starts == input_starts(len(coding.numbers), ranks.tolist())).all()
    )


@checks("margin.centring")
def _centring(centring: Centring) -> None:
    vectors(centring.unit, centring.mean, centring.scale, length=centring.space.size)
    for biases in centring.biases:
        floats(biases, ANY, centring.averaged.sum())


def value_kernel_of(space: Space, kernel: object) -> None:
    if isinstance(kernel, np.ndarray):
        floats(kernel, len(space.scalars[0].points), len(space.scalars[0].points))


@checks("margin.rows")
def _row_kernels(rows: RowKernels) -> None:
    spaces = [centring.space.scalars[0] for centring in rows.centrings]
    legal_codes(rows.codes, ANY, spaces)
    for space, kernel in zip(spaces, rows.value_kernels, strict=True):
        value_kernel_of(space, kernel)


@serves("margin.by-column", "margin.by-row")
def _learners_width(learners: ColumnLearners | RowLearners, columns: int) -> None:
    require(len(learners.rows.centrings) == columns)


@checks("margin.by-column")
def _column_learners(learners: ColumnLearners) -> None:
    for coefficients, seen in zip(learners.coefficients, learners.rows.seen, strict=True):
        floats(coefficients, len(seen))


@checks("margin.by-row")
def _row_learners(learners: RowLearners) -> None:
    floats(learners.slacks, len(learners.rows.centrings))
