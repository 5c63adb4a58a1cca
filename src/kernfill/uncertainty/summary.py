"""What is reported of each cell, and what the two kinds of calibration share."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.learners.base import Estimate, Source
from kernfill.numerics.parallel import batches

ENOUGH_FOR_A_SOURCE = 30
"""A `Source` with this many held-out cells is calibrated on those alone."""


@dataclass(frozen=True, eq=False)
class Summary:
    """One entry a cell, NaN where a field does not apply. An interval lies within the bounds."""

    mean: Floats
    low: Floats
    high: Floats
    probability: Floats
    """Of the decoded label."""


def at_most(positions: Ints, count: int) -> Ints:
    """A fixed random sample of the positions, in their order."""
    if len(positions) <= count:
        return positions
    return np.sort(np.random.default_rng(0).choice(positions, count, replace=False))


def by_source(estimate: Estimate, size: int) -> Iterator[tuple[Source, Ints]]:
    """The positions of the cells, at most `size` at a time, each batch from one source."""
    for source in Source:
        positions = np.flatnonzero(estimate.source == source)
        yield from ((source, positions[batch]) for batch in batches(len(positions), size))
