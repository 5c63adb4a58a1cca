"""Completed copies of a table whose rows are in groups: one effect a group, then the rows given it.

Visits are first laid side by side, a row a subject, so that each has its own mean and variance and
any two their own covariance. The cells left then, which are all of them where rows are not visits,
are drawn by mixed regressions with random intercepts and slopes.
"""

from dataclasses import dataclass, replace

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.table import Table
from kernfill.learners.multilevel.layout import Design, Grouped, with_fitted_rows
from kernfill.learners.multilevel.predictor import MultilevelModel
from kernfill.numerics.linalg.nested import Nest
from kernfill.numerics.parallel import blas_threads
from kernfill.uncertainty.chained.chain import Chain, Columns, many_labels
from kernfill.uncertainty.chained.weights import possible_weights
from kernfill.uncertainty.draws import DrawRequest, draw_table

_FEWEST_AT_A_VISIT = 25
"""With fewer values, a visit borrows the regression of all visits instead of having its own."""


@draw_table.register
def draw_groups(predictor: MultilevelModel, request: DrawRequest) -> list[Floats]:
    design, asked = predictor.design, request.rows
    table, _ = with_fitted_rows(asked, predictor.table, design.visit_count > 0)
    rows = design.spread(Grouped.of(table))
    # Columns are taken by name, so that their order changes nothing.
    order = np.argsort(np.array(table.names), kind="stable")
    # A column of many labels is drawn first, from its calibrated fills.
    lacking = (np.isnan(rows.codes) & many_labels(table))[np.argsort(rows.origin)]
    estimates = (
        predictor.estimate_related(table, lacking, request.resources) if lacking.any() else ()
    )
    rng = np.random.default_rng(request.seed)
    sampler, copies = None, []
    for _ in range(request.count):
        codes = rows.codes.copy()
        for column in order[lacking[:, order].any(axis=0)]:
            gaps = np.flatnonzero(np.isnan(codes[:, column]))
            estimate = estimates[column][np.argsort(np.argsort(rows.origin[gaps]))]
            firsts = rows.firsts(design.levels[column])
            chances = rng.random(len(firsts))[firsts.searchsorted(gaps, "right") - 1]
            codes[gaps, column] = request.calibrations[column].quantile(estimate, chances)
        with blas_threads(1):
            sampler = sampler or _Sampler(replace(rows, codes=codes), table, design, order)
            drawn = sampler.copy(codes, rng)[np.argsort(rows.origin)][: len(asked.codes)]
        copies.append(np.where(request.wanted, drawn, asked.codes))
        request.resources.progress("drawing copies", len(copies), request.count)
    return copies


class _Sampler:
    def __init__(self, rows: Grouped, table: Table, design: Design, order: Ints):
        self.rows, self.order = rows, order
        spaces, weights = [table.spaces[column] for column in order], possible_weights(table)
        self.columns = Columns(spaces, design.levels[order], weights[order])
        self.subjects = _Subjects.of(rows, table, design, order)
        self.by_row: Chain | None = None

    def copy(self, codes: Floats, rng: np.random.Generator) -> Floats:
        if self.subjects is not None:
            codes = self.subjects.copy(codes, rng)
        codes = codes[:, self.order]
        if self.by_row is None:
            self.by_row = Chain(replace(self.rows, codes=codes), self.columns, whole_units=False)
        return self.by_row.copy(codes, rng)[:, np.argsort(self.order)]


@dataclass(frozen=True, eq=False)
class _Subjects:
    """The table with a row a subject: its constants, and each measurement at each visit."""

    cells: tuple[Ints, Ints]
    """Of the long table."""
    places: tuple[Ints, Ints]
    """Where each of those is in the wide one."""
    chain: Chain

    @classmethod
    def of(cls, rows: Grouped, table: Table, design: Design, order: Ints) -> "_Subjects | None":
        visits, constant = design.visits(rows), design.levels < rows.depth
        at_visit: Bools = visits == np.arange(design.visit_count)[:, None]
        own = at_visit @ (np.isfinite(rows.codes) * 1.0) >= _FEWEST_AT_A_VISIT
        own &= ~constant & ~design.scheduled
        if not own.any():
            return None
        # The constants make visit 0 here, and a row without a visit has no other place.
        visit, place = np.nonzero(np.vstack([constant, own])[:, order])
        column = order[place]
        slots = np.full((design.visit_count + 1, len(order)), -1)
        slots[visit, column] = np.arange(len(visit))
        slots = np.where(constant, slots[0], slots[visits + 1])
        cells = np.nonzero(slots >= 0)
        places = rows.nest.leaves[cells[0]], slots[cells]

        wide = np.full((rows.nest.counts[-1], len(visit)), np.nan)
        wide[places] = rows.codes[cells]
        firsts = rows.firsts(rows.depth - 1)
        nest = Nest.of(rows.nest.groups[firsts, :-1])
        subjects = replace(rows[firsts], codes=wide, nest=nest)
        levels = np.where(
            design.levels[column] < rows.depth - 1, design.levels[column], subjects.depth
        )
        remote = (visit != visit[:, None]) & (column != column[:, None])
        remote &= np.outer(visit, visit) > 0
        weights = possible_weights(table)[column] & (visit == 0)
        columns = Columns([table.spaces[at] for at in column], levels, weights, remote)
        return cls((cells[0], cells[1]), places, Chain(subjects, columns, whole_units=True))

    def copy(self, codes: Floats, rng: np.random.Generator) -> Floats:
        wide, codes = np.full(self.chain.gaps.shape, np.nan), codes.copy()
        wide[self.places] = codes[self.cells]
        codes[self.cells] = self.chain.copy(wide, rng)[self.places]
        return codes
