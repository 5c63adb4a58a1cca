"""A tree that cuts many rows into leaves small enough for exact solves, so that cost is linear."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.storable import stored

_QUERIES_AT_ONCE = 128  # few enough for their kernel rows to stay in the cache


@stored("table.leaves")
@dataclass(frozen=True, eq=False)
class Leaves:
    """A complete binary tree, each node cutting its rows in half across their longest axis."""

    directions: Floats
    """Nodes, level by level, by features."""
    thresholds: Floats
    bounds: Ints
    """Where each leaf begins and ends, once the rows are in the tree's order."""

    @classmethod
    def of(cls, features: Floats, weights: Floats, largest: int) -> tuple["Leaves", Ints]:
        """The tree for weighted features, and the order that puts each leaf's rows together."""
        groups, directions, thresholds = [np.arange(len(features))], [], []
        while len(groups[-1]) > largest:
            halves = []
            for group in groups:
                sample = features[group[:: 1 + len(group) // 2000]].astype(np.float64)
                # Under a sum of absolute differences, a feature's square root spreads as it counts.
                scales = np.sqrt(weights / (sample.std(axis=0) + 1e-3))
                sample = (sample - sample.mean(axis=0)) * scales
                direction = np.linalg.eigh(sample.T @ sample)[1][:, -1] * scales
                along = features[group] @ direction
                order, half = np.argsort(along, kind="stable"), len(group) // 2
                directions.append(direction)
                # The margin keeps rounding from deciding the side of a row at the cut.
                thresholds.append(along[order[half - 1 : half + 1]].mean() + 1e-9)
                halves += [group[order[:half]], group[order[half:]]]
            groups = halves
        bounds = np.cumsum([0, *map(len, groups)])
        nodes = np.array(directions).reshape(len(directions), features.shape[1])
        return cls(nodes, np.array(thresholds), bounds), np.concatenate(groups)

    @property
    def slices(self) -> list[slice]:
        return [slice(start, stop) for start, stop in pairwise(self.bounds.tolist())]

    def find(self, features: Floats) -> Ints:
        """The leaf of each row."""
        nodes = np.zeros(len(features), np.intp)
        for _ in range(len(self.thresholds).bit_length()):
            along = (features * self.directions[nodes]).sum(axis=1)
            nodes = 2 * nodes + 1 + (along > self.thresholds[nodes])
        return nodes - len(self.thresholds)

    def holding(self, positions: Ints) -> Ints:
        """The leaf of each of the tree's own rows."""
        return np.searchsorted(self.bounds, positions, side="right") - 1


def by_leaf(found: Ints) -> Iterator[tuple[int, Ints]]:
    """Each leaf, with a batch of the queries that fall in it."""
    if len(found) == 1:
        yield int(found[0]), np.zeros(1, np.intp)
        return
    order = np.argsort(found, kind="stable")
    for group in np.split(order, np.flatnonzero(np.diff(found[order])) + 1):
        for start in range(0, len(group), _QUERIES_AT_ONCE):
            yield int(found[group[0]]), group[start : start + _QUERIES_AT_ONCE]
