"""Which cells of a network can be asked about at all."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from kernfill.arrays import Bools, Ints
from kernfill.data.observations import Observations


@dataclass(frozen=True)
class Possible:
    """Tells apart the cells that pair an entity with itself, in a network that has none."""

    distinct: tuple[tuple[int, int], ...]
    """Pairs of axes that share their entities, yet never hold the same one in an observed cell."""

    @classmethod
    def of(cls, observed: Observations) -> "Possible":
        index, sets = observed.cells.index, observed.set_of_axis
        return cls(
            tuple(
                (first, second)
                for first, second in combinations(range(len(sets)), 2)
                if sets[first] == sets[second] and not np.any(index[:, first] == index[:, second])
            )
        )

    def __call__(self, index: Ints) -> Bools:
        possible = np.ones(len(index), dtype=bool)
        for first, second in self.distinct:
            possible &= (index[:, first] != index[:, second]) | (index[:, first] < 0)
        return possible


@dataclass(frozen=True, eq=False)
class CellSet:
    """Some cells of a grid, for looking up others."""

    index: Ints
    shape: tuple[int, ...]

    def _keys_of(self, index: Ints) -> Ints:
        # The extra place at the front of each axis is for unknown entities.
        sizes = [size + 1 for size in self.shape]
        return np.asarray(np.ravel_multi_index(tuple(index.T + 1), sizes))

    @cached_property
    def _keys(self) -> Ints:
        return np.sort(self._keys_of(self.index))

    def holds(self, index: Ints) -> Bools:
        return positions_in(self._keys, self._keys_of(index)) >= 0


def pair_axes(observed: Observations) -> tuple[int, int]:
    """The two axes that hold a link's ends: those that share entities, or else the two longest."""
    if observed.symmetric is not None:
        return observed.symmetric
    sets, shape = observed.set_of_axis, observed.shape
    return max(
        combinations(range(len(sets)), 2),
        key=lambda pair: (sets[pair[0]] == sets[pair[1]], shape[pair[0]] * shape[pair[1]]),
    )


def positions_in(sorted_keys: Ints, keys: Ints) -> Ints:
    """Where each key lies among `sorted_keys`; -1 if it is not one of them."""
    if len(sorted_keys) == 0:
        return np.full(keys.shape, -1)
    found = np.minimum(np.searchsorted(sorted_keys, keys), len(sorted_keys) - 1)
    return np.where(sorted_keys[found] == keys, found, -1)
