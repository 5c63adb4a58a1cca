"""Cells that are listed more than once."""

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.data.indices import cell_numbers, positions_among
from kernfill.data.observations import Cells, Observations
from kernfill.data.spaces import Number, Scalar, Space

POLICY = "numbers are averaged, and the commonest label is kept, the last in a tie"


def find_cells(observed: Observations, index: Ints) -> Ints:
    """Each cell's position among the observed ones, or -1."""
    return positions_among(observed.cells.index, index, observed.shape)


def merge_repeats(
    cells: Cells, codes: Floats, space: Space, shape: tuple[int, ...]
) -> tuple[Cells, Floats, int]:
    """Each cell once, in the order of first mention; and how many had differing values."""
    ordered = cell_numbers(cells.index, shape)
    ordered.sort()
    if not np.any(ordered[1:] == ordered[:-1]):
        return cells, codes, 0
    numbers = cell_numbers(cells.index, shape)
    _, first, group = np.unique(numbers, return_index=True, return_inverse=True)
    parts = codes.reshape(len(codes), -1)
    differing = np.unique(group[(parts != parts[first][group]).any(axis=1)])
    merged = np.column_stack(
        [_merged(part, group, kind) for part, kind in zip(parts.T, space.scalars, strict=True)]
    )
    order = np.argsort(first)
    return cells[first[order]], merged[order].reshape(-1, *codes.shape[1:]), len(differing)


def _merged(codes: Floats, group: Ints, space: Scalar) -> Floats:
    if isinstance(space, Number):
        return np.bincount(group, codes) / np.bincount(group)
    pairs = group * (int(codes.max()) + 1) + codes.astype(np.int64)
    _, pair, votes = np.unique(pairs, return_inverse=True, return_counts=True)
    ranked = np.lexsort((votes[pair], group))
    winners = ranked[np.append(np.diff(group[ranked]) > 0, True)]
    return np.asarray(codes[winners])
