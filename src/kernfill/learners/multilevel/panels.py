"""The two normal models of a grouped table: a unit a row, and a unit a subject with all its visits.

In the second, the covariance between visits is unstructured. A table with more variables than one
covariance should hold is cut into panels of correlated columns.
"""

from dataclasses import dataclass, replace

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.learners.multilevel.layout import Design, Grouped
from kernfill.learners.multilevel.normal import Normal
from kernfill.learners.multilevel.variables import Variables
from kernfill.numerics.linalg.nested import Nest
from kernfill.storable import stored

MOST_IN_A_ROW = 32
MOST_IN_A_SUBJECT = 64
"""The variables in one covariance. The work for each unit grows as their cube."""
_FEWEST_VALUES = 3
_ITERATIONS = 30
_REFIT_ITERATIONS = 5


@stored("multilevel.panel")
@dataclass(frozen=True, eq=False)
class Panel:
    variables: Variables
    slots: Ints
    """(visits, variables): the place in a unit. A subject's constants have one for all visits. If a
    unit is a row, there is one visit."""
    learned: Bools
    """For each place, whether it had values to learn a mean from."""
    normal: Normal

    @classmethod
    def of(cls, variables: Variables, visits: int, design: Design, rows: Grouped) -> "Panel":
        widths = np.where(design.levels[variables.columns] < rows.depth, 1, visits)
        slots = np.cumsum(widths) - widths + np.minimum(np.arange(visits)[:, None], widths - 1)
        values, nest, _ = _units(variables, slots, design, rows)
        learned = (np.isfinite(values).sum(axis=0) >= _FEWEST_VALUES) | (visits == 1)
        return cls(variables, slots, learned, Normal.rough(values, nest)).refitted(
            design, rows, _ITERATIONS
        )

    def refitted(
        self, design: Design, rows: Grouped, iterations: int = _REFIT_ITERATIONS
    ) -> "Panel":
        values, nest, _ = _units(self.variables, self.slots, design, rows)
        variables, visits = np.zeros((2, values.shape[1]), np.intp)
        visits[self.slots], variables[self.slots] = np.indices(self.slots.shape)
        visits[self.slots[0, self.slots[0] == self.slots[-1]]] = -1
        normal = self.normal.refined(values, nest, variables, visits, iterations)
        return replace(self, normal=normal)

    def expect(self, design: Design, rows: Grouped, asked: Ints) -> tuple[Floats, Floats]:
        """Means and variances, (asked rows, variables); NaN where the visit is unknown."""
        values, nest, (units, visits) = _units(self.variables, self.slots, design, rows)
        distinct, positions = np.unique(units[asked], return_inverse=True)
        cells = positions[:, None], self.slots[visits[asked]]
        placed = np.where((visits[asked, None] >= 0) & self.learned[cells[1]], 1, np.nan)
        means, variances = self.normal.expect(values, nest, distinct)
        return means[cells] * placed, variances[cells] * placed


def fit_panels(variables: Variables, design: Design, rows: Grouped) -> tuple[Panel, ...]:
    """The panels whose units are rows; then, given visits, those whose units are subjects."""
    values = np.nan_to_num(variables.read(rows.codes))
    likeness = np.abs(values.T @ values)
    panels = [
        Panel.of(variables[chosen], 1, design, rows)
        for chosen in _split(variables.columns, np.ones(len(variables)), likeness, MOST_IN_A_ROW)
    ]
    if design.visit_count:
        # Each visit has its own mean, which leaves nothing for a scheduled column to tell.
        free = ~design.scheduled[variables.columns]
        variables, likeness = variables[free], likeness[np.ix_(free, free)]
        widths = np.where(design.levels[variables.columns] < rows.depth, 1.0, design.visit_count)
        panels += [
            Panel.of(variables[chosen], design.visit_count, design, rows)
            for chosen in _split(variables.columns, widths, likeness, MOST_IN_A_SUBJECT)
            if widths[chosen].sum() <= MOST_IN_A_SUBJECT
        ]
    return tuple(panels)


def _split(columns: Ints, widths: Floats, likeness: Floats, most: int) -> list[Bools]:
    """Sets of whole columns' variables, each grown by the column that is most like one in it."""
    panels, free = [], np.ones(len(columns), bool)
    column_widths = np.bincount(columns, widths)[columns]
    while free.any():
        chosen = columns == columns[np.argmax(np.where(free, likeness.sum(axis=1), -1))]
        while (fitting := free & ~chosen & (column_widths <= most - widths[chosen].sum())).any():
            nearest = np.argmax(np.where(fitting, likeness[chosen].max(axis=0), -1))
            chosen |= columns == columns[nearest]
        panels.append(chosen)
        free &= ~chosen
    return panels


def _units(
    variables: Variables, slots: Ints, design: Design, rows: Grouped
) -> tuple[Floats, Nest, tuple[Ints, Ints]]:
    """The units' values and groups; and each row's unit and visit."""
    values = variables.read(rows.codes)
    if len(slots) == 1:
        return values, rows.nest, (np.arange(len(rows)), np.zeros(len(rows), np.intp))
    subjects, visits = rows.nest.leaves, design.visits(rows)
    wide = np.full((rows.nest.counts[-1], slots.max() + 1), np.nan)
    row, variable = np.nonzero(~np.isnan(values) & (visits >= 0)[:, None])
    wide[subjects[row], slots[visits[row], variable]] = values[row, variable]
    return wide, Nest.of(rows.nest.groups[rows.firsts(rows.depth - 1), :-1]), (subjects, visits)
