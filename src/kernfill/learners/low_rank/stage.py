"""The cells that one part of a fit sees, made ready for sweeps."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.indices import with_mirror_images
from kernfill.data.observations import Observations
from kernfill.learners.low_rank.features import Describer, pattern_loadings, patterns
from kernfill.learners.low_rank.plan import block_count, sample_stride
from kernfill.learners.low_rank.tiles import Axes, Tile, cells_per_entity, cut_up
from kernfill.learners.low_rank.values import Values
from kernfill.numerics.parallel import Resources

Block = list[tuple[Tile, Floats]]
"""Tiles, each with the features of its rows."""


@dataclass(frozen=True, eq=False)
class Stage:
    axes: Axes
    values: Values
    tiles: list[Tile]
    loadings: Floats
    """For each column, what having it says about a row."""
    describers: list[Describer]
    """One for each axis, as with `features` and `counts`."""
    features: list[Floats]

    @classmethod
    def first(
        cls, observed: Observations, chosen: Bools, rng: np.random.Generator, resources: Resources
    ) -> "Stage":
        axes = Axes.of(observed.shape)
        values = Values.learn(observed.space, observed.codes, chosen, rng)
        tiles = _tiles(observed, chosen, values, resources)
        loadings = pattern_loadings(axes, _sampled(axes, tiles), rng)
        raw = patterns(axes, tiles, loadings)
        describers = [Describer.learn(observed.entities(axis), one) for axis, one in enumerate(raw)]
        return cls(axes, values, tiles, loadings, describers, _features(observed, describers, raw))

    def with_cells(self, observed: Observations, chosen: Bools, resources: Resources) -> "Stage":
        """Other cells, read in the same way, so that a fit to these ones still holds."""
        tiles = _tiles(observed, chosen, self.values, resources)
        raw = patterns(self.axes, tiles, self.loadings)
        return replace(self, tiles=tiles, features=_features(observed, self.describers, raw))

    def sample(self) -> "Stage":
        """Some of the rows, or all if they are few."""
        return replace(self, tiles=_sampled(self.axes, self.tiles))

    @cached_property
    def cells(self) -> int:
        return sum(map(len, self.tiles))

    @cached_property
    def counts(self) -> list[Ints]:
        return cells_per_entity(self.axes, self.tiles)

    def blocks(self) -> list[Block]:
        """Dealing the tiles out in turn balances the blocks, however the rows are ordered."""
        pairs = [(tile, self.features[self.axes.row_axis][tile.span]) for tile in self.tiles]
        count = min(block_count(self.axes, self.cells), len(pairs))
        return [pairs[start::count] for start in range(count)]


def _tiles(
    observed: Observations, chosen: Bools, values: Values, resources: Resources
) -> list[Tile]:
    index, origins = with_mirror_images(observed.cells.index, observed.symmetric)

    def targets(cells: Ints) -> Floats:
        codes = observed.codes.take(cells if origins is None else origins[cells], axis=0)
        return values.targets(observed.space.embed(codes))

    chosen = chosen if origins is None else chosen[origins]
    return cut_up(Axes.of(observed.shape), index, chosen, targets, resources)


def _sampled(axes: Axes, tiles: list[Tile]) -> list[Tile]:
    return tiles[:: sample_stride(axes, sum(map(len, tiles)))]


def _features(
    observed: Observations, describers: list[Describer], raw: list[Floats]
) -> list[Floats]:
    return [one.features(observed.entities(axis), raw[axis]) for axis, one in enumerate(describers)]
