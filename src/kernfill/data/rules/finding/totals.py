"""Finding running totals."""

from math import lgamma

import numpy as np

from kernfill.arrays import Floats
from kernfill.data.rules.finding.evidence import ENOUGH, Observed
from kernfill.data.rules.rulebook import Rule
from kernfill.data.rules.tokens import written_name
from kernfill.errors import counted

_FEWEST_RISES = 10
"""A column that rises only a few times names a phase or a batch, and is no total."""


def find_totals(observed: Observed) -> list[Rule]:
    time, sequence, rules = observed.structure.time, observed.sequence, []
    for column in observed.varying:
        variable = observed.variables[column]
        if variable.coding.labels is not None or variable.coding.space.circular:
            continue
        values = variable.values(observed.codes[:, column])
        before = sequence.before(values)
        rises = int(np.sum(values > before))
        if np.any(values < before) or rises < _FEWEST_RISES:
            continue
        if time is None:
            # Sorting a file by a column puts its gaps first or last, where they would seem extreme.
            inside = ~np.isnan(before + sequence.after(values))[np.isnan(values)]
            if inside.sum() <= len(inside) / 2:
                continue
        elif np.array_equal(values, time, equal_nan=True):
            continue
        if _evidence(observed, values) > ENOUGH + np.log(len(observed.varying)):
            along = "down the rows" if time is None else "over time"
            within = "" if observed.structure.groups is None else " within a group"
            evidence = f"it rises {counted(rises, 'time')} {along}{within}, and falls nowhere"
            rules.append(Rule(f"{written_name(variable)} never falls", evidence))
    return rules


def _evidence(observed: Observed, values: Floats) -> float:
    """The number of distinct orders of each group's values, of which one never falls."""
    own = values[observed.sequence.rows]
    series, own = observed.sequence.series[~np.isnan(own)], own[~np.isnan(own)]
    starts = np.diff(series, prepend=-1) != 0
    sizes, ties = (
        np.unique(np.cumsum(new), return_counts=True)[1]
        for new in (starts, starts | (np.diff(own, prepend=np.nan) != 0))
    )
    return sum(map(lgamma, sizes[sizes > 1] + 1)) - sum(map(lgamma, ties[ties > 1] + 1))
