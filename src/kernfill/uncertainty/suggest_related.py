"""The gaps of related rows to measure next: the least certain, and no two of them neighbours.

A measurement says much about the cells near it in time, place or group, so each choice marks
down the other gaps of its column by their nearness.
"""

from collections.abc import Sequence

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.structure import Structure
from kernfill.learners.base import Estimate
from kernfill.uncertainty.calibration import Calibration


def suggest_related(
    structure: Structure,
    calibrations: Sequence[Calibration],
    estimates: Sequence[Estimate],
    gaps: Bools,
    count: int,
) -> tuple[Ints, Ints, Floats]:
    """The rows, columns and gains of up to `count` of the (rows, columns) gaps, best first."""
    columns, rows = np.nonzero(gaps.T)
    pairs = zip(calibrations, estimates, strict=True)
    gains = np.concatenate([own.uncertainty(some) ** 2 for own, some in pairs if len(some)])
    axes = [own for own in (structure.place, structure.time) if own is not None]
    points = np.nan_to_num(np.column_stack([np.zeros(len(gaps)), *axes]))
    points /= np.maximum(points.std(axis=0), 1e-12)
    series = np.zeros(len(gaps)) if structure.groups is None else structure.groups[:, -1]
    chosen, gained = [], []
    for _ in range(min(count, len(gains))):
        chosen.append(best := int(gains.argmax()))
        gained.append(gains[best])
        mates = series == series[rows[best]]
        distances = np.linalg.norm(points - points[rows[best]], axis=1)
        # It stands in for the gaps that are nearer to it than to any observation.
        reach = distances[mates & ~gaps[:, columns[best]]].min(initial=np.inf) + 1e-12
        near = (columns == columns[best]) & mates[rows]
        gains[near] *= 1 - 0.9 * np.exp(-distances[rows[near]] / reach)
        gains[best] = -np.inf
    return rows[chosen], columns[chosen], np.array(gained)
