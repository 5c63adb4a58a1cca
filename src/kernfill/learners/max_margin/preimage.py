"""The vector x that maximises Σ votes(v) k(v, x), under a kernel that does not split into parts.

Few combinations of labels are all tried. Among many, the search starts from the best observed one,
or from each part's own best, and changes a part at a time. Numbers stay at their weighted means.
"""

import math

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.data.spaces import Vector
from kernfill.kernels.base import Kernel
from kernfill.learners.max_margin.centring import is_label, parts_of
from kernfill.learners.max_margin.values import Values

_ALL_ARE_TRIED = 1024
_SWEEPS = 10
_ENTRIES_PER_BLOCK = 2_000_000


def best_vectors(
    values: Values, votes: Floats, scores: Floats, residuals: Floats, index: Ints | None
) -> Floats:
    """`votes` has a column for each of `values.distinct`; `scores` and `residuals` are by part."""
    space, kernel, averaged = values.space, values.given, values.centring.averaged
    assert isinstance(space, Vector)
    assert isinstance(kernel, Kernel)
    if space.combinations is not None and averaged.any():
        return _best_listed(values, kernel, space.combinations, votes, index)
    if space.combinations is not None:
        return space.combinations[_best_of(values, kernel, space.embed(space.combinations), votes)]

    codes = space.decode(scores)
    points = space.embed(codes).astype(np.float64)
    points[:, averaged] = residuals
    sizes = [part.size for part in space.parts]
    if not averaged.any() and math.prod(sizes) <= _ALL_ARE_TRIED:
        every = np.indices(sizes, dtype=np.float64).reshape(len(sizes), -1).T
        return every[_best_of(values, kernel, space.embed(every), votes)]
    if len(values.distinct[0]):
        observed = values.distinct[0][_best_of(values, kernel, values.distinct[0], votes)]
        observed[:, averaged] = residuals
        better = _margins(values, kernel, observed, votes) > _margins(values, kernel, points, votes)
        points[better] = observed[better]
        _climb(values, kernel, points, votes)
    for position, (part, at) in enumerate(parts_of(space)):
        if is_label(part):
            codes[:, position] = points[:, at].argmax(axis=1)
    return codes


def _blocks(count: int, width: int) -> list[slice]:
    step = max(1, _ENTRIES_PER_BLOCK // max(width, 1))
    return [slice(start, start + step) for start in range(0, count, step)]


def _margins(values: Values, kernel: Kernel, points: Floats, votes: Floats) -> Floats:
    """Of one point for each cell."""
    margins = np.empty(len(points))
    for block in _blocks(*votes.shape):
        margins[block] = np.sum(kernel(points[block], values.distinct[0]) * votes[block], axis=1)
    return margins


def _best_of(values: Values, kernel: Kernel, candidates: Floats, votes: Floats) -> Ints:
    """For each cell, the position of the candidate with the largest margin."""
    best, largest = np.zeros(len(votes), dtype=np.intp), np.full(len(votes), -np.inf)
    for block in _blocks(len(candidates), max(votes.shape)):
        margins = votes @ kernel(values.distinct[0], candidates[block].astype(np.float64))
        better = margins.max(axis=1) > largest
        best[better] = block.start + margins[better].argmax(axis=1)
        largest[better] = margins[better].max(axis=1)
    return best


def _best_listed(
    values: Values, kernel: Kernel, listed: Floats, votes: Floats, index: Ints | None
) -> Floats:
    """A listed number is a different residual in each cell, so the candidates are not shared."""
    best, largest = np.zeros(len(votes), dtype=np.intp), np.full(len(votes), -np.inf)
    for position, codes in enumerate(listed):
        points = values.centring.targets(np.tile(codes, (len(votes), 1)), index)
        margins = _margins(values, kernel, points.astype(np.float64), votes)
        best[margins > largest] = position
        largest = np.maximum(largest, margins)
    return listed[best]


def _climb(values: Values, kernel: Kernel, points: Floats, votes: Floats) -> None:
    """Change one label at a time, in place, while that raises a cell's margin."""
    largest = _margins(values, kernel, points, votes)
    cells = np.arange(len(points))
    for _ in range(_SWEEPS):
        moved = np.zeros(len(points), dtype=bool)
        for part, at in parts_of(values.space):
            for label in np.eye(part.size) if is_label(part) else ():
                tried = cells[points[cells, at] @ label == 0]
                changed = points[tried]
                changed[:, at] = label
                margins = _margins(values, kernel, changed, votes[tried])
                better = margins > largest[tried] + 1e-12 * np.abs(largest[tried])
                points[tried[better]], largest[tried[better]] = changed[better], margins[better]
                moved[tried[better]] = True
        cells = np.flatnonzero(moved)
        if len(cells) == 0:
            return
