"""The nearest point that obeys a row's formulas and orders, each gap moving by its uncertainty.

    minimise  Σ ((x − centre) / spread)²   subject to  g(x) = 0,  h(x) ≤ 0,  low ≤ x ≤ high

by Gauss-Newton steps of least norm on a growing active set. For Gaussian errors and a sum, this
takes the expectation to the conditional expectation, and a draw to a conditional draw.
"""

import numpy as np

from kernfill.arrays import Bools, Floats
from kernfill.data.rules.constraints import Comparison
from kernfill.data.rules.domains import FLOAT_NOISE, Domains
from kernfill.data.rules.propagation import System

_MOST_STEPS = 24
_RIDGE = 1e-10
"""Lets two rules say the same of a gap."""


def projected(
    system: System, domains: Domains, centre: Floats, spread: Floats, *, mirror: bool = False
) -> Floats:
    """Arrays are rows by `system.columns`, NaN in gaps that are not to be filled.

    With `mirror`, a broken order is reflected rather than just met, so that draws do not pile up.
    """
    low, high = domains.ranges(system.columns)
    point = np.where(low == high, low, np.clip(centre, low, high))
    spread = np.where(low < high, np.nan_to_num(spread), 0)
    if not (binding := list(system.comparisons(domains))):
        return point
    comparisons = [own for own, _ in binding]
    binds = np.column_stack([rows for _, rows in binding])
    active = binds & np.array([own.sign == "=" for own in comparisons])
    margins = np.array([1e3 * own.margin * (own.sign == "<") for own in comparisons])
    goals, warned = np.zeros(binds.shape), np.zeros(point.shape, dtype=bool)
    rows = np.flatnonzero(binds.any(axis=1) & spread.any(axis=1))
    for _ in range(_MOST_STEPS):
        misses, slopes = _linearised(comparisons, system.columns, point[rows])
        broken = binds[rows] & ~active[rows] & (misses + margins > 0)
        goals[rows] = np.where(broken, -margins - mirror * np.maximum(misses, 0), goals[rows])
        active[rows] |= broken
        step = _least_step(misses - goals[rows], slopes, spread[rows], active[rows])
        moves = np.any(np.abs(step) > FLOAT_NOISE * 1e-3 * np.abs(point[rows]), axis=1)
        if not len(rows := rows[moves]):
            break
        aim = point[rows] + step[moves]
        kept = np.clip(aim, low[rows], high[rows])
        # A first step past a bound may be a curve's overshoot, and goes only halfway there.
        past = np.abs(aim - kept) > 0
        point[rows] = np.where(past & ~warned[rows], (point[rows] + kept) / 2, kept)
        spread[rows] *= ~(past & warned[rows])
        warned[rows] |= past
    return point


def _linearised(
    comparisons: list[Comparison], columns: list[int], point: Floats
) -> tuple[Floats, Floats]:
    """Their differences (rows, comparisons), and slopes (rows, comparisons, columns)."""
    place, values = (
        {own: at for at, own in enumerate(columns)},
        dict(zip(columns, point.T, strict=True)),
    )
    misses = np.empty((len(point), len(comparisons)))
    slopes = np.zeros((*misses.shape, len(columns)))
    for at, comparison in enumerate(comparisons):
        misses[:, at], by_column = comparison.difference.at(values)
        for column, slope in by_column.items():
            slopes[:, at, place[column]] = slope
    return misses, slopes


def _least_step(misses: Floats, slopes: Floats, spread: Floats, active: Bools) -> Floats:
    scaled = np.where(spread[:, None, :] > 0, slopes * spread[:, None, :], 0)
    sizes = np.linalg.norm(scaled, axis=2)
    usable = active & np.isfinite(misses / sizes) & np.isfinite(sizes)
    scaled = np.where(usable[:, :, None], scaled / sizes[:, :, None], 0)
    gram = scaled @ scaled.transpose(0, 2, 1) + _RIDGE * np.eye(misses.shape[1])
    pulls = np.linalg.solve(gram, np.where(usable, misses / sizes, 0)[:, :, None])
    step: Floats = -spread * np.sum(pulls * scaled, axis=1)
    return step
