"""The fitted model of a grouped table. Its rows stay, to tell a later file about its groups."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.table import Table
from kernfill.learners.base import Estimate, Source
from kernfill.learners.multilevel.column import ColumnModel, situations
from kernfill.learners.multilevel.flat import Flat
from kernfill.learners.multilevel.layout import Design, Grouped, with_fitted_rows
from kernfill.learners.multilevel.panels import Panel
from kernfill.numerics.linalg.nested import Nest
from kernfill.numerics.parallel import Resources
from kernfill.storable import stored

ROWS_A_BLOCK = 10_000

Answer = tuple[int, Ints, Estimate]
"""A column, some rows by their positions in the table, and the estimate of their cells."""


@stored("multilevel.predictor")
@dataclass(frozen=True, eq=False)
class MultilevelModel:
    table: Table
    residuals: Floats
    """(rows, columns): the table learner's held-out errors in the fitted table; else NaN."""
    design: Design
    panels: tuple[Panel, ...]
    flats: tuple[Flat, ...]
    columns: tuple[ColumnModel, ...]

    def estimate_related(
        self, rows: Table, wanted: Bools, resources: Resources, *, past_only: bool = False
    ) -> Sequence[Estimate]:
        joined, fitted = with_fitted_rows(rows, self.table, self.design.visit_count > 0)
        wanted = np.pad(wanted, ((0, len(fitted) - len(wanted)), (0, 0)))
        grouped = Grouped.of(joined)
        outermost = grouped.firsts(0)
        cuts = outermost[np.diff(outermost // ROWS_A_BLOCK, prepend=-1) > 0]
        blocks = [
            slice(start, stop)
            for start, stop in zip(cuts, [*cuts[1:], len(grouped)], strict=True)
            if wanted[grouped.origin[start:stop]].any()
        ]
        inner = resources if len(blocks) == 1 else resources.alone()
        work = partial(self._from_past if past_only else self._answers, wanted, fitted, inner)
        found: list[list[tuple[Ints, Estimate]]] = [
            [(np.arange(0), model.known(np.zeros(0)))] for model in self.columns
        ]
        for answers in resources.map(lambda block: work(grouped[block]), blocks):
            for column, places, estimate in answers:
                found[column].append((places, estimate))
        return [
            Estimate.stacked([estimate for _, estimate in own])[
                np.argsort(np.concatenate([places for places, _ in own]))
            ]
            for own in found
        ]

    def _from_past(
        self, wanted: Bools, fitted: Ints, resources: Resources, rows: Grouped
    ) -> list[Answer]:
        """Visit by visit, without the later rows. A row of unknown time sees only its like."""
        time = np.nan_to_num(rows.time, nan=-np.inf)
        turns = np.unique(time, return_inverse=True)[1]
        if turns.max() >= 4 * max(self.design.visit_count, rows.positions.max() + 1):
            # With no common clock, each subject is taken alone, so that one pass serves a visit.
            alone = np.repeat(rows.nest.leaves[:, None], rows.depth, axis=1)
            rows = Grouped(rows.codes, Nest(alone), rows.time, rows.origin, rows.ids)
            steps = np.cumsum(time != np.roll(time, 1))
            turns = steps - steps[np.arange(len(rows)) - rows.positions]
        answers = []
        for turn in np.unique(turns[wanted[rows.origin].any(axis=1)]):
            now = np.zeros_like(wanted)
            now[rows.origin[turns == turn]] = True
            answers += self._answers(wanted & now, fitted, resources, rows[turns <= turn])
        return answers

    def _answers(
        self, wanted: Bools, fitted: Ints, resources: Resources, rows: Grouped
    ) -> list[Answer]:
        rows = self.design.spread(rows)
        wanted, answers = wanted[rows.origin], []
        gaps = wanted & np.isnan(rows.codes)
        for column, model in enumerate(self.columns):
            if (known := wanted[:, column] & ~gaps[:, column]).any():
                answers.append((column, rows.origin[known], model.known(rows.codes[known, column])))
        unseen = (rows.nest.sums((fitted[rows.origin] >= 0) * 1.0) == 0)[rows.nest.leaves]
        by_table: dict[int, Estimate] = {}
        for flat in self.flats:
            by_table |= flat.estimate(
                rows, gaps & (self.design.levels == flat.view.level), resources
            )
        moments = normal_moments(self.panels, self.design, rows, gaps)
        for column in np.flatnonzero(gaps.any(axis=0)).tolist():
            model, asked = self.columns[column], np.flatnonzero(gaps[:, column])
            candidates = model.candidates(
                rows,
                asked,
                situations(self.design, rows, column)[asked],
                moments[column],
                by_table.get(column),
                self._residuals(rows, asked, column, fitted[rows.origin], resources),
                unseen[asked],
            )
            if (level := self.design.levels[column]) == rows.depth:
                estimate = model.blended(candidates, Source.MODEL)
            else:
                # Rounding must not give the rows of one group different values.
                groups = rows.nest.groups[asked, level]
                estimate = model.blended(candidates, Source.FEATURES)[groups.searchsorted(groups)]
            answers.append((column, rows.origin[asked], estimate))
        return answers

    def _residuals(
        self, rows: Grouped, asked: Ints, column: int, fitted: Ints, resources: Resources
    ) -> Floats:
        """In the groups of the asked rows. One that is not stored is of an unseen row."""
        residuals = np.where(fitted >= 0, self.residuals[fitted, column], np.nan)
        residuals += 0 * rows.codes[:, column]
        outermost, cells = rows.nest.groups[:, 0], np.zeros(rows.codes.shape, bool)
        lacking = np.isnan(residuals) & ~np.isnan(rows.codes[:, column])
        cells[:, column] = lacking = lacking & np.isin(outermost, outermost[asked])
        if self.columns[column].slopes is not None and lacking.any():
            estimate = self.flats[0].estimate(rows.without(cells), cells, resources)[column]
            residuals[lacking] = rows.codes[lacking, column] - estimate.scores[:, 0]
        return residuals


def normal_moments(
    panels: Sequence[Panel], design: Design, rows: Grouped, gaps: Bools
) -> list[list[tuple[Floats, Floats]]]:
    """For each column, the means and variances of its variables in its `gaps`, under each model."""
    moments: list[list[tuple[Floats, Floats]]] = [[] for _ in gaps.T]
    for panel in panels:
        columns = np.unique(panel.variables.columns)
        if not len(asked := np.flatnonzero(gaps[:, columns].any(axis=1))):
            continue
        means, variances = panel.expect(design, rows, asked)
        for column in columns:
            cells = np.ix_(gaps[asked, column], panel.variables.columns == column)
            moments[column].append((means[cells], variances[cells]))
    return moments
