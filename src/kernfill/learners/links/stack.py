"""A yes/no relation as a stack of matrices: layers by rows by columns.

Two axes hold the ends of a link. Each combination of the other axes that occurs is a layer, and so
is each part of a vector-valued cell: the two ways to write a multiplex network meet here. An array
of `places` has the shape (3, places): the layer, the row and the column of each.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import logit

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.observations import Observations
from kernfill.learners.links.candidates import pair_axes, positions_in


@dataclass(frozen=True, eq=False)
class Links:
    """Observed places of the stack. In a symmetric relation, each cell is here in both orders."""

    shape: tuple[int, int, int]
    places: Ints
    values: Floats
    cell: Ints
    """The observed cell that each link comes from. Links of one cell are hidden together."""
    shared: bool
    """Whether rows and columns are the same entities."""
    symmetric: bool
    absent_zero: bool
    loops: bool
    """Whether a place whose row and column have the same number is a possible link."""

    @property
    def directed(self) -> bool:
        """Whether each place has a reverse, whose value may differ."""
        return self.shared and not self.symmetric

    @cached_property
    def ones(self) -> Ints:
        """The places of the links that hold."""
        return self.places[:, self.values > 0]

    @cached_property
    def rates(self) -> "Rates":
        return Rates(self)

    def subset(self, chosen: Bools) -> "Links":
        return replace(
            self, places=self.places[:, chosen], values=self.values[chosen], cell=self.cell[chosen]
        )

    def keys(self, places: Ints) -> Ints:
        """The position of each place in the flattened stack."""
        return np.ravel_multi_index(tuple(places), self.shape)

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
        return (places[1] != places[2]) | self.loops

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
        layers, rows, columns = self.places
        if self.shared:
            rows = columns = self.places[1:]
        return np.isin(places[0], layers) & np.isin(places[1], rows) & np.isin(places[2], columns)


class Rates:
    """Smoothed log-odds of a link. Each array ends with the entry for what has no place (-1).

    For rows and then for columns, `overall` is each one's lift in all layers together, and
    `within`, layers by entities, its lift in each layer.
    """

    def __init__(self, links: Links) -> None:
        tallies = [_tally(links, side) for side in (1, 2)]
        ones, seen = tallies[0]
        base = logit((ones.sum() + 0.5) / (seen.sum() + 1))
        self.layer = _shrunk(ones.sum(axis=1), seen.sum(axis=1), base)
        self.overall = [_shrunk(yes.sum(0), of.sum(0), base) - base for yes, of in tallies]
        self.within = [
            _shrunk(yes, of, self.layer[:, None] + lift) - self.layer[:, None]
            for (yes, of), lift in zip(tallies, self.overall, strict=True)
        ]

    def log_odds(self, places: Ints) -> Floats:
        layer, row, column = places
        return self.layer[layer] + self.within[0][layer, row] + self.within[1][layer, column]

    def of_lines(self, side: int) -> Floats:
        """Layers by rows (side 0) or by columns: the log-odds of a link to a typical far end."""
        return self.layer[:-1, None] + self.within[side][:-1, :-1]


def _tally(links: Links, side: int) -> tuple[Floats, Floats]:
    """By layer and entity of one side: the ones, and the places whose value is known."""
    ones, seen = np.zeros((2, links.shape[0] + 1, links.shape[side] + 1))
    np.add.at(ones, (links.places[0], links.places[side]), links.values.astype(float))
    if links.absent_zero:
        seen[:-1, :-1] = links.shape[3 - side] - (not links.loops)
    else:
        np.add.at(seen, (links.places[0], links.places[side]), 1.0)
    return ones, seen


def _shrunk(ones: Floats, seen: Floats, prior: Floats) -> Floats:
    """The log-odds of a one, with a prior worth one sighting of the rarer value."""
    yes, no = np.exp(np.maximum(prior, 0)), np.exp(np.maximum(-prior, 0))
    return np.log(ones + yes) - np.log(seen - ones + no)


class Stack:
    """Where cells lie in the stack. Only `members`, the entities that have a cell, have a place."""

    def __init__(self, observed: Observations) -> None:
        self.observed, self.pair = observed, pair_axes(observed)
        axes = range(len(observed.keys))
        self.others = [axis for axis in axes if axis not in self.pair]
        self.shared = self.pair[1] in observed.axes_like(self.pair[0])
        self.parts = len(observed.space.scalars)
        self.members = [np.unique(observed.cells.index[:, self.roles(axis)]) for axis in axes]
        self._numbers = [np.full(size + 1, -1) for size in observed.shape]
        for numbers, members in zip(self._numbers, self.members, strict=True):
            numbers[members] = np.arange(len(members))
        self._combinations = np.unique(self._combination(observed.cells.index))
        rows, columns = (len(self.members[axis]) for axis in self.pair)
        self.shape = len(self._combinations) * self.parts, rows, columns
        self.size = math.prod(self.shape)
        # The axes of the rows and of the columns; one if they are the same entities.
        self.sides = self.pair[:1] if self.shared else self.pair

    def roles(self, axis: int) -> tuple[int, ...]:
        """The axes on which a cell makes its entity a member of this one."""
        return self.pair if self.shared and axis in self.pair else (axis,)

    def number(self, axis: int, entities: Ints) -> Ints:
        """Each entity's position among the members of the axis; -1 for one that has no cell."""
        numbers = self._numbers[axis]
        return numbers[np.minimum(entities, len(numbers) - 1)]

    def new(self, index: Ints) -> Bools:
        """Cells by axes: whether the entity is no member."""
        return np.column_stack([self.number(axis, own) < 0 for axis, own in enumerate(index.T)])

    def _combination(self, index: Ints) -> Ints:
        keys = np.zeros(len(index), dtype=np.int64)
        for axis in self.others:
            number = self.number(axis, index[:, axis])
            keys = np.where((keys < 0) | (number < 0), -1, keys * len(self.members[axis]) + number)
        return keys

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
        observed, symmetric = self.observed, self.observed.symmetric is not None
        places = self.places(observed.cells.index)
        origin, apart = np.arange(places.shape[1]), places[1] != places[2]
        if symmetric:
            places = np.hstack([places, places[[0, 2, 1]][:, apart]])
            origin = np.append(origin, origin[apart])
        values, cell = observed.codes.astype(np.float32).ravel()[origin], origin // self.parts
        loops = not (self.shared and apart.all())
        return Links(
            self.shape, places, values, cell, self.shared, symmetric, observed.absent_zero, loops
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


def placed(side: int, layers: Ints, near: Ints, far: Ints) -> Ints:
    """The places whose `near` end is the row (side 0) or the column."""
    return np.stack([layers, far, near] if side else [layers, near, far])


def shares(weights: Floats) -> Floats:
    """Each row divided by its sum, in place."""
    weights /= weights.sum(axis=1, keepdims=True) + np.float32(1e-30)
    return weights


def as_scores(probabilities: Floats) -> Floats:
    """Cells by parts, as the scores of no and of yes for each part in turn."""
    both = np.stack([1 - probabilities, probabilities], axis=2)
    return both.reshape(len(probabilities), 2 * probabilities.shape[1])
