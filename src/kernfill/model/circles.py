"""Angles that lie all round their circle, filled by way of their cosine and sine.

A learner sees an angle as a number on a line, cut where values are fewest. That serves as an input.
As a target it would average 359° and 1° to 180°, wherever the cut is. So such a column gets two
more fits, with its cosine and with its sine in its place, and its fill is the direction of their
estimates: the circular mean. One fit of both would learn each from the other, which no gap has.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernfill.arrays import Bools, Floats
from kernfill.data.spaces import Angle, Real
from kernfill.data.table import Table
from kernfill.data.text import Text
from kernfill.learners.base import Estimate, RelatedRowsPredictor, TableFit, estimate_rows
from kernfill.learners.low_values import LowPredictor
from kernfill.numerics.parallel import Resources
from kernfill.storable import stored
from kernfill.uncertainty.copies import draw_copies
from kernfill.uncertainty.draws import DrawRequest, draw_table

_SHORTEST = 0.2
"""A mean vector that is shorter than this tells no less about the direction."""


@stored("circles.compass")
@dataclass(frozen=True, eq=False)
class Compass:
    column: int
    space: Angle
    predictors: tuple[Any, Any]
    """Of the table with the column's cosine in its place, and with its sine."""


@stored("circles.predictor")
@dataclass(frozen=True, eq=False)
class WithAngles:
    others: Any
    compasses: tuple[Compass, ...]

    @property
    def texts(self) -> Sequence[str]:
        return getattr(self.others, "texts", ())

    def estimate(
        self, codes: Floats, wanted: Bools, resources: Resources, texts: Sequence[Text] = ()
    ) -> Sequence[Estimate]:
        table = Table((), (Real(),) * codes.shape[1], codes, texts=tuple(texts))
        return self._estimates(table, wanted, resources, past_only=False)

    def _estimates(
        self, rows: Table, wanted: Bools, resources: Resources, past_only: bool
    ) -> list[Estimate]:
        def ask(predictor: Any, table: Table, cells: Bools) -> Sequence[Estimate]:
            if isinstance(predictor, RelatedRowsPredictor):
                return predictor.estimate_related(table, cells, resources, past_only=past_only)
            return estimate_rows(predictor, table.codes, cells, table.texts, resources)

        columns = np.arange(wanted.shape[1])
        linear = ~np.isin(columns, [own.column for own in self.compasses])
        found = list(ask(self.others, rows, wanted & linear))
        for own in self.compasses:
            if wanted[:, own.column].any():
                tables = zip(own.predictors, _projected(rows, own.column, own.space), strict=True)
                cells = wanted & (columns == own.column)
                parts = [ask(predictor, table, cells)[own.column] for predictor, table in tables]
                found[own.column] = _direction(own.space, *parts)
        return found


@stored("circles.related-predictor")
@dataclass(frozen=True, eq=False)
class RelatedWithAngles(WithAngles):
    def estimate_related(
        self, rows: Table, wanted: Bools, resources: Resources, *, past_only: bool = False
    ) -> Sequence[Estimate]:
        return self._estimates(rows, wanted, resources, past_only)


def round_circles(table: Table, fit: TableFit, refit: Callable[[Table], Any]) -> TableFit:
    """The `fit`, made right for the angles that no cut serves, and that there are gaps in."""
    gaps = np.isnan(table.codes).sum(axis=0)
    held_out, influence, compasses = list(fit.held_out), fit.influence.copy(), []
    name, baselines = (fit.baseline[0], list(fit.baseline[1])) if fit.baseline else ("", [])
    for at, space in enumerate(() if isinstance(fit.predictor, LowPredictor) else table.spaces):
        if not isinstance(space, Angle) or not space.surrounded or (gaps.any() and not gaps[at]):
            continue
        fits: list[TableFit] = [refit(own) for own in _projected(table, at, space)]
        cosine, sine = (own.held_out[at] for own in fits)
        _, first, second = np.intersect1d(cosine.rows, sine.rows, return_indices=True)
        estimate = _direction(space, cosine.estimate[first], sine.estimate[second])
        if baselines:
            plain = [own.baseline[1][at] if own.baseline else None for own in fits]
            if plain[0] is None or plain[1] is None:
                continue
            baselines[at] = _direction(space, plain[0][first], plain[1][second])
        held_out[at] = replace(cosine[first], estimate=estimate)
        influence[at] = (fits[0].influence[at] + fits[1].influence[at]) / 2
        compasses.append(Compass(at, space, (fits[0].predictor, fits[1].predictor)))
    if not compasses:
        return fit
    predictors = [fit.predictor, *(one for own in compasses for one in own.predictors)]
    related = any(isinstance(own, RelatedRowsPredictor) for own in predictors)
    predictor = (RelatedWithAngles if related else WithAngles)(fit.predictor, tuple(compasses))
    baseline = (name, baselines) if baselines else None
    return TableFit(predictor, held_out, influence, baseline, fit.notes)


def _projected(table: Table, column: int, space: Angle) -> list[Table]:
    """With the column's cosine in its place, and with its sine."""
    spaces = (*table.spaces[:column], Real(-1, 1), *table.spaces[column + 1 :])
    tables = []
    for coordinate in (np.cos, np.sin):
        codes = table.codes.copy()
        codes[:, column] = coordinate(2 * np.pi * codes[:, column] / space.turn)
        tables.append(replace(table, spaces=spaces, codes=codes))
    return tables


def _direction(space: Angle, cosine: Estimate, sine: Estimate) -> Estimate:
    x, y = (own.scores[:, 0].astype(np.float64) for own in (cosine, sine))
    length = np.clip(np.hypot(x, y), _SHORTEST, 1)
    if cosine.spread is None or sine.spread is None:
        spread = np.sqrt(1.01 - length**2)
    else:
        spread = np.hypot(cosine.spread, sine.spread)
    codes = space.opened(np.arctan2(y, x) / (2 * np.pi) * space.turn)
    return Estimate(codes[:, None], np.maximum(cosine.source, sine.source), spread / length)


@draw_table.register
def _draw_related(predictor: RelatedWithAngles, request: DrawRequest) -> list[Floats]:
    """The angles are drawn cell by cell, so their errors are not tied along time or in groups."""
    columns = [own.column for own in predictor.compasses]
    angles = request.wanted & np.isin(np.arange(request.wanted.shape[1]), columns)
    copies = draw_copies(predictor.others, replace(request, wanted=request.wanted & ~angles))
    estimates = predictor.estimate_related(request.rows, angles, request.resources)
    rng = np.random.default_rng([request.seed, 2])
    for copy in copies:
        for at in columns:
            if angles[:, at].any():
                copy[angles[:, at], at] = request.calibrations[at].draw(estimates[at], rng)
    return copies
