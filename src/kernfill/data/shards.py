"""A relation whose cells lie on a cluster's workers, in shards.

The entities of the longest axis are cut into stripes, which are dealt out to the shards in turn. So
an entity of that axis has all its cells in one shard, and each shard is a fair sample of them.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.indices import cell_numbers
from kernfill.data.observations import Cells, Observations
from kernfill.data.repeats import merge_repeats
from kernfill.data.spaces import Space
from kernfill.data.splits import cold_shares, held_out_share, some_entities
from kernfill.numerics.remote import Remote

Result = TypeVar("Result")

# More shards keep more workers busy, but each sends sums over all columns in every sweep.
_CELLS_PER_COLUMN, _LEAST_SHARD_CELLS, _USUAL_SHARDS = 512, 250_000, (4, 64)
_MOST_SHARD_CELLS = 16_000_000  # merging one takes a worker about a gigabyte
_MOST_STRIPE, _LEAST_STRIPES = 512, 16  # a stripe's sums fit a cache; many balance the shards
_MOST_COLD_CELLS = 1_000_000
"""Of the entities that are hidden whole. Their cells come to this process."""


@dataclass(frozen=True, eq=False)
class Shard:
    index: Ints
    """int32, cells by axes."""
    codes: Floats

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, chosen: Ints) -> "Shard":
        return Shard(self.index.take(chosen, axis=0), self.codes.take(chosen, axis=0))

    @classmethod
    def joined(cls, parts: Sequence["Shard"]) -> "Shard":
        index = np.concatenate([part.index for part in parts])
        return cls(index, np.concatenate([part.codes for part in parts]))

    def as_cells_of(self, relation: Observations) -> Observations:
        """The relation with these cells in the place of its own. They have no context."""
        cells = Cells.at(self.index, len(relation.context_names))
        return replace(relation, cells=cells, codes=self.codes)


@dataclass(frozen=True)
class Dealing:
    """Which shard has which cell. It follows from the data alone, never from the workers."""

    shape: tuple[int, ...]
    count: int
    stripe: int

    @classmethod
    def of(cls, shape: tuple[int, ...], cells: int) -> "Dealing":
        usual = max(_LEAST_SHARD_CELLS, _CELLS_PER_COLUMN * (sum(shape) - max(shape)))
        least, most = _USUAL_SHARDS
        wanted = max(min(cells / usual, most), cells / _MOST_SHARD_CELLS)
        count = least * max(1, int(np.ceil(wanted / least)))
        stripe = np.clip(max(shape) // (_LEAST_STRIPES * count), 1, _MOST_STRIPE)
        return cls(shape, count, int(stripe))

    def dealt(self, cells: Shard) -> list[Shard]:
        """Each shard's share of these cells, in their order."""
        homes = cells.index[:, np.argmax(self.shape)] // self.stripe % self.count
        order = np.argsort(homes.astype(np.min_scalar_type(self.count)), kind="stable")
        ends = np.cumsum(np.bincount(homes, minlength=self.count))
        return [cells[own] for own in np.split(order, ends[:-1])]

    def merged(self, space: Space, shares: list[Shard]) -> tuple[Shard, int]:
        """A shard, with each cell once; and how many cells were listed with differing values.

        It is sorted, so that it is the same when it is made again from rows in another order.
        """
        shard = Shard.joined(shares)
        cells, codes, differing = merge_repeats(
            Cells.at(shard.index), shard.codes, space, self.shape
        )
        shard = Shard(cells.index, codes)
        return shard[np.argsort(cell_numbers(shard.index, self.shape))], differing


@dataclass(frozen=True, eq=False, kw_only=True)
class Sharded(Observations):
    """As a fit sees it. Its own `cells` are those to hold out, and as many others."""

    shards: Remote[Shard]
    stripe: int
    held_out: Bools
    places: Ints
    """(cells, 2): each one's shard, and its position there."""
    hidden: Ints
    """Likewise, of the cells that `subset` has taken out."""

    @classmethod
    def of(
        cls, relation: Observations, shards: Remote[Shard], stripe: int, queries: Cells, seed: int
    ) -> "Sharded":
        """From a `relation` that has its `tallies`. The split imitates the `queries`."""
        assert relation.tallies is not None
        rng, (warm, shares) = np.random.default_rng(seed), cold_shares(relation, queries)
        cold = [np.zeros(size, dtype=bool) for size in relation.shape]
        for axis, share in shares.items():
            chosen, axes = some_entities(relation, axis, share, rng), relation.axes_like(axis)
            sizes = sum(relation.tallies[like][chosen] for like in axes)
            for like in axes:
                cold[like][chosen[np.cumsum(sizes) <= _MOST_COLD_CELLS]] = True
        draw = partial(_sample, held_out_share(relation), warm, cold)
        seeds = np.random.SeedSequence(seed).spawn(len(shards))
        samples, positions, held_out = zip(*shards.ask(draw, seeds), strict=True)
        homes = np.repeat(np.arange(len(shards)), list(map(len, samples)))
        places = np.column_stack([homes, np.concatenate(positions)])
        return cls(
            **vars(Shard.joined(samples).as_cells_of(relation)),
            shards=shards,
            stripe=stripe,
            held_out=np.concatenate(held_out),
            places=places,
            hidden=places[:0],
        )

    def split(self, queries: Cells, seed: int) -> Bools:
        """As it was drawn on the workers."""
        return self.held_out

    def subset(self, chosen: Bools | Ints) -> "Sharded":
        """The other `cells` are hidden on the workers too."""
        own = super().subset(chosen)
        assert isinstance(own, Sharded)
        hidden = np.vstack([self.hidden, np.delete(self.places, chosen, axis=0)])
        places, held_out = self.places[chosen], self.held_out[chosen]
        return replace(own, held_out=held_out, places=places, hidden=hidden)

    def ask(self, work: Callable[[Shard, Bools], Result]) -> Iterator[Result]:
        """For each shard, `work(shard, which of its cells are not hidden)`."""
        return self.shards.ask(partial(_unless_hidden, work), self._hidden_by_shard())

    def map(self, work: Callable[[Shard, Bools], Result]) -> Remote[Result]:
        """`ask`, with the results left on the workers."""
        return self.shards.map(partial(_unless_hidden, work), self._hidden_by_shard())

    def _hidden_by_shard(self) -> list[Ints]:
        homes, positions = self.hidden.T
        return [positions[homes == at] for at in range(len(self.shards))]


def _sample(
    share: float, warm: float, cold: list[Bools], shard: Shard, seed: np.random.SeedSequence
) -> tuple[Shard, Ints, Bools]:
    """Some cells, their positions, and which of them are held out."""
    tickets = np.random.default_rng(seed).random(len(shard))
    held_out = tickets < share * warm
    for hidden, entities in zip(cold, shard.index.T, strict=True):
        held_out |= hidden[entities]
    positions = np.flatnonzero(held_out | (tickets > 1 - share))
    return shard[positions], positions, held_out[positions]


def _unless_hidden(work: Callable[[Shard, Bools], Result], shard: Shard, hidden: Ints) -> Result:
    kept = np.ones(len(shard), dtype=bool)
    kept[hidden] = False
    return work(shard, kept)
