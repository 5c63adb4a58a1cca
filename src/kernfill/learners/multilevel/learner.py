"""The learner, and whether groups are worth modelling: a guessed id may merely repeat."""

import numpy as np
from scipy.special import fdtrc

from kernfill.arrays import Bools, Floats
from kernfill.data.table import Table
from kernfill.learners.base import Learner, TableFit
from kernfill.learners.multilevel.fit import MIXED, fit_groups, memory_needed
from kernfill.learners.multilevel.layout import Design, Grouped
from kernfill.learners.multilevel.slopes import varying_slopes
from kernfill.learners.multilevel.variables import Variables
from kernfill.learners.settings import Settings
from kernfill.numerics.linalg.nested import Nest
from kernfill.numerics.parallel import Resources, blas_threads

_FALSE_ALARMS = 0.02
_SLOPE_EVIDENCE = 5.0
_MOST_ROWS = 20_000
_MOST_VARIABLES = 40


class Multilevel(Learner[Table]):
    name, takes, relates_rows = "multilevel", Table, True
    chosen_by = ("auto", "least-squares", MIXED)

    def refusal(self, data: Table, settings: Settings, resources: Resources) -> str | None:
        if data.structure.groups is None:
            return "its rows are not in groups"
        if not (data.structure.declared or settings.learner == MIXED or groups_help(data)):
            return "the rows of a group are no more alike than other rows"
        return None

    def memory(self, data: Table, settings: Settings, resources: Resources) -> int:
        return memory_needed(data, settings, resources)

    def fit(
        self, data: Table, held_out: Bools, settings: Settings, resources: Resources
    ) -> TableFit:
        with blas_threads(1):
            return fit_groups(data, settings, resources)


def groups_help(table: Table) -> bool:
    """Whether a row's group tells more about some column than the rest of the row does.

    It does if a column is constant within groups; or if what a linear model leaves of a column has
    a mean or a slope that differs between groups, so that other rows would predict a held-out one.
    """
    rows = Grouped.of(table)[:_MOST_ROWS]
    if rows.nest.counts[-1] == 1 or min(rows.nest.counts) == len(rows):
        return False
    variables = Variables.of(rows.codes, table.spaces)
    values = variables.read(rows.codes)
    levels = Design.of(rows).levels[variables.columns]
    repeated = np.asarray(rows.nest.sums(np.isfinite(values) * 1.0, 0) > 1).any(axis=0)
    if (repeated & (levels < rows.depth)).any():
        return True
    emptiest = np.argsort(-np.isnan(values).sum(axis=0), kind="stable")[:_MOST_VARIABLES]
    values, columns = values[:, emptiest], variables.columns[emptiest]
    for own, column in zip(values.T, columns, strict=True):
        seen = ~np.isnan(own)
        others = np.nan_to_num(values[np.ix_(seen, columns != column)])
        others = others - others.mean(axis=0)
        gram = others.T @ others + np.eye(others.shape[1])
        residuals = own[seen] - others @ np.linalg.solve(gram, own[seen] @ others)
        nest = Nest.of(rows.nest.groups[seen])
        if _chance_of_equal_means(residuals, nest) < _FALSE_ALARMS / len(columns) / rows.depth:
            return True
        if others.size and len(varying_slopes(residuals, others, nest, _SLOPE_EVIDENCE)):
            return True
    return False


def _chance_of_equal_means(residuals: Floats, nest: Nest) -> float:
    """The least p-value of a one-way analysis of variance at any level, on ranks."""
    ranks = np.sort(residuals).searchsorted(residuals) * 1.0
    chances = [1.0]
    for level, count in enumerate(nest.counts):
        within = np.sum((ranks - nest.means(ranks, level)[nest.groups[:, level]]) ** 2)
        if 1 < count < len(ranks):
            between = max(len(ranks) * ranks.var() - within, 0) / (count - 1)
            ratio = between / (within / (len(ranks) - count) + 1e-9)
            chances.append(fdtrc(count - 1, len(ranks) - count, ratio))
    return min(chances)
