"""Arithmetic on the index of some cells, which has a row a cell and a column an axis."""

import math

import numpy as np

from kernfill.arrays import Ints


def cell_numbers(index: Ints, shape: tuple[int, ...]) -> Ints:
    """One integer a cell, equal only for equal cells. Numbers from two calls do not compare."""
    if math.prod(shape) >= 2**63:
        return np.unique(index, axis=0, return_inverse=True)[1].ravel()
    numbers = index[:, 0].astype(np.int64)
    for axis in range(1, len(shape)):
        numbers *= shape[axis]
        numbers += index[:, axis]
    return numbers


def positions_among(listed: Ints, sought: Ints, shape: tuple[int, ...]) -> Ints:
    """Each sought cell's position among the listed ones, or -1. Entities may be unknown."""
    if 0 < 100 * len(sought) < len(listed):  # Sorting all of them would cost most of the time.
        near = np.flatnonzero(np.isin(listed[:, 0], sought[:, 0]))
        if len(near) < len(listed) // 2:
            near = np.append(0, near[near > 0])
            found = positions_among(listed[near], sought, shape)
            return np.where(found < 0, -1, near[found])
    padded = tuple(size + 1 for size in shape)
    numbers = cell_numbers(np.concatenate([listed, sought]) + 1, padded)
    seen, asked = numbers[: len(listed)], numbers[len(listed) :]
    order = np.argsort(seen)
    found = order[np.minimum(np.searchsorted(seen, asked, sorter=order), len(seen) - 1)]
    return np.where(seen[found] == asked, found, -1)


def swapped(index: Ints, axes: tuple[int, int]) -> Ints:
    other = index.copy()
    other[:, axes] = index[:, axes[::-1]]
    return other


def in_listed_order(index: Ints, symmetric: tuple[int, int] | None) -> Ints:
    """The same cells, with the lower index first on the symmetric axes."""
    if symmetric is None:
        return index
    first, second = symmetric
    ordered = index.copy()
    ordered[:, first] = np.minimum(index[:, first], index[:, second])
    ordered[:, second] = np.maximum(index[:, first], index[:, second])
    return ordered


def with_mirror_images(index: Ints, symmetric: tuple[int, int] | None) -> tuple[Ints, Ints | None]:
    """A symmetric relation's cells followed by their mirror images, and the origin of each."""
    if symmetric is None:
        return index, None
    mirrored = np.flatnonzero(index[:, symmetric[0]] != index[:, symmetric[1]])
    origins = np.concatenate([np.arange(len(index)), mirrored])
    return np.vstack([index, swapped(index[mirrored], symmetric)]), origins
