"""A yes/no relation as a stack of matrices: layers by rows by columns.

Two axes hold the ends of a link. Each combination of the other axes that occurs is a layer, and so
is each part of a vector-valued cell: the two ways to write a multiplex network meet here.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.observations import Observations
from kernfill.learners.links.candidates import pair_axes, positions_in


@dataclass(frozen=True, eq=False)
class Links:
    """Observed places of the stack. In a symmetric relation, each cell is here in both orders."""

    shape: tuple[int, int, int]
    places: Ints
    """Three rows: the layer, the row and the column of each link."""
    values: Floats
    cell: Ints
    """The observed cell that each link comes from. Links of one cell are hidden together."""
    shared: bool
    """Whether rows and columns are the same entities."""
    symmetric: bool
    absent_zero: bool
    loops: bool
    """Whether a place whose row and column have the same number is a possible link."""

    def __len__(self) -> int:
        return len(self.values)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def subset(self, chosen: Bools) -> "Links":
        return replace(
            self, places=self.places[:, chosen], values=self.values[chosen], cell=self.cell[chosen]
        )

    def keys(self, places: Ints) -> Ints:
        """The position of each place in the flattened stack."""
        layer, row, column = places
        keys: Ints = (layer.astype(np.int64) * self.shape[1] + row) * self.shape[2] + column
        return keys

    @cached_property
    def _sorted(self) -> tuple[Ints, Floats]:
        keys = self.keys(self.places)
        order = np.argsort(keys)
        return keys[order], np.append(self.values[order], np.float32(np.nan))

    def known(self, places: Ints) -> Floats:
        """The value observed at each place; NaN where there is none."""
        keys, values = self._sorted
        return values[positions_in(keys, self.keys(places))]

    def possible(self, places: Ints) -> Bools:
        possible: Bools = (places[1] != places[2]) | self.loops
        return possible

    @cached_property
    def ones(self) -> Ints:
        """The places of the links that hold."""
        return self.places[:, self.values > 0]

    @property
    def directed(self) -> bool:
        """Whether each place has a reverse, whose value may differ."""
        return self.shared and not self.symmetric

    def profiles(self, side: int, *, merged: bool = False) -> sparse.csr_array:
        """Rows (side 0) or columns by the links they have; with `merged`, whatever the layer.

        Entities that serve as both rows and columns have one profile, of their links both ways.
        """
        layer, *ends = self.ones
        layer = 0 * layer if merged else layer
        own, far = ends[side], ends[1 - side]
        if self.directed:
            own, far = np.concatenate(ends), np.concatenate(ends[::-1])
            layer = np.append(2 * layer, 2 * layer + (not merged))
        return incidence(own, layer * self.shape[2 - side] + far, self.shape[1 + side])

    def reaches(self, places: Ints) -> Bools:
        """Whether each place's layer, row and column all have a link."""
        used = [
            np.bincount(at, minlength=size) > 0
            for at, size in zip(self.places, self.shape, strict=True)
        ]
        if self.shared:
            used[1] = used[2] = used[1] | used[2]
        reached: Bools = used[0][places[0]] & used[1][places[1]] & used[2][places[2]]
        return reached


