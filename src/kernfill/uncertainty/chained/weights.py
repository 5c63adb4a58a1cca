"""Columns that may be survey weights, whatever they are called.

A weighted estimate rests on the few rows with large weights. Draws that are right on average over
all rows can be wrong there, so a regression gets the weight, its logarithm, its products with the
main predictors (Seaman, White, Copas and Li, 2012), and a spread that changes with it. Nothing
tells a weight from an income, and an income loses little by being taken for one.
"""

import numpy as np

from kernfill.arrays import Bools
from kernfill.data.spaces import Ratio
from kernfill.data.table import Table

_LEAST_VARIATION = 0.35
"""Deviation over mean. More even weights hardly change an estimate."""
_LEAST_SKEW = 0.8
"""With less, no few rows carry an estimate, and one scale serves as well as the other."""
_FEWEST_ROWS = 50


def possible_weights(table: Table) -> Bools:
    """The numbers that are complete, not negative, uneven, and large in a few rows."""
    found = np.zeros(len(table.names), bool)
    for column, (space, codes) in enumerate(zip(table.spaces, table.codes.T, strict=True)):
        if space.ordered and len(codes) >= _FEWEST_ROWS and np.isfinite(codes).all():
            sizes = np.exp(codes - codes.max()) if isinstance(space, Ratio) else codes
            sizes = sizes / (np.abs(sizes).max() or 1)
            mean, deviation = sizes.mean(), sizes.std()
            uneven = sizes.min() >= 0 and deviation > _LEAST_VARIATION * mean
            found[column] = uneven and np.mean((sizes - mean) ** 3) > _LEAST_SKEW * deviation**3
    return found
