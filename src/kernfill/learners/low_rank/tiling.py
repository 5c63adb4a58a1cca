"""All the tiles of a fit, in this process or on the workers that keep the relation's shards."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeVar

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.observations import Observations
from kernfill.data.shards import Sharded
from kernfill.learners.low_rank.tiles import Axes, Targets, Tile, cut_up, cut_up_shard
from kernfill.numerics.cluster import Held, hold
from kernfill.numerics.parallel import Resources
from kernfill.numerics.remote import Remote

Result = TypeVar("Result")
Block = list[tuple[Tile, Floats]]
"""Tiles, each with the features of its rows."""
Blocks = Held[Block, None]

# A block's sums take as much room as a few hundred cells a column.
_BLOCK_CELLS_PER_COLUMN = 512
_LEAST_BLOCK_CELLS = 250_000
_LEAST_BLOCKS = 4


def tiling_of(
    observed: Observations, chosen: Bools, values: Targets, resources: Resources
) -> "Tiling":
    axes = Axes(observed.shape)
    if not isinstance(observed, Sharded):
        return _Here(axes, cut_up(observed, chosen, values, resources), resources)
    cut = partial(cut_up_shard, axes, observed.space, values, observed.stripe)
    return _OnWorkers.of(axes, observed.subset(chosen).map(cut))


def block_count(axes: Axes, cells: int) -> int:
    """It ignores the number of threads or workers, which therefore cannot change the result."""
    per_block = max(_LEAST_BLOCK_CELLS, _BLOCK_CELLS_PER_COLUMN * axes.columns)
    return _LEAST_BLOCKS * max(1, -(-cells // (_LEAST_BLOCKS * per_block)))


@dataclass(frozen=True, eq=False)
class Tiling(ABC):
    axes: Axes

    @abstractmethod
    def ask(self, work: Callable[[list[Tile]], Result]) -> Iterable[Result]:
        """The results on lists of tiles, which together are all, in a fixed order."""

    @abstractmethod
    def sampled(self, share: float) -> "Tiling":
        """Evenly spaced tiles."""

    @abstractmethod
    def held(self, features: Floats) -> AbstractContextManager[Blocks]:
        """In blocks, for sweeps. `features` are of all rows."""

    @cached_property
    def tallies(self) -> tuple[Ints, Ints]:
        """The number of cells of each row, and of each column."""
        rows, columns = self.axes.tallies([])
        for of_rows, of_columns in self.ask(self.axes.tallies):
            rows += of_rows
            columns += of_columns
        return rows, columns

    @property
    def cells(self) -> int:
        return int(self.tallies[0].sum())


@dataclass(frozen=True, eq=False)
class _Here(Tiling):
    tiles: list[Tile]
    resources: Resources

    def ask(self, work: Callable[[list[Tile]], Result]) -> Iterable[Result]:
        return [work(self.tiles)]

    def sampled(self, share: float) -> Tiling:
        return _Here(self.axes, _evenly(share, self.tiles), self.resources)

    def held(self, features: Floats) -> AbstractContextManager[Blocks]:
        # Dealing the tiles out in turn balances the blocks, however the rows are ordered.
        pairs = [(tile, features[tile.span]) for tile in self.tiles]
        count = min(block_count(self.axes, self.cells), len(pairs))
        return hold([pairs[start::count] for start in range(count)], self.resources)


@dataclass(frozen=True, eq=False)
class _OnWorkers(Tiling):
    """Each shard is a block."""

    tiles: Remote[list[Tile]]
    spans: list[list[slice]]

    @classmethod
    def of(cls, axes: Axes, tiles: Remote[list[Tile]]) -> "_OnWorkers":
        spans = list(tiles.ask(_spans))
        filled = [at for at, own in enumerate(spans) if own]
        return cls(axes, tiles[filled], [spans[at] for at in filled])

    def ask(self, work: Callable[[list[Tile]], Result]) -> Iterable[Result]:
        return self.tiles.ask(work)

    def sampled(self, share: float) -> Tiling:
        """From few shards, since each block's sums travel. A shard's rows are evenly spaced."""
        shards = len(self.tiles)
        count = min(shards, max(_LEAST_BLOCKS, math.ceil(share * shards)))
        some = self.tiles[range(count)].map(partial(_evenly, share * shards / count))
        return self.of(self.axes, some)

    def held(self, features: Floats) -> AbstractContextManager[Blocks]:
        return self.tiles.held(_paired, [[features[span] for span in own] for own in self.spans])


def _evenly(share: float, tiles: list[Tile]) -> list[Tile]:
    count = min(math.ceil(share * len(tiles)), len(tiles))
    return [tiles[at * len(tiles) // count] for at in range(count)]


def _spans(tiles: list[Tile]) -> list[slice]:
    return [tile.span for tile in tiles]


def _paired(tiles: list[Tile], features: list[Floats]) -> Block:
    return list(zip(tiles, features, strict=True))
