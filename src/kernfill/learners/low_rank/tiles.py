"""The cells, cut into tiles of a few hundred rows whose sums fit in a core's cache.

The *rows* are the entities of the longest axis. Those of all other axes are *columns*, numbered
one axis after another. Within a tile the cells are sorted by column, so that the columns' moments
are read once, in order.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.numerics.cluster import row_ranges
from kernfill.numerics.linalg.moments import sort_into_groups
from kernfill.numerics.parallel import Resources

TILE_ROWS = 512
_LEAST_TILES = 8
_TILE_CELLS = 250_000
_CELLS_PER_COUNT = 4_000_000


@dataclass(frozen=True)
class Axes:
    shape: tuple[int, ...]
    row_axis: int

    @classmethod
    def of(cls, shape: tuple[int, ...]) -> "Axes":
        return cls(shape, int(np.argmax(shape)))

    @property
    def rows(self) -> int:
        return self.shape[self.row_axis]

    @property
    def columns(self) -> int:
        return sum(self.shape) - self.rows

    @property
    def column_axes(self) -> list[int]:
        return [axis for axis in range(len(self.shape)) if axis != self.row_axis]

    def place(self, axis: int) -> slice:
        """Where the entities of a column axis lie among all columns."""
        start = sum(self.shape[other] for other in self.column_axes if other < axis)
        return slice(start, start + self.shape[axis])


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
    axes: Axes,
    index: Ints,
    chosen: Bools,
    targets_of: Callable[[Ints], Floats],
    resources: Resources,
) -> list[Tile]:
    """Tiles of the chosen cells, which cover every row in order."""
    rows = index[:, axes.row_axis]
    counts = _count(rows, chosen, axes.rows)
    edges = _edges(counts)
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
        return Tile(span, counts[span], local, columns, targets_of(cells).take(by_column, axis=0))

    return resources.map(tile, range(len(spans)))


def cells_per_entity(axes: Axes, tiles: list[Tile]) -> list[Ints]:
    """For each axis."""
    rows, columns = np.zeros(axes.rows, np.int64), np.zeros(axes.columns, np.int64)
    for tile in tiles:
        rows[tile.span] = tile.counts
        np.add.at(columns, tile.columns.ravel(), 1)
    every_axis = range(len(axes.shape))
    return [rows if axis == axes.row_axis else columns[axes.place(axis)] for axis in every_axis]


def _count(entities: Ints, chosen: Bools, size: int) -> Ints:
    """In pieces, since `bincount` copies its input to 64 bits."""
    counts = np.zeros(size, dtype=np.int64)
    for start in range(0, len(entities), _CELLS_PER_COUNT):
        piece = slice(start, start + _CELLS_PER_COUNT)
        counts += np.bincount(entities[piece][chosen[piece]], minlength=size)
    return counts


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
