"""Which cells of a network can be asked about at all."""

import math
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from kernfill.arrays import Bools, Ints
from kernfill.data.indices import cell_numbers
from kernfill.data.observations import Observations


@dataclass(frozen=True)
class Possible:
    """Tells apart the cells that pair an entity with itself, in a network that has none."""

    distinct: tuple[tuple[int, int], ...]
    """Pairs of axes that share their entities, yet never hold the same one in an observed cell."""

    @classmethod
    def of(cls, observed: Observations) -> "Possible":
        index, sets = observed.cells.index, observed.set_of_axis
        shared = ((a, b) for a, b in combinations(range(len(sets)), 2) if sets[a] == sets[b])
        return cls(tuple((a, b) for a, b in shared if not np.any(index[:, a] == index[:, b])))

    def __call__(self, index: Ints) -> Bools:
        possible = np.ones(len(index), dtype=bool)
        for first, second in self.distinct:
            possible &= (index[:, first] != index[:, second]) | (index[:, first] < 0)
        return possible


class Unlisted:
    """The possible cells that are neither among the `trained` facts nor among the `tested`.

    If every tested fact has an entity without trained ones, whole entities were hidden. Only such
    entities' cells then count: no other cell could have been true.
    """

    def __init__(self, trained: Observations, tested: Ints) -> None:
        self.trained, self._possible = trained, Possible.of(trained)
        self._seen = [trained.seen_entities(axis) for axis in range(len(trained.keys))]
        self._listed = np.sort(self._keys(np.concatenate([trained.cells.index, tested])))
        self._of_new_entities = not self._all_seen(tested).any()

    def _keys(self, index: Ints) -> Ints:
        # The extra place at the front of each axis is for unknown entities.
        return cell_numbers(index + 1, tuple(size + 1 for size in self.trained.shape))

    def _all_seen(self, index: Ints) -> Bools:
        seen = [seen[entities] for seen, entities in zip(self._seen, index.T, strict=True)]
        return np.all(seen, axis=0)

    def __call__(self, index: Ints) -> Bools:
        """Whether each cell (cells by axes, in listed order) is one of them."""
        unlisted = self._possible(index) & (positions_in(self._listed, self._keys(index)) < 0)
        return unlisted & ~self._all_seen(index) if self._of_new_entities else unlisted

    def sample(self, most: int) -> tuple[Ints, float]:
        """All of them, or a fixed uniform sample; and the number of cells that each stands for."""
        size, rng = math.prod(self.trained.shape), np.random.default_rng(0)
        keys = np.arange(size) if size <= most else rng.integers(size, size=most)
        index = np.stack(np.unravel_index(keys, self.trained.shape), axis=1).astype(np.int32)
        if self.trained.symmetric is not None:
            first, second = self.trained.symmetric
            index = index[index[:, first] <= index[:, second]]
        return index[self(index)], size / len(keys)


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
