"""Checks of what every model holds: its data, its held-out cells and its calibration."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kernfill.data.observations import UNKNOWN, Cells, Entities, Observations
from kernfill.data.rules.variables import variables_of
from kernfill.learners.base import Estimate, HeldOut, Source
from kernfill.model.consistency import (
    ANY,
    MOST_GROUPS,
    checks,
    floats,
    indices,
    legal_codes,
    require,
    serve,
    shaped,
    vectors,
)

if TYPE_CHECKING:
    from kernfill.data.schema import Rows, Schema
    from kernfill.data.spaces import Strings, Vector
    from kernfill.data.structure import Structure
    from kernfill.data.table import Table
    from kernfill.data.text import Text
    from kernfill.model.imputer import Target
    from kernfill.model.long import LongImputer
    from kernfill.model.table import TableImputer
    from kernfill.uncertainty.labels import LabelCalibration
    from kernfill.uncertainty.numbers import NumberCalibration

# The sizes of the grids on which calibrations are stored.
_LABEL_TERMS, _LOGITS, _TAILS = 6, 51, 26


@checks("space.strings")
def _strings(space: Strings) -> None:
    floats(space.embedding, len(space.labels), ANY)


@checks("space.vector", "space.sets")
def _vector(space: Vector) -> None:
    if space.combinations is not None:
        legal_codes(space.combinations, ANY, space.scalars)


@checks("table")
def _table(table: Table) -> None:
    count = legal_codes(table.codes, ANY, table.spaces)
    require(len(table.names) == len(table.spaces))
    require(*(len(text.positions) == count for text in table.texts))
    _structure(table.structure, count, len(table.spaces))


@checks("text")
def _text(text: Text) -> None:
    indices(text.positions, ANY, below=len(text.values), least=-1)


@checks("schema")
def _schema(schema: Schema) -> None:
    variables = variables_of(schema.codings, schema.rules.precisions)
    for pairing in schema.rules.pairings:
        require(min(pairing.columns) >= 0, max(pairing.columns) < len(variables))
        points = (variables[at].points for at in (pairing.first, pairing.second))
        first, second = (2 if own is None else len(own) for own in points)
        second = second if pairing.amounts is None else vectors(pairing.amounts)
        shaped(pairing.occurs, "b", first, second)


@checks("rows", "pivoted-rows")
def _rows(rows: Rows) -> None:
    count, columns = floats(rows.codes, ANY, len(rows.positions))
    shaped(rows.wanted, "b", count, columns)
    for limits in rows.limits.values():
        indices(limits.rows, vectors(limits.low, limits.high), below=count)
    require(*(len(text.positions) == count for text in rows.texts))
    for structure in (rows.structure, rows.order):
        if structure is not None:
            _structure(structure, count, columns)


def _structure(structure: Structure, count: int, columns: int) -> None:
    vectors(structure.time, length=count)
    if structure.groups is not None:
        require(shaped(structure.groups, "i", count, ANY)[1])
        indices(structure.groups.ravel(), ANY, below=MOST_GROUPS, least=-1)
    for places, length in ((structure.place, count), (structure.column_places, columns)):
        if places is not None:
            floats(places, length, 2)


@checks("entities")
def _entities(entities: Entities) -> None:
    count = len(entities.ids)
    require(entities.features is None or len(entities.features.codes) == count)
    require(*(len(strings) == count for strings in entities.strings.values()))
    for matrix in entities.similarities.values():
        floats(matrix, count, count)


def cells_of(observed: Observations, cells: Cells, least: int = UNKNOWN) -> int:
    """The number of these cells, if they lie in the relation's grid."""
    count = legal_codes(cells.context, ANY, observed.context_spaces)
    shaped(cells.index, "i", count, len(observed.keys))
    require(cells.index.itemsize >= 4)
    for index, size in zip(cells.index.T, observed.shape, strict=True):
        indices(index, count, below=size, least=least)
    return count


@checks("observations")
def _observations(observed: Observations) -> None:
    count, codes = cells_of(observed, observed.cells, least=0), observed.codes
    several = observed.space.scalars != (observed.space,)
    legal_codes(codes if several else codes[:, None], count, observed.space.scalars)
    if observed.counts is not None:
        indices(observed.counts, count, below=2**31 - 1, least=1)
    require(len({observed.set_of_axis[axis] for axis in observed.symmetric or ()}) < 2)
    if observed.tallies is not None:
        for tally, size in zip(observed.tallies, observed.shape, strict=True):
            shaped(tally, "i", size)


@checks("estimate")
def _estimate(estimate: Estimate) -> None:
    count, _ = floats(estimate.scores, ANY, ANY)
    indices(estimate.source, count, below=len(Source))
    vectors(estimate.spread, estimate.codes, length=count)


@checks("held-out")
def _held_out(held: HeldOut) -> None:
    shaped(held.rows, "i", len(held.estimate))
    (companions,) = shaped(held.companions, "i", ANY)
    if held.hidden is not None:
        shaped(held.hidden, "b", len(held.rows), companions)


@checks("target")
def _target(target: Target) -> None:
    count = vectors(target.truth, length=len(target.held_out.rows))
    if target.calibration is not None and count:
        floats(target.held_out.estimate.scores, count, target.calibration.space.size)
    if target.fallback is not None:
        floats(target.fallback.scores, target.fallback.calibration.space.size)


@checks("imputer.long")
def _long_imputer(imputer: LongImputer) -> None:
    _table_imputer(imputer)
    rows, pivot = imputer.rows, imputer.pivot
    shaped(rows.sources, "i", len(rows.codes), len(pivot.names) // len(pivot.values))
    shaped(rows.index, "i", len(rows.codes), len(pivot.row_keys))
    for index, roster in zip(rows.index.T, rows.rosters, strict=True):
        indices(index, ANY, below=len(roster.names))


@checks("imputer.table")
def _table_imputer(imputer: TableImputer) -> None:
    spaces = [coding.space for coding in imputer.schema.codings]
    count = legal_codes(imputer.rows.codes, ANY, spaces)
    serve(imputer.validated.predictor, len(spaces))
    if (groups := imputer.rows.structure.groups) is not None:
        require(groups.max(initial=0) < 2 * count)
    for target in imputer.validated.targets:
        indices(target.held_out.rows, ANY, below=count)
        indices(target.held_out.companions, ANY, below=len(spaces))


@checks("uncertainty.labels")
def _labels(calibration: LabelCalibration) -> None:
    floats(calibration.frequencies, len(calibration.space.labels))
    vectors(*(odds.weights for odds in calibration.by_source), length=_LABEL_TERMS)


@checks("uncertainty.numbers")
def _numbers(calibration: NumberCalibration) -> None:
    floats(calibration.values.ends, 2)
    floats(calibration.values.steps, ANY)
    for checked in calibration.by_source:
        errors = checked.errors
        vectors(checked.coverage, checked.width, checked.miss, length=_TAILS)
        atom_odds = None if errors.atom_odds is None else errors.atom_odds.at_knots
        knots = vectors(errors.knots, errors.log_scale.at_knots, atom_odds)
        floats(errors.quantiles, knots, _LOGITS)
        require(vectors(errors.log_spreads) in (0, 3))