@dataclass(frozen=True, eq=False)
class Layout:
    """Where cells lie in the stack. Only entities that have an observed cell have a place."""

    observed: Observations

    @cached_property
    def pair(self) -> tuple[int, int]:
        return pair_axes(self.observed)

    @cached_property
    def others(self) -> tuple[int, ...]:
        return tuple(axis for axis in range(len(self.observed.keys)) if axis not in self.pair)

    @property
    def shared(self) -> bool:
        return self.observed.set_of_axis[self.pair[0]] == self.observed.set_of_axis[self.pair[1]]

    @property
    def parts(self) -> int:
        return self.observed.space.size // 2 if self.observed.codes.ndim == 2 else 1

    @cached_property
    def members(self) -> tuple[Ints, ...]:
        """For each axis, the entities that have a cell."""
        index = self.observed.cells.index
        return tuple(
            np.unique(index[:, self.pair if self.shared and axis in self.pair else axis])
            for axis in range(index.shape[1])
        )

    @cached_property
    def _numbers(self) -> tuple[Ints, ...]:
        """For each axis and entity, its position among the members. A last -1 serves all others."""
        numbers = tuple(np.full(size + 1, -1) for size in self.observed.shape)
        for number, members in zip(numbers, self.members, strict=True):
            number[members] = np.arange(len(members))
        return numbers

    def number(self, axis: int, entities: Ints) -> Ints:
        """Each entity's position among the members of the axis; -1 for one that has no cell."""
        numbers = self._numbers[axis]
        return numbers[np.minimum(entities, len(numbers) - 1)]

    def _combination(self, index: Ints) -> Ints:
        keys = np.zeros(len(index), dtype=np.int64)
        for axis in self.others:
            number = self.number(axis, index[:, axis])
            keys = np.where((keys < 0) | (number < 0), -1, keys * len(self.members[axis]) + number)
        return keys

    @cached_property
    def _combinations(self) -> Ints:
        return np.unique(self._combination(self.observed.cells.index))

    @property
    def shape(self) -> tuple[int, int, int]:
        rows, columns = (len(self.members[axis]) for axis in self.pair)
        return len(self._combinations) * self.parts, rows, columns

    def places(self, index: Ints) -> Ints:
        """The layer, row and column of each part of each cell in turn; -1 where there is none."""
        group = positions_in(self._combinations, self._combination(index))[:, None]
        layer = np.where(group < 0, -1, group * self.parts + np.arange(self.parts)).ravel()
        ends = (np.repeat(self.number(axis, index[:, axis]), self.parts) for axis in self.pair)
        return np.stack([layer, *ends])

    def index(self, places: Ints) -> Ints:
        """The cell that each place belongs to."""
        numbers = dict(zip(self.pair, places[1:], strict=True))
        keys = self._combinations[places[0] // self.parts]
        for axis in reversed(self.others):
            keys, numbers[axis] = np.divmod(keys, len(self.members[axis]))
        return np.column_stack([self.members[axis][numbers[axis]] for axis in sorted(numbers)])

    @cached_property
    def links(self) -> Links:
        observed = self.observed
        places = self.places(observed.cells.index)
        values = observed.codes.astype(np.float32).ravel()
        cell = np.repeat(np.arange(len(observed)), self.parts)
        apart = places[1] != places[2]
        symmetric = observed.symmetric is not None
        if symmetric:
            places = np.hstack([places, places[[0, 2, 1]][:, apart]])
            values, cell = np.append(values, values[apart]), np.append(cell, cell[apart])
        return Links(
            self.shape,
            places,
            values,
            cell,
            self.shared,
            symmetric,
            observed.absent_zero,
            loops=not (self.shared and apart.all()),
        )

    def profiles(self, axis: int) -> sparse.csr_array:
        """The axis's members by all that one can be linked to: 1 where it is, else 0."""
        if axis in self.pair:
            return self.links.profiles(self.pair.index(axis))
        cells, parts = np.nonzero(self.observed.codes.reshape(len(self.observed), -1))
        index = self.observed.cells.index[cells]
        rest = np.ravel_multi_index(
            (*np.delete(index, axis, axis=1).T, parts),
            (*np.delete(self.observed.shape, axis), self.parts),
        )
        return incidence(self.number(axis, index[:, axis]), rest, len(self.members[axis]))


def incidence(rows: Ints, keys: Ints, height: int) -> sparse.csr_array:
    """Counts, with a column for each distinct key."""
    distinct, columns = np.unique(keys, return_inverse=True)
    entries = np.ones(len(rows), dtype=np.float32)
    return sparse.csr_array((entries, (rows, columns)), shape=(height, max(len(distinct), 1)))
