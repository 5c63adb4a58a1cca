"""What the observed numbers say about the missing ones beyond their space: piles and steps."""

from dataclasses import dataclass

import numpy as np

from kernfill.arrays import Floats
from kernfill.data.spaces import Date, Number, Ordinal
from kernfill.numerics.standardising import magnitude, mean_and_deviation
from kernfill.storable import stored

_MOST_STEPS = 64


@stored("uncertainty.values")
@dataclass(frozen=True, eq=False)
class Values:
    centre: float
    deviation: float
    """The standard deviation; where there is none, the size of the values. Always positive."""
    atom: float | None
    """A value far more common than its neighbours, such as the zero of a zero-inflated column."""
    ends: Floats
    """A floor and a ceiling at which values pile up; infinite where they do not."""
    steps: Floats
    """All the distinct values, if they repeat so much that a new one is unlikely; else empty."""

    def nearest(self, numbers: Floats) -> Floats:
        """The nearest numbers that such a column would hold."""
        if len(self.steps):
            return self.steps[np.searchsorted(self.steps[1:] / 2 + self.steps[:-1] / 2, numbers)]
        return np.clip(numbers, self.ends[0], self.ends[1])


def describe_values(space: Number, seen: Floats) -> Values:
    ends = np.array([-np.inf, np.inf])
    if len(seen) == 0:
        span = space.bounds[1] - space.bounds[0]
        return Values(0.0, span / 3 if 0 < span < np.inf else 1.0, None, ends, np.zeros(0))
    centre, deviation = mean_and_deviation(seen, ddof=min(1, len(seen) - 1))
    distinct, counts = np.unique(seen.astype(np.float64), return_counts=True)
    neighbours = np.maximum(np.append(counts[1:], 0), np.append(0, counts[:-1]))
    piled = (counts >= max(5, 0.01 * len(seen))) & (counts >= 3 * neighbours)
    commonest = counts.argmax()
    has_atom = piled[commonest] and counts[commonest] >= 0.05 * len(seen)
    # Good and Turing: the chance of a new value is about the share of the values seen once.
    closed = len(distinct) <= _MOST_STEPS and np.sum(counts == 1) + 1 <= 0.02 * len(seen)
    return Values(
        float(centre),
        float(deviation or magnitude(seen)),
        float(distinct[commonest]) if has_atom else None,
        np.where(piled[[0, -1]], distinct[[0, -1]], ends),
        distinct if closed else np.zeros(0),
    )


def legal_within(space: Number, numbers: Floats, low: Floats, high: Floats) -> Floats:
    """The nearest legal codes between the limits, or next to them where none lies between."""
    if isinstance(space, Ordinal):
        points = space.points
        low = points[np.minimum(np.searchsorted(points, low), len(points) - 1)]
        high = points[np.maximum(np.searchsorted(points, high, "right") - 1, 0)]
    elif space.discrete or isinstance(space, Date):
        step = space.step if isinstance(space, Date) else 1.0
        low, high = np.ceil(low / step) * step, np.floor(high / step) * step
    return space.legal(np.clip(numbers, low, high))
