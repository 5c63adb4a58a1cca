"""Cells and their standardised values, in tiles of a few hundred rows whose sums fit in a cache.

The *rows* are the entities of the longest axis. Those of all other axes are *columns*, numbered
one axis after another. Within a tile the cells are sorted by column, so that the columns' moments
are read once, in order.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.indices import with_mirror_images
from kernfill.data.observations import Observations
from kernfill.data.shards import Shard
from kernfill.data.spaces import Space
from kernfill.numerics.cluster import row_ranges
from kernfill.numerics.linalg.moments import sort_into_groups
from kernfill.numerics.parallel import Resources
from kernfill.numerics.standardising import magnitude, mean_and_deviation, standardised
from kernfill.storable import stored

MOST_OUTPUTS = 32  # the sums of each entity grow with them
_SAMPLE_SCORES = 2_000_000
# A value that the sample missed may be so far out that its square would overflow.
_FARTHEST = 1000
TILE_ROWS = 512
_LEAST_TILES, _TILE_CELLS = 8, 250_000  # so that threads and workers get like shares


@stored("low_rank.values")
@dataclass(frozen=True, eq=False)
class Targets:
    """An affine map from a space's embedding to its leading principal directions, and back."""

    centre: Floats
    scale: Floats
    directions: Floats
    """`space.size` by outputs, with orthonormal columns."""

    @classmethod
    def learn(
        cls, space: Space, codes: Floats, chosen: Bools, rng: np.random.Generator
    ) -> "Targets":
        most = max(_SAMPLE_SCORES // space.size, 1000)
        if np.count_nonzero(chosen) <= 2 * most:
            codes = codes[chosen]
        else:
            drawn = np.sort(rng.integers(len(codes), size=most * len(codes) // chosen.sum()))
            codes = codes[drawn[chosen[drawn]]]
        if len(codes) == 0:
            return cls(np.zeros(space.size), np.ones(space.size), np.eye(space.size, 1))
        embedded = space.embed(codes).astype(np.float64)
        centre, scale = part_scales(space, embedded)
        scale = np.maximum(scale, 1e-12 * magnitude(embedded))
        centred = standardised(embedded, centre, scale)
        _, singular, directions = np.linalg.svd(centred, full_matrices=False)
        kept = np.clip(np.count_nonzero(singular > 1e-4 * singular[0]), 1, MOST_OUTPUTS)
        spread = np.sqrt(np.mean(singular[:kept] ** 2) / len(centred)) or 1.0
        return cls(centre, scale * spread, np.ascontiguousarray(directions[:kept].T))

    @property
    def outputs(self) -> int:
        return int(self.directions.shape[1])

    def targets(self, embedded: Floats) -> Floats:
        standard = standardised(embedded, self.centre, self.scale, _FARTHEST)
        return np.ascontiguousarray(standard @ self.directions, dtype=np.float32)

    def scores(self, standard: Floats) -> Floats:
        """From predictions that `directions` has taken back to `space.size` coordinates."""
        return standard * self.scale + self.centre


def part_scales(space: Space, embedded: Floats) -> tuple[Floats, Floats]:
    """The centre and the scale of each coordinate of values by `space.size`.

    The coordinates of one label keep their proportions, and weigh as much as a number.
    """
    centre, scale = mean_and_deviation(embedded)
    for at in space.slices:
        scale[at] = np.hypot.reduce(scale[at])
    return centre, scale


class Axes:
    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape, self.row_axis = shape, int(np.argmax(shape))
        self.rows, self.columns = max(shape), sum(shape) - max(shape)
        self.column_axes = [axis for axis in range(len(shape)) if axis != self.row_axis]

    def place(self, axis: int) -> slice:
        """Where the entities of a column axis lie among all columns."""
        start = sum(self.shape[other] for other in self.column_axes if other < axis)
        return slice(start, start + self.shape[axis])

    def by_axis(self, rows: NDArray[Any], columns: NDArray[Any]) -> list[NDArray[Any]]:
        every = range(len(self.shape))
        return [rows if axis == self.row_axis else columns[self.place(axis)] for axis in every]

    def tallies(self, tiles: list["Tile"]) -> tuple[Ints, Ints]:
        """The number of cells of each row, and of each column."""
        rows, columns = np.zeros(self.rows, np.int64), np.zeros(self.columns, np.int64)
        for tile in tiles:
            rows[tile.span] = tile.counts
            np.add.at(columns, tile.columns.ravel(), 1)
        return rows, columns


@dataclass(frozen=True, eq=False)
class Tile:
    span: slice
    counts: Ints
    """The number of cells in each row."""
    rows: Ints
    """For each cell, its row, counted from the tile's first."""
    columns: Ints
    """Column axes by cells."""
    targets: Floats

    def __len__(self) -> int:
        return len(self.rows)


def cut_up(
    observed: Observations, chosen: Bools, values: Targets, resources: Resources
) -> list[Tile]:
    """Tiles of the chosen cells, which cover every row in order."""
    index, origins = with_mirror_images(observed.cells.index, observed.symmetric)
    axes, chosen = Axes(observed.shape), chosen if origins is None else chosen[origins]
    counts = np.bincount(index[chosen, axes.row_axis], minlength=axes.rows)
    edges = _edges(counts)

    def targets(cells: Ints) -> Floats:
        codes = observed.codes.take(cells if origins is None else origins[cells], axis=0)
        return values.targets(observed.space.embed(codes))

    tile = _cutter(axes, index, chosen, counts, edges, targets)
    return resources.map(tile, range(len(edges) - 1))


def cut_up_shard(
    axes: Axes, space: Space, values: Targets, stripe: int, shard: Shard, chosen: Bools
) -> list[Tile]:
    """A tile for each stripe of rows that has any of the chosen cells."""
    counts = np.bincount(shard.index[chosen, axes.row_axis], minlength=axes.rows)
    edges = np.append(np.arange(0, axes.rows, stripe), axes.rows)

    def targets(cells: Ints) -> Floats:
        return values.targets(space.embed(shard.codes.take(cells, axis=0)))

    tile = _cutter(axes, shard.index, chosen, counts, edges, targets)
    return list(map(tile, np.flatnonzero(np.add.reduceat(counts, edges[:-1])).tolist()))


def _cutter(
    axes: Axes,
    index: Ints,
    chosen: Bools,
    counts: Ints,
    edges: Ints,
    targets: Callable[[Ints], Floats],
) -> Callable[[int], Tile]:
    """Makes a tile by its number. `counts` are by row, and `targets` takes positions in `index`."""
    rows = index[:, axes.row_axis]
    starts = np.concatenate([[0], np.cumsum(counts)])[edges]
    order = np.empty(starts[-1], dtype=np.int32 if len(index) < 2**31 else np.int64)
    tile_of_row = np.repeat(np.arange(len(edges) - 1, dtype=np.int32), np.diff(edges))
    sort_into_groups(order, starts.copy(), rows, chosen, tile_of_row)
    offsets = np.array([[axes.place(axis).start] for axis in axes.column_axes], dtype=np.int32)
    spans = [slice(start, stop) for start, stop in pairwise(edges.tolist())]

    def tile(number: int) -> Tile:
        span, cells = spans[number], order[starts[number] : starts[number + 1]]
        places = index.take(cells, axis=0)
        by_column = _stable_order(places[:, axes.column_axes[0]])
        places = places.take(by_column, axis=0)
        columns = np.ascontiguousarray(places.T[axes.column_axes] + offsets)
        local = places[:, axes.row_axis] - np.int32(span.start)
        own = targets(cells).take(by_column, axis=0)
        return Tile(span, counts[span].copy(), local, columns, own)

    return tile


def _edges(counts: Ints) -> Ints:
    """The first row of each tile, then the number of rows. No tile is high in rows or in cells."""
    loads = np.maximum(counts, 1)
    parts = max(_LEAST_TILES, int(loads.sum()) // _TILE_CELLS)
    edges = []
    for rows in row_ranges(loads, parts):
        pieces = -(-len(rows) // TILE_ROWS)
        edges += [rows.start + len(rows) * piece // pieces for piece in range(pieces)]
    return np.array([*edges, len(counts)])


def _stable_order(keys: Ints) -> Ints:
    """Sorting keys and positions as one integer is several times faster than `argsort`."""
    joined = keys.astype(np.int64) << 32 | np.arange(len(keys))
    joined.sort()
    return joined & 0xFFFFFFFF
