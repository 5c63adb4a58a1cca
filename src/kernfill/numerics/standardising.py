"""Standardising values of any magnitude: no sum or square here overflows or underflows."""

import numpy as np

from kernfill.arrays import Floats


def magnitude(values: Floats) -> Floats:
    """The largest absolute value along the first axis; one where all are zero or there are none."""
    largest = np.abs(values).max(axis=0, initial=0).astype(np.float64)
    return np.where(largest > 0, largest, 1.0)


def mean_and_deviation(values: Floats, ddof: int = 0) -> tuple[Floats, Floats]:
    """Along the first axis of (cases,) or (cases, columns). A constant's deviation is zero."""
    unit = magnitude(values)
    shrunk = values / unit
    return shrunk.mean(axis=0) * unit, shrunk.std(axis=0, ddof=ddof) * unit


def standardised(
    values: Floats, centre: Floats | float, scale: Floats | float, farthest: float = np.inf
) -> Floats:
    """(values − centre) / scale, within ±`farthest`: a new value may lie any distance away."""
    with np.errstate(over="ignore"):
        # Halving is exact, and keeps the difference of two huge values finite.
        return np.clip((values / 2 - centre / 2) / scale * 2, -farthest, farthest)
