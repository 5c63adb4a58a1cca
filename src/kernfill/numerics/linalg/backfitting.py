"""Ridge regression on the indicators of entities: an offset for each entity of each axis."""

from collections.abc import Sequence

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
                total = np.bincount(own, residual, len(count))
                change = (total - _PRIOR_CELLS * current) / (count + _PRIOR_CELLS)
                current += change
                residual -= change[own]
    return list(offsets)
