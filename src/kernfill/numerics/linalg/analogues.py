"""Filling a gap from the stretches of its series whose surroundings are most like its own.

This is Lorenz's (1969) method of analogues: a nearest-neighbour regression from some values on each
side of a gap to those within it. It knows shapes that no stationary Gaussian process does, such as
a thermostat's sawtooth.
"""

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.numerics.linalg.compiled import compiled

_SHORTEST = 4
"""A shorter gap has no shape to learn."""
_ANALOGUES = 32
_PROBES = 8
"""The values compared on each side, at geometric distances up to the gap's own length."""
_SEARCH = 600
"""How many of its own lengths before and after a gap are searched: likeness against time."""
_LEVEL = 0.9
"""The share of a constant difference that is forgiven, since the ends are joined up anyway."""
_OUT_OF_PHASE = 1.0
"""Half a period away, a stretch must be 1 + 2 × this many times as near."""
_LEAST_SPACING = 16
_FEW = 8
"""With this many stretches to choose from, a fill goes halfway from the straight line."""


def analogue_fills(lines: Floats, gaps: Bools, period: float | None) -> Floats:
    """`lines` (steps,) has straight lines across its `gaps`. A gap near an end keeps its line."""
    lines, filled = lines.astype(np.float32), lines.copy()
    missing = np.append(0, np.cumsum(gaps))
    runs = np.flatnonzero(np.diff(gaps, prepend=False, append=False)).reshape(-1, 2)
    lengths = runs[:, 1] - runs[:, 0]
    usable = (lengths >= _SHORTEST) & (runs[:, 0] >= lengths) & (runs[:, 1] + lengths <= len(gaps))
    for start, length in zip(runs[usable, 0].tolist(), lengths[usable].tolist(), strict=True):
        reach = np.rint(length ** (np.arange(_PROBES) / (_PROBES - 1))).astype(np.intp)
        first = max(length, start - _SEARCH * length)
        last = min(len(gaps) - 2 * length, start + _SEARCH * length)
        probes = np.append(-reach, length - 1 + reach)
        distances, starts = _likest(lines, missing, start, length, probes, first, last)
        if not len(starts):
            continue
        if period is not None:
            distances *= 1 + _OUT_OF_PHASE * (1 - np.cos(2 * np.pi / period * (starts - start)))
        best = np.argsort(distances)[:_ANALOGUES]
        weights = (distances[best] + 1e-3 * distances[best].mean() + 1e-12) ** -2.0
        shape = weights @ lines[starts[best, None] + np.arange(-1, length + 1)] / weights.sum()
        bulge = shape - shape[0] - (shape[-1] - shape[0]) / (length + 1) * np.arange(length + 2)
        filled[start : start + length] += bulge[1:-1] * len(starts) / (len(starts) + _FEW)
    return filled


@compiled
def _likest(
    lines: Floats, missing: Ints, start: int, length: int, probes: Ints, first: int, last: int
) -> tuple[Floats, Ints]:
    """The distances and starts of the best mostly observed stretch in each part of a range."""
    spacing = max(length, _LEAST_SPACING)
    most = max(last - first, 0) // spacing + 1
    distances, starts, count = np.empty(most), np.empty(most, np.intp), 0
    block = spacing * (1 + 1024 // spacing)
    squares, sums = np.empty(block, np.float32), np.empty(block, np.float32)
    for low in range(first, last, block):
        size = min(block, last - low)
        squares.fill(0)
        sums.fill(0)
        for probe in probes:
            own, others = lines[start + probe], lines[low + probe : low + probe + size]
            for at in range(size):
                difference = others[at] - own
                squares[at] += difference * difference
                sums[at] += difference
        for part in range(0, size, spacing):
            least = np.inf
            for at in range(part, min(part + spacing, size)):
                distance = squares[at] - _LEVEL / len(probes) * sums[at] * sums[at]
                if (
                    distance < least
                    and 4 * (missing[low + at + length] - missing[low + at]) < length
                ):
                    least, starts[count] = distance, low + at
            if least < np.inf:
                distances[count] = least
                count += 1
    return distances[:count], starts[:count]
