"""Ridge regression on the indicators of entities: an offset for each entity of each axis."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kernfill.arrays import Floats, Ints

_SWEEPS = 8
_PRIOR_CELLS = 4.0
"""An offset is shrunk as if its entity had this many further cells, all at zero."""


def additive_offsets(index: Ints, sizes: Sequence[int], residuals: Floats) -> list[Floats]:
    """By axis, entities by channels. The offsets are taken out of `residuals`, in place."""
    offsets = [np.zeros((size, residuals.shape[1])) for size in sizes]
    entities = [index[:, axis].astype(np.intp) for axis in range(len(sizes))]
    counts = [np.bincount(own, minlength=size) for own, size in zip(entities, sizes, strict=True)]
    for _ in range(_SWEEPS):
        for own, count, offset in zip(entities, counts, offsets, strict=True):
            for residual, current in zip(residuals.T, offset.T, strict=True):
                totals: Any = np.bincount(own, residual, len(count))
                change = _change(totals, count, current)
                current += change
                residual -= change[own]
    return list(offsets)


def offsets_from_sums(
    sums: Callable[[int, list[Floats]], Floats], sizes: Sequence[int], channels: int
) -> list[Floats]:
    """The same, for cells that lie elsewhere. `sums(axis, offsets)` is as `residual_sums`."""
    offsets: list[Floats] = [np.zeros((size, channels)) for size in sizes]
    for _ in range(_SWEEPS):
        for axis, offset in enumerate(offsets):
            counts, totals = np.hsplit(sums(axis, offsets), [1])
            offset += _change(totals, counts, offset)
    return offsets


def residual_sums(index: Ints, values: Floats, axis: int, offsets: Sequence[Floats]) -> Floats:
    """Entities by 1 + channels: the number of cells, then the sums of what the offsets leave."""
    own, size = index[:, axis].astype(np.intp), len(offsets[axis])
    left = values - sum(one.take(at, axis=0) for one, at in zip(offsets, index.T, strict=True))
    return np.column_stack([np.bincount(own, weights, size) for weights in (None, *left.T)])


def _change(totals: Floats, counts: Floats | Ints, offsets: Floats) -> Floats:
    return (totals - _PRIOR_CELLS * offsets) / (counts + _PRIOR_CELLS)
