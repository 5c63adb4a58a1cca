"""Survey weights, which are known by their column's name.

A weighted estimate rests on the few rows with large weights. Draws that are right on average over
all rows can be wrong there, so every regression gets the weight, its logarithm, its products with
the main predictors (Seaman, White, Copas and Li, 2012), and a spread that changes with it.
"""

import re

import numpy as np

from kernfill.arrays import Bools
from kernfill.data.spaces import Ratio
from kernfill.data.table import Table

_NAME = re.compile(
    r"i?p?w|(weight|wt|wgt)s?\d*|.*(wgt|wt)\d*|wt\w+\d(yr)?"
    r"|(sampl\w*|survey|svy|design|final|base|person|household|hh|[adps])[ _.]?weights?\d*",
    re.IGNORECASE,
)
_LEAST_VARIATION = 0.35
"""Deviation over mean. More even weights hardly change an estimate, and a body's weight is so."""
_FEWEST_ROWS = 50


def survey_weights(table: Table) -> Bools:
    """The columns that are named as weights, and are complete, uneven and not negative."""
    found = np.zeros(len(table.names), bool)
    for column, (name, space) in enumerate(zip(table.names, table.spaces, strict=True)):
        if space.ordered and len(table.codes) >= _FEWEST_ROWS and _NAME.fullmatch(name):
            codes = table.codes[:, column]
            sizes = np.exp(codes - codes.max()) if isinstance(space, Ratio) else codes
            sizes = sizes / (np.abs(sizes).max() or 1)
            found[column] = sizes.min() >= 0 and sizes.std() > _LEAST_VARIATION * sizes.mean()
    return found
