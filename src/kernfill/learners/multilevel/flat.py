"""The table learner, on the rows or on a table with one row a group. It finds the non-linear."""

from dataclasses import dataclass, replace

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.spaces import Categorical, Real, Scalar
from kernfill.data.table import Table
from kernfill.learners import tabular
from kernfill.learners.base import Estimate, HeldOut, RelatedRowsPredictor, TablePredictor
from kernfill.learners.multilevel.layout import Design, Grouped
from kernfill.learners.multilevel.variables import Variables
from kernfill.learners.settings import Settings
from kernfill.numerics.parallel import Resources
from kernfill.storable import stored

_MOST_NAMED_GROUPS = 64
_ROWS_A_NAMED_GROUP = 15
"""Groups this few and this large are also a label, so each may have relations of its own."""


@stored("multilevel.view")
@dataclass(frozen=True, eq=False)
class View:
    """How grouped rows become a flat table."""

    level: int
    columns: Ints
    """The columns that are constant at this level. They come first."""
    averaged: Variables
    """The others, whose group means come next."""
    named: dict[int, Ints]
    """For a level whose groups are a label, their numbers in the order of the labels."""

    @classmethod
    def of(cls, level: int, variables: Variables, design: Design, rows: Grouped) -> "View":
        units, named = len(rows.firsts(level)), {}
        for outer, count in enumerate(rows.nest.counts[:level]):
            ids = rows.ids[rows.firsts(outer), outer]
            if 1 < count <= min(_MOST_NAMED_GROUPS, units / _ROWS_A_NAMED_GROUP) and ids.max() >= 0:
                named[outer] = ids[ids >= 0]
        averaged = variables[design.levels[variables.columns] > level]
        return cls(level, np.flatnonzero(design.levels <= level), averaged, named)

    def units(self, rows: Grouped) -> Ints:
        """Each row's row in the flat table."""
        return np.arange(len(rows)) if self.level == rows.depth else rows.nest.groups[:, self.level]

    def codes(self, rows: Grouped) -> Floats:
        firsts = rows.firsts(self.level)
        parts = [rows.codes[np.ix_(firsts, self.columns)]]
        if len(self.averaged):
            parts.append(rows.nest.means(self.averaged.read(rows.codes), self.level))
        for level, ids in self.named.items():
            matches = rows.ids[firsts, level, None] == ids
            parts.append(np.where(matches.any(axis=1), matches.argmax(axis=1), np.nan)[:, None])
        return np.hstack(parts)

    def table(self, source: Table, rows: Grouped) -> Table:
        names = [source.names[column] for column in self.columns]
        names += [f"mean of {source.names[column]}" for column in self.averaged.columns]
        names += [f"group {level}" for level in self.named]
        spaces: list[Scalar] = [source.spaces[column] for column in self.columns]
        spaces += [Real()] * len(self.averaged)
        spaces += [Categorical(range(len(ids))) for ids in self.named.values()]
        return Table(tuple(names), tuple(spaces), self.codes(rows))


@stored("multilevel.flat")
@dataclass(frozen=True, eq=False)
class Flat:
    view: View
    predictor: TablePredictor

    def estimate(self, rows: Grouped, wanted: Bools, resources: Resources) -> dict[int, Estimate]:
        """By column, of its `wanted` cells, which are gaps."""
        units, codes = self.view.units(rows), self.view.codes(rows)
        row, place = np.nonzero(wanted[:, self.view.columns])
        asked = np.zeros(codes.shape, bool)
        asked[units[row], place] = True
        estimates = self.predictor.estimate(codes, asked, resources)
        return {
            column: estimates[at][(np.cumsum(asked[:, at]) - 1)[units[wanted[:, column]]]]
            for at, column in enumerate(self.view.columns.tolist())
            if asked[:, at].any()
        }


@dataclass(frozen=True, eq=False)
class FlatFit:
    flat: Flat
    held_out: dict[int, HeldOut]
    """By column. Its rows and companions count through the grouped rows and their columns."""
    influence: Floats
    """Between the view's `columns`."""

    @classmethod
    def of(
        cls, view: View, source: Table, rows: Grouped, settings: Settings, resources: Resources
    ) -> "FlatFit":
        fit = tabular.fit_table(view.table(source, rows), settings, resources)
        firsts, count, held_out = rows.firsts(view.level), len(view.columns), {}
        for column, own in zip(view.columns.tolist(), fit.held_out, strict=False):
            real = own.companions < count
            held_out[column] = replace(
                own,
                rows=firsts[own.rows],
                companions=view.columns[own.companions[real]],
                hidden=None if own.hidden is None else own.hidden[:, real],
            )
        assert not isinstance(fit.predictor, RelatedRowsPredictor)
        return cls(Flat(view, fit.predictor), held_out, fit.influence[:count, :count])
